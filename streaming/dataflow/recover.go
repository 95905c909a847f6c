package dataflow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/varve-cdc/varve/internal/expr"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// ErrStateLost is wrapped by the error of a graph whose targets have more than its state
// accounts for. If it reads only databases, it recovers from that once its store is cleared.
var ErrStateLost = errors.New("the state is missing, or older than the target")

var errIdle = errors.New("the flow is not among those to run")

// load reads the last checkpoint, and holds the plan against it.
func (p *plan) load(last *saved) error {
	p.loadFields(last)
	if err := last.checkRetractable(p); err != nil {
		return err
	}
	if err := p.refresh(last); err != nil {
		return err
	}
	p.found = &saved{Streams: maps.Clone(last.Streams)}
	if err := last.admit(p); err != nil {
		return err
	}
	return p.checkCopies(last) // This comes before a full refresh sets any table aside.
}

// Admits returns why the graph could not go on from a checkpoint with some outline, or nil.
// Call Columns first. It does not look at the targets.
func (g *Graph) Admits(noted Outline) error {
	p, err := g.plan()
	if err != nil {
		return err
	}
	last, err := parseSaved(noted.Encode()) // It is about to be changed.
	if err != nil {
		return err
	}
	if err := p.load(last); err != nil {
		return err
	}
	if _, err := p.planRecomputation(last); err != nil {
		return err
	}
	return p.checkExpectedKeys(last)
}

// checkExpectedKeys refuses a key that a run would refuse once it had come to the tables as they are now.
func (p *plan) checkExpectedKeys(last *saved) error {
	for _, n := range p.nodes {
		if r, reads := n.work.(*reader); reads {
			if err := r.checkKeys(last.Streams[n.stream.Name].Reader.Shape, n.expected); err != nil {
				return n.explain(nil, err)
			}
		}
	}
	for _, o := range p.Outputs {
		if s := p.streams[o.Stream]; s != nil && !o.Late {
			if retyped := o.retypedKey(s.last.expected); retyped != "" {
				return fault.Usage("flow %s: %s", s.Flow, retyped).Fix(startAfresh)
			}
		}
	}
	return nil
}

// recover starts the consumers, holds what they have against the state, and finds where each input goes on.
func (r *run) recover(ctx context.Context, group *errgroup.Group) (*saved, error) {
	last, err := loadSaved(r.journal)
	if err != nil {
		return nil, err
	}
	if err := r.load(last); err != nil {
		return nil, err
	}
	if _, err := r.planRecomputation(last); err != nil { // A refusal comes before any target is touched.
		return nil, err
	}
	r.durable.Store(last.Epoch)
	known := map[string]bool{}
	for _, o := range r.outlets {
		_, known[o.Name] = last.Outputs[o.Name]
		if err := o.open(ctx, group, last); err != nil {
			return nil, err
		}
	}
	if err := r.recoverOutlets(ctx, last); err != nil {
		return nil, err
	}
	if err := r.checkCollations(last); err != nil {
		return nil, err
	}
	if err := r.planBackfill(last, known); err != nil {
		return nil, err
	}
	r.noteStops(last)
	if err := r.prepareRecomputation(last); err != nil {
		return nil, err
	}
	r.live = r.liveScope()
	for i := range r.Inputs {
		if err := r.openInput(i, last); err != nil {
			return nil, err
		}
	}
	for _, o := range r.outboxes() {
		o.start(last.Epoch)
	}
	return last, nil
}

// recoverOutlets takes those that are seeded from another last.
func (r *run) recoverOutlets(ctx context.Context, last *saved) error {
	if err := r.findLeader(ctx, last); err != nil {
		return err
	}
	for _, o := range r.outlets {
		if o.SeededFrom != "" {
			continue
		}
		if err := o.recover(ctx, last); err != nil {
			return err
		}
	}
	for _, o := range r.outlets {
		if o.SeededFrom == "" {
			continue
		}
		model := r.outlets[slices.IndexFunc(r.outlets, func(other *outlet) bool { return other.Name == o.SeededFrom })]
		if err := o.recoverSeeded(model, last); err != nil {
			return err
		}
	}
	return nil
}

// findLeader looks for an output that had the input to itself before there was a graph. Those that are behind it were
// left out meanwhile. Where there is none the state was lost, and the input still has what the last of them lacks.
func (r *run) findLeader(ctx context.Context, last *saved) error {
	for _, o := range r.outlets {
		if !o.WasDirect || !o.relays() || o.SeededFrom != "" || last.Inputs[o.Input].Checkpoint != nil {
			continue
		}
		if _, err := o.hear(ctx, last); err != nil {
			return err
		}
		if has := o.has.Checkpoint; has != nil && (r.leader == nil || before(*r.leader.has.Checkpoint, *has)) {
			r.leader = o
		}
	}
	return nil
}

// isLeftBehind reports whether an output is behind the leader of its input.
func (o *outlet) isLeftBehind() bool {
	leader := o.run.leader
	return leader != nil && leader.input == o.input && before(*o.has.Checkpoint, *leader.has.Checkpoint)
}

func (r *run) openInput(input int, last *saved) error {
	if r.backfilling {
		var source Source = FinishedSource{}
		if from, needed := r.resumeBackfill(input, last); needed {
			source = r.Inputs[input].From(from)
		}
		r.sources = append(r.sources, source)
		return nil
	}
	from, err := r.resume(input, last)
	if err != nil {
		return err
	}
	r.sources = append(r.sources, r.Inputs[input].From(from))
	return nil
}

// open starts an output's consumer.
func (o *outlet) open(ctx context.Context, group *errgroup.Group, last *saved) error {
	had, known := last.Outputs[o.Name]
	o.saved = had
	o.epoch = last.Epoch + 1
	if o.outbox == nil {
		return nil
	}
	if !known {
		if err := o.outbox.clear(); err != nil {
			return err
		}
	} else if err := o.outbox.open(last.Epoch); err != nil {
		return err
	}
	if !had.Masked {
		o.outbox.unmasked = last.Epoch
		o.outbox.masker = o.Masker
	}
	o.outbox.unheard = o.SeededFrom != ""
	if o.Idle {
		o.outbox.Stall(errIdle)
		o.ended.Store(true)
		return nil
	}
	group.Go(func() error { return o.consume(ctx) })
	return nil
}

// consume runs the consumer. One that has stalled is stopped when the graph ends, unless that is to try all it can.
func (o *outlet) consume(ctx context.Context) error {
	box := o.outbox
	own, stop := context.WithCancel(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer stop()
	watching.Go(func() {
		defer stop()
		// It ends with own.
		_ = box.await(own, func() bool { return box.closed && box.stalled != nil && !o.run.persists() })
	})
	err := o.Consume(own, box)
	o.ended.Store(true)
	box.update(func() {})
	o.run.progressed()
	if ctx.Err() == nil && own.Err() != nil {
		return nil
	}
	if err == nil && box.holds(func() bool { return !box.closed && box.stalled == nil }) {
		return errors.Join(ctx.Err(), fmt.Errorf("%s stopped taking its changes", o.title()))
	}
	return err
}

// hear waits until the consumer has said what it has, and reports whether it did. The graph goes on
// without one that has stalled, if its own state can answer for that.
func (o *outlet) hear(ctx context.Context, last *saved) (heard bool, _ error) {
	box := o.outbox
	canDoWithout := !o.run.AwaitsAll
	for i, input := range o.run.Inputs {
		canDoWithout = canDoWithout && (!o.reads(i) || last.Inputs[input.Name].Checkpoint != nil)
	}
	canDoWithout = canDoWithout || o.Idle
	var stalled error
	err := box.await(ctx, func() bool {
		heard = box.has != nil
		stalled = box.stalled
		box.unheard = !heard && stalled != nil && canDoWithout
		return heard || stalled != nil
	})
	switch {
	case err != nil:
		return false, err
	case heard:
		o.has = *box.has
		return true, nil
	case canDoWithout:
		return false, nil
	default:
		return false, stalled
	}
}

// recover holds what a target has against what the state says that it was given.
func (o *outlet) recover(ctx context.Context, last *saved) error {
	_, known := last.Outputs[o.Name]
	if !known {
		o.saved.End.Position = o.run.Share.FirstPosition() // Rows that have no key are known by this count.
		if o.Form == Messages {
			o.saved.End.Stamp = record.Stamp(o.run.began)
		}
	}
	if o.outbox == nil {
		return nil
	}
	heard, err := o.hear(ctx, last)
	if !heard {
		o.absent = !known
		return err
	}
	has := o.has.Checkpoint
	behind, err := o.outbox.isBehind(o.has)
	switch {
	case err != nil:
		return err
	case behind && has != nil && o.CanResync && o.run.Resync:
		delete(last.Outputs, o.Name)
		o.missedFor = "the target was restored"
		if err := o.outbox.clear(); err != nil {
			return err
		}
	case behind || has == nil || known && !before(o.saved.End, *has):
		return nil // A consumer that is behind fails by itself.
	case known:
		return StateLostError(o.title())
	}
	return o.adoptTarget(ctx, last)
}

// adoptTarget has an output go on from a target of which the state knows nothing.
func (o *outlet) adoptTarget(ctx context.Context, last *saved) (err error) {
	o.adoptFields(FieldsOf(o.has.Tables[o.Table].Origin))
	has := *o.has.Checkpoint
	kind := o.run.Inputs[o.input].Kind
	switch {
	case o.relays() && o.Form != Messages: // Its checkpoints are the input's own.
		o.saved = savedOutput{End: has, Copied: slices.Collect(maps.Keys(o.has.Tables))}
		read := last.Inputs[o.Input].Checkpoint
		if !o.isLeftBehind() && (read == nil || !before(has, *read)) {
			return nil
		}
		if kind != Log {
			return LeftOutError(o.Name, o.Input)
		}
		o.saved.Copied = nil
		for table, known := range o.has.Tables {
			o.awaitCopy(table, known.Checkpoint.Stamp, cmp.Or(o.missedFor, "the flow was left out"))
		}
		return nil
	case o.Form == Messages && kind == Log:
		o.saved.End.Stamp = max(o.saved.End.Stamp, has.Stamp)
		return nil
	case o.Late && o.stream.Logged:
		o.saved = savedOutput{End: has}
		return nil
	case o.logged() && o.stream.Updating:
		o.saved = savedOutput{End: has, Replaces: true}
		if o.stream.refreshed {
			o.missedFor = "a flow that shares its state was refreshed"
		}
		o.saved.Missed = &record.Gap{From: has.Stamp, Reason: cmp.Or(o.missedFor, "the state was lost")}
		if !o.stream.isNew {
			last.Streams[o.Stream].Unfilled = true
		} else if ScalesOf(has) == expr.FixedScales {
			last.keepFixedScales(o.run.plan, o.node)
		}
		if o.OpenGaps != nil { // The source knew of them from the state, and so will not end them.
			o.saved.Gaps, err = o.OpenGaps(ctx)
		}
		return err
	case o.stream != nil && last.Inputs[o.run.Inputs[o.input].Name].Checkpoint != nil && !o.run.AwaitsAll:
		return LeftOutError(o.title(), o.run.Inputs[o.input].title())
	}
	return StateLostError(o.title())
}

// StateLostError is that of an output whose target has more than the state accounts for.
func StateLostError(output string) error {
	return fault.Errorf("%s: %w", output, ErrStateLost).
		Fix("bring back the state folder that last ran it; or run once with --full-refresh, " +
			"which a flow over a feed also needs when it first gets steps")
}

// LeftOutError is that of an output of a feed, whose target has a history that the graph has not gone on with.
func LeftOutError(output, input string) error {
	return fault.Errorf("%s was left out while other flows went on reading %s, and lacks the changes since",
		output, input).
		Fix("take it out again; or run once with --full-refresh for its flow, " +
			"which keeps its old tables under other names")
}

// recoverSeeded has an output go on from where another is, while its target is being given that one's past.
func (o *outlet) recoverSeeded(model *outlet, last *saved) error {
	delete(last.Outputs, o.Name)
	o.absent = model.absent
	o.saved = model.saved
	o.adoptFields(o.run.fields[model.Name])
	if _, known := last.Outputs[model.Name]; known {
		last.Outputs[o.Name] = o.saved
	}
	return o.outbox.copyFrom(model.outbox)
}
