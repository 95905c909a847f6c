package iceberg

import (
	"context"
	"errors"
	"fmt"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/varve-cdc/varve/internal/fault"

	ice "github.com/apache/iceberg-go"

	"github.com/varve-cdc/varve/merge"
)

// mostPartitions bounds the files, and with them the memory, of one plan.
const mostPartitions = 20_000

var errPlanEnded = errors.New("the plan has ended")

// plan writes one table's edits as new data files, and deletes or rewritten files.
type plan struct {
	// The editor's table has the plan's columns.
	*editor
	ctx  context.Context
	live *inventory
	note string

	// spelling is nil unless some values are stored as strings.
	spelling *spelling

	copyOnWrite bool

	// rewritten says that the table is to have no rows but the plan's.
	rewritten bool

	// explain says why a file of the table is missing. It may be nil.
	explain func(error) error

	// Closed versions never change, so they go to files that no delete will touch.

	// whole is set for a table without partitions.
	whole *seriesPair

	partitioner *partitioner
	partitions  map[string]*seriesPair
	writers     []*rowWriter

	// removals are kept by series.
	removals map[uint64]*removals

	finished bool
	err      error
}

type seriesPair struct{ open, closed *rowWriter }

type removals struct {
	// limit is above the number of every committed row.
	limit uint64

	numbers roaring64.Bitmap
}

func newPlan(ctx context.Context, e *editor, live *inventory) (p *plan, err error) {
	e.budget.addPlan()
	p = &plan{editor: e, ctx: ctx, live: live, spelling: e.table.spelling(), removals: map[uint64]*removals{}}
	if spec := e.table.meta.PartitionSpec(); spec.NumFields() == 0 {
		p.whole = p.startSeries(partition{spec: spec.ID()}, nil)
		return p, nil
	}
	p.partitions = map[string]*seriesPair{}
	p.partitioner, err = newPartitioner(e.table)
	return p, err
}

func (p *plan) startSeries(part partition, key []byte) *seriesPair {
	start := func(kind string, number uint64) *rowWriter {
		w := p.newWriter(ice.EntryContentData, p.table.schema, part)
		if part.spec != 0 || key != nil {
			number = fileID(fmt.Sprint(kind, " ", part.spec, " ", string(key)))
		}
		if !p.table.share.Whole() {
			number = fileID(fmt.Sprint(number, " ", p.table.share))
		}
		w.next = merge.RowID{File: number, Offset: p.live.nextNumber(number)}
		w.name = func(first merge.RowID) string {
			return p.table.newLocation(kind, "parquet", first.File, first.Offset)
		}
		p.writers = append(p.writers, w)
		return w
	}
	return &seriesPair{open: start(kindOpen, 1), closed: start(kindClosed, 2)}
}

func (s *seriesPair) of(v merge.Version) *rowWriter {
	if v.End != nil {
		return s.closed
	}
	return s.open
}

// fail makes sure that a plan which has lost an edit cannot be committed.
func (p *plan) fail(err error) error {
	p.err = fmt.Errorf("table %s: %w", p.table.stored.Name, err)
	return p.err
}

func (p *plan) Insert(v merge.Version) (id merge.RowID, err error) {
	if p.spelling != nil {
		v = p.spelling.write(v)
	}
	switch {
	case p.err != nil:
		return id, p.err
	case p.whole != nil:
		id, err = p.whole.of(v).add(v)
	default:
		id, err = p.insertInPartition(v)
	}
	if err != nil {
		return merge.RowID{}, p.fail(err)
	}
	return id, nil
}

func (p *plan) insertInPartition(v merge.Version) (merge.RowID, error) {
	key, err := p.partitioner.place(v)
	if err != nil {
		return merge.RowID{}, err
	}
	pair := p.partitions[string(key)]
	if pair == nil {
		if len(p.partitions) == mostPartitions {
			return merge.RowID{}, fault.Errorf("one batch writes to more than %d partitions", mostPartitions).
				Fix("make `partition_by` coarser, as with month(…) or bucket(…)")
		}
		pair = p.startSeries(p.partitioner.last(), key)
		p.partitions[string(key)] = pair
	}
	return p.budget.waiting.add(pair.of(v), v)
}

func (p *plan) Replace(id merge.RowID, v merge.Version) (merge.RowID, error) {
	if err := p.Remove(id, v); err != nil {
		return merge.RowID{}, err
	}
	return p.Insert(v)
}

const rebuildState = "remove the state folder, and it is rebuilt from the table"

func (p *plan) Remove(id merge.RowID, _ merge.Version) error {
	if p.err != nil {
		return p.err
	}
	series := p.removals[id.File]
	if series == nil {
		series = &removals{limit: p.live.nextNumber(id.File)}
		p.removals[id.File] = series
	}
	if id.Offset >= series.limit {
		return p.fail(fault.Errorf("no committed file has the row %x:%d", id.File, id.Offset).
			Fix(rebuildState))
	}
	if !series.numbers.CheckedAdd(id.Offset) {
		return p.fail(fmt.Errorf("the row %x:%d was removed twice", id.File, id.Offset))
	}
	return nil
}

func (p *plan) Finish() error {
	if p.err != nil {
		return p.err
	}
	p.budget.waiting.release(p.writers)
	for _, w := range p.writers {
		files, err := w.finish()
		if err != nil {
			return p.fail(err)
		}
		p.data = append(p.data, files...)
	}
	rows, err := p.locate()
	switch {
	case err != nil:
	case p.rewritten:
		p.removeAll()
	case p.copyOnWrite:
		err = p.rewriteWithout(rows)
	default:
		err = p.hide(p.ctx, p.live, rows)
	}
	if err != nil && p.explain != nil {
		err = p.explain(err)
	}
	if err != nil {
		return p.fail(err)
	}
	p.finished = true
	p.err = errPlanEnded
	p.removals = nil
	p.whole = nil
	p.partitions = nil
	p.writers = nil
	return nil
}

// locate finds the files and positions of the rows to remove.
func (p *plan) locate() (deletions, error) {
	rows := deletions{}
	for id, series := range p.removals {
		missing := series.numbers.GetCardinality()
		wanted := series.numbers.Iterator()
		for _, f := range p.live.series(id) {
			wanted.AdvanceIfNeeded(f.first)
			if !wanted.HasNext() || wanted.PeekNext() > f.last {
				continue
			}
			numbers, err := p.numbers.of(p.table.store, f)
			if err != nil {
				return nil, err
			}
			rows[f] = positionsOf(f, numbers, &series.numbers)
			missing -= rows[f].GetCardinality()
		}
		if missing > 0 {
			return nil, fault.Errorf("no committed file has %d of the rows of the series %x that are to be removed",
				missing, id).
				Fix(rebuildState)
		}
	}
	return rows, nil
}

func (p *plan) rewriteWithout(rows deletions) error {
	for _, f := range rows.files() {
		deleted, err := p.table.readDeletes(p.ctx, p.live.deletes, []*liveFile{f})
		if err != nil {
			return err
		}
		deleted.of(f).Or(rows[f])
		if _, err := p.rewrite(p.ctx, []*liveFile{f}, deleted); err != nil {
			return err
		}
	}
	return p.dropDangling(p.live)
}

// stop ends the plan's goroutines.
func (p *plan) stop() {
	for _, w := range p.writers {
		w.stop()
	}
	if p.err == nil {
		p.err = errPlanEnded
	}
}
