package dataflow

import (
	"bytes"
	"slices"

	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/op"
)

// A row whose join key changes leaves one partition and comes to another. The exchange behind that join then gets
// its delete from one sender and its insert from another, in either order. A delete that came last must not take away
// the new row.
//
// So the reader's copy has the sender of each row, in place of an order, and a delete removes only its own sender's
// row. A row that another sender's has replaced is hidden until its delete comes, and is shown again if the other's
// comes first. Once all has arrived, a key has at most one sender. Flink calls this an upsert materializer.

// hiddenEntry is followed by a key, and holds a sender and a row for each row of that key that is hidden.
const hiddenEntry = 's'

// sentRow is a row with the name of its sender.
type sentRow struct {
	sender []byte
	row    record.Row
}

// putSent shows the row that the sender in hand has for a key.
func (r *reader) putSent(n *node, b *batch, key []byte, row record.Row, m *record.Message) {
	name, shown := r.current(key)
	if len(shown) > 0 && !r.sender.is(name) {
		r.setHidden(key, append(r.hiddenOfOthers(key), sentRow{sender: name, row: shown}))
	}
	r.emitChange(n, b, key, shown, row, m, op.Present)
	r.setCurrent(key, r.sender.name, row)
}

// removeSent takes away the row that the sender in hand has for a key.
func (r *reader) removeSent(n *node, b *batch, key []byte, m *record.Message) {
	name, shown := r.current(key)
	hidden := r.hiddenOfOthers(key)
	switch {
	case len(shown) > 0 && !r.sender.is(name):
		r.setHidden(key, hidden)
	case len(hidden) == 0:
		r.emitChange(n, b, key, shown, nil, m, op.Present)
		r.rows.Delete(key)
	default:
		latest := hidden[len(hidden)-1]
		r.emitChange(n, b, key, shown, latest.row, m, op.Present)
		r.setCurrent(key, latest.sender, latest.row)
		r.setHidden(key, hidden[:len(hidden)-1])
	}
}

// hiddenOfOthers returns the hidden rows of a key, oldest first, without that of the sender in hand.
func (r *reader) hiddenOfOthers(key []byte) []sentRow {
	hidden := parseSentRows(bytes.Clone(r.rows.Get(entryOf(hiddenEntry, key))))
	return slices.DeleteFunc(hidden, func(sent sentRow) bool { return r.sender.is(sent.sender) })
}

func (r *reader) setHidden(key []byte, hidden []sentRow) {
	if len(hidden) == 0 {
		r.rows.Delete(entryOf(hiddenEntry, key))
	} else {
		r.rows.Put(entryOf(hiddenEntry, key), encodeSentRows(hidden))
	}
}

// reviseHidden takes what is forgotten out of the hidden rows of an ID, and returns nil where that is all of them.
func (r *reader) reviseHidden(id, value []byte) []byte {
	var kept []sentRow
	for _, sent := range parseSentRows(value) {
		if !r.filter.Drops(sent.row, id) {
			kept = append(kept, sentRow{sender: sent.sender, row: r.filter.Blanked(sent.row)})
		}
	}
	return encodeSentRows(kept)
}

func encodeSentRows(rows []sentRow) (encoded record.Row) {
	for _, sent := range rows {
		encoded = encoded.Append(sent.sender).Append(record.Value(sent.row))
	}
	return encoded
}

func parseSentRows(encoded []byte) (rows []sentRow) {
	for rest := fields(encoded); len(rest) > 0; {
		name := rest.next()
		rows = append(rows, sentRow{sender: name, row: record.Row(rest.next())})
	}
	return rows
}
