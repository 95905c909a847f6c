package engine

import (
	"context"
	"io"
	"log/slog"
	"maps"
	"slices"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/config"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/engine/internal/runtime"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/streaming"
)

// Progress is the state of a long task, such as a copy.
type Progress = capture.Progress

// RunOptions say how to run a pipeline.
type RunOptions struct {
	// Once ends the run when all that the sources held at its start is committed.
	Once bool

	// Flows names the flows to run. Empty is all of them.
	Flows []string

	// FullRefresh names flows that begin anew. Their tables so far are kept under other names.
	FullRefresh []string

	// RebuildState names flows over a feed that go on from their tables, if their state is lost and no checkpoint
	// restores it. Some late events can then no longer be placed.
	RebuildState []string

	// Transforms are the steps written in Go, by the names that `transform` gives.
	Transforms map[string]streaming.Transformer

	// Sinks take the changes for the pipeline's targets of the same names, such as those of type memory.
	Sinks map[string]streaming.Sink

	// Console is where targets of that type print. Flows may write to it at once. The default is standard output.
	Console io.Writer

	// Serve, unless nil, has the run serve its console, API and metrics at the pipeline's
	// listen address, and is told their URL.
	Serve func(url string)

	// SQLCommand, unless nil, is the command line of a child process that answers SQL for Serve, and at the pipeline's
	// listen.sql. It is that of a varve which has SQL, as in varve serve --child -c FILE.
	SQLCommand []string

	Logger *slog.Logger

	// Progress, unless nil, is called often, from each flow's goroutine.
	Progress func(flow string, p Progress)
}

// Run runs a pipeline's flows until ctx ends, when it commits what has arrived and
// returns nil. A flow outlasts lost connections. One that fails for another reason is tried
// again while the others go on, and Run returns once all have failed.
func Run(ctx context.Context, pipeline *config.Pipeline, options RunOptions) error {
	p := spec.Of(pipeline)
	compiled, err := plan.Load(ctx, p, slices.Collect(maps.Keys(options.Sinks))...)
	if err != nil {
		return err
	}
	jobs, err := compiled.JobsOf(options.Flows)
	if err != nil {
		return err
	}
	if _, err := compiled.JobsOf(options.FullRefresh); err != nil {
		return err
	}
	for _, name := range options.FullRefresh {
		if !slices.ContainsFunc(jobs, func(j *plan.Job) bool { return j.HasAny([]string{name}) }) {
			return fault.Usage("the flow %s is to be refreshed, and is not among those to run", name).
				Fix("add --flow %s", name)
		}
	}
	if err := checkRebuilds(compiled, options); err != nil {
		return err
	}
	options.Logger = spec.LoggerOrSilence(options.Logger)
	ctx, stop, err := watch(ctx, p, jobs, options)
	if err != nil {
		return err
	}
	defer stop()
	return runtime.Run(ctx, jobs, runtime.Options{
		Once: options.Once, Flows: options.Flows, FullRefresh: options.FullRefresh, RebuildState: options.RebuildState,
		Transforms: options.Transforms, Sinks: options.Sinks, Console: options.Console,
		Logger: options.Logger, Progress: options.Progress,
	}, p.Memory)
}

// checkRebuilds refuses a flow in RebuildState that could not go on from its tables.
func checkRebuilds(compiled *plan.Plan, options RunOptions) error {
	for _, name := range options.RebuildState {
		jobs, err := compiled.JobsOf([]string{name})
		switch {
		case err != nil:
			return err
		case slices.Contains(options.FullRefresh, name):
			return fault.Usage("the flow %s cannot both go on from its tables and begin anew", name).
				Fix("leave out --rebuild-state or --full-refresh")
		case jobs[0].ReadsOnlyDatabases():
			return fault.Usage("the flow %s reads a database, and rebuilds its state unasked", name).
				Fix("leave out --rebuild-state")
		case !jobs[0].CanRebuildState():
			return fault.Usage("the flow %s has steps, several destinations or partitions, or shares its source, "+
				"and its tables do not show that state", name).
				Fix("bring back the state folder; or run once with --full-refresh %s", name)
		}
	}
	return nil
}
