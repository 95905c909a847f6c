package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/internal/sqltarget"
	"github.com/varve-cdc/varve/targets/internal/tabledef"
)

// Place puts the namespace into the name, since a file has none.
func (*dialect) Place(name record.Name) record.Name {
	if tabledef.IsDefault(name.Namespace) {
		return record.Name{Table: name.Table}
	}
	return record.Name{Table: name.Namespace + "_" + name.Table}
}

func (d *dialect) FoldTable(name string) string { return d.FoldColumn(name) }

func (*dialect) FoldColumn(name string) string {
	return strings.Map(func(r rune) rune {
		if r >= 'A' && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, name)
}

// Quote uses backticks. SQLite takes a name in double quotes for a string if no column has it.
func (*dialect) Quote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

func (*dialect) Param(int) string { return "?" }

func (*dialect) CheckName(name string) error {
	if strings.Contains(name, "\x00") {
		return errors.New("has a NUL character")
	}
	return nil
}

func (*dialect) Describe(ctx context.Context, conn *sql.Conn, place record.Name) (sqltarget.Object, error) {
	return sqltarget.ReadObject(ctx, conn, `
		SELECT type, name FROM sqlite_schema WHERE name = ?1 COLLATE NOCASE AND type <> 'trigger'
		UNION ALL SELECT 'mark', name FROM sqlite_schema WHERE tbl_name = ?1 COLLATE NOCASE AND type = 'index'
		UNION ALL SELECT 'column', name
			FROM pragma_table_info((SELECT name FROM sqlite_schema WHERE name = ?1 COLLATE NOCASE AND type = 'table'))`,
		place.Table)
}

func (*dialect) CreateNamespace(context.Context, *sql.Conn, string) error { return nil }

func (*dialect) CreateTable(t *sqltarget.Table) (before, after []string) {
	before = []string{"CREATE TABLE " + t.SQL + " (" +
		sqltarget.Join(t.Columns, ", ", sqltarget.Column.Declaration) + ")"}
	after = []string{"CREATE UNIQUE INDEX " + t.Mark + " ON " + t.SQL + " (" + sqltarget.Names(t.Identity) + ")"}
	if name, columns := t.EndIndex(); name != "" {
		after = append(after, "CREATE INDEX "+name+" ON "+t.SQL+" ("+columns+")")
	}
	return before, after
}

func (*dialect) CreateView(t *sqltarget.Table) string {
	return "DROP VIEW IF EXISTS " + t.View + "; CREATE VIEW " + t.View + " AS " + t.Current()
}

// Alter is given no widened column, since a type and its wider form are stored alike.
func (d *dialect) Alter(ctx context.Context, conn *sql.Conn, t *sqltarget.Table, a sqltarget.Alteration) error {
	var statements []string
	for _, rename := range a.Renames(t) {
		statements = append(statements, "ALTER TABLE "+t.SQL+" "+rename)
	}
	for _, c := range a.Added {
		statements = append(statements, "ALTER TABLE "+t.SQL+" ADD COLUMN "+c.Declaration())
	}
	if t.View != "" {
		statements = append(statements, d.CreateView(t))
	}
	return sqltarget.Exec(ctx, conn, statements...)
}

// AllowNullKeys leaves the key index as it is, since it is no primary key.
func (*dialect) AllowNullKeys(ctx context.Context, conn *sql.Conn, t *sqltarget.Table) error {
	var statements []string
	for _, c := range t.Keys() {
		statements = append(statements, "ALTER TABLE "+t.SQL+" ALTER COLUMN "+c.Quoted+" DROP NOT NULL")
	}
	return sqltarget.Exec(ctx, conn, statements...)
}

// Rebuild makes the table anew, since SQLite cannot change a column's type.
func (d *dialect) Rebuild(
	ctx context.Context, conn *sql.Conn, _, t *sqltarget.Table, a sqltarget.Alteration,
) ([]string, error) {
	a.Added = nil
	if err := d.Alter(ctx, conn, t, a); err != nil { // Its renames reach the indexes and triggers that others have added.
		return nil, err
	}
	endIndex, _ := t.EndIndex()
	theirs, err := sqltarget.Texts(ctx, conn, `
		SELECT sql FROM sqlite_schema WHERE type IN ('index', 'trigger') AND sql IS NOT NULL AND name NOT IN (?1, ?2)
			AND tbl_name = (SELECT tbl_name FROM sqlite_schema WHERE name = ?1)`, t.Mark, endIndex)
	if err != nil {
		return nil, err
	}
	create, indexes := d.CreateTable(t)
	return append(indexes, theirs...), sqltarget.Exec(ctx, conn, append([]string{"DROP TABLE " + t.SQL}, create...)...)
}

func (d *dialect) Rename(from, to record.Name) string {
	return "ALTER TABLE " + d.Quote(from.Table) + " RENAME TO " + d.Quote(to.Table)
}

func (*dialect) Store(t record.Type, _ sqltarget.Role) sqltarget.Storage {
	s := sqltarget.Plain(t, "TEXT")
	switch t.Kind {
	case record.Boolean, record.Int, record.BigInt:
		s.SQL = "INTEGER"
	case record.Binary:
		s.SQL = "BLOB"
	case record.Decimal:
		s.Comparison = sqltarget.Equatable
	case record.Float, record.Double:
		s.SQL = "" // A REAL column drops the sign of -0.
		s.Encode = func(v record.Value) (any, error) {
			if math.IsNaN(v.Float()) {
				return "NaN", nil // As a number it would become NULL; as text it sorts last, as in Varve.
			}
			return v.Float(), nil
		}
	case record.Date, record.Timestamp, record.TimestampTZ:
		return s.Refusing(func(v record.Value) error {
			// Its text would be out of order.
			if year, finite := sqltarget.Year(t, v); finite && (year < 0 || year > 9999) {
				return fmt.Errorf("SQLite cannot store %s, which is not in the years 0 to 9999", t.Format(v))
			}
			return nil
		})
	}
	return s
}
