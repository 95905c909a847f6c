package sqltarget

import (
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/internal/tabledef"
)

// Table is a definition laid out for one database.
type Table struct {
	// SQL is the table's quoted place.
	SQL string

	// View is the quoted place of its view, or empty.
	View string

	// Mark is the name of its key index.
	Mark string

	// Columns are the data columns, and then a Type 2 table's bounds.
	Columns []Column

	// Identity has the keys, and then a Type 2 table's start.
	Identity []Column

	// NullKeys says that the key columns take NULL, so that the key index is no primary key.
	NullKeys bool

	def     merge.Table
	place   record.Name
	dialect Dialect
}

// Column is a column of a Table.
type Column struct {
	record.Column
	Storage
	Quoted string

	// At is the column's place in Table.Columns.
	At int

	Identifies bool
	NotNull    bool
}

// Declaration returns the column as CREATE TABLE has it.
func (c Column) Declaration() string {
	declaration := strings.TrimSpace(c.Quoted + " " + c.SQL)
	if c.NotNull {
		declaration += " NOT NULL"
	}
	return declaration
}

// Bind returns the expression for a parameter that holds a value of the column.
func (c Column) Bind(placeholder string) string {
	if c.Cast == "" {
		return placeholder
	}
	return "CAST(" + placeholder + " AS " + c.Cast + ")"
}

// Join returns a piece of SQL for each column, with a separator between them.
func Join(columns []Column, separator string, piece func(Column) string) string {
	pieces := make([]string, len(columns))
	for i, c := range columns {
		pieces[i] = piece(c)
	}
	return strings.Join(pieces, separator)
}

// Names returns a list of the columns' quoted names.
func Names(columns []Column) string {
	return Join(columns, ", ", func(c Column) string { return c.Quoted })
}

// Qualify quotes a place.
func Qualify(n Naming, place record.Name) string {
	if place.Namespace == "" {
		return n.Quote(place.Table)
	}
	return n.Quote(place.Namespace) + "." + n.Quote(place.Table)
}

// Varies reports whether a type's values may have any length.
func Varies(t record.Type) bool {
	return t.Kind == record.String || t.Kind == record.Binary || t.Kind == record.JSON || t.Kind == record.Array
}

func newTable(d Dialect, def merge.Table, mark, view string) *Table {
	t := &Table{Mark: mark, def: def, place: d.Place(def.Name), dialect: d}
	t.SQL = Qualify(d, t.place)
	if view != "" {
		t.View = Qualify(d, t.beside(view))
	}
	columns := tabledef.AllColumns(def)
	identity := slices.Clone(def.Keys)
	if def.Sequence != nil {
		identity = append(identity, len(def.Columns))
	}
	var role Role
	for _, at := range identity {
		if Varies(columns[at].Type) {
			role.Varying++
		} else {
			role.Fixed++
		}
	}
	for at, c := range columns {
		identifies := slices.Contains(identity, at)
		role.Indexed = identifies || at >= len(def.Columns)
		t.Columns = append(t.Columns, Column{
			Column: c, Storage: d.Store(c.Type, role), Quoted: d.Quote(c.Name), At: at,
			Identifies: identifies, NotNull: identifies,
		})
	}
	for _, at := range identity {
		t.Identity = append(t.Identity, t.Columns[at])
	}
	return t
}

// beside returns a place in the table's namespace.
func (t *Table) beside(name string) record.Name {
	return record.Name{Namespace: t.place.Namespace, Table: name}
}

// Qualified returns the quoted name of something in the table's namespace.
func (t *Table) Qualified(name string) string { return Qualify(t.dialect, t.beside(name)) }

// Keys returns the columns of the key, without a version's start.
func (t *Table) Keys() []Column { return t.Identity[:len(t.def.Keys)] }

// Values returns the columns that Replace sets. SQL needs at least one.
func (t *Table) Values() []Column {
	values := slices.DeleteFunc(slices.Clone(t.Columns), func(c Column) bool { return c.Identifies })
	if len(values) == 0 {
		return t.Columns[:1]
	}
	return values
}

// EndIndex returns the name and columns of a Type 2 table's second index, and else "".
// It finds a key's open version, all open versions, and those that ended after an instant.
func (t *Table) EndIndex() (name, columns string) {
	if t.def.Sequence == nil {
		return "", ""
	}
	return strings.TrimSuffix(t.Mark, "_key") + "_end", t.end().Quoted + ", " + Names(t.Keys())
}

func (t *Table) start() Column { return t.Columns[len(t.def.Columns)] }
func (t *Table) end() Column   { return t.Columns[len(t.def.Columns)+1] }

// Current returns the query of the table's view.
func (t *Table) Current() string {
	query := "SELECT " + Names(t.Columns[:len(t.def.Columns)]) + " FROM " + t.SQL
	if t.def.Sequence != nil {
		query += " WHERE " + t.end().Quoted + " IS NULL"
	}
	return query
}

// checkPlace refuses a name that the database would cut short or not take.
func checkPlace(n Naming, place record.Name) error {
	for _, name := range []string{place.Namespace, place.Table} {
		if err := n.CheckName(name); err != nil {
			return fault.Errorf("the name %q %w", name, err).Fix("set `into` to another name")
		}
	}
	return nil
}

func checkDefinition(n Naming, def merge.Table) error {
	if err := tabledef.Check(def); err != nil {
		return err
	}
	if len(def.Keys) == 0 {
		return fault.Errorf("it has no key").Fix("name its keys in the flow's options")
	}
	const fix = "rename the column, or leave it out with except_column_list"
	seen := map[string]string{}
	for _, c := range def.Columns {
		if err := n.CheckName(c.Name); err != nil {
			return fault.Errorf("the column name %q %w", c.Name, err).Fix(fix)
		}
		folded := n.FoldColumn(c.Name)
		if other, ok := seen[folded]; ok {
			return fault.Errorf("the column names %q and %q differ only in case, which this database ignores", other, c.Name).
				Fix(fix)
		}
		seen[folded] = c.Name
	}
	return checkPlace(n, n.Place(def.Name))
}
