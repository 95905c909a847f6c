package runtime

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/varve-cdc/varve/autocdc/stage"
	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/engine/internal/check"
	"github.com/varve-cdc/varve/engine/internal/current"
	"github.com/varve-cdc/varve/engine/internal/erase"
	"github.com/varve-cdc/varve/engine/internal/masking"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/engine/internal/selection"
	"github.com/varve-cdc/varve/engine/internal/stored"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/monitor"
	"github.com/varve-cdc/varve/internal/share"
	"github.com/varve-cdc/varve/internal/threshold"
	"github.com/varve-cdc/varve/internal/wait"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
	"github.com/varve-cdc/varve/streaming/dataflow"
)

const (
	// batchShare is the part of a writer's memory budget at which a batch ends.
	batchShare = 16 * threshold.BatchDivisor
)

// writer keeps one destination's tables with Auto CDC. It has a state folder and a target of its own.
type writer struct {
	plan.Writer
	job    *plan.Job
	share  share.Share
	memory int64
	log    *slog.Logger

	state  *stateManager
	target merge.Target // It is nil until it is first needed.

	// refreshes says that the run began with a full refresh of the writer's flow.
	refreshes bool

	// started says that the writer has got as far as asking for changes.
	started bool

	// commits counts those of this run.
	commits int

	// failedSeedings counts the tries to give it the past of another writer.
	failedSeedings int

	admitted  selection.Allowlist
	suspended []record.Gap // These are open, and have the target's names.
}

func (r *runner) newWriter(planned plan.Writer) (*writer, error) {
	w := &writer{
		Writer: planned, job: r.job, share: r.options.share, memory: r.writerMemory(),
		log:       r.options.Logger.With("flow", planned.String()),
		refreshes: slices.Contains(r.options.FullRefresh, planned.Flow),
	}
	w.state = &stateManager{
		folder: plan.StateFolder(r.job.Pipeline, w.Name), budget: w.memory, log: w.log, openStore: state.Open,
		// A database's writer has no state that its target cannot give back.
		rebuilds: !w.Kind.IsFeed() && w.share.Whole(),

		rebuildFix: r.job.RebuildFix(), goesOnFromTables: slices.Contains(r.options.RebuildState, planned.Flow),
	}
	if w.state.rebuilds {
		return w, nil
	}
	return w, w.state.copyTo(r.job.Pipeline, w.Name)
}

// writerMemory returns the budget of each writer. Those behind a graph share half of the job's.
func (r *runner) writerMemory() int64 {
	if r.job.Direct() {
		return r.memory
	}
	late := slices.DeleteFunc(slices.Clone(r.job.Writers), func(w plan.Writer) bool { return !w.Late })
	return r.memory / 2 / int64(max(len(r.job.Writers)-len(late), 1))
}

func (w *writer) openTarget() (err error) {
	if w.target == nil {
		w.target, err = w.job.Pipeline.Targets[w.Target].Open(w.log)
	}
	return err
}

func (w *writer) reopenTarget() error {
	if w.target != nil {
		err := w.target.Close()
		w.target = nil
		if err != nil {
			return err
		}
	}
	return w.openTarget()
}

// readable returns the writer's target, or its stand-in in a pass that has one.
func (w *writer) readable(j *plan.Job) merge.Target { return cmp.Or(j.Recalled[w.Target], w.target) }

// open opens the writer's state and its target, unless they are open.
func (w *writer) open(ctx context.Context) error {
	if err := w.state.open(ctx); err != nil {
		return err
	}
	return w.openTarget()
}

func (w *writer) close() error {
	var err error
	if w.target != nil {
		err = w.target.Close()
		w.target = nil
	}
	return errors.Join(err, w.state.close())
}

// writerError says whose state folder or table an error is about, if it is about one.
type writerError struct {
	error
	writer *writer
}

func (e *writerError) Unwrap() error { return e.error }

// blame marks an error as the writer's. Nil stays nil.
func (w *writer) blame(err error) error {
	if err == nil {
		return nil
	}
	return &writerError{error: err, writer: w}
}

// mend replaces a state folder that is lost, or suspends a table. Otherwise it returns the
// error that stands. The request is the one under way, or nil.
func (w *writer) mend(ctx context.Context, cause error, req *request) error {
	if fault.IsStateLost(cause) {
		return w.state.restore(ctx, cause)
	}
	if blamed, ofTable := errors.AsType[*fault.TableError](cause); ofTable && w.Suspend && !fault.IsTransient(cause) {
		return w.suspend(ctx, blamed, cause, req)
	}
	return cause
}

// prepare learns which tables a writer that stores a source's is to leave out.
func (w *writer) prepare(ctx context.Context, j *plan.Job, source capture.Source) (err error) {
	if err := w.openTarget(); err != nil || !w.Stores() {
		return err
	}
	if err := w.findSuspended(ctx, w.readable(j)); err != nil {
		return err
	}
	w.admitted, err = selection.ReadAllowlist(ctx, w.job, w.Writer, source, w.readable(j))
	return err
}

// following returns the writer less the tables that it ignores or has suspended. The request may be nil.
func (w *writer) following(req *request) plan.Writer {
	var names []record.Name
	for _, gap := range w.suspended {
		if w.Suspend && !req.resyncs(gap.Table) {
			names = append(names, gap.Table)
		}
	}
	return w.admitted.Restrict(w.Without(names))
}

// consume takes an edge's changes from what the target has committed, until the edge ends or ctx does.
// A start after a lost connection is the same as one after a crash, so there is one way to recover.
func (w *writer) consume(ctx context.Context, from edge, p pass) (err error) {
	if err := w.open(ctx); err != nil {
		return err
	}
	tables := from.tables()
	if !w.started {
		if err := w.begin(ctx, tables); err != nil {
			return err
		}
	}
	claim, err := w.target.Acquire(ctx, w.share.Name(w.Name))
	if err != nil {
		return err
	}
	checkpoint, existing, err := w.survey(claim, p.resync)
	if err != nil {
		return err
	}
	if checkpoint == nil && w.Stream != "" {
		if err := w.noteFilled(ctx); err != nil {
			return err
		}
	}
	ReportSuspended(ctx, w.suspended)
	if err := w.admit(tables, existing, p.resync); err != nil {
		return err
	}
	config := w.stageConfig(claim, existing)
	config.Tables = tables
	config.Suspended = w.suspended
	if config.Gaps, err = w.openGaps(ctx); err != nil {
		return err
	}
	if w.Quarantine {
		config.Quarantine = new(w.QuarantineTable())
	}
	autoCDC, err := w.openCleanStage(ctx, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, autoCDC.Close()) }()
	if err := w.state.startCheckpoints(ctx); err != nil {
		return err
	}

	has := committed{
		Committed: dataflow.Committed{
			Checkpoint: checkpoint, Tables: stored.KnownTables(existing), Newcomer: checkpoint == nil,
		},
		unselected: stored.UnselectedOrigins(w.Writer, claim.Tables()),
		compare:    autoCDC.Compare,
		current:    current.NewRows(w.job, w.Writer, w.target, existing).Read,
	}
	for _, table := range existing {
		// A graph that has lost its state goes on from the target that is furthest behind, which may not know of the gap.
		if !w.job.Direct() && stored.GapOf(config.Gaps, table.Snapshot.Stored().Name) >= 0 {
			known := has.Tables[table.Source]
			known.Resync = true
			has.Tables[table.Source] = known
		}
	}
	for _, table := range autoCDC.LostMarks() {
		known := has.Tables[table]
		known.Stale = cmp.Or(known.Stale, stage.LostMarksReason)
		has.Tables[table] = known
	}
	if ahead := autoCDC.QuarantineAhead(); ahead != nil { // A feed has to read that far again, as for any table.
		has.Tables[record.Name{}] = dataflow.Known{Checkpoint: *ahead}
	}
	w.started = true
	sink := &writerSink{Stage: autoCDC, writer: w}
	flow := dataflow.Flow{
		Source: from.from(ctx, has), Sink: sink, Trigger: w.Trigger, BatchBytes: int(w.memory / batchShare),
	}
	if !w.job.Direct() { // An outbox says when to commit.
		flow.Trigger = 0
	}
	err = w.runRetaining(ctx, autoCDC, flow, p)
	if err == nil && sink.last != nil {
		w.log.Info("stopped", "complete_through", sink.last.Stamp.String())
	}
	return err
}

// openGaps returns those of the target, where the writer stores a database's tables.
func (w *writer) openGaps(ctx context.Context) ([]record.Gap, error) {
	if !w.Stores() || w.Kind.IsFeed() {
		return nil, nil
	}
	gaps, err := w.target.Gaps(ctx)
	return slices.DeleteFunc(gaps, func(gap record.Gap) bool { return gap.To != 0 }), err
}

// begin does what comes before a writer's first change in a run.
func (w *writer) begin(ctx context.Context, tables []*record.Schema) error {
	if err := check.Database(ctx, w.job, w.Writer, w.target, tables); err != nil {
		return err
	}
	if !w.refreshes {
		return nil
	}
	if err := check.Refusal(check.Options(w.job, w.Writer, tables, nil)); err != nil {
		return err
	}
	if !w.Kind.IsFeed() {
		if err := selection.CheckStillHidden(w.Writer, tables); err != nil {
			return err
		}
		if err := erase.CheckStillForgotten(ctx, w.target, w.Writer, tables); err != nil {
			return err
		}
	}
	return w.beginAnew(ctx)
}

// beginAnew sets the writer's tables aside and clears its state. After a crash between
// the two, only another refresh can start.
func (w *writer) beginAnew(ctx context.Context) error {
	if err := erase.ReleaseNumbers(ctx, w.target, w.Writer, w.log); err != nil {
		return err
	}
	claim, err := w.target.Acquire(ctx, w.Name)
	if err != nil {
		return err
	}
	kept, err := claim.Retire(ctx, time.Now().UTC().Format("_before_20060102_150405"))
	if err != nil {
		return err
	}
	for _, name := range kept {
		w.log.Info("the table so far is kept under another name", "table", name.String())
	}
	return w.state.store.Clear()
}

// survey returns the checkpoint to go on from, and the tables that the writer has. Those
// that were suspended are marked to be copied again.
func (w *writer) survey(claim merge.Writer, req *request) (*record.Checkpoint, []stage.Committed, error) {
	stored.RecallRenames(w.Writer, claim.Tables())
	survey := stage.Survey
	if !w.share.Whole() {
		survey = stage.SurveyShare
	}
	checkpoint, existing, err := survey(claim.Progress(), claim.Tables(), w.job.Router(w.following(req)))
	if err != nil {
		return nil, nil, err
	}
	for i := range existing {
		table := &existing[i]
		name := table.Snapshot.Stored().Name
		table.Resync = w.Stores() && req.resyncs(name)
		if at := stored.GapOf(w.suspended, name); at >= 0 {
			table.Stale = w.suspended[at].Reason
			// It was complete until its suspension, however long before that it last changed.
			table.Checkpoint.Stamp = max(table.Checkpoint.Stamp, w.suspended[at].From)
		}
	}

	had, err := w.state.store.Setting(stored.HistorySetting)
	switch {
	case err != nil:
		return nil, nil, err
	case checkpoint == nil && had != "":
		// To begin afresh would move the source past changes that the real history still needs.
		return nil, nil, stored.NoHistory(w.Writer)
	case claim.Progress() == nil && had == "" && w.Kind.IsFeed():
		// The first batch may lack tables, which a database would copy and a feed has to send again.
		return nil, existing, nil
	}
	return checkpoint, existing, nil
}

// admit refuses a start that would do harm.
func (w *writer) admit(tables []*record.Schema, existing []stage.Committed, req *request) error {
	findings := check.Options(w.job, w.following(req), tables, existing)
	for _, finding := range findings {
		if finding.Severity == capture.Warning && !w.started {
			w.log.Warn(finding.Message, "fix", finding.Fix)
		}
	}
	return check.Refusal(findings)
}

func (w *writer) stageConfig(claim merge.Writer, existing []stage.Committed) stage.Config {
	return stage.Config{
		Flow: w.Name, Writer: claim, Store: w.state.store, Logger: w.log, Committed: existing,
		Options: w.job.Router(w.Writer), Around: w.state.aroundCommit, Shared: !w.share.Whole(),
		Rebuilding: w.noteIndexRebuilt, ReadGaps: w.target.Gaps, RebuildsEvents: w.state.restoring.fromTables,
		Open: w.target.Open,
	}
}

// openStage opens Auto CDC, and tells it what it must not store.
func (w *writer) openStage(ctx context.Context, c stage.Config) (_ *stage.Stage, err error) {
	if c.Forgotten, err = erase.Forgotten(ctx, w.target, w.Writer); err != nil {
		return nil, err
	}
	erase.DoubtRecords(w.job, w.Writer, c.Forgotten)
	c.Redact = masking.Redactor(w.Input)
	c.Admit = w.admitted.Refuse
	if c.Writer.Progress() == nil && !w.Kind.IsFeed() {
		uncopied := slices.DeleteFunc(slices.Clone(c.Tables), func(table *record.Schema) bool {
			return slices.ContainsFunc(c.Committed, func(c stage.Committed) bool { return c.Source == table.Name })
		})
		c.Suspended = append(w.admitted.Founding(w.Writer, uncopied), c.Suspended...)
	}
	return stage.Open(ctx, c)
}

// writerSink is a writer's stage. Before the source may forget anything, it notes in the state folder that there
// is a history.
type writerSink struct {
	*stage.Stage
	writer *writer
	last   *record.Checkpoint
}

func (s *writerSink) Commit(ctx context.Context) (*record.Checkpoint, error) {
	checkpoint, err := s.Stage.Commit(ctx)
	if err != nil || checkpoint == nil {
		return checkpoint, err
	}
	if s.last == nil {
		err = s.writer.noteCommitted(context.WithoutCancel(ctx))
	}
	s.last = checkpoint
	s.writer.commits++
	return checkpoint, err
}

// watchLeftOut keeps the board's list of the tables that a database leaves out up to date, until stop is called.
func (w *writer) watchLeftOut(ctx context.Context) (stop func()) {
	const first, every = 15 * time.Second, 10 * time.Minute
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		for delay := first; w.Stores() && !w.Kind.IsFeed() && wait.For(ctx, delay); delay = every {
			found, err := selection.LeftOutOf(ctx, w.job, w.Writer)
			if err != nil {
				continue // The job itself reports a source that is down.
			}
			var shown []monitor.Omission
			for _, o := range found {
				shown = append(shown, ShownOmission(o))
			}
			monitor.Of(ctx).Omit(func(o *monitor.Omissions) { o.LeftOut = shown })
		}
	})
	return func() {
		cancel()
		watching.Wait()
	}
}
