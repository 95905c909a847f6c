package stage

import (
	"slices"
	"strconv"
	"strings"

	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// longestColumnName is the least, in bytes, that any target allows.
const longestColumnName = 63

// targetSchema is a target table, with the source's column that feeds each of its own.
//
// A target's column keeps its place for good, and so its values. It follows the name of
// the source's column. When that is dropped it stays, and when a new column needs its
// name, or the source's takes a type that it cannot follow, it is retired as name__1.
type targetSchema struct {
	merge.Table

	// fields has the source's column behind each column. It is zero for a column that is retired.
	fields []record.Field

	Migrations

	// convertible says that the table can be rewritten, so that a column can take a type with another encoding.
	// A share cannot, since it has only some of the rows.
	convertible bool

	ofFeed bool
}

// storedSchema joins a stored table to what its tableMeta records.
func storedSchema(table merge.Table, meta tableMeta) *targetSchema {
	f := &targetSchema{Table: table, Migrations: meta.Migrations}
	for _, column := range table.Columns {
		field, ok := meta.Fields[column.Name]
		if !ok {
			field.Name = column.Name
		}
		f.fields = append(f.fields, field)
	}
	return f
}

// fieldsToStore returns the fields that a column's name does not give.
func (f *targetSchema) fieldsToStore() map[string]record.Field {
	recorded := map[string]record.Field{}
	for i, column := range f.Columns {
		if f.fields[i] != (record.Field{Name: column.Name}) {
			recorded[column.Name] = f.fields[i]
		}
	}
	return recorded
}

// admit gives a source column its place, and returns that.
func (f *targetSchema) admit(column record.Column, field record.Field) int {
	if at := slices.Index(f.fields, field); at >= 0 {
		own := &f.Columns[at]
		next, follows := f.following(own.Type, column.Type)
		if follows && (f.convertible || own.Type.SharesColumn(column.Type)) {
			own.Name = column.Name
			own.Type = next
			return at
		}
		f.fields[at] = record.Field{}
	}
	f.Columns = append(f.Columns, column)
	f.fields = append(f.fields, field)
	return len(f.Columns) - 1
}

// freeNames retires the columns whose names are needed by those that the source feeds.
// Letter case does not tell names apart, since in some targets it does not.
func (f *targetSchema) freeNames(fed []int) {
	for at, column := range f.Columns {
		if !slices.Contains(fed, at) &&
			slices.ContainsFunc(fed, func(i int) bool { return strings.EqualFold(f.Columns[i].Name, column.Name) }) {
			f.Columns[at].Name = f.spareName(column.Name)
			f.fields[at] = record.Field{}
		}
	}
}

func (f *targetSchema) spareName(stem string) string {
	for n := 1; ; n++ {
		ending := "__" + strconv.Itoa(n)
		name := strings.ToValidUTF8(stem[:min(len(stem), longestColumnName-len(ending))], "") + ending
		if !slices.ContainsFunc(f.Columns, func(c record.Column) bool { return strings.EqualFold(c.Name, name) }) {
			return name
		}
	}
}

// tableAfter returns the table for a plan, with the columns that were renamed since a stored schema, which may be nil.
func (f *targetSchema) tableAfter(stored *targetSchema) merge.Table {
	table := f.Table
	table.Rewritten = f.rewrites(stored)
	for i := 0; stored != nil && i < len(stored.Columns); i++ {
		if stored.Columns[i].Name != table.Columns[i].Name {
			table.Renamed = append(table.Renamed, i)
		}
	}
	return table
}
