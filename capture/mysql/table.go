package mysql

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/mysql/internal/binlog"
	"github.com/varve-cdc/varve/capture/mysql/internal/column"
	"github.com/varve-cdc/varve/capture/mysql/internal/wire"
	"github.com/varve-cdc/varve/internal/renames"
	"github.com/varve-cdc/varve/record"
)

// table is a selected table, as it was at the stream's place.
type table struct {
	name      record.Name
	origin    origin
	schema    *record.Schema
	live      bool              // it has a history, so its changes are emitted
	committed record.Checkpoint // its changes up to here were emitted by an earlier run
	stale     string            // why the flow asked for a copy
	asked     bool              // for one that ends no gap

	// outrunsParts says that a cascade has spoiled its copy in parts, as it might spoil each later one.
	outrunsParts bool

	collations map[string]record.Collation

	mapText []byte // the table map that decoder reads by
	decoder *binlog.RowDecoder
	copy    *tableCopy // set while it is in a snapshot
	scan    *scan      // set while it has no key, and is being copied in parts
}

func (t *table) setOrigin(o origin) {
	t.origin = o
	t.schema = o.schema(t.name)
	t.schema.Collations = t.collations
}

func (t *table) sameKey(a, b record.Row) bool {
	for _, i := range t.schema.Keys {
		if !a.At(i).Equal(b.At(i)) {
			return false
		}
	}
	return true
}

func (r *run) recallTables() error {
	for name, known := range r.start.Tables {
		if !selects(r.selection, name) {
			continue
		}
		o, err := parseOrigin(name, known.Origin)
		if err != nil {
			return err
		}
		t := &table{name: name, live: true, committed: known.Checkpoint, stale: known.Stale, asked: known.Resync}
		t.collations = r.collations.Of(name)
		if known.Request != "" && known.Request == o.Request {
			t.asked = false
		}
		if chosen := r.selection.Keys(name); len(chosen) > 0 {
			// The log may yet rename the key's columns to match. A copy finds out.
			o.Primary = false
			t.asked = t.asked || !txlog.SameColumns(chosen, o.Keys)
		}
		if t.stale == "" && known.Resync && o.Unchecked && r.selection.ByName(name) {
			t.stale = txlog.MaybeSharedKey
		}
		o.Former = renames.Merge(name, o.Former, r.selection.Former(name))
		o.Columns = slices.DeleteFunc(o.Columns, func(c notedColumn) bool { return r.ignores(name, o, c.Name) })
		t.setOrigin(o)
		r.tables[r.server.fold(name)] = t
		r.writer.PartsGap(name, o.Parts, 0)
		if o.Gap != nil { // the table may have been committed, and its gap not
			r.writer.Gap(o.Gap.Of(name))
		}
	}
	return nil
}

func (r *run) sortedTables() []*table {
	return slices.SortedFunc(maps.Values(r.tables), func(a, b *table) int { return compareNames(a.name, b.name) })
}

// wants reports whether a table's rows may be needed. An XA transaction can be
// prepared before its table is known, so this goes by the selection.
func (r *run) wants(database, name []byte) bool {
	table := record.Name{Namespace: string(database), Table: string(name)}
	folded := r.server.fold(table)
	return r.tables[folded] != nil || r.isInFamily(folded) || selects(r.selection, table)
}

// emits reports whether the current transaction belongs in a table's history.
func (r *run) emits(t *table) bool { return t.live && r.position > t.committed.Position }

// overlays reports whether the current transaction may be missing from a table's snapshot.
func (r *run) overlays(t *table) bool { return t.copy != nil && r.snapshot.inWindow }

// mapTable prepares for the rows that follow a table map.
func (r *run) mapTable(ctx context.Context, body []byte) error {
	id, database, name := binlog.MapHeader(body)
	delete(r.mapped, id)
	folded := r.server.fold(record.Name{Namespace: string(database), Table: string(name)})
	if err := r.mapLinks(id, folded, binlog.MapDefinition(body)); err != nil {
		return err
	}
	t := r.tables[folded]
	if t == nil || !r.emits(t) && !r.overlays(t) {
		return nil
	}
	if text := binlog.MapDefinition(body); !bytes.Equal(text, t.mapText) {
		m, err := binlog.ParseTableMap(text, r.stream.Writer(), r.charsets.ofCollation)
		if err != nil {
			return r.unreadable(ctx, t, err)
		}
		if fits, err := r.redefine(ctx, t, m); !fits || err != nil {
			return err
		}
		t.mapText = bytes.Clone(text)
	}
	r.mapped[id] = t
	return nil
}

// redefine gives a table the columns of a table map, and reports whether its rows have the table's key.
func (r *run) redefine(ctx context.Context, t *table, m *binlog.TableMap) (fits bool, err error) {
	var visible []column.Column
	roles := make([]binlog.Role, len(m.Columns))
	for i := range m.Columns {
		c := &m.Columns[i]
		forIndex := t.origin.column(c.Name) == nil &&
			(strings.HasPrefix(c.Name, "DB_ROW_HASH_") || strings.HasPrefix(c.Name, "!hidden!"))
		if forIndex || r.ignores(t.name, t.origin, c.Name) {
			roles[i] = binlog.Hidden
			continue
		}
		isCopyKey := t.copy != nil && t.copy.definition != nil && slices.Contains(t.copy.definition.keys, c.Name)
		if slices.Contains(t.origin.Keys, c.Name) || isCopyKey || t.schema.WholeRows {
			roles[i] = binlog.Key
		}
		if err := r.recognise(ctx, t, c); err != nil {
			return false, err
		}
		visible = append(visible, *c)
	}
	if err := r.checkNewColumns(ctx, t, visible); err != nil {
		return false, err
	}
	var primary []string
	for _, i := range m.PrimaryKey {
		primary = append(primary, m.Columns[i].Name)
	}
	noted := origin{Columns: noteColumns(visible)}
	if t.origin.Primary && !txlog.SameColumns(primary, t.origin.Keys) ||
		slices.ContainsFunc(t.origin.Keys, func(key string) bool { return noted.column(key) == nil }) {
		if followed, err := r.followPrimaryKey(ctx, t, primary, noted.Columns); err != nil {
			return false, err
		} else if followed {
			return r.redefine(ctx, t, m)
		}
		if r.overlays(t) {
			r.snapshot.spoiled = true
		}
		return false, r.copyAgain(ctx, t, "the table had another key")
	}
	t.decoder = binlog.NewRowDecoder(m.Columns, roles)
	before := t.schema
	surprise := t.adopt(noted.Columns)
	if !txlog.SameKey(before, t.schema) {
		return true, r.awaitKey(ctx, t, t.origin)
	}
	if t.origin.Dropped {
		surprise = createdAgain
	}
	if surprise == "" {
		return true, nil
	}
	return true, r.copyAgain(ctx, t, surprise)
}

// recognise tells MariaDB's UUID and INET columns from BINARY, as which they are logged.
// Only for a column that the flow has not met does it ask today's catalog.
func (r *run) recognise(ctx context.Context, t *table, c *column.Column) error {
	if r.server.dialect != binlog.MariaDB || c.Class != column.Binary || c.Width != 4 && c.Width != 16 {
		return nil
	}
	switch known := t.origin.column(c.Name); {
	case known == nil:
		rows, err := r.server.control.Query(ctx, fmt.Sprintf(
			"SELECT DATA_TYPE FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s AND "+
				"COLUMN_NAME = %s",
			wire.Literal(t.name.Namespace), wire.Literal(t.name.Table), wire.Literal(c.Name)))
		if len(rows) == 0 {
			return err
		}
		if now, _ := columnOf(rows[0][0], 0, 0); now.Width == c.Width {
			c.Class = now.Class
		}
	case known.Inet:
		c.Class = column.Inet
	case known.Type == record.UUID.String() && c.Width == 16:
		c.Class = column.UUID
	}
	return nil
}
