package expr

import (
	"math"
	"math/big"

	"github.com/varve-cdc/varve/record"
)

// whole makes floor, or ceil.
func whole(up bool) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		n := c.numeric(arguments[0])
		if isInteger(n.typ) {
			return n
		}
		t := decimalType(0)
		unit := powerOfTen(n.typ.Scale)
		if isFloat(n.typ) {
			t = n.typ
		}
		return c.strict(offset, t, []*node{n}, func(v []record.Value) (record.Value, error) {
			switch {
			case isFloat(t) && up:
				return record.FloatValue(math.Ceil(v[0].Float())), nil
			case isFloat(t):
				return record.FloatValue(math.Floor(v[0].Float())), nil
			}
			below, rest := new(big.Int).DivMod(v[0].Decimal(), unit, new(big.Int))
			if up && rest.Sign() != 0 {
				below.Add(below, big.NewInt(1))
			}
			return record.DecimalValue(below), nil
		})
	}
}

// realFunction makes a function of doubles, for which a result that is not finite is an error unless an argument
// was not.
func realFunction(apply func(x, y float64) float64) builder {
	finite := func(f float64) bool { return !math.IsInf(f, 0) && !math.IsNaN(f) }
	return typed("dd", doubleType(), func(v []record.Value) (record.Value, error) {
		x, y := v[0].Float(), v[len(v)-1].Float()
		if result := apply(x, y); finite(result) || !finite(x) || !finite(y) {
			return record.FloatValue(result), nil
		}
		return nil, problemf("guard it with CASE, or write try(...) to get NULL instead",
			"there is no finite result for %v", x)
	})
}

func ofOne(apply func(float64) float64) builder {
	return realFunction(func(x, _ float64) float64 { return apply(x) })
}

func sign(v []record.Value) (record.Value, error) {
	return record.IntValue(int64(doubleType().Compare(v[0], record.FloatValue(0)))), nil
}

func operation(operator string) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		return c.arithmetic(offset, operator, arguments[0], arguments[1])
	}
}

// extreme makes greatest, or with a direction of -1 least. They pass over NULLs.
func extreme(direction int) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		written := arguments
		arguments, t := c.unify(arguments)
		order := c.orderOf((&node{typ: t, offset: offset}).oneOf(written...))
		if c.inSpark() {
			order = c.sparkOrder(offset, t)
		}
		return c.derived(offset, t, arguments, func(row record.Row) (best record.Value, _ error) {
			for _, argument := range arguments {
				v, err := argument.eval(row)
				if err != nil {
					return nil, err
				}
				if best == nil || v != nil && order(v, best)*direction > 0 {
					best = v
				}
			}
			return best, nil
		}).oneOf(written...)
	}
}
