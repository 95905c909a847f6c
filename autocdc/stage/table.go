package stage

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/varve-cdc/varve/autocdc"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/spare"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
)

// table is one source table on its way to one target table.
type table struct {
	// number is the table's place in Stage.tables.
	number int

	options Options
	index   *state.Space

	// feed is nil for a table of a database.
	feed *feed

	// stored is the table as last committed, like meta and checkpoint. It is nil before the first commit.
	stored *targetSchema

	meta       tableMeta
	checkpoint record.Checkpoint

	// followed says that the flow has missed none of the table's changes.
	followed bool

	// inGap says that the table is known to be wrong until its next copy.
	inGap bool

	// gapFrom is the start of the gap that the source has opened, or zero.
	gapFrom record.Stamp

	// sharedKeyAt is the first instant since the last copy at which two rows of the source had one key, or zero.
	sharedKeyAt record.Stamp

	// warnedOfForgotten says that the log has told of a forgotten key that the source still sends.
	warnedOfForgotten bool

	// resyncing says that a resync is under way, and that no truncate has put the table right meanwhile.
	resyncing bool

	// resyncedAt is the stamp of the last resync. Changes that have it are its repairs, and have no place in the log.
	resyncedAt record.Stamp

	parts parts

	// expiredThrough is the horizon through which this stage has dropped versions, or zero.
	expiredThrough record.Stamp

	// awaited is a schema with another key, whose changes are passed over until its copy comes.
	awaited *record.Schema

	// latest is the layout of the newest change, and settled that of the newest
	// whole transaction. Only the latter may be committed.
	latest, settled *layout

	// The other fields are of the batch under way.

	// touched says that the unfinished transaction has touched the table.
	touched bool

	// changed says that a whole transaction has touched the table.
	changed bool

	// copied says that the batch copies the table, or ends its resync.
	copied bool

	// inherited is nil unless the batch gives a new table the history of its former name. Stored has the columns of that.
	inherited *inheritance

	// recodings are the changes of type that the batch has met, in order.
	recodings []recoding

	truncates []truncate
	prefetch  prefetchKeys
	edits     *edits
}

// truncate is a pending event that is for every key.
type truncate struct {
	ordinal uint64
	value   []byte

	// fills says that it deletes nothing. Its value is then a row of the defaults with which columns were added.
	fills bool

	// sparesMarked says that it ends a copy in parts.
	sparesMarked bool
}

// edits is a table's plan for one batch, with the matching updates of its state.
type edits struct {
	layout *layout
	plan   merge.Plan
	rule   autocdc.Rule
	index  *state.Update

	// events is nil unless the table is a feed's.
	events *state.Update

	// marks is nil unless the batch changes those of a copy in parts.
	marks *state.Update

	// rewrites says that the plan and the index begin empty, and that the open versions come as events.
	rewrites bool

	meta  tableMeta
	value []byte
}

func (e *edits) updates() []*state.Update {
	return slices.DeleteFunc([]*state.Update{e.index, e.events, e.marks}, func(u *state.Update) bool { return u == nil })
}

// reconciler turns one table's pending events into its edits.
type reconciler interface {
	// take is given the events by key, and then in their order of arrival.
	take(key []byte, ordinal uint64, value []byte) error
	finish() error
	close() error
}

func (t *table) reconciler(log *slog.Logger) (reconciler, error) {
	switch {
	case t.meta.Quarantine:
		return &quarantiner{table: t, log: log}, nil
	case t.feed != nil:
		return t.feedReconciler()
	default:
		cursor, err := prefetchingCursor(t.index, t.prefetch.index)
		if err != nil {
			return nil, err
		}
		return &logReconciler{table: t, cursor: cursor}, nil
	}
}

// bind makes schema the table's latest.
func (t *table) bind(schema *record.Schema) error {
	base := t.newestSchema()
	t.options.storedBefore = t.meta.Stored
	l, err := newLayout(schema, t.options, base)
	if err == nil && t.feed != nil {
		err = t.feed.admit(l.reader, t.options.Into)
	}
	if err == nil && base == nil && t.feed != nil && !t.options.Feed.Enveloped {
		t.warnOfUnknownColumns(schema)
	}
	if err == nil {
		t.latest = l
	}
	return t.tableError(err)
}

// newestSchema returns the target table as of the last change. It is nil for one that has had none.
func (t *table) newestSchema() *targetSchema {
	if t.latest != nil {
		return &t.latest.table
	}
	return t.stored
}

// warnOfUnknownColumns speaks up before a new feed stores what a mistyped list was to keep out.
// It is no error, since a later record may bring the column.
func (t *table) warnOfUnknownColumns(schema *record.Schema) {
	d := definition{Options: t.options, source: schema}
	for _, name := range slices.Concat(d.Stored.Only, d.Stored.Except, d.Tracked.Only, d.Tracked.Except,
		slices.Sorted(maps.Keys(d.Masks.Columns))) {
		if d.find(name) < 0 {
			t.feed.log.Warn("the options name a column that the records so far do not have",
				"column", name, "fix", "correct it, unless later records bring it")
		}
	}
}

// tableError marks an error as the fault of this table alone.
func (t *table) tableError(err error) error { return fault.OfTargetTable(t.options.Into, err) }

func (t *table) noteGap(gap record.Gap) {
	if gap.To == 0 {
		t.inGap = true
		t.gapFrom = gap.From
	}
}

// startEdits begins the table's plan in the batch with the given id.
func (t *table) startEdits(ctx context.Context, batch merge.Batch, id string, l *layout) error {
	e := &edits{layout: l, index: t.index.Update(), meta: t.meta}
	if t.isRewrittenFor(l) {
		e.rewrites = true
		e.index = t.index.Replacement()
	}
	e.meta.Migrations = l.table.Migrations
	e.meta.Origin = l.source.Origin
	e.meta.Multiset = l.source.WholeRows
	e.meta.Fields = l.table.fieldsToStore()
	e.meta.Behind = !t.followed && !t.copied
	if t.inGap && t.gapFrom == 0 && l.source.Unchecked && !t.copied {
		// This batch may let two rows share a key, so a resync that is cut short must not be forgotten.
		e.meta.Behind = true
	}
	e.meta.Ignored = l.ignored
	t.startMarks(e, id)
	if t.copied {
		e.meta.Stored = t.options.Stored
	}
	if t.copied || t.feed != nil {
		e.meta.Masks = t.options.Masks
	}
	if t.feed != nil {
		e.events = t.feed.events.Update()
		e.meta.Feed = &feedMeta{Batch: id, SequenceBy: t.options.Feed.SequenceBy, Order: t.feed.order}
	}
	encoded, err := json.Marshal(e.meta)
	if err != nil {
		return err
	}
	planned := l.table.tableAfter(t.stored)
	if t.inherited != nil {
		planned.Rewritten = t.inherited.from.Stored().Name == t.options.Into
		if !planned.Rewritten { // The table is new to the target.
			planned.Renamed = nil
		}
	}
	plan, err := batch.Plan(ctx, planned, string(encoded))
	if err != nil {
		return err
	}
	e.plan = plan
	e.rule = autocdc.NewRule(&l.Versioning, plan)
	t.edits = e
	return nil
}

// finishKey ends the rule's work on a key, and keeps an index of open versions in step.
func (e *edits) finishKey(key []byte) error {
	open, changed, err := e.rule.Finish()
	if e.layout.keepsLatest && e.rule.HadEvents() && open.Row != nil {
		open.Latest = e.rule.Latest()
		changed = true
	}
	switch {
	case err != nil || !changed || e.layout.source.Appends:
		return err
	case open.Row == nil:
		return e.index.Delete(key)
	default:
		value := appendStoredVersion(e.value[:0], open)
		e.value = spare.Scratch(value)
		return e.index.Set(key, value)
	}
}

// explain adds the table and key to an error of the rule, and its fix where there is one.
func (t *table) explain(key []byte, err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, autocdc.ErrNoPrevious) {
		return t.tableError(fault.Errorf("%s, key %s: %w", t.options.Into, t.latest.table.FormatKey(key), err).
			Fix("if rows were deleted from the target by hand, `varve resync %s` brings the current ones back",
				t.options.Into))
	}
	if errors.Is(err, autocdc.ErrSharedKey) {
		return t.tableError(fault.Errorf("%s, key %s: %w", t.options.Into, t.latest.table.FormatKey(key), err).
			Fix("run `varve resync %s`, after deleting one of them if both are still there; or choose other `keys`, "+
				"and run once with --full-refresh", t.options.Into))
	}
	return fmt.Errorf("writing %s: %w", t.options.Into, err)
}
