package dataflow

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/collate"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/renames"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/op"
)

// Steps compare a database's values by the collations that its catalog has when the graph starts. A retraction
// must find what its row once added, so the state notes those that each stream has used, and is rebuilt where
// they are no longer the same. A source ends its run when it finds that they have changed.

// These stand in the state in place of a stream's collations. A state that has no note at all compared bytes.
const (
	noCollations      = "bytes"
	unknownCollations = "unknown" // The stream is new, or waits for the table of an as-of join.
)

// noteCollations is called with each operator that has been bound before the graph runs.
func (n *node) noteCollations(operator op.Operator, shape *op.Shape) {
	join, joins := operator.(*op.Join)
	n.repeatsKeys = joins && join.MayRepeatKeys()
	n.collations = ""
	collating, ok := operator.(op.Collating)
	switch {
	case shape.Partial:
		n.collations = unknownCollations
	case ok:
		n.collations = strings.Join(collating.Collations(), ", ")
	}
}

// mayRepeatKeys reports whether a collation may give two of a node's rows the same keys.
func (n *node) mayRepeatKeys() bool {
	return n.repeatsKeys || slices.ContainsFunc(n.inputs, (*node).mayRepeatKeys)
}

// bytewiseIfFinal takes the collations from rows that never change, such as a transform's. They are no longer
// a database's rows.
func (n *node) bytewiseIfFinal(shape *op.Shape) *op.Shape {
	isCollated := func(c record.Column) bool { return c.Collation != nil }
	if n.traits.Updating || !slices.ContainsFunc(shape.Columns, isCollated) {
		return shape
	}
	bytewise := *shape
	bytewise.Columns = collate.Apply(shape.Columns, nil)
	return &bytewise
}

// collationsOf spells out those that a stream's steps use.
func (p *plan) collationsOf(stream *planned) string {
	var used []string
	for _, n := range p.nodes {
		if n.stream != stream || n.collations == "" {
			continue
		}
		if n.collations == unknownCollations {
			return unknownCollations
		}
		used = append(used, fmt.Sprintf("%s in %s", n.collations, n.label))
	}
	return cmp.Or(strings.Join(used, "; "), noCollations)
}

// checkCollations holds the streams' collations against those that made the state, and notes them in it.
func (r *run) checkCollations(last *saved) error {
	for _, spec := range r.Streams {
		was := cmp.Or(last.Streams[spec.Name].Collations, noCollations)
		is := r.collationsOf(r.streams[spec.Name])
		switch stream := r.streams[spec.Name]; {
		case stream.stopped || stream.change != "":
		case was == is || was == unknownCollations || is == unknownCollations:
		default:
			return fault.StateLost(fault.Errorf("flow %s has state that was compared by %s, and now compares by %s",
				spec.Name, was, is).Fix("run once with --full-refresh"))
		}
	}
	for name, stream := range r.streams {
		if !stream.stopped {
			last.Streams[name].Collations = r.collationsOf(stream)
		}
	}
	return nil
}

// changeOfCollations says how a stream now compares in another way than its state was made by, or returns "".
func (p *plan) changeOfCollations(s *planned, own *savedStream) string {
	was := cmp.Or(own.Collations, noCollations)
	is := p.collationsOf(s)
	if was == is || was == unknownCollations || is == unknownCollations {
		return ""
	}
	return fmt.Sprintf("has state that was compared by %s, and now compares by %s", was, is)
}

// restoreCollations gives the columns of a stored shape of a node the collations that they had.
func (n *node) restoreCollations(shape *op.Shape) {
	if n.expected == nil {
		return
	}
	collations := map[string]record.Collation{}
	for _, column := range n.expected.Columns {
		collations[column.Name] = column.Collation
	}
	shape.Columns = collate.Apply(shape.Columns, collations)
}

// canRebuild reports whether copies of the sources' tables would bring every output back.
func (p *plan) canRebuild() bool {
	isFeed := func(input Input) bool { return input.Kind != Log }
	onlyAdds := func(o Output) bool {
		stream := p.streams[o.Stream]
		return stream != nil && o.Form != Messages && !o.Late && (!stream.Logged || !p.isReplaceable(&o))
	}
	return !slices.ContainsFunc(p.Inputs, isFeed) && !slices.ContainsFunc(p.Outputs, onlyAdds)
}

// fixOfChange says what to do about a stream whose state no longer does, and cannot be made again.
func (p *plan) fixOfChange(s *planned, own *savedStream) string {
	if s.change == "" || s.change != p.changeOfCollations(s, own) {
		return startAfresh
	}
	if cmp.Or(own.Collations, noCollations) != noCollations {
		return "alter the column back; or " + refreshFully
	}
	return "to go on comparing bytes, give the database's source `comparisons: bytes`; or " + refreshFully
}

// collationErr returns why a comparison has failed. Nothing that was computed since may leave its step.
func (p *plan) collationErr() error {
	for _, n := range p.nodes {
		if reader, ok := n.work.(*reader); ok {
			if err := collate.Err(reader.listed); err != nil {
				return p.blameReader(n, n.explain(nil, err))
			}
		}
		if step, ok := n.work.(*sharded); ok && step.versions != nil {
			if err := p.inputsCollationErr(); err != nil {
				return n.explain(nil, err)
			}
		}
	}
	return nil
}

// inputsCollationErr looks at every table of the inputs, since an as-of join may add the columns of any.
func (p *plan) inputsCollationErr() error {
	for _, input := range p.Inputs {
		for _, table := range input.Tables {
			for _, listed := range table.Collations {
				if err := collate.Of(record.Column{Collation: listed}).Err(); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// learnCollations takes those of the reader's table, as the source lists it at the start.
func (r *reader) learnCollations(table *record.Schema) {
	r.listed = collate.Apply(table.Columns, table.Collations)
}

// withCollations returns the columns of the reader's table as its steps see them.
func (r *reader) withCollations(columns []record.Column) []record.Column {
	if r.kind != Log {
		return columns
	}
	collations := map[string]record.Collation{}
	for _, column := range r.listed {
		collations[column.Name] = column.Collation
	}
	return collate.Apply(columns, collations)
}

// checkListed starts the graph again for the copy of a table that was missing when it started, since only a
// start learns collations. A source that knows none leaves them nil.
func (r *reader) checkListed(table *record.Schema) error {
	if r.listed != nil || table.Collations == nil || renames.IsDropped(table.Origin) {
		return nil
	}
	return fault.Transient(fmt.Errorf("table %s has appeared, and the steps must learn how it is compared", table.Name))
}
