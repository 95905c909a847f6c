package integration

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

const conformanceTable = "CREATE TABLE t (id int PRIMARY KEY, v varchar(20))"

// TestSourceConformance holds every kind of database to the same histories.
func TestSourceConformance(t *testing.T) {
	t.Parallel()
	t.Run("postgresql", func(t *testing.T) {
		t.Parallel()
		server := testenv.Postgres(t, testenv.WithSetting("max_replication_slots", "40"))
		sourceConforms(t, func(t *testing.T) sourceDatabase { return postgresSource(t, server) })
	})
	for _, flavour := range testenv.MySQLFlavours() {
		t.Run(string(flavour), func(t *testing.T) {
			t.Parallel()
			server := testenv.MySQL(t, flavour)
			sourceConforms(t, func(t *testing.T) sourceDatabase { return mysqlSource(server.NewDatabase(t)) })
		})
	}
}

func sourceConforms(t *testing.T, newDatabase func(*testing.T) sourceDatabase) {
	for _, c := range []struct {
		name string
		test func(*testing.T, sourceDatabase)
	}{
		{"EachKindOfChangeMakesItsVersions", conformsInChanges},
		{"ATransactionMakesOneVersionOfARow", conformsInTransactions},
		{"TruncateClosesEveryVersion", conformsInTruncate},
		{"NewColumnsAndTablesAreFollowed", conformsInAdditions},
		{"ADroppedColumnStaysInOlderVersions", conformsInDroppedColumn},
		{"EachChangeIsReadWithTheColumnsOfItsTime", conformsInRenames},
		{"TypesWidenOrStartANewColumn", conformsInTypeChanges},
		{"ALosslessTypeChangeConvertsThePast", conformsInConversions},
		{"AConstantDefaultCostsNoCopyAndNoVersion", conformsInDefaults},
		{"AKeyColumnIsSwappedForAnother", conformsInKeySwap},
		{"AKeyGainsAColumn", conformsInWiderKey},
		{"OptionsFollowARenamedColumn", conformsInRenamedOptions},
		{"DroppedTablesAreClosedAndMayComeBack", conformsInDroppedTables},
		{"ResyncStoresOnlyDifferences", conformsInResync},
		{"TheLogGoesOnDuringAResync", conformsDuringResync},
		{"ABadTableIsSuspendedUntilItsResync", conformsInSuspension},
		{"AStandbyTakesOver", conformsAsStandby},
		{"ALostStateFolderIsRebuilt", conformsInLostState},
		{"BothTriggersGiveOneHistoryAcrossRestarts", conformsInTriggers},
		{"UpdatesWithinASecondKeepTheirOrder", conformsInBursts},
		{"EveryCommandWorks", conformsInCommands},
		{"TransfersSurviveKills", conformsInTransfers},
	} {
		t.Run(c.name, func(t *testing.T) { c.test(t, newDatabase(t)) })
	}
}

func conformsInChanges(t *testing.T, db sourceDatabase) {
	f := newSourceFlow(t, db, conformanceTable, "INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, NULL)")
	f.capture(t)
	f.wantHistory(t, "t", "id v", "1 a [0,)", "2 b [0,)", "3 NULL [0,)")
	f.capture(t,
		"INSERT INTO t VALUES (4, '')",
		"UPDATE t SET v = 'a2' WHERE id = 1",
		"UPDATE t SET v = v",
		"DELETE FROM t WHERE id = 2",
		"UPDATE t SET id = 5 WHERE id = 3",
		"INSERT INTO t VALUES (2, 'b')")
	f.wantHistory(t, "t", "id v", "1 a [0,2)", "1 a2 [2,)", "2 b [0,3)", "2 b [5,)", "3 NULL [0,4)",
		"4  [1,)", "5 NULL [4,)")
}

func conformsInTransactions(t *testing.T, db sourceDatabase) {
	f := newSourceFlow(t, db, conformanceTable, "INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')")
	f.capture(t)
	f.capture(t, `BEGIN;
		UPDATE t SET v = 'x' WHERE id = 1; UPDATE t SET v = 'y' WHERE id = 1;
		INSERT INTO t VALUES (9, 'brief'); DELETE FROM t WHERE id = 9;
		SAVEPOINT s; DELETE FROM t; ROLLBACK TO SAVEPOINT s;
		UPDATE t SET id = 0 WHERE id = 2; UPDATE t SET id = 2 WHERE id = 3; UPDATE t SET id = 3 WHERE id = 0;
		COMMIT`,
		"BEGIN; DELETE FROM t; ROLLBACK",
		"BEGIN; DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (1, 'y'); COMMIT")
	f.wantHistory(t, "t", "id v", "1 a [0,1)", "1 y [1,)", "2 b [0,1)", "2 c [1,)", "3 c [0,1)", "3 b [1,)")
}

func conformsInTruncate(t *testing.T, db sourceDatabase) {
	f := newSourceFlow(t, db, conformanceTable, "INSERT INTO t VALUES (1, 'a')")
	f.capture(t)
	f.capture(t, "INSERT INTO t VALUES (2, 'b')", "TRUNCATE TABLE t", "INSERT INTO t VALUES (2, 'b')")
	f.wantHistory(t, "t", "id v", "1 a [0,2)", "2 b [1,2)", "2 b [3,)")
}

func conformsInAdditions(t *testing.T, db sourceDatabase) {
	f := newSourceFlow(t, db, conformanceTable, "INSERT INTO t VALUES (1, 'a'), (2, 'b')")
	f.capture(t)
	f.capture(t, "UPDATE t SET v = 'a2' WHERE id = 1", "ALTER TABLE t ADD COLUMN c int",
		"UPDATE t SET c = 5 WHERE id = 1")
	f.wantHistory(t, "t", "id v c", "1 a NULL [0,1)", "1 a2 NULL [1,2)", "1 a2 5 [2,)", "2 b NULL [0,)")

	f.capture(t, "ALTER TABLE t ADD COLUMN d int DEFAULT 7", "CREATE TABLE u (id int PRIMARY KEY)",
		"INSERT INTO u VALUES (1)")
	f.wantHistory(t, "t", "id c d", "1 NULL NULL [0,1)", "1 NULL NULL [1,2)", "1 5 7 [2,)", "2 NULL 7 [0,)")
	f.capture(t, "INSERT INTO u VALUES (2)")
	f.wantHistory(t, "u", "id", "1 [0,)", "2 [1,)")
}

func conformsInLostState(t *testing.T, db sourceDatabase) {
	f := newSourceFlow(t, db, conformanceTable, "INSERT INTO t VALUES (1, 'a'), (2, 'b')")
	f.capture(t)
	f.capture(t, "UPDATE t SET v = 'a2' WHERE id = 1")
	if err := os.Rename(filepath.Join(f.Dir, ".varve"), filepath.Join(f.Dir, "lost")); err != nil {
		t.Fatal(err)
	}
	f.capture(t, "UPDATE t SET v = 'a3' WHERE id = 1", "DELETE FROM t WHERE id = 2")
	f.wantHistory(t, "t", "id v", "1 a [0,1)", "1 a2 [1,2)", "1 a3 [2,)", "2 b [0,3)")
}

func conformsInTriggers(t *testing.T, db sourceDatabase) {
	f := newSourceFlow(t, db, conformanceTable, "INSERT INTO t VALUES (1, 'stopped')")
	f.capture(t)
	for _, trigger := range []string{"real-time", "200ms"} {
		f.configure(t, flowSettings{trigger: trigger})
		daemon := f.Start(t, "run")
		for _, v := range []string{"starting", trigger} {
			f.commit(t, "UPDATE t SET v = '"+v+"'")
			f.awaitRow(t, daemon, "t", "v = '"+v+"'")
		}
		daemon.Stop(t)
		f.commit(t, "UPDATE t SET v = 'stopped'")
	}
	f.capture(t)
	f.wantHistory(t, "t", "v", "stopped [0,1)", "starting [1,2)", "real-time [2,3)", "stopped [3,4)", "starting [4,5)",
		"200ms [5,6)", "stopped [6,)")
}

func conformsInBursts(t *testing.T, db sourceDatabase) {
	const updates = 300
	f := newSourceFlow(t, db, conformanceTable, "INSERT INTO t VALUES (1, '0')")
	f.capture(t)
	run := db.connect(t)
	statements, want := []string{}, []string{}
	if db.kind == "mysql" { // MariaDB then logs them all with one time, however slow the machine
		statements = append(statements, "SET timestamp = UNIX_TIMESTAMP()")
	}
	for i := range updates {
		statements = append(statements, fmt.Sprintf("UPDATE t SET v = '%d'", i+1))
		want = append(want, fmt.Sprintf("%d [%[1]d,%d)", i, i+1))
	}
	for _, sql := range statements {
		if err := run(sql); err != nil {
			t.Fatal(err)
		}
	}
	f.capture(t)
	f.wantHistory(t, "t", "v", append(want, fmt.Sprintf("%d [%[1]d,)", updates))...)
}

func conformsInCommands(t *testing.T, db sourceDatabase) {
	f := newSourceFlow(t, db, conformanceTable, "INSERT INTO t VALUES (1, 'a'), (2, 'b')")
	file := filepath.Join(f.Dir, "varve.yaml")
	table := db.namespace + ".t"
	address, err := url.Parse(db.url)
	if err != nil || os.Remove(file) != nil {
		t.Fatal("cannot prepare for init: ", err)
	}
	password, _ := address.User.Password()
	variable := map[string]string{"postgres": "PGPASSWORD", "mysql": "MYSQL_PWD"}[db.kind]
	said := f.Fails(t, 0, []string{"export " + variable}, "init", db.url)
	if text, err := os.ReadFile(file); err != nil || strings.Contains(string(text)+said.Stdout+said.Stderr, password) {
		t.Fatalf("init gave the password away, or wrote nothing (%v):\n%s%s", err, text, said.Stdout)
	}
	f.Env = []string{variable + "=" + password}
	f.Fails(t, 0, []string{"1 table of", "Ready to run"}, "check")

	f.capture(t)
	f.capture(t, "UPDATE t SET v = 'a2' WHERE id = 1", "DELETE FROM t WHERE id = 2", "INSERT INTO t VALUES (3, 'c')")
	copied := f.wantHistory(t, table, "id v", "1 a [0,1)", "1 a2 [1,)", "2 b [0,2)", "3 c [3,)")[0].Text("__START_AT")
	f.wantRows(t, "id v", []string{"query", table}, "1 a2", "3 c")
	f.wantRows(t, "id v", []string{"query", table, "--as-of", copied}, "1 a", "2 b")
	f.wantRows(t, "change id", []string{"diff", table, "--from", copied}, "changed 1", "removed 2", "added 3")
	f.wantRows(t, "name kind", []string{"tables"}, table+" scd2")

	f.commit(t, "UPDATE t SET v = 'not captured yet'")
	f.Fails(t, 0, []string{table + ": ok (2 rows, 4 versions)"}, "verify")
	f.Run(t, "drop", "--yes")
	f.wantRows(t, "id v", []string{"query", table}, "1 a2", "3 c")
}
