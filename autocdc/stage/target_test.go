package stage

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// fakeTarget is a target in memory that refuses whatever merge.Plan does not allow.
type fakeTarget struct {
	tables   map[record.Name]*fakeTable
	progress *merge.Progress
	lastID   uint64

	edits, scans int

	// crashAfter, unless negative, fails the next commit after so many of its steps:
	// one for each table, and then one for the progress.
	crashAfter int
}

var errCrash = errors.New("crash")

type fakeTable struct {
	target *fakeTarget
	stored merge.Stored
	rows   map[merge.RowID]merge.Version
}

func (t *fakeTable) Stored() merge.Stored { return t.stored }

func (t *fakeTable) Scan(_ context.Context, filter merge.Filter, yield func(merge.RowID, merge.Version) error) error {
	t.target.scans++
	for id, v := range t.rows {
		if !filter.Current || v.End == nil {
			if err := yield(id, v); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *fakeTarget) newID() merge.RowID {
	f.lastID++
	return merge.RowID{File: f.lastID, Offset: f.lastID * 7}
}

// compact moves every row, as another engine would.
func (f *fakeTarget) compact() {
	for _, t := range f.tables {
		moved := map[merge.RowID]merge.Version{}
		for _, v := range t.rows {
			moved[f.newID()] = v
		}
		t.rows = moved
		t.stored.Revision = fmt.Sprint("outside-", f.newID())
	}
}

func (f *fakeTarget) Progress() *merge.Progress { return f.progress }

func (f *fakeTarget) Tables() (tables []merge.Snapshot) {
	for _, t := range f.tables {
		tables = append(tables, t)
	}
	return tables
}

func (f *fakeTarget) open(_ context.Context, name record.Name) (merge.Snapshot, error) {
	return f.tables[name], nil
}

func (f *fakeTarget) Begin(_ context.Context, id string) (merge.Batch, error) {
	return &fakeBatch{target: f, id: id}, nil
}

func (*fakeTarget) Retire(context.Context, string) ([]record.Name, error) {
	return nil, errors.ErrUnsupported
}

type fakeBatch struct {
	target *fakeTarget
	id     string
	plans  []*fakePlan
}

func (b *fakeBatch) Plan(_ context.Context, table merge.Table, note string) (merge.Plan, error) {
	p := &fakePlan{next: &fakeTable{
		target: b.target, stored: merge.Stored{Table: table, Note: note, Revision: b.id},
		rows: map[merge.RowID]merge.Version{},
	}}
	if old := b.target.tables[table.Name]; old != nil && !table.Rewritten {
		p.next.rows, p.untouched = maps.Clone(old.rows), maps.Clone(old.rows)
	}
	b.plans = append(b.plans, p)
	return p, nil
}

func (b *fakeBatch) Commit(_ context.Context, progress merge.Progress, _ []record.Gap) error {
	crashAfter := b.target.crashAfter
	b.target.crashAfter = -1
	for i, p := range b.plans {
		if !p.finished {
			return errors.New("a plan was not finished")
		}
		if i == crashAfter {
			return errCrash
		}
		p.next.stored.Checkpoint = progress.Checkpoint
		b.target.tables[p.next.stored.Name] = p.next
	}
	if crashAfter == len(b.plans) {
		return errCrash
	}
	b.target.progress = &progress
	if crashAfter >= 0 {
		return errCrash // the reply was lost
	}
	return nil
}

func (*fakeBatch) Abort() {}

type fakePlan struct {
	next      *fakeTable
	untouched map[merge.RowID]merge.Version
	finished  bool
}

func (p *fakePlan) Insert(v merge.Version) (merge.RowID, error) {
	p.next.target.edits++
	id := p.next.target.newID()
	p.next.rows[id] = merge.Version{Row: slices.Clone(v.Row), Start: slices.Clone(v.Start), End: slices.Clone(v.End)}
	return id, nil
}

func (p *fakePlan) Replace(id merge.RowID, v merge.Version) (merge.RowID, error) {
	if err := p.Remove(id, v); err != nil {
		return id, err
	}
	p.next.target.edits--
	return p.Insert(v)
}

func (p *fakePlan) Remove(id merge.RowID, v merge.Version) error {
	p.next.target.edits++
	old, ok := p.untouched[id]
	if !ok {
		return fmt.Errorf("row %v is not there, or was edited twice", id)
	}
	if !old.Start.Equal(v.Start) ||
		slices.ContainsFunc(p.next.stored.Keys, func(i int) bool { return !old.Row.At(i).Equal(v.Row.At(i)) }) {
		return fmt.Errorf("row %v has another key or start", id)
	}
	delete(p.untouched, id)
	delete(p.next.rows, id)
	return nil
}

func (p *fakePlan) Finish() error {
	p.finished = true
	return nil
}
