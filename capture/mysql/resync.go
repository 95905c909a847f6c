package mysql

import (
	"context"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/record"
)

// comparesAside reports whether the log need not wait for a table's rows. They are
// wanted for a resync, and so are likely to be as the target has them.
func (r *run) comparesAside(t *table) bool {
	return r.start.Compare != nil && t.asked && t.live && t.origin.Parts == nil && t.keepsKeyThroughCopy()
}

// keepsKeyThroughCopy reports whether the rows of a table's snapshot can be compared by key with its history.
func (t *table) keepsKeyThroughCopy() bool {
	return !t.schema.WholeRows && !t.origin.Gap.BringsOtherKey() && !t.copy.otherKey
}

// beginResync takes over the snapshot's views, where the stream is at its end.
func (r *run) beginResync(ctx context.Context, tables []*table) (err error) {
	var frozen []table
	for _, t := range tables {
		frozen = append(frozen, *t)
	}
	views, start := r.snapshot.views, r.start
	r.resync, err = txlog.BeginResync(ctx, r.writer, tables, func(t *table) *record.Schema {
		return t.schema
	}, r.snapshot.end.time, func(ctx context.Context) error {
		defer closeViews(views)
		for _, t := range frozen {
			err := start.Compare(ctx, t.schema, func(add func([]record.Row) error) error {
				return readTable(ctx, views, &t, t.copyTask(), start.Progress, add)
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil {
		r.snapshot.views = nil
	}
	return err
}

// endResync has the differences stored, or else the tables copied.
func (r *run) endResync(ctx context.Context) error {
	ended := r.resync
	r.resync = nil

	switch stored, err := ended.End(r.sortedTables(), r.position, (*table).endGap); {
	case err != nil:
		return err
	case !stored:
		r.start.Compare = nil
		return r.askForSurvey(ctx)
	}
	r.settle()
	return r.writer.Barrier()
}
