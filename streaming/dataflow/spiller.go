package dataflow

import (
	"context"
	"slices"

	"github.com/varve-cdc/varve/streaming/keyed"
)

// These are the parts of a step's budget that its filters, and its part of a checkpoint, may take beside it.
const (
	filterShare = 4
	writeShare  = 4
)

// spiller keeps some tables within a size.
type spiller struct {
	limit   int
	drained *epoch // the last that took their changes
}

// settle waits until the tables may be spilled.
func (s *spiller) settle(ctx context.Context) (err error) {
	if s.drained != nil {
		_, err = receive(ctx, s.drained.durable)
	}
	return err
}

// fit spills the largest tables, if all are too large, until half the room is free.
func (s *spiller) fit(ctx context.Context, tables ...*keyed.Table) error {
	size, spilled := 0, 0
	for _, t := range tables {
		t.Rest()
		size += t.Size()
		if t.HasSpilled() {
			spilled++
		}
	}
	if size <= s.limit {
		return nil
	}
	if err := s.settle(ctx); err != nil {
		return err
	}
	slices.SortFunc(tables, func(a, b *keyed.Table) int { return b.Size() - a.Size() })
	for i := 0; size > s.limit/2; i++ {
		size -= tables[i].Size()
		tables[i].SetFilterLimit(s.limit / filterShare / max(spilled, 1))
		tables[i].Spill()
		if tables[i].Err() != nil {
			return tables[i].Err()
		}
	}
	return nil
}

// drain gives an epoch the changes of some tables. Its checkpoint is one write, which is built in memory beside
// them. Where there is no room for that, the changes go to the journal ahead of it.
func (s *spiller) drain(ctx context.Context, into *epoch, tables ...*keyed.Table) error {
	if !s.hasRoomForWrite(tables) {
		if err := s.settle(ctx); err != nil {
			return err
		}
		for _, t := range tables {
			t.Flush()
			if t.Err() != nil {
				return t.Err()
			}
		}
	}
	for _, t := range tables {
		t.Drain(into.write)
	}
	s.drained = into
	return nil
}

func (s *spiller) hasRoomForWrite(tables []*keyed.Table) bool {
	// A write grows by doubling, so for a moment it takes up to three times its size.
	const growth = 3
	room := s.limit + s.limit/writeShare
	size := 0
	for _, t := range tables {
		size += t.Size()
	}
	if size+growth*size <= room {
		return true
	}
	changed := 0
	for _, t := range tables {
		changed += t.Changed()
	}
	return size+growth*changed <= room
}
