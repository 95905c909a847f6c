package stage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/varve-cdc/varve/autocdc"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
)

// Going on from a feed's table, once its entries are lost.
//
// The table gives back an entry for the start of each version, and for each end that no version follows. Where it
// stores the columns of the sequence, a key's open version also gives the last event that it has absorbed. Those
// entries make the versions that there are, and an event that follows them all is placed as if nothing had been lost.
//
// What lay between them is gone: events that changed nothing, deletes of missing keys, and positions in a log. With
// a@5 and a@15 stored as a [5,∞), a late b@12 would end a for good, though a came back at 15. So no event is placed
// among a key's rebuilt entries. One that agrees with the table is passed over, which lets a source send everything
// again. Any other is a bad record.
//
// A Type 1 table needs no such rule, since there an earlier event loses to a later one in any case.

// aboveAnyTerm stands for the terms of a sequence that are not known. It sorts after every ordered value.
const aboveAnyTerm = 0xfe

// rebuildEvents makes a feed's entries from its table, unless the state has them. The snapshot may be nil.
func (s *Stage) rebuildEvents(ctx context.Context, t *table, snapshot merge.Snapshot) error {
	if !s.config.RebuildsEvents || t.feed == nil || snapshot == nil {
		return nil
	}
	revision := t.meta.Feed.Batch
	if reaches, err := t.feed.events.Reaches(revision); reaches || err != nil {
		return err
	}
	if _, err := t.feed.events.Recover(revision); err != nil {
		return err
	}
	if err := t.recoverIndex(ctx, snapshot, s.config); err != nil {
		return err
	}
	r := newRebuilder(t)
	update := t.feed.events.Update()
	err := t.eachIndexed(func(place []byte, v autocdc.StoredVersion) error {
		for _, e := range r.entriesOf(place, v) {
			if err := update.Set(appendInverted(slices.Clip(r.key), e.order), appendStoredEntry(nil, &e)); err != nil {
				return err
			}
		}
		return ctx.Err()
	})
	if err != nil {
		return fmt.Errorf("rebuilding the events of %s: %w", t.options.Into, err)
	}
	if err := r.result().save(update); err != nil {
		return err
	}
	if err := update.Stage(revision); err != nil {
		return err
	}
	t.feed.log.Warn("going on from the table, since the events behind it are lost; " + r.describeLoss())
	return update.Apply()
}

// DropStaleEvents empties the events that do not match their table, and so are to be rebuilt from it. It returns the
// other tables.
func DropStaleEvents(store *state.Store, tables []merge.Snapshot) (others []merge.Snapshot, _ error) {
	for _, table := range tables {
		stored := table.Stored()
		meta, err := parseTableMeta(stored)
		intact := true
		if err == nil && meta.Feed != nil {
			intact, err = store.Space(spaceOf(stored.Name) + eventsEnding).Recover(meta.Feed.Batch)
		}
		if err != nil {
			return nil, err
		}
		if intact {
			others = append(others, table)
		}
	}
	return others, nil
}

// eachIndexed visits the versions in a feed's index, with their places there.
func (t *table) eachIndexed(visit func(place []byte, v autocdc.StoredVersion) error) error {
	cursor, err := t.index.Cursor()
	if err != nil {
		return err
	}
	err = cursor.Between(nil, nil, func(place, value []byte) error { return visit(place, parseStoredVersion(value)) })
	return errors.Join(err, cursor.Close())
}

// rebuilder turns a table's versions into entries. It takes them as the index has them: by key, the newest first.
type rebuilder struct {
	*table
	ordering ordering

	// terms are those of sequence_by, up to the first that the table's columns do not give.
	terms []term

	// first and last are the least and the greatest sequence so far.
	first, last record.Value

	// key is that of the last version, and nextStart is where that starts.
	key       []byte
	nextStart record.Value
}

func newRebuilder(t *table) *rebuilder {
	r := &rebuilder{table: t, ordering: byExport}
	if t.meta.Feed.Order == (&feedReader{ordering: byEnvelope}).describeOrder() {
		r.ordering = byEnvelope
	} else if len(t.meta.Feed.SequenceBy) > 0 && !strings.HasPrefix(t.meta.Feed.Order, exportsOrder) {
		r.ordering = byColumns
		r.terms = t.storedTerms()
	}
	return r
}

// storedTerms compiles sequence_by for the table's own rows, as far as those have what it reads.
func (t *table) storedTerms() (terms []term) {
	d := definition{source: &record.Schema{Columns: t.stored.Columns}}
	for _, text := range t.options.Feed.SequenceBy {
		compiled, err := d.compileTerm(text)
		if err != nil {
			break
		}
		reader := feedReader{ordering: byColumns, terms: append(slices.Clip(terms), compiled)}
		if !strings.HasPrefix(t.meta.Feed.Order, strings.TrimSuffix(reader.describeOrder(), ")")) {
			break
		}
		terms = reader.terms
	}
	return terms
}

// entriesOf returns the entries of the version at a place of the index. They are valid until the next call.
func (r *rebuilder) entriesOf(place []byte, v autocdc.StoredVersion) []entry {
	rest := record.Row(place)
	for range r.stored.Keys {
		_, rest = rest.Next()
	}
	if key := place[:len(place)-len(rest)]; !bytes.Equal(key, r.key) {
		r.key = append(r.key[:0], key...)
		r.nextStart = nil
	}
	row := r.withoutMetadata(v.Row)
	if r.stored.Sequence == nil {
		return []entry{r.typeOneEntry(row)}
	}
	entries := []entry{r.entryAt(v.Start, row)}
	if v.End != nil && !v.End.Equal(r.nextStart) {
		entries = append(entries, r.entryAt(v.End, nil))
	}
	r.nextStart = bytes.Clone(v.Start)
	if v.End != nil {
		return entries
	}
	base, at, known := r.sequenceOf(row)
	later := r.stored.Sequence.Compare(at, v.Start)
	if later < 0 {
		return entries
	}
	absorbed := r.entryAt(at, row)
	absorbed.order = r.finishOrder(base, known)
	if later == 0 {
		return []entry{absorbed}
	}
	return append(entries, absorbed)
}

// withoutMetadata returns a version's row as an event has it.
func (r *rebuilder) withoutMetadata(row record.Row) (plain record.Row) {
	for _, field := range r.stored.fields {
		var value record.Value
		value, row = row.Next()
		if field.Generation == metaGeneration {
			value = nil
		}
		plain = plain.Append(value)
	}
	return plain
}

// sequenceOf returns what a row shows of its event's sequence: the start of its order, the first term, and how many
// terms that start has.
func (r *rebuilder) sequenceOf(row record.Row) (base []byte, at record.Value, known int) {
	for _, t := range r.terms {
		value, err := t.eval(row)
		if value == nil || err != nil {
			break
		}
		if known == 0 {
			at = bytes.Clone(value)
		}
		base = t.typ.AppendOrdered(base, value)
		known++
	}
	return base, at, known
}

// finishOrder completes an order of which some terms are known, so that it follows every event that has those.
func (r *rebuilder) finishOrder(base []byte, known int) []byte {
	if r.ordering == byColumns && known < len(r.options.Feed.SequenceBy) {
		base = append(base, aboveAnyTerm)
	}
	return append(base, rankEvent)
}

// entryAt returns an entry of a Type 2 table. A nil row gives a delete.
func (r *rebuilder) entryAt(at record.Value, row record.Row) entry {
	sequence := *r.stored.Sequence
	if r.first == nil || sequence.Compare(at, r.first) < 0 {
		r.first = bytes.Clone(at)
	}
	if sequence.Compare(at, r.last) > 0 {
		r.last = bytes.Clone(at)
	}
	e := entry{Event: autocdc.Event{At: at, Row: row}, order: r.finishOrder(sequence.AppendOrdered(nil, at), 1)}
	switch r.ordering {
	case byColumns:
		e.flags = isRebuilt
	case byEnvelope:
		e.flags = isRebuilt | isImported
		e.order = rebuiltOrder(sequence, at)
	}
	return e
}

// typeOneEntry returns an entry that yields to every event which the row is not known to follow.
func (r *rebuilder) typeOneEntry(row record.Row) entry {
	if r.ordering == byEnvelope {
		return entry{
			Event: autocdc.Event{At: record.IntValue(0), Row: row}, order: append(appendLogBase(nil, []byte{}), rankEvent),
		}
	}
	base, at, known := r.sequenceOf(row)
	if r.ordering == byExport || known < len(r.options.Feed.SequenceBy) {
		base = record.Type{}.AppendOrdered(base, nil)
	}
	return entry{Event: autocdc.Event{At: at, Row: row}, order: append(base, rankEvent)}
}

// orderBeforeLog returns an order, by time, that is below every log position.
func orderBeforeLog(sequence record.Type, at record.Value) []byte {
	return sequence.AppendOrdered(append(appendLogBase(nil, []byte{}), rankEvent), at)
}

// rebuiltOrder returns the order of an envelope's rebuilt entry. It ends with a rank, as that of a message does.
func rebuiltOrder(sequence record.Type, at record.Value) []byte {
	return append(orderBeforeLog(sequence, at), rankEvent)
}

// result returns what the feed then knows of its whole table.
func (r *rebuilder) result() *feed {
	f := &feed{highest: r.last, rebuiltThrough: r.last}
	if r.ordering == byExport && r.first != nil {
		// An import ends at the first export.
		first := r.entryAt(r.first, nil)
		first.Cause = autocdc.CauseOf(autocdc.OpDelete)
		f.tableEvents = []arrival{{entry: first}}
	}
	return f
}

func (r *rebuilder) describeLoss() string {
	switch {
	case r.stored.Sequence == nil && len(r.terms) == 0:
		return "a late event can replace a newer row, or bring back a key that was deleted"
	case r.last == nil:
		return "a late event can bring back a key that was deleted"
	case r.ordering == byExport:
		return "exports up to " + r.stored.Sequence.Format(r.last) + " can no longer be placed, and are left out"
	default:
		return "an event that is not later than all that the table shows of its key can no longer be placed, " +
			"and is a bad record unless the table agrees with it; any other is taken to follow all that was lost"
	}
}

// isRebuiltAt reports whether some rebuilt entry may be as late as a sequence.
func (t *table) isRebuiltAt(at record.Value) bool {
	return t.feed.rebuiltThrough != nil && t.latest.reader.sequence.Compare(at, t.feed.rebuiltThrough) <= 0
}

// leavesOutExport reports whether an export is among those that the rebuilt entries stand for, and says so.
func (t *table) leavesOutExport(at record.Value) bool {
	if !t.isRebuiltAt(at) {
		return false
	}
	t.feed.log.Warn("leaving out an export that is not later than the table from which the state was rebuilt",
		"export", t.latest.reader.sequence.Format(at), "fix", "none, if it was read before; else run once with --full-refresh")
	return true
}

// screenRebuilt holds the entry that readEntry has just given against the rebuilt ones. It reports whether that is
// to be placed. If not, problem says why it is a bad record, or is nil where the table shows it already.
func (s *Stage) screenRebuilt(t *table, e *entry, op record.Op) (places bool, problem, err error) {
	if !t.isRebuiltAt(e.At) {
		return true, nil, nil
	}
	if op == record.Truncate {
		return t.screenTruncate(e.At)
	}
	if len(s.oldKey) > 0 && !bytes.Equal(s.oldKey, s.key) {
		ending := entry{order: e.order, Event: autocdc.Event{At: e.At}}
		places, problem, err := t.screen(s.oldKey, ending)
		if problem != nil || err != nil {
			return false, problem, err
		}
		if !places {
			s.oldKey = s.oldKey[:0]
		}
	}
	places, problem, err = t.screen(s.key, *e)
	isShown := !places && problem == nil && err == nil
	if isShown && op == record.Delete && t.latest.reader.ordering == byEnvelope {
		// It goes where the key has no row, which changes no version. That keeps its tombstone from ending a later one.
		e.order = rebuiltOrder(t.latest.reader.sequence, e.At)
		return true, nil, nil
	}
	return places, problem, err
}

// screen is screenRebuilt for one key.
func (t *table) screen(key []byte, e entry) (places bool, problem, err error) {
	if behind, err := t.isBehindRebuilt(key, &e); !behind {
		return true, nil, err
	}
	row, err := t.rowAt(key, e.At)
	if err != nil {
		return false, nil, err
	}
	e.inherit(row)
	sequence := t.latest.reader.sequence
	switch {
	case row == nil && e.Row == nil:
	case row != nil && e.Row != nil && t.latest.SameVersion(row, e.shown()):
	case row == nil && t.options.Retain > 0 &&
		sequence.Compare(e.At, sequenceAt(sequence, time.Now().Add(-t.options.Retain))) < 0:
	default:
		problem = t.unplaceable("the event for the key "+t.latest.table.FormatKey(key), e.At)
	}
	return false, problem, nil
}

// screenTruncate is screenRebuilt for a truncate, with which the table agrees if no version lasts across it.
func (t *table) screenTruncate(at record.Value) (places bool, problem, err error) {
	sequence := t.latest.reader.sequence
	err = t.eachIndexed(func(_ []byte, v autocdc.StoredVersion) error {
		if problem == nil && sequence.Compare(v.Start, at) < 0 && (v.End == nil || sequence.Compare(at, v.End) < 0) {
			problem = t.unplaceable("the truncate", at)
		}
		return nil
	})
	// A position in a log would follow the rebuilt entries, and end their versions.
	return problem == nil && t.latest.reader.ordering == byColumns, problem, err
}

// isBehindRebuilt reports whether an entry does not follow all of its key's rebuilt ones.
func (t *table) isBehindRebuilt(key []byte, e *entry) (bool, error) {
	order := e.order
	if t.latest.reader.ordering == byEnvelope {
		order = rebuiltOrder(t.latest.reader.sequence, e.At)
	}
	cursor, err := t.feed.events.Cursor()
	if err != nil {
		return false, err
	}
	events := historyCursor{cursor: cursor}
	events.open(key)
	next := events.atOrBefore(order)
	if !bytes.Equal(next.order, order) {
		next = events.after(order)
	}
	// An import may have put its entries in front of the rebuilt ones.
	for next.order != nil && parseStoredEntry(next).flags&isRebuilt == 0 && t.isRebuiltAt(parseStoredEntry(next).At) {
		next = events.after(next.order)
	}
	return parseStoredEntry(next).flags&isRebuilt != 0, errors.Join(events.err, cursor.Close())
}

// rowAt returns the row that the table has for a key at a sequence, or nil.
func (t *table) rowAt(key []byte, at record.Value) (record.Row, error) {
	cursor, err := t.index.Cursor()
	if err != nil {
		return nil, err
	}
	sequence := t.latest.reader.sequence
	versions := historyCursor{cursor: cursor}
	versions.open(key)
	v := parseStoredVersion(versions.atOrBefore(sequence.AppendOrdered(nil, at)).value)
	if v.End != nil && sequence.Compare(at, v.End) >= 0 {
		v.Row = nil
	}
	return t.conversionTo(t.latest).row(v.Row), errors.Join(versions.err, cursor.Close())
}

func (t *table) unplaceable(what string, at record.Value) error {
	return fault.Errorf("%s at %s can no longer be placed: the events around it were lost with the state folder",
		what, t.latest.reader.sequence.Format(at)).
		Fix("to take it in, read the source again with --full-refresh")
}
