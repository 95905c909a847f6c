package mysql

import (
	"context"
	"errors"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/mysql/internal/binlog"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// unreadable stops the flow at a change that it cannot read, unless the user
// allows a gap or the table is to be copied anyway.
func (r *run) unreadable(ctx context.Context, t *table, cause error) error {
	if fault.IsTransient(cause) {
		return cause
	}
	if r.overlays(t) {
		r.snapshot.spoiled = true
	}
	switch {
	case !r.emits(t):
		return nil
	case t.stale == "" && t.origin.Gap == nil && !r.start.Resync && !r.source.ResyncWhenLost:
		return fault.OfSourceTable(t.name,
			fault.Errorf("table %s cannot be followed past %s: %w", t.name, r.stream.Place(), cause).
				Fix("%s; then "+txlog.ResyncFix, remedy(cause)))
	default:
		return r.copyAgain(ctx, t, cause.Error())
	}
}

func (r *run) unreadableForAll(ctx context.Context, cause error) error {
	for _, t := range r.sortedTables() {
		if err := r.unreadable(ctx, t, cause); err != nil {
			return err
		}
	}
	return r.doubtTables(ctx, anyTable)
}

func remedy(cause error) string {
	switch {
	case errors.Is(cause, binlog.ErrPartialImage):
		return "see that every session has binlog_row_image = FULL"
	case errors.Is(cause, binlog.ErrNoMetadata):
		return "see that binlog_row_metadata is FULL"
	case errors.Is(cause, errStatement):
		return "see that every session has binlog_format = ROW"
	case errors.As(cause, new(*txlog.ValueError)):
		return "correct the value in the source, or add the column to the table's except_column_list"
	default:
		return "correct the cause"
	}
}

// copyAgain opens a gap at the current transaction. The table's changes are still emitted meanwhile.
func (r *run) copyAgain(ctx context.Context, t *table, reason string) error {
	return r.copyAgainWithin(ctx, t, nil, reason)
}

// copyAgainWithin is copyAgain for the rows within some partitions' bounds, or for all rows where those are nil.
func (r *run) copyAgainWithin(ctx context.Context, t *table, bounds []string, reason string) error {
	if t.origin.Dropped {
		o := t.origin
		o.Dropped = false
		if err := r.describe(t, o); err != nil {
			return err
		}
	}
	from := r.stamp
	if t.stale != "" {
		from = t.committed.Stamp
		reason = t.stale
	}
	if err := r.openGapWithin(t, bounds, from, reason); err != nil {
		return err
	}
	return r.askForSurvey(ctx)
}

// openGap notes that a table awaits a copy, where a restart will find it.
func (r *run) openGap(t *table, from record.Stamp, reason string) error {
	return r.openGapWithin(t, nil, from, reason)
}

func (r *run) openGapWithin(t *table, bounds []string, from record.Stamp, reason string) error {
	r.resync.Spoil(t)
	o := t.origin
	if !t.live || o.Gap != nil && o.Gap.Bounds == nil {
		return nil
	}
	if o.Gap != nil {
		o.Gap = new(*o.Gap)
		o.Gap.Bounds = txlog.Unite(o.Gap.Bounds, bounds)
		return r.describe(t, o)
	}
	o.Gap = &txlog.OpenGap{From: from, Reason: reason, Bounds: bounds}
	if !r.observing {
		o.Gap.Warn(r.log, t.name)
	}
	r.writer.Gap(o.Gap.Of(t.name))
	return r.describe(t, o)
}

// askForSurvey waits for the stream to catch up first, so that a backlog of
// changes to a table's definition costs one copy, and no snapshot is held meanwhile.
func (r *run) askForSurvey(ctx context.Context) (err error) {
	if r.surveyAt == nil {
		r.surveyAt, err = r.server.markEnd(ctx)
	}
	return err
}
