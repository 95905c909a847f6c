package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/varve-cdc/varve/internal/testenv"
)

// onEachDatabase runs some cases in turn, on PostgreSQL and on MariaDB.
func onEachDatabase(t *testing.T, cases map[string]func(*testing.T, sourceDatabase)) {
	t.Parallel()
	postgres := testenv.Postgres(t, testenv.WithSetting("max_replication_slots", "30"))
	mariaDB := testenv.MySQL(t, testenv.MariaDB)
	for name, run := range cases {
		t.Run(name+"/postgresql", func(t *testing.T) { run(t, postgresSource(t, postgres)) })
		t.Run(name+"/mariadb", func(t *testing.T) { run(t, mysqlSource(mariaDB.NewDatabase(t))) })
	}
}

// flows writes a pipeline with these flows, in which $ is the tables' namespace.
func (f *sourceFlow) flows(t *testing.T, flows string) {
	f.Write(t, "varve.yaml", fmt.Sprintf(`name: %s
sources: {db: {type: %s, url: %q}}
targets: {lake: {type: iceberg, warehouse: ./warehouse}, sql: {type: sqlite, path: out.db}, out: {type: console}}
flows:
  %s`, f.name, f.kind, f.url, strings.ReplaceAll(flows, "$", f.namespace)))
}

func (f *sourceFlow) loseState(t *testing.T) {
	if err := os.RemoveAll(filepath.Join(f.Dir, ".varve")); err != nil {
		t.Fatal(err)
	}
}

const (
	usersTable = "CREATE TABLE users (id int PRIMARY KEY, email varchar(40), pw varchar(40), n int);" +
		"INSERT INTO users VALUES (1, 'secret-mail', 'secret-hash', 0)"
	usersOptions = "trigger: 100ms, auto_cdc: {}, tables: {$.users: {mask: {email: \"'masked'\"}, " +
		"except_column_list: [pw]}}"
)

func TestOptionsFollowARenamedTable(t *testing.T) {
	throughRenames := func(into string) func(*testing.T, sourceDatabase) {
		return func(t *testing.T, db sourceDatabase) {
			f := newSourceFlow(t, db, usersTable)
			f.flows(t, "history: {from: db.$.*, into: "+into+", "+usersOptions+"}")
			want := func(table, columns, row string) {
				t.Helper()
				f.wantRows(t, columns, []string{"query", "lake." + f.namespace + "." + table}, row)
				wantNowhere(t, f.Dir, "secret-mail", "secret-hash")
			}
			f.capture(t)
			f.capture(t, "ALTER TABLE users RENAME TO people", "UPDATE people SET n = 1")
			want("people", "email pw n", "masked MISSING 1")
			f.Run(t, "verify")

			f.loseState(t)
			f.Run(t, "verify")
			f.capture(t, "UPDATE people SET n = 2")
			want("people", "email pw n", "masked MISSING 2")

			f.capture(t, "ALTER TABLE people RENAME COLUMN pw TO hash", "ALTER TABLE people RENAME TO brief",
				"ALTER TABLE brief RENAME COLUMN email TO mail", "ALTER TABLE brief RENAME TO members")
			want("members", "mail hash", "masked MISSING")
		}
	}
	onEachDatabase(t, map[string]func(*testing.T, sourceDatabase){
		"plain":            throughRenames("lake"),
		"two destinations": throughRenames("[lake, sql]"),
		"swapped while the daemon runs": func(t *testing.T, db sourceDatabase) {
			f := newSourceFlow(t, db, usersTable, "CREATE TABLE spare (id int PRIMARY KEY, n int)")
			f.flows(t, "history: {from: db.$.*, into: lake, "+usersOptions+"}")
			daemon := f.Start(t, "run")
			f.awaitRow(t, daemon, "users", "n = 0")
			f.commit(t, "ALTER TABLE users RENAME COLUMN pw TO hash",
				"ALTER TABLE users RENAME TO brief; ALTER TABLE spare RENAME TO users; ALTER TABLE brief RENAME TO spare",
				"UPDATE spare SET n = 1")
			f.awaitRow(t, daemon, "spare", "n = 1")
			daemon.Stop(t)
			f.capture(t)
			f.wantRows(t, "email hash", []string{"query", "spare"}, "masked MISSING")
			wantNowhere(t, f.Dir, "secret-mail", "secret-hash")
		},
		"by way of a name that is not followed": func(t *testing.T, db sourceDatabase) {
			f := newSourceFlow(t, db, usersTable, conformanceTable)
			f.flows(t, "history: {from: db.$.*, exclude: db.$.aside, into: lake, "+usersOptions+"}")
			f.capture(t)
			f.capture(t, "ALTER TABLE users RENAME TO aside")
			f.loseState(t)
			f.capture(t, "ALTER TABLE aside RENAME TO people")
			f.wantRows(t, "email pw", []string{"query", "people"}, "masked MISSING")
		},
		"with a column renamed and written before it goes": func(t *testing.T, db sourceDatabase) {
			for _, goes := range []string{"ALTER TABLE users RENAME TO people", "ALTER TABLE users RENAME TO aside",
				"DROP TABLE users"} {
				f := newSourceFlow(t, db, "DROP TABLE IF EXISTS people, aside", usersTable)
				f.flows(t, "history: {from: db.$.*, exclude: db.$.aside, into: lake, "+usersOptions+"}")
				f.capture(t)
				f.capture(t, "ALTER TABLE users RENAME COLUMN pw TO hash", "UPDATE users SET n = 1", goes)
				f.wantHistory(t, "users", "hash n", "MISSING 0 [0,1)", "MISSING 1 [1,2)")
				wantNowhere(t, f.Dir, "secret-hash")
				f.Run(t, "drop", "--yes")
			}
		},
		"what is forgotten later":                forgottenUnderEachName,
		"what was forgotten":                     forgottenAcrossRename("db.$.*", "db.$.*", "lake"),
		"what was forgotten in two destinations": forgottenAcrossRename("db.$.*", "db.$.*", "[lake, sql]"),
		"what was forgotten, with a new from":    forgottenAcrossRename("db.$.users", "db.$.people", "lake"),
	})
}

func TestARenamedTableKeepsItsHistory(t *testing.T) {
	into := func(flows string) func(*testing.T, sourceDatabase) {
		return func(t *testing.T, db sourceDatabase) {
			f := newSourceFlow(t, db, conformanceTable, "INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')")
			f.flows(t, flows)
			name := func(table string) string { return "lake." + f.namespace + "." + table }
			f.capture(t)
			f.capture(t, "BEGIN; UPDATE t SET v = 'a2' WHERE id = 1; DELETE FROM t WHERE id = 2; COMMIT")
			before := pgInstant(f.Rows(t, "history", name("t"))[1].Time(t, "__START_AT"))
			f.capture(t, "ALTER TABLE t RENAME TO u", "ALTER TABLE u RENAME COLUMN v TO w")
			f.loseState(t)
			f.capture(t, "UPDATE u SET w = 'a3' WHERE id = 1")
			f.capture(t, "ALTER TABLE u RENAME TO x")
			f.migrate(t, "DELETE FROM x WHERE id = 3")
			f.wantHistory(t, name("x"), "id w", "1 a [0,1)", "1 a2 [1,2)", "1 a3 [2,)", "2 b [0,1)", "3 c [0,3)")
			f.wantHistory(t, name("t"), "id v", "1 a [0,1)", "1 a2 [1,2)", "2 b [0,1)", "3 c [0,2)")
			if said := f.Run(t, "query", name("x"), "--as-of", before).Stderr; strings.Contains(said, "gap") {
				t.Fatalf("the time before the rename is a gap: %s", said)
			}
		}
	}
	onEachDatabase(t, map[string]func(*testing.T, sourceDatabase){
		"plain":            into("history: {from: db.$.*, into: lake, auto_cdc: {}}"),
		"two destinations": into("history: {from: db.$.*, into: [lake, sql], auto_cdc: {}}"),
		"with a new from": func(t *testing.T, db sourceDatabase) {
			f := newSourceFlow(t, db, conformanceTable, "INSERT INTO t VALUES (1, 'a'), (2, 'b')")
			f.flows(t, "history: {from: db.$.t, into: sql, auto_cdc: {}}")
			f.capture(t)
			f.capture(t, "UPDATE t SET v = 'a2' WHERE id = 1")
			f.flows(t, "history: {from: db.$.u, into: sql, auto_cdc: {}}")
			f.capture(t, "ALTER TABLE t RENAME TO u", "DELETE FROM u WHERE id = 2")
			f.migrate(t)
			f.wantHistory(t, "u", "id v", "1 a [0,1)", "1 a2 [1,)", "2 b [0,2)")
		},
		"and so does a view of it": func(t *testing.T, db sourceDatabase) {
			const view = "totals: {from: db.$.%s, steps: [aggregate: {select: [sum(id) AS ids]}], into: lake.main.totals, auto_cdc: {}, %s}"
			f := newSourceFlow(t, db, conformanceTable, "INSERT INTO t VALUES (1, 'a')")
			f.flows(t, fmt.Sprintf(view, "t", ""))
			f.capture(t)
			f.capture(t, "INSERT INTO t VALUES (2, 'b')")
			f.commit(t, "ALTER TABLE t RENAME TO u", "INSERT INTO u VALUES (4, 'c')")
			f.flows(t, fmt.Sprintf(view, "u", ""))
			f.Fails(t, 2, []string{"renamed_from: [" + f.namespace + ".t]"}, "run", "--once")
			f.flows(t, fmt.Sprintf(view, "u", "tables: {$.u: {renamed_from: [$.t]}}"))
			f.capture(t)
			f.migrate(t, "DELETE FROM u WHERE id = 1")
			f.wantHistory(t, "totals", "ids", "1 [0,1)", "3 [1,2)", "7 [2,3)", "6 [3,)")
			f.wantNoOpenGap(t)
		},
		"and a view that has run without it has a gap": func(t *testing.T, db sourceDatabase) {
			const flows = "history: {from: db.$.*, into: sql, auto_cdc: {}}\n  " +
				"totals: {from: db.$.%s, steps: [aggregate: {select: [sum(id) AS ids]}], into: lake.main.totals, auto_cdc: {}}"
			f := newSourceFlow(t, db, conformanceTable, "INSERT INTO t VALUES (1, 'a')")
			f.flows(t, fmt.Sprintf(flows, "t"))
			f.capture(t)
			f.capture(t, "ALTER TABLE t RENAME TO u")
			f.capture(t, "INSERT INTO u VALUES (4, 'c')")
			f.flows(t, fmt.Sprintf(flows, "u"))
			f.capture(t)
			f.wantRows(t, "ids", []string{"query", "totals"}, "5")
			if gaps := f.Run(t, "gaps", "totals").Stdout; !strings.Contains(gaps, "a table of the flow was renamed") {
				t.Fatalf("the view's gaps are:\n%s", gaps)
			}
		},
		"and back, with its key renamed": func(t *testing.T, db sourceDatabase) {
			f := newSourceFlow(t, db, conformanceTable, "INSERT INTO t VALUES (1, 'a')")
			f.capture(t)
			f.capture(t, "ALTER TABLE t RENAME TO u")
			f.capture(t, "ALTER TABLE u RENAME COLUMN id TO uid")
			f.capture(t, "ALTER TABLE u RENAME TO t")
			f.Run(t, "verify")
			f.wantHistory(t, "t", "id uid v", "MISSING 1 a [0,1)", "MISSING 1 a [2,)")
		},
		"but not past a new mask": func(t *testing.T, db sourceDatabase) {
			f := newSourceFlow(t, db, conformanceTable, "INSERT INTO t VALUES (1, 'a')")
			f.flows(t, "history: {from: db.$.*, into: lake, auto_cdc: {}}")
			f.capture(t)
			f.flows(t, `history: {from: db.$.*, into: lake, auto_cdc: {}, tables: {$.u: {mask: {v: "'masked'"}}}}`)
			pgContains(t, f.capture(t, "ALTER TABLE t RENAME TO u").Stderr, "begins a new history")
			f.wantHistory(t, "u", "id v", "1 masked [0,)")
		},
	})
}

func forgottenUnderEachName(t *testing.T, db sourceDatabase) {
	f := newSourceFlow(t, db, usersTable, "INSERT INTO users VALUES (2, 'other-mail', 'secret-hash', 0), (3, 'kept', 'secret-hash', 0)")
	f.flows(t, "history: {from: db.$.*, into: [lake, sql], auto_cdc: {}}")
	name := func(table string) string { return "lake." + f.namespace + "." + table }
	f.capture(t)
	f.capture(t, "ALTER TABLE users RENAME TO people", "ALTER TABLE people RENAME COLUMN pw TO hash")
	f.capture(t, "ALTER TABLE people RENAME TO members", "ALTER TABLE members RENAME COLUMN id TO uid")
	f.Run(t, "forget", name("members"), "--key", "uid=1", "--yes")
	f.Run(t, "forget", name("users"), "--key", "id=2", "--yes")
	f.Run(t, "forget", name("people"), "--column", "hash", "--yes")
	f.migrate(t, "UPDATE members SET n = 1")
	wantNowhere(t, f.Dir, "secret-mail", "other-mail", "secret-hash")

	t.Log("another table has the first name, and its keys are its own")
	f.capture(t, "CREATE TABLE users (id int PRIMARY KEY, email varchar(40)); INSERT INTO users VALUES (3, 'stranger')")
	pgContains(t, f.Run(t, "forget", name("members"), "--key", "uid=3", "--yes").Stderr, "has others now")
	f.wantRows(t, "email", []string{"query", name("users")}, "stranger")
}

func TestATableThatMovesKeepsItsPlaceInANamespace(t *testing.T) {
	moves := func(into string, follows func(schema string) string) func(*testing.T, sourceDatabase) {
		return func(t *testing.T, db sourceDatabase) {
			f := newSourceFlow(t, db, conformanceTable, "INSERT INTO t VALUES (1, 'a'), (2, 'b')")
			at := f.namespace
			configure := func() { f.flows(t, "history: {from: '"+follows(at)+"', into: "+into+", auto_cdc: {}}") }
			moveTo := func(schema string) {
				t.Helper()
				statement := fmt.Sprintf("RENAME TABLE %s.t TO %s.t", at, schema)
				if db.kind == "postgres" {
					statement = fmt.Sprintf("ALTER TABLE %s.t SET SCHEMA %s", at, schema)
				}
				at = schema
				configure()
				f.capture(t, "CREATE SCHEMA IF NOT EXISTS "+schema, statement)
			}
			configure()
			f.capture(t)
			moveTo("a" + f.namespace)
			f.capture(t, "UPDATE "+at+".t SET v = 'a2' WHERE id = 1")
			moveTo("z" + f.namespace)
			f.migrate(t, "DELETE FROM "+at+".t WHERE id = 2")
			f.wantHistory(t, "lake.one.t", "id v", "1 a [0,1)", "1 a2 [1,)", "2 b [0,2)")
			gaps := f.laterGaps(t)
			f.Run(t, "resync")
			f.wantLaterGaps(t, gaps...)
			moveTo(f.namespace)
			f.migrate(t, "UPDATE t SET v = 'a3'")
			f.wantRows(t, "id v", []string{"query", "lake.one.t"}, "1 a3")
			f.wantNoOpenGap(t)
		}
	}
	all := func(schema string) string { return "db.*" + strings.TrimLeft(schema, "az") + ".*" }
	onEachDatabase(t, map[string]func(*testing.T, sourceDatabase){
		"plain":            moves("lake.one", all),
		"two destinations": moves("[lake.one, sql.one]", all),
		"with a new from":  moves("lake.one", func(schema string) string { return "db." + schema + ".*" }),
	})
}

func forgottenAcrossRename(from, later, into string) func(*testing.T, sourceDatabase) {
	return func(t *testing.T, db sourceDatabase) {
		f := newSourceFlow(t, db, usersTable, "INSERT INTO users VALUES (2, 'kept', 'secret-hash', 0)")
		f.flows(t, "history: {from: "+from+", into: "+into+", auto_cdc: {}}")
		users := "lake." + f.namespace + ".users"
		people := "lake." + f.namespace + ".people"
		f.capture(t)
		f.Run(t, "forget", users, "--key", "id=1", "--yes")
		f.Run(t, "forget", users, "--column", "pw", "--yes")
		f.flows(t, "history: {from: "+later+", into: "+into+", auto_cdc: {}}")
		f.capture(t, "ALTER TABLE users RENAME TO people")
		f.capture(t, "UPDATE people SET n = 1")
		f.wantRows(t, "id n", []string{"query", people}, "2 1")
		wantNowhere(t, f.Dir, "secret-mail", "secret-hash")
		f.Run(t, "verify")

		f.Run(t, "forget", people, "--key", "id=1", "--allow-again")
		f.Run(t, "resync")
		f.wantRows(t, "id", []string{"query", people}, "1", "2")
	}
}

// A key that no index checks cannot tell two rows apart, so a history is right or has a gap.
func TestASharedKeyLeavesAGap(t *testing.T) {
	shared := func(flow, table string) func(*testing.T, sourceDatabase) {
		return func(t *testing.T, db sourceDatabase) {
			f := newSourceFlow(t, db, "CREATE TABLE pairs (a int, b int, n int); INSERT INTO pairs VALUES (1, 1, 1)")
			f.flows(t, flow)
			table := "lake." + f.namespace + "." + table
			f.capture(t)
			f.commit(t, "INSERT INTO pairs VALUES (1, 1, 2)")
			f.stops(t, "two rows", "varve resync")
			f.commit(t, "DELETE FROM pairs WHERE n = 2")
			f.Run(t, "resync")
			versions := f.Rows(t, "history", table)
			absent := versions[len(versions)-1].Time(t, "__START_AT").Add(-time.Microsecond)
			f.Fails(t, 0, []string{"has a gap"}, "query", table, "--as-of", absent.Format(time.RFC3339Nano))
			f.capture(t, "UPDATE pairs SET n = 3")
			if said := f.Run(t, "query", table).Stderr; strings.Contains(said, "gap") {
				t.Fatalf("the gap has not ended: %s", said)
			}
			f.wantRows(t, "a b n", []string{"query", table}, "1 1 3")
		}
	}
	onEachDatabase(t, map[string]func(*testing.T, sourceDatabase){
		"plain":            shared("h: {from: db.$.pairs, into: lake, auto_cdc: {keys: [a, b]}}", "pairs"),
		"two destinations": shared("h: {from: db.$.pairs, into: [lake, sql], auto_cdc: {keys: [a, b]}}", "pairs"),
		"steps": shared("h: {from: db.$.pairs, keys: [a, b], steps: [where: n > 0], into: lake.$.h, "+
			"auto_cdc: {}}", "h"),
	})
}
