package expr

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/varve-cdc/varve/record"
)

// This file has Spark's functions that give one field of a date, a time or an interval.

// sparkDatePart is datePart with the units that only Spark has.
func sparkDatePart(unit string) func(time.Time) int64 {
	switch unit {
	case "dayofweek":
		return func(t time.Time) int64 { return int64(t.Weekday()) + 1 }
	case "weekday":
		return func(t time.Time) int64 { return int64(t.Weekday()+6) % 7 }
	case "yearofweek":
		return func(t time.Time) int64 {
			year, _ := t.ISOWeek()
			return int64(year)
		}
	default:
		return datePart(unit)
	}
}

func sparkPartOf(unit string) builder {
	part := sparkDatePart(unit)
	isOfClock := unit == "hour" || unit == "minute" || unit == "second"
	return func(c *compiler, offset int, arguments []*node) *node {
		n := arguments[0]
		switch {
		case !isOfClock:
			n = c.implicit(n, dateType())
		case n.typ.Kind != record.Time:
			n = c.implicit(n, instantType())
		}
		var out buffer
		return c.strict(offset, intType(), []*node{n}, func(v []record.Value) (record.Value, error) {
			return out.ofInt(part(timeOf(v[0], n.typ))), nil
		})
	}
}

// extractUnits has the names by which extract knows each unit.
var extractUnits = map[string]string{
	"year": "year y years yr yrs", "yearofweek": "yearofweek", "quarter": "quarter qtr", "month": "month mon mons months",
	"week": "week w weeks", "day": "day d days", "dayofweek": "dayofweek dow", "isodow": "dayofweek_iso dow_iso", "doy": "doy",
	"hour": "hour h hours hr hrs", "minute": "minute m min mins minutes", "second": "second s sec seconds secs",
}

// sparkExtract gives the seconds with their fraction.
func (c *compiler) sparkExtract(offset int, arguments []*node) *node {
	written := strings.ToLower(c.constantText(arguments[0], "the unit"))
	n := arguments[1]
	for unit, names := range extractUnits {
		switch {
		case !slices.Contains(strings.Fields(names), written):
		case isSparkInterval(n.typ):
			return c.intervalPart(offset, slices.Index(fieldNames, unit), n)
		case unit != "second":
			return sparkPartOf(unit)(c, offset, arguments[1:])
		default:
			if n.typ.Kind != record.Time {
				n = c.implicit(n, instantType())
			}
			return c.strict(offset, sizedDecimal(8, 6), []*node{n}, func(v []record.Value) (record.Value, error) {
				return intResult(v[0].Int() - floorTo(v[0].Int(), fieldSizes[minuteField]))
			})
		}
	}
	return c.fail(arguments[0].offset, problemf("write year, quarter, month, week, day, dayofweek, doy, hour, minute or second; "+
		"for the seconds since 1970, write unix_seconds(...)", "there is no unit %s", quote(written)))
}

func (c *compiler) intervalPart(offset, field int, n *node) *node {
	if field < n.typ.Precision || field > n.typ.Scale {
		return c.fail(offset, problemf("extract one of its fields", "an interval %s has no such field", intervalFields(n.typ)))
	}
	t := tinyintType()
	size := fieldSizes[field]
	whole := int64(math.MaxInt64)
	if field == yearField || field == dayField {
		t = intType()
	} else {
		whole = fieldSizes[field-1]
	}
	if field == secondField {
		t = sizedDecimal(8, 6)
		size = 1
	}
	return c.strict(offset, t, []*node{n}, func(v []record.Value) (record.Value, error) { return intResult(v[0].Int() % whole / size) })
}

func naming(layout string) builder {
	return sparkTyped("D", stringType(), func(v []record.Value) (record.Value, error) {
		return textResult(timeOf(v[0], dateType()).Format(layout))
	})
}
