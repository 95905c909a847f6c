package dataflow

import (
	"context"
	"math"
	"slices"

	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/op"
)

// This file has the sender of an ordered exchange say how far it has come. exchange_order.go says why.

// progress is how far some rows have come, by the times of their messages.
type progress struct {
	// Latest is the time of the latest message.
	Latest record.Stamp `json:"latest"`

	// Before is a time before which no row is to come, unless its message is late.
	Before record.Stamp `json:"before"`
}

// report is what a sender tells every partition. It is the row of a Describe that has no schema.
type report struct {
	progress

	// lateFrom, unless zero, is the time of the earliest message that has come late since the last report.
	lateFrom record.Stamp
}

func (r report) change() record.Change {
	row := record.Row{}.AppendInt(int64(r.Latest)).AppendInt(int64(r.Before)).AppendInt(int64(r.lateFrom))
	return record.Change{Op: record.Describe, Row: row, Message: &record.Message{Time: record.Stamp(op.MinWatermark)}}
}

func reportIn(c *record.Change) (r report, found bool) {
	if c.Op != record.Describe || c.Row == nil {
		return r, false
	}
	row := fields(c.Row)
	r.Latest = record.Stamp(row.next().Int())
	r.Before = record.Stamp(row.next().Int())
	r.lateFrom = record.Stamp(row.next().Int())
	return r, true
}

// earliestLate returns the least lateFrom of the reports among some changes, or zero.
func earliestLate(changes []record.Change) (from record.Stamp) {
	for i := range changes {
		if r, found := reportIn(&changes[i]); found {
			from = earlier(from, r.lateFrom)
		}
	}
	return from
}

// sourceProgress is how far a partition of a source is known to have no more messages.
type sourceProgress struct {
	before record.Stamp

	// heard is a time that some partition had reached when the clock showed heardAt.
	heard, heardAt record.Stamp
}

// noteCaughtUp moves a source on to the time that had been heard of before it was last read to its end.
func (in *intake) noteCaughtUp(input int, partitions []record.Partition) {
	if len(in.sorters) == 0 || len(partitions) == 0 || in.Inputs[input].Exchange != nil {
		return
	}
	own := &in.sourceProgress[input]
	if own.heard >= own.before && own.heard != 0 {
		if slices.ContainsFunc(partitions, func(p record.Partition) bool { return p.CaughtUp <= own.heardAt }) {
			return
		}
		own.before = own.heard + 1
		in.touch()
	}
	for _, s := range in.sorters {
		own.heard = max(own.heard, s.received().Latest)
	}
	own.heardAt = record.Stamp(in.now())
}

// progressOfInputs returns how far the steps have been given each input.
func (in *intake) progressOfInputs() []progress {
	all := make([]progress, len(in.Inputs))
	for input := range all {
		all[input].Before = in.sourceProgress[input].before
		if s := in.sorters[input]; s != nil {
			all[input] = s.released()
		}
	}
	return all
}

// isOrdered reports whether the output is an exchange that dates its rows.
func (o *Output) isOrdered() bool { return o.Exchange != nil && o.Exchange.Ordered }

// progressAt returns how far an output's inputs have come at the end of an epoch.
func (o *outlet) progressAt(e *epoch) progress {
	all := progress{Before: math.MaxInt64}
	for _, r := range o.node.readers() {
		own := e.progress[r.input]
		if !r.exchanged { // A partition of a source has its messages in order.
			own.Before = max(own.Before, o.saved.Latest)
		}
		all.Latest = max(all.Latest, own.Latest)
		all.Before = min(all.Before, own.Before)
	}
	return all
}

// tellProgress ends an epoch of an ordered exchange with a report, unless there is nothing new to say.
func (o *outlet) tellProgress(ctx context.Context, e *epoch) error {
	if !o.isOrdered() {
		return nil
	}
	now := report{progress: progress{Latest: o.saved.Latest, Before: o.progressAt(e).Before}, lateFrom: o.lateFrom}
	if now == (report{progress: o.told}) {
		return nil
	}
	o.told = now.progress
	o.lateFrom = 0
	return o.write(ctx, &record.Chunk{Changes: []record.Change{now.change()}})
}
