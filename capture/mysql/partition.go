package mysql

import (
	"context"
	"encoding/json"
	"reflect"
	"slices"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/mysql/internal/statement"
	"github.com/varve-cdc/varve/record"
)

// The log has no rows for a partition that is dropped, truncated or exchanged. Only the rows within its bounds can have
// changed, so only those are copied again. The statement does not give the bounds, and the catalog no longer has them.
// So each table's origin notes its partitions beforehand.

// partitionLook is what the catalog had of some tables' partitions. It holds once the stream is at its end.
type partitionLook struct {
	end    *mark
	tables map[*table][]partitionRow
}

// lookAtPartitions is part of each survey.
func (r *run) lookAtPartitions(ctx context.Context, found []*definition) (err error) {
	look := partitionLook{tables: map[*table][]partitionRow{}}
	for _, d := range found {
		if t := r.tables[r.server.fold(d.name)]; t != nil && d.isPartitioned {
			if look.tables[t], err = r.server.readPartitions(ctx, d.name); err != nil {
				return err
			}
		}
	}
	if len(look.tables) > 0 {
		look.end, err = r.server.markEnd(ctx)
	}
	r.partitions = look
	return err
}

// adoptPartitions notes those of the last look, where no statement has touched their table since.
func (r *run) adoptPartitions() error {
	look := r.partitions
	r.partitions = partitionLook{}
	for t, rows := range look.tables {
		o := t.origin
		o.Partitioning = partitioningOf(rows, o)
		if !t.live || r.position < t.committed.Position || reflect.DeepEqual(o.Partitioning, t.origin.Partitioning) {
			continue
		}
		if o.Partitioning.column(t.schema) != t.origin.Partitioning.column(t.schema) && t.hasBounds() {
			continue
		}
		if err := r.describe(t, o); err != nil {
			return err
		}
	}
	return nil
}

// hasBounds reports whether a table awaits or is having a copy of only some partitions.
func (t *table) hasBounds() bool {
	o := t.origin
	return o.Gap != nil && o.Gap.Bounds != nil || o.Parts != nil && o.Parts.Bounds != nil
}

// alterPartitions follows a statement that names partitions, or defines them.
func (r *run) alterPartitions(ctx context.Context, t *table, change statement.PartitionChange) error {
	const reason = "a partition was dropped, truncated or exchanged"
	before := t.origin.Partitioning
	spans, isExact := before.spansOf(change.Names)
	canConfine, err := r.canScope(ctx, t, before.column(t.schema))
	if err != nil {
		return err
	}
	if !canConfine {
		spans = nil
	}
	losesRows := change.Action == statement.DetachPartitions || change.Action == statement.RefillPartitions ||
		change.Action == statement.ReorganizePartitions && (before == nil || !before.ByRange)
	o := t.origin
	switch change.Action {
	case statement.Repartition:
		o.Partitioning = nil
	case statement.DetachPartitions, statement.ReorganizePartitions:
		o.Partitioning = before.without(change.Names)
	default:
	}
	if change.Action == statement.DetachPartitions && r.source.KeepDetached {
		if spans != nil && isExact {
			o.Kept = o.Kept.With(t.schema, &record.Scope{Column: before.column(t.schema), Spans: t.withoutDoubted(spans)})
			losesRows = o.Parts != nil // The copy under way does not spare these rows.
		} else if !r.observing {
			txlog.WarnOfUnkept(r.log, t.name)
		}
	}
	if change.Action == statement.Repartition && t.hasBounds() {
		losesRows = true
	}
	if err := r.describe(t, o); err != nil {
		return err
	}
	if losesRows {
		return r.copyAgainWithin(ctx, t, boundsOf(spans), reason)
	}
	return r.askForSurvey(ctx)
}

// withoutDoubted returns some spans less those that await a copy, whose stored rows may have left the partition.
func (t *table) withoutDoubted(spans record.Spans) record.Spans {
	var bounds []string
	if gap := t.origin.Gap; gap != nil {
		bounds = gap.Bounds
	}
	if parts := t.origin.Parts; parts != nil {
		bounds = slices.Concat(bounds, parts.Bounds)
	}
	doubted := t.scopeOf(bounds)
	if doubted == nil {
		return spans
	}
	return spans.Without(t.schema.Columns[doubted.Column].Type, doubted.Spans)
}

// canScope reports whether a copy of a table can go by a column, which may be -1. An observer takes it that the flow's can.
func (r *run) canScope(ctx context.Context, t *table, column int) (bool, error) {
	if len(t.origin.Keys) == 0 || t.origin.Unchecked || !r.observing && !r.takesParts(t) {
		return false, nil
	}
	return txlog.CanScope(ctx, r.selection, t.schema, column)
}

// boundsOf returns spans as a txlog.OpenGap has them. They are of the column of the table's partitioning.
func boundsOf(spans record.Spans) (bounds []string) {
	for _, span := range spans {
		encoded, _ := json.Marshal(span) // Bytes cannot fail.
		bounds = append(bounds, string(encoded))
	}
	return bounds
}

// scopeOf is the inverse of boundsOf. It returns nil for the whole table.
func (t *table) scopeOf(bounds []string) *record.Scope {
	scope := &record.Scope{Column: t.origin.Partitioning.column(t.schema)}
	for _, bound := range bounds {
		var span record.Span
		if json.Unmarshal([]byte(bound), &span) != nil {
			return nil
		}
		scope.Spans = append(scope.Spans, span)
	}
	if scope.Column < 0 || scope.Spans == nil {
		return nil
	}
	return scope
}

// boundsToCopy returns those that a table's next copy is confined to, or nil.
func (r *run) boundsToCopy(ctx context.Context, t *table) ([]string, error) {
	gap := t.origin.Gap
	if gap == nil || t.asked || t.stale != "" {
		return nil, nil
	}
	bounds := gap.Bounds
	if unfinished := t.origin.Parts; unfinished != nil {
		bounds = txlog.Unite(bounds, unfinished.Bounds)
	}
	scope := t.scopeOf(bounds)
	if scope == nil {
		return nil, nil
	}
	if ok, err := r.canScope(ctx, t, scope.Column); !ok {
		return nil, err
	}
	return bounds, nil
}

// reviewKept gives up the rows that a table of the snapshot has kept, unless its copy can spare them.
func (r *run) reviewKept(ctx context.Context, t *table) error {
	o := t.origin
	if o.Kept == nil || r.observing {
		return nil
	}
	ok, err := r.canScope(ctx, t, o.Kept.Place(t.schema))
	if r.source.KeepDetached && ok && r.canPage(t) || err != nil {
		return err
	}
	if r.source.KeepDetached {
		txlog.WarnOfUnkept(r.log, t.name)
	}
	o.Kept = nil
	t.setOrigin(o)
	return nil
}
