package dataflow

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/streaming/steps"
)

// Remnant is state that an erasure does not reach.
type Remnant struct {
	Step  string `json:"step"`
	Cause string `json:"cause"`
	Fix   string `json:"fix"`
}

// Remnants says which steps in front of an output keep a key of its table, given as the text of its
// values, or else a column. The outputs' Erased count it as forgotten. The graph is not running.
func (g *Graph) Remnants(output string, key []string, column string) (remnants []Remnant, _ error) {
	p, err := g.plan()
	if err != nil {
		return nil, err
	}
	journal, err := g.Store.Journal()
	if err != nil {
		return nil, err
	}
	last, err := loadSaved(journal)
	if err != nil {
		return nil, err
	}
	p.loadFields(last)
	for _, n := range p.nodes {
		if saved := last.Streams[n.stream.Name]; saved != nil && n.inputs == nil {
			n.shape = saved.Reader.Shape
		}
	}
	at := slices.IndexFunc(g.Outputs, func(o Output) bool { return o.Name == output })
	if at < 0 || p.streams[g.Outputs[at].Stream] == nil || g.Outputs[at].Late {
		return nil, nil
	}
	t, o := p.trace(), &g.Outputs[at]
	add := func(n *node, why *obstacle) {
		if why == nil || !n.keepsState() {
			return
		}
		r := Remnant{n.String(), why.cause, cmp.Or(why.fix, n.remedy(column))}
		if n.inputs == nil {
			r.Step = "flow " + n.stream.Flow + ", its copy of the source's table"
		}
		if !slices.Contains(remnants, r) {
			remnants = append(remnants, r)
		}
	}
	if column != "" {
		t.findColumn(p.streams[o.Stream].last, column, add)
		return remnants, nil
	}
	for _, n := range p.nodes {
		t.findKey(n, o, key, add)
	}
	return remnants, nil
}

// remedy says how a node comes to let go of rows that it cannot be made to.
func (n *node) remedy(column string) string {
	const anew = "run once with --full-refresh, and forget it again"
	work, keyed := n.work.(*sharded)
	switch {
	case column != "":
		return "mask the column before the steps, " + anew
	case steps.Is[steps.Transform](n.step):
		return "have the transform clear that state, or give it a TTL, and forget it again"
	case n.mirrors():
		return "delete the rows in the source, and forget it again"
	case keyed && work.expires:
		return "forget it again once the step's window or ttl has ended"
	default:
		return "take the rows out of the feed or mask them before the steps, " + anew
	}
}

func (n *node) takesUpdates() bool {
	return slices.ContainsFunc(n.inputs, func(input *node) bool { return input.traits.Updating })
}

// mirrors reports whether all of a node's rows go when they are deleted in the sources.
func (n *node) mirrors() bool {
	return n.traits.Updating && !slices.ContainsFunc(n.inputs, func(input *node) bool { return !input.mirrors() })
}

// hiddenState is the obstacle of a node whose operator cannot clean its state.
func (n *node) hiddenState() *obstacle {
	if steps.Is[steps.Transform](n.step) {
		return &obstacle{cause: "its state is written by code of your own, and cannot be told apart"}
	}
	return &obstacle{cause: "it cannot take anything out of its state"}
}

// silence begins a sentence on what is not known of a node that has no lineage.
func (n *node) silence() string {
	if steps.Is[steps.Transform](n.step) || steps.Is[steps.Exec](n.step) {
		return "is code of your own, and nothing says"
	}
	return "does not say"
}

func (t *tracer) findKey(n *node, o *Output, key []string, add func(*node, *obstacle)) {
	switch feeds := slices.ContainsFunc(t.out[n.number].keyPaths, func(c keyPath) bool { return c.output == o }); {
	case !feeds:
	case n.hidesState():
		add(n, n.hiddenState())
	case n.isKeyedByOutput():
		add(n, keepsKey(t.ownKeyPaths(n), o, key))
	default:
		for i := range n.inputs {
			add(n, keepsKey(t.in[n.number][i].keyPaths, o, key))
		}
		if !steps.Is[steps.AsOfJoin](n.step) || !n.traits.Updating {
			return
		}
		if before := statefulBefore(n); before.inputs != nil || keepsKey(t.ownKeyPaths(before), o, key) != nil {
			add(n, &obstacle{cause: "it knows what it added to a row only by that row's identity"})
		}
	}
}

// keepsKey returns why the rows of an output's key stay at a point that has some key paths, or nil if they go.
func keepsKey(keyPaths []keyPath, o *Output, key []string) *obstacle {
	for _, own := range keyPaths {
		if own.output != o {
			continue
		}
		if own.lost != nil {
			return own.lost
		}
		for _, other := range keyPaths {
			if why := other.spares(own, key); why != nil {
				return why
			}
		}
	}
	return nil
}

// spares returns why a key path may not match all the rows in which another finds a key.
func (c keyPath) spares(own keyPath, key []string) *obstacle {
	unlike := &obstacle{cause: fmt.Sprintf("flow %s reads these rows too, and has another key than (%s)",
		c.output.Name, strings.Join(own.output.Erased.Keys, ", "))}
	switch {
	case c.lost != nil:
		return c.lost
	case c.form != own.form || c.form == byGroup && !slices.Equal(c.columns, own.columns):
		return unlike
	case c.form == byValues:
		var texts []string
		for _, name := range c.columns {
			if !among(own.columns, name) {
				return unlike
			}
			texts = append(texts, key[indexOf(own.columns, name)])
		}
		key = texts
	}
	if c.output.Erased.HasKey(key...) {
		return nil
	}
	return stillNeeded(c.output)
}

// findColumn looks at a node that gives out a column, and at those in front of it.
func (t *tracer) findColumn(n *node, name string, add func(*node, *obstacle)) {
	l := t.lineage[n.number]
	asOf, looksUp := n.step.(steps.AsOfJoin)
	switch {
	case t.has(n, name) == absent:
		return
	case n.hidesState():
		add(n, n.hiddenState())
	case n.isKeyedByOutput() || named(l.made, name) >= 0:
		add(n, t.needs(n, name))
	case looksUp && t.has(n.inputs[0], name) != present:
		cause := fmt.Sprintf("it has a copy of %s, which %q may come from", asOf.Table, name)
		add(n, &obstacle{cause, "forget the column in that table too"})
	}
	for i, input := range n.inputs {
		if l.opaque {
			eachBefore(input, func(before *node) {
				add(before, &obstacle{cause: fmt.Sprintf("%s %s what it makes %q of", n, n.silence(), name)})
			})
		}
		for _, source := range t.sources(n, i, name) {
			keysOnly := steps.Is[steps.Dedupe](n.step) && !n.traits.Updating && !l.all
			isKey := slices.ContainsFunc(l.keys[i], func(e entry) bool { return among(e.reads, source) })
			if t.has(input, source) != absent && (isKey || !keysOnly) {
				add(n, t.needsOfInput(n, i, source))
			}
			t.findColumn(input, source, add)
		}
	}
}

func eachBefore(n *node, visit func(*node)) {
	visit(n)
	for _, input := range n.inputs {
		eachBefore(input, visit)
	}
}
