package plan

import (
	"slices"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/streaming/steps"
)

// This file brings the rows of a join's two sides that have equal keys into one partition.

// joinSide is one input of a join.
type joinSide struct {
	rows distribution
	keys []string
}

// addJoin adds the first of some steps, which is a join, behind an exchange for each side that needs one.
func (p *Partitioned) addJoin(s *Stream, rows *distribution, join steps.Join, rest []steps.Step) error {
	if join.IsUnion() {
		return fault.Errorf("cannot be divided").
			Fix("take scale_out off the source")
	}
	other, otherRows := p.joinedPart(*s, join)
	left := &joinSide{rows: *rows, keys: join.Keys}
	right := &joinSide{rows: otherRows, keys: join.WithKeys}
	places, leftStays, rightStays := chooseKeys(left, right)
	if !leftStays && left.rows.lacksTimeFor(rest) || !rightStays && right.rows.lacksTimeFor(rest[:1]) {
		return errTimeLost
	}
	if right.rows.updating && other.Upstream == "" && !rightStays {
		other.late = s.late
	}
	if leftStays {
		p.relyOn(left.rows)
	} else {
		p.repartition(s, left, places)
	}
	if !rightStays {
		other.Name = p.repartition(&other, right, places).Name + joinedEnding
		other.late = nil
		join.With = other.Name
	}
	if other.Name != "" {
		p.Task.Streams = append(p.Task.Streams, other)
	}
	s.Steps = append(s.Steps, join)
	*rows = joined(join, left, right, places)
	return nil
}

// joinedEnding ends the name of the stream that reads the right side of a join from an exchange.
const joinedEnding = "+joined"

// joinedPart returns the right side of a stream's next step, as a part of that stream which has yet to be added to
// the task. It has no name if it only reads another flow.
func (p *Partitioned) joinedPart(s Stream, join steps.Join) (Stream, distribution) {
	rows := p.results[join.With]
	at := slices.IndexFunc(p.Task.Streams, func(other Stream) bool { return other.Name == join.With })
	part := p.Task.Streams[at]
	if part.Flow == s.Flow {
		p.Task.Streams = slices.Delete(p.Task.Streams, at, at+1)
	} else {
		rows.borrowed = true
		part = Stream{
			Flow: s.Flow, Upstream: join.With, Input: spec.Input{Quarantine: s.Input.Quarantine},
			OutputMode: steps.Update, Trigger: s.Trigger,
		}
	}
	part.partOf = s.partOf
	part.firstStep = s.firstStep + len(s.Steps)
	return part, rows
}

// chooseKeys returns the places of the keys by which both sides are to be divided, and which of them are so already.
func chooseKeys(left, right *joinSide) (places []int, leftStays, rightStays bool) {
	ofLeft := left.dividingKeys()
	ofRight := right.dividingKeys()
	switch {
	case ofLeft != nil && slices.Equal(ofLeft, ofRight) && left.rows.partitioner == right.rows.partitioner:
		return ofLeft, true, true
	case ofLeft != nil && left.rows.partitioner == exchangePartitioner:
		return ofLeft, true, false
	case ofRight != nil && right.rows.partitioner == exchangePartitioner:
		return ofRight, false, true
	}
	for place := range left.keys {
		places = append(places, place)
	}
	return places, false, false
}

// dividingKeys returns the places of the keys by which a side's rows are divided, or nil if it cannot stay as it is.
func (side *joinSide) dividingKeys() (places []int) {
	// A join's exchanges wait for each other's columns and times, which must not hold up another flow.
	wouldHoldUp := side.rows.borrowed && side.rows.round > 0
	if side.rows.partitioner == "" || wouldHoldUp {
		return nil
	}
	for _, column := range side.rows.by {
		at := slices.IndexFunc(side.keys, func(key string) bool { return hasName(plainNames([]string{key}), column) })
		if at < 0 {
			return nil
		}
		places = append(places, at)
	}
	return places
}

func (side *joinSide) keysAt(places []int) (keys []string) {
	for _, at := range places {
		keys = append(keys, side.keys[at])
	}
	return keys
}

// repartition sends a side's rows through an exchange, by some of its keys.
func (p *Partitioned) repartition(s *Stream, side *joinSide, places []int) Exchange {
	side.rows.moves = side.rows.updating
	return p.exchangeBy(s, &side.rows, steps.Route{Keys: side.keysAt(places)})
}

// joined returns how the result of a join is divided, whose sides are divided by some of its keys.
func joined(join steps.Join, left, right *joinSide, places []int) distribution {
	rows := left.rows
	rows.ownKey = false
	rows.borrowed = left.rows.borrowed || right.rows.borrowed
	rows.round = max(left.rows.round, right.rows.round)
	rows.updating = left.rows.updating || right.rows.updating
	rows.unordered = rows.updating && rows.round > 0
	rows.interleaved = !rows.updating && rows.round > 0
	rows.by = plainNames(left.keysAt(places))
	if len(rows.by) < len(places) {
		rows.by = nil
	}
	if join.IsOuter(1) { // A row may then have nothing of the left but the keys that have one name on both sides.
		rows.moves = left.rows.moves || right.rows.moves
		rows.watermark = nil
		if !slices.Equal(left.keysAt(places), right.keysAt(places)) {
			rows.by = nil
		}
	}
	return rows
}
