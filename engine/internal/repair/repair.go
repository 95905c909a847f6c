// Package repair resyncs a database's tables in front of a graph, while the log goes on.
//
// Over a direct edge the writer holds the source's snapshot against its own index, and keeps what it finds to itself.
// Behind an outbox that would not outlast a restart of the writer. So here the snapshot is held against each
// replica: a target's table, or the copy from which a view is computed. The keys that any of them has wrong become
// ordinary changes, which reach the steps and the writers like all others. Such a change does nothing to a replica
// that has the key right. So it does no harm that the replicas are read a little after the snapshot, and thereby
// seem to have the keys wrong that have changed since.
package repair

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/varve-cdc/varve/autocdc/stage"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
	"github.com/varve-cdc/varve/streaming/dataflow"
)

// ErrNeedsCopy ends a run whose resync has to be done by copying the tables.
var ErrNeedsCopy = errors.New("the tables must be copied whole")

// Source is a database's changes, with its resyncs turned into repairs.
type Source struct {
	dataflow.Source
	Store *state.Store

	// Replicas has those of each table.
	Replicas map[record.Name][]Replica

	mu     sync.Mutex
	tables []*table
	// faults knows a key by the place of its replica, followed by the key as that has it.
	faults *stage.Faults
	seal   seal

	// last is the end of the latest transaction, and ending says that the one under way ends the resyncs.
	last   record.Checkpoint
	ending bool
}

// table is one whose resync has begun.
type table struct {
	number   int
	name     record.Name
	replicas []Replica
	// views are for the goroutine that reads the log.
	views []view

	// begun is the checkpoint at which the log reached the snapshot.
	begun record.Checkpoint

	// open says that its changes are being noted, and end is the change that has ended that, or nil.
	open bool
	end  *record.Change
}

// Run implements dataflow.Source.
func (s *Source) Run(ctx context.Context, emit func(record.Chunk) error) error {
	s.faults = stage.NewFaults(s.Store)
	s.seal = newSeal()
	err := s.Source.Run(ctx, func(chunk record.Chunk) error {
		if err := s.note(&chunk); err != nil {
			return err
		}
		if chunk.End == nil {
			return emit(chunk)
		}
		s.last = *chunk.End
		if !s.ending {
			return emit(chunk)
		}
		if err := emit(record.Chunk{Changes: chunk.Changes, Gaps: chunk.Gaps}); err != nil {
			return err
		}
		if err := s.emitRepairs(emit); err != nil {
			return err
		}
		return emit(record.Chunk{End: chunk.End, Barrier: true})
	})
	return errors.Join(err, s.faults.Clear())
}

// openTable returns a table whose resync is under way, or nil.
func (s *Source) openTable(name record.Name) *table {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.tables {
		if t.name == name && t.open {
			return t
		}
	}
	return nil
}

func (s *Source) note(chunk *record.Chunk) error {
	for i := range chunk.Changes {
		c := &chunk.Changes[i]
		if c.Op == record.BeginResync {
			if err := s.begin(c.Schema); err != nil {
				return err
			}
			c.Op = record.Describe
		} else if t := s.openTable(c.Schema.Name); t != nil {
			if err := s.noteChange(t, c); err != nil {
				return err
			}
		}
	}
	// To end a gap, a resync would have to reach the steps' copies of the table too.
	if s.ending && slices.ContainsFunc(chunk.Gaps, func(gap record.Gap) bool { return gap.From != gap.To }) {
		return ErrNeedsCopy
	}
	return nil
}

func (s *Source) begin(schema *record.Schema) (err error) {
	t := &table{number: len(s.tables), name: schema.Name, replicas: s.Replicas[schema.Name], begun: s.last, open: true}
	if t.views, err = viewsOf(t.replicas, schema); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tables = append(s.tables, t)
	return nil
}

func (s *Source) noteChange(t *table, c *record.Change) error {
	switch c.Op {
	case record.Insert, record.Update, record.Delete:
		return s.noteRow(t, c)
	case record.EndResync:
		t.end = new(*c)
		s.ending = true
		s.close(t)
	case record.Truncate, record.BeginCopy, record.BeginParts: // Each puts every key right.
		s.close(t)
	}
	return nil
}

// noteRow tells the faults of a change that comes after the snapshot.
func (s *Source) noteRow(t *table, c *record.Change) error {
	var row record.Row
	if len(c.Unchanged) > 0 { // Any other change puts its key right, whatever its row.
		row = s.seal.closeValues(c.Row)
	}
	for i, view := range t.views {
		key := append([]byte{byte(i)}, view.keyOf(c.Row)...)
		from := key
		if c.Old != nil {
			from = append([]byte{byte(i)}, view.keyOf(c.Old)...)
		}
		if err := s.faults.NoteChange(t.number, key, from, row, c.Unchanged); err != nil {
			return err
		}
	}
	return nil
}

func (s *Source) close(t *table) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t.open = false
}

// emitRepairs gives a change for each key that is still wrong.
func (s *Source) emitRepairs(emit func(record.Chunk) error) error {
	const chunkBytes = 1 << 20
	var chunk record.Chunk
	size := 0
	err := s.faults.Each(func(number int, key []byte, sealed record.Row) error {
		t := s.tables[number]
		if t.end == nil {
			return nil
		}
		change, err := s.repairOf(t, key, sealed)
		if err != nil {
			return err
		}
		chunk.Changes = append(chunk.Changes, change)
		if size += len(change.Row); size < chunkBytes {
			return nil
		}
		full := chunk
		chunk = record.Chunk{}
		size = 0
		return emit(full)
	})
	if err != nil {
		return err
	}
	s.ending = false
	return errors.Join(emit(chunk), s.faults.Clear())
}

// repairOf returns the change that gives a key its row, or deletes it where that is nil.
func (s *Source) repairOf(t *table, key []byte, sealed record.Row) (change record.Change, err error) {
	change = record.Change{Schema: t.end.Schema, Op: record.Update, Position: t.end.Position, Stamp: t.end.Stamp}
	switch {
	case sealed != nil:
		change.Row, err = s.seal.openValues(sealed)
	case t.views[key[0]].keyMasks != nil: // A hash does not say which of the source's keys it was.
		err = ErrNeedsCopy
	default:
		change.Op = record.Delete
		change.Row = rowOfKey(change.Schema, key[1:])
	}
	return change, err
}

func keyOf(schema *record.Schema, row record.Row) (key record.Row) {
	for _, at := range schema.Keys {
		key = key.Append(row.At(at))
	}
	return key
}

// rowOfKey returns a row that has nothing but its key.
func rowOfKey(schema *record.Schema, key record.Row) record.Row {
	values := make([]record.Value, len(schema.Columns))
	for i, at := range schema.Keys {
		values[at] = key.At(i)
	}
	return record.NewRow(values...)
}
