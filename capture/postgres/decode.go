package postgres

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/varve-cdc/varve/capture/postgres/internal/pgtext"
	"github.com/varve-cdc/varve/internal/spare"
	"github.com/varve-cdc/varve/record"
)

// decoder is the follower's state for reading pgoutput, version 1, with values as
// text. Binary values would be quicker to parse, but only the server can turn an
// interval, a range or an extension's type into its text.
type decoder struct {
	relations map[uint32]*relation
	parent    *table // the partitioned table that the last message described

	inTransaction bool
	commit        pglogrepl.LSN // where the open transaction's commit record starts
	committed     time.Time
	xid           uint32
	rows          int64

	old, new []field
	row      record.Row
}

// transactionPosition is above the commit's start and within its record. So a
// transaction is at or below a position exactly if it committed before that LSN.
func (f *follower) transactionPosition() record.Position { return f.resume.position(f.commit + 1) }

// field is one column of a tuple.
type field struct {
	kind byte // pglogrepl.TupleDataTypeNull, Toast or Text
	text []byte
}

// fullIdentityLetter is REPLICA IDENTITY FULL in a relation message.
const fullIdentityLetter = 'f'

var errMalformed = errors.New("the server sent a replication message that is cut short")

// decode handles one message of the stream.
func (f *follower) decode(ctx context.Context, message []byte) error {
	switch {
	case len(message) > walHeader && message[0] == pglogrepl.XLogDataByteID:
		return f.decodeChange(ctx, message[walHeader:])
	case len(message) > 0 && message[0] == pglogrepl.PrimaryKeepaliveMessageByteID:
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(message[1:])
		if err != nil {
			return err
		}
		if !f.inTransaction {
			f.advance(keepalive.ServerWALEnd)
		}
		// A server that is shutting down asks for replies until all is acknowledged or
		// we leave. It has closed the control connection by then, which a poll finds.
		f.pollDue = f.pollDue || keepalive.ReplyRequested
		return nil
	default:
		return errMalformed
	}
}

func (f *follower) decodeChange(ctx context.Context, message []byte) error {
	kind := pglogrepl.MessageType(message[0])
	body := message[1:]
	if kind != pglogrepl.MessageTypeRelation && kind != pglogrepl.MessageTypeType {
		f.parent = nil
		if err := f.meetNewLeaf(ctx, kind); err != nil {
			return err
		}
	}
	switch kind {
	case pglogrepl.MessageTypeInsert:
		return f.decodeRow(ctx, record.Insert, body)
	case pglogrepl.MessageTypeUpdate:
		return f.decodeRow(ctx, record.Update, body)
	case pglogrepl.MessageTypeDelete:
		return f.decodeRow(ctx, record.Delete, body)
	case pglogrepl.MessageTypeOrigin:
		return f.boundCommitTime()
	case pglogrepl.MessageTypeType:
		return nil
	}
	parsed, err := pglogrepl.Parse(message)
	if err != nil {
		return fmt.Errorf("reading a replication message of kind %q: %w", message[0], err)
	}
	switch m := parsed.(type) {
	case *pglogrepl.BeginMessage:
		f.inTransaction = true
		f.commit = m.FinalLSN
		f.committed = m.CommitTime
		f.xid = m.Xid
		if f.snapshot != nil && f.commit >= f.snapshot.position {
			return f.copyTables(ctx)
		}
	case *pglogrepl.CommitMessage:
		f.inTransaction = false
		f.advance(m.TransactionEndLSN)
	case *pglogrepl.RelationMessage:
		return f.describe(ctx, m)
	case *pglogrepl.TruncateMessage:
		return f.truncate(m.RelationIDs)
	default:
		return fmt.Errorf("the server sent a replication message of the unexpected kind %q", message[0])
	}
	return nil
}

// begin is called for each change. Skipped or not, its transaction gets a stamp.
func (f *follower) begin() error {
	if f.out.InTransaction() {
		return nil
	}
	if err := f.out.Begin(f.transactionPosition(), f.committed); err != nil {
		return err
	}
	if f.start.Labels {
		f.out.Label(strconv.FormatUint(uint64(f.xid), 10), f.commit.String())
	}
	return nil
}

// follows reports whether the transaction being read belongs in the history of a table, which may be nil.
func (f *follower) follows(t *table) bool {
	return t != nil && t.copied && f.transactionPosition() > t.from
}

func (f *follower) truncate(oids []uint32) error {
	if err := f.begin(); err != nil {
		return err
	}
	var tables []*table
	for _, oid := range oids {
		for _, t := range append([]*table{f.byOID[oid]}, f.holders[oid]...) {
			if f.follows(t) && !slices.Contains(tables, t) {
				tables = append(tables, t)
			}
		}
	}
	for _, t := range tables {
		if err := f.truncateTable(t, oids); err != nil {
			return err
		}
	}
	return nil
}

func (f *follower) truncateTable(t *table, oids []uint32) error {
	f.lastChange = f.commit + 1
	if !t.isEmptiedBy(oids) {
		return f.doubt(t, "some of the tables that hold its rows were truncated")
	}
	f.noteTruncate(t)
	t.noteWriter(f.xid)
	return f.out.Add(record.Change{Schema: t.schema, Op: record.Truncate})
}

func (f *follower) decodeRow(ctx context.Context, op record.Op, body []byte) error {
	if len(body) < 5 {
		return errMalformed
	}
	if err := f.begin(); err != nil {
		return err
	}
	oid := binary.BigEndian.Uint32(body)
	if t := f.byOID[oid]; f.follows(t) {
		if err := f.decodeRowOf(ctx, t, op, body); err != nil {
			return err
		}
	}
	for _, t := range f.holders[oid] {
		if !f.follows(t) {
			continue
		}
		if err := f.decodeRowOf(ctx, t, op, body); err != nil {
			return err
		}
	}
	return nil
}

// relationOf returns how a table reads the tuples of a relation, which is its own or an heir's.
func (f *follower) relationOf(ctx context.Context, t *table, oid uint32) (*relation, error) {
	r := f.relations[oid]
	switch {
	case r == nil:
		return nil, fmt.Errorf("the server sent a change of %s without describing the table", t.name)
	case oid != t.shape.OID:
		return f.inheritedRelation(ctx, r, t)
	case r.boundTo != t.schema:
		return r, f.bind(ctx, r, t)
	}
	return r, nil
}

func (f *follower) decodeRowOf(ctx context.Context, t *table, op record.Op, body []byte) error {
	f.lastChange = f.commit + 1
	r, err := f.relationOf(ctx, t, binary.BigEndian.Uint32(body))
	if err != nil {
		return err
	}
	if r.keyless {
		return nil
	}
	if err := f.readTuples(body[4:], len(r.message.Columns)); err != nil {
		return err
	}
	t.noteWriter(f.xid)
	if op == record.Update && len(f.new) > 0 && f.isPartlyRead(t) {
		if err := f.fetchUnchanged(ctx, t, r); err != nil {
			return err
		}
	}
	change := record.Change{Schema: t.schema, Op: op}
	if t.schema.WholeRows && op != record.Insert && r.message.ReplicaIdentity != fullIdentityLetter {
		return f.doubt(t, "the table had, for a time, a replica identity without its whole rows")
	}
	if len(f.old) > 0 && (len(t.schema.Keys) > 0 || t.schema.WholeRows) {
		if t.shape.Partitioned && lacksKey(t, r, f.old) {
			return f.doubt(t, "a partition had, for a time, a replica identity without the table's key")
		}
		if change.Old, err = f.encodeOld(t, r); err != nil {
			return f.unreadable(t, explainTuple(t, r, f.old, err))
		}
	}
	if op == record.Delete {
		change.Row = change.Old
		change.Old = nil
	} else if change.Row, change.Unchanged, err = f.encodeRow(t, r); err != nil {
		return f.unreadable(t, explainTuple(t, r, f.new, err))
	}
	if op == record.Insert && change.Unchanged != nil {
		return f.doubt(t, "an update brought a row into the row filter, and the log lacks its large values")
	}
	f.rows++
	return f.out.Add(change)
}

// lacksKey reports whether an old tuple has no value for a column of the table's key.
func lacksKey(t *table, r *relation, old []field) bool {
	return slices.ContainsFunc(t.schema.Keys, func(column int) bool {
		return old[r.places[column]].kind != pglogrepl.TupleDataTypeText
	})
}

// unreadable stops the flow at a value that cannot be stored, unless the user
// allows a gap or the table is to be copied anyway.
func (f *follower) unreadable(t *table, cause error) error {
	if f.observer || errors.Is(cause, errMalformed) || !f.mayResync() && !t.needsCopy() {
		return cause
	}
	return f.doubt(t, "the log held a value that cannot be stored")
}

// readTuples reads a change's old and new tuples. One that is absent is left empty.
func (d *decoder) readTuples(body []byte, columns int) (err error) {
	d.old = d.old[:0]
	d.new = d.new[:0]
	for len(body) > 0 && err == nil {
		if body[0] == pglogrepl.UpdateMessageTupleTypeNew {
			d.new, body, err = readTuple(d.new[:0], body[1:], columns)
		} else {
			d.old, body, err = readTuple(d.old[:0], body[1:], columns)
		}
	}
	return err
}

// readTuple is pglogrepl's tuple parser without its allocations for each value.
func readTuple(fields []field, body []byte, columns int) ([]field, []byte, error) {
	if len(body) < 2 || int(binary.BigEndian.Uint16(body)) != columns {
		return nil, nil, errMalformed
	}
	body = body[2:]
	for range columns {
		switch {
		case len(body) > 0 && (body[0] == pglogrepl.TupleDataTypeNull || body[0] == pglogrepl.TupleDataTypeToast):
			fields = append(fields, field{kind: body[0]})
			body = body[1:]
		case len(body) >= 5 && body[0] == pglogrepl.TupleDataTypeText:
			end := 5 + int(binary.BigEndian.Uint32(body[1:]))
			if end > len(body) {
				return nil, nil, errMalformed
			}
			fields = append(fields, field{kind: body[0], text: body[5:end]})
			body = body[end:]
		default:
			return nil, nil, errMalformed
		}
	}
	return fields, body, nil
}

// encodeRow encodes the new tuple. A large value that an update did not touch is
// not in it, and is taken from the old tuple where that has it.
func (f *follower) encodeRow(t *table, r *relation) (_ record.Row, unchanged []int, err error) {
	if len(f.new) == 0 {
		return nil, nil, errMalformed
	}
	f.row = f.row[:0]
	for column, at := range r.places {
		value := f.newValue(at)
		if value.kind == pglogrepl.TupleDataTypeToast {
			unchanged = append(unchanged, column)
		}
		if err := f.appendField(t, column, value); err != nil {
			return nil, nil, err
		}
	}
	var row record.Row
	row, f.row = spare.Own(f.row, func(used []byte) []byte { return f.out.Keep(used) })
	return row, unchanged, nil
}

// encodeOld encodes those columns of the old tuple that say which row it was.
func (f *follower) encodeOld(t *table, r *relation) (record.Row, error) {
	width := len(r.places)
	if !t.schema.WholeRows {
		width = slices.Max(t.schema.Keys) + 1
	}
	f.row = f.row[:0]
	for column := range width {
		value := field{kind: pglogrepl.TupleDataTypeNull}
		if t.schema.WholeRows && r.places[column] >= 0 || slices.Contains(t.schema.Keys, column) {
			value = f.old[r.places[column]]
		}
		if err := f.appendField(t, column, value); err != nil {
			return nil, err
		}
	}
	return f.out.Keep(f.row), nil
}

func (f *follower) appendField(t *table, column int, value field) (err error) {
	if value.kind != pglogrepl.TupleDataTypeText {
		f.row = f.row.Append(nil)
	} else if f.row, err = t.decoders[column].Append(f.row, value.text); err != nil {
		return &pgtext.ColumnError{Column: column, Err: err}
	}
	return nil
}
