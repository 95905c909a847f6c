package mysql

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/mysql/internal/column"
	"github.com/varve-cdc/varve/capture/mysql/internal/wire"
	"github.com/varve-cdc/varve/record"
)

// shadowName matches the working tables of gh-ost and pt-online-schema-change.
var shadowName = regexp.MustCompile(`^_.+_(gho|ghc|ghk|del|new|old)$`)

// definition is a table as the catalog has it now.
type definition struct {
	name        record.Name
	rows, bytes int // estimates
	columns     []column.Column
	charsets    map[string]string // by column
	collations  map[string]string // likewise
	types       map[string]string // likewise, as the server spells them
	primary     []string
	unique      [][]string // the indexes that could be a key, the primary key first
	keys        []string
	chosenKeys  bool // the user named them
	unchecked   bool // no index has them, and there may be none
	wholeRows   bool // it is followed as a multiset
	stops       bool // the flow, for want of a key

	isPartitioned bool

	// flaw, unless empty, says why the table cannot be followed.
	flaw, fix string
	passes    bool // That flaw goes with a grant or a lock, and no change of the table.

	locked   bool // by another session, so that it could not be inspected
	noEngine bool // as while it is being created or altered
}

func (d *definition) refuse(flaw, fix string) {
	if d.flaw == "" {
		d.flaw = flaw
		d.fix = fix
	}
}

// postpone is refuse for a flaw that passes.
func (d *definition) postpone(flaw, fix string) {
	d.passes = d.passes || d.flaw == ""
	d.refuse(flaw, fix)
}

// matches applies a selection, whose wildcards leave out the server's own tables.
func matches(selection capture.Selection, name record.Name) bool {
	system := slices.Contains([]string{"mysql", "sys", "information_schema", "performance_schema"}, name.Namespace)
	return selection.Match(name) && (!system || slices.Contains(selection.Named, name))
}

// isShadow reports whether a table is taken for a working table of a migration, and so is left out.
func isShadow(selection capture.Selection, name record.Name) bool {
	return shadowName.MatchString(name.Table) && !slices.Contains(selection.Named, name)
}

func selects(selection capture.Selection, name record.Name) bool {
	return matches(selection, name) && !isShadow(selection, name)
}

// survey describes the selected tables, in order of name.
func (s *server) survey(ctx context.Context, selection capture.Selection) ([]*definition, error) {
	databases, err := s.control.Query(ctx,
		"SELECT DISTINCT CAST(TABLE_SCHEMA AS BINARY), CAST(TABLE_NAME AS BINARY) FROM information_schema.TABLES")
	if err != nil {
		return nil, fmt.Errorf("list the tables: %w", err)
	}
	var all []*definition
	seen := map[string]bool{}
	for _, row := range databases {
		if seen[row[0]] || !matches(selection, record.Name{Namespace: row[0], Table: row[1]}) {
			continue
		}
		seen[row[0]] = true
		found, err := s.surveyDatabase(ctx, selection, row[0])
		if err != nil {
			return nil, fmt.Errorf("read the catalog of database %s: %w", row[0], err)
		}
		all = append(all, found...)
	}
	slices.SortFunc(all, func(a, b *definition) int { return compareNames(a.name, b.name) })
	return all, nil
}

func compareNames(a, b record.Name) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Table, b.Table))
}

func (s *server) surveyDatabase(
	ctx context.Context, selection capture.Selection, database string,
) ([]*definition, error) {
	var found []*definition
	byName := map[record.Name]*definition{}
	each := func(fields, view, order string, visit func(name record.Name, row []string)) error {
		rows, err := s.control.Query(ctx,
			fmt.Sprintf("SELECT TABLE_SCHEMA, TABLE_NAME, %s FROM information_schema.%s WHERE TABLE_SCHEMA = %s ORDER BY %s",
				fields, view, wire.Literal(database), order))
		for _, row := range rows {
			name := record.Name{Namespace: row[0], Table: row[1]}
			if row[0] == database && (view == "TABLES" || byName[name] != nil) {
				visit(name, row[2:])
			}
		}
		return err
	}
	err := each("TABLE_TYPE, ENGINE, TABLE_ROWS, DATA_LENGTH, CREATE_OPTIONS",
		"TABLES", "TABLE_NAME", func(name record.Name, row []string) {
			holdsRows := row[0] == "BASE TABLE" || row[0] == "SYSTEM VERSIONED"
			if matches(selection, name) && (holdsRows || slices.Contains(selection.Named, name)) {
				byName[name] = newDefinition(name, row)
				found = append(found, byName[name])
			}
		})
	if err != nil {
		return nil, err
	}
	err = each("COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, NUMERIC_PRECISION, NUMERIC_SCALE, CHARACTER_SET_NAME, "+
		"COLLATION_NAME",
		"COLUMNS", "ORDINAL_POSITION",
		func(name record.Name, row []string) { byName[name].addColumn(row) })
	if err != nil {
		return nil, err
	}
	indexes := map[record.Name][][]string{}
	err = each("INDEX_NAME, COLUMN_NAME, NULLABLE, NON_UNIQUE",
		"STATISTICS", "INDEX_NAME <> 'PRIMARY', INDEX_NAME, SEQ_IN_INDEX",
		func(name record.Name, row []string) { indexes[name] = append(indexes[name], row) })
	for _, d := range found {
		if isShadow(selection, d.name) {
			d.refuse("has a name like those of the working tables of gh-ost and pt-online-schema-change",
				"none, if it is one; otherwise name it in the flow's `from`, beside any wildcard")
		}
		d.addIndexes(indexes[d.name])
		d.chooseKeys(selection)
	}
	return found, err
}

func newDefinition(name record.Name, row []string) *definition {
	d := &definition{name: name, rows: number(row[2]), bytes: number(row[3]), charsets: map[string]string{}}
	d.isPartitioned = strings.Contains(row[4], "partitioned")
	d.collations = map[string]string{}
	d.types = map[string]string{}
	switch kind, engine := row[0], row[1]; {
	case kind == "SYSTEM VERSIONED":
		d.refuse("is system-versioned, so its log holds MariaDB's own history among its rows", "exclude it")
	case kind != "BASE TABLE":
		d.refuse("is a "+strings.ToLower(kind)+", whose rows are not in the log", "select tables only")
	case engine != "InnoDB":
		d.noEngine = engine == ""
		d.refuse("uses the "+engine+" engine, of which no consistent copy can be made",
			"ALTER TABLE "+qualified(name)+" ENGINE = InnoDB;")
	}
	return d
}

func (d *definition) addColumn(row []string) {
	name := row[0]
	dataType := row[1]
	fullType := row[2]
	d.types[name] = fullType
	d.collations[name] = row[6]
	c, known := columnOf(dataType, number(row[3]), number(row[4]))
	c.Name = name
	c.Unsigned = strings.Contains(fullType, "unsigned")
	if c.Class == column.Enum || c.Class == column.Set {
		fullType = dataType // the rest is the user's labels
	}
	switch {
	case strings.Contains(fullType, "mariadb-5.3"):
		d.refuse(fmt.Sprintf("stores column %q in the temporal format of MariaDB 5.3", name),
			"ALTER TABLE "+qualified(d.name)+" FORCE;")
	case !known || strings.Contains(fullType, "COMPRESSED"):
		d.refuse(fmt.Sprintf("has column %q of type %s, which Varve cannot read", name, fullType),
			"change the column's type, or exclude the table")
	}
	d.columns = append(d.columns, c)
	d.charsets[name] = cmp.Or(row[5], "binary")
}

func (d *definition) leaveOut(ignored func(column string) bool) {
	d.columns = slices.DeleteFunc(d.columns, func(c column.Column) bool { return ignored(c.Name) })
}

func columnOf(dataType string, precision, scale int) (column.Column, bool) {
	var c column.Column
	switch dataType {
	case "tinyint", "smallint", "mediumint", "int", "bigint":
		c.Class = column.Integer
		c.Size = map[string]int{"tinyint": 1, "smallint": 2, "mediumint": 3, "int": 4, "bigint": 8}[dataType]
	case "year":
		c.Class = column.Year
	case "bit":
		c.Class = column.Bit
		c.Size = precision
	case "float":
		c.Class = column.Float
	case "double":
		c.Class = column.Double
	case "decimal":
		c.Class = column.Decimal
		c.Size = precision
		c.Scale = scale
	case "date":
		c.Class = column.Date
	case "time":
		c.Class = column.Time
	case "datetime":
		c.Class = column.DateTime
	case "timestamp":
		c.Class = column.Timestamp
	case "char", "varchar", "tinytext", "text", "mediumtext", "longtext":
		c.Class = column.Text
	case "binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob", "vector", "geometry", "point",
		"linestring", "polygon",
		"multipoint", "multilinestring", "multipolygon", "geometrycollection", "geomcollection":
		c.Class = column.Binary
	case "json":
		c.Class = column.JSON
	case "enum":
		c.Class = column.Enum
	case "set":
		c.Class = column.Set
	case "uuid":
		c.Class = column.UUID
		c.Width = 16
	case "inet6":
		c.Class = column.Inet
		c.Width = 16
	case "inet4":
		c.Class = column.Inet
		c.Width = 4
	}
	return c, c.Class != 0
}

// addIndexes takes rows of index, column, whether it may be NULL, and whether the index allows repeats.
func (d *definition) addIndexes(rows [][]string) {
	for len(rows) > 0 {
		index, usable := rows[0][0], true
		var names []string
		for ; len(rows) > 0 && rows[0][0] == index; rows = rows[1:] {
			names = append(names, rows[0][1])
			usable = usable && d.columnIndex(rows[0][1]) >= 0 && rows[0][2] != "YES" && rows[0][3] == "0"
		}
		if usable {
			d.unique = append(d.unique, names)
		}
		if usable && index == "PRIMARY" {
			d.primary = names
		}
	}
}

func (d *definition) columnIndex(name string) int {
	return slices.IndexFunc(d.columns, func(c column.Column) bool { return c.Name == name })
}

func (d *definition) chooseKeys(selection capture.Selection) {
	d.keys = selection.Keys(d.name)
	d.chosenKeys = len(d.keys) > 0
	for _, key := range d.keys {
		if d.columnIndex(key) < 0 {
			d.refuse(fmt.Sprintf("has no column %q, which its keys name", key),
				"correct the table's keys in the pipeline file")
		}
	}
	switch policy := selection.Keyless(d.name); {
	case policy == capture.AlwaysCount, policy == capture.Count && len(d.unique) == 0 && !d.chosenKeys:
		d.unchecked = true
		d.wholeRows = true
		d.primary = nil
		d.unique = nil
	case len(d.unique) == 0 && (d.chosenKeys || policy == capture.Append):
		d.unchecked = true
	case d.chosenKeys && !d.isUnique(d.keys):
		d.refuse("has no unique index on NOT NULL columns that matches keys: ["+strings.Join(d.keys, ", ")+"]",
			"create one, or correct `keys`")
	case d.chosenKeys:
	case len(d.unique) > 0:
		d.keys = d.unique[0]
	default:
		d.stops = d.flaw == "" && policy == capture.Fail
		d.refuse("has no primary key, and no unique index whose columns are all NOT NULL",
			"ALTER TABLE "+qualified(d.name)+
				" ADD PRIMARY KEY (...); or give it `keys`, or on_keyless: append, under `tables`")
	}
}

// isUnique reports whether an index keeps two rows from having the same values in these columns.
func (d *definition) isUnique(columns []string) bool {
	return slices.ContainsFunc(d.unique, func(index []string) bool { return txlog.ContainsAll(columns, index) })
}

// origin returns the note that a flow would begin the table with.
func (d *definition) origin() origin {
	return origin{
		Columns: noteColumns(d.columns), Keys: d.keys, Primary: !d.chosenKeys && d.primary != nil, Unchecked: d.unchecked,
		WholeRows: d.wholeRows,
	}
}
