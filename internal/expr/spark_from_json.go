package expr

import (
	"encoding/base64"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/varve-cdc/varve/internal/expr/internal/datepattern"
	"github.com/varve-cdc/varve/record"
)

// jsonReader makes a value of a part of a document.
type jsonReader func(part gjson.Result) (record.Value, error)

// errMisfit says that a part of a document is not of the type that its schema has.
var errMisfit = errors.New("the JSON does not fit its schema")

// fromJSON is permissive, as Spark is by default: a field that does not fit its type is NULL.
func (c *compiler) fromJSON(offset int, arguments []*node) *node {
	t := c.schemaOf(arguments[1])
	if isAtomic(t) {
		return c.fail(arguments[1].offset, problemf("write it like 'id INT, name STRING' or 'ARRAY<INT>'",
			"the schema must be a struct, an array or a map"))
	}
	read := c.jsonReader(offset, t, c.jsonOptions(arguments[2:], datepattern.CompileForReading))
	return c.strict(offset, t, c.coerced("t", arguments[:1]), func(v []record.Value) (record.Value, error) {
		document, err := sparkDocument(v[0])
		switch {
		case err != nil || strings.TrimSpace(string(v[0])) == "":
			return nil, err
		case t.Kind == structKind && !document.IsObject():
			document = gjson.Parse("{}")
		case t.Kind == record.Array && t.Element.Kind == structKind && document.IsObject():
			document = gjson.Parse("[" + document.Raw + "]")
		}
		return nullOnError(read(document))
	})
}

func (c *compiler) jsonReader(offset int, t record.Type, style jsonStyle) jsonReader {
	var read jsonReader
	switch t.Kind {
	case variantKind:
		return func(part gjson.Result) (record.Value, error) { return parseVariant(record.Value(part.Raw)) }
	case structKind:
		read = c.structReader(t, func(field record.Type) jsonReader { return forgiving(c.jsonReader(offset, field, style)) })
	case record.Array:
		read = arrayReader(c.jsonReader(offset, *t.Element, style))
	case mapKind:
		if c.keyType(t).Kind != record.String {
			c.fail(offset, problemf("write MAP<STRING, ...>", "the keys of JSON are strings"))
		}
		read = mapReader(c.jsonReader(offset, c.valueType(t), style))
	default:
		if isSparkInterval(t) || t.Kind == untypedNull {
			c.fail(offset, problemf("read it as a string", "%s cannot be read from JSON", label(t)))
		}
		pattern := style.patterns[t.Kind]
		read = func(part gjson.Result) (record.Value, error) {
			if pattern != nil && part.Type == gjson.String {
				return patternedOfJSON(pattern, part.Str, t)
			}
			return scalarOfJSON(part, t)
		}
	}
	return func(part gjson.Result) (record.Value, error) {
		if part.Type == gjson.Null {
			return nil, nil
		}
		return read(part)
	}
}

func forgiving(read jsonReader) jsonReader {
	return func(part gjson.Result) (record.Value, error) { return nullOnError(read(part)) }
}

// structReader matches names exactly. Of two members with one name, the last counts.
func (c *compiler) structReader(t record.Type, readerOf func(record.Type) jsonReader) jsonReader {
	fields := c.fieldsOf(t)
	readers := make([]jsonReader, len(fields))
	for i, f := range fields {
		readers[i] = readerOf(f.typ)
	}
	return func(object gjson.Result) (_ record.Value, err error) {
		if !object.IsObject() {
			return nil, errMisfit
		}
		values := make([]record.Value, len(fields))
		for key, member := range object.ForEach {
			place := slices.IndexFunc(fields, func(f structField) bool { return f.name == key.Str })
			if place < 0 {
				continue
			}
			if values[place], err = readers[place](member); err != nil {
				return nil, err
			}
		}
		return arrayOf(values)
	}
}

// eachPart makes an array of what a function gives for each element or member.
func eachPart(parent gjson.Result, read func(key, part gjson.Result) (record.Value, error)) (record.Value, error) {
	var b arrayBuilder
	for key, part := range parent.ForEach {
		v, err := read(key, part)
		if err != nil {
			return nil, err
		}
		b.add(v)
	}
	return b.value()
}

func arrayReader(read jsonReader) jsonReader {
	return func(array gjson.Result) (record.Value, error) {
		if !array.IsArray() {
			return nil, errMisfit
		}
		return eachPart(array, func(_, element gjson.Result) (record.Value, error) { return read(element) })
	}
}

func mapReader(read jsonReader) jsonReader {
	return func(object gjson.Result) (record.Value, error) {
		if !object.IsObject() {
			return nil, errMisfit
		}
		return eachPart(object, func(key, member gjson.Result) (record.Value, error) {
			v, err := read(member)
			return entryOf(record.StringValue(key.Str), v), err
		})
	}
}

// scalarOfJSON is stricter than a cast: a string is no integer, and nor is 1.0.
func scalarOfJSON(part gjson.Result, t record.Type) (record.Value, error) {
	isNumeral := part.Type == gjson.Number
	isString := part.Type == gjson.String
	switch {
	case t.Kind == record.String:
		return plainJSON(part), nil
	case t.Kind == record.Boolean && part.IsBool():
		return boolResult(part.Bool())
	case t.Equal(tinyintType()) && isNumeral && isDigits(part.Raw) && part.Num <= math.MaxUint8:
		return intResult(wrapped(part.Int(), t)) // Spark takes a byte with or without a sign.
	case t.Kind == record.Timestamp && isString && hasZone(part.Str):
		return nil, errMisfit
	case isNumber(t) && isNumeral:
		return fromSparkText(t)(record.Value(part.Raw))
	case isFloat(t) && isString && slices.Contains([]string{"NaN", "+INF", "-INF", "Infinity", "+Infinity", "-Infinity"}, part.Str):
		return sparkFloat(part.Str, t)
	case t.Kind == record.Decimal && isString:
		return parseRounded(strings.ReplaceAll(part.Str, ",", ""), t)
	case t.Kind == record.TimestampTZ && isNumeral:
		return chained(fromSparkText(bigintType()), secondsToInstant(bigintType()))(record.Value(part.Raw))
	case t.Kind == record.Date && isString:
		return dateOfJSON(part.Str)
	case (isInstant(t) || t.Kind == record.Time) && isString:
		return fromSparkText(t)(record.Value(part.Str))
	case t.Kind == record.Binary && isString:
		decoded, err := base64.StdEncoding.DecodeString(part.Str)
		return present(decoded), err
	default:
		return nil, errMisfit
	}
}

// dateOfJSON reads an integer that is no year as the days since 1970, which is how Spark once wrote dates.
func dateOfJSON(text string) (record.Value, error) {
	date, err := sparkDate(trimBlanks(text), dateType())
	if days, notInteger := strconv.ParseInt(text, 10, 32); err != nil && !isUnsupported(err) && notInteger == nil {
		return sparkDay(days)
	}
	return date, err
}

// patternedOfJSON takes a date as it is written, whatever zone follows it.
func patternedOfJSON(pattern *datepattern.Pattern, text string, t record.Type) (record.Value, error) {
	read, ok := pattern.Read(text)
	switch {
	case !ok && t.Kind == record.Date && isDigits(strings.TrimPrefix(text, "-")):
		return nil, unsupportedf("read it as a string, and use try_to_date", "%s does not fit the dateFormat, and is a number", quote(text))
	case !ok, t.Kind == record.Timestamp && read.Zone != "":
		return nil, errMisfit
	default:
		return valueOfReading(read, t)
	}
}
