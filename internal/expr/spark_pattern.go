package expr

import (
	"cmp"

	"github.com/varve-cdc/varve/internal/expr/internal/datepattern"
	"github.com/varve-cdc/varve/record"
)

const usualPattern = "yyyy-MM-dd HH:mm:ss"

// sparkPatternFunctions print and read dates and times.
func sparkPatternFunctions() functionList {
	return functionList{
		"date_format":        {"timestamp, pattern", (*compiler).dateFormat},
		"to_char to_varchar": {"timestamp, pattern", (*compiler).toChar},
		"from_unixtime":      {"seconds [, pattern]", (*compiler).fromUnixTime},
		"to_date":            {"text [, pattern]", reading(dateType())},
		"try_to_date":        {"text [, pattern]", lenient(reading(dateType()))},
		"to_time":            {"text [, pattern]", reading(timeType())},
		"try_to_time":        {"text [, pattern]", lenient(reading(timeType()))},
		"try_to_timestamp":   {"text [, pattern]", lenient(reading(instantType()))},
		"to_timestamp_ntz":   {"text [, pattern]", reading(localType())},
		"unix_timestamp":     {"[text, pattern]", (*compiler).unixTimestamp},
		"to_unix_timestamp":  {"text [, pattern]", (*compiler).unixTimestamp},

		"to_timestamp to_timestamp_ltz": {"text [, pattern]", reading(instantType())},
	}
}

func (c *compiler) datePattern(
	source *node, compile func(string) (*datepattern.Pattern, error),
) func(record.Value) (*datepattern.Pattern, error) {
	return prepared(c, source, func(text string) (*datepattern.Pattern, error) {
		pattern, err := compile(text)
		if err != nil {
			return nil, unsupportedf("write it like '"+usualPattern+"'; docs/functions.md lists the letters",
				"cannot use the pattern %s: %v", quote(text), err)
		}
		return pattern, nil
	})
}

func (c *compiler) dateFormat(offset int, arguments []*node) *node {
	n := arguments[0]
	if n.typ.Kind != record.Time {
		n = c.implicit(n, instantType())
	}
	source := c.text(arguments[1])
	patternOf := c.datePattern(source, datepattern.Compile)
	return c.strict(offset, stringType(), []*node{n, source}, func(v []record.Value) (record.Value, error) {
		pattern, err := patternOf(v[1])
		if err != nil {
			return nil, err
		}
		if n.typ.Kind == record.Time && !pattern.IsOfClock() {
			return nil, problemf("write it like 'HH:mm:ss'", "the pattern %s has fields that a time of day lacks", quote(string(v[1])))
		}
		return pattern.Append(record.Value{}, timeOf(v[0], n.typ)), nil
	})
}

func (c *compiler) toChar(offset int, arguments []*node) *node {
	if t := arguments[0].typ; !isInstant(t) && t.Kind != record.Time {
		return c.fail(offset, problemf("write format_number(...) for a number, and hex(...) or base64(...) for binary",
			"this function is supported only on dates and times, and this is %s", arguments[0].describe()))
	}
	return c.dateFormat(offset, arguments)
}

func (c *compiler) fromUnixTime(offset int, arguments []*node) *node {
	arguments = append(arguments, constantString(offset, usualPattern))
	return c.dateFormat(offset, []*node{c.cast(c.implicit(arguments[0], bigintType()), instantType()), arguments[1]})
}

// reading makes a function that reads text by a pattern. Without one it is a cast.
func reading(t record.Type) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		n := arguments[0]
		switch {
		case isInstant(n.typ), len(arguments) == 1 && isNumber(n.typ) && t.Kind == record.TimestampTZ:
			return c.cast(n, t)
		case len(arguments) == 1:
			return c.cast(c.text(n), t)
		case t.Kind == record.Date:
			return c.cast(c.readByPattern(offset, instantType(), arguments), t)
		default:
			return c.readByPattern(offset, t, arguments)
		}
	}
}

func (c *compiler) readByPattern(offset int, t record.Type, arguments []*node) *node {
	arguments = c.coerced("t", arguments)
	patternOf := c.datePattern(arguments[1], datepattern.CompileForReading)
	return c.strict(offset, t, arguments, func(v []record.Value) (record.Value, error) {
		pattern, err := patternOf(v[1])
		if err != nil {
			return nil, err
		}
		read, ok := pattern.Read(string(v[0]))
		if !ok {
			return nil, problemf("correct the pattern, or write try_to_timestamp(...) to get NULL instead",
				"cannot read %s by the pattern %s", quote(string(v[0])), quote(string(v[1])))
		}
		return valueOfReading(read, t)
	})
}

// valueOfReading applies the zone only for a timestamp that is an instant.
func valueOfReading(read datepattern.Reading, t record.Type) (record.Value, error) {
	zone, err := knownZone(cmp.Or(read.Zone, "UTC"))
	days := floorDivide(read.Wall.Unix(), microsPerDay/microsPerSecond)
	switch {
	case err != nil:
		return nil, err
	case !isFiniteDate(days):
		return nil, beyondVarvesCalendar()
	case t.Kind == record.Date:
		return intResult(days)
	case t.Kind == record.Time:
		return intResult(clockOf(read.Wall))
	case t.Kind == record.Timestamp:
		return intResult(read.Wall.UnixMicro())
	default:
		return sparkInstant(instantIn(read.Wall.UnixMicro(), zone), true)
	}
}

func (c *compiler) unixTimestamp(offset int, arguments []*node) *node {
	if len(arguments) == 0 {
		arguments = []*node{clockAs(instantType())(c, offset, nil)}
	}
	arguments = append(arguments, constantString(offset, usualPattern))
	n := reading(instantType())(c, offset, arguments[:2])
	return c.strict(offset, bigintType(), []*node{n}, func(v []record.Value) (record.Value, error) {
		return intResult(v[0].Int() / microsPerSecond)
	})
}
