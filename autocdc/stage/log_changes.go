package stage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/varve-cdc/varve/autocdc"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/spare"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
)

// This file takes the changes of a database's log. They come in order, so they go
// to the rule as they are, and no event is kept once it is committed.

// hasCommitted reports whether a database's table committed a change before a crash.
func (t *table) hasCommitted(change *record.Change) bool {
	if change.Op == record.Part || change.Op == record.EndParts { // An outbox gives these again.
		return change.Stamp <= t.checkpoint.Stamp
	}
	isNewRepair := change.Stamp == t.resyncedAt && change.Stamp > t.checkpoint.Stamp
	return t.feed == nil && change.Op < record.Describe && change.Position <= t.checkpoint.Position && !isNewRepair
}

func (s *Stage) takeFromLog(ctx context.Context, t *table, change *record.Change) error {
	if t.hasCommitted(change) {
		return nil
	}
	if t.stored == nil && !t.copied && !change.Op.BeginsCopy() {
		return t.withoutFirstCopy(change.Schema.Name)
	}
	s.batch.touch(t)
	s.lastStamp = change.Stamp
	s.at = s.at[:0].AppendInt(int64(change.Stamp))
	at, _ := s.at.Next()

	switch change.Op {
	case record.Describe:
		return nil
	case record.BeginResync:
		return s.resync.begin(t)
	case record.EndResync:
		s.countAsCopied(t, change.Stamp)
		t.resyncedAt = change.Stamp
		return s.endResync(at)
	case record.BeginParts:
		s.beginParts(t, change)
		return nil
	case record.EndParts:
		s.endParts(t, change, at)
		return nil
	case record.BeginCopy:
		s.countAsCopied(t, change.Stamp)
		// A first copy goes straight to the plan, unless its keys are unchecked: only sorting shows a key that comes
		// twice.
		if t.stored == nil && !change.Schema.Unchecked {
			return s.batch.startEdits(ctx, s.config.Writer, t, t.latest)
		}
		// A later copy is a truncate and inserts, which net to the real differences.
		fallthrough
	case record.Truncate:
		t.resyncing = false
		t.truncates = append(t.truncates, truncate{
			ordinal: s.batch.pending.nextOrdinal(),
			value:   appendEvent(nil, autocdc.Event{At: at, Cause: s.causeOf(t, change, t.opOf(change.Op))}),
		})
		return nil
	default:
		if change.Schema.WholeRows {
			return s.takeWholeRow(t, change, at)
		}
		return s.takeRow(t, change, at)
	}
}

// withoutFirstCopy is the error for a change of a table that has not been stored.
func (t *table) withoutFirstCopy(source record.Name) error {
	if t.options.OfSteps {
		return fault.Usage("the flow has written the result of its steps to another table, and would now write it to %s", t.options.Into).
			Fix("run once with --full-refresh, which starts the flow's table anew and keeps the old one under another name")
	}
	return fmt.Errorf("the source sent a change of %s before its first copy", source)
}

// countAsCopied records that the batch copies a table, which also ends its suspension and its other open gaps.
func (s *Stage) countAsCopied(t *table, at record.Stamp) {
	t.copied = true
	t.dropParts()
	s.batch.copying = true
	if i := slices.IndexFunc(s.config.Suspended, func(g record.Gap) bool { return g.Table == t.options.Into }); i >= 0 {
		gap := s.config.Suspended[i]
		gap.To = at
		s.config.Suspended = slices.Delete(slices.Clone(s.config.Suspended), i, i+1)
		s.batch.addGap(gap)
	}
	s.config.Gaps = slices.DeleteFunc(slices.Clone(s.config.Gaps), func(gap record.Gap) bool {
		ends := gap.Table == t.options.Into && gap.To == 0 && gap.From < at && !t.options.OfSteps
		if ends && !s.batch.hasGapFrom(gap.Table, gap.From) {
			gap.To = at
			s.batch.addGap(gap)
		}
		return ends
	})
}

func (s *Stage) takeRow(t *table, change *record.Change, at record.Value) (err error) {
	if s.key, err = t.latest.appendKey(s.key[:0], change.Row); err != nil {
		return t.tableError(fmt.Errorf("a change of %s: %w", change.Schema.Name, err))
	}
	if t.options.OfSteps && change.Schema.Unchecked {
		return s.takeTallied(t, change, at)
	}
	e := autocdc.Event{
		At: at, MustBeNew: change.Schema.Unchecked && (change.Op == record.Insert || change.Op == record.Copy),
	}
	if change.Stamp == t.resyncedAt {
		e.Cause = autocdc.CauseOf(autocdc.OpResync)
	} else if t.latest.Metadata != nil {
		e.Cause = s.causeOf(t, change, t.opOf(change.Op))
	}
	if change.Op != record.Delete {
		e.Row = change.Row
		if !t.latest.identical {
			s.row = t.latest.appendRow(s.row[:0], change.Row)
			e.Row = s.row
		}
		e.Unchanged = t.latest.targetColumns(change.Unchanged)
		e.Dropped = t.latest.dropped
	}
	if t.edits != nil {
		if change.Op != record.Copy {
			return fmt.Errorf("the source sent a change of %s with no barrier after its first copy", change.Schema.Name)
		}
		if t.options.forgotten != nil && s.forgets(t, s.key) {
			return nil
		}
		// A first copy meets no stored version and no key twice, so it need not wait.
		t.edits.rule.Begin(autocdc.StoredVersion{})
		if err := t.edits.rule.Apply(e); err != nil {
			return err
		}
		return t.explain(s.key, t.edits.finishKey(s.key))
	}
	if t.options.forgotten != nil && change.Op != record.Insert && change.Op != record.Delete {
		t.carryErasure(s.key, e.Row)
	}
	if change.Op == record.Part {
		return s.pendTallied(t, s.key, e, ofPart)
	}

	from := s.key
	if change.Old != nil {
		if s.oldKey, err = t.latest.appendKey(s.oldKey[:0], change.Old); err != nil {
			return t.tableError(fmt.Errorf("a change of %s: %w", change.Schema.Name, err))
		}
		from = s.oldKey
	}
	if t.resyncing {
		if err := s.resync.faults.NoteChange(t.number, s.key, from, e.Row, e.Unchanged); err != nil {
			return err
		}
	}
	if !bytes.Equal(from, s.key) {
		e.Cause = s.causeOf(t, change, autocdc.OpKeyChange)
		e.MustBeNew = change.Schema.Unchecked
		return s.changeKey(t, e)
	}
	return s.pend(t, s.key, e)
}

// pend adds an event to the batch, unless its key is forgotten.
func (s *Stage) pend(t *table, key []byte, e autocdc.Event) error {
	return s.pendTallied(t, key, e, untallied)
}

func (s *Stage) pendTallied(t *table, key []byte, e autocdc.Event, tally tally) error {
	if t.options.forgotten != nil && s.forgets(t, key) {
		return nil
	}
	value := appendTalliedEvent(s.value[:0], e, tally)
	s.value = spare.Scratch(value)
	return s.batch.pending.add(t.number, key, value)
}

// changeKey deletes s.oldKey and gives s.key the event, with the values that it
// lacks taken from the old key's latest row.
func (s *Stage) changeKey(t *table, e autocdc.Event) error {
	if len(e.Unchanged) > 0 {
		previous, err := s.latestRow(t, s.oldKey)
		if err != nil {
			return err
		}
		if previous == nil && t.options.forgotten != nil {
			if err := t.checkMove(s.oldKey, s.key); err != nil {
				return err
			}
		}
		// Without a previous row, the rule reports the missing values.
		if previous != nil {
			e.Row = autocdc.AppendFilled(nil, e.Row, previous, e.Unchanged)
			e.Unchanged = nil
		}
	}
	if err := s.pend(t, s.oldKey, autocdc.Event{At: e.At, Cause: e.Cause}); err != nil {
		return err
	}
	return s.pend(t, s.key, e)
}

// latestRow returns a key's row after its pending events. It is nil where the key
// has no row, or one of its values is not known.
func (s *Stage) latestRow(t *table, key []byte) (record.Row, error) {
	cursor, err := t.index.Cursor()
	if err != nil {
		return nil, err
	}
	value, err := cursor.Get(key)
	stored := parseOpenVersion(value)
	columns := t.latest.table.Columns
	row := slices.Clone(stored.LatestRow())
	if t.stored != nil {
		row = converted(row, t.stored.Columns, columns)
	}
	if err := errors.Join(err, cursor.Close()); err != nil {
		return nil, err
	}
	err = s.batch.pending.ofKey(t.number, key, func(ordinal uint64, value []byte) error {
		if e := parseEvent(value); e.Row == nil || len(e.Unchanged) > 0 && row == nil {
			row = nil
		} else {
			row = autocdc.AppendFilled(nil, t.recoded(ordinal, e.Row, columns), row, e.Unchanged)
		}
		return nil
	})
	return row, err
}

// logReconciler joins a table's pending events, in key order, to its open versions.
type logReconciler struct {
	*table
	cursor *state.Cursor

	// key is the key under way. It is empty before the first.
	key []byte

	// mark is what the batch has given the key that the rule is at. Marks is nil until it is needed.
	mark  byte
	marks *state.Cursor

	// truncatesAhead are the batch's truncates that the key has not met yet.
	truncatesAhead []truncate

	// net sums up the key's tallied events that the rule has not had.
	net netChange
}

func (r *logReconciler) take(key []byte, ordinal uint64, value []byte) error {
	if !bytes.Equal(key, r.key) {
		if err := r.moveTo(key); err != nil {
			return err
		}
		stored, err := r.openVersion(key)
		if err != nil {
			return err
		}
		r.key = append(r.key[:0], key...)
		r.begin(stored)
	}
	if err := r.truncateBefore(key, ordinal); err != nil {
		return err
	}
	e, tally := parseTalliedEvent(value)
	mustBeNew, err := r.markEvent(ordinal, e, tally)
	if err != nil {
		return err
	}
	e.MustBeNew = mustBeNew
	if tally == ofPart {
		tally = untallied
	}
	if r.recodings != nil {
		e.Row = r.recoded(ordinal, e.Row, r.edits.layout.table.Columns)
	}
	if tally == untallied || !e.At.Equal(r.net.at) {
		if err := r.applyNet(); err != nil {
			return err
		}
	}
	if tally != untallied {
		r.net.take(e, tally, r.edits.rule.Latest() != nil)
		return nil
	}
	err = r.edits.rule.Apply(e)
	switch { // In a gap or before a resync, the copy will bring the row.
	case (r.inGap || r.meta.Parts != nil || r.parts.isUnderWay) && errors.Is(err, autocdc.ErrNoPrevious):
		return nil
	case r.inGap && errors.Is(err, autocdc.ErrSharedKey) && !r.copied:
		// The stored row may have left unseen, with its partition. The copy that ends the gap may not reach the new one.
		r.recordSharedKey(record.Stamp(e.At.Int()))
		e.MustBeNew = false
		err = r.edits.rule.Apply(e)
	}
	return r.explain(key, err)
}

// begin starts the rule on a key.
func (r *logReconciler) begin(stored autocdc.StoredVersion) {
	r.truncatesAhead = r.truncates
	r.mark = unmarked
	r.edits.rule.Begin(stored)
}

func (r *logReconciler) openVersion(key []byte) (autocdc.StoredVersion, error) {
	if r.edits.rewrites {
		return autocdc.StoredVersion{}, nil
	}
	value, err := r.cursor.Get(key)
	return parseOpenVersion(value), err
}

// recordSharedKey gives the table a gap from an instant at which two rows had one key, unless it has one by then.
func (t *table) recordSharedKey(at record.Stamp) {
	if (t.gapFrom == 0 || at < t.gapFrom) && (t.sharedKeyAt == 0 || at < t.sharedKeyAt) {
		t.sharedKeyAt = at
	}
}

// addSharedKeyGaps extends the gaps of recordSharedKey to the end of a batch that has been reconciled. They are never
// left open: after a crash the table is behind, and the source has a gap from there.
func (s *Stage) addSharedKeyGaps() {
	for _, t := range s.tables {
		if t.sharedKeyAt == 0 {
			continue
		}
		gap := record.Gap{Table: t.options.Into, From: t.sharedKeyAt, Reason: "two rows of the source had one key"}
		gap.To = s.batch.end.Stamp + 1
		if t.copied {
			gap.To = s.batch.end.Stamp
		}
		s.batch.gaps = append(s.batch.gaps, gap)
	}
}

func (r *logReconciler) finish() error { return r.moveTo(nil) }

func (r *logReconciler) close() error {
	if r.marks == nil {
		return r.cursor.Close()
	}
	return errors.Join(r.cursor.Close(), r.marks.Close())
}

// moveTo finishes the key under way, and truncates the keys between it and next,
// which have no events of their own. A nil next is the end of the table.
func (r *logReconciler) moveTo(next []byte) error {
	if len(r.key) > 0 {
		if err := r.finishKey(r.key); err != nil {
			return err
		}
	}
	if len(r.truncates) == 0 || r.edits.rewrites {
		return nil
	}
	return r.cursor.Between(r.key, next, func(key, value []byte) error {
		r.begin(parseOpenVersion(value))
		return r.finishKey(key)
	})
}

func (r *logReconciler) finishKey(key []byte) error {
	if err := r.applyNet(); err != nil {
		return err
	}
	if err := r.truncateBefore(key, ^uint64(0)); err != nil {
		return err
	}
	if err := r.saveMark(key); err != nil {
		return err
	}
	return r.explain(key, r.edits.finishKey(key))
}

func (r *logReconciler) truncateBefore(key []byte, ordinal uint64) error {
	for ; len(r.truncatesAhead) > 0 && r.truncatesAhead[0].ordinal < ordinal; r.truncatesAhead = r.truncatesAhead[1:] {
		if err := r.applyNet(); err != nil {
			return err
		}
		if err := r.truncate(key, r.truncatesAhead[0]); err != nil {
			return err
		}
	}
	return nil
}

func (r *logReconciler) truncate(key []byte, t truncate) error {
	if t.fills {
		r.edits.rule.Fill(r.recoded(t.ordinal, t.value, r.edits.layout.table.Columns))
		return nil
	}
	if t.sparesMarked {
		if stays, err := r.outlastsCopy(key); stays || err != nil {
			return err
		}
	}
	return r.explain(key, r.edits.rule.Apply(parseEvent(t.value)))
}
