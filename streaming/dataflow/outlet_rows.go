package dataflow

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/varve-cdc/varve/internal/expr"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/mask"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/op"
)

// This file turns a stream's items into the changes of an output, and gives them their key and their stamps.

// noteChoice keeps the output's choice of columns once a copy has given it the values that an earlier choice left out.
func (o *outlet) noteChoice(b *batch) {
	copies := func(c record.Change) bool {
		return c.Op.BeginsCopy() &&
			slices.ContainsFunc(o.node.readers(), func(r *reader) bool { return r.selects(c.Schema.Name) })
	}
	if o.saved.Choice == "" || o.saved.Choice != o.Choice && b.chunk != nil &&
		slices.ContainsFunc(b.chunk.Changes, copies) {
		o.saved.Choice = o.Choice
	}
}

// convert turns a stream's items into changes.
func (o *outlet) convert(ctx context.Context, b *batch) error {
	in := b.slots[o.node.number]
	if o.Late {
		in = o.lateSlot(b)
	}
	if b.repeats && o.stream.Stateless {
		in.items = nil
	}
	o.followMessages(b)
	chunk := &record.Chunk{Changes: make([]record.Change, 0, len(in.items))}
	if o.logged() && len(in.items) == 0 && o.schema == nil && b.awaitsCopy(o.node) && !o.hasPartsGap(b) {
		return nil // the result is not known yet, so the table must not pass for complete
	}
	hasStamp := (!o.logged() || b.stamp != 0) && (!o.Dated || o.saved.End.Stamp != 0)
	if in.shape != o.shape && in.shape != nil && (len(in.items) > 0 || !in.shape.Partial && hasStamp) {
		if err := o.adopt(ctx, b, in.shape, chunk); err != nil {
			return err
		}
	}
	o.replaceLost(b, chunk)
	o.noteChoice(b)
	if b.export != nil && o.Form == Feed && b.input == o.input {
		schema := *o.schema
		schema.Export, o.schema = b.export.Schema.Export, &schema
		o.add(b, chunk, record.Change{Op: record.BeginCopy, Row: b.export.Row, Message: b.export.Message})
	}
	o.addItems(b, chunk, in.items)
	for _, a := range b.sideOutputs {
		if a.bad != nil && o.Rejects && a.stream == o.Stream {
			o.add(b, chunk, record.Change{Op: record.Reject, Message: a.bad})
		}
	}
	o.addGaps(b, chunk)
	if len(chunk.Changes)+len(chunk.Gaps) == 0 {
		return nil
	}
	return o.write(ctx, chunk)
}

func (o *outlet) lateSlot(b *batch) (s slot) {
	for _, a := range b.sideOutputs {
		if a.late != nil && a.stream == o.Stream {
			s.items = append(s.items, op.Item{Row: a.late})
		}
	}
	s.shape = o.shape
	if s.shape == nil && s.items != nil {
		s.shape = lateShape()
	}
	return s
}

func (o *outlet) updating() bool { return !o.Late && o.stream.Updating }

// adopt makes the schema for a shape. The key is chosen once, for the life of the table.
func (o *outlet) adopt(ctx context.Context, b *batch, shape *op.Shape, chunk *record.Chunk) error {
	schema := &record.Schema{Name: o.Table, Appends: !o.updating() && (o.Form == Rows || o.Form == Messages)}
	fields := b.fields[o.Name]
	keys := o.chooseKeys(shape, fields)
	if o.recomputed && !shape.Partial && o.stream.change != "" && o.Form != Messages && !o.keeps(keys, shape) {
		return fault.Usage("the table of flow %s has the key (%s), which no longer identifies a row",
			o.stream.Flow, strings.Join(keys, ", ")).Fix(startAfresh)
	}
	if retyped := o.retypedKey(shape); o.recomputed && o.stream.change != "" && retyped != "" {
		return fault.Usage("flow %s: %s", o.stream.Flow, retyped).Fix(startAfresh)
	}
	if err := o.checkFeedKeys(shape); err != nil {
		return err
	}
	if slices.Equal(keys, []string{RowID}) {
		id := record.Column{Name: RowID, Type: record.Type{Kind: record.BigInt}}
		if o.updating() {
			id.Type.Kind = record.Binary
		}
		schema.Columns = append(schema.Columns, id)
	}
	o.idKey = o.node.idKey()
	o.columns = nil
	for i, column := range shape.Columns {
		if column.Name != "" {
			column.Collation = nil
			column.Valueless = column.Valueless && o.Exchange != nil // Another partition may know its type.
			schema.Columns = append(schema.Columns, column)
			o.columns = append(o.columns, i)
		}
	}
	if len(o.columns) == len(shape.Columns) {
		o.columns = nil
	}
	o.identify(schema, fields)
	for _, key := range keys {
		at := record.ColumnIndex(schema.Columns, key)
		if at < 0 {
			return fault.Usage("flow %s has no column %q, which is the key of %s", o.stream.Flow, key, o.title()).
				Fix("select it, or correct `keys`")
		}
		schema.Keys = append(schema.Keys, at)
	}
	schema.Unchecked = o.Form == Versioned && o.Keys != nil && !identifies(keys, shape)
	if o.logged() && o.node.mayRepeatKeys() && !slices.Equal(keys, []string{RowID}) {
		schema.Unchecked = true
	}
	if o.schema != nil {
		schema.Export = o.schema.Export
	}
	o.shape = shape
	o.schema = schema
	o.saved.Keys = keys
	o.saved.KeyFields = nil
	for _, key := range keys {
		o.saved.KeyFields = append(o.saved.KeyFields, fields.Of(key))
	}
	if o.Exchange != nil {
		o.announce(b, chunk)
	}
	if o.Form != Rows && o.Form != Versioned {
		return nil
	}
	if len(o.saved.Copied) > 0 || len(o.has.Tables) > 0 || o.saved.Replaces {
		o.saved.Copied = []record.Name{o.Table}
		o.add(b, chunk, record.Change{Op: record.Describe})
		return nil
	}
	// A table begins with a copy. This one is empty, and comes just before the first rows.
	first := &record.Chunk{Barrier: true}
	o.add(b, first, record.Change{Op: record.BeginCopy})
	first.End = new(o.saved.End)
	o.saved.Copied = []record.Name{o.Table}
	if o.logged() {
		first.Gaps = []record.Gap{o.untilCopied(b, firstCopy(o.Table, o.saved.End.Stamp))}
	}
	if o.logged() {
		first.End.Resume = viewNote{FittedScales: o.stream.scales == expr.FittedScales}.encode()
	}
	first.End.Stamp--
	return o.write(ctx, first)
}

// checkFeedKeys refuses another type for a key that is made of a feed's column. That happens where its first
// records had only NULLs there, and so it would again after a full refresh alone.
func (o *outlet) checkFeedKeys(shape *op.Shape) error {
	table := *o.Output
	if o.schema != nil {
		table.StoredKeys = nil
		for _, at := range o.schema.Keys {
			table.StoredKeys = append(table.StoredKeys, o.schema.Columns[at])
		}
	}
	retyped := table.retypedKey(shape)
	if retyped == "" || o.stream.Logged || !o.hasFields() || o.Refreshes && o.schema == nil {
		return nil
	}
	return fault.Usage("flow %s: %s", o.stream.Flow, retyped).
		Fix("declare the column's type under the source's column_types, and run once with --full-refresh %s", o.stream.Flow)
}

// identifies reports whether some columns are known to tell a stream's rows apart.
func identifies(columns []string, shape *op.Shape) bool {
	return shape.Keys != nil &&
		!slices.ContainsFunc(shape.Keys, func(key string) bool { return !slices.Contains(columns, key) })
}

func (o *outlet) chooseKeys(shape *op.Shape, fields Fields) []string {
	switch lacks := func(name string) bool { return record.ColumnIndex(shape.Columns, name) < 0 }; {
	case o.Exchange != nil && o.node.joinsEvents():
		return []string{RowID}
	case o.Form == Messages && !o.updating() && o.Keys != nil && !slices.ContainsFunc(o.Keys, lacks):
		return o.Keys
	case o.Form == Feed || o.Form == Sequenced || o.Form == Messages && !o.updating():
		return shape.Keys
	case o.Keys != nil && o.Form != Messages:
		return o.Keys
	case o.saved.Keys != nil && o.Form != Messages:
		return fields.namesOf(o.saved.KeyFields, o.saved.Keys)
	case shape.Keys != nil && o.updating() && (shape.NotNull || o.Form != Rows):
		return shape.Keys
	default:
		return []string{RowID}
	}
}

func (o *outlet) add(b *batch, chunk *record.Chunk, change record.Change) {
	o.skipSentPositions()
	o.saved.End.Position++
	change.Position = o.saved.End.Position
	change.Stamp = o.stampOf(b)
	if change.Op != record.Reject {
		change.Schema = o.schema
	}
	if o.takesTransactions() {
		change.Transaction = b.transaction
	}
	chunk.Changes = append(chunk.Changes, change)
}

func (o *outlet) addItems(b *batch, chunk *record.Chunk, items []op.Item) {
	for i := 0; i < len(items); i++ {
		it := &items[i]
		change := record.Change{Op: record.Insert}
		switch {
		case it.Tense != op.Present && o.Form != Feed:
			continue
		case it.Retract && i+1 < len(items) && !items[i+1].Retract && bytes.Equal(it.ID, items[i+1].ID) &&
			o.mayPair(it, &items[i+1]):
			i++
			change.Op = record.Update
			change.Old = o.rowOf(it)
			it = &items[i]
		case it.Retract && o.Form == Sequenced:
			continue // the events say what is deleted
		case it.Retract:
			change.Op = record.Delete
		case o.Form == Feed && o.stream.Kind == Exports:
			change.Op = record.Copy
		}
		change.Row = o.rowOf(it)
		if o.isOrdered() {
			change.Message = &record.Message{Time: o.saved.Latest}
		}
		if o.Form == Feed || o.Form == Sequenced {
			change.Message = it.Message
			if it.Message == nil {
				change.Message = &record.Message{Place: record.Place{
					Within: "flow " + o.Stream, Unit: "row", Number: int64(o.saved.End.Position + 1),
				}, Time: record.Stamp(b.now)}
			}
			if change.Op == record.Update && o.Form == Sequenced {
				change.Op = record.Insert
				change.Old = nil
			}
		}
		o.add(b, chunk, change)
	}
}

// mayPair reports whether a row's retraction and its next value can be one update.
func (o *outlet) mayPair(retracted, added *op.Item) bool {
	if o.Form == Feed {
		return retracted.Message == added.Message
	}
	return added.Tense == op.Present
}

// rowOf returns an item's row in the schema's columns.
func (o *outlet) rowOf(it *op.Item) record.Row {
	identified := o.schema.Columns[0].Name == RowID && len(o.schema.Keys) == 1 && o.schema.Keys[0] == 0
	o.row = o.row[:0]
	switch {
	case !identified && o.columns == nil:
		return it.Row
	case identified && o.updating() && o.idKey != "":
		o.row = o.row.Append(mask.Hash(o.idKey, record.Type{Kind: record.Binary}, it.ID))
	case identified && o.updating():
		o.row = o.row.Append(boundedID(it.ID))
	case identified:
		o.row = o.row.AppendInt(int64(o.saved.End.Position + 1))
	}
	if o.columns == nil {
		o.row = append(o.row, it.Row...)
	}
	for _, i := range o.columns {
		o.row = o.row.Append(it.Row.At(i))
	}
	return o.arena.Copy(o.row)
}

// boundedID keeps the beginning of a long ID, which orders it, and a digest of it all.
func boundedID(id []byte) record.Value {
	switch {
	case len(id) == 0:
		return record.Value{0}
	case len(id) < longestID:
		return id
	}
	digest := sha256.Sum256(id)
	return append(bytes.Clone(id[:longestID-len(digest)]), digest[:]...)
}

func badRecord(flow string, m *record.Message) error {
	return fault.OrElse(fmt.Errorf("flow %s: %s: %w", flow, m.Place, m.Problem),
		"set bad records aside with on_bad_record: quarantine")
}

// skipSentPositions keeps the positions of changing rows rising across a crash. An eager output may have sent any
// number of them since its last checkpoint, but fewer than one a nanosecond.
func (o *outlet) skipSentPositions() {
	if o.Eager != nil && !o.hasSkipped && o.node.traits.Updating {
		o.saved.End.Position = max(o.saved.End.Position, record.Position(time.Now().UnixNano()))
		o.hasSkipped = true
	}
}
