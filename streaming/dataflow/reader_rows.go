package dataflow

import (
	"bytes"
	"errors"
	"slices"

	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/keyed"
	"github.com/varve-cdc/varve/streaming/op"
)

// This file keeps a reader's copy of a changing table, and turns each change into retractions and rows.

// event is what one change does to one key.
type event struct {
	row       record.Row // nil for a delete
	unchanged []int      // the places that keep the key's previous values
	order     []byte     // nil where changes are in their order of arrival
	message   *record.Message
	half      record.KeyChange
}

func eventOf(message *record.Message) event {
	if message == nil {
		return event{}
	}
	e := event{order: message.Order, message: message, half: message.KeyChange}
	if e.half.Position != 0 { // The reader joins the halves, so nothing behind it is to wait for one.
		e.message = new(*message)
		e.message.KeyChange = record.KeyChange{}
	}
	return e
}

// current returns the order of a key's last change, and its row, which is empty if it has none.
func (r *reader) current(key []byte) (order []byte, row record.Row) {
	return record.Row(bytes.Clone(r.rows.Get(key))).Next()
}

// replace retracts the row that a change replaces, and adds its own.
func (r *reader) replace(n *node, b *batch, change *record.Change, it op.Item) error {
	key, err := r.keyOf(n.shape, it.Row)
	if err != nil {
		return err
	}
	if change.Schema.Unchecked {
		if err := r.checkUnshared(n, change, key); err != nil {
			return err
		}
	}
	e := eventOf(change.Message)
	switch change.Op {
	case record.Copy:
		it.ID = key[1:]
		if !r.filter.Drops(it.Row, it.ID) {
			r.rows.Add(key, append([]byte{0}, it.Row...))
			r.emit(n, b, it)
		}
		return nil
	case record.Tombstone:
		if last, _ := r.current(key); !r.events.takeEcho(key, last) {
			r.apply(n, b, key, e)
		}
		return nil
	case record.Delete:
		r.applyDelete(n, b, key, e)
		if e.order != nil {
			r.expectEcho(key)
		}
		return nil
	}
	e.row = it.Row
	e.unchanged = r.layout.places(change.Unchanged)
	oldKey := key
	if change.Old != nil {
		if oldKey, err = r.keyOf(n.shape, r.layout.place(change.Old)); err != nil {
			oldKey = key // an old row without its key has not changed it
		}
	}
	if r.saved.Parts != nil && len(e.unchanged) > 0 {
		if _, row := r.current(oldKey); len(row) == 0 { // The copy will bring the row.
			return nil
		}
	}
	var previous record.Row
	if bytes.Equal(oldKey, key) {
		previous = r.apply(n, b, key, r.fillCreate(e))
		r.joinCreate(n, b, key, e)
		if change.Op == record.Part && change.Schema.Unchecked {
			r.markAsCopied(key)
		}
	} else {
		previous = r.apply(n, b, oldKey, eventOf(change.Message))
		e.row = filled(e.row, previous, len(n.shape.Columns), e.unchanged)
		e.unchanged = nil
		r.apply(n, b, key, e)
	}
	if truncate, found := r.events.truncateAfter(e.order, r.saved.Truncated); found {
		r.apply(n, b, key, truncate)
	}
	if len(change.Unchanged) == 0 || r.filter.Drops(e.row, key[1:]) {
		return nil
	}
	return r.checkWhole(n, change, previous)
}

// expectEcho is called after a delete. If the key lives on, the delete came late or again,
// and the tombstone that follows it must not end the key's later life.
func (r *reader) expectEcho(key []byte) {
	if last, row := r.current(key); len(row) > 0 {
		r.events.expectEcho(key, last)
	}
}

// apply gives a key an event, and returns the row that it had just before that.
func (r *reader) apply(n *node, b *batch, key []byte, e event) (previous record.Row) {
	last, previous := r.current(key)
	if e.order != nil && bytes.Compare(e.order, last) <= 0 {
		return r.applyLate(n, b, key, e)
	}
	if e.row != nil {
		e.row = filled(e.row, previous, len(n.shape.Columns), e.unchanged)
		if r.filter.Drops(e.row, key[1:]) {
			e.row = nil
			e.unchanged = nil
		}
	}
	r.emitChange(n, b, key, previous, e.row, e.message, op.Present)
	if e.order == nil && e.row == nil && r.kind != Log {
		e.order = last // which tells a repeat of an earlier message
	}
	if e.row == nil && (e.order == nil || r.dropsKey(n.shape, key)) {
		r.rows.Delete(key)
		return previous
	}
	r.setCurrent(key, e.order, e.row)
	if e.order != nil && !bytes.Equal(e.order, last) {
		r.saved.Inherits = r.saved.Inherits || len(e.unchanged) > 0
		r.events.append(key, e, event{order: last, row: previous}, r.saved.Inherits)
	}
	return previous
}

func (r *reader) setCurrent(key, order []byte, row record.Row) {
	if r.saved.Parts != nil {
		order = r.saved.Parts.Mark
	}
	r.rows.Put(key, append(record.Row{}.Append(order), row...))
}

// emitChange retracts one row of a key and adds another. Either may be empty.
func (r *reader) emitChange(
	n *node, b *batch, key []byte, before, after record.Row, m *record.Message, tense op.Tense,
) {
	if len(before) > 0 {
		r.emit(n, b, op.Item{Row: before, ID: key[1:], Message: m, Retract: true, Tense: tense})
	}
	if len(after) > 0 {
		r.emit(n, b, op.Item{Row: after, ID: key[1:], Message: m, Tense: tense})
	}
}

// applyLate is apply for an event that a later one of its key has overtaken, or that comes again.
func (r *reader) applyLate(n *node, b *batch, key []byte, e event) (previous record.Row) {
	last, current := r.current(key)
	if bytes.Equal(e.order, last) || r.dropsKey(n.shape, key) || e.row != nil && r.filter.Drops(e.row, key[1:]) {
		return nil
	}
	if !r.events.keepsAll && e.row != nil {
		n.setLate(b, n.shape, &op.Item{Row: e.row, Message: e.message, Mark: op.MinWatermark})
	}
	next, found := r.events.atOrAfter(key, e, event{order: last, row: current})
	if !found || bytes.Equal(next.order, e.order) {
		return nil
	}
	previous = r.events.before(key, next)
	if e.row != nil {
		e.row = filled(e.row, previous, len(n.shape.Columns), e.unchanged)
	}
	r.emitChange(n, b, key, previous, e.row, e.message, op.Past)
	r.events.insertBefore(key, e, &next)
	r.restate(n, b, key, e.row, next)
	return previous
}

// restate hands on a key's next event again, now that another row comes before it. If that changes the
// values which it inherits, it is amended, and the one after it is restated in turn.
func (r *reader) restate(n *node, b *batch, key []byte, previous record.Row, e keptEvent) {
	for found := true; found; e, found = r.events.after(key, e.order) {
		was := e.row
		if e.row != nil {
			e.row = filled(e.row, previous, len(n.shape.Columns), e.unchanged)
		}
		if bytes.Equal(was, e.row) {
			r.emitChange(n, b, key, previous, e.row, e.message, op.Restated)
			return
		}
		r.amend(n, b, key, previous, was, e)
		previous = e.row
	}
}

// amend hands on a kept event in place of the row that it had. Previous is the key's row before it.
func (r *reader) amend(n *node, b *batch, key []byte, previous, was record.Row, e keptEvent) {
	e.message.Amends = true
	r.events.put(key, e)
	r.emitChange(n, b, key, previous, nil, e.message, op.Restated)
	tense := op.Past
	if last, current := r.current(key); bytes.Equal(last, e.order) && len(current) > 0 {
		tense = op.Present
		r.setCurrent(key, last, e.row)
	}
	r.emitChange(n, b, key, was, e.row, e.message, tense)
}

// filled returns a row with some of its columns taken from another.
func filled(row, previous record.Row, width int, columns []int) (whole record.Row) {
	if len(columns) == 0 {
		return row
	}
	for i := range width {
		var v, old record.Value
		v, row = row.Next()
		old, previous = previous.Next()
		if slices.Contains(columns, i) {
			v = old
		}
		whole = whole.Append(v)
	}
	return whole
}

// retractAll deletes every key, for a truncate or before a copy.
func (r *reader) retractAll(n *node, in *intake, change *record.Change) error {
	if r.rows == nil {
		return nil
	}
	e := eventOf(change.Message)
	if e.order != nil {
		r.events.addTruncate(e)
		r.saved.Truncated = slices.MaxFunc([][]byte{r.saved.Truncated, e.order}, bytes.Compare)
	}
	return r.retract(n, in, e, func(last []byte, row record.Row) bool {
		return len(row) > 0 || e.order == nil || bytes.Compare(e.order, last) < 0
	})
}

// retract gives a delete to the keys that a condition on their last order and their row picks.
func (r *reader) retract(n *node, in *intake, e event, picks func(last []byte, row record.Row) bool) error {
	return r.eachEntry(in, 'R', func(entry keyed.Entry) {
		if last, row := record.Row(entry.Value).Next(); picks(last, row) {
			r.apply(n, in.batch, entry.Key, e)
		}
	})
}

// eachEntry visits the entries of one kind, and hands the intake's batch on whenever it may be full.
func (r *reader) eachEntry(in *intake, kind byte, visit func(keyed.Entry)) error {
	for from := []byte{kind}; ; {
		entries := r.rows.Entries(from, []byte{kind + 1}, batchItems)
		for _, entry := range entries {
			visit(entry)
			from = append(slices.Clip(entry.Key), 0)
		}
		if len(entries) < batchItems {
			return nil
		}
		if err := errors.Join(in.send(), r.spills.fit(in.ctx, r.rows)); err != nil {
			return err
		}
	}
}
