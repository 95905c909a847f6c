package runtime

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/engine/internal/masking"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/engine/internal/repair"
	"github.com/varve-cdc/varve/engine/internal/selection"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/monitor"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
	"github.com/varve-cdc/varve/streaming/dataflow"
)

// input is one of a job's sources, open for one pass. It fits a capture session to the streaming engine, and
// reports on it.
type input struct {
	runner *runner
	job    *plan.Job
	pass   pass

	name    string
	session capture.Session
	masker  *masking.Masker

	// tables are those that the source knows before it runs, as they are once masked.
	tables []*record.Schema

	// replicas are the tables that a resync can compare beside the log. It is nil where there are none.
	replicas map[record.Name][]repair.Replica

	start capture.Start
	acked bool // Something new has been committed.

	// lead is the position through which the quickest of a graph's writers has committed.
	lead atomic.Uint64

	part  *monitor.Part
	gauge *monitor.Input
}

// openInputs claims a job's sources. The caller closes those that it returns, after an error too.
func (r *runner) openInputs(ctx context.Context, j *plan.Job, p pass) (inputs []*input, _ error) {
	for _, name := range j.Sources() {
		session, err := r.sources[name].Open(ctx, selection.OfJob(j, name))
		if p.purges && r.request != nil && fault.IsTransient(err) && !fault.IsClaimed(err) {
			session, err = unreadSession{}, nil // An erasure does not wait for a source that is down.
		}
		if err != nil {
			return inputs, err
		}
		in := &input{runner: r, job: j, pass: p, name: name, session: session, masker: masking.ForSource(j, name, r.log)}
		in.part = monitor.Of(ctx)
		in.gauge = in.part.Input(name)
		inputs = append(inputs, in)
		if in.tables, err = in.masker.Tables(session.Tables()); err != nil {
			return inputs, r.blameSource(err)
		}
	}
	return inputs, nil
}

// blameSource lets a direct edge's writer suspend a table at which its source has failed.
func (r *runner) blameSource(err error) error {
	if r.job.Direct() {
		return r.writers[0].blame(err)
	}
	return err
}

func (r *runner) closeInputs(inputs []*input) error {
	var errs []error
	for _, in := range slices.Backward(inputs) {
		if in.acked {
			r.recovery.retries = 0
		}
		errs = append(errs, in.session.Close())
	}
	return errors.Join(errs...)
}

// connect makes the input one of a graph's.
func (in *input) connect(to *dataflow.Input, store *state.Store) {
	to.Tables = in.tables
	to.Resyncs = in.resyncs
	to.Lead = func(at record.Checkpoint) { in.lead.Store(uint64(at.Position)) }
	to.From = func(has dataflow.Committed) dataflow.Source {
		if in.pass.purges {
			return dataflow.FinishedSource{}
		}
		if repairs := in.repairs(has, store); repairs != nil {
			repairs.Source = in.from(committed{Committed: has, compare: repairs.Compare})
			return repairs
		}
		return in.from(committed{Committed: has})
	}
}

// unreadSession stands in for a source that a pass will not read.
type unreadSession struct{ capture.Session }

func (unreadSession) Tables() []*record.Schema { return nil }

func (unreadSession) Close() error { return nil }

// from returns the input's changes after what has been committed. Each shape of job starts its sources here.
func (in *input) from(has committed) dataflow.Source {
	r, j := in.runner, in.job
	refreshing := j.HasAny(r.options.FullRefresh)
	var stores []plan.Writer
	for _, reader := range j.Readers(in.name) {
		if reader.Writer != nil {
			stores = append(stores, *reader.Writer)
		}
	}
	in.start = capture.Start{
		Checkpoint:     has.Checkpoint,
		Tables:         map[record.Name]capture.Known{},
		Unselected:     has.unselected,
		Ahead:          has.Ahead,
		Until:          has.Until,
		Once:           in.pass.once,
		Resync:         in.pass.resync != nil,
		MayReread:      r.state.restoring.fromTables,
		Newcomer:       has.Newcomer && !refreshing,
		WholeSnapshots: j.Joins(),
		InParts:        selection.InParts(j, in.name),
		Labels:         slices.ContainsFunc(j.Writers, plan.Writer.WantsLabels),
		Current:        has.current,
		Progress:       in.report,
	}
	if j.Direct() {
		r.refreshed = true
	} else {
		in.start.Lead = func() record.Position { return record.Position(in.lead.Load()) }
	}
	for name, known := range has.Tables {
		table := capture.Known{Origin: known.Origin, Checkpoint: known.Checkpoint, Stale: known.Stale, Resync: known.Resync}
		if in.resyncsNow(name) && (j.Direct() || !known.Resync) { // A graph may have a reason of its own.
			table.Resync = true
			table.Request = in.pass.resync.name
		}
		in.start.Tables[name] = table
	}
	if has.compare != nil {
		in.start.Compare = in.masker.Compare(has.compare, in.tables)
	}
	if has.Checkpoint != nil || !refreshing { // A full refresh has traced its renames already.
		in.start.Unread = selection.OnUnreadLog(j, r.sources[in.name], stores)
	}
	r.recovery.started = true
	if r.options.onStart != nil {
		r.options.onStart()
	}
	return in.masker.Around(in)
}

// resyncs reports whether the pass is to copy one of the source's tables again.
func (in *input) resyncs(table record.Name) bool {
	return slices.ContainsFunc(in.job.Writers, func(w plan.Writer) bool { return in.resyncsFor(w, table) })
}

// resyncsFor reports whether it is to do so for one writer: the request names its table, or one that is computed
// from it.
func (in *input) resyncsFor(w plan.Writer, table record.Name) bool {
	req := in.pass.resync
	if in.pass.refills != nil {
		return false
	}
	reads := func(input spec.Input) bool { return input.Source == in.name && input.Selects(table) }
	if w.Stream == "" {
		return reads(w.Input) && req.resyncs(w.Place(table)) && (w.KeepsRows() || req.Table == nil)
	}
	return req.resyncs(w.Table) &&
		slices.ContainsFunc(in.job.Before(w.Stream), func(s plan.Stream) bool { return reads(s.Input) })
}

func (in *input) report(p capture.Progress) {
	in.gauge.Progress(monitor.Task{Name: p.Task, Done: p.Done, Total: p.Total, Rows: p.Rows}, p.Finished)
	label := in.name
	if in.job.Direct() {
		label = in.job.Names()[0]
	}
	plan.ProgressOf(in.runner.options.Progress, label)(p)
}

// Run implements dataflow.Source.
func (in *input) Run(ctx context.Context, emit func(record.Chunk) error) error {
	in.part.Start(in.gauge, in.start.Checkpoint, in.session)
	in.part.Reading()
	return in.session.Run(ctx, in.start, func(chunk record.Chunk) error {
		in.part.Read(in.gauge, &chunk)
		in.noteResynced(&chunk)
		return emit(chunk)
	})
}

// Ack implements dataflow.Source.
func (in *input) Ack(checkpoint record.Checkpoint) {
	in.acked = in.acked || in.start.Checkpoint == nil || *in.start.Checkpoint != checkpoint
	in.session.Ack(checkpoint)
	in.part.Committed(in.gauge, checkpoint)
}
