package dataflow

import (
	"cmp"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/expr"
	"github.com/varve-cdc/varve/internal/ident"
	"github.com/varve-cdc/varve/streaming/steps"
)

// This file says where a node's columns come from. It goes by the steps' texts and not by bound
// operators, since the first row of a feed has to be judged before any later step has seen a shape.

// entry is an item of a select or a group_by, or a key.
type entry struct {
	name  string
	reads []string // may have words that are no columns
	plain bool     // it is the one column that it reads
	risky bool     // it computes something of a single row, which may fail
}

func entriesOf(texts []string) (entries []entry) {
	for _, text := range texts {
		if text == "*" {
			continue
		}
		output, err := expr.ParseOutput(text)
		if err != nil { // a column's exact name
			entries = append(entries, entry{name: text, reads: []string{text}, plain: true})
			continue
		}
		e := entry{name: output.Alias}
		e.reads, e.plain = expr.Names(output.Text)
		e.reads = slices.DeleteFunc(e.reads, func(name string) bool {
			return output.Calls != nil && strings.HasPrefix(name, "#")
		})
		e.risky = !e.plain && output.Calls == nil
		for _, call := range output.Calls {
			names, plain := expr.Names(call.Argument)
			e.risky = e.risky || !plain && len(names) > 0
			e.name = cmp.Or(e.name, call.Function)
			e.reads = append(e.reads, names...)
			e.plain = false
		}
		if e.name == "" && e.plain {
			e.name = e.reads[0]
		} else if e.name == "" { // such as first-name, if there is such a column
			e.name = text
			e.reads = append(e.reads, text)
		}
		entries = append(entries, e)
	}
	return entries
}

func among(names []string, name string) bool { return indexOf(names, name) >= 0 }

// indexOf finds a name as an expression does: in another case, where there is none in its own.
func indexOf(names []string, name string) int {
	if at := slices.Index(names, name); at >= 0 {
		return at
	}
	return slices.IndexFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}

func named(entries []entry, name string) int {
	return slices.IndexFunc(entries, func(e entry) bool { return strings.EqualFold(e.name, name) })
}

// copying returns the place of the entry that is just a column, or -1.
func copying(entries []entry, column string) int {
	return slices.IndexFunc(entries, func(e entry) bool { return e.plain && strings.EqualFold(e.reads[0], column) })
}

// lineage is what a node does with columns.
type lineage struct {
	made   []entry    // the columns that it computes from its first input
	passes bool       // the other columns of that input are its own too
	keys   [2][]entry // what it must read of each input, whatever becomes of its columns
	all    bool       // it must read every column
	opaque bool       // nothing is known of its columns
	byKey  bool       // Rows that differ in its keys have no bearing on each other.

	orders     []entry  // It must read these too, and they are no keys.
	drops      []string // It does not pass these.
	multiplies bool     // A row may give several.
}

// passesOn reports whether a column of the input, if nothing is made under its name, is the node's too.
func (l lineage) passesOn(column string) bool { return l.passes && !among(l.drops, column) }

// mustRead reports whether a column of an input is needed whatever becomes of the node's own.
func (l lineage) mustRead(input int, column string) bool {
	reads := func(e entry) bool { return among(e.reads, column) }
	return slices.ContainsFunc(l.keys[input], reads) || slices.ContainsFunc(l.orders, reads)
}

func lineageOf(n *node) lineage {
	switch {
	case n.timeColumn != "":
		return lineage{passes: true, keys: [2][]entry{entriesOf([]string{n.timeColumn})}}
	case n.step == nil:
		return lineage{passes: true}
	}
	step, ok := n.step.(steps.Traceable)
	if !ok {
		return lineage{all: true, opaque: true}
	}
	own := step.Lineage()
	l := lineage{made: entriesOf(own.Selects), passes: own.Passes, all: own.ReadsAll, byKey: own.ByKey}
	l.keys[0] = entriesOf(own.Reads)
	l.orders = entriesOf(own.Orders)
	l.drops = own.Drops
	l.multiplies = own.Multiplies
	for _, name := range own.Adds {
		l.made = append(l.made, entry{name: name})
	}
	for _, name := range own.Replaces {
		l.made = append(l.made, entry{name: name, reads: []string{name}})
	}
	if join := n.join(); join != nil {
		l.keys[1] = entriesOf(join.WithKeys)
	}
	return l
}

// merges reports whether a join has a key of this name on both sides, which it gives as one column.
func (l lineage) merges(name string) bool {
	at := copying(l.keys[0], name)
	return at >= 0 && copying(l.keys[1], name) == at
}

// Passes reports whether a column that a step gives out, if it has one of that name, is its inputs' column of that
// name.
func Passes(step steps.Step, column string) bool {
	l := lineageOf(&node{step: step})
	if at := named(l.made, column); at >= 0 {
		return copying(l.made[at:at+1], column) == 0
	}
	if join, ok := step.(steps.Join); ok && !join.IsUnion() {
		return !strings.HasPrefix(column, join.Prefix) && (copying(l.keys[0], column) < 0 || l.merges(column))
	}
	return !l.opaque
}

// presence is whether a stream has a column.
type presence int

const (
	absent presence = iota
	unknown
	present
)

// has runs on the intake's goroutine, or where the graph is not running.
func (t *tracer) has(n *node, name string) presence {
	l := t.lineage[n.number]
	switch {
	case n.inputs == nil && n.shape != nil && among(ident.OfColumns(n.shape.Columns), name), named(l.made, name) >= 0:
		return present
	case n.inputs == nil && n.shape == nil, l.opaque:
		return unknown
	case n.inputs == nil || !l.passesOn(name):
		return absent
	case steps.Is[steps.AsOfJoin](n.step):
		return max(t.has(n.inputs[0], name), unknown)
	case n.join() != nil:
		return max(t.has(n.inputs[0], name), t.has(n.inputs[1], t.onTheRight(n, name)))
	default:
		return t.has(n.inputs[0], name)
	}
}

// onTheRight returns the name that a join's column has in its right input, if it is from there.
func (t *tracer) onTheRight(n *node, name string) string {
	bare, cut := strings.CutPrefix(name, n.join().Prefix)
	if cut && t.has(n.inputs[1], name) != present && t.has(n.inputs[0], bare) != absent {
		return bare
	}
	return name
}

// sources returns the columns of an input that one of a node's may be made of.
func (t *tracer) sources(n *node, input int, name string) []string {
	l := t.lineage[n.number]
	switch at := named(l.made, name); {
	case at >= 0:
		return l.made[at].reads
	case !l.passesOn(name):
		return nil
	case input == 0 || n.isUnion():
		return []string{name}
	case t.has(n.inputs[0], name) != present:
		return []string{t.onTheRight(n, name)}
	}
	if at := copying(l.keys[0], name); at >= 0 {
		return l.keys[1][at].reads
	}
	return nil
}

// results returns the columns of a node that one of an input's may go into.
func (t *tracer) results(n *node, input int, name string) (names []string) {
	l := t.lineage[n.number]
	if input == 1 && !n.isUnion() {
		switch t.has(n.inputs[0], name) {
		case absent:
			return []string{name}
		case present:
			return []string{n.join().Prefix + name}
		default:
			return []string{name, n.join().Prefix + name}
		}
	}
	for _, e := range l.made {
		if among(e.reads, name) {
			names = append(names, e.name)
		}
	}
	if l.passesOn(name) && named(l.made, name) < 0 {
		names = append(names, name)
	}
	return names
}

// Reads reports whether anything is made of a column of the table that a stream reads. In doubt it is.
// It runs on the intake's goroutine, or where the graph is not running.
func (g *Graph) Reads(stream, column string) bool {
	p, err := g.plan()
	return err != nil || p.trace().isRead(p.streams[stream].first, alias{name: column})
}

// alias is a name of a column.
type alias struct {
	name string

	// dormant says that a join would give it this name only if its left side had other columns.
	// A step that mentions the name may then need the old values. An output gets them by a copy.
	dormant bool
}

// isRead reports whether an output or a step takes a column of a node.
func (t *tracer) isRead(n *node, column alias) bool {
	isOutput := func(o Output) bool {
		s := t.streams[o.Stream]
		if s == nil || o.Late {
			return s != nil && s.last.reads(n)
		}
		return s.last == n && !column.dormant && (o.Omits == nil || !o.Omits(column.name))
	}
	if slices.ContainsFunc(t.Outputs, isOutput) {
		return true
	}
	for _, next := range t.nodes {
		for i, input := range next.inputs {
			if input == n && t.takes(next, i, column) {
				return true
			}
		}
	}
	return false
}

// mentions reports whether a column of an input is among the keys, or something is computed from it.
func (l lineage) mentions(input int, column string) bool {
	reads := func(e entry) bool { return among(e.reads, column) }
	return l.mustRead(input, column) || slices.ContainsFunc(l.made, reads)
}

// takes reports whether a node needs a column of one of its inputs, for itself or to pass it on.
func (t *tracer) takes(n *node, input int, column alias) bool {
	l := t.lineage[n.number]
	if l.all || l.mentions(input, column.name) {
		return true
	}
	if input == 0 || n.isUnion() {
		return l.passesOn(column.name) && t.isRead(n, column)
	}
	left := t.has(n.inputs[0], column.name)
	bare := alias{column.name, column.dormant || left == present}
	prefixed := alias{n.join().Prefix + column.name, column.dormant || left == absent}
	return t.isRead(n, bare) || t.isRead(n, prefixed)
}
