package integration

import (
	"crypto/tls"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/varve-cdc/varve/internal/monitor"
	"github.com/varve-cdc/varve/internal/testenv"
)

// endless is a query that takes no memory, and hours.
const endless = "SELECT count(*) FROM range(10000000000000) r(n) WHERE hash(n) = 1"

func sizesBelow(t *testing.T, folder string) map[string]int64 {
	sizes := map[string]int64{}
	guaranteeCheck(t, filepath.Walk(folder, func(path string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			sizes[path] = info.Size()
		}
		return err
	}))
	return sizes
}

func TestSQLOnlyReadsAndPlacesItsErrors(t *testing.T) {
	t.Parallel()
	f, then := openSQLShop(t, pgOptions{})
	s := serveSQL(t, f.Pipeline, "serve")
	c := connectSQL(t, s.urlOf("lake"))
	c.expect("SELECT count(*) FROM users", "2")

	t.Run("nothing is written, and no other file is read", func(t *testing.T) {
		warehouse := filepath.Join(f.Dir, "warehouse")
		before := sizesBelow(t, warehouse)
		file := slices.Sorted(maps.Keys(before))[slices.IndexFunc(slices.Sorted(maps.Keys(before)), func(path string) bool {
			return strings.HasSuffix(path, ".parquet")
		})]
		paths := strings.NewReplacer("NEW", warehouse+"/new.csv", "FILE", file, "PIPELINE", filepath.Join(f.Dir, "varve.yaml"))
		for sqlState, statements := range map[string][]string{
			"25006": {
				"COPY users TO 'NEW'", "COPY (SELECT 1) TO 'NEW'", "EXPLAIN ANALYZE COPY (SELECT 1) TO 'NEW'", "SELECT 1; COPY (SELECT 1) TO 'NEW'",
				"EXPORT DATABASE 'NEW'", "ATTACH 'NEW'", "INSTALL httpfs", "LOAD httpfs", "CREATE TABLE t AS SELECT 1", "CREATE MACRO m() AS 1",
				"INSERT INTO users VALUES (3)", "UPDATE users SET id = 1", "DELETE FROM users", "DROP TABLE users", "CALL enable_logging()",
				"PRAGMA enable_profiling", "CHECKPOINT", "CREATE SECRET (TYPE http)", "PREPARE p AS SELECT 1",
			},
			"42501": {
				"FROM 'FILE'", "FROM read_parquet('FILE')", "FROM read_text('PIPELINE')", "FROM system.main.read_blob('FILE')", "FROM glob('/dev/fd/*')",
				"SELECT (SELECT count(*) FROM (VALUES (1)) v, LATERAL parquet_metadata('FILE'))", "DESCRIBE FROM read_parquet('FILE')",
				"FROM query('FROM ''FILE''')", "FROM query_table('FILE')", "FROM duckdb_settings()", "FROM enable_logging()",
				"SELECT json_serialize_plan('FROM ''FILE''')", "SELECT ('FROM ''FILE''').json_serialize_plan()", "SELECT varve_is_live(1, 1, 1)",
				`WITH "FILE" AS (FROM users) SELECT 1`, "FROM range((SELECT count(*) FROM 'FILE'))", "DECLARE c CURSOR FOR FROM 'FILE'",
				"SET varve.as_of = (SELECT max(content) FROM read_text('PIPELINE'))", "FROM as_of('users', (FROM read_text('PIPELINE')))",
			},
			"42P01": {`FROM "FILE"`, `SUMMARIZE "FILE"`, "FROM duckdb_tables", "FROM varve_cached_1"},
			"42704": {"SET enable_external_access = true", "SET GLOBAL memory_limit = '1TB'", "RESET lock_configuration", "SET allowed_directories = '/'"},
		} {
			for _, statement := range statements {
				c.refuses(paths.Replace(statement), sqlState)
			}
		}
		if after := sizesBelow(t, warehouse); !maps.Equal(before, after) {
			t.Errorf("the warehouse had %v, and now has %v", before, after)
		}
	})

	t.Run("a mistake has PostgreSQL's SQLSTATE and place", func(t *testing.T) {
		source := connectSQL(t, f.db.URL)
		for _, statement := range []string{
			"SELECT 'é', nme FROM users", "SELECT 1;\nSELECT 'é' FROM users u JOIN orders o ON o.user_id = u.id WHERE totl > 1", "SELECT 'éé' FROM users x y",
			"SELECT * FROM users JOIN ordrs ON true", "SELECT id FROM users, orders", "SELECT name, count(*) FROM users", "SELECT nothing(id) FROM users",
			"SELECT x.id FROM users", "SELECT u.x FROM users u", "SELECT 1 / (id - 1) FROM users", "SELECT name::int FROM users",
			"SELECT (SELECT id FROM users)", "SELECT 2147483647 + id FROM users", "SELECT $1", "FETCH 1 FROM nothing",
		} {
			_, err := source.try(statement)
			want := wantSQLState(t, statement, err, regexp.MustCompile(`SQLSTATE (\w+)`).FindStringSubmatch(err.Error())[1])
			if got := c.refuses(statement, want.Code); want.Position != 0 && got.Position != want.Position {
				t.Errorf("%s is wrong at %d, want %d", statement, got.Position, want.Position)
			}
		}
		c.expect("SELECT sum(10 / (id - 1)) FILTER (WHERE id > 1) FROM users", "10")
		f.Fails(t, 2, []string{"line 2, column 8", "SQLSTATE 42703", "nearest names are name", "SELECT nme FROM users\n         ^"}, "sql", "SELECT 1;\nSELECT nme FROM users")
	})

	t.Run("an instant that is not covered gives a notice or an error", func(t *testing.T) {
		for instant, want := range map[string]string{"2020-01-01": "begins at", "2999-01-01": "is complete through", then: ""} {
			c.notices = nil
			c.text("RESET ALL; SET varve.as_of = '" + instant + "'; SELECT count(*) FROM users")
			if got := strings.Join(c.notices, "\n"); !strings.Contains(got, want) || want == "" && got != "" {
				t.Errorf("at %s the notices are %q, want %q", instant, got, want)
			}
			if want != "" {
				c.refuses("SET varve.incomplete = error; SELECT count(*) FROM users", "55000")
				f.Fails(t, 0, []string{"warning: ", want}, "sql", "--as-of", instant, "FROM users")
				f.Fails(t, 1, []string{"error: ", want}, "sql", "--strict", "--as-of", instant, "FROM users")
			}
		}
		c.refuses("SET varve.as_of = 'last tuesday'", "22023")
		c.expect("RESET ALL; BEGIN; SET LOCAL varve.as_of = '"+then+"'; SELECT city FROM users WHERE id = 1", "Oslo")
		c.expect("COMMIT; SELECT u.city, old.city FROM users u JOIN as_of('public.users', TIMESTAMPTZ '"+then+"') old USING (id) WHERE id = 1", "Lisbon Oslo")
		c.expect(`SELECT city, "__END_AT" IS NULL FROM users__history WHERE id = 1 ORDER BY __START_AT`, "Oslo f; Lisbon t")
		c.expect("SELECT flow, tables, count(*) FROM _varve.progress, _varve.gaps WHERE gap_to <= complete_through GROUP BY ALL",
			"history {public.orders,public.users} 2")
	})
}

func TestSQLHasLimitsAndOperationsThatCanBeCanceled(t *testing.T) {
	t.Parallel()
	f, _ := openSQLShop(t, pgOptions{top: "sql: {max_rows: 100, max_connections: 2}"})
	s := serveSQL(t, f.Pipeline, "run")
	c := connectSQL(t, s.urlOf("lake", "application_name", "report"))
	other := connectSQL(t, s.urlOf("lake"))

	_, err := pgx.Connect(t.Context(), s.urlOf("lake"))
	wantSQLState(t, "a third connection", err, "53300")
	_, err = pgx.Connect(t.Context(), strings.Replace(s.urlOf("lake"), sqlToken, "another-password", 1))
	wantSQLState(t, "a wrong password", err, "28P01")
	_, err = pgx.Connect(t.Context(), s.urlOf("pond"))
	wantSQLState(t, "a wrong database", err, "3D000")
	c.refuses("FROM range(101)", "54000")
	c.refuses("SET statement_timeout = 50;"+endless, "57014")
	c.expect("RESET statement_timeout; SELECT count(*) FROM users", "2")

	connection := c.PgConn().ParameterStatus("varve.connection_id")
	var query monitor.Operation
	s.decode("operations/"+c.PgConn().ParameterStatus("varve.query_id"), "Operation", &query)
	if query.Connection != connection || query.Rows != 1 || query.Table != "public.users" || query.Running || !strings.HasSuffix(query.Client, " report") {
		t.Errorf("the query of the connection %s is %+v", connection, query)
	}
	if answer := s.request(http.MethodDelete, "/api/v1/operations/"+query.ID); answer.status != http.StatusConflict {
		t.Errorf("canceling what has ended gave %+v", answer)
	}

	for how, cancel := range map[string]func(id string){
		"the protocol": func(string) { guaranteeCheck(t, c.PgConn().CancelRequest(t.Context())) },
		"REST":         func(id string) { s.request(http.MethodDelete, "/api/v1/operations/"+id) },
	} {
		ended := make(chan error)
		go func() {
			_, err := c.try(endless)
			ended <- err
		}()
		s.Await(t, "the query to be listed", func() bool {
			query = s.operations("kind=query")[0]
			return query.Running
		})
		other.expect("SELECT count(*) FROM users", "2")
		cancel(query.ID)
		wantSQLState(t, "a query canceled by "+how, <-ended, "57014")
	}
	c.expect("SELECT count(*) FROM users", "2")
	if answer := s.request(http.MethodDelete, "/api/v1/operations/"+connection); answer.status != http.StatusNoContent {
		t.Errorf("ending the connection gave %+v", answer)
	}
	s.Await(t, "the connection to end", func() bool { return !s.operations("id=" + connection)[0].Running })
	if _, err := c.try("SELECT 1"); err == nil {
		t.Error("the connection still answers")
	}
	if strings.Contains(s.Log(), sqlToken) || strings.Contains(s.want(http.StatusOK, "57014", "/api/v1/operations").body, "hash(") {
		t.Error("the token is in the log, or a query's text is in the list")
	}
}

func TestTheSQLPortNeedsTLSWhereThereIsACertificate(t *testing.T) {
	t.Parallel()
	p := testenv.NewPipeline(t, `
listen: {address: "127.0.0.1:0", sql: "127.0.0.1:0", token: `+sqlToken+`, tls: {cert_file: server.crt, key_file: server.key}}
sources: {db: {type: postgres, url: "${A_VARIABLE_THAT_IS_NOT_SET}"}}
targets: {lake: {type: iceberg, warehouse: ./warehouse}}
flows: {history: {from: db.public.*, into: lake, auto_cdc: {}}}`)
	p.Binary = testenv.VarveWithSQL(t)
	testenv.Certificate(t, p.Dir)
	s := serveSQL(t, p, "serve")
	c := connectSQL(t, s.urlOf("lake", "sslmode", "verify-full", "sslrootcert", filepath.Join(p.Dir, "server.crt")))
	c.expect("SELECT current_database(), current_user", "lake analyst")
	if _, isSecure := c.PgConn().Conn().(*tls.Conn); !isSecure {
		t.Error("the connection has no TLS")
	}
	_, err := pgx.Connect(t.Context(), s.urlOf("lake", "sslmode", "disable"))
	wantSQLState(t, "a connection without TLS", err, "28000")
	s.Stop(t)
}

// childOf returns the id of a process's only child, or 0.
func childOf(parent int) (child int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", parent))
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		if id, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
			child = id
		}
	}
	return child
}

func TestAQueryThatRunsOutOfMemoryFailsAloneWhileCaptureGoesOn(t *testing.T) {
	t.Parallel()
	f, _ := openSQLShop(t, pgOptions{top: "sql: {memory: 96MiB}"})
	s := serveSQL(t, f.Pipeline, "run")
	greedy := connectSQL(t, s.urlOf("lake"))
	other := connectSQL(t, s.urlOf("lake"))
	other.expect("BEGIN; DECLARE numbers CURSOR FOR SELECT n FROM range(1000000) r(n) ORDER BY n DESC; FETCH numbers", "999999")

	ended := make(chan error)
	go func() {
		_, err := greedy.try("SELECT len(list(md5(n::text))) FROM range(100000000) r(n), users")
		ended <- err
	}()
	f.commit(s.Process, "UPDATE users SET city = 'Porto' WHERE id = 1")
	if refusal := wantSQLState(t, "the greedy query", <-ended, "53200"); !strings.Contains(refusal.Hint, "memory under sql") {
		t.Errorf("the hint is %q", refusal.Hint)
	}
	other.expect("MOVE 999997 numbers; FETCH ALL numbers", "1; 0")
	greedy.expect("SELECT city FROM users WHERE id = 1", "Porto")

	// This sorts more than the limit holds, and spills.
	greedy.expect("SELECT count(*), max(place) FROM (SELECT row_number() OVER (ORDER BY repeat(md5(n::text), 4)) AS place FROM range(1200000) r(n))",
		"1200000 1200000")

	child := childOf(s.PID())
	if child == 0 {
		t.Skip("this system does not list a process's children")
	}
	guaranteeCheck(t, syscall.Kill(child, syscall.SIGKILL)) // as the system does where memory that DuckDB does not count runs out
	f.commit(s.Process, "UPDATE users SET city = 'Faro' WHERE id = 1")
	connectSQL(t, s.urlOf("lake")).expect("SELECT city FROM users WHERE id = 1", "Faro")
	if restarts := s.flow("history").Counts.Restarts; restarts != 0 {
		t.Errorf("the flow started again %d times", restarts)
	}

	s.Kill() // It returns once the child has closed the log too.
	if left := sizesBelow(t, filepath.Join(f.Dir, ".varve", "sql")); len(left) > 0 {
		t.Errorf("the children have left %v", left)
	}
}
