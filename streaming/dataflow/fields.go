package dataflow

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/op"
)

// A table knows a column by its record.Field, and steps know it by its name. This file keeps a column that a
// database renames the same column in each table that it reaches unchanged.
//
// The database copies its table again after a rename, which gives the steps the values under the new name. So all
// that is left is to give the outputs' columns their identities. Those are not the source's own, since a table may
// have begun after a rename. They are kept in the checkpoint, and with the table as its schema's origin.

// Fields says which column of an output's table each name stands for. A name that is not listed stands for the
// first column to bear it. It is never modified.
type Fields map[string]record.Field

// FieldsOf returns those of the table that has an origin.
func FieldsOf(origin string) Fields {
	var fields Fields
	if json.Unmarshal([]byte(origin), &fields) != nil { // It is empty where nothing has been renamed.
		return nil
	}
	return fields
}

func (f Fields) origin() string {
	if len(f) == 0 {
		return ""
	}
	encoded, _ := json.Marshal(f) // Names and numbers cannot fail.
	return string(encoded)
}

// Of returns the identity of the column that has a name.
func (f Fields) Of(name string) record.Field {
	if field, ok := f[name]; ok {
		return field
	}
	return record.Field{Name: name}
}

// nameOf returns the name that a column has now, given its identity and a name that it has had.
func (f Fields) nameOf(field record.Field, had string) string {
	for name, own := range f {
		if own == field {
			return name
		}
	}
	return had
}

// namesOf is nameOf for several columns. One whose identity is not given is the first to have had its name.
func (f Fields) namesOf(fields []record.Field, had []string) []string {
	names := slices.Clone(had)
	for i, name := range had {
		field := record.Field{Name: name}
		if i < len(fields) {
			field = fields[i]
		}
		names[i] = f.nameOf(field, name)
	}
	return names
}

// unused returns an identity that no column has had.
func (f Fields) unused(name string) record.Field {
	next := record.Field{Name: name, Generation: 1}
	for _, field := range f {
		next.Generation = max(next.Generation, field.Generation+1)
	}
	return next
}

// rename is a column's old name and its new one.
type rename struct{ from, to string }

// after returns the fields once some columns have all been renamed at once.
func (f Fields) after(renames []rename) Fields {
	next := Fields{}
	maps.Copy(next, f)
	for _, r := range renames {
		next[r.from] = f.unused(r.from)
	}
	for _, r := range renames {
		next[r.to] = f.Of(r.from)
	}
	return next
}

// outputFields has those of each output that has any, by its name. It is never modified.
type outputFields map[string]Fields

func (all outputFields) with(output string, fields Fields) outputFields {
	next := outputFields{}
	maps.Copy(next, all)
	next[output] = fields
	return next
}

// loadFields takes those of the plan's outputs from a checkpoint. They outlast a full refresh, so that a
// forgotten column stays out of the new table too.
func (p *plan) loadFields(last *saved) {
	p.fields = nil
	for _, o := range p.Outputs {
		if fields := last.Fields[o.Name]; fields != nil {
			p.fields = p.fields.with(o.Name, fields)
		}
	}
}

// adoptFields gives an output the fields of a table that it goes on from.
func (o *outlet) adoptFields(fields Fields) {
	if fields != nil && o.hasFields() {
		o.run.fields = o.run.fields.with(o.Name, fields)
	}
}

// hasFields reports whether an output is a table that follows the renames of its columns.
func (o *Output) hasFields() bool {
	return o.Stream != "" && !o.Late && (o.Form == Rows || o.Form == Versioned)
}

// identify gives a schema's columns their identities.
func (o *outlet) identify(schema *record.Schema, fields Fields) {
	if fields == nil {
		return
	}
	schema.Origin = fields.origin()
	for _, column := range schema.Columns {
		field := fields.Of(column.Name)
		// The reader empties an omitted column, so the table must not pick it by its first name.
		if field.Name != column.Name && o.Omits != nil && o.Omits(column.Name) {
			field = fields.unused(column.Name)
		}
		schema.Fields = append(schema.Fields, field)
	}
}

// forgottenColumns returns the names under which an output's steps may give the columns that its table has forgotten.
func (p *plan) forgottenColumns(o *Output) []string {
	if o.Erased == nil {
		return nil
	}
	names := slices.Clone(o.Erased.Columns)
	for name, field := range p.fields[o.Name] {
		if o.Erased.HasColumn(name, field) {
			names = append(names, name)
		}
	}
	return names
}

// renamesIn returns how a database's schema renames the columns of the last that the reader has followed.
func (r *reader) renamesIn(schema *record.Schema) (renames []rename) {
	for from, field := range r.saved.Fields {
		at := schema.FieldIndex(field)
		if at < 0 || schema.Columns[at].Name == from {
			continue
		}
		// A source that has met its table anew numbers the columns anew, and they then seem to have their first names back.
		if schema.Columns[at].Name == field.Name && record.ColumnIndex(schema.Columns, from) >= 0 {
			continue
		}
		renames = append(renames, rename{from, schema.Columns[at].Name})
	}
	return renames
}

// noteFields keeps the identities of a database's columns.
func (r *reader) noteFields(schema *record.Schema) {
	r.saved.Fields = map[string]record.Field{}
	for i, column := range schema.Columns {
		r.saved.Fields[column.Name] = schema.Field(i)
	}
}

// carry adds to found, by output, what a rename of one of a node's columns is in the tables that it reaches unchanged.
func (t *tracer) carry(n *node, r rename, found map[string][]rename) {
	for _, o := range t.outputsOf(n) {
		if o.hasFields() {
			found[o.Name] = append(found[o.Name], r)
		}
	}
	for _, next := range t.nodes {
		for i, input := range next.inputs {
			if input != n {
				continue
			}
			if passed, ok := t.pass(next, i, r); ok {
				t.carry(next, passed, found)
			}
		}
	}
}

// pass returns what a rename in one of a node's inputs is in its output, if the node passes the column on.
func (t *tracer) pass(n *node, input int, r rename) (_ rename, ok bool) {
	l := t.lineage[n.number]
	if !l.passesOn(r.from) || named(l.made, r.from) >= 0 || named(l.made, r.to) >= 0 {
		return r, false
	}
	if !n.pairs() {
		return r, true
	}
	if copying(l.keys[input], r.from) >= 0 || copying(l.keys[input], r.to) >= 0 {
		return r, false // The column may be the other side's key too.
	}
	if input == 0 { // What that does to the prefixes of the right side is among the join's prefixChanges.
		return r, true
	}
	from, fromIsKnown := t.joinedName(n, r.from)
	to, toIsKnown := t.joinedName(n, r.to)
	return rename{from, to}, fromIsKnown && toIsKnown
}

// joinedName returns the name that a join gives a column of its right side, if that is known.
func (t *tracer) joinedName(join *node, name string) (_ string, known bool) {
	names := t.results(join, 1, name)
	return names[0], len(names) == 1
}

// renamesKey reports whether any of some renames is of a column of a shape's key.
func renamesKey(renames []rename, shape *op.Shape) bool {
	return shape != nil && slices.ContainsFunc(renames, func(r rename) bool { return slices.Contains(shape.Keys, r.from) })
}
