// Package links keeps, on local disk, which child rows refer to which parent keys. InnoDB does not
// log the rows that a foreign key's action changes, and by the time the parent's change is read from
// the log they are gone from the server. This index is what still knows them.
//
// The store runs ahead of the flow, which commits later and may crash in between. So it must be able
// to go back to any checkpoint that the flow may have committed:
//
//  1. Each write appends its inverse to an undo log. A place in that log is a Version.
//  2. Mark ties a checkpoint to a version, durably, before the flow is given that checkpoint.
//  3. Rewind looks up the checkpoint from which a run starts, and undoes all that followed it.
//  4. Trim drops the undo log up to a checkpoint that the flow has committed.
//
// A whole table is loaded into a new Generation, with no undo: nothing refers to it until the
// caller's definitions do, and those are undone like any other write.
//
// Keys and rows may be masked or forgotten further on, so none is stored in the clear.
package links

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"os"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// The first byte of a key says what it is.
const (
	definitionsKey = 'd'
	linkKey        = 'l' // + generation + slot + the digest of the reference + the digest of the row's key
	markKey        = 'm' // + position + stamp + the digest of the rest of the checkpoint
	saltKey        = 's'
	undoKey        = 'u' // + the version at which the record begins
)

const (
	batchBytes    = 2 << 20 // a batch is committed at this size
	memTableBytes = 8 << 20
	cacheBytes    = 8 << 20
	pageRows      = 1024 // how many children are read at a time
)

// Generation identifies one load of one table. Zero is none.
type Generation uint64

// NewGeneration returns a generation that has no links.
func NewGeneration() Generation { return Generation(rand.Uint64()>>1 + 1) }

func (g Generation) prefix() []byte { return binary.BigEndian.AppendUint64([]byte{linkKey}, uint64(g)) }

// Reference is a parent key as one foreign key of one table holds it.
type Reference struct {
	Generation Generation
	Slot       int    // tells the table's foreign keys apart
	Key        []byte // equal for values that the server holds equal
}

// Store is the links of one source. One goroutine uses it.
type Store struct {
	dir    string
	db     *pebble.DB
	batch  *pebble.Batch
	cipher *rowCipher
	visits map[Generation]int // How many rows of each Children has visited.

	undo      []byte  // the end of the undo log, which is not in the batch yet
	undoStart Version // where that begins
}

// Open opens the store in a folder. One that is missing or cannot be opened is made anew. With
// another secret than before, the store finds none of its marks.
func Open(dir, secret string) (*Store, error) {
	s, err := open(dir, secret)
	if err == nil {
		return s, nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return nil, explain(dir, err)
	}
	s, err = open(dir, secret)
	return s, explain(dir, err)
}

func open(dir, secret string) (*Store, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	db, err := pebble.Open(dir, options(dir))
	if err != nil {
		return nil, err
	}
	s := &Store{dir: dir, db: db, batch: db.NewIndexedBatch(), visits: map[Generation]int{}}
	if err := s.unlock(secret); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func options(dir string) *pebble.Options {
	logger := pebbleLogger{dir}
	o := &pebble.Options{
		FormatMajorVersion:    pebble.FormatFlushableIngestExcises,
		CacheSize:             cacheBytes,
		MemTableSize:          memTableBytes,
		L0CompactionThreshold: 8,
		L0StopWritesThreshold: 64,
		Logger:                logger,
		EventListener:         &pebble.EventListener{BackgroundError: logger.backgroundError},
	}
	o.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	return o
}

func (s *Store) unlock(secret string) error {
	salt, err := s.get([]byte{saltKey})
	if err != nil {
		return err
	}
	if salt == nil {
		salt = newSalt()
		if err := s.db.Set([]byte{saltKey}, salt, pebble.Sync); err != nil {
			return err
		}
	}
	s.cipher, err = newRowCipher(secret, salt)
	return err
}

// Close closes the store. What was written since the last Mark may be lost.
func (s *Store) Close() error {
	return explain(s.dir, errors.Join(s.batch.Close(), s.db.Close()))
}

// get returns a copy of a key's value, or nil.
func (s *Store) get(key []byte) ([]byte, error) {
	value, closer, err := s.batch.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return append([]byte{}, value...), closer.Close()
}

// Definitions returns what SetDefinitions stored, or nothing.
func (s *Store) Definitions() ([]byte, error) {
	value, err := s.get([]byte{definitionsKey})
	return value, explain(s.dir, err)
}

// SetDefinitions stores the caller's account of its tables and their generations.
func (s *Store) SetDefinitions(value []byte) error {
	before, err := s.Definitions()
	if err != nil {
		return err
	}
	s.logUndo(undoBySet, []byte{definitionsKey}, before)
	return s.wrote(s.batch.Set([]byte{definitionsKey}, value, nil))
}

func (s *Store) referencePrefix(ref Reference) []byte {
	key := make([]byte, 0, 1+8+2+2*digestBytes)
	key = binary.BigEndian.AppendUint64(append(key, linkKey), uint64(ref.Generation))
	key = binary.BigEndian.AppendUint16(key, uint16(ref.Slot))
	return s.cipher.appendDigest(key, ref.Key)
}

func (s *Store) keyOf(ref Reference, rowKey []byte) []byte {
	return s.cipher.appendDigest(s.referencePrefix(ref), rowKey)
}

// Load adds a link to a generation that the definitions do not name yet.
func (s *Store) Load(ref Reference, rowKey []byte, row record.Row) error {
	return s.wrote(s.batch.Set(s.keyOf(ref, rowKey), s.cipher.seal(row), nil))
}

// Get returns the row of a link, or nil.
func (s *Store) Get(ref Reference, rowKey []byte) (record.Row, error) {
	sealed, err := s.get(s.keyOf(ref, rowKey))
	if sealed == nil {
		return nil, explain(s.dir, err)
	}
	row, err := s.cipher.open(sealed)
	return row, explain(s.dir, err)
}

// Add notes that a row holds a reference.
func (s *Store) Add(ref Reference, rowKey []byte, row record.Row) error {
	key := s.keyOf(ref, rowKey)
	s.logUndo(undoByDelete, key, nil)
	return s.wrote(s.batch.Set(key, s.cipher.seal(row), nil))
}

// Remove is the inverse of Add, and takes the same arguments.
func (s *Store) Remove(ref Reference, rowKey []byte, row record.Row) error {
	key := s.keyOf(ref, rowKey)
	s.logUndo(undoBySet, key, s.cipher.seal(row))
	return s.wrote(s.batch.Delete(key, nil))
}

// Retire has a generation's links deleted, once no checkpoint can need them.
func (s *Store) Retire(g Generation) { s.logUndo(dropAtTrim, g.prefix(), nil) }

// Children calls visit with each row that holds a reference. Visit may change the links of that row,
// and call Children. A row that such a call has removed or changed is passed over, or given as it is by then.
func (s *Store) Children(ref Reference, visit func(record.Row) error) error {
	prefix := s.referencePrefix(ref)
	from := prefix
	for {
		page, err := s.page(from, above(prefix))
		if err != nil {
			return explain(s.dir, err)
		}
		if err := s.visitPage(ref.Generation, page, visit); err != nil {
			return err
		}
		if len(page) < pageRows {
			return nil
		}
		from = slices.Concat(page[len(page)-1].key, []byte{0})
	}
}

type link struct{ key, sealed []byte }

func (s *Store) visitPage(g Generation, page []link, visit func(record.Row) error) (err error) {
	ownVisits := s.visits[g]
	for _, l := range page {
		if s.visits[g] != ownVisits { // A nested call has been through the same table, so the page may be out of date.
			if l.sealed, err = s.get(l.key); err != nil {
				return explain(s.dir, err)
			}
		}
		if l.sealed == nil {
			continue
		}
		row, err := s.cipher.open(l.sealed)
		if err != nil {
			return explain(s.dir, err)
		}
		s.visits[g]++
		ownVisits++
		if err := visit(row); err != nil {
			return err
		}
	}
	return nil
}

// page returns the first links of a range.
func (s *Store) page(from, to []byte) ([]link, error) {
	it, err := s.batch.NewIter(&pebble.IterOptions{LowerBound: from, UpperBound: to})
	if err != nil {
		return nil, err
	}
	var page []link
	for ok := it.First(); ok && len(page) < pageRows; ok = it.Next() {
		page = append(page, link{bytes.Clone(it.Key()), bytes.Clone(it.Value())})
	}
	return page, it.Close()
}

// KeepOnly deletes all other generations. It is for right after Rewind, when there is nothing to undo.
func (s *Store) KeepOnly(generations []Generation) error {
	from := []byte{linkKey}
	for {
		page, err := s.page(from, []byte{linkKey + 1})
		if err != nil || len(page) == 0 {
			return explain(s.dir, err)
		}
		found := Generation(binary.BigEndian.Uint64(page[0].key[1:]))
		from = above(found.prefix())
		if slices.Contains(generations, found) {
			continue
		}
		if err := s.db.DeleteRange(found.prefix(), from, pebble.NoSync); err != nil {
			return explain(s.dir, err)
		}
	}
}

// wrote takes the result of a write to the batch, and commits the batch if it is full.
func (s *Store) wrote(err error) error {
	if err == nil && s.batch.Len()+len(s.undo) >= batchBytes {
		err = s.commit(pebble.NoSync)
	}
	return explain(s.dir, err)
}

// commit writes the batch together with its part of the undo log.
func (s *Store) commit(options *pebble.WriteOptions) error {
	if len(s.undo) > 0 {
		if err := s.batch.Set(s.undoStart.key(), s.undo, nil); err != nil {
			return err
		}
		s.undoStart = s.Version()
		s.undo = s.undo[:0]
	}
	if err := s.batch.Commit(options); err != nil {
		return err
	}
	committed := s.batch
	s.batch = s.db.NewIndexedBatch()
	return committed.Close()
}

// above returns the least key that is greater than all keys with a prefix, which has a byte below 0xff.
func above(prefix []byte) []byte {
	end := bytes.Clone(prefix)
	for end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	end[len(end)-1]++
	return end
}

func explain(dir string, err error) error {
	if err == nil {
		return nil
	}
	return fault.Errorf("the index of foreign keys in %s: %w", dir, err).
		Fix("see that this folder can be written and its disk has room; if it is damaged, delete it")
}
