package verify

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/varve-cdc/varve/autocdc/stage"
	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/engine/internal/audit"
	"github.com/varve-cdc/varve/engine/internal/current"
	"github.com/varve-cdc/varve/engine/internal/erase"
	"github.com/varve-cdc/varve/engine/internal/masking"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/engine/internal/selection"
	"github.com/varve-cdc/varve/engine/internal/stored"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/query"
	"github.com/varve-cdc/varve/record"
)

// Options say what to verify.
type Options struct {
	Table    string // as on the command line; empty for all
	Logger   *slog.Logger
	Progress func(flow string, p capture.Progress)
}

// Report is what Verify found.
type Report struct {
	Tables  []Verdict
	LeftOut []selection.Omission // only where all tables are verified
}

// Verdict is the result of verifying one table.
type Verdict struct {
	Target      string // its name in the pipeline file
	Table       string
	Rows        int64 // in the source; for a feed, the current ones in the target
	Versions    int64 // in the target
	Differences int64
	Examples    []Difference // the first hundred
	Note        string       // unless empty, what was not compared

	// Compared says that the rows were compared with the source. Otherwise only their keys and intervals were checked.
	Compared bool
}

func (v *Verdict) add(key, problem string) {
	v.Differences++
	if len(v.Examples) < maxExamples {
		v.Examples = append(v.Examples, Difference{Key: key, Problem: problem})
	}
}

func (v *Verdict) agrees() bool { return v.Compared && v.Differences == 0 }

// uncompared returns the verdict on a table of which only the intervals were checked, for a reason.
func (v *Verdict) uncompared(reason string) Verdict {
	checked := *v
	checked.Compared = false
	checked.Note = "only its keys and intervals were checked: " + reason
	return checked
}

const feedObstacle = "a feed has no rows to compare with"

// Difference is one fault of one key.
type Difference struct {
	Key, Problem string
}

const maxExamples = 100

// Pipeline compares tables with their source, and checks their intervals.
func Pipeline(ctx context.Context, pipeline *spec.Pipeline, options Options) (report Report, err error) {
	p, err := plan.Load(ctx, pipeline)
	if err != nil {
		return report, err
	}
	report.Tables, err = verifyTables(ctx, p, options)
	if err == nil && options.Table == "" {
		report.LeftOut, err = selection.LeftOut(ctx, p)
	}
	return report, err
}

func verifyTables(ctx context.Context, p *plan.Plan, options Options) ([]Verdict, error) {
	options.Logger = spec.LoggerOrSilence(options.Logger)
	wanted := func(plan.Writer, record.Name) bool { return true }
	if options.Table != "" {
		target, table, err := query.ResolveTable(ctx, p.Pipeline, options.Table)
		if err != nil {
			return nil, err
		}
		wanted = func(w plan.Writer, name record.Name) bool { return w.Target == target && name == table }
	}
	var verdicts []Verdict
	for _, j := range p.Jobs {
		for _, w := range j.Writers {
			if !w.Stores() {
				continue
			}
			found, err := verifyFlow(ctx, j, w, options, func(name record.Name) bool { return wanted(w, name) })
			if err != nil {
				return nil, w.Explain(err)
			}
			verdicts = append(verdicts, inTarget(w, found)...)
		}
	}
	for _, j := range p.Jobs {
		found, err := verifyViews(ctx, j, options, wanted)
		if err != nil {
			return nil, j.Explain(err)
		}
		verdicts = append(verdicts, found...)
	}
	switch {
	case len(verdicts) > 0:
		return verdicts, nil
	case options.Table != "":
		return nil, fault.Usage("no flow of this pipeline feeds %s", options.Table).
			Fix("verify it with the pipeline file that writes it")
	default:
		return nil, fault.Errorf("the target has no table to verify yet").
			Fix("`varve run --once` makes the first copy")
	}
}

func inTarget(w plan.Writer, verdicts []Verdict) []Verdict {
	for i := range verdicts {
		verdicts[i].Target = w.Target
	}
	return verdicts
}

func verifyFlow(
	ctx context.Context, j *plan.Job, w plan.Writer, options Options, wanted func(record.Name) bool,
) (_ []Verdict, err error) {
	target, err := j.Pipeline.Targets[w.Target].Open(options.Logger)
	if err != nil {
		return nil, err
	}
	defer target.Close()
	if w.Kind.IsFeed() {
		_, committed, err := stored.Survey(ctx, target, j, w)
		if err != nil {
			return nil, err
		}
		return verifyIntervals(ctx, only(committed, wanted), feedObstacle)
	}
	w, verdicts, err := withoutSuspended(ctx, target, w, wanted)
	if err != nil {
		return nil, err
	}
	source, err := j.OpenSource(w.Source, options.Logger)
	if err != nil {
		return nil, err
	}
	own, err := selection.ReadAllowlist(ctx, j, w, source, target)
	if err != nil {
		return nil, err
	}
	w.Input = w.Restricted(own)
	// The log is pinned before the target is, or a running daemon could release what lies between.
	session, err := source.Observe(ctx, selection.ShareOf(j, w))
	if err != nil {
		return nil, err
	}
	defer session.Close()
	checkpoint, committed, err := stored.Survey(ctx, target, j, w)
	if err != nil {
		return nil, err
	}
	for _, table := range session.Tables() {
		name := w.Place(table.Name)
		if checkpoint != nil && wanted(name) &&
			!slices.ContainsFunc(committed, func(c stage.Committed) bool { return c.Source == table.Name }) {
			verdicts = append(verdicts, Verdict{
				Table: name.String(), Differences: 1,
				Examples: []Difference{{Key: "all", Problem: "the table is not in the target"}},
			})
		}
	}
	current := current.NewRows(j, w, target, committed)
	committed = only(committed, wanted)
	if len(committed) == 0 {
		return verdicts, nil
	}

	forgotten, err := erase.Forgotten(ctx, target, w)
	if err != nil {
		return nil, err
	}
	a := audit.New()
	defer func() { err = errors.Join(err, a.Close()) }()
	for i, c := range committed {
		if obstacleToTable(c, forgotten) != "" {
			a.TableAlone(c.Snapshot)
			continue
		}
		committed[i].Stale = "it is being verified"
		tableOptions, _ := j.Router(w)(c.Source)
		addToAudit(a, c, tableOptions, forgotten[tableOptions.Into])
	}
	start := capture.Start{
		Checkpoint: checkpoint, Tables: map[record.Name]capture.Known{}, Once: true,
		Current: current.Read, Progress: plan.ProgressOf(options.Progress, w.Flow),
	}
	for name, known := range stored.KnownTables(committed) {
		start.Tables[name] = capture.Known{Origin: known.Origin, Checkpoint: known.Checkpoint, Stale: known.Stale, Resync: known.Resync}
	}
	if err := masking.ForInput(j.Pipeline, w.Input, spec.LoggerOrSilence(nil)).
		Run(func(emit func(record.Chunk) error) error { return session.Run(ctx, start, emit) }, a.Take); err != nil {
		return nil, fmt.Errorf("reading the source: %w", err)
	}
	compared, err := compare(ctx, a, committed)
	for i := range compared {
		table := committed[i].Snapshot.Stored().Table
		compared[i].Compared, compared[i].Note = true, forgottenNote(forgotten[table.Name])
		if obstacle := obstacleToTable(committed[i], forgotten); obstacle != "" {
			compared[i] = compared[i].uncompared(obstacle)
		}
	}
	return append(compared, verdicts...), err
}

// obstacleToTable says why a stored table's rows cannot be compared with its source, or returns "".
func obstacleToTable(c stage.Committed, forgotten erase.Tables) string {
	stored := c.Snapshot.Stored()
	switch f := forgotten[stored.Name]; {
	case c.IsInParts():
		return "it is being copied; verify it again once `varve run` has ended that"
	case !plan.IsAppended(stored.Table):
		return ""
	case !stage.IsMultiset(stored):
		return "it has no key, so its rows are not compared with the source"
	case f != nil && len(f.Keys) > 0:
		return "some of its rows were forgotten, and it has no key to tell them by"
	default:
		return ""
	}
}

// forgottenNote says what of a table was not compared because it was forgotten, which may be nothing.
func forgottenNote(f *stage.Forgotten) string {
	if f == nil || len(f.Keys)+len(f.Columns) == 0 {
		return ""
	}
	return fmt.Sprintf("what was forgotten is left out (keys: %d, columns: %d)", len(f.Keys), len(f.Columns))
}

// addToAudit leaves out of the comparison what the target is not meant to have as the source does.
func addToAudit(a *audit.Audit, c stage.Committed, options stage.Options, forgotten *stage.Forgotten) {
	a.Table(c.Source, c.Snapshot, c.Fields(), func(column string, field record.Field) bool {
		return options.ShowsLatest(forgotten, column, field)
	})
	for _, former := range stage.MigrationsOf(c.Snapshot.Stored()).FormerKeys {
		a.HadKey(c.Source, former.Places, former.Until)
	}
	if stage.IsMultiset(c.Snapshot.Stored()) {
		a.AsMultiset(c.Source)
	}
	if table := c.Snapshot.Stored().Table; forgotten != nil {
		a.Without(c.Source, func(key record.Row) bool { return forgotten.HasKey(&table, key) })
	}
}

func only(tables []stage.Committed, wanted func(record.Name) bool) []stage.Committed {
	return slices.DeleteFunc(tables, func(c stage.Committed) bool { return !wanted(c.Snapshot.Stored().Name) })
}

// verifyIntervals is for tables that are not compared, for a reason.
func verifyIntervals(ctx context.Context, tables []stage.Committed, reason string) ([]Verdict, error) {
	a := audit.New()
	for _, c := range tables {
		a.TableAlone(c.Snapshot)
	}
	verdicts, err := compare(ctx, a, tables)
	for i := range verdicts {
		verdicts[i] = verdicts[i].uncompared(reason)
	}
	return verdicts, errors.Join(err, a.Close())
}

func compare(ctx context.Context, a *audit.Audit, tables []stage.Committed) ([]Verdict, error) {
	verdicts := make([]Verdict, len(tables))
	counts, err := a.Compare(ctx, func(table int, key, problem string) { verdicts[table].add(key, problem) })
	if err != nil {
		return nil, err
	}
	for i, count := range counts {
		verdicts[i].Table, verdicts[i].Rows, verdicts[i].Versions = tables[i].Snapshot.Stored().Name.String(), count.Rows, count.Versions
	}
	return verdicts, nil
}

// withoutSuspended returns a flow less its suspended tables, and a verdict on each of those that is wanted.
func withoutSuspended(
	ctx context.Context, target merge.Target, w plan.Writer, wanted func(record.Name) bool,
) (_ plan.Writer, verdicts []Verdict, err error) {
	if !w.Suspend {
		return w, nil, nil
	}
	gaps, err := stored.Suspensions(ctx, target)
	if err != nil {
		return w, nil, err
	}
	var names []record.Name
	for _, gap := range gaps {
		names = append(names, gap.Table)
	}
	own, err := stored.OwnGaps(ctx, target, w, gaps)
	for _, gap := range own {
		if wanted(gap.Table) {
			verdicts = append(verdicts, Verdict{
				Table: gap.Table.String(), Differences: 1,
				Examples: []Difference{{Key: "all", Problem: "the table is " + gap.Reason}},
			})
		}
	}
	return w.Without(names), verdicts, err
}
