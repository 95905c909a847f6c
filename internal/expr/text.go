package expr

import (
	"bytes"
	"math"
	"unicode/utf8"

	"github.com/varve-cdc/varve/record"
)

// present keeps an empty result from reading as NULL: package bytes may give nil for one.
func present(text []byte) record.Value {
	if text == nil {
		return record.Value{}
	}
	return text
}

// concatenate joins binary values into binary, and anything else as text.
func (c *compiler) concatenate(parts []*node) *node {
	parts = each(parts, c.storable)
	t := stringType()
	if parts[0].typ.Kind == record.Binary {
		t = parts[0].typ
	}
	parts = each(parts, func(n *node) *node { return c.cast(c.unpadded(n), t) })
	return c.joined(parts[0].offset, t, parts)
}

// joined gives the bytes of some parts, one after another.
func (c *compiler) joined(offset int, t record.Type, parts []*node) *node {
	joined := record.Value{}
	return c.strict(offset, t, parts, func(values []record.Value) (record.Value, error) {
		joined = joined[:0]
		for _, v := range values {
			joined = append(joined, v...)
		}
		return joined, nil
	})
}

func (c *compiler) lower(offset int, arguments []*node) *node {
	return c.strict(offset, stringType(), each(arguments, c.text), func(v []record.Value) (record.Value, error) {
		return present(bytes.ToLower(v[0])), nil
	})
}

func (c *compiler) upper(offset int, arguments []*node) *node {
	return c.strict(offset, stringType(), each(arguments, c.text), func(v []record.Value) (record.Value, error) {
		return present(bytes.ToUpper(v[0])), nil
	})
}

func (c *compiler) length(offset int, arguments []*node) *node {
	count := func(v []byte) int { return len(v) }
	if arguments[0].typ.Kind != record.Binary {
		arguments = each(arguments, c.text)
		count = utf8.RuneCount
	}
	var out buffer
	return c.strict(offset, bigintType(), arguments, func(v []record.Value) (record.Value, error) {
		return out.ofInt(int64(count(v[0]))), nil
	})
}

func (c *compiler) startsWith(offset int, arguments []*node) *node {
	var out buffer
	n := c.strict(offset, boolType(), each(arguments, c.text), func(v []record.Value) (record.Value, error) {
		return out.ofBool(bytes.HasPrefix(v[0], v[1])), nil
	})
	n.bounds = prefixBounds(arguments[0], string(arguments[1].value))
	return n
}

// substring counts characters from 1, or from -1 at the end. As in standard SQL, places before the first are empty.
func (c *compiler) substring(offset int, arguments []*node) *node {
	arguments = append([]*node{c.text(arguments[0])}, each(arguments[1:], c.integer)...)
	return c.strict(offset, stringType(), arguments, func(v []record.Value) (record.Value, error) {
		start, end := v[1].Int(), int64(math.MaxInt64)
		if start < 0 {
			start += int64(utf8.RuneCount(v[0])) + 1
		}
		if len(v) == 3 {
			if v[2].Int() < 0 {
				return nil, problemf("give a count of 0 or more", "a substring cannot have %d characters", v[2].Int())
			}
			if sum, ok := addInts(start, v[2].Int()); ok {
				end = sum
			}
		}
		return v[0][byteOffset(v[0], start):byteOffset(v[0], end)], nil
	})
}

// byteOffset returns where a character starts, or the end of the text.
func byteOffset(text []byte, character int64) int {
	offset := 0
	for ; character > 1 && offset < len(text); character-- {
		_, size := utf8.DecodeRune(text[offset:])
		offset += size
	}
	return offset
}
