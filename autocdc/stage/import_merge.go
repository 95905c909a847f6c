package stage

import (
	"bytes"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/varve-cdc/varve/autocdc"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
)

// These say whether a sorted version is the table's own or an imported one.
const (
	ownSide = iota
	importedSide
)

// importMerger turns each key's imported versions into events, up to the boundary at which the table's own history
// begins.
//
// A database's table has one boundary, its first copy. The rule makes versions of the events, and takes the key's own
// first version as the last of them, so that it absorbs that one if nothing differs.
//
// A feed shows only what changes, so each key has its own boundary: its first entry, or a truncate or export before
// that. The events become entries, among which later ones find their places. Where a key's first entries have been
// dropped, no event can come that early any more, and the key is treated as a database's.
type importMerger struct {
	*table

	// The table's plan gets the edits, after Insert and Remove have counted them.
	merge.Plan

	sequence record.Type
	rule     autocdc.Rule
	index    *state.Cursor

	// feedEvents replays a feed's entries. It is nil for a database.
	feedEvents *feedReconciler

	// boundary is where a database's own history begins. It is nil for a feed.
	boundary record.Value

	// expired is the instant by which a version must not have ended if retain is to keep it, or nil.
	expired record.Value

	result Imported

	// The first and last sequences of the imported events give the span of the gap.
	first, last record.Value

	// The other fields are of the key under way.
	key []byte

	// own is the key's own first version, unless that starts after the boundary.
	own autocdc.StoredVersion

	begun bool

	// until is the key's boundary, or nil if it has none.
	until record.Value

	// closer is the truncate or export that is the key's boundary, if one is.
	closer *entry

	// asEntries says that the key's events are stored as entries, and do not go straight to the rule.
	asEntries bool

	entries []entry

	// alive says that an imported version has begun.
	alive bool

	// aliveEnd is where the last imported version ends.
	aliveEnd record.Value
}

func newImportMerger(t *table, log *slog.Logger) (_ *importMerger, err error) {
	w := &importMerger{table: t, Plan: t.edits.plan, sequence: *t.latest.table.Sequence}
	w.rule = autocdc.NewRule(&t.latest.Versioning, joiningPlan{w})
	t.edits.plan = w
	if t.options.Retain > 0 {
		w.expired = sequenceAt(w.sequence, time.Now().Add(-t.options.Retain))
	}
	w.index, err = t.index.Cursor()
	if err != nil || t.feed == nil {
		return w, err
	}
	events, err := t.reconciler(log)
	if err != nil {
		return nil, errors.Join(err, w.index.Close())
	}
	w.feedEvents = events.(*feedReconciler)
	return w, nil
}

// Insert counts a version as added. One that is joined to an imported version is removed, and inserted with the earlier
// start.
func (w *importMerger) Insert(v merge.Version) (merge.RowID, error) {
	w.result.Added++
	return w.Plan.Insert(v)
}

// Remove counts a version as joined, and takes back the count of the Insert that goes with it.
func (w *importMerger) Remove(id merge.RowID, v merge.Version) error {
	w.result.Added--
	w.result.Joined++
	return w.Plan.Remove(id, v)
}

func (w *importMerger) take(sorted []byte, _ uint64, value []byte) error {
	rest := record.Row(sorted)
	for range w.latest.keys {
		_, rest = rest.Next()
	}
	if key := sorted[:len(sorted)-len(rest)]; !bytes.Equal(key, w.key) {
		if err := w.finishKey(); err != nil {
			return w.explain(w.key, err)
		}
		w.key = append(w.key[:0], key...)
		w.own = autocdc.StoredVersion{}
		w.begun = false
	}
	if value[0] == ownSide {
		if w.own.Row == nil {
			w.own = parseStoredVersion(bytes.Clone(value[1:]))
		}
		return nil
	}
	if !w.begun {
		w.beginKey()
	}
	switch v := parseStoredVersion(value[1:]); {
	case w.until != nil && w.sequence.Compare(v.Start, w.until) >= 0:
		w.result.Later++
	case w.isExpired(v.End) || w.isExpired(w.until) || w.options.forgotten.HasKey(&w.latest.table.Table, w.key):
		w.result.Dropped++
	default:
		return w.explain(w.key, w.takeImported(v.Version))
	}
	return nil
}

func (w *importMerger) isExpired(end record.Value) bool {
	return end != nil && w.sequence.Compare(end, w.expired) <= 0
}

func (w *importMerger) beginKey() {
	w.begun = true
	w.until = w.boundary
	w.closer = nil
	w.asEntries = false
	w.entries = w.entries[:0]
	w.rule.Begin(autocdc.StoredVersion{})
	if w.feedEvents == nil {
		if !w.own.Start.Equal(w.boundary) {
			w.own = autocdc.StoredVersion{}
		}
		return
	}
	w.feedEvents.events.open(w.key)
	first := parseStoredEntry(w.feedEvents.events.after(nil))
	closer := (*entry)(nil)
	if tableEvents := w.feed.tableEvents; len(tableEvents) > 0 &&
		(first.order == nil || compareEntries(tableEvents[0].entry, first) < 0) {
		first = tableEvents[0].entry
		closer = &tableEvents[0].entry
	}
	// What followed such an end may have been dropped, so no entry can be stored before it.
	isOldEnd := first.order != nil && first.Row == nil && w.feed.expired(&first, w.sequence)
	if at := w.feed.emptied; at != nil && (first.order == nil || w.sequence.Compare(at, first.At) < 0) {
		first = entry{order: []byte{}, Event: autocdc.Event{At: at}}
		// No event can arrive before a truncate that had no order, either.
		isOldEnd = true
	}
	ownIs := w.sequence.Compare(w.own.Start, slices.MaxFunc([]record.Value{first.At, first.stamp}, w.sequence.Compare))
	switch {
	case w.own.Row != nil && (first.order == nil || ownIs < 0 || ownIs == 0 && isOldEnd):
		w.until = w.own.Start
	case isOldEnd:
		w.until = first.At
		w.own = autocdc.StoredVersion{}
	default:
		w.asEntries = true
		w.until = first.At
		w.closer = closer
	}
}

func (w *importMerger) takeImported(v merge.Version) error {
	if w.alive && !w.aliveEnd.Equal(v.Start) {
		if err := w.step(w.aliveEnd, nil); err != nil {
			return err
		}
	}
	w.alive = true
	w.aliveEnd = bytes.Clone(v.End)
	return w.step(v.Start, v.Row)
}

func (w *importMerger) step(at record.Value, row record.Row) error {
	if w.first == nil || w.sequence.Compare(at, w.first) < 0 {
		w.first = bytes.Clone(at)
	}
	if w.sequence.Compare(at, w.last) > 0 {
		w.last = bytes.Clone(at)
	}
	e := autocdc.Event{At: at, Row: row}
	if w.latest.Metadata != nil {
		e.Cause = autocdc.CauseOf(autocdc.OpImport)
	}
	if !w.asEntries {
		return w.rule.Apply(e)
	}
	kept := entry{Event: e, optionsID: w.feedEvents.optionsID, order: w.sequence.AppendOrdered(nil, at)}
	kept.At = bytes.Clone(at)
	kept.Row = bytes.Clone(row)
	if w.feedEvents.ordering == byEnvelope {
		kept.flags = isImported
		kept.order = orderBeforeLog(w.sequence, at)
	} else {
		for range max(0, len(w.options.Feed.SequenceBy)-1) {
			kept.order = w.sequence.AppendOrdered(kept.order, nil)
		}
		kept.order = append(kept.order, rankEvent)
	}
	w.entries = append(w.entries, kept)
	return nil
}

func (w *importMerger) finishKey() (err error) {
	if !w.alive {
		return nil
	}
	w.alive = false
	switch {
	case w.aliveEnd != nil && (w.until == nil || w.sequence.Compare(w.aliveEnd, w.until) < 0):
		err = w.step(w.aliveEnd, nil)
	case w.closer != nil:
		w.entries = append(w.entries, *w.closer)
	case w.asEntries:
	case w.own.Row == nil || !w.latest.SameVersion(w.rule.Latest(), w.own.Row):
		err = w.step(w.until, nil)
	default:
		err = w.rule.Apply(autocdc.Event{At: w.until, Row: w.own.Row, Cause: autocdc.CauseOf(autocdc.OpImport)})
	}
	if err == nil && !w.asEntries {
		_, _, err = w.rule.Finish()
		return err
	}
	for fresh := w.entries; err == nil && len(fresh) > 0; {
		fresh, err = w.feedEvents.replay(fresh)
		if err == nil && len(fresh) == 0 {
			err = errors.Join(w.feedEvents.writer.end(), w.feedEvents.events.err)
		}
	}
	return err
}

// joiningPlan is the plan of an importMerger's rule. The one version that the rule leaves open has absorbed the key's
// own first version, and takes its place.
type joiningPlan struct{ *importMerger }

func (a joiningPlan) Insert(v merge.Version) (id merge.RowID, err error) {
	if v.End != nil {
		return a.importMerger.Insert(v)
	}
	own := a.own
	l := a.latest
	v.End = own.End
	if l.Metadata != nil {
		v.Row = l.Metadata.AppendWith(nil, v.Row, autocdc.MetaEndOp, l.Metadata.Get(own.Row, autocdc.MetaEndOp))
	}
	if err := a.Remove(own.ID, own.Version); err != nil {
		return id, err
	}
	if id, err = a.importMerger.Insert(v); err != nil {
		return id, err
	}
	joined := autocdc.StoredVersion{Version: v, ID: id}
	index := a.edits.index
	switch {
	case a.feed != nil:
		place := func(start record.Value) []byte {
			return appendInverted(slices.Clone(a.key), a.sequence.AppendOrdered(nil, start))
		}
		return id, errors.Join(index.Delete(place(own.Start)), index.Set(place(v.Start), appendStoredVersion(nil, joined)))
	case own.End != nil:
		return id, nil
	case l.keepsLatest:
		stored, err := a.index.Get(a.key)
		if stored == nil {
			return id, err
		}
		was := parseOpenVersion(stored)
		joined.Latest = was.LatestRow()
	}
	return id, index.Set(a.key, appendStoredVersion(nil, joined))
}

func (w *importMerger) finish() error {
	if err := w.finishKey(); err != nil || w.feedEvents == nil {
		return w.explain(w.key, err)
	}
	return w.feedEvents.finish()
}

func (w *importMerger) close() error {
	if w.feedEvents == nil {
		return w.index.Close()
	}
	return errors.Join(w.index.Close(), w.feedEvents.close())
}

// span returns the gap that marks what was imported, unless that is nothing or the sequence is no timestamp.
func (w *importMerger) span() []record.Gap {
	if w.first == nil || w.sequence.Kind != record.TimestampTZ && w.sequence.Kind != record.Timestamp {
		return nil
	}
	gap := record.Gap{
		Table: w.options.Into, From: nonZero(w.first.Int()), To: nonZero(w.last.Int() + 1), Reason: ImportReason,
	}
	if w.boundary != nil {
		gap.To = nonZero(w.boundary.Int())
	}
	return []record.Gap{gap}
}

// nonZero moves the first instant of 1970 on, because in a gap that stands for none.
func nonZero(micros int64) record.Stamp {
	if micros == 0 {
		return 1
	}
	return record.Stamp(micros)
}
