package expr

import (
	"math"
	"strings"
	"time"

	"github.com/varve-cdc/varve/record"
)

// expect returns n if its type fits, and a NULL as one of the usual type.
func (c *compiler) expect(n *node, fits func(record.Type) bool, usual record.Type, what string) *node {
	if n.typ.Kind != untypedNull && !fits(n.typ) {
		n = c.fail(n.offset, problemf("write "+n.castText(usual.String()), "%s is needed here, but this is %s",
			what, n.describe()))
	}
	if n.typ.Kind == untypedNull {
		return c.cast(n, usual)
	}
	return n
}

func (c *compiler) text(n *node) *node { return c.unpadded(c.paddedText(n)) }

func (c *compiler) paddedText(n *node) *node {
	if c.inSpark() {
		return c.implicit(n, stringType())
	}
	return c.expect(n, isText, stringType(), "text")
}

func (c *compiler) integer(n *node) *node { return c.expect(n, isInteger, bigintType(), "an integer") }

func (c *compiler) numeric(n *node) *node {
	return c.expect(n, isNumber, decimalType(defaultScale), "a number")
}

func (c *compiler) coalesce(offset int, written []*node) *node {
	arguments, t := c.unify(written)
	return c.derived(offset, t, arguments, func(row record.Row) (record.Value, error) {
		for _, argument := range arguments {
			if v, err := argument.eval(row); v != nil || err != nil {
				return v, err
			}
		}
		return nil, nil
	}).oneOf(written...)
}

func (c *compiler) nullif(offset int, arguments []*node) *node {
	return c.shared(arguments[0], func(value *node) *node {
		equal := c.compare(offset, "=", value, arguments[1])
		return c.derived(offset, value.typ, []*node{equal}, func(row record.Row) (record.Value, error) {
			if v, err := equal.eval(row); err != nil || v != nil && v.Bool() {
				return nil, err
			}
			return value.eval(row)
		}).oneOf(value)
	})
}

func (c *compiler) isNull(offset int, arguments []*node) *node {
	var out buffer
	return c.derived(offset, boolType(), arguments, func(row record.Row) (record.Value, error) {
		v, err := arguments[0].eval(row)
		if err != nil {
			return nil, err
		}
		return out.ofBool(v == nil), nil
	})
}

// now is fixed for the expression, so that every row of a query meets the same instant.
func (c *compiler) now(offset int, _ []*node) *node {
	if c.started.IsZero() {
		c.started = time.Now()
	}
	return constant(offset, record.Type{Kind: record.TimestampTZ}, record.IntValue(c.started.UnixMicro()))
}

func (c *compiler) today(offset int, _ []*node) *node {
	return c.cast(c.now(offset, nil), dateType())
}

func (c *compiler) abs(offset int, arguments []*node) *node {
	return c.magnitude(offset, c.numeric(arguments[0]))
}

func (c *compiler) magnitude(offset int, number *node) *node {
	return c.shared(number, func(n *node) *node {
		negated := c.signed(offset, "-", n)
		float := isFloat(n.typ)
		return c.derived(offset, negated.typ, []*node{n}, func(row record.Row) (record.Value, error) {
			v, err := n.eval(row)
			if v != nil && (float && math.Signbit(v.Float()) || !float && int8(v[0]) < 0) {
				return negated.eval(row)
			}
			return v, err
		})
	})
}

// placesOf reads the places to which a number is rounded.
func (c *compiler) placesOf(n *node) int {
	if v := n.value; v != nil && -record.MaxPrecision <= v.Int() && v.Int() <= record.MaxPrecision {
		return int(v.Int())
	}
	c.fail(n.offset, problemf("write round(number, 2), say", "the places must be a constant from -38 to 38"))
	return 0
}

func (c *compiler) round(offset int, arguments []*node) *node {
	n, places := c.numeric(arguments[0]), 0
	if len(arguments) == 2 {
		places = c.placesOf(c.integer(arguments[1]))
	}
	if isFloat(n.typ) {
		return c.strict(offset, n.typ, []*node{n}, func(v []record.Value) (record.Value, error) {
			return roundFloat(v[0], n.typ, places)
		})
	}
	if n.unrounded != nil {
		t := decimalType(max(min(places, n.typ.Scale), 0))
		return c.derived(offset, t, []*node{n}, rounding(offset, n.unrounded, t, min(places, t.Scale)))
	}
	places = min(places, n.typ.Scale)
	t := decimalType(max(places, 0))
	if isInteger(n.typ) {
		t = bigintType()
	}
	fit := fitter(t)
	return c.strict(offset, t, []*node{n}, func(v []record.Value) (record.Value, error) {
		if result := fit(rescale(rescale(v[0].Decimal(), places-n.typ.Scale), t.Scale-places)); result != nil {
			return result, nil
		}
		return nil, overflow(t)
	})
}

// roundFloat rounds the number as it prints, so that 2.675 gives 2.68.
func roundFloat(v record.Value, t record.Type, places int) (record.Value, error) {
	n, finite := parseNumeral(t.Format(v))
	if !finite || n.exponent >= -places {
		return v, nil
	}
	n.exponent += places
	rounded := n.value(decimalType(0)) // it has at most 17 digits, so it fits
	return parseFloat(decimalType(max(places, 0)).Format(rounded)+strings.Repeat("0", max(-places, 0)), t)
}

func (c *compiler) ifThen(offset int, arguments []*node) *node {
	return c.branch(offset, []*node{c.condition(arguments[0])}, append(arguments[1:], null(offset))[:2])
}

// try gives NULL where a node fails.
func (c *compiler) try(offset int, arguments []*node) *node {
	return c.derived(offset, arguments[0].typ, arguments, func(row record.Row) (result record.Value, _ error) {
		if v, err := arguments[0].eval(row); err == nil {
			result = v
		}
		return result, nil
	}).oneOf(arguments[0])
}
