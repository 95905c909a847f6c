package sqltarget

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"slices"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/internal/tabledef"
)

// The shares of a flow write different keys, so their transactions meet only in a table's entry, which
// each changes last, and in DDL. Of two that change the columns at once, one starts again.

// sharing is the part of an entry that a table has where several shares write it.
type sharing struct {
	Of      int                          `json:"of"`
	Records map[int]tabledef.ShareRecord `json:"records"`
}

var errNotShared = fault.Usage("scale_out cannot write to MySQL or MariaDB, " +
	"which do not take back the DDL of a writer that loses a race").
	Fix("write to Iceberg or PostgreSQL, or remove scale_out")

// view returns an entry as the writer finds it.
func (w *writer) view(e *entry) (*entry, error) {
	if err := tabledef.CheckShares(e.Name, e.shares.Of, w.share); err != nil || w.share.Whole() {
		return e, err
	}
	seen := *e
	seen.Stored = e.shares.Records[w.share.Number].View(e.Stored)
	return &seen, nil
}

// fitShare returns what a share's plan makes of a table. It reads the entry only for a plan that may
// need DDL. Any other fits the columns that the writer knows, which enterShare holds against the latest.
func (w *writer) fitShare(ctx context.Context, def merge.Table) (merge.Table, error) {
	if known := w.tables[def.Name]; known != nil {
		if fitted, err := tabledef.Fit(known.Table, def); err == nil && tabledef.Same(known.Table, fitted) {
			return fitted, nil
		}
	}
	var now *entry
	err := w.target.reading(ctx, func(conn *sql.Conn) (err error) {
		now, err = w.target.books.entry(ctx, conn, def.Name)
		return err
	})
	if err != nil || now == nil || now.Flow != w.owner {
		return def, err
	}
	if w.tables[def.Name], err = w.view(now); err != nil {
		return def, err
	}
	return tabledef.Fit(now.Table, def)
}

// enterShare writes a share's record into a table's entry, and keeps those of the others.
func (w *writer) enterShare(ctx context.Context, conn *sql.Conn, p *plan) error {
	book, next := w.target.books.tables, *p.next
	next.shares = sharing{Of: w.share.Of, Records: map[int]tabledef.ShareRecord{}}
	if p.stored != nil {
		// Which locks it.
		if _, err := book.update(ctx, conn, next.row(), []Column{book.column("batch")}, book.Identity); err != nil {
			return err
		}
		now, err := w.target.books.entry(ctx, conn, next.Name)
		switch {
		case err != nil:
			return err
		case now == nil || now.mark != next.mark || tabledef.CheckEvolution(p.stored.Table, now.Table) != nil:
			return tabledef.ErrOtherColumns
		case !p.defines():
			next.Table = now.Table
			next.Note = now.Note
			next.view = now.view
		case !tabledef.Same(p.stored.Table, now.Table):
			return tabledef.ErrOtherColumns
		}
		next.nullKeys = next.nullKeys || now.nullKeys
		maps.Copy(next.shares.Records, now.shares.Records)
	}
	next.shares.Records[w.share.Number] = tabledef.ShareRecordOf(next.Revision, next.Checkpoint)
	return book.upsert(ctx, conn, next.row())
}

// recordGap writes a gap. Shares take turns at that, by locking the entry of its table.
func (w *writer) recordGap(ctx context.Context, conn *sql.Conn, gap record.Gap) error {
	books := w.target.books
	if w.share.Whole() {
		return books.gaps.upsert(ctx, conn, gapRow(gap))
	}
	owned := nameRow(gap.Table).Append(record.StringValue(w.owner))
	flow := []Column{books.tables.column("flow")}
	if _, err := books.tables.update(ctx, conn, owned, flow, slices.Concat(books.tables.Identity, flow)); err != nil {
		return err
	}
	stored, err := books.gaps.find(ctx, conn, gapRow(gap), books.gaps.Identity...)
	if err != nil {
		return err
	}
	if len(stored) > 0 && tabledef.Shortens(gap, tabledef.GapOf(record.NewRow(stored[0]...))) {
		return nil
	}
	return books.gaps.upsert(ctx, conn, gapRow(gap))
}

// inRace marks the failure of a share's batch as one that may pass, if another share may have changed its tables'
// columns.
func (b *batch) inRace(ctx context.Context, err error) error {
	if err == nil || b.writer.share.Whole() || errors.Is(err, merge.ErrFenced) {
		return err
	}
	raced := false
	_ = b.writer.target.reading(ctx, func(conn *sql.Conn) error { // Where it fails, the first error stands.
		raced = slices.ContainsFunc(b.plans, func(p *plan) bool { return b.overtaken(ctx, conn, p.next.Name, p.stored) })
		return nil
	})
	if raced {
		return fault.Transient(err)
	}
	return err
}

func (b *batch) overtaken(ctx context.Context, conn *sql.Conn, name record.Name, stored *entry) bool {
	now, _ := b.writer.target.books.entry(ctx, conn, name) // nil where it cannot be read
	return now != nil && (stored == nil || !tabledef.Same(stored.Table, now.Table))
}
