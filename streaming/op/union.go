package op

import (
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/ident"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/keyed"
)

// Union gives the rows of two streams, whose columns it matches by name. It keeps no row. It is keyed only so that it can
// number the rows of a side that has no IDs, where the other side has some.
type Union struct {
	JoinOptions
	NoTimers
	NoFlush
	In [2]Traits

	// from has, for each side and each column of the result, its place in that side, or -1.
	from   [2][]int
	values [2][]record.Value
	row    record.Row
}

// Bind implements Operator.
func (u *Union) Bind(inputs []*Shape) (*Shape, error) {
	if err := u.checkSameColumns(inputs[0], inputs[1]); err != nil {
		return nil, err
	}
	out := &Shape{}
	var sides [2][]record.Column
	for side, in := range inputs {
		if in == nil {
			continue
		}
		sides[side] = in.Columns
		for _, column := range in.Columns {
			if err := addUnited(out, column); err != nil {
				return nil, err
			}
		}
	}
	for side, columns := range sides {
		u.values[side] = make([]record.Value, len(columns))
		u.from[side] = nil
		for _, column := range out.Columns {
			u.from[side] = append(u.from[side], placeOf(columns, column.Name))
		}
	}
	return out, nil
}

func placeOf(columns []record.Column, name string) int {
	return slices.IndexFunc(columns, func(c record.Column) bool { return strings.EqualFold(c.Name, name) })
}

func addUnited(out *Shape, column record.Column) error {
	at := placeOf(out.Columns, column.Name)
	switch {
	case column.Name == "":
	case at < 0:
		out.Columns = append(out.Columns, column)
	case column.Valueless:
	case out.Columns[at].Valueless:
		column.Name = out.Columns[at].Name
		out.Columns[at] = column
	case Family(out.Columns[at].Type) != Family(column.Type):
		return fault.Errorf("the column %q is %s on one side, and %s on the other", column.Name, out.Columns[at].Type, column.Type).
			Fix("cast one of them")
	default:
		out.Columns[at].Type = Wider(out.Columns[at].Type, column.Type)
	}
	return nil
}

func (u *Union) checkSameColumns(left, right *Shape) error {
	if !u.SameColumns || left == nil || right == nil {
		return nil
	}
	namesOf := func(shape *Shape) string {
		return strings.Join(slices.DeleteFunc(ident.OfColumns(shape.Columns), func(name string) bool { return name == "" }), ", ")
	}
	if strings.EqualFold(namesOf(left), namesOf(right)) {
		return nil
	}
	return fault.Errorf("one side has the columns (%s), and the other (%s)", namesOf(left), namesOf(right)).
		Fix("list the columns on both sides, or match them by name")
}

// Kept implements Keyed.
func (*Union) Kept() string { return "" }

// Key implements Keyed.
func (*Union) Key(to []byte, _ int, _ *Item) ([]byte, error) { return to, nil }

// Process implements Operator.
func (u *Union) Process(c *Context, side int, it *Item) error {
	it.Row.Split(u.values[side])
	u.row = u.row[:0]
	for _, at := range u.from[side] {
		if at < 0 {
			u.row = u.row.Append(nil)
		} else {
			u.row = u.row.Append(u.values[side][at])
		}
	}
	var id []byte
	if u.In[side].Updating {
		id = append([]byte{byte(side)}, it.ID...)
	} else if u.In[1-side].Updating {
		id = keyed.AppendTime([]byte{byte(side)}, c.State.Next())
	}
	c.EmitNew(u.row, id, it.Time, it.Retract)
	return nil
}

// Revise implements Forgetting. The state has only a count.
func (*Union) Revise(_ *Context, _, value []byte) []byte { return value }

// Awaits implements Forgetting.
func (*Union) Awaits(*Context, []byte) bool { return false }
