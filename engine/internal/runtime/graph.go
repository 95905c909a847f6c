package runtime

import (
	"context"
	"errors"
	"slices"

	"github.com/varve-cdc/varve/engine/internal/assemble"
	"github.com/varve-cdc/varve/engine/internal/masking"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/engine/internal/stored"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/state"
	"github.com/varve-cdc/varve/streaming/dataflow"
)

// runGraph feeds a job's writers through its steps and their outboxes.
func (r *runner) runGraph(ctx context.Context, j *plan.Job, inputs []*input, p pass) (err error) {
	if err := r.state.takeOver(ctx); err != nil {
		return err
	}
	if r.outline, err = dataflow.OutlineOf(r.state.store); err != nil && !r.refreshesAll() {
		return err
	}
	g := r.newGraph(ctx, j, p)
	defer assemble.CloseHistories(g)
	for i, in := range inputs {
		if err := in.findReplicas(ctx, g); err != nil {
			return err
		}
		in.connect(&g.Inputs[i], r.state.store)
	}
	tally := &passTally{failures: map[string]error{}}
	for i := range g.Outputs {
		closeOutput, err := r.connect(ctx, j, g, &g.Outputs[i], p, tally)
		if err != nil {
			return err
		}
		defer closeOutput()
	}
	if err := r.prepareGraph(ctx, j, g, p); err != nil {
		return r.judge(ctx, g, err, p)
	}
	if err := g.Run(ctx); err != nil {
		if fault.IsUsage(err) && !r.hasRecovered { // The state cannot go on under the pipeline file.
			return err
		}
		return r.judge(ctx, g, graphError(err), p)
	}
	if failures := append(r.streamErrors(p.resync), tally.errors()...); p.once && failures != nil {
		return incompleteError{errors.Join(failures...)}
	}
	return nil
}

// prepareGraph does what remains before a graph may touch its targets.
func (r *runner) prepareGraph(ctx context.Context, j *plan.Job, g *dataflow.Graph, p pass) error {
	if err := r.heedErasures(ctx, j, g.Outputs, p); err != nil {
		return err
	}
	results, err := g.Columns(ctx)
	if err == nil && !p.purges {
		err = masking.CheckStreams(j, g.Inputs, results)
	}
	if err != nil {
		return err
	}
	if r.refreshesAll() {
		if err := r.state.store.Clear(); err != nil {
			return err
		}
	}
	if p.resync == nil && !p.purges && !r.state.needsPurge { // The folder may have been cleared or replaced.
		if err := r.state.noteCleaned(p.cleaned); err != nil {
			return err
		}
	}
	return r.state.claimCheckpoints(ctx)
}

// judge returns ErrRestart for the failure of a stream without which the job can go on, and any other error as it is.
func (r *runner) judge(ctx context.Context, g *dataflow.Graph, err error, p pass) error {
	failure, ofStream := errors.AsType[*dataflow.StreamError](err)
	switch {
	case !ofStream || ctx.Err() != nil:
		return err
	case !r.hasRecovered && !g.HasRun(failure.Stream, r.outline): // The pipeline file is at fault.
		return err
	case p.once && fault.IsTransient(err) && r.recovery.retries < onceRetries:
		return err
	case r.stopStream(ctx, failure):
		return dataflow.ErrRestart
	default:
		return errors.Join(append(r.streamErrors(nil), err)...)
	}
}

// newGraph returns a job's graph with all that its steps need.
func (r *runner) newGraph(ctx context.Context, j *plan.Job, p pass) *dataflow.Graph {
	g := assemble.Graph(j, r.state.store, r.options.Transforms)
	g.Checks = false
	g.Logger = r.options.Logger
	g.Memory = r.memory
	g.Once = p.once
	g.Final = r.options.Final
	g.Share = r.options.share
	g.AwaitsAll = r.awaitsAllTargets()
	g.Resync = p.resync != nil
	g.Follows = r.follows || p.resync != nil || p.purges
	g.Durable = r.noteDurable()
	g.Noted = func(outline dataflow.Outline) {
		_ = stored.NoteOutline(context.WithoutCancel(ctx), j, outline) // Only `varve check` would miss it.
	}
	for i, s := range g.Streams {
		// The stream of a flow that stores its tables is only those tables, and has nothing to begin anew.
		g.Streams[i].Refreshes = r.refreshes(s.Flow) && j.Pipeline.Flow(spec.FlowID(s.Name)).Kind != spec.Stores
	}
	for i, w := range j.Writers {
		g.Outputs[i].Refreshes = r.refreshes(w.Flow)
		g.Outputs[i].Refills = slices.Contains(p.refills, w.Name)
	}
	r.applyStops(g, p)
	return g
}

// noteDurable returns a graph's Durable for one pass.
func (r *runner) noteDurable() func(context.Context) error {
	recovered := false
	return func(ctx context.Context) error {
		if recovered {
			r.refreshed = true
			return r.state.replaceCheckpoint(ctx)
		}
		recovered = true
		r.hasRecovered = true
		r.state.stoodBy = false
		return r.state.startCheckpoints(ctx)
	}
}

// graphError puts an error of the graph or its store into the class that has its remedy.
func graphError(err error) error {
	switch {
	case errors.Is(err, dataflow.ErrStateLost):
		return fault.StateLost(err)
	case errors.Is(err, state.ErrSuperseded):
		return fault.Errorf("%w: %w", merge.ErrFenced, err).Fix("run one daemon for each flow")
	default:
		return err
	}
}

// refreshesAll reports whether all of the job's flows have yet to begin anew.
func (r *runner) refreshesAll() bool {
	return !slices.ContainsFunc(r.job.Names(), func(flow string) bool { return !r.refreshes(flow) })
}
