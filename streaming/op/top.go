package op

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/varve-cdc/varve/internal/expr"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/keyed"
)

// Top keeps the first rows of each group, in some order. Of two that tie, the one with the lesser ID comes first, or where
// rows have none, the one that came later.
//
// A row is kept under 'R', its group, its place in the order and its ID. Of a stream that only appends, only the first are
// kept. Of one that updates, any may come to be among those.
type Top struct {
	TopOptions
	NoTimers
	NoFlush
	In Traits

	keys, order Keyer
	width       int
}

// ranked is one of a group's first rows, as it is emitted.
type ranked struct {
	id   []byte
	row  record.Row
	time int64
}

// Bind implements Operator.
func (t *Top) Bind(inputs []*Shape) (_ *Shape, err error) {
	in := inputs[0]
	groups, err := NewKeyer("keys", t.Keys, in)
	if err != nil {
		return nil, err
	}
	if t.keys, err = groups.Collated("keys"); err != nil {
		return nil, err
	}
	if t.order, err = NewKeyer("order_by", t.OrderTexts(), in); err != nil {
		return nil, err
	}
	for i, order := range t.order {
		if err := checkOrdered(t.OrderBy[i].Text, order); err != nil {
			return nil, err
		}
	}
	t.width = len(in.Columns)
	out := &Shape{Columns: slices.Clone(in.Columns)}
	if t.Rank != "" {
		if out.Columns, err = AddColumn(out.Columns, record.Column{Name: t.Rank, Type: record.Type{Kind: record.Int}}); err != nil {
			return nil, err
		}
	}
	if t.goesByPlace() {
		out.Keys = t.placeColumns(groups, in)
	} else if t.In.Updating {
		out.Keys = in.Keys
		out.NotNull = in.NotNull
	}
	return out, nil
}

// checkOrdered refuses to order JSON as text for an expression of Spark's, which would know its type.
func checkOrdered(text string, compiled *expr.Expr) error {
	if !compiled.IsUntypedInSpark() {
		return nil
	}
	return fault.Errorf("%s is JSON, and as text 10 would come before 2", expr.Conceal(text)).
		Fix("give it a type, as in CAST(x AS double) or CAST(x AS string)")
}

// OrderTexts returns the expressions of OrderBy.
func (o TopOptions) OrderTexts() (texts []string) {
	for _, order := range o.OrderBy {
		texts = append(texts, order.Text)
	}
	return texts
}

// goesByPlace reports whether a result is identified by its group and its rank, and not as the row that it was.
func (t *Top) goesByPlace() bool { return t.Limit == 1 || t.Rank != "" }

// placeColumns returns those that say so, or nil.
func (t *Top) placeColumns(groups Keyer, in *Shape) (names []string) {
	for _, group := range groups {
		at, isColumn := group.Column()
		if !isColumn {
			return nil
		}
		names = append(names, in.Columns[at].Name)
	}
	if t.Limit > 1 {
		names = append(names, t.Rank)
	}
	return names
}

// Kept implements Keyed.
func (t *Top) Kept() string { return t.keys.Kept() + t.order.Kept() }

// Key implements Keyed.
func (t *Top) Key(to []byte, _ int, it *Item) ([]byte, error) {
	to, _, err := t.keys.Append(to, it.Row)
	return to, err
}

// Process implements Operator.
func (t *Top) Process(c *Context, _ int, it *Item) error {
	prefix := Tagged(nil, 'R', c.Key)
	key, err := t.appendOrder(slices.Clip(prefix), it.Row)
	if err != nil {
		return err
	}
	id := it.ID
	if !t.In.Updating {
		id = keyed.AppendTime(nil, -c.State.Next())
	}
	key = append(key, id...)
	first := c.State.Entries(prefix, keyed.Above(prefix), t.Limit)
	isFull := len(first) == t.Limit
	isBeyond := isFull && bytes.Compare(key, first[t.Limit-1].Key) > 0
	if isBeyond && !t.In.Updating {
		return nil
	}
	var before []ranked
	if !isBeyond {
		before = t.rank(c, first)
	}
	if isFull && !t.In.Updating {
		c.State.Delete(first[t.Limit-1].Key)
	}
	if it.Retract {
		c.State.Delete(key)
	} else {
		c.State.Add(key, append(record.Row{}.AppendInt(it.Time).Append(id), it.Row...))
	}
	if !isBeyond {
		emitDifferences(c, before, t.rank(c, c.State.Entries(prefix, keyed.Above(prefix), t.Limit)))
	}
	return nil
}

// appendOrder appends bytes that sort as a row does.
func (t *Top) appendOrder(to []byte, row record.Row) ([]byte, error) {
	for i, e := range t.order {
		v, err := e.Eval(row)
		if err != nil {
			return nil, err
		}
		if order := t.OrderBy[i]; (v == nil) == order.NullsLast {
			to = append(to, 1)
		} else {
			to = append(to, 0)
		}
		start := len(to)
		to = AppendKey(to, e.Type(), v)
		for at := start; at < len(to) && t.OrderBy[i].Descending; at++ {
			to[at] = ^to[at]
		}
	}
	return to, nil
}

func parseTopEntry(value record.Row) (r ranked) {
	time, value := value.Next()
	id, row := value.Next()
	return ranked{id: id, row: row, time: time.Int()}
}

// rank returns the results for a group's first entries.
func (t *Top) rank(c *Context, entries []keyed.Entry) []ranked {
	results := make([]ranked, len(entries))
	for i, entry := range entries {
		r := parseTopEntry(entry.Value)
		r.row = Padded(nil, r.row, t.width)
		if t.Rank != "" {
			r.row = r.row.AppendInt(int64(i + 1))
		}
		if t.goesByPlace() {
			r.id = binary.BigEndian.AppendUint32(bytes.Clone(c.Key), uint32(i))
		} else {
			r.id = slices.Concat(c.Key, r.id)
		}
		results[i] = r
	}
	return results
}

// emitDifferences takes a group from some results to others.
func emitDifferences(c *Context, before, after []ranked) {
	added := make(map[string]ranked, len(after))
	for _, r := range after {
		added[string(r.id)] = r
	}
	for _, was := range before {
		is, stays := added[string(was.id)]
		delete(added, string(was.id))
		if stays && bytes.Equal(was.row, is.row) && was.time == is.time {
			continue
		}
		c.EmitNew(was.row, was.id, was.time, true)
		if stays {
			c.EmitNew(is.row, is.id, is.time, false)
		}
	}
	for _, r := range after {
		if _, isNew := added[string(r.id)]; isNew {
			c.EmitNew(r.row, r.id, r.time, false)
		}
	}
}

// Revise implements Forgetting.
func (*Top) Revise(c *Context, key, value []byte) []byte {
	if key[0] != 'R' {
		return value
	}
	return c.Scrub.In[0].revised(value, parseTopEntry(value).row, nil)
}

// Awaits implements Forgetting.
func (*Top) Awaits(*Context, []byte) bool { return false }
