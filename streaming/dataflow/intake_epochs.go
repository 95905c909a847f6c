package dataflow

import "time"

// endEpoch ends one of the inputs' changes.
func (in *intake) endEpoch() error {
	e := in.newEpoch()
	inputs := e.saved.Inputs
	if in.backfilling {
		backfill := *e.saved.Backfill
		inputs = map[string]savedInput{}
		backfill.Inputs = inputs
		e.saved.Backfill = &backfill
	}
	for i, input := range in.Inputs {
		inputs[input.Name] = in.inputs[i]
	}
	if in.backfilled {
		in.joinOthers(e.saved)
		e.tidies = true
	}
	for s := range in.caughtUp {
		e.saved.Streams[s.Name].Stop = nil
		e.tidies = true
	}
	in.caughtUp = nil
	in.since = time.Time{}
	in.urgent = false
	return in.sendEpoch(e)
}

// newEpoch returns the end of the epoch under way. The last one must be durable.
func (in *intake) newEpoch() *epoch {
	tidies := in.last.Epoch == in.first
	in.last = in.last.next()
	in.last.Fields = in.fields
	in.epochBytes.Store(0)
	return &epoch{
		saved: in.last, write: in.journal.Write(), durable: make(chan struct{}), oversized: in.held != nil, tidies: tidies,
		progress: in.progressOfInputs(),
	}
}

func (in *intake) sendEpoch(e *epoch) error {
	in.batch.flush = true
	in.batch.epoch = e
	return in.send()
}
