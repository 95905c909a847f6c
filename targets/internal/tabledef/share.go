package tabledef

import (
	"errors"
	"fmt"
	"slices"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/share"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// ShareRecord is what a table that several shares write holds for each.
//
// A share's writer finds the table with that checkpoint, and that batch as its revision, which
// is empty before the share's first. The note is the one that came with the table's columns.
type ShareRecord struct {
	Batch    string          `json:"batch,omitempty"`
	Position record.Position `json:"position,omitempty"`
	Stamp    record.Stamp    `json:"stamp,omitempty"`
	Resume   string          `json:"resume,omitempty"`
}

// ShareRecordOf returns the record of a batch.
func ShareRecordOf(batch string, at record.Checkpoint) ShareRecord {
	return ShareRecord{Batch: batch, Position: at.Position, Stamp: at.Stamp, Resume: at.Resume}
}

// View returns a table as the share's writer finds it.
func (r ShareRecord) View(table merge.Stored) merge.Stored {
	table.Revision = r.Batch
	table.Checkpoint = record.Checkpoint{Position: r.Position, Stamp: r.Stamp, Resume: r.Resume}
	return table
}

// CheckShares refuses a writer that divides a flow otherwise than its table was written.
func CheckShares(table record.Name, shares int, writer share.Share) error {
	const fix = "; or begin a new history, with another name for the flow and another `into`"
	switch {
	case shares == writer.Of:
		return nil
	case shares == 0:
		return fault.Usage("table %s was written without scale_out, and its state cannot be divided", table).
			Fix("remove scale_out" + fix)
	case writer.Whole():
		return fault.Usage("table %s is written with scale_out, by %d partitions, and its state cannot be joined",
			table, shares).
			Fix("keep scale_out" + fix)
	default:
		return fault.Usage("table %s was written by %d partitions, and there are now %d, so keys have moved",
			table, shares, writer.Of).
			Fix("read a topic with the old number" + fix)
	}
}

// ErrOtherColumns is the error of a share that has to start again, from the columns that another gave the table.
var ErrOtherColumns = fault.Transient(errors.New("another partition has changed its columns"))

// Fit returns what a share's plan for def makes of a table that other shares may have given more.
func Fit(table, def merge.Table) (merge.Table, error) {
	if def.Renamed == nil {
		def.Columns = slices.Clone(def.Columns)
		for i, column := range table.Columns {
			if i == len(def.Columns) {
				def.Columns = append(def.Columns, column)
			} else if def.Columns[i].Name == column.Name && holds(column.Type, def.Columns[i].Type) {
				def.Columns[i] = column
			}
		}
		if def.Sequence != nil && table.Sequence != nil && holds(*table.Sequence, *def.Sequence) {
			def.Sequence = table.Sequence
		}
	}
	if err := checkEvolution(table, def); err != nil {
		return def, fmt.Errorf("%w: %s", ErrOtherColumns, err.Error())
	}
	return def, nil
}

// Shortens reports whether a share's gap would take the place of one that ends later. Shares record the horizon of
// retain side by side, and a target keeps the latest.
func Shortens(gap, stored record.Gap) bool {
	return gap.Table == stored.Table && gap.From == stored.From && gap.To != 0 && gap.To < stored.To
}
