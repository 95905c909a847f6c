package iceberg

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"sync"
	"unicode/utf8"

	ice "github.com/apache/iceberg-go"

	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/internal/tabledef"
)

var errBatchEnded = errors.New("the batch has ended")

type batch struct {
	writer *writer
	id     string
	files  *fileSet
	budget *budget

	mu    sync.Mutex
	plans map[record.Name]*plan

	// order has the tables in the order in which their plans were started.
	order []record.Name

	ended bool
}

func (b *batch) Plan(ctx context.Context, def merge.Table, note string) (merge.Plan, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	p, err := b.startPlan(ctx, def, note)
	if err != nil {
		return nil, b.writer.explainMissing(ctx, fmt.Errorf("table %s: %w", def.Name, err))
	}
	b.plans[def.Name], b.order = p, append(b.order, def.Name)
	return p, nil
}

func (b *batch) startPlan(ctx context.Context, def merge.Table, note string) (*plan, error) {
	switch {
	case b.ended:
		return nil, errBatchEnded
	case b.plans[def.Name] != nil:
		return nil, errors.New("the batch has a plan for it already")
	case !utf8.ValidString(note):
		return nil, errors.New("its note is not UTF-8")
	}
	if err := tabledef.Check(def); err != nil {
		return nil, err
	}
	base, err := b.base(ctx, def)
	if err != nil {
		return nil, err
	}
	t := b.writer.target
	if base, err = t.arrange(base); err != nil {
		return nil, err
	}
	base = b.writer.own(base)
	live, err := b.writer.liveFiles(base)
	if err != nil {
		return nil, err
	}
	p, err := newPlan(ctx, t.newEditor(base, b.files, b.budget), live)
	layout, _ := t.layoutFor(def.Name)
	p.note = note
	p.rewritten = def.Rewritten
	p.copyOnWrite = layout.CopyOnWrite
	p.explain = func(err error) error { return b.writer.explainMissing(ctx, err) }
	return p, err
}

// base returns the table that a plan builds on.
func (b *batch) base(ctx context.Context, def merge.Table) (*tableState, error) {
	if !b.writer.share.Whole() {
		return b.writer.sharedBase(ctx, def)
	}
	layout, _ := b.writer.target.layoutFor(def.Name)
	state := b.writer.tables[def.Name]
	define := (*tableState).evolve
	var err error
	if state == nil {
		state, err = b.writer.newTable(ctx, b.files, def)
		if err != nil || !hasNanos(def) {
			return state, err
		}
		define = (*tableState).redefine
	}
	// The format comes first, because it decides the types of new columns.
	if state, err = state.upgrade(layout.FormatVersion); err != nil {
		return nil, err
	}
	return define(state, def, b.writer.target.formFor(def.Name))
}

// explainMissing sorts out a missing file of a table. It has expired if others
// have moved the table on since the writer last saw it.
func (w *writer) explainMissing(ctx context.Context, err error) error {
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for name, state := range w.tables {
		now, findErr := w.target.catalog.find(ctx, name)
		if findErr != nil {
			break
		}
		if now.location != state.stored.Location {
			return w.resolve(ctx, "", &refusal{stale: name})
		}
	}
	return err
}

func (b *batch) Abort() {
	if b.end() {
		b.files.discard()
		b.writer.err = nil
		b.writer.mutex.unlock()
	}
}

// end stops the plans, and reports whether the batch was still open.
func (b *batch) end() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ended {
		return false
	}
	b.ended = true
	for _, p := range b.plans {
		p.stop()
	}
	return true
}

func (b *batch) Commit(ctx context.Context, progress merge.Progress, gaps []record.Gap) error {
	if !b.end() {
		return errBatchEnded
	}
	w := b.writer
	defer w.mutex.unlock()
	tables, err := b.commit(ctx, progress, gaps)
	w.err = w.resolve(ctx, b.id, err)
	if w.err != nil {
		w.maintenance.cancel()
		return w.err
	}
	for _, c := range tables {
		w.advance(c.next, b.plans[c.name].live)
	}
	w.maintenance.note(progressTable().Name, tableFiles{})
	if len(gaps) > 0 {
		w.maintenance.note(gapsTable().Name, tableFiles{})
	}
	w.maintenance.wake()
	return nil
}

// commit returns the changes that the writer has yet to follow.
func (b *batch) commit(ctx context.Context, progress merge.Progress, gaps []record.Gap) ([]*change, error) {
	w := b.writer
	if err := b.check(progress.Checkpoint); err != nil {
		b.files.discard()
		return nil, err
	}
	if !w.share.Whole() {
		return nil, b.commitShare(ctx, progress, gaps)
	}
	switch tables, err := b.stageTables(progress.Checkpoint); {
	case err != nil:
		b.files.discard()
		return nil, w.explainMissing(ctx, err)
	case w.target.catalog.traits().atomic:
		return tables, b.commitTogether(ctx, tables, progress, gaps)
	default:
		return tables, b.commitInOrder(ctx, tables, progress, gaps)
	}
}

// check refuses a batch that has lost an edit, or whose checkpoint would not read back.
func (b *batch) check(at record.Checkpoint) error {
	if !utf8.ValidString(at.Resume) {
		return errors.New("the checkpoint's resume text is not UTF-8")
	}
	return each(b.order, func(name record.Name) error {
		switch p := b.plans[name]; {
		case p.finished:
			return nil
		case errors.Is(p.err, errPlanEnded):
			return fmt.Errorf("table %s: its plan was not finished", name)
		default:
			return p.err
		}
	})
}

func (b *batch) commitTogether(
	ctx context.Context, tables []*change, progress merge.Progress, gaps []record.Gap,
) error {
	err := b.writer.target.publishWithBookkeeping(ctx, tables, func(files *fileSet) ([]*change, error) {
		first, err := b.stageGaps(ctx, files, gaps)
		if err != nil {
			return nil, err
		}
		last, err := b.stageProgress(ctx, files, progress)
		return append(first, last...), err
	})
	if err != nil && !errors.As(err, new(unknownOutcome)) {
		b.files.discard()
	}
	return err
}

func (b *batch) commitInOrder(
	ctx context.Context, tables []*change, progress merge.Progress, gaps []record.Gap,
) (err error) {
	w, t := b.writer, b.writer.target
	if len(gaps) > 0 {
		err = t.publishWithBookkeeping(ctx, nil, func(files *fileSet) ([]*change, error) {
			return b.stageGaps(ctx, files, gaps)
		})
	} else if slices.ContainsFunc(tables, func(c *change) bool { return w.tables[c.name] == nil }) {
		_, err = w.readProgress(ctx)
	}
	if err != nil {
		b.files.discard()
		return err
	}
	first := min(1, len(tables))
	if err := t.swap(ctx, tables[:first]...); err != nil {
		return err
	}
	if err := t.swapTables(ctx, tables[first:]); err != nil {
		return err
	}
	return t.publishWithBookkeeping(ctx, nil, func(files *fileSet) ([]*change, error) {
		return b.stageProgress(ctx, files, progress)
	})
}

// resolve looks at the progress table after a conflict or an unknown outcome.
func (w *writer) resolve(ctx context.Context, batch string, err error) error {
	if _, stale := staleTable(err); !stale && !errors.As(err, new(unknownOutcome)) {
		return err
	}
	if progress, readErr := w.target.readBookkeeping(ctx, progressTable()); readErr == nil {
		switch r := progress.flow(w.flow); {
		case r.Epoch > w.epoch:
			return w.fenced()
		case errors.As(err, new(unknownOutcome)) && r.Batch == batch:
			return nil
		}
	}
	return classify(err)
}

// stageTables writes and syncs the next version of each table that has a plan.
func (b *batch) stageTables(at record.Checkpoint) ([]*change, error) {
	tables, err := inParallel(b.order, func(name record.Name) (*change, error) {
		s, err := b.stagePlan(b.plans[name], at)
		if err != nil {
			return nil, fmt.Errorf("table %s: %w", name, err)
		}
		return s, nil
	})
	if err != nil {
		return nil, err
	}
	return tables, b.files.sync()
}

// stagePlan leaves the plan with the files that its table will have.
func (b *batch) stagePlan(p *plan, at record.Checkpoint) (next *change, err error) {
	p.properties = checkpointProperties(at)
	maps.Copy(p.properties, ice.Properties{
		propFlow:     b.writer.flow,
		propEpoch:    strconv.FormatInt(b.writer.epoch, 10),
		propBatch:    b.id,
		propRevision: b.id,
		propNote:     p.note,
	})
	next, p.live, err = p.commitOn(p.live)
	return next, err
}

func checkpointProperties(at record.Checkpoint) ice.Properties {
	return ice.Properties{
		propPosition: strconv.FormatUint(uint64(at.Position), 10),
		propStamp:    strconv.FormatInt(int64(at.Stamp), 10),
		propResume:   at.Resume,
	}
}

func (b *batch) stageProgress(ctx context.Context, files *fileSet, progress merge.Progress) ([]*change, error) {
	w := b.writer
	l, err := w.readProgress(ctx)
	if err != nil {
		return nil, err
	}
	created := slices.DeleteFunc(slices.Clone(b.order), func(name record.Name) bool { return w.tables[name] != nil })
	updates, err := entering(l, w.owner, created...)
	if err != nil {
		return nil, err
	}
	progress.Flow = w.flow
	next, err := w.target.stageLedger(ctx, files, l,
		l.upsert(tabledef.FlowRecord{Progress: progress, Epoch: w.epoch, Batch: b.id}.Row()), updates...)
	return []*change{next}, err
}

func (b *batch) stageGaps(ctx context.Context, files *fileSet, gaps []record.Gap) ([]*change, error) {
	if len(gaps) == 0 {
		return nil, nil
	}
	l, _, err := b.writer.readBookkeeping(ctx)
	if err != nil {
		return nil, err
	}
	var rows []record.Row
	for _, gap := range gaps {
		shortens := func(stored record.Row) bool { return tabledef.Shortens(gap, tabledef.GapOf(stored)) }
		if b.writer.share.Whole() || !slices.ContainsFunc(l.rows, shortens) {
			rows = append(rows, tabledef.GapRow(gap))
		}
	}
	next, err := b.writer.target.stageLedger(ctx, files, l, l.upsert(rows...))
	return []*change{next}, err
}
