package sqltarget

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"slices"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/internal/tabledef"
)

// Scrubber is a Dialect that can rid its files of the rows that a table has lost.
type Scrubber interface {
	// Scrub is called outside a transaction. Readers may queue behind it, so it does not wait long for a lock.
	Scrub(ctx context.Context, conn *sql.Conn, t *Table) error
}

// Erase implements merge.Eraser.
func (w *writer) Erase(ctx context.Context, name record.Name, what merge.Erasure) (erased int64, _ error) {
	if w.err != nil {
		return 0, w.err
	}
	t := w.target
	w.err = t.connected(ctx, Write, func(conn *sql.Conn) error {
		var table *Table
		none := func() error { return nil }
		err := w.commit(ctx, conn, w.record, nil, none, func() error {
			e, err := w.erasable(ctx, conn, name)
			if err != nil {
				return err
			}
			table = e.layout(t.dialect)
			erased, err = table.erase(ctx, conn, what)
			if err != nil || erased == 0 || what.EndedBy != nil {
				return err
			}
			e.Revision = "erased:" + rand.Text()
			return t.books.tables.upsert(ctx, conn, e.row())
		})
		scrubber, scrubs := t.dialect.(Scrubber)
		if err != nil || !scrubs || what.EndedBy != nil {
			return err
		}
		t.pins.close()                                           // They would keep the old rows.
		defer hangUp(conn)                                       // It may have changed its settings.
		if err := scrubber.Scrub(ctx, conn, table); err != nil { // not wrapped, or the flow would wait for it for ever
			return fault.Errorf("the rows are erased, and the database's files still hold them: %s", err.Error()).
				Fix("end the transactions that read the table, and run the command again")
		}
		return nil
	})
	if w.err != nil {
		w.err = fmt.Errorf("table %s: %w", name, w.err)
	}
	return erased, w.err
}

func (w *writer) erasable(ctx context.Context, conn *sql.Conn, name record.Name) (*entry, error) {
	t := w.target
	entries, err := t.books.entries(ctx, conn, nil)
	at := slices.IndexFunc(entries, func(e *entry) bool { return e.Name == name })
	switch {
	case err != nil:
		return nil, err
	case at < 0:
		return nil, merge.ErrNoTable
	case entries[at].Flow != "" && entries[at].Flow != w.owner:
		return nil, merge.OwnedBy(entries[at].Flow)
	}
	o, err := t.dialect.Describe(ctx, conn, t.dialect.Place(name))
	if err == nil && !o.bears(entries[at].mark) {
		err = tabledef.Foreign()
	}
	return entries[at], err
}

func (t *Table) erase(ctx context.Context, conn *sql.Conn, what merge.Erasure) (erased int64, err error) {
	p := params{table: t}
	if what.EndedBy != nil {
		end := t.end()
		if !end.compares(what.EndedBy, Ordered) {
			return 0, fault.Errorf("the database cannot compare the ends of its versions").
				Fix("remove `retain`")
		}
		return p.exec(ctx, conn, "DELETE FROM "+t.SQL+" WHERE "+end.Quoted+" <= "+p.add(end, what.EndedBy))
	}
	if what.Columns != nil {
		columns := slices.DeleteFunc(slices.Clone(t.Columns), func(c Column) bool {
			return !slices.Contains(what.Columns, c.At)
		})
		return p.exec(ctx, conn, "UPDATE "+t.SQL+" SET "+
			Join(columns, ", ", func(c Column) string { return c.Quoted + " = NULL" })+
			" WHERE "+Join(columns, " OR ", func(c Column) string { return c.Quoted + " IS NOT NULL" }))
	}
	like := make([]record.Value, len(t.def.Columns))
	var columns []Column
	for _, at := range what.KeyPlaces(t.def) {
		columns = append(columns, t.Columns[at])
	}
	var restriction string
	if what.FormerKey != nil {
		restriction = " AND (" + Join(t.Keys(), " OR ", func(c Column) string { return c.Quoted + " IS NULL" }) + ")"
	}
	for _, key := range what.Keys {
		for i, at := range what.KeyPlaces(t.def) {
			like[at] = key.At(i)
		}
		p = params{table: t}
		n, err := p.exec(ctx, conn, "DELETE FROM "+t.SQL+" WHERE "+p.matching(columns, record.NewRow(like...))+restriction)
		erased += n
		if err != nil {
			return erased, err
		}
	}
	return erased, nil
}
