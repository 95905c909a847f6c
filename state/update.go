package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2"

	"github.com/varve-cdc/varve/internal/objectstore"
	"github.com/varve-cdc/varve/internal/spare"
	"github.com/varve-cdc/varve/internal/threshold"
)

// runBytes is how much of an update is held in memory and becomes one file.
const runBytes = 16 << 20 / threshold.Divisor

// Update is a set of changes to a space, of any size, that take effect together.
// Keys are not empty, come in any order, and come once. A space has one update at
// a time; after giving one up, call Recover before starting another.
type Update struct {
	space  *Space
	buffer buffer

	// These belong to whoever has taken the store's idle buffer.
	staged staged
	err    error
}

// Update starts an update.
func (sp *Space) Update() *Update { return &Update{space: sp} }

// Replacement starts an update after which the space has only the keys that it sets.
func (sp *Space) Replacement() *Update { return &Update{space: sp, staged: staged{Clears: true}} }

// Set gives a key a value, which is not empty. It copies both. A full buffer is
// written on another goroutine, whose failure a later call returns.
func (u *Update) Set(key, value []byte) error {
	u.buffer.add(key, value)
	if u.buffer.size < min(runBytes, int(u.space.store.memory/32)) {
		return nil
	}
	store := u.space.store
	empty := <-store.idle
	if u.err != nil {
		store.idle <- empty
		return store.explain(u.err)
	}
	full := u.buffer
	u.buffer = empty
	write := func() {
		u.err = u.write(&full, nil)
		full.reset()
		store.idle <- full
	}
	if spare.IsHuge(value) { // Writing makes two more copies, which must not meet the caller's next ones.
		write()
	} else {
		go write()
	}
	return nil
}

// Delete removes a key.
func (u *Update) Delete(key []byte) error { return u.Set(key, nil) }

// Overlay lets the keys so far come once more. What they are then given takes the place of what they have now.
func (u *Update) Overlay() error {
	store := u.space.store
	store.settle()
	if u.err == nil && len(u.buffer.entries) > 0 {
		u.err = u.write(&u.buffer, nil)
		u.buffer.reset()
	}
	return store.explain(u.err)
}

// write makes files of a buffer. Given a batch, it adds to that what is too small for a file.
func (u *Update) write(b *buffer, small *pebble.Batch) (err error) {
	strands := []*buffer{b}
	if small == nil || b.size >= fileBytes {
		b.sort()
		strands = b.strands()
	}
	for i := 0; i < len(strands) && err == nil; i++ {
		if small == nil || strands[i].size >= fileBytes/len(strands) {
			err = u.writeFile(strands[i])
		} else {
			err = fillBatch(small, u.space.key(dataKey), strands[i])
		}
	}
	return err
}

func (u *Update) writeFile(sorted *buffer) error {
	if err := os.MkdirAll(u.space.dir, 0o700); err != nil {
		return err
	}
	u.staged.Files++
	u.staged.ranges = append(u.staged.ranges, keyRange{
		first: bytes.Clone(sorted.key(sorted.entries[0])),
		last:  bytes.Clone(sorted.key(sorted.entries[len(sorted.entries)-1])),
	})
	return writeTable(u.space.file(u.staged.Files-1), u.space.store.options, u.space.key(dataKey), sorted)
}

// Stage makes the update durable as the one that leads to a revision.
func (u *Update) Stage(revision string) error { return u.space.store.explain(u.stage(revision)) }

func (u *Update) stage(revision string) error {
	if err := checkUndamaged(u.space.store.dir); err != nil {
		return err
	}
	u.space.store.settle()
	if u.err != nil {
		return u.err
	}
	var batch pebble.Batch
	if err := u.write(&u.buffer, &batch); err != nil {
		return err
	}
	for n := range u.staged.Files {
		if err := objectstore.Sync(u.space.file(n)); err != nil {
			return err
		}
	}
	if u.staged.Files > 0 {
		parent := filepath.Dir(u.space.dir)
		if err := errors.Join(objectstore.Sync(u.space.dir), objectstore.Sync(parent),
			objectstore.Sync(filepath.Dir(parent))); err != nil {
			return err
		}
	}
	u.buffer = buffer{}
	u.staged.Revision = revision
	u.staged.Batch = batch.Repr()
	encoded, err := json.Marshal(u.staged)
	if err != nil {
		return err
	}
	return u.space.store.db.Set(u.space.key(stagedKey), encoded, pebble.Sync)
}

// Apply makes a staged update visible to new cursors.
func (u *Update) Apply() error { return u.space.apply(u.staged) }
