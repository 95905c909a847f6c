package expr

import (
	"slices"
	"strings"
)

func (call *named) isSparkForm() bool {
	return strings.EqualFold(call.Name, "spark") && call.First != nil && call.Others == nil && call.First.Alias == ""
}

// variantOf returns an entry's function in the dialect of this place. Its build is nil where there is none.
func (c *compiler) variantOf(e entry) function {
	switch {
	case c.inSpark():
		return e.spark
	case e.varve.build != nil || e.spark.build == nil:
		return e.varve
	default:
		return function{e.spark.takes, func(c *compiler, offset int, arguments []*node) *node {
			return c.asInSpark(offset, e.spark.build, arguments)
		}}
	}
}

// call compiles a function. In Varve's dialect each has a form that begins with try_, and gives NULL in place of its own
// errors and its arguments'. Spark's dialect has only the forms that Spark has.
func (c *compiler) call(offset int, call *named) *node {
	if call.isSparkForm() {
		return c.sparkForm(call.First.Value)
	}
	name := strings.ToLower(call.Name)
	tries := false
	if !c.inSpark() {
		name, tries = strings.CutPrefix(name, "try_")
	}
	f := c.variantOf(functions()[name])
	if f.build == nil {
		return c.fail(offset, c.unknownFunction(call.Name))
	}
	name, written, err := c.inPlainOrder(call, name)
	if err != nil {
		return c.fail(offset, err)
	}
	if f = c.variantOf(functions()[name]); !f.takesCount(len(written)) {
		return c.fail(offset, problemf("write "+name+"("+f.takes+")", "wrong number of arguments for %s: %d", call.Name, len(written)))
	}
	if !tries && name != "try" {
		return f.build(c, offset, each(written, c.argument)).asComputed()
	}
	c.trying++
	defer func() { c.trying-- }()
	return c.try(offset, []*node{f.build(c, offset, each(written, c.argument))})
}

func (c *compiler) argument(a *argument) *node {
	if a.Lambda != nil {
		return c.lambdaOf(a)
	}
	n := c.expression(a.Value)
	if a.Alias != "" {
		aliased := *n
		aliased.name = nameOf(a.Alias)
		aliased.inner = nil
		return &aliased
	}
	return n
}

// inPlainOrder returns the function and the arguments that a call would have if it were written with commas.
func (c *compiler) inPlainOrder(call *named, name string) (string, []*argument, error) {
	var arguments []*argument
	if call.First != nil {
		arguments = append(arguments, call.First)
	}
	var words []string
	for _, other := range call.Others {
		arguments = append(arguments, other.Argument)
		words = append(words, strings.ToUpper(other.Separator))
	}
	hasAlias := slices.ContainsFunc(arguments, func(a *argument) bool { return a.Alias != "" })
	switch shape := strings.Join(words, " "); {
	case hasAlias && name != "struct":
		return "", nil, problemf("leave it out", "%s takes no AS", name)
	case name == "trim" && shape == "FROM" && (call.First != nil || call.Side != ""):
		function := trimmingOf(call.Side)
		if function == "btrim" || !c.inSpark() { // Spark's ltrim and rtrim take the characters first.
			slices.Reverse(arguments)
		}
		return function, arguments, nil
	case call.First == nil && call.Others != nil, call.Side != "":
	case strings.Trim(shape, ", ") == "",
		(name == "substr" || name == "substring") && (shape == "FROM" || shape == "FROM FOR"),
		name == "overlay" && (shape == "PLACING FROM" || shape == "PLACING FROM FOR"),
		name == "position" && shape == "FROM":
		return name, arguments, nil
	}
	return "", nil, problemf("put a comma between each two arguments", "%s is not written this way", name)
}

// trimmingOf returns the function that trims a side.
func trimmingOf(side string) string {
	switch strings.ToUpper(side) {
	case "LEADING":
		return "ltrim"
	case "TRAILING":
		return "rtrim"
	default:
		return "btrim"
	}
}

// equivalents has, for the names that other systems use, the function that means the same in both dialects.
var equivalents = map[string]string{
	"strlen": "length", "iff": "if", "iif": "if", "getdate": "current_timestamp", "sysdate": "current_timestamp",
	"today": "current_date", "array_to_string": "array_join",
	"list_contains": "array_contains", "to_hex": "hex", "from_hex": "unhex", "to_base64": "base64", "from_base64": "unbase64",
	"charindex": "locate", "gen_random_uuid": "uuid", "newid": "uuid", "editdistance": "levenshtein", "is_nan": "isnan",
	"day_of_year": "dayofyear", "week_of_year": "weekofyear", "last_day_of_month": "last_day", "eomonth": "last_day",
	"json_extract_scalar": "get_json_object", "regexp_split_to_array": "split", "replicate": "repeat", "safe_divide": "try_divide",

	// Spark's dialect lacks these functions of Varve's.
	"strpos": "instr", "starts_with": "startswith", "ends_with": "endswith", "array_length": "size", "json_value": "get_json_object",
}

// rewritings has what to write in Spark's dialect for the functions of Varve's that it has under no name.
var rewritings = map[string]string{
	"sha256": "sha2(value, 256)", "strftime": "date_format(timestamp, 'yyyy-MM-dd HH:mm:ss')",
	"timezone": "convert_timezone('UTC', 'zone', timestamp)", "try": "try_cast, try_divide or another try_ function",
	"add": "a + b", "subtract": "a - b", "multiply": "a * b", "divide": "a / b",
}

func (c *compiler) unknownFunction(written string) error {
	name := strings.ToLower(written)
	fix := "docs/functions.md lists the functions"
	if other, ok := equivalents[name]; ok {
		fix = "write " + other + "(" + c.variantOf(functions()[other]).takes + ")"
	} else if rewriting, ok := rewritings[name]; ok {
		fix = "write " + rewriting
	}
	if c.inSpark() {
		return problemf(fix, "there is no function %s among those of Spark's that Varve has", quote(written))
	}
	return problemf(fix, "there is no function %s", quote(written))
}
