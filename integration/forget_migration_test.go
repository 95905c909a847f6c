package integration

import (
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

// forgetting returns a flow into some destinations that has stored a table t, and has then forgotten part of it.
func forgetting(t *testing.T, db sourceDatabase, into, table string, what ...string) *sourceFlow {
	f := newSourceFlow(t, db, table)
	f.flows(t, "history: {from: db.$.*, into: "+into+", auto_cdc: {}}")
	f.capture(t)
	f.Run(t, append([]string{"forget", "lake." + f.namespace + ".t", "--yes"}, what...)...)
	return f
}

func TestWhatWasForgottenStaysSoThroughMigrations(t *testing.T) {
	const table = "CREATE TABLE t (id int PRIMARY KEY, v varchar(20)); INSERT INTO t VALUES (1, 'secret-value')"
	joinsTheKey := func(into string) func(*testing.T, sourceDatabase) {
		return func(t *testing.T, db sourceDatabase) {
			f := forgetting(t, db, into, table, "--column", "v")
			f.commit(t, db.setKey("id, v"))
			f.stops(t, "was forgotten", "change the key back", "--allow-again")
			f.capture(t, db.setKey("id"))
			wantNowhere(t, f.Dir, "secret-value")

			name := "lake." + f.namespace + ".t"
			f.commit(t, db.setKey("id, v"))
			f.stops(t, "was forgotten")
			f.Run(t, "forget", name, "--column", "v", "--allow-again")
			f.capture(t)
			f.wantRows(t, "id v", []string{"query", name}, "1 secret-value")
		}
	}
	keyRetyped := func(from, value, other, to string) func(*testing.T, sourceDatabase) {
		return func(t *testing.T, db sourceDatabase) {
			f := forgetting(t, db, "lake", "CREATE TABLE t (id "+from+" PRIMARY KEY, v varchar(20));"+
				"INSERT INTO t VALUES ('"+value+"', 'secret-value'), ('"+other+"', 'kept')", "--key", "id="+value)
			if db.kind == "mysql" {
				f.capture(t, db.retype("id", strings.Replace(to, "timestamptz", "datetime(6)", 1)))
			} else {
				f.capture(t, "SET TIME ZONE 'UTC'; "+db.retype("id", to))
			}
			f.migrate(t, "UPDATE t SET v = concat(v, '!')")
			f.wantRows(t, "v", []string{"query", "lake." + f.namespace + ".t"}, "kept!")
			wantNowhere(t, f.Dir, "secret-value")
		}
	}
	// The new key gives the forgotten row's value to another row, and back.
	keyOverlaps := func(into string) func(*testing.T, sourceDatabase) {
		return func(t *testing.T, db sourceDatabase) {
			f := forgetting(t, db, into, table+", (2, 'b'), (3, 'c'), (4, 'd')", "--key", "id=1")
			query := []string{"query", "lake." + f.namespace + ".t"}
			f.capture(t, "ALTER TABLE t ADD n bigint", "UPDATE t SET n = id % 4 + 1")
			f.capture(t, db.setKey("n"))
			f.capture(t, "UPDATE t SET v = concat(v, '!')")
			f.wantRows(t, "n v", query, "1 d!", "3 b!", "4 c!")
			f.Run(t, "verify")
			f.Run(t, "forget", query[1], "--key", "n=1", "--yes")
			f.capture(t, "UPDATE t SET v = concat(v, '!')")
			f.wantRows(t, "n v", query, "3 b!!", "4 c!!")
			f.capture(t, db.setKey("id"))
			f.wantRows(t, "id v", query, "2 b!!", "3 c!!")
			if into != "lake" { // The copy has brought the row through the state that the destinations share.
				f.Run(t, "forget", query[1], "--key", "id=1", "--yes")
			}
			wantNowhere(t, f.Dir, "secret-value")
		}
	}
	onEachDatabase(t, map[string]func(*testing.T, sourceDatabase){
		"another key has the same values":                     keyOverlaps("lake"),
		"another key of two destinations has the same values": keyOverlaps("[lake, sql]"),
		"a column joins the key":                              joinsTheKey("lake"),
		"a column joins the key of two destinations":          joinsTheKey("[lake, sql]"),
		"an integer key becomes a decimal":                    keyRetyped("int", "10", "100", "decimal(12,2)"),
		"a decimal key gets more places":                      keyRetyped("decimal(6,2)", "1.50", "15", "decimal(12,4)"),
		"a date becomes a timestamp":                          keyRetyped("date", "2026-01-31", "2026-02-01", "timestamptz"),
		"a column is renamed under another table name": func(t *testing.T, db sourceDatabase) {
			f := forgetting(t, db, "lake", table, "--column", "v")
			f.capture(t, "ALTER TABLE t RENAME TO u")
			f.capture(t, "ALTER TABLE u RENAME COLUMN v TO w")
			f.capture(t, "ALTER TABLE u RENAME TO t")
			f.Run(t, "verify")
			wantNowhere(t, f.Dir, "secret-value")
		},
	})
}

func TestARenamedColumnStaysForgottenInADetachedPartition(t *testing.T) {
	t.Parallel()
	f := forgetting(t, postgresSource(t, testenv.Postgres(t)), "lake", `
		CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
		CREATE TABLE p PARTITION OF t FOR VALUES FROM (0) TO (9);
		INSERT INTO t VALUES (1, 'secret-value')`, "--column", "v")
	f.capture(t, "ALTER TABLE t RENAME v TO w")
	f.capture(t, "ALTER TABLE t DETACH PARTITION p")
	f.wantRows(t, "id w", []string{"query", "lake.public.p"}, "1 MISSING")
	wantNowhere(t, f.Dir, "secret-value")
}
