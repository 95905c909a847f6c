package format

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/varve-cdc/varve/internal/spare"
	"github.com/varve-cdc/varve/record"
)

// Table is one table of a feed: its columns so far, and the means to make its rows.
// Columns keep their places. One may take another type, so a row goes with the schema that follows it.
type Table struct {
	name    record.Name
	options Options

	// columns are those that have a type, in the schema's order.
	columns []*column

	// all also has the columns that wait for a type. It is in order of appearance.
	all []*column

	keys     []string
	database Database

	// schema is nil after a change of the columns.
	schema *record.Schema

	names

	// sampled says that evidence has come since the types were last chosen.
	sampled bool

	continental bool

	// widened has the columns that the record under way has widened.
	widened []widening

	row   record.Row
	arena Arena
}

type column struct {
	converter
	evidence

	// place is the column's place in the schema, or -1.
	place int

	// ignored says that the column is not among the declared ones.
	ignored bool

	// valueless says that the column was needed before it had a value. It is a string until one gives it a type.
	valueless bool

	// The type that a schema last gave it, and the one that it had before it followed such a schema.
	announced, former record.Type

	// record is the last record that had this column, and field is its place there.
	record int
	field  int
}

// NewTable returns a table as its Origin in the options left it.
func NewTable(name record.Name, options Options) (*Table, error) {
	t := &Table{name: name, options: options, names: names{spelled: map[string]*column{}, folded: map[string]*column{}}}
	for _, declared := range options.Columns {
		t.admit(t.add(declared))
	}
	if err := t.restore(options.Origins[name]); err != nil {
		return nil, err
	}
	t.sampled = len(options.Types) > 0
	return t, nil
}

func (t *Table) add(definition Column) *column {
	c := &column{
		converter: converter{Column: definition, Spelling: t.options.Spelling, continental: t.continental}, place: -1,
	}
	t.all = append(t.all, c)
	t.spelled[c.Name] = c
	if key := fold(c.Name); t.folded[key] == nil {
		t.folded[key] = c
	}
	return c
}

func (t *Table) admit(c *column) {
	c.place = len(t.columns)
	t.columns = append(t.columns, c)
	t.schema = nil
}

// ExpectDecimalCommas says that cells come from where 1,5 is a number, and 1.234 is in doubt.
func (t *Table) ExpectDecimalCommas() {
	t.continental = true
	for _, c := range t.all {
		c.continental = true
	}
}

// SetKeys names the key columns. The schema has keys once it has all of them.
func (t *Table) SetKeys(names []string) {
	if !slices.Equal(names, t.keys) {
		t.keys = slices.Clone(names)
		t.schema = nil
	}
}

// Schema returns the table as it is now, with all that the sample showed. It returns
// the same pointer until something changes.
func (t *Table) Schema() *record.Schema {
	t.settle()
	if t.schema != nil {
		return t.schema
	}
	t.schema = &record.Schema{Name: t.name, Origin: t.origin()}
	for _, c := range t.columns {
		t.schema.Columns = append(t.schema.Columns, record.Column{Name: c.Name, Type: c.Type})
		if c.valueless {
			t.schema.Valueless = append(t.schema.Valueless, c.Name)
		}
	}
	for _, name := range t.keys {
		if c := t.find(name); c != nil && c.place >= 0 {
			t.schema.Keys = append(t.schema.Keys, c.place)
		}
	}
	if len(t.schema.Keys) < len(t.keys) {
		t.schema.Keys = nil
	}
	return t.schema
}

// Place returns where in the schema a field's column is, or -1.
func (t *Table) Place(field string) int {
	if c := t.find(field); c != nil {
		return c.place
	}
	return -1
}

// TypeAt returns the type of the column at a place of the schema.
func (t *Table) TypeAt(place int) record.Type { return t.columns[place].Type }

// Places returns in order the places of those fields that have columns.
func (t *Table) Places(fields []string) (places []int) {
	for _, field := range fields {
		if place := t.Place(field); place >= 0 {
			places = append(places, place)
		}
	}
	slices.Sort(places)
	return places
}

// Sample notes the fields of a record that is yet to be read.
func (t *Table) Sample(fields []Field) {
	if t.match(fields) != nil {
		return
	}
	t.sampled = true
	for i, c := range t.matched[:len(fields)] {
		// A column that has a type can still learn how its dates and numbers are spelled.
		switch kind := c.Type.Kind; {
		case c.ignored:
		case kind == 0 || c.valueless || fields[i].Kind >= String && (isNumeric(kind) || isInstant(kind)):
			c.add(fields[i].Datum, t.options.Spelling)
		}
	}
}

// Row makes a row of a record's fields, and adds the columns that it lacks. Ask for
// the schema afterwards. The error is the record's Problem.
func (t *Table) Row(fields []Field) (record.Row, error) {
	t.settle()
	if err := t.match(fields); err != nil {
		return nil, err
	}
	return t.matchedRow(fields)
}

// matchedRow is Row for fields that have the names of the last ones.
func (t *Table) matchedRow(fields []Field) (record.Row, error) {
	if err := t.convert(fields); err != nil {
		// The record is refused before it can shape the table.
		return nil, err
	}
	for i, c := range t.matched[:len(fields)] {
		isNew := c.place < 0 && !c.ignored
		if fields[i].Kind != Null && (isNew || c.valueless) || isNew && c.evidence == (evidence{}) && t.wanted(c) {
			c.add(fields[i].Datum, t.options.Spelling)
			t.sampled = true
		}
	}
	if t.sampled {
		t.settle()
		if err := t.convert(fields); err != nil {
			return nil, err
		}
	}
	var row record.Row
	row, t.row = spare.Own(t.row, t.arena.Copy)
	return row, nil
}

func (t *Table) convert(fields []Field) error {
	row := t.row[:0]
	for _, c := range t.columns {
		if c.record != t.record {
			row = row.Append(nil)
			continue
		}
		var ok bool
		if row, ok = c.appendQuickly(row, &fields[c.field].Datum); ok {
			continue
		}
		d := fields[c.field].Datum
		if d.Kind == Encoded && c.inferred && widens(c.Type, *d.Type) {
			c.Type = *d.Type
			t.schema = nil
		}
		if d.Kind == Encoded {
			c.announced = *d.Type
		}
		longer, err := c.append(row, d)
		if err != nil && (t.retype(c) || t.widen(c, d, err)) {
			longer, err = c.append(row, d)
		}
		if err != nil {
			t.undoWidened()
			return fmt.Errorf("column %q: %w", c.Name, c.explain(d, err))
		}
		row = longer
	}
	t.keepWidened()
	t.row = row
	return nil
}

// retype follows a message whose own schema gives a column another type, and a value that
// the old one cannot hold. Where the old type comes back, as from another partition, the
// column becomes a string, which holds both.
func (t *Table) retype(c *column) bool {
	next := c.announced
	if next.Kind == 0 || !c.inferred || next.SharesColumn(c.Type) || lists(t.keys, c.Name) ||
		lists(t.options.Sequences, c.Name) {
		return false
	}
	if next.Kind.CountsNanos() && isInstant(c.Type.Kind) {
		return false // The writer's type is most likely what it was, and only this value is finer.
	}
	if c.former.Kind != 0 && next.SharesColumn(c.former) {
		next = record.Type{Kind: record.String}
	}
	c.former = c.Type
	c.Type = next
	t.schema = nil
	return true
}

// TakeFinerScales gives columns the further decimal places that the types of some fields have, without waiting for a
// value that needs them. That is for a copy of the table, whose rows would otherwise stay in a column that is retired later.
func (t *Table) TakeFinerScales(fields []Field) {
	for _, f := range fields {
		c := t.find(string(f.Name))
		if c == nil || f.Type == nil {
			continue
		}
		isExact := c.Type.Kind == record.Decimal || c.Type.Kind == record.Int || c.Type.Kind == record.BigInt
		if isExact && f.Type.Kind == record.Decimal && f.Type.Scale > c.Type.Scale {
			c.announced = *f.Type
			t.retype(c)
		}
	}
}

// widens reports whether to is a wider form of from, which is no array.
func widens(from, to record.Type) bool { return from.Kind != record.Array && from.WidensTo(to) }

// wanted reports whether a column should exist before it has had a value.
func (t *Table) wanted(c *column) bool {
	return c.Type.Kind != 0 || lists(t.options.Needed, c.Name)
}

// settle gives types to the columns that the evidence speaks of, and spellings to all.
func (t *Table) settle() {
	if !t.sampled {
		return
	}
	t.sampled = false
	for _, fixed := range t.options.Types {
		if t.find(fixed.Name) == nil && len(t.all) > 0 {
			t.add(fixed)
		}
	}
	// Columns that show their own spelling come first, and speak for those that do not.
	var shown evidence
	for _, c := range t.all {
		switch kind := cmp.Or(c.Type.Kind, t.typeOf(c, c.mark()).Kind); {
		case isNumeric(kind) && c.cells:
			shown.point.refuted, shown.comma.refuted = shown.point.refuted ||
				c.point.refuted, shown.comma.refuted || c.comma.refuted
		case isInstant(kind):
			shown.dayFirst = shown.dayFirst || c.dayFirst
			shown.monthFirst = shown.monthFirst || c.monthFirst
		}
	}
	for _, c := range t.all {
		c.DateOrder = cmp.Or(t.options.DateOrder, c.order(), shown.order())
		if c.ambiguous && c.cells {
			c.DecimalMark = cmp.Or(t.options.DecimalMark, c.mark(), shown.mark())
		}
		hasValue := c.values()+c.blanks > 0 || c.typed != nil
		if c.valueless && hasValue {
			c.Type = t.typeOf(c, cmp.Or(c.DecimalMark, c.mark()))
			c.valueless = false
			t.schema = nil
		}
		if c.place >= 0 || c.ignored || !hasValue && !t.wanted(c) {
			continue
		}
		if c.Type.Kind == 0 {
			c.Type = t.typeOf(c, cmp.Or(c.DecimalMark, c.mark()))
			c.inferred = true
			c.valueless = !hasValue && !lists(t.keys, c.Name) && !lists(t.options.Keys, c.Name)
		}
		t.admit(c)
	}
}

// DateOrder returns the order of day and month that the sampled columns of dates show, or nothing,
// and whether any of their dates depends on it.
func (t *Table) DateOrder() (order string, matters bool) {
	var shown evidence
	for _, c := range t.all {
		if c.instants == c.values() {
			shown.dayFirst = shown.dayFirst || c.dayFirst
			shown.monthFirst = shown.monthFirst || c.monthFirst
			matters = matters || c.swaps
		}
	}
	return shown.order(), matters
}

func (t *Table) typeOf(c *column, mark byte) record.Type {
	if lists(t.options.Sequences, c.Name) {
		return c.chooseSequence(mark)
	}
	if c.mayBeLists() && !t.continental && t.options.DecimalMark == 0 {
		return record.Type{Kind: record.String}
	}
	return c.choose(mark, t.continental || t.options.DecimalMark == ',')
}

func isNumeric(k record.Kind) bool { return record.Int <= k && k <= record.Decimal }

func isInstant(k record.Kind) bool {
	return k == record.Date || k == record.Timestamp || k == record.TimestampTZ || k.CountsNanos()
}
