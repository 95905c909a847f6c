package stage

import (
	"context"
	"errors"
	"slices"

	"github.com/google/uuid"

	"github.com/varve-cdc/varve/internal/monitor"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// batch is what has arrived since the last commit. Its last transaction may be
// unfinished; all before that is settled, and only that can be committed.
type batch struct {
	pending pending
	gaps    []record.Gap

	// end is the checkpoint of the last whole transaction.
	end *record.Checkpoint

	// settled is the last ordinal of that transaction.
	settled uint64

	// These fields describe the unfinished transaction.
	touched []*table
	newGaps []record.Gap
	copying bool

	meter monitor.Meter
	id    string

	// target is nil until a plan needs it.
	target merge.Batch
}

func (b *batch) touch(t *table) {
	if !t.touched {
		t.touched = true
		b.touched = append(b.touched, t)
	}
}

func (b *batch) addGap(gap record.Gap) { b.newGaps = append(b.newGaps, gap) }

// hasGapFrom reports whether the transaction under way has told of a gap that begins at some instant.
func (b *batch) hasGapFrom(table record.Name, from record.Stamp) bool {
	return slices.ContainsFunc(b.newGaps, func(gap record.Gap) bool { return gap.Table == table && gap.From == from })
}

// settle says that all which has arrived belongs to whole transactions.
func (b *batch) settle(end record.Checkpoint) {
	for _, t := range b.touched {
		t.touched = false
		t.changed = true
		t.settled = t.latest
		if t.feed != nil {
			t.feed.settledHorizon = t.feed.latestHorizon
		}
	}
	for _, gap := range b.newGaps {
		b.gaps = slices.DeleteFunc(b.gaps, func(old record.Gap) bool {
			return old.Table == gap.Table && old.From == gap.From
		})
		b.gaps = append(b.gaps, gap)
	}
	b.end = &end
	b.settled = b.pending.count
	b.touched = b.touched[:0]
	b.newGaps = nil
	b.copying = false
}

func (b *batch) begin(ctx context.Context, writer merge.Writer) (err error) {
	if b.target == nil {
		b.id = uuid.NewString()
		b.target, err = writer.Begin(ctx, b.id)
	}
	return err
}

func (b *batch) startEdits(ctx context.Context, writer merge.Writer, t *table, l *layout) error {
	if err := b.begin(ctx, writer); err != nil {
		return err
	}
	return t.startEdits(ctx, b.target, b.id, l)
}

// Commit reconciles the whole transactions that have arrived and commits them.
// It returns their checkpoint, or nil if it committed nothing.
//
// A crash may come between any two of its steps:
//
//  1. Each table's edits go to its plan, and the matching updates of its state
//     are staged under the batch's id. None is visible.
//  2. The target commits each table with that id and the checkpoint, and then the
//     flow's progress.
//  3. The staged updates are applied.
//
// The next start asks the target for each table's id, and applies or drops the
// staged updates to match. The source replays from the progress. A database's table
// skips what lies at or below its own checkpoint, and a feed leaves out what a table
// has already. So it does not matter that the replay may be cut into other batches. Only
// when Commit has returned is the source told that it may forget anything.
func (s *Stage) Commit(ctx context.Context) (_ *record.Checkpoint, err error) {
	b := &s.batch
	if b.end == nil || b.copying {
		// Half a copy may be in a plan already.
		return nil, nil
	}
	if err := b.begin(ctx, s.config.Writer); err != nil {
		return nil, err
	}
	b.meter.Cut()
	defer func() { b.meter.End(ctx, b.id, err) }()
	if err := s.numberWholeRows(); err != nil {
		return nil, err
	}
	if err := s.reconcile(ctx); err != nil {
		return nil, err
	}
	s.addSharedKeyGaps()
	b.meter.Planned()
	progress := merge.Progress{Flow: s.config.Flow, Checkpoint: *b.end}
	for _, t := range s.tables {
		if t.copied || t.followed && (t.stored != nil || t.edits != nil) {
			progress.Tables = append(progress.Tables, t.options.Into)
		}
	}
	if err := s.config.Around(ctx, func() error { return b.target.Commit(ctx, progress, b.gaps) }); err != nil {
		return nil, err
	}
	for _, t := range s.tables {
		if err := t.committed(progress.Checkpoint); err != nil {
			return nil, err
		}
	}
	b.target = nil
	b.gaps = nil
	b.end = nil
	b.settled = 0
	s.progress = &progress
	return &progress.Checkpoint, b.pending.clear()
}

// reconcile turns the batch's events into edits, and stages the updates of the state. It works on one table at a time,
// so that a batch over many tables has one plan's worth of memory in use.
func (s *Stage) reconcile(ctx context.Context) (err error) {
	// The current reconciler is that of the table before next.
	var current reconciler
	defer func() {
		if current != nil {
			err = errors.Join(err, current.close())
		}
	}()
	next := 0
	// advance finishes the tables that come before a number, and starts on that one.
	advance := func(number int) (err error) {
		for ; next <= number && err == nil; next++ {
			if done := current; done != nil {
				current = nil
				if err := s.finishTable(s.tables[next-1], done); err != nil {
					return err
				}
			}
			if next < len(s.tables) && s.tables[next].due(*s.batch.end) {
				current, err = s.startTable(ctx, s.tables[next])
			}
		}
		return err
	}
	if err := s.rewriteTables(ctx); err != nil {
		return err
	}
	if err := s.choosePrefetchKeys(); err != nil {
		return err
	}
	err = s.batch.pending.each(func(number int, key []byte, ordinal uint64, value []byte) error {
		if ordinal > s.batch.settled {
			return nil
		}
		if err := advance(number); err != nil {
			return err
		}
		return current.take(key, ordinal, value)
	})
	if err != nil {
		return err
	}
	return advance(len(s.tables))
}

// due reports whether the table has something to commit at a checkpoint. While a
// replay of a log is still behind the table, a new schema waits: to commit it would
// move the table's checkpoint back.
func (t *table) due(checkpoint record.Checkpoint) bool {
	return t.changed && (t.feed != nil || t.checkpoint.Position <= checkpoint.Position)
}

func (s *Stage) startTable(ctx context.Context, t *table) (reconciler, error) {
	t.truncates = slices.DeleteFunc(t.truncates, func(tr truncate) bool { return tr.ordinal > s.batch.settled })
	if t.edits == nil {
		if err := s.batch.startEdits(ctx, s.config.Writer, t, t.settled); err != nil {
			return nil, err
		}
	}
	return t.reconciler(s.config.Logger)
}

func (s *Stage) finishTable(t *table, r reconciler) error {
	if err := errors.Join(r.finish(), r.close()); err != nil {
		return err
	}
	if err := t.edits.plan.Finish(); err != nil {
		return t.explain(nil, err)
	}
	for _, update := range t.edits.updates() {
		if err := update.Stage(s.batch.id); err != nil {
			return err
		}
	}
	return nil
}

// committed applies the table's staged updates, once the target has committed the batch.
func (t *table) committed(checkpoint record.Checkpoint) error {
	t.recodings = nil
	if t.edits == nil {
		return nil
	}
	edits := t.edits
	t.stored = &edits.layout.table
	t.meta = edits.meta
	t.checkpoint = checkpoint
	if t.copied {
		t.followed = true
		t.inGap = false
		t.gapFrom = 0
		t.sharedKeyAt = 0
	}
	t.changed = false
	t.copied = false
	t.inherited = nil
	t.parts.committed()
	t.truncates = nil
	t.edits = nil
	for _, update := range edits.updates() {
		if err := update.Apply(); err != nil {
			return err
		}
	}
	if t.feed != nil {
		return t.sweep()
	}
	return nil
}
