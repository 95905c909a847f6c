package expr

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/varve-cdc/varve/record"
)

func sparkArrayFunctions() functionList {
	return functionList{
		"array":                       {"[value, ...]", (*compiler).array},
		"array_repeat":                {"value, count", (*compiler).arrayRepeat},
		"sequence":                    {"first, last [, step]", (*compiler).sequence},
		"size cardinality array_size": {"array", (*compiler).size},
		"get":                         {"array, index", (*compiler).arrayGet},
		"element_at":                  {"array, number", (*compiler).elementAt},
		"try_element_at":              {"array, number", (*compiler).tryElementAt},
		"slice":                       {"array, start, count", (*compiler).slice},
		"flatten":                     {"array", (*compiler).flatten},
		"arrays_zip":                  {"array, ...", (*compiler).arraysZip},
		"array_join":                  {"array, separator [, null_text]", (*compiler).arrayJoin},
		"array_compact":               {"array", (*compiler).arrayCompact},
		"array_append":                {"array, value", insertingAt(-1)},
		"array_prepend":               {"array, value", insertingAt(1)},
		"array_insert":                {"array, number, value", (*compiler).arrayInsert},
		"array_contains":              {"array, value", searching(giving(boolType()), containsElement)},
		"array_position":              {"array, value", searching(giving(bigintType()), positionOfElement)},
		"array_remove":                {"array, value", searching(sameArray, removeElement)},
		"array_min":                   {"array", ordering(elementType, extremeElement(slices.MinFunc))},
		"array_max":                   {"array", ordering(elementType, extremeElement(slices.MaxFunc))},
		"array_distinct":              {"array", ordering(sameArray, distinctElements)},
		"array_union":                 {"array, array", ordering(sameArray, distinctElements)},
		"array_intersect":             {"array, array", ordering(sameArray, commonElements)},
		"array_except":                {"array, array", ordering(sameArray, elementsExcept)},
		"arrays_overlap":              {"array, array", ordering(giving(boolType()), overlap)},
		"sort_array":                  {"array [, ascending]", (*compiler).sortArray},
	}
}

// mostElements bounds an array that a function makes from a count. Each element takes a byte or more.
const mostElements = longestText

// arrayBuilder copies values into an array, and stops growing once that is too large.
type arrayBuilder struct{ row record.Row }

func (b *arrayBuilder) isFull() bool { return len(b.row) > longestText }

func (b *arrayBuilder) add(v record.Value) {
	if !b.isFull() {
		b.row = b.row.Append(v)
	}
}

func (b *arrayBuilder) value() (record.Value, error) { return bounded(b.row) }

// arrayOf makes an array, or a struct.
func arrayOf(elements []record.Value) (record.Value, error) {
	var b arrayBuilder
	for _, element := range elements {
		b.add(element)
	}
	return b.value()
}

func isNullValue(v record.Value) bool { return v == nil }

// anArray returns a node whose type has an Element, or fails.
func (c *compiler) anArray(n *node) *node {
	if n.typ.Kind == record.Array {
		return n
	}
	if n.typ.Kind != untypedNull {
		fix := "make one with array(...) or split(...)"
		if isText(n.typ) {
			fix = "read JSON with from_json(..., 'ARRAY<STRING>'), or cut text with split(...)"
		}
		c.fail(n.offset, problemf(fix, "an array is needed here, but this is %s", n.describe()))
	}
	return constant(n.offset, arrayType(record.Type{}), nil)
}

func (c *compiler) array(offset int, arguments []*node) *node {
	elements, t := c.unify(arguments)
	return c.total(offset, arrayType(t), elements, arrayOf)
}

func (c *compiler) arrayRepeat(offset int, arguments []*node) *node {
	operands := []*node{arguments[0], c.implicit(arguments[1], intType())}
	return c.total(offset, arrayType(arguments[0].typ), operands, func(v []record.Value) (record.Value, error) {
		if v[1] == nil {
			return nil, nil
		}
		return repeat([]record.Value{record.Value(record.NewRow(v[0])), v[1]})
	})
}

// sequence counts integers, or steps through dates or timestamps by an interval.
func (c *compiler) sequence(offset int, arguments []*node) *node {
	if !isInstant(arguments[0].typ) {
		operands, t := c.unify(each(arguments, c.integer))
		return c.strict(offset, arrayType(t), operands, func(v []record.Value) (record.Value, error) {
			return steps(v, 1, addMultiple, record.IntValue)
		})
	}
	ends, t := c.unify(arguments[:2])
	operands := append(c.coerced("T", ends), arguments[2:]...)
	advance := addMultiple
	encode := record.IntValue
	if t.Kind == record.Date {
		encode = func(micros int64) record.Value { return record.IntValue(dayOf(micros)) }
	}
	if len(arguments) == 3 {
		step := arguments[2].typ
		if !isSparkInterval(step) || t.Kind == record.Date && step.Scale > dayField {
			return c.fail(arguments[2].offset, problemf("write INTERVAL 1 DAY, say", "this cannot be a step between values of %s", t))
		}
		if step.Kind == yearMonthKind {
			advance = func(first, step, count int64) (int64, bool) {
				v, err := afterMonths(first, step*count)
				if err != nil {
					return 0, false
				}
				return v.Int(), true
			}
		}
	}
	return c.strict(offset, arrayType(inMicros(t)), operands, func(v []record.Value) (record.Value, error) {
		return steps(v, microsPerDay, advance, encode)
	})
}

func addMultiple(first, step, count int64) (int64, bool) {
	distance, fits := multiplyInts(step, count)
	sum, ok := addInts(first, distance)
	return sum, fits && ok
}

// steps takes the first value, the last and perhaps the step. Without one it goes towards the last by the usual step.
func steps(
	v []record.Value, usual int64, advance func(first, step, count int64) (int64, bool), encode func(int64) record.Value,
) (record.Value, error) {
	first := v[0].Int()
	last := v[1].Int()
	direction := cmp.Compare(last, first)
	step := optionalInt(v, 2, usual*int64(direction))
	if direction == 0 {
		return arrayOf([]record.Value{encode(first)})
	}
	if cmp.Compare(step, 0) != direction {
		return nil, problemf("give the step the sign of last - first", "the step does not lead from the first value to the last")
	}
	var b arrayBuilder
	for count := int64(0); !b.isFull(); count++ {
		next, ok := advance(first, step, count)
		if !ok || cmp.Compare(next, last) == direction {
			break
		}
		b.add(encode(next))
	}
	return b.value()
}

func (c *compiler) size(offset int, arguments []*node) *node {
	if arguments[0].typ.Kind != mapKind {
		arguments = each(arguments, c.anArray)
	}
	return c.strict(offset, intType(), arguments, func(v []record.Value) (record.Value, error) {
		return intResult(len(elementsOf(v[0])))
	})
}

// indexed makes a node that picks one of an array's elements by an integer.
func (c *compiler) indexed(offset int, arguments []*node, pick func([]record.Value, int64) (record.Value, error)) *node {
	array := c.anArray(arguments[0])
	operands := []*node{array, c.implicit(arguments[1], intType())}
	return c.strict(offset, *array.typ.Element, operands, func(v []record.Value) (record.Value, error) {
		return pick(elementsOf(v[0]), v[1].Int())
	})
}

// atIndex counts from 0.
func atIndex(elements []record.Value, index int64) (record.Value, error) {
	if index < 0 || index >= int64(len(elements)) {
		return nil, problemf("write get(array, index) or try_element_at(array, number) to get NULL instead",
			"the array has %d elements, and so not this one", len(elements))
	}
	return elements[index], nil
}

// placeOf turns a number that counts from 1, or from -1 at the end, into an index.
func placeOf(number int64, length int) (int64, error) {
	switch {
	case number == 0:
		return 0, problemf("count from 1, or from -1 at the end", "there is no element 0")
	case number < 0:
		return int64(length) + number, nil
	default:
		return number - 1, nil
	}
}

func atIndexOrNull(elements []record.Value, index int64) (record.Value, error) {
	return nullOnError(atIndex(elements, index))
}

func (c *compiler) arrayGet(offset int, arguments []*node) *node {
	return c.indexed(offset, arguments, atIndexOrNull)
}

func (c *compiler) elementAt(offset int, arguments []*node) *node {
	return c.numbered(offset, arguments, atIndex)
}

func (c *compiler) tryElementAt(offset int, arguments []*node) *node {
	return c.numbered(offset, arguments, atIndexOrNull)
}

// numbered finds an array's element by its number, or a map's value by its key.
func (c *compiler) numbered(offset int, arguments []*node, pick func([]record.Value, int64) (record.Value, error)) *node {
	if arguments[0].typ.Kind == mapKind {
		return c.mapValue(offset, arguments)
	}
	return c.indexed(offset, arguments, func(elements []record.Value, number int64) (record.Value, error) {
		index, err := placeOf(number, len(elements))
		if err != nil {
			return nil, err
		}
		return pick(elements, index)
	})
}

func (c *compiler) slice(offset int, arguments []*node) *node {
	array := c.anArray(arguments[0])
	operands := append([]*node{array}, c.coerced("i", arguments[1:])...)
	return c.strict(offset, array.typ, operands, func(v []record.Value) (record.Value, error) {
		elements := elementsOf(v[0])
		start, err := placeOf(v[1].Int(), len(elements))
		switch {
		case err != nil:
			return nil, err
		case v[2].Int() < 0:
			return nil, problemf("give a count of 0 or more", "a slice cannot have %d elements", v[2].Int())
		case start < 0 || start >= int64(len(elements)):
			return record.Value{}, nil
		default:
			return arrayOf(elements[start:min(start+v[2].Int(), int64(len(elements)))])
		}
	})
}

func (c *compiler) flatten(offset int, arguments []*node) *node {
	outer := c.anArray(arguments[0])
	inner := c.anArray(constant(outer.offset, *outer.typ.Element, nil))
	return c.strict(offset, inner.typ, []*node{outer}, func(v []record.Value) (record.Value, error) {
		arrays := elementsOf(v[0])
		if slices.ContainsFunc(arrays, isNullValue) {
			return nil, nil
		}
		return present(slices.Concat(arrays...)), nil
	})
}

// zipped returns the first elements of all the arrays, then the second, and so on. The shorter ones give NULLs.
func zipped(arrays []record.Value) [][]record.Value {
	var tuples [][]record.Value
	for i, array := range arrays {
		for j, element := range elementsOf(array) {
			if j == len(tuples) {
				tuples = append(tuples, make([]record.Value, len(arrays)))
			}
			tuples[j][i] = element
		}
	}
	return tuples
}

func (c *compiler) arraysZip(offset int, arguments []*node) *node {
	arrays := each(arguments, c.anArray)
	var fields []structField
	for i, n := range arrays {
		fields = append(fields, structField{name: cmp.Or(n.name, strconv.Itoa(i)), typ: *n.typ.Element})
	}
	return c.strict(offset, arrayType(c.structType(fields)), arrays, func(v []record.Value) (record.Value, error) {
		var b arrayBuilder
		for _, tuple := range zipped(v) {
			b.add(record.Value(record.NewRow(tuple...)))
		}
		return b.value()
	})
}

func (c *compiler) arrayJoin(offset int, arguments []*node) *node {
	operands := append([]*node{c.cast(c.anArray(arguments[0]), arrayType(stringType()))}, c.coerced("t", arguments[1:])...)
	return c.strict(offset, stringType(), operands, func(v []record.Value) (record.Value, error) {
		elements := elementsOf(v[0])
		if len(v) == 3 && len(elements)*len(v[2]) > longestText {
			return nil, tooLong()
		}
		for i, element := range elements {
			if element == nil && len(v) == 3 {
				elements[i] = v[2]
			}
		}
		return joinPresent(elements, v[1])
	})
}

func (c *compiler) arrayCompact(offset int, arguments []*node) *node {
	array := c.anArray(arguments[0])
	return c.strict(offset, array.typ, []*node{array}, func(v []record.Value) (record.Value, error) {
		return arrayOf(slices.DeleteFunc(elementsOf(v[0]), isNullValue))
	})
}

// withElement gives an array and a value one type of element. Spark does not read text as another type for that.
func (c *compiler) withElement(array, element *node) (*node, *node) {
	array = c.anArray(array)
	own := *array.typ.Element
	t, ok := c.widerType(own, element.typ)
	isTyped := own.Kind != untypedNull && element.typ.Kind != untypedNull
	isRounded := own.Kind == record.Float && isInteger(element.typ) || isInteger(own) && element.typ.Kind == record.Float
	if !ok || isRounded || isTyped && isSparkText(own) != isSparkText(element.typ) {
		c.fail(element.offset, problemf("cast it to the type of the elements",
			"%s does not go with %s", element.describe(), array.describe()))
	}
	return c.cast(array, arrayType(t)), c.cast(element, t)
}

func insertingAt(number int64) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		return c.arrayInsert(offset, []*node{arguments[0], constantInt(offset, number), arguments[1]})
	}
}

// arrayInsert fills the way to a place beyond either end with NULLs.
func (c *compiler) arrayInsert(offset int, arguments []*node) *node {
	array, element := c.withElement(arguments[0], arguments[2])
	operands := []*node{array, c.implicit(arguments[1], intType()), element}
	return c.total(offset, arrayType(element.typ), operands, func(v []record.Value) (record.Value, error) {
		if v[0] == nil || v[1] == nil {
			return nil, nil
		}
		elements := elementsOf(v[0])
		index, err := placeOf(v[1].Int(), len(elements)+1)
		if err != nil {
			return nil, err
		}
		if max(index, -index) > mostElements {
			return nil, tooLong()
		}
		before := make([]record.Value, max(-index, 0))
		after := make([]record.Value, max(index-int64(len(elements)), 0))
		return arrayOf(slices.Insert(slices.Concat(before, elements, after), int(max(index, 0)), v[2]))
	})
}
