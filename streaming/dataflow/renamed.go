package dataflow

import (
	"maps"
	"slices"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/ident"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/steps"
)

// A forgotten column would be stored as a new one where a database renames it and the steps do not pass
// it on unchanged. So would one that a join renames, when a name of its right side comes or goes on
// the left. This file stops the flow before that.

// checkRenames is called before a reader of a log adopts a schema. The renames that outputs follow are safe.
func (r *reader) checkRenames(n *node, p *plan, schema *record.Schema, followed map[string][]rename) error {
	had := ident.OfColumns(n.shape.Columns)
	now := ident.OfColumns(schema.Columns)
	for i, name := range now {
		field := schema.Field(i)
		// Or back to its first name.
		renamed := field.Name != name || field.Generation == 0 && record.ColumnIndex(r.layout.columns, name) >= 0
		if !renamed || slices.Contains(had, name) {
			continue
		}
		for _, old := range had {
			if old == "" || old != field.Name && slices.Contains(now, old) {
				continue
			}
			for _, end := range p.trace().endsOf(n, old) {
				isFollowed := func(r rename) bool { return r.from == end.column }
				if p.isForgotten(end) && !slices.ContainsFunc(followed[end.output.Name], isFollowed) {
					return uncovered(end.output, end.column, name)
				}
			}
		}
	}
	return nil
}

// checkMasks refuses a rename that takes a column of a node away from a mask step which would not notice.
// It does not where another column has taken the name, where one may do so in a join, or where it may lack some.
func (t *tracer) checkMasks(n *node, r rename, nameIsTaken bool) error {
	if step, ok := n.step.(steps.Mask); ok && (nameIsTaken || step.Shared || step.Prefixes != nil) {
		masked := slices.Collect(maps.Keys(step.Covered()))
		if among(masked, r.from) && !among(masked, r.to) {
			return fault.Usage("%s masks the column %q, which has been renamed to %q", n, r.from, r.to).
				Fix("mask %s too, and run once with --full-refresh %s", r.to, n.stream.Flow)
		}
	}
	for _, next := range t.nodes {
		input := slices.Index(next.inputs, n)
		if input < 0 {
			continue
		}
		passed, ok := t.pass(next, input, r)
		if !ok {
			passed = r
		}
		if err := t.checkMasks(next, passed, nameIsTaken); err != nil {
			return err
		}
	}
	return nil
}

// outputColumn is a column of an output.
type outputColumn struct {
	output *Output
	column string
}

func (p *plan) isForgotten(c outputColumn) bool { return among(p.forgottenColumns(c.output), c.column) }

// takesForgottenName reports whether a column has the name of a forgotten one, which has since been renamed.
func (p *plan) takesForgottenName(c outputColumn) bool {
	forgotten := c.output.Erased.Columns
	isRenamed := func(name string) bool { return !among(forgotten, name) }
	return among(forgotten, c.column) && slices.ContainsFunc(p.forgottenColumns(c.output), isRenamed)
}

// endsOf is outputColumns for the outputs whose tables have forgotten something.
func (t *tracer) endsOf(n *node, name string) []outputColumn {
	return slices.DeleteFunc(t.outputColumns(n, name), func(c outputColumn) bool { return c.output.Erased == nil })
}

// outputColumns returns the columns of outputs that are made of one of a node's.
func (t *tracer) outputColumns(n *node, name string) (ends []outputColumn) {
	for _, o := range t.outputsOf(n) {
		ends = append(ends, outputColumn{o, name})
	}
	for _, next := range t.nodes {
		for i, input := range next.inputs {
			if input != n {
				continue
			}
			for _, result := range t.results(next, i, name) {
				ends = append(ends, t.outputColumns(next, result)...)
			}
		}
	}
	return ends
}

// checkJoins refuses a column of a join's right side that may have been forgotten under its other name, with or
// without the prefix.
func (t *tracer) checkJoins() error {
	for _, n := range t.nodes {
		if !n.pairs() {
			continue
		}
		for _, name := range t.columns(n.inputs[1]) {
			if name == "" || t.lineage[n.number].merges(name) {
				continue
			}
			if err := t.checkJoined(n, name); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *tracer) checkJoined(n *node, name string) error {
	now := name
	other := n.join().Prefix + name
	left := t.has(n.inputs[0], name)
	switch {
	case left == present:
		now, other = other, now
	case left == unknown || t.has(n, other) != absent:
		return nil
	}
	for _, was := range t.endsOf(n, other) {
		for _, is := range t.endsOf(n, now) {
			// Where the table has the prefixed column already, the forgotten one was the left's.
			stored := is.output.Erased.Stored
			if is.output == was.output && t.takesForgottenName(is) && !t.isForgotten(was) && among(stored, was.column) {
				return fault.Usage("%s now gives the column %q of %s as %q, which is the name of one that was forgotten",
					n, was.column, was.output.Into, is.column).
					Fix("give it its old name in a select behind the join, as in %s AS %s", now, other)
			}
			uncovers := is.output == was.output && t.isForgotten(was) && !t.isForgotten(is)
			if !uncovers || left == present && (len(stored) == 0 || among(stored, is.column)) {
				continue
			}
			return fault.Usage("the column %q of %s was forgotten, and %s may now give it as %q",
				was.column, was.output.Into, n, now).
				Fix("leave that out with a select behind the join; or let it be stored, "+
					"with `varve forget %s --column %s --allow-again`", was.output.Into, was.column)
		}
	}
	return nil
}

// checkCopies is for readers that begin with a copy, which does not say what was renamed. It refuses
// a result that lacks a forgotten column, and has one that its table does not.
func (p *plan) checkCopies(last *saved) error {
	copies := make([]bool, len(p.nodes))
	for _, n := range p.nodes {
		r, reads := n.work.(*reader)
		switch had := last.Streams[n.stream.Name].Reader; {
		case !reads:
			copies[n.number] = slices.ContainsFunc(n.inputs, func(input *node) bool { return copies[input.number] })
		case r.kind == Log && !had.Copied:
			n.shape, _ = n.try(p, nil) // the reader reports that error as it opens
			copies[n.number] = true
		default:
			n.shape = had.Shape
		}
	}
	t := p.trace()
	for _, n := range p.nodes {
		if copies[n.number] && n.pairs() {
			if err := t.checkExcludedCopies(n); err != nil {
				return err
			}
		}
		for _, o := range t.outputsOf(n) {
			if !copies[n.number] || o.Erased == nil {
				continue
			}
			names := t.columns(n)
			missing := slices.IndexFunc(o.Erased.Columns, func(name string) bool { return t.has(n, name) == absent })
			added := slices.IndexFunc(names, func(name string) bool { return name != "" && !among(o.Erased.Stored, name) })
			if missing >= 0 && added >= 0 {
				return uncovered(o, o.Erased.Columns[missing], names[added])
			}
		}
	}
	return t.checkJoins()
}

// columns returns those of a node's columns that are known.
func (t *tracer) columns(n *node) (names []string) {
	if n.inputs == nil && n.shape != nil {
		return ident.OfColumns(n.shape.Columns)
	}
	for i, input := range n.inputs {
		for _, name := range t.columns(input) {
			if i == 0 || !t.lineage[n.number].merges(name) {
				names = append(names, t.results(n, i, name)...)
			}
		}
	}
	return names
}

func uncovered(o *Output, column, name string) error {
	return fault.Usage("the column %q of %s was forgotten, and the steps may now have it under another name, such as %q",
		column, o.Into, name).
		Fix("if it was renamed, give its new name the mask `null`, beside `from`; "+
			"then run `varve forget %s --column %s --allow-again`", o.Into, column)
}
