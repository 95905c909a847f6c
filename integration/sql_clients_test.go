package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/varve-cdc/varve/internal/testenv"
)

// expectPrinted runs a client, and compares what it prints apart from the widths of spaces and rules.
func expectPrinted(t *testing.T, command *exec.Cmd, want string) {
	t.Helper()
	command.Env = append(os.Environ(), "TZ=UTC")
	got, err := command.CombinedOutput()
	if err != nil || !slices.Equal(strings.Fields(string(got)), strings.Fields(want)) {
		t.Errorf("%s ended with %v, and printed\n%s\nwant\n%s", filepath.Base(command.Path), err, got, want)
	}
}

func TestSQLClientsListTablesDescribeOneAndQueryWithParameters(t *testing.T) {
	t.Parallel()
	f, then := openSQLShop(t, pgOptions{})
	s := serveSQL(t, f.Pipeline, "serve")

	t.Run("psql", func(t *testing.T) {
		// Before 16, psql has no parameters but its own variables.
		for version, withParameter := range map[int]string{
			14: "\\set id 1\nSELECT city FROM users WHERE id = :id;",
			18: "SELECT city FROM users WHERE id = $1 \\bind 1 \\g",
		} {
			psql := exec.CommandContext(t.Context(), testenv.Postgres(t, testenv.WithVersion(version)).Bin("psql"),
				"-XqAt", "-v", "ON_ERROR_STOP=1", s.urlOf("lake", "options", "-c varve.as_of="+then))
			psql.Stdin = strings.NewReader("\\dt\n\\d orders\n\\d+ users__history\n" + withParameter + "\nSET varve.as_of = 'now';\n" + withParameter)
			expectPrinted(t, psql, `public|orders|table|analyst
				public|users|table|analyst
				id|bigint||not null|
				user_id|integer|||
				total|numeric(12,2)|||
				placed|timestamp with time zone|||
				id|integer||||plain|
				name|text||||plain|
				city|text||||plain|
				__START_AT|timestamp with time zone||||plain|
				__END_AT|timestamp with time zone||||plain|
				Oslo
				Lisbon`)
		}
	})

	t.Run("JDBC", func(t *testing.T) {
		java := testenv.Program(t, "sql-jdbc", "java")
		expectPrinted(t, exec.CommandContext(t.Context(), java, "-XX:TieredStopAtLevel=1", "-cp", filepath.Join(java, "../../jars/*"),
			"testdata/sql/Client.java", "jdbc:postgresql://"+s.address+"/lake", sqlToken, then), `
			catalogs: lake
			schemas: public
			tables: orders; users
			views: orders__history
			columns: id int8 0 NO; user_id int4 0 YES; total numeric 2 YES; placed timestamptz 6 YES
			key: id 1
			foreign keys:
			indexes: orders_pkey id
			types: true
			sums: O'Neil 10.00
			sums: O'Neil 10.00
			then: Oslo
			parts: {1,2}; {2,4}; {3,6}; {4,8}; {5,10}
			refused: 25006`)
	})

	t.Run("psycopg and SQLAlchemy", func(t *testing.T) {
		expectPrinted(t, exec.CommandContext(t.Context(), testenv.Program(t, "sql-python", "python"), "testdata/sql/client.py", s.urlOf("lake"), then), `
			tables: [('orders',), ('users',)]
			columns: [('id', 'integer'), ('name', 'text'), ('city', 'text')]
			sums: [("O'Neil", Decimal('10.00'))]
			sums: [("O'Neil", Decimal('10.00'))]
			then: [('Oslo',)]
			nested: [([1, None], {'a': 1, 'b': ['x']}, {'k': 1.5}, datetime.timedelta(days=1, seconds=43200))]
			parts: [(2,), (3,)] [(4,), (5,)]
			mistake at: 8
			schemas: ['_varve', 'information_schema', 'public']
			reflected tables: ['orders', 'users'] ['orders__history', 'users__history'] False
			reflected columns: ['id BIGINT', 'user_id INTEGER', 'total NUMERIC(12, 2)', 'placed TIMESTAMP'] ['id']
			reflected query: [('Oslo', Decimal('7.50'))]`)
	})

	t.Run("pgx", func(t *testing.T) {
		c := connectSQL(t, s.urlOf("lake"))
		expect := func(query string, arguments []any, want ...string) {
			t.Helper()
			rows, _ := c.Query(t.Context(), query, arguments...)
			if got, err := pgx.CollectRows(rows, pgx.RowTo[string]); err != nil || !slices.Equal(got, want) {
				t.Errorf("%s gave %q and %v, want %q", query, got, err, want)
			}
		}
		at, err := time.Parse(time.RFC3339Nano, then)
		guaranteeCheck(t, err)
		var justBelow pgtype.Numeric
		guaranteeCheck(t, justBelow.Scan("6.249"))
		expect("SELECT table_name FROM information_schema.tables WHERE table_schema = $1 AND table_type = 'BASE TABLE' ORDER BY 1",
			[]any{"public"}, "orders", "users")
		expect("SELECT attname || ' ' || format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = $1::regclass ORDER BY attnum",
			[]any{"users"}, "id integer", "name text", "city text")
		expect("SELECT city FROM as_of('users', $2) WHERE id = ANY($1) ORDER BY id LIMIT $3", []any{[]int{1, 2}, at, 1}, "Oslo")
		expect("SELECT city FROM as_of('users', $1) WHERE name = $2", []any{"0s ago", "Ada"}, "Lisbon")
		expect("SELECT id::text FROM orders WHERE total > $1 AND placed < now() + $2 ORDER BY 1", []any{justBelow, time.Hour}, "2", "5")
		expect("SELECT (sum(id) / $1)::text || ' ' || sum(user_id) / 3 FROM orders WHERE id > $2", []any{2, 0}, "7.5 2")
		expect("SELECT name FROM users WHERE name = $1", []any{"x' OR ''='"})
		expect("SELECT ($1 + 1)::text || $2::date || hex($3::bytea) || coalesce($4, 'none')", []any{41, at.AddDate(2000-at.Year(), 0, 1-at.YearDay()), []byte{1}, nil},
			"422000-01-0101none")

		// A prepared statement follows a migration, once the driver has been told to prepare it again.
		const all = "SELECT * FROM users WHERE id = $1"
		_, err = c.Exec(t.Context(), all, 1)
		guaranteeCheck(t, err)
		f.sync("ALTER TABLE users ADD age int; UPDATE users SET age = 36")
		_, err = c.Exec(t.Context(), all, 1)
		wantSQLState(t, "a statement of other columns", err, "0A000")
		var age int
		if err := c.QueryRow(t.Context(), all, 1).Scan(nil, nil, nil, &age); err != nil || age != 36 {
			t.Errorf("the new column is %d: %v", age, err)
		}
	})
}
