package state

import (
	"bytes"
	"encoding/binary"
	"errors"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
)

const (
	journalKey = 'j' // + the caller's key
	undoKey    = 'u' // + the inverse of a spill's number, so that the newest is first
)

// Journal is state that nothing outside mirrors, such as that of streaming operators.
// Several goroutines may use it.
//
// It moves from checkpoint to checkpoint. In between, what does not fit in memory is
// written in place, beside what it replaced, and opening the journal puts that back. So
// a read has one place to look, and a checkpoint is one write however much was spilled.
type Journal struct {
	store  *Store
	spills atomic.Uint64 // since the last checkpoint
}

// Journal returns the store's journal, as of its last checkpoint. Give up any earlier one first.
func (s *Store) Journal() (*Journal, error) {
	iter, err := s.db.NewIter(&pebble.IterOptions{LowerBound: []byte{undoKey}, UpperBound: []byte{undoKey + 1}})
	if err != nil {
		return nil, s.explain(err)
	}
	for ok := iter.First(); ok && err == nil; ok = iter.Next() {
		undo := s.db.NewBatch()
		err = errors.Join(undo.SetRepr(bytes.Clone(iter.Value())), undo.Delete(iter.Key(), nil))
		if err == nil {
			err = undo.Commit(pebble.NoSync)
		}
		err = errors.Join(err, undo.Close())
	}
	return &Journal{store: s}, s.explain(errors.Join(err, iter.Close()))
}

func inJournal(key []byte) []byte { return append([]byte{journalKey}, key...) }

// Get returns a copy of a key's value, or nil.
func (j *Journal) Get(key []byte) ([]byte, error) { return j.store.get(inJournal(key)) }

// Scan calls yield with each key from one on, and below another, while it returns true.
// Its arguments are valid during the call.
func (j *Journal) Scan(from, below []byte, yield func(key, value []byte) bool) error {
	iter, err := j.store.db.NewIter(&pebble.IterOptions{LowerBound: inJournal(from), UpperBound: inJournal(below)})
	if err != nil {
		return j.store.explain(err)
	}
	for ok := iter.First(); ok && yield(iter.Key()[1:], iter.Value()); ok = iter.Next() {
		continue
	}
	return j.store.explain(iter.Close())
}

// Write is a set of changes to a journal that take effect together, by Spill or Checkpoint.
type Write struct {
	journal     *Journal
	batch, undo *pebble.Batch
	key         []byte
	err         error
}

// Write starts a write.
func (j *Journal) Write() *Write {
	return &Write{journal: j, batch: j.store.db.NewBatch(), key: []byte{journalKey}}
}

// Set copies a key and its value. A nil value removes the key.
func (w *Write) Set(key, value []byte) { w.set(w.batch, key, value) }

// Undo says which value, or nil, a key is to get back if a spill is rolled back.
func (w *Write) Undo(key, value []byte) {
	if w.undo == nil {
		w.undo = new(pebble.Batch)
	}
	w.set(w.undo, key, value)
}

func (w *Write) set(batch *pebble.Batch, key, value []byte) {
	switch w.key = append(w.key[:1], key...); {
	case w.err != nil:
	case value == nil:
		w.err = batch.Delete(w.key, nil)
	default:
		w.err = batch.Set(w.key, value, nil)
	}
}

// Spill applies the write without waiting for the disk. Until the next checkpoint, a crash
// restores what Undo was told. A spill that has such keys must not overtake a checkpoint.
func (w *Write) Spill() error {
	if w.undo != nil && w.err == nil {
		w.err = w.batch.Set(binary.BigEndian.AppendUint64([]byte{undoKey}, ^w.journal.spills.Add(1)), w.undo.Repr(), nil)
	}
	return w.commit(pebble.NoSync)
}

// Checkpoint makes the write and all earlier spills durable.
func (w *Write) Checkpoint() error {
	if w.journal.spills.Swap(0) > 0 && w.err == nil {
		w.err = w.batch.DeleteRange([]byte{undoKey}, []byte{undoKey + 1}, nil)
	}
	return w.commit(pebble.Sync)
}

func (w *Write) commit(options *pebble.WriteOptions) error {
	if w.err == nil {
		w.err = w.batch.Commit(options)
	}
	return w.journal.store.explain(errors.Join(w.err, w.batch.Close()))
}
