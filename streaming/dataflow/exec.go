package dataflow

import (
	"context"
	"errors"
	"slices"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/child"
	"github.com/varve-cdc/varve/streaming/keyed"
	"github.com/varve-cdc/varve/streaming/op"
	"github.com/varve-cdc/varve/streaming/steps"
)

// callBytes is the size of rows at which a batch is cut for a program.
const callBytes = 16 << 20

// executed runs an exec step. It is no operator, because it needs many rows at a time.
//
// A program need not give the same answer twice, and may be replaced. So where rows can be
// retracted, each answer is kept under 'R' and the row's ID, and that is what is taken back.
type executed struct {
	child.Program
	ordinal int // below zero where it has no answers to keep

	in       *op.Shape
	returned []record.Column
	keys     [][2]int // the places of each key, in the input and in an answer

	layout  layout
	answers *keyed.Table // nil unless rows can be retracted
	spills  spiller
	key     []byte

	scrub    *scrub
	filter   op.Filter
	filtered *op.Shape // what the filter is for
	swept    uint64
}

func (p *plan) planExec(s *planned, i int, label string, step steps.Exec) error {
	if s.Kind == Exports && step.Columns == nil {
		return fault.Errorf("follows full exports, and one with no rows would not show what the program returns").
			Fix("list all that it returns under `columns`")
	}
	work := &executed{Program: child.Program{Exec: step}, ordinal: -1 - i}
	if p.add(s, label, work).traits.Updating {
		s.signature = append(s.signature, "exec")
		work.ordinal = len(s.signature)
	}
	return nil
}

// try is for node.try. It does not start the program.
func (e *executed) try() (*op.Shape, error) {
	if err := e.Check(); err != nil || e.Columns == nil {
		return nil, err
	}
	return &op.Shape{Columns: e.Columns}, nil
}

func (r *run) endPrograms() {
	for _, n := range r.nodes {
		if e, ok := n.work.(*executed); ok {
			e.Close()
		}
	}
}

func (e *executed) open(r *run, n *node, saved *savedStream) error {
	e.Logger = r.Logger.With("flow", n.stream.Flow, "step", n.label)
	e.spills = spiller{limit: r.share()}
	if layouts := saved.Steps[e.ordinal].Layouts; len(layouts) == 2 {
		e.layout.columns = layouts[0]
		e.returned = layouts[1]
	}
	e.swept = saved.Steps[e.ordinal].Swept
	if e.Columns != nil {
		e.returned = e.Columns
	}
	if n.traits.Updating {
		e.answers = keyed.Open(r.journal, saved.prefix(e.ordinal, 0), e.spills.limit)
	}
	return nil
}

func (e *executed) process(ctx context.Context, n *node, b *batch, next func(*batch) error) error {
	in := b.slots[n.inputs[0].number]
	if in.shape != e.in {
		e.in = in.shape
		e.Expect(in.shape.Columns)
		e.bind(n)
	}
	rows, err := e.ask(ctx, n, in.items)
	if err == nil {
		err = e.applyScrub(ctx, n, b.scrubOf(n))
	}
	if err != nil {
		return n.explain(nil, err)
	}
	out := make([]op.Item, 0, len(in.items))
	for _, it := range in.items {
		var answer record.Row
		if needsAnswer(&it) {
			answer = rows[0]
			rows = rows[1:]
		}
		if it.Tense != op.Present {
			answer = e.filter.Blanked(e.layout.place(answer))
		} else if e.answers != nil {
			if answer, err = e.keep(&it, answer); err != nil {
				return n.explain(&it, err)
			}
		}
		it.Row = answer
		if answer != nil {
			out = append(out, it)
		}
	}
	if e.answers != nil {
		if err := errors.Join(e.answers.Err(), e.spills.fit(ctx, e.answers)); err != nil {
			return n.explain(nil, err)
		}
	}
	b.slots[n.number] = (slot{shape: n.shape, items: out, mark: in.mark})
	if b.epoch != nil {
		b.epoch.saved.Streams[n.stream.Name].Steps[e.ordinal] = savedStep{
			Layouts: [][]record.Column{e.layout.columns, e.returned}, Swept: e.swept,
		}
		if e.answers != nil {
			if err := e.spills.drain(ctx, b.epoch, e.answers); err != nil {
				return n.explain(nil, err)
			}
		}
	}
	return next(b)
}

// bind makes the node's shape, once it is known what the program returns.
func (e *executed) bind(n *node) {
	e.keys = nil
	if e.returned == nil {
		return
	}
	n.shape = &op.Shape{Columns: e.returned, Keys: e.in.Keys, NotNull: e.in.NotNull, Partial: e.in.Partial}
	for _, key := range e.in.Keys {
		e.keys = append(e.keys, [2]int{record.ColumnIndex(e.in.Columns, key), record.ColumnIndex(e.returned, key)})
	}
	if slices.ContainsFunc(e.keys, func(places [2]int) bool { return places[1] < 0 }) {
		e.keys = nil
		n.shape.Keys = nil
		n.shape.NotNull = false
	}
	if e.answers != nil {
		n.shape.Columns = e.layout.adopt(e.returned)
	}
}

// needsAnswer reports whether the program is given an item. Only the answers for current rows are kept.
func needsAnswer(it *op.Item) bool { return !it.Retract || it.Tense != op.Present }

// ask returns the program's row for each item that needs one.
func (e *executed) ask(ctx context.Context, n *node, items []op.Item) ([]record.Row, error) {
	rows := make([]record.Row, 0, len(items))
	for i := range items {
		if needsAnswer(&items[i]) {
			rows = append(rows, items[i].Row)
		}
	}
	for rest := rows; len(rest) > 0; {
		count := 0
		for size := 0; count < min(len(rest), batchItems) && size < callBytes; count++ {
			size += len(rest[count])
		}
		columns, err := e.Call(ctx, rest[:count])
		if err != nil {
			return nil, err
		}
		if !child.SameColumns(columns, e.returned) {
			if len(rest) < len(rows) { // a slot has one shape
				return nil, fault.Transient(errors.New("the program was started again, and now returns other columns"))
			}
			e.returned = columns
			e.bind(n)
		}
		rest = rest[count:]
	}
	return rows, nil
}

// keep returns an item's answer as the stream has it, and nil for a forgotten row, or the retraction of one that
// it does not have.
func (e *executed) keep(it *op.Item, answer record.Row) (record.Row, error) {
	e.key = append(append(e.key[:0], 'R'), it.ID...)
	if it.Retract {
		answer = slices.Clone(e.answers.Get(e.key))
		e.answers.Delete(e.key)
		return answer, nil
	}
	for i, places := range e.keys {
		if !it.Row.At(places[0]).Equal(answer.At(places[1])) {
			return nil, fault.Errorf("%s changed the key column %q, or the order of the rows", e.Command[0], e.in.Keys[i]).
				Fix("have it return the key as it came, and the rows in their order")
		}
	}
	answer = e.filter.Blanked(e.layout.place(answer))
	if e.filter.Drops(answer, it.ID) {
		return nil, nil
	}
	e.answers.Put(e.key, answer)
	return answer, nil
}
