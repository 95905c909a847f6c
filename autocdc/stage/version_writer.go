package stage

import (
	"errors"

	"github.com/varve-cdc/varve/autocdc"
	"github.com/varve-cdc/varve/internal/spare"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
)

// typeTwoWriter is the versionWriter of a Type 2 table. It has the rule make a span's versions anew, compares them with
// the stored ones in order of their starts, and edits only those that differ.
type typeTwoWriter struct {
	// The table's plan gets the edits. The rule's own plan is this writer, so its versions come to Insert.
	merge.Plan

	edits    *edits
	sequence record.Type
	rule     autocdc.Rule
	events   *historyCursor
	versions historyCursor

	// active says that a span has begun and not ended.
	active bool

	// old is the first stored version that the span has not passed.
	old autocdc.StoredVersion

	// convergedAt is the sequence at which the span converged, or nil if it has not.
	convergedAt record.Value

	// convergedEntry is the last entry that has that sequence.
	convergedEntry entry

	// convergedVersion is the stored version that was valid at that sequence.
	convergedVersion autocdc.StoredVersion

	order, value, assumed []byte
	row                   record.Row
}

func newTypeTwoWriter(e *edits, events *historyCursor, index *state.Cursor) *typeTwoWriter {
	s := &typeTwoWriter{
		Plan: e.plan, edits: e, sequence: *e.layout.table.Sequence, events: events,
		versions: historyCursor{cursor: index},
	}
	s.rule = autocdc.NewRule(&e.layout.Versioning, s)
	return s
}

// assumeOpenVersion turns the cursor of events to a key without reading them. For an entry that is the table's newest,
// the open version says all that they would: that it is the key's last row, or that there is none.
func (s *typeTwoWriter) assumeOpenVersion(key []byte) {
	s.versions.open(key)
	s.events.key = key
	s.events.newest = historyItem{}
	s.events.fail(s.versions.err)
	if s.versions.newest.order == nil {
		return
	}
	if v := parseStoredVersion(s.versions.newest.value); v.End == nil {
		s.assumed = appendStoredEntry(s.assumed[:0], &entry{Event: autocdc.Event{At: v.Start, Row: v.Row}})
		s.events.newest = historyItem{order: s.versions.newest.order, value: s.assumed}
	}
}

func (s *typeTwoWriter) resume(before *entry) error {
	if at := s.convergedAt; s.active && before.Row != nil && s.covers(s.convergedVersion, before.sequence()) {
		// The two spans share a version, which can be edited only once, so they become one.
		s.convergedAt = nil
		return s.rule.Apply(autocdc.Event{
			At: at, Row: s.edits.layout.WithFrozen(before.shown(), s.convergedEntry.shown()),
			AlsoTracked: s.convergedEntry.AlsoTracked,
			Cause:       s.convergedEntry.Cause,
		})
	}
	if err := s.end(); err != nil {
		return err
	}
	s.active = true
	s.old = autocdc.StoredVersion{}
	s.convergedAt = nil
	s.rule.Begin(autocdc.StoredVersion{})

	// Stored versions are found through the entries that made them. Those whose
	// entries were dropped are thus out of reach, whatever the index still has.
	alive := *before
	for alive.Row == nil {
		alive = parseStoredEntry(s.events.after(alive.order))
		if alive.order == nil {
			s.versions.key = s.events.key
			s.versions.newest = historyItem{}
			return nil
		}
	}
	s.versions.open(s.events.key)
	first := autocdc.Event{At: alive.sequence(), Row: before.shown(), Cause: before.Cause}
	s.old = s.validAt(first.At)
	if s.old.Row != nil {
		first = s.edits.layout.Reopened(s.old.Version, first.Row)
	} else {
		s.old = s.after(first.At)
	}
	if before.Row == nil {
		return nil
	}
	return s.rule.Apply(first)
}

func (s *typeTwoWriter) step(e *entry) error {
	return s.rule.Apply(autocdc.Event{At: e.sequence(), Row: e.shown(), AlsoTracked: e.AlsoTracked, Cause: e.Cause})
}

func (s *typeTwoWriter) converge(e *entry) {
	s.convergedAt = e.sequence()
	s.convergedVersion = s.validAt(e.sequence())
	s.convergedEntry = *e
	for s.edits.layout.Frozen != nil {
		next := parseStoredEntry(s.events.after(s.convergedEntry.order))
		if next.order == nil || !next.sequence().Equal(s.convergedAt) {
			break
		}
		s.convergedEntry = next
		s.convergedEntry.AlsoTracked = e.AlsoTracked
	}
}

func (s *typeTwoWriter) end() error {
	if !s.active {
		return nil
	}
	s.active = false
	if s.convergedAt != nil {
		l := s.edits.layout
		if err := s.rule.Apply(autocdc.Event{
			At: s.convergedAt, Row: l.WithFrozen(s.convergedVersion.Row, s.convergedEntry.shown()),
			AlsoTracked: s.convergedEntry.AlsoTracked, Cause: s.convergedEntry.Cause,
		}); err != nil {
			return err
		}
		if s.convergedVersion.End != nil {
			if err := s.rule.Apply(autocdc.Event{
				At: s.convergedVersion.End, Cause: l.EndCause(s.convergedVersion.Row),
			}); err != nil {
				return err
			}
		}
	}
	_, _, err := s.rule.Finish()
	for err == nil && s.old.Row != nil && (s.convergedAt == nil || s.sequence.Compare(s.old.Start, s.convergedAt) <= 0) {
		err = s.removeOld()
	}
	return errors.Join(err, s.versions.err)
}

func (s *typeTwoWriter) close() error { return s.versions.cursor.Close() }

// Insert takes the rule's next version.
func (s *typeTwoWriter) Insert(v merge.Version) (id merge.RowID, err error) {
	for s.old.Row != nil && s.sequence.Compare(s.old.Start, v.Start) < 0 {
		if err := s.removeOld(); err != nil {
			return id, err
		}
	}
	if meta := s.edits.layout.Metadata; meta != nil && s.old.Row != nil && s.old.Start.Equal(v.Start) {
		s.row = meta.AppendWith(s.row[:0], v.Row, autocdc.MetaRecordedAt, meta.Get(s.old.Row, autocdc.MetaRecordedAt))
		v.Row = s.row
	}
	if old := s.old; old.Row == nil || !old.Start.Equal(v.Start) {
		id, err = s.Plan.Insert(v)
	} else {
		s.old = s.after(old.Start)
		if old.End.Equal(v.End) && autocdc.SameRow(old.Row, v.Row) {
			return old.ID, nil
		}
		id, err = s.Replace(old.ID, v)
	}
	if err != nil {
		return id, err
	}
	s.value = appendStoredVersion(s.value[:0], autocdc.StoredVersion{Version: v, ID: id})
	value := s.value
	s.value = spare.Scratch(value)
	return id, s.edits.index.Set(s.versions.place(s.orderOf(v.Start)), value)
}

func (s *typeTwoWriter) removeOld() error {
	old := s.old
	s.old = s.after(old.Start)
	if err := s.Remove(old.ID, old.Version); err != nil {
		return err
	}
	return s.edits.index.Delete(s.versions.place(s.orderOf(old.Start)))
}

func (s *typeTwoWriter) validAt(at record.Value) autocdc.StoredVersion {
	if v := parseStoredVersion(s.versions.atOrBefore(s.orderOf(at)).value); s.covers(v, at) {
		return v
	}
	return autocdc.StoredVersion{}
}

// covers reports whether a version that starts no later than an instant is valid at it.
func (s *typeTwoWriter) covers(v autocdc.StoredVersion, at record.Value) bool {
	return v.Row != nil && (v.End == nil || s.sequence.Compare(at, v.End) < 0)
}

func (s *typeTwoWriter) after(start record.Value) autocdc.StoredVersion {
	return parseStoredVersion(s.versions.after(s.orderOf(start)).value)
}

func (s *typeTwoWriter) orderOf(start record.Value) []byte {
	s.order = s.sequence.AppendOrdered(s.order[:0], start)
	return s.order
}

// typeOneWriter is the versionWriter of a Type 1 table, in which only a key's last entry shows.
type typeOneWriter struct {
	edits  *edits
	events *historyCursor
	index  *state.Cursor

	// conversion is for what the index holds.
	conversion conversion

	last    autocdc.Event
	changed bool
}

func (*typeOneWriter) resume(*entry) error { return nil }

func (c *typeOneWriter) step(e *entry) error {
	c.last = autocdc.Event{Row: e.shown(), Cause: e.Cause}
	c.changed = true
	return nil
}

func (c *typeOneWriter) converge(*entry) { c.changed = false }

func (c *typeOneWriter) end() error {
	if !c.changed {
		return nil
	}
	c.changed = false
	stored, err := c.index.Get(c.events.key)
	if err != nil {
		return err
	}
	open := parseOpenVersion(stored)
	open.Row = c.conversion.row(open.Row)
	open.Latest = c.conversion.row(open.Latest)
	c.edits.rule.Begin(open)
	if err := c.edits.rule.Apply(c.last); err != nil {
		return err
	}
	return c.edits.finishKey(c.events.key)
}

func (c *typeOneWriter) close() error { return c.index.Close() }
