package expr

import (
	"cmp"
	"fmt"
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
