package postgres

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pglogrepl"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/postgres/internal/attnum"
	"github.com/varve-cdc/varve/capture/postgres/internal/pgtext"
	"github.com/varve-cdc/varve/record"
)

// relation is a table as the log describes it at the point being read.
type relation struct {
	message *pglogrepl.RelationMessage

	owner   *table // that whose columns the numbers are
	numbers []int  // of the message's columns
	keyless bool   // its changes do not say which row they mean

	boundTo *record.Schema
	places  []int // for each column of boundTo its place in a tuple, or -1

	byHolder map[*table]*relation // for an heir, as each table that holds its rows reads it
}

// describe takes a relation message. That of a partition follows that of its table.
func (f *follower) describe(ctx context.Context, m *pglogrepl.RelationMessage) error {
	f.relations[m.RelationID] = &relation{message: m}
	parent := f.parent
	f.parent = nil
	f.newLeaf = nil
	if parent != nil && !parent.hasLeaf(m.RelationID) {
		f.newLeaf = &newLeaf{parent: parent, oid: m.RelationID}
	}
	if t := f.byOID[m.RelationID]; t != nil {
		if t.shape.Partitioned && f.follows(t) {
			f.parent = t
		}
		return nil
	}
	// A publication of all tables, or of a schema, shows a table that may be gone by the next look.
	if t := f.tables[record.Name{Namespace: m.Namespace, Table: m.RelationName}]; parent == nil && f.follows(t) {
		return f.doubt(t, "the table was created again, or another took its name")
	}
	if parent == nil || parent.hasLeaf(m.RelationID) {
		return nil
	}
	if err := f.poll(ctx); err != nil || parent.hasLeaf(m.RelationID) {
		return err
	}
	return f.doubt(parent, "a partition came and went")
}

// doubt opens a gap at the transaction being read.
func (f *follower) doubt(t *table, reason string) error {
	defer f.planAction()
	return f.openGap(t, record.StampOf(f.committed), reason)
}

func (t *table) hasLeaf(oid uint32) bool {
	_, ok := t.shape.Leaves[oid]
	return ok
}

// bind finds the table's columns in a relation's tuples. A relation that is new to it
// first gives the table the columns of its time.
func (f *follower) bind(ctx context.Context, r *relation, t *table) error {
	if r.owner != t {
		if err := f.redefine(ctx, r, t); err != nil {
			return err
		}
	}
	r.boundTo = t.schema
	r.places = nil
	for _, column := range t.followed {
		r.places = append(r.places, slices.Index(r.numbers, column.Number))
	}
	return nil
}

func (f *follower) redefine(ctx context.Context, r *relation, t *table) error {
	logged := attnum.Table{}
	for _, c := range r.message.Columns {
		logged.Columns = append(logged.Columns, attnum.Column{Name: c.Name, TypeOID: c.DataType, Modifier: c.TypeModifier})
	}
	if err := f.pollPast(ctx, t, logged.Columns); err != nil {
		return err
	}
	if !sees(f.visible, f.xid) && !t.isIdentifiedAsBefore(r.message) {
		if err := f.poll(ctx); err != nil {
			return err
		}
	}
	if err := f.recollated[t.name]; err != nil {
		return err
	}
	now := t.renamed
	if t.isSighted() {
		now = t.sighting
	}
	var sure bool
	r.owner = t
	r.numbers = nil
	if now != nil {
		span := attnum.Span{Before: t.shape.table(), After: now.table(), Drops: now.drops}
		r.numbers, sure = span.Match(logged.Columns, f.xid)
	}
	if r.numbers == nil {
		r.numbers = t.shape.numberByName(logged.Columns)
	}
	for i, number := range r.numbers {
		logged.Columns[i].Number = number
		logged.Last = max(logged.Last, number)
	}
	r.keyless = slices.ContainsFunc(t.shape.Keys, func(key int) bool {
		at := slices.Index(r.numbers, key)
		return at < 0 || !t.shape.Partitioned && r.message.Columns[at].Flags&1 == 0
	})
	switch {
	case t.hasNewIdentity(r):
		r.keyless = true
		return f.doubt(t, txlog.OtherKeyReason)
	case r.keyless:
		return f.doubt(t, "the table had, for a time, a replica identity without its key")
	case !sure && t.isSighted():
		if err := f.doubt(t, "columns were dropped and added, and the log does not show when"); err != nil {
			return err
		}
	}
	if slices.Equal(logged.Columns, t.shape.Columns) {
		return nil
	}
	// With no catalog to go by, a new name beside a missing one may be that of a masked column, so it is not stored.
	missing := func(c attnum.Column) bool { return logged.Find(c.Number) == nil }
	if now == nil && logged.Last > t.shape.Last && slices.ContainsFunc(t.shape.Columns, missing) {
		return f.doubt(t, "columns were dropped, added or renamed before the table went, and the log does not show how")
	}
	return f.takeColumns(ctx, t, t.shape.then(logged))
}

func (f *follower) takeColumns(ctx context.Context, t *table, next columns) error {
	types, err := pgtext.LoadTypes(ctx, f.control, next.typeOIDs())
	if err != nil {
		return err
	}
	if reason := f.unloggedValues(t, next, f.decoders(types), nil); reason != "" {
		if err := f.doubt(t, reason); err != nil {
			return err
		}
	}
	sh := t.shape
	sh.columns = next
	if err := f.describeAnew(t, sh, f.decoders(types)); err != nil {
		return err
	}
	return f.planColumns(ctx) // the catalog may be further on, or back where it was
}

// pollPast makes sure that the last poll saw all that was done to a table's columns before the
// transaction being read. A commit is in the log before it is visible, for as long as it waits for a standby.
func (f *follower) pollPast(ctx context.Context, t *table, logged []attnum.Column) error {
	if sees(f.visible, f.xid) {
		return nil
	}
	const forEver = 1 << 62
	var last int
	var altered uint64
	_, err := within(ctx, forEver, func() (bool, error) {
		var visible string
		err := f.control.QueryRow(ctx, `
			SELECT pg_current_snapshot()::text, coalesce((SELECT relnatts FROM pg_class WHERE oid = $1), 0),
				(SELECT coalesce(sum(xmin::text::int8), 0)::int8 FROM pg_attribute
				WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped)`, t.shape.OID).
			Scan(&visible, &last, &altered)
		return err == nil && sees(visible, f.xid), err
	})
	// The server also describes a table anew after each vacuum. With no column added or altered, the same names are
	// the same columns.
	isUnaltered := t.isSighted() && last == t.sighting.Last && altered == t.sighting.Altered
	if err != nil || isUnaltered && slices.Equal(t.shape.Columns, t.sighting.Columns) &&
		slices.EqualFunc(logged, t.shape.Columns, func(a, b attnum.Column) bool { b.Number = 0; return a == b }) {
		return err
	}
	return f.poll(ctx)
}

// sees reports whether a snapshot, given as xmin:xmax:running, holds a transaction that has committed.
func sees(snapshot string, xid uint32) bool {
	for i, text := range strings.FieldsFunc(snapshot, func(r rune) bool { return r == ':' || r == ',' }) {
		id, _ := strconv.ParseUint(text, 10, 64) // the server's own digits
		if i == 1 && int32(xid-uint32(id)) >= 0 || i > 1 && uint32(id) == xid {
			return false
		}
	}
	return true
}

// oldestRunning returns the xmin of a snapshot. Every earlier transaction had ended.
func oldestRunning(snapshot string) uint32 {
	text, _, _ := strings.Cut(snapshot, ":")
	id, _ := strconv.ParseUint(text, 10, 64) // the server's own digits
	return uint32(id)
}
