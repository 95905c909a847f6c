package dataflow

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/keyed"
)

// An outbox is a durable edge: it holds what a graph has computed for one output until that has committed it.
//
// # The problem
//
// A graph's state and an output's target cannot commit together. If the target went first, a crash would leave it with
// results that the state does not account for, and to compute them again may give others: partitions interleave
// differently, and clocks move on. If the state went first, a crash would lose the results.
//
// # The design
//
// So the results are part of the state. An epoch's chunks are written to the journal as they are made, and become
// durable in the same write as the steps' state and the inputs' positions. Only then are they released to the
// consumer. These always hold:
//
//  1. A consumer is given only released epochs, so its target never has what the state does not account for.
//  2. A chunk is removed only once the consumer has committed a checkpoint at or after it.
//  3. A consumer says what its target has each time that it starts, and the chunks up to there are skipped. So
//     a commit whose reply was lost is not made twice.
//  4. Consumers do not wait for each other. One that is slow or down has a longer backlog, and nothing else changes.
//
// # The keys
//
// A chunk is under the output, its epoch and its number in that, from 1. An epoch's last chunk has only an End. A
// consumer may commit any number of epochs at once, and so keeps a trigger of its own. But an epoch that has a
// copy must be committed by itself. Its End has a Barrier, and a chunk that has nothing else, under the number 0,
// says so first.

// ErrTargetBehind is wrapped by the error of a consumer whose target no longer has what it had committed.
var ErrTargetBehind = errors.New("has lost changes that it had committed")

// Outbox holds the chunks that a graph has made durable for one output, until that has committed them.
type Outbox struct {
	run    *run
	output *Output
	id     []byte

	// These belong to the graph's last stage.
	codec  chunkCodec
	number uint32 // This is that of the last chunk.
	alone  bool   // The epoch under way has a copy.
	added  int64  // These are the bytes of the epoch under way.

	// masker, unless nil, has yet to see the epochs up to unmasked. They were stored in format 1.
	masker   Masker
	unmasked uint64

	// delay is how long a released epoch waits for others to share its commit.
	delay time.Duration

	mu      sync.Mutex
	changed chan struct{} // It is closed and replaced with each change of the rest.

	has     *Committed // This is what the consumer first had.
	stalled error      // Unless nil, this is why the consumer takes nothing for now.
	unheard bool       // The graph has started without knowing what the consumer has.
	started bool

	released, delivered uint64 // These are epochs.

	backlog   int64     // These are the bytes that are released and not delivered.
	latest    int64     // These are the bytes of the last epoch that was released.
	dueAt     time.Time // The backlog is to be delivered then. It is zero where there is none.
	busySince time.Time // The consumer has been at one commit since then. It is zero while it waits.
	acks      int
	closed    bool
}

// outboxEpoch is what one epoch has put into an outbox.
type outboxEpoch struct {
	outbox *Outbox
	bytes  int64
	urgent bool
}

func newOutbox(r *run, output *Output) *Outbox {
	return &Outbox{run: r, output: output, id: outboxID(output.Name), changed: make(chan struct{})}
}

func outboxID(output string) []byte {
	return binary.BigEndian.AppendUint64(nil, xxh3.HashString(output))
}

func (o *Outbox) prefix() []byte { return append([]byte{outboxKey}, o.id...) }

// key returns the least key of an epoch.
func (o *Outbox) key(epoch uint64) []byte { return binary.BigEndian.AppendUint64(o.prefix(), epoch) }

func (o *Outbox) deliveredKey() []byte { return append([]byte{deliveredKey}, o.id...) }

func (o *Outbox) update(change func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	change()
	close(o.changed)
	o.changed = make(chan struct{})
}

// holds reports whether a condition is true, which it tests under the lock.
func (o *Outbox) holds(condition func() bool) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return condition()
}

// await returns once a condition is true, which it tests under the lock.
func (o *Outbox) await(ctx context.Context, condition func() bool) error {
	for {
		o.mu.Lock()
		done := condition()
		changed := o.changed
		o.mu.Unlock()
		if done {
			return nil
		}
		if _, err := receive(ctx, changed); err != nil {
			return err
		}
	}
}

// open drops what an epoch that never ended left behind, and measures the rest.
func (o *Outbox) open(epoch uint64) error {
	write := o.run.journal.Write()
	err := o.run.journal.Scan(o.key(epoch+1), keyed.Above(o.prefix()), func(key, _ []byte) bool {
		write.Set(key, nil)
		return true
	})
	if err := errors.Join(err, write.Spill()); err != nil {
		return err
	}
	empty, err := o.isEmpty()
	if empty || err != nil {
		return err
	}
	size, err := o.run.journal.Size(o.prefix())
	o.update(func() { o.backlog = int64(size) })
	return err
}

func (o *Outbox) isEmpty() (empty bool, _ error) {
	empty = true
	err := o.run.journal.Scan(o.prefix(), keyed.Above(o.prefix()), func(_, _ []byte) bool {
		empty = false
		return false
	})
	return empty, err
}

// clear drops all that the outbox has, for an output that starts anew.
func (o *Outbox) clear() error {
	write := o.run.journal.Write()
	write.Clear(o.prefix(), keyed.Above(o.prefix()))
	write.Set(o.deliveredKey(), nil)
	o.update(func() { o.backlog = 0 })
	return write.Spill()
}

// copyFrom gives a new outbox what another has yet to deliver.
func (o *Outbox) copyFrom(other *Outbox) error {
	if err := o.clear(); err != nil {
		return err
	}
	var failure error
	err := o.run.journal.Scan(other.prefix(), keyed.Above(other.prefix()), func(key, value []byte) bool {
		write := o.run.journal.Write()
		write.Set(append(o.prefix(), key[len(other.prefix()):]...), value)
		failure = write.Spill()
		return failure == nil
	})
	o.masker = other.masker
	o.unmasked = other.unmasked
	return errors.Join(err, failure)
}

// put adds a chunk to the epoch under way.
func (o *Outbox) put(epoch uint64, chunk *record.Chunk) error {
	write := o.run.journal.Write()
	copies := func(c record.Change) bool { return c.Op.BeginsCopy() || c.Op == record.EndParts && c.Schema.WholeRows }
	if !o.alone && slices.ContainsFunc(chunk.Changes, copies) {
		o.alone = true
		write.Set(binary.BigEndian.AppendUint32(o.key(epoch), 0), o.codec.encode(&record.Chunk{Barrier: true}))
	}
	o.number++
	encoded := o.codec.encode(chunk)
	write.Set(binary.BigEndian.AppendUint32(o.key(epoch), o.number), encoded)
	o.added += int64(len(encoded))
	o.run.addEpochBytes(len(encoded))
	return write.Spill()
}

// endEpoch tells an epoch what it has put into the outbox.
func (o *Outbox) endEpoch(e *epoch) {
	e.outboxes = append(e.outboxes,
		outboxEpoch{outbox: o, bytes: o.added, urgent: o.alone || e.oversized || o.run.Resync})
	o.number = 0
	o.alone = false
	o.added = 0
}

// start releases what earlier runs have left, which is due at once.
func (o *Outbox) start(epoch uint64) {
	o.update(func() {
		o.started = true
		o.released = epoch
		o.dueAt = time.Now()
	})
}

// release lets the consumer have an epoch that is durable.
func (e outboxEpoch) release(number uint64) {
	o := e.outbox
	o.update(func() {
		o.released = number
		o.backlog += e.bytes
		o.latest = e.bytes
		switch {
		case e.urgent || o.backlog >= o.run.epochLimit():
			o.dueAt = time.Now()
		case e.bytes > 0 && o.dueAt.IsZero():
			o.dueAt = time.Now().Add(o.delay)
		}
	})
}

// Stall says that the consumer takes nothing for now, so that the graph goes on without it.
// Its changes wait in the outbox. A call of From ends that.
func (o *Outbox) Stall(cause error) {
	o.update(func() {
		o.stalled = cause
		o.busySince = time.Time{}
	})
	o.run.progressed()
}

// From returns the outbox as the source of a consumer that has committed so much. After a
// failure the consumer may ask again. The source ends when the graph does.
func (o *Outbox) From(has Committed) Source {
	o.update(func() {
		if o.has == nil {
			o.has = &has
		}
		o.unheard = o.unheard || has.needsMoreCopiesThan(*o.has)
		o.stalled = nil
	})
	if o.holds(func() bool { return o.unheard }) {
		o.run.restart() // Only a start can hold what the consumer has against the state.
		return awaitedRestart{o}
	}
	return &delivery{Outbox: o, has: has}
}

// needsMoreCopiesThan reports whether a consumer has come to need a copy since it said what it had.
func (c Committed) needsMoreCopiesThan(earlier Committed) bool {
	for table, known := range c.Tables {
		if known.Stale != "" && earlier.Tables[table].Stale == "" {
			return true
		}
	}
	return false
}

// Ack says that the last chunk with a barrier has been committed.
func (o *Outbox) Ack(record.Checkpoint) { o.update(func() { o.acks++ }) }

// awaitedRestart is the source of a consumer that has come up after the graph's start. It gives nothing.
type awaitedRestart struct{ *Outbox }

func (s awaitedRestart) Run(ctx context.Context, _ func(record.Chunk) error) error {
	return s.await(ctx, func() bool { return s.closed })
}

func (o *Outbox) lastDelivered() (end *record.Checkpoint, err error) {
	encoded, err := o.run.journal.Get(o.deliveredKey())
	if encoded != nil {
		err = json.Unmarshal(encoded, &end)
	}
	return end, err
}

// isBehind reports whether a target lacks something that has left the outbox.
func (o *Outbox) isBehind(has Committed) (bool, error) {
	delivered, err := o.lastDelivered()
	if delivered == nil || o.output.Form == Messages {
		return false, err
	}
	return has.Checkpoint == nil || before(*has.Checkpoint, *delivered), nil
}
