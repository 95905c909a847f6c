package sqltarget

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/internal/tabledef"
)

var errBatchEnded = errors.New("the batch has ended")

type batch struct {
	writer *writer
	id     string
	spool  *spool

	mu    sync.Mutex
	plans []*plan

	// places finds a plan by its table's folded place.
	places map[record.Name]*plan

	// entries are those of all flows. They are read for the first new table.
	entries []*entry

	ended bool
}

func (b *batch) Plan(ctx context.Context, def merge.Table, note string) (merge.Plan, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	p, err := b.startPlan(ctx, tabledef.Clone(def), note)
	if err != nil {
		return nil, fmt.Errorf("table %s: %w", def.Name, err)
	}
	return p, nil
}

func (b *batch) startPlan(ctx context.Context, def merge.Table, note string) (*plan, error) {
	w, d := b.writer, b.writer.target.dialect
	place := foldedPlace(d, def.Name)
	switch other := b.places[place]; {
	case b.ended:
		return nil, errBatchEnded
	case other != nil && other.next.Name == def.Name:
		return nil, errors.New("the batch has a plan for it already")
	case other != nil:
		return nil, sharedPlace(d, other.next.Name, d.Place(def.Name))
	}
	if err := checkDefinition(d, def); err != nil {
		return nil, fault.OfTargetTable(def.Name, err)
	}
	var err error
	if !w.share.Whole() {
		if def, err = w.fitShare(ctx, def); err != nil {
			return nil, err
		}
	}
	p := newPlan(b.spool, w.tables[def.Name],
		&entry{Stored: merge.Stored{Table: def, Flow: w.owner, Note: note, Revision: b.id}})
	if p.stored == nil {
		p.next.mark = "varve_" + strings.ToLower(rand.Text()[:12]) + "_key"
		err = w.target.reading(ctx, func(conn *sql.Conn) error { return b.admit(ctx, conn, p) })
	} else {
		p.next.mark = p.stored.mark
		p.next.view = p.stored.view
		p.rewritten = def.Rewritten
		p.next.nullKeys = p.stored.nullKeys && !p.rewritten
		err = tabledef.CheckEvolution(p.stored.Table, def)
	}
	if err != nil {
		return nil, err
	}
	p.next.Renamed = nil
	p.next.Rewritten = false
	b.plans = append(b.plans, p)
	b.places[place] = p
	return p, nil
}

// admit refuses a new table whose place is taken, before any rows are read for it.
func (b *batch) admit(ctx context.Context, conn *sql.Conn, p *plan) (err error) {
	w, t := b.writer, b.writer.target
	if b.entries == nil {
		if b.entries, err = t.books.entries(ctx, conn, nil); err != nil {
			return err
		}
	}
	if at := slices.IndexFunc(b.entries, func(e *entry) bool { return e.Name == p.next.Name }); at >= 0 {
		p.next.view = b.entries[at].view // It may have outlived a table that was dropped.
	}
	own, err := t.claimable(ctx, conn, w.owner, p.next.Name, b.entries)
	if !own && err == nil {
		return nil
	}
	// The table may be one that a later writer has made, or is making.
	if records, _ := t.books.flows(ctx, conn, w.flow()); len(records) > 0 && records[0].Epoch > w.record.Epoch {
		return tabledef.Fenced(w.flow())
	}
	if own {
		return fault.Transient(errors.New("it has come back since the flow started"))
	}
	return err
}

func (b *batch) Abort() {
	if b.end() {
		b.spool.close()
		b.writer.err = nil
	}
}

// end reports whether the batch was still open.
func (b *batch) end() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	open := !b.ended
	b.ended = true
	return open
}

func (b *batch) Commit(ctx context.Context, progress merge.Progress, gaps []record.Gap) error {
	if !b.end() {
		return errBatchEnded
	}
	defer b.spool.close()
	w := b.writer
	progress.Flow = w.flow()
	progress.Tables = slices.Clone(progress.Tables)
	next := flowRecord{FlowRecord: tabledef.FlowRecord{Progress: progress, Epoch: w.record.Epoch, Batch: b.id}}
	w.err = w.target.connected(ctx, Write, func(conn *sql.Conn) error { return b.commit(ctx, conn, next, gaps) })
	if missing, ok := errors.AsType[*missingRows](w.err); ok {
		missing.findExample(ctx, w.target)
		w.err = fault.OfTargetTable(missing.plan.next.Name, fmt.Errorf("table %s: %w", missing.plan.next.Name, missing))
	}
	w.err = b.inRace(ctx, w.err)
	if w.err != nil {
		return w.err
	}
	w.record = next
	for _, p := range b.plans {
		w.tables[p.next.Name] = p.next
		if p.next.replaced && w.err == nil {
			w.err = w.target.connected(ctx, Write, func(conn *sql.Conn) error {
				return w.target.dropReplaced(ctx, conn, p.next)
			})
		}
	}
	return w.err
}

func (b *batch) commit(ctx context.Context, conn *sql.Conn, next flowRecord, gaps []record.Gap) error {
	t := b.writer.target
	each := func(step func(*plan) error) error {
		for _, p := range b.plans {
			if err := step(p); err != nil {
				return fmt.Errorf("table %s: %w", p.next.Name, err)
			}
		}
		return nil
	}
	var intents []ddlIntent
	err := each(func(p *plan) error {
		if !p.finished {
			return errors.Join(errors.New("its plan was not finished"), p.err)
		}
		p.next.Checkpoint = next.Progress.Checkpoint
		i, err := b.prepare(ctx, conn, p)
		if i != nil {
			intents = append(intents, *i)
		}
		return err
	})
	if err != nil {
		return err
	}
	define := func() error {
		return each(func(p *plan) error {
			if p.rewritten {
				return t.rewrite(ctx, conn, p)
			}
			return p.define(ctx, conn)
		})
	}
	return b.writer.commit(ctx, conn, next, intents, define, func() error {
		for _, gap := range gaps {
			if err := b.writer.recordGap(ctx, conn, gap); err != nil {
				return err
			}
		}
		if err := each(func(p *plan) error { return p.apply(ctx, conn) }); err != nil {
			return err
		}
		return each(func(p *plan) error {
			if !b.writer.share.Whole() {
				return b.writer.enterShare(ctx, conn, p)
			}
			return t.books.tables.upsert(ctx, conn, p.next.row())
		})
	})
}
