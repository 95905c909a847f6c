package envelope

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/format"
	"github.com/varve-cdc/varve/record"
)

// maxTables bounds what messages with ever new names can make a flow create.
const maxTables = 10_000

// table is one selected table.
type table struct {
	*format.Table
	name record.Name
	keys []string

	// chosen says that the user has chosen the keys, so no message changes them.
	chosen bool

	adopted           *shape
	adoptedInSnapshot bool
}

func (d *Decoder) selects(name record.Name) bool {
	return d.plain || d.options.Match == nil || d.options.Match(name)
}

// tableOf returns an event's table, ready for the event, or nil where it is not selected.
func (d *Decoder) tableOf(e *event) (t *table, err error) {
	t = d.tables[e.table]
	if t == nil {
		if !d.selects(e.table) {
			return nil, nil
		}
		if t, err = d.addTable(e.table); err != nil {
			return nil, err
		}
	}
	if err := t.checkDatabase(e.database); err != nil {
		return nil, fatalError{err}
	}
	if e.shape != nil && (e.shape != t.adopted || e.snapshot != t.adoptedInSnapshot) {
		if err := t.adopt(e); err != nil {
			return nil, err
		}
	}
	switch {
	case t.chosen:
	case e.keys != nil:
		t.setKeys(e.keys)
	case len(d.key.fields) > 0 && (e.op != record.Tombstone || t.keys == nil):
		if !slices.EqualFunc(d.key.fields, t.keys, func(f format.Field, name string) bool {
			return string(f.Name) == name
		}) {
			t.setKeys(fieldNames(d.key.fields))
		}
	}
	return t, nil
}

// checkDatabase refuses an event of another database's table that has the same name. In one table,
// the rows of each would overwrite those of the other.
func (t *table) checkDatabase(database format.Database) error {
	known := t.Database()
	switch {
	case database == known || database == format.Database{}:
		return nil
	case known == format.Database{}:
		t.SetDatabase(database)
		return nil
	}
	same := "schema"
	if t.name.Namespace == known.Name {
		same = "db"
	}
	apart := "name, " + same
	if database.Name != known.Name {
		apart = "db, schema"
	}
	return fault.Errorf("the table %s has events of both %s and %s, whose rows would overwrite each other",
		t.name, known, database).
		Fix("set `namespace_from: [%s]` on the source to keep them apart, and run once with --full-refresh; or, "+
			"if they are one table under a new name, set `namespace_from: [%s]`", apart, same)
}

func fieldNames(fields []format.Field) []string {
	list := make([]string, len(fields))
	for i, f := range fields {
		list[i] = string(f.Name)
	}
	return list
}

// setKeys keeps the order that the keys have, because that of a JSON object means nothing.
func (t *table) setKeys(keys []string) {
	if len(keys) != len(t.keys) || slices.ContainsFunc(keys, func(key string) bool { return !t.isKey(key) }) {
		t.keys = keys
		t.SetKeys(keys)
	}
}

func (t *table) isKey(name string) bool {
	return slices.ContainsFunc(t.keys, func(key string) bool { return format.SameName(key, name) })
}

func (d *Decoder) addTable(name record.Name) (*table, error) {
	const longestName = 255
	for _, part := range []string{name.Namespace, name.Table} {
		if strings.TrimSpace(part) == "" || len(part) > longestName || strings.ContainsRune(part, 0) {
			return nil, format.Problem("correct the message",
				"%s cannot be part of a table's name", format.Quote([]byte(part)))
		}
	}
	if len(d.tables) >= maxTables {
		return nil, fatalError{fault.Errorf("%s is past the limit of %d tables in one flow", name, maxTables).
			Fix("select fewer with from and exclude")}
	}
	inner, err := format.NewTable(name, d.options.Options)
	if err != nil {
		return nil, fatalError{err}
	}
	t := &table{Table: inner, name: name}
	if d.options.Keys != nil {
		t.keys = d.options.Keys(name)
	}
	t.chosen = t.keys != nil
	if t.chosen {
		t.SetKeys(t.keys)
	} else if d.options.Origins[name] != "" {
		schema := t.Schema()
		for _, place := range schema.Keys {
			t.keys = append(t.keys, schema.Columns[place].Name)
		}
	}
	d.tables[name] = t
	return t, nil
}

// adopt gives a table the columns of a message's schema, and widens those that it has.
func (t *table) adopt(e *event) error {
	s := e.shape
	nulls := make([]format.Field, len(s.fields))
	for i, f := range s.fields {
		nulls[i] = format.Field{Name: []byte(f.name), Datum: format.Typed(&f.column, nil)}
	}
	t.Sample(nulls)
	if e.snapshot {
		t.TakeFinerScales(nulls)
	}
	_, err := t.Row(nulls)
	if err == nil {
		t.adopted = s
		t.adoptedInSnapshot = e.snapshot
	}
	return err
}

// declared returns the type that the user gave a field's column, or nil.
func declared(options format.Options, field string) *record.Type {
	for _, columns := range [][]format.Column{options.Columns, options.Types} {
		for i := range columns {
			if format.SameName(columns[i].Name, field) {
				return &columns[i].Type
			}
		}
	}
	return nil
}

// fill gives a change its rows.
func (d *Decoder) fill(change *record.Change, t *table, e *event, stream *Stream) error {
	unavailable, err := d.readRow(t, e, stream)
	if err != nil {
		return err
	}
	if change.Row, err = t.Row(d.row); err != nil {
		return err
	}
	if e.op != record.Insert && e.op != record.Update {
		return nil
	}
	change.Unchanged = t.Places(unavailable)
	if change.Unchanged != nil && !d.plain { // A plain record stays an insert, for the flow's conditions to judge.
		change.Op = record.Update
	}
	if isObject(e.old) {
		change.Old, err = d.oldKey(t, e, stream)
	}
	return err
}

// readRow leaves an event's fields in d.row, as a table takes them. It returns the names
// of those that the database left out, which are null.
func (d *Decoder) readRow(t *table, e *event, stream *Stream) (unavailable []string, err error) {
	d.row = d.row[:0]
	switch {
	case d.plain && e.op != record.Tombstone:
		d.row = append(d.row, d.top...)
	case isObject(e.row):
		if d.row, err = format.Object(d.row, e.row.Raw); err != nil {
			return nil, err
		}
	case len(d.key.fields) == 0 && d.key.scalar.IsNull() && e.op == record.Delete:
		return nil, format.Problem("give the table a replica identity that holds its key (ALTER TABLE … REPLICA "+
			"IDENTITY DEFAULT or FULL), or keep the messages' keys",
			"the delete in %s has neither a before image nor a message key, so it does not say which row is gone", t.name)
	case len(d.key.fields) == 0 && (d.key.scalar.IsNull() || len(t.keys) != 1):
		return nil, format.Problem("write keys as objects of the key columns, "+
			"or set `keys` to the one column whose value they are",
			"the message has no row, and its key does not name one")
	}
	if !e.snapshot {
		unavailable = d.placeholder.Take(d.row)
	}
	if err := d.interpret(d.row, e.shape, stream); err != nil {
		return nil, err
	}
	return unavailable, d.addKey(t, stream)
}

// addKey takes from the message's key those key columns that the row lacks.
func (d *Decoder) addKey(t *table, stream *Stream) error {
	for _, name := range t.keys {
		if find(d.row, name) >= 0 {
			continue
		}
		field := []format.Field{{Name: []byte(name), Datum: d.key.scalar}}
		s := d.key.shape
		if i := find(d.key.fields, name); i >= 0 {
			field[0] = d.key.fields[i]
		} else if d.key.scalar.IsNull() || len(t.keys) > 1 {
			continue
		} else if s != nil {
			s = &shape{fields: []shapeField{{name: name, shape: s}}}
		}
		if s != nil && t.Place(name) < 0 {
			if own := s.field(field[0].Name, 0); own != nil {
				t.Sample([]format.Field{{Name: field[0].Name, Datum: format.Typed(&own.column, nil)}})
			}
		}
		if err := d.interpret(field, s, stream); err != nil {
			return err
		}
		d.row = append(d.row, field...)
	}
	return nil
}

// find returns the place of a column's field, or -1.
func find(fields []format.Field, column string) int {
	if i := slices.IndexFunc(fields, func(f format.Field) bool { return string(f.Name) == column }); i >= 0 {
		return i
	}
	return slices.IndexFunc(fields, func(f format.Field) bool { return format.SameName(string(f.Name), column) })
}

// oldKey returns the key that an updated row had, or nil where it is the same. Canal and
// Maxwell give only the columns that changed, and PostgreSQL may give nulls for the rest.
func (d *Decoder) oldKey(t *table, e *event, stream *Stream) (old record.Row, err error) {
	if d.inner, err = format.Object(d.inner[:0], e.old.Raw); err != nil {
		return nil, err
	}
	changed := false
	d.part = d.part[:0]
	for _, name := range t.keys {
		now := find(d.row, name)
		if now < 0 {
			return nil, nil
		}
		key := d.row[now]
		if was := slices.IndexFunc(d.inner, func(f format.Field) bool {
			return bytes.Equal(f.Name, key.Name)
		}); was >= 0 && !d.inner[was].IsNull() {
			if err := d.interpret(d.inner[was:was+1], e.shape, stream); err != nil {
				return nil, err
			}
			changed = changed || !bytes.Equal(d.inner[was].Raw, key.Raw)
			key = d.inner[was]
		}
		d.part = append(d.part, key)
	}
	if !changed {
		return nil, nil
	}
	return t.Row(d.part)
}

// interpret replaces the values that mean something other than they say, such as a
// decimal in base64, with what they mean.
func (d *Decoder) interpret(fields []format.Field, s *shape, stream *Stream) (err error) {
	if s == nil && d.debezium == nil {
		return nil
	}
	for i := range fields {
		f := &fields[i]
		if s == nil {
			f.Datum, err = d.debezium.guess(*f, stream)
		} else if own := s.field(f.Name, i); own != nil {
			f.Datum, err = own.read(f.Datum)
		}
		if err != nil {
			return fmt.Errorf("column %q: %w", f.Name, err)
		}
	}
	return nil
}

// Declared returns the tables that the options describe in full, before any message.
func (d *Decoder) Declared() []*record.Schema {
	if !d.plain || d.options.Columns == nil {
		return nil
	}
	t, err := d.tableOf(&event{table: d.options.Table})
	if err != nil || !t.chosen {
		return nil
	}
	return []*record.Schema{t.Schema()}
}
