package sqltarget

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/share"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/internal/tabledef"
)

// writer is a flow's hold on the database, for one epoch.
type writer struct {
	target *Target

	// owner is the flow, as its tables name it.
	owner string

	share    share.Share
	progress *merge.Progress
	found    []merge.Snapshot

	// As last committed.
	record flowRecord
	tables map[record.Name]*entry

	// err is why no batch can begin.
	err error
}

// Acquire implements merge.Target.
func (t *Target) Acquire(ctx context.Context, flow string) (merge.Writer, error) {
	if !tabledef.IsName(flow) {
		return nil, fmt.Errorf("the flow name %q is empty or not UTF-8", flow)
	}
	w := &writer{target: t, tables: map[record.Name]*entry{}}
	w.record.Progress.Flow = flow
	w.owner, w.share = share.Parse(flow)
	if _, commitsDDL := t.dialect.(Locker); commitsDDL && !w.share.Whole() {
		return nil, errNotShared
	}
	err := t.connected(ctx, Write, func(conn *sql.Conn) error {
		for _, book := range t.books.all() {
			if err := t.createBook(ctx, conn, book); err != nil {
				return err
			}
		}
		return w.locked(ctx, conn, func() error { return w.takeOver(ctx, conn) })
	})
	if err != nil {
		return nil, err
	}
	return w, nil
}

// createBook may race with other flows, so it is content if anyone has made the table.
func (t *Target) createBook(ctx context.Context, conn *sql.Conn, book *Table) error {
	if exists, err := book.exists(ctx, conn); exists || err != nil {
		return err
	}
	if err := t.dialect.CreateNamespace(ctx, conn, book.place.Namespace); err != nil {
		return err
	}
	before, after := t.dialect.CreateTable(book)
	err := t.transact(ctx, conn, Write, func() error { return Exec(ctx, conn, slices.Concat(before, after)...) })
	if err != nil && Exec(ctx, conn, "ROLLBACK") == nil {
		if exists, _ := book.exists(ctx, conn); exists {
			return nil
		}
	}
	return err
}

// locked keeps the flow's other writers out where a transaction cannot. It may use up the connection.
func (w *writer) locked(ctx context.Context, conn *sql.Conn, work func() error) error {
	if locker, ok := w.target.dialect.(Locker); ok {
		defer hangUp(conn)
		if err := locker.Lock(ctx, conn, w.target.books.progress.SQL+w.flow()); err != nil {
			return err
		}
	}
	return work()
}

func (w *writer) flow() string { return w.record.Progress.Flow }

func (w *writer) takeOver(ctx context.Context, conn *sql.Conn) error {
	t := w.target
	var entries []*entry
	err := t.transact(ctx, conn, Write, func() (err error) {
		if _, err := t.books.open(ctx, conn); err != nil {
			return err
		}
		if err := w.raiseEpoch(ctx, conn); err != nil {
			return err
		}
		like := nameRow(record.Name{}).Append(record.StringValue(w.owner))
		entries, err = t.books.entries(ctx, conn, like, t.books.tables.column("flow"))
		return err
	})
	if err != nil {
		return err
	}
	if err := w.undo(ctx, conn, entries); err != nil {
		return err
	}
	for _, e := range entries {
		if err := t.dropReplaced(ctx, conn, e); err != nil {
			return err
		}
		switch o, err := t.dialect.Describe(ctx, conn, t.dialect.Place(e.Name)); {
		case err != nil:
			return err
		case !o.Exists:
			t.log.Warn("a table of the flow has been dropped or renamed, and its history begins again",
				"table", e.Name.String())
		case !o.bears(e.mark):
			return fault.Errorf("table %s is not the one that Varve made, or has lost its key index %s", e.Name, e.mark).
				Fix("restore that; or rename the table, and its history begins again")
		default:
			if e, err = w.view(e); err != nil {
				return err
			}
			w.tables[e.Name], w.found = e, append(w.found, &snapshot{target: t, entry: e})
		}
	}
	w.progress = w.record.Committed()
	return nil
}

func (w *writer) raiseEpoch(ctx context.Context, conn *sql.Conn) error {
	books := w.target.books
	p := params{table: books.progress}
	raised, err := p.exec(ctx, conn, "UPDATE "+books.progress.SQL+" SET epoch = epoch + 1 WHERE "+
		p.equal(books.progress.Identity, "", w.record.row()))
	if err != nil {
		return err
	}
	if raised == 0 {
		w.record.Epoch = 1
		return books.progress.insert(ctx, conn, w.record.row())
	}
	records, err := books.flows(ctx, conn, w.flow())
	if err == nil {
		w.record = records[0]
	}
	return err
}

// fence writes the flow's row of the progress table, and so locks it, if the epoch is still the writer's.
func (w *writer) fence(ctx context.Context, conn *sql.Conn, next flowRecord) error {
	progress := w.target.books.progress
	found, err := progress.update(ctx, conn, next.row(), progress.Values(),
		[]Column{progress.column("flow"), progress.column("epoch")})
	if found || err != nil {
		return err
	}
	records, err := w.target.books.flows(ctx, conn, w.flow())
	switch {
	case err != nil:
		return err
	case len(records) > 0 && records[0].Epoch > next.Epoch:
		return tabledef.Fenced(w.flow())
	default:
		return fault.Transient(fmt.Errorf("the flow's row of %s was deleted or rolled back", progress.SQL))
	}
}

// commit moves the flow to its next record in one transaction with work. Define is the DDL
// that work needs, and intents say what that does.
func (w *writer) commit(
	ctx context.Context, conn *sql.Conn, next flowRecord, intents []ddlIntent, define, work func() error,
) error {
	t := w.target
	defer t.pins.outdate()
	fenced := func(r flowRecord, steps ...func() error) error {
		return t.transact(ctx, conn, Write, func() error {
			err := w.fence(ctx, conn, r)
			for i := 0; err == nil && i < len(steps); i++ {
				err = steps[i]()
			}
			return err
		})
	}
	if _, commitsDDL := t.dialect.(Locker); !commitsDDL || len(intents) == 0 {
		return fenced(next, define, work)
	}
	if slices.ContainsFunc(intents, func(i ddlIntent) bool { return !i.Create }) {
		t.pins.close() // On MariaDB they keep a lock on each table that they have read.
	}
	return w.locked(ctx, conn, func() error {
		noted := w.record
		noted.unfinished = intents
		if err := fenced(noted); err != nil {
			return err
		}
		if err := define(); err != nil {
			return err
		}
		return fenced(next, work)
	})
}

func (w *writer) Progress() *merge.Progress { return w.progress }

func (w *writer) Tables() []merge.Snapshot { return slices.Clone(w.found) }

func (w *writer) Begin(_ context.Context, id string) (merge.Batch, error) {
	if w.err != nil {
		return nil, w.err
	}
	if id == "" {
		return nil, errors.New("a batch needs an id")
	}
	w.err = errors.New("the writer's last batch has not ended")
	return &batch{writer: w, id: id, spool: &spool{folder: w.target.tempDir}, places: map[record.Name]*plan{}}, nil
}
