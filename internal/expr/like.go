package expr

import (
	"bytes"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/varve-cdc/varve/internal/collate"
	"github.com/varve-cdc/varve/record"
)

// maxPattern bounds the work of matching, which is the pattern's length times the text's.
const maxPattern = 10_000

// likePattern is a LIKE pattern as a regular expression, which never backtracks without bound.
type likePattern struct {
	source string
	regexp *regexp.Regexp
	prefix string // what every match starts with, letter case aside
}

// compileLike applies fold, unless it is nil, to the characters that stand for themselves.
func compileLike(source, escape, flags string, fold func(rune) rune) (*likePattern, error) {
	if len(source) > maxPattern {
		return nil, problemf("shorten it", "the pattern is longer than %d bytes", maxPattern)
	}
	var translated, prefix strings.Builder
	escaped, inPrefix := false, true
	for _, r := range source {
		switch {
		case !escaped && string(r) == escape:
			escaped = true
		case !escaped && r == '%':
			translated.WriteString(".*")
			inPrefix = false
		case !escaped && r == '_':
			translated.WriteString(".")
			inPrefix = false
		default:
			if fold != nil {
				r = fold(r)
				inPrefix = false
			}
			translated.WriteString(regexp.QuoteMeta(string(r)))
			// RuneError also matches any byte that is not UTF-8.
			escaped = false
			inPrefix = inPrefix && r != utf8.RuneError
			if inPrefix {
				prefix.WriteRune(r)
			}
		}
	}
	if escaped {
		return nil, problemf("write that character twice to match it",
			"the pattern %s ends with its escape character", quote(source))
	}
	compiled, err := regexp.Compile("(?" + flags + ")^" + translated.String() + "$")
	return &likePattern{source: source, regexp: compiled, prefix: prefix.String()}, err
}

func (c *compiler) like(m *match, subject, written *node) *node {
	offset := m.Pos.Offset
	escape := `\`
	flags := "s"
	if m.Escape != "" {
		escape = unquote(m.Escape)
	}
	if utf8.RuneCountInString(escape) > 1 {
		return c.fail(offset, problemf("give one character, as in ESCAPE '!'", "the escape %s is too long", quote(escape)))
	}
	if strings.EqualFold(m.Like, "ILIKE") {
		flags = "is"
	}
	source := c.text(written)
	text := c.paddedText(subject)
	var fold func(rune) rune
	if flags == "s" {
		fold = c.resolve(text, source, collate.Pattern).Fold
	}
	if fold != nil {
		c.checkLiteral(source, text)
	}
	strictEscapes := c.inSpark()
	compile := func(source string) (*likePattern, error) {
		if strictEscapes && escapesOrdinary(source, escape) {
			return nil, problemf("write the escape character twice to match it",
				"in the pattern %s, the escape character is before one that needs none", quote(source))
		}
		return compileLike(source, escape, flags, fold)
	}
	var pattern *likePattern
	if source.value != nil {
		var err error
		if pattern, err = compile(string(source.value)); err != nil {
			return c.fail(source.offset, err)
		}
	}
	var out buffer
	n := c.strict(offset, boolType(), []*node{text, source}, func(v []record.Value) (record.Value, error) {
		if pattern == nil || pattern.source != string(v[1]) {
			next, err := compile(string(v[1]))
			if err != nil {
				return nil, err
			}
			pattern = next
		}
		if fold != nil {
			return out.ofBool(pattern.regexp.Match(bytes.Map(fold, v[0]))), nil
		}
		return out.ofBool(pattern.regexp.Match(v[0])), nil
	})
	if source.value != nil && flags == "s" && fold == nil {
		n.bounds = prefixBounds(subject, pattern.prefix)
	}
	return n
}

// escapesOrdinary reports whether a pattern escapes a character other than %, _ and the escape itself.
func escapesOrdinary(source, escape string) bool {
	rest := strings.NewReplacer(escape+escape, "", escape+"%", "", escape+"_", "").Replace(source)
	return escape != "" && strings.Contains(rest, escape)
}

// likeAmong compiles LIKE ANY (...) and LIKE ALL (...). A NOT applies to each pattern.
func (c *compiler) likeAmong(m *match, subject *node) *node {
	terms := each(m.Among, func(pattern *chain) *node { return c.like(m, subject, c.value(pattern)) })
	if m.Not {
		terms = each(terms, c.not)
	}
	if strings.EqualFold(m.Which, "ALL") {
		return c.and(terms...)
	}
	return c.or(terms...)
}

// likeFunction makes like(text, pattern [, escape]), or ilike.
func likeFunction(word string) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		m := &match{Like: word}
		m.Pos.Offset = offset
		if len(arguments) == 3 {
			m.Escape = sqlQuote(c.constantText(arguments[2], "the escape"), "'")
		}
		return c.like(m, arguments[0], arguments[1])
	}
}
