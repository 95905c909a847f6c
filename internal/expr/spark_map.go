package expr

import (
	"slices"

	"github.com/varve-cdc/varve/record"
)

// The places of the fields of a map's entry.
const (
	keyField = iota
	valueField
)

func sparkMapFunctions() functionList {
	return functionList{
		"map":              {"[key, value, ...]", (*compiler).mapOf},
		"map_from_arrays":  {"keys, values", (*compiler).mapFromArrays},
		"map_from_entries": {"array", (*compiler).mapFromEntries},
		"map_concat":       {"map, ...", (*compiler).mapConcat},
		"str_to_map":       {"text [, between_entries, after_key]", (*compiler).textToMap},
		"map_keys":         {"map", listing(keyField)},
		"map_values":       {"map", listing(valueField)},
		"map_entries":      {"map", (*compiler).mapEntries},
		"map_contains_key": {"map, key", (*compiler).mapContainsKey},
	}
}

func (c *compiler) mapType(key, value record.Type) record.Type {
	t := c.structType([]structField{{name: "key", typ: key}, {name: "value", typ: value}})
	t.Kind = mapKind
	return t
}

func (c *compiler) keyType(t record.Type) record.Type   { return c.fieldsOf(t)[keyField].typ }
func (c *compiler) valueType(t record.Type) record.Type { return c.fieldsOf(t)[valueField].typ }

// aMap returns a node whose type is a map, or fails.
func (c *compiler) aMap(n *node) *node {
	if n.typ.Kind == mapKind {
		return n
	}
	if n.typ.Kind != untypedNull {
		c.fail(n.offset, problemf("make one with map(...), or read JSON with from_json(..., 'MAP<STRING, STRING>')",
			"a map is needed here, but this is %s", n.describe()))
	}
	return constant(n.offset, c.mapType(record.Type{}, record.Type{}), nil)
}

// checkedMap fails on a map that has a key twice, or one that is NULL.
func (c *compiler) checkedMap(offset int, m *node) *node {
	m = c.aMap(m)
	if isFloat(c.keyType(m.typ)) {
		unsignedZero := func(v record.Value) (record.Value, error) { return record.FloatValue(v.Float() + 0), nil }
		m = c.converted(m, m.typ, eachElement(eachField([]converter{unsignedZero, unchanged})))
	}
	compare := c.sparkOrder(offset, c.keyType(m.typ))
	return c.strict(offset, m.typ, []*node{m}, func(v []record.Value) (record.Value, error) {
		var keys []record.Value
		for _, entry := range elementsOf(v[0]) {
			keys = append(keys, record.Row(entry).At(keyField))
		}
		switch {
		case slices.ContainsFunc(keys, isNullValue):
			return nil, problemf("leave such entries out, or give them a key with coalesce", "a map's key is NULL")
		case len(distinct(keys, compare)) < len(keys):
			return nil, problemf("give each entry a key of its own", "a map has a key twice")
		default:
			return v[0], nil
		}
	})
}

func (c *compiler) mapOf(offset int, arguments []*node) *node {
	keys, values := c.inPairs(offset, arguments)
	return c.mapFromArrays(offset, []*node{c.array(offset, keys), c.array(offset, values)})
}

func (c *compiler) mapFromArrays(offset int, arguments []*node) *node {
	arrays := each(arguments, c.anArray)
	t := c.mapType(*arrays[0].typ.Element, *arrays[1].typ.Element)
	return c.checkedMap(offset, c.strict(offset, t, arrays, func(v []record.Value) (record.Value, error) {
		keys := elementsOf(v[0])
		values := elementsOf(v[1])
		if len(keys) != len(values) {
			return nil, problemf("give a value for each key", "there are %d keys and %d values", len(keys), len(values))
		}
		return mapped(keys, func(i int, key record.Value) (record.Value, error) { return entryOf(key, values[i]), nil })
	}))
}

func entryOf(key, value record.Value) record.Value { return record.Value(record.NewRow(key, value)) }

func (c *compiler) mapFromEntries(offset int, arguments []*node) *node {
	array := c.anArray(arguments[0])
	entry := *array.typ.Element
	if entry.Kind != structKind || len(c.fieldsOf(entry)) != 2 {
		return c.fail(offset, problemf("give an array of struct(key, value)", "%s does not hold the entries of a map", array.describe()))
	}
	t := c.mapType(c.keyType(entry), c.valueType(entry))
	return c.checkedMap(offset, c.converted(array, t, func(v record.Value) (record.Value, error) {
		if slices.ContainsFunc(elementsOf(v), isNullValue) {
			return nil, nil
		}
		return v, nil
	}))
}

func (c *compiler) mapConcat(offset int, arguments []*node) *node {
	maps, t := c.unify(each(arguments, c.aMap))
	return c.checkedMap(offset, c.joined(offset, t, maps))
}

// textToMap takes both separators as patterns.
func (c *compiler) textToMap(offset int, arguments []*node) *node {
	usual := []*node{nil, constantString(offset, ","), constantString(offset, ":")}
	arguments = c.coerced("t", append(arguments, usual[len(arguments):]...))
	entries := javaMatching("tt", arrayType(stringType()), split)(c, offset, arguments[:2])
	afterKey := prepared(c, arguments[2], compileJava)
	t := c.mapType(stringType(), stringType())
	return c.checkedMap(offset, c.strict(offset, t, []*node{entries, arguments[2]}, func(v []record.Value) (record.Value, error) {
		re, err := afterKey(v[1])
		if err != nil {
			return nil, err
		}
		return mapped(elementsOf(v[0]), func(_ int, text record.Value) (record.Value, error) {
			parts := append(splitAt(re, text, 2), nil)
			return entryOf(parts[0], parts[1]), nil
		})
	}))
}

func listing(field int) builder {
	return func(c *compiler, _ int, arguments []*node) *node {
		m := c.aMap(arguments[0])
		return c.converted(m, arrayType(c.fieldsOf(m.typ)[field].typ), eachElement(fieldAt(field)))
	}
}

func (c *compiler) mapEntries(_ int, arguments []*node) *node {
	m := c.aMap(arguments[0])
	return c.converted(m, arrayType(c.structType(c.fieldsOf(m.typ))), unchanged)
}

func (c *compiler) mapContainsKey(offset int, arguments []*node) *node {
	keys := listing(keyField)(c, offset, arguments)
	return searching(giving(boolType()), containsElement)(c, offset, []*node{keys, arguments[1]})
}

// mapValue is NULL for a key that the map lacks.
func (c *compiler) mapValue(offset int, arguments []*node) *node {
	m := arguments[0]
	key := arguments[1]
	t := c.keyType(m.typ)
	if wider, ok := c.widerType(t, key.typ); ok && (isNumber(t) && isNumber(key.typ) || t.Kind == untypedNull) {
		t = wider
	}
	compare := c.sparkOrder(offset, t)
	value := c.valueType(m.typ)
	operands := []*node{c.cast(m, c.mapType(t, value)), c.implicit(key, t)}
	return c.strict(offset, value, operands, func(v []record.Value) (record.Value, error) {
		for _, entry := range elementsOf(v[0]) {
			if compare(record.Row(entry).At(keyField), v[1]) == 0 {
				return record.Row(entry).At(valueField), nil
			}
		}
		return nil, nil
	})
}
