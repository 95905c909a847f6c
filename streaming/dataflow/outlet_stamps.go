package dataflow

import (
	"cmp"
	"slices"
	"time"

	"github.com/varve-cdc/varve/record"
)

// This file dates an output's changes. A database's view has the stamps of its transactions. A view of envelopes has
// the times of their messages, each of which stands for a transaction. Any other output goes by the clock.

// lateTolerance is how far a message may be behind the latest of its view without a gap. It takes effect at that
// latest time, since a step with state cannot go back. Partitions that are read side by side differ by much less.
const lateTolerance = record.Stamp(time.Minute / time.Microsecond)

// stampOf returns the stamp of a batch's changes: its transaction's, or else the clock's. Stamps only rise.
func (o *outlet) stampOf(b *batch) record.Stamp {
	if o.Dated {
		return o.messageStamp(b)
	}
	at := b.stamp
	if at == 0 || !o.logged() {
		at = record.Stamp(b.now)
	}
	end := &o.saved.End
	if at == o.stamp {
		return end.Stamp
	}
	o.stamp = at
	if o.logged() && b.stamp == 0 && end.Stamp > 0 {
		at = 0 // The clock may be ahead of transactions that are yet to come.
	}
	least := end.Stamp + 1
	if o.saved.SharedStamp != 0 && o.saved.SharedStamp == end.Stamp {
		least = end.Stamp // Otherwise a run of transactions one microsecond apart would all be dated late.
	}
	end.Stamp = max(least, at)
	o.saved.SharedStamp = 0
	if at == justAfter {
		o.saved.SharedStamp = end.Stamp
	}
	return end.Stamp
}

// messageStamp is stampOf for an output that is Dated. followMessages has seen the batch.
func (o *outlet) messageStamp(b *batch) record.Stamp {
	end := &o.saved.End
	switch {
	case end.Stamp == 0:
		end.Stamp = record.Stamp(b.now)
	case b.stamp == justAfter && o.stamp != justAfter:
		end.Stamp++
	}
	o.stamp = b.stamp
	return end.Stamp
}

// followMessages moves an output that is Dated or ordered on to the time of a batch, if its tables have any of the
// messages. Those count even where they change nothing yet, as the rows of an inner join that have no partner, and
// where they have gone to other partitions.
func (o *outlet) followMessages(b *batch) {
	latest := &o.saved.End.Stamp
	if o.isOrdered() { // The stamps of its checkpoints are the clock's.
		latest = &o.saved.Latest
	} else if !o.Dated {
		return
	}
	hasItems := func(n *node) bool { return len(b.slots[n.number].items) > 0 && o.node.reads(n) }
	if b.messageTime != 0 && !b.repeats && slices.ContainsFunc(o.run.nodes, hasItems) {
		at := min(b.messageTime, record.Stamp(b.now)) // One that is far ahead would pin all later ones.
		if at < *latest-lateTolerance {
			o.lateFrom = earlier(o.lateFrom, at)
		}
		*latest = max(*latest, at)
	}
	if b.lateFrom != 0 && o.reads(b.input) {
		o.lateFrom = earlier(o.lateFrom, b.lateFrom)
		*latest = max(*latest, b.messageTime)
	}
	if b.epoch != nil {
		*latest = max(*latest, o.progressAt(b.epoch).Latest)
	}
}

// earlier returns the lesser of two stamps, of which zero is none.
func earlier(a, b record.Stamp) record.Stamp { return min(cmp.Or(a, b), cmp.Or(b, a)) }

// lateGaps returns the span whose versions lack the messages that have come late in this epoch, if there is one.
func (o *outlet) lateGaps() []record.Gap {
	from := o.lateFrom
	o.lateFrom = 0
	if from == 0 || len(o.saved.Copied) == 0 {
		return nil
	}
	return []record.Gap{{Table: o.Table, From: from, To: o.saved.End.Stamp, Reason: "messages came after later ones"}}
}

// beginInstant gives the batch the time of the first of some envelopes, and returns how many of them it is to take.
func (in *intake) beginInstant(changes []record.Change) (size int, err error) {
	var at record.Stamp
	for ; size < len(changes); size++ {
		own := in.timeOf(&changes[size], at)
		if own != 0 && at != 0 && own != at {
			break
		}
		at = cmp.Or(at, own)
	}
	return size, in.moveTo(at)
}

// moveTo gives the batch a time, unless that is zero. What the steps have had of another time leaves them first.
func (in *intake) moveTo(at record.Stamp) (err error) {
	if at == 0 || at == in.batch.messageTime {
		return nil
	}
	if in.unflushed {
		in.batch.flush = true
		err = in.send()
	}
	in.batch.messageTime = at
	return err
}

// timeOf returns when an envelope says that its change was made, or zero for one that changes no row by itself.
// One that does not say has the time of those before it in its batch, or else the clock's.
func (in *intake) timeOf(c *record.Change, earlier record.Stamp) record.Stamp {
	if c.Message == nil || c.Op == record.Describe || c.Op == record.Reject || c.Op == record.Tombstone {
		return 0
	}
	return cmp.Or(c.Message.Time, earlier, record.Stamp(in.now()))
}
