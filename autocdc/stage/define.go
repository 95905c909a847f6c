package stage

import (
	"fmt"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

const startAfresh = "change it back; or run once with --full-refresh, " +
	"which starts the flow's tables anew and keeps the old ones under other names"

// definition is a table's options, held against one schema of its source.
type definition struct {
	Options
	source *record.Schema

	// keys are places in the source's columns.
	keys []int

	sequence record.Type
	reader   *feedReader

	// ignored are the new columns that on_new_column keeps out.
	ignored []string
}

// table returns the target table. Where the target has it already, the result is the
// stored one with columns appended, renamed or retyped, and a difference that would
// change the meaning of its history is refused.
func (d *definition) table(stored *targetSchema) (targetSchema, error) {
	next := targetSchema{Table: merge.Table{Name: d.Into}, convertible: !d.shared, ofFeed: d.Feed != nil}
	if stored != nil {
		next.Migrations = stored.Migrations
		next.Columns = slices.Clone(stored.Columns)
		next.fields = slices.Clone(stored.fields)
	}
	if d.SCDType != 1 {
		next.Sequence = &d.sequence
		next.Bounds = d.Bounds
		if stored != nil && d.sequence.WidensTo(*stored.Sequence) {
			next.Sequence = stored.Sequence
		}
	}
	if err := d.screenColumns(stored); err != nil {
		return targetSchema{}, err
	}
	if err := d.checkRetain(); err != nil {
		return targetSchema{}, err
	}
	var fed []int
	for i, column := range d.source.Columns {
		if !d.stores(i) {
			continue
		}
		if err := d.checkColumn(stored, i); err != nil {
			return targetSchema{}, fmt.Errorf("column %q of %s %w", column.Name, d.source.Name, err)
		}
		fed = append(fed, next.admit(column, d.source.Field(i)))
	}
	own, err := d.admitMetadata(&next, fed)
	if err != nil {
		return targetSchema{}, err
	}
	next.freeNames(append(fed, own...))
	for _, key := range d.keys {
		next.Keys = append(next.Keys, slices.Index(next.fields, d.source.Field(key)))
	}
	if stored == nil {
		return next, nil
	}
	mayRekey := d.copying && d.takesOtherKey()
	if next.hasOtherKey(stored) && !mayRekey {
		return targetSchema{}, fault.Errorf("%s is stored with the key (%s), and %s now has %w (%s)",
			d.Into, describeKey(stored.Table), d.source.Name, errOtherKey, describeKey(next.Table)).
			Fix(startAfresh)
	}
	if sameSet(next.Keys, stored.Keys) {
		next.Keys = stored.Keys
	}
	return next, nil
}

// takesOtherKey reports whether the table can be given another key by a copy.
func (d *definition) takesOtherKey() bool {
	return d.Feed == nil && !d.shared && !d.OfSteps && !d.source.Unchecked && !d.source.Appends
}

func (d *definition) stores(i int) bool {
	name := d.source.Columns[i].Name
	field := d.source.Field(i)
	return d.Stored.PicksField(name, field) && !d.forgotten.HasColumn(name, field) &&
		!slices.Contains(d.ignored, name) || slices.Contains(d.keys, i)
}

// checkColumn refuses a source column that cannot be stored. Its errors go on from the column's name.
func (d *definition) checkColumn(stored *targetSchema, i int) error {
	column := d.source.Columns[i]
	if slices.Contains(d.Stored.Except, column.Name) {
		return fault.Usage("is part of the key, so it cannot be left out").
			Fix("take it off except_column_list")
	}
	if d.SCDType != 1 && (merge.Table{Sequence: &d.sequence, Bounds: d.Bounds}).IsBound(column.Name) {
		return fault.Usage("has a name that Varve needs for a version's bounds").
			Fix("put it on except_column_list, or give them other names under column_names")
	}
	if stored == nil {
		return nil
	}
	if err := d.checkStillMasked(stored, i); err != nil {
		return err
	}
	if at := slices.Index(stored.fields, d.source.Field(i)); slices.Contains(stored.Keys, at) &&
		!column.Type.SharesColumn(stored.Columns[at].Type) && !d.takesOtherKey() {
		return fault.Errorf("is part of the key and is now %s, and %s stores it as %s",
			column.Type, d.Into, stored.Columns[at].Type).
			Fix(startAfresh)
	}
	return nil
}

func keyNames(table merge.Table) []string {
	names := make([]string, len(table.Keys))
	for i, key := range table.Keys {
		names[i] = table.Columns[key].Name
	}
	return names
}

func describeKey(table merge.Table) string {
	parts := make([]string, len(table.Keys))
	for i, key := range table.Keys {
		parts[i] = table.Columns[key].Name + " " + table.Columns[key].Type.String()
	}
	return strings.Join(parts, ", ")
}
