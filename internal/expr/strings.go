package expr

import (
	"bytes"
	"crypto/hmac"
	"crypto/md5"
	"crypto/sha256"
	"encoding/hex"
	"math"
	"regexp"
	"slices"
	"unicode/utf8"

	"github.com/varve-cdc/varve/record"
)

// longestText bounds what a function may make of a short value.
const longestText = 16 << 20

// builder is a function's build.
type builder = func(c *compiler, offset int, arguments []*node) *node

// typed makes a function that is NULL where an argument is. Each letter of takes is the type of
// one: t for text, b for text or binary, i for an integer and d for a double.
func typed(takes string, gives record.Type, apply func(v []record.Value) (record.Value, error)) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		for i, n := range arguments {
			switch takes[i] {
			case 'i':
				arguments[i] = c.integer(n)
			case 'd':
				arguments[i] = c.cast(c.numeric(n), doubleType())
			case 'b':
				if n.typ.Kind != record.Binary {
					arguments[i] = c.cast(n, stringType())
				}
			default:
				arguments[i] = c.text(n)
			}
		}
		return c.strict(offset, gives, arguments, apply)
	}
}

func trimming(trim func(text []byte, characters string) []byte) builder {
	return typed("tt", stringType(), func(v []record.Value) (record.Value, error) {
		if len(v) == 2 {
			return present(trim(v[0], string(v[1]))), nil
		}
		return present(trim(v[0], " ")), nil
	})
}

func holding(holds func(text, part []byte) bool) builder {
	return typed("tt", boolType(), func(v []record.Value) (record.Value, error) {
		return record.BoolValue(holds(v[0], v[1])), nil
	})
}

// concat passes over NULLs. If separated, the first argument goes between the others.
func concat(separated bool) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		arguments = each(arguments, func(n *node) *node { return c.cast(n, stringType()) })
		return c.derived(offset, stringType(), arguments, func(row record.Row) (record.Value, error) {
			var separator []byte
			var parts [][]byte
			for i, argument := range arguments {
				switch v, err := argument.eval(row); {
				case err != nil, v == nil && separated && i == 0:
					return nil, err
				case separated && i == 0:
					separator = v
				case v != nil:
					parts = append(parts, v)
				}
			}
			return present(bytes.Join(parts, separator)), nil
		})
	}
}

func tooLong() error {
	return unsupportedf("ask for less", "the result would be longer than %d bytes", longestText)
}

func replace(v []record.Value) (record.Value, error) {
	if len(v[1]) == 0 {
		return v[0], nil
	}
	if bytes.Count(v[0], v[1])*(len(v[2])-len(v[1])) > longestText {
		return nil, tooLong()
	}
	return present(bytes.ReplaceAll(v[0], v[1], v[2])), nil
}

func strpos(v []record.Value) (record.Value, error) {
	before, _, found := bytes.Cut(v[0], v[1])
	if !found {
		return record.IntValue(0), nil
	}
	return record.IntValue(int64(utf8.RuneCount(before)) + 1), nil
}

func left(v []record.Value) (record.Value, error) {
	n := min(v[1].Int(), math.MaxInt32)
	if n < 0 {
		n += int64(utf8.RuneCount(v[0]))
	}
	return v[0][:byteOffset(v[0], n+1)], nil
}

func right(v []record.Value) (record.Value, error) {
	skipped := -max(v[1].Int(), math.MinInt32)
	if skipped <= 0 {
		skipped += int64(utf8.RuneCount(v[0]))
	}
	return v[0][byteOffset(v[0], skipped+1):], nil
}

func splitPart(v []record.Value) (record.Value, error) {
	parts, n := [][]byte{v[0]}, v[2].Int()
	if len(v[1]) > 0 {
		parts = bytes.Split(v[0], v[1])
	}
	switch {
	case n == 0:
		return nil, problemf("count from 1, or from -1 at the end", "there is no part 0")
	case n < 0:
		n += int64(len(parts)) + 1
	}
	if n < 1 || n > int64(len(parts)) {
		return record.Value{}, nil
	}
	return present(parts[n-1]), nil
}

func fillerFirst(text, filler []byte) []byte { return slices.Concat(filler, text) }
func fillerLast(text, filler []byte) []byte  { return slices.Concat(text, filler) }

func pad(join func(text, filler []byte) []byte) builder {
	return typed("tit", stringType(), func(v []record.Value) (record.Value, error) {
		return inCharacters.padded(v[0], max(v[1].Int(), 0), []byte(optionalText(v, 2, " ")), join)
	})
}

func hexText(sum []byte) (record.Value, error) { return hex.AppendEncode(record.Value{}, sum), nil }

func md5Text(v []record.Value) (record.Value, error) { return hexText(new(md5.Sum(v[0]))[:]) }

func sha256Text(v []record.Value) (record.Value, error) { return hexText(new(sha256.Sum256(v[0]))[:]) }

func hmacText(v []record.Value) (record.Value, error) {
	mac := hmac.New(sha256.New, v[1])
	mac.Write(v[0])
	return hexText(mac.Sum(nil))
}

// matching makes a function whose second argument is a regular expression.
func matching(
	takes string, gives record.Type, apply func(pattern *regexp.Regexp, v []record.Value) (record.Value, error),
) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		var pattern *regexp.Regexp
		prepare := func(source record.Value) (err error) {
			if len(source) > maxPattern {
				return problemf("shorten it", "the pattern is longer than %d bytes", maxPattern)
			}
			if pattern == nil || pattern.String() != string(source) {
				if pattern, err = regexp.Compile(string(source)); err != nil {
					return problemf("write it in RE2's syntax, which has no look-around or back-references", "%v", err)
				}
			}
			return nil
		}
		if source := arguments[1]; source.value != nil && isText(source.typ) {
			if err := prepare(source.value); err != nil {
				return c.fail(source.offset, err)
			}
		}
		return typed(takes, gives, func(v []record.Value) (record.Value, error) {
			if err := prepare(v[1]); err != nil {
				return nil, err
			}
			return apply(pattern, v)
		})(c, offset, arguments)
	}
}

func regexpLike(pattern *regexp.Regexp, v []record.Value) (record.Value, error) {
	return record.BoolValue(pattern.Match(v[0])), nil
}

func regexpExtract(pattern *regexp.Regexp, v []record.Value) (record.Value, error) {
	group := int64(min(pattern.NumSubexp(), 1))
	if len(v) == 3 {
		group = v[2].Int()
	}
	if group < 0 || group > int64(pattern.NumSubexp()) {
		return nil, noSuchGroup(group)
	}
	if found := pattern.FindSubmatchIndex(v[0]); found != nil && found[2*group] >= 0 {
		return v[0][found[2*group]:found[2*group+1]], nil
	}
	return nil, nil
}

func noSuchGroup(group int64) error {
	return problemf("give 0 for the whole match, or the number of a pair of parentheses", "the pattern has no group %d", group)
}

// groupReference finds $1, which Go would read together with the letters after it.
var groupReference = regexp.MustCompile(`\$\$|\$\d+`)

func regexpReplace(pattern *regexp.Regexp, v []record.Value) (record.Value, error) {
	template := groupReference.ReplaceAllFunc(v[2], func(reference []byte) []byte {
		if reference[1] == '$' {
			return reference
		}
		return []byte("${" + string(reference[1:]) + "}")
	})
	result, copied := record.Value{}, 0
	for _, match := range pattern.FindAllSubmatchIndex(v[0], -1) {
		result = pattern.Expand(append(result, v[0][copied:match[0]]...), template, v[0], match)
		copied = match[1]
		if len(result) > len(v[0])+longestText {
			return nil, tooLong()
		}
	}
	return append(result, v[0][copied:]...), nil
}
