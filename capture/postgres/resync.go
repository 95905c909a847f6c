package postgres

import (
	"context"
	"fmt"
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
func (f *follower) comparesAside(t *table) bool {
	return f.start.Compare != nil && f.stream.Load() != nil && t.asked && t.copied && t.isSighted() && !t.schema.Appends
}

// beginResync takes over the snapshot's connections, where the log has reached it.
func (f *follower) beginResync(ctx context.Context, tables []*table) error {
	r := resync{tables: map[*table]*record.Schema{}, time: f.snapshot.time}
	var frozen []table
	var schemas []*record.Schema
	for _, t := range tables {
		f.adopt(t, t.caughtUp(), t.sighting.decoder)
		f.byOID[t.shape.OID] = t
		f.startAfterCopy(t)
		r.tables[t], frozen, schemas = t.schema, append(frozen, *t), append(schemas, t.schema)
	}
	if err := f.out.BeginResync(schemas); err != nil {
		return err
	}
	taken, start := f.snapshot, f.start
	r.reading = txlog.StartAside(ctx, func(ctx context.Context) error {
		defer taken.close()
		for _, t := range frozen {
			size, err := taken.sizeOf(ctx, &t)
			if err == nil {
				err = start.Compare(ctx, t.schema, func(add func([]record.Row) error) error {
					return taken.read(ctx, &t, size, start.Progress, add)
				})
			}
			if err != nil {
				return fmt.Errorf("copying %s: %w", t.name, err)
			}
		}
		return nil
	})
	f.snapshot, f.resync = nil, r
	return nil
}

// endResync has the differences stored, at a stamp of their own.
func (f *follower) endResync() error {
	r := f.resync
	f.resync, f.actAt = resync{}, 0
	defer f.planAction()
	if err := r.reading.Stop(); err != nil {
		return err
	}
	tables := slices.DeleteFunc(f.sortedTables(), func(t *table) bool { return r.tables[t] == nil })
	if r.spoiled || slices.ContainsFunc(tables, func(t *table) bool { return t.schema != r.tables[t] }) {
		f.start.Compare = nil
		return nil
	}
	if err := f.out.Barrier(); err != nil {
		return err
	}
	position := f.out.Checkpoint().Position
	stamp, err := f.out.NextStamp(position, r.time)
	if err != nil {
		return err
	}
	for _, t := range tables {
		gap, sh := t.gapUntil(stamp), t.shape
		sh.Gap, t.asked = nil, false
		t.amend(sh)
		if err := f.out.EndResync(t.schema, position, gap); err != nil {
			return err
		}
	}
	f.advance(f.position())
	return f.out.Barrier()
}
