package iceberg

import (
	"slices"

	ice "github.com/apache/iceberg-go"

	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// replaceConverted gives a new field to each column whose type changes in a way that Iceberg has no promotion for.
// Only a plan that writes all the rows again does that. Added are the fields that the plan appends.
//
// A column by which the table is or was partitioned keeps its id. Many engines cannot open a table with a
// partition spec, even an old one, whose column is gone.
func (s *tableState) replaceConverted(fields, added []ice.NestedField, def merge.Table, f form) error {
	lastID := max(s.meta.LastColumnID(), ice.NewSchema(0, added...).HighestFieldID())
	for i, was := range s.stored.Columns {
		now := def.Columns[i]
		if was.Type.Equal(now.Type) || was.Type.WidensTo(now.Type) || s.partitionsBy(fields[i].ID) {
			continue
		}
		replacement, err := f.newFields([]record.Column{now}, lastID, s.meta.Version())
		if err != nil {
			return err
		}
		fields[i] = replacement[0]
		lastID = ice.NewSchema(0, replacement...).HighestFieldID()
	}
	return nil
}

func (s *tableState) partitionsBy(fieldID int) bool {
	for _, spec := range s.meta.PartitionSpecs() {
		for _, field := range spec.Fields() {
			if field.SourceID() == fieldID {
				return true
			}
		}
	}
	return false
}

// removeAll has the plan's files take the place of all that the table has.
func (p *plan) removeAll() {
	p.removed = slices.Concat(p.live.data, p.live.deletes)
}
