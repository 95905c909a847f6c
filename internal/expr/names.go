package expr

import (
	"slices"
	"strings"
)

// Names returns the words of an expression that may be columns, for a caller that has no columns yet.
// Plain says that it is one such word and nothing else.
func Names(text string) (names []string, plain bool) {
	tokens, _ := tokensOf(text) // compiling it reports that
	symbols := parser().Lexer().Symbols()
	for i, token := range tokens {
		switch {
		case i > 0 && (tokens[i-1].Value == "." || tokens[i-1].Value == "::" || strings.EqualFold(tokens[i-1].Value, "AS")):
		case token.Type == symbols["Quoted"]:
			names = append(names, unquote(token.Value))
		case token.Type == symbols["Name"] && !isReserved(token.Value) && !strings.EqualFold(token.Value, "AS") &&
			tokens[i+1].Value != "(":
			names = append(names, token.Value)
		}
	}
	wrapped := len(tokens) == 5 && strings.EqualFold(tokens[0].Value, "spark") && tokens[1].Value == "("
	return names, len(names) == 1 && (len(tokens) == 2 || wrapped) // the last token is the end of the text
}

// WithoutNullTests returns a condition with TRUE in place of each test of whether one column is NULL.
func WithoutNullTests(text string) string {
	tokens, _ := tokensOf(text) // Compiling it reports that.
	is := func(at int, words ...string) bool {
		return at < len(tokens) &&
			slices.ContainsFunc(words, func(word string) bool { return strings.EqualFold(tokens[at].Value, word) })
	}
	for at := len(tokens) - 1; at >= 0; at-- {
		last := at + 2
		if is(last, "NOT") {
			last++
		}
		standsAlone := at == 0 || is(at-1, "(", "AND", "OR", "NOT", "WHEN")
		if standsAlone && is(at+1, "IS") && is(last, "NULL") {
			text = text[:tokens[at].Pos.Offset] + "TRUE" + text[tokens[last].Pos.Offset+len("NULL"):]
		}
	}
	return text
}
