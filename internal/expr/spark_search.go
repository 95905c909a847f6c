package expr

import (
	"slices"

	"github.com/varve-cdc/varve/record"
)

// This file has the functions of arrays that compare elements.

type order = func(x, y record.Value) int

// resultOf returns the type that a function gives for arrays of some type.
type resultOf func(array record.Type) record.Type

func sameArray(array record.Type) record.Type   { return array }
func elementType(array record.Type) record.Type { return *array.Element }

func giving(t record.Type) resultOf { return func(record.Type) record.Type { return t } }

// searching makes a function of an array and a value.
func searching(gives resultOf, apply func(elements []record.Value, isIt func(record.Value) bool) (record.Value, error)) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		array, sought := c.withElement(arguments[0], arguments[1])
		compare := c.sparkOrder(offset, sought.typ)
		return c.strict(offset, gives(arrayType(sought.typ)), []*node{array, sought}, func(v []record.Value) (record.Value, error) {
			return apply(elementsOf(v[0]), func(element record.Value) bool { return compare(element, v[1]) == 0 })
		})
	}
}

// foundOrUnknown is NULL where nothing was found, but a NULL might have been it.
func foundOrUnknown(found bool, elements []record.Value) (record.Value, error) {
	if !found && slices.ContainsFunc(elements, isNullValue) {
		return nil, nil
	}
	return boolResult(found)
}

func containsElement(elements []record.Value, isIt func(record.Value) bool) (record.Value, error) {
	return foundOrUnknown(slices.ContainsFunc(elements, isIt), elements)
}

func positionOfElement(elements []record.Value, isIt func(record.Value) bool) (record.Value, error) {
	return intResult(slices.IndexFunc(elements, isIt) + 1)
}

func removeElement(elements []record.Value, isIt func(record.Value) bool) (record.Value, error) {
	return arrayOf(slices.DeleteFunc(elements, isIt))
}

// orderedKernel gets the elements of one array or two. With one, the second is empty.
type orderedKernel = func(first, second []record.Value, compare order) (record.Value, error)

// ordering makes a function of one array, or of two that get one type.
func ordering(gives resultOf, apply orderedKernel) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		arrays, t := c.unify(each(arguments, c.anArray))
		compare := c.sparkOrder(offset, *t.Element)
		return c.strict(offset, gives(t), arrays, func(v []record.Value) (record.Value, error) {
			if len(v) == 1 {
				return apply(elementsOf(v[0]), nil, compare)
			}
			return apply(elementsOf(v[0]), elementsOf(v[1]), compare)
		})
	}
}

func extremeElement(pick func([]record.Value, order) record.Value) orderedKernel {
	return func(elements, _ []record.Value, compare order) (record.Value, error) {
		if elements = slices.DeleteFunc(elements, isNullValue); len(elements) == 0 {
			return nil, nil
		}
		return pick(elements, compare), nil
	}
}

// distinct keeps the first of the elements that are equal, in their order.
func distinct(elements []record.Value, compare order) []record.Value {
	places := make([]int, len(elements))
	for i := range places {
		places[i] = i
	}
	slices.SortStableFunc(places, func(a, b int) int { return compare(elements[a], elements[b]) })
	places = slices.CompactFunc(places, func(a, b int) bool { return compare(elements[a], elements[b]) == 0 })
	slices.Sort(places)
	kept := make([]record.Value, len(places))
	for i, place := range places {
		kept[i] = elements[place]
	}
	return kept
}

// memberTest returns a quick test of whether a value is among some others.
func memberTest(members []record.Value, compare order) func(record.Value) bool {
	sorted := slices.SortedFunc(slices.Values(members), compare)
	return func(v record.Value) bool {
		_, found := slices.BinarySearchFunc(sorted, v, compare)
		return found
	}
}

func distinctElements(first, second []record.Value, compare order) (record.Value, error) {
	return arrayOf(distinct(slices.Concat(first, second), compare))
}

func commonElements(first, second []record.Value, compare order) (record.Value, error) {
	inSecond := memberTest(second, compare)
	return arrayOf(slices.DeleteFunc(distinct(first, compare), func(v record.Value) bool { return !inSecond(v) }))
}

func elementsExcept(first, second []record.Value, compare order) (record.Value, error) {
	return arrayOf(slices.DeleteFunc(distinct(first, compare), memberTest(second, compare)))
}

func overlap(first, second []record.Value, compare order) (record.Value, error) {
	if len(first) == 0 || len(second) == 0 {
		return boolResult(false)
	}
	inSecond := memberTest(second, compare)
	found := slices.ContainsFunc(first, func(v record.Value) bool { return v != nil && inSecond(v) })
	return foundOrUnknown(found, slices.Concat(first, second))
}

// sortArray takes NULL for the least value.
func (c *compiler) sortArray(offset int, arguments []*node) *node {
	direction := 1
	if len(arguments) == 2 {
		if ascending, ok := c.constantOf(arguments[1], boolType(), "the direction"); ok && !ascending.Bool() {
			direction = -1
		}
	}
	return ordering(sameArray, func(elements, _ []record.Value, compare order) (record.Value, error) {
		slices.SortStableFunc(elements, func(x, y record.Value) int { return direction * compare(x, y) })
		return arrayOf(elements)
	})(c, offset, arguments[:1])
}
