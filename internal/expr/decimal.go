package expr

import (
	"math/big"

	"github.com/varve-cdc/varve/record"
)

// A decimal type has 38 digits and one scale, and a quotient or a product may need more. Such a node
// has two results: eval rounds to the type, and unrounded gives the fraction itself. Arithmetic, casts
// and round take the second. So a calculation is rounded once, at its end, and a / b * b is a.

const (
	// leastQuotientScale is the least number of places that any quotient keeps.
	leastQuotientScale = 9

	// roundedScale is the scale of a result whose size is not known. It leaves 20 digits before the point.
	roundedScale = 18

	// significantDigits is how many the smallest quotient by a constant keeps.
	significantDigits = 3
)

// Scales says how decimal products and quotients are typed and rounded.
type Scales uint8

const (
	// FittedScales fits a scale to the operands, and rounds a calculation once.
	FittedScales Scales = iota

	// FixedScales gives a quotient nine places and a product the sum of the operands', and rounds
	// each operation. It is for results that must compare with stored ones of those types.
	FixedScales
)

// resultScale returns the scale of an operation, and whether that may be too small for the exact result.
func (c *compiler) resultScale(operator string, a, b *node) (scale int, rounds bool) {
	larger := max(a.typ.Scale, b.typ.Scale)
	switch {
	case operator == "*":
		exact := a.typ.Scale + b.typ.Scale
		room := record.MaxPrecision - wholeDigits(a) - wholeDigits(b)
		scale = min(exact, max(roundedScale, larger, room))
		if c.scales == FixedScales || scale == exact {
			return exact, false
		}
		return scale, true
	case operator != "/":
		return larger, false
	case c.scales == FixedScales:
		return max(larger, leastQuotientScale), false
	case b.constant:
		needed := min(a.typ.Scale+wholeDigits(b)+significantDigits, record.MaxPrecision)
		return max(larger, leastQuotientScale, needed), true
	default:
		return max(larger, roundedScale), true
	}
}

// wholeDigits returns the most digits that an integer or a decimal has before the point.
func wholeDigits(n *node) int {
	switch {
	case n.constant && n.value != nil:
		digits := new(big.Int).Abs(n.value.Decimal()).String()
		return max(len(digits)-n.typ.Scale, 0)
	case n.typ.Kind == record.Int:
		return len("2147483647")
	case n.typ.Kind == record.BigInt:
		return len("9223372036854775807")
	default:
		return n.typ.Precision - n.typ.Scale
	}
}

func (c *compiler) decimalArithmetic(offset int, operator string, a, b *node) *node {
	scale, rounds := c.resultScale(operator, a, b)
	switch {
	case scale > record.MaxPrecision:
		return c.fail(offset, problemf("cast an operand to a decimal with fewer places",
			"the product would have %d decimal places, and the limit is %d", scale, record.MaxPrecision))
	case rounds || a.unrounded != nil || b.unrounded != nil:
		return c.fractionArithmetic(offset, operator, a, b, decimalType(scale))
	default:
		return c.scaledArithmetic(offset, operator, a, b, decimalType(scale))
	}
}

// scaledArithmetic works on the operands' unscaled integers.
func (c *compiler) scaledArithmetic(offset int, operator string, a, b *node, t record.Type) *node {
	shiftA := t.Scale - a.typ.Scale
	shiftB := t.Scale - b.typ.Scale
	apply := (*big.Int).Add
	switch operator {
	case "-":
		apply = (*big.Int).Sub
	case "%":
		apply = (*big.Int).Rem
	case "*":
		apply = (*big.Int).Mul
		shiftA = 0
		shiftB = 0
	case "/":
		apply = func(_, x, y *big.Int) *big.Int { return divideRounding(x, y) }
		shiftA += b.typ.Scale
		shiftB = 0
	}
	factorA := powerOfTen(shiftA)
	factorB := powerOfTen(shiftB)
	fit := fitter(t)
	return c.strict(offset, t, []*node{a, b}, func(v []record.Value) (record.Value, error) {
		x, y := v[0].Decimal(), v[1].Decimal()
		if divides(operator) && y.Sign() == 0 {
			return nil, divisionByZero()
		}
		if result := fit(apply(x, x.Mul(x, factorA), y.Mul(y, factorB))); result != nil {
			return result, nil
		}
		return nil, overflow(t)
	})
}

// fraction is an exact number. It is not reduced, which would cost more than the arithmetic does.
// The zero value is NULL. Whoever gets one may change its parts.
type fraction struct{ numerator, denominator *big.Int }

// longestFraction bounds, in bits, what a long chain of operations can make of a fraction.
const longestFraction = 1 << 14

// exactly returns the function that gives an integer or a decimal without rounding.
func exactly(n *node) func(record.Row) (fraction, error) {
	if n.unrounded != nil {
		return n.unrounded
	}
	unit := powerOfTen(n.typ.Scale)
	return func(row record.Row) (fraction, error) {
		v, err := n.eval(row)
		if v == nil || err != nil {
			return fraction{}, err
		}
		return fraction{v.Decimal(), new(big.Int).Set(unit)}, nil
	}
}

func (x fraction) apply(operator string, y fraction) (fraction, error) {
	if divides(operator) && y.numerator.Sign() == 0 {
		return fraction{}, divisionByZero()
	}
	if operator == "/" {
		y.numerator, y.denominator = y.denominator, y.numerator
	}
	if operator != "*" && operator != "/" {
		x.numerator.Mul(x.numerator, y.denominator)
		y.numerator.Mul(y.numerator, x.denominator)
	}
	switch operator {
	case "+":
		x.numerator.Add(x.numerator, y.numerator)
	case "-":
		x.numerator.Sub(x.numerator, y.numerator)
	case "%":
		x.numerator.Rem(x.numerator, y.numerator)
	default:
		x.numerator.Mul(x.numerator, y.numerator)
	}
	x.denominator.Mul(x.denominator, y.denominator)
	if max(x.numerator.BitLen(), x.denominator.BitLen()) > longestFraction {
		return fraction{}, problemf("cast a part of it to a decimal or a double", "the calculation has too many digits")
	}
	return x, nil
}

func (c *compiler) fractionArithmetic(offset int, operator string, a, b *node, t record.Type) *node {
	left, right := exactly(a), exactly(b)
	unrounded := func(row record.Row) (fraction, error) {
		x, err := left(row)
		if x.numerator == nil || err != nil {
			return fraction{}, err
		}
		y, err := right(row)
		if y.numerator == nil || err != nil {
			return fraction{}, err
		}
		result, err := x.apply(operator, y)
		if err != nil {
			return fraction{}, placed(err, offset)
		}
		return result, nil
	}
	n := c.derived(offset, t, []*node{a, b}, rounding(offset, unrounded, t, t.Scale))
	n.unrounded = unrounded
	return n
}

// rounding returns the eval that rounds a fraction to so many places, as a number of any type.
func rounding(
	offset int, unrounded func(record.Row) (fraction, error), t record.Type, places int,
) func(record.Row) (record.Value, error) {
	up := powerOfTen(max(places, 0))
	down := powerOfTen(max(-places, 0))
	rest := powerOfTen(t.Scale - places)
	fit := fitter(t)
	return func(row record.Row) (record.Value, error) {
		x, err := unrounded(row)
		if x.numerator == nil || err != nil {
			return nil, err
		}
		if t.Kind == record.Double {
			nearest, _ := new(big.Rat).SetFrac(x.numerator, x.denominator).Float64()
			return record.FloatValue(nearest), nil
		}
		rounded := divideRounding(x.numerator.Mul(x.numerator, up), x.denominator.Mul(x.denominator, down))
		if result := fit(rounded.Mul(rounded, rest)); result != nil {
			return result, nil
		}
		return nil, placed(overflow(t), offset)
	}
}
