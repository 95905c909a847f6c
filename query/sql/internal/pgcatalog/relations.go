package pgcatalog

import (
	"strconv"
	"strings"

	"github.com/varve-cdc/varve/record"
)

// relation is a table of the catalog.
type relation struct {
	// columns has a word for each: its name, then :type unless it is text, then =value if it has a default.
	// Any other that a row leaves out is NULL.
	columns string

	// rows is nil for a relation that is always empty.
	rows func(*Catalog) []row
}

// row has values by the names of their columns: strings, numbers, booleans and lists of those.
type row map[string]any

func relations(namespace string) map[string]relation {
	if namespace == standardNamespace {
		return standardRelations()
	}
	return systemRelations()
}

// Find returns the relation that a name means. As in PostgreSQL, pg_catalog need not be written.
func Find(parts []string) (name record.Name, found bool) {
	name = record.Name{Namespace: systemNamespace, Table: parts[len(parts)-1]}
	if len(parts) > 1 {
		name.Namespace = parts[0]
	}
	isSystem := name.Namespace == systemNamespace && strings.HasPrefix(name.Table, "pg_")
	if len(parts) <= 2 && (isSystem || name.Namespace == standardNamespace) {
		_, found = relations(name.Namespace)[name.Table]
	}
	return name, found
}

// IsEmpty reports whether a relation never has rows.
func IsEmpty(name record.Name) bool { return relations(name.Namespace)[name.Table].rows == nil }

// Columns returns those of a relation.
func Columns(name record.Name) []record.Column {
	columns, _ := relations(name.Namespace)[name.Table].describe()
	return columns
}

func (r relation) describe() (columns []record.Column, defaults row) {
	defaults = row{}
	for word := range strings.FieldsSeq(r.columns) {
		word, value, hasDefault := strings.Cut(word, "=")
		name, typeName, _ := strings.Cut(word, ":")
		t := typeNamed(typeName)
		columns = append(columns, record.Column{Name: name, Type: t})
		switch {
		case t.Kind == record.Boolean:
			defaults[name] = value == "true"
		case hasDefault && t.Kind == record.String:
			defaults[name] = value
		case hasDefault:
			defaults[name], _ = strconv.Atoi(value)
		}
	}
	return columns, defaults
}

func typeNamed(name string) record.Type {
	if element, isArray := strings.CutSuffix(name, "[]"); isArray {
		return record.Type{Kind: record.Array, Element: new(typeNamed(element))}
	}
	switch name {
	case "oid":
		return record.Type{Kind: record.BigInt}
	case "int":
		return record.Type{Kind: record.Int}
	case "bool":
		return record.Type{Kind: record.Boolean}
	default:
		return record.Type{Kind: record.String}
	}
}

// Rows returns those of a relation.
func (c *Catalog) Rows(name record.Name) (rows []record.Row) {
	r := relations(name.Namespace)[name.Table]
	columns, defaults := r.describe()
	for _, values := range r.rows(c) {
		var encoded record.Row
		for _, column := range columns {
			value, given := values[column.Name]
			if !given {
				value = defaults[column.Name]
			}
			encoded = appendValue(encoded, value)
		}
		rows = append(rows, encoded)
	}
	return rows
}

func appendValue(to record.Row, value any) record.Row {
	switch value := value.(type) {
	case string:
		return to.Append(record.StringValue(value))
	case bool:
		return to.Append(record.BoolValue(value))
	case int:
		return to.AppendInt(int64(value))
	case int64:
		return to.AppendInt(value)
	case []any:
		elements := record.Row{}
		for _, element := range value {
			elements = appendValue(elements, element)
		}
		return to.Append(record.Value(elements))
	default:
		return to.Append(nil)
	}
}
