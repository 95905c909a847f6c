package flowsql

import (
	"slices"
	"strings"

	"github.com/alecthomas/participle/v2/lexer"
)

// autoCDC is the clauses of an AUTO CDC flow.
type autoCDC struct {
	options []Option

	// These say what the table's current rows are, for a flow that reads it. Obstacle, unless empty, is why none can.
	keys, sequence, only, except []string
	deletes, obstacle            string
}

// equals reports whether two flows, of which either may be no AUTO CDC, do the same with their rows.
func (a *autoCDC) equals(other *autoCDC) bool {
	if a == nil || other == nil {
		return a == other
	}
	lacks := func(o Option) bool {
		return !slices.ContainsFunc(other.options, func(same Option) bool { return same.Key == o.Key && slices.Equal(same.Values, o.Values) })
	}
	return len(a.options) == len(other.options) && !slices.ContainsFunc(a.options, lacks)
}

// source returns the query for what follows FROM.
func (b *body) source() (*query, error) {
	entry := fromEntry{first: lexer.Token{Pos: b.Pos}, prefersSource: true}
	switch {
	case b.From != nil:
		entry.name = b.From.name()
	case is(b.Group.tokens.at(0), "SELECT", "WITH", "("):
		return parseQuery(b.Group.tokens)
	default:
		p := &queryParser{rest: b.Group.tokens, last: entry.first}
		entry.name = p.dottedName()
		if err := p.finish("write FROM STREAM(s), where s is a source or a view"); err != nil {
			return nil, err
		}
	}
	return &query{first: term{block: &block{word: entry.first, items: []item{{}}, from: []fromEntry{entry}}}}, nil
}

func (b *body) autoCDC() (*autoCDC, error) {
	a := &autoCDC{}
	var titles []string
	for _, c := range b.Clauses {
		title, option := c.option()
		if slices.Contains(titles, title) {
			return nil, &Error{c.Pos.Line, title + " is given twice", "remove one of them"}
		}
		titles = append(titles, title)
		option.Line = c.Pos.Line
		if option.Values != nil {
			a.take(title, option)
		}
	}
	if !slices.Contains(titles, "STORED AS") {
		a.options = append(a.options, Option{Line: b.Pos.Line, Key: "stored_as_scd_type", Values: []string{"1"}})
	}
	return a, nil
}

func (a *autoCDC) take(title string, option Option) {
	a.options = append(a.options, option)
	switch option.Key {
	case "keys":
		a.keys = option.Values
	case "sequence_by":
		a.sequence = option.Values
	case "column_list":
		a.only = option.Values
	case "except_column_list":
		a.except = option.Values
	case "apply_as_deletes":
		a.deletes = option.Values[0]
	case "ignore_null_updates", "apply_as_truncates":
		a.obstacle = title
	case "stored_as_scd_type":
		if option.Values[0] == "2" {
			a.obstacle = "SCD TYPE 2"
		}
	}
}

// option returns the clause's title and what it sets. A bare * sets no values.
func (c *clause) option() (string, Option) {
	switch operation := strings.ToUpper(c.Operation); {
	case c.Keys != nil:
		return "KEYS", columnList("keys", c.Keys)
	case c.Ignore:
		return "IGNORE NULL UPDATES", Option{Key: "ignore_null_updates", Values: []string{"true"}}
	case operation != "":
		return "APPLY AS " + operation, Option{
			Key: "apply_as_" + strings.ToLower(operation) + "s", Values: []string{inSpark(c.Condition.Tokens)},
		}
	case c.Sequence != nil:
		option := Option{Key: "sequence_by", IsList: true}
		for _, part := range sequenceParts(c.Sequence.Tokens) {
			option.Values = append(option.Values, spell(part)) // Tables have stored what Varve's own rules make of it.
		}
		return "SEQUENCE BY", option
	case c.Columns != nil:
		return "COLUMNS", c.Columns.option("")
	case c.Track != nil:
		return "TRACK HISTORY ON", c.Track.option("track_history_")
	default:
		return "STORED AS", Option{Key: "stored_as_scd_type", Values: []string{c.Type}}
	}
}

func (c *columns) option(prefix string) Option {
	if c.All {
		return columnList(prefix+"except_column_list", c.Except)
	}
	return columnList(prefix+"column_list", c.List)
}

func columnList(key string, columns []*column) Option {
	option := Option{Key: key, IsList: true}
	for _, c := range columns {
		option.Values = append(option.Values, unquote(c.Name))
	}
	return option
}
