// Package ident reads and writes the dotted names that users type, such as
// db.public."My.Table", and finds what a mistyped name was meant to be.
package ident

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"

	"github.com/varve-cdc/varve/record"
)

// Part is one part of a dotted name: the literal text around its wildcards.
// A part with no wildcard has one element.
type Part []string

// Split reads a dotted name. Inside double quotes a dot and a star stand for
// themselves, and two quotes stand for one.
func Split(text string) ([]Part, error) {
	var parts []Part
	for {
		part, rest, err := firstPart(text)
		if err != nil {
			return nil, err
		}
		parts = append(parts, part)
		if rest == "" {
			return parts, nil
		}
		text = rest[1:]
	}
}

// firstPart returns a rest that is empty or starts with a dot.
func firstPart(text string) (part Part, rest string, err error) {
	var literal strings.Builder
	quoted, end := false, 0
	for ; end < len(text) && (quoted || text[end] != '.'); end++ {
		switch c := text[end]; {
		case quoted && strings.HasPrefix(text[end:], `""`):
			literal.WriteByte('"')
			end++
		case c == '"':
			quoted = !quoted
		case c == '*' && !quoted:
			part = append(part, literal.String())
			literal.Reset()
		default:
			literal.WriteByte(c)
		}
	}
	switch {
	case quoted:
		return nil, "", errors.New("a double quote is not closed")
	case part == nil && literal.Len() == 0:
		return nil, "", errors.New("a part of it is empty")
	case strings.TrimSpace(text[:end]) != text[:end]:
		return nil, "", errors.New("a part of it begins or ends with a space")
	}
	return append(part, literal.String()), text[end:], nil
}

// Literal returns the part's text, where it has no wildcard.
func (p Part) Literal() (string, bool) { return p[0], len(p) == 1 }

// Literals returns the text of each part, where none has a wildcard.
func Literals(parts []Part) ([]string, bool) {
	texts := make([]string, len(parts))
	for i, part := range parts {
		var ok bool
		if texts[i], ok = part.Literal(); !ok {
			return nil, false
		}
	}
	return texts, true
}

// Match reports whether name fits the part. Case matters.
func (p Part) Match(name string) bool {
	name, ok := strings.CutPrefix(name, p[0])
	if !ok || len(p) == 1 {
		return ok && name == ""
	}
	for _, literal := range p[1 : len(p)-1] {
		if _, name, ok = strings.Cut(name, literal); !ok {
			return false
		}
	}
	return strings.HasSuffix(name, p[len(p)-1])
}

// Join spells a name so that Split gives these parts back.
func Join(parts ...string) string {
	special := func(r rune) bool { return r != '_' && r != '-' && !unicode.IsLetter(r) && !unicode.IsDigit(r) }
	spelled := slices.Clone(parts)
	for i, part := range parts {
		if strings.ContainsFunc(part, special) {
			spelled[i] = `"` + strings.ReplaceAll(part, `"`, `""`) + `"`
		}
	}
	return strings.Join(spelled, ".")
}

// Nearest returns at most n of the known names, those most like text first.
func Nearest(text string, known []string, n int) []string {
	const longest = 256 // the distance costs the product of the lengths
	text = strings.ToLower(text[:min(len(text), longest)])
	distance := make(map[string]int, len(known))
	for _, name := range known {
		distance[name] = levenshtein.ComputeDistance(text, strings.ToLower(name))
	}
	sorted := slices.Clone(known)
	slices.SortStableFunc(sorted, func(a, b string) int { return cmp.Compare(distance[a], distance[b]) })
	return sorted[:min(n, len(sorted))]
}

// OfColumns returns the names of some columns.
func OfColumns(columns []record.Column) (names []string) {
	for _, column := range columns {
		names = append(names, column.Name)
	}
	return names
}
