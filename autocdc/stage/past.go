package stage

import (
	"context"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
)

// Past is all that one writer has committed, as another writer of the same changes is to be given it. The
// other then goes on from the same checkpoint, as if it had been there from the start.
type Past struct {
	Progress merge.Progress
	Tables   []merge.Snapshot
	Gaps     []record.Gap

	// Names has the name that each table gets.
	Names map[record.Name]record.Name
}

// CopyEvents copies the events behind a feed's tables, from the one writer's state to the other's.
// Neither may be in use.
func (p Past) CopyEvents(from, to *state.Store) error {
	for _, table := range p.Tables {
		stored := table.Stored()
		meta, err := parseTableMeta(stored)
		if err != nil {
			return err
		}
		if meta.Feed == nil {
			continue
		}
		source := feed{events: from.Space(spaceOf(stored.Name) + eventsEnding)}
		if err := source.recover(meta.Feed, stored.Name, stored.Flow); err != nil {
			return err
		}
		copied := to.Space(spaceOf(p.Names[stored.Name]) + eventsEnding)
		if err := copySpace(source.events, copied, meta.Feed.Batch); err != nil {
			return err
		}
	}
	return nil
}

func copySpace(from, to *state.Space, revision string) error {
	if done, err := to.Recover(revision); done || err != nil {
		return err
	}
	cursor, err := from.Cursor()
	if err != nil {
		return err
	}
	defer cursor.Close()
	update := to.Update()
	key, value, err := cursor.Ceiling(nil)
	for ; key != nil; key, value, err = cursor.Next() {
		if err := update.Set(key, value); err != nil {
			return err
		}
	}
	if err != nil {
		return err
	}
	if err := update.Stage(revision); err != nil {
		return err
	}
	return update.Apply()
}

// CopyTables commits the tables, their gaps and the progress for another flow.
// It replaces whatever an earlier call has left, so it is safe to repeat.
func (p Past) CopyTables(ctx context.Context, to merge.Writer, flow string) error {
	progress := merge.Progress{Flow: flow, Checkpoint: p.Progress.Checkpoint}
	var inStep []merge.Snapshot
	for _, table := range p.Tables {
		stored := table.Stored()
		isFollowed := slices.Contains(p.Progress.Tables, stored.Name)
		if isFollowed {
			progress.Tables = append(progress.Tables, p.Names[stored.Name])
		}
		isAhead := stored.Checkpoint.Stamp > progress.Checkpoint.Stamp ||
			stored.Checkpoint.Position > progress.Checkpoint.Position
		if isFollowed && !isAhead {
			inStep = append(inStep, table)
			continue
		}
		// A table has the checkpoint of its batch, so one that is elsewhere than the flow needs its own.
		if err := p.commit(ctx, to, merge.Progress{Flow: flow, Checkpoint: stored.Checkpoint}, table); err != nil {
			return err
		}
	}
	return p.commit(ctx, to, progress, inStep...)
}

func (p Past) commit(ctx context.Context, to merge.Writer, progress merge.Progress, tables ...merge.Snapshot) error {
	batch, err := to.Begin(ctx, uuid.NewString())
	if err != nil {
		return err
	}
	defer batch.Abort()
	var gaps []record.Gap
	for _, table := range tables {
		name := table.Stored().Name
		if err := p.copyTable(ctx, to, batch, table); err != nil {
			return fmt.Errorf("copying %s: %w", name, err)
		}
		for _, gap := range p.Gaps {
			if gap.Table == name {
				gap.Table = p.Names[name]
				gaps = append(gaps, gap)
			}
		}
	}
	return batch.Commit(ctx, progress, gaps)
}

func (p Past) copyTable(ctx context.Context, to merge.Writer, batch merge.Batch, table merge.Snapshot) error {
	stored := table.Stored()
	copied := stored.Table
	copied.Name = p.Names[stored.Name]
	for _, other := range to.Tables() {
		if earlier := other.Stored(); earlier.Name == copied.Name {
			copied = storedSchema(copied, tableMeta{}).tableAfter(storedSchema(earlier.Table, tableMeta{}))
			copied.Rewritten = true
		}
	}
	plan, err := batch.Plan(ctx, copied, stored.Note)
	if err != nil {
		return err
	}
	err = table.Scan(ctx, merge.Filter{}, func(_ merge.RowID, v merge.Version) error {
		if _, err := plan.Insert(v); err != nil {
			return err
		}
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	return plan.Finish()
}
