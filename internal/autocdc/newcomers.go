package autocdc

import (
	"fmt"
	"slices"

	"github.com/varve-cdc/varve/record"
)

// Policy says what becomes of a column that a table gains.
type Policy uint8

// The policies.
const (
	Include Policy = iota
	Ignore
	Fail
)

// decidesOn reports whether the options say what is to become of a column, or need not.
func (o Options) decidesOn(name string, field record.Field) bool {
	return o.OnNewColumn == Include || o.Stored.Only != nil || !o.Stored.PicksField(name, field) || o.Masks.of(name) != "" || o.Masks.of(field.Name) != ""
}

// screenColumns applies OnNewColumn to those that the table so far, which may be nil, does not have.
func (d *definition) screenColumns(stored *form) error {
	for i, column := range d.source.Columns {
		field := d.source.Field(i)
		if stored == nil || slices.Contains(stored.fields, field) || slices.Contains(d.keys, i) || !d.stores(i) ||
			d.decidesOn(column.Name, field) || !d.storedBefore.PicksField(column.Name, field) {
			continue
		}
		if d.OnNewColumn == Fail {
			return fmt.Errorf("%s has the new column %q, and on_new_column is fail; none of its values is stored"+
				"\n  fix: put it on except_column_list or under mask; or, to store it as it is, run once with on_new_column: include", d.source.Name, column.Name)
		}
		d.ignored = append(d.ignored, column.Name)
	}
	return nil
}

// ignored returns the columns that OnNewColumn keeps out of the table.
func (t *table) ignored() []string {
	if t.latest != nil {
		return t.latest.ignored
	}
	return t.note.Ignored
}

// admitsIgnored reports whether the options now store a column that OnNewColumn has kept out.
func (n note) admitsIgnored(options Options) bool {
	return slices.ContainsFunc(n.Ignored, func(name string) bool {
		return options.Stored.Picks(name) && options.decidesOn(name, record.Field{Name: name})
	})
}
