package dataflow

import (
	"slices"

	"github.com/varve-cdc/varve/record"
)

// This file says when the result of steps over a database is right. It has a gap wherever
// one of its tables has, and until the first copies of all its tables have come.

func firstCopy(table record.Name, at record.Stamp) record.Gap {
	return record.Gap{Table: table, To: at, Reason: "before the first copy"}
}

// unobserved corrects the gap of a copy that the input takes for a first one, where the target has had the table.
func (o *outlet) unobserved(gap record.Gap) record.Gap {
	if gap.From == 0 && o.has.Checkpoint != nil {
		gap.From = o.has.Checkpoint.Stamp
		gap.Reason = "the state was lost"
	}
	return gap
}

// awaitCopy opens a gap in one of the output's tables, which lasts until the next copy of that. The source does
// not know of it.
func (o *outlet) awaitCopy(table record.Name, from record.Stamp, reason string) {
	if o.awaited(table) < 0 {
		o.saved.Gaps = append(slices.Clip(o.saved.Gaps), record.Gap{Table: table, From: from, Reason: reason})
	}
}

// awaited returns the place of a table's open gap, or -1.
func (o *outlet) awaited(table record.Name) int {
	return slices.IndexFunc(o.saved.Gaps, func(gap record.Gap) bool { return gap.Table == table })
}

// announceGaps tells the target of the open gaps, before its first commit in a run could claim that it is complete.
func (o *outlet) announceGaps(chunk *record.Chunk) {
	if o.announced {
		return
	}
	o.announced = true
	for _, gap := range o.saved.Gaps {
		if !o.relays() {
			gap.Table = o.Table
		}
		chunk.Gaps = append(chunk.Gaps, gap)
	}
}

// noteCopy ends the gap that a relayed table has had until a copy.
func (o *outlet) noteCopy(begin record.Change, chunk *record.Chunk) {
	table := begin.Schema.Name
	had := slices.Contains(o.saved.Copied, table)
	if !had {
		o.saved.Copied = append(slices.Clip(o.saved.Copied), table)
	}
	o.noteParts(begin, !had || o.awaited(table) >= 0, chunk)
	if at := o.awaited(table); at >= 0 {
		gap := o.saved.Gaps[at]
		gap.To = begin.Stamp
		chunk.Gaps = append(chunk.Gaps, gap)
		o.saved.Gaps = slices.Delete(slices.Clone(o.saved.Gaps), at, at+1)
	} else if !had {
		chunk.Gaps = append(chunk.Gaps, firstCopy(table, begin.Stamp))
	}
}

// untilCopied leaves a gap open if some of the output's tables have not been copied. addGaps closes it.
func (o *outlet) untilCopied(b *batch, gap record.Gap) record.Gap {
	if b.awaitsCopy(o.node) {
		gap.To = 0
		o.saved.Gaps = append(slices.Clip(o.saved.Gaps), gap)
	}
	return gap
}

// replaceLost empties a table that has rows from a state which was lost, as its new rows begin to come.
func (o *outlet) replaceLost(b *batch, chunk *record.Chunk) {
	if !o.saved.Replaces || o.schema == nil {
		return
	}
	o.saved.Replaces = false
	lost := o.unobserved(record.Gap{})
	if o.saved.Missed != nil {
		lost = *o.saved.Missed
		o.saved.Missed = nil
	}
	lost.Table = o.Table
	lost.To = o.stampOf(b)
	if lost.Reason == "" && b.awaitsCopy(o.node) {
		lost.Reason = "the flow was edited, and needed a copy"
	}
	if lost.Reason != "" && o.logged() {
		chunk.Gaps = append(chunk.Gaps, o.untilCopied(b, lost))
	}
	o.add(b, chunk, record.Change{Op: record.Truncate})
}

// addGaps gives the output the gaps of the tables that it is computed from.
func (o *outlet) addGaps(b *batch, chunk *record.Chunk) {
	if !o.logged() || len(o.saved.Copied) == 0 {
		return
	}
	o.announceGaps(chunk)
	if b.chunk != nil {
		o.takeGaps(b, chunk)
	}
	if o.saved.Gaps != nil && !b.awaitsCopy(o.node) {
		for _, gap := range o.saved.Gaps {
			gap.Table = o.Table
			gap.To = o.stampOf(b)
			chunk.Gaps = append(chunk.Gaps, gap)
		}
		o.saved.Gaps = nil
	}
}

// takeGaps passes on those of the input. Copies in parts that begin together end one by one, so the output ends their gap.
func (o *outlet) takeGaps(b *batch, chunk *record.Chunk) {
	for _, gap := range b.chunk.Gaps {
		follows := func(r *reader) bool { return r.input == b.input && r.selects(gap.Table) }
		if gap.From == 0 || !slices.ContainsFunc(o.node.readers(), follows) {
			continue
		}
		gap.Table = o.Table
		if gap.Reason == record.PartsReason {
			if slices.ContainsFunc(o.saved.Gaps, func(open record.Gap) bool { return open.From <= gap.From }) {
				continue
			}
			gap.To = 0
			o.saved.Gaps = append(slices.Clip(o.saved.Gaps), gap)
		} else {
			o.noteInputGap(gap)
		}
		chunk.Gaps = append(chunk.Gaps, gap)
	}
}

// hasPartsGap reports whether an output that has its rows is in the gap of a copy in parts, or enters that with a batch.
func (o *outlet) hasPartsGap(b *batch) bool {
	isOfParts := func(gap record.Gap) bool { return gap.Reason == record.PartsReason }
	return len(o.saved.Copied) > 0 && !o.saved.Replaces &&
		(slices.ContainsFunc(o.saved.Gaps, isOfParts) || b.chunk != nil && slices.ContainsFunc(b.chunk.Gaps, isOfParts))
}

func (o *outlet) noteInputGap(gap record.Gap) {
	o.saved.InputGaps = slices.DeleteFunc(slices.Clone(o.saved.InputGaps), func(open record.Gap) bool {
		return open.From == gap.From
	})
	if gap.To == 0 {
		o.saved.InputGaps = append(o.saved.InputGaps, gap)
	}
}

// adoptInputGaps has the output end those by itself, since it has missed changes among which their ends may be.
// The source tells again of any that is still open.
func (o *outlet) adoptInputGaps() {
	o.saved.Gaps = append(slices.Clip(o.saved.Gaps), o.saved.InputGaps...)
	o.saved.InputGaps = nil
}
