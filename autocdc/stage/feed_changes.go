package stage

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/varve-cdc/varve/autocdc"
	"github.com/varve-cdc/varve/internal/spare"
	"github.com/varve-cdc/varve/record"
)

// This file takes the changes of a feed: it finds each one's key and order, and
// sets aside those that have none.

func (s *Stage) takeFromFeed(t *table, change *record.Change) error {
	switch {
	case change.Op == record.Describe:
		s.batch.touch(t)
		return nil
	case change.Op == record.BeginCopy:
		return s.beginExport(t, change)
	case change.Op == record.Copy && t.feed.leavingOut:
		return nil
	case change.Op == record.Tombstone && t.latest.reader.ordering == byColumns && t.options.Feed.Enveloped:
		// A tombstone has no sequence, and follows a delete that has one.
		return nil
	}
	e, op, err := s.readEntry(t, change)
	if err != nil {
		return s.reject(change, err)
	}
	switch places, problem, err := s.screenRebuilt(t, &e, op); {
	case problem != nil:
		return s.reject(change, problem)
	case !places || err != nil:
		return err
	}
	s.batch.touch(t)
	t.feed.batchEvents++
	if op == record.Truncate {
		t.truncates = append(t.truncates, truncate{ordinal: s.batch.pending.nextOrdinal(), value: appendPendingEntry(nil, &e)})
		return nil
	}
	if len(s.oldKey) > 0 && !bytes.Equal(s.oldKey, s.key) {
		if err := s.fillFromOldKey(t, &e); err != nil {
			return err
		}
		e.Cause = s.causeOf(t, change, autocdc.OpKeyChange)
		if err := s.pendEntry(t, s.oldKey,
			&entry{order: e.order, position: e.position, Event: autocdc.Event{At: e.At, Cause: e.Cause}}); err != nil {
			return err
		}
	}
	if err := s.fillRepeatedCreate(t, change, &e); err != nil {
		return err
	}
	if err := s.pendEntry(t, s.key, &e); err != nil || change.Message == nil {
		return err
	}
	return s.takeKeyChange(t, change.Message.KeyChange, &e)
}

func (s *Stage) pendEntry(t *table, key []byte, e *entry) error {
	if s.isForgotten(t, key) {
		return nil
	}
	s.value = appendPendingEntry(s.value[:0], e)
	err := s.batch.pending.add(t.number, key, s.value)
	s.row = spare.Scratch(s.row)
	s.value = spare.Scratch(s.value)
	return err
}

func (s *Stage) beginExport(t *table, change *record.Change) error {
	if t.latest.reader.ordering != byExport || len(t.truncates) > 0 {
		return fmt.Errorf("the source sent an export of %s with no sequence, or with no barrier before it",
			change.Schema.Name)
	}
	at := slices.Clone(change.Row.At(0))
	t.feed.leavingOut = t.leavesOutExport(at)
	if t.feed.leavingOut {
		return nil
	}
	t.feed.export = entry{
		order: append(t.latest.reader.sequence.AppendOrdered(nil, at), rankEvent), Event: autocdc.Event{
			At: at, Cause: slices.Clone(s.causeOf(t, change, autocdc.OpDelete)),
		},
	}
	t.truncates = append(t.truncates, truncate{
		ordinal: s.batch.pending.nextOrdinal(), value: appendPendingEntry(nil, &t.feed.export),
	})
	s.batch.touch(t)
	return nil
}

// readEntry reads a change, and leaves its keys in s.key and s.oldKey. Its error
// is what makes the record a bad one.
func (s *Stage) readEntry(t *table, change *record.Change) (e entry, op record.Op, err error) {
	l := t.latest
	if op, err = l.reader.operation(change); err != nil {
		return e, op, err
	}
	s.oldKey = s.oldKey[:0]
	if op != record.Truncate {
		if s.key, err = l.appendKey(s.key[:0], change.Row); err != nil {
			return e, op, err
		}
	}
	if op == record.Update && change.Old != nil {
		// An old row that lacks its key means that the key has not changed.
		s.oldKey, _ = l.appendKey(s.oldKey, change.Old)
	}
	if err := s.placeEntry(&e, t, change, op); err != nil {
		return e, op, err
	}
	if l.Metadata != nil {
		e.Cause = s.causeOf(t, change, t.opOf(op))
	}
	if e.flags&isTombstone == 0 {
		if err := t.feed.checkHorizon(e.At, l.reader); err != nil {
			return e, op, err
		}
	}
	if e.flags&(isTombstone|isSnapshot) == 0 {
		t.feed.raiseHorizon(e.At, l.reader)
	}
	if op == record.Insert || op == record.Update || op == record.Copy {
		s.row = l.appendRow(s.row[:0], change.Row)
		e.Row = s.row
		e.Unchanged = l.targetColumns(change.Unchanged)
		if !t.options.Feed.Enveloped && l.reader.ordering == byColumns {
			e.takePlaceholders()
		}
		if t.options.Feed.IgnoreNullUpdates {
			e.flags |= inheritsNulls
		}
	}
	return e, op, nil
}

// placeEntry gives an entry its order and its time.
func (s *Stage) placeEntry(e *entry, t *table, change *record.Change, op record.Op) (err error) {
	e.position = change.Position
	switch r := t.latest.reader; r.ordering {
	case byExport:
		if op != record.Copy || len(t.truncates) == 0 {
			return errors.New("the record is not part of an export")
		}
		e.order = t.feed.export.order
		e.At = t.feed.export.At
		return nil
	case byColumns:
		if s.order, e.At, err = r.appendSequence(s.order[:0], change.Row); err != nil {
			return err
		}
	case byEnvelope:
		s.at = s.at[:0].AppendInt(int64(change.Message.Time))
		e.At, _ = s.at.Next()
		if op == record.Tombstone {
			e.flags |= isTombstone
		}
		if change.Message.Snapshot {
			e.flags |= isSnapshot
		}
		if op == record.Tombstone || change.Message.Order == nil {
			return nil
		}
		if change.Message.Amends {
			e.flags |= isAmendment
		}
		s.order = appendLogBase(s.order[:0], change.Message.Order)
	}
	if op == record.Truncate {
		s.order = append(s.order, rankTruncate)
	} else {
		s.order = append(s.order, rankEvent)
	}
	e.order = s.order
	return nil
}
