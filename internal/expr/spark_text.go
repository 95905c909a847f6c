package expr

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
	"golang.org/x/text/cases"
	"golang.org/x/text/language"

	"github.com/varve-cdc/varve/record"
)

func sparkTextFunctions() functionList {
	text := stringType()
	byteCount := func(v []record.Value) (record.Value, error) { return intResult(len(v[0])) }
	bitCount := func(v []record.Value) (record.Value, error) { return intResult(8 * len(v[0])) }
	length := textOrBinary(sparkTyped("t", intType(), characterCount), ofBytes(intType(), byteCount))
	noBinary := refusing("cast it to string", "this function is not supported on binary")
	return functionList{
		"length len char_length character_length": {"text", length},

		"octet_length":     {"text", ofBytes(intType(), byteCount)},
		"bit_length":       {"text", ofBytes(intType(), bitCount)},
		"lower lcase":      {"text", recasing(cases.Lower)},
		"upper ucase":      {"text", recasing(cases.Upper)},
		"initcap":          {"text", (*compiler).initcap},
		"trim":             {"characters [, text]", textOrBinary(swapped(sparkTrimming(bytes.Trim)), noBinary)},
		"ltrim":            {"characters [, text]", textOrBinary(swapped(sparkTrimming(bytes.TrimLeft)), noBinary)},
		"rtrim":            {"characters [, text]", textOrBinary(swapped(sparkTrimming(bytes.TrimRight)), noBinary)},
		"btrim":            {"text [, characters]", sparkTrimming(bytes.Trim)},
		"substr substring": {"text, start [, count]", slicing("i", substringOf)},
		"left":             {"text, count", slicing("i", leftOf)},
		"right":            {"text, count", sparkTyped("ti", text, inCharacters.applying(rightOf))},
		"overlay":          {"text, new, start [, count]", slicing("=i", overlaid)},
		"lpad":             {"text, length [, filler]", sparkPadding(fillerFirst)},
		"rpad":             {"text, length [, filler]", sparkPadding(fillerLast)},
		"concat":           {"[value, ...]", (*compiler).sparkConcat},
		"concat_ws":        {"separator, ...", (*compiler).sparkConcatSeparated},
		"elt":              {"number, text, ...", (*compiler).elt},
		"repeat":           {"text, count", sparkTyped("ti", text, repeat)},
		"space":            {"count", sparkTyped("i", text, spaces)},
		"reverse":          {"text", textOrBinary((*compiler).reverse, noBinary)},
		"replace":          {"text, old [, new]", sparkTyped("t", text, sparkReplace)},
		"translate":        {"text, characters, replacements", sparkTyped("t", text, translate)},
		"mask":             {"text [, upper, lower, digit, other]", (*compiler).mask},
		"split_part":       {"text, separator, number", sparkTyped("tti", text, splitPart)},
		"substring_index":  {"text, separator, count", sparkTyped("tti", text, substringIndex)},
		"instr":            {"text, part", sparkTyped("t", intType(), strpos)},
		"locate position":  {"part, text [, start]", (*compiler).locate},
		"find_in_set":      {"text, list", sparkTyped("t", intType(), findInSet)},
		"contains":         {"text, part", sparkHolding(bytes.Contains)},
		"startswith":       {"text, prefix", sparkHolding(bytes.HasPrefix)},
		"endswith":         {"text, suffix", sparkHolding(bytes.HasSuffix)},
		"like":             {"text, pattern [, 'escape']", likeFunction("LIKE")},
		"ilike":            {"text, pattern [, 'escape']", likeFunction("ILIKE")},
		"ascii":            {"text", sparkTyped("t", intType(), firstCodePoint)},
		"char chr":         {"number", sparkTyped("l", text, latinCharacter)},
		"levenshtein":      {"text, other [, most]", sparkTyped("tti", intType(), editDistance)},
		"luhn_check":       {"text", sparkTyped("t", boolType(), luhnCheck)},
		"format_number":    {"number, places", (*compiler).formatNumber},

		"format_string printf": {"'format', ...", (*compiler).formatString},
	}
}

func characterCount(v []record.Value) (record.Value, error) { return intResult(utf8.RuneCount(v[0])) }

// recasing maps letters fully, so that ß becomes SS.
func recasing(to func(language.Tag, ...cases.Option) cases.Caser) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		caser := to(language.Und)
		return c.strict(offset, stringType(), c.coerced("t", arguments), func(v []record.Value) (record.Value, error) {
			return present(caser.Bytes(v[0])), nil
		})
	}
}

// initcap takes only a space as the end of a word.
func (c *compiler) initcap(offset int, arguments []*node) *node {
	title := cases.Title(language.Und)
	lowered := recasing(cases.Lower)(c, offset, arguments)
	return c.strict(offset, stringType(), []*node{lowered}, func(v []record.Value) (record.Value, error) {
		words := strings.Split(string(v[0]), " ")
		for i, word := range words {
			_, size := utf8.DecodeRuneInString(word)
			words[i] = title.String(word[:size]) + word[size:]
		}
		return textResult(strings.Join(words, " "))
	})
}

func sparkTrimming(trim func(text []byte, characters string) []byte) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		return trimming(trim)(c, offset, c.coerced("t", arguments))
	}
}

func allOfKind(nodes []*node, kind record.Kind) bool {
	return len(nodes) > 0 && !slices.ContainsFunc(nodes, func(n *node) bool { return n.typ.Kind != kind })
}

// sparkConcat joins arrays, or binary values, or else text. The bytes of arrays join as those of text do.
func (c *compiler) sparkConcat(offset int, arguments []*node) *node {
	var t record.Type
	if allOfKind(arguments, record.Binary) || slices.ContainsFunc(arguments, func(n *node) bool { return n.typ.Kind == record.Array }) {
		arguments, t = c.unify(arguments)
	} else {
		t = stringType()
		arguments = c.coerced("t", arguments)
	}
	return c.joined(offset, t, arguments)
}

// sparkConcatSeparated takes the elements of an array as so many arguments.
func (c *compiler) sparkConcatSeparated(offset int, arguments []*node) *node {
	operands := each(arguments, func(n *node) *node {
		if n.typ.Kind == record.Array && n != arguments[0] {
			return c.cast(n, arrayType(stringType()))
		}
		return c.text(n)
	})
	return c.total(offset, stringType(), operands, func(v []record.Value) (record.Value, error) {
		var parts []record.Value
		for i := 1; i < len(v); i++ {
			if operands[i].typ.Kind == record.Array {
				parts = append(parts, elementsOf(v[i])...)
			} else {
				parts = append(parts, v[i])
			}
		}
		return joinPresent(parts, v[0])
	})
}

// joinPresent passes over NULLs, and is NULL where the separator is.
func joinPresent(parts []record.Value, separator record.Value) (record.Value, error) {
	if separator == nil {
		return nil, nil
	}
	if len(parts)*len(separator) > longestText {
		return nil, tooLong()
	}
	joined := record.Value{}
	for i, part := range slices.DeleteFunc(parts, isNullValue) {
		if i > 0 {
			joined = append(joined, separator...)
		}
		joined = append(joined, part...)
	}
	return joined, nil
}

func (c *compiler) elt(offset int, arguments []*node) *node {
	choices := arguments[1:]
	if !allOfKind(choices, record.Binary) {
		choices = c.coerced("t", choices)
	}
	number := c.implicit(arguments[0], intType())
	return c.derived(offset, choices[0].typ, append(choices, number), func(row record.Row) (record.Value, error) {
		v, err := number.eval(row)
		if v == nil || err != nil {
			return nil, err
		}
		if v.Int() < 1 || v.Int() > int64(len(choices)) {
			return nil, placed(problemf("count from 1", "there is no choice %d among %d", v.Int(), len(choices)), offset)
		}
		return choices[v.Int()-1].eval(row)
	})
}

func repeat(v []record.Value) (record.Value, error) {
	count := int(max(v[1].Int(), 0))
	if count*len(v[0]) > longestText {
		return nil, tooLong()
	}
	return present(bytes.Repeat(v[0], count)), nil
}

func spaces(v []record.Value) (record.Value, error) { return repeat([]record.Value{{' '}, v[0]}) }

func (c *compiler) reverse(offset int, arguments []*node) *node {
	if t := arguments[0].typ; t.Kind == record.Array {
		return c.strict(offset, t, arguments, func(v []record.Value) (record.Value, error) {
			elements := elementsOf(v[0])
			slices.Reverse(elements)
			return arrayOf(elements)
		})
	}
	return c.strict(offset, stringType(), c.coerced("t", arguments), func(v []record.Value) (record.Value, error) {
		characters := bytes.Runes(v[0])
		slices.Reverse(characters)
		return textResult(string(characters))
	})
}

func sparkReplace(v []record.Value) (record.Value, error) {
	return replace([]record.Value{v[0], v[1], record.Value(optionalText(v, 2, ""))})
}

// translate drops a character that has no replacement.
func translate(v []record.Value) (record.Value, error) {
	old := bytes.Runes(v[1])
	replacements := bytes.Runes(v[2])
	return present(bytes.Map(func(r rune) rune {
		switch at := slices.Index(old, r); {
		case at < 0:
			return r
		case at < len(replacements) && replacements[at] != 0:
			return replacements[at]
		default:
			return -1
		}
	}, v[0])), nil
}

// mask leaves a class of characters as it is where its replacement is NULL.
func (c *compiler) mask(offset int, arguments []*node) *node {
	const upper, lower, digit, other = 0, 1, 2, 3
	masks := [...]string{upper: "X", lower: "x", digit: "n", other: ""}
	for i, n := range c.coerced("t", arguments[1:]) {
		if !n.constant || n.value != nil && utf8.RuneCount(n.value) != 1 {
			return c.fail(n.offset, problemf("write one character in single quotes, or NULL", "this cannot mask a character"))
		}
		masks[i] = string(n.value)
	}
	return c.strict(offset, stringType(), c.coerced("t", arguments[:1]), func(v []record.Value) (record.Value, error) {
		var masked strings.Builder
		for _, r := range string(v[0]) {
			replacement := masks[other]
			switch {
			case utf16.RuneLen(r) == 2: // Java sees two characters here, and neither is a letter.
				replacement += replacement
			case unicode.IsUpper(r):
				replacement = masks[upper]
			case unicode.IsLower(r):
				replacement = masks[lower]
			case unicode.IsDigit(r):
				replacement = masks[digit]
			}
			masked.WriteString(cmp.Or(replacement, string(r)))
		}
		return textResult(masked.String())
	})
}

// substringIndex gives what is before so many separators, or for a negative count after them. Separators may overlap.
func substringIndex(v []record.Value) (record.Value, error) {
	text := v[0]
	separator := v[1]
	count := v[2].Int()
	if len(separator) == 0 || count == 0 {
		return record.Value{}, nil
	}
	if count > 0 {
		at := -1
		for range count {
			next := bytes.Index(text[at+1:], separator)
			if next < 0 {
				return text, nil
			}
			at += next + 1
		}
		return text[:at], nil
	}
	end := len(text) + 1
	for range -count {
		at := bytes.LastIndex(text[:end-1], separator)
		if at < 0 {
			return text, nil
		}
		end = at + len(separator)
	}
	return text[end:], nil
}

// locate gives 0, not NULL, for a start that is NULL.
func (c *compiler) locate(offset int, arguments []*node) *node {
	return c.total(offset, intType(), c.coerced("tti", arguments), func(v []record.Value) (record.Value, error) {
		if len(v) == 3 && v[2] == nil {
			return intResult(0)
		}
		start := optionalInt(v, 2, 1)
		switch {
		case v[0] == nil || v[1] == nil:
			return nil, nil
		case start < 1:
			return intResult(0)
		case len(v[0]) == 0:
			return intResult(1)
		}
		before, _, found := bytes.Cut(v[1][byteOffset(v[1], start):], v[0])
		if !found {
			return intResult(0)
		}
		return intResult(start + int64(utf8.RuneCount(before)))
	})
}

func findInSet(v []record.Value) (record.Value, error) {
	return intResult(slices.Index(strings.Split(string(v[1]), ","), string(v[0])) + 1)
}

func sparkHolding(holds func(text, part []byte) bool) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		if !allOfKind(arguments, record.Binary) {
			arguments = c.coerced("t", arguments)
		}
		return c.strict(offset, boolType(), arguments, func(v []record.Value) (record.Value, error) {
			return boolResult(holds(v[0], v[1]))
		})
	}
}

func firstCodePoint(v []record.Value) (record.Value, error) {
	if len(v[0]) == 0 {
		return intResult(0)
	}
	r, _ := utf8.DecodeRune(v[0])
	return intResult(int(r))
}

func latinCharacter(v []record.Value) (record.Value, error) {
	if v[0].Int() < 0 {
		return record.Value{}, nil
	}
	return textResult(string(rune(v[0].Int() % 256)))
}

// editDistance gives -1 where the distance is above the third argument.
func editDistance(v []record.Value) (record.Value, error) {
	if max(len(v[0]), len(v[1])) > maxPattern { // The work is the product of the lengths.
		return nil, unsupportedf("compare a part of it, with left(text, 1000)", "the text is longer than %d bytes", maxPattern)
	}
	distance := int64(levenshtein.ComputeDistance(string(v[0]), string(v[1])))
	if distance > optionalInt(v, 2, distance) {
		return intResult(-1)
	}
	return intResult(distance)
}

func luhnCheck(v []record.Value) (record.Value, error) {
	sum := 0
	for i, character := range v[0] {
		digit := int(character - '0')
		if (len(v[0])-i)%2 == 0 {
			digit = digit*2/10 + digit*2%10
		}
		sum += digit
	}
	return boolResult(isDigits(string(v[0])) && sum%10 == 0)
}
