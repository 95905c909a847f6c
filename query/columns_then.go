package query

import (
	"slices"

	"github.com/varve-cdc/varve/autocdc/stage"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/record"
)

// restoreNames gives the columns that have been retired since an instant the names that they then had. The columns
// that took those names had no values yet, and are shown only when they are asked for.
func (v *View) restoreNames(at record.Stamp) {
	v.Columns = slices.Clone(v.Columns)
	for _, retired := range slices.Backward(stage.MigrationsOf(v.Stored).Retired) {
		if retired.Through < at || retired.Place >= len(v.Columns) {
			continue
		}
		own := &v.Columns[retired.Place]
		v.renamed = append(v.renamed, own.Name, retired.Name)
		if later := record.ColumnIndex(v.Columns, retired.Name); later >= 0 {
			v.Columns[later].Name = own.Name
			v.hidden = append(v.hidden, later)
		}
		own.Name = retired.Name
	}
}

// shownNames returns the names of the columns that a query gives unless it names some.
func (v *View) shownNames() (names []string) {
	for place, column := range v.Columns {
		if column.Name != spec.RowID && !slices.Contains(v.hidden, place) {
			names = append(names, column.Name)
		}
	}
	return names
}

// storedRanges leaves out the ranges of columns that have other names in the target.
func (v *View) storedRanges(ranges []record.Range) []record.Range {
	return slices.DeleteFunc(ranges, func(r record.Range) bool { return slices.Contains(v.renamed, r.Column) })
}
