package expr

import (
	"bytes"
	"math"
	"strings"
	"sync"
	"time"
)

// function is what a name means in one dialect. build checks the arguments' types and makes the node.
type function struct {
	takes string // It names the arguments, with those that may be left out in brackets, and ... for any more.
	build builder
}

// takesCount reports whether the function may have so many arguments.
func (f function) takesCount(count int) bool {
	countIn := func(list string) int {
		return len(strings.FieldsFunc(list, func(r rune) bool { return strings.ContainsRune(", []", r) }))
	}
	named, takesMore := strings.CutSuffix(strings.TrimRight(f.takes, "]"), "...")
	needed, _, _ := strings.Cut(named, "[")
	return count >= countIn(needed) && (takesMore || count <= countIn(named))
}

// entry is a name's function in each dialect. Where Varve's has none, it uses Spark's.
// Where Spark's has none, the name is refused there.
type entry struct{ varve, spark function }

// functionList has functions by their names. A key is a name and its synonyms, with spaces between them.
type functionList map[string]function

// functions is the table. A new function is a line in one of its lists, and one in docs/functions.md.
func functions() map[string]entry {
	built.once.Do(func() { built.table = buildTable() })
	return built.table
}

// built holds the table. sync.OnceValue would be a cycle of initialisation, since functions compile their lambdas.
var built struct {
	once  sync.Once
	table map[string]entry
}

func buildTable() map[string]entry {
	table := map[string]entry{}
	for names, f := range varveFunctions() {
		for name := range strings.FieldsSeq(names) {
			table[name] = entry{varve: f}
		}
	}
	for _, list := range []functionList{
		sparkLogicFunctions(), sparkMathFunctions(), sparkBitFunctions(), sparkTextFunctions(), sparkEncodingFunctions(),
		sparkRegexpFunctions(), sparkHashFunctions(), sparkClockFunctions(), sparkDateFunctions(), sparkPatternFunctions(),
		sparkArrayFunctions(), sparkLambdaFunctions(), sparkMapFunctions(), sparkStructFunctions(), sparkJSONFunctions(),
		sparkVariantFunctions(),
	} {
		for names, f := range list {
			for name := range strings.FieldsSeq(names) {
				table[name] = entry{varve: table[name].varve, spark: f}
			}
		}
	}
	return table
}

func varveFunctions() functionList {
	text := stringType()
	table := functionList{
		"coalesce ifnull": {"value, ...", (*compiler).coalesce},
		"nullif":          {"value, other", (*compiler).nullif},
		"if":              {"condition, then [, else]", (*compiler).ifThen},
		"greatest":        {"value, ...", extreme(1)},
		"least":           {"value, ...", extreme(-1)},
		"try":             {"value", (*compiler).try},

		"abs":          {"number", (*compiler).abs},
		"round":        {"number [, places]", (*compiler).round},
		"floor":        {"number", whole(false)},
		"ceil ceiling": {"number", whole(true)},
		"sign":         {"number", typed("d", bigintType(), sign)},
		"sqrt":         {"number", ofOne(math.Sqrt)},
		"exp":          {"number", ofOne(math.Exp)},
		"ln":           {"number", ofOne(math.Log)},
		"log10":        {"number", ofOne(math.Log10)},
		"power pow":    {"number, exponent", realFunction(math.Pow)},
		"add":          {"number, number", operation("+")},
		"subtract":     {"number, number", operation("-")},
		"multiply":     {"number, number", operation("*")},
		"divide":       {"number, divisor", operation("/")},
		"mod":          {"number, divisor", operation("%")},

		"length":           {"text", (*compiler).length},
		"lower":            {"text", (*compiler).lower},
		"upper":            {"text", (*compiler).upper},
		"trim":             {"text [, characters]", trimming(bytes.Trim)},
		"ltrim":            {"text [, characters]", trimming(bytes.TrimLeft)},
		"rtrim":            {"text [, characters]", trimming(bytes.TrimRight)},
		"substr substring": {"text, start [, count]", (*compiler).substring},
		"left":             {"text, count", typed("ti", text, left)},
		"right":            {"text, count", typed("ti", text, right)},
		"lpad":             {"text, length [, filler]", pad(fillerFirst)},
		"rpad":             {"text, length [, filler]", pad(fillerLast)},
		"concat":           {"value, ...", concat(false)},
		"concat_ws":        {"separator, value, ...", concat(true)},
		"replace":          {"text, old, new", typed("ttt", text, replace)},
		"split_part":       {"text, separator, number", typed("tti", text, splitPart)},
		"strpos":           {"text, part", typed("tt", bigintType(), strpos)},
		"starts_with":      {"text, prefix", (*compiler).startsWith},
		"ends_with":        {"text, suffix", holding(bytes.HasSuffix)},
		"contains":         {"text, part", holding(bytes.Contains)},
		"regexp_like":      {"text, pattern", matching("tt", boolType(), regexpLike)},
		"regexp_extract":   {"text, pattern [, group]", matching("tti", text, regexpExtract)},
		"regexp_replace":   {"text, pattern, new", matching("ttt", text, regexpReplace)},

		"md5":         {"value", typed("b", text, md5Text)},
		"sha256":      {"value", typed("b", text, sha256Text)},
		"hmac_sha256": {"value, key", typed("bb", text, hmacText)},

		"json_value get_json_object": {"json, '$.path'", (*compiler).jsonValue},
		"array_length":               {"array", (*compiler).arrayLength},

		"now current_timestamp": {"", (*compiler).now},
		"current_date":          {"", (*compiler).today},
		"date_part":             {"'unit', instant", (*compiler).extract},
		"date_trunc":            {"'unit', instant", (*compiler).dateTrunc},
		"date_add":              {"'unit', count, instant", (*compiler).dateAdd},
		"date_diff":             {"'unit', from, to", (*compiler).dateDiff},
		"timezone":              {"'zone', instant", (*compiler).timezone},
		"strftime":              {"instant, 'format'", (*compiler).strftime},
		"timestamp_seconds":     {"number", sinceEpoch(time.Second)},
		"timestamp_millis":      {"number", sinceEpoch(time.Millisecond)},
		"timestamp_micros":      {"number", sinceEpoch(time.Microsecond)},
		"unix_seconds":          {"instant", counting(time.Time.Unix)},
		"unix_millis":           {"instant", counting(time.Time.UnixMilli)},
		"unix_micros":           {"instant", counting(time.Time.UnixMicro)},
	}
	for _, unit := range []string{"year", "month", "day", "hour", "minute", "second"} {
		table[unit] = function{"instant", counting(datePart(unit))}
	}
	return table
}
