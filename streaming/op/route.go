package op

import (
	"slices"

	"github.com/varve-cdc/varve/internal/share"
	"github.com/varve-cdc/varve/record"
)

// Route gives each row a [share.RouteColumn]. Without Keys and Step, that is made of what identifies the row.
type Route struct {
	// Keys are expressions. Their values route a row as they would if they were its columns.
	Keys []string

	// Step, unless nil, is asked for each row's key instead.
	Step Keyed

	keys  Keyer
	width int
	route []byte
	row   record.Row
}

// Bind implements Operator.
func (r *Route) Bind(inputs []*Shape) (_ *Shape, err error) {
	in := inputs[0]
	switch {
	case r.Step != nil:
		_, err = r.Step.Bind(inputs)
	case r.Keys != nil:
		r.keys, err = NewKeyer("keys", r.Keys, in)
	default:
		r.keys, err = NewKeyer("keys", in.Keys, in)
	}
	if err != nil {
		return nil, err
	}
	r.width = len(in.Columns)
	out := *in
	route := record.Column{Name: share.RouteColumn, Type: record.Type{Kind: record.Binary}}
	out.Columns, err = AddColumn(slices.Clone(in.Columns), route)
	return &out, err
}

// Process implements Operator.
func (r *Route) Process(c *Context, _ int, it *Item) (err error) {
	if r.route, err = r.appendRoute(r.route[:0], it); err != nil {
		return err
	}
	r.row = Padded(r.row[:0], it.Row, r.width).Append(r.route)
	routed := *it
	routed.Row = c.Keep(r.row)
	c.Emit(routed)
	return nil
}

func (r *Route) appendRoute(to []byte, it *Item) ([]byte, error) {
	if r.Step != nil {
		return r.Step.Key(to, 0, it)
	}
	if r.keys == nil {
		return append(to, it.ID...), nil
	}
	for _, key := range r.keys {
		v, err := key.Eval(it.Row)
		if err != nil {
			return to, err
		}
		to = append(to, withUnsignedZero(key.Type(), v)...)
	}
	return to, nil
}
