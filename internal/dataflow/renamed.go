package dataflow

import (
	"slices"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// Steps know a column by its name alone, so a forgotten one that a database renames would be stored
// as a new column. This file stops the flow before that.

// checkRenames is called before a reader of a log adopts a schema.
func (r *reader) checkRenames(n *node, p *plan, schema *record.Schema) error {
	had, now := namesOf(n.shape.Columns), namesOf(schema.Columns)
	for i, name := range now {
		field := schema.Field(i)
		renamed := field.Name != name || field.Generation == 0 && record.ColumnIndex(r.layout.columns, name) >= 0 // or back to its first name
		if !renamed || slices.Contains(had, name) {
			continue
		}
		for _, old := range had {
			if old == "" || old != field.Name && slices.Contains(now, old) {
				continue
			}
			if o, column := p.trace().forgottenFrom(n, old); o != nil {
				return uncovered(o, column, name)
			}
		}
	}
	return nil
}

// forgottenFrom returns a forgotten column that is made of one of a node's, and its output. That is nil if there is none.
func (t *tracer) forgottenFrom(n *node, name string) (*Output, string) {
	for _, o := range t.outputsOf(n) {
		if o.Erased != nil && among(o.Erased.Columns, name) {
			return o, name
		}
	}
	for _, next := range t.nodes {
		for i, input := range next.inputs {
			if input != n {
				continue
			}
			for _, result := range t.results(next, i, name) {
				if o, column := t.forgottenFrom(next, result); o != nil {
					return o, column
				}
			}
		}
	}
	return nil, ""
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
	return nil
}

// columns returns those of a node's columns that are known.
func (t *tracer) columns(n *node) (names []string) {
	if n.inputs == nil && n.shape != nil {
		return namesOf(n.shape.Columns)
	}
	for i, input := range n.inputs {
		for _, name := range t.columns(input) {
			names = append(names, t.results(n, i, name)...)
		}
	}
	return names
}

func uncovered(o *Output, column, name string) error {
	return fault.Usage("the column %q of %s was forgotten, and the steps may now have it under another name, such as %q"+
		"\n  fix: if it was renamed, give its new name the mask `null`, beside `from`; then run `varve forget %s --column %s --allow-again`", column, o.Into, name, o.Into, column)
}
