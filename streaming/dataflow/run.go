package dataflow

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varve-cdc/varve/internal/monitor"
	"github.com/varve-cdc/varve/internal/spare"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/internal/threshold"
	"github.com/varve-cdc/varve/state"
	"github.com/varve-cdc/varve/streaming/keyed"
	"github.com/varve-cdc/varve/streaming/op"
	"github.com/varve-cdc/varve/streaming/steps"
)

const (
	// stageDepth is how many batches may wait for a stage.
	stageDepth = 2

	// stopPatience is how long a graph that is told to stop waits for its targets. They lose nothing if it gives up.
	stopPatience = 30 * time.Second

	reportEvery = 10 * time.Second
)

// run is a graph under way.
type run struct {
	*plan
	journal *state.Journal
	outlets []*outlet
	sources []Source
	began   int64
	items   spare.Slices[op.Item]

	// woken tells the intake to look at the rest again.
	woken chan struct{}

	// progress tells the acknowledger to look at the outboxes again.
	progress chan struct{}

	durable    atomic.Uint64 // This is the last epoch that has been written.
	epochBytes atomic.Int64  // These are what the epoch under way has added to the outboxes, or held.

	// live is the scope of the inputs' changes. With backfilling those are of a feed that is read again.
	live        *scope
	backfilling bool
	// postponesBackfill says that the run only recomputes, and that the next is to backfill.
	postponesBackfill bool

	notedAt time.Time

	// leader, unless nil, is the output from whose target a graph that has no checkpoint goes on.
	leader *outlet

	recomputing *recomputation // It is nil where nothing is recomputed.
	holder      *holder

	// stop is the caller's context, and restarting says that the graph is to end with ErrRestart.
	stop       context.Context
	restarting atomic.Bool
}

// epoch is the span between two checkpoints.
type epoch struct {
	saved   *saved
	write   *state.Write
	sent    []func(context.Context) error // of the eager outputs
	durable chan struct{}

	outboxes []outboxEpoch

	// progress says how far the steps have been given each input, for the outputs behind ordered exchanges.
	progress []progress

	// oversized says that a source waits until the epoch has reached the targets.
	oversized bool

	// heldAt, unless nil, says how far the inputs had been read for the streams that are catching up.
	heldAt map[string]savedInput

	// tidies says that the journal may have something that the epoch no longer refers to.
	tidies bool
}

// ErrRestart ends a graph that is sound, and has to start again to take in a change: a consumer that has come
// up, a stream that is to be tried again, or a new flow that has read a feed as far as the others.
var ErrRestart = errors.New("the graph has to start again")

// ErrBackfilling is an ErrRestart of a graph with a flow that has yet to read a feed as far as the others.
// Its caller lets the two take turns, by means of Follows.
var ErrBackfilling = fmt.Errorf("%w, for a flow that reads a feed again", ErrRestart)

// Run runs the graph until its inputs end or one fails, an output fails, or ctx ends. Unless it
// failed, it first commits the whole transactions that it has read. The end of ctx is no error.
func (g *Graph) Run(ctx context.Context) error {
	p, err := g.plan()
	if err != nil {
		return err
	}
	r := &run{plan: p, woken: make(chan struct{}, 1), progress: make(chan struct{}, 1), stop: ctx}
	r.Logger, r.began = cmp.Or(g.Logger, slog.New(slog.DiscardHandler)), r.now()
	if r.journal, err = g.Store.Journal(); err != nil {
		return err
	}
	if err := r.addOutlets(); err != nil {
		return err
	}
	defer r.endPrograms()

	// The work outlasts ctx, so that it can finish.
	lasting, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(stopPatience, giveUp) })()
	group, work := errgroup.WithContext(lasting)
	var inputErr error
	group.Go(func() error {
		last, err := r.recover(work, group)
		if err == nil && g.Durable != nil {
			err = g.Durable(work)
		}
		if err != nil {
			return err
		}
		in, err := r.start(work, group, last)
		if err == nil {
			inputErr, err = in.follow(ctx)
		}
		return err
	})
	if err := group.Wait(); err != nil && (ctx.Err() == nil || !errors.Is(err, context.Canceled)) {
		return err
	}
	if inputErr == nil && ctx.Err() == nil && r.restarting.Load() { // A consumer has come up after the inputs' end.
		return ErrRestart
	}
	return inputErr
}

func (r *run) now() int64 { return time.Now().UnixMicro() }

// share is the memory that one step's state may take.
func (r *run) share() int {
	holders := 0
	for _, n := range r.nodes {
		_, isKeyed := n.work.(*sharded)
		if _, isExec := n.work.(*executed); isKeyed || (isExec || n.inputs == nil) && n.traits.Updating {
			holders++
		}
	}
	return int(spec.Heap(r.Memory)) / 3 / max(holders, 1) / threshold.Divisor
}

// interval returns how long an epoch lasts: as long as the shortest trigger of an output that has an outbox.
func (r *run) interval() time.Duration {
	shortest := time.Duration(math.MaxInt64)
	for _, o := range r.outlets {
		switch {
		case o.outbox == nil || o.Late && o.Trigger == 0:
			shortest = min(shortest, eagerCheckpoints)
		default:
			shortest = min(shortest, o.Trigger)
		}
	}
	return shortest
}

// isRealTime reports whether any output wants each result as soon as there is one.
func (r *run) isRealTime() bool {
	return slices.ContainsFunc(r.Outputs, func(o Output) bool { return o.Trigger == 0 })
}

// epochLimit returns the bytes of output at which an epoch ends.
func (r *run) epochLimit() int64 { return r.Memory / outboxShare }

func (r *run) addEpochBytes(size int) {
	if r.epochBytes.Add(int64(size)) >= r.epochLimit() {
		r.signal()
	}
}

// restart has the graph end with ErrRestart.
func (r *run) restart() {
	r.restarting.Store(true)
	r.signal()
}

// persists reports whether a consumer that has stalled may go on trying once the graph has ended.
func (r *run) persists() bool { return r.Once && r.stop.Err() == nil && !r.restarting.Load() }

func (r *run) signal() {
	select {
	case r.woken <- struct{}{}:
	default:
	}
}

// wake asks for a batch at a time, or takes that back with keyed.Never.
func (r *run) wake(n *node, at int64) {
	if was := n.wakeAt.Swap(at); at < was {
		r.signal()
	}
}

func (r *run) awaitsWatermark() bool {
	return slices.ContainsFunc(r.nodes, func(n *node) bool { return n.timed.Load() })
}

// addOutlets gives each output the node that it takes from.
func (r *run) addOutlets() error {
	for i := range r.Outputs {
		o := &outlet{Output: &r.Outputs[i], run: r, input: r.inputNamed(r.Outputs[i].Input)}
		if s := r.streams[o.Stream]; s != nil {
			o.stream = s
			o.node = s.last
			o.input = s.input
		}
		if s := o.stream; s != nil && s.Mode == steps.Complete && o.Form == Messages && !o.Late {
			if s.complete == nil {
				whole := *s // the stream itself goes on from its last step
				s.complete = r.add(&whole, "output_mode", &sharded{ordinal: len(s.signature) + 1})
				s.complete.operator = func() op.Operator { return &op.Complete{} }
			}
			o.node = s.complete
		}
		o.outbox = newOutbox(r, o.Output)
		r.outlets = append(r.outlets, o)
		if o.Eager == nil {
			continue
		}
		if empty, err := o.outbox.isEmpty(); err != nil {
			return err
		} else if empty {
			o.outbox = nil
		} else {
			o.Eager = nil
		}
	}
	for _, o := range r.outboxes() {
		o.delay = o.output.Trigger - r.interval()
	}
	return nil
}

// start opens the nodes, starts the stages behind the intake, and returns that.
func (r *run) start(ctx context.Context, group *errgroup.Group, last *saved) (*intake, error) {
	for _, n := range r.nodes {
		n.wakeAt.Store(keyed.Never)
		if n.stream.stopped && !r.live.has(n) {
			continue
		}
		if err := n.work.open(r, n, last.Streams[n.stream.Name]); err != nil {
			return nil, r.blameNode(n, err)
		}
	}
	r.holder = newHolder(r, last)
	written := make(chan *epoch, 1)
	acknowledged := make(chan *epoch, mostEpochs)
	first := &saved{Epoch: last.Epoch, Inputs: maps.Clone(last.Inputs)}
	group.Go(func() error { return r.writeCheckpoints(ctx, written, acknowledged) })
	group.Go(func() error { return r.acknowledge(ctx, first, acknowledged) })

	next := stage(ctx, group, func(b *batch) error {
		if b == nil {
			close(written)
			return nil
		}
		return r.emit(ctx, b, written)
	})
	// The readers come first, and so stay on the intake's goroutine, which shares their state.
	ordered := slices.Clone(r.nodes)
	slices.SortStableFunc(ordered, func(a, b *node) int { return min(len(a.inputs), 1) - min(len(b.inputs), 1) })
	for _, n := range slices.Backward(ordered) {
		after := next
		next = func(b *batch) error {
			if b == nil || !b.scope.has(n) {
				return after(b)
			}
			return r.blameNode(n, n.work.process(ctx, n, b, after))
		}
		switch n.work.(type) {
		case *sharded, *executed:
			next = stage(ctx, group, next)
		}
	}
	return newIntake(ctx, r, last, next), nil
}

// stage gives a function its own goroutine, and returns the one that hands it a batch. Nil is the last.
func stage(ctx context.Context, group *errgroup.Group, process func(*batch) error) func(*batch) error {
	batches := make(chan *batch, stageDepth)
	group.Go(func() error {
		for {
			b, err := receive(ctx, batches)
			if err == nil {
				err = process(b)
			}
			if b == nil || err != nil {
				return err
			}
		}
	})
	return func(b *batch) error { return send(ctx, batches, b) }
}

func send[T any](ctx context.Context, to chan<- T, value T) error {
	select {
	case to <- value:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// receive gives the zero value once the channel is closed.
func receive[T any](ctx context.Context, from <-chan T) (value T, err error) {
	select {
	case value = <-from:
		return value, nil
	case <-ctx.Done():
		return value, ctx.Err()
	}
}

// emit is the last stage.
func (r *run) emit(ctx context.Context, b *batch, written chan<- *epoch) error {
	for _, o := range r.outlets {
		if err := o.take(ctx, b); err != nil {
			return o.blame(err)
		}
	}
	if err := r.holder.take(b); err != nil {
		return sharedError{err}
	}
	r.reuse(b)
	if b.epoch == nil {
		return nil
	}
	return send(ctx, written, b.epoch)
}

// reuse keeps the memory of a batch that has passed all stages.
func (r *run) reuse(b *batch) {
	for i := 0; i < len(b.slots) && !b.borrowed; i++ {
		r.items.Put(b.slots[i].items)
	}
	if b.chunk != nil && !b.replayed && r.Inputs[b.input].Reuse != nil {
		r.Inputs[b.input].Reuse(b.chunk.Changes)
	}
	b.hold.release()
}

func (r *run) writeCheckpoints(ctx context.Context, written <-chan *epoch, acknowledged chan<- *epoch) error {
	defer close(acknowledged)
	counts := make([][2]int64, len(r.nodes))
	reported := time.Now()
	told := make([]monitor.Counts, len(r.nodes))
	for {
		e, err := receive(ctx, written)
		r.tally(ctx, told)
		if e == nil {
			r.report(counts)
			return err
		}
		if err := r.writeCheckpoint(ctx, e); err != nil {
			return err
		}
		if err := send(ctx, acknowledged, e); err != nil {
			return err
		}
		if time.Since(reported) >= reportEvery {
			r.report(counts)
			reported = time.Now()
		}
	}
}

func (r *run) writeCheckpoint(ctx context.Context, e *epoch) error {
	for _, wait := range e.sent {
		if err := wait(ctx); err != nil {
			return err
		}
	}
	stored := e.saved.stored()
	encoded, err := json.Marshal(stored)
	if err != nil {
		return err
	}
	e.write.Set([]byte{savedKey}, encoded)
	if err := e.write.Checkpoint(); err != nil {
		return err
	}
	close(e.durable)
	if e.tidies {
		if err := r.collectGarbage(stored); err != nil {
			return err
		}
	}
	if r.Durable != nil {
		if err := r.Durable(ctx); err != nil {
			return err
		}
	}
	for _, part := range e.outboxes {
		part.release(e.saved.Epoch)
	}
	r.note(e)
	r.durable.Store(e.saved.Epoch)
	r.signal()
	return nil
}

// note tells Noted of a checkpoint whose outline may have changed.
func (r *run) note(e *epoch) {
	if r.Noted != nil && (e.tidies || time.Since(r.notedAt) >= reportEvery) {
		r.Noted(e.saved.stored().outline())
		r.notedAt = time.Now()
	}
}

// report logs the counts that have risen.
func (r *run) report(counts [][2]int64) {
	for i, n := range r.nodes {
		now := [2]int64{n.late.Load(), n.failed.Load()}
		if now[0] > counts[i][0] {
			r.Logger.Warn("records came too late for a step", "flow", n.stream.Flow, "step", n.label, "late", now[0])
		}
		if expect, ok := n.step.(steps.Expect); ok && now[1] > counts[i][1] {
			r.Logger.Warn("rows failed an expectation", "flow", n.stream.Flow, "expectation", expect.Name,
				"otherwise", expect.Otherwise, "rows", now[1])
		}
		counts[i] = now
	}
}
