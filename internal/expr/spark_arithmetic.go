package expr

import (
	"math/big"

	"github.com/varve-cdc/varve/record"
)

// sparkArithmetic applies + - * / % or DIV.
func (c *compiler) sparkArithmetic(offset int, operator string, a, b *node) *node {
	if isTemporal(a.typ) || isTemporal(b.typ) {
		return c.sparkCalendarArithmetic(offset, operator, a, b)
	}
	t, ok := c.widerType(a.typ, b.typ)
	if t.Kind == untypedNull || operator == "/" && a.typ.Kind == untypedNull && isNumber(t) {
		t = doubleType()
	}
	switch {
	case !ok || !isNumber(t) || a.json != nil || b.json != nil, operator == "DIV" && isFloat(t):
		return c.cannotApply(offset, operator, a, b)
	case t.Kind == record.Decimal:
		return c.sparkDecimalArithmetic(offset, operator, c.typedNull(a, t), c.typedNull(b, t))
	case operator == "DIV":
		return c.integerArithmetic(offset, "/", c.cast(a, t), c.cast(b, t), bigintType())
	case operator == "/":
		return c.sparkFloatArithmetic(offset, operator, c.cast(a, t), c.cast(b, t), doubleType())
	case isInteger(t):
		return c.integerArithmetic(offset, operator, c.cast(a, t), c.cast(b, t), t)
	default:
		return c.sparkFloatArithmetic(offset, operator, a, b, t)
	}
}

// typedNull gives a bare NULL a type, and returns any other node as it is.
func (c *compiler) typedNull(n *node, t record.Type) *node {
	if n.typ.Kind == untypedNull {
		return c.cast(n, t)
	}
	return n
}

// sparkFloatArithmetic overflows to infinity.
func (c *compiler) sparkFloatArithmetic(offset int, operator string, a, b *node, t record.Type) *node {
	apply := floatOperation(operator)
	var out buffer
	return c.strict(offset, t, []*node{c.cast(a, t), c.cast(b, t)}, func(v []record.Value) (record.Value, error) {
		if divides(operator) && v[1].Float() == 0 {
			return nil, divisionByZero()
		}
		return out.ofFloat(floatIn(apply(v[0].Float(), v[1].Float()), t)), nil
	})
}

// sparkDecimalResult returns the type of an operation on two decimals. Where that would have more than 38 digits,
// it gives up places, down to six.
func sparkDecimalResult(operator string, a, b record.Type) record.Type {
	const leastScale = 6
	wholeA := a.Precision - a.Scale
	wholeB := b.Precision - b.Scale
	whole := max(wholeA, wholeB) + 1
	scale := max(a.Scale, b.Scale)
	switch operator {
	case "*":
		whole = wholeA + wholeB + 1
		scale = a.Scale + b.Scale
	case "/":
		whole = wholeA + b.Scale
		scale = max(leastScale, a.Scale+b.Precision+1)
	case "%":
		whole = min(wholeA, wholeB)
	case "DIV":
		return bigintType()
	}
	if whole+scale > record.MaxPrecision {
		scale = max(record.MaxPrecision-whole, min(scale, leastScale))
	}
	return sizedDecimal(whole+scale, scale)
}

// sparkDecimalArithmetic rounds each operation to its type.
func (c *compiler) sparkDecimalArithmetic(offset int, operator string, a, b *node) *node {
	t := sparkDecimalResult(operator, operandDecimal(a), operandDecimal(b))
	if operator == "DIV" {
		unitA := powerOfTen(a.typ.Scale)
		unitB := powerOfTen(b.typ.Scale)
		return c.strict(offset, t, []*node{a, b}, func(v []record.Value) (record.Value, error) {
			if isZero(v[1], b.typ) {
				return nil, divisionByZero()
			}
			dividend := new(big.Int).Mul(v[0].Decimal(), unitB)
			divisor := new(big.Int).Mul(v[1].Decimal(), unitA)
			return fitted(dividend.Quo(dividend, divisor), t)
		})
	}
	n := c.fractionArithmetic(offset, operator, a, b, t)
	n.unrounded = nil
	return n
}

// fitted encodes an unscaled number, or fails if its type cannot hold it.
func fitted(unscaled *big.Int, t record.Type) (record.Value, error) {
	if v := fitter(t)(unscaled); v != nil {
		return v, nil
	}
	return nil, overflow(t)
}

// sparkNumber reads text or NULL as a double, and leaves a number its type.
func (c *compiler) sparkNumber(n *node) *node {
	if isNumber(n.typ) {
		return n
	}
	return c.implicit(n, doubleType())
}

func (c *compiler) sparkSigned(offset int, sign string, n *node) *node {
	if !isSparkInterval(n.typ) {
		n = c.sparkNumber(n)
	}
	t := n.typ
	return c.strict(offset, t, []*node{n}, func(v []record.Value) (record.Value, error) {
		switch {
		case sign == "+":
			return v[0], nil
		case isFloat(t):
			return record.FloatValue(-v[0].Float()), nil
		default:
			return fitted(new(big.Int).Neg(v[0].Decimal()), t)
		}
	})
}
