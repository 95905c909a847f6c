package expr

import (
	"cmp"
	"errors"
	"math/big"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/varve-cdc/varve/record"
)

// A variant exists only inside an expression. Its value is JSON with the members of each object in order, and with its
// numbers as they were written: one with an exponent is a double, and any other is exact. JSON has no dates, timestamps
// or bytes, so those do not become variants.

func variantType() record.Type { return record.Type{Kind: variantKind} }

func sparkVariantFunctions() functionList {
	parse := sparkTyped("t", variantType(), func(v []record.Value) (record.Value, error) { return parseVariant(v[0]) })
	return functionList{
		"parse_json":        {"text", parse},
		"try_parse_json":    {"text", lenient(parse)},
		"variant_get":       {"variant, path [, 'type']", gettingVariant((*compiler).cast)},
		"try_variant_get":   {"variant, path [, 'type']", gettingVariant((*compiler).tryCast)},
		"is_variant_null":   {"variant", (*compiler).isVariantNull},
		"to_variant_object": {"value", (*compiler).toVariantObject},
	}
}

func parseVariant(text record.Value) (record.Value, error) {
	document, err := firstDocument(text)
	if err != nil {
		return nil, unreadable(string(text), "JSON", `{"key": "value"}`)
	}
	if err := checkLevels(document); err != nil {
		return nil, err
	}
	return appendSorted(nil, gjson.ParseBytes(document))
}

// appendSorted writes JSON with its members in order. It fails on an object that has a name twice.
func appendSorted(to []byte, part gjson.Result) (_ []byte, err error) {
	if part.Type != gjson.JSON {
		return append(to, part.Raw...), nil
	}
	var members [][2]gjson.Result
	for key, value := range part.ForEach {
		members = append(members, [2]gjson.Result{key, value})
	}
	slices.SortStableFunc(members, func(a, b [2]gjson.Result) int { return strings.Compare(a[0].Str, b[0].Str) })
	to = append(to, part.Raw[0])
	for i, member := range members {
		if i > 0 {
			to = append(to, ',')
		}
		if name := member[0].Str; part.IsObject() {
			if i > 0 && name == members[i-1][0].Str {
				return nil, problemf("give each member a name of its own", "an object has the member %s twice", quote(name))
			}
			to = append(appendJSONString(to, name), ':')
		}
		if to, err = appendSorted(to, member[1]); err != nil {
			return nil, err
		}
	}
	return append(to, part.Raw[len(part.Raw)-1]), nil
}

// variantNumber returns the type and the value of a number in a variant.
func variantNumber(raw string) (record.Type, record.Value) {
	if t, v, err := numberLiteral(raw); err == nil && !strings.ContainsAny(raw, "eE") {
		for t.Scale > 0 && new(big.Int).Rem(v.Decimal(), big.NewInt(10)).Sign() == 0 {
			v = record.DecimalValue(rescale(v.Decimal(), -1))
			t.Scale--
		}
		return t, v
	}
	return doubleType(), record.FloatValue(gjson.Parse(raw).Num)
}

// appendVariant writes a variant as Spark does.
func appendVariant(to []byte, part gjson.Result) []byte {
	return appendCompact(to, part, func(raw string) string {
		t, v := variantNumber(raw)
		if isFloat(t) {
			return jsonDouble(v.Float(), 64)
		}
		return t.Format(v)
	})
}

// aVariant takes a json column, or a path into one, for a variant.
func (c *compiler) aVariant(n *node) *node {
	n = cmp.Or(n.json, n)
	if kind := n.typ.Kind; kind != variantKind && kind != record.JSON && kind != untypedNull {
		return c.fail(n.offset, problemf("write parse_json("+n.spelled()+")", "a variant is needed here, but this is %s", n.describe()))
	}
	return c.cast(n, variantType())
}

// toVariant returns nil for a type that a cast does not make a variant of.
func (c *compiler) toVariant(from record.Type) converter {
	if from.Kind == record.JSON {
		return parseVariant
	}
	if kind := innermost(from).Kind; kind == structKind || kind == mapKind {
		return nil
	}
	return c.variantOfParts(from)
}

// variantOfParts returns nil for a type that holds what JSON cannot tell from something else.
func (c *compiler) variantOfParts(t record.Type) converter {
	if !c.fitsVariant(t) {
		return nil
	}
	return chained(c.toJSON(0, t, losslessJSON()), parseVariant)
}

func (c *compiler) fitsVariant(t record.Type) bool {
	switch t.Kind {
	case record.Array:
		return c.fitsVariant(*t.Element)
	case mapKind:
		return c.keyType(t).Kind == record.String && c.fitsVariant(c.valueType(t))
	case structKind:
		return !slices.ContainsFunc(c.fieldsOf(t), func(f structField) bool { return !c.fitsVariant(f.typ) })
	default:
		return isExact(t) || isSparkText(t) || t.Kind == record.Boolean || t.Kind == variantKind || t.Kind == untypedNull
	}
}

func (c *compiler) toVariantObject(offset int, arguments []*node) *node {
	n := arguments[0]
	if isAtomic(n.typ) {
		return c.fail(offset, problemf("write CAST(... AS variant)", "%s has no parts", n.describe()))
	}
	return c.converted(n, variantType(), c.variantOfParts(n.typ))
}

// fromVariant converts each scalar as one of its own type would be. ofPart gives those conversions.
func (c *compiler) fromVariant(to record.Type, ofPart func(from, to record.Type) converter) converter {
	isPossible := true
	partReader := func(t record.Type) jsonReader {
		convert := ofPart(variantType(), t)
		isPossible = isPossible && convert != nil
		return func(part gjson.Result) (record.Value, error) {
			v, err := convert(record.Value(part.Raw))
			return slices.Clone(v), err
		}
	}
	var read jsonReader
	switch to.Kind {
	case variantKind:
		return unchanged
	case record.Array:
		read = arrayReader(partReader(*to.Element))
	case structKind:
		read = c.structReader(to, partReader)
	case mapKind:
		isPossible = c.keyType(to).Kind == record.String
		read = mapReader(partReader(c.valueType(to)))
	default:
		read = func(part gjson.Result) (record.Value, error) { return c.scalarOfVariant(part, to) }
	}
	if !isPossible {
		return nil
	}
	return func(v record.Value) (record.Value, error) {
		part := gjson.ParseBytes(v)
		if part.Type == gjson.Null {
			return nil, nil
		}
		converted, err := read(part)
		if errors.Is(err, errMisfit) {
			return nil, problemf("write try_variant_get or try_cast to get NULL instead", "cannot cast %s to %s", quote(string(v)), label(to))
		}
		return converted, err
	}
}

func (c *compiler) scalarOfVariant(part gjson.Result, to record.Type) (record.Value, error) {
	from := stringType()
	v := record.StringValue(part.Str)
	switch {
	case part.Type == gjson.JSON && to.Kind == record.String:
		return appendVariant(nil, part), nil
	case part.Type == gjson.JSON:
		return nil, errMisfit
	case part.Type == gjson.Number:
		from, v = variantNumber(part.Raw)
	case part.IsBool():
		from = boolType()
		v = record.BoolValue(part.Bool())
	}
	convert := c.sparkConversion(from, to)
	if convert == nil {
		return nil, errMisfit
	}
	return convert(v)
}

func variantAt(variant record.Value, steps []jsonStep) (record.Value, error) {
	if part := follow(gjson.ParseBytes(variant), steps); part.Exists() {
		return textResult(part.Raw)
	}
	return nil, nil
}

func gettingVariant(cast func(c *compiler, n *node, to record.Type) *node) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		path := c.text(arguments[1])
		pathOf := prepared(c, path, sparkPath)
		part := c.strict(offset, variantType(), []*node{c.aVariant(arguments[0]), path}, func(v []record.Value) (record.Value, error) {
			steps, err := pathOf(v[1])
			if err != nil {
				return nil, err
			}
			return variantAt(v[0], steps)
		})
		if len(arguments) == 2 {
			return part
		}
		return cast(c, part, c.schemaOf(arguments[2]))
	}
}

// variantPart compiles a step of v:name.other[0].
func (c *compiler) variantPart(offset int, arguments []*node) *node {
	key := arguments[1]
	step := jsonStep{name: string(key.value)}
	if isInteger(key.typ) && key.value != nil {
		step = jsonStep{index: int(key.value.Int()), isIndex: true}
	} else if !isText(key.typ) || key.value == nil {
		return c.fail(key.offset, problemf("write variant_get(variant, path)", "a step into a variant must be a literal"))
	}
	return c.strict(offset, variantType(), []*node{c.aVariant(arguments[0])}, func(v []record.Value) (record.Value, error) {
		return variantAt(v[0], []jsonStep{step})
	})
}

func (c *compiler) isVariantNull(offset int, arguments []*node) *node {
	return c.total(offset, boolType(), each(arguments, c.aVariant), func(v []record.Value) (record.Value, error) {
		return boolResult(string(v[0]) == "null")
	})
}
