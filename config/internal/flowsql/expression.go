package flowsql

import (
	"strconv"
	"strings"
	"unicode"

	"github.com/alecthomas/participle/v2/lexer"

	"github.com/varve-cdc/varve/internal/expr"
)

// spell writes tokens as package expr reads them. Spark's strings differ: they
// may be in double quotes, and have backslash escapes.
func spell(tokens []lexer.Token) string {
	var text strings.Builder
	for i, token := range tokens {
		if i > 0 && (tokens[i-1].Pos.Offset == apart || tokens[i-1].Pos.Offset+len(tokens[i-1].Value) != token.Pos.Offset) {
			text.WriteByte(' ')
		}
		if token.Value[0] == '\'' || token.Value[0] == '"' {
			text.WriteString("'" + strings.ReplaceAll(unescape(token.Value), "'", "''") + "'")
		} else {
			text.WriteString(token.Value)
		}
	}
	return text.String()
}

// inSpark spells an expression so that it has Spark's meaning.
func inSpark(expression tokens) string {
	if expression = expression.bare(); expression.isColumn() {
		return expression[0].Value
	}
	text := spell(expression)
	if expr.Check(text) != nil { // The mistake is reported later, in the user's own words.
		return text
	}
	return "spark(" + text + ")"
}

// isColumn reports whether an expression is one name.
func (ts tokens) isColumn() bool {
	return len(ts) == 1 && isName(ts[0]) && !is(ts[0], "NULL", "TRUE", "FALSE", "CURRENT_DATE", "CURRENT_TIMESTAMP")
}

// quote spells a name for an expression. One that needs no quotes stays free of letter case.
func quote(name string) string {
	isPlain := func(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) }
	token := lexer.Token{Value: name}
	if isName(token) && !is(token, operatorWords...) && !strings.ContainsFunc(name, func(r rune) bool { return !isPlain(r) }) {
		return name
	}
	return "`" + strings.ReplaceAll(name, "`", "``") + "`"
}

// operatorWords are those that belong to the syntax of expressions.
var operatorWords = []string{
	"AND", "OR", "NOT", "IS", "IN", "BETWEEN", "LIKE", "ILIKE", "RLIKE", "REGEXP", "DIV", "ESCAPE", "DISTINCT", "FROM", "INTERVAL",
	"CASE", "WHEN", "THEN", "ELSE", "END", "NULL", "TRUE", "FALSE",
}

func unescape(literal string) string {
	var text strings.Builder
	mark := literal[0]
	rest := literal[1 : len(literal)-1]
	for rest != "" {
		switch c := rest[0]; {
		case c == mark: // it is doubled
			text.WriteByte(c)
			rest = rest[2:]
		case c != '\\':
			text.WriteByte(c)
			rest = rest[1:]
		default:
			var meaning string
			meaning, rest = escape(rest)
			text.WriteString(meaning)
		}
	}
	return text.String()
}

// escape reads the escape with which text begins.
func escape(text string) (meaning, rest string) {
	if strings.ContainsRune("uUbnrt01", rune(text[1])) {
		if r, _, rest, err := strconv.UnquoteChar(text, 0); err == nil {
			return string(r), rest
		}
	}
	switch text[1] {
	case '%', '_': // LIKE needs the backslash
		return text[:2], text[2:]
	case '0':
		return "\x00", text[2:]
	case 'Z':
		return "\x1a", text[2:]
	default:
		return text[1:2], text[2:]
	}
}

// sequenceParts splits STRUCT(a, b), named_struct('x', a, 'y', b), (a, b) and a, b into their expressions.
func sequenceParts(tokens []lexer.Token) [][]lexer.Token {
	inner := tokens
	isNamed := strings.EqualFold(inner[0].Value, "named_struct")
	if isNamed || strings.EqualFold(inner[0].Value, "STRUCT") {
		inner = inner[1:]
	}
	if len(inner) > 2 && inner[0].Value == "(" && inner[len(inner)-1].Value == ")" {
		parts, ok := splitAtCommas(inner[1 : len(inner)-1])
		switch {
		case ok && !isNamed:
			return withoutAliases(parts)
		case ok && arePairs(parts):
			return valuesOfPairs(parts)
		}
	}
	if parts, ok := splitAtCommas(tokens); ok {
		return parts
	}
	return [][]lexer.Token{tokens}
}

// withoutAliases takes AS name off each of a struct's fields. Only their order matters to a sequence.
func withoutAliases(fields [][]lexer.Token) [][]lexer.Token {
	for i, field := range fields {
		if as := len(field) - 2; as > 0 && strings.EqualFold(field[as].Value, "AS") {
			fields[i] = field[:as]
		}
	}
	return fields
}

// arePairs reports whether the arguments of named_struct are a string and a value, in turns.
func arePairs(arguments [][]lexer.Token) bool {
	for i := 0; i < len(arguments); i += 2 {
		if name := arguments[i]; len(name) != 1 || !strings.ContainsAny(name[0].Value[:1], `'"`) {
			return false
		}
	}
	return len(arguments)%2 == 0
}

func valuesOfPairs(arguments [][]lexer.Token) (values [][]lexer.Token) {
	for i := 1; i < len(arguments); i += 2 {
		values = append(values, arguments[i])
	}
	return values
}

// splitAtCommas fails where a part is empty, or closes a parenthesis that it did not open.
func splitAtCommas(tokens []lexer.Token) (parts [][]lexer.Token, ok bool) {
	start, depth := 0, 0
	for i, token := range tokens {
		switch {
		case token.Value == "(":
			depth++
		case token.Value == ")" && depth == 0, token.Value == "," && i == start:
			return nil, false
		case token.Value == ")":
			depth--
		case token.Value == "," && depth == 0:
			parts = append(parts, tokens[start:i])
			start = i + 1
		}
	}
	return append(parts, tokens[start:]), start < len(tokens)
}
