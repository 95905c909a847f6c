package expr

import (
	"math"

	"github.com/varve-cdc/varve/record"
)

// sparkLogicFunctions choose among values, test them and convert them.
func sparkLogicFunctions() functionList {
	list := functionList{
		"coalesce":    {"value, ...", (*compiler).coalesce},
		"nvl ifnull":  {"value, otherwise", (*compiler).coalesce},
		"nvl2":        {"value, then, else", (*compiler).nvl2},
		"nullif":      {"value, other", (*compiler).nullif},
		"nullifzero":  {"number", withZero((*compiler).nullif)},
		"zeroifnull":  {"number", withZero((*compiler).coalesce)},
		"nanvl":       {"number, otherwise", (*compiler).nanvl},
		"if":          {"condition, then, else", (*compiler).ifThen},
		"greatest":    {"value, value, ...", extreme(1)},
		"least":       {"value, value, ...", extreme(-1)},
		"isnull":      {"value", (*compiler).isNull},
		"isnotnull":   {"value", (*compiler).isNotNull},
		"isnan":       {"number", (*compiler).isNaN},
		"equal_null":  {"value, other", (*compiler).equalNull},
		"typeof":      {"value", (*compiler).typeOf},
		"assert_true": {"condition [, message]", (*compiler).assertTrue},
		"raise_error": {"message", (*compiler).raiseError},
	}
	for _, name := range []string{
		"boolean", "tinyint", "smallint", "int", "bigint", "float", "double", "decimal", "string", "binary", "date", "time", "timestamp",
	} {
		t, _ := sparkPlainType(name)
		list[name] = function{"value", casting(t)}
	}
	return list
}

func casting(to record.Type) builder {
	return func(c *compiler, _ int, arguments []*node) *node { return c.cast(arguments[0], to) }
}

func withZero(build builder) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		return build(c, offset, append(arguments, constantInt(offset, 0)))
	}
}

func (c *compiler) isNotNull(offset int, arguments []*node) *node {
	return c.not(c.isNull(offset, arguments))
}

func (c *compiler) nvl2(offset int, arguments []*node) *node {
	return c.branch(offset, []*node{c.isNotNull(offset, arguments[:1])}, arguments[1:])
}

func (c *compiler) isNaN(offset int, arguments []*node) *node {
	return c.total(offset, boolType(), c.coerced("d", arguments), func(v []record.Value) (record.Value, error) {
		return boolResult(v[0] != nil && math.IsNaN(v[0].Float()))
	})
}

func (c *compiler) nanvl(offset int, arguments []*node) *node {
	arguments[1] = c.typedNull(arguments[1], arguments[0].typ)
	if arguments[0].typ.Kind != record.Float || arguments[1].typ.Kind != record.Float {
		arguments = c.coerced("d", arguments)
	}
	return c.shared(arguments[0], func(n *node) *node {
		return c.branch(offset, []*node{c.isNaN(offset, []*node{n})}, []*node{arguments[1], n})
	})
}

func (c *compiler) equalNull(offset int, arguments []*node) *node {
	return c.same(offset, arguments[0], arguments[1])
}

func (c *compiler) typeOf(offset int, arguments []*node) *node {
	return constantString(offset, c.sparkName(arguments[0].typ))
}

// raiseError is never worked out at compile time, since it is written for the rows that reach it.
func (c *compiler) raiseError(offset int, arguments []*node) *node {
	message := c.text(arguments[0])
	return &node{offset: offset, eval: func(row record.Row) (record.Value, error) {
		v, err := message.eval(row)
		if err != nil {
			return nil, err
		}
		return nil, placed(problemf("correct the row, or the expression", "the expression raised %s", quote(string(v))), offset)
	}}
}

func (c *compiler) assertTrue(offset int, arguments []*node) *node {
	arguments = append(arguments, constantString(offset, "the condition is not true"))
	return c.ifThen(offset, []*node{arguments[0], null(offset), c.raiseError(offset, arguments[1:])})
}

// decodeByCase compiles decode(value, search, result, ..., otherwise), in which NULL equals NULL.
func (c *compiler) decodeByCase(offset int, arguments []*node) *node {
	return c.shared(arguments[0], func(subject *node) *node {
		var conditions, results []*node
		rest := arguments[1:]
		for ; len(rest) > 1; rest = rest[2:] {
			conditions = append(conditions, c.same(offset, subject, rest[0]))
			results = append(results, rest[1])
		}
		otherwise := constant(offset, stringType(), nil)
		if len(rest) == 1 {
			otherwise = rest[0]
		}
		return c.branch(offset, conditions, append(results, otherwise))
	})
}
