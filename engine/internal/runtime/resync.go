package runtime

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/varve-cdc/varve/engine/internal/masking"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/engine/internal/repair"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
	"github.com/varve-cdc/varve/streaming/dataflow"
)

// Resync has a job copy a table of its target again, or all its tables for nil.
func Resync(ctx context.Context, j *plan.Job, table *record.Name, options Options) error {
	_, err := submit(ctx, j, request{Job: resyncJob, Table: table}, options)
	return err
}

// resyncProgress is how far a resync has come with each table.
type resyncProgress struct {
	mu sync.Mutex

	// done is true for a table that has been compared or copied, and false for one that is left for the second pass.
	done map[sourceTable]bool
}

type sourceTable struct {
	source string
	table  record.Name
}

func (p *resyncProgress) note(table sourceTable, done bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.done[table] = p.done[table] || done
}

func (p *resyncProgress) isDone(table sourceTable) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.done[table]
}

func (p *resyncProgress) hasDeferred() bool {
	return slices.Contains(slices.Collect(maps.Values(p.done)), false)
}

// resync is a pass that ends once it has caught up and made its copies. A graph first compares the tables
// that it can beside the log, and makes a second pass for those for whose copies the log has to wait.
func (r *runner) resync(ctx context.Context, req *request) error {
	r.log.Info("copying again, as asked")
	for _, s := range r.stopped {
		s.tryAgain()
	}
	progress := &resyncProgress{done: map[sourceTable]bool{}}
	err := r.follow(ctx, pass{once: true, resync: req, progress: progress})
	if errors.Is(err, repair.ErrNeedsCopy) {
		clear(progress.done)
	}
	if errors.Is(err, repair.ErrNeedsCopy) || err == nil && progress.hasDeferred() {
		err = r.follow(ctx, pass{once: true, resync: req, progress: progress, copies: true})
	}
	if err == nil {
		err = r.refill(ctx, req)
	}
	if err != nil {
		return err
	}
	var failures []error
	for _, failure := range req.failed.Range {
		failures = append(failures, failure.(error))
	}
	return errors.Join(failures...)
}

// resyncs reports whether a request, which may be nil, is to copy a table of the target.
func (req *request) resyncs(table record.Name) bool {
	if req == nil || req.Job != resyncJob || req.Table != nil && *req.Table != table {
		return false
	}
	_, failed := req.failed.Load(table)
	return !failed
}

// giveUp takes a table out of a request, which may be nil.
func (req *request) giveUp(table record.Name, cause error) {
	if req.resyncs(table) {
		req.failed.Store(table, cause)
	}
}

// findReplicas finds what a graph's resync is to put right beside the log. It leaves a table for the second pass
// where some writer can only be given a whole copy of it.
func (in *input) findReplicas(ctx context.Context, g *dataflow.Graph) error {
	if in.pass.resync == nil || in.pass.copies || in.pass.refills != nil || in.job.Pipeline.Sources[in.name].Kind.IsFeed() {
		return nil
	}
	if slices.ContainsFunc(in.tables, masking.HasUncheckedKey) {
		return nil
	}
	all := map[record.Name][]repair.Replica{}
	var others []record.Name
	for _, w := range in.job.Writers {
		var own map[record.Name]repair.Replica
		if w.Stores() && w.Source == in.name && !in.job.IsRecalled(w) {
			var err error
			if own, err = repair.TablesOf(ctx, in.job, w); err != nil {
				return err
			}
		}
		for _, table := range in.tables {
			switch {
			case !in.resyncsFor(w, table.Name) || isRepairableView(g, w):
			case own[table.Name] == nil || table.WholeRows:
				others = append(others, table.Name)
			default:
				all[table.Name] = append(all[table.Name], own[table.Name])
			}
		}
	}
	for _, table := range in.tables {
		for _, s := range in.viewReaders(g, table.Name) {
			all[table.Name] = append(all[table.Name], repair.CopyIn(g.Store, in.job, s, table.Name))
		}
	}
	maps.DeleteFunc(all, func(table record.Name, replicas []repair.Replica) bool {
		return slices.Contains(others, table) || len(replicas) > repair.MostReplicas
	})
	if len(all) == 0 {
		return nil
	}
	for _, table := range in.tables {
		if in.resyncs(table.Name) && all[table.Name] == nil {
			in.pass.progress.note(sourceTable{in.name, table.Name}, false)
		}
	}
	in.replicas = all
	return nil
}

// isRepairableView reports whether a writer's table follows from the copies that the graph keeps of a database's.
func isRepairableView(g *dataflow.Graph, w plan.Writer) bool {
	return w.KeepsRows() && !w.Late && g.CanDrop(w.Stream)
}

// viewReaders returns the streams that read one of the source's tables for the views which the pass resyncs.
func (in *input) viewReaders(g *dataflow.Graph, table record.Name) []plan.Stream {
	return slices.DeleteFunc(slices.Clone(in.job.Streams), func(s plan.Stream) bool {
		isResyncedBehind := func(w plan.Writer) bool {
			return isRepairableView(g, w) && in.pass.resync.resyncs(w.Table) && in.job.IsBefore(s.Name, w.Stream)
		}
		return s.Input.Source != in.name || !s.Input.Selects(table) || !slices.ContainsFunc(in.job.Writers, isResyncedBehind)
	})
}

// resyncsNow reports whether this pass of a resync is the one to compare or copy a table.
func (in *input) resyncsNow(table record.Name) bool {
	if !in.resyncs(table) {
		return false
	}
	if in.pass.copies {
		return !in.pass.progress.isDone(sourceTable{in.name, table})
	}
	return in.replicas == nil || in.replicas[table] != nil
}

// noteResynced notes the tables that a chunk of a resync's first pass puts right.
func (in *input) noteResynced(chunk *record.Chunk) {
	for i := 0; in.replicas != nil && i < len(chunk.Changes); i++ {
		if c := &chunk.Changes[i]; c.Op.BeginsCopy() || c.Op == record.EndResync {
			in.pass.progress.note(sourceTable{in.name, c.Schema.Name}, true)
		}
	}
}

// repairs returns what lets a graph's resync run beside the log, or nil. It is nil too if some reader needs a copy.
func (in *input) repairs(has dataflow.Committed, store *state.Store) *repair.Source {
	needsCopy := func(known dataflow.Known) bool { return known.Resync }
	if len(in.replicas) == 0 || slices.ContainsFunc(slices.Collect(maps.Values(has.Tables)), needsCopy) {
		return nil
	}
	return &repair.Source{Store: store, Replicas: in.replicas}
}
