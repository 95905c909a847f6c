package postgres

import (
	"fmt"
	"maps"
	"slices"

	"github.com/varve-cdc/varve/record"
)

// ADD COLUMN with a constant default writes no row. PostgreSQL keeps the value in the catalog, and gives it to each row
// from before. So the flow is told that one value, with the schema that first has the column, and needs no copy.

// columnDefault is the value that a table's rows got with a new column.
type columnDefault struct {
	Type  record.Type  `json:"type"`
	Value record.Value `json:"value"`
}

// findDefaults returns a table's Defaults after a look at the catalog, and the names of the other new columns that
// came with values.
func (f *follower) findDefaults(t *table, found *catalogTable) (defaults map[int]columnDefault, others []string) {
	defaults = map[int]columnDefault{}
	maps.Copy(defaults, t.shape.Defaults)
	isTaken := f.selection.TakesDefaults(t.name) && len(found.heirs) == 0 && len(t.shape.Keys) > 0
	for _, column := range t.caughtUp().followed(t.name, f.selection.Ignores) {
		texts := found.filledWith(column.Name)
		if column.Number <= t.shape.Last || len(texts) == 0 {
			continue
		}
		decoder := t.sighting.decoder(column.TypeOID, column.Modifier)
		row, err := decoder.Append(nil, []byte(texts[0]))
		if isTaken && len(texts) == 1 && err == nil {
			defaults[column.Number] = columnDefault{Type: decoder.Type, Value: row.At(0)}
		} else {
			others = append(others, column.Name)
		}
	}
	return defaults, others
}

// filledWith returns the distinct values with which a column was added to a table's leaves. A partition that was made
// later has none, and no row from before.
func (t *catalogTable) filledWith(column string) (texts []string) {
	for _, l := range t.Leaves {
		if text, isFilled := l.Filled[column]; isFilled && !slices.Contains(texts, text) {
			texts = append(texts, text)
		}
	}
	return texts
}

// takeDefaults removes from a table's next shape the defaults of the columns that it brings, and returns them as a row
// of its columns. The row is nil if there are none.
func (f *follower) takeDefaults(t *table, next *shape, decoder decoderFor) (record.Row, error) {
	pending := next.Defaults
	next.Defaults = maps.Clone(pending)
	maps.DeleteFunc(next.Defaults, func(number int, _ columnDefault) bool { return number <= next.Last })
	if len(next.Defaults) == len(pending) {
		return nil, nil
	}
	var row record.Row
	for _, column := range next.followed(t.name, f.selection.Ignores) {
		value, isFilled := pending[column.Number]
		if isFilled && !value.Type.SharesColumn(decoder(column.TypeOID, column.Modifier).Type) {
			err := f.openGap(t, f.checked, fmt.Sprintf("the column %q was added with values of another type", column.Name))
			next.Gap = t.shape.Gap
			return nil, err
		}
		row = row.Append(value.Value)
	}
	return row, nil
}
