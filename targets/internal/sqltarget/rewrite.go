package sqltarget

import (
	"context"
	"database/sql"
	"strings"
)

// A plan that writes all of a table's rows again empties and alters the table in the batch's transaction. Where DDL
// commits by itself, a crash would then leave it empty. There the rows go into a draft, which is swapped in by one
// statement, and the table that it replaces is dropped once the batch has committed.

// These end the names of a draft and of the table that it has replaced.
const (
	draftEnding    = "_draft"
	replacedEnding = "_replaced"
)

// sibling returns the table under a passing name, with no view.
func (t *Table) sibling(ending string) *Table {
	other := *t
	other.place = t.beside(strings.TrimSuffix(t.Mark, "_key") + ending)
	other.SQL = Qualify(t.dialect, other.place)
	other.View = ""
	return &other
}

// rewrite runs the DDL of a plan that is rewritten.
func (t *Target) rewrite(ctx context.Context, conn *sql.Conn, p *plan) (err error) {
	d := t.dialect
	before := p.stored.layout(d)
	if _, commitsDDL := d.(Locker); !commitsDDL {
		p.indexes, err = d.Rebuild(ctx, conn, before, p.table, p.alteration)
		return err
	}

	table := p.table
	p.table = table.sibling(draftEnding)
	draft := p.table.SQL
	if err := Exec(ctx, conn, "DROP TABLE IF EXISTS "+draft, "CREATE TABLE "+draft+" LIKE "+table.SQL); err != nil {
		return err
	}
	if _, err := d.Rebuild(ctx, conn, before.sibling(draftEnding), p.table, p.alteration); err != nil {
		return err
	}
	if err := t.transact(ctx, conn, Write, func() error { return p.apply(ctx, conn) }); err != nil {
		return err
	}
	p.table = table
	p.inserted = run{}
	p.next.replaced = true
	statements := []string{swap(table, table.sibling(replacedEnding), table.sibling(draftEnding))}
	if table.View != "" {
		statements = append(statements, d.CreateView(table))
	}
	return Exec(ctx, conn, statements...)
}

// swap returns the statement that moves a table aside, and puts another in its place.
func swap(table, aside, other *Table) string {
	return "RENAME TABLE " + table.SQL + " TO " + aside.SQL + ", " + other.SQL + " TO " + table.SQL
}

// swapBack takes back the rewrite of a batch that never committed, however far it got.
func (t *Target) swapBack(ctx context.Context, conn *sql.Conn, table *Table) error {
	draft := table.sibling(draftEnding)
	replaced := table.sibling(replacedEnding)
	o, err := t.dialect.Describe(ctx, conn, replaced.place)
	if err == nil && o.bears(table.Mark) {
		err = Exec(ctx, conn, swap(table, draft, replaced))
	}
	if err != nil {
		return err
	}
	return Exec(ctx, conn, "DROP TABLE IF EXISTS "+draft.SQL)
}

// dropReplaced drops the table that an entry's last batch has replaced, if there is one.
func (t *Target) dropReplaced(ctx context.Context, conn *sql.Conn, e *entry) error {
	if !e.replaced {
		return nil
	}
	return Exec(ctx, conn, "DROP TABLE IF EXISTS "+e.layout(t.dialect).sibling(replacedEnding).SQL)
}
