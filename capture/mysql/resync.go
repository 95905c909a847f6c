package mysql

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/record"
)

// resync is the tables of a snapshot that are being compared with the target while the log goes on.
type resync struct {
	reading *txlog.Aside
	tables  map[*table]*record.Schema // as they were at the snapshot
	time    time.Time

	// spoiled says that a table may have changed in a way that the log does not show.
	// All are then copied again, and the log waits for that.
	spoiled bool
}

// comparesAside reports whether the log need not wait for a table's rows. They are
// wanted for a resync, and so are likely to be as the target has them.
func (r *run) comparesAside(t *table) bool {
	return r.start.Compare != nil && t.asked && t.live && !t.schema.Appends
}

// beginResync takes over the snapshot's views, where the stream is at its end.
func (r *run) beginResync(ctx context.Context, tables []*table) error {
	begun := resync{tables: map[*table]*record.Schema{}, time: r.snapshot.end.time}
	var frozen []table
	var schemas []*record.Schema
	for _, t := range tables {
		begun.tables[t], frozen, schemas = t.schema, append(frozen, *t), append(schemas, t.schema)
	}
	if err := r.writer.BeginResync(schemas); err != nil {
		return err
	}
	views, start := r.snapshot.views, r.start
	r.snapshot.views = nil
	begun.reading = txlog.StartAside(ctx, func(ctx context.Context) error {
		defer closeViews(views)
		for _, t := range frozen {
			err := start.Compare(ctx, t.schema, func(add func([]record.Row) error) error { return readTable(ctx, views, &t, start.Progress, add) })
			if err != nil {
				return err
			}
		}
		return nil
	})
	r.resync = begun
	return nil
}

// endResync has the differences stored, at a stamp of their own.
func (r *run) endResync(ctx context.Context) error {
	ended := r.resync
	r.resync = resync{}
	if err := ended.reading.Stop(); err != nil {
		return err
	}
	tables := slices.SortedFunc(maps.Keys(ended.tables), func(a, b *table) int { return compareNames(a.name, b.name) })
	if ended.spoiled || slices.ContainsFunc(tables, func(t *table) bool { return t.schema != ended.tables[t] }) {
		r.start.Compare = nil
		return r.askForSurvey(ctx)
	}
	if err := r.writer.Barrier(); err != nil {
		return err
	}
	stamp, err := r.writer.NextStamp(r.position, ended.time)
	if err != nil {
		return err
	}
	for _, t := range tables {
		gap := t.endGap(stamp)
		if err := r.writer.EndResync(t.schema, r.position, gap); err != nil {
			return err
		}
	}
	r.settle()
	return r.writer.Barrier()
}
