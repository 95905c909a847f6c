package expr

import (
	"slices"

	"github.com/varve-cdc/varve/internal/collate"
	"github.com/varve-cdc/varve/record"
)

// align readies two nodes for comparison, and returns them with their order.
func (c *compiler) align(offset int, a, b *node) (left, right *node, order func(x, y record.Value) int) {
	switch {
	case a.json != nil && (b.json != nil || isExact(b.typ)):
		return c.alignPath(a, b)
	case b.json != nil && isExact(a.typ):
		right, left, order = c.alignPath(b, a)
		return left, right, order
	case c.inSpark():
		return c.sparkAlign(offset, a, b)
	case a.json != nil && isFloat(b.typ):
		a = c.cast(a, b.typ)
	case b.json != nil && isFloat(a.typ):
		b = c.cast(b, a.typ)
	}
	a, b = c.adapt(a, b.typ), c.adapt(b, a.typ)
	if b.constant {
		b = restate(b, a.typ)
	} else {
		a = restate(a, b.typ)
	}
	if isExact(a.typ) && isExact(b.typ) {
		return a, b, exactOrder(a.typ, b.typ)
	}
	t, ok := commonType(a.typ, b.typ)
	if !ok {
		return c.fail(offset, mismatch("compare", a, b)), null(offset), t.Compare
	}
	if isNanos(t) {
		return c.comparableNanos(a, t), c.comparableNanos(b, t), t.Compare
	}
	return c.cast(a, t), c.cast(b, t), t.Compare
}

// restate gives a constant the type of what it is compared with, where that
// loses nothing, so that rows need no conversion.
func restate(n *node, t record.Type) *node {
	related := isExact(n.typ) && isExact(t) || isInstant(n.typ) && isInstant(t)
	if !n.constant || n.value == nil || !related {
		return n
	}
	there, err := conversion(n.typ, t)(n.value)
	if err != nil {
		return n
	}
	if back, err := conversion(t, n.typ)(there); err != nil || !back.Equal(n.value) {
		return n
	}
	return constant(n.offset, t, there)
}

func (c *compiler) compare(offset int, operator string, a, b *node) *node {
	if operator == "<=>" {
		return c.same(offset, a, b)
	}
	less := operator == "<" || operator == "<=" || operator == "<>" || operator == "!="
	greater := operator == ">" || operator == ">=" || operator == "<>" || operator == "!="
	equal := operator == "=" || operator == "==" || operator == "<=" || operator == ">="

	need := collate.Equality
	if less != greater {
		need = collate.Order
	}
	a, b = c.collatedOperands(a, b, need)
	left, right, order := c.align(offset, a, b)
	var out buffer
	n := c.strict(a.offset, boolType(), []*node{left, right}, func(v []record.Value) (record.Value, error) {
		sign := order(v[0], v[1])
		return out.ofBool(less && sign < 0 || equal && sign == 0 || greater && sign > 0), nil
	})
	switch {
	case a.json != nil || b.json != nil || less && greater:
	case b.column != nil:
		n.bounds = comparisonBounds(b, left, greater, less)
	default:
		n.bounds = comparisonBounds(a, right, less, greater)
	}
	return n
}

// comparisonBounds bounds a column that may be less or greater than a constant, or else equals it.
func comparisonBounds(column, constant *node, less, greater bool) []bound {
	limit := limitOn(column, constant)
	if limit == nil {
		return nil
	}
	within := bound{column: *column.column}
	if !less {
		within.low = limit
	}
	if !greater {
		within.high = limit
	}
	return []bound{within}
}

// same is equality in which NULL is a value like any other.
func (c *compiler) same(offset int, a, b *node) *node {
	a, b = c.collatedOperands(a, b, collate.Equality)
	left, right, order := c.align(offset, a, b)
	var out buffer
	return c.derived(a.offset, boolType(), []*node{left, right}, func(row record.Row) (record.Value, error) {
		x, err := left.eval(row)
		if err != nil {
			return nil, err
		}
		y, err := right.eval(row)
		if err != nil {
			return nil, err
		}
		if x == nil || y == nil {
			return out.ofBool(x == nil && y == nil), nil
		}
		return out.ofBool(order(x, y) == 0), nil
	})
}

// in is an OR of equalities, in which the constants of the subject's own type
// become one binary search.
func (c *compiler) in(subject *node, items []*node) *node {
	var set []record.Value
	var terms []*node
	subject, items = c.collatedList(subject, items)
	if c.inSpark() && subject.json == nil { // Spark gives the whole list one type.
		all, _ := c.sparkUnify(append([]*node{subject}, items...))
		subject = all[0]
		items = all[1:]
	}
	for _, item := range items {
		if subject.collation != nil || item.collation != nil {
			terms = append(terms, c.compare(item.offset, "=", subject, item))
			continue
		}
		left, right, _ := c.align(item.offset, subject, item)
		if left == subject && right.value != nil && right.typ.Equal(subject.typ) {
			set = append(set, right.value)
		} else {
			terms = append(terms, c.compare(item.offset, "=", subject, item))
		}
	}
	if len(set) == 0 {
		return c.or(terms...)
	}
	order := c.sparkOrder(subject.offset, subject.typ)
	slices.SortFunc(set, order)
	var out buffer
	search := c.strict(subject.offset, boolType(), []*node{subject}, func(v []record.Value) (record.Value, error) {
		_, found := slices.BinarySearchFunc(set, v[0], order)
		return out.ofBool(found), nil
	})
	if subject.column != nil {
		search.bounds = []bound{{column: *subject.column, low: set[0], high: set[len(set)-1]}}
	}
	return c.or(slices.Insert(terms, 0, search)...)
}
