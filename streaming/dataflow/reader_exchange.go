package dataflow

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/shuffle"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/op"
)

// This file has a reader take the rows of an exchange, which all partitions send.
//
// The senders learn of a column at different times, and may never. A step takes a column that its input lacks for one
// that was dropped, so the reader has the columns of all of them.

// sender is a partition that sends rows in some schema.
type sender struct {
	schema *record.Schema

	// name is nil for the messages of a release that did not say who sent them.
	name []byte

	// nullable says that a key may be NULL.
	nullable bool

	// places has, for each of the reader's columns, its place in the sender's rows or -1.
	places []int
	values []record.Value
}

// takeSent is takeOne for a change that has come through an exchange.
func (r *reader) takeSent(n *node, in *intake, change *record.Change) error {
	if change.Schema != r.sender.schema {
		if err := r.adoptSender(n, in, change.Schema); err != nil {
			return err
		}
	}
	switch {
	case change.Op == record.Describe:
		return nil
	case r.rows == nil:
		r.emit(n, in.batch, op.Item{Row: r.sender.place(change.Row), Message: change.Message})
		return nil
	}
	key := r.sender.keyOf(change.Row)
	if change.Old != nil {
		if oldKey := r.sender.keyOf(change.Old); !bytes.Equal(oldKey, key) {
			r.removeSent(n, in.batch, oldKey, change.Message)
		}
	}
	row := r.filter.Blanked(r.layout.place(r.sender.place(change.Row)))
	if change.Op == record.Delete || r.filter.Drops(row, key[1:]) {
		r.removeSent(n, in.batch, key, change.Message)
	} else {
		r.putSent(n, in.batch, key, row, change.Message)
	}
	return nil
}

// adoptSender readies the reader for the rows of a schema, which may give it more columns.
func (r *reader) adoptSender(n *node, in *intake, sent *record.Schema) error {
	var note senderNote
	r.sender = sender{schema: sent, values: make([]record.Value, len(sent.Columns))}
	if json.Unmarshal([]byte(sent.Origin), &note) == nil {
		r.sender.name = record.IntValue(int64(note.Partition))
		r.sender.nullable = note.Nullable
	}
	columns, err := r.columnsWith(n, sent.Columns)
	if err != nil {
		return fault.Usage("%w", n.explain(nil, err))
	}
	schema := &record.Schema{Name: sent.Name, Columns: columns}
	keys := note.Keys
	for i := 0; note.Keys == nil && i < len(sent.Keys); i++ {
		keys = append(keys, sent.Columns[sent.Keys[i]].Name)
	}
	for _, key := range slices.DeleteFunc(keys, shuffle.IsAdded) {
		schema.Keys = append(schema.Keys, record.ColumnIndex(columns, key))
	}
	for _, column := range columns {
		r.sender.places = append(r.sender.places, record.ColumnIndex(sent.Columns, column.Name))
	}
	if reflect.DeepEqual(schema, r.schema) {
		return nil
	}
	return r.changeSchema(n, in, schema)
}

// columnsWith returns the columns that the reader has had so far, together with those of a sender.
func (r *reader) columnsWith(n *node, sent []record.Column) (columns []record.Column, _ error) {
	var had []record.Column
	if n.shape != nil {
		had = n.shape.Columns
	}
	for _, column := range slices.Concat(had, sent) {
		if column.Name == "" || shuffle.IsAdded(column.Name) {
			continue
		}
		at := record.ColumnIndex(columns, column.Name)
		if at < 0 {
			columns = append(columns, column)
			continue
		}
		known := columns[at]
		switch {
		case column.Valueless:
		case known.Valueless:
			columns[at] = column
		case op.Family(known.Type) == op.Family(column.Type):
			columns[at].Type = op.Wider(known.Type, column.Type)
		case r.keepsValues(n, column.Name):
			return nil, fault.Errorf("the column %q is %s, and a partition now sends it as %s",
				column.Name, known.Type, column.Type).
				Fix("give it one type, under the source's column_types or with a cast in a select, " +
					"and begin a new history")
		default:
			columns[at] = column
		}
	}
	return columns, nil
}

// keepsValues reports whether the reader or a join behind it keeps rows, and needs a column of those.
func (r *reader) keepsValues(n *node, column string) bool {
	joins := func(other *node) bool { return other.join() != nil && other.reads(n) }
	return (r.rows != nil || slices.ContainsFunc(r.run.nodes, joins)) && r.run.Reads(n.stream.Name, column)
}

// place returns one of the sender's rows in the reader's columns.
func (s *sender) place(row record.Row) record.Row {
	row.Split(s.values)
	placed := make(record.Row, 0, len(row)+len(s.places))
	for _, at := range s.places {
		if at < 0 {
			placed = placed.Append(nil)
		} else {
			placed = placed.Append(s.values[at])
		}
	}
	return placed
}

// keyOf returns the key under which the reader keeps one of the sender's rows.
func (s *sender) keyOf(row record.Row) []byte {
	key := []byte{'R'}
	for _, at := range s.schema.Keys {
		key = s.schema.Columns[at].Type.AppendOrdered(key, row.At(at))
	}
	return key
}

// is reports whether a row that the reader keeps under some name is this sender's. Where either has no name, no row
// has ever had two senders.
func (s *sender) is(name []byte) bool {
	return s.name == nil || name == nil || bytes.Equal(s.name, name)
}
