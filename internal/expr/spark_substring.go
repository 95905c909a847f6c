package expr

import (
	"bytes"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/varve-cdc/varve/record"
)

// This file has the functions that cut or fill text by its characters, and binary by its bytes.

// unit is what a function counts in: characters or bytes.
type unit struct {
	count  func(text []byte) int
	offset func(text []byte, units int64) int // It returns where so many units end.
}

var (
	inCharacters = unit{utf8.RuneCount, func(text []byte, units int64) int { return byteOffset(text, units+1) }}
	inBytes      = unit{
		func(text []byte) int { return len(text) },
		func(text []byte, units int64) int { return int(min(max(units, 0), int64(len(text)))) },
	}
)

type countingKernel = func(u unit, v []record.Value) (record.Value, error)

func (u unit) applying(apply countingKernel) kernel {
	return func(v []record.Value) (record.Value, error) { return apply(u, v) }
}

// slicing makes a function of text or of binary. The letters are for the later arguments, and = is the type of the first.
func slicing(letters string, apply countingKernel) builder {
	return textOrBinary(
		sparkTyped(strings.ReplaceAll("="+letters, "=", "t"), stringType(), inCharacters.applying(apply)),
		sparkTyped(strings.ReplaceAll("="+letters, "=", "b"), binaryType(), inBytes.applying(apply)))
}

// part counts from 1, or from -1 at the end. A start of 0 is the same as 1.
func (u unit) part(text record.Value, start, count int64) record.Value {
	skipped := max(start-1, 0)
	if start < 0 {
		skipped = int64(u.count(text)) + start
	}
	return text[u.offset(text, skipped):u.offset(text, skipped+max(count, 0))]
}

func substringOf(u unit, v []record.Value) (record.Value, error) {
	return u.part(v[0], v[1].Int(), optionalInt(v, 2, math.MaxInt32)), nil
}

func leftOf(u unit, v []record.Value) (record.Value, error) { return u.part(v[0], 1, v[1].Int()), nil }

func rightOf(u unit, v []record.Value) (record.Value, error) {
	return u.part(v[0], -v[1].Int(), v[1].Int()), nil
}

func overlaid(u unit, v []record.Value) (record.Value, error) {
	count := optionalInt(v, 3, -1)
	if count < 0 {
		count = int64(u.count(v[1]))
	}
	before := u.part(v[0], 1, v[2].Int()-1)
	after := u.part(v[0], v[2].Int()+count, math.MaxUint32)
	return present(slices.Concat(before, v[1], after)), nil
}

// sparkPadding works on bytes only where the filler is binary too.
func sparkPadding(join func(text, filler []byte) []byte) builder {
	padding := func(u unit, usualFiller string) kernel {
		return func(v []record.Value) (record.Value, error) {
			return u.padded(v[0], v[1].Int(), []byte(optionalText(v, 2, usualFiller)), join)
		}
	}
	return func(c *compiler, offset int, arguments []*node) *node {
		if arguments[0].typ.Kind == record.Binary && (len(arguments) == 2 || arguments[2].typ.Kind == record.Binary) {
			return sparkTyped("bib", binaryType(), padding(inBytes, "\x00"))(c, offset, arguments)
		}
		return sparkTyped("tit", stringType(), padding(inCharacters, " "))(c, offset, arguments)
	}
}

func (u unit) padded(text record.Value, size int64, filler []byte, join func(text, filler []byte) []byte) (record.Value, error) {
	missing := size - int64(u.count(text))
	switch {
	case size > longestText:
		return nil, tooLong()
	case missing <= 0 || len(filler) == 0:
		return text[:u.offset(text, size)], nil
	}
	filler = bytes.Repeat(filler, int(missing)/u.count(filler)+1)
	return join(text, filler[:u.offset(filler, missing)]), nil
}
