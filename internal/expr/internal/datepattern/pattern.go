// Package datepattern prints and reads dates and times by Spark's patterns, such as yyyy-MM-dd HH:mm. They are those of
// Java's DateTimeFormatter, less the letters that Spark forbids. Names are English, and what is printed is in UTC.
package datepattern

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// element is a run of one letter, or else text that stands for itself, or else a section that may be missing.
type element struct {
	letter   byte
	count    int
	literal  string
	optional []element
}

// Pattern is a compiled pattern.
type Pattern struct {
	elements []element
	letters  string // Each letter that the pattern has.
}

// longestRun has, for each letter, how often it may be repeated.
var longestRun = map[byte]int{
	'G': 4, 'y': 6, 'D': 3, 'M': 4, 'L': 4, 'd': 2, 'Q': 4, 'q': 2, 'E': 4, 'F': 1, 'a': 1,
	'h': 2, 'H': 2, 'k': 2, 'K': 2, 'm': 2, 's': 2, 'S': 9, 'V': 2, 'z': 4, 'O': 1, 'X': 5, 'x': 5, 'Z': 5,
}

// Compile reads a pattern for printing.
func Compile(pattern string) (*Pattern, error) {
	p := &Pattern{}
	elements, rest, err := p.section(pattern)
	if err == nil && rest != "" {
		err = errors.New("it has a ] with no [")
	}
	p.elements = elements
	return p, err
}

// CompileForReading is Compile for a pattern by which text is to be read.
func CompileForReading(pattern string) (*Pattern, error) {
	p, err := Compile(pattern)
	if err != nil {
		return nil, err
	}
	if at := strings.IndexAny(p.letters, "EFQqGzO"); at >= 0 {
		return nil, fmt.Errorf("the letter %c can be printed, but not read", p.letters[at])
	}
	return p, nil
}

// IsOfClock reports whether the pattern has only the fields of a time of day.
func (p *Pattern) IsOfClock() bool { return strings.Trim(p.letters, "ahHkKmsS") == "" }

// section reads elements up to a ] or the end.
func (p *Pattern) section(text string) (elements []element, rest string, err error) {
	for text != "" && text[0] != ']' {
		var e element
		switch first := text[0]; {
		case first == '[':
			e.optional, text, err = p.section(text[1:])
			text = strings.TrimPrefix(text, "]")
		case first == '\'':
			e.literal, text, err = quoted(text)
		case 'a' <= first && first <= 'z', 'A' <= first && first <= 'Z':
			e.letter = first
			e.count = len(text) - len(strings.TrimLeft(text, text[:1]))
			p.letters += text[:1]
			text = text[e.count:]
			err = checkRun(e)
		case first == '{', first == '}', first == '#':
			err = fmt.Errorf("%c must be in single quotes", first)
		default:
			_, size := utf8.DecodeRuneInString(text)
			e.literal = text[:size]
			text = text[size:]
		}
		if err != nil {
			return nil, "", err
		}
		elements = append(elements, e)
	}
	return elements, text, nil
}

func checkRun(e element) error {
	switch longest := longestRun[e.letter]; {
	case longest == 0:
		return fmt.Errorf("the letter %c is no field", e.letter)
	case e.count > longest, e.letter == 'V' && e.count == 1:
		return fmt.Errorf("no field is written as %c %d times", e.letter, e.count)
	default:
		return nil
	}
}

// quoted reads text in single quotes. Two quotes together stand for one.
func quoted(text string) (literal, rest string, err error) {
	for i := 1; i < len(text); i++ {
		switch {
		case text[i] != '\'':
		case strings.HasPrefix(text[i:], "''"):
			i++
		case i == 1:
			return "'", text[2:], nil
		default:
			return strings.ReplaceAll(text[1:i], "''", "'"), text[i+1:], nil
		}
	}
	return "", "", errors.New("a quote is never closed")
}
