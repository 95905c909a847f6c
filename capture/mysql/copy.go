package mysql

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/mysql/internal/wire"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/threshold"
	"github.com/varve-cdc/varve/record"
)

const batchBytes = 128 << 10 / threshold.Divisor

// copyTables emits the snapshot's tables. The stream is at the snapshot's end.
func (r *run) copyTables(ctx context.Context) error {
	s := r.snapshot
	defer r.dropSnapshot()
	if s.spoiled {
		return r.retrySnapshot(ctx)
	}
	if s.verdict != nil {
		return s.verdict
	}
	for _, t := range s.tables {
		if err := r.adoptDefinition(t); err != nil {
			return err
		}
		if err := r.reviewKept(ctx, t); err != nil {
			return err
		}
	}
	if err := r.takeViews(ctx); err != nil {
		return err
	}
	inParts, err := r.chooseParts(ctx)
	if err != nil {
		return err
	}
	if err := r.adoptFamily(ctx, inParts); err != nil {
		return err
	}
	r.settle()
	if err := r.writer.Barrier(); err != nil {
		return err
	}
	stamp, err := r.writer.NextStamp(r.position, s.end.time)
	if err != nil {
		return err
	}
	for _, t := range s.gone {
		if err := r.emitGone(t, stamp); err != nil {
			return err
		}
	}
	var aside []*table
	for _, t := range s.tables {
		switch planned, isInParts := inParts[t]; {
		case isInParts:
			err = r.beginParts(t, planned, stamp)
		case r.comparesAside(t):
			aside = append(aside, t)
		default:
			err = r.emitCopy(ctx, t, stamp)
		}
		if err != nil {
			return err
		}
	}
	if aside != nil {
		return r.beginResync(ctx, aside)
	}
	r.dropSnapshot() // a commit may be slow, and the views keep ALTER TABLE waiting
	return r.writer.Barrier()
}

func (r *run) emitCopy(ctx context.Context, t *table, stamp record.Stamp) error {
	if err := r.writer.BeforeCopy(int64(t.copy.definition.bytes)); err != nil {
		return err
	}
	if err := r.beginCopy(t, stamp); err != nil {
		return err
	}
	add := func(rows []record.Row) error { return r.writer.AddCopied(t.schema, rows) }
	if err := readTable(ctx, r.snapshot.views, t, t.copyTask(), r.start.Progress, add); err != nil {
		return err
	}
	r.settle()
	return nil
}

// beginCopy starts the transaction of a whole copy, which takes the place of any copy in parts.
func (r *run) beginCopy(t *table, stamp record.Stamp) error {
	gap := t.endGap(stamp)
	o, unfinished := t.origin, t.origin.Parts
	if unfinished != nil {
		o.Parts = nil
		t.setOrigin(o)
	}
	var scope *record.Scope
	if r.observing {
		scope = o.Kept.Spare(t.schema, nil)
	}
	err := r.writer.BeginCopy(t.schema, scope, r.position, gap)
	r.writer.PartsGap(t.name, unfinished, stamp)
	return err
}

// beginParts is emitCopy for a large table. The snapshot only gives the table its columns, and a place in the log.
func (r *run) beginParts(t *table, planned txlog.Parts, stamp record.Stamp) error {
	if t.asked {
		t.origin.Request = r.start.Tables[t.name].Request
	}
	gap := t.endGap(stamp)
	o, unfinished := t.origin, t.origin.Parts
	o.Parts = txlog.NewParts(gap, unfinished, planned.Bytes)
	o.Parts.Bounds = planned.Bounds
	t.setOrigin(o)
	scope := o.Kept.Spare(t.schema, t.scopeOf(planned.Bounds))
	if err := r.writer.BeginParts(t.schema, scope, r.position, gap, o.Parts); err != nil {
		return err
	}
	r.writer.PartsGap(t.name, unfinished, stamp)
	r.settle()
	r.copier.Expect()
	return nil
}

// emitGone is the copy of a table that is gone, unless the log has closed its versions meanwhile.
func (r *run) emitGone(t *table, stamp record.Stamp) error {
	if !r.needsCopy(t) {
		if t.origin.Dropped {
			return nil
		}
		t.stale = "the table was dropped, and the log does not say when"
	}
	o := t.origin
	o.Dropped = true
	t.mapText = nil
	t.setOrigin(o)
	if err := r.beginCopy(t, stamp); err != nil {
		return err
	}
	r.settle()
	return nil
}

func (r *run) adoptDefinition(t *table) error {
	d, o := t.copy.definition, t.origin
	if !o.keepsKey(d) {
		if !o.canTakeKey(d) {
			return cannotFollow(t.name, o.changedKey(d.keys))
		}
		o.Keys = d.keys
		o.Primary = !d.chosenKeys && d.primary != nil
	}
	o.Dropped = false
	o.Unchecked = d.unchecked
	d.leaveOut(func(column string) bool { return r.ignores(t.name, o, column) })
	o.Declared = d.declaredTypes()
	columns := noteColumns(d.columns)
	if !slices.Equal(columns, o.Columns) && len(t.copy.overlay) > 0 {
		return fault.Transient(fmt.Errorf("table %s has other columns in the log than in the catalog", t.name))
	}
	before := t.schema
	t.origin = o
	t.adopt(columns)
	t.setOrigin(t.origin)
	t.copy.otherKey = !txlog.SameKey(before, t.schema)
	t.mapText = nil
	return nil
}

// endGap makes the table one that needs no copy, and returns the gap that its copy ends.
func (t *table) endGap(stamp record.Stamp) record.Gap {
	gap := record.Gap{Table: t.name, To: stamp, Reason: "before the first copy"}
	switch open := t.origin.Gap; {
	case open != nil:
		gap.From = open.From
		gap.Reason = open.Reason
		o := t.origin
		o.Gap = nil
		t.setOrigin(o)
	case t.stale != "":
		gap.From = t.committed.Stamp
		gap.Reason = t.stale
	case t.live:
		gap.From = stamp
	}
	t.live = true
	t.stale = ""
	t.asked = false
	return gap
}

func (t *table) copyTask() string { return "copy " + t.name.String() }

// readTable calls take with a table's rows as of its snapshot's end, on this goroutine.
func readTable(
	ctx context.Context, views []*wire.Conn, t *table, task string,
	report func(capture.Progress), take func([]record.Row) error,
) error {
	d := t.copy.definition
	progress := capture.Progress{Task: task, Total: int64(d.bytes)}
	report(progress)
	add := func(rows []record.Row) error {
		progress.Rows += int64(len(rows))
		progress.Done = min(progress.Total, progress.Rows*int64(d.bytes/max(d.rows, 1)))
		report(progress)
		return take(rows)
	}
	if err := readViews(ctx, views, t, add); err != nil {
		return err
	}
	if err := add(slices.DeleteFunc(slices.Collect(maps.Values(t.copy.overlay)), func(row record.Row) bool {
		return len(row) == 0
	})); err != nil {
		return err
	}
	progress.Done = progress.Total
	progress.Finished = true
	report(progress)
	return nil
}

// readViews reads a table's ranges on all views at once, and calls add on this goroutine.
func readViews(ctx context.Context, views []*wire.Conn, t *table, add func([]record.Row) error) error {
	conditions, err := splitTable(ctx, views[0], t.copy.definition, len(views))
	if err != nil {
		return fmt.Errorf("copy table %s: %w", t.name, err)
	}
	ranges := make(chan string, len(conditions))
	for _, condition := range conditions {
		ranges <- condition
	}
	close(ranges)

	return txlog.Gather(ctx, views[:min(len(views), len(conditions))],
		func(ctx context.Context, view *wire.Conn, batches chan<- []record.Row) error {
			if err := readRanges(ctx, view, t, ranges, batches); err != nil {
				return fmt.Errorf("copy table %s: %w", t.name, err)
			}
			return nil
		}, add)
}

func readRanges(
	ctx context.Context, view *wire.Conn, t *table, ranges <-chan string, batches chan<- []record.Row,
) error {
	d := t.copy.definition
	selected := make([]string, len(d.columns))
	for i := range d.columns {
		selected[i] = d.columns[i].Select()
	}
	var batch []record.Row
	var arena, key record.Row
	send := func() error {
		select {
		case batches <- batch:
			batch = make([]record.Row, 0, len(batch))
			arena = make(record.Row, 0, min(len(arena), batchBytes)*9/8)
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	visit := func(fields [][]byte) (err error) {
		start := len(arena)
		if arena, err = t.appendQueried(arena, fields); err != nil {
			return err
		}
		row := arena[start:len(arena):len(arena)]
		if len(t.copy.overlay) > 0 {
			key = t.appendCopyKey(key[:0], row)
			if _, changed := t.copy.overlay[string(key)]; changed {
				arena = arena[:start]
				return nil
			}
		}
		batch = append(batch, row)
		if len(arena) < batchBytes {
			return nil
		}
		return send()
	}
	for condition := range ranges {
		if err := view.Scan(ctx, "SELECT "+strings.Join(selected, ", ")+" FROM "+qualified(t.name)+" WHERE "+condition,
			visit); err != nil {
			return err
		}
	}
	return send()
}
