package expr

import (
	"math"
	"math/big"
	"strconv"

	"github.com/varve-cdc/varve/record"
)

// This file has Spark's round, bround, floor and ceil.

// divider divides in place by a positive number, and rounds in its own way.
type divider func(n, divisor *big.Int) *big.Int

func divideDown(n, divisor *big.Int) *big.Int { return n.Div(n, divisor) }

func divideUp(n, divisor *big.Int) *big.Int { return n.Neg(divideDown(n.Neg(n), divisor)) }

func divideToEven(n, divisor *big.Int) *big.Int {
	_, rest := n.DivMod(n, divisor, new(big.Int))
	if order := rest.Lsh(rest, 1).Cmp(divisor); order > 0 || order == 0 && n.Bit(0) == 1 {
		n.Add(n, big.NewInt(1))
	}
	return n
}

// toWhole makes floor or ceil. With places they work on decimals, and without them a double gives a bigint.
func toWhole(divide divider, ofDouble func(float64) float64) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		n := c.sparkNumber(arguments[0])
		switch {
		case len(arguments) == 2 && !isNumber(arguments[0].typ):
			n = c.implicit(arguments[0], sizedDecimal(38, 18))
		case len(arguments) == 2 && isFloat(n.typ):
			n = c.cast(n, map[record.Kind]record.Type{record.Float: sizedDecimal(14, 7), record.Double: sizedDecimal(30, 15)}[n.typ.Kind])
		case len(arguments) == 2:
			n = c.cast(n, asDecimal(n.typ))
		case isInteger(n.typ):
			return c.cast(n, bigintType())
		case isFloat(n.typ):
			toBigint := sparkNumberConversion(doubleType(), bigintType())
			return c.strict(offset, bigintType(), []*node{n}, func(v []record.Value) (record.Value, error) {
				if math.IsNaN(v[0].Float()) {
					return intResult(0)
				}
				return toBigint(record.FloatValue(ofDouble(v[0].Float())))
			})
		case n.typ.Scale == 0:
			return n
		}
		return roundingBy(divide)(c, offset, append([]*node{n}, arguments[1:]...))
	}
}

func roundingBy(divide divider) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		n := c.sparkNumber(arguments[0])
		places := 0
		if len(arguments) == 2 {
			places = c.placesOf(c.implicit(arguments[1], intType()))
		}
		if isFloat(n.typ) {
			return c.strict(offset, n.typ, []*node{n}, func(v []record.Value) (record.Value, error) {
				return roundDigits(v[0], n.typ, places, divide)
			})
		}
		t := roundedType(n.typ, places)
		kept := min(places, n.typ.Scale)
		unit := powerOfTen(n.typ.Scale - kept)
		return c.strict(offset, t, []*node{n}, func(v []record.Value) (record.Value, error) {
			return fitted(rescale(divide(v[0].Decimal(), unit), t.Scale-kept), t)
		})
	}
}

// roundedType has room for the digit that rounding may carry.
func roundedType(t record.Type, places int) record.Type {
	whole := t.Precision - t.Scale + 1
	switch {
	case isInteger(t):
		return t
	case places < 0:
		return sizedDecimal(max(whole, 1-places), 0)
	default:
		return sizedDecimal(whole+min(t.Scale, places), min(t.Scale, places))
	}
}

// roundDigits rounds the digits that a number prints as a double.
func roundDigits(v record.Value, t record.Type, places int, divide divider) (record.Value, error) {
	n, finite := parseNumeral(doubleType().Format(v))
	if !finite {
		return v, nil
	}
	if n.exponent >= -places && n.digits != "" {
		return v, nil
	}
	digits, _ := new(big.Int).SetString("0"+n.digits, 10)
	if n.negative {
		digits.Neg(digits)
	}
	rounded := divide(digits, powerOfTen(max(-places-n.exponent, 0)))
	return sparkFloat(rounded.String()+"e"+strconv.Itoa(-places), t)
}
