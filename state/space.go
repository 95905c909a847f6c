package state

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/cockroachdb/pebble/v2"
	"github.com/zeebo/xxh3"
)

// Space is a set of keys that mirrors one revision of something outside the
// store, such as the open versions of a target table.
//
// The two cannot commit together. Writing the space first would leave it ahead
// of a commit that failed. Writing it second would leave it behind after a
// crash, with no way to catch up but to read the target. So an update takes
// three steps:
//
//  1. Stage makes the update durable under the next revision's name, unseen.
//  2. The caller commits that revision outside.
//  3. Apply makes the update visible. Doing it twice is harmless.
//
// After a crash, Recover is told which revision the outside has, and finishes or
// drops the staged update to match, whatever the size of the space.
type Space struct {
	store *Store
	id    []byte

	// dir holds the staged update's files.
	dir string
}

const stagedFolder = "staged"

// staged is an update between steps 1 and 3.
type staged struct {
	Revision string `json:"revision"`
	Files    int    `json:"files"`

	// Clears says that the space loses all its keys first.
	Clears bool `json:"clears,omitempty"`

	// Batch holds what was too small for a file, as a Pebble batch.
	Batch []byte `json:"batch"`

	// ranges has the keys of each file. It is not stored, so after a crash it is nil.
	ranges []keyRange
}

// keyRange reaches from a file's first key to its last.
type keyRange struct{ first, last []byte }

func (r keyRange) overlaps(other keyRange) bool {
	return bytes.Compare(r.first, other.last) <= 0 && bytes.Compare(other.first, r.last) <= 0
}

// groupEnd returns the end of the files, from one on, that Pebble can take at once because none overlaps another.
// Each time that it takes any, it waits twice for the disk.
func (s staged) groupEnd(from int) int {
	const mostFiles = 64
	end := from + 1
	for end < min(len(s.ranges), from+mostFiles) && !slices.ContainsFunc(s.ranges[from:end], s.ranges[end].overlaps) {
		end++
	}
	return end
}

// Space returns the space with the given name, which is empty if it was never used.
func (s *Store) Space(name string) *Space {
	id := binary.BigEndian.AppendUint64(nil, xxh3.HashString(name))
	return &Space{store: s, id: id, dir: filepath.Join(s.dir, stagedFolder, hex.EncodeToString(id))}
}

func (sp *Space) key(kind byte) []byte { return slices.Clip(append([]byte{kind}, sp.id...)) }

func (sp *Space) file(n int) string { return filepath.Join(sp.dir, strconv.Itoa(n)+".sst") }

// Recover brings the space to a revision if it can, and reports whether it did.
// Otherwise it empties the space, for the caller to fill again. The revision of
// an empty space is "".
func (sp *Space) Recover(revision string) (bool, error) {
	sp.store.settle()
	update, intact, err := sp.inspect(revision)
	if err != nil {
		return false, err
	}
	if update != nil && update.Revision == revision {
		if err := sp.apply(*update); err != nil {
			return true, err
		}
	} else if update != nil || !intact {
		batch := sp.store.db.NewBatch()
		defer batch.Close()
		err = batch.Delete(sp.key(stagedKey), nil)
		if !intact {
			data := sp.key(dataKey)
			err = errors.Join(err, batch.Delete(sp.key(revisionKey), nil), batch.DeleteRange(data, above(data), nil))
		}
		if err := errors.Join(err, batch.Commit(pebble.Sync)); err != nil {
			return false, sp.store.explain(err)
		}
	}
	return intact, sp.store.explain(os.RemoveAll(sp.dir))
}

// Reaches reports whether Recover would bring the space to a revision. It changes nothing.
func (sp *Space) Reaches(revision string) (bool, error) {
	_, reaches, err := sp.inspect(revision)
	return reaches, err
}

// inspect returns the staged update, if there is one, and whether a revision can be reached.
func (sp *Space) inspect(revision string) (update *staged, reaches bool, err error) {
	current, err := sp.store.get(sp.key(revisionKey))
	if err != nil {
		return nil, false, err
	}
	encoded, err := sp.store.get(sp.key(stagedKey))
	if err != nil || encoded == nil {
		return nil, string(current) == revision, err
	}
	if err := json.Unmarshal(encoded, &update); err != nil {
		return nil, false, sp.store.explain(err)
	}
	// Apply consumes the files in order. Once it has begun, there is no way back.
	_, err = os.Stat(sp.file(0))
	begun := update.Files > 0 && err != nil
	return update, update.Revision == revision || string(current) == revision && !begun, nil
}

// Discard removes keys that no revision needs any more, with no staging. A crash
// may undo all of it.
func (sp *Space) Discard(keys [][]byte) error {
	batch := sp.store.db.NewBatch()
	defer batch.Close()
	for _, key := range keys {
		if err := batch.Delete(append(sp.key(dataKey), key...), nil); err != nil {
			return sp.store.explain(err)
		}
	}
	return sp.store.explain(batch.Commit(pebble.NoSync))
}

// clear removes the keys and the revision, unless some of the update's files have been taken since it did so.
func (sp *Space) clear(update staged) error {
	if _, err := os.Stat(sp.file(0)); update.Files > 0 && errors.Is(err, os.ErrNotExist) {
		return nil
	}
	batch := sp.store.db.NewBatch()
	defer batch.Close()
	data := sp.key(dataKey)
	err := errors.Join(batch.Delete(sp.key(revisionKey), nil), batch.DeleteRange(data, above(data), nil))
	return errors.Join(err, batch.Commit(pebble.Sync))
}

func (sp *Space) apply(update staged) error {
	if update.Clears {
		if err := sp.clear(update); err != nil {
			return sp.store.explain(err)
		}
	}
	for from := 0; from < update.Files; {
		end := update.groupEnd(from)
		if err := sp.ingest(from, end); err != nil {
			return sp.store.explain(err)
		}
		from = end
	}
	batch := sp.store.db.NewBatch()
	defer batch.Close()
	err := errors.Join(
		batch.SetRepr(update.Batch),
		batch.Set(sp.key(revisionKey), []byte(update.Revision), nil),
		batch.Delete(sp.key(stagedKey), nil))
	if err != nil {
		return sp.store.explain(err)
	}
	if update.Files > 0 { // The next update's files will have the same names.
		return sp.store.explain(batch.Commit(pebble.Sync))
	}
	return sp.store.explain(batch.Commit(pebble.NoSync))
}

// ingest gives Pebble the staged files from one number on and below another, but for those that it took before a crash.
func (sp *Space) ingest(from, end int) error {
	var paths []string
	for n := from; n < end; n++ {
		if _, err := os.Stat(sp.file(n)); !errors.Is(err, os.ErrNotExist) {
			paths = append(paths, sp.file(n))
		}
	}
	if paths == nil {
		return nil
	}
	return sp.store.db.Ingest(context.Background(), paths)
}
