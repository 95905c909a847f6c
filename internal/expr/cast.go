package expr

import (
	"math"

	"github.com/varve-cdc/varve/record"
)

// converter changes the type of a value that is not NULL. It may reuse its result.
type converter func(record.Value) (record.Value, error)

func (c *compiler) cast(n *node, to record.Type) *node {
	if n.json != nil && to.Kind == record.JSON {
		return n.json
	}
	if n.unrounded != nil && (isExact(to) || to.Kind == record.Double) {
		return c.derived(n.offset, to, []*node{n}, rounding(n.offset, n.unrounded, to, to.Scale))
	}
	if n.typ.Equal(to) && !n.quoted && n.json == nil {
		return n
	}
	return c.converted(n, to, c.conversion(n.typ, to))
}

// conversion is the function of that name, in the dialect of this place.
func (c *compiler) conversion(from, to record.Type) converter {
	if c.inSpark() {
		return c.sparkConversion(from, to)
	}
	return conversion(from, to)
}

// tryCast gives NULL for a value that does not convert. An error in n itself is still one.
func (c *compiler) tryCast(n *node, to record.Type) *node {
	if c.inSpark() {
		return c.converted(n, to, c.tryConversion(n.typ, to))
	}
	convert := conversion(n.typ, to)
	if convert == nil || n.json != nil && to.Kind == record.JSON {
		return c.cast(n, to)
	}
	return c.converted(n, to, func(v record.Value) (record.Value, error) { return nullOnError(convert(v)) })
}

func (c *compiler) converted(n *node, to record.Type, convert converter) *node {
	if convert == nil {
		return c.fail(n.offset, problemf("cast it to string, and work with its text",
			"cannot cast %s to %s", n.describe(), label(to)))
	}
	return c.strict(n.offset, to, []*node{n}, func(v []record.Value) (record.Value, error) { return convert(v[0]) })
}

// conversion returns nil for two types that have none.
func conversion(from, to record.Type) converter {
	var out buffer
	switch {
	case from.Equal(to), from.Kind == untypedNull,
		isText(from) && (to.Kind == record.String || to.Kind == record.Binary),
		from.Kind == record.Int && to.Kind == record.BigInt,
		from.Kind == record.Float && to.Kind == record.Double,
		from.Kind == record.UUID && to.Kind == record.Binary,
		isTimestamp(from) && isTimestamp(to), isNanos(from) && isNanos(to):
		return unchanged
	case isText(from), from.Kind == record.Binary && to.Kind == record.String:
		return func(v record.Value) (record.Value, error) { return ParseValue(string(v), to) }
	case to.Kind == record.String:
		return func(v record.Value) (record.Value, error) { return record.StringValue(from.Format(v)), nil }
	case isNanos(from), isNanos(to):
		return nanosConversion(from, to)
	case isNumber(from) && isNumber(to):
		return numberConversion(from, to)
	case from.Kind == record.Boolean && isInteger(to):
		return func(v record.Value) (record.Value, error) { return out.ofInt(int64(v[0])), nil }
	case isInteger(from) && to.Kind == record.Boolean:
		return func(v record.Value) (record.Value, error) { return out.ofBool(v.Int() != 0), nil }
	case from.Kind == record.Date && isTimestamp(to):
		return func(v record.Value) (record.Value, error) {
			micros, ok := multiplyInts(v.Int(), microsPerDay)
			if !ok {
				return nil, outOfRange(from.Format(v), to)
			}
			return out.ofInt(micros), nil
		}
	case isTimestamp(from) && to.Kind == record.Date:
		return func(v record.Value) (record.Value, error) { return out.ofInt(dayOf(v.Int())), nil }
	case isTimestamp(from) && to.Kind == record.Time:
		return func(v record.Value) (record.Value, error) {
			return out.ofInt(v.Int() - dayOf(v.Int())*microsPerDay), nil
		}
	default:
		return nil
	}
}

func numberConversion(from, to record.Type) converter {
	var out buffer
	switch {
	case isExact(from) && isExact(to):
		fit := fitter(to)
		return func(v record.Value) (record.Value, error) {
			if result := fit(rescale(v.Decimal(), to.Scale-from.Scale)); result != nil {
				return result, nil
			}
			return nil, outOfRange(from.Format(v), to)
		}
	case isInteger(from) && to.Kind == record.Double:
		return func(v record.Value) (record.Value, error) { return out.ofFloat(float64(v.Int())), nil }
	case isFloat(from) && isFloat(to):
		return func(v record.Value) (record.Value, error) {
			narrow := float64(float32(v.Float()))
			if math.IsInf(narrow, 0) && !math.IsInf(v.Float(), 0) {
				return nil, outOfRange(from.Format(v), to)
			}
			return out.ofFloat(narrow), nil
		}
	case isExact(to):
		// Going by way of the text rounds the number that the user sees.
		return func(v record.Value) (record.Value, error) { return parseRounded(from.Format(v), to) }
	default:
		return func(v record.Value) (record.Value, error) { return parseFloat(from.Format(v), to) }
	}
}

func outOfRange(text string, t record.Type) error {
	return problemf("use a wider type, or TRY_CAST to get NULL instead", "%s is out of range for %s", shorten(text), label(t))
}
