package txlog

import (
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/varve-cdc/varve/internal/threshold"
	"github.com/varve-cdc/varve/record"
)

// mostWindowKeys bounds the memory of a window, at about 10 MB.
const mostWindowKeys = 256 << 10 / threshold.Divisor

// window has the keys of one table that the log has changed since some point.
type window struct {
	table record.Name

	// isWhole has each key's digest. It is true if the log has given the key's whole row, or deleted it.
	isWhole map[xxh3.Uint128]bool

	// changes counts those of rows. Past mostWindowKeys their keys are not kept, and the window is full.
	changes int
	isFull  bool

	// altered says that the table has been truncated or described anew. The copier clears it.
	altered bool

	key record.Row
}

func newWindow(table record.Name) *window {
	return &window{table: table, isWhole: map[xxh3.Uint128]bool{}}
}

// note is told of each change that is handed on.
func (w *window) note(change *record.Change) {
	if change.Schema.Name != w.table {
		return
	}
	switch change.Op {
	case record.Insert, record.Update, record.Delete:
		if !change.Schema.WholeRows {
			w.noteRow(change)
		}
	case record.Truncate, record.Describe:
		w.altered = true
	}
}

func (w *window) noteRow(change *record.Change) {
	w.changes++
	w.isFull = w.isFull || len(w.isWhole) >= mostWindowKeys
	if w.isFull {
		return
	}
	key := w.digest(change.Schema, change.Row)
	w.isWhole[key] = w.isWhole[key] || len(change.Unchanged) == 0
	if change.Old == nil {
		return
	}
	if oldKey := w.digest(change.Schema, change.Old); oldKey != key {
		w.isWhole[oldKey] = true
	}
}

func (w *window) digest(schema *record.Schema, row record.Row) xxh3.Uint128 {
	w.key = w.key[:0]
	for _, at := range schema.Keys {
		w.key = w.key.Append(row.At(at))
	}
	return xxh3.Hash128(w.key)
}

// unchanged returns those of some rows whose keys are not in the window. It reports false if the log has not made up
// for all the others.
func (w *window) unchanged(schema *record.Schema, rows []record.Row) (_ []record.Row, ok bool) {
	ok = !w.isFull
	if len(w.isWhole) == 0 {
		return rows, ok
	}
	rows = slices.DeleteFunc(rows, func(row record.Row) bool {
		isWhole, isChanged := w.isWhole[w.digest(schema, row)]
		ok = ok && isWhole == isChanged
		return isChanged
	})
	return rows, ok
}
