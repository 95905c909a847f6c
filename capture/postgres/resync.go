package postgres

import (
	"context"
	"fmt"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/record"
)

// comparesAside reports whether the log need not wait for a table's rows. They are
// wanted for a resync, and so are likely to be as the target has them.
func (f *follower) comparesAside(t *table) bool {
	return f.start.Compare != nil && f.stream.Load() != nil && t.asked && t.copied && t.isSighted() &&
		t.shape.Parts == nil && f.keepsKeyThroughCopy(t)
}

// keepsKeyThroughCopy reports whether the rows of a table that the catalog has can be compared by key with its history.
func (f *follower) keepsKeyThroughCopy(t *table) bool {
	return !t.schema.WholeRows && !t.awaitsKey() && !t.shape.Gap.BringsOtherKey() && txlog.SameKey(t.schema, f.caughtUpSchema(t))
}

// beginResync takes over the snapshot's connections, where the log has reached it.
func (f *follower) beginResync(ctx context.Context, tables []*table) (err error) {
	var frozen []table
	for _, t := range tables {
		f.adopt(t, t.caughtUp(), t.sighting.decoder)
		f.byOID[t.shape.OID] = t
		f.startAfterCopy(t)
		frozen = append(frozen, *t)
	}
	taken, start := f.snapshot, f.start
	f.resync, err = txlog.BeginResync(ctx, f.out, tables, func(t *table) *record.Schema {
		return t.schema
	}, taken.time, func(ctx context.Context) error {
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
	if err == nil {
		f.snapshot = nil
	}
	return err
}

// endResync has the differences stored, or else the tables copied.
func (f *follower) endResync() error {
	ended := f.resync
	f.resync = nil
	f.actAt = 0
	defer f.planAction()
	stored, err := ended.End(f.sortedTables(), f.out.Checkpoint().Position,
		func(t *table, stamp record.Stamp) record.Gap {
			gap, sh := t.gapUntil(stamp), t.shape
			sh.Gap = nil
			t.asked = false
			t.amend(sh)
			return gap
		})
	if err != nil || !stored {
		f.start.Compare = nil
		return err
	}
	f.advance(f.position())
	return f.out.Barrier()
}

func (f *follower) caughtUpSchema(t *table) *record.Schema {
	sh := t.caughtUp()
	sh.Keys = t.keysOfCopy()
	return sh.schema(t.name, sh.followed(t.name, f.selection.Ignores), t.sighting.decoder)
}
