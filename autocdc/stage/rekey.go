package stage

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/varve-cdc/varve/autocdc"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
)

// A table takes another key with a copy, and its past is put under that key.
//
// A version from before a key column was filled has NULL there. It takes the value of its row's next version, so
// the row's timeline is whole under the new key. A row that was deleted by then has no such version. It gets a value
// only where the new column is plainly a copy of the old one, as when an int is swapped for a bigint. Otherwise it
// keeps the NULL, and is known by the former key.

// versionSource gives a table's versions, each valid during the call.
type versionSource func(yield func(merge.Version) error) error

// rekeying puts one table's versions under another key.
type rekeying struct {
	table  merge.Table // It has the new key.
	former FormerKey

	// successor is the new key's column that is a copy of the former key's predecessor, or -1.
	predecessor, successor int

	// isUndecided says that a column could be the successor, but no version has a value in it.
	isUndecided bool

	serial     uint64
	key, value record.Row
}

// rekey gives each of a table's versions to keep, with the values of its new key.
func (s *Stage) rekey(t *table, each versionSource, keep func(merge.Version) error) (err error) {
	next := &t.settled.table
	r := rekeying{table: next.Table, former: next.FormerKeys[len(next.FormerKeys)-1]}
	if err := r.findSuccessor(t.stored.fields, next.fields, each); err != nil {
		return err
	}
	isGone := func(place int) bool { return t.settled.from[place] < 0 }
	if r.successor < 0 && slices.ContainsFunc(r.former.Places, isGone) {
		s.warnOfLostErasures(t)
	}

	byFormerKey := s.config.Store.NewSorter()
	byNewKey := s.config.Store.NewSorter()
	defer func() { err = errors.Join(err, byFormerKey.Close(), byNewKey.Close()) }()
	if err := each(func(v merge.Version) error { return r.sort(byFormerKey, r.former.Places, v) }); err != nil {
		return err
	}
	if err := r.fill(byFormerKey, func(v merge.Version) error { return r.sort(byNewKey, next.Keys, v) }); err != nil {
		return err
	}
	return r.separate(t, byNewKey, keep)
}

// findSuccessor looks for a new key column that has taken over the values of the one that it replaces.
func (r *rekeying) findSuccessor(formerFields, fields []record.Field, each versionSource) error {
	r.successor = -1
	left := without(r.former.Places, r.table.Keys)
	joined := without(r.table.Keys, r.former.Places)
	if len(left) != 1 || len(joined) != 1 {
		return nil
	}
	r.predecessor = left[0]
	newType := r.table.Columns[joined[0]].Type
	if _, follows := r.table.Columns[r.predecessor].Type.Following(newType); !follows && newType.Kind != record.String {
		return nil
	}
	r.successor = joined[0]

	// A column that was only given another type is the same column.
	confirmed := r.predecessor < len(formerFields) && formerFields[r.predecessor] == fields[r.successor]
	contradicted := false
	err := each(func(v merge.Version) error {
		if value := v.Row.At(r.successor); value != nil {
			confirmed = true
			contradicted = contradicted || !value.Equal(r.succeeding(v.Row))
		}
		return nil
	})
	r.isUndecided = !confirmed
	if !confirmed || contradicted {
		r.successor = -1
	}
	return err
}

func without(places, others []int) []int {
	return slices.DeleteFunc(slices.Clone(places), func(place int) bool { return slices.Contains(others, place) })
}

// succeeding returns a row's value of the predecessor, in the type of the successor.
func (r *rekeying) succeeding(row record.Row) record.Value {
	value := row.At(r.predecessor)
	from := r.table.Columns[r.predecessor].Type
	to := r.table.Columns[r.successor].Type
	if value != nil && to.Kind == record.String {
		return record.StringValue(from.Format(value))
	}
	return from.Convert(value, to)
}

// sort adds a version under its values in some places. Those of one key come back with the newest first.
func (r *rekeying) sort(sorter *state.Sorter, places []int, v merge.Version) error {
	r.key = appendPlaces(r.key[:0], v.Row, places)
	if r.table.Sequence != nil {
		r.key = appendInverted(r.key, r.table.Sequence.AppendOrdered(nil, v.Start))
	}
	r.serial++
	r.key = binary.BigEndian.AppendUint64(r.key, r.serial)
	r.value = appendStoredVersion(r.value[:0], autocdc.StoredVersion{Version: v})
	return sorter.Add(r.key, r.value)
}

// fill gives the versions, which are sorted by the former key, the values of the new key that they lack.
func (r *rekeying) fill(sorted *state.Sorter, yield func(merge.Version) error) error {
	values := make([]record.Value, len(r.table.Columns))
	var later record.Row // This is the row of the next version with the same former key.
	return sorted.Each(func(_, stored []byte) error {
		v := parseStoredVersion(stored).Version
		if !sameKey(v.Row, later, r.former.Places) {
			later = nil
		}
		v.Row.Split(values)
		for _, at := range r.table.Keys {
			if values[at] == nil && at == r.successor {
				values[at] = r.succeeding(v.Row)
			} else if values[at] == nil {
				values[at] = later.At(at)
			}
		}
		v.Row = record.NewRow(values...)
		later = v.Row
		return yield(v)
	})
}

// sameKey reports whether two rows have equal values in some places, none of which is NULL.
func sameKey(a, b record.Row, places []int) bool {
	return !slices.ContainsFunc(places, func(at int) bool { return a.At(at) == nil || !a.At(at).Equal(b.At(at)) })
}

// separate leaves each new key one open version, and ends those that have no key. The table is in a gap, and its
// copy brings the rows that are right.
func (r *rekeying) separate(t *table, sorted *state.Sorter, keep func(merge.Version) error) error {
	var later merge.Version
	hasOpen := false
	return sorted.Each(func(_, stored []byte) error {
		v := parseStoredVersion(stored).Version
		isSameKey := sameKey(v.Row, later.Row, r.table.Keys)
		if isSameKey && r.table.Sequence != nil && v.Start.Equal(later.Start) {
			return t.tableError(fault.Errorf("two rows had what is now one key, both from %s, so the history cannot take "+
				"the key (%s)", r.table.Sequence.Format(v.Start), describeKey(r.table)).
				Fix("if the old key is still unique, name it in the table's `keys`; or run once with --full-refresh, " +
					"which starts the flow's tables anew and keeps the old ones under other names"))
		}
		later = merge.Version{Row: bytes.Clone(v.Row), Start: bytes.Clone(v.Start)}
		hasOpen = hasOpen && isSameKey
		switch hasKey := sameKey(v.Row, v.Row, r.table.Keys); {
		case v.End != nil:
		case hasKey && !hasOpen:
			hasOpen = true
		case r.table.Sequence == nil:
			return nil
		default:
			v.End = record.IntValue(int64(r.former.Until))
		}
		return keep(v)
	})
}
