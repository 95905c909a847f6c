package streaming

import (
	"context"

	"github.com/varve-cdc/varve/record"
)

// Sink is a target that takes changes as they come.
type Sink interface {
	// Write sends a chunk, and need not wait for it to arrive.
	Write(ctx context.Context, chunk *record.Chunk) error

	// Sent returns a function that waits until all that has been written so far has arrived.
	// That is called on another goroutine.
	Sent() func(context.Context) error
}
