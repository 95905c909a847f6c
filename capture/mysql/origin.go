package mysql

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/mysql/internal/column"
	"github.com/varve-cdc/varve/capture/mysql/internal/statement"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/renames"
	"github.com/varve-cdc/varve/record"
)

// origin is what a flow remembers of a table. It is a Schema's Origin, as JSON.
type origin struct {
	Columns   []notedColumn  `json:"columns"`
	Keys      []string       `json:"keys"`
	Primary   bool           `json:"primary,omitempty"`   // Keys are the primary key
	Unchecked bool           `json:"unchecked,omitempty"` // no index has them, and there may be none
	WholeRows bool           `json:"whole_rows,omitempty"`
	Lineage   txlog.Lineage  `json:"lineage,omitempty"`
	Dropped   bool           `json:"dropped,omitempty"` // and its versions are closed
	Gap       *txlog.OpenGap `json:"gap,omitempty"`     // set while the table awaits a copy

	// Parts is set while the table is being copied in parts. Request names the last request that such a copy was begun for.
	Parts   *txlog.Parts `json:"parts,omitempty"`
	Request string       `json:"request,omitempty"`

	Partitioning *partitioning `json:"partitioning,omitempty"`
	Kept         *txlog.Kept   `json:"kept,omitempty"`

	// Declared has the types of the columns as the server spells them, where that is known.
	Declared map[string]statement.Type `json:"declared,omitempty"`

	renames.Note
	Departed []departure `json:"departed,omitempty"`

	// Successor has what each statement has done to the columns of the working table that is to replace it.
	Successor [][]columnMove `json:"successor,omitempty"`
}

type notedColumn struct {
	Name string `json:"name"`
	Type string `json:"type"`
	Inet bool   `json:"inet,omitempty"` // which the log does not tell from BINARY
}

func noteColumns(columns []column.Column) []notedColumn {
	noted := make([]notedColumn, len(columns))
	for i := range columns {
		noted[i] = notedColumn{
			Name: columns[i].Name, Type: columns[i].Type().String(), Inet: columns[i].Class == column.Inet,
		}
	}
	return noted
}

func parseOrigin(name record.Name, text string) (origin, error) {
	var o origin
	valid := json.Unmarshal([]byte(text), &o) == nil && (len(o.Keys) > 0 || o.Unchecked)
	for _, key := range o.Keys {
		valid = valid && o.column(key) != nil
	}
	if !valid {
		return o, fault.Errorf("the history of table %s was not written from a MySQL source", name).
			Fix("write this flow into another namespace")
	}
	return o, nil
}

func (o origin) column(name string) *notedColumn {
	if i := slices.IndexFunc(o.Columns, func(c notedColumn) bool { return c.Name == name }); i >= 0 {
		return &o.Columns[i]
	}
	return nil
}

func (o origin) schema(name record.Name) *record.Schema {
	text, _ := json.Marshal(o) // it holds nothing that can fail
	schema := &record.Schema{Name: name, Origin: string(text), Unchecked: o.Unchecked}
	schema.WholeRows = o.WholeRows && len(o.Keys) == 0
	for _, c := range o.Columns {
		schema.Columns = append(schema.Columns, record.Column{Name: c.Name, Type: parseType(c.Type)})
		schema.Fields = append(schema.Fields, o.Lineage.Field(c.Name))
	}
	for _, key := range o.Keys {
		schema.Keys = append(schema.Keys, record.ColumnIndex(schema.Columns, key))
	}
	return schema
}

func parseType(text string) record.Type {
	t := record.Type{Kind: record.Decimal}
	if _, err := fmt.Sscanf(text, "decimal(%d,%d)", &t.Precision, &t.Scale); err == nil {
		return t
	}
	for t.Kind = record.Boolean; t.Kind < record.JSON && t.Kind.String() != text; {
		t.Kind++
	}
	return t
}

func (o origin) changedKey(to []string) string {
	return fmt.Sprintf("changed its key from (%s) to (%s)", strings.Join(o.Keys, ", "), strings.Join(to, ", "))
}

// cannotFollow is the error for a change of schema that a history cannot take.
func cannotFollow(name record.Name, what string) error {
	return fault.OfSourceTable(name,
		fault.Errorf("table %s %s, and its history cannot follow that; all that came before is kept", name, what).
			Fix("undo that, or name the old key in the table's `keys` if it is still unique; "+
				"or add the table to the flow's exclude, so that the others go on"))
}
