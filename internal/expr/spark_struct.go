package expr

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/varve-cdc/varve/record"
)

// Structs and maps exist only inside an expression. A struct is a Row of its fields, and a map is an array of structs
// that each have a key and a value. A record.Type has no room for fields, so the compiler keeps each list of them once,
// and the type's Precision is the place of its list. Equal types are then equal as Go's values.

type structField struct {
	name string
	typ  record.Type
}

func sparkStructFunctions() functionList {
	return functionList{
		"struct":       {"value, ...", (*compiler).structOf},
		"named_struct": {"'name', value, ...", (*compiler).namedStruct},
	}
}

func (c *compiler) structType(fields []structField) record.Type {
	place := slices.IndexFunc(c.structs, func(known []structField) bool {
		return slices.EqualFunc(known, fields, func(a, b structField) bool { return a.name == b.name && a.typ.Equal(b.typ) })
	})
	if place < 0 {
		place = len(c.structs)
		c.structs = append(c.structs, fields)
	}
	return record.Type{Kind: structKind, Precision: place}
}

// fieldsOf returns the fields of a struct, or those of a map's entries.
func (c *compiler) fieldsOf(t record.Type) []structField { return c.structs[t.Precision] }

// widerFields is widerType for two structs or two maps. Fields meet by their places, and keep the first names.
func (c *compiler) widerFields(a, b record.Type) (record.Type, bool) {
	fields := slices.Clone(c.fieldsOf(a))
	if len(fields) != len(c.fieldsOf(b)) {
		return a, false
	}
	for i, other := range c.fieldsOf(b) {
		wider, ok := c.widerType(fields[i].typ, other.typ)
		if !ok {
			return a, false
		}
		fields[i].typ = wider
	}
	t := c.structType(fields)
	t.Kind = a.Kind
	return t, true
}

func (c *compiler) structOf(offset int, arguments []*node) *node {
	var fields []structField
	for i, n := range arguments {
		fields = append(fields, structField{name: cmp.Or(n.name, "col"+strconv.Itoa(i+1)), typ: n.typ})
	}
	return c.total(offset, c.structType(fields), arguments, arrayOf)
}

// inPairs splits arguments that alternate.
func (c *compiler) inPairs(offset int, arguments []*node) (firsts, seconds []*node) {
	if len(arguments)%2 != 0 {
		c.fail(offset, problemf("give a value after each name or key", "the number of arguments is odd"))
	}
	for i := 1; i < len(arguments); i += 2 {
		firsts = append(firsts, arguments[i-1])
		seconds = append(seconds, arguments[i])
	}
	return firsts, seconds
}

func (c *compiler) namedStruct(offset int, arguments []*node) *node {
	names, values := c.inPairs(offset, arguments)
	var fields []structField
	for i, name := range names {
		fields = append(fields, structField{name: c.constantText(name, "a field's name"), typ: values[i].typ})
	}
	return c.total(offset, c.structType(fields), values, arrayOf)
}

// sparkPart compiles from[key] and from.key.
func (c *compiler) sparkPart(offset int, from, key *node) *node {
	switch {
	case from.typ.Kind == mapKind:
		return c.mapValue(offset, []*node{from, key})
	case from.typ.Kind == variantKind:
		return c.variantPart(offset, []*node{from, key})
	case from.typ.Kind == structKind, from.typ.Kind == record.Array && from.typ.Element.Kind == structKind && isText(key.typ):
		return c.fieldOf(offset, from, c.constantText(key, "a field's name"))
	default:
		return c.indexed(offset, []*node{from, c.integer(key)}, atIndex)
	}
}

// fieldOf gives a struct's field, or that field of each struct in an array.
func (c *compiler) fieldOf(offset int, from *node, name string) *node {
	fields := c.fieldsOf(innermost(from.typ))
	isIt := func(f structField) bool { return strings.EqualFold(f.name, name) }
	place := slices.IndexFunc(fields, isIt)
	if place < 0 || slices.ContainsFunc(fields[place+1:], isIt) {
		return c.fail(offset, problemf("name one field of "+shorten(c.sparkName(innermost(from.typ))),
			"there is no field %s, or more than one", quote(name)))
	}
	t := fields[place].typ
	pick := fieldAt(place)
	if from.typ.Kind == record.Array {
		t = arrayType(t)
		pick = eachElement(pick)
	}
	n := c.converted(from, t, pick)
	n.name = name
	return n
}

func fieldAt(place int) converter {
	return func(v record.Value) (record.Value, error) { return record.Row(v).At(place), nil }
}
