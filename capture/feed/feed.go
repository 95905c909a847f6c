// Package feed holds what files and Kafka have in common as sources: it numbers
// their changes, and packs them into chunks with checkpoints.
//
// A source decodes a message, moves its own place past it, and calls [Writer.Add].
// When the writer is [Writer.Full], and whenever the source is about to wait or to
// fail, it calls [Writer.Flush] with that place.
//
// It is exported only for the rest of Varve, and any release may change it.
package feed

import (
	"time"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/internal/spare"
	"github.com/varve-cdc/varve/record"
)

// chunkBytes is the size at which a chunk should be handed on.
const chunkBytes = 512 << 10

var spareChanges spare.Slices[record.Change]

// Reuse takes back the changes of a Writer's chunk, to which nobody may refer any more. Their rows and messages
// stay as they are.
func Reuse(changes []record.Change) { spareChanges.Put(changes) }

// Origins returns the origin of each committed table, for format.Options.
func Origins(start capture.Start) map[record.Name]string {
	origins := make(map[record.Name]string, len(start.Tables))
	for name, known := range start.Tables {
		origins[name] = known.Origin
	}
	return origins
}

// Writer turns a feed's changes into chunks.
type Writer struct {
	emit     func(record.Chunk) error
	position record.Position
	sent     record.Checkpoint

	changes []record.Change
	size    int
}

// New returns a Writer that goes on from start.
func New(start capture.Start, emit func(record.Chunk) error) *Writer {
	w := &Writer{emit: emit}
	if start.Checkpoint != nil {
		w.sent = *start.Checkpoint
		w.position = start.Checkpoint.Position
	}
	return w
}

// Add numbers changes and keeps copies of them, so the slice may be used again.
func (w *Writer) Add(changes ...record.Change) {
	w.changes = append(w.changes, changes...)
	for i := len(w.changes) - len(changes); i < len(w.changes); i++ {
		w.position++
		w.changes[i].Position = w.position
		w.size += w.changes[i].Size()
	}
}

// Skip numbers a change without handing it on, because its table already has it.
func (w *Writer) Skip() { w.position++ }

// Empty reports whether no change waits to be handed on.
func (w *Writer) Empty() bool { return len(w.changes) == 0 }

// Replayed is Add for changes that an earlier run numbered up to last, perhaps in
// another order. None gets a higher number.
func (w *Writer) Replayed(last record.Position, changes ...record.Change) {
	for _, change := range changes {
		w.position = min(w.position, last-1)
		w.Add(change)
	}
}

// SkipTo numbers the next change after a position.
func (w *Writer) SkipTo(position record.Position) { w.position = max(w.position, position) }

// Full reports whether it is time to hand on a chunk.
func (w *Writer) Full() bool { return w.size >= chunkBytes }

// Flush ends a transaction at resume, the source's place after all that was added.
// It emits nothing where nothing has moved. A chunk without changes starts no commit.
func (w *Writer) Flush(resume string) error {
	if w.position == w.sent.Position && resume == w.sent.Resume {
		return nil
	}
	return w.send(record.Chunk{End: w.checkpoint(resume)})
}

// Heartbeat is Flush that always emits.
func (w *Writer) Heartbeat(resume string) error {
	return w.send(record.Chunk{End: w.checkpoint(resume)})
}

// Barrier is Flush that always emits, and has the checkpoint committed at once.
func (w *Writer) Barrier(resume string) error {
	return w.send(record.Chunk{End: w.checkpoint(resume), Barrier: true})
}

// Spill hands on what was added, as part of a transaction that goes on.
func (w *Writer) Spill() error { return w.send(record.Chunk{}) }

func (w *Writer) checkpoint(resume string) *record.Checkpoint {
	end := record.Checkpoint{Position: w.position, Stamp: max(record.StampOf(time.Now()), w.sent.Stamp+1), Resume: resume}
	w.sent = end
	return &end
}

func (w *Writer) send(chunk record.Chunk) error {
	chunk.Changes = w.changes
	w.changes = spareChanges.Get(len(w.changes))
	w.size = 0
	return w.emit(chunk)
}
