package dataflow

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/varve-cdc/varve/internal/mask"
	"github.com/varve-cdc/varve/streaming/steps"
)

// Over events, a new mask applies from then on. That will not do for a column that a step keeps in its state: a group
// would be split between its two spellings, and a total would go on showing a value that is now to be hidden. So the
// state notes the masks of such columns, and a change of them counts as a change of the step.

// noMasks tells a state that was made under none from one that is too old to say.
const noMasks = "none"

// masksOfState names the masks on the columns of events that a stream's steps keep, without showing any secret.
func (p *plan) masksOfState(s *planned) string {
	p, s = p.whole(s)
	trace := sync.OnceValue(p.trace)
	var found []string
	for _, n := range p.nodes {
		if s.Stateless || n.traits.Updating || !s.last.reads(n) {
			continue
		}
		prints, _ := mask.Rules{Columns: n.masks()}.Prints()
		for _, column := range slices.Sorted(maps.Keys(prints)) {
			if trace().isKept(n, column, s) {
				found = append(found, column+": "+prints[column])
			}
		}
	}
	slices.Sort(found)
	return cmp.Or(strings.Join(found, ", "), noMasks)
}

// masks returns those that a node applies, by column.
func (n *node) masks() map[string]string {
	if n.isReader() {
		return n.stream.MaskedColumns
	}
	step, _ := n.step.(steps.Mask)
	return step.Columns
}

// isKept reports whether a step of a stream makes state of a column of a node's events.
func (t *tracer) isKept(n *node, column string, s *planned) bool {
	if n.traits.Updating { // Such rows are kept whole, and the signature or the reader knows their masks.
		return false
	}
	for _, next := range t.nodes {
		for i, input := range next.inputs {
			if input != n {
				continue
			}
			if next.stream == s && t.keeps(next, i, column) {
				return true
			}
			names := t.results(next, i, column)
			if i == 1 { // Both, so that the answer does not depend on which columns the left side has shown so far.
				names = []string{column, next.join().Prefix + column}
			}
			if slices.ContainsFunc(names, func(name string) bool { return t.isKept(next, name, s) }) {
				return true
			}
		}
	}
	return false
}

// keeps reports whether a node has state that is keyed by a column of one of its inputs, or computed from it.
func (t *tracer) keeps(n *node, input int, column string) bool {
	if !n.keepsState() || steps.Is[steps.AsOfJoin](n.step) {
		return false
	}
	l := t.lineage[n.number]
	return l.all && !l.opaque || l.mentions(input, column)
}
