// Package javaregexp runs Java's regular expressions on RE2, in linear time. It refuses a pattern to which RE2 cannot
// give Java's meaning.
package javaregexp

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"regexp/syntax"
	"slices"
	"unicode/utf8"
)

// Regexp is a compiled pattern.
type Regexp struct {
	// fromStart searches a whole text. afterOne searches after the first character, which only gives ^ and \b their
	// context. In both, group 1 is the match.
	fromStart, afterOne *regexp.Regexp

	groups    []int // The places among RE2's groups of the match, and then of Java's groups.
	dollars   []int // The places of the groups that mark a $.
	foldsCase bool
}

// Compile reads a pattern in Java's syntax.
func Compile(pattern string) (*Regexp, error) {
	t := &translator{rest: pattern}
	if err := t.translate(); err != nil {
		return nil, err
	}
	tree, err := syntax.Parse(t.out.String(), syntax.Perl)
	if failure, ok := errors.AsType[*syntax.Error](err); ok {
		return nil, errors.New(failure.Code.String()) // The rest of the error quotes the translation.
	}
	if err := checkShape(tree, true); err != nil {
		return nil, err
	}
	re := &Regexp{foldsCase: t.foldsCase}
	if re.fromStart, err = regexp.Compile("(" + t.out.String() + ")"); err != nil {
		return nil, err
	}
	if re.afterOne, err = regexp.Compile("(?s:.)(" + t.out.String() + ")"); err != nil {
		return nil, err
	}
	for i, name := range re.fromStart.SubexpNames() {
		if name == dollarGroup {
			re.dollars = append(re.dollars, i)
		} else if i > 0 {
			re.groups = append(re.groups, i)
		}
	}
	return re, nil
}

// Groups returns how many groups the pattern has.
func (re *Regexp) Groups() int { return len(re.groups) - 1 }

// Check refuses the rare text in which RE2 would find other matches than Java.
func (re *Regexp) Check(text []byte) error {
	const kelvinAndLongS = "\u212a\u017f"
	if re.foldsCase && bytes.ContainsAny(text, kelvinAndLongS) {
		return errors.New("(?i) is not supported on text with a Kelvin sign or a long s")
	}
	return nil
}

// Span is a part of a text, in bytes. Both ends are negative for a group that took no part in a match.
type Span struct{ Start, End int }

// In returns the span's text, which is empty for a group that took no part.
func (s Span) In(text []byte) []byte { return text[max(s.Start, 0):max(s.End, 0)] }

// Match is the span of a match, and then those of its groups.
type Match []Span

// Matches reports whether any part of a text matches.
func (re *Regexp) Matches(text []byte) bool {
	if len(re.dollars) > 0 && bytes.HasSuffix(text, []byte("\r\n")) {
		return re.find(text, 0) != nil
	}
	return re.fromStart.Match(text)
}

// All yields the matches in a text. Unlike in package regexp, an empty one may directly follow another.
func (re *Regexp) All(text []byte) iter.Seq[Match] {
	return func(yield func(Match) bool) {
		for from := 0; from <= len(text); {
			match := re.find(text, from)
			if match == nil || !yield(match) {
				return
			}
			from = match[0].End
			if match[0].Start == from {
				from = nextCharacter(text, from)
			}
		}
	}
}

func nextCharacter(text []byte, at int) int {
	_, size := utf8.DecodeRune(text[at:])
	return at + max(size, 1)
}

// find returns the first match that starts at an offset or later.
func (re *Regexp) find(text []byte, from int) Match {
	search := re.fromStart
	base := 0
	if from > 0 {
		_, size := utf8.DecodeLastRune(text[:from])
		search = re.afterOne
		base = from - size
	}
	found := search.FindSubmatchIndex(text[base:])
	if found == nil {
		return nil
	}
	end := len(text)
	for _, group := range re.dollars {
		if found[2*group] >= 0 {
			end = base + found[2*group]
		}
	}
	if end > 0 && string(text[end-1:]) == "\r\n" { // Java's $ does not match between these two.
		return re.find(text, nextCharacter(text, base+found[2]))
	}
	match := make(Match, len(re.groups))
	for i, group := range re.groups {
		match[i] = Span{-1, -1}
		if found[2*group] >= 0 {
			match[i] = Span{min(base+found[2*group], end), min(base+found[2*group+1], end)}
		}
	}
	return match
}

// Expand appends a replacement, in which $1 is a group and a backslash makes the next character stand for itself.
func (re *Regexp) Expand(to, replacement, text []byte, match Match) ([]byte, error) {
	for rest := replacement; len(rest) > 0; {
		switch {
		case rest[0] == '$':
			group, after, err := re.reference(rest[1:])
			if err != nil {
				return nil, err
			}
			to = append(to, match[group].In(text)...)
			rest = after
		case rest[0] != '\\':
			to = append(to, rest[0])
			rest = rest[1:]
		case len(rest) == 1:
			return nil, errors.New("the replacement ends with a backslash")
		default:
			to = append(to, rest[1])
			rest = rest[2:]
		}
	}
	return to, nil
}

// reference reads what follows a $: a name in braces, or as many digits as make the number of a group.
func (re *Regexp) reference(text []byte) (group int, rest []byte, err error) {
	if name, after, closed := bytes.Cut(text, []byte("}")); closed && text[0] == '{' {
		if group := slices.Index(re.groups, re.fromStart.SubexpIndex(string(name[1:]))); group > 0 {
			return group, after, nil
		}
	}
	digits := 0
	for ; digits < len(text) && '0' <= text[digits] && text[digits] <= '9'; digits++ {
		longer := group*10 + int(text[digits]-'0')
		if longer > re.Groups() {
			break
		}
		group = longer
	}
	if digits == 0 {
		return 0, nil, fmt.Errorf("a $ in the replacement names none of the pattern's %d groups", re.Groups())
	}
	return group, text[digits:], nil
}
