package txlog

import (
	"maps"
	"slices"

	"github.com/varve-cdc/varve/record"
)

// Lineage says which column a name stands for at one point of a table's life, whether or
// not the table has such a column yet. A name that is not listed stands for the first
// column to bear it. A Lineage is never modified.
type Lineage map[string]record.Field

// Field returns the identity of the column that has a name.
func (l Lineage) Field(name string) record.Field {
	if field, ok := l[name]; ok {
		return field
	}
	return record.Field{Name: name}
}

// After returns the lineage once some columns have all changed at once. Moves gives each one's
// new name by its old, with "" for one that was dropped.
func (l Lineage) After(moves map[string]string) Lineage {
	next, generation := Lineage{}, 1
	for name, field := range l {
		next[name] = field
		generation = max(generation, field.Generation+1)
	}
	for from := range moves {
		next[from] = record.Field{Name: from, Generation: generation}
	}
	for from, to := range moves {
		if to != "" {
			next[to] = l.Field(from)
		}
	}
	return next
}

// RenamesIn returns the new name of each of some columns that another table has too, under a name that they lack.
func (l Lineage) RenamesIn(other Lineage, names []string) map[string]string {
	renames := map[string]string{}
	for name, field := range other {
		at := slices.IndexFunc(names, func(own string) bool { return l.Field(own) == field })
		if at >= 0 && field.Name != name && !slices.Contains(names, name) {
			renames[names[at]] = name
		}
	}
	return renames
}

// Joined returns the lineage once another table, which has its own, has taken this one's place. The columns
// that were renamed there, and are new here, keep their first names, by which options may know them.
func (l Lineage) Joined(other Lineage, isNew func(name string) bool) Lineage {
	next, generation := Lineage{}, 1
	for name, field := range l {
		next[name] = field
		generation = max(generation, field.Generation+1)
	}
	for _, name := range slices.Sorted(maps.Keys(other)) {
		if first := other[name].Name; first != name && isNew(name) && l.Field(name).Name == name {
			next[name] = record.Field{Name: first, Generation: generation}
			generation++
		}
	}
	return next
}

// Ignored reports whether a flow has no use for a column under its present name or its first.
func (l Lineage) Ignored(table record.Name, column string, ignores func(record.Name, string) bool) bool {
	return ignores(table, column) && ignores(table, l.Field(column).Name)
}
