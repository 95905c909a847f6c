package state

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/varve-cdc/varve/internal/threshold"
)

const (
	journalKey = 'j' // + the caller's key
	undoKey    = 'u' // + the inverse of a page's number, so that the newest is first

	// undoPageBytes is the size at which what a spill replaces is cut into another value. A look-up of a key
	// that is missing reads the block after it, so one large value would make each as slow as reading it.
	undoPageBytes = 4 << 10 / threshold.Divisor
)

// GroupBytes is the length of the prefix that a journal's keys share where they are written together.
const GroupBytes = 12

// Journal is state that nothing outside mirrors, such as that of streaming operators.
// Several goroutines may use it.
//
// It moves from checkpoint to checkpoint. In between, what does not fit in memory is
// written in place, beside what it replaced, and opening the journal puts that back. So
// a read has one place to look, and a checkpoint is one write however much was spilled.
type Journal struct {
	store *Store

	// spills counts the spills since the last checkpoint.
	spills atomic.Uint64
}

// Journal returns the store's journal, as of its last checkpoint. Give up any earlier one first.
func (s *Store) Journal() (*Journal, error) {
	s.closeReaders()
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

// LiveJournal returns the store's journal as it is now, spills included. It is for reading, while another is in use.
func (s *Store) LiveJournal() *Journal { return &Journal{store: s} }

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

// Reader reads the keys under a prefix, as they were when it was made. Many reads through one cost
// much less than each by itself. It holds on to memory and files, so it is for a short while.
type Reader struct {
	store  *Store
	iter   *pebble.Iterator
	prefix int
	key    []byte
}

// Reader returns a new reader, which the caller closes. Its keys are without the prefix.
func (j *Journal) Reader(prefix []byte) (*Reader, error) {
	lower := inJournal(prefix)
	iter, err := j.store.db.NewIter(&pebble.IterOptions{LowerBound: lower, UpperBound: above(lower)})
	if err != nil {
		return nil, j.store.explain(err)
	}
	r := &Reader{store: j.store, iter: iter, prefix: len(lower), key: slices.Clone(lower)}
	j.store.readers.Store(r, nil)
	return r, nil
}

// Get returns a key's value, or nil. It is valid until the reader's next use.
func (r *Reader) Get(key []byte) ([]byte, error) {
	r.key = append(r.key[:r.prefix], key...)
	if !r.iter.SeekPrefixGE(r.key) {
		return nil, r.store.explain(r.iter.Error())
	}
	if value := r.iter.Value(); value != nil {
		return value, nil
	}
	return []byte{}, r.store.explain(r.iter.Error())
}

// Scan is as a Journal's. Yield must not use the reader.
func (r *Reader) Scan(from, below []byte, yield func(key, value []byte) bool) error {
	r.key = append(append(r.key[:r.prefix], below...), r.key[:r.prefix]...)
	r.key = append(r.key, from...)
	limit := r.key[:r.prefix+len(below)]
	start := r.key[r.prefix+len(below):]
	for at := r.iter.SeekGEWithLimit(start, limit); at == pebble.IterValid; at = r.iter.NextWithLimit(limit) {
		if bytes.Compare(r.iter.Key(), limit) >= 0 || !yield(r.iter.Key()[r.prefix:], r.iter.Value()) {
			break
		}
	}
	return r.store.explain(r.iter.Error())
}

// Close releases the reader.
func (r *Reader) Close() error {
	r.store.readers.Delete(r)
	return r.store.explain(r.iter.Close())
}

// closeReaders closes those that a failed run has left open.
func (s *Store) closeReaders() {
	for r := range s.readers.Range {
		_ = r.(*Reader).Close() // Each read has returned its own error.
	}
}

// Size estimates the bytes on disk of the keys under a prefix.
func (j *Journal) Size(prefix []byte) (int, error) {
	size, err := j.store.db.EstimateDiskUsage(inJournal(prefix), above(inJournal(prefix)))
	return int(size), j.store.explain(err)
}

// Write is a set of changes to a journal that take effect together, by Spill or Checkpoint.
type Write struct {
	journal *Journal

	// batch has the changes, and undo is the page of the undo log that is being filled.
	batch, undo *pebble.Batch

	key []byte
	err error
}

// Write starts a write.
func (j *Journal) Write() *Write {
	return &Write{journal: j, batch: j.store.db.NewBatch(), key: []byte{journalKey}}
}

// Size returns the bytes of the write so far.
func (w *Write) Size() int { return w.batch.Len() }

// Set copies a key and its value. A nil value removes the key.
func (w *Write) Set(key, value []byte) { w.set(w.batch, key, value) }

// Clear removes the keys from one on, and below another. A spill that has it is not rolled back.
func (w *Write) Clear(from, below []byte) {
	if w.err == nil {
		w.err = w.batch.DeleteRange(inJournal(from), inJournal(below), nil)
	}
}

// Undo says which value, or nil, a key is to get back if a spill is rolled back.
func (w *Write) Undo(key, value []byte) {
	if w.undo == nil {
		w.undo = new(pebble.Batch)
	}
	w.set(w.undo, key, value)
	if w.undo.Len() >= undoPageBytes {
		w.endUndoPage()
	}
}

func (w *Write) endUndoPage() {
	if w.undo == nil || w.undo.Empty() || w.err != nil {
		return
	}
	key := binary.BigEndian.AppendUint64([]byte{undoKey}, ^w.journal.spills.Add(1))
	w.err = w.batch.Set(key, w.undo.Repr(), nil)
	w.undo.Reset()
}

func (w *Write) set(batch *pebble.Batch, key, value []byte) {
	w.key = append(w.key[:1], key...)
	switch {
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
	w.endUndoPage()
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
