package flowsql

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/alecthomas/participle/v2"
	"github.com/alecthomas/participle/v2/lexer"
)

const flowSyntax = "CREATE FLOW f AS AUTO CDC INTO t FROM STREAM(s) KEYS (id) SEQUENCE BY seq;"

var parser = sync.OnceValue(func() *participle.Parser[script] {
	rules := lexer.MustSimple([]lexer.SimpleRule{
		{Name: "space", Pattern: `[\s\p{Zs}]+|--[^\n]*|/\*(?s:.*?)\*/`},
		{Name: "Number", Pattern: `\d+\b`},
		{Name: "Name", Pattern: `[\p{L}\p{M}\p{N}_]+`},
		{Name: "Quoted", Pattern: "`(?:[^`]|``)+`"},
		{Name: "String", Pattern: `'(?:[^'\\]|''|\\(?s:.))*'|"(?:[^"\\]|""|\\(?s:.))*"`},
		{Name: "End", Pattern: `;`},
		{Name: "Stray", Pattern: "/\\*|['\"`]|[^[:graph:]]"},
		{Name: "Sign", Pattern: `.`},
	})
	return participle.MustBuild[script](participle.Lexer(rules), participle.CaseInsensitive("Name"),
		participle.UseLookahead(0))
})

// guard passes tokens on, keeps them for an error's sake, and refuses those that no rule takes.
type guard struct {
	source lexer.Lexer
	stray  lexer.TokenType
	seen   []lexer.Token
	base   int // It is added to each line.
}

// Next implements lexer.Lexer.
func (g *guard) Next() (lexer.Token, error) {
	const mostTokens = 200_000
	token, err := g.source.Next()
	token.Pos.Line += g.base
	g.seen = append(g.seen, token)
	switch line := token.Pos.Line; {
	case err != nil:
	case len(g.seen) > mostTokens:
		err = &Error{line, fmt.Sprintf("the file has more than %d words and signs", mostTokens), "split it into several"}
	case !utf8.ValidString(token.Value):
		err = &Error{line, "this line is not UTF-8", "save the file as UTF-8"}
	case token.Type != g.stray:
	case token.Value == "/*":
		err = &Error{line, "this comment is never closed", "end it with */"}
	case strings.ContainsAny(token.Value, "'\"`"):
		err = &Error{line, "this quote is never closed, or holds an empty name", "add the closing " + token.Value}
	case strings.ContainsAny(token.Value, "‘’“”„"):
		err = &Error{line, "this line has a curly quote", "use straight quotes, as in 'text'"}
	default:
		err = &Error{
			line, "unexpected " + strconv.QuoteToASCII(token.Value), "remove it, or put the name that holds it in backticks",
		}
	}
	return token, err
}

func parse(text string, base int) (*script, error) {
	source, err := parser().Lexer().Lex("", strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	g := &guard{base: base, source: source, stray: parser().Lexer().Symbols()["Stray"]}
	tokens, err := lexer.Upgrade(g)
	if err != nil {
		return nil, err
	}
	tree, err := parser().ParseFromLexer(tokens)
	if failure, ok := errors.AsType[participle.Error](err); ok {
		at := 0
		for at < len(g.seen)-1 && g.seen[at].Pos.Offset < failure.Position().Offset {
			at++
		}
		return nil, unexpected(g.seen, at)
	}
	return tree, err
}

// unsupportedClauses are the words by which Spark's other clauses are known.
var unsupportedClauses = []string{
	"SYSTEM SEQUENCE", "BITEMPORAL", "COLUMNS TO", "UPDATES ON", "ONCE", "PRIVATE", "TBLPROPERTIES",
	"CLUSTER BY",
}

// unexpected explains why tokens[at] cannot stand where it does.
func unexpected(tokens []lexer.Token, at int) *Error {
	token := tokens[at]
	if token.EOF() {
		return &Error{tokens[max(at-1, 0)].Pos.Line, "the statement ends too soon", usage(tokens[:at])}
	}
	var around []string
	for _, t := range tokens[max(at-1, 0):min(at+2, len(tokens))] {
		around = append(around, strings.ToUpper(t.Value))
	}
	words := " " + strings.Join(around, " ") + " "
	for _, clause := range unsupportedClauses {
		if strings.Contains(words, " "+clause+" ") && !strings.ContainsAny(token.Value, "'\"`") {
			return &Error{token.Pos.Line, clause + " is not supported by this version", "remove that clause"}
		}
	}
	what := fmt.Sprintf("unexpected %.60q", token.Value)
	if strings.ContainsAny(token.Value[:1], `'"`) {
		what = "unexpected string; a name goes in backticks" // and a string may hold a password
	}
	return &Error{token.Pos.Line, what, usage(tokens[:at])}
}

// usage spells the clause or statement that these tokens end in.
func usage(tokens []lexer.Token) string {
	const next = "; the clauses are KEYS, IGNORE NULL UPDATES, APPLY AS, SEQUENCE BY, COLUMNS, " +
		"STORED AS and TRACK HISTORY ON"
	for i := len(tokens) - 1; i >= 0 && tokens[i].Value != ";"; i-- {
		switch strings.ToUpper(tokens[i].Value) {
		case "TABLE", "VIEW":
			return "write CREATE STREAMING TABLE t, MATERIALIZED VIEW t or TEMPORARY VIEW t, and then AS SELECT …"
		case "INSERT":
			return "write CREATE FLOW f AS INSERT INTO t BY NAME SELECT …"
		case "FROM":
			return "write FROM STREAM(s), where s is a source in the pipeline file" + next
		case "KEYS":
			return "write KEYS (a, b)" + next
		case "IGNORE":
			return "write IGNORE NULL UPDATES" + next
		case "APPLY":
			return "write APPLY AS DELETE WHEN condition, or APPLY AS TRUNCATE WHEN condition"
		case "SEQUENCE":
			return "write SEQUENCE BY a, or SEQUENCE BY STRUCT(a, b)"
		case "COLUMNS":
			return "write COLUMNS (a, b), or COLUMNS * EXCEPT (a, b)" + next
		case "STORED":
			return "write STORED AS SCD TYPE 1 or 2" + next
		case "TRACK":
			return "write TRACK HISTORY ON (a, b), or TRACK HISTORY ON * EXCEPT (a, b)" + next
		}
	}
	return "keep to CREATE STREAMING TABLE, MATERIALIZED VIEW, TEMPORARY VIEW and FLOW, as in " + flowSyntax
}
