package stage

import (
	"bytes"
	"context"
	"errors"
	"math/big"
	"slices"

	"github.com/varve-cdc/varve/autocdc"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
)

// Rewriting a feed's table, when a column takes a type with another encoding.
//
// A late event may edit any version, so the batch cannot begin from the open ones as a database's does. It is
// reconciled as always, against the state as committed, whose rows are converted as they are read. Its edits go to a
// feedRewrite, which stands before the empty plan and in the end adds every version that the batch has left alone.
// The stored entries are converted in the same update, so the table and its state change together or not at all.

// following is Type.Following for a column of the table.
//
// A feed's inferred decimals have all the digits that a decimal can have, so by their type they could never gain a
// place. They may if their values allow, which the rewrite checks.
func (f *targetSchema) following(own, newer record.Type) (record.Type, bool) {
	gainsPlaces := own.Kind == record.Decimal && newer.Kind == record.Decimal &&
		newer.Precision == record.MaxPrecision && newer.Scale > own.Scale
	if f.ofFeed && gainsPlaces {
		return newer, true
	}
	return own.Following(newer)
}

// conversion turns what the state has committed into later types. The zero value changes nothing.
type conversion struct{ from, to []record.Column }

// conversionTo returns that from the committed table to a layout.
func (t *table) conversionTo(l *layout) conversion {
	if t.stored == nil {
		return conversion{}
	}
	return conversionBetween(t.stored.Columns, l.table.Columns)
}

func conversionBetween(from, to []record.Column) conversion {
	if len(from) > len(to) || !recodes(from, to) {
		return conversion{}
	}
	return conversion{from: from, to: to}
}

func (c conversion) row(row record.Row) record.Row { return converted(row, c.from, c.to) }

// entry converts the stored form of an entry.
func (c conversion) entry(value []byte) []byte {
	if c.from == nil {
		return value
	}
	e := parseStoredEntry(historyItem{order: []byte{}, value: value})
	e.Row = c.row(e.Row)
	e.filled = c.row(e.filled)
	return appendStoredEntry(nil, &e)
}

// version converts a value of a Type 2 table's index.
func (c conversion) version(value []byte) []byte {
	if c.from == nil {
		return value
	}
	v := parseStoredVersion(value)
	v.Row = c.row(v.Row)
	return appendStoredVersion(nil, v)
}

// keyNote converts the stored form of a keychange.Note, which may be nil.
func (c conversion) keyNote(value []byte) []byte {
	if c.from == nil || value == nil {
		return value
	}
	note, optionsID := parseKeyNote(value)
	if len(note.Row) > 0 {
		note.Row = c.row(note.Row)
	}
	return appendKeyNote(nil, note, optionsID)
}

// convert gives the batch's notes the types that its table has just taken.
func (k *keyChanges) convert(c conversion) {
	for name, stored := range k.notes {
		k.notes[name] = c.keyNote(stored)
	}
}

// pendingEntry reads an entry of the batch, with its row in the types of a layout.
func (t *table) pendingEntry(ordinal uint64, value []byte, l *layout) entry {
	e := parsePendingEntry(slices.Clone(value))
	if t.recodings != nil {
		e.Row = t.recoded(ordinal, e.Row, l.table.Columns)
	}
	return e
}

// convertAsRead has the reconciler convert what it reads of the state.
func (r *feedReconciler) convertAsRead(c conversion) {
	r.events.convert = c.entry
	if r.typeTwo != nil {
		r.typeTwo.versions.convert = c.version
	}
}

// These follow a version's place in the keys of a feedRewrite's sorter.
const (
	editedMark = iota
	committedMark
)

// feedRewrite is the plan of a feed's table that is written again.
type feedRewrite struct {
	// The table's own plan begins empty.
	merge.Plan

	edits *edits

	// versions has the committed ones by their places in the index, each behind a mark if the batch has edited it.
	versions *state.Sorter
}

// rewriteFeed prepares a table, whose edits have been started, for its reconciler.
func (s *Stage) rewriteFeed(ctx context.Context, t *table, snapshot merge.Snapshot) error {
	r := &feedRewrite{Plan: t.edits.plan, edits: t.edits, versions: s.config.Store.NewSorter()}
	t.edits.plan = r
	t.edits.rule = autocdc.NewRule(&t.settled.Versioning, r)
	c := t.conversionTo(t.settled)
	err := snapshot.Scan(ctx, merge.Filter{}, func(_ merge.RowID, v merge.Version) error {
		v.Row = c.row(v.Row)
		if err := t.checkDigits(c, v.Row); err != nil {
			return err
		}
		return r.versions.Add(append(r.placeOf(v), committedMark), appendStoredVersion(nil, autocdc.StoredVersion{Version: v}))
	})
	if err != nil {
		return err
	}
	return t.convertEvents(ctx, c)
}

// checkDigits refuses a converted row in which a decimal has more digits than its type.
func (t *table) checkDigits(c conversion, row record.Row) error {
	for at, was := range c.from {
		column := c.to[at]
		if column.Type.Kind != record.Decimal || column.Type.Equal(was.Type) || row.At(at) == nil {
			continue
		}
		if digits := new(big.Int).Abs(row.At(at).Decimal()).String(); len(digits) > column.Type.Precision {
			return t.tableError(fault.Errorf("column %q is now %s, and an earlier value of it has too many digits for that",
				column.Name, column.Type).
				Fix("make it a string in the source's `column_types`; its earlier values then stay in a column of their own"))
		}
	}
	return nil
}

// convertEvents puts all that holds rows into the batch's update of the events, beneath what the reconciler sets.
func (t *table) convertEvents(ctx context.Context, c conversion) error {
	if c.from == nil {
		return nil
	}
	cursor, err := t.feed.events.Cursor()
	if err != nil {
		return err
	}
	update := t.edits.events
	err = cursor.Between(nil, nil, func(key, value []byte) error {
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case bytes.HasPrefix(key, []byte(keyChangePrefix)):
			return update.Set(key, c.keyNote(value))
		case key[0] == reservedPrefix:
			return nil
		default:
			return update.Set(key, c.entry(value))
		}
	})
	if err := errors.Join(err, cursor.Close()); err != nil {
		return err
	}
	return update.Overlay()
}

// placeOf returns a version's key in the index.
func (r *feedRewrite) placeOf(v merge.Version) []byte {
	table := &r.edits.layout.table
	place := appendPlaces(nil, v.Row, table.Keys)
	if table.Sequence == nil {
		return place
	}
	return appendInverted(place, table.Sequence.AppendOrdered(nil, v.Start))
}

// Replace inserts the version, and leaves out the committed one.
func (r *feedRewrite) Replace(id merge.RowID, v merge.Version) (merge.RowID, error) {
	if err := r.Remove(id, v); err != nil {
		return id, err
	}
	return r.Insert(v)
}

// Remove leaves out a committed version.
func (r *feedRewrite) Remove(_ merge.RowID, v merge.Version) error {
	return r.versions.Add(append(r.placeOf(v), editedMark), []byte{editedMark})
}

// Finish inserts the committed versions that were not edited.
func (r *feedRewrite) Finish() error {
	if err := r.edits.index.Overlay(); err != nil {
		return err
	}
	var edited []byte
	err := r.versions.Each(func(key, value []byte) (err error) {
		place := key[:len(key)-1]
		if key[len(place)] == editedMark {
			edited = append(edited[:0], place...)
		}
		if bytes.Equal(place, edited) {
			return nil
		}
		v := parseStoredVersion(value)
		if v.ID, err = r.Insert(v.Version); err != nil {
			return err
		}
		return r.edits.index.Set(place, appendStoredVersion(nil, v))
	})
	if err := errors.Join(err, r.versions.Close()); err != nil {
		return err
	}
	return r.Plan.Finish()
}

// closeFeedRewrites frees what the rewrites of a batch that is given up have spilled.
func (s *Stage) closeFeedRewrites() (err error) {
	for _, t := range s.tables {
		if t.edits == nil {
			continue
		}
		if r, rewrites := t.edits.plan.(*feedRewrite); rewrites {
			err = errors.Join(err, r.versions.Close())
		}
	}
	return err
}
