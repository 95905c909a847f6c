package expr

import (
	"cmp"
	"math/big"
	"slices"

	"github.com/varve-cdc/varve/record"
)

// This file has the conversions that Spark makes unasked, in ANSI mode.

// asSparkType returns the type of Spark's that stands for one of Varve's own.
func asSparkType(t record.Type) record.Type {
	if t.Kind == record.UUID || t.Kind == record.JSON {
		return stringType()
	}
	return t
}

func isSparkText(t record.Type) bool { return asSparkType(t).Kind == record.String }

// isAtomic reports whether a type's values have no parts.
func isAtomic(t record.Type) bool {
	return t.Kind != record.Array && t.Kind != structKind && t.Kind != mapKind && t.Kind != variantKind && t.Kind != lambdaKind
}

// asDecimal returns the decimal that holds every value of an integer type, or a decimal as it is.
func asDecimal(t record.Type) record.Type {
	switch {
	case t.Kind == record.BigInt:
		return sizedDecimal(20, 0)
	case t.Equal(intType()):
		return sizedDecimal(10, 0)
	default:
		return sizedDecimal(t.Precision, t.Scale)
	}
}

// operandDecimal is asDecimal for an operand of arithmetic, where an integer literal counts only its own digits.
func operandDecimal(n *node) record.Type {
	if n.literal && isInteger(n.typ) && n.typ.Precision != tinyintDigits {
		return sizedDecimal(len(new(big.Int).Abs(n.value.Decimal()).String()), 0)
	}
	return asDecimal(n.typ)
}

// widerDecimal keeps the digits before the point, where 38 are too few for all.
func widerDecimal(a, b record.Type) record.Type {
	whole := max(a.Precision-a.Scale, b.Precision-b.Scale)
	scale := min(max(a.Scale, b.Scale), record.MaxPrecision-whole)
	return sizedDecimal(whole+scale, scale)
}

// widerType returns the type that Spark gives to two values that meet.
func (c *compiler) widerType(a, b record.Type) (record.Type, bool) {
	switch {
	case a.Equal(b) || b.Kind == untypedNull:
		return a, true
	case a.Kind == untypedNull:
		return b, true
	case isSparkText(a):
		return promotedText(b)
	case isSparkText(b):
		return promotedText(a)
	case isInteger(a) && isInteger(b) && integerBits(a) > integerBits(b):
		return a, true
	case isInteger(a) && isInteger(b):
		return b, true
	case isExact(a) && isExact(b):
		return widerDecimal(asDecimal(a), asDecimal(b)), true
	case a.Kind == record.Array && b.Kind == record.Array:
		element, ok := c.widerType(*a.Element, *b.Element)
		return arrayType(element), ok
	case a.Kind == b.Kind && (a.Kind == structKind || a.Kind == mapKind):
		return c.widerFields(a, b)
	case a.Kind == b.Kind && isSparkInterval(a):
		return widerInterval(a, b), true
	default:
		return commonType(a, b)
	}
}

// promotedText returns the type as which text is read when it meets another.
func promotedText(other record.Type) (record.Type, bool) {
	switch {
	case isInteger(other):
		return bigintType(), true
	case isNumber(other):
		return doubleType(), true
	default:
		return asSparkType(other), isAtomic(other) && !isSparkInterval(other)
	}
}

// sparkUnify casts the alternatives for one result to one type. A path into JSON follows the type of the rest.
func (c *compiler) sparkUnify(nodes []*node) ([]*node, record.Type) {
	var t record.Type
	for _, n := range nodes {
		if n.json != nil {
			continue
		}
		wider, ok := c.widerType(t, n.typ)
		if !ok {
			c.fail(n.offset, mismatch("mix", &node{typ: t}, n))
		}
		t = wider
	}
	if t.Kind == untypedNull && slices.ContainsFunc(nodes, func(n *node) bool { return n.json != nil }) {
		t = stringType()
	}
	return each(nodes, func(n *node) *node { return c.cast(n, t) }), t
}

// sparkAlign is align in Spark's dialect.
func (c *compiler) sparkAlign(offset int, a, b *node) (left, right *node, order func(x, y record.Value) int) {
	t, ok := c.widerType(a.typ, b.typ)
	switch {
	case !ok:
		return c.fail(offset, mismatch("compare", a, b)), null(offset), t.Compare
	case isExact(a.typ) && isExact(b.typ):
		b = restate(b, a.typ)
		return a, b, exactOrder(a.typ, b.typ)
	case isNanos(t):
		return c.comparableNanos(a, t), c.comparableNanos(b, t), t.Compare
	default:
		return c.cast(a, t), c.cast(b, t), c.sparkOrder(offset, t)
	}
}

// sparkOrder returns the order of a type's values, in which NULL is the least.
func (c *compiler) sparkOrder(offset int, t record.Type) func(x, y record.Value) int {
	var parts []func(x, y record.Value) int
	switch t.Kind {
	case yearMonthKind, dayTimeKind:
		return bigintType().Compare
	case mapKind, variantKind:
		c.fail(offset, problemf("compare its parts", "%s cannot be compared", label(t)))
		return t.Compare
	case record.Array:
		parts = append(parts, c.sparkOrder(offset, *t.Element))
	case structKind:
		for _, f := range c.fieldsOf(t) {
			parts = append(parts, c.sparkOrder(offset, f.typ))
		}
	default:
		return t.Compare
	}
	return func(x, y record.Value) int {
		if x == nil || y == nil {
			return t.Compare(x, y)
		}
		left := elementsOf(x)
		right := elementsOf(y)
		for i := range min(len(left), len(right)) {
			if order := parts[min(i, len(parts)-1)](left[i], right[i]); order != 0 {
				return order
			}
		}
		return cmp.Compare(len(left), len(right))
	}
}

// implicit converts an argument to the type that a function takes, if Spark would.
func (c *compiler) implicit(n *node, to record.Type) *node {
	from := n.typ
	switch {
	case from.Equal(to), from.Kind == untypedNull,
		isSparkText(from) && isAtomic(to),
		isAtomic(from) && to.Kind == record.String,
		isNumber(from) && isNumber(to),
		isInstant(from) && isInstant(to):
		return c.cast(c.unpadded(n), to)
	default:
		name := c.sparkName(to)
		return c.fail(n.offset, problemf("give it a value of that type", "%s is needed here, but this is %s", name, n.describe()))
	}
}
