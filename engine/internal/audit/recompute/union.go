package recompute

import (
	"slices"
	"strings"

	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/steps"
)

func (q Query) union(left Relation, step steps.Join) (Relation, error) {
	right, err := q.Other(step.With)
	if err != nil {
		return left, err
	}
	columns := slices.Clone(left.Columns)
	for _, column := range right.Columns {
		if at := placeByName(columns, column.Name); at < 0 {
			columns = append(columns, column)
		} else if columns[at].Type.WidensTo(column.Type) {
			columns[at].Type = column.Type
		}
	}
	return Relation{Columns: columns, Each: func(yield func(Row) error) error {
		for side, in := range []Relation{left, right} {
			err := inColumns(in, columns).Each(func(row Row) error {
				row.Rank = append([]byte{byte(side)}, row.Rank...)
				return yield(row)
			})
			if err != nil {
				return err
			}
		}
		return nil
	}}, nil
}

func dropped(in Relation, step steps.Drop) Relation {
	return inColumns(in, slices.DeleteFunc(slices.Clone(in.Columns), func(c record.Column) bool { return !step.Keeps(c.Name) }))
}

// inColumns returns a relation with other columns, which are NULL where it has none of that name.
func inColumns(in Relation, columns []record.Column) Relation {
	places := make([]int, len(columns))
	for i, column := range columns {
		places[i] = placeByName(in.Columns, column.Name)
	}
	return Relation{Columns: columns, Each: func(yield func(Row) error) error {
		return in.Each(func(row Row) error {
			var values record.Row
			for _, at := range places {
				if at < 0 {
					values = values.Append(nil)
				} else {
					values = values.Append(row.Values.At(at))
				}
			}
			row.Values = values
			return yield(row)
		})
	}}
}

func placeByName(columns []record.Column, name string) int {
	return slices.IndexFunc(columns, func(c record.Column) bool { return strings.EqualFold(c.Name, name) })
}
