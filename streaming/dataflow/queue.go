package dataflow

import (
	"context"

	"golang.org/x/sync/semaphore"

	"github.com/varve-cdc/varve/record"
)

// maxChunks bounds a queue of chunks that weigh next to nothing.
const maxChunks = 8192

// copyWeight is how many times its size a chunk of a copy counts. The room in a queue is for reading on while the sink
// commits. During a copy it never does, so a full queue would only grow the heap, and fresh memory is slow to touch.
const copyWeight = 16

// queue carries chunks between two goroutines. It is bounded in bytes, since a
// chunk may hold one change or thousands.
type queue struct {
	items chan queued
	room  *semaphore.Weighted
	limit int
}

type queued struct {
	chunk record.Chunk
	size  int
	room  int64 // how much of the queue it fills
	hold  hold  // for the taker to release
}

func newQueue(limit int) *queue {
	return &queue{items: make(chan queued, maxChunks), room: semaphore.NewWeighted(int64(limit)), limit: limit}
}

// put waits for room. A chunk larger than the whole queue waits until it is empty,
// and an oversized one then waits for its hold.
func (q *queue) put(ctx context.Context, chunk record.Chunk) error {
	size := chunk.Size()
	held := holdFor(size, q.limit)
	item := queued{chunk: chunk, size: min(size, q.limit), hold: held}
	item.room = int64(item.size)
	if len(chunk.Changes) > 0 && chunk.Changes[0].Op == record.Copy {
		item.room = int64(min(size*copyWeight, q.limit))
	}
	if err := q.room.Acquire(ctx, item.room); err != nil {
		return err
	}
	select {
	case q.items <- item:
		return held.await(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// done gives back the room of an item that was taken from items.
func (q *queue) done(item queued) { q.room.Release(item.room) }

func (q *queue) length() int { return len(q.items) }

func (q *queue) close() { close(q.items) }
