package postgres

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/postgres/internal/attnum"
	"github.com/varve-cdc/varve/record"
)

// columns is the part of a shape that is as of the point where the log is being read.
// It moves on when the log describes the table anew, and when the log has caught up
// with a look at the catalog.
type columns struct {
	Columns []attnum.Column `json:"columns"` // all that the log gives, in the table's order
	Last    int             `json:"last_column"`
	Keys    []int           `json:"keys"` // by number
	Lineage txlog.Lineage   `json:"lineage,omitempty"`
}

func (cs columns) table() attnum.Table { return attnum.Table{Columns: cs.Columns, Last: cs.Last} }

// number returns that of the column with a name, or 0.
func (cs columns) number(name string) int {
	if i := slices.IndexFunc(cs.Columns, func(c attnum.Column) bool { return c.Name == name }); i >= 0 {
		return cs.Columns[i].Number
	}
	return 0
}

func (cs columns) keyNames() (names []string) {
	for _, number := range cs.Keys {
		if c := cs.table().Find(number); c != nil {
			names = append(names, c.Name)
		}
	}
	return names
}

func (cs columns) typeOIDs() (oids []uint32) {
	for _, c := range cs.Columns {
		oids = append(oids, c.TypeOID)
	}
	return oids
}

// followed returns the columns that the flow has a use for.
func (cs columns) followed(table record.Name, ignores func(record.Name, string) bool) []attnum.Column {
	return slices.DeleteFunc(slices.Clone(cs.Columns), func(c attnum.Column) bool {
		return !slices.Contains(cs.Keys, c.Number) && cs.Lineage.Ignored(table, c.Name, ignores)
	})
}

// then returns the columns that the same table has later.
func (cs columns) then(later attnum.Table) columns {
	moves := map[string]string{}
	for _, c := range cs.Columns {
		if now := later.Find(c.Number); now == nil {
			moves[c.Name] = ""
		} else if now.Name != c.Name {
			moves[c.Name] = now.Name
		}
	}
	return columns{
		Columns: later.Columns, Last: max(cs.Last, later.Last), Keys: cs.Keys, Lineage: cs.Lineage.After(moves),
	}
}

// numberByName is for where there is nothing better to go by. A name that is new is a new column.
func (cs columns) numberByName(logged []attnum.Column) (numbers []int) {
	last := cs.Last
	for _, c := range logged {
		number := cs.number(c.Name)
		if number == 0 {
			last++
			number = last
		}
		numbers = append(numbers, number)
	}
	return numbers
}

// replacedBy returns the columns of another table that takes this one's place.
func (cs columns) replacedBy(other columns) columns {
	moves := map[string]string{}
	var names []string
	for _, c := range cs.Columns {
		names = append(names, c.Name)
		if other.number(c.Name) == 0 {
			moves[c.Name] = ""
		}
	}
	maps.Copy(moves, cs.Lineage.RenamesIn(other.Lineage, names))
	other.Lineage = cs.Lineage.After(moves).Joined(other.Lineage, func(name string) bool { return cs.number(name) == 0 })
	return other
}

func (sh shape) schema(name record.Name, followed []attnum.Column, decoder decoderFor) *record.Schema {
	schema := &record.Schema{Name: name, Origin: sh.origin(), Unchecked: sh.Unchecked}
	schema.WholeRows = sh.WholeRows && len(sh.Keys) == 0
	for _, c := range followed {
		d := decoder(c.TypeOID, c.Modifier)
		schema.Columns = append(schema.Columns, record.Column{Name: c.Name, Type: d.Type})
		schema.Fields = append(schema.Fields, sh.Lineage.Field(c.Name))
	}
	for _, key := range sh.keyNames() {
		schema.Keys = append(schema.Keys, record.ColumnIndex(schema.Columns, key))
	}
	return schema
}

// unloggedValues says why a table's rows, once it has other columns, hold values that
// the flow has not seen, or returns "". Filled are the columns that came with a default which
// the flow is not told.
func (f *follower) unloggedValues(t *table, next columns, decoder decoderFor, filled []string) string {
	if reason := t.otherWholeRows(next); reason != "" {
		return reason
	}
	for _, c := range next.followed(t.name, f.selection.Ignores) {
		at := slices.IndexFunc(t.followed, func(old attnum.Column) bool { return old.Number == c.Number })
		now := decoder(c.TypeOID, c.Modifier).Type
		namesake := t.shape.table().Find(t.shape.number(c.Name))
		switch {
		case at >= 0 && !now.SharesColumn(t.decoders[at].Type) && !f.onlyGainsZone(t, t.decoders[at].Type, now):
			return fmt.Sprintf("the column %q changed its type from %s to %s", c.Name, t.decoders[at].Type, now)
		case f.selection.ByName(t.name) && (at >= 0 || namesake != nil) && t.shape.number(c.Name) != c.Number:
			return fmt.Sprintf("the name %q now means another column", c.Name)
		case at >= 0:
		case c.Number <= t.shape.Last || slices.Contains(filled, c.Name):
			return fmt.Sprintf("the column %q was added with values", c.Name)
		case namesake != nil && namesake.TypeOID == c.TypeOID && next.table().Find(namesake.Number) == nil:
			return fmt.Sprintf("the column %q was dropped and added again, which the log does not show", c.Name)
		}
	}
	return ""
}

// onlyGainsZone reports whether a column goes from timestamp to timestamptz, in a flow that can take that without
// a copy. Its values stay as they are unless the table is rewritten, which shows by itself.
func (f *follower) onlyGainsZone(t *table, was, now record.Type) bool {
	return was.Kind == record.Timestamp && now.Kind == record.TimestampTZ && f.selection.TakesDefaults(t.name)
}

// describeAnew hands on a table's new shape.
func (f *follower) describeAnew(t *table, sh shape, decoder decoderFor) error {
	if sh.origin() == t.schema.Origin {
		return nil
	}
	defaults, err := f.takeDefaults(t, &sh, decoder)
	if err != nil {
		return err
	}
	f.adopt(t, sh, decoder)
	return f.out.Add(record.Change{Schema: t.schema, Op: record.Describe, Row: defaults})
}

// planColumns sets or clears columnsAt.
func (f *follower) planColumns(ctx context.Context) error {
	f.columnsAt = 0
	for _, t := range f.tables {
		if t.isSighted() && t.broken == nil &&
			(t.shape.Last < t.sighting.Last || !slices.Equal(t.shape.Columns, t.sighting.Columns)) {
			m, err := f.flushLog(ctx)
			f.columnsAt = m.end
			return err
		}
	}
	return nil
}

// catchUpColumns gives the tables the columns of the last poll, which the log has reached.
func (f *follower) catchUpColumns() error {
	f.columnsAt = 0
	for _, t := range f.sortedTables() {
		if err := f.catchUp(t); err != nil {
			return err
		}
	}
	return nil
}

func (f *follower) catchUp(t *table) error {
	if !t.copied || !t.isSighted() || t.broken != nil || !t.caughtUp().hasKeyColumns() {
		return nil //nolint:nilerr // The flow stops for a broken table once the log has caught up.
	}
	return f.describeAnew(t, t.caughtUp(), t.sighting.decoder)
}
