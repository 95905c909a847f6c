package expr

import (
	"math"

	"github.com/varve-cdc/varve/record"
)

func divisionByZero() error {
	return problemf("divide by nullif(divisor, 0) to get NULL instead", "division by zero")
}

func overflow(t record.Type) error {
	return problemf("cast the operands or the result to a type with more room, such as decimal(38,2) or double",
		"the result overflows %s", label(t))
}

func (c *compiler) signed(offset int, sign string, n *node) *node {
	switch {
	case c.inSpark():
		return c.sparkSigned(offset, sign, n)
	case n.typ.Kind == intervalKind && sign == "-":
		return intervalNode(offset, n.interval.negated())
	case n.typ.Kind == intervalKind || n.typ.Kind == untypedNull:
		return n
	case !isNumber(n.typ):
		return c.fail(offset, problemf("write "+n.castText("decimal(38,9)"),
			"a sign needs a number, but this is %s", n.describe()))
	case sign == "+":
		return n
	case isFloat(n.typ):
		var out buffer
		return c.strict(offset, n.typ, []*node{n}, func(v []record.Value) (record.Value, error) {
			return out.ofFloat(-v[0].Float()), nil
		})
	default:
		return c.arithmetic(offset, "-", constant(offset, bigintType(), record.IntValue(0)), n)
	}
}

func (c *compiler) arithmetic(offset int, operator string, a, b *node) *node {
	if c.inSpark() {
		return c.sparkArithmetic(offset, operator, a, b)
	}
	if n := c.calendarArithmetic(offset, operator, a, b); n != nil {
		return n
	}
	if a.typ.Kind == untypedNull && b.typ.Kind == untypedNull {
		return null(offset)
	}
	a, b = c.numericOperand(a, b.typ), c.numericOperand(b, a.typ)
	switch {
	case isInteger(a.typ) && isInteger(b.typ):
		return c.integerArithmetic(offset, operator, a, b, bigintType())
	case isExact(a.typ) && isExact(b.typ):
		return c.decimalArithmetic(offset, operator, a, b)
	case isNumber(a.typ) && isNumber(b.typ):
		return c.floatArithmetic(offset, operator, c.cast(a, doubleType()), c.cast(b, doubleType()))
	default:
		return c.cannotApply(offset, operator, a, b)
	}
}

func (c *compiler) cannotApply(offset int, operator string, a, b *node) *node {
	return c.fail(offset, problemf(castFix(a, b), "cannot apply %s to %s and %s", operator, a.describe(), b.describe()))
}

func (c *compiler) numericOperand(n *node, other record.Type) *node {
	if isNumber(other) && !isNumber(n.typ) {
		return c.adapt(n, other)
	}
	return n
}

func addInts(x, y int64) (int64, bool)      { return x + y, (x+y > x) == (y > 0) }
func subtractInts(x, y int64) (int64, bool) { return x - y, (x-y < x) == (y > 0) }
func divideInts(x, y int64) (int64, bool)   { return x / y, x != math.MinInt64 || y != -1 }

func multiplyInts(x, y int64) (int64, bool) {
	return x * y, y == 0 || x*y/y == x && (x != math.MinInt64 || y != -1)
}

func divides(operator string) bool { return operator == "/" || operator == "%" }

func (c *compiler) integerArithmetic(offset int, operator string, a, b *node, t record.Type) *node {
	apply := map[string]func(x, y int64) (int64, bool){
		"+": addInts, "-": subtractInts, "*": multiplyInts, "/": divideInts,
		"%": func(x, y int64) (int64, bool) { return x % y, true },
	}[operator]
	var out buffer
	return c.strict(offset, t, []*node{a, b}, func(v []record.Value) (record.Value, error) {
		if divides(operator) && v[1].Int() == 0 {
			return nil, divisionByZero()
		}
		result, ok := apply(v[0].Int(), v[1].Int())
		if !ok || !fitsInteger(result, t) {
			return nil, overflow(t)
		}
		return out.ofInt(result), nil
	})
}

func floatOperation(operator string) func(x, y float64) float64 {
	return map[string]func(x, y float64) float64{
		"+": func(x, y float64) float64 { return x + y },
		"-": func(x, y float64) float64 { return x - y },
		"*": func(x, y float64) float64 { return x * y },
		"/": func(x, y float64) float64 { return x / y },
		"%": math.Mod,
	}[operator]
}

func (c *compiler) floatArithmetic(offset int, operator string, a, b *node) *node {
	apply := floatOperation(operator)
	var out buffer
	return c.strict(offset, doubleType(), []*node{a, b}, func(v []record.Value) (record.Value, error) {
		x, y := v[0].Float(), v[1].Float()
		if divides(operator) && y == 0 {
			return nil, divisionByZero()
		}
		result := apply(x, y)
		if math.IsInf(result, 0) && !math.IsInf(x, 0) && !math.IsInf(y, 0) {
			return nil, problemf("scale the operands down", "the result overflows double")
		}
		return out.ofFloat(result), nil
	})
}
