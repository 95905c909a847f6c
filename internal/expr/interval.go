package expr

import (
	"regexp"
	"strings"
	"time"

	"github.com/varve-cdc/varve/record"
)

// interval keeps months apart, since they have no fixed length. Days have one, in UTC.
type interval struct{ months, micros int64 }

// maxIntervalYears keeps the sum of an interval and a finite timestamp inside an int64.
const maxIntervalYears = 100_000

var intervalPart = regexp.MustCompile(`^\s*([+-]?[\d.]+)\s*([a-z]+)\s*`)

func (i interval) negated() interval { return interval{-i.months, -i.micros} }

func intervalNode(offset int, span interval) *node {
	n := constant(offset, record.Type{Kind: intervalKind}, nil)
	n.interval = span
	return n
}

func intervalUnit(name string) interval {
	switch name {
	case "year", "years", "y":
		return interval{months: 12}
	case "month", "months", "mon", "mons":
		return interval{months: 1}
	case "week", "weeks", "w":
		return interval{micros: 7 * microsPerDay}
	case "day", "days", "d":
		return interval{micros: microsPerDay}
	case "hour", "hours", "h":
		return interval{micros: time.Hour.Microseconds()}
	case "minute", "minutes", "min", "mins", "m":
		return interval{micros: time.Minute.Microseconds()}
	case "second", "seconds", "sec", "secs", "s":
		return interval{micros: time.Second.Microseconds()}
	case "millisecond", "milliseconds", "ms":
		return interval{micros: 1000}
	case "microsecond", "microseconds", "us":
		return interval{micros: 1}
	default:
		return interval{}
	}
}

func parseInterval(text string) (interval, error) {
	invalid := unreadable(strings.TrimSpace(text), "an interval",
		"'2 hours' or '1 year 3 days', in whole months or microseconds, up to 100000 years")
	var sum interval
	for rest := strings.ToLower(text); rest != ""; {
		part := intervalPart.FindStringSubmatch(rest)
		if part == nil {
			return sum, invalid
		}
		rest = rest[len(part[0]):]
		unit := intervalUnit(part[2])
		total := &sum.micros
		limit := int64(maxIntervalYears * 366 * microsPerDay)
		if unit.months != 0 {
			total = &sum.months
			limit = maxIntervalYears * 12
		}
		amount, ok := wholeMultiple(part[1], unit.months+unit.micros)
		*total += amount
		if !ok || unit == (interval{}) || max(amount, *total) > limit || min(amount, *total) < -limit {
			return sum, invalid
		}
	}
	return sum, nil
}

// intervalLiteral compiles the tokens that follow INTERVAL.
func (c *compiler) intervalLiteral(offset int, tokens []string) *node {
	if c.inSpark() {
		return c.sparkIntervalLiteral(offset, tokens)
	}
	span, err := parseInterval(intervalText(tokens))
	if err != nil {
		return c.fail(offset, err)
	}
	return intervalNode(offset, span)
}

// intervalText joins the amounts and units of an interval, however they were quoted.
func intervalText(tokens []string) string {
	text := strings.ReplaceAll(strings.Join(tokens, " "), "'", "")
	return strings.NewReplacer("- -", "", "- +", "-", "- ", "-", "+ ", "").Replace(text)
}

// wholeMultiple returns number × unit, if that is a whole number that fits.
func wholeMultiple(number string, unit int64) (int64, bool) {
	t, v, err := numberLiteral(number)
	if err != nil {
		return 0, false
	}
	product := v.Decimal()
	size := record.IntValue(unit).Decimal()
	_, rest := product.Mul(product, size).QuoRem(product, powerOfTen(t.Scale), size)
	return product.Int64(), rest.Sign() == 0 && product.IsInt64()
}

// after moves a timestamp. A day that the new month lacks becomes its last.
func (i interval) after(micros int64) int64 {
	if i.months != 0 {
		year, month, day := time.UnixMicro(micros).UTC().Date()
		last := time.Date(year, month+time.Month(i.months)+1, 0, 0, 0, 0, 0, time.UTC)
		micros += last.AddDate(0, 0, min(0, day-last.Day())).UnixMicro() - dayOf(micros)*microsPerDay
	}
	return micros + i.micros
}

// calendarArithmetic returns nil for an operation that is not on dates or timestamps.
func (c *compiler) calendarArithmetic(offset int, operator string, a, b *node) *node {
	if operator == "+" && (a.typ.Kind == intervalKind || b.typ.Kind == record.Date) {
		a, b = b, a
	}
	switch {
	case operator != "+" && operator != "-":
		return nil
	case b.typ.Kind == intervalKind && (isInstant(a.typ) || a.quoted || a.typ.Kind == untypedNull):
		span := b.interval
		if operator == "-" {
			span = span.negated()
		}
		return c.shift(offset, a, span)
	case a.typ.Kind == record.Date && (isInteger(b.typ) || b.typ.Kind == untypedNull):
		return c.addDays(offset, a, c.signed(offset, operator, b))
	case a.typ.Kind == record.Date && b.typ.Kind == record.Date && operator == "-":
		var out buffer
		return c.strict(offset, bigintType(), []*node{a, b}, func(v []record.Value) (record.Value, error) {
			if isInfiniteDate(v[0].Int()) || isInfiniteDate(v[1].Int()) {
				return nil, problemf("leave such rows out with a condition before this one", "cannot subtract infinite dates")
			}
			return out.ofInt(v[0].Int() - v[1].Int()), nil
		})
	default:
		return nil
	}
}

func isInfiniteDate(days int64) bool {
	return days == record.InfiniteDate || days == record.NegativeInfiniteDate
}

func isFiniteDate(days int64) bool {
	return record.NegativeInfiniteDate < days && days < record.InfiniteDate
}

func beyondCalendar() error {
	return problemf("add or subtract less", "the result is not between the years -70000 and 70000")
}

func (c *compiler) shift(offset int, n *node, span interval) *node {
	if isNanos(n.typ) {
		return c.keepingNanos(n, func(micros *node) *node { return c.shift(offset, micros, span) })
	}
	if !isTimestamp(n.typ) {
		n = c.cast(n, record.Type{Kind: record.Timestamp})
	}
	var out buffer
	return c.strict(offset, n.typ, []*node{n}, func(v []record.Value) (record.Value, error) {
		micros := v[0].Int()
		if isInfiniteDate(dayOf(micros)) {
			return v[0], nil
		}
		moved := span.after(micros)
		if !isFiniteDate(dayOf(micros)) || !isFiniteDate(dayOf(moved)) {
			return nil, beyondCalendar()
		}
		return out.ofInt(moved), nil
	})
}

func (c *compiler) addDays(offset int, date, days *node) *node {
	var out buffer
	return c.strict(offset, date.typ, []*node{date, days}, func(v []record.Value) (record.Value, error) {
		if isInfiniteDate(v[0].Int()) {
			return v[0], nil
		}
		moved, ok := addInts(v[0].Int(), v[1].Int())
		if !ok || !isFiniteDate(moved) {
			return nil, beyondCalendar()
		}
		return out.ofInt(moved), nil
	})
}
