package dataflow

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/varve-cdc/varve/record"
)

// This file takes a database's copy in parts through a graph.
//
// A reader takes the copy's rows as updates. Each row that it keeps from then on has the copy's mark, where a message's
// has its order, and at the end it deletes the rows that lack that. A relay passes the copy on to a table's writer.

// savedParts is a reader's copy in parts, while that is under way.
type savedParts struct {
	// Mark is nil where the reader had no rows before.
	Mark []byte `json:"mark,omitempty"`

	// Incomplete says that the reader lacks rows or values until the end.
	Incomplete bool `json:"incomplete,omitempty"`
}

// isIncomplete reports whether a reader of a database's table waits for a copy to begin or to end.
func (r *reader) isIncomplete() bool {
	return !r.saved.Copied || r.awaitsCopy || r.saved.Parts != nil && r.saved.Parts.Incomplete
}

// partsFrom returns what the reader is to keep of a copy that begins with a change.
func (r *reader) partsFrom(begin *record.Change) *savedParts {
	if begin.Op != record.BeginParts {
		return nil
	}
	parts := &savedParts{Incomplete: r.isIncomplete()}
	if r.saved.Copied {
		parts.Mark = binary.BigEndian.AppendUint64(nil, uint64(begin.Stamp))
	}
	return parts
}

// notePartsGaps tells the readers of an input which of their tables the source says are wrong until their copies end.
func (in *intake) notePartsGaps(input int, gaps []record.Gap) {
	for _, gap := range gaps {
		if gap.Reason != record.PartsReason || gap.To != 0 {
			continue
		}
		for _, n := range in.readers {
			if r := n.work.(*reader); r.input == input && r.selects(gap.Table) && r.saved.Parts != nil {
				r.saved.Parts = &savedParts{Mark: r.saved.Parts.Mark, Incomplete: true}
			}
		}
	}
}

// endParts deletes the rows that neither the copy nor the log has given since the copy began.
func (r *reader) endParts(n *node, in *intake, end *record.Change) error {
	parts := r.saved.Parts
	if parts != nil && parts.Mark != nil && r.rows != nil {
		scope := record.ScopeOf(end.Row)
		if scope != nil {
			scope.Column = r.layout.places([]int{scope.Column})[0]
		}
		isStale := func(mark []byte, row record.Row) bool {
			return !bytes.Equal(mark, parts.Mark) &&
				(scope == nil || scope.Has(n.shape.Columns[scope.Column].Type, row.At(scope.Column)))
		}
		if err := r.retract(n, in, event{}, isStale); err != nil {
			return err
		}
	}
	r.saved.Parts = nil
	return nil
}

// noteParts gives a relayed table a gap for as long as its copy lasts, if the output is wrong meanwhile and the source
// may not know that. It ends that gap with the copy, or with another that takes its place.
func (o *outlet) noteParts(c record.Change, isWrong bool, chunk *record.Chunk) {
	table := c.Schema.Name
	if at := slices.IndexFunc(o.saved.PartsGaps, func(gap record.Gap) bool { return gap.Table == table }); at >= 0 {
		gap := o.saved.PartsGaps[at]
		gap.To = c.Stamp
		chunk.Gaps = append(chunk.Gaps, gap)
		o.saved.PartsGaps = slices.Delete(slices.Clone(o.saved.PartsGaps), at, at+1)
		isWrong = true
	}
	if c.Op == record.BeginParts && isWrong && o.Form != Messages {
		gap := record.Gap{Table: table, From: c.Stamp, Reason: record.PartsReason}
		chunk.Gaps = append(chunk.Gaps, gap)
		o.saved.PartsGaps = append(slices.Clip(o.saved.PartsGaps), gap)
	}
}

// asMessage returns a change as an output of messages has it, or false if it has none for it. Such an output is copied
// in parts only for the first time, so the copy removes nothing.
func asMessage(c record.Change) (record.Change, bool) {
	switch c.Op {
	case record.BeginParts:
		c.Op = record.BeginCopy
	case record.Part:
		c.Op = record.Copy
	case record.EndParts, record.EndResync:
		return c, false
	}
	return c, true
}
