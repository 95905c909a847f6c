package keyed

import (
	"encoding/binary"
	"math"

	"github.com/varve-cdc/varve/internal/threshold"
	"github.com/varve-cdc/varve/record"
)

// Never is the time of the next timer where there is none.
const Never int64 = math.MaxInt64

// pageBytes is the size at which a page of timers is closed.
const pageBytes = 4 << 10 / threshold.Divisor

// AppendTime appends bytes that sort as the number does.
func AppendTime(to []byte, at int64) []byte {
	return binary.BigEndian.AppendUint64(to, uint64(at)^1<<63)
}

// ParseTime reads what AppendTime appended, at the start of data.
func ParseTime(data []byte) int64 { return int64(binary.BigEndian.Uint64(data) ^ 1<<63) }

// counterKey is where Next keeps its count.
const counterKey = 'n'

// Next returns a number above all that the table has given.
func (t *Table) Next() int64 {
	key, n := []byte{counterKey}, int64(1)
	if last := t.Get(key); last != nil {
		n = ParseTime(last) + 1
	}
	var encoded [8]byte
	t.Put(key, AppendTime(encoded[:0], n))
	return n
}

// Timers are keys in order of time, and then of being set. None can be taken back: whoever
// sets them keeps what tells a live one. Those that are set in a row for one time share an
// entry of the table, so the timers of a window cost little more than their keys.
type Timers struct {
	table  *Table
	letter byte
	next   int64

	pageTime int64
	page     *cell // the last one written
}

// NewTimers returns the timers that a table keeps under a capital letter.
func NewTimers(table *Table, letter byte) *Timers {
	t := &Timers{table: table, letter: letter, next: math.MinInt64}
	t.first()
	return t
}

// Next returns the earliest time, or Never.
func (t *Timers) Next() int64 { return t.next }

// Set adds a timer.
func (t *Timers) Set(at int64, key []byte) {
	// A page that is dirty is still the table's, and has not been handed to anyone.
	if t.page == nil || t.pageTime != at || !t.page.dirty || len(t.page.value) >= pageBytes {
		t.page = t.table.add(AppendTime(AppendTime([]byte{t.letter}, at), t.table.Next()), false)
		t.pageTime = at
		t.table.markDirty(t.page)
	}
	t.table.size -= cap(t.page.value)
	t.page.value = record.Row(t.page.value).Append(key)
	t.table.size += cap(t.page.value)
	t.next = min(t.next, at)
}

// Take removes some of the earliest timers, and returns their keys as a row.
func (t *Timers) Take() record.Row {
	page := t.first()
	t.page = nil
	if page != nil {
		t.table.Delete(page[0].Key)
		t.first()
		return page[0].Value
	}
	return nil
}

func (t *Timers) first() []Entry {
	page := t.table.Entries(AppendTime([]byte{t.letter}, t.next), []byte{t.letter + 1}, 1)
	t.next = Never
	if page != nil {
		t.next = ParseTime(page[0].Key[1:])
	}
	return page
}
