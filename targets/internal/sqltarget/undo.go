package sqltarget

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/record"
)

// ddlIntent is what DDL is about to do to one table. It is all that is needed to undo it,
// however far it got. A widening stays, since a wider column holds the same values.
type ddlIntent struct {
	Namespace string `json:"namespace"`
	Table     string `json:"table"`
	Mark      string `json:"mark"`
	View      string `json:"view,omitempty"`

	Create   bool     `json:"create,omitempty"`
	Add      []string `json:"add,omitempty"`
	RenameTo string   `json:"rename_to,omitempty"`
	Rewrite  bool     `json:"rewrite,omitempty"`

	Renames []columnRename `json:"renames,omitempty"`
}

// columnRename has the column's place in the database, since names alone do not show
// whether two columns have traded theirs.
type columnRename struct {
	Place int    `json:"place"`
	From  string `json:"from"`
	To    string `json:"to"`
}

// reversal returns the clauses that take back what the intent did to a table with these columns.
func (i ddlIntent) reversal(n Naming, columns []string) (clauses []string) {
	for _, r := range i.Renames {
		if r.Place < 0 || r.Place >= len(columns) || columns[r.Place] != r.To {
			return nil // Nothing was altered, and a name that was to be added may be an old column's.
		}
		clauses = append(clauses, "RENAME COLUMN "+n.Quote(r.To)+" TO "+n.Quote(r.From))
	}
	for _, name := range i.Add {
		if slices.Contains(columns, name) {
			clauses = append(clauses, "DROP COLUMN "+n.Quote(name))
		}
	}
	return clauses
}

func intentOn(e *entry) ddlIntent {
	return ddlIntent{Namespace: e.Name.Namespace, Table: e.Name.Table, Mark: e.mark, View: e.view}
}

// undo takes back the DDL of a batch that never committed. What that added holds no rows or values.
func (w *writer) undo(ctx context.Context, conn *sql.Conn, entries []*entry) error {
	if len(w.record.unfinished) == 0 {
		return nil
	}
	for _, i := range w.record.unfinished {
		name := record.Name{Namespace: i.Namespace, Table: i.Table}
		var err error
		if at := slices.IndexFunc(entries, func(e *entry) bool { return e.mark == i.Mark }); at >= 0 {
			err = w.target.restore(ctx, conn, entries[at], i)
		} else if i.Create {
			err = w.target.uncreate(ctx, conn, w.target.dialect.Place(name), i)
		}
		if err != nil {
			return fmt.Errorf("table %s: undoing an unfinished change: %w", name, err)
		}
	}
	w.record.unfinished = nil
	return w.target.transact(ctx, conn, Write, func() error { return w.fence(ctx, conn, w.record) })
}

func (t *Target) uncreate(ctx context.Context, conn *sql.Conn, place record.Name, i ddlIntent) error {
	if o, err := t.dialect.Describe(ctx, conn, place); err != nil || !o.bears(i.Mark) {
		return err
	}
	if err := t.dropView(ctx, conn, record.Name{Namespace: place.Namespace, Table: i.View}); err != nil {
		return err
	}
	return Exec(ctx, conn, "DROP TABLE "+Qualify(t.dialect, place))
}

func (t *Target) dropView(ctx context.Context, conn *sql.Conn, place record.Name) error {
	if place.Table == "" {
		return nil
	}
	if o, err := t.dialect.Describe(ctx, conn, place); err != nil || !o.View {
		return err
	}
	return Exec(ctx, conn, "DROP VIEW "+Qualify(t.dialect, place))
}

// restore gives a committed table its name, columns and view again.
func (t *Target) restore(ctx context.Context, conn *sql.Conn, e *entry, i ddlIntent) error {
	d, table := t.dialect, e.layout(t.dialect)
	if i.Rewrite {
		if err := t.swapBack(ctx, conn, table); err != nil {
			return err
		}
	}
	if i.RenameTo != "" {
		moved := d.Place(record.Name{Namespace: i.Namespace, Table: i.RenameTo})
		o, err := d.Describe(ctx, conn, moved)
		if err == nil && o.bears(e.mark) {
			err = Exec(ctx, conn, d.Rename(moved, table.place))
		}
		if err != nil {
			return err
		}
	}
	o, err := d.Describe(ctx, conn, table.place)
	if err != nil || !o.bears(e.mark) {
		return err
	}
	var statements []string
	if clauses := i.reversal(d, o.Columns); len(clauses) > 0 && !i.Rewrite {
		statements = append(statements, "ALTER TABLE "+table.SQL+" "+strings.Join(clauses, ", "))
	}
	if i.View != "" {
		view, err := d.Describe(ctx, conn, table.beside(i.View))
		if err != nil {
			return err
		}
		if view.View || !view.Exists {
			statements = append(statements, d.CreateView(table))
		}
	}
	return Exec(ctx, conn, statements...)
}
