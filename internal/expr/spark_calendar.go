package expr

import (
	"math"
	"math/big"

	"github.com/varve-cdc/varve/record"
)

// This file has Spark's arithmetic on dates, timestamps and intervals.

// sparkCalendarArithmetic is arithmetic in which an operand is a date, a timestamp or an interval.
func (c *compiler) sparkCalendarArithmetic(offset int, operator string, a, b *node) *node {
	if operator == "+" && isInstant(b.typ) || operator == "*" && isSparkInterval(b.typ) {
		a, b = b, a
	}
	adds := operator == "+" || operator == "-"
	switch {
	case isSparkInterval(a.typ) && (operator == "*" || operator == "/") && !isTemporal(b.typ):
		return c.scaledInterval(offset, operator, a, c.sparkNumber(b))
	case isSparkInterval(a.typ) && a.typ.Kind == b.typ.Kind && operator == "DIV":
		return c.integerArithmetic(offset, "/", a, b, bigintType())
	case !adds:
	case isSparkInterval(a.typ) && a.typ.Kind == b.typ.Kind:
		t := widerInterval(a.typ, b.typ)
		sum := c.integerArithmetic(offset, operator, a, b, bigintType())
		return c.strict(offset, t, []*node{sum}, func(v []record.Value) (record.Value, error) { return fitted(v[0].Decimal(), t) })
	case isInstant(a.typ) && isSparkInterval(b.typ):
		return c.moved(offset, a, c.signed(offset, operator, b))
	case isSparkText(a.typ) && b.typ.Kind == dayTimeKind: // Spark gives text again.
		return c.cast(c.moved(offset, c.cast(a, instantType()), c.signed(offset, operator, b)), stringType())
	case a.typ.Kind == record.Date && isInteger(b.typ):
		return c.addDays(offset, a, c.signed(offset, operator, c.cast(b, bigintType())))
	case operator == "-":
		if t, ok := c.widerType(a.typ, b.typ); ok && isInstant(t) {
			return c.difference(offset, c.cast(a, inMicros(t)), c.cast(b, inMicros(t)))
		}
	}
	return c.cannotApply(offset, operator, a, b)
}

// scaledInterval multiplies or divides an interval, and rounds half away from zero.
func (c *compiler) scaledInterval(offset int, operator string, span, factor *node) *node {
	t := fullInterval(span.typ)
	return c.strict(offset, t, []*node{span, factor}, func(v []record.Value) (record.Value, error) {
		if operator == "/" && isZero(v[1], factor.typ) {
			return nil, divisionByZero()
		}
		if isFloat(factor.typ) {
			scaled := math.Round(floatOperation(operator)(float64(v[0].Int()), v[1].Float()))
			if !(math.Abs(scaled) < 1<<63) {
				return nil, overflow(t)
			}
			return fitted(big.NewInt(int64(scaled)), t)
		}
		x, err := fraction{v[0].Decimal(), big.NewInt(1)}.apply(operator, fraction{v[1].Decimal(), powerOfTen(factor.typ.Scale)})
		if err != nil {
			return nil, err
		}
		return fitted(divideRounding(x.numerator, x.denominator), t)
	})
}

// moved adds an interval. A date stays one, unless the interval has fields below the day.
func (c *compiler) moved(offset int, n, span *node) *node {
	switch {
	case isNanos(n.typ):
		return c.keepingNanos(n, func(micros *node) *node { return c.moved(offset, micros, span) })
	case n.typ.Kind == record.Date && span.typ.Scale <= dayField:
		return c.cast(c.moved(offset, c.cast(n, instantType()), span), dateType())
	case n.typ.Kind == record.Date:
		n = c.cast(n, instantType())
	}
	return c.strict(offset, n.typ, []*node{n, span}, func(v []record.Value) (record.Value, error) {
		if span.typ.Kind == yearMonthKind {
			return afterMonths(v[0].Int(), v[1].Int())
		}
		return sparkInstant(addInts(v[0].Int(), v[1].Int()))
	})
}

func afterMonths(micros, months int64) (record.Value, error) {
	return sparkInstant(interval{months: months}.after(micros), max(months, -months) <= maxIntervalYears*12)
}

// difference subtracts two dates, or two timestamps.
func (c *compiler) difference(offset int, a, b *node) *node {
	t := intervalType(dayField, secondField)
	if a.typ.Kind == record.Date {
		t = intervalType(dayField, dayField)
	}
	return c.strict(offset, t, c.coerced("T", []*node{a, b}), func(v []record.Value) (record.Value, error) {
		return intResult(v[0].Int() - v[1].Int())
	})
}

// makingInterval makes a function of the fields from one on. The seconds have six places, and so count microseconds.
func makingInterval(letters string, first int) builder {
	t := fullInterval(intervalType(first, first))
	return sparkTyped(letters, t, func(v []record.Value) (record.Value, error) {
		sum := new(big.Int)
		for i, amount := range v {
			part := amount.Decimal()
			if first+i != secondField {
				part.Mul(part, big.NewInt(fieldSizes[first+i]))
			}
			sum.Add(sum, part)
		}
		return fitted(sum, t)
	})
}
