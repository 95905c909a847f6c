package stage

import (
	"slices"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// Policy says what becomes of a column that a table gains.
type Policy uint8

// These are the values of on_new_column.
const (
	Include Policy = iota
	Ignore
	Fail
)

// decidesOn reports whether the options say what is to become of a column, or need not.
func (o Options) decidesOn(name string, field record.Field) bool {
	return o.OnNewColumn == Include || o.Stored.Only != nil || !o.Stored.PicksField(name, field) ||
		o.Masks.of(name) != "" || o.Masks.of(field.Name) != ""
}

// screenColumns applies OnNewColumn to those that the table so far, which may be nil, does not have.
func (d *definition) screenColumns(stored *targetSchema) error {
	for i, column := range d.source.Columns {
		field := d.source.Field(i)
		if stored == nil || slices.Contains(stored.fields, field) || slices.Contains(d.keys, i) || !d.stores(i) ||
			d.decidesOn(column.Name, field) || !d.storedBefore.PicksField(column.Name, field) {
			continue
		}
		if d.OnNewColumn == Fail {
			return fault.Errorf("%s has the new column %q, and on_new_column is fail; none of its values is stored",
				d.source.Name, column.Name).
				Fix("put it on except_column_list or under mask; or, to store it as it is, " +
					"run once with on_new_column: include")
		}
		d.ignored = append(d.ignored, column.Name)
	}
	return nil
}

// Screen works out which columns a stage will keep out, for whoever must not store them on their way to it.
type Screen struct {
	route  Router
	tables map[record.Name]*screened
}

type screened struct {
	schema targetSchema

	// picked are the columns that were picked at the table's last copy.
	picked Columns
}

// NewScreen returns the screen of a flow that has committed some tables.
func NewScreen(committed []Committed, route Router) *Screen {
	s := &Screen{route: route, tables: map[record.Name]*screened{}}
	for _, c := range committed {
		s.tables[c.Source] = &screened{*storedSchema(c.Snapshot.Stored().Table, c.meta), c.meta.Stored}
	}
	return s
}

// Unstored is given each schema of a table in turn. It returns the places of the columns that
// are not stored, or the error with which OnNewColumn stops the flow.
func (s *Screen) Unstored(schema *record.Schema) (places []int, _ error) {
	options, _ := s.route(schema.Name)
	d := definition{Options: options, source: schema, keys: schema.Keys}
	var stored *targetSchema
	if known := s.tables[schema.Name]; known != nil {
		stored = &known.schema
		d.storedBefore = known.picked
	} else {
		s.tables[schema.Name] = &screened{}
	}
	if options.Feed != nil && d.resolveFeed(stored) != nil {
		return nil, nil //nolint:nilerr // the stage reports it, and may need any column for that
	}
	if err := d.screenColumns(stored); err != nil {
		return nil, err
	}
	next := &s.tables[schema.Name].schema
	for i, column := range schema.Columns {
		if d.stores(i) {
			next.admit(column, schema.Field(i))
		} else {
			places = append(places, i)
		}
	}
	return places, nil
}

// ignored returns the columns that OnNewColumn keeps out of the table.
func (t *table) ignored() []string {
	if t.latest != nil {
		return t.latest.ignored
	}
	return t.meta.Ignored
}

// admitsIgnored reports whether the options now store a column that OnNewColumn has kept out.
func (n tableMeta) admitsIgnored(options Options) bool {
	return slices.ContainsFunc(n.Ignored, func(name string) bool {
		return options.Stored.Picks(name) && options.decidesOn(name, record.Field{Name: name})
	})
}
