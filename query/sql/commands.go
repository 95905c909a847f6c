package sql

import (
	"context"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/query/sql/driver"
	"github.com/varve-cdc/varve/query/sql/internal/lex"
	"github.com/varve-cdc/varve/record"
)

// command is a statement that is being read, token by token.
type command struct {
	text      lex.Text
	tokens    lex.Tokens
	at        int
	variables Variables
}

func newCommand(text lex.Text) *command { return &command{text: text, tokens: lex.Scan(text.SQL)} }

func (c *command) peek() lex.Token  { return c.tokens.At(c.at) }
func (c *command) rest() lex.Tokens { return c.tokens[c.at:] }

// skip passes over some keywords or symbols if they all come next, and reports whether they did.
func (c *command) skip(texts ...string) bool {
	if !c.tokens.Spell(c.at, texts...) {
		return false
	}
	c.at += len(texts)
	return true
}

// skipAny passes over one of some keywords or symbols.
func (c *command) skipAny(texts ...string) bool {
	return slices.ContainsFunc(texts, func(text string) bool { return c.skip(text) })
}

// name reads a name, with the dots in it. It is empty if none comes next.
func (c *command) name() string {
	var parts []string
	for c.peek().IsName() {
		parts = append(parts, c.peek().Value())
		c.at++
		if !c.skip(".") {
			break
		}
	}
	return strings.Join(parts, ".")
}

// remainder returns the text that has not been read.
func (c *command) remainder() lex.Text {
	if c.at == len(c.tokens) {
		return c.text.Part(len(c.text.SQL), len(c.text.SQL))
	}
	return c.text.Part(c.peek().Start, len(c.text.SQL))
}

func (c *command) unexpected(fix string) error {
	if c.at == len(c.tokens) {
		return Errorf(SyntaxError, "syntax error at end of input").WithFix("%s", fix).At(c.text, len(c.text.SQL))
	}
	return Errorf(SyntaxError, "syntax error at or near %q", c.peek().Text).WithFix("%s", fix).At(c.text, c.peek().Start)
}

// execute runs what concerns the session itself, and gives the rest to DuckDB.
func (s *Session) execute(ctx context.Context, c *command) (*Result, error) {
	switch {
	case c.skip("set"):
		return s.setCommand(ctx, c)
	case c.skip("reset"):
		return s.resetCommand(c)
	case c.skip("show"):
		return s.show(ctx, c)
	case c.skip("use"):
		return s.use(c)
	case c.skip("begin") || c.skip("start", "transaction"):
		return s.begin(c)
	case c.skip("savepoint") || c.skip("release") || c.peek().Is("rollback") && slices.ContainsFunc(c.rest(), isTo):
		return &Result{Tag: strings.ToUpper(c.tokens[0].Text)}, nil
	case c.skipAny("commit", "end"):
		return s.commit(), nil
	case c.skipAny("rollback", "abort"):
		return s.rollback(), nil
	case c.skip("declare"):
		return s.declare(ctx, c)
	case c.skip("fetch"):
		return s.fetch(c)
	case c.skip("move"):
		return s.move(c)
	case c.skip("close"):
		return s.closeCursor(c)
	case c.skip("cache"):
		return s.cacheTable(ctx, c)
	case c.skip("uncache"):
		return s.uncacheTable(ctx, c)
	case c.skip("clear", "cache"):
		s.uncache(ctx, func(*cachedTable) bool { return true })
		return &Result{Tag: "CLEAR CACHE"}, nil
	case c.skip("discard", "all"):
		return s.discardAll(ctx), nil
	case c.skip("deallocate"):
		return deallocate(c), nil
	case c.skip("unlisten"): // A pool sends it when it takes a connection back.
		return &Result{Tag: "UNLISTEN"}, nil
	default:
		return s.query(ctx, c.text, c.variables)
	}
}

func isTo(token lex.Token) bool { return token.Is("to") }

// isCommand reports whether execute runs a statement by itself.
func isCommand(first lex.Token) bool {
	return first.Is("set", "reset", "show", "use", "begin", "start", "savepoint", "release", "rollback", "commit", "end", "abort",
		"declare", "fetch", "move", "close", "cache", "uncache", "clear", "discard", "deallocate", "unlisten")
}

func (s *Session) query(ctx context.Context, text lex.Text, variables Variables) (*Result, error) {
	r, err := s.startQuery(ctx, text, variables)
	if err != nil {
		return nil, err
	}
	return &Result{Columns: r.columns, Tag: "SELECT", Operation: r.id, next: r.next, close: r.close}, nil
}

func (s *Session) use(c *command) (*Result, error) {
	name := c.name()
	t := s.service.targetNamed(name)
	if t == nil {
		return nil, s.service.noSuchTarget(name)
	}
	s.target = t
	return &Result{Tag: "USE"}, nil
}

func (s *Session) discardAll(ctx context.Context) *Result {
	s.settings = s.initial
	s.closeCursors(func(*cursor) bool { return true })
	s.uncache(ctx, func(*cachedTable) bool { return true })
	return &Result{Tag: "DISCARD ALL", Deallocates: AllStatements}
}

func deallocate(c *command) *Result {
	c.skip("prepare")
	if c.skip("all") {
		return &Result{Tag: "DEALLOCATE ALL", Deallocates: AllStatements}
	}
	return &Result{Tag: "DEALLOCATE", Deallocates: c.name()}
}

const listTables = `SELECT table_schema AS namespace, table_name AS name FROM information_schema.tables
	WHERE table_type = 'BASE TABLE' ORDER BY 1, 2`

func (s *Session) show(ctx context.Context, c *command) (*Result, error) {
	all := s.allSettings()
	switch {
	case c.skip("tables"):
		return s.query(ctx, lex.Text{SQL: listTables}, nil)
	case c.skip("all"):
		var rows [][]string
		for _, name := range slices.Sorted(maps.Keys(all)) {
			rows = append(rows, []string{name, all[name]})
		}
		return textResult([]string{"name", "setting"}, rows), nil
	}
	name := settingName(c)
	for own, value := range all {
		if strings.EqualFold(own, name) {
			return textResult([]string{own}, [][]string{{value}}), nil
		}
	}
	return nil, s.unknownSetting(name)
}

// textResult is what SHOW gives.
func textResult(names []string, rows [][]string) *Result {
	result := &Result{Tag: "SHOW"}
	for _, name := range names {
		result.Columns = append(result.Columns, driver.Column{Column: record.Column{Name: name, Type: record.Type{Kind: record.String}}})
	}
	result.next = func() (row record.Row, _ error) {
		if len(rows) == 0 {
			return nil, io.EOF
		}
		for _, text := range rows[0] {
			row = row.Append(record.StringValue(text))
		}
		rows = rows[1:]
		return row, nil
	}
	return result
}
