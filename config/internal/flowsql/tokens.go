package flowsql

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/alecthomas/participle/v2/lexer"
)

// tokens is some of a statement.
type tokens []lexer.Token

func is(token lexer.Token, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.EqualFold(token.Value, word) })
}

func isName(token lexer.Token) bool {
	first, _ := utf8.DecodeRuneInString(token.Value)
	return first == '`' || first == '_' || unicode.IsLetter(first)
}

func isString(token lexer.Token) bool { return strings.IndexAny(token.Value, `'"`) == 0 }

// at returns a token, or an empty one beyond either end.
func (ts tokens) at(i int) lexer.Token {
	if i < 0 || i >= len(ts) {
		return lexer.Token{}
	}
	return ts[i]
}

// starts reports whether the tokens begin with a phrase.
func (ts tokens) starts(phrase ...string) bool {
	for i, word := range phrase {
		if !is(ts.at(i), word) {
			return false
		}
	}
	return true
}

// closing returns the place of what closes the bracket or the CASE at some place, or the last place if nothing does.
func (ts tokens) closing(open int) int {
	depth := 0
	for i := open; i < len(ts); i++ {
		switch {
		case is(ts.at(i-1), ".") && isName(ts[i]):
		case is(ts[i], "(", "[", "CASE"):
			depth++
		case is(ts[i], ")", "]", "END"):
			depth--
		}
		if depth == 0 {
			return i
		}
	}
	return len(ts) - 1
}

// find returns the first place outside all brackets at which a test holds, or the length. It passes over fields.
func (ts tokens) find(holds func(i int) bool) int {
	for i := 0; i < len(ts); i = ts.closing(i) + 1 {
		if (!is(ts.at(i-1), ".") || !isName(ts[i])) && holds(i) {
			return i
		}
	}
	return len(ts)
}

// findWord is find for any of some words or signs.
func (ts tokens) findWord(words ...string) int {
	return ts.find(func(i int) bool { return is(ts[i], words...) })
}

// split cuts at the commas outside all brackets.
func (ts tokens) split() (parts []tokens) {
	for len(ts) > 0 {
		comma := ts.findWord(",")
		parts = append(parts, ts[:comma])
		if comma == len(ts)-1 {
			parts = append(parts, nil)
		}
		ts = ts[min(comma+1, len(ts)):]
	}
	return parts
}

// bare returns the tokens without parentheses around all of them.
func (ts tokens) bare() tokens {
	for len(ts) > 2 && is(ts[0], "(") && ts.closing(0) == len(ts)-1 {
		ts = ts[1 : len(ts)-1]
	}
	return ts
}

// conjuncts returns the conditions that AND joins.
func (ts tokens) conjuncts() (parts []tokens) {
	ts = ts.bare()
	if len(ts) == 0 {
		return nil
	}
	inBetween := false
	and := ts.find(func(i int) bool {
		ends := is(ts[i], "AND") && !inBetween
		inBetween = is(ts[i], "BETWEEN") || inBetween && !is(ts[i], "AND")
		return ends
	})
	if and == len(ts) || and == 0 || and == len(ts)-1 || ts.findWord("OR") < len(ts) {
		return []tokens{ts}
	}
	return append(ts[:and].conjuncts(), ts[and+1:].conjuncts()...)
}

// comparison splits a condition that is one comparison. Otherwise its operator is empty.
func (ts tokens) comparison() (left tokens, operator string, right tokens) {
	from := ts.findWord("=", "<", ">", "!")
	to := from
	for is(ts.at(to), "=", "<", ">", "!") {
		operator += ts[to].Value
		to++
	}
	left, right = ts[:from], ts[to:]
	others := []string{"=", "<", ">", "NOT", "OR", "AND", "IS", "IN", "LIKE", "ILIKE", "RLIKE", "REGEXP", "BETWEEN"}
	if len(left) == 0 || len(right) == 0 || left.findWord(others...) < len(left) || right.findWord(others...) < len(right) {
		return nil, "", nil
	}
	return left, operator, right
}

// call returns the name and the arguments of the call at some place, and the place after it. The name is in lower case,
// and is empty if there is no call.
func (ts tokens) call(at int) (name string, arguments tokens, end int) {
	if !isName(ts.at(at)) || !is(ts.at(at+1), "(") || is(ts.at(at-1), ".") {
		return "", nil, at
	}
	closing := ts.closing(at + 1)
	return strings.ToLower(ts[at].Value), ts[at+2 : max(closing, at+2)], closing + 1
}

// equals reports whether two expressions are written alike, but for spaces and the letter case of names.
func (ts tokens) equals(other tokens) bool {
	return slices.EqualFunc(ts, other, func(a, b lexer.Token) bool {
		return a.Value == b.Value || isName(a) && isName(b) && strings.EqualFold(unquote(a.Value), unquote(b.Value))
	})
}

// replaced returns the tokens with some runs of them replaced by one each. Replace is asked at each place, and returns
// the text and the place after the run, or no text.
func (ts tokens) replaced(replace func(at int) (text string, end int)) (result tokens) {
	for at := 0; at < len(ts); {
		text, end := replace(at)
		if text == "" {
			result = append(result, ts[at])
			at++
			continue
		}
		token := lexer.Token{Value: text, Pos: ts[at].Pos}
		token.Pos.Offset = apart
		result = append(result, token)
		at = end
	}
	return result
}

// apart is the offset of a token that was not in the file, and so touches no other.
const apart = -1

// mistakeAt returns an error that has a token's place.
func mistakeAt(token lexer.Token, fix, format string, args ...any) *Error {
	return &Error{token.Pos.Line, fmt.Sprintf("column %d: ", token.Pos.Column) + fmt.Sprintf(format, args...), fix}
}

// describe names a token in an error. A string may hold a password.
func describe(token lexer.Token) string {
	switch {
	case token.Value == "":
		return "end"
	case isString(token):
		return "string"
	default:
		return fmt.Sprintf("%.60q", token.Value)
	}
}
