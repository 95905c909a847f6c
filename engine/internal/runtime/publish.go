package runtime

import (
	"cmp"
	"context"

	"github.com/google/uuid"

	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/internal/monitor"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/dataflow"
)

// publish connects an output to a target that only appends. It returns what closes that.
func (r *runner) publish(o *dataflow.Output, w plan.Writer, p pass, tally *passTally) (closeOutput func(), err error) {
	realTime := w.Trigger == 0 && !w.Late
	to, err := r.openPublication(w, realTime)
	if err != nil {
		return nil, err
	}
	// With no outbox in between, a target that is down holds up the graph. That is no loss where it is the only one.
	mayHoldUp := !r.job.HasSeveralTargets() || !r.options.share.Whole()
	// After a crash such steps may net a change against its undoing, and never correct what they had sent.
	needsOutbox := r.job.KeepsChangingRows(w.Stream)
	if realTime && to.Transactions == nil && !o.Idle && mayHoldUp && !needsOutbox {
		o.Eager = countingSink{Sink: to.Sink, flow: w.Flow}
	}
	refreshes := r.refreshes(w.Flow)
	used := false
	take := func(ctx context.Context, c *consumer) error {
		if used { // After an error a publication is of no further use.
			reopened, err := r.openPublication(w, realTime)
			if err != nil {
				return err
			}
			to.Close()
			to = reopened
		}
		used = true
		has, err := r.acquire(ctx, w, to)
		if err != nil {
			return err
		}
		if refreshes {
			has = nil
			refreshes = false
		}
		source := c.from(ctx, committed{Committed: dataflow.Committed{Checkpoint: has}}, nil)
		return dataflow.Flow{
			Source: source, Sink: &publisher{to: to}, BatchBytes: int(r.writerMemory() / batchShare),
		}.Run(ctx)
	}
	o.Consume = r.consumeWith(w, p, tally, take, nil)
	return func() { to.Close() }, nil
}

func (r *runner) openPublication(w plan.Writer, realTime bool) (to spec.Publication, err error) {
	use := spec.MessageUse{
		Pipeline: r.job.Pipeline.Name, Target: w.Target, Flow: cmp.Or(w.Stream, spec.FlowID(w.Name)), Writer: w.Name,
		Topic: w.Table.Table, Relays: w.Stream == "", RealTime: realTime, Share: r.options.share,
		Console: r.options.Console,
	}
	if w.Target == plan.ExchangeTarget {
		use.Exchange = true
		use.RouteBy = r.options.partitioned.Exchange(w.Name).By
	}
	if sink := r.options.Sinks[w.Target]; sink != nil {
		to.Sink = sink
	} else {
		to, err = r.job.Pipeline.Targets[w.Target].Messages.Open(use)
	}
	if to.Close == nil {
		to.Close = func() {}
	}
	return to, err
}

// acquire returns the last checkpoint that a destination has, or nil if it keeps none.
func (r *runner) acquire(ctx context.Context, w plan.Writer, to spec.Publication) (*record.Checkpoint, error) {
	switch {
	case to.Transactions != nil:
		return to.Transactions.Acquire(ctx)
	case r.options.Sinks[w.Target] != nil:
		return nil, nil
	default:
		return nil, r.job.Pipeline.Targets[w.Target].Messages.Check(ctx)
	}
}

// publisher commits batches of messages, and makes an operation of each.
type publisher struct {
	to    spec.Publication
	end   *record.Checkpoint
	meter monitor.Meter
}

func (p *publisher) Write(ctx context.Context, chunk *record.Chunk) error {
	p.end = chunk.End
	p.meter.Bad += p.meter.Take(chunk)
	return p.to.Sink.Write(ctx, chunk)
}

func (p *publisher) Commit(ctx context.Context) (checkpoint *record.Checkpoint, err error) {
	p.meter.Cut()
	p.meter.Planned()
	if p.to.Transactions != nil {
		checkpoint, err = p.to.Transactions.Commit(ctx)
	} else {
		checkpoint = p.end
		err = p.to.Sink.Sent()(ctx)
	}
	p.meter.End(ctx, uuid.NewString(), err)
	return checkpoint, err
}

// countingSink counts what a real-time flow hands on without batches.
type countingSink struct {
	spec.Sink
	flow string
}

func (s countingSink) Write(ctx context.Context, chunk *record.Chunk) error {
	var meter monitor.Meter
	meter.Bad += meter.Take(chunk)
	monitor.Add(ctx, s.flow, meter.Counts)
	return s.Sink.Write(ctx, chunk)
}
