// Package lex cuts SQL into tokens, and edits it without losing track of where its parts were written.
package lex

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Kind is the class of a token.
type Kind uint8

// The kinds of token. The zero Kind is what lies beyond a text's ends.
const (
	Word Kind = iota + 1 // a keyword, or a name without quotes
	QuotedName
	String
	Number
	Parameter
	Symbol
	Unclosed // a string, name or comment that runs to the end of the text
)

// Token is a piece of a text. Spaces and comments are not tokens.
type Token struct {
	Kind       Kind
	Text       string
	Start, End int
}

// Is reports whether the token is one of some keywords or symbols.
func (t Token) Is(texts ...string) bool {
	if t.Kind != Word && t.Kind != Symbol {
		return false
	}
	for _, text := range texts {
		if strings.EqualFold(t.Text, text) {
			return true
		}
	}
	return false
}

// IsName reports whether the token could name something.
func (t Token) IsName() bool { return t.Kind == Word || t.Kind == QuotedName }

// ParameterNumber is 0 for a token that is no parameter.
func (t Token) ParameterNumber() int {
	if t.Kind != Parameter {
		return 0
	}
	number, _ := strconv.ParseUint(t.Text[1:], 10, 16) // One that is too great is the greatest.
	return int(number)
}

// Value returns what a string or a name stands for. A name without quotes is in lower case.
func (t Token) Value() string {
	switch {
	case t.Kind == Word:
		return strings.ToLower(t.Text)
	case t.Kind != String && t.Kind != QuotedName:
		return t.Text
	case t.Text[0] == '$':
		tag := len(dollarQuote.FindString(t.Text))
		return t.Text[tag : len(t.Text)-tag]
	case t.Text[0] == 'e' || t.Text[0] == 'E':
		return strings.NewReplacer(`''`, `'`, `\'`, `'`, `\\`, `\`, `\n`, "\n", `\t`, "\t").Replace(t.Text[2 : len(t.Text)-1])
	default:
		quote := t.Text[:1]
		return strings.ReplaceAll(t.Text[1:len(t.Text)-1], quote+quote, quote)
	}
}

var (
	dollarQuote = regexp.MustCompile(`^\$([\pL_][\pL\pN_]*)?\$`)
	parameter   = regexp.MustCompile(`^\$\d+`)
	number      = regexp.MustCompile(`^(\d[\d_]*\.?\d*|\.\d+)([eE][+-]?\d+)?`)
)

// Scan returns the tokens of a text.
func Scan(text string) (tokens Tokens) {
	for at := 0; at < len(text); {
		kind, length := next(text[at:])
		if kind != 0 {
			tokens = append(tokens, Token{Kind: kind, Text: text[at : at+length], Start: at, End: at + length})
		}
		at += length
	}
	return tokens
}

// next returns the token that a text begins with. A space or a comment has no kind.
func next(text string) (_ Kind, length int) {
	first, size := utf8.DecodeRuneInString(text)
	switch {
	case IsSpace(first):
		return 0, size
	case strings.HasPrefix(text, "--"):
		if end := strings.IndexAny(text, "\r\n"); end >= 0 {
			return 0, end
		}
		return 0, len(text)
	case strings.HasPrefix(text, "/*"):
		return blockComment(text)
	case first == '\'':
		return quoted(text, 0, String)
	case first == '"':
		return quoted(text, 0, QuotedName)
	case strings.HasPrefix(text, "e'") || strings.HasPrefix(text, "E'"):
		return quoted(text, 1, String)
	case first == '$':
		return afterDollar(text)
	case first == '.' || first >= '0' && first <= '9':
		if digits := number.FindString(text); digits != "" {
			return Number, len(digits)
		}
		return Symbol, 1
	case isNamePart(first):
		if end := strings.IndexFunc(text, func(r rune) bool { return !isNamePart(r) }); end >= 0 {
			return Word, end
		}
		return Word, len(text)
	case strings.HasPrefix(text, "::") || strings.HasPrefix(text, ":="):
		return Symbol, 2
	default:
		return Symbol, operatorLength(text)
	}
}

// IsSpace includes the invisible characters that come with text pasted from a page.
func IsSpace(r rune) bool {
	return unicode.IsSpace(r) || r >= '\u200b' && r <= '\u200f' || r == '\u2060' || r == '\ufeff'
}

func isNamePart(r rune) bool {
	return r == '_' || r == '$' || unicode.IsLetter(r) || unicode.IsDigit(r) || r > unicode.MaxASCII && !IsSpace(r)
}

// blockComment allows for comments within the comment.
func blockComment(text string) (Kind, int) {
	depth := 0
	for at := 0; at+1 < len(text); at++ {
		switch text[at : at+2] {
		case "/*":
			depth++
			at++
		case "*/":
			depth--
			at++
		}
		if depth == 0 {
			return 0, at + 1
		}
	}
	return Unclosed, len(text)
}

// quoted reads up to the quote that matches the one at open. After a prefix, a backslash escapes too.
func quoted(text string, open int, kind Kind) (Kind, int) {
	for at := open + 1; at < len(text); at++ {
		switch {
		case text[at] == '\\' && open > 0:
			at++
		case text[at] != text[open]:
		case at+1 < len(text) && text[at+1] == text[open]:
			at++
		default:
			return kind, at + 1
		}
	}
	return Unclosed, len(text)
}

func afterDollar(text string) (Kind, int) {
	if found := parameter.FindString(text); found != "" {
		return Parameter, len(found)
	}
	tag := dollarQuote.FindString(text)
	if tag == "" {
		return Symbol, 1
	}
	if end := strings.Index(text[len(tag):], tag); end >= 0 {
		return String, end + 2*len(tag)
	}
	return Unclosed, len(text)
}

// operatorLength follows PostgreSQL, in which "=-" is two operators and "!~*" is one.
func operatorLength(text string) int {
	end := 0
	for end < len(text) && strings.IndexByte("+-*/<>=~!@#%^&|`", text[end]) >= 0 &&
		!strings.HasPrefix(text[end:], "--") && !strings.HasPrefix(text[end:], "/*") {
		end++
	}
	if !strings.ContainsAny(text[:end], "~!@#%^&|`") {
		end = len(strings.TrimRight(text[:end], "+-"))
	}
	return max(end, 1)
}

// Quote returns a string as SQL.
func Quote(text string) string {
	quoted := "'" + strings.ReplaceAll(text, "'", "''") + "'"
	if strings.Contains(text, "\x00") {
		return "(" + strings.ReplaceAll(quoted, "\x00", "' || chr(0) || '") + ")"
	}
	return quoted
}

// QuoteName returns a name as SQL.
func QuoteName(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// QuoteList returns a list of strings as SQL.
func QuoteList(texts []string) string {
	quoted := make([]string, len(texts))
	for i, text := range texts {
		quoted[i] = Quote(text)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}
