package stage

import (
	"bytes"
	"errors"
	"slices"

	"github.com/varve-cdc/varve/autocdc"
	"github.com/varve-cdc/varve/internal/spare"
	"github.com/varve-cdc/varve/record"
)

// feedReconciler merges a batch's entries into each key's stored ones, and edits the versions that this changes.
//
// # The problem
//
// A feed's events come in any order, and more than once. The rule needs them in order, and the versions alone do not
// say enough to place a late one: an absorbed event or a delete of a missing key leaves no trace in them. So the state
// keeps each key's events, as entries. To work a key's whole history out anew for each event would be simple, but would
// make every event cost as much as that history is long. Instead only a span of the entries is replayed.
//
// # Invariants
//
//  1. A key's versions are a function of its stored entries, in their order. So they cannot depend on the order of
//     arrival or on batching.
//  2. What an entry takes from those before it, its stamp and its inherited values, is stored with it. So a replay can
//     start at the entry before a new one.
//  3. A replay converges at the first stored entry that comes out as it was: all later entries would too.
//  4. Only versions that differ from the stored ones are edited, and each at most once in a batch.
//
// # Example
//
// The stored entries are a@5, a@10, a@15 and c@20, so the versions are a [5,20) and c [20,∞). Now b@12 comes. The
// replay resumes after a@10, takes b@12, and converges at a@15, whose row has not changed. The rule gives a
// [5,12), b [12,15) and a [15,20). The first replaces a [5,20), the other two are inserted, and c [20,∞) is not
// touched.
type feedReconciler struct {
	*table
	ordering ordering

	// optionsID is that of the present options.
	optionsID int

	// onceKeptFirst is the result of feed.onceKeptFirst for the present options.
	onceKeptFirst bool

	events historyCursor
	writer versionWriter

	// typeTwo is the same as writer for a Type 2 table, and nil for Type 1.
	typeTwo *typeTwoWriter

	// highest is the feed's highest sequence, with this batch's entries so far.
	highest record.Value

	// key is the key under way. It is empty before the first.
	key []byte

	// arrived has the key's entries and the batch's truncates, in order of arrival.
	arrived []arrival

	// fresh has those of arrived that are to be stored, in their own order.
	fresh []entry

	value []byte

	ties, orphans, tooLate int
}

// versionWriter turns the replayed spans of a key's entries into edits.
type versionWriter interface {
	// resume starts a span after an entry, which may be none. No later entry has the same sequence.
	resume(before *entry) error

	// step takes the span's next entry.
	step(e *entry) error

	// converge ends a span at an entry from whose sequence on all is as it was.
	converge(e *entry)

	// end finishes the key.
	end() error
	close() error
}

func (t *table) feedReconciler() (reconciler, error) {
	events, err := prefetchingCursor(t.feed.events, t.prefetch.events)
	if err != nil {
		return nil, err
	}
	index, err := prefetchingCursor(t.index, t.prefetch.index)
	if err != nil {
		return nil, errors.Join(err, events.Close())
	}
	r := &feedReconciler{
		table: t, ordering: t.edits.layout.reader.ordering, events: historyCursor{cursor: events},
		highest: slices.Clone(t.feed.highest),
	}
	c := t.conversionTo(t.edits.layout)
	r.optionsID = t.feed.registerOptions(newOptionsVersion(t.edits.layout, t.options))
	if t.edits.layout.IsTypeTwo() {
		r.onceKeptFirst = t.feed.onceKeptFirst(r.optionsID)
		r.typeTwo = newTypeTwoWriter(t.edits, &r.events, index)
		r.writer = r.typeTwo
	} else {
		r.writer = &typeOneWriter{edits: t.edits, events: &r.events, index: index, conversion: c}
	}
	if c.from != nil {
		r.convertAsRead(c)
	}
	for _, tr := range t.truncates {
		t.feed.addTableEvent(arrival{entry: parsePendingEntry(tr.value), ordinal: tr.ordinal})
	}
	return r, nil
}

func (r *feedReconciler) take(key []byte, ordinal uint64, value []byte) error {
	if !bytes.Equal(key, r.key) {
		if err := r.moveTo(key); err != nil {
			return err
		}
		r.key = append(r.key[:0], key...)
	}
	if len(r.arrived) == cap(r.arrived) {
		// A hot key has many entries, and append grows a large slice by only a quarter.
		r.arrived = slices.Grow(r.arrived, 2*len(r.arrived))
	}
	r.arrived = append(r.arrived, arrival{entry: r.pendingEntry(ordinal, value, r.edits.layout), ordinal: ordinal})
	r.arrived[len(r.arrived)-1].optionsID = r.optionsID
	return nil
}

// moveTo finishes the key under way. A truncate or an export also concerns the
// keys between it and next. A nil next is the end of the table.
func (r *feedReconciler) moveTo(next []byte) error {
	if len(r.key) > 0 {
		if err := r.reconcileKey(r.key); err != nil {
			return err
		}
	}
	for key := r.key; len(r.truncates) > 0; {
		key = r.events.nextKey(key, len(r.settled.keys))
		if key == nil || next != nil && bytes.Compare(key, next) >= 0 {
			break
		}
		if err := r.reconcileKey(key); err != nil {
			return err
		}
	}
	return r.events.err
}

func (r *feedReconciler) finish() error {
	if err := r.moveTo(nil); err != nil {
		return err
	}
	if r.ties > 0 && r.ordering == byExport {
		r.feed.log.Warn("an export has different rows with the same key, and the later of each wins",
			"ties", r.ties, "fix", "add the column that tells them apart to keys")
	} else if r.ties > 0 {
		r.feed.log.Warn("different events have the same key and sequence, and the later of each wins",
			"ties", r.ties, "fix", "add a column that breaks ties to sequence_by")
	}
	if r.orphans > 0 {
		r.feed.log.Warn("updates leave out unchanged values that no earlier event gave, which read NULL until one comes",
			"updates", r.orphans)
	}
	if r.tooLate > 0 {
		r.feed.log.Warn("dropping events that precede what late_events has let go of", "events", r.tooLate)
	}
	r.feed.counts.Ties += int64(r.ties)
	r.feed.counts.Late += int64(r.tooLate)
	r.feed.horizon = r.feed.settledHorizon
	r.feed.highest = r.highest
	if err := r.feed.keyChanges.save(r.edits.events); err != nil {
		return err
	}
	return r.feed.save(r.edits.events)
}

func (r *feedReconciler) close() error {
	return errors.Join(r.events.cursor.Close(), r.writer.close())
}

func (r *feedReconciler) reconcileKey(key []byte) (err error) {
	isLate := func(a arrival) bool { return !r.isNewest(&a.entry) }
	if len(r.arrived) > 0 && !slices.ContainsFunc(r.arrived, isLate) && !r.feed.keyChanges.isLastDeleted(key) {
		r.typeTwo.assumeOpenVersion(key)
	} else {
		r.events.open(key)
	}
	r.keepLastDelete(key)
	r.fresh = r.fresh[:0]
	if r.ordering == byExport {
		r.placeExported()
	} else {
		err = r.placeArrived()
	}
	r.arrived = r.arrived[:0]
	fresh := r.dedupe(r.fresh)
	if err == nil && !r.edits.layout.IsTypeTwo() && !r.options.Feed.IgnoreNullUpdates {
		fresh, err = r.keepLast(fresh)
	}
	if r.ordering == byEnvelope && r.typeTwo != nil {
		fresh = r.backdateSnapshots(fresh)
	}
	for err == nil && len(fresh) > 0 {
		fresh, err = r.replay(fresh)
		if err == nil && len(fresh) == 0 {
			err = r.writer.end()
		}
	}
	return errors.Join(r.events.err, r.explain(key, err))
}

// replay works through one span, from the first fresh entry until it converges, and returns the fresh entries that lie
// beyond.
func (r *feedReconciler) replay(fresh []entry) ([]entry, error) {
	previous := parseStoredEntry(r.events.before(fresh[0].order))
	before := previous
	if r.ordering != byEnvelope && previous.order != nil && bytes.Equal(previous.At, fresh[0].At) {
		before = parseStoredEntry(r.events.before(r.settled.reader.sequence.AppendOrdered(nil, previous.At)))
	}
	if err := r.writer.resume(&before); err != nil {
		return nil, err
	}
	for {
		kept := parseStoredEntry(r.events.after(previous.order))
		e := kept
		isFresh := len(fresh) > 0 && (kept.order == nil || compareEntries(fresh[0], kept) <= 0)
		if isFresh {
			e = fresh[0]
			fresh = fresh[1:]
		} else if kept.order == nil {
			return nil, nil
		}
		r.derive(&e, &previous)
		if !isFresh && bytes.Equal(e.sequence(), kept.sequence()) && autocdc.SameRow(e.shown(), kept.shown()) &&
			r.mayConverge(&e) {
			if len(fresh) == 0 || r.ordering == byEnvelope || !bytes.Equal(fresh[0].At, e.At) {
				// Passing &e would put every entry on the heap.
				previous = e
				r.writer.converge(&previous)
				return fresh, nil
			}
			// Of the entries with one sequence, only the last counts.
			previous = parseStoredEntry(r.events.before(fresh[0].order))
			continue
		}
		if r.ordering == byColumns && r.typeTwo != nil && r.typeTwo.sequence.Compare(e.At, r.highest) > 0 {
			r.highest = autocdc.NotNull(append(r.highest[:0], e.At...))
		}
		r.value = appendStoredEntry(r.value[:0], &e)
		if err := r.edits.events.Set(r.events.place(e.order), r.value); err != nil {
			return nil, err
		}
		r.value = spare.Scratch(r.value)
		previous = e
		if r.events.err != nil {
			return nil, nil //nolint:nilerr // the caller reports it
		}
		if err := r.writer.step(&previous); err != nil {
			return nil, err
		}
	}
}

// mayConverge reports whether the stored version can stand for an entry and the rest of those that it has absorbed.
func (r *feedReconciler) mayConverge(e *entry) bool {
	return !r.onceKeptFirst || e.Row == nil || r.typeTwo.validAt(e.sequence()).Start.Equal(e.sequence())
}

// derive works out what an entry takes from the one before it.
func (r *feedReconciler) derive(e, previous *entry) {
	if len(e.Unchanged) > 0 && previous.Row == nil {
		r.orphans++
	}
	e.inherit(r.feed.rowToInherit(e, previous))
	if e.Row != nil {
		e.AlsoTracked = r.feed.stillTracked(e.optionsID, r.optionsID)
	}
	if r.ordering == byEnvelope {
		e.restamp(previous)
	}
}

// keepLast drops what a Type 1 table can never need: every entry before one that inherits nothing.
func (r *feedReconciler) keepLast(fresh []entry) ([]entry, error) {
	for i := len(fresh) - 1; i >= 0; i-- {
		if next := parseStoredEntry(r.events.after(fresh[i].order)); next.order != nil && next.standsAlone() {
			return fresh[i+1:], nil
		}
		if !fresh[i].standsAlone() {
			continue
		}
		for old := r.events.before(fresh[i].order); old.order != nil; old = r.events.before(old.order) {
			if err := r.edits.events.Delete(r.events.place(old.order)); err != nil {
				return nil, err
			}
		}
		return fresh[i:], nil
	}
	return fresh, nil
}
