package dataflow

import (
	"errors"
	"slices"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/op"
)

// A join puts a prefix on a column of its right side for as long as the left has one of that name.
// So a column that comes or goes on the left renames one on the right. This file keeps the two
// from being mixed up, and one that a table leaves out from coming in under its other name.

// prefixChange is a column of a join's right side that gains or loses the prefix.
type prefixChange struct {
	join    *node
	was, is string
}

// prefixChanges returns what a reader's next shape would do to the joins behind it.
func (p *plan) prefixChanges(n *node, next *op.Shape) (changes []prefixChange) {
	if n.shape == nil {
		return nil
	}
	for _, join := range p.nodes {
		if !join.pairs() || !join.inputs[0].reads(n) {
			continue
		}
		t, had := p.trace(), n.shape
		before := t.columns(join.inputs[0])
		n.shape = next
		after := t.columns(join.inputs[0])
		n.shape = had
		for _, name := range slices.Concat(before, after) {
			if name == "" || t.has(join.inputs[1], name) != present {
				continue
			}
			prefixed := join.join().Prefix + name
			if !among(before, name) {
				changes = append(changes, prefixChange{join, name, prefixed})
			} else if !among(after, name) {
				changes = append(changes, prefixChange{join, prefixed, name})
			}
		}
	}
	return changes
}

// checkExcluded refuses a change that would let a column into a table which leaves it out.
// The test isNew says whether an output lacks a column.
func (t *tracer) checkExcluded(c prefixChange, isNew func(outputColumn) bool) error {
	for _, was := range t.outputColumns(c.join, c.was) {
		for _, is := range t.outputColumns(c.join, c.is) {
			if o := was.output; is.output == o && o.Omits != nil && o.Omits(was.column) && !o.Omits(is.column) && isNew(is) {
				return fault.Usage("%s leaves out the column %q, and %s may now give it as %q; none of its values is stored",
					o.Into, was.column, c.join, is.column).
					Fix("leave out %s too; or, to store it, stop leaving out %s", is.column, was.column)
			}
		}
	}
	return nil
}

// checkExcludedCopies is checkExcluded for a join that begins with copies. Only its tables show what its columns
// were called.
func (t *tracer) checkExcludedCopies(join *node) error {
	isNew := func(c outputColumn) bool { return c.output.Stored != nil && !among(c.output.Stored, c.column) }
	for _, name := range t.columns(join.inputs[1]) {
		if name == "" || t.lineage[join.number].merges(name) {
			continue
		}
		change := prefixChange{join, join.join().Prefix + name, name}
		if t.has(join.inputs[0], name) == present {
			change.was, change.is = change.is, change.was
		}
		if err := t.checkExcluded(change, isNew); err != nil {
			return err
		}
	}
	return nil
}

// retypedSteps returns the steps with state that are computed from a column to which a reader's next shape gives
// another type. It is for a database, which copies the table after that, and for steps that can give all their
// rows back.
func (in *intake) retypedSteps(n *node, next *op.Shape) (retyped []*node) {
	if n.shape == nil || n.work.(*reader).kind != Log {
		return nil
	}
	changes := func(column record.Column) bool {
		at := record.ColumnIndex(n.shape.Columns, column.Name)
		return at >= 0 && op.Family(n.shape.Columns[at].Type) != op.Family(column.Type) &&
			in.Reads(n.stream.Name, column.Name)
	}
	if !slices.ContainsFunc(next.Columns, changes) {
		return nil
	}
	for _, step := range in.nodes {
		if step != n && step.keepsState() && step.reads(n) && in.canRetractAll(step) {
			retyped = append(retyped, step)
		}
	}
	return retyped
}

// canRetractAll reports whether a node's state is empty once its readers have retracted their rows.
func (p *plan) canRetractAll(n *node) bool {
	return n.stream.Logged && p.isRepeatable(n.stream) &&
		!slices.ContainsFunc(p.nodes, func(before *node) bool { return n.reads(before) && before.timeColumn != "" })
}

// reshape calls adopt, which gives a reader its next shape. Where that renames a column that a step's state has,
// or changes its type, the rows are retracted before and added again after. Each value so moves
// to its new place.
func (in *intake) reshape(n *node, next *op.Shape, renames []rename, adopt func() error) error {
	changes := in.prefixChanges(n, next)
	for _, c := range changes {
		if err := in.plan.trace().checkExcluded(c, func(outputColumn) bool { return true }); err != nil {
			return err
		}
		if slices.ContainsFunc(c.join.readers(), func(r *reader) bool { return r.rows == nil }) {
			return c.irreversible()
		}
	}
	affected := in.retypedSteps(n, next)
	for _, c := range changes {
		affected = append(affected, c.join)
	}
	for _, step := range in.nodes {
		moves := renamesKey(renames, n.shape) || renames != nil && in.canRetractAll(step)
		if step != n && step.keepsState() && step.reads(n) && moves {
			affected = append(affected, step)
		}
	}
	if affected == nil {
		return adopt()
	}
	if err := in.send(); err != nil {
		return err
	}
	in.repeatsAt = in.now()
	defer func() { in.repeatsAt = 0 }()
	readers := slices.DeleteFunc(slices.Clone(in.readers), func(reader *node) bool {
		return !slices.ContainsFunc(affected, func(step *node) bool { return step.reads(reader) })
	})
	if err := in.repeat(readers, op.Item{Retract: true}); err != nil {
		return err
	}
	in.batch.flush = true // What the steps hold back has to leave them in its old shape.
	if err := in.send(); err != nil {
		return err
	}
	if err := adopt(); err != nil {
		return err
	}
	return in.repeat(readers, op.Item{})
}

// irreversible is the error for a join of rows that cannot be retracted.
func (c prefixChange) irreversible() error {
	name := c.was
	if len(c.is) < len(name) {
		name = c.is
	}
	return fault.Usage("%w", c.join.explain(nil,
		fault.Errorf("the column %q has come or gone on the left, so that of the right would now be %q, "+
			"where earlier rows have it as %q", name, c.is, c.was).
			Fix("list the left's columns as they were in a select before the join, as in [id, %s AS left_%[1]s]", name)))
}

// repeat sends all the rows of some readers, each in a copy of an item.
func (in *intake) repeat(readers []*node, it op.Item) error {
	for _, n := range readers {
		r := n.work.(*reader)
		for from := []byte{'R'}; from != nil; {
			entries := r.rows.Entries(from, []byte{'R' + 1}, batchItems)
			from = nil
			for _, entry := range entries {
				from = append(slices.Clip(entry.Key), 0)
				if _, row := record.Row(entry.Value).Next(); len(row) > 0 {
					it.Row = slices.Clone(row)
					it.ID = slices.Clone(entry.Key[1:])
					r.emit(n, in.batch, it)
				}
			}
			if err := errors.Join(in.send(), r.spills.fit(in.ctx, r.rows)); err != nil {
				return err
			}
		}
	}
	return nil
}
