package record

import "slices"

// RowID is the column that is added to identify rows which have no key, or one that may be NULL.
const RowID = "__ROW_ID"

// WithRowID returns the schema of a table that has no key, with a RowID in front of its columns as its key.
func (s *Schema) WithRowID() *Schema {
	keyed := *s
	keyed.Columns = slices.Insert(slices.Clone(s.Columns), 0, Column{Name: RowID, Type: Type{Kind: UUID}})
	keyed.Keys = []int{0}
	keyed.Fields = []Field{{Name: RowID}}
	for i := range s.Columns {
		keyed.Fields = append(keyed.Fields, s.Field(i))
	}
	return &keyed
}
