package mysql

import (
	"bytes"
	"context"
	"slices"

	"github.com/varve-cdc/varve/capture/mysql/internal/binlog"
	"github.com/varve-cdc/varve/capture/mysql/internal/column"
	"github.com/varve-cdc/varve/capture/mysql/internal/statement"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// linkDecoder reads the columns that matter to cascades from the row events of a parent or a child.
// A table's own decoder does not serve: the table may not be followed, or may leave those columns out.
type linkDecoder struct {
	name    record.Name // Folded.
	mapText []byte
	columns []string
	rows    *binlog.RowDecoder
}

// isInFamily reports whether a table's changes matter to cascades, now or at the end of a snapshot.
func (r *run) isInFamily(name record.Name) bool {
	return r.cascades.family[name] != nil || r.cascades.edges[name] != nil ||
		r.snapshot != nil && r.snapshot.dependsOn(name)
}

// mapLinks prepares for the rows that follow a table map.
func (r *run) mapLinks(id uint64, name record.Name, definition []byte) error {
	delete(r.cascades.mapped, id)
	if !r.isInFamily(name) {
		return nil
	}
	decoder := r.cascades.decoders[name]
	if decoder == nil || !bytes.Equal(decoder.mapText, definition) {
		m, err := binlog.ParseTableMap(definition, r.stream.Writer(), r.charsets.ofCollation)
		if fault.IsTransient(err) {
			return err
		}
		decoder = &linkDecoder{name: name, mapText: bytes.Clone(definition)}
		if err == nil {
			r.chooseLinkColumns(decoder, m)
		}
		r.cascades.decoders[name] = decoder
	}
	r.cascades.mapped[id] = decoder
	return nil
}

func (r *run) chooseLinkColumns(decoder *linkDecoder, m *binlog.TableMap) {
	wanted, inet := r.cascades.family.columnsOf(decoder.name)
	if r.snapshot != nil {
		planned, plannedInet := r.snapshot.family.columnsOf(decoder.name)
		wanted = append(wanted, planned...)
		inet = append(inet, plannedInet...)
	}
	roles := make([]binlog.Role, len(m.Columns))
	for i := range m.Columns {
		c := &m.Columns[i]
		roles[i] = binlog.Hidden
		// The first column is always read, so that no row is empty.
		if i > 0 && indexOfColumn(wanted, c.Name) < 0 {
			continue
		}
		roles[i] = binlog.Key
		if c.Class == column.Binary && indexOfColumn(inet, c.Name) >= 0 {
			c.Class = column.Inet
		}
		decoder.columns = append(decoder.columns, c.Name)
	}
	decoder.rows = binlog.NewRowDecoder(m.Columns, roles)
}

// columnsOf returns the columns of a table that its links hold or its children refer to, and those that are INET.
func (f family) columnsOf(name record.Name) (columns, inet []string) {
	if c := f[name]; c != nil {
		columns = slices.Clone(c.Columns)
		inet = slices.Clone(c.Inet)
	}
	for _, e := range f.edges()[name] {
		columns = append(columns, e.key.ParentColumns...)
		for i := range min(len(e.key.Columns), len(e.key.ParentColumns)) {
			if indexOfColumn(e.child.Inet, e.key.Columns[i]) >= 0 {
				inet = append(inet, e.key.ParentColumns[i])
			}
		}
	}
	return columns, inet
}

// linkedRows is the rows of one event, as far as cascades are concerned.
type linkedRows struct {
	table    record.Name
	changes  []rowChange
	cascades bool // The server acted on foreign keys, and did not log that.
}

// readLinked returns no changes for an event that does not matter to cascades.
func (r *run) readLinked(ctx context.Context, e binlog.Event) (linkedRows, error) {
	decoder := r.cascades.mapped[binlog.TableID(e.Body)]
	if decoder == nil {
		return linkedRows{}, nil
	}
	linked := linkedRows{table: decoder.name, cascades: binlog.HidesCascades(e, r.server.dialect)}
	if !linked.cascades && !r.cascades.needed {
		return linkedRows{}, nil
	}
	err := binlog.ErrNoMetadata
	if decoder.rows != nil {
		err = decoder.rows.Decode(e, func(_ record.Op, before, after record.Row) error {
			linked.changes = append(linked.changes, rowChange{decoder.columns, bytes.Clone(before), bytes.Clone(after)})
			return nil
		})
	}
	switch {
	case err == nil:
		return linked, nil
	case fault.IsTransient(err):
		return linkedRows{}, err
	case binlog.IsInsert(e.Type) && r.cascades.family[decoder.name] == nil:
		return linkedRows{}, nil // A new parent has no children yet.
	default:
		return linkedRows{}, r.doubtTable(ctx, decoder.name)
	}
}

// applyLinked takes the next row of an event. It follows the emission of that row, and precedes that
// of the next: a statement may go on to change a row that this one's cascade has changed.
func (r *run) applyLinked(ctx context.Context, linked *linkedRows) error {
	if len(linked.changes) == 0 {
		return nil
	}
	change := linked.changes[0]
	linked.changes = linked.changes[1:]
	if r.snapshot != nil && r.snapshot.inWindow {
		r.overlayLinks(linked, change)
	}
	if c := r.cascades.family[linked.table]; c != nil && c.linksInUse() != 0 {
		if err := r.relinkLogged(ctx, c, change); err != nil {
			return err
		}
	}
	if !linked.cascades {
		return nil
	}
	return r.cascade(ctx, linked.table, change, 0)
}

func (r *run) relinkLogged(ctx context.Context, c *child, change rowChange) error {
	before := change.project(change.before, c.Columns)
	after := change.project(change.after, c.Columns)
	if before == nil && after == nil { // The table has lost or renamed one of those columns.
		return r.forgetLinks(ctx, c)
	}
	return r.relink(ctx, c, before, after)
}

// overlayLinks notes a change in a snapshot's window. A cascade there cannot be put into an overlay,
// since each view may or may not hold it, and it is not known which rows it reached.
func (r *run) overlayLinks(linked *linkedRows, change rowChange) {
	s := r.snapshot
	for _, e := range s.edges[linked.table] {
		if linked.cascades && change.actionOf(e.key) != statement.NoAction && !s.spoiled {
			s.spoiled = true
			r.cascades.retries++
		}
	}
	if load := s.loads[linked.table]; load != nil {
		columns := s.family[linked.table].Columns
		s.overlay(load, change.project(change.before, columns), change.project(change.after, columns))
	}
}
