package sqltarget

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

var errPlanEnded = errors.New("the plan has ended")

// plan spools one table's edits, each as a row of all the table's columns.
type plan struct {
	// stored and next are the table before and after the batch. The first is nil for a new table.
	stored, next *entry

	// rewritten says that the table is to have no rows but the plan's.
	rewritten bool

	removed, replaced, inserted run

	// nullRemoved and nullReplaced are the edits that have a NULL in their keys.
	nullRemoved, nullReplaced run

	values   []record.Value
	row      record.Row
	finished bool
	err      error

	// Set as the batch commits.
	table      *Table
	alteration Alteration

	// indexes are statements that follow the first rows.
	indexes []string
}

func newPlan(s *spool, stored, next *entry) *plan {
	return &plan{
		stored: stored, next: next, values: make([]record.Value, len(next.Columns)),
		removed: run{spool: s}, replaced: run{spool: s}, inserted: run{spool: s},
		nullRemoved: run{spool: s}, nullReplaced: run{spool: s},
	}
}

func (p *plan) Insert(v merge.Version) (merge.RowID, error) {
	return merge.RowID{}, p.add(&p.inserted, v)
}

func (p *plan) Replace(_ merge.RowID, v merge.Version) (merge.RowID, error) {
	return merge.RowID{}, p.add(&p.replaced, v)
}

func (p *plan) Remove(_ merge.RowID, v merge.Version) error { return p.add(&p.removed, v) }

// fail makes sure that a plan which has lost an edit cannot be committed.
func (p *plan) fail(err error) error {
	if err != nil {
		p.err = fmt.Errorf("table %s: %w", p.next.Name, err)
	}
	return p.err
}

func (p *plan) add(to *run, v merge.Version) error {
	if p.err != nil {
		return p.err
	}
	rest := v.Row
	for i := range p.values {
		p.values[i], rest = rest.Next()
	}
	switch {
	case slices.ContainsFunc(rest, func(b byte) bool { return b != 0 }):
		return p.fail(errors.New("a row has more values than the table has columns"))
	case p.next.Sequence != nil && v.Start == nil:
		return p.fail(errors.New("a version has no start"))
	case (p.stored == nil || p.rewritten) && to != &p.inserted:
		return p.fail(errors.New("it begins empty, and has no version to replace or remove"))
	}
	p.row = p.row[:0]
	for i, value := range p.values {
		if to == &p.removed && !slices.Contains(p.next.Keys, i) {
			value = nil
		}
		p.row = p.row.Append(value)
	}
	p.row = p.row.Append(v.Start).Append(v.End)
	if slices.ContainsFunc(p.next.Keys, func(key int) bool { return p.values[key] == nil }) {
		p.next.nullKeys = true
		to = p.forNullKeys(to)
	}
	return p.fail(to.add(p.row))
}

func (p *plan) Finish() error {
	if p.err != nil {
		return p.err
	}
	for _, r := range []*run{&p.removed, &p.replaced, &p.inserted, &p.nullRemoved, &p.nullReplaced} {
		if err := p.fail(r.finish()); err != nil {
			return err
		}
	}
	p.finished = true
	p.err = errPlanEnded
	p.row = nil
	p.values = nil
	return nil
}

// apply removes first, since an insert may take the key and start of a removed version.
func (p *plan) apply(ctx context.Context, conn *sql.Conn) error {
	t, d := p.table, p.table.dialect
	for _, step := range []struct {
		run     *run
		columns []Column
		apply   func(context.Context, *sql.Conn, *Table, *Rows) (int64, error)
	}{
		{&p.removed, t.Identity, d.Remove},
		{&p.nullRemoved, t.Identity, removeEach},
		{&p.replaced, t.Columns, d.Replace},
		{&p.nullReplaced, t.Columns, replaceEach},
		{&p.inserted, t.Columns, d.Insert},
	} {
		if step.run.count == 0 {
			continue
		}
		rows := step.run.rows(t, step.columns)
		switch n, err := step.apply(ctx, conn, t, rows); {
		case rows.Err() != nil:
			return rows.Err()
		case err != nil:
			return err
		case n != rows.Count && step.run == &p.inserted:
			return fault.Errorf("it took %d of %d new rows", n, rows.Count).
				Fix("remove the trigger or rule that drops them")
		case n != rows.Count:
			return &missingRows{plan: p, run: step.run, found: n}
		}
	}
	return Exec(ctx, conn, p.indexes...)
}

// missingRows is the error for versions that were to be replaced or removed, and are not there.
type missingRows struct {
	plan    *plan
	run     *run
	found   int64
	example string
}

func (m *missingRows) Error() string {
	message := fmt.Sprintf("the batch changes %d rows that Varve wrote, and only %d are there%s: "+
		"someone else has deleted or changed the rest", m.run.count, m.found, m.example)
	return fault.Text(message, m.Hint())
}

func (*missingRows) Hint() string {
	return "restore them; or, to go on without them, remove the flow's state folder, which is rebuilt from the table"
}

// findExample looks for one of the rows, once the batch has been rolled back. The error is complete without it.
func (m *missingRows) findExample(ctx context.Context, t *Target) {
	const mostLookUps = 10_000
	table := m.plan.stored.layout(t.dialect)
	rows := m.run.rows(m.plan.table, nil)
	_ = t.readingBooks(ctx, func(conn *sql.Conn) error {
		for n := 0; n < mostLookUps && rows.Next(); n++ {
			like := make([]record.Value, len(table.Columns))
			for i, c := range table.Identity {
				like[c.At] = rows.values[m.plan.table.Identity[i].At]
			}
			if found, err := table.find(ctx, conn, record.NewRow(like...), table.Identity...); err != nil {
				return err
			} else if len(found) == 0 {
				m.example = " (not that with " + rows.Key() + ")"
				break
			}
		}
		return nil
	})
}
