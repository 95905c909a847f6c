package erase

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/varve-cdc/varve/autocdc/stage"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
	"github.com/varve-cdc/varve/streaming/dataflow"
)

// Count counts those of a job's own tables, and of the tables that it copies for as-of joins.
type Count struct{ Own, joined int }

func (c Count) String() string { return fmt.Sprint(c.Own, c.joined) }

// Exceeds reports whether a count has erasures that another lacks.
func (c Count) Exceeds(other Count) bool {
	return c.Own > other.Own || c.joined > other.joined
}

// ParseCount reads what String writes. A folder that has met no erasure has no text.
func ParseCount(text string) (c Count) {
	_, _ = fmt.Sscan(text, &c.Own, &c.joined)
	return c
}

// ErasedTables returns the table of each of a writer's erasures, in order. It leaves out the records that allow
// something again.
func ErasedTables(ctx context.Context, target merge.Target, w plan.Writer) (tables []record.Name, _ error) {
	all, err := readErasures(ctx, target, w)
	for _, e := range all {
		if e.action == actionForget {
			tables = append(tables, e.table)
		}
	}
	return tables, err
}

// CountOf reads the records of a job's writers, and of those whose tables it looks into.
func CountOf(ctx context.Context, j *plan.Job) (count Count, err error) {
	if count.Own, err = countErasuresOf(ctx, j); err != nil {
		return count, err
	}
	count.joined, err = CountJoined(ctx, j)
	return count, err
}

// CountJoined counts those of the jobs whose tables a job looks into.
func CountJoined(ctx context.Context, j *plan.Job) (count int, _ error) {
	for _, other := range j.Plan.Jobs {
		if j.LooksInto(other) {
			own, err := countErasuresOf(ctx, other)
			if err != nil {
				return 0, err
			}
			count += own
		}
	}
	return count, nil
}

func countErasuresOf(ctx context.Context, j *plan.Job) (count int, _ error) {
	err := eachTableWriter(j, func(w plan.Writer, target merge.Target) error {
		tables, err := ErasedTables(ctx, target, w)
		count += len(tables)
		return err
	})
	return count, err
}

// eachTableWriter calls do with each of a job's writers that keeps tables, and with its target.
func eachTableWriter(j *plan.Job, do func(plan.Writer, merge.Target) error) (err error) {
	targets := map[string]merge.Target{}
	defer func() {
		for _, target := range targets {
			err = cmp.Or(err, target.Close())
		}
	}()
	for _, w := range j.TableWriters() {
		if targets[w.Target] == nil {
			target, err := j.OpenTarget(w)
			if err != nil {
				return err
			}
			targets[w.Target] = target
		}
		if err := do(w, targets[w.Target]); err != nil {
			return err
		}
	}
	return nil
}

// KeepOut has an output, and the steps in front of it, keep out what its writer has forgotten.
func KeepOut(o *dataflow.Output, j *plan.Job, w plan.Writer, forgotten Tables, log *slog.Logger) {
	if len(forgotten) == 0 {
		return
	}
	respelled := DoubtRecords(j, w, forgotten)
	o.Filter = (&filter{respelled: respelled, writer: w, forgotten: forgotten, log: log}).apply
	if f := forgotten[w.Table]; f != nil && w.Stream != "" {
		o.Erased = erasedFrom(w, f)
	}
}

// FindRemnants returns the steps that would have to keep what some requests are to forget. The store is the job's
// graph's.
func FindRemnants(
	ctx context.Context, j *plan.Job, store *state.Store, wanted []*Request,
) (remnants []dataflow.Remnant, _ error) {
	forgotten := map[string]*stage.Forgotten{}
	err := eachTableWriter(j, func(w plan.Writer, target merge.Target) error {
		tables, err := Forgotten(ctx, target, w)
		forgotten[w.Name] = tables[w.Table]
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, f := range wanted {
		forgotten[f.Flow] = f.addTo(forgotten[f.Flow])
	}
	g := j.Graph()
	g.Store = store
	for i, w := range j.Writers {
		if f := forgotten[w.Name]; f != nil && w.Stream != "" {
			g.Outputs[i].Erased = erasedFrom(w, f)
		}
	}
	for _, f := range wanted {
		found, err := g.Remnants(f.Flow, f.keyTexts(), f.Column)
		if err != nil {
			return nil, err
		}
		for _, r := range found {
			if !slices.Contains(remnants, r) {
				remnants = append(remnants, r)
			}
		}
	}
	return remnants, nil
}

// addTo returns what a table will have forgotten after a request. What it has so far may be nil.
func (f *Request) addTo(so *stage.Forgotten) *stage.Forgotten {
	next := *cmp.Or(so, &stage.Forgotten{Table: f.Table})
	e := f.entry()
	if e.column != "" {
		next.Columns = append(slices.Clip(next.Columns), e.column)
		return &next
	}
	keys := map[string]bool{e.digest: true}
	maps.Copy(keys, next.Keys)
	next.Keys = keys
	next.Spent = maps.Clone(next.Spent)
	delete(next.Spent, e.digest)
	next.KeyColumns = nil
	for _, part := range f.Key {
		next.KeyColumns = append(next.KeyColumns, part.Column)
	}
	return &next
}
