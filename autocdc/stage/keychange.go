package stage

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/varve-cdc/varve/internal/keychange"
	"github.com/varve-cdc/varve/internal/mask"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
)

// This file gives a feed's row that changes its key the values which its event leaves out.
//
// A batch is reconciled key by key, and no key can wait for another there. So the old key's row is
// looked up when the event arrives, and the new key's entry holds the values as its own from then on.

// keyChanges is what a batch adds to a table's notes of package keychange.
type keyChanges struct {
	// notes are in their stored form, which is nil for a note that is removed.
	notes map[string][]byte

	// The last delete that was not announced as a half. Nearly all of those are plain
	// deletes, so its row is looked up only when a create needs it or the batch ends.
	lastDelete record.KeyChange
	// These are the key and the order of lastDelete.
	lastKey, lastAt []byte
}

// takeKeyChange is called for an entry that has just been added to the batch under s.key.
func (s *Stage) takeKeyChange(t *table, half record.KeyChange, e *entry) error {
	if half.Position == 0 || half.Announced && s.config.Shared {
		return nil
	}
	changes := &t.feed.keyChanges
	switch {
	case half.Announced:
	case e.Row == nil:
		changes.lastDelete = half
		changes.lastKey = append(changes.lastKey[:0], s.key...)
		changes.lastAt = append(changes.lastAt[:0], e.order...)
		return nil
	case len(e.Unchanged) == 0:
		return nil
	}
	return s.withKeys(t, func(keys *batchKeys) {
		if e.Row == nil {
			var removed keychange.Note
			if !s.isForgotten(t, s.key) {
				removed = keys.history(s.key).rowRemovedAt(e.order)
			}
			keychange.Delete(keys, half, removed)
			return
		}
		if changes.lastDelete == half {
			keychange.Delete(keys, half, keys.history(changes.lastKey).rowRemovedAt(changes.lastAt))
			changes.lastDelete = record.KeyChange{}
		}
		var created keychange.Note
		if len(e.Unchanged) > 0 && !s.isForgotten(t, s.key) {
			created.Key = s.key
			created.Order = e.order
		}
		keychange.Create(keys, half, created)
	})
}

func (s *Stage) isForgotten(t *table, key []byte) bool {
	return t.options.forgotten != nil && s.forgets(t, key)
}

// fillFromOldKey gives an update of s.oldKey to s.key the values that it leaves out.
func (s *Stage) fillFromOldKey(t *table, e *entry) error {
	if len(e.Unchanged) == 0 {
		return nil
	}
	return s.withKeys(t, func(keys *batchKeys) {
		from := keys.history(s.oldKey).rowBefore(e.order).Row
		if from == nil && e.order != nil {
			// The event may have come before, and Type 1 has dropped the old key's row.
			earlier := keys.history(s.key).at(e.order)
			from = keys.history(s.key).visible(&earlier)
		}
		e.Row, e.Unchanged = keychange.Filled(e.Row, e.Unchanged, from)
	})
}

// fillRepeatedCreate gives a create that has come before the values which it had then. Under sequence_by it would
// otherwise pass for another event with the same sequence, and take the place of the first.
func (s *Stage) fillRepeatedCreate(t *table, change *record.Change, e *entry) error {
	isHalf := change.Message != nil && change.Message.KeyChange.Position != 0
	if !isHalf || len(e.Unchanged) == 0 || t.latest.reader.ordering != byColumns {
		return nil
	}
	return s.withKeys(t, func(keys *batchKeys) {
		h := keys.history(s.key)
		earlier := h.at(e.order)
		own := mask.Blanked(h.visible(&earlier), earlier.Unchanged, 0)
		e.Row, e.Unchanged = keychange.Filled(e.Row, e.Unchanged, own)
	})
}

// batchKeys is a table's keys as the batch so far has left them.
type batchKeys struct {
	noteStore
	stage *Stage
	table *table
}

func (s *Stage) withKeys(t *table, use func(*batchKeys)) error {
	cursor, err := t.feed.events.Cursor()
	if err != nil {
		return err
	}
	keys := &batchKeys{stage: s, table: t}
	c := t.conversionTo(t.latest)
	keys.noteStore = noteStore{
		feed: t.feed, optionsID: t.feed.registerOptions(newOptionsVersion(t.latest, t.options)),
		events: &historyCursor{cursor: cursor, convert: c.entry}, conversion: c,
	}
	use(keys)
	return errors.Join(keys.events.err, cursor.Close())
}

// history returns a key's entries. The result is valid until the next call.
func (k *batchKeys) history(key []byte) *keyHistory {
	h := &keyHistory{noteStore: k.noteStore, ordering: k.table.latest.reader.ordering}
	k.events.open(key)
	k.events.fail(k.stage.batch.pending.ofKey(k.table.number, key, func(ordinal uint64, value []byte) error {
		e := k.table.pendingEntry(ordinal, value, k.table.latest)
		e.optionsID = k.optionsID
		h.arrived = append(h.arrived, arrival{entry: e})
		return nil
	}))
	return h
}

// Fill implements keychange.Table.
func (k *batchKeys) Fill(key, order []byte, from record.Row) {
	e := k.history(key).at(order)
	if e.Row == nil || k.feed.maskedDifferently(e.optionsID, k.optionsID) != nil {
		// The entry is gone, or its own values would pass for masked ones.
		return
	}
	row, lacks := keychange.Filled(e.Row, e.Unchanged, from)
	if len(lacks) == len(e.Unchanged) {
		return
	}
	e.Row = row
	e.Unchanged = lacks
	e.filled = nil
	e.stamp = nil
	e.flags |= isAmendment
	k.events.fail(k.stage.pendEntry(k.table, key, &e))
}

// keyHistory is one key's kept entries, and those of the batch.
type keyHistory struct {
	noteStore
	ordering ordering

	// arrived has the batch's entries, in order of arrival.
	arrived []arrival
}

// at returns the entry that counts for an order, or none.
func (h *keyHistory) at(order []byte) (found entry) {
	if kept := h.events.atOrBefore(order); bytes.Equal(kept.order, order) {
		found = parseStoredEntry(kept)
	}
	for _, a := range h.arrived {
		wins := found.order == nil || a.flags&isAmendment != 0 || h.ordering == byColumns
		if wins && bytes.Equal(a.order, order) {
			found = a.entry
		}
	}
	return found
}

// before yields the entries below an order, the latest first. For a nil order it goes by arrival.
func (h *keyHistory) before(order []byte, yield func(*entry) bool) {
	arrived := slices.Clone(h.arrived)
	kept := parseStoredEntry(h.events.newest)
	if order != nil {
		arrived = slices.DeleteFunc(arrived, func(a arrival) bool {
			return a.order == nil || bytes.Compare(a.order, order) >= 0
		})
		slices.SortStableFunc(arrived, func(a, b arrival) int { return compareEntries(a.entry, b.entry) })
		kept = parseStoredEntry(h.events.before(order))
	}
	for len(arrived) > 0 || kept.order != nil {
		e := kept
		if last := len(arrived) - 1; last >= 0 && (order == nil || compareEntries(arrived[last].entry, kept) >= 0) {
			e = arrived[last].entry
			arrived = arrived[:last]
		} else {
			kept = parseStoredEntry(h.events.before(kept.order))
		}
		if !yield(&e) {
			return
		}
	}
}

// rowRemovedAt returns the row that a delete of some order removes, which is nil where there is none.
//
// Under sequence_by a delete has the sequence of its old row, in which PostgreSQL may have left only the key.
// So that row may have the same order as the delete, or any higher one.
func (h *keyHistory) rowRemovedAt(order []byte) keychange.Note {
	if h.ordering != byColumns {
		return h.rowBefore(order)
	}
	isTheDelete := func(e *entry) bool { return e.Row == nil && bytes.Equal(e.order, order) }
	if found := h.lastRow(append(slices.Clip(order), 0), isTheDelete); found.Row != nil {
		return found
	}
	return h.lastRow([]byte{0xff}, isTheDelete) // The first byte of an order is never the highest.
}

// rowBefore returns the key's row just before an order, which is nil where it had none.
func (h *keyHistory) rowBefore(order []byte) keychange.Note {
	return h.lastRow(order, func(*entry) bool { return false })
}

// lastRow is rowBefore as it would be without some entries.
func (h *keyHistory) lastRow(order []byte, skips func(*entry) bool) keychange.Note {
	found := keychange.Note{Key: h.events.key}
	h.before(order, func(e *entry) bool {
		if e.Row == nil {
			return skips(e)
		}
		if found.Row == nil {
			found.Row = h.visible(e)
			found.Lacks = e.Unchanged
		}
		found.Row, found.Lacks = keychange.Filled(found.Row, found.Lacks, h.visible(e))
		found.Order = e.order
		// A column that the entry has as its own is settled, even as NULL.
		found.Lacks = slices.DeleteFunc(found.Lacks, func(at int) bool { return !slices.Contains(e.Unchanged, at) })
		return len(found.Lacks) > 0
	})
	return found
}

// visible returns an entry's row without the values that were stored under other masks than the present ones.
func (h *keyHistory) visible(e *entry) record.Row {
	return mask.Blanked(e.shown(), h.feed.maskedDifferently(e.optionsID, h.optionsID), 0)
}

// noteStore keeps the notes of package keychange among a feed's events. Each begins with the id of the options under
// which it was written.
type noteStore struct {
	feed *feed

	// optionsID is that of the present options.
	optionsID int

	// events reads the notes, and keeps the first error.
	events *historyCursor

	// conversion is for the notes that are committed.
	conversion conversion
}

// Note implements keychange.Table.
func (n noteStore) Note(name string) *keychange.Note {
	stored, isChanged := n.feed.keyChanges.notes[name]
	if !isChanged {
		var err error
		stored, err = n.events.cursor.Get([]byte(keyChangePrefix + name))
		n.events.fail(err)
		stored = n.conversion.keyNote(stored)
	}
	if stored == nil {
		return nil
	}
	note, optionsID := parseKeyNote(stored)
	note.Row = mask.Blanked(note.Row, n.feed.maskedDifferently(optionsID, n.optionsID), 0)
	return note
}

// SetNote implements keychange.Table.
func (n noteStore) SetNote(name string, note *keychange.Note) {
	changes := &n.feed.keyChanges
	if changes.notes == nil {
		changes.notes = map[string][]byte{}
	}
	changes.notes[name] = nil
	if note != nil {
		changes.notes[name] = appendKeyNote(nil, note, n.optionsID)
	}
}

func appendKeyNote(dst []byte, note *keychange.Note, optionsID int) []byte {
	return note.Append(binary.AppendUvarint(dst, uint64(optionsID)))
}

func parseKeyNote(stored []byte) (_ *keychange.Note, optionsID int) {
	number, size := binary.Uvarint(stored)
	return keychange.Parse(stored[size:]), int(number)
}

// keepLastDelete keeps the row of the batch's last delete, if that is of the key under way. Its create may be in
// the next batch.
func (r *feedReconciler) keepLastDelete(key []byte) {
	changes := &r.feed.keyChanges
	if !changes.isLastDeleted(key) {
		return
	}
	h := keyHistory{
		noteStore: noteStore{
			feed: r.feed, optionsID: r.optionsID, events: &r.events, conversion: r.conversionTo(r.edits.layout),
		},
		ordering: r.ordering, arrived: r.arrived,
	}
	keychange.Delete(&batchKeys{noteStore: h.noteStore}, changes.lastDelete, h.rowRemovedAt(changes.lastAt))
}

func (k *keyChanges) isLastDeleted(key []byte) bool {
	return k.lastDelete.Position != 0 && bytes.Equal(key, k.lastKey)
}

// save adds the notes to the batch's update, and forgets them.
func (k *keyChanges) save(update *state.Update) error {
	for name, stored := range k.notes {
		if err := update.Set([]byte(keyChangePrefix+name), stored); err != nil {
			return err
		}
	}
	*k = keyChanges{}
	return nil
}

// scrubKeyNote returns a stored note without what was forgotten, or nil where that is all of it.
func scrubKeyNote(stored []byte, isForgotten func(key []byte) bool, columns []int) []byte {
	note, optionsID := parseKeyNote(stored)
	if note.Key != nil && isForgotten(note.Key) {
		return nil
	}
	note.Row = mask.Blanked(note.Row, columns, 0)
	return appendKeyNote(nil, note, optionsID)
}

// expireKeyNotes removes the notes that hold a row of a key whose last version retain drops.
func expireKeyNotes(events *state.Cursor, update *state.Update, hasEnded func(key []byte) bool) error {
	return events.Between([]byte(keyChangePrefix), []byte(keyChangePrefix+"\xff"), func(name, stored []byte) error {
		if note, _ := parseKeyNote(stored); len(note.Row) > 0 && hasEnded(note.Key) {
			return update.Delete(name)
		}
		return nil
	})
}
