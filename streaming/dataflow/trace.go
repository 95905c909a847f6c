package dataflow

import (
	"fmt"
	"slices"

	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/op"
	"github.com/varve-cdc/varve/streaming/steps"
)

// Erased is what an output's table has forgotten, and keeps out.
//
// A graph traces that back through its steps, and these hold:
//
//  1. A step gives up a row only if all that could come of it is a forgotten key's, in every output
//     behind the step. It gives up a column only if no step must read it, and no output stores anything
//     made of it. So no other key's and no other column's result changes.
//  2. What a step has given up is taken out of its state, and of every item that reaches it later. A
//     retraction is judged as its row was, so a step never gets one of a row that it has given up.
//  3. A step notes in the checkpoint what it has been cleaned of. State that is older than an erasure is
//     cleaned by the first batch, whichever folder or copy it is from.
type Erased struct {
	// HasKey is given the text of each of the columns in Keys. It is nil where no key is forgotten.
	// Keys is nil where the table is gone.
	Keys   []string
	HasKey func(texts ...string) bool

	// KeyFields are the identities of Keys in the table.
	KeyFields []record.Field

	// Columns are the names under which columns were forgotten. HasColumn also knows one that has been renamed since.
	Columns   []string
	HasColumn func(name string, field record.Field) bool

	// Stored are all the columns that the table has.
	Stored []string

	// Reads are the columns that order the table's events or tell their kinds, forgotten or not.
	Reads []string

	// Truncates says that a row may stand for a truncate, whatever its key.
	Truncates bool

	// Version changes with each erasure.
	Version string
}

// keyPath is how, at some point of a graph, the rows are told that end as the forgotten keys of one output.
type keyPath struct {
	output  *Output
	form    keyForm
	columns []string
	lost    *obstacle // unless nil, why they cannot be told, or must stay

	// viaProgram says that the columns have passed an exec step, which vouches only for the source's key.
	viaProgram *obstacle
}

type keyForm int

const (
	byValues keyForm = iota // the columns are the table's key
	byID                    // the item's ID is its RowID
	byGroup                 // the columns are the group_by whose key is its RowID
)

// obstacle is why a step keeps something, and what a person can do about that.
type obstacle struct{ cause, fix string }

func (c keyPath) stoppedBy(n *node, format string, args ...any) keyPath {
	if c.lost == nil {
		c.lost = &obstacle{cause: n.String() + " " + fmt.Sprintf(format, args...)}
	}
	return c
}

// tracer follows a plan's erasures back from its outputs. Its slices are by node.
type tracer struct {
	*plan
	lineage []lineage
	out     []findings    // at a node's output
	in      [][2]findings // at its inputs, as far as its own consumers go
}

// findings are what has been traced to one point.
type findings struct {
	keyPaths []keyPath // one for each way to an output
	tainted  []string  // the columns that a forgotten one is made of, and those that are made of them
}

func (p *plan) trace() *tracer {
	t := &tracer{plan: p, out: make([]findings, len(p.nodes)), in: make([][2]findings, len(p.nodes))}
	for _, n := range p.nodes {
		t.lineage = append(t.lineage, lineageOf(n))
	}
	for _, n := range slices.Backward(p.nodes) {
		out := &t.out[n.number]
		for _, o := range t.outputsOf(n) {
			out.keyPaths = append(out.keyPaths, firstKeyPath(o, t.fields[o.Name], n))
			out.tainted = append(out.tainted, p.forgottenColumns(o)...)
		}
		for i, input := range n.inputs {
			in := &t.in[n.number][i]
			from := &t.out[input.number]
			for _, c := range out.keyPaths {
				in.keyPaths = append(in.keyPaths, t.back(n, i, c))
			}
			for _, name := range out.tainted {
				in.tainted = append(in.tainted, t.sources(n, i, name)...)
			}
			from.keyPaths = append(from.keyPaths, in.keyPaths...)
			from.tainted = append(from.tainted, in.tainted...)
		}
	}
	for _, n := range p.nodes {
		t.spread(n)
	}
	return t
}

// spread taints what a node makes of tainted columns, whether or not that goes into the forgotten one.
func (t *tracer) spread(n *node) {
	out := &t.out[n.number]
	for i, input := range n.inputs {
		t.in[n.number][i].tainted = t.out[input.number].tainted
		for _, name := range t.out[input.number].tainted {
			out.tainted = append(out.tainted, t.results(n, i, name)...)
		}
	}
	out.tainted = slices.Compact(slices.Sorted(slices.Values(out.tainted)))
}

// outputsOf leaves out the outputs of late records. A forgotten row is not late.
func (t *tracer) outputsOf(n *node) (outputs []*Output) {
	for i, o := range t.Outputs {
		if s := t.streams[o.Stream]; s != nil && s.last == n && !o.Late {
			outputs = append(outputs, &t.Outputs[i])
		}
	}
	return outputs
}

func firstKeyPath(o *Output, fields Fields, last *node) keyPath {
	e := o.Erased
	if e == nil || e.HasKey == nil {
		return keyPath{output: o, lost: stillNeeded(o)}
	}
	keys := fields.namesOf(e.KeyFields, e.Keys)
	if keys == nil && last.expected != nil { // The table is yet to be made again, and will take the stream's key.
		keys = last.expected.Keys
	}
	switch {
	case keys == nil:
		return keyPath{output: o, lost: &obstacle{cause: "the table is gone, and nothing says what its key is"}}
	case e.Truncates:
		return keyPath{output: o, lost: &obstacle{cause: "any row may be a truncate, by apply_as_truncates"}}
	case !slices.Equal(keys, []string{RowID}):
		return keyPath{output: o, columns: keys}
	case last.idKey() != "":
		return keyPath{output: o, lost: &obstacle{cause: "behind a mask the table's key is a hash, which no step knows"}}
	case last.traits.Updating:
		return keyPath{output: o, form: byID}
	default:
		return keyPath{
			output: o, lost: &obstacle{cause: "the table's key only counts its rows, and no step knows that number"},
		}
	}
}

func stillNeeded(o *Output) *obstacle {
	if o.Form == Messages {
		return &obstacle{cause: "flow " + o.Name + " still publishes it"}
	}
	return &obstacle{"flow " + o.Name + " still stores it", "forget it in " + o.Into.String() + " too"}
}

// held returns a key path at a node's output as far as the node can use it on its own state.
func (t *tracer) held(n *node, c keyPath) keyPath {
	switch a := n.grouping(); {
	case c.lost != nil:
	case c.viaProgram != nil && (a != nil || n.join() != nil),
		c.viaProgram != nil && n.inputs == nil && n.shape != nil && !sameSet(c.columns, n.shape.Keys):
		c.lost = c.viaProgram
	case slices.ContainsFunc(c.columns, func(name string) bool { return t.has(n, name) == absent }):
		return c.stoppedBy(n, "has no column that is the table's key")
	case a != nil:
		for _, name := range c.columns {
			if named(t.lineage[n.number].keys[0], name) < 0 && (name != op.WindowStart || a.Size+a.Gap == 0) &&
				(name != op.WindowEnd || a.Size == 0) {
				return c.stoppedBy(n, "computes %q, which is part of the table's key", name)
			}
		}
	}
	return c
}

func sameSet(a, b []string) bool {
	return len(a) == len(b) && !slices.ContainsFunc(a, func(name string) bool { return !among(b, name) })
}

// back returns a key path as it is at one of a node's inputs.
func (t *tracer) back(n *node, input int, c keyPath) keyPath {
	l := t.lineage[n.number]
	c = t.held(n, c)
	if c.lost != nil {
		return c
	}
	asOf, looksUp := n.step.(steps.AsOfJoin)
	_, keyed := n.work.(*sharded)
	switch {
	case steps.Is[steps.Exec](n.step) && n.traits.Updating && c.form == byID:
		return c
	case l.opaque:
		stopped := c.stoppedBy(n, "%s which rows its results come from", n.silence())
		if !steps.Is[steps.Exec](n.step) || !n.traits.Updating {
			return stopped
		}
		c.viaProgram = stopped.lost
		return c
	case n.hidesState():
		return c.stoppedBy(n, "cannot take rows out of its state")
	case c.form == byID && (l.multiplies || n.isUnion()):
		return c.stoppedBy(n, "gives its rows other IDs")
	case n.isUnion():
	case n.pairs():
		return t.backThroughJoin(n, input, c)
	case looksUp && slices.ContainsFunc(c.columns, func(name string) bool { return t.has(n.inputs[0], name) != present }):
		return c.stoppedBy(n, "may take the table's key from %s", asOf.Table)
	case n.grouping() != nil:
		byWindow := c.form == byID || among(c.columns, op.WindowStart) || among(c.columns, op.WindowEnd)
		if n.grouping().HasWindows() && byWindow {
			return c.stoppedBy(n, "needs the group's rows for its other windows, which are other keys")
		}
		if c.form == byID {
			c.form = byGroup
			for _, group := range l.keys[0] {
				c.columns = append(c.columns, group.name)
			}
		}
	case keyed && !looksUp:
		isNoKey := func(name string) bool { return copying(l.keys[0], name) < 0 }
		if !l.byKey || c.form == byID || !l.all && slices.ContainsFunc(c.columns, isNoKey) {
			return c.stoppedBy(n, "goes by other columns than the table's key, "+
				"so the results of other keys depend on these rows")
		}
	}
	c.columns = slices.Clone(c.columns)
	for i, name := range c.columns {
		if at := named(l.made, name); at >= 0 && !l.made[at].plain {
			return c.stoppedBy(n, "computes %q, which is part of the table's key", name)
		} else if at >= 0 {
			c.columns[i] = l.made[at].reads[0]
		}
	}
	return c
}

// backThroughJoin lets a side's rows go where each of their results has the key, and no row of the other side
// would stand alone without them.
func (t *tracer) backThroughJoin(n *node, side int, c keyPath) keyPath {
	isOuter := func(side int) bool {
		return n.join().Type == "full" || n.join().Type == [...]string{"left", "right"}[side]
	}
	var columns [2][]string
	for _, name := range c.columns {
		own, equal := t.inSides(n, name)
		for s := range columns {
			if own[s] != "" {
				columns[s] = append(columns[s], own[s])
			} else if equal[s] != "" && !isOuter(s) {
				columns[s] = append(columns[s], equal[s])
			}
		}
	}
	switch {
	case c.form == byID || len(columns[side]) < len(c.columns):
		return c.stoppedBy(n, "may pair the rows of flow %s with those of other keys", n.inputs[side].stream.Flow)
	case isOuter(1-side) && len(columns[1-side]) < len(c.columns):
		return c.stoppedBy(n, "would take the partners of these rows for rows that have none")
	}
	c.columns = columns[side]
	return c
}

// inSides returns, for each side of a join, the column that one of the join's is, and one that equals it in every pair.
func (t *tracer) inSides(n *node, name string) (own, equal [2]string) {
	keys, side := t.lineage[n.number].keys, 0
	switch left := t.has(n.inputs[0], name); {
	case left == present || copying(keys[0], name) >= 0:
	case left == absent:
		side = 1
		name = t.onTheRight(n, name)
	default:
		return own, equal
	}
	own[side] = name
	if at := copying(keys[side], name); at >= 0 && keys[1-side][at].plain {
		equal[1-side] = keys[1-side][at].reads[0]
		if equal[1-side] == name { // the two are one column
			own[1-side] = name
		}
	}
	return own, equal
}

// needs returns why a column of a node's output cannot be given up, or nil.
func (t *tracer) needs(n *node, name string) *obstacle {
	if n.inputs == nil && n.traits.Updating && n.shape != nil && among(n.shape.Keys, name) {
		return &obstacle{cause: fmt.Sprintf("%q identifies the rows of the source", name)}
	}
	isGroup := named(t.lineage[n.number].keys[0], name) >= 0 || name == op.WindowStart || name == op.WindowEnd
	if n.grouping() != nil && isGroup {
		return &obstacle{cause: fmt.Sprintf("%s groups by %q, so a table's %s has that too", n, name, RowID)}
	}
	// The retraction of a row that was set aside is known only by failing again.
	if made := t.lineage[n.number].made; n.stream.Quarantine && n.takesUpdates() && named(made, name) >= 0 &&
		made[named(made, name)].risky {
		return &obstacle{cause: fmt.Sprintf("%s computes %q to tell which rows it has set aside", n, name)}
	}
	for _, o := range t.outputsOf(n) {
		if !among(t.forgottenColumns(o), name) {
			return stillStored(o, name)
		} else if among(o.Erased.Reads, name) {
			return &obstacle{cause: fmt.Sprintf("the auto_cdc of flow %s reads %q", o.Name, name)}
		}
	}
	for _, next := range t.nodes {
		for i, input := range next.inputs {
			if input != n {
				continue
			}
			if why := t.needsOfInput(next, i, name); why != nil {
				return why
			}
		}
	}
	return nil
}

func stillStored(o *Output, column string) *obstacle {
	if o.Form == Messages {
		return stillNeeded(o)
	}
	return &obstacle{
		fmt.Sprintf("flow %s still stores it, in %q", o.Name, column), fmt.Sprintf("forget the column %q of %s too",
			column, o.Into),
	}
}

func (t *tracer) needsOfInput(n *node, input int, name string) *obstacle {
	l := t.lineage[n.number]
	if l.all || n.hidesState() || l.mustRead(input, name) {
		return &obstacle{cause: fmt.Sprintf("%s reads %q", n, name)}
	}
	for _, result := range t.results(n, input, name) {
		if why := t.needs(n, result); why != nil {
			return why
		}
	}
	return nil
}
