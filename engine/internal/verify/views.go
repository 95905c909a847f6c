package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/varve-cdc/varve/autocdc/stage"
	"github.com/varve-cdc/varve/engine/internal/audit"
	"github.com/varve-cdc/varve/engine/internal/audit/recompute"
	"github.com/varve-cdc/varve/engine/internal/erase"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/engine/internal/stored"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/wait"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
	"github.com/varve-cdc/varve/streaming/dataflow"
	"github.com/varve-cdc/varve/streaming/steps"
)

// A view is compared with what its steps give for the source's rows at the position of its last commit.
//
// A log does not have the rows that its changes replace, so a snapshot can only be carried forward.
// Where the source changed between the view's commit and the snapshot, verify therefore waits
// for the daemon to commit again, and carries the snapshot forward to that commit.

const (
	// catchUpPatience is how much longer than its trigger a daemon is given to pass a snapshot.
	catchUpPatience = 30 * time.Second

	// longestAwaitedTrigger is the longest trigger that verify waits for.
	longestAwaitedTrigger = 2 * time.Minute

	catchUpPoll = 100 * time.Millisecond
)

// verifiedView is one table of the result of some steps.
type verifiedView struct {
	stream plan.Stream
	writer plan.Writer
	target merge.Target

	// As they were last read.
	table stage.Committed
	gaps  []record.Gap

	obstacle string // unless empty, why it is not compared
}

// verifyViews verifies the tables of a job's streams.
func verifyViews(
	ctx context.Context, j *plan.Job, options Options, wanted func(plan.Writer, record.Name) bool,
) ([]Verdict, error) {
	views, err := openViews(j, wanted, options)
	for _, v := range views {
		defer v.target.Close()
	}
	if err != nil {
		return nil, err
	}
	// The logs are pinned before the targets are read, or a running daemon could release what lies between.
	mirror, err := observe(ctx, j, views, options)
	defer mirror.close()
	if err != nil {
		return nil, err
	}
	var stored []*verifiedView
	for _, v := range views {
		if exists, err := v.read(ctx, j); err != nil {
			return nil, v.writer.Explain(err)
		} else if exists {
			stored = append(stored, v)
		}
	}
	if err := mirror.takeSnapshots(ctx, stored); err != nil {
		return nil, fmt.Errorf("reading the source: %w", err)
	}
	if err := awaitViews(ctx, j, stored, mirror); err != nil {
		return nil, err
	}
	mirror.stop()
	var verdicts []Verdict
	for _, v := range stored {
		verdict, err := judgeView(ctx, j, v, mirror)
		if err != nil {
			return nil, v.writer.Explain(err)
		}
		verdicts = append(verdicts, verdict)
	}
	return verdicts, nil
}

func openViews(
	j *plan.Job, wanted func(plan.Writer, record.Name) bool, options Options,
) (views []*verifiedView, _ error) {
	for _, w := range j.TableWriters() {
		if w.Stores() || w.Late || !wanted(w, w.Table) {
			continue
		}
		target, err := j.Pipeline.Targets[w.Target].Open(options.Logger)
		if err != nil {
			return views, err
		}
		s := j.Before(w.Stream)[0]
		views = append(views, &verifiedView{stream: s, writer: w, target: target, obstacle: obstacleTo(j, s)})
	}
	return views, nil
}

// obstacleTo says why a stream's rows cannot be worked out from its sources, or returns "".
func obstacleTo(j *plan.Job, s plan.Stream) string {
	if s.AutoCDC != nil && s.AutoCDC.SequenceBy != nil {
		return "its versions go by sequence_by"
	}
	outline := stored.NotedOutline(j)
	for _, before := range j.Before(s.Name) {
		if _, stopped := outline.StoppedAt(before.Name); stopped {
			return "its flow has stopped, and `varve run` says why"
		}
		if source := before.Input.Source; source != "" && before.Input.Kind.IsFeed() {
			return feedObstacle
		}
		if before.Input.Source != "" && plan.AppendsKeyless(before.Input) {
			return "it may read a table that has no key"
		}
		unrepeatable := func(step steps.Step) bool { return !recompute.Knows(step) }
		if at := slices.IndexFunc(before.Steps, unrepeatable); at >= 0 {
			return fmt.Sprintf("what its %s step gives does not follow from the source's rows alone", before.Steps[at].Kind())
		}
	}
	return ""
}

// read opens the view's table as it is now, and reports whether there is one.
func (v *verifiedView) read(ctx context.Context, j *plan.Job) (exists bool, err error) {
	_, committed, err := stored.Survey(ctx, v.target, j, v.writer)
	if err != nil {
		return false, err
	}
	if len(committed) == 0 { // the shares of a topic commit under names of their own
		v.table.Snapshot, err = v.target.Open(ctx, v.writer.Table)
		if errors.Is(err, merge.ErrNoTable) {
			return false, nil
		}
		return true, err
	}
	v.table = committed[0]
	v.gaps, err = v.target.Gaps(ctx)
	return true, err
}

// positionIn returns how far a source had been read at the view's commit. It has no checkpoint where that is not known.
func (v *verifiedView) positionIn(source string) dataflow.Committed {
	return dataflow.SourcePosition(v.table.Checkpoint, source)
}

// awaitViews gives a daemon time to commit what the sources did before their snapshots, and then reads the logs
// that far.
func awaitViews(ctx context.Context, j *plan.Job, views []*verifiedView, mirror *mirror) error {
	var deadline time.Time
	if trigger := longestTrigger(views); trigger <= longestAwaitedTrigger && !state.IsIdle(j.Folder()) {
		deadline = time.Now().Add(trigger + catchUpPatience)
	}
	for _, v := range views {
		for v.obstacle == "" && mirror.isAheadOf(v) && time.Now().Before(deadline) {
			if !wait.For(ctx, catchUpPoll) {
				return ctx.Err()
			}
			if _, err := v.read(ctx, j); err != nil {
				return v.writer.Explain(err)
			}
		}
		if err := mirror.readUpTo(ctx, v); err != nil {
			return fmt.Errorf("reading the source: %w", err)
		}
	}
	return nil
}

func judgeView(ctx context.Context, j *plan.Job, v *verifiedView, mirror *mirror) (Verdict, error) {
	checked, err := verifyIntervals(ctx, []stage.Committed{v.table}, v.obstacle)
	if err != nil {
		return Verdict{}, err
	}
	verdict := checked[0]
	verdict.Target = v.writer.Target
	if v.obstacle != "" {
		return verdict, nil
	}
	compared, err := compareView(ctx, j, v, mirror, verdict)
	if err != nil || compared.agrees() {
		return compared, err
	}
	inGap := slices.ContainsFunc(v.gaps, func(gap record.Gap) bool { return gap.Table == v.writer.Table && gap.To == 0 })
	if inGap || !mirror.holds(v) {
		return verdict.uncompared("the source has changed since its last commit, and no daemon caught up in time; " +
			"run `varve run`, or `varve run --once` while the source is quiet, and verify again"), nil
	}
	return compared, nil
}

// compareView adds to the verdict on a view's intervals what a comparison of its rows finds.
func compareView(ctx context.Context, j *plan.Job, v *verifiedView, mirror *mirror, verdict Verdict) (Verdict, error) {
	all, err := erase.Forgotten(ctx, v.target, v.writer)
	if err != nil {
		return verdict, err
	}
	table := v.table.Snapshot.Stored().Table
	forgotten := all[v.writer.Table]
	options, _ := j.Router(v.writer)(v.table.Source)
	fields := dataflow.FieldsOf(v.table.Origin)
	view := audit.View{Snapshot: v.table.Snapshot, Fields: v.table.Fields(), FieldOf: fields.Of}
	view.Compares = func(column string) bool {
		field := fields.Of(column)
		if omits := v.writer.Omits(); omits != nil && omits(column) {
			field = record.Field{Name: column} // The daemon does not let a list pick it by its first name.
		}
		return options.ShowsLatest(forgotten, column, field) && !v.table.Ignores(column)
	}
	if forgotten != nil && len(forgotten.Keys) > 0 {
		if plan.IsAppended(table) {
			return verdict.uncompared("some of its rows were forgotten, and it has no key to tell them by"), nil
		}
		view.Erased = func(key record.Row) bool { return forgotten.HasKey(&table, key) }
	}
	compared := verdict
	compared.Examples = slices.Clone(verdict.Examples)
	compared.Compared = true
	compared.Note = forgottenNote(forgotten)
	result, err := rowsOf(j, v, v.stream.Name, mirror)
	if err == nil {
		compared.Rows, err = view.Compare(ctx, result, compared.add)
	}
	if ctx.Err() == nil && err != nil {
		cause, _ := fault.Split(err)
		return verdict.uncompared("its steps could not be worked out for the source: " + cause), nil
	}
	return compared, err
}

// rowsOf returns a stream's rows for the sources as they were at a view's commit.
func rowsOf(j *plan.Job, v *verifiedView, name string, mirror *mirror) (in recompute.Relation, err error) {
	s := j.Before(name)[0]
	other := func(name string) (recompute.Relation, error) { return rowsOf(j, v, name, mirror) }
	if s.Upstream != "" {
		in, err = other(s.Upstream)
	} else {
		in, err = mirror.tableOf(s, v)
	}
	if err != nil {
		return in, err
	}
	scales := dataflow.ScalesOf(v.table.Checkpoint)
	return recompute.Query{Scales: scales, SkipsBadRows: s.Input.Quarantine, Other: other}.Apply(in, s.Watermark, s.Steps)
}

func longestTrigger(views []*verifiedView) (longest time.Duration) {
	for _, v := range views {
		longest = max(longest, v.writer.Trigger)
	}
	return longest
}
