package expr

import (
	"math"
	"unicode/utf8"

	"github.com/varve-cdc/varve/internal/expr/internal/javaregexp"
	"github.com/varve-cdc/varve/record"
)

func sparkRegexpFunctions() functionList {
	text := stringType()
	return functionList{
		"regexp_like rlike regexp": {"text, pattern", sparkRegexpLike},

		"regexp_extract":     {"text, pattern [, group]", javaMatching("tti", text, extractFirst)},
		"regexp_extract_all": {"text, pattern [, group]", javaMatching("tti", arrayType(text), extractAll)},
		"regexp_substr":      {"text, pattern", javaMatching("tt", text, matchedText)},
		"regexp_instr":       {"text, pattern", javaMatching("tt", intType(), matchedPlace)},
		"regexp_count":       {"text, pattern", javaMatching("tt", intType(), countMatches)},
		"regexp_replace":     {"text, pattern, new [, start]", javaMatching("ttti", text, replaceMatches)},
		"split":              {"text, pattern [, limit]", javaMatching("tti", arrayType(text), split)},
	}
}

func compileJava(pattern string) (*javaregexp.Regexp, error) {
	re, err := javaregexp.Compile(pattern)
	if err != nil {
		return nil, unsupportedf("keep to what Java's syntax shares with RE2's, which docs/functions.md describes",
			"cannot use the pattern %s: %v", quote(pattern), err)
	}
	return re, nil
}

// javaMatching makes a function whose first argument is searched for its second.
func javaMatching(letters string, gives record.Type, apply func(*javaregexp.Regexp, []record.Value) (record.Value, error)) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		arguments = c.coerced(letters, arguments)
		pattern := prepared(c, arguments[1], compileJava)
		return c.strict(offset, gives, arguments, func(v []record.Value) (record.Value, error) {
			re, err := pattern(v[1])
			if err != nil {
				return nil, err
			}
			if err := re.Check(v[0]); err != nil {
				return nil, unsupportedf("match lower(text) without (?i)", "%v", err)
			}
			return apply(re, v)
		})
	}
}

func sparkRegexpLike(c *compiler, offset int, arguments []*node) *node {
	return javaMatching("tt", boolType(), func(re *javaregexp.Regexp, v []record.Value) (record.Value, error) {
		return boolResult(re.Matches(v[0]))
	})(c, offset, arguments)
}

// groupOf returns the group that the third argument names, or else the first.
func groupOf(match javaregexp.Match, v []record.Value) (record.Value, error) {
	group := optionalInt(v, 2, 1)
	if group < 0 || group >= int64(len(match)) {
		return nil, noSuchGroup(group)
	}
	return match[group].In(v[0]), nil
}

func extractFirst(re *javaregexp.Regexp, v []record.Value) (record.Value, error) {
	for match := range re.All(v[0]) {
		return groupOf(match, v)
	}
	return record.Value{}, nil
}

func extractAll(re *javaregexp.Regexp, v []record.Value) (record.Value, error) {
	var found arrayBuilder
	for match := range re.All(v[0]) {
		text, err := groupOf(match, v)
		if err != nil {
			return nil, err
		}
		found.add(text)
	}
	return found.value()
}

// matchedText is NULL for a match that is empty, too.
func matchedText(re *javaregexp.Regexp, v []record.Value) (record.Value, error) {
	text, err := extractFirst(re, []record.Value{v[0], v[1], record.IntValue(0)})
	if len(text) == 0 {
		return nil, err
	}
	return text, err
}

func matchedPlace(re *javaregexp.Regexp, v []record.Value) (record.Value, error) {
	for match := range re.All(v[0]) {
		return intResult(utf8.RuneCount(v[0][:match[0].Start]) + 1)
	}
	return intResult(0)
}

func countMatches(re *javaregexp.Regexp, v []record.Value) (record.Value, error) {
	count := 0
	for range re.All(v[0]) {
		count++
	}
	return intResult(count)
}

func replaceMatches(re *javaregexp.Regexp, v []record.Value) (record.Value, error) {
	start := optionalInt(v, 3, 1)
	if start < 1 {
		return nil, problemf("count from 1", "there is no character %d", start)
	}
	skipped := byteOffset(v[0], start)
	text := v[0][skipped:]
	if start > 1 && len(text) == 0 {
		return v[0], nil
	}
	result := append(record.Value{}, v[0][:skipped]...)
	copied := 0
	for match := range re.All(text) {
		var err error
		result = append(result, text[copied:match[0].Start]...)
		if result, err = re.Expand(result, v[2], text, match); err != nil {
			return nil, problemf(`write $1 for a group, and \$ or \\ for those characters`, "%v", err)
		}
		if len(result) > len(v[0])+longestText {
			return nil, tooLong()
		}
		copied = match[0].End
	}
	return append(result, text[copied:]...), nil
}

// splitAt cuts a text into at most so many parts. An empty match at its start cuts nothing.
func splitAt(re *javaregexp.Regexp, text record.Value, most int64) []record.Value {
	var parts []record.Value
	copied := 0
	for match := range re.All(text) {
		if int64(len(parts))+1 >= most {
			break
		}
		if match[0].End > 0 {
			parts = append(parts, text[copied:match[0].Start])
			copied = match[0].End
		}
	}
	return append(parts, text[copied:])
}

func split(re *javaregexp.Regexp, v []record.Value) (record.Value, error) {
	most := optionalInt(v, 2, 0)
	if most <= 0 {
		most = math.MaxInt32
	}
	if len(v[1]) == 0 { // An empty pattern gives the characters, with no empty part after the last.
		most = min(most, int64(utf8.RuneCount(v[0])))
	}
	return arrayOf(splitAt(re, v[0], most))
}
