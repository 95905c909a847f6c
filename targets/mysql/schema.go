package mysql

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/internal/sqltarget"
	"github.com/varve-cdc/varve/targets/internal/tabledef"
)

const longestName = 64

// Place keeps the bookkeeping in the URL's database. Were it the server's, two pipelines
// on different databases would share a checkpoint wherever their flows had one name.
func (d *dialect) Place(name record.Name) record.Name {
	switch home := d.address.Database; {
	case home == "":
	case name.Namespace == tabledef.OwnNamespace:
		return record.Name{Namespace: home, Table: name.Namespace + "_" + name.Table}
	case tabledef.IsDefault(name.Namespace):
		name.Namespace = home
	}
	return name
}

func (*dialect) FoldTable(name string) string  { return name }
func (*dialect) FoldColumn(name string) string { return strings.ToLower(name) }
func (*dialect) Quote(name string) string      { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }
func (*dialect) Param(int) string              { return "?" }

func (*dialect) CheckName(name string) error {
	switch {
	case utf8.RuneCountInString(name) > longestName:
		return fmt.Errorf("is longer than the %d characters that MySQL allows", longestName)
	case strings.ContainsFunc(name, func(r rune) bool { return r == 0 || r > 0xffff }):
		return errors.New("has a character that MySQL does not allow in a name")
	case strings.TrimRight(name, " \t\n\v\f\r") != name:
		return errors.New("ends in white space, which MySQL does not allow")
	}
	return nil
}

// Describe finds the mark in the comment of the key index, since the name of a primary key is fixed.
func (*dialect) Describe(ctx context.Context, conn *sql.Conn, place record.Name) (sqltarget.Object, error) {
	const where = " WHERE table_schema = ? AND table_name = ?"
	return sqltarget.ReadObject(ctx, conn, "SELECT fact, name FROM ("+
		"SELECT IF(table_type = 'VIEW', 'view', 'table') AS fact, CONVERT('' USING utf8mb4) AS name, "+
		"0 AS place FROM information_schema.tables"+where+
		" UNION ALL SELECT 'mark', CONVERT(index_comment USING utf8mb4), 0 FROM information_schema.statistics"+where+
		" UNION ALL SELECT 'column', CONVERT(column_name USING utf8mb4), ordinal_position FROM information_schema.columns"+
		where+") AS facts ORDER BY place",
		slices.Repeat([]any{place.Namespace, place.Table}, 3)...)
}

// CreateNamespace looks first, because IF NOT EXISTS would go into the binary log either way.
func (d *dialect) CreateNamespace(ctx context.Context, conn *sql.Conn, namespace string) error {
	found, err := sqltarget.Texts(ctx, conn,
		"SELECT schema_name FROM information_schema.schemata WHERE schema_name = ?", namespace)
	if err != nil || slices.Contains(found, namespace) {
		return err
	}
	return sqltarget.Exec(ctx, conn, "CREATE DATABASE IF NOT EXISTS "+d.Quote(namespace)+" CHARACTER SET utf8mb4")
}

// byBytes is each server's collation that tells all strings apart, trailing spaces too.
// It has no version in MySQL's comment that an older server would skip in silence.
const byBytes = "/*!50700 COLLATE utf8mb4_0900_bin */ /*M! COLLATE utf8mb4_nopad_bin */"

func (*dialect) CreateTable(t *sqltarget.Table) (before, after []string) {
	parts := sqltarget.Join(t.Columns, ", ", sqltarget.Column.Declaration) + ", " + keyIndex(t)
	if name, columns := t.EndIndex(); name != "" {
		parts += ", KEY " + name + " (" + columns + ")"
	}
	return []string{"CREATE TABLE " + t.SQL + " (" + parts +
		") ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4 " + byBytes}, nil
}

func keyIndex(t *sqltarget.Table) string {
	kind := "PRIMARY KEY"
	if t.NullKeys {
		kind = "UNIQUE KEY " + t.Mark
	}
	return kind + " (" + sqltarget.Names(t.Identity) + ") COMMENT '" + t.Mark + "'"
}

func (*dialect) AllowNullKeys(ctx context.Context, conn *sql.Conn, t *sqltarget.Table) error {
	var table, definition string
	if err := conn.QueryRowContext(ctx, "SHOW CREATE TABLE "+t.SQL).Scan(&table, &definition); err != nil {
		return err
	}
	changes := sqltarget.Join(t.Keys(), ", ", func(c sqltarget.Column) string {
		return "MODIFY COLUMN " + c.Declaration()
	})
	if !strings.Contains(definition, "UNIQUE KEY `"+t.Mark+"`") { // or a batch that never committed has made it
		changes = "DROP PRIMARY KEY, " + changes + ", ADD " + keyIndex(t)
	}
	return sqltarget.Exec(ctx, conn, "ALTER TABLE "+t.SQL+" "+changes)
}

func (*dialect) CreateView(t *sqltarget.Table) string {
	return "CREATE OR REPLACE SQL SECURITY INVOKER VIEW " + t.View + " AS " + t.Current()
}

func (d *dialect) Alter(ctx context.Context, conn *sql.Conn, t *sqltarget.Table, a sqltarget.Alteration) error {
	var changes []string
	for _, r := range a.Renamed {
		if slices.ContainsFunc(a.Widened, func(c sqltarget.Column) bool { return c.At == r.At }) {
			changes = append(changes, "CHANGE COLUMN "+r.From+" "+r.Declaration())
		} else {
			changes = append(changes, "RENAME COLUMN "+r.From+" TO "+r.Quoted)
		}
	}
	for _, c := range a.Widened {
		if !slices.ContainsFunc(a.Renamed, func(r sqltarget.Renaming) bool { return r.At == c.At }) {
			changes = append(changes, "MODIFY COLUMN "+c.Declaration())
		}
	}
	for _, c := range a.Added {
		changes = append(changes, "ADD COLUMN "+c.Declaration())
	}
	if err := sqltarget.Exec(ctx, conn, "ALTER TABLE "+t.SQL+" "+strings.Join(changes, ", ")); err != nil ||
		t.View == "" {
		return err
	}
	return sqltarget.Exec(ctx, conn, d.CreateView(t))
}

// Rebuild is given a draft, which is empty already.
func (d *dialect) Rebuild(
	ctx context.Context, conn *sql.Conn, before, t *sqltarget.Table, a sqltarget.Alteration,
) ([]string, error) {
	drop := "ALTER TABLE " + t.SQL + " DROP INDEX " + keyIndexName(before)
	add := "ALTER TABLE " + t.SQL + " ADD " + keyIndex(t)
	if name, columns := t.EndIndex(); name != "" {
		drop += ", DROP INDEX " + name
		add += ", ADD KEY " + name + " (" + columns + ")"
	}
	if err := sqltarget.Exec(ctx, conn, drop); err != nil {
		return nil, err
	}
	if err := d.Alter(ctx, conn, t, a); err != nil {
		return nil, err
	}
	return nil, sqltarget.Exec(ctx, conn, add)
}

func keyIndexName(t *sqltarget.Table) string {
	if t.NullKeys {
		return t.Mark
	}
	return "`PRIMARY`"
}

func (d *dialect) Rename(from, to record.Name) string {
	return "RENAME TABLE " + sqltarget.Qualify(d, from) + " TO " + sqltarget.Qualify(d, to)
}

func (d *dialect) Check(ctx context.Context, conn *sql.Conn, places []record.Name) error {
	var account string
	var readOnly bool
	if err := conn.QueryRowContext(ctx, "SELECT CURRENT_USER(), @@read_only").Scan(&account, &readOnly); err != nil {
		return err
	}
	if readOnly {
		return fault.Errorf("the target server is read-only").
			Fix("point the target's url at the primary server")
	}
	at := strings.LastIndexByte(account, '@')
	var seen, grants []string
	for _, place := range places {
		if slices.Contains(seen, place.Namespace) {
			continue
		}
		seen = append(seen, place.Namespace)
		missing, err := d.lacking(ctx, conn, place.Namespace)
		if err != nil {
			return err
		}
		if len(missing) > 0 {
			grants = append(grants, fmt.Sprintf("%s ON %s.* TO %s@%s",
				strings.Join(missing, ", "), d.Quote(place.Namespace), d.Quote(account[:at]), d.Quote(account[at+1:])))
		}
	}
	return sqltarget.Ungranted(d.address.User, grants)
}

// lacking tries each kind of statement on a table that does not exist. The server checks
// privileges first, so its answer takes roles and wildcards into account, and nothing changes.
func (d *dialect) lacking(ctx context.Context, conn *sql.Conn, database string) (missing []string, err error) {
	absent := func() string {
		return sqltarget.Qualify(d, record.Name{Namespace: database, Table: "varve_check_" + rand.Text()})
	}
	for _, probe := range [][2]string{
		{"SELECT", "SELECT 1 FROM " + absent()},
		{"INSERT", "INSERT INTO " + absent() + " VALUES ()"},
		{"UPDATE", "UPDATE " + absent() + " SET c = 1"},
		{"DELETE", "DELETE FROM " + absent()},
		{"CREATE", "CREATE TABLE " + absent() + " LIKE " + absent()},
		{"ALTER", "ALTER TABLE " + absent() + " ADD c int"},
		{"DROP", "DROP TABLE " + absent()},
		{"CREATE VIEW", "CREATE VIEW " + absent() + " AS SELECT 1 FROM " + absent()},
	} {
		err := sqltarget.Exec(ctx, conn, probe[1])
		switch n := number(err); {
		case n == errDatabaseDenied || n == errTableDenied:
			missing = append(missing, probe[0])
		case n == 0 && err != nil:
			return nil, err
		}
	}
	return missing, nil
}
