package expr

import (
	"errors"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/alecthomas/participle/v2"
	"github.com/alecthomas/participle/v2/lexer"
)

// Limits on one expression.
const (
	maxLength = 1 << 20
	maxTokens = 50_000
	maxDepth  = 100
)

const (
	nameRest  = `[\p{L}\p{M}\p{N}_$]`
	syntaxFix = "write a SQL expression, such as status = 'paid' AND total > 10"
)

// tokenRules split any text into tokens, whether or not it is an expression.
var tokenRules = sync.OnceValue(func() lexer.Definition {
	return lexer.MustSimple([]lexer.SimpleRule{
		{Name: "space", Pattern: `[\s\p{Zs}]+|--[^\n]*|/\*(?s:.*?)\*/`},
		{Name: "Mark", Pattern: `[(),[\]~]|::?|&&`},
		{Name: "Arrow", Pattern: `->>?`},
		// Letters that follow a number belong to it, so that 1x is refused whole.
		{Name: "Number", Pattern: `(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?` + nameRest + `*`},
		{Name: "Dot", Pattern: `\.`},
		{Name: "String", Pattern: `'(?:[^']|'')*'`},
		{Name: "Hex", Pattern: `[xX]'[^']*'`},
		{Name: "Name", Pattern: `[\p{L}_]` + nameRest + `*`},
		{Name: "Quoted", Pattern: `"(?:[^"]|"")*"` + "|`(?:[^`]|``)*`"},
		{Name: "Arithmetic", Pattern: `\|\||<<|>>>?|[-+*/%&|^]`},
		{Name: "Comparison", Pattern: `<=>|<>|<=|>=|==|!=|[=<>]`},
		{Name: "Not", Pattern: `!`},
		// No rule of the grammar takes Other. The types after it match no text: guard and inContext give them.
		{Name: "Other", Pattern: `(?s:.)`},
		{Name: "Keyword", Pattern: `AND`},
		{Name: "Angle", Pattern: `<`},
		{Name: "Interval", Pattern: `INTERVAL`},
		{Name: "Lambda", Pattern: `->`},
	})
})

var parser = sync.OnceValue(func() *participle.Parser[expression] {
	return participle.MustBuild[expression](
		participle.Lexer(tokenRules()), participle.CaseInsensitive("Name", "Keyword"), participle.UseLookahead(1))
})

func isReserved(word string) bool {
	switch strings.ToUpper(word) {
	case "AND", "OR", "NOT", "IS", "NULL", "TRUE", "FALSE", "IN", "BETWEEN", "LIKE", "ILIKE",
		"CASE", "WHEN", "THEN", "ELSE", "END":
		return true
	default:
		return false
	}
}

// guard passes tokens on, marks the reserved words and enforces the limits.
type guard struct {
	source        lexer.Lexer
	symbols       map[string]lexer.TokenType
	tokens, depth int
	afterDot      bool // so that a field may be called end
}

// Next implements lexer.Lexer.
func (g *guard) Next() (lexer.Token, error) {
	token, err := g.source.Next()
	if err != nil || token.EOF() {
		return token, err
	}
	if token.Type == g.symbols["Name"] && isReserved(token.Value) && !g.afterDot {
		token.Type = g.symbols["Keyword"]
	}
	if token.Type != g.symbols["Name"] {
		switch strings.ToUpper(token.Value) {
		case "(", "[", "CASE":
			g.depth++
		case ")", "]", "END":
			g.depth--
		}
	}
	g.tokens++
	g.afterDot = token.Value == "."
	switch {
	case token.Type == g.symbols["Other"], token.Value == "&&":
		err = strayCharacter(token.Value)
	case g.depth > maxDepth:
		err = problemf("use fewer parentheses and CASEs inside each other",
			"the expression is nested more than %d deep", maxDepth)
	case g.tokens > maxTokens:
		err = problemf("shorten the expression", "the expression has more than %d words, values and signs", maxTokens)
	}
	return token, placed(err, token.Pos.Offset)
}

func strayCharacter(character string) error {
	fix := "put text in single quotes, and an unusual column name in double quotes"
	switch character {
	case "'", `"`, "`":
		return problemf("add the closing "+character+"; inside quotes, write it twice", "this quote is never closed")
	case "&&":
		fix = "join conditions with AND, OR and NOT"
	case "‘", "’", "“", "”":
		fix = "use straight quotes, as in 'text'"
	}
	return problemf(fix, "unexpected %s", quote(character))
}

func parse(text string) (*expression, error) {
	switch {
	case len(text) > maxLength:
		return nil, problemf("shorten the expression",
			"the expression is %d bytes long, and the limit is %d", len(text), maxLength)
	case !utf8.ValidString(text):
		return nil, problemf("write bytes as X'00ff'", "the expression is not valid UTF-8")
	case strings.TrimSpace(text) == "":
		return nil, problemf(syntaxFix, "the expression is empty")
	}
	source, err := parser().Lexer().Lex("", strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	all, err := lexer.ConsumeAll(&guard{source: source, symbols: parser().Lexer().Symbols()})
	if err != nil {
		return nil, err
	}
	if all, err = inContext(all); err != nil {
		return nil, err
	}
	tokens, err := lexer.Upgrade(&replay{tokens: all})
	if err != nil {
		return nil, err
	}
	start := *tokens
	tree, err := parser().ParseFromLexer(tokens)
	if failure, ok := errors.AsType[participle.Error](err); ok {
		for !start.Peek().EOF() && start.Peek().Pos.Offset < failure.Position().Offset {
			start.Next()
		}
		culprit := start.Next()
		if start.Peek().EOF() && needsOperand(culprit.Value) {
			culprit = start.Peek() // the sign is right, and what should follow it is missing
		}
		return nil, placed(unexpected(culprit), culprit.Pos.Offset)
	}
	return tree, err
}

func needsOperand(sign string) bool {
	switch sign {
	case "+", "-", "*", "/", "%", "||", ".", "[", "->", "->>", "::", "&", "|", "^":
		return true
	default:
		return false
	}
}

func unexpected(token *lexer.Token) error {
	switch {
	case token.EOF():
		return problemf("add the missing value, closing parenthesis or END", "the expression ends too soon")
	case isReserved(token.Value):
		return problemf("look for what is missing before it; a column of this name is written "+sqlQuote(token.Value, `"`),
			"unexpected %s", token.Value)
	default:
		return problemf(syntaxFix, "unexpected %s", quote(token.Value))
	}
}

// nameOf returns the name that a token spells, in quotes or not.
func nameOf(token string) string {
	if token[0] == '`' || token[0] == '"' {
		return unquote(token)
	}
	return token
}

// unquote strips a token's quotes, and undoubles those inside.
func unquote(token string) string {
	mark := token[:1]
	return strings.ReplaceAll(token[1:len(token)-1], mark+mark, mark)
}
