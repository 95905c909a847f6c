package mysql

import (
	"context"
	"slices"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/record"
)

// A table takes another key with a copy. Its changes are left out from where the log shows that key, and the span
// until the copy is a gap.

// awaitKey gives a table an origin with another key, in a gap.
func (r *run) awaitKey(ctx context.Context, t *table, o origin) error {
	if err := r.copyAgain(ctx, t, txlog.OtherKeyReason); err != nil {
		return err
	}
	o.Dropped = t.origin.Dropped
	o.Gap = t.origin.Gap.WithOtherKey()
	t.mapText = nil
	return r.describe(t, o)
}

// followPrimaryKey takes up the primary key of a table map, where that is no longer the table's key.
// Columns are those of the map that are followed.
func (r *run) followPrimaryKey(ctx context.Context, t *table, primary []string, columns []notedColumn) (bool, error) {
	next := *t
	next.origin.Keys = primary
	lacks := func(key string) bool { return origin{Columns: columns}.column(key) == nil }
	if !t.live || len(t.origin.Keys) == 0 || len(primary) == 0 || r.selection.Keys(t.name) != nil ||
		slices.ContainsFunc(primary, lacks) {
		return false, nil
	}
	next.origin.Primary = true
	next.origin.Unchecked = false
	next.adopt(columns)
	return true, r.awaitKey(ctx, t, next.origin)
}

// keepsKey reports whether a table's key is still one, by its definition.
func (o origin) keepsKey(d *definition) bool {
	switch {
	case o.Primary && !txlog.SameColumns(d.primary, o.Keys), d.chosenKeys && !txlog.SameColumns(d.keys, o.Keys):
		return false
	case slices.ContainsFunc(o.Keys, func(key string) bool { return d.columnIndex(key) < 0 }):
		return false
	default:
		return d.isUnique(o.Keys) || d.unchecked && txlog.SameColumns(d.keys, o.Keys)
	}
}

// canTakeKey reports whether a table's history can go on under the key of a definition. An index must check that.
func (o origin) canTakeKey(d *definition) bool {
	return len(o.Keys) > 0 && len(d.keys) > 0 && !d.unchecked
}

// appendCopyKey appends bytes that are equal for two rows which are one in the table's snapshot.
func (t *table) appendCopyKey(key, row record.Row) record.Row {
	if t.copy.definition == nil {
		return key
	}
	for _, name := range t.copy.definition.keys {
		key = key.Append(row.At(record.ColumnIndex(t.schema.Columns, name)))
	}
	return key
}
