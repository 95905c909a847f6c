package expr

import (
	"math"
	"math/big"
	"slices"
	"unicode/utf8"

	"github.com/varve-cdc/varve/record"
)

const microsPerSecond = 1_000_000

func unchanged(v record.Value) (record.Value, error) { return v, nil }

// sparkConversion is conversion by Spark's rules. A converter may give NULL.
func (c *compiler) sparkConversion(from, to record.Type) converter {
	switch {
	case from.Equal(to), from.Kind == untypedNull, isText(from) && to.Kind == record.String:
		return unchanged
	case from.Kind == variantKind:
		return c.fromVariant(to, c.sparkConversion)
	case to.Kind == variantKind:
		return c.toVariant(from)
	case to.Kind == record.String:
		return c.toSparkText(from)
	case from.Kind == record.UUID:
		return chained(conversion(from, stringType()), fromSparkText(to))
	case isText(from):
		return fromSparkText(to)
	case !isAtomic(from):
		return c.partsConversion(from, to, c.sparkConversion)
	case isSparkInterval(from), isSparkInterval(to):
		return intervalConversion(from, to)
	case isNumber(from) && isNumber(to):
		return sparkNumberConversion(from, to)
	case isNumber(from) && to.Kind == record.Boolean:
		return func(v record.Value) (record.Value, error) { return record.BoolValue(!isZero(v, from)), nil }
	case from.Kind == record.Boolean && isNumber(to):
		return chained(conversion(from, intType()), sparkNumberConversion(intType(), to))
	case isNumber(from) && to.Kind == record.TimestampTZ:
		return secondsToInstant(from)
	case inMicros(from).Kind == record.TimestampTZ && isNumber(to):
		return chained(conversion(from, instantType()), instantToSeconds(to))
	case isInstant(from) && isInstant(to):
		return conversion(from, to)
	default:
		return nil
	}
}

// tryConversion is that of try_cast. A part that does not convert becomes NULL by itself.
func (c *compiler) tryConversion(from, to record.Type) converter {
	var convert converter
	switch {
	case from.Kind == variantKind:
		convert = c.fromVariant(to, c.tryConversion)
	case !isAtomic(from) && from.Kind == to.Kind:
		convert = c.partsConversion(from, to, c.tryConversion)
	default:
		convert = c.sparkConversion(from, to)
	}
	if convert == nil {
		return nil
	}
	return func(v record.Value) (record.Value, error) { return nullOnError(convert(v)) }
}

// partsConversion converts an array, a map or a struct part by part.
func (c *compiler) partsConversion(from, to record.Type, ofPart func(from, to record.Type) converter) converter {
	switch {
	case from.Kind != to.Kind:
		return nil
	case from.Kind == record.Array:
		return eachElement(ofPart(*from.Element, *to.Element))
	case from.Kind == mapKind:
		return eachElement(eachField([]converter{
			c.sparkConversion(c.keyType(from), c.keyType(to)), ofPart(c.valueType(from), c.valueType(to)),
		}))
	case from.Kind != structKind || len(c.fieldsOf(from)) != len(c.fieldsOf(to)):
		return nil
	}
	var converters []converter
	for i, f := range c.fieldsOf(from) {
		converters = append(converters, ofPart(f.typ, c.fieldsOf(to)[i].typ))
	}
	return eachField(converters)
}

// chained applies one converter after another. It is nil if either is.
func chained(first, second converter) converter {
	if first == nil || second == nil {
		return nil
	}
	return func(v record.Value) (record.Value, error) {
		v, err := first(v)
		if v == nil || err != nil {
			return nil, err
		}
		return second(v)
	}
}

// orNull applies a converter to a value that may be NULL.
func (convert converter) orNull(v record.Value) (record.Value, error) {
	if v == nil {
		return nil, nil
	}
	return convert(v)
}

func eachElement(convert converter) converter { return eachField([]converter{convert}) }

// eachField converts the values of a row. The last converter serves for all the rest. It is nil if any of them is.
func eachField(converters []converter) converter {
	if slices.ContainsFunc(converters, func(convert converter) bool { return convert == nil }) {
		return nil
	}
	return func(v record.Value) (record.Value, error) {
		converted := record.Row{}
		for i, element := range elementsOf(v) {
			element, err := converters[min(i, len(converters)-1)].orNull(element)
			if err != nil {
				return nil, err
			}
			converted = converted.Append(element)
		}
		return record.Value(converted), nil
	}
}

func elementsOf(array record.Value) []record.Value {
	var elements []record.Value
	for rest := record.Row(array); len(rest) > 0; {
		var element record.Value
		element, rest = rest.Next()
		elements = append(elements, element)
	}
	return elements
}

func (c *compiler) toSparkText(from record.Type) converter {
	write := c.sparkPrinter(from)
	return func(v record.Value) (record.Value, error) { return validText(write(record.Value{}, v)) }
}

// validText refuses bytes that a string of Spark's may hold, and one of Varve's may not.
func validText(text []byte) (record.Value, error) {
	if !utf8.Valid(text) {
		return nil, unsupportedf("keep it as binary, or write hex(...)", "%s is not valid UTF-8", quote(string(text)))
	}
	return present(text), nil
}

func isZero(v record.Value, t record.Type) bool {
	if isFloat(t) {
		return v.Float() == 0
	}
	return len(v) == 1 && v[0] == 0
}

func isFinite(f float64) bool { return !math.IsInf(f, 0) && !math.IsNaN(f) }

// floatIn rounds a double to a float, if the type is that.
func floatIn(f float64, t record.Type) float64 {
	if t.Kind == record.Float {
		return float64(float32(f))
	}
	return f
}

// sparkNumberConversion cuts the fraction off on the way to an integer, and otherwise rounds.
func sparkNumberConversion(from, to record.Type) converter {
	var out buffer
	switch {
	case isFloat(from) && isFloat(to):
		return func(v record.Value) (record.Value, error) { return out.ofFloat(floatIn(v.Float(), to)), nil }
	case isFloat(from) && isInteger(to):
		return func(v record.Value) (record.Value, error) {
			whole := math.Trunc(v.Float())
			if whole == 1<<63 && to.Kind == record.BigInt {
				return out.ofInt(math.MaxInt64), nil // This double is the nearest to the greatest bigint.
			}
			if whole >= -(1<<63) && whole < 1<<63 && fitsInteger(int64(whole), to) {
				return out.ofInt(int64(whole)), nil
			}
			return nil, outOfRange(from.Format(v), to)
		}
	case isFloat(from):
		return func(v record.Value) (record.Value, error) {
			if !isFinite(v.Float()) {
				return nil, nil
			}
			return parseRounded(doubleType().Format(v), to)
		}
	case isInteger(from) && isInteger(to):
		return func(v record.Value) (record.Value, error) {
			if !fitsInteger(v.Int(), to) {
				return nil, outOfRange(from.Format(v), to)
			}
			return v, nil
		}
	case isInteger(to):
		unit := powerOfTen(from.Scale)
		return func(v record.Value) (record.Value, error) {
			whole := new(big.Int).Quo(v.Decimal(), unit)
			if !whole.IsInt64() || !fitsInteger(whole.Int64(), to) {
				return nil, outOfRange(from.Format(v), to)
			}
			return out.ofInt(whole.Int64()), nil
		}
	default:
		return numberConversion(from, to)
	}
}

func secondsToInstant(from record.Type) converter {
	return func(v record.Value) (record.Value, error) {
		if isFloat(from) {
			if !isFinite(v.Float()) {
				return nil, outOfRange(from.Format(v), instantType())
			}
			micros := v.Float() * microsPerSecond
			return sparkInstant(int64(micros), math.Abs(micros) < 1<<63)
		}
		micros := rescale(v.Decimal(), 6)
		micros.Quo(micros, powerOfTen(from.Scale))
		return sparkInstant(micros.Int64(), micros.IsInt64())
	}
}

// sparkInstant is finiteInstant for a calendar that goes on beyond Varve's.
func sparkInstant(micros int64, ok bool) (record.Value, error) {
	if !ok || !isFiniteDate(dayOf(micros)) {
		return nil, beyondVarvesCalendar()
	}
	return record.IntValue(micros), nil
}

func beyondVarvesCalendar() error {
	return unsupportedf("check the numbers and their units", "the result is not between the years -70000 and 70000")
}

func floorDivide(n, divisor int64) int64 {
	if n%divisor < 0 {
		return n/divisor - 1
	}
	return n / divisor
}

func instantToSeconds(to record.Type) converter {
	if isInteger(to) {
		whole := func(v record.Value) (record.Value, error) {
			return record.IntValue(floorDivide(v.Int(), microsPerSecond)), nil
		}
		return chained(whole, sparkNumberConversion(bigintType(), to))
	}
	seconds := func(v record.Value) (record.Value, error) {
		return record.FloatValue(float64(v.Int()) / microsPerSecond), nil
	}
	return chained(seconds, sparkNumberConversion(doubleType(), to))
}
