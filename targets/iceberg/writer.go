package iceberg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/monitor"
	"github.com/varve-cdc/varve/internal/share"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/internal/tabledef"
)

// fencingTries bounds how often Acquire loses a table to a commit that was on its way.
const fencingTries = 5

// writer is a flow's hold on the warehouse, for one epoch.
type writer struct {
	target *target

	// flow is the flow's name in the progress table.
	flow string

	// owner is the flow's name in the other tables.
	owner string

	share       share.Share
	epoch       int64
	progress    *merge.Progress
	found       []merge.Snapshot
	maintenance *maintenance

	// fencing says that some tables may have the writer's epoch already.
	fencing bool

	// err is why no batch can begin.
	err error

	// rolledBack is a reason why no batch can begin, though the writer may still retire its flow.
	rolledBack error

	// mutex is held by an open batch, or by maintenance while it commits. It guards tables and live.
	mutex fifoMutex

	// tables are as last committed.
	tables map[record.Name]*tableState

	// live has the files of the tables that have had a plan.
	live map[record.Name]*inventory
}

func (t *target) Acquire(ctx context.Context, flow string) (merge.Writer, error) {
	if !tabledef.IsName(flow) {
		return nil, fmt.Errorf("the flow name %q is empty or not UTF-8", flow)
	}
	if earlier, ok := t.maintenances.get(flow); ok {
		earlier.stop()
	}
	w := &writer{
		target: t, flow: flow, mutex: make(fifoMutex, 1), tables: map[record.Name]*tableState{},
		live: map[record.Name]*inventory{},
	}
	w.owner, w.share = share.Parse(flow)
	w.maintenance = newMaintenance(w)
	// The progress goes first. That stops an earlier writer, which could otherwise
	// outrun the fencing of many tables for ever.
	err := w.raiseEpoch(ctx)
	if err != nil {
		return nil, classify(err)
	}
	for range fencingTries {
		err = w.fenceTables(ctx)
		if _, stale := staleTable(err); !stale {
			break
		}
	}
	if err != nil {
		return nil, classify(err)
	}
	if !t.manualMaintenance {
		w.maintenance.start(monitor.Carry(ctx, t.life))
		t.maintenances.set(flow, w.maintenance)
	}
	return w, nil
}

// classify marks the failures of a commit that a new start resolves.
func classify(err error) error {
	_, stale := staleTable(err)
	if stale || errors.As(err, new(unknownOutcome)) && !isFull(err) && !isUnwritable(err) {
		return fault.Transient(err)
	}
	return err
}

func (w *writer) raiseEpoch(ctx context.Context) error {
	t := w.target
	if err := t.catalog.create(ctx); err != nil {
		return err
	}
	if err := t.createLedgers(ctx); err != nil {
		return err
	}
	return t.publishWithBookkeeping(ctx, nil, func(files *fileSet) ([]*change, error) { return w.stageEpoch(ctx, files) })
}

// findTables loads the flow's tables, blank ones too, in order of name.
func (w *writer) findTables(ctx context.Context) ([]*tableState, error) {
	candidates, err := w.target.ownTables(ctx, func(flow string) bool { return flow == w.owner })
	if err != nil {
		return nil, err
	}
	owned := slices.DeleteFunc(candidates, func(table surveyed) bool { return table.meta.Properties()[propFlow] != w.owner })
	return inParallel(owned, func(table surveyed) (*tableState, error) {
		return newTableState(w.target.store, table.name, table.location, table.meta)
	})
}

// stageEpoch takes the next epoch. It also creates the table of gaps, so that
// queries can name it before there are any, or moves it where that is its fence.
func (w *writer) stageEpoch(ctx context.Context, files *fileSet) ([]*change, error) {
	t := w.target
	progress, err := t.readBookkeeping(ctx, progressTable())
	if err != nil {
		return nil, err
	}
	updates, err := t.startRegister(ctx, progress)
	if err != nil {
		return nil, err
	}
	r := progress.flow(w.flow)
	r.Epoch = max(r.Epoch, w.epoch) + 1
	w.epoch = r.Epoch
	w.progress = r.Committed()
	next, err := t.stageLedger(ctx, files, progress, progress.upsert(r.Row()), updates...)
	if err != nil {
		return nil, err
	}
	gaps, err := t.readBookkeeping(ctx, gapsTable())
	if err != nil || gaps.state != nil && t.catalog.traits().atomic {
		return []*change{next}, err
	}
	sameGaps, err := t.stageLedger(ctx, files, gaps, gaps.rows)
	return []*change{next, sameGaps}, err
}

// fenceTables gives each table an empty snapshot with the writer's epoch, which
// also records a revision that an outside change has brought.
func (w *writer) fenceTables(ctx context.Context) error {
	t := w.target
	progress, err := w.readProgress(ctx)
	if err != nil {
		return err
	}
	if r, err := w.retirementIn(progress); err != nil {
		return err
	} else if r != nil {
		if err := w.finishRetirement(ctx, *r); err != nil {
			return err
		}
	}
	tables, err := w.findTables(ctx)
	if err != nil {
		return err
	}
	if err := each(tables, w.checkShares); err != nil {
		return err
	} else if !w.share.Whole() {
		if err := each(tables, (*tableState).checkNotRolledBack); err != nil {
			return err
		}
		return w.joinTables(ctx, tables)
	}
	if highest := highestEpoch(tables); highest > w.epoch || highest == w.epoch && !w.fencing {
		// That is a successor's work, or else the progress table was dropped or rolled back.
		if _, err := w.readProgress(ctx); err != nil {
			return err
		}
		w.epoch = highest
		return cmp.Or(w.raiseEpoch(ctx), error(&refusal{stale: progress.def.Name}))
	}
	w.fencing = true
	w.found = nil
	w.rolledBack = nil
	tables = w.setRolledBackAside(tables)
	files := t.newFileSet()
	changes, err := inParallel(tables, func(s *tableState) (*change, error) {
		return s.stage(files, edit{properties: w.claim()})
	})
	if err == nil {
		err = files.sync()
	}
	if err != nil {
		files.discard()
		return err
	}
	if err := t.swapTables(ctx, changes); err != nil {
		return err
	}
	for _, c := range changes {
		if !c.next.blank() {
			w.advance(c.next, nil)
			w.found = append(w.found, c.next)
		}
	}
	return nil
}

func highestEpoch(tables []*tableState) (epoch int64) {
	for _, s := range tables {
		epoch = max(epoch, s.epoch)
	}
	return epoch
}

// advance follows a commit to a table. Live may be nil.
func (w *writer) advance(state *tableState, live *inventory) {
	state = w.own(state)
	w.tables[state.stored.Name], w.live[state.stored.Name] = state, live
	w.maintenance.note(state.stored.Name, tableFiles{state, live})
}

// readProgress fails unless the writer is still the flow's.
func (w *writer) readProgress(ctx context.Context) (*bookkeepingTable, error) {
	progress, err := w.target.readBookkeeping(ctx, progressTable())
	if err != nil {
		return nil, err
	}
	switch epoch := progress.flow(w.flow).Epoch; {
	case epoch > w.epoch:
		return nil, w.fenced()
	case epoch < w.epoch:
		return nil, fault.Transient(fmt.Errorf("table %s was dropped or rolled back", progress.def.Name))
	}
	return progress, nil
}

// readBookkeeping returns gaps that no later Acquire has moved yet.
func (w *writer) readBookkeeping(ctx context.Context) (gaps, progress *bookkeepingTable, err error) {
	if gaps, err = w.target.readBookkeeping(ctx, gapsTable()); err == nil {
		progress, err = w.readProgress(ctx)
	}
	return gaps, progress, err
}

func (w *writer) fenced() error { return tabledef.Fenced(w.flow) }

func (w *writer) Progress() *merge.Progress { return w.progress }

func (w *writer) Tables() []merge.Snapshot { return slices.Clone(w.found) }

func (w *writer) Begin(ctx context.Context, id string) (merge.Batch, error) {
	if err := cmp.Or(w.err, w.rolledBack); err != nil {
		return nil, err
	}
	if id == "" {
		return nil, errors.New("a batch needs an id")
	}
	if err := w.mutex.lock(ctx); err != nil {
		return nil, err
	}
	w.err = errors.New("the writer's last batch has not ended")
	t := w.target
	return &batch{
		writer: w, id: id, files: t.newFileSet(), budget: newBudget(t.sizes), plans: map[record.Name]*plan{},
	}, nil
}

// liveFiles reads a table's manifests once; later commits keep the result up to date.
func (w *writer) liveFiles(state *tableState) (*inventory, error) {
	if live := w.live[state.stored.Name]; live != nil {
		return live, nil
	}
	return state.readInventory(nil)
}
