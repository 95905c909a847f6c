package expr

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/varve-cdc/varve/internal/expr/internal/datepattern"
	"github.com/varve-cdc/varve/record"
)

func sparkJSONFunctions() functionList {
	return functionList{
		"from_json":         {"text, 'schema' [, options]", (*compiler).fromJSON},
		"to_json":           {"value [, options]", (*compiler).toJSONFunction},
		"get_json_object":   {"text, path", (*compiler).getJSONObject},
		"json_array_length": {"text", ofJSON(intType(), jsonArrayLength)},
		"json_object_keys":  {"text", ofJSON(arrayType(stringType()), jsonObjectKeys)},
	}
}

// mostJSONLevels bounds the nesting of a document that is read, and so the depth of the recursion.
const mostJSONLevels = 1000

// sparkDocument reads the first value of a text, as Spark does. The result does not exist if that is malformed.
// Spark also takes single quotes, NaN and control characters in strings; a text that may rely on those is refused.
func sparkDocument(text record.Value) (gjson.Result, error) {
	first, err := firstDocument(text)
	if err == nil {
		return gjson.ParseBytes(first), checkLevels(first)
	}
	if malformed, ok := errors.AsType[*json.SyntaxError](err); ok && malformed.Offset > 1 {
		rest := text[malformed.Offset-1:]
		if len(rest) > 0 && (rest[0] == '\'' || rest[0] < ' ') || notANumber.Match(rest) {
			return gjson.Result{}, unsupportedf("write it as standard JSON",
				"%s has single quotes, NaN or a control character, which are not supported in JSON", quote(string(text)))
		}
	}
	return gjson.Result{}, nil
}

// firstDocument takes no notice of what follows the first value of a text.
func firstDocument(text []byte) (first json.RawMessage, err error) {
	err = json.NewDecoder(bytes.NewReader(text)).Decode(&first)
	return first, err
}

var notANumber = regexp.MustCompile(`^\+?(?:NaN|Infinity|INF)`)

// checkLevels takes a document that is valid.
func checkLevels(document []byte) error {
	level := 0
	inString := false
	for i := 0; i < len(document); i++ {
		switch b := document[i]; {
		case b == '\\':
			i++
		case b == '"':
			inString = !inString
		case inString:
		case b == '[' || b == '{':
			level++
		case b == ']' || b == '}':
			level--
		}
		if level > mostJSONLevels {
			return unsupportedf("flatten it", "the JSON is nested more than %d deep", mostJSONLevels)
		}
	}
	return nil
}

func ofJSON(gives record.Type, apply func(document gjson.Result) (record.Value, error)) builder {
	return sparkTyped("t", gives, func(v []record.Value) (record.Value, error) {
		document, err := sparkDocument(v[0])
		if err != nil {
			return nil, err
		}
		return apply(document)
	})
}

func jsonArrayLength(document gjson.Result) (record.Value, error) {
	if !document.IsArray() {
		return nil, nil
	}
	return intResult(document.Get("#").Int())
}

func jsonObjectKeys(document gjson.Result) (record.Value, error) {
	if !document.IsObject() {
		return nil, nil
	}
	var keys arrayBuilder
	for key := range document.ForEach {
		keys.add(record.StringValue(key.Str))
	}
	return keys.value()
}

// jsonStep is a step of a path: a member's name, or else an index.
type jsonStep struct {
	name    string
	index   int
	isIndex bool
}

var sparkPathStep = regexp.MustCompile(`^(?:\.([^.\[]+)|\['([^']*)'\]|\["([^"]*)"\]|\[(\d{1,9})\])`)

func sparkPath(path string) ([]jsonStep, error) {
	var steps []jsonStep
	rest, ok := strings.CutPrefix(path, "$")
	for ok && rest != "" {
		groups := sparkPathStep.FindStringSubmatch(rest)
		if groups == nil || groups[1] == "*" {
			ok = false
			break
		}
		steps = append(steps, jsonStep{name: groups[1] + groups[2] + groups[3], index: field(groups[4]), isIndex: groups[4] != ""})
		rest = rest[len(groups[0]):]
	}
	if !ok {
		return nil, unsupportedf("write it as '$.items[0].name', with no wildcard", "cannot use the path %s", quote(path))
	}
	return steps, nil
}

// follow takes the first of two members that have one name.
func follow(part gjson.Result, steps []jsonStep) gjson.Result {
	for _, step := range steps {
		parent := part
		part = gjson.Result{}
		if step.isIndex {
			part = elementOf(parent, step.index)
			continue
		}
		for key, value := range parent.ForEach {
			if parent.IsObject() && key.Str == step.name {
				part = value
				break
			}
		}
	}
	return part
}

// getJSONObject gives NULL for a member that is null, but the word for such an element.
func (c *compiler) getJSONObject(offset int, arguments []*node) *node {
	arguments = c.coerced("t", arguments)
	pathOf := prepared(c, arguments[1], sparkPath)
	return c.strict(offset, stringType(), arguments, func(v []record.Value) (record.Value, error) {
		steps, err := pathOf(v[1])
		if err != nil {
			return nil, err
		}
		document, err := sparkDocument(v[0])
		part := follow(document, steps)
		isMember := len(steps) > 0 && !steps[len(steps)-1].isIndex
		if err != nil || !part.Exists() || part.Type == gjson.Null && isMember {
			return nil, err
		}
		return plainJSON(part), nil
	})
}

// plainJSON gives a string without its quotes, and anything else as Spark writes it again.
func plainJSON(part gjson.Result) record.Value {
	if part.Type == gjson.String {
		return record.StringValue(part.Str)
	}
	return appendCompact(record.Value{}, part, func(raw string) string {
		if !strings.ContainsAny(raw, ".eE") {
			return raw
		}
		return jsonDouble(gjson.Parse(raw).Num, 64)
	})
}

func jsonDouble(f float64, bits int) string {
	if !isFinite(f) {
		return `"` + javaFloat(f, bits) + `"`
	}
	return javaFloat(f, bits)
}

// appendCompact writes JSON without spaces, and with its numbers respelled.
func appendCompact(to []byte, part gjson.Result, number func(raw string) string) []byte {
	switch part.Type {
	case gjson.String:
		return appendJSONString(to, part.Str)
	case gjson.Number:
		return append(to, number(part.Raw)...)
	case gjson.JSON:
		to = append(to, part.Raw[0])
		start := len(to)
		for key, value := range part.ForEach {
			if len(to) > start {
				to = append(to, ',')
			}
			if part.IsObject() {
				to = append(appendJSONString(to, key.Str), ':')
			}
			to = appendCompact(to, value, number)
		}
		return append(to, part.Raw[len(part.Raw)-1])
	default:
		return append(to, part.Raw...)
	}
}

// appendJSONString escapes only what JSON demands. Package json escapes more, and in other letters than Spark.
func appendJSONString(to []byte, text string) []byte {
	to = append(to, '"')
	for _, r := range text {
		switch short := strings.IndexRune("\"\\\b\f\n\r\t", r); {
		case short >= 0:
			to = append(to, '\\', `"\bfnrt`[short])
		case r < ' ':
			to = fmt.Appendf(to, `\u%04X`, r)
		default:
			to = utf8.AppendRune(to, r)
		}
	}
	return append(to, '"')
}

func (c *compiler) toJSONFunction(offset int, arguments []*node) *node {
	n := arguments[0]
	if n.typ.Kind == record.JSON {
		n = c.cast(n, variantType())
	}
	if isAtomic(n.typ) {
		return c.fail(offset, problemf("put it in a struct(...) or an array(...)", "%s has no parts to write as JSON", n.describe()))
	}
	return c.converted(n, stringType(), c.toJSON(offset, n.typ, c.jsonOptions(arguments[1:], datepattern.Compile)))
}

func (c *compiler) toJSON(offset int, t record.Type, style jsonStyle) converter {
	write := c.jsonPrinter(offset, t, style)
	return func(v record.Value) (record.Value, error) { return write(record.Value{}, v), nil }
}

func quoting(write printer) printer {
	return func(to []byte, v record.Value) []byte { return appendJSONString(to, string(write(nil, v))) }
}

func (c *compiler) jsonPrinter(offset int, t record.Type, style jsonStyle) printer {
	switch {
	case t.Kind == record.Array:
		return listPrinter("[", ",", "]", c.jsonPrinter(offset, *t.Element, style).orNull)
	case t.Kind == mapKind:
		key := c.keyType(t)
		if !isSparkText(key) && !isNumber(key) && key.Kind != record.Boolean && key.Kind != untypedNull {
			c.fail(offset, problemf("cast the keys to string", "%s cannot be a key in JSON", label(key)))
		}
		entry := listPrinter("", ":", "", quoting(c.sparkPrinter(key)), c.jsonPrinter(offset, c.valueType(t), style).orNull)
		return listPrinter("{", ",", "}", entry)
	case t.Kind == structKind:
		return c.objectPrinter(offset, t, style)
	case isFloat(t):
		return func(to []byte, v record.Value) []byte { return append(to, jsonDouble(v.Float(), floatBits(t))...) }
	case t.Kind == record.Decimal && !style.isExact:
		return decimalPrinter(t)
	case isExact(t), t.Kind == record.Boolean, t.Kind == record.JSON, t.Kind == variantKind:
		return c.sparkPrinter(t)
	case style.patterns[inMicros(t).Kind] != nil:
		pattern := style.patterns[inMicros(t).Kind]
		return quoting(func(to []byte, v record.Value) []byte { return pattern.Append(to, timeOf(v, t)) })
	case t.Kind == record.Binary, isInstant(t) && style.isExact:
		return quoting(func(to []byte, v record.Value) []byte { return append(to, t.Format(v)...) })
	case isTimestamp(inMicros(t)):
		layout := "2006-01-02T15:04:05.000"
		if inMicros(t).Kind == record.TimestampTZ {
			layout += "Z"
		}
		return quoting(func(to []byte, v record.Value) []byte { return timeOf(v, t).AppendFormat(to, layout) })
	default:
		return quoting(c.sparkPrinter(t))
	}
}

func (c *compiler) objectPrinter(offset int, t record.Type, style jsonStyle) printer {
	fields := c.fieldsOf(t)
	printers := make([]printer, len(fields))
	for i, f := range fields {
		printers[i] = c.jsonPrinter(offset, f.typ, style).orNull
	}
	return func(to []byte, v record.Value) []byte {
		to = append(to, '{')
		start := len(to)
		for i, value := range elementsOf(v) {
			if value == nil && !style.keepsNulls {
				continue
			}
			if len(to) > start {
				to = append(to, ',')
			}
			to = append(appendJSONString(to, fields[i].name), ':')
			to = printers[i](to, value)
		}
		return append(to, '}')
	}
}
