package lex

import (
	"cmp"
	"slices"
)

// Tokens are those of one text, in order.
type Tokens []Token

// At returns the zero Token beyond either end.
func (ts Tokens) At(i int) Token {
	if i < 0 || i >= len(ts) {
		return Token{}
	}
	return ts[i]
}

// Spell reports whether the tokens from i on are these keywords or symbols.
func (ts Tokens) Spell(i int, texts ...string) bool {
	for n, text := range texts {
		if !ts.At(i + n).Is(text) {
			return false
		}
	}
	return true
}

// StartingAt returns the index of the token that begins at an offset.
func (ts Tokens) StartingAt(offset int) (i int, found bool) {
	return slices.BinarySearchFunc(ts, offset, func(t Token, offset int) int { return cmp.Compare(t.Start, offset) })
}

// nesting is 1 for a bracket that opens, and -1 for one that closes.
func (t Token) nesting() int {
	switch {
	case t.Is("(", "[", "{"):
		return 1
	case t.Is(")", "]", "}"):
		return -1
	default:
		return 0
	}
}

// Closing returns the index of the first bracket after i that closes what is open there, or len(ts).
func (ts Tokens) Closing(i int) int {
	depth := 1
	for i++; i < len(ts); i++ {
		depth += ts[i].nesting()
		if depth == 0 {
			break
		}
	}
	return i
}

// Opening returns the index of the last bracket before i that is still open there, or -1.
func (ts Tokens) Opening(i int) int {
	depth := 1
	for i--; i >= 0; i-- {
		depth -= ts[i].nesting()
		if depth == 0 {
			break
		}
	}
	return i
}

// Split cuts the tokens at each separator that is in no brackets.
func (ts Tokens) Split(separator string) (parts []Tokens) {
	start := 0
	for i := 0; i < len(ts); i++ {
		if ts[i].nesting() > 0 {
			i = ts.Closing(i)
		} else if ts[i].Is(separator) {
			parts = append(parts, ts[start:i])
			start = i + 1
		}
	}
	return append(parts, ts[start:])
}

// In returns the part of their text that the tokens span.
func (ts Tokens) In(text string) string {
	if len(ts) == 0 {
		return ""
	}
	return text[ts[0].Start:ts[len(ts)-1].End]
}
