package dataflow

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/keyed"
	"github.com/varve-cdc/varve/streaming/op"
)

// This file takes a database's copy in parts through a graph.
//
// A reader takes the copy's rows as updates. Each row that it keeps from then on has the copy's mark, where a message's
// has its order, and at the end it deletes the rows that lack that. A relay passes the copy on to a table's writer.

// partEnding follows the mark of a row that the copy has given, and that the log has not changed since.
const partEnding = 'P'

// rekeyedEntry begins the entries of rows that are on their way to another key. None outlasts the change that made it.
const rekeyedEntry = 'K'

// savedParts is a reader's copy in parts, while that is under way. It is never modified.
type savedParts struct {
	// Mark is nil where the reader had no rows before, and an index checks the key.
	Mark []byte `json:"mark,omitempty"`

	// Scope, unless nil, has the only rows that the end deletes. Its column is a place in the layout.
	Scope *record.Scope `json:"scope,omitempty"`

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
	parts := &savedParts{Incomplete: r.isIncomplete(), Scope: record.ScopeOf(begin.Row, r.layout.places)}
	if r.saved.Copied || begin.Schema.Unchecked {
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
				r.saved.Parts = new(*r.saved.Parts)
				r.saved.Parts.Incomplete = true
			}
		}
	}
}

// endParts deletes the rows that neither the copy nor the log has given since the copy began.
func (r *reader) endParts(n *node, in *intake) error {
	parts := r.saved.Parts
	if parts != nil && parts.Mark != nil && r.rows != nil {
		isStale := func(mark []byte, row record.Row) bool {
			return !bytes.HasPrefix(mark, parts.Mark) && parts.Scope.Has(n.shape.Columns, row)
		}
		if err := r.retract(n, in, event{}, isStale); err != nil {
			return err
		}
	}
	r.saved.Parts = nil
	return nil
}

// proves reports whether a row that the reader has under some mark is known to be in the source, and to be another
// than the one which a change adds under its key.
func (p *savedParts) proves(adding record.Op, shape *op.Shape, mark []byte, row record.Row) bool {
	if !bytes.HasPrefix(mark, p.Mark) {
		return !p.Scope.Covers(shape.Columns, row)
	}
	return adding != record.Part || len(mark) > len(p.Mark)
}

// markAsCopied notes that the row of a key, if it has one, has come from the copy.
func (r *reader) markAsCopied(key []byte) {
	if mark, row := r.current(key); len(row) > 0 && mark != nil {
		r.rows.Put(key, append(record.Row{}.Append(append(slices.Clip(mark), partEnding)), row...))
	}
}

// rekey puts the reader's rows under the key that its table has now, as a copy in parts begins. So the steps keep them
// until their parts come. A row that lacks the key, or shares it, is left to the copy.
func (r *reader) rekey(n *node, in *intake) error {
	var count uint64
	err := r.retract(n, in, event{}, func(_ []byte, row record.Row) bool {
		count++
		r.rows.Put(binary.BigEndian.AppendUint64([]byte{rekeyedEntry}, count), bytes.Clone(row))
		return true
	})
	if err != nil {
		return err
	}
	return r.eachEntry(in, rekeyedEntry, func(entry keyed.Entry) {
		row := record.Row(bytes.Clone(entry.Value))
		r.rows.Delete(entry.Key)
		if key, err := r.keyOf(n.shape, row); err == nil && r.rows.Get(key) == nil {
			r.apply(n, in.batch, key, event{row: row})
		}
	})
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
		c.Row = nil
	case record.Part:
		c.Op = record.Copy
	case record.EndParts, record.EndResync:
		return c, false
	}
	return c, true
}
