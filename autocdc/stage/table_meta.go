package stage

import (
	"encoding/json"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/printed"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// tableMeta is what the stage stores with a table, as the JSON in merge.Stored.Note, to know it again on the next
// start.
type tableMeta struct {
	Namespace string `json:"source_namespace"`
	Table     string `json:"source_table"`
	Origin    string `json:"origin"`

	// Multiset says that the key is made of the rows' values.
	Multiset bool `json:"multiset,omitempty"`

	// Stored are the columns that were picked at the last copy.
	Stored Columns `json:"columns"`

	// Behind says that the flow missed changes of the table, and has not copied it since.
	Behind bool `json:"behind,omitempty"`

	Parts *partsMeta `json:"parts,omitempty"`

	Masks Masks `json:"masks,omitzero"`

	// Ignored are the columns that on_new_column keeps out.
	Ignored []string `json:"ignored,omitempty"`

	// Fields has, by a column's name, the source's column that feeds it, unless that is the first of the name.
	Fields map[string]record.Field `json:"fields,omitempty"`

	Migrations

	Feed       *feedMeta `json:"feed,omitempty"`
	Quarantine bool      `json:"quarantine,omitempty"`
}

// feedMeta is the part of tableMeta that only a feed's table has.
type feedMeta struct {
	// Batch is the revision of the stored entries. Unlike the table's revision, no other engine changes it.
	Batch string `json:"batch"`

	SequenceBy []string `json:"sequence_by"`
	Order      string   `json:"order"`
}

func parseTableMeta(stored merge.Stored) (tableMeta, error) {
	var n tableMeta
	if err := json.Unmarshal([]byte(stored.Note), &n); err != nil {
		return tableMeta{}, fault.Errorf("the bookkeeping of %s is damaged: %w", stored.Name, err).
			Fix("restore its properties from an earlier version of the table")
	}
	return n, nil
}

func (n tableMeta) source() record.Name { return record.Name{Namespace: n.Namespace, Table: n.Table} }

// OriginOf returns the source table that feeds a stored one, and what the source has recorded of it.
func OriginOf(stored merge.Stored) (source record.Name, origin string) {
	// Survey reports metadata that is damaged.
	n, _ := parseTableMeta(stored)
	return n.source(), n.Origin
}

// PrintedColumns returns the types of a table's columns that hold a database's text for something else, by their places.
func PrintedColumns(stored merge.Stored) map[int]printed.Type {
	// Survey reports metadata that is damaged.
	n, _ := parseTableMeta(stored)
	inSource := printed.InOrigin(n.Origin)
	types := map[int]printed.Type{}
	for place, field := range storedSchema(stored.Table, n).fields {
		column := stored.Columns[place]
		isMasked := n.Masks.of(column.Name) != "" || n.Masks.of(field.Name) != ""
		if t, isPrinted := inSource[column.Name]; isPrinted && column.Type.Kind == record.String && !isMasked {
			types[place] = t
		}
	}
	return types
}

// SourceOf returns the source's table whose history a table holds, or false for any other, such as a quarantine.
func SourceOf(stored merge.Stored) (record.Name, bool) {
	n, err := parseTableMeta(stored)
	return n.source(), err == nil && n.Table != ""
}

// FieldsOf returns, by the names of a table's columns, the source's columns that feed them.
func FieldsOf(stored merge.Stored) map[string]record.Field {
	// Without metadata, each column is fed by the one of its own name.
	n, _ := parseTableMeta(stored)
	fields := map[string]record.Field{}
	for i, field := range storedSchema(stored.Table, n).fields {
		fields[stored.Columns[i].Name] = field
	}
	return fields
}
