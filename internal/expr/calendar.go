package expr

import (
	"fmt"
	"strings"
	"time"

	"github.com/varve-cdc/varve/internal/calendar"
	"github.com/varve-cdc/varve/record"
)

func instantType() record.Type { return record.Type{Kind: record.TimestampTZ} }

// instant returns a date, a literal or a path as a timestamp.
func (c *compiler) instant(n *node) *node {
	if isTimestamp(n.typ) || isNanos(n.typ) {
		return n
	}
	return c.cast(c.expect(c.adapt(n, instantType()), isInstant, instantType(), "a date or timestamp"),
		record.Type{Kind: record.Timestamp})
}

// ofInstants makes a node over finite timestamps, as they are in UTC.
func (c *compiler) ofInstants(
	offset int, gives record.Type, arguments []*node, apply func(at []time.Time) record.Value,
) *node {
	instants := make([]time.Time, len(arguments))
	operands := each(arguments, c.instant)
	return c.strict(offset, gives, operands, func(v []record.Value) (record.Value, error) {
		for i := range v {
			if isNanos(operands[i].typ) {
				instants[i] = time.Unix(0, v[i].Int()).UTC()
			} else if instants[i] = time.UnixMicro(v[i].Int()).UTC(); !isFiniteDate(dayOf(v[i].Int())) {
				return nil, problemf("write try(...) to get NULL instead", "the instant is infinite")
			}
		}
		return apply(instants), nil
	})
}

func datePart(unit string) func(time.Time) int64 {
	part := map[string]func(time.Time) int{
		"year": time.Time.Year, "day": time.Time.Day, "hour": time.Time.Hour, "minute": time.Time.Minute,
		"second": time.Time.Second, "doy": time.Time.YearDay,
		"quarter": func(t time.Time) int { return (int(t.Month()) + 2) / 3 },
		"month":   func(t time.Time) int { return int(t.Month()) },
		"dow":     func(t time.Time) int { return int(t.Weekday()) },
		"isodow":  func(t time.Time) int { return (int(t.Weekday())+6)%7 + 1 },
		"week": func(t time.Time) int {
			_, week := t.ISOWeek()
			return week
		},
	}[unit]
	if part == nil {
		return map[string]func(time.Time) int64{"epoch": time.Time.Unix}[unit]
	}
	return func(t time.Time) int64 { return int64(part(t)) }
}

func counting(count func(time.Time) int64) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		return c.ofInstants(offset, bigintType(), arguments, func(at []time.Time) record.Value {
			return record.IntValue(count(at[0]))
		})
	}
}

func unitOf(n *node) string { return strings.ToLower(string(n.value)) }

func (c *compiler) badUnit(n *node, more string) *node {
	return c.fail(n.offset, problemf("write one of 'year', 'quarter', 'month', 'week', 'day', 'hour', 'minute', 'second'"+
		more, "this is not a unit, in single quotes"))
}

func (c *compiler) extract(offset int, arguments []*node) *node {
	part := datePart(unitOf(arguments[0]))
	if part == nil {
		return c.badUnit(arguments[0], ", 'dow', 'isodow', 'doy', 'epoch'")
	}
	return counting(part)(c, offset, arguments[1:])
}

// spanOf returns the length of a unit, or nothing.
func spanOf(n *node) interval {
	if unitOf(n) == "quarter" {
		return interval{months: 3}
	}
	return intervalUnit(unitOf(n))
}

func (c *compiler) dateTrunc(offset int, arguments []*node) *node {
	unit := spanOf(arguments[0])
	n := c.instant(arguments[1])
	if unit == (interval{}) {
		return c.badUnit(arguments[0], "")
	}
	return c.ofInstants(offset, inMicros(n.typ), []*node{n}, func(at []time.Time) record.Value {
		return record.IntValue(unit.startOf(at[0]))
	})
}

// startOf returns the timestamp at which the unit that holds an instant begins.
func (i interval) startOf(at time.Time) int64 {
	const monday = 4 * microsPerDay // the first after 1970-01-01
	if months := time.Month(i.months); months > 0 {
		return time.Date(at.Year(), at.Month()-(at.Month()-1)%months, 1, 0, 0, 0, 0, time.UTC).UnixMicro()
	}
	return monday + floorTo(at.UnixMicro()-monday, i.micros)
}

// dateDiff counts whole units.
func (c *compiler) dateDiff(offset int, arguments []*node) *node {
	unit := spanOf(arguments[0])
	if unit == (interval{}) {
		return c.badUnit(arguments[0], "")
	}
	return c.ofInstants(offset, bigintType(), arguments[1:], func(at []time.Time) record.Value {
		from := at[0]
		to := at[1]
		direction := int64(1)
		if to.Before(from) {
			from, to, direction = to, from, -1
		}
		to = to.Add(-time.Duration(from.Nanosecond() % 1000))
		if unit.months == 0 { // as if from were a whole microsecond
			return record.IntValue(direction * (to.UnixMicro() - from.UnixMicro()) / unit.micros)
		}
		months := monthsApart(from, to)
		if (interval{months: months}).after(from.UnixMicro()) > to.UnixMicro() {
			months--
		}
		return record.IntValue(direction * months / unit.months)
	})
}

func (c *compiler) dateAdd(offset int, arguments []*node) *node {
	unit := spanOf(arguments[0])
	n := c.instant(arguments[2])
	if unit == (interval{}) {
		return c.badUnit(arguments[0], "")
	}
	if isNanos(n.typ) {
		return c.keepingNanos(n, func(micros *node) *node {
			return c.dateAdd(offset, []*node{arguments[0], arguments[1], micros})
		})
	}
	return c.strict(offset, n.typ, []*node{c.integer(arguments[1]), n}, func(v []record.Value) (record.Value, error) {
		count := v[0].Int()
		most := int64(maxIntervalYears * 12)
		if unit.months == 0 {
			most = maxIntervalYears * 366 * microsPerDay
		}
		most /= unit.months + unit.micros
		if -most <= count && count <= most && isFiniteDate(dayOf(v[1].Int())) {
			return finiteInstant(interval{count * unit.months, count * unit.micros}.after(v[1].Int()), true)
		}
		return nil, beyondCalendar()
	})
}

func finiteInstant(micros int64, ok bool) (record.Value, error) {
	if !ok || !isFiniteDate(dayOf(micros)) {
		return nil, problemf("check the number and its unit", "the result is not between the years -70000 and 70000")
	}
	return record.IntValue(micros), nil
}

// sinceEpoch makes a function that takes a number of some unit since 1970.
func sinceEpoch(unit time.Duration) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		n := arguments[0]
		if n.json != nil {
			n = c.cast(n, decimalType(defaultScale))
		}
		micros := c.cast(c.arithmetic(offset, "*", c.numeric(n),
			constant(offset, bigintType(), record.IntValue(unit.Microseconds()))), bigintType())
		return c.strict(offset, instantType(), []*node{micros}, func(v []record.Value) (record.Value, error) {
			return finiteInstant(v[0].Int(), true)
		})
	}
}

// timezone gives what a zone's clocks show at an instant, or for a timestamp the instant at which they show it.
func (c *compiler) timezone(offset int, arguments []*node) *node {
	zone := zoneNamed(string(arguments[0].value))
	n := c.instant(arguments[1])
	if zone == nil || len(arguments[0].value) == 0 {
		return c.fail(arguments[0].offset, problemf("write it as 'Europe/Paris' or '+01:00'", "this is not a time zone"))
	}
	if isNanos(n.typ) {
		return c.keepingNanos(n, func(micros *node) *node { return c.timezone(offset, []*node{arguments[0], micros}) })
	}
	if n.typ.Kind == record.Timestamp {
		return c.ofInstants(offset, instantType(), []*node{n}, func(at []time.Time) record.Value {
			return record.IntValue(calendar.InZone(at[0], zone).UnixMicro())
		})
	}
	return c.ofInstants(offset, record.Type{Kind: record.Timestamp}, []*node{n}, func(at []time.Time) record.Value {
		_, seconds := at[0].In(zone).Zone()
		return record.IntValue(at[0].Add(time.Duration(seconds) * time.Second).UnixMicro())
	})
}

func (c *compiler) strftime(offset int, arguments []*node) *node {
	layouts := map[byte]string{
		'Y': "2006", 'y': "06", 'm': "01", 'd': "02", 'H': "15", 'M': "04", 'S': "05", 'j': "002", 'a': "Mon",
		'A': "Monday", 'b': "Jan", 'B': "January", '%': "%",
	}
	format := arguments[1].value
	write := func(t time.Time) (text record.Value, ok bool) {
		text = record.Value{}
		for i := 0; i < len(format); i++ {
			if format[i] != '%' {
				text = append(text, format[i])
				continue
			}
			i++
			switch {
			case i < len(format) && format[i] == 'f':
				text = fmt.Appendf(text, "%06d", t.Nanosecond()/1000)
			case i < len(format) && layouts[format[i]] != "":
				text = t.AppendFormat(text, layouts[format[i]])
			default:
				return nil, false
			}
		}
		return text, true
	}
	if _, ok := write(time.Time{}); !ok || !arguments[1].quoted {
		return c.fail(arguments[1].offset,
			problemf("write one such as '%Y-%m-%d %H:%M:%S.%f'; the other fields are %y, %j, %a, %A, %b, %B and %%",
				"this is not a format"))
	}
	return c.ofInstants(offset, stringType(), arguments[:1], func(at []time.Time) record.Value {
		text, _ := write(at[0])
		return text
	})
}
