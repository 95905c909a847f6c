package dataflow

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/varve-cdc/varve/record"
)

// The two sides of a join come through different exchanges, and either may come first. An outer join would then give
// rows that lack the other side's columns. A step that names one of those would fail, and each partition might choose
// another key for the table. So the rows of an outer side stay in their topic until the other side has columns.

// errOtherSideUnknown ends an input of a run that is meant to end, where the other side has had no columns.
var errOtherSideUnknown = errors.New("the other side of a join has no columns yet")

// inputColumns says whether an exchange has columns yet.
type inputColumns struct {
	reader *node

	// awaits are the inputs whose columns its rows wait for. It belongs to the input's goroutine.
	awaits []*inputColumns

	// settled is closed once the input has columns or has ended. The fields below are set before that.
	settled chan struct{}
	once    sync.Once
	known   bool
	first   *record.Schema // It is nil where the reader had its columns from the start.
}

// trackColumns returns the inputColumns of each input that is an exchange, by its number.
func trackColumns(nodes, readers []*node) map[int]*inputColumns {
	inputs := map[int]*inputColumns{}
	for _, n := range readers {
		if r := n.work.(*reader); r.exchanged {
			inputs[r.input] = &inputColumns{reader: n, settled: make(chan struct{})}
			if n.shape != nil {
				inputs[r.input].show(nil)
			}
		}
	}
	for _, own := range inputs {
		for _, other := range inputs {
			if slices.ContainsFunc(nodes, func(n *node) bool { return n.fillsIn(own.reader, other.reader) }) {
				own.awaits = append(own.awaits, other)
			}
		}
	}
	return inputs
}

// fillsIn reports whether a node is a join that gives the rows of one reader without a partner from another.
func (n *node) fillsIn(own, other *node) bool {
	join := n.join()
	if join == nil || own == other {
		return false
	}
	for side, input := range n.inputs {
		if join.IsOuter(side) && input.reads(own) && n.inputs[1-side].reads(other) {
			return true
		}
	}
	return false
}

func (c *inputColumns) show(first *record.Schema) {
	c.once.Do(func() {
		c.known = true
		c.first = first
		close(c.settled)
	})
}

// end is for an input that will bring nothing more. It does nothing for nil.
func (c *inputColumns) end() {
	if c != nil {
		c.once.Do(func() { close(c.settled) })
	}
}

// awaitOtherSides holds back the first chunk of an input that has columns. It returns the inputs that it has waited for.
func (in *intake) awaitOtherSides(ctx context.Context, own *inputColumns, chunk *record.Chunk) ([]*inputColumns, error) {
	if own == nil {
		return nil, nil
	}
	at := slices.IndexFunc(chunk.Changes, func(c record.Change) bool { return c.Schema != nil })
	if at < 0 {
		return nil, nil
	}
	own.show(chunk.Changes[at].Schema)
	awaited := own.awaits
	own.awaits = nil
	for _, other := range awaited {
		if _, err := receive(ctx, other.settled); err != nil {
			return nil, err
		}
		if !other.known {
			return nil, errOtherSideUnknown
		}
	}
	return awaited, nil
}

// describe gives the readers of some inputs their columns, ahead of the chunks that bring them.
func (in *intake) describe(inputs []*inputColumns) error {
	for _, input := range inputs {
		n := input.reader
		if n.shape != nil {
			continue
		}
		described := []record.Change{{Op: record.Describe, Schema: input.first}}
		if err := n.work.(*reader).take(in.ctx, n, in, described); err != nil {
			return in.blameReader(n, err)
		}
	}
	return nil
}
