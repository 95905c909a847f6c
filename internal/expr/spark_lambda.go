package expr

import (
	"cmp"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/record"
)

// sparkLambdaFunctions take a lambda. Only in their calls is x -> one, and not a step into JSON.
func sparkLambdaFunctions() functionList {
	return functionList{
		"transform":        {"array, lambda", (*compiler).transform},
		"filter":           {"array, lambda", (*compiler).filter},
		"exists":           {"array, lambda", quantifier(record.BoolValue(true))},
		"forall":           {"array, lambda", quantifier(record.BoolValue(false))},
		"aggregate reduce": {"array, start, lambda [, finish]", (*compiler).aggregate},
		"zip_with":         {"array, array, lambda", (*compiler).zipWith},
		"array_sort":       {"array [, lambda]", (*compiler).arraySort},
		"map_filter":       {"map, lambda", (*compiler).mapFilter},
		"transform_keys":   {"map, lambda", transformingEntries(keyField)},
		"transform_values": {"map, lambda", transformingEntries(valueField)},
	}
}

func takesLambda(name string) bool { return strings.Contains(functions()[name].spark.takes, "lambda") }

// lambda is compiled once its function has found the types of its parameters.
type lambda struct {
	parameters []string
	body       *expression
	dialect    dialect // It is that of the place where the lambda is written.
}

// variable is a parameter of a lambda, with its value in the call that is running.
type variable struct {
	name  string
	typ   record.Type
	value *record.Value
}

func (a *argument) parameters() []string {
	var names []string
	for _, token := range a.Lambda {
		if !slices.Contains([]string{"(", ",", ")", "->"}, token) {
			names = append(names, nameOf(token))
		}
	}
	return names
}

func (c *compiler) lambdaOf(a *argument) *node {
	return &node{typ: record.Type{Kind: lambdaKind}, offset: a.Pos.Offset,
		lambda: &lambda{parameters: a.parameters(), body: a.Value, dialect: c.dialect}}
}

// variableNamed returns nil for a name that is no parameter of the lambdas around this place.
func (c *compiler) variableNamed(offset int, name string) *node {
	for _, v := range slices.Backward(c.variables) {
		if !strings.EqualFold(v.name, name) {
			continue
		}
		n := &node{typ: v.typ, offset: offset, name: v.name, eval: func(record.Row) (record.Value, error) { return *v.value, nil }}
		if c.inSpark() {
			return n
		}
		return c.exported(n)
	}
	return nil
}

// closure is a compiled lambda.
type closure struct {
	body   *node
	values []record.Value
}

// call gives a value that is good until the next call.
func (f *closure) call(row record.Row, values ...record.Value) (record.Value, error) {
	copy(f.values, values)
	return f.body.eval(row)
}

// closureOf compiles a lambda whose parameters have some types. It may leave out those after the first few.
func (c *compiler) closureOf(n *node, least int, types ...record.Type) *closure {
	if n.lambda == nil || len(n.lambda.parameters) < least || len(n.lambda.parameters) > len(types) {
		example := [...]string{1: "x -> x > 0", 2: "(x, y) -> x + y"}[least]
		return &closure{body: c.fail(n.offset, problemf("write it like "+example, "this is not the lambda that is needed here"))}
	}
	f := &closure{values: make([]record.Value, len(types))}
	outer := c.variables
	for i, name := range n.lambda.parameters {
		c.variables = append(c.variables, variable{name: name, typ: types[i], value: &f.values[i]})
	}
	body := c.inDialect(n.lambda.dialect, func() *node { return c.expression(n.lambda.body) })
	f.body = cmp.Or(body.inner, body)
	c.variables = outer
	return f
}

func (c *compiler) conditionOf(n *node, least int, types ...record.Type) *closure {
	f := c.closureOf(n, least, types...)
	f.body = c.condition(f.body)
	return f
}

// overElements makes a node that is NULL where an array or a map is, and otherwise calls a lambda as it sees fit.
func (c *compiler) overElements(
	t record.Type, array *node, f *closure, apply func(row record.Row, elements []record.Value) (record.Value, error),
) *node {
	return c.derived(array.offset, t, []*node{array, f.body}, func(row record.Row) (record.Value, error) {
		v, err := array.eval(row)
		if v == nil || err != nil {
			return nil, err
		}
		if v, err = apply(row, elementsOf(v)); err != nil {
			return nil, placed(err, array.offset)
		}
		return v, nil
	})
}

// mapped makes an array of what a function gives for each element.
func mapped(elements []record.Value, apply func(i int, element record.Value) (record.Value, error)) (record.Value, error) {
	var b arrayBuilder
	for i := 0; i < len(elements) && !b.isFull(); i++ {
		v, err := apply(i, elements[i])
		if err != nil {
			return nil, err
		}
		b.add(v)
	}
	return b.value()
}

// selected makes an array of the elements for which a condition is true.
func selected(elements []record.Value, holds func(i int, element record.Value) (record.Value, error)) (record.Value, error) {
	var b arrayBuilder
	for i, element := range elements {
		v, err := holds(i, element)
		if err != nil {
			return nil, err
		}
		if v != nil && v.Bool() {
			b.add(element)
		}
	}
	return b.value()
}

// withIndex calls a lambda with an element and its index.
func (f *closure) withIndex(row record.Row) func(int, record.Value) (record.Value, error) {
	return func(i int, element record.Value) (record.Value, error) {
		return f.call(row, element, record.IntValue(int64(i)))
	}
}

// withFields calls a lambda with the fields of a struct, such as the entry of a map.
func (f *closure) withFields(row record.Row) func(int, record.Value) (record.Value, error) {
	return func(_ int, element record.Value) (record.Value, error) { return f.call(row, elementsOf(element)...) }
}

func (c *compiler) transform(_ int, arguments []*node) *node {
	array := c.anArray(arguments[0])
	f := c.closureOf(arguments[1], 1, *array.typ.Element, intType())
	return c.overElements(arrayType(f.body.typ), array, f, func(row record.Row, elements []record.Value) (record.Value, error) {
		return mapped(elements, f.withIndex(row))
	})
}

func (c *compiler) filter(_ int, arguments []*node) *node {
	array := c.anArray(arguments[0])
	f := c.conditionOf(arguments[1], 1, *array.typ.Element, intType())
	return c.overElements(array.typ, array, f, func(row record.Row, elements []record.Value) (record.Value, error) {
		return selected(elements, f.withIndex(row))
	})
}

// quantifier gives decisive as soon as an element does. Failing that, one NULL makes the whole NULL.
func quantifier(decisive record.Value) builder {
	return func(c *compiler, _ int, arguments []*node) *node {
		array := c.anArray(arguments[0])
		f := c.conditionOf(arguments[1], 1, *array.typ.Element)
		return c.overElements(boolType(), array, f, func(row record.Row, elements []record.Value) (record.Value, error) {
			result := record.BoolValue(!decisive.Bool())
			for _, element := range elements {
				v, err := f.call(row, element)
				if err != nil || v.Equal(decisive) {
					return v, err
				}
				if v == nil {
					result = nil
				}
			}
			return result, nil
		})
	}
}

func (c *compiler) aggregate(offset int, arguments []*node) *node {
	array := c.anArray(arguments[0])
	start := arguments[1]
	merge := c.closureOf(arguments[2], 2, start.typ, *array.typ.Element)
	if !merge.body.typ.Equal(start.typ) {
		return c.fail(start.offset, problemf("cast the start or the lambda's result, so that they have one type",
			"the start is %s, but the lambda gives %s", label(start.typ), label(merge.body.typ)))
	}
	finish := func(_ record.Row, total ...record.Value) (record.Value, error) { return total[0], nil }
	operands := []*node{array, start, merge.body}
	t := start.typ
	if len(arguments) == 4 {
		f := c.closureOf(arguments[3], 1, start.typ)
		finish = f.call
		operands = append(operands, f.body)
		t = f.body.typ
	}
	return c.derived(offset, t, operands, func(row record.Row) (record.Value, error) {
		elements, err := array.eval(row)
		if elements == nil || err != nil {
			return nil, err
		}
		total, err := start.eval(row)
		for _, element := range elementsOf(elements) {
			if len(total) > longestText {
				err = placed(tooLong(), offset)
			}
			if err != nil {
				break
			}
			total, err = merge.call(row, slices.Clone(total), element) // The lambda is about to reuse its buffer.
		}
		if err != nil {
			return nil, err
		}
		return finish(row, total)
	})
}

func (c *compiler) zipWith(offset int, arguments []*node) *node {
	arrays := each(arguments[:2], c.anArray)
	f := c.closureOf(arguments[2], 2, *arrays[0].typ.Element, *arrays[1].typ.Element)
	pairs := c.arraysZip(offset, arrays)
	return c.overElements(arrayType(f.body.typ), pairs, f, func(row record.Row, elements []record.Value) (record.Value, error) {
		return mapped(elements, f.withFields(row))
	})
}

// arraySort puts NULLs last, unless a lambda gives the order.
func (c *compiler) arraySort(offset int, arguments []*node) *node {
	if len(arguments) == 1 {
		return ordering(sameArray, func(elements, _ []record.Value, compare order) (record.Value, error) {
			slices.SortStableFunc(elements, func(x, y record.Value) int {
				if x == nil || y == nil {
					return compare(y, x)
				}
				return compare(x, y)
			})
			return arrayOf(elements)
		})(c, offset, arguments)
	}
	array := c.anArray(arguments[0])
	f := c.closureOf(arguments[1], 2, *array.typ.Element, *array.typ.Element)
	f.body = c.integer(f.body)
	return c.overElements(array.typ, array, f, func(row record.Row, elements []record.Value) (record.Value, error) {
		var failure error
		slices.SortStableFunc(elements, func(x, y record.Value) int {
			v, err := f.call(row, x, y)
			if v == nil {
				failure = cmp.Or[error](failure, err, problemf("give a negative number, 0 or a positive one", "the comparison gave NULL"))
				return 0
			}
			return int(v.Int())
		})
		if failure != nil {
			return nil, failure
		}
		return arrayOf(elements)
	})
}

func (c *compiler) mapFilter(_ int, arguments []*node) *node {
	m := c.aMap(arguments[0])
	f := c.conditionOf(arguments[1], 2, c.keyType(m.typ), c.valueType(m.typ))
	return c.overElements(m.typ, m, f, func(row record.Row, entries []record.Value) (record.Value, error) {
		return selected(entries, f.withFields(row))
	})
}

// transformingEntries makes a function that replaces the keys of a map, or its values.
func transformingEntries(field int) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		m := c.aMap(arguments[0])
		types := []record.Type{c.keyType(m.typ), c.valueType(m.typ)}
		f := c.closureOf(arguments[1], 2, types...)
		types[field] = f.body.typ
		t := c.mapType(types[keyField], types[valueField])
		return c.checkedMap(offset, c.overElements(t, m, f, func(row record.Row, entries []record.Value) (record.Value, error) {
			return mapped(entries, func(_ int, entry record.Value) (_ record.Value, err error) {
				fields := elementsOf(entry)
				if fields[field], err = f.call(row, fields...); err != nil {
					return nil, err
				}
				return arrayOf(fields)
			})
		}))
	}
}
