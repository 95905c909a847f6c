// Package merge is the contract between Auto CDC and a row-level target: the
// edits that make up a MERGE, the way that they are committed exactly once, and
// the way that versions are read back.
package merge

import (
	"cmp"
	"strings"

	"github.com/varve-cdc/varve/record"
)

// The columns that bound a version in a Type 2 table. They follow the data columns.
const (
	StartColumn = "__START_AT"
	EndColumn   = "__END_AT"
)

// Table defines a target table.
type Table struct {
	Name record.Name

	// Columns are the data columns. Over a table's life they are only appended to,
	// given wider types (see record.Type.WidensTo), or renamed, unless it is Rewritten.
	Columns []record.Column
	Keys    []int // places in Columns

	// Renamed lists the places of stored columns to which a plan gives other names. A
	// name that differs and is not listed is refused. It is nil in a stored table.
	Renamed []int

	// Rewritten says that the plan begins with no versions, and inserts all that the table is to have. It may then
	// give the table other keys, and its columns any types. It is false in a stored table, and in a share's plan.
	Rewritten bool

	// Sequence is the type of StartColumn and EndColumn: an int, bigint, decimal,
	// date, timestamp, timestamptz, or string, which is ordered by its bytes. It is
	// nil for a Type 1 table, which holds current rows only and has neither column.
	Sequence *record.Type

	// Bounds has other names for StartColumn and EndColumn, where it is not empty. A plan may change them.
	Bounds [2]string
}

// StartName returns what StartColumn is called in this table.
func (t Table) StartName() string { return cmp.Or(t.Bounds[0], StartColumn) }

// EndName returns what EndColumn is called in this table.
func (t Table) EndName() string { return cmp.Or(t.Bounds[1], EndColumn) }

// IsBound reports whether a data column could not have a name, because a version's start or end does.
func (t Table) IsBound(name string) bool {
	return t.Sequence != nil && (strings.EqualFold(name, t.StartName()) || strings.EqualFold(name, t.EndName()))
}

// FormatKey spells out a key, given as a row of the key columns: "site=3, day=2026-01-31".
func (t Table) FormatKey(key record.Row) string {
	parts := make([]string, len(t.Keys))
	for i, at := range t.Keys {
		parts[i] = t.Columns[at].Name + "=" + t.Columns[at].Type.Format(key.At(i))
	}
	return strings.Join(parts, ", ")
}

// Version is one row of a target table. It is valid from Start until just
// before End, and it is open, or current, while End is NULL.
type Version struct {
	Row        record.Row
	Start, End record.Value
}

// RowID is where a target keeps a version, so that changing it needs no search.
// A target that finds versions by their key and Start leaves it zero.
type RowID struct {
	File, Offset uint64
}

// Plan takes one table's edits for one batch, in any number, as they are
// computed. No reader sees them before the batch commits. A plan copies what it
// keeps of its arguments, and its memory does not grow with the number of rows.
// Only a version that an earlier batch committed is replaced or removed, once. It
// may be open or closed, before and after. A plan may remove a version and insert
// another with its key and Start, in either order. Once a plan is applied, no two
// versions have the same key and Start, and no Start is NULL. A key column may be
// NULL, as a group's is, and that NULL equals itself. Closed versions that are never edited
// again may share such a key and a Start.
type Plan interface {
	// Insert adds a version.
	Insert(v Version) (RowID, error)

	// Replace puts v in the place of the version at id, which has the same key and Start.
	Replace(id RowID, v Version) (RowID, error)

	// Remove takes away the version at id, which has the key and Start of v.
	Remove(id RowID, v Version) error

	// Finish ends the edits and frees the plan's memory.
	Finish() error
}
