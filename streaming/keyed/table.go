// Package keyed holds an operator's state: in memory as far as that fits, and otherwise in a journal.
//
// It is exported only for the rest of Varve, and any release may change it.
package keyed

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/RaduBerinde/btreemap"

	"github.com/varve-cdc/varve/state"
)

const (
	// cellBytes estimates what a cell and its place in the tree take.
	cellBytes = 112
)

// Table is the state of one shard of one operator, for one goroutine. The first byte of a
// key says what it is. Keys that begin with a capital letter are kept in order and can be
// scanned; the others are only looked up, which is quicker.
//
// After a failure of the disk a table reads as empty, and Err says why. So an operator
// need not check each call, as long as Err is asked before its output goes anywhere.
type Table struct {
	journal *state.Journal
	prefix  []byte
	reader  *state.Reader // nil until the journal is read, and again after Rest

	points points
	sorted *btreemap.BTreeMap[string, *cell]
	dirty  []*cell
	dead   int  // of dirty: cells that came and went
	whole  bool // the journal has no key that memory lacks
	size   int

	filter       *filter // nil while the table is whole, and until it has been built
	filterLimit  int
	prefixLength func(key []byte) int // may be nil
	reads        int                  // of the journal

	expected []uint32 // hashes
	warmed   uint64
	scratch  []byte
	err      error
}

// cell is a key that is kept in order.
type cell struct {
	key    string
	value  []byte // nil once deleted
	dirty  bool
	stored bool // the journal may have the key
}

// Open returns the table that a journal has under a prefix, and reads it in if it is below a size.
func Open(journal *state.Journal, prefix []byte, limit int) *Table {
	t := &Table{journal: journal, prefix: slices.Clip(prefix), filterLimit: limit / 4}
	t.forget()
	t.fail(journal.Scan(t.prefix, append(t.prefix, 0xff), func(key, value []byte) bool {
		t.remember(key[len(prefix):], value, true)
		return t.Size() < limit
	}))
	t.whole = t.Size() < limit
	return t
}

// Err returns the first failure.
func (t *Table) Err() error { return t.err }

// Size estimates the bytes of memory in use.
func (t *Table) Size() int { return t.size + t.dead*cellBytes + t.points.size() }

func (t *Table) fail(err error) { t.err = cmp.Or(t.err, err) }

func (t *Table) forget() {
	t.points = points{}
	t.sorted = btreemap.New[string, *cell](16, strings.Compare)
	t.dirty = nil
	t.dead = 0
	t.size = 0
	t.whole = false
}

func isSorted(first byte) bool { return first <= 'Z' }

func (t *Table) find(key []byte) *cell {
	_, c, _ := t.sorted.Get(string(key))
	return c
}

func (t *Table) add(key []byte, stored bool) *cell {
	c := &cell{key: string(key), stored: stored}
	t.size += cellBytes + len(key)
	t.sorted.ReplaceOrInsert(c.key, c)
	return c
}

func (t *Table) remove(c *cell) {
	t.size -= cellBytes + len(c.key)
	t.sorted.Delete(c.key)
}

func storedFlag(stored bool) byte {
	if stored {
		return isStored
	}
	return 0
}

// remember adds what the journal has for a key that memory lacks.
func (t *Table) remember(key, value []byte, stored bool) {
	if isSorted(key[0]) {
		t.set(t.add(key, stored), value)
	} else {
		t.points.set(t.points.seek(key), key, value, storedFlag(stored))
	}
}

func (t *Table) set(c *cell, value []byte) {
	t.size -= cap(c.value)
	if value == nil {
		c.value = nil
	} else if c.value = append(c.value[:0], value...); c.value == nil {
		c.value = []byte{}
	}
	t.size += cap(c.value)
}

func (t *Table) markDirty(c *cell) {
	if !c.dirty {
		c.dirty, t.dirty = true, append(t.dirty, c)
	}
}

func (t *Table) full(key string) []byte {
	t.scratch = append(append(t.scratch[:0], t.prefix...), key...)
	return t.scratch
}

// Expect notes a key that is about to be looked up.
func (t *Table) Expect(key []byte) { t.expected = append(t.expected, hashOf(key)) }

// Warm brings the expected keys into the processor's cache.
func (t *Table) Warm() {
	t.warmed = t.points.warm(t.expected)
	t.expected = t.expected[:0]
}

// Get returns a key's value, or nil. It is valid until that key is written.
func (t *Table) Get(key []byte) []byte {
	if !isSorted(key[0]) {
		if p := t.points.seek(key); p != nil {
			return p.value()
		}
	} else if c := t.find(key); c != nil {
		return c.value
	}
	if !t.mayBeStored(key) {
		return nil
	}
	t.countRead()
	value := bytes.Clone(t.stored(key))
	t.remember(key, value, value != nil)
	return value
}

// open reports whether the table has a reader of the journal. One stays right until the table spills,
// since memory has all that the table has written since.
func (t *Table) open() bool {
	if t.reader == nil && t.err == nil {
		t.reader, t.err = t.journal.Reader(t.prefix)
	}
	return t.reader != nil
}

// stored returns the journal's value for a key, or nil. It is valid until the next read.
func (t *Table) stored(key []byte) []byte {
	if !t.open() {
		return nil
	}
	value, err := t.reader.Get(key)
	t.fail(err)
	return value
}

// Rest lets go of the journal until the next read. Its owner calls it after each batch, and at the end.
func (t *Table) Rest() {
	if t.reader != nil {
		t.fail(t.reader.Close())
		t.reader = nil
	}
}

// Put copies a key and its value.
func (t *Table) Put(key, value []byte) { t.put(key, value, t.mayBeStored(key)) }

// Add is Put for a key that is known to have no value, which spares the disk a read.
func (t *Table) Add(key, value []byte) { t.put(key, value, false) }

func (t *Table) put(key, value []byte, stored bool) {
	if value == nil {
		value = []byte{}
	}
	if !isSorted(key[0]) {
		p := t.points.seekAgain(key)
		t.points.set(p, key, value, isDirty|storedFlag(stored && p == nil))
		return
	}
	c := t.find(key)
	if c == nil {
		c = t.add(key, stored)
	}
	t.set(c, value)
	t.markDirty(c)
}

// Delete removes a key.
func (t *Table) Delete(key []byte) {
	if isSorted(key[0]) {
		t.deleteCell(key)
	} else if p := t.points.seekAgain(key); p == nil && t.mayBeStored(key) || p != nil && p.has(isStored) {
		t.points.set(p, key, nil, isDirty|isStored)
	} else if p != nil {
		t.points.remove(p)
		t.points.tidy()
	}
}

func (t *Table) deleteCell(key []byte) {
	c := t.find(key)
	if c == nil && t.mayBeStored(key) {
		c = t.add(key, true)
	}
	if c == nil {
		return
	}
	t.set(c, nil)
	if c.stored {
		t.markDirty(c)
		return
	}
	t.remove(c)
	if c.dirty {
		c.dirty = false
		t.dead++
		if 2*t.dead > len(t.dirty) {
			t.dirty = slices.DeleteFunc(t.dirty, func(c *cell) bool { return !c.dirty })
			t.dead = 0
		}
	}
}

// Scan calls yield with each key from one on, and below another, while it returns true.
// Its arguments are valid during the call, which must not use the table.
func (t *Table) Scan(from, below []byte, yield func(key, value []byte) bool) {
	var key []byte
	next, more := btreemap.GE(string(from)), true
	// inMemory yields the cells up to a bound, and reports whether the last has that key.
	inMemory := func(bound btreemap.UpperBound[string], last string) (met bool) {
		t.sorted.AscendFunc(next, bound, func(_ string, c *cell) bool {
			met = c.key == last
			if c.value != nil {
				key = append(key[:0], c.key...)
				more = yield(key, c.value)
			}
			return more
		})
		return met
	}
	if t.mayStoreRange(from, below) && t.open() {
		t.countRead()
		t.fail(t.reader.Scan(from, below, func(stored, value []byte) bool {
			at := string(stored)
			if !inMemory(btreemap.LE(at), at) && more {
				more = yield(stored, value)
			}
			next = btreemap.GT(at)
			return more
		}))
	}
	if more {
		inMemory(btreemap.LT(string(below)), "")
	}
}

// Entry is a copy of a key and its value.
type Entry struct{ Key, Value []byte }

// Entries returns at most so many of the keys from one on, and below another.
func (t *Table) Entries(from, below []byte, most int) (entries []Entry) {
	t.Scan(from, below, func(key, value []byte) bool {
		entries = append(entries, Entry{bytes.Clone(key), bytes.Clone(value)})
		return len(entries) < most
	})
	return entries
}

// Clear removes the keys from one on, and below another.
func (t *Table) Clear(from, below []byte) {
	const page = 1024
	for {
		entries := t.Entries(from, below, page)
		for _, e := range entries {
			t.Delete(e.Key)
		}
		if len(entries) < page {
			return
		}
		from = entries[page-1].Key
	}
}

// Above returns the least key that is greater than all keys with a prefix.
func Above(prefix []byte) []byte {
	above := bytes.Clone(prefix)
	for above[len(above)-1] == 0xff { // the first byte is a letter
		above = above[:len(above)-1]
	}
	above[len(above)-1]++
	return above
}
