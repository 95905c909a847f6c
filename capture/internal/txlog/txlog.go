// Package txlog holds what every source that follows a database's log has in
// common: it stamps transactions and packs their changes into chunks.
package txlog

import (
	"cmp"
	"slices"
	"time"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/internal/threshold"
	"github.com/varve-cdc/varve/record"
)

const (
	// chunkBytes is the size at which a chunk is handed on.
	chunkBytes = 512 << 10 / threshold.Divisor

	largeTableBytes = 1 << 20 / threshold.Divisor
)

// Writer turns a source's transactions into chunks.
//
// A transaction's stamp is its commit time, or the previous stamp plus one
// microsecond if that is later. Tables commit one by one, so after a crash a
// replay must give a transaction the stamp that some of its tables already
// hold. Three rules see to that:
//
//  1. Begin is called for the same transactions in every replay, whichever
//     tables are selected or already have them.
//  2. What moves the stamp and is not in the log, a copy or a heartbeat, is
//     followed by a barrier: it is in the flow's checkpoint before any later
//     stamp is stored.
//  3. A table may be ahead of the flow's checkpoint by such a move. So once the
//     log is past that table's position, stamps stay above that table's stamp.
type Writer struct {
	emit   func(record.Chunk) error
	floors []record.Checkpoint // for rule 3, in order of position

	// wholeSnapshots keeps the copies of one snapshot in one transaction, until the barrier after them.
	wholeSnapshots bool

	settled record.Checkpoint // the end of the last whole transaction
	sent    record.Checkpoint

	open     bool // inside a transaction
	copied   bool // a table, since the last barrier
	position record.Position
	stamp    record.Stamp
	label    *record.Transaction

	// window, unless nil, is told of each change. It is a Copier's.
	window *window

	changes []record.Change
	whole   int // how many of changes belong to whole transactions
	size    int
	gaps    []record.Gap
	arena   []byte
}

// New returns a Writer that goes on from start.
func New(start capture.Start, emit func(record.Chunk) error) *Writer {
	w := &Writer{emit: emit, wholeSnapshots: start.WholeSnapshots}
	if start.Checkpoint != nil {
		w.settled = *start.Checkpoint
		w.sent = *start.Checkpoint
	}
	w.floors = slices.Clone(start.Ahead)
	for _, known := range start.Tables {
		w.floors = append(w.floors, known.Checkpoint)
	}
	slices.SortFunc(w.floors, func(a, b record.Checkpoint) int { return cmp.Compare(a.Position, b.Position) })
	return w
}

// Checkpoint returns the end of the last whole transaction.
func (w *Writer) Checkpoint() record.Checkpoint { return w.settled }

// Stamp returns that of the open transaction.
func (w *Writer) Stamp() record.Stamp { return w.stamp }

// InTransaction reports whether a transaction has begun and not ended.
func (w *Writer) InTransaction() bool { return w.open }

// Begin starts a transaction of the log. Its position is above that of the
// last checkpoint, and no more than the one that End will be given.
func (w *Writer) Begin(position record.Position, committed time.Time) error {
	if CheckClock(committed) != nil {
		return &MisdatedError{committed}
	}
	stamp, err := w.NextStamp(position-1, committed)
	if err != nil {
		return err
	}
	w.open = true
	w.position = position
	w.stamp = stamp
	return nil
}

// Label names the transaction that has just begun.
func (w *Writer) Label(id, position string) {
	w.label = &record.Transaction{ID: id, Position: position}
}

// NextStamp returns the stamp for something that happened at the given time,
// after every transaction at or below position.
func (w *Writer) NextStamp(position record.Position, at time.Time) (record.Stamp, error) {
	if err := CheckClock(at); err != nil {
		return 0, err
	}
	for len(w.floors) > 0 && w.floors[0].Position <= position {
		w.settled.Stamp = max(w.settled.Stamp, w.floors[0].Stamp)
		w.floors = w.floors[1:]
	}
	return max(record.StampOf(at), w.settled.Stamp+1), nil
}

// BeginCopy starts the transaction that copies one table, with the gap that the
// copy ends, which may be empty. The tables of one snapshot share a stamp, which is from NextStamp.
// The caller puts a Barrier before the first of them and after the last.
// Only an observer gives a scope.
func (w *Writer) BeginCopy(schema *record.Schema, scope *record.Scope, position record.Position, gap record.Gap) error {
	return w.beginOwn(record.Change{Schema: schema, Op: record.BeginCopy, Row: scope.Row()}, position, gap)
}

func (w *Writer) beginOwn(first record.Change, position record.Position, gap record.Gap) error {
	if err := w.Flush(); err != nil { // or the gap could end with an earlier transaction
		return err
	}
	w.open = true
	w.copied = true
	w.position = position
	w.stamp = gap.To
	if gap.From != gap.To {
		w.Gap(gap)
	}
	return w.Add(first)
}

// AddCopied adds rows to the copy that is open.
func (w *Writer) AddCopied(schema *record.Schema, rows []record.Row) error {
	for _, row := range rows {
		if err := w.Add(record.Change{Schema: schema, Op: record.Copy, Row: row}); err != nil {
			return err
		}
	}
	return nil
}

// BeforeCopy is called between the tables of a snapshot, with the size of the next. Before
// a large one it has the others committed, so that an interruption does not repeat them.
func (w *Writer) BeforeCopy(bytes int64) error {
	if bytes < largeTableBytes || !w.copied || w.wholeSnapshots {
		return nil
	}
	return w.Barrier()
}

// Keep copies a row into memory that the next chunks own.
func (w *Writer) Keep(row record.Row) record.Row {
	if len(row) > cap(w.arena)-len(w.arena) {
		w.arena = make([]byte, 0, max(len(row), chunkBytes/4))
	}
	start := len(w.arena)
	w.arena = append(w.arena, row...)
	return w.arena[start:len(w.arena):len(w.arena)]
}

// Add appends a change to the open transaction and gives it that transaction's
// position and stamp. Its rows must not be written to again. Only a Describe
// may be added between transactions.
func (w *Writer) Add(change record.Change) error {
	change.Position = w.position
	change.Stamp = w.stamp
	change.Transaction = w.label
	if w.window != nil {
		w.window.note(&change)
	}
	w.changes = append(w.changes, change)
	w.size += change.Size()
	if !w.open {
		w.whole = len(w.changes)
	}
	if w.size < chunkBytes {
		return nil
	}
	if err := w.Flush(); err != nil {
		return err
	}
	if w.size < chunkBytes/2 {
		return nil
	}
	return w.send(len(w.changes), record.Chunk{})
}

// Gap records a gap with the open transaction, or else with the next checkpoint.
func (w *Writer) Gap(gap record.Gap) { w.gaps = append(w.gaps, gap) }

// End closes the open transaction. Between transactions, it says that the log
// has nothing more for this flow at or below position.
func (w *Writer) End(position record.Position, resume string) {
	if w.open {
		w.settled.Stamp = w.stamp
	}
	w.settled.Position = position
	w.settled.Resume = resume
	w.open = false
	w.whole = len(w.changes)
	w.label = nil
}

// Heartbeat says, between transactions, that all which the source had committed
// by the given time has been added. It commits a checkpoint with that time.
func (w *Writer) Heartbeat(at time.Time) error {
	stamp, err := w.NextStamp(w.settled.Position, at)
	if err != nil {
		return err
	}
	w.settled.Stamp = stamp
	return w.Barrier()
}

// Flush hands on the whole transactions. A source calls it whenever it has
// nothing more to read for the moment, and before it returns an error.
func (w *Writer) Flush() error {
	if w.wholeSnapshots && w.copied {
		return nil
	}
	if w.whole == 0 && (w.open || w.settled == w.sent && len(w.gaps) == 0) {
		return nil
	}
	return w.sendWhole(record.Chunk{})
}

// Barrier hands on the whole transactions and has them committed at once. It is
// called between transactions.
func (w *Writer) Barrier() error {
	if w.settled.Stamp == 0 {
		return nil // a new flow has no checkpoint before its first copy
	}
	w.copied = false
	return w.sendWhole(record.Chunk{Barrier: true})
}

func (w *Writer) sendWhole(chunk record.Chunk) error {
	end := w.settled
	chunk.End = &end
	w.sent = end
	return w.send(w.whole, chunk)
}

// send emits the first n changes. Gaps go with the first chunk that leaves, so
// a gap is never committed later than the change that it belongs to.
func (w *Writer) send(n int, chunk record.Chunk) error {
	chunk.Changes = w.changes[:n:n]
	chunk.Gaps = w.gaps
	if n > 0 {
		rest := w.changes[n:]
		w.changes = append(make([]record.Change, 0, max(len(rest), n+n/8)), rest...)
	}
	w.size -= chunk.Size()
	w.whole = 0
	w.gaps = nil
	return w.emit(chunk)
}
