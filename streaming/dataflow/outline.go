package dataflow

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
)

// Outline is a graph's checkpoint without what changes from one epoch to the next. It says which
// streams and outputs the graph has, and holds no row. Its zero value is that of a new graph.
type Outline struct{ saved saved }

// ParseOutline reads what Encode has written. It takes one that is damaged for that of a new graph.
func ParseOutline(encoded []byte) Outline {
	s, err := parseSaved(encoded)
	if err != nil {
		return Outline{}
	}
	return Outline{*s}
}

// Encode returns the outline as JSON.
func (o Outline) Encode() []byte {
	s := o.saved
	if s.Version == 0 {
		s = *newSaved()
	}
	encoded, _ := json.Marshal(s) // Numbers and strings cannot fail.
	return encoded
}

// OutlineOf returns that of the last checkpoint in a store.
func OutlineOf(store *state.Store) (Outline, error) {
	last, err := loadSaved(store.LiveJournal())
	if err != nil {
		return Outline{}, err
	}
	return last.outline(), nil
}

// HasBegun reports whether the graph has read any input.
func (o Outline) HasBegun() bool {
	inputs := slices.Collect(maps.Values(o.saved.Inputs))
	return slices.ContainsFunc(inputs, func(input savedInput) bool { return input.Checkpoint != nil })
}

// HasRead reports whether the graph has read one input.
func (o Outline) HasRead(input string) bool { return o.saved.Inputs[input].Checkpoint != nil }

// HasOutput reports whether the graph keeps changes for an output.
func (o Outline) HasOutput(name string) bool {
	_, known := o.saved.Outputs[name]
	return known
}

// Backfilling returns the outputs for which a feed is being read again.
func (o Outline) Backfilling() []string {
	if o.saved.Backfill == nil {
		return nil
	}
	return o.saved.Backfill.Outputs
}

// StoppedAt returns how far a stream had been given its databases when it stopped, and whether it has stopped.
func (o Outline) StoppedAt(stream string) (through record.Stamp, stopped bool) {
	own := o.saved.Streams[stream]
	if own == nil || own.Stop == nil {
		return 0, false
	}
	for _, input := range own.Stop.Inputs {
		if at := input.Checkpoint; at != nil {
			through = min(cmp.Or(through, at.Stamp), at.Stamp)
		}
	}
	return through, true
}

// HasRun reports whether a stream has run before with the steps that it has now.
func (g *Graph) HasRun(stream string, o Outline) bool {
	p, err := g.plan()
	own := o.saved.Streams[stream]
	return err == nil && own != nil && difference(own.Signature, p.streams[stream].signature) == ""
}

func (s *saved) outline() Outline {
	outline := s.next()
	outline.Epoch = 0
	outline.HeldNext = 0
	outline.HeldBytes = 0
	if s.Backfill != nil {
		outline.Backfill = &savedBackfill{Outputs: s.Backfill.Outputs}
	}
	for name, input := range outline.Inputs {
		if input.Checkpoint != nil {
			outline.Inputs[name] = savedInput{Checkpoint: new(record.Checkpoint)}
		}
	}
	for _, stream := range outline.Streams {
		stream.Watermark = nil
		stream.Partitions = nil
		stream.Reader.Truncated = nil
		stream.Reader.Senders = nil
	}
	for name, output := range outline.Outputs {
		output.End = record.Checkpoint{}
		output.Latest = 0
		outline.Outputs[name] = output
	}
	return Outline{*outline}
}
