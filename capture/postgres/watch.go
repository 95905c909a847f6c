package postgres

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// poll compares the catalog with the tables' shapes, and publishes new tables.
// The catalog is ahead of the log, so a table that it shows to need a copy, or to
// be broken, is followed until the log has caught up with the poll.
func (f *follower) poll(ctx context.Context) error {
	f.pollDue = false
	var m mark
	if err := f.readClock(ctx, &m.time, &f.visible); err != nil {
		return fmt.Errorf("the connection to the source was lost: %w", err)
	}
	c, err := f.readPublished(ctx)
	if err == nil && len(c.conflicts) > 0 {
		err = problemError(c.conflicts[0])
	}
	if err == nil {
		err = f.findRenames(ctx, c)
	}
	if err == nil {
		err = c.keylessStop()
	}
	if err != nil {
		return err
	}
	for _, t := range f.sortedTables() {
		if err := f.compare(ctx, t, c); err != nil {
			return err
		}
	}
	f.admit(c)
	f.noteLeftOut(c, record.StampOf(m.time))
	f.indexHeirs()
	if err := f.control.QueryRow(ctx, "SELECT ("+logEnd+" - '0/0')::int8").
		Scan((*uint64)(&m.end)); err != nil {
		return err
	}
	f.polled = m
	if err := f.watchCollations(ctx, c); err != nil {
		return err
	}
	if err := f.planColumns(ctx); err != nil {
		return err
	}
	if err := f.planRewrites(ctx); err != nil {
		return err
	}
	// What was found for a table that the replay is still behind is not committed yet.
	if f.out.Checkpoint().Position >= f.furthest {
		f.resume.Checked = record.StampOf(m.time)
		f.resume.Horizon = oldestRunning(f.visible)
		f.resumeText = f.resume.String()
	}
	f.planAction()
	return nil
}

// planAction sets or clears actAt.
func (f *follower) planAction() {
	for _, t := range f.tables {
		if t.needsCopy() {
			if f.actAt == 0 {
				f.actAt = f.polled.end
			}
			return
		}
	}
	f.actAt = 0
}

// broken returns the error of the first broken table, if there is one.
func (f *follower) broken() error {
	for _, t := range f.sortedTables() {
		if t.broken != nil {
			return fault.OfSourceTable(t.name, t.broken)
		}
	}
	return nil
}

func (f *follower) compare(ctx context.Context, t *table, c *catalog) error {
	if !t.copied { // admit takes it up again, as it is now
		delete(f.tables, t.name)
		return nil
	}
	found := c.table(t.name)
	t.exists = c.exists[t.shape.OID]
	t.shape.Released = t.shape.released(found, c)
	t.renamed = nil
	if t.exists && (found == nil || found.OID != t.shape.OID) {
		if at := slices.IndexFunc(c.tables, func(other *catalogTable) bool { return other.OID == t.shape.OID }); at >= 0 {
			t.renamed = f.sight(c.tables[at], c)
		}
	}
	t.sighting = nil
	t.unfit = false
	if found == nil {
		if t.shape.Dropped {
			return nil
		}
		return f.openGap(t, f.checked, "the table was dropped, renamed or made a partition")
	}
	t.sighting = f.sight(found, c)
	if inGap, err := f.holdBack(t, found); inGap || err != nil {
		return err
	}
	switch omission := f.omission(c.publication, found.Partitioned); {
	case t.broken != nil:
		return nil //nolint:nilerr // the flow stops for it once the log has caught up
	case omission != nil:
		t.broken = problemError(*omission)
	case found.unusable != nil && !t.isSighted():
		t.unfit = true // as while a dump is restored, which adds the key last
		return f.openGap(t, f.checked, found.unusable.Message)
	case found.unusable != nil:
		t.broken = fault.Errorf("%s, so it can no longer be followed", found.unusable.Message).
			Fix("%s Or add the table to `exclude`", found.unusable.Fix)
	case !t.keepsKey(t.sighting) && !t.canTakeKey(t.sighting):
		t.broken = changedKey(t.name, t.shape.keyNames(), found.keys)
	case !t.isSighted() && t.shape.Gap != nil:
		return nil
	case !t.isSighted():
		return f.openGap(t, f.checked, "the table was created again, or another took its name")
	default:
		return f.compareRows(ctx, t, found)
	}
	f.actAt = 0 // so that it is set from this poll
	return f.openGap(t, f.checked, "a schema change stopped the flow")
}

// compareRows looks for a change that gave a table's rows other values, and logged none.
func (f *follower) compareRows(ctx context.Context, t *table, found *catalogTable) error {
	defaults, filled := f.findDefaults(t, found)
	reason := f.unloggedValues(t, t.caughtUp().columns, t.sighting.decoder, filled)
	if t.awaitsKey() {
		reason = txlog.OtherKeyReason
	}
	reason = cmp.Or(reason, unloggedChange(t.shape, t.sighting.shape, found))
	attached, err := f.keepDetached(ctx, t, t.shape)
	if err != nil {
		return err
	}
	var changed bounds
	if reason == "" {
		startedEmpty := func(l catalogLeaf) bool { return f.startedEmpty(ctx, l) }
		neverWritten := func(l catalogLeaf) bool { return f.neverWritten(ctx, l) }
		reason, changed = changedLeaves(attached, t.sighting.shape, found, startedEmpty, neverWritten)
	}
	pending := t.shape.Rewrite
	if reason == "" {
		reason, pending = f.findUnlogged(ctx, t, found)
	}
	parts := t.shape.partsAfter(t.sighting.storage)
	if reason == "" && parts != t.shape.Parts && (t.shape.Unchecked || attached.Kept != t.shape.Kept) {
		// The flow would take a row that comes again for a second one with its key, or not spare the rows that it keeps.
		reason = "the table was rewritten or lost a partition during its copy"
	}
	if reason != "" {
		if err := f.openGapWithin(t, changed, f.checked, reason); err != nil {
			return err
		}
	}
	sh := t.shape
	sh.Parts = parts
	sh.Kept = attached.Kept.Without(t.schema, t.scopeOf(changed))
	sh.storage = t.sighting.storage
	sh.Former = found.former
	sh.Rewrite = pending
	sh.Defaults = defaults
	if sh.origin() == t.schema.Origin {
		return nil
	}
	t.amend(sh)
	return f.out.Add(record.Change{Schema: t.schema, Op: record.Describe})
}

// admit takes up the usable tables that the flow does not have yet.
func (f *follower) admit(c *catalog) {
	for _, found := range c.tables {
		switch {
		case f.tables[found.Name] != nil || f.observer || found.hindrance() != nil:
		case c.publication.holds(found):
			t := &table{name: found.Name, sighting: f.sight(found, c)}
			f.adopt(t, t.sighting.shape, t.sighting.decoder)
			f.tables[t.name] = t
		}
	}
}

// startedEmpty reports whether a new partition has no row from the transaction
// that made and attached it. Where that cannot be seen, the answer is no.
func (f *follower) startedEmpty(ctx context.Context, l catalogLeaf) (empty bool) {
	err := f.control.QueryRow(ctx, fmt.Sprintf(`
		SELECT NOT EXISTS (SELECT FROM ONLY %s r, pg_inherits i WHERE i.inhrelid = %d AND r.xmin = i.xmin)`,
		l.Name, l.OID)).Scan(&empty)
	return err == nil && empty
}

// neverWritten reports whether a table still has its first file, and that is empty.
func (f *follower) neverWritten(ctx context.Context, l catalogLeaf) (empty bool) {
	err := f.control.QueryRow(ctx, "SELECT pg_relation_size($1::oid) = 0", l.OID).Scan(&empty)
	return err == nil && empty && l.File == l.OID
}
