package dataflow

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/threshold"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/keyed"
)

const (
	// mostEpochs is how many full ones may wait for a consumer before the graph does.
	mostEpochs = 2

	// eagerCheckpoints is how often a graph that has no outbox to deliver is checkpointed in real time.
	eagerCheckpoints = time.Second

	// congestionPoll is how often a graph that waits for its consumers looks for one that has hung.
	congestionPoll = 250 * time.Millisecond

	// backfillTurn is how long a flow that reads a feed again, and the flows that follow it, each run at a time.
	backfillTurn = 5 * time.Second

	// outboxShare is the part of the memory budget at which an epoch's output ends it.
	outboxShare = 16 * threshold.BatchDivisor
)

// intake puts the inputs' chunks in one order, and decides where epochs end.
type intake struct {
	*run
	ctx     context.Context
	next    func(*batch) error
	readers []*node
	// stamps says that an output needs each transaction by itself, and instants each time of some envelopes.
	stamps, instants bool

	// columns are those of the inputs that are exchanges, by their numbers.
	columns map[int]*inputColumns

	// sorters are those of the inputs that are ordered exchanges, by their numbers. They wait for sourceProgress.
	sorters        map[int]*sorter
	sourceProgress []sourceProgress

	first  uint64 // the epoch that the run began after
	last   *saved
	inputs []savedInput
	seen   []*record.Schema // the last of each input
	batch  *batch
	scrubs []*scrub

	// repeatsAt, unless zero, is the one instant of all the batches in which readers repeat their rows.
	repeatsAt int64

	// scope is that of the batches that are sent. With fixedNow they are all of one instant.
	scope    *scope
	fixedNow int64

	// caughtUp are the streams that have been given all that was held for them, until an epoch has noted that.
	caughtUp streamSet

	// backfilled says that the feeds have been read again to their ends.
	backfilled bool

	restartAt time.Time
	copiedAt  time.Time // A database last gave part of a copy then.
	warnedAt  time.Time // A full backlog was last reported then.

	between   bool      // no transaction is under way
	unflushed bool      // the batch's transaction has changes that no flush has followed
	since     time.Time // when the epoch first had something to commit, or zero
	urgent    bool      // an input has asked for a commit
	held      hold      // of an input whose oversized chunk has yet to reach the targets
}

// arrival is a chunk of an input, or else its end.
type arrival struct {
	input int
	chunk *record.Chunk
	hold  hold
	err   error

	// awaited are the inputs whose columns the chunk has waited for.
	awaited []*inputColumns

	// exhausted says that an input which has ended was read as far as it went.
	exhausted bool
}

func newIntake(ctx context.Context, r *run, last *saved, next func(*batch) error) *intake {
	in := &intake{
		run: r, ctx: ctx, next: next, first: last.Epoch, last: last, between: true,
		seen: make([]*record.Schema, len(r.Inputs)),
	}
	for _, input := range r.Inputs {
		if r.backfilling {
			in.inputs = append(in.inputs, last.Backfill.Inputs[input.Name])
		} else {
			in.inputs = append(in.inputs, last.Inputs[input.Name])
		}
	}
	in.scope = r.live
	in.restartAt = r.RestartAt
	if turn := time.Now().Add(backfillTurn); last.Backfill != nil && !r.Once &&
		(in.restartAt.IsZero() || turn.Before(in.restartAt)) {
		in.restartAt = turn
	}
	for _, n := range r.nodes {
		if n.isReader() && r.live.has(n) {
			in.readers = append(in.readers, n)
		}
	}
	in.columns = trackColumns(r.nodes, in.readers)
	in.sorters = sortersOf(r.nodes, in.readers)
	in.sourceProgress = make([]sourceProgress, len(r.Inputs))
	in.stamps = slices.ContainsFunc(r.outlets, (*outlet).takesTransactions)
	in.instants = slices.ContainsFunc(r.Outputs, func(o Output) bool { return o.Dated })
	in.begin(-1, nil)
	return in
}

// follow reads until the inputs or stop end. An input's failure comes first, and leaves the graph sound.
func (in *intake) follow(stop context.Context) (inputErr, err error) {
	reading, stopReading := context.WithCancel(in.ctx)
	var inputs sync.WaitGroup
	defer inputs.Wait()
	defer stopReading()
	defer context.AfterFunc(stop, stopReading)()
	arrivals := make(chan arrival, stageDepth)
	turn := make(chan struct{}, 1)
	if err := in.retrace(); err != nil {
		return nil, err
	}
	if err := in.recompute(); err != nil {
		return nil, err
	}
	if done, err := in.catchUp(stop); err != nil {
		return nil, err
	} else if !done {
		return nil, in.next(nil)
	}
	for i := range in.sources {
		inputs.Go(func() { in.read(reading, i, turn, arrivals) })
	}
	in.scope = in.live
	if err := in.send(); err != nil { // The steps bind, and say when they want to be woken.
		return nil, err
	}
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	open := len(in.sources)
	for (open > 0 || in.dueSorter() != nil) && inputErr == nil && reading.Err() == nil {
		wanted, err := in.attend(timer)
		if err != nil {
			return nil, err
		}
		if inputErr = in.interruption(); inputErr != nil {
			break
		}
		if in.held != nil && in.since.IsZero() && in.hasRoom() && in.hasDeliveredLive(in.last.Epoch) {
			in.held.release()
			in.held = nil
		}
		if due := in.dueSorter(); due != nil && wanted && in.between {
			if err := in.release(due); err != nil {
				return nil, err
			}
			continue
		}
		from := arrivals
		if !wanted {
			from = nil
		}
		select {
		case a := <-from:
			if a.chunk == nil {
				open--
				inputErr = a.err
				in.noteEnd(a)
			} else if err := in.take(a); err != nil {
				return nil, err
			}
		case <-timer.C:
		case <-in.woken:
		case <-reading.Done():
		}
	}
	if stop.Err() != nil {
		inputErr = nil
	}
	ended := open == 0 && inputErr == nil && reading.Err() == nil
	if ended && in.backfilling {
		in.backfilled = true
		in.touch()
	}
	if err := in.finish(reading, inputErr == nil, timer); err != nil {
		return nil, err
	}
	if in.backfilled || ended && in.restarting.Load() {
		inputErr = ErrRestart
	}
	if errors.Is(inputErr, ErrRestart) {
		in.restarting.Store(true)
	}
	return inputErr, in.next(nil)
}

// interruption returns why the graph is to stop reading although it is sound, or nil. That
// waits for the end of a transaction, and for the copies that are under way.
func (in *intake) interruption() error {
	if !in.between {
		return nil
	}
	if full := in.overflowing(); full != nil && in.Once && full.holds(func() bool { return full.stalled != nil }) {
		return in.backlogError(full.output.Name)
	}
	if in.holder.isFull() && in.holder.canDrop {
		return ErrRestart
	} else if in.holder.isFull() && in.Once {
		return in.backlogError("a flow that has stopped")
	}
	due := !in.restartAt.IsZero() && !time.Now().Before(in.restartAt)
	switch {
	case !due && !in.restarting.Load() || in.isCopying():
		return nil
	case in.last.Backfill != nil && !in.postponesBackfill:
		return ErrBackfilling
	default:
		return ErrRestart
	}
}

// isCopying reports whether a database has begun a copy so lately that the next may be about to follow.
func (in *intake) isCopying() bool { return time.Since(in.copiedAt) < time.Second }

func (in *intake) backlogError(whose string) error {
	return fault.Errorf("the changes that wait for %s have reached the limit of %s, so no more are read",
		whose, humanize.IBytes(uint64(in.Backlog))).Fix("mend it, take it out of the pipeline file, or raise `backlog`")
}

// isBlocked reports whether the graph must wait for its consumers before it reads on.
func (in *intake) isBlocked() bool {
	whose := ""
	if full := in.overflowing(); full != nil {
		whose = full.output.Name
	} else if in.holder.isFull() && in.holder.canDrop {
		return true // The graph is about to start again without it.
	} else if in.holder.isFull() {
		whose = "a flow that has stopped"
	}
	if whose != "" && time.Since(in.warnedAt) >= time.Minute {
		cause, fix := fault.Split(in.backlogError(whose))
		in.Logger.Warn(cause, "fix", fix)
		in.warnedAt = time.Now()
	}
	return whose != "" || in.isCongested()
}

// read runs an input. It has the turn from a transaction's first chunk to its last.
func (in *intake) read(ctx context.Context, input int, turn chan struct{}, arrivals chan<- arrival) {
	hasTurn := false
	hasBegun := false // An input that is not to be read in this run emits nothing.
	err := in.sources[input].Run(ctx, func(chunk record.Chunk) error {
		hasBegun = true
		awaited, err := in.awaitOtherSides(ctx, in.columns[input], &chunk)
		if err != nil {
			return err
		}
		if !hasTurn {
			if err := send(ctx, turn, struct{}{}); err != nil {
				return err
			}
		}
		held := holdFor(chunk.Size(), int(in.Memory/outboxShare))
		err = send(ctx, arrivals, arrival{input: input, chunk: &chunk, hold: held, awaited: awaited})
		if hasTurn = chunk.End == nil || err != nil; !hasTurn {
			<-turn
		}
		if err != nil {
			return err
		}
		return held.await(ctx)
	})
	in.columns[input].end()
	end := arrival{input: input, exhausted: hasBegun && err == nil}
	if !errors.Is(err, errOtherSideUnknown) {
		end.err = err
	}
	_ = send(ctx, arrivals, end) // nobody listens once ctx has ended
}

// attend does what is due between transactions, sets the timer for what is not, and reports
// whether there is room for another chunk.
func (in *intake) attend(timer *time.Timer) (wanted bool, err error) {
	if !in.between {
		return true, nil
	}
	wake := keyed.Never
	for _, n := range in.nodes {
		wake = min(wake, n.wakeAt.Load())
	}
	if now := in.now(); wake <= now {
		for _, n := range in.nodes {
			if at := n.wakeAt.Load(); at <= now {
				n.wakeAt.CompareAndSwap(at, keyed.Never)
			}
		}
		in.touch()
		in.batch.flush = in.isRealTime()
		wake = now
		if err := in.send(); err != nil {
			return false, err
		}
	}
	pressing := in.urgent || in.epochBytes.Load() >= in.epochLimit()
	if !in.since.IsZero() {
		switch due := in.since.Add(in.interval()); {
		case !pressing && time.Now().Before(due):
			wake = min(wake, due.UnixMicro())
		case in.hasRoom():
			pressing = false
			err = in.endEpoch()
		}
	}
	blocked := in.isBlocked()
	if blocked || in.held != nil || in.restarting.Load() {
		wake = min(wake, time.Now().Add(congestionPoll).UnixMicro())
	}
	if !in.restartAt.IsZero() {
		wake = min(wake, max(in.restartAt.UnixMicro(), time.Now().Add(congestionPoll).UnixMicro()))
	}
	timer.Stop()
	if wake != keyed.Never {
		timer.Reset(time.Until(time.UnixMicro(wake)))
	}
	return !blocked && (!pressing || in.since.IsZero()), err
}

func (in *intake) hasRoom() bool {
	return in.durable.Load() == in.last.Epoch
}

func (in *intake) touch() {
	if in.since.IsZero() {
		in.since = time.Now()
	}
}

// finish commits what has been read, unless that ends inside a transaction. A run that has read
// all of its inputs also sees out the rows that wait for a table.
func (in *intake) finish(ctx context.Context, complete bool, timer *time.Timer) error {
	if in.Final && complete && in.between {
		in.touch()
		in.batch.final = true
		if err := in.send(); err != nil {
			return err
		}
	}
	for in.between {
		settled := in.durable.Load() == in.last.Epoch && in.since.IsZero()
		waiting := in.Once && complete && ctx.Err() == nil &&
			slices.ContainsFunc(in.nodes, func(n *node) bool { return n.waiting.Load() })
		if settled && !waiting && in.last.Epoch > in.first {
			return nil
		}
		in.urgent = true
		if in.last.Epoch == in.first {
			in.touch()
		}
		if _, err := in.attend(timer); err != nil {
			return err
		}
		select {
		case <-timer.C:
		case <-in.woken:
		case <-in.ctx.Done():
			return in.ctx.Err()
		}
	}
	return nil
}

func (in *intake) begin(input int, partitions []record.Partition) {
	in.batch = &batch{slots: make([]slot, len(in.nodes)), input: input, partitions: partitions}
}

// send hands on the batch, and starts another of the same transaction.
func (in *intake) send() error {
	b := in.batch
	in.begin(b.input, b.partitions)
	b.scrubs = in.scrubs
	b.now = in.now()
	in.batch.stamp = b.stamp
	in.batch.messageTime = b.messageTime
	in.unflushed = in.unflushed && !b.flush
	b.scope = in.scope
	b.fields = in.fields
	in.batch.transaction = b.transaction
	if in.fixedNow != 0 {
		b.now = in.fixedNow
	}
	if in.repeatsAt != 0 {
		b.now = in.repeatsAt
		b.repeats = true
	}
	for _, n := range in.readers {
		if r := n.work.(*reader); r.kind == Log && r.isIncomplete() {
			b.uncopied = append(b.uncopied, n)
		}
	}
	return in.next(b)
}

// sendHeld is send if a reader has items in the batch.
func (in *intake) sendHeld(n *node) error {
	if len(in.batch.slots[n.number].items) == 0 {
		return nil
	}
	return in.send()
}

func (in *intake) take(a arrival) error {
	if err := in.describe(a.awaited); err != nil {
		return err
	}
	chunk := a.chunk
	if len(chunk.Changes) > 0 || len(chunk.Gaps) > 0 || chunk.Barrier {
		in.touch()
	}
	if a.hold != nil && !in.quarantines() {
		dropHugeRecords(chunk.Changes)
	}
	if err := in.holdBack(a.input, chunk); err != nil {
		return err
	}
	in.batch.input = a.input
	in.batch.partitions = chunk.Partitions
	begin := in.beginTransaction
	dated := in.instants && in.Inputs[a.input].Kind == Envelopes
	if dated {
		begin = in.beginInstant
	}
	for changes := chunk.Changes; len(changes) > 0; {
		size, err := begin(changes)
		if err != nil {
			return err
		}
		if err := in.giveReaders(a.input, changes[:size]); err != nil {
			return err
		}
		changes = changes[size:]
	}
	in.note(a.input, chunk)
	in.notePartsGaps(a.input, chunk.Gaps)
	in.noteCaughtUp(a.input, chunk.Partitions)
	if last := len(chunk.Changes) - 1; last >= 0 && in.Inputs[a.input].Kind == Log && isOfCopy(chunk.Changes[last].Op) {
		in.copiedAt = time.Now()
	}
	in.between = chunk.End != nil
	in.urgent = in.urgent || chunk.Barrier
	in.batch.chunk = chunk
	in.batch.flush = in.between && (in.isRealTime() || in.stamps || dated)
	if a.hold != nil && in.between && in.held == nil {
		in.held = a.hold
		in.urgent = true
	} else {
		in.batch.hold = a.hold // No epoch can end within a transaction.
	}
	err := in.send()
	if in.between {
		in.begin(-1, nil)
	}
	return err
}

// giveReaders adds some changes of an input to the batch.
func (in *intake) giveReaders(input int, changes []record.Change) error {
	for _, n := range in.readers {
		if r := n.work.(*reader); r.input == input {
			if err := r.take(in.ctx, n, in, changes); err != nil {
				return in.blameReader(n, err)
			}
		}
	}
	in.unflushed = true
	return nil
}

// beginTransaction gives the batch the stamp of the first changes, and returns how many of them it is to take.
func (in *intake) beginTransaction(changes []record.Change) (size int, err error) {
	var stamp record.Stamp
	var transaction *record.Transaction
	for ; size < len(changes); size++ {
		if c := &changes[size]; c.Op != record.Describe && c.Stamp != stamp {
			if stamp != 0 && in.stamps {
				break
			}
			stamp = c.Stamp
			transaction = c.Transaction
		}
	}
	if stamp == 0 || stamp == in.batch.stamp {
		return size, nil
	}
	if in.stamps && in.unflushed {
		in.batch.flush = true
		err = in.send()
	}
	in.batch.stamp = stamp
	in.batch.transaction = transaction
	return size, err
}

// note keeps what an input needs in order to go on after a chunk.
func (in *intake) note(input int, chunk *record.Chunk) {
	own := &in.inputs[input]
	for i := range chunk.Changes {
		schema := chunk.Changes[i].Schema
		if schema == in.seen[input] || schema == nil {
			continue
		}
		in.seen[input] = schema
		if at := own.table(schema.Name); at < 0 {
			own.Tables = append(slices.Clip(own.Tables), savedTable{schema.Name, schema.Origin})
		} else if own.Tables[at].Origin != schema.Origin {
			own.Tables = slices.Clone(own.Tables)
			own.Tables[at].Origin = schema.Origin
		}
	}
	if chunk.End != nil {
		own.Checkpoint = chunk.End
		own.Newcomer = false
	}
}

func isOfCopy(op record.Op) bool { return op == record.BeginCopy || op == record.Copy }
