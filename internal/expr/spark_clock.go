package expr

import (
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/varve-cdc/varve/record"
)

// sparkClockFunctions are those whose result does not follow from the row. UsesClock knows them by this list.
func sparkClockFunctions() functionList {
	return functionList{
		"now current_timestamp": {"", clockAs(instantType())},
		"localtimestamp":        {"", clockAs(localType())},
		"current_date curdate":  {"", clockAs(dateType())},
		"rand random":           {"", drawing(doubleType(), func() record.Value { return record.FloatValue(rand.Float64()) })},
		"randn":                 {"", drawing(doubleType(), func() record.Value { return record.FloatValue(rand.NormFloat64()) })},
		"uuid":                  {"", drawing(stringType(), func() record.Value { return record.StringValue(uuid.NewString()) })},
	}
}

// isVolatile takes a name in lower case.
func isVolatile(name string) bool {
	for names := range sparkClockFunctions() {
		if slices.Contains(strings.Fields(names), name) {
			return true
		}
	}
	return false
}

// isBareClock reports whether a word is one that Spark takes for a call without parentheses.
func isBareClock(word string) bool {
	return strings.EqualFold(word, "current_date") || strings.EqualFold(word, "current_timestamp")
}

// rowClock is read once for each row. Spark reads its clock for each batch, so a flow that runs for months must not
// stay at the instant of its start.
type rowClock struct{ micros int64 }

// tickingBefore returns a node that reads the clock, and then runs another.
func (clock *rowClock) tickingBefore(n *node) *node {
	ticking := *n
	ticking.eval = func(row record.Row) (record.Value, error) {
		clock.micros = time.Now().UnixMicro()
		return n.eval(row)
	}
	return &ticking
}

func clockAs(t record.Type) builder {
	return func(c *compiler, offset int, _ []*node) *node {
		if c.clock == nil {
			c.clock = &rowClock{}
		}
		clock := c.clock
		var out buffer
		now := &node{typ: instantType(), offset: offset,
			eval: func(record.Row) (record.Value, error) { return out.ofInt(clock.micros), nil }}
		return c.cast(now, t)
	}
}

func drawing(t record.Type, draw func() record.Value) builder {
	return func(_ *compiler, offset int, _ []*node) *node {
		return &node{typ: t, offset: offset, eval: func(record.Row) (record.Value, error) { return draw(), nil }}
	}
}
