package merge

import (
	"context"
	"slices"

	"github.com/varve-cdc/varve/record"
)

// Eraser is a Writer that can take things out of a table's history.
type Eraser interface {
	// Erase changes a table of the flow, or one that was retired, and returns how many
	// versions it changed. It leaves the checkpoint and the note. It is safe to repeat.
	// No batch may be open.
	//
	// After Keys or Columns the table has a revision that no batch has, the target has
	// destroyed the copies of the values that it can reach, and the Writer can only erase.
	// After EndedBy the revision and all other RowIDs hold. A share's writer drops at least
	// the versions that it has written, and may drop those of other shares.
	Erase(ctx context.Context, table record.Name, what Erasure) (int64, error)
}

// Erasure says what to erase. Exactly one of Keys, Columns and EndedBy is set.
type Erasure struct {
	// Keys, each a row of the key columns, lose all their versions.
	Keys []record.Row

	// FormerKey, unless nil, has the places of other columns, of which Keys are then rows. It reaches only the
	// versions that have a NULL in the table's own key.
	FormerKey []int

	// Columns are the places of data columns that turn NULL in every version.
	Columns []int

	// EndedBy takes away the versions whose End is not after it.
	EndedBy record.Value
}

// KeyPlaces returns the places of the columns of which Keys are rows.
func (e Erasure) KeyPlaces(table Table) []int {
	if e.FormerKey != nil {
		return e.FormerKey
	}
	return table.Keys
}

// Reaches reports whether a version's row is erased if it has one of Keys.
func (e Erasure) Reaches(table Table, row record.Row) bool {
	return e.FormerKey == nil || slices.ContainsFunc(table.Keys, func(at int) bool { return row.At(at) == nil })
}
