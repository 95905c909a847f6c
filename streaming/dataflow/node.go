package dataflow

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/streaming/op"
	"github.com/varve-cdc/varve/streaming/steps"
)

// node is one step of a running graph. But for its atomics, one goroutine uses it.
type node struct {
	number      int
	stream      *planned
	label       string
	step        steps.Step // It is nil where the node is none of its stream's steps.
	place       int        // This is that of its step in the undivided stream, or of the step before it.
	inputs      []*node
	traits      op.Traits // of its output
	timeColumn  string
	operator    func() op.Operator
	work        worker
	repeatsKeys bool   // It is a join whose results may share their keys.
	collations  string // These are the ones that its operator used when the graph was compiled.

	// unmasked says that a later step of its stream is a mask.
	unmasked bool
	// expected is the shape that it has for the tables which were known at the start, or nil.
	expected *op.Shape

	bound   []*op.Shape // the inputs' shapes at the last bind
	shape   *op.Shape
	unbound error // why it cannot take an item
	mark    int64

	late, failed atomic.Int64 // in this run
	wakeAt       atomic.Int64 // when it wants a batch, though an empty one
	waiting      atomic.Bool  // it holds rows that only time will release
	timed        atomic.Bool  // it has timers that wait for the watermark
}

func (n *node) String() string { return "flow " + n.stream.Flow + ", " + n.label }

// reads reports whether the node is another, or is computed from it.
func (n *node) reads(other *node) bool {
	return n == other || slices.ContainsFunc(n.inputs, func(input *node) bool { return input.reads(other) })
}

// join returns the node's step if that is a join, or else nil.
func (n *node) join() *steps.Join {
	if join, ok := n.step.(steps.Join); ok {
		return &join
	}
	return nil
}

func (n *node) isUnion() bool { return n.join() != nil && n.join().IsUnion() }

// pairs reports whether the node is a join that puts two rows side by side.
func (n *node) pairs() bool { return n.join() != nil && !n.isUnion() }

// grouping returns the node's step if that gives out a row for each group, or else nil.
func (n *node) grouping() *steps.Aggregate {
	if aggregate, ok := n.step.(steps.Aggregate); ok && aggregate.Groups() {
		return &aggregate
	}
	return nil
}

// idKey returns the key with which the IDs of a node's rows are hashed before they leave the graph, or "".
// An ID is made of a row's values as they were when it got that, so behind a mask it may still have what was masked.
func (n *node) idKey() string {
	if mask, ok := n.step.(steps.Mask); ok && n.traits.Updating {
		return mask.Key
	}
	for _, input := range n.inputs {
		if key := input.idKey(); key != "" {
			return key
		}
	}
	return ""
}

// readers returns those from which the node is computed.
func (n *node) readers() (readers []*reader) {
	if r, ok := n.work.(*reader); ok {
		return []*reader{r}
	}
	for _, input := range n.inputs {
		readers = append(readers, input.readers()...)
	}
	return readers
}

// worker is a kind of node.
type worker interface {
	// open takes up what the last checkpoint has.
	open(r *run, n *node, saved *savedStream) error

	// process fills the node's slot and passes the batch on, perhaps in parts.
	process(ctx context.Context, n *node, b *batch, next func(*batch) error) error
}

// shapesIn returns the shapes of the node's inputs, and whether they are new to it.
func (n *node) shapesIn(b *batch) (shapes []*op.Shape, changed bool) {
	if n.bound == nil {
		n.bound = make([]*op.Shape, len(n.inputs))
	}
	for i, input := range n.inputs {
		if shape := b.slots[input.number].shape; shape != n.bound[i] {
			n.bound[i] = shape
			changed = true
		}
	}
	return n.withScales(n.bound), changed
}

// bind keeps an error until an item comes, because a feed may yet bring the column that is missing.
func (n *node) bind(operator op.Operator, inputs []*op.Shape) (bound bool) {
	shape, err := operator.Bind(inputs)
	n.unbound = nil
	if err != nil {
		n.unbound = fault.Usage("%w", n.explain(nil, err))
		return false
	}
	if !shape.Partial && slices.ContainsFunc(inputs, func(s *op.Shape) bool { return s == nil || s.Partial }) {
		shape = &op.Shape{Columns: shape.Columns, Partial: true}
	}
	n.shape = n.bytewiseIfFinal(shape)
	return true
}

// explain says where an error is.
func (n *node) explain(it *op.Item, err error) error {
	if it != nil && it.Message != nil {
		return fmt.Errorf("%s: %s: %w", it.Message.Place, n, err)
	}
	return fmt.Errorf("%s: %w", n, err)
}

// stateless runs an operator that keeps nothing.
type stateless struct {
	run      *run
	operator op.Operator
	context  op.Context
	scrub    *scrub
}

func (s *stateless) open(r *run, n *node, _ *savedStream) error {
	s.run = r
	s.operator = n.operator()
	return nil
}

func (s *stateless) process(_ context.Context, n *node, b *batch, next func(*batch) error) error {
	if err := s.fill(n, b); err != nil {
		return err
	}
	return next(b)
}

func (s *stateless) fill(n *node, b *batch) error {
	in := b.slots[n.inputs[0].number]
	shapes, changed := n.shapesIn(b)
	if changed {
		n.bind(s.operator, shapes)
	}
	if scrub := b.scrubOf(n); changed || scrub != s.scrub {
		s.scrub = scrub
		s.context.Scrub = nil
		if scrub != nil {
			s.context.Scrub = &op.Scrub{Out: scrub.out.bind(n.shape)}
		}
	}
	// A database's column that has lost its masked name must not wait for another to take that.
	if n.unbound != nil && n.stream.Logged && steps.Is[steps.Mask](n.step) {
		return n.unbound
	}
	// An export needs columns even if it has no rows, since it deletes those that it lacks.
	if n.unbound != nil && (len(in.items) > 0 || n.shape == nil && b.export != nil && b.input == n.stream.input) {
		return n.unbound
	}
	s.context.Out = s.run.items.Get(len(in.items))
	s.context.Failed = 0
	for i := range in.items {
		if err := s.operator.Process(&s.context, 0, &in.items[i]); err != nil {
			if err := n.setAside(b, in.shape, &in.items[i], err); err != nil {
				return cmp.Or(s.run.collationErr(), err)
			}
		}
	}
	if err := s.run.collationErr(); err != nil {
		return err
	}
	n.failed.Add(s.context.Failed)
	b.slots[n.number] = slot{shape: n.shape, items: s.context.Out, mark: in.mark}
	return nil
}
