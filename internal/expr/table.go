package expr

import (
	"bytes"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/varve-cdc/varve/internal/ident"
)

// function is one entry of the table. build checks the arguments' types and makes the node.
type function struct {
	takes       string
	least, most int // arguments
	build       builder
}

// functions is the table. A new function is a line here and one in docs/expressions.md.
var functions = sync.OnceValue(func() map[string]function {
	const many = math.MaxInt
	text := stringType()
	table := map[string]function{
		"coalesce": {"value, ...", 1, many, (*compiler).coalesce},
		"nullif":   {"value, other", 2, 2, (*compiler).nullif},
		"if":       {"condition, then [, else]", 2, 3, (*compiler).ifThen},
		"greatest": {"value, ...", 1, many, extreme(1)},
		"least":    {"value, ...", 1, many, extreme(-1)},
		"try":      {"value", 1, 1, (*compiler).try},

		"abs":      {"number", 1, 1, (*compiler).abs},
		"round":    {"number [, places]", 1, 2, (*compiler).round},
		"floor":    {"number", 1, 1, whole(false)},
		"ceil":     {"number", 1, 1, whole(true)},
		"sign":     {"number", 1, 1, typed("d", bigintType(), sign)},
		"sqrt":     {"number", 1, 1, ofOne(math.Sqrt)},
		"exp":      {"number", 1, 1, ofOne(math.Exp)},
		"ln":       {"number", 1, 1, ofOne(math.Log)},
		"log10":    {"number", 1, 1, ofOne(math.Log10)},
		"power":    {"number, exponent", 2, 2, realFunction(math.Pow)},
		"add":      {"number, number", 2, 2, operation("+")},
		"subtract": {"number, number", 2, 2, operation("-")},
		"multiply": {"number, number", 2, 2, operation("*")},
		"divide":   {"number, divisor", 2, 2, operation("/")},
		"mod":      {"number, divisor", 2, 2, operation("%")},

		"length":         {"text", 1, 1, (*compiler).length},
		"lower":          {"text", 1, 1, (*compiler).lower},
		"upper":          {"text", 1, 1, (*compiler).upper},
		"trim":           {"text [, characters]", 1, 2, trimming(bytes.Trim)},
		"ltrim":          {"text [, characters]", 1, 2, trimming(bytes.TrimLeft)},
		"rtrim":          {"text [, characters]", 1, 2, trimming(bytes.TrimRight)},
		"substr":         {"text, start [, count]", 2, 3, (*compiler).substring},
		"left":           {"text, count", 2, 2, typed("ti", text, left)},
		"right":          {"text, count", 2, 2, typed("ti", text, right)},
		"lpad":           {"text, length [, filler]", 2, 3, pad(true)},
		"rpad":           {"text, length [, filler]", 2, 3, pad(false)},
		"concat":         {"value, ...", 1, many, concat(false)},
		"concat_ws":      {"separator, value, ...", 2, many, concat(true)},
		"replace":        {"text, old, new", 3, 3, typed("ttt", text, replace)},
		"split_part":     {"text, separator, number", 3, 3, typed("tti", text, splitPart)},
		"strpos":         {"text, part", 2, 2, typed("tt", bigintType(), strpos)},
		"starts_with":    {"text, prefix", 2, 2, (*compiler).startsWith},
		"ends_with":      {"text, suffix", 2, 2, holding(bytes.HasSuffix)},
		"contains":       {"text, part", 2, 2, holding(bytes.Contains)},
		"regexp_like":    {"text, pattern", 2, 2, matching("tt", boolType(), regexpLike)},
		"regexp_extract": {"text, pattern [, group]", 2, 3, matching("tti", text, regexpExtract)},
		"regexp_replace": {"text, pattern, new", 3, 3, matching("ttt", text, regexpReplace)},

		"md5":         {"value", 1, 1, typed("b", text, md5Text)},
		"sha256":      {"value", 1, 1, typed("b", text, sha256Text)},
		"hmac_sha256": {"value, key", 2, 2, typed("bb", text, hmacText)},

		"json_value":   {"json, '$.path'", 2, 2, (*compiler).jsonValue},
		"array_length": {"array", 1, 1, (*compiler).arrayLength},

		"now":               {"", 0, 0, (*compiler).now},
		"date_part":         {"'unit', instant", 2, 2, (*compiler).extract},
		"date_trunc":        {"'unit', instant", 2, 2, (*compiler).dateTrunc},
		"date_add":          {"'unit', count, instant", 3, 3, (*compiler).dateAdd},
		"date_diff":         {"'unit', from, to", 3, 3, (*compiler).dateDiff},
		"timezone":          {"'zone', instant", 2, 2, (*compiler).timezone},
		"strftime":          {"instant, 'format'", 2, 2, (*compiler).strftime},
		"timestamp_seconds": {"number", 1, 1, sinceEpoch(time.Second)},
		"timestamp_millis":  {"number", 1, 1, sinceEpoch(time.Millisecond)},
		"timestamp_micros":  {"number", 1, 1, sinceEpoch(time.Microsecond)},
		"unix_seconds":      {"instant", 1, 1, counting(time.Time.Unix)},
		"unix_millis":       {"instant", 1, 1, counting(time.Time.UnixMilli)},
		"unix_micros":       {"instant", 1, 1, counting(time.Time.UnixMicro)},
	}
	for _, unit := range []string{"year", "month", "day", "hour", "minute", "second"} {
		table[unit] = function{"instant", 1, 1, counting(datePart(unit))}
	}
	for other, name := range map[string]string{
		"substring": "substr", "ceiling": "ceil", "pow": "power", "ifnull": "coalesce", "get_json_object": "json_value",
	} {
		table[other] = table[name]
	}
	return table
})

// call compiles a function. Each has a form that begins with try_, and gives NULL in place of its own errors and
// its arguments'.
func (c *compiler) call(offset int, call *named) *node {
	name, tries := strings.CutPrefix(strings.ToLower(call.Name), "try_")
	if strings.EqualFold(call.Name, "spark") && len(call.Arguments) == 1 {
		return c.sparkForm(call.Arguments[0])
	}
	if c.inSpark() {
		switch {
		case tries:
		case name == "concat" && len(call.Arguments) > 0:
			return c.concatenate(each(call.Arguments, c.expression))
		case slices.Contains([]string{"coalesce", "nullif", "if", "greatest", "least", "lower", "upper", "now"}, name):
			return c.callOwn(offset, call)
		}
		return c.fail(offset, problemf("write it another way", "%s is not supported in Spark's dialect", quote(call.Name)))
	}
	return c.callOwn(offset, call)
}

func (c *compiler) callOwn(offset int, call *named) *node {
	name, tries := strings.CutPrefix(strings.ToLower(call.Name), "try_")
	table := functions()
	f, known := table[name]
	if !known {
		near := ident.Nearest(name, slices.Sorted(maps.Keys(table)), 1)[0]
		return c.fail(offset, problemf("the nearest function is "+near+"("+table[near].takes+")",
			"there is no function %s", quote(call.Name)))
	}
	if count := len(call.Arguments); count < f.least || count > f.most {
		return c.fail(offset, problemf("write "+name+"("+f.takes+")", "wrong number of arguments for %s: %d",
			call.Name, count))
	}
	if !tries && name != "try" {
		return f.build(c, offset, each(call.Arguments, c.expression))
	}
	c.trying++
	defer func() { c.trying-- }()
	return c.try(offset, []*node{f.build(c, offset, each(call.Arguments, c.expression))})
}
