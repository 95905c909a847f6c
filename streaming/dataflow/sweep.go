package dataflow

import (
	"context"
	"errors"
	"slices"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/op"
)

// This file has each kind of node with state take up its scrub, and clean its state of it.

// retrace finds the scrubs, at the start and whenever a reader has other columns.
func (in *intake) retrace() error {
	in.scrubs = in.plan.scrubs()
	if in.scrubs == nil {
		return nil
	}
	for _, n := range in.readers {
		if err := n.work.(*reader).applyScrub(n, in); err != nil {
			return in.blameReader(n, n.explain(nil, err))
		}
	}
	return nil
}

// scrubOf returns a node's scrub as of a batch, or nil.
func (b *batch) scrubOf(n *node) *scrub {
	if b.scrubs == nil {
		return nil
	}
	return b.scrubs[n.number]
}

// isNew reports whether state that was last cleaned of a signature has to be cleaned, and notes that it is.
func (b *scrub) isNew(swept *uint64) bool {
	was := *swept
	*swept = 0
	if b != nil {
		*swept = b.signature
	}
	return b != nil && was != *swept
}

func (r *reader) applyScrub(n *node, in *intake) error {
	b := in.scrubs[n.number]
	r.filter = (op.Filter{})
	if r.rows == nil || n.shape == nil {
		return nil
	}
	r.keys = placesOfKeys(n.shape)
	if b != nil {
		r.filter = b.out.bind(n.shape)
	}
	if !b.isNew(&r.saved.Swept) {
		return nil
	}
	if err := r.spills.settle(in.ctx); err != nil {
		return err
	}
	var err error
	r.rows.Revise(nil, func(key, value []byte) []byte {
		if key[0] != 'R' {
			return r.reviseEvents(n, key, value)
		}
		order, row := record.Row(value).Next()
		dropped := len(row) > 0 && r.filter.Drops(row, key[1:])
		whole := dropped // An exchange has no late messages, against which a key would have to be kept.
		if !r.exchanged {
			whole = r.dropsKey(n.shape, key)
		}
		if dropped && b.retracts && err == nil {
			r.emit(n, in.batch, op.Item{Row: row, ID: key[1:], Message: new(record.Message), Retract: true})
			if len(in.batch.slots[n.number].items) >= batchItems {
				err = in.send()
			}
		}
		switch {
		case whole || dropped && (order == nil || r.kind == Log):
			return nil
		case dropped:
			row = nil
		}
		return append(record.Row{}.Append(order), r.filter.Blanked(row)...)
	})
	return errors.Join(err, r.rows.Err())
}

// reviseEvents takes what is forgotten out of an entry of the event log, and returns nil where that is all of it.
func (r *reader) reviseEvents(n *node, key, value []byte) []byte {
	isForgotten := func(id []byte) bool { return r.dropsKey(n.shape, append([]byte{'R'}, id...)) }
	switch key[0] {
	case echoEntry:
		if isForgotten(key[1:]) {
			return nil
		}
	case hiddenEntry:
		return r.reviseHidden(key[1:], value)
	case noteEntry:
		return r.reviseNote(n.shape, value)
	case expiryEntry:
		if isForgotten(value) {
			return nil
		}
	case eventEntry:
		id, e := parseKeptEvent(value)
		if isForgotten(id) {
			return nil
		}
		if e.row != nil && r.filter.Drops(e.row, id) {
			e.row = nil
		}
		e.row = r.filter.Blanked(e.row)
		return e.encode(id)
	}
	return value
}

// dropsKey reports whether any row that a key of the source's may have is forgotten.
func (r *reader) dropsKey(shape *op.Shape, key []byte) bool {
	if r.filter.Matches == nil ||
		slices.ContainsFunc(r.filter.Reads, func(at int) bool { return !slices.Contains(r.keys, at) }) {
		return false
	}
	values := make([]record.Value, len(shape.Columns))
	rest := key[1:]
	for _, at := range r.keys {
		values[at], rest = op.ParseKey(shape.Columns[at].Type, rest)
	}
	return r.filter.Matches(record.NewRow(values...), key[1:])
}

// checkWhole refuses an update that takes a row from a forgotten key to another, and leaves out values that were
// given up with it.
func (r *reader) checkWhole(n *node, change *record.Change, previous record.Row) error {
	lacking := slices.DeleteFunc(slices.Clone(r.layout.places(change.Unchanged)), func(at int) bool {
		return slices.Contains(r.filter.Blanks, at)
	})
	if len(previous) > 0 || len(lacking) == 0 || r.filter.Matches == nil || r.kind != Log ||
		r.run.Inputs[r.input].Resyncs(change.Schema.Name) {
		return nil
	}
	return op.Violation{Err: fault.Errorf("a row of %s has moved from a forgotten key to another, "+
		"and the log leaves out its value of %q, which did not change and was erased", change.Schema.Name,
		n.shape.Columns[lacking[0]].Name).
		Fix("run `varve resync`, which stores the row under its new key; or delete it in the source first")}
}

// applyScrub is called once the operators are bound, where they or the scrub have changed.
func (s *sharded) applyScrub(ctx context.Context, n *node) error {
	s.filters = nil
	if s.scrub != nil {
		s.filters = &op.Scrub{Out: s.scrub.out.bind(n.shape)}
		for i, shape := range s.shapes {
			s.filters.In[i] = s.scrub.in[i].bind(shape)
		}
	}
	for _, sh := range s.shards {
		sh.context.Scrub = s.filters
	}
	if !s.scrub.isNew(&s.saved.Swept) {
		return nil
	}
	if err := s.spills.settle(ctx); err != nil {
		return err
	}
	for _, sh := range s.shards {
		c := &sh.context
		operator := sh.operator.(op.Forgetting)
		c.State.Revise(c.Timers[:], func(key, value []byte) []byte { return operator.Revise(c, key, value) })
		for _, timers := range c.Timers {
			timers.Retain(func(key []byte) bool { return operator.Awaits(c, key) })
		}
		if err := c.State.Err(); err != nil {
			return n.explain(nil, err)
		}
	}
	return nil
}

// admits filters an item of an input. An as-of join needs the retraction of a forgotten row, to find what it added
// to that.
func (s *sharded) admits(input int, it *op.Item) bool {
	f := &s.filters.In[input]
	it.Row = f.Blanked(it.Row)
	return it.Retract && s.versions != nil || !f.Drops(it.Row, it.ID)
}

func (e *executed) applyScrub(ctx context.Context, n *node, b *scrub) error {
	if e.answers == nil || n.shape == nil || b == e.scrub && n.shape == e.filtered {
		return nil
	}
	e.scrub = b
	e.filtered = n.shape
	e.filter = (op.Filter{})
	if b != nil {
		e.filter = b.out.bind(n.shape)
	}
	if !b.isNew(&e.swept) {
		return nil
	}
	if err := e.spills.settle(ctx); err != nil {
		return err
	}
	e.answers.Revise(nil, func(key, answer []byte) []byte {
		if e.filter.Drops(answer, key[1:]) {
			return nil
		}
		return e.filter.Blanked(answer)
	})
	return nil
}
