package mysql

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/mysql/internal/statement"
	"github.com/varve-cdc/varve/record"
)

// A table's columns are followed through the log alone. A statement says which were renamed
// or dropped, and the table map before each change says what they are now. Where a name
// is gone with no statement, as after a table swap, its column counts as dropped.

// ignores reports whether the flow has no use for a column, which is then neither read nor watched.
func (r *run) ignores(name record.Name, o origin, column string) bool {
	return !slices.Contains(o.Keys, column) && o.Lineage.Ignored(name, column, r.selection.Ignores)
}

// spelled returns a column's name as the table has it, since a statement may change its case.
func (o origin) spelled(name string) string {
	for _, c := range o.Columns {
		if strings.EqualFold(c.Name, name) {
			return c.Name
		}
	}
	return name
}

// moves returns what one statement did to a table's columns: each one's new name, or "".
func (o origin) moves(table record.Name, effects []statement.Effect) map[string]string {
	moves := map[string]string{}
	for _, e := range effects {
		from := o.spelled(e.Column)
		// A key's column is kept. The next copy brings another of its name, or another key.
		if e.Kind == statement.MoveColumn && e.Table == table && (e.NewColumn != "" || !slices.Contains(o.Keys, from)) {
			moves[from] = e.NewColumn
		}
	}
	for from, to := range moves {
		holder := o.spelled(to)
		switch _, vacated := moves[holder]; {
		case o.column(holder) == nil || vacated:
		case slices.Contains(o.Keys, holder) && o.column(from) != nil && !slices.Contains(o.Keys, from):
			moves[holder] = "" // The key's column has been dropped, and this one takes its place.
			moves[from] = holder
		default:
			moves[from] = "" // That name is a key's; or this is IF EXISTS, and it did not.
		}
	}
	return moves
}

// moveColumns applies the renames and drops of one statement, which take effect all at once.
func (r *run) moveColumns(ctx context.Context, t *table, effects []statement.Effect) error {
	moves := t.origin.moves(r.server.fold(t.name), effects)
	o := t.origin
	o.Lineage = o.Lineage.After(moves)
	o.Keys = slices.Clone(o.Keys)
	o.Columns = nil
	o.Declared = map[string]statement.Type{}
	for name, declared := range t.origin.Declared {
		if to, moved := moves[name]; !moved || to != "" {
			o.Declared[cmp.Or(to, name)] = declared
		}
	}
	for i, key := range o.Keys {
		if to := moves[key]; to != "" {
			o.Keys[i] = to
		}
	}
	for _, c := range t.origin.Columns {
		if to, moved := moves[c.Name]; moved {
			c.Name = to
		}
		if c.Name != "" && !r.ignores(t.name, o, c.Name) {
			o.Columns = append(o.Columns, c)
		}
	}
	var reason string
	for _, e := range effects {
		switch from := t.origin.spelled(e.Column); {
		case e.Kind != statement.MoveColumn || e.Table != r.server.fold(t.name):
		case slices.Contains(t.origin.Keys, from) && moves[from] == "":
			reason = "a column of its key was dropped"
		case moves[from] != "" && r.ignores(t.name, t.origin, from) && !r.ignores(t.name, o, moves[from]):
			reason = "a column that was left out has another name"
		case t.schema.WholeRows && moves[from] == "":
			reason = txlog.OtherWholeRows
		case r.selection.ByName(t.name):
			reason = fmt.Sprintf("the column %q was renamed or dropped", from)
		}
	}
	if !txlog.SameKey(t.schema, o.schema(t.name)) {
		return r.awaitKey(ctx, t, o)
	}
	t.mapText = nil
	if err := r.describe(t, o); err != nil || reason == "" {
		return err
	}
	return r.copyAgain(ctx, t, reason)
}

// describe gives a table a new origin, and hands that on.
func (r *run) describe(t *table, o origin) error {
	t.setOrigin(o)
	return r.writer.Add(record.Change{Schema: t.schema, Op: record.Describe})
}

// adopt makes these the table's columns. Unless surprise is empty, it is why the rows
// may hold values that the flow has not seen.
func (t *table) adopt(columns []notedColumn) (surprise string) {
	o, moves := t.origin, map[string]string{}
	o.Columns = columns
	for _, old := range t.origin.Columns {
		if name := o.spelled(old.Name); o.column(name) == nil {
			moves[old.Name] = ""
			surprise = fmt.Sprintf("the column %q is gone, and the log does not say where", old.Name)
		} else if now := o.column(name).Type; !parseType(now).SharesColumn(parseType(old.Type)) {
			surprise = fmt.Sprintf("the column %q changed its type from %s to %s", name, old.Type, now)
		} else if name != old.Name {
			moves[old.Name] = name
		}
	}
	if !slices.Equal(columns, t.origin.Columns) {
		o.Lineage = o.Lineage.After(moves)
		t.setOrigin(o)
	}
	return surprise
}
