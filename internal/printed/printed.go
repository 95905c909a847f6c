// Package printed tells which of a database's columns are stored as the text that it prints, and are not text to it.
// The sources note that in a schema's Origin, which is stored with the table.
package printed

import "encoding/json"

// Kind is what a column's text stands for.
type Kind string

// These are the kinds that a reader can give their meaning back.
const (
	Number   Kind = "number"
	Padded   Kind = "padded" // text whose trailing spaces do not count
	Interval Kind = "interval"
	Enum     Kind = "enum"
)

// Type is that of a column.
type Type struct {
	Kind   Kind     `json:"kind"`
	Labels []string `json:"labels,omitempty"` // of an enum, in its order
}

// Note is the part of a PostgreSQL table's Origin that has its enums and domains, by their OIDs.
type Note struct {
	Printed map[uint32]Type `json:"printed,omitempty"`
}

// OfPostgres returns the type that an OID has, which may be one of PostgreSQL's own.
func (n Note) OfPostgres(oid uint32) (_ Type, isPrinted bool) {
	const bpchar, interval, numeric = 1042, 1186, 1700
	switch oid {
	case bpchar:
		return Type{Kind: Padded}, true
	case interval:
		return Type{Kind: Interval}, true
	case numeric:
		return Type{Kind: Number}, true
	default:
		t, isPrinted := n.Printed[oid]
		return t, isPrinted
	}
}

// InOrigin returns the types of those columns of a table that are printed if they are strings, by their names.
func InOrigin(origin string) map[string]Type {
	var noted struct {
		Note
		Columns []struct {
			Name string `json:"name"`
			OID  uint32 `json:"oid"`
		} `json:"columns"`

		// Declared is MySQL's.
		Declared map[string]struct {
			Name string `json:"name"`
		} `json:"declared"`
	}
	_ = json.Unmarshal([]byte(origin), &noted) // A feed's has none.
	types := map[string]Type{}
	for _, column := range noted.Columns {
		if t, isPrinted := noted.OfPostgres(column.OID); isPrinted {
			types[column.Name] = t
		}
	}
	for name, declared := range noted.Declared {
		if declared.Name == "decimal" {
			types[name] = Type{Kind: Number}
		}
	}
	return types
}
