package iceberg

import (
	"context"
	"fmt"
	"maps"

	ice "github.com/apache/iceberg-go"

	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/internal/tabledef"
)

// onLatest commits what stage makes of a table's latest version, and again if another share gets in first.
func (w *writer) onLatest(
	ctx context.Context, name record.Name, stage func(*tableState, shareRecord, *fileSet) (*change, error),
) (*tableState, error) {
	t := w.target
	var c *change
	err := t.contend(ctx, name.Namespace, func() error {
		now, r, err := w.latest(ctx, name)
		if err != nil {
			return err
		}
		files := t.newFileSet()
		if c, err = stage(w.own(now), r, files); err != nil {
			files.discard()
			return err
		}
		return t.publish(ctx, files, c)
	})
	if err != nil {
		return nil, err
	}
	return c.next, nil
}

// rebase returns the latest version of a table, fit to take the files that were written for an earlier one.
func rebase(planned, now *tableState) (*tableState, error) {
	before := planned.committed()
	if planned.pending != nil && now.blank() == planned.blank() &&
		now.meta.CurrentSchema().ID == before.CurrentSchema().ID &&
		len(now.meta.PartitionSpecs()) == len(before.PartitionSpecs()) {
		return now.with(now.stored.Name, planned.pending...)
	}
	spec := planned.meta.PartitionSpec()
	same := now.meta.PartitionSpecByID(spec.ID())
	fits := same != nil && same.CompatibleWith(&spec) && now.meta.Version() == 2 &&
		tabledef.CheckEvolution(planned.stored.Table, now.stored.Table) == nil
	for _, field := range planned.meta.CurrentSchema().Fields() {
		found, _ := now.meta.CurrentSchema().FindFieldByName(field.Name)
		fits = fits && found.ID == field.ID
	}
	if !fits {
		return nil, fmt.Errorf("table %s: %w", now.stored.Name, tabledef.ErrOtherColumns)
	}
	return now, nil
}

// commitShared commits an edit whose files are synced. Amend gives it what it needs beside the share's record.
func (w *writer) commitShared(
	ctx context.Context, e *editor, live *inventory, amend func(base *tableState, r *shareRecord) ice.Properties,
) error {
	planned, name := e.table, e.table.stored.Name
	var after *inventory
	next, err := w.onLatest(ctx, name, func(now *tableState, r shareRecord, files *fileSet) (c *change, err error) {
		try := *e
		if try.table, err = rebase(planned, now); err != nil {
			return nil, err
		}
		try.files, try.properties = files, amend(try.table, &r)
		maps.Copy(try.properties, w.shareProperties(now, r))
		c, after, err = try.commitOn(live)
		return c, err
	})
	if err == nil {
		w.advance(next, after)
	}
	return err
}

// commitShare commits a share's gaps, tables and progress, one after another.
func (b *batch) commitShare(ctx context.Context, progress merge.Progress, gaps []record.Gap) error {
	w, t := b.writer, b.writer.target
	err := b.files.sync()
	if err == nil && len(gaps) > 0 {
		err = t.publishWithBookkeeping(ctx, nil, func(files *fileSet) ([]*change, error) {
			return b.stageGaps(ctx, files, gaps)
		})
	}
	if err != nil {
		b.files.discard()
		return err
	}
	for _, name := range b.order {
		p := b.plans[name]
		err := w.commitShared(ctx, p.editor, p.live, func(base *tableState, r *shareRecord) ice.Properties {
			r.ShareRecord = tabledef.ShareRecordOf(b.id, progress.Checkpoint)
			r.Moved = base.moved()
			properties := checkpointProperties(progress.Checkpoint)
			properties[propBatch], properties[propRevision] = b.id, b.id
			if base.blank() || base.pending != nil {
				properties[propNote] = p.note
			}
			return properties
		})
		if err != nil {
			return err
		}
	}
	return t.publishWithBookkeeping(ctx, nil, func(files *fileSet) ([]*change, error) {
		return b.stageProgress(ctx, files, progress)
	})
}

// commitSharedCompaction is called with the writer's mutex held.
func (w *writer) commitSharedCompaction(ctx context.Context, c *compaction) error {
	name := c.table.stored.Name
	if err := c.catchUp(ctx, tableFiles{w.tables[name], w.live[name]}); err != nil {
		c.files.discard()
		return err
	}
	return w.commitUpkeep(ctx, c.editor, w.live[name])
}

// commitSharedExpiry commits what a share has dropped of its old versions. It fails for a writer that has been fenced,
// even where there were none.
func (w *writer) commitSharedExpiry(ctx context.Context, e *editor, live *inventory) error {
	if len(e.removed)+len(e.deletes) == 0 {
		_, _, err := w.latest(ctx, e.table.stored.Name)
		return err
	}
	return w.commitUpkeep(ctx, e, live)
}

// commitUpkeep commits an edit that belongs to no batch.
func (w *writer) commitUpkeep(ctx context.Context, e *editor, live *inventory) error {
	if err := e.files.sync(); err != nil {
		e.files.discard()
		return err
	}
	return w.commitShared(ctx, e, live, func(*tableState, *shareRecord) ice.Properties { return ice.Properties{} })
}
