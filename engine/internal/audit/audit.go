// Package audit compares target tables with their source. It shares no logic with
// Auto CDC, so that a fault there cannot hide itself.
//
// Three kinds of fact go into one sorter, by table and key: the target's versions,
// the source's changes since those were committed, and the rows of a later snapshot
// of the source. One pass then meets each key's facts together, in that order.
package audit

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
)

// The kinds of fact, in the order in which a key meets them.
const (
	factVersion byte = iota // a Row of start, end, and the version's row if it is open
	factChange              // a Row of the row (NULL for a delete), the unchanged columns, and whether the key is new
	factSource              // the row
)

// A fact's sort key is its table, its key, and then its kind, a version's start and a serial number.
const (
	tableBytes  = 4
	serialBytes = 8
)

// Audit gathers facts. One goroutine uses it.
type Audit struct {
	sorter   *state.Sorter
	tables   []*table
	slots    []*table // the tables, and each again under its former keys
	bySource map[record.Name]*table
	serial   uint64
	key      []byte
	row      record.Row
}

// Count is how much of a table was compared.
type Count struct{ Rows, Versions int64 }

type table struct {
	Count
	merge.Table
	number   int
	slot     int // its place in Audit.slots
	snapshot merge.Snapshot
	fields   []record.Field // the source's column for each of the target's
	picks    func(column string, field record.Field) bool
	erased   func(key record.Row) bool // may be nil

	former []*table     // the table under each key that it has had
	until  record.Stamp // for one of those, when it was given up

	schema *record.Schema // of the source's latest change
	from   []int          // for each target column its place there, or -1
	values []record.Value

	hasOtherKey bool // that schema does

	// scope, unless nil, has the only rows that the source must have too.
	scope *record.Scope

	truncated uint64 // the serial number of its last truncate
	copied    bool
	alone     bool // it has no source to compare with

	counted *state.Sorter // It is nil unless the table is compared as a multiset.
}

// New returns an empty audit, which the caller closes.
func New() *Audit { return &Audit{sorter: state.NewSorter(), bySource: map[record.Name]*table{}} }

// Close removes what the audit spilled to disk.
func (a *Audit) Close() error {
	err := a.sorter.Close()
	for _, t := range a.tables {
		if t.counted != nil {
			err = errors.Join(err, t.counted.Close())
		}
	}
	return err
}

// Table adds a table, which gets the next number from 0. Of its columns, the keys
// and those that picks accepts are compared, each with the source's column that fields names.
func (a *Audit) Table(
	source record.Name, snapshot merge.Snapshot, fields []record.Field,
	picks func(column string, field record.Field) bool,
) {
	t := a.addTable(snapshot)
	t.fields = fields
	t.picks = picks
	a.bySource[source] = t
}

func (a *Audit) addTable(snapshot merge.Snapshot) *table {
	t := &table{Table: snapshot.Stored().Table, number: len(a.tables), slot: len(a.slots), snapshot: snapshot}
	a.tables = append(a.tables, t)
	a.slots = append(a.slots, t)
	return t
}

// HadKey says that a table had another key until some instant. The versions that had ended by then are checked
// under that. Earlier keys are given first.
func (a *Audit) HadKey(source record.Name, places []int, until record.Stamp) {
	t := a.bySource[source]
	former := &table{Table: t.Table, number: t.number, slot: len(a.slots), alone: true, until: until}
	former.Keys = places
	a.slots = append(a.slots, former)
	t.former = append(t.former, former)
}

// Without says which keys of a table the target is not to have, whatever the source does.
func (a *Audit) Without(source record.Name, erased func(key record.Row) bool) {
	a.bySource[source].erased = erased
}

// TableAlone is Table for one that has no source. Only its intervals are checked.
func (a *Audit) TableAlone(snapshot merge.Snapshot) { a.addTable(snapshot).alone = true }

// Take takes what the source emits: each table's changes, and then its copy.
func (a *Audit) Take(chunk record.Chunk) error {
	for i := range chunk.Changes {
		change := &chunk.Changes[i]
		t := a.bySource[change.Schema.Name]
		if t == nil || t.copied && change.Op != record.Copy {
			continue
		}
		if t.schema != change.Schema {
			t.bind(change.Schema)
		}
		if t.hasOtherKey {
			return fault.Errorf("%s has another key in the source than in its history so far", t.Name).
				Fix("verify it once the flow has copied it again")
		}
		if err := a.take(t, change); err != nil {
			return err
		}
	}
	return nil
}

func (a *Audit) take(t *table, change *record.Change) error {
	switch change.Op {
	case record.Describe:
		return nil
	case record.BeginCopy:
		t.copied = true
		t.scope = record.ScopeOf(change.Row, t.places)
		return nil
	case record.Truncate:
		a.serial++
		t.truncated = a.serial
		return nil
	default:
	}
	if t.counted != nil {
		return a.countChange(t, change)
	}
	if change.Op == record.Copy {
		t.Rows++
		a.row = t.project(a.row[:0], change.Row)
		return a.add(t, a.row, factSource, nil, a.row)
	}
	row := t.project(nil, change.Row)
	if change.Op == record.Delete {
		return a.add(t, row, factChange, nil, nil)
	}
	var moved bool
	if change.Old != nil {
		old := t.project(nil, change.Old)
		if moved = !slices.Equal(t.appendKey(nil, old), t.appendKey(nil, row)); moved {
			if err := a.add(t, old, factChange, nil, nil); err != nil {
				return err
			}
		}
	}
	unchanged := make(record.Value, len(t.from))
	for i, from := range t.from {
		if slices.Contains(change.Unchanged, from) {
			unchanged[i] = 1
		}
	}
	return a.add(t, row, factChange, nil, record.NewRow(record.Value(row), unchanged, record.BoolValue(moved)))
}

func (t *table) bind(schema *record.Schema) {
	t.schema = schema
	t.from = nil
	t.values = make([]record.Value, len(schema.Columns))
	for i, column := range t.Columns {
		from := schema.FieldIndex(t.fields[i])
		if from >= 0 && !slices.Contains(t.Keys, i) {
			// Values of another type belong in a column that the target has yet to get.
			if now := schema.Columns[from]; !t.picks(now.Name, t.fields[i]) || !now.Type.SharesColumn(column.Type) {
				from = -1
			}
		}
		t.from = append(t.from, from)
	}
	differs := func(at int) bool {
		return !slices.Contains(schema.Keys, t.from[at]) || !schema.Columns[t.from[at]].Type.SharesColumn(t.Columns[at].Type)
	}
	t.hasOtherKey = t.counted == nil && (len(schema.Keys) != len(t.Keys) || slices.ContainsFunc(t.Keys, differs))
}

// places returns those in the target of one column of the source, if it is compared.
func (t *table) places(columns []int) []int {
	if at := slices.Index(t.from, columns[0]); at >= 0 {
		return []int{at}
	}
	return nil
}

// project appends a source row in the target's columns.
func (t *table) project(dst, row record.Row) record.Row {
	row.Split(t.values)
	for _, from := range t.from {
		if from < 0 {
			dst = dst.Append(nil)
		} else {
			dst = dst.Append(t.values[from])
		}
	}
	return dst
}

func (t *table) appendKey(dst, row record.Row) record.Row {
	for _, i := range t.Keys {
		dst = dst.Append(row.At(i))
	}
	return dst
}

// add files a fact under the key of a row.
func (a *Audit) add(t *table, row record.Row, kind byte, start record.Value, fact []byte) error {
	a.serial++
	a.key = t.appendKey(binary.BigEndian.AppendUint32(a.key[:0], uint32(t.slot)), row)
	if kind != factVersion && t.erased != nil && t.erased(a.key[tableBytes:]) {
		return nil
	}
	a.key = append(a.key, kind)
	if kind == factVersion && t.Sequence != nil {
		a.key = t.Sequence.AppendOrdered(a.key, start)
	}
	a.key = binary.BigEndian.AppendUint64(a.key, a.serial)
	return a.sorter.Add(a.key, fact)
}

// Compare reads the target's tables, and reports each fault of each key.
func (a *Audit) Compare(ctx context.Context, report func(table int, key, problem string)) ([]Count, error) {
	counts := make([]Count, len(a.tables))
	for _, t := range a.tables {
		if !t.copied && !t.alone {
			return nil, fault.Errorf("the source gave no snapshot for %s", t.Name).
				Fix("try again")
		}
		if err := t.snapshot.Scan(ctx, merge.Filter{}, func(_ merge.RowID, v merge.Version) error {
			return a.addVersion(t, v)
		}); err != nil {
			return nil, fmt.Errorf("reading %s: %w", t.Name, err)
		}
		counts[t.number] = t.Count
		if t.counted == nil {
			continue
		}
		if err := t.compareCounts(ctx, report); err != nil {
			return nil, err
		}
	}
	k := keyCheck{report: report}
	err := a.sorter.Each(func(sortKey, fact []byte) error {
		t := a.slots[binary.BigEndian.Uint32(sortKey)]
		rest := record.Row(sortKey[tableBytes:])
		for range t.Keys {
			_, rest = rest.Next()
		}
		key := sortKey[tableBytes : len(sortKey)-len(rest)]
		if t != k.table || !slices.Equal(key, k.key) {
			k.finish()
			k.begin(t, key)
		}
		k.take(rest[0], binary.BigEndian.Uint64(rest[len(rest)-serialBytes:]), fact)
		return ctx.Err()
	})
	k.finish()
	return counts, err
}

func (a *Audit) addVersion(t *table, v merge.Version) error {
	t.Versions++
	a.row = a.row[:0].Append(v.Start).Append(v.End)
	if v.End == nil {
		a.row = a.row.Append(record.Value(v.Row))
	}
	if v.End == nil && t.counted != nil {
		if err := a.count(t, v.Row, inTarget); err != nil {
			return err
		}
	}
	if v.End == nil && t.alone {
		t.Rows++
	}
	for _, former := range t.former {
		if v.End != nil && record.Stamp(v.End.Int()) <= former.until {
			return a.add(former, v.Row, factVersion, v.Start, a.row)
		}
	}
	return a.add(t, v.Row, factVersion, v.Start, a.row)
}
