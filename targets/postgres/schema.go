package postgres

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/internal/sqltarget"
)

const longestName = 63

func (*dialect) Place(name record.Name) record.Name { return name }
func (*dialect) FoldTable(name string) string       { return name }
func (*dialect) FoldColumn(name string) string      { return name }
func (*dialect) Quote(name string) string           { return pgx.Identifier{name}.Sanitize() }
func (*dialect) Param(n int) string                 { return "$" + strconv.Itoa(n) }

func (*dialect) CheckName(name string) error {
	switch {
	case len(name) > longestName:
		return fmt.Errorf("is longer than the %d bytes that PostgreSQL allows", longestName)
	case strings.Contains(name, "\x00"):
		return errors.New("has a NUL character")
	}
	return nil
}

func (*dialect) Describe(ctx context.Context, conn *sql.Conn, place record.Name) (sqltarget.Object, error) {
	return sqltarget.ReadObject(ctx, conn, `
		WITH found AS (SELECT oid, relkind FROM pg_catalog.pg_class
			WHERE relname = $2 AND relnamespace = (SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = $1))
		SELECT CASE relkind WHEN 'v' THEN 'view' ELSE 'table' END, ''::text FROM found
		UNION ALL SELECT 'mark', (SELECT relname::text FROM pg_catalog.pg_class WHERE oid = indexrelid)
			FROM pg_catalog.pg_index WHERE indrelid = (SELECT oid FROM found)
		UNION ALL SELECT 'column', attname::text FROM pg_catalog.pg_attribute
			WHERE attrelid = (SELECT oid FROM found) AND attnum > 0 AND NOT attisdropped`,
		place.Namespace, place.Table)
}

// CreateNamespace looks first, because IF NOT EXISTS needs the privilege either way, and can lose a race.
func (d *dialect) CreateNamespace(ctx context.Context, conn *sql.Conn, namespace string) error {
	exists := func() bool {
		found, _ := sqltarget.Texts(ctx, conn,
			"SELECT nspname::text FROM pg_catalog.pg_namespace WHERE nspname = $1", namespace)
		return len(found) > 0
	}
	if exists() {
		return nil
	}
	if err := sqltarget.Exec(ctx, conn, "CREATE SCHEMA "+d.Quote(namespace)); err != nil && !exists() {
		return err
	}
	return nil
}

// CreateTable leaves the indexes until after the first rows, when they are built by one sort.
func (d *dialect) CreateTable(t *sqltarget.Table) (before, after []string) {
	before = []string{"CREATE TABLE " + t.SQL + " (" +
		sqltarget.Join(t.Columns, ", ", sqltarget.Column.Declaration) + ")"}
	after = []string{"ALTER TABLE " + t.SQL + " ADD CONSTRAINT " + t.Mark + " PRIMARY KEY (" +
		sqltarget.Names(t.Identity) + ")"}
	if t.NullKeys {
		after = nullKeyIndex(t)
	}
	if name, columns := t.EndIndex(); name != "" {
		after = append(after, "CREATE INDEX "+name+" ON "+t.SQL+" ("+columns+")")
	}
	return before, after
}

// nullKeyIndex also gives the table a replica identity, without which a publication of it would refuse updates.
func nullKeyIndex(t *sqltarget.Table) []string {
	return []string{
		"CREATE UNIQUE INDEX IF NOT EXISTS " + t.Mark + " ON " + t.SQL + " (" + sqltarget.Names(t.Identity) + ")",
		"ALTER TABLE " + t.SQL + " REPLICA IDENTITY FULL",
	}
}

func (*dialect) AllowNullKeys(ctx context.Context, conn *sql.Conn, t *sqltarget.Table) error {
	nullable := func(c sqltarget.Column) string { return "ALTER COLUMN " + c.Quoted + " DROP NOT NULL" }
	statements := []string{
		"ALTER TABLE " + t.SQL + " DROP CONSTRAINT IF EXISTS " + t.Mark,
		"ALTER TABLE " + t.SQL + " " + sqltarget.Join(t.Keys(), ", ", nullable),
	}
	return sqltarget.Exec(ctx, conn, append(statements, nullKeyIndex(t)...)...)
}

func (*dialect) CreateView(t *sqltarget.Table) string {
	return "CREATE OR REPLACE VIEW " + t.View + " AS " + t.Current()
}

func (d *dialect) Alter(ctx context.Context, conn *sql.Conn, t *sqltarget.Table, a sqltarget.Alteration) error {
	var alter, changes []string
	for _, rename := range a.Renames(t) {
		alter = append(alter, "ALTER TABLE "+t.SQL+" "+rename)
	}
	for _, rename := range a.InView(t).Renames(t) {
		if t.View != "" && len(a.Widened) == 0 {
			alter = append(alter, "ALTER VIEW "+t.View+" "+rename)
		}
	}
	for _, c := range a.Added {
		changes = append(changes, "ADD COLUMN "+c.Declaration())
	}
	for _, c := range a.Widened {
		change := "ALTER COLUMN " + c.Quoted + " TYPE " + c.SQL
		if a.Emptied {
			change += " USING NULL, ALTER COLUMN " + c.Quoted + " DROP NOT NULL"
		}
		changes = append(changes, change)
	}
	if len(changes) > 0 {
		alter = append(alter, "ALTER TABLE "+t.SQL+" "+strings.Join(changes, ", "))
	}
	switch {
	case t.View == "":
		return sqltarget.Exec(ctx, conn, alter...)
	case len(a.Widened) == 0:
		// The view is locked first, as a reader of it does.
		return sqltarget.Exec(ctx, conn,
			slices.Concat([]string{"LOCK TABLE " + t.View}, alter, []string{d.CreateView(t)})...)
	}
	// A column cannot change its type under a view, and a new view has none of the old one's grants.
	grants, err := sqltarget.Texts(ctx, conn, `
		SELECT format('GRANT %s ON %s TO %s%s', privilege_type, $1::text, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
			CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
		FROM pg_catalog.pg_class, aclexplode(relacl) WHERE oid = $1::text::regclass`, t.View)
	if err != nil {
		return err
	}
	return sqltarget.Exec(ctx, conn,
		slices.Concat([]string{"DROP VIEW " + t.View}, alter, []string{d.CreateView(t)}, grants)...)
}

func (d *dialect) Rebuild(
	ctx context.Context, conn *sql.Conn, before, t *sqltarget.Table, a sqltarget.Alteration,
) ([]string, error) {
	var statements []string
	if t.View != "" { // The view is locked first, as a reader of it does.
		statements = append(statements, "LOCK TABLE "+t.View)
	}
	statements = append(statements, "TRUNCATE "+t.SQL,
		"ALTER TABLE "+t.SQL+" DROP CONSTRAINT IF EXISTS "+t.Mark, "DROP INDEX IF EXISTS "+t.Qualified(t.Mark))
	if name, _ := before.EndIndex(); name != "" {
		statements = append(statements, "DROP INDEX IF EXISTS "+t.Qualified(name))
	}
	if err := sqltarget.Exec(ctx, conn, statements...); err != nil {
		return nil, err
	}
	_, indexes := d.CreateTable(t)
	return indexes, d.Alter(ctx, conn, t, a)
}

func (d *dialect) Rename(from, to record.Name) string {
	return "ALTER TABLE " + sqltarget.Qualify(d, from) + " RENAME TO " + d.Quote(to.Table)
}

// lacking lists the privileges that the user lacks for the table $1.$2, as they follow GRANT.
const lacking = `
	SELECT format('%s ON %s %s TO %I', privilege, kind, name, current_user)
	FROM (SELECT) AS one
	LEFT JOIN pg_catalog.pg_namespace n ON nspname = $1
	LEFT JOIN pg_catalog.pg_class c ON relnamespace = n.oid AND relname = $2,
	LATERAL (
		SELECT 'TEMPORARY', 'DATABASE', quote_ident(current_database())
			WHERE NOT has_database_privilege(current_database(), 'TEMPORARY')
		UNION ALL SELECT 'CREATE', 'DATABASE', quote_ident(current_database())
			WHERE n.oid IS NULL AND NOT has_database_privilege(current_database(), 'CREATE')
		UNION ALL SELECT 'USAGE', 'SCHEMA', quote_ident(nspname) WHERE NOT has_schema_privilege(n.oid, 'USAGE')
		UNION ALL SELECT 'CREATE', 'SCHEMA', quote_ident(nspname) WHERE c.oid IS NULL AND NOT has_schema_privilege(n.oid, 'CREATE')
		UNION ALL SELECT p, 'TABLE', format('%I.%I', nspname, relname) FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) AS p
			WHERE NOT has_table_privilege(c.oid, p)
	) AS needed (privilege, kind, name)`

func (d *dialect) Check(ctx context.Context, conn *sql.Conn, places []record.Name) error {
	var readOnly bool
	if err := conn.QueryRowContext(ctx, "SELECT current_setting('transaction_read_only')::boolean").
		Scan(&readOnly); err != nil {
		return err
	}
	if readOnly {
		return fault.Errorf("the target database is read-only").
			Fix("point the target's url at the primary server, or turn default_transaction_read_only off")
	}
	var missing []string
	for _, place := range places {
		grants, err := sqltarget.Texts(ctx, conn, lacking, place.Namespace, place.Table)
		if err != nil {
			return err
		}
		missing = append(missing, grants...)
	}
	slices.Sort(missing)
	return sqltarget.Ungranted(d.config.User, slices.Compact(missing))
}
