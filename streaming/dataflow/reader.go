package dataflow

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/ident"
	"github.com/varve-cdc/varve/internal/renames"
	"github.com/varve-cdc/varve/internal/threshold"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/keyed"
	"github.com/varve-cdc/varve/streaming/op"
)

// batchItems is the size at which a node that makes many items of few hands a batch on.
const batchItems = max(8192/threshold.Divisor, 2)

// reader turns one table's changes into items. It runs on the intake's goroutine.
//
// A log tells little of the row that a change replaces, and a step needs all of it. So the
// reader of a changing table keeps the table: under 'R' and each key, the message's order,
// and the row unless it has been deleted. eventLog describes its other entries.
type reader struct {
	input   int
	kind    InputKind
	selects func(record.Name) bool

	masker Masker // may be nil

	// exchanged says that its input is an exchange. Sender is then that of the last change.
	exchanged bool
	sender    sender

	// buffer is nil unless its rows wait for those of other senders.
	buffer *sortBuffer

	// events is for an envelope feed, whose messages may come out of order.
	events eventLog

	// awaitsCopy says that its copy of its table lacks values, until the next copy from the source.
	awaitsCopy bool

	// listed has the table's columns with their collations, and is nil where the source did not list the table.
	listed []record.Column

	// computedWith remembers, by column, whether a step does more with it than to pass it on.
	computedWith map[string]bool

	run    *run
	saved  savedReader
	schema *record.Schema
	layout layout
	keys   []int // in the layout
	rows   *keyed.Table
	spills spiller
	filter op.Filter
}

func (r *reader) open(run *run, n *node, saved *savedStream) error {
	r.run = run
	r.saved = saved.Reader
	r.spills = spiller{limit: run.share()}
	if r.kind == Envelopes && r.saved.Shape == nil { // A feed has no copy, so its rows begin with the reader.
		r.saved.Masks = n.stream.Masks
	}
	r.layout.columns = r.saved.Layout
	n.shape = r.saved.Shape
	if n.shape != nil {
		collated := *n.shape
		collated.Columns = r.withCollations(collated.Columns)
		n.shape = &collated
	}
	if n.traits.Updating {
		r.rows = keyed.Open(run.journal, saved.readerPrefix(), r.spills.limit)
		r.events = run.eventLogOf(n, r.rows)
	}
	if r.exchanged {
		r.openBuffer(saved)
	}
	schema, err := r.pick(run.Inputs[r.input].Tables)
	if err == nil && schema != nil && n.shape == nil {
		err = r.adopt(n, schema)
	}
	if err != nil {
		return n.explain(nil, err)
	}
	return nil
}

// pick returns the one table that the reader selects, or nil.
func (r *reader) pick(tables []*record.Schema) (picked *record.Schema, err error) {
	for _, table := range tables {
		if r.selects(table.Name) && picked != nil {
			return nil, severalTables(picked.Name, table.Name)
		} else if r.selects(table.Name) {
			picked = table
		}
	}
	if picked == nil || r.masker == nil {
		return picked, nil
	}
	masked, err := r.masker.Tables([]*record.Schema{picked})
	if err != nil {
		return nil, err
	}
	return masked[0], nil
}

func severalTables(a, b record.Name) error {
	return fault.Usage("steps take one table, and this flow has had %s and now has %s", a, b).
		Fix("name one in `from`; to change it, run once with --full-refresh")
}

func (r *reader) shapeOf(schema *record.Schema, columns []record.Column) *op.Shape {
	shape := &op.Shape{Columns: r.withCollations(columns), NotNull: r.kind == Log || r.kind == Envelopes}
	if r.sender.nullable {
		shape.NotNull = false
	}
	if schema.Valueless != nil {
		shape.Columns = slices.Clone(shape.Columns)
		for i, column := range shape.Columns {
			shape.Columns[i].Valueless = slices.Contains(schema.Valueless, column.Name)
		}
	}
	for _, key := range schema.Keys {
		shape.Keys = append(shape.Keys, schema.Columns[key].Name)
	}
	return shape
}

func (r *reader) adopt(n *node, schema *record.Schema) error {
	if r.rows == nil {
		r.schema, n.shape = schema, r.shapeOf(schema, schema.Columns)
		return nil
	}
	if r.saved.Table != (record.Name{}) && r.saved.Table != schema.Name {
		return severalTables(r.saved.Table, schema.Name)
	}
	if err := r.checkKeys(n.shape, r.shapeOf(schema, schema.Columns)); err != nil {
		return err
	}
	r.saved.Table = schema.Name
	r.schema = schema
	had := n.shape
	n.shape = r.shapeOf(schema, r.layout.adopt(schema.Columns))
	r.keys = placesOfKeys(n.shape)
	if r.kind == Log && r.saved.Copied && had != nil && !slices.Equal(placesOfKeys(had), r.keys) {
		r.saved.Rekeys = true
	}
	r.noteUnread(n)
	return nil
}

// checkKeys refuses another key for the rows of an envelope feed, which no copy would put under that. Either shape
// may be nil. A key whose columns are gone has only been renamed.
func (r *reader) checkKeys(had, next *op.Shape) error {
	if r.kind != Envelopes || had == nil || next == nil || had.Keys == nil || next.Keys == nil ||
		slices.Equal(had.Keys, next.Keys) {
		return nil
	}
	if slices.ContainsFunc(had.Keys, func(key string) bool { return record.ColumnIndex(next.Columns, key) < 0 }) {
		return nil
	}
	return fault.Usage("its rows are kept by the key (%s), and would now have (%s)",
		strings.Join(had.Keys, ", "), strings.Join(next.Keys, ", ")).Fix(startAfresh)
}

// noteUnread adds to the columns that the reader's copy may lack those that its masker now empties.
func (r *reader) noteUnread(n *node) {
	if r.masker == nil || n.shape == nil {
		return
	}
	for _, name := range ident.OfColumns(n.shape.Columns) {
		noted := name == "" || slices.Contains(r.saved.Unread, name) || slices.Contains(n.shape.Keys, name)
		if !noted && !r.run.Reads(n.stream.Name, name) {
			r.saved.Unread = append(slices.Clip(r.saved.Unread), name)
		}
	}
}

func placesOfKeys(shape *op.Shape) (places []int) {
	for _, key := range shape.Keys {
		places = append(places, record.ColumnIndex(shape.Columns, key))
	}
	return places
}

// table returns the reader's state, or nil if it has none.
func (r *reader) table() *keyed.Table {
	if r.buffer != nil {
		return r.buffer.table
	}
	return r.rows
}

// process has nothing to add but the end of an epoch: the intake has called take.
func (r *reader) process(ctx context.Context, n *node, b *batch, next func(*batch) error) error {
	s := &b.slots[n.number]
	s.shape = n.shape
	s.mark = op.MinWatermark
	table := r.table()
	if table != nil && table.Err() != nil {
		return table.Err()
	}
	if b.epoch != nil {
		r.saved.Shape = n.shape
		r.saved.Layout = r.layout.columns
		if r.buffer != nil {
			r.saved.Senders = maps.Clone(r.buffer.senders)
		}
		b.epoch.saved.Streams[n.stream.Name].Reader = r.saved
		if table != nil {
			if err := r.spills.drain(ctx, b.epoch, table); err != nil {
				return err
			}
		}
	}
	return next(b)
}

// take adds some changes to the intake's batch.
func (r *reader) take(ctx context.Context, n *node, in *intake, changes []record.Change) error {
	if r.masker != nil {
		changes = slices.Clone(changes)
		if err := r.masker.Mask(changes); err != nil {
			return err
		}
	}
	for i := range changes {
		change := &changes[i]
		if change.Op == record.Reject {
			if !n.stream.Quarantine {
				return badRecord(n.stream.Flow, change.Message)
			}
			n.divert(in.batch, sideOutput{bad: change.Message})
			continue
		}
		if change.Schema == nil { // a mark
			continue
		}
		if r.exchanged {
			if err := r.takeSent(n, in, change); err != nil {
				return err
			}
			continue
		}
		if change.Schema != r.schema {
			// Until its first copy a table is another flow's, and its earlier schemas must not settle the steps' types.
			if !r.selects(change.Schema.Name) || r.kind == Log && !r.saved.Copied && !change.Op.BeginsCopy() {
				continue
			}
			if err := r.changeSchema(n, in, change.Schema); err != nil {
				return err
			}
			r.notePresence(change)
		}
		s := &in.batch.slots[n.number]
		if s.items == nil {
			s.items = r.run.items.Get(len(changes) - i)
		}
		if err := r.takeOne(n, in, change); err != nil {
			return err
		}
	}
	if r.rows == nil {
		return nil
	}
	r.events.expire()
	return r.spills.fit(ctx, r.rows)
}

// notePresence takes the first change that has some schema.
func (r *reader) notePresence(change *record.Change) {
	if r.kind != Log || !renames.IsDropped(change.Schema.Origin) {
		r.saved.GoneAt = 0
	} else if r.saved.GoneAt == 0 {
		r.saved.GoneAt = change.Stamp
	}
}

// changeSchema takes the steps to the shape of another schema.
func (r *reader) changeSchema(n *node, in *intake, schema *record.Schema) error {
	if err := in.sendHeld(n); err != nil { // A slot has one shape.
		return err
	}
	renames := r.renamesIn(schema)
	adopt := func() error { return r.follow(n, in, schema) }
	if err := in.reshape(n, r.shapeOf(schema, schema.Columns), renames, adopt); err != nil {
		return err
	}
	if renames != nil { // The steps are to see this shape, though the next may follow at once.
		return in.send()
	}
	return nil
}

// follow adopts a schema of a running graph, and keeps out of the new shape what has been forgotten.
func (r *reader) follow(n *node, in *intake, schema *record.Schema) error {
	had := n.shape
	followed := map[string][]rename{}
	renames := r.renamesIn(schema)
	for _, renamed := range renames {
		t := in.trace()
		if err := t.checkMasks(n, renamed, record.ColumnIndex(schema.Columns, renamed.from) >= 0); err != nil {
			return err
		}
		t.carry(n, renamed, followed)
	}
	if renames != nil {
		for _, c := range in.prefixChanges(n, r.shapeOf(schema, schema.Columns)) {
			in.trace().carry(c.join, rename{c.was, c.is}, followed)
		}
	}
	if in.scrubs != nil && had != nil && r.kind == Log {
		if err := r.checkRenames(n, in.plan, schema, followed); err != nil {
			return err
		}
	}
	r.layout.rename(renames)
	if err := r.adopt(n, schema); err != nil {
		return n.explain(nil, err)
	}
	if r.kind == Log {
		r.noteFields(schema)
	}
	for output, renames := range followed {
		in.fields = in.fields.with(output, in.fields[output].after(renames))
	}
	if in.scrubs == nil || len(followed) == 0 && reflect.DeepEqual(had, n.shape) {
		return nil
	}
	if err := in.plan.trace().checkJoins(); err != nil {
		return err
	}
	return in.retrace()
}

func (r *reader) emit(n *node, b *batch, it op.Item) {
	it.Mark = op.MinWatermark
	b.slots[n.number].items = append(b.slots[n.number].items, it)
}

func (r *reader) takeOne(n *node, in *intake, change *record.Change) error {
	switch op := change.Op; {
	case op == record.Describe, op == record.EndResync, op == record.Tombstone && r.rows == nil:
		return nil
	case op == record.BeginCopy && r.kind == Exports:
		in.batch.export = change
		return nil
	case op.BeginsCopy():
		return r.beginCopy(n, in, change)
	case r.kind == Log && !r.saved.Copied: // the table is another flow's so far
		return nil
	case op == record.Truncate:
		return r.retractAll(n, in, change)
	case op == record.EndParts:
		return r.endParts(n, in)
	}
	it := op.Item{Row: change.Row, Message: change.Message}
	if r.kind == Events && len(change.Unchanged) > 0 {
		row, err := r.withPlaceholders(n, change)
		if err != nil {
			return n.setAside(in.batch, n.shape, &it, err)
		}
		it.Row = row
	}
	if r.rows == nil {
		r.emit(n, in.batch, it)
		return nil
	}
	it.Row = r.filter.Blanked(r.layout.place(it.Row))
	if err := r.replace(n, in.batch, change, it); err != nil {
		return n.setAside(in.batch, n.shape, &it, err)
	}
	return nil
}

func (r *reader) beginCopy(n *node, in *intake, change *record.Change) error {
	if err := r.checkListed(change.Schema); err != nil {
		return err
	}
	if r.saved.Rekeys && change.Op == record.BeginParts {
		r.saved.Parts = nil
		if err := r.rekey(n, in); err != nil {
			return err
		}
	}
	r.saved.Rekeys = false
	r.saved.Parts = r.partsFrom(change)
	r.saved.Copied = true
	r.saved.Masks = n.stream.Masks
	r.awaitsCopy = false
	r.saved.Unread = nil
	r.noteUnread(n)
	if r.saved.Parts != nil {
		return nil
	}
	return r.retractAll(n, in, change)
}

func (r *reader) keyOf(shape *op.Shape, row record.Row) ([]byte, error) {
	key := []byte{'R'}
	for _, at := range r.keys {
		v := row.At(at)
		if v == nil {
			return nil, fault.Errorf("the key column %q is null or missing", shape.Columns[at].Name).
				Fix("correct the record")
		}
		key = shape.Columns[at].Type.AppendOrdered(key, v)
	}
	if len(r.keys) == 0 {
		return nil, op.Violation{Err: fault.Errorf("the messages do not say what the table's key is").
			Fix("give the flow `keys`")}
	}
	return key, nil
}
