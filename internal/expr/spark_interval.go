package expr

import (
	"cmp"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/record"
)

// Spark has intervals of years and months, whose value is the months, and of days to seconds, whose value is the
// microseconds. The Precision of such a type is its first field, and the Scale its last.

const (
	yearField = iota
	monthField
	dayField
	hourField
	minuteField
	secondField
)

var (
	fieldNames = []string{"year", "month", "day", "hour", "minute", "second"}
	fieldSizes = []int64{12, 1, microsPerDay, 3600 * microsPerSecond, 60 * microsPerSecond, microsPerSecond}

	// fieldSeparators has what is written before each field that is not the first.
	fieldSeparators = []string{"", "-", "", " ", ":", ":"}
)

func intervalType(first, last int) record.Type {
	if first <= monthField {
		return record.Type{Kind: yearMonthKind, Precision: first, Scale: last}
	}
	return record.Type{Kind: dayTimeKind, Precision: first, Scale: last}
}

func isSparkInterval(t record.Type) bool { return t.Kind == yearMonthKind || t.Kind == dayTimeKind }

func isTemporal(t record.Type) bool { return isInstant(t) || isSparkInterval(t) }

func widerInterval(a, b record.Type) record.Type {
	return intervalType(min(a.Precision, b.Precision), max(a.Scale, b.Scale))
}

// fullInterval returns the type of an interval's kind that has all its fields.
func fullInterval(t record.Type) record.Type {
	if t.Kind == yearMonthKind {
		return intervalType(yearField, monthField)
	}
	return intervalType(dayField, secondField)
}

func intervalFields(t record.Type) string {
	if t.Precision == t.Scale {
		return fieldNames[t.Scale]
	}
	return fieldNames[t.Precision] + " to " + fieldNames[t.Scale]
}

// intervalTypeNamed reads a name in lower case, such as "interval day to second".
func intervalTypeNamed(name string) (record.Type, bool) {
	words := strings.Fields(name)
	if len(words) < 2 {
		return stringType(), false
	}
	first := slices.Index(fieldNames, words[1])
	last := slices.Index(fieldNames, words[len(words)-1])
	if first < 0 || last < first || first <= monthField && last > monthField {
		return stringType(), false
	}
	t := intervalType(first, last)
	return t, name == "interval "+intervalFields(t)
}

// sparkIntervalLiteral compiles the tokens that follow INTERVAL.
func (c *compiler) sparkIntervalLiteral(offset int, tokens []string) *node {
	text := strings.TrimPrefix(strings.ToLower(intervalText(tokens)), "interval ")
	read := listedInterval
	if strings.Contains(text, " to ") {
		read = rangedInterval
	}
	t, amount, ok := read(strings.Fields(text))
	if !ok {
		return c.fail(offset, problemf("write it like INTERVAL 2 HOURS, INTERVAL '1 year 3 months' or INTERVAL '1 02:30' DAY TO MINUTE; "+
			"months and days go in two intervals", "cannot read %s as an interval", quote(text)))
	}
	return constant(offset, t, record.IntValue(amount))
}

// listedInterval reads amounts, each followed by its unit.
func listedInterval(words []string) (t record.Type, amount int64, ok bool) {
	var fields []int
	for i := 1; i < len(words); i += 2 {
		unit := strings.TrimSuffix(words[i], "s")
		if unit != "second" && strings.Contains(words[i-1], ".") {
			return t, 0, false
		}
		field := cmp.Or(map[string]string{"week": "day", "millisecond": "second", "microsecond": "second"}[unit], unit)
		fields = append(fields, slices.Index(fieldNames, field))
	}
	span, err := parseInterval(strings.Join(words, " "))
	if err != nil || len(fields) == 0 || slices.Min(fields) < 0 {
		return t, 0, false
	}
	t = intervalType(slices.Min(fields), slices.Max(fields))
	return t, span.months + span.micros, t.Kind == dayTimeKind || t.Scale <= monthField
}

// rangedInterval reads a text such as 1 02:30, followed by its first field, "to" and its last.
func rangedInterval(words []string) (t record.Type, amount int64, ok bool) {
	split := max(len(words)-3, 0)
	if t, ok = intervalTypeNamed("interval " + strings.Join(words[split:], " ")); !ok {
		return t, 0, false
	}
	shape := `^([+-]?)(\d{1,7})`
	for field := t.Precision + 1; field <= t.Scale; field++ {
		shape += fieldSeparators[field] + `(\d\d?)`
	}
	groups := regexp.MustCompile(shape + `(?:\.(\d{1,9}))?$`).FindStringSubmatch(strings.Join(words[:split], " "))
	if groups == nil || groups[len(groups)-1] != "" && t.Scale != secondField {
		return t, 0, false
	}
	amount = int64(field((groups[len(groups)-1] + "000000")[:6]))
	for i, size := range fieldSizes[t.Precision : t.Scale+1] {
		part := int64(field(groups[2+i])) * size
		if i > 0 && part >= fieldSizes[t.Precision+i-1] {
			return t, 0, false
		}
		amount += part
	}
	if groups[1] == "-" {
		amount = -amount
	}
	return t, amount, true
}

func intervalPrinter(t record.Type) printer {
	return func(to []byte, v record.Value) []byte {
		to = append(to, "INTERVAL '"+signOf(v)...)
		rest := uint64(max(v.Int(), -v.Int()))
		for field := t.Precision; field <= t.Scale; field++ {
			if field > t.Precision {
				to = append(to, fieldSeparators[field]...)
			}
			format := "%d"
			if field > dayField {
				format = "%02d"
			}
			to = fmt.Appendf(to, format, rest/uint64(fieldSizes[field]))
			rest %= uint64(fieldSizes[field])
		}
		if t.Scale == secondField && rest > 0 {
			to = append(to, strings.TrimRight(fmt.Sprintf(".%06d", rest), "0")...)
		}
		return append(to, "' "+strings.ToUpper(intervalFields(t))...)
	}
}

// intervalConversion counts an interval in its last field. It returns nil for two types that have no conversion.
func intervalConversion(from, to record.Type) converter {
	switch {
	case from.Kind == to.Kind && to.Scale == secondField:
		return unchanged
	case from.Kind == to.Kind:
		return func(v record.Value) (record.Value, error) { return intResult(v.Int() - v.Int()%fieldSizes[to.Scale]) }
	case isSparkInterval(from) && isExact(to) && from.Scale == secondField:
		return sparkNumberConversion(sizedDecimal(19, 6), to)
	case isSparkInterval(from) && isExact(to):
		count := func(v record.Value) (record.Value, error) { return intResult(v.Int() / fieldSizes[from.Scale]) }
		return chained(count, sparkNumberConversion(bigintType(), to))
	case isInteger(from):
		return func(v record.Value) (record.Value, error) {
			return fitted(new(big.Int).Mul(v.Decimal(), big.NewInt(fieldSizes[to.Scale])), to)
		}
	default:
		return nil
	}
}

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
