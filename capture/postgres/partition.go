package postgres

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/record"
)

// The log has no rows for a partition that is attached, detached, dropped or truncated. Only the rows within its bounds
// can have changed, so only those are copied again: the copy reads them through the table, from whichever partitions
// have them now, and its end deletes no others. That needs bounds which the flow can hold against its own rows.

// canConfine reports whether a copy of a table can go by some bounds.
func (f *follower) canConfine(ctx context.Context, t *table, b bounds) (bool, error) {
	scope := t.scopeOf(b)
	if scope == nil || !t.hasKey() || !f.takesParts(t) {
		return false, nil
	}
	return txlog.CanScope(ctx, f.selection, t.schema, scope.Column)
}

// boundsToCopy returns those that a table's next copy is confined to.
func (f *follower) boundsToCopy(ctx context.Context, t *table) (bounds, error) {
	gap := t.shape.Gap
	if gap == nil || t.asked || !t.isSighted() || t.shape.Rewrite != nil {
		return nil, nil
	}
	b := bounds(gap.Bounds)
	if unfinished := t.shape.Parts; unfinished != nil {
		b = b.with(unfinished.Bounds)
	}
	if ok, err := f.canConfine(ctx, t, b); !ok {
		return nil, err
	}
	return b, nil
}

// keepDetached returns an earlier shape of a table without the partitions that have left it and whose rows stay current.
func (f *follower) keepDetached(ctx context.Context, t *table, earlier shape) (shape, error) {
	sh := earlier
	if !f.KeepDetached || !t.sighting.Partitioned {
		return sh, nil
	}
	sh.Leaves = maps.Clone(sh.Leaves)
	for oid, was := range earlier.Leaves {
		if _, stays := t.sighting.Leaves[oid]; stays || earlier.awaitsCopyOf(was.Bound) {
			continue
		}
		ok, err := f.canConfine(ctx, t, bounds{was.Bound})
		switch {
		case err != nil:
			return sh, err
		case ok && !t.sighting.keepsLeafWithin(earlier.storage, was.Bound):
			sh.Kept = sh.Kept.With(t.schema, t.scopeOf(bounds{was.Bound}))
			delete(sh.Leaves, oid)
		case !f.observer:
			txlog.WarnOfUnkept(f.Logger, t.name)
		}
	}
	return sh, nil
}

// awaitsCopyOf reports whether the rows within a partition's bound are to be copied again, and so may have left it.
func (sh shape) awaitsCopyOf(bound string) bool {
	return sh.Gap != nil && slices.Contains(sh.Gap.Bounds, bound) || sh.Parts != nil && slices.Contains(sh.Parts.Bounds, bound)
}

// keepsLeafWithin reports whether a partition that has a bound, or lies in one that has, has stayed since earlier.
func (s storage) keepsLeafWithin(earlier storage, bound string) bool {
	for oid, l := range s.Leaves {
		if _, stays := earlier.Leaves[oid]; stays && l.Bound == bound {
			return true
		}
	}
	return false
}

// keptThroughCopy returns the rows that a table's next copy spares.
func (f *follower) keptThroughCopy(ctx context.Context, t *table) (*txlog.Kept, error) {
	kept := t.shape.Kept
	if kept == nil || f.observer || t.sighting == nil { // A table that was renamed hands them on.
		return kept, nil
	}
	if !f.KeepDetached || t.shape.Dropped {
		return nil, nil
	}
	schema := f.caughtUpSchema(t)
	ok, err := txlog.CanScope(ctx, f.selection, schema, kept.Place(schema))
	if ok && t.hasKey() && f.takesParts(t) || err != nil {
		return kept, err
	}
	txlog.WarnOfUnkept(f.Logger, t.name)
	return nil, nil
}

// reviewScope starts a table's copy over if an earlier run has confined it by a column that the flow no longer holds.
func (f *follower) reviewScope(ctx context.Context, t *table, from record.Stamp) error {
	parts := t.shape.Parts
	if parts == nil || parts.Bounds == nil && t.shape.Kept == nil {
		return nil
	}
	column := t.partitionColumn()
	if parts.Bounds == nil {
		column = t.shape.Kept.Place(t.schema)
	}
	if ok, err := txlog.CanScope(ctx, f.selection, t.schema, column); ok || err != nil {
		return err
	}
	return f.openGap(t, from, "the column that the table is partitioned by was left out during its copy")
}

// changedLeaves says how the tables that hold a table's rows may have changed between two shapes without a trace in
// the log, or returns "". It also returns the bounds of those that have. Partitions that are new and that startedEmpty
// accepts have had all their rows logged, and so have the partitions and heirs that neverWritten accepts.
func changedLeaves(
	old, now shape, t *catalogTable, startedEmpty, neverWritten func(catalogLeaf) bool,
) (reason string, _ bounds) {
	var changed []string
	note := func(why string, of ...leaf) {
		reason = cmp.Or(reason, why)
		for _, l := range of {
			changed = append(changed, l.Bound)
		}
	}
	for oid, was := range old.Leaves {
		switch is, ok := now.Leaves[oid]; {
		case (!ok || is.Link != was.Link) && !now.Partitioned:
			note("a table that inherits from it has left it, or was out of the publication", was)
		case !ok:
			note("a partition was detached or dropped", was)
		case is.Link != was.Link:
			note("a partition was detached or dropped", was, is)
		case is.File != was.File && now.Partitioned:
			note("a partition was truncated or rewritten", is) // To truncate one is not published.
		case is.File != was.File && old.Altered != now.Altered:
			note("the table was rewritten", is) // VACUUM FULL and TRUNCATE alter no column.
		}
	}
	for _, l := range t.Leaves {
		switch _, known := old.Leaves[l.OID]; {
		case known:
		case l.Born && !startedEmpty(l), !l.Born && !neverWritten(l):
			note("a partition was attached", now.Leaves[l.OID])
		case l.File != l.OID: // A table's first file has the table's own number.
			note("a new partition was truncated or rewritten", now.Leaves[l.OID])
		}
	}
	for _, heir := range t.heirs {
		if _, known := old.Leaves[heir.OID]; !known && !neverWritten(heir.Leaves[0]) {
			note("a table with rows has come to inherit from it", now.Leaves[heir.OID])
		}
	}
	if slices.Contains(changed, "") {
		return reason, nil
	}
	if !slices.Contains(changed, defaultBound) {
		return reason, txlog.Unite(changed, changed)
	}
	inverse := []string{defaultBound}
	for _, was := range old.Leaves {
		if now.hasBound(was.Bound) && !slices.Contains(changed, was.Bound) {
			inverse = append(inverse, was.Bound)
		}
	}
	return reason, txlog.Unite(inverse, inverse)
}

func (s storage) hasBound(bound string) bool {
	for _, l := range s.Leaves {
		if l.Bound == bound {
			return true
		}
	}
	return false
}
