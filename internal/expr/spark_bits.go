package expr

import (
	"math"
	"math/bits"
	"strconv"
	"strings"

	"github.com/varve-cdc/varve/record"
)

func sparkBitFunctions() functionList {
	return functionList{
		"shiftleft":          {"integer, bits", shifting("<<")},
		"shiftright":         {"integer, bits", shifting(">>")},
		"shiftrightunsigned": {"integer, bits", shifting(">>>")},
		"bit_count":          {"integer", (*compiler).bitCount},
		"bit_get getbit":     {"integer, place", (*compiler).bitGet},
		"bin":                {"integer", sparkTyped("l", stringType(), binaryDigits)},
		"conv":               {"digits, base, new_base", sparkTyped("tii", stringType(), convertBase)},
	}
}

func bitwise(operator string) builder {
	apply := map[string]func(x, y int64) int64{
		"&": func(x, y int64) int64 { return x & y },
		"|": func(x, y int64) int64 { return x | y },
		"^": func(x, y int64) int64 { return x ^ y },
	}[operator]
	return func(c *compiler, offset int, arguments []*node) *node {
		operands, t := c.unify(arguments)
		if !isInteger(t) {
			return c.fail(offset, problemf("cast the operands to bigint; to join conditions, write AND or OR",
				"%s needs integers, but has %s and %s", operator, arguments[0].describe(), arguments[1].describe()))
		}
		return c.strict(offset, t, operands, func(v []record.Value) (record.Value, error) {
			return intResult(apply(v[0].Int(), v[1].Int()))
		})
	}
}

func (c *compiler) bitwiseNot(offset int, arguments []*node) *node {
	n := c.integer(c.typedNull(arguments[0], intType()))
	return c.strict(offset, n.typ, []*node{n}, func(v []record.Value) (record.Value, error) { return intResult(^v[0].Int()) })
}

// unsigned returns the bits that an integer has in its type.
func unsigned(n int64, t record.Type) uint64 { return uint64(n) & (1<<integerBits(t) - 1) }

// shifting follows Java, where the count of bits is taken modulo the type's.
func shifting(operator string) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		t := intType()
		if arguments[0].typ.Kind == record.BigInt {
			t = bigintType()
		}
		operands := []*node{c.implicit(arguments[0], t), c.implicit(arguments[1], intType())}
		return c.strict(offset, t, operands, func(v []record.Value) (record.Value, error) {
			count := v[1].Int() & int64(integerBits(t)-1)
			switch operator {
			case "<<":
				return intResult(wrapped(v[0].Int()<<count, t))
			case ">>":
				return intResult(v[0].Int() >> count)
			default:
				return intResult(wrapped(int64(unsigned(v[0].Int(), t)>>count), t))
			}
		})
	}
}

// bitCount counts in 64 bits, whatever the type.
func (c *compiler) bitCount(offset int, arguments []*node) *node {
	n := c.integer(arguments[0])
	return c.strict(offset, intType(), []*node{n}, func(v []record.Value) (record.Value, error) {
		return intResult(bits.OnesCount64(uint64(v[0].Int())))
	})
}

func (c *compiler) bitGet(offset int, arguments []*node) *node {
	n := c.integer(arguments[0])
	size := int64(integerBits(n.typ))
	return c.strict(offset, tinyintType(), []*node{n, c.implicit(arguments[1], intType())}, func(v []record.Value) (record.Value, error) {
		if v[1].Int() < 0 || v[1].Int() >= size {
			return nil, problemf("count from 0 to "+strconv.FormatInt(size-1, 10), "%s has no bit %d", label(n.typ), v[1].Int())
		}
		return intResult(v[0].Int() >> v[1].Int() & 1)
	})
}

func binaryDigits(v []record.Value) (record.Value, error) {
	return textResult(strconv.FormatUint(uint64(v[0].Int()), 2))
}

// convertBase reads as many digits as there are, as 64 bits. A negative new base makes the result signed.
func convertBase(v []record.Value) (record.Value, error) {
	text := strings.Trim(string(v[0]), " ")
	base := int(v[1].Int())
	newBase := int(max(v[2].Int(), -v[2].Int()))
	if text == "" || min(base, newBase) < 2 || max(base, newBase) > 36 {
		return nil, nil
	}
	text, negative := strings.CutPrefix(text, "-")
	end := strings.IndexFunc(text+"!", func(r rune) bool {
		_, err := strconv.ParseUint(string(r), base, 8)
		return err != nil
	})
	n, err := strconv.ParseUint("0"+text[:end], base, 64)
	if err != nil {
		return nil, overflow(bigintType())
	}
	sign := ""
	switch hasHighBit := int64(n) < 0; {
	case v[2].Int() > 0 && negative && hasHighBit:
		n = math.MaxUint64
	case v[2].Int() > 0 && negative:
		n = -n
	case v[2].Int() < 0 && hasHighBit:
		n = -n
		sign = "-"
	case negative:
		sign = "-"
	}
	return textResult(sign + strings.ToUpper(strconv.FormatUint(n, newBase)))
}
