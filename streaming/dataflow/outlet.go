package dataflow

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"github.com/varve-cdc/varve/internal/format"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/op"
)

// longestID is the most bytes of a RowID. Any database can index that.
const longestID = 255

// outlet makes an output's chunks. It runs in the last stage.
type outlet struct {
	*Output
	run    *run
	input  int
	stream *planned // nil for a relay
	node   *node
	outbox *Outbox // nil where it is eager

	// hasSkipped says that its positions are past all that an earlier run can have sent.
	hasSkipped bool

	// absent says that it is new and its consumer has stalled, so it is left out of this run.
	absent bool

	// backfills says that it has yet to be given what a feed had before it.
	backfills bool

	// recomputed says that it takes the rows of this run's recomputation.
	recomputed bool

	// ended says that its consumer has returned.
	ended atomic.Bool

	// missedFor is why its target lacks changes, where that is known. Announced says that it has been told of its
	// open gaps.
	missedFor string
	announced bool

	screened screenedTable

	has   Committed // by the target, at the start
	saved savedOutput
	epoch uint64
	used  bool     // in this epoch
	mark  int64    // the last that it told, if not zero
	told  progress // the last that it reported

	shape    *op.Shape
	schema   *record.Schema
	columns  []int  // those of the shape that have names; nil for all
	idKey    string // Unless it is empty, the rows' IDs are hashed with it.
	stamp    record.Stamp
	lateFrom record.Stamp // This is the time of the earliest message that has come late in this epoch, or zero.
	row      record.Row
	arena    format.Arena
}

func (o *outlet) relays() bool { return o.stream == nil }

// reads reports whether the output is made of an input.
func (o *outlet) reads(input int) bool {
	if o.relays() {
		return o.input == input
	}
	return slices.ContainsFunc(o.node.readers(), func(r *reader) bool { return r.input == input })
}

func (o *outlet) take(ctx context.Context, b *batch) error {
	if !b.scope.outlets[o] {
		o.endEpoch(b)
		return nil
	}
	var err error
	if o.relays() {
		err = o.relay(ctx, b)
	} else {
		err = o.convert(ctx, b)
	}
	if err != nil || b.epoch == nil {
		return err
	}
	if err := o.tellMark(ctx, b); err != nil {
		return err
	}
	if err := o.tellProgress(ctx, b.epoch); err != nil {
		return err
	}
	if o.Eager != nil {
		b.epoch.sent = append(b.epoch.sent, o.Eager.Sent())
	} else if err := o.close(ctx, b); err != nil {
		return err
	}
	o.saved.Role = o.role()
	o.saved.Exchange = o.Exchange.String()
	o.saved.Masked = true
	b.epoch.saved.Outputs[o.Name] = o.saved
	o.endEpoch(b)
	return nil
}

// endEpoch moves on to the next epoch, if one ends with a batch.
func (o *outlet) endEpoch(b *batch) {
	if b.epoch == nil {
		return
	}
	if o.outbox != nil {
		o.outbox.endEpoch(b.epoch)
	}
	o.epoch++
	o.used = false
}

// blame marks an error as that of the output's stream, if it has one.
func (o *outlet) blame(err error) error {
	if o.relays() || o.Eager != nil {
		return sharedError{err}
	}
	return o.stream.blame(err)
}

// inputsAt returns how far the inputs had been read for the output when an epoch ended.
func (o *outlet) inputsAt(e *epoch) map[string]savedInput {
	if e.heldAt != nil && e.saved.Streams[o.Stream].Stop != nil {
		return e.heldAt
	}
	return e.saved.Inputs
}

// readThrough returns the stamp up to which all the databases have been read, or zero.
func (o *outlet) readThrough(inputs map[string]savedInput) (through record.Stamp) {
	for _, input := range o.run.Inputs {
		if at := inputs[input.Name].Checkpoint; input.Kind == Log && at != nil {
			through = min(cmp.Or(through, at.Stamp), at.Stamp)
		}
	}
	return through
}

// close has the target commit an epoch. A table commits one that is empty too, so that its complete_through moves on.
func (o *outlet) close(ctx context.Context, b *batch) error {
	switch end := &o.saved.End; {
	case o.relays() && o.Form != Messages:
		if end.Stamp == 0 || !o.used {
			return nil
		}
	case !o.used && (o.Form == Messages || o.Late || o.schema == nil && !o.goesOn()):
		return nil
	case o.Dated && end.Stamp > 0:
		end.Position++
	case o.logged() && end.Stamp > 0:
		through := min(record.Stamp(b.now), cmp.Or(o.readThrough(o.inputsAt(b.epoch)), record.Stamp(b.now)))
		end.Position++
		end.Stamp = max(end.Stamp, through)
		end.Resume = o.resumeAfter(b.epoch)
	default:
		end.Position++
		end.Stamp = max(end.Stamp+1, record.Stamp(b.now))
	}
	return o.write(ctx, &record.Chunk{Gaps: o.lateGaps(), End: new(o.saved.End), Barrier: o.outbox.alone})
}

// goesOn reports whether the output has the stamps of its inputs, and an earlier run has given it its rows.
func (o *outlet) goesOn() bool {
	return (o.logged() || o.Dated) && len(o.saved.Copied) > 0 && !o.saved.Replaces
}

// logged reports whether the output's stamps are a database's.
func (o *outlet) logged() bool {
	return o.stream != nil && o.stream.Logged && (o.Form == Rows || o.Form == Versioned) && !o.Late
}

// takesTransactions reports whether the output needs each of a database's transactions in a batch by itself.
func (o *outlet) takesTransactions() bool {
	return o.stream != nil && o.stream.Logged && (o.Form == Versioned || o.Form == Sequenced) && !o.Late
}

func (o *outlet) write(ctx context.Context, chunk *record.Chunk) (err error) {
	if chunk.Changes, err = o.screen(chunk.Changes); err != nil {
		return err
	}
	o.used = true
	if o.Eager != nil {
		return o.Eager.Write(ctx, chunk)
	}
	if o.Filter != nil && len(chunk.Changes) > 0 {
		if chunk.Changes, err = o.Filter(chunk.Changes); err != nil {
			return err
		}
	}
	return o.outbox.put(o.epoch, chunk)
}

// relay passes on the changes of the tables that the output selects. Those of a database wait for their first copy.
func (o *outlet) relay(ctx context.Context, b *batch) error {
	if b.chunk == nil || b.input != o.input {
		return nil
	}
	in := b.chunk
	logged := o.run.Inputs[o.input].Kind == Log
	out := &record.Chunk{Changes: make([]record.Change, 0, len(in.Changes))}
	o.noteTables()
	o.announceGaps(out)
	for _, gap := range in.Gaps {
		switch {
		case !o.Selects(gap.Table), o.Form == Messages && gap.Reason == record.PartsReason:
		case gap.IsLeftOut():
			out.Gaps = append(out.Gaps, gap)
		case slices.Contains(o.saved.Copied, gap.Table) && (gap.From != 0 || o.awaited(gap.Table) < 0):
			out.Gaps = append(out.Gaps, o.unobserved(gap))
		}
	}
	var schema *record.Schema
	var wanted bool
	for _, c := range in.Changes {
		if c.Op == record.Reject {
			out.Changes = append(out.Changes, c)
			continue
		}
		if c.Schema != schema || c.Op.BeginsCopy() {
			schema = c.Schema
			wanted = o.Selects(c.Schema.Name)
			if logged && wanted && c.Op.BeginsCopy() {
				o.noteCopy(c, out)
			}
			wanted = wanted && (!logged || slices.Contains(o.saved.Copied, schema.Name))
			// Messages go by key, and a multiset has none.
			wanted = wanted && (o.Form != Messages || !schema.WholeRows)
		}
		passes := wanted
		if wanted && o.Form == Messages {
			c, passes = asMessage(c)
		} else if wanted && c.Op == record.EndParts {
			o.noteParts(c, false, out)
		}
		if passes {
			out.Changes = append(out.Changes, c)
		}
	}
	if o.Masker != nil {
		if err := o.Masker.Mask(out.Changes); err != nil {
			return err
		}
	}
	if err := o.refuseRejects(out.Changes); err != nil {
		return err
	}
	if o.Form != Messages && in.End != nil {
		o.saved.End = *in.End
		o.used = true // the target commits where an epoch ends, and nowhere else
	}
	if len(out.Changes)+len(out.Gaps) == 0 {
		return nil
	}
	return o.write(ctx, out)
}

// refuseRejects returns the error of the first bad record, where nothing behind the output would.
func (o *outlet) refuseRejects(changes []record.Change) error {
	if o.Rejects || o.Form != Messages {
		return nil
	}
	for i := range changes {
		if changes[i].Op == record.Reject {
			return badRecord(o.Name, changes[i].Message)
		}
	}
	return nil
}
