package expr

import (
	"cmp"
	"math"
	"math/big"
	"strings"
	"time"

	"github.com/varve-cdc/varve/internal/calendar"
	"github.com/varve-cdc/varve/record"
)

func sparkDateFunctions() functionList {
	date := dateType()
	instant := instantType()
	countingDays := sparkTyped("D", intType(), daysBetween)
	list := functionList{
		"date_part datepart":     {"'unit', value", (*compiler).sparkExtract},
		"dayname":                {"date", naming("Mon")},
		"monthname":              {"date", naming("Jan")},
		"date_add dateadd":       {"date, days [, timestamp]", withOptionalUnit(addingDays("+"), (*compiler).timestampAdd)},
		"date_sub":               {"date, days", addingDays("-")},
		"datediff date_diff":     {"to, from [, timestamp]", withOptionalUnit(countingDays, (*compiler).timestampDiff)},
		"timestampadd":           {"unit, count, timestamp", (*compiler).timestampAdd},
		"timestampdiff timediff": {"unit, from, to", (*compiler).timestampDiff},
		"add_months":             {"date, months", (*compiler).addMonths},
		"months_between":         {"to, from [, rounded]", sparkTyped("TTB", doubleType(), monthsBetween)},
		"last_day":               {"date", sparkTyped("D", date, lastDay)},
		"next_day":               {"date, weekday", sparkTyped("Dt", date, nextDay)},
		"date_trunc":             {"unit, timestamp", sparkTyped("tT", instant, truncateInstant)},
		"trunc":                  {"date, unit", sparkTyped("Dt", date, truncateDate)},
		"make_date":              {"year, month, day", sparkTyped("i", date, makeDate)},
		"make_time":              {"hour, minute, second", sparkTyped("iis", timeType(), makeTime)},
		"make_dt_interval":       {"[days, hours, minutes, seconds]", makingInterval("iiis", dayField)},
		"make_ym_interval":       {"[years, months]", makingInterval("i", yearField)},
		"from_utc_timestamp":     {"timestamp, zone", movingZone(instant, wallIn)},
		"to_utc_timestamp":       {"timestamp, zone", movingZone(instant, instantIn)},
		"convert_timezone":       {"from_zone, to_zone [, timestamp]", (*compiler).convertTimezone},
		"current_timezone":       {"", func(_ *compiler, offset int, _ []*node) *node { return constantString(offset, "UTC") }},
		"timestamp_seconds":      {"number", (*compiler).timestampSeconds},
		"timestamp_millis":       {"integer", sinceEpochIn(1000)},
		"timestamp_micros":       {"integer", sinceEpochIn(1)},
		"unix_seconds":           {"timestamp", countingIn(microsPerSecond)},
		"unix_millis":            {"timestamp", countingIn(1000)},
		"unix_micros":            {"timestamp", countingIn(1)},
		"unix_date":              {"date", sparkTyped("D", intType(), func(v []record.Value) (record.Value, error) { return v[0], nil })},
		"date_from_unix_date":    {"days", sparkTyped("i", date, func(v []record.Value) (record.Value, error) { return sparkDay(v[0].Int()) })},
	}
	for names, unit := range map[string]string{
		"year": "year", "quarter": "quarter", "month": "month", "weekofyear": "week", "day dayofmonth": "day", "dayofyear": "doy",
		"dayofweek": "dayofweek", "weekday": "weekday", "hour": "hour", "minute": "minute", "second": "second",
	} {
		list[names] = function{"date", sparkPartOf(unit)}
	}
	const fields = "year, month, day, hour, minute, second"
	for name, f := range map[string]function{
		"make_timestamp":     {fields + " [, zone]", makingTimestamp(instant)},
		"make_timestamp_ltz": {fields + " [, zone]", makingTimestamp(instant)},
		"make_timestamp_ntz": {fields, makingTimestamp(localType())},
	} {
		list[name] = f
		list["try_"+name] = function{f.takes, lenient(f.build)}
	}
	return list
}

func floorTo(n, unit int64) int64 { return floorDivide(n, unit) * unit }

// withOptionalUnit makes a function that with three arguments is another, whose first is a unit.
func withOptionalUnit(ofDays, ofUnit builder) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		if len(arguments) == 3 {
			return ofUnit(c, offset, arguments)
		}
		return ofDays(c, offset, arguments)
	}
}

func addingDays(sign string) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		days := arguments[1]
		if !isSparkText(days.typ) {
			days = c.integer(days)
		}
		return c.arithmetic(offset, sign, c.implicit(arguments[0], dateType()), c.implicit(days, intType()))
	}
}

func daysBetween(v []record.Value) (record.Value, error) { return intResult(v[0].Int() - v[1].Int()) }

// sparkSpan returns the length of the unit of timestampadd or timestampdiff.
func (c *compiler) sparkSpan(n *node) interval {
	if span := spanOf(n); span != (interval{}) && len(n.value) > 2 && !strings.HasSuffix(unitOf(n), "s") {
		return span
	}
	c.fail(n.offset, problemf("write YEAR, QUARTER, MONTH, WEEK, DAY, HOUR, MINUTE, SECOND, MILLISECOND or MICROSECOND",
		"this is not a unit"))
	return interval{micros: 1}
}

func (c *compiler) timestampAdd(offset int, arguments []*node) *node {
	unit := c.sparkSpan(arguments[0])
	n := arguments[2]
	if n.typ.Kind != record.Timestamp {
		n = c.implicit(n, instantType())
	}
	return c.strict(offset, n.typ, []*node{c.implicit(arguments[1], bigintType()), n}, func(v []record.Value) (record.Value, error) {
		amount, ok := multiplyInts(v[0].Int(), unit.months+unit.micros)
		switch {
		case !ok:
			return nil, beyondVarvesCalendar()
		case unit.months > 0:
			return afterMonths(v[1].Int(), amount)
		default:
			return sparkInstant(addInts(v[1].Int(), amount))
		}
	})
}

// timestampDiff counts whole units. From the 31st to the 30th of the next month is less than a month.
func (c *compiler) timestampDiff(offset int, arguments []*node) *node {
	unit := c.sparkSpan(arguments[0])
	return c.strict(offset, bigintType(), c.coerced("T", arguments[1:]), func(v []record.Value) (record.Value, error) {
		if unit.months == 0 {
			return intResult((v[1].Int() - v[0].Int()) / unit.micros)
		}
		from := timeOf(v[0], instantType())
		to := timeOf(v[1], instantType())
		switch clock := cmp.Compare(clockOf(to), clockOf(from)); {
		case clock < 0 && dayOf(v[1].Int()) > dayOf(v[0].Int()):
			to = to.AddDate(0, 0, -1)
		case clock > 0 && dayOf(v[1].Int()) < dayOf(v[0].Int()):
			to = to.AddDate(0, 0, 1)
		}
		const longerThanAnyMonth = 32
		months := (monthsApart(from, to)*longerThanAnyMonth + int64(to.Day()-from.Day())) / longerThanAnyMonth
		return intResult(months / unit.months)
	})
}

// clockOf returns the microseconds since midnight.
func clockOf(at time.Time) int64 { return at.UnixMicro() - floorTo(at.UnixMicro(), microsPerDay) }

func monthsApart(from, to time.Time) int64 {
	return int64(to.Year()-from.Year())*12 + int64(to.Month()-from.Month())
}

func (c *compiler) addMonths(offset int, arguments []*node) *node {
	arguments = c.coerced("Di", arguments)
	return c.moved(offset, arguments[0], c.cast(arguments[1], intervalType(monthField, monthField)))
}

// monthsBetween takes a month to have 31 days. It is whole between the same days, or the last days, of two months.
func monthsBetween(v []record.Value) (record.Value, error) {
	const secondsPerDay = microsPerDay / microsPerSecond
	to := timeOf(v[0], instantType())
	from := timeOf(v[1], instantType())
	isLast := func(at time.Time) bool { return at.AddDate(0, 0, 1).Day() == 1 }
	months := float64(monthsApart(from, to))
	if to.Day() == from.Day() || isLast(to) && isLast(from) {
		return record.FloatValue(months), nil
	}
	seconds := int64(to.Day()-from.Day())*secondsPerDay + clockOf(to)/microsPerSecond - clockOf(from)/microsPerSecond
	months += float64(seconds) / (31 * secondsPerDay)
	if len(v) == 2 || v[2].Bool() {
		months = math.Floor(float64(months*1e8)+0.5) / 1e8
	}
	return record.FloatValue(months), nil
}

func lastDay(v []record.Value) (record.Value, error) {
	year, month, _ := timeOf(v[0], dateType()).Date()
	return sparkDay(calendar.DaysSince1970(int64(year), int64(month)+1, 1) - 1)
}

func nextDay(v []record.Value) (record.Value, error) {
	wanted := strings.ToLower(string(v[1]))
	for days := v[0].Int() + 1; days <= v[0].Int()+7; days++ {
		name := strings.ToLower(timeOf(record.IntValue(days), dateType()).Weekday().String())
		if wanted == name || wanted == name[:3] || wanted == name[:2] {
			return sparkDay(days)
		}
	}
	return nil, unreadable(string(v[1]), "a day of the week", "'MO', 'MON' or 'MONDAY'")
}

// truncationUnit returns nothing for a name that is no unit.
func truncationUnit(name record.Value) interval {
	switch unit := strings.ToLower(string(name)); unit {
	case "yyyy", "yy":
		return intervalUnit("year")
	case "quarter":
		return interval{months: 3}
	case "mm":
		return intervalUnit("month")
	case "dd":
		return intervalUnit("day")
	case "year", "month", "mon", "week", "day", "hour", "minute", "second", "millisecond", "microsecond":
		return intervalUnit(unit)
	default:
		return interval{}
	}
}

func truncateInstant(v []record.Value) (record.Value, error) {
	unit := truncationUnit(v[0])
	if unit == (interval{}) {
		return nil, nil
	}
	return intResult(unit.startOf(timeOf(v[1], instantType())))
}

// truncateDate is NULL for a unit below the week.
func truncateDate(v []record.Value) (record.Value, error) {
	unit := truncationUnit(v[1])
	if unit.months == 0 && unit.micros <= microsPerDay {
		return nil, nil
	}
	return intResult(dayOf(unit.startOf(timeOf(v[0], dateType()))))
}

func makeDate(v []record.Value) (record.Value, error) {
	days, ok := civilDays(v[0].Int(), v[1].Int(), v[2].Int())
	if !ok {
		return nil, problemf("give a month from 1 to 12, and a day that it has",
			"there is no date %d-%d-%d", v[0].Int(), v[1].Int(), v[2].Int())
	}
	return sparkDay(days)
}

// clockFrom takes an hour, a minute, and microseconds up to some limit.
func clockFrom(v []record.Value, mostMicros int64) (record.Value, error) {
	hour := v[0].Int()
	minute := v[1].Int()
	micros := v[2].Int()
	if min(hour, minute, micros) < 0 || hour > 23 || minute > 59 || micros > mostMicros {
		return nil, problemf("give an hour from 0 to 23, and minutes and seconds from 0 to 59", "there is no such time of day")
	}
	return intResult(hour*fieldSizes[hourField] + minute*fieldSizes[minuteField] + micros)
}

func makeTime(v []record.Value) (record.Value, error) { return clockFrom(v, fieldSizes[minuteField]-1) }

// makingTimestamp takes second 60 for the start of the next minute.
func makingTimestamp(t record.Type) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		arguments = c.coerced("iiiiist", arguments)
		wall := c.strict(offset, t, arguments[:6], func(v []record.Value) (record.Value, error) {
			days, err := makeDate(v)
			if err != nil {
				return nil, err
			}
			clock, err := clockFrom(v[3:], fieldSizes[minuteField])
			if err != nil {
				return nil, err
			}
			return intResult(days.Int()*microsPerDay + clock.Int())
		})
		if len(arguments) == 6 {
			return wall
		}
		return movingZone(t, instantIn)(c, offset, []*node{wall, arguments[6]})
	}
}

// timestampSeconds gives NULL for NaN and infinity, and fails on a decimal that is finer than a microsecond.
func (c *compiler) timestampSeconds(offset int, arguments []*node) *node {
	n := c.sparkNumber(arguments[0])
	convert := secondsToInstant(n.typ)
	finest := powerOfTen(max(n.typ.Scale-6, 0))
	return c.strict(offset, instantType(), []*node{n}, func(v []record.Value) (record.Value, error) {
		switch {
		case isFloat(n.typ) && !isFinite(v[0].Float()):
			return nil, nil
		case n.typ.Kind == record.Decimal && new(big.Int).Rem(v[0].Decimal(), finest).Sign() != 0:
			return nil, problemf("round it to six places", "%s is not a whole number of microseconds", n.typ.Format(v[0]))
		default:
			return convert(v[0])
		}
	})
}

func sinceEpochIn(unit int64) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		return c.strict(offset, instantType(), each(arguments, c.integer), func(v []record.Value) (record.Value, error) {
			return sparkInstant(multiplyInts(v[0].Int(), unit))
		})
	}
}

func countingIn(unit int64) builder {
	return sparkTyped("T", bigintType(), func(v []record.Value) (record.Value, error) {
		return intResult(floorDivide(v[0].Int(), unit))
	})
}
