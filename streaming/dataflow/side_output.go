package dataflow

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/expr"
	"github.com/varve-cdc/varve/internal/format"
	"github.com/varve-cdc/varve/internal/mask"
	"github.com/varve-cdc/varve/internal/output"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/op"
	"github.com/varve-cdc/varve/streaming/steps"
)

// A record that is late or bad leaves its stream, and is stored as it was at that step. So one that leaves in front
// of a mask step is redacted: it loses the columns that the step masks, and those that have a value in common with them.

// sideOutput is a record that left a stream: a late one, or one that is bad.
type sideOutput struct {
	stream string
	late   record.Row
	bad    *record.Message
}

// setAside hands on an item that a step cannot compute as a bad record, or returns its error.
func (n *node) setAside(b *batch, shape *op.Shape, it *op.Item, err error) error {
	if !n.stream.Quarantine || errors.As(err, new(op.Violation)) {
		return n.explain(it, err)
	}
	if it.Retract || it.Tense == op.Restated { // the row was set aside when it came
		return nil
	}
	bad := record.Message{Place: record.Place{Within: "flow " + n.stream.Flow, Unit: "row"}, Bytes: asJSON(shape, it.Row)}
	if it.Message != nil {
		bad.Place = it.Message.Place
		bad.Bytes = it.Message.Bytes
	}
	if n.readsHidden() {
		err = errWithheld
	}
	bad.Problem = fmt.Errorf("%s: %w", n.label, err)
	n.divert(b, sideOutput{bad: &bad})
	return nil
}

// lateShape is that of the late records of any stream.
func lateShape() *op.Shape {
	text := record.Type{Kind: record.String}
	instant := record.Type{Kind: record.TimestampTZ}
	return &op.Shape{Columns: []record.Column{
		{Name: "step", Type: text}, {Name: "place", Type: text}, {Name: "event_time", Type: instant},
		{Name: "watermark", Type: instant},
		{Name: "record", Type: record.Type{Kind: record.JSON}},
	}}
}

func (n *node) setLate(b *batch, shape *op.Shape, it *op.Item) {
	n.late.Add(1)
	var place, time, mark record.Value
	if it.Message != nil {
		place = record.StringValue(it.Message.Place.String())
	}
	if it.Mark > op.MinWatermark {
		time = record.IntValue(it.Time)
		mark = record.IntValue(it.Mark)
	}
	n.divert(b, sideOutput{late: record.NewRow(record.StringValue(n.label), place, time, mark, asJSON(shape, it.Row))})
}

func asJSON(shape *op.Shape, row record.Row) []byte {
	var columns []record.Column
	var values []record.Value
	for i, column := range shape.Columns {
		if column.Name != "" {
			columns = append(columns, column)
			values = append(values, row.At(i))
		}
	}
	return output.AppendObject(nil, columns, values)
}

// The places of two of lateShape's columns.
const (
	lateTime   = 2
	lateRecord = 4
)

var errWithheld = errors.New("the cause is not shown, since it may quote a value that a later step masks")

// divert hands on a record that leaves the stream at a node.
func (n *node) divert(b *batch, a sideOutput) {
	owner := cmp.Or(n.stream.joinedBy, n.stream)
	a.stream = owner.Name
	if n.unmasked {
		a = owner.redact(a)
	}
	b.sideOutputs = append(b.sideOutputs, a)
}

// redact takes out of a record what the stream's mask steps would have hidden.
func (s *planned) redact(a sideOutput) sideOutput {
	if s.hides == nil {
		return a
	}
	redactor := mask.Redactor{Hides: s.hides, Enveloped: s.Kind == Envelopes}
	if a.bad != nil {
		a.bad = redactor.Message(a.bad)
		return a
	}
	values := make([]record.Value, lateRecord+1)
	a.late.Split(values)
	values[lateRecord] = mask.Redactor{Hides: s.hides}.Message(&record.Message{Bytes: values[lateRecord]}).Bytes
	if slices.ContainsFunc(s.last.timeColumns(), s.hides) {
		values[lateTime] = nil
	}
	a.late = record.NewRow(values...)
	return a
}

// timeColumns returns the names in the expressions that give a node's items their times.
func (n *node) timeColumns() (names []string) {
	if n.timeColumn != "" {
		names, _ = expr.Names(n.timeColumn)
		return names
	}
	for _, input := range n.inputs {
		names = append(names, input.timeColumns()...)
	}
	return names
}

// readsHidden reports whether a node's step computes with a value that a later step masks.
func (n *node) readsHidden() bool {
	if !n.unmasked {
		return false
	}
	l := lineageOf(n)
	isHidden := func(e entry) bool {
		return !e.plain && slices.ContainsFunc(e.reads, cmp.Or(n.stream.joinedBy, n.stream).hides)
	}
	return l.all || slices.ContainsFunc(slices.Concat(l.made, l.keys[0], l.keys[1]), isHidden)
}

// planRedaction marks the nodes of a stream that are in front of a mask step, and finds what their records lose.
func (p *plan) planRedaction(s *planned) {
	if p.undivided != nil {
		p.planRedactionOfPart(s)
		return
	}
	var last *node
	var hidden []string
	for _, n := range p.nodes {
		if step, ok := n.step.(steps.Mask); ok && n.stream == s {
			last = n
			hidden = slices.AppendSeq(hidden, maps.Keys(step.Covered()))
		}
	}
	if last == nil {
		return
	}
	before := slices.DeleteFunc(slices.Clone(p.nodes), func(n *node) bool { return n == last || !last.reads(n) })
	opaque := false
	for _, n := range slices.Backward(before) {
		n.unmasked = n.unmasked || n.stream == s || n.stream.joinedBy == s
		opaque = opaque || lineageOf(n).opaque
		hidden = append(hidden, n.ingredients(hidden)...)
	}
	for _, n := range before {
		hidden = append(hidden, n.products(hidden)...)
	}
	s.hides = func(column string) bool {
		return opaque || slices.ContainsFunc(hidden, func(name string) bool { return format.SameName(name, column) })
	}
}

// planRedactionOfPart is planRedaction for a part of a stream, whose mask steps may be in a later part.
// What comes through an exchange has been redacted in front of it.
func (p *plan) planRedactionOfPart(s *planned) {
	_, whole := p.whole(s)
	s.hides = whole.hides
	for _, n := range p.nodes {
		if r, reads := n.work.(*reader); n.stream == s && (!reads || !r.exchanged) {
			n.unmasked = steps.Has[steps.Mask](whole.Steps[min(n.place+1, len(whole.Steps)):])
		}
	}
}

// ingredients returns the other names in a node's inputs of which some of its columns may be made.
func (n *node) ingredients(columns []string) (names []string) {
	l := lineageOf(n)
	for _, e := range l.made {
		if among(columns, e.name) {
			names = append(names, e.reads...)
		}
	}
	if join := n.join(); join != nil {
		for _, column := range columns {
			names = append(names, strings.TrimPrefix(column, join.Prefix))
		}
		for i := range min(len(l.keys[0]), len(l.keys[1])) { // A row's partner has the same key.
			if both := slices.Concat(l.keys[0][i].reads, l.keys[1][i].reads); overlap(both, names) {
				names = append(names, both...)
			}
		}
	}
	return names
}

// products returns the other columns that a node may make of some of its inputs'.
func (n *node) products(columns []string) (names []string) {
	for _, e := range lineageOf(n).made {
		if overlap(e.reads, columns) {
			names = append(names, e.name)
		}
	}
	if join := n.join(); join != nil {
		for _, column := range columns {
			names = append(names, join.Prefix+column)
		}
	}
	return names
}

func overlap(names, others []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return among(others, name) })
}
