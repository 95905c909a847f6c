package integration

import (
	"database/sql"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/varve-cdc/varve/config"
	"github.com/varve-cdc/varve/engine"
	"github.com/varve-cdc/varve/internal/testenv"
)

const sqliteTarget = "type: sqlite, path: ./history.db"

// inSQLite reads or changes the flow's target without Varve, and returns a query's one value.
func (f *sourceFlow) inSQLite(t *testing.T, statement string) (value string) {
	t.Helper()
	db, err := sql.Open("sqlite", filepath.Join(f.Dir, "history.db")+"?_pragma=busy_timeout(60000)")
	guaranteeCheck(t, err)
	defer db.Close()
	if strings.HasPrefix(statement, "SELECT") {
		err = db.QueryRowContext(t.Context(), statement).Scan(&value)
	} else {
		_, err = db.ExecContext(t.Context(), statement)
	}
	guaranteeCheck(t, err)
	return value
}

// wantGaps compares the gaps that follow a first copy, as "t ended, u open".
func (f *sourceFlow) wantGaps(t *testing.T, want string) {
	t.Helper()
	got := f.inSQLite(t,
		`SELECT coalesce(group_concat(gap, ', '), '') FROM (SELECT DISTINCT table_name || iif(gap_to IS NULL, ' open', ' ended') AS gap
		FROM _varve_gaps WHERE gap_from IS NOT NULL ORDER BY 1)`)
	if got != want {
		t.Fatalf("the gaps are %q, want %q", got, want)
	}
}

func conformsInResync(t *testing.T, db sourceDatabase) {
	f := newSourceFlow(t, db, conformanceTable, "INSERT INTO t VALUES (1, 'a'), (2, 'b')",
		"CREATE TABLE u (id int PRIMARY KEY)")
	f.configure(t, flowSettings{target: sqliteTarget})
	f.capture(t)
	table := f.inSQLite(t, "SELECT name FROM sqlite_schema WHERE type = 'table' AND (name = 't' OR name GLOB '*_t')")
	drift := func() {
		f.inSQLite(t, "UPDATE "+table+" SET v = 'drifted' WHERE id = 1 AND __END_AT IS NULL")
		guaranteeCheck(t, os.RemoveAll(filepath.Join(f.Dir, ".varve")))
		f.Fails(t, 3, []string{"drifted"}, "verify")
	}

	t.Log("with the daemon stopped, it reads the log first")
	drift()
	f.commit(t, "UPDATE t SET v = 'b2' WHERE id = 2", "UPDATE t SET v = 'b' WHERE id = 2")
	f.Run(t, "resync", "u")
	f.Fails(t, 3, nil, "verify")
	f.Run(t, "resync", "t")
	f.wantHistory(t, "t", "id v", "1 drifted [0,3)", "1 a [3,)", "2 b [0,1)", "2 b2 [1,2)", "2 b [2,)")

	t.Log("a running daemon does the job, and goes on")
	drift()
	daemon := f.Start(t, "run")
	f.commit(t, "INSERT INTO u VALUES (1)")
	f.awaitRow(t, daemon, "u", "id = 1")
	f.Fails(t, 0, []string{"the daemon is running"}, "resync")
	f.Run(t, "verify")
	f.commit(t, "INSERT INTO u VALUES (2)")
	f.awaitRow(t, daemon, "u", "id = 2")
	daemon.Stop(t)
	f.wantGaps(t, "")
	f.Fails(t, 2, []string{"nowhere"}, "resync", "nowhere")
}

func conformsDuringResync(t *testing.T, db sourceDatabase) { checkDuringResync(t, db, "t", "") }

func TestAResyncBesideAViewHoldsUpNoTable(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db sourceDatabase) {
		checkDuringResync(t, db, "t",
			"  view: {from: db."+db.namespace+".t, steps: [where: id > 1], auto_cdc: {}, into: lake.main.view}\n")
	})
}

func TestAResyncOfAllTablesFirstComparesThoseThatNoViewReads(t *testing.T) {
	t.Parallel()
	checkDuringResync(t, postgresSource(t, testenv.Postgres(t)), "",
		"  view: {from: db.public.u, steps: [where: id > 0], auto_cdc: {}, into: lake.main.view}\n")
}

// holdResync begins a resync, and returns once that has begun to read a table. It reads on when finish is called.
func (f *sourceFlow) holdResync(t *testing.T, table string) (finish func()) {
	pipeline, err := config.Load(filepath.Join(f.Dir, "varve.yaml"))
	guaranteeCheck(t, err)

	// The copy stands still for as long as its report of progress does.
	reading := make(chan struct{})
	held := make(chan struct{})
	ended := make(chan error, 1)
	begun := sync.OnceFunc(func() { close(reading) })
	release := sync.OnceFunc(func() { close(held) })
	t.Cleanup(release)
	go func() {
		defer begun()
		ended <- engine.Resync(t.Context(), pipeline,
			engine.ResyncOptions{Table: table, Progress: func(_ string, p engine.Progress) {
				if strings.HasPrefix(p.Task, "copy") {
					begun()
					<-held
				}
			}})
	}()
	<-reading
	return func() {
		t.Helper()
		release()
		guaranteeCheck(t, <-ended)
	}
}

// checkDuringResync takes the table to resync, which is empty for all, and more flows for the pipeline file.
func checkDuringResync(t *testing.T, db sourceDatabase, table, more string) {
	f := newSourceFlow(t, db, conformanceTable, "INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')",
		"CREATE TABLE u (id int PRIMARY KEY)")
	f.Write(t, "varve.yaml", f.file(flowSettings{target: sqliteTarget})+more)
	f.capture(t)
	f.inSQLite(t, "UPDATE "+f.inSQLite(t,
		"SELECT name FROM sqlite_schema WHERE type = 'table' AND (name = 't' OR name GLOB '*_t')")+
		" SET v = 'drifted' WHERE id < 3")
	guaranteeCheck(t, os.RemoveAll(filepath.Join(f.Dir, ".varve", "flows", "history")))
	finish := f.holdResync(t, table)
	f.commit(t, "UPDATE t SET v = 'b2' WHERE id = 2", "DELETE FROM t WHERE id = 3", "INSERT INTO u VALUES (1)")
	testenv.Eventually(t, "the other table's row", func() bool {
		return f.Try(t, "query", "u", "--format", "json").Stdout != ""
	})
	f.wantRows(t, "id v", []string{"query", "t"}, "1 drifted", "2 b2")
	finish()
	f.wantHistory(t, "t", "id v", "1 drifted [0,3)", "1 a [3,)", "2 drifted [0,1)", "2 b2 [1,)", "3 c [0,2)")
	f.Run(t, "verify")
	f.wantGaps(t, "")
}

func conformsInSuspension(t *testing.T, db sourceDatabase) {
	const tooLate = "'15000-01-01'" // for SQLite
	f := newSourceFlow(t, db, "CREATE TABLE t (id int PRIMARY KEY, v varchar(20) NOT NULL)",
		"INSERT INTO t VALUES (1, 'a')",
		"CREATE TABLE u (id int PRIMARY KEY)", "CREATE TABLE d (id int PRIMARY KEY, day date)")
	dropKey := "ALTER TABLE t DROP CONSTRAINT t_pkey, REPLICA IDENTITY FULL"
	badDay := "INSERT INTO d VALUES (1, " + tooLate + ")"
	if db.kind == "mysql" {
		dropKey = "ALTER TABLE t DROP PRIMARY KEY"
		badDay = "SET sql_mode = ''; INSERT INTO d VALUES (1, '0000-00-15')"
	}
	f.configure(t, flowSettings{target: sqliteTarget, flow: "on_table_error: suspend"})
	f.capture(t)

	t.Log("one table's fault is the source's to find, and another's the target's")
	daemon := f.Start(t, "run")
	f.commit(t, "UPDATE t SET v = 'b'", dropKey, "UPDATE t SET v = 'c'", badDay, "INSERT INTO u VALUES (1)")
	daemon.Await(t, "both to be suspended", func() bool { return strings.Count(daemon.Log(), "is suspended") == 2 })
	f.commit(t, "INSERT INTO u VALUES (2)")
	f.awaitRow(t, daemon, "u", "id = 2")
	daemon.Stop(t)
	f.wantGaps(t, "d open, t open")
	f.Fails(t, 3, []string{"suspended", ".u: ok"}, "verify")

	t.Log("they stay suspended, whatever becomes of the state folder, and a resync that comes too early says why")
	guaranteeCheck(t, os.RemoveAll(filepath.Join(f.Dir, ".varve")))
	pgContains(t, f.capture(t, "INSERT INTO u VALUES (3)").Stderr, "is suspended", "varve resync")
	f.Fails(t, 1, []string{"key"}, "resync", "t")

	f.commit(t, "ALTER TABLE t ADD PRIMARY KEY (id)", "UPDATE d SET day = '2026-01-31'")
	f.capture(t)
	f.Run(t, "resync")
	f.wantGaps(t, "d ended, t ended")
	f.migrate(t, "UPDATE t SET v = 'd'")
	f.wantRows(t, "v", []string{"history", "t", "--where", "v <> 'b'"}, "a", "c", "d")
	f.wantHistory(t, "u", "id", "1 [0,)", "2 [1,)", "3 [2,)")
}
