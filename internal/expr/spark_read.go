package expr

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/varve-cdc/varve/internal/calendar"
	"github.com/varve-cdc/varve/record"
)

// This file reads text as Spark's casts do.

var (
	sparkDateText    = regexp.MustCompile(`^([+-]?\d{4,7})(?:-(\d\d?)(?:-(\d\d?)(?:[ T](?s:.*))?)?)?$`)
	sparkInstantText = regexp.MustCompile(
		`^([+-]?\d{4,6})(?:-(\d\d?)(?:-(\d\d?)(?:[ T](\d\d?)(?::(\d\d?)(?::(\d\d?)(?:\.(\d*))?(\D.*)?)?)?)?)?)?$`)
	sparkClockText  = regexp.MustCompile(`^T?(\d\d?):(\d\d?)(?::(\d\d?)(?:\.(\d*))?)?$`)
	startsWithClock = regexp.MustCompile(`^(?:T\d|\d\d?:\d)`)
	sparkOffsetText = regexp.MustCompile(`^(?:UTC|GMT|UT)?([+-])(?:(\d\d?)(?::(\d\d?)(?::(\d\d))?)?|(\d\d)(\d\d)(\d\d)?)$`)
	javaFloatText   = regexp.MustCompile(`^([+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|0[xX][[:xdigit:].]+[pP][+-]?\d+))[dDfF]?$`)
)

// trimBlanks takes off spaces and ASCII's control characters.
func trimBlanks(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return r <= ' ' || r == 0x7f })
}

// fromSparkText returns nil for a type that text cannot be cast to.
func fromSparkText(to record.Type) converter {
	var read func(text string, t record.Type) (record.Value, error)
	switch {
	case to.Kind == record.Binary:
		return unchanged
	case to.Kind == record.JSON, isNanos(to):
		return conversion(stringType(), to)
	case to.Kind == record.Boolean:
		read = sparkBoolean
	case isInteger(to):
		read = sparkInteger
	case isFloat(to):
		read = sparkFloat
	case to.Kind == record.Decimal:
		read = parseRounded
	case to.Kind == record.Date:
		read = sparkDate
	case to.Kind == record.Time:
		read = sparkTime
	case isTimestamp(to):
		read = sparkTimestamp
	default:
		return nil
	}
	return func(v record.Value) (record.Value, error) { return read(trimBlanks(string(v)), to) }
}

func sparkBoolean(text string, _ record.Type) (record.Value, error) {
	if strings.EqualFold(text, "on") || strings.EqualFold(text, "off") {
		return nil, unreadable(text, "boolean", "true or false")
	}
	return parseBoolean(text)
}

func sparkInteger(text string, t record.Type) (record.Value, error) {
	n, err := strconv.ParseInt(text, 10, integerBits(t))
	switch {
	case errors.Is(err, strconv.ErrRange):
		return nil, outOfRange(text, t)
	case err != nil:
		return nil, unreadable(text, t.String(), "42, with no fraction")
	}
	return record.IntValue(n), nil
}

func floatBits(t record.Type) int {
	if t.Kind == record.Float {
		return 32
	}
	return 64
}

func sparkFloat(text string, t record.Type) (record.Value, error) {
	switch strings.ToLower(text) {
	case "inf", "+inf", "infinity", "+infinity":
		return record.FloatValue(math.Inf(1)), nil
	case "-inf", "-infinity":
		return record.FloatValue(math.Inf(-1)), nil
	case "nan":
		return record.FloatValue(math.NaN()), nil
	}
	if groups := javaFloatText.FindStringSubmatch(text); groups != nil {
		// A number that is out of range is infinite.
		if f, err := strconv.ParseFloat(groups[1], floatBits(t)); !errors.Is(err, strconv.ErrSyntax) {
			return record.FloatValue(f), nil
		}
	}
	return nil, unreadable(text, t.String(), "-1.5, 2e6, NaN or Infinity")
}

// civilDays returns the days since 1970 of a date, if the calendar has it.
func civilDays(year, month, day int64) (days int64, ok bool) {
	const farthestYear = 9_999_999
	if max(year, -year) > farthestYear || month < 1 || month > 12 || day < 1 || day > calendar.DaysInMonth(year, month) {
		return 0, false
	}
	return calendar.DaysSince1970(year, month, day), true
}

// writtenDays reads a year, a month and a day. Where the last two are left out, they are 1.
func writtenDays(groups []string) (days int64, ok bool) {
	parts := [3]int64{1, 1, 1}
	for i, digits := range groups[:3] {
		if digits != "" {
			parts[i] = int64(field(digits))
		}
	}
	return civilDays(parts[0], parts[1], parts[2])
}

// writtenClock is clockMicros for a day that has no hour 24.
func writtenClock(groups []string) (micros int64, ok bool) {
	micros, ok = clockMicros(groups)
	return micros, ok && micros < microsPerDay
}

func sparkDay(days int64) (record.Value, error) {
	if !isFiniteDate(days) {
		return nil, beyondVarvesCalendar()
	}
	return record.IntValue(days), nil
}

func sparkDate(text string, _ record.Type) (record.Value, error) {
	if groups := sparkDateText.FindStringSubmatch(text); groups != nil {
		if days, ok := writtenDays(groups[1:]); ok {
			return sparkDay(days)
		}
	}
	return nil, unreadableInstant(text, "date", "2026-01-31")
}

func sparkTime(text string, _ record.Type) (record.Value, error) {
	if groups := sparkClockText.FindStringSubmatch(text); groups != nil {
		if micros, ok := writtenClock(groups[1:]); ok {
			return record.IntValue(micros), nil
		}
	}
	if upper := strings.ToUpper(text); strings.HasSuffix(upper, "AM") || strings.HasSuffix(upper, "PM") {
		return nil, unsupportedf("write to_time(text, 'hh:mm a')", "cannot read %s as time without a pattern", quote(text))
	}
	return nil, unreadable(text, "time", "14:03 or 14:03:05.250")
}

func sparkTimestamp(text string, t record.Type) (record.Value, error) {
	const example = "2026-01-31, 2026-01-31 14:03 or 2026-01-31T14:03:05+01:00"
	if t.Kind == record.TimestampTZ && startsWithClock.MatchString(text) {
		return nil, unsupportedf("put a date before it", "%s has no date, and Spark would give it today's", quote(text))
	}
	groups := sparkInstantText.FindStringSubmatch(text)
	if groups == nil {
		return nil, unreadableInstant(text, "timestamp", example)
	}
	days, isDate := writtenDays(groups[1:])
	clock, isClock := writtenClock(groups[4:8])
	zone := time.UTC
	if groups[8] != "" {
		zone = sparkZone(strings.TrimSpace(groups[8]))
	}
	switch {
	case !isDate || !isClock || zone == nil:
		return nil, unreadableInstant(text, "timestamp", example)
	case !isFiniteDate(days):
		return nil, beyondVarvesCalendar()
	case t.Kind == record.Timestamp:
		zone = time.UTC
	}
	return sparkInstant(instantIn(days*microsPerDay+clock, zone), true)
}

func hasZone(timestamp string) bool {
	groups := sparkInstantText.FindStringSubmatch(trimBlanks(timestamp))
	return groups != nil && groups[8] != ""
}

func unreadableInstant(text, as, example string) error {
	switch strings.ToLower(text) {
	case "epoch", "now", "today", "yesterday", "tomorrow":
		return unsupportedf("write a date, or current_date()", "Spark reads %s as a %s only where it is a constant", quote(text), as)
	default:
		return unreadable(text, as, example)
	}
}
