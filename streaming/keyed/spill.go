package keyed

import (
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/threshold"
	"github.com/varve-cdc/varve/state"
)

// spillBytes is how much of a spill is written at a time.
const spillBytes = 256 << 10 / threshold.Divisor

// Changed returns about how many bytes Drain would write.
func (t *Table) Changed() (size int) {
	for _, place := range t.points.dirty {
		if p := t.points.at(place); p.has(isDirty) {
			size += len(t.prefix) + p.size()
		}
	}
	for _, c := range t.dirty {
		if c.dirty {
			size += len(t.prefix) + len(c.key) + len(c.value)
		}
	}
	return size
}

// Drain moves the changes so far into a checkpoint. It does not touch the disk.
func (t *Table) Drain(into *state.Write) {
	t.drain(func(key, value []byte, _ bool) { into.Set(t.full(string(key)), value) })
}

// drain calls take with each key that has changed, and whether the journal may have it. It then counts as stored.
func (t *Table) drain(take func(key, value []byte, stored bool)) {
	var key []byte
	for _, c := range t.dirty {
		if !c.dirty {
			continue
		}
		key = append(key[:0], c.key...)
		take(key, c.value, c.stored)
		c.dirty = false
		c.stored = true
		if c.value == nil && t.whole {
			t.remove(c)
		}
	}
	clear(t.dirty)
	t.dirty = t.dirty[:0]
	t.dead = 0
	t.points.drain(func(p point) {
		take(p.key(), p.value(), p.has(isStored))
		if t.whole && p.has(isAbsent) { // A whole table need not remember what is absent.
			t.points.remove(t.points.seek(p.key()))
		}
	})
}

// Flush writes the changes so far to the journal, a little at a time and beside what they replace.
// Every checkpoint that was drained into must have been written.
func (t *Table) Flush() {
	t.Rest() // The reader may be older than the last checkpoint.
	// In order of key, each block of the journal is read once, and its memtable takes them quickest.
	slices.SortFunc(t.dirty, func(a, b *cell) int { return strings.Compare(a.key, b.key) })
	t.points.sortDirty()
	write := t.journal.Write()
	t.drain(func(key, value []byte, stored bool) {
		var before []byte
		if stored {
			before = t.stored(key)
		}
		write.Undo(t.full(string(key)), before)
		write.Set(t.full(string(key)), value)
		if write.Size() >= spillBytes && t.err == nil {
			t.err = write.Spill()
			write = t.journal.Write()
		}
	})
	if t.err == nil {
		t.err = write.Spill()
	}
	t.Rest()
}

// Spill is Flush, after which the table's memory is empty.
func (t *Table) Spill() {
	t.filterMemory()
	t.Flush()
	t.forget()
	if t.filter != nil && t.filter.isStale(t.filterLimit) {
		t.buildFilter(4 * t.filter.count)
	}
}
