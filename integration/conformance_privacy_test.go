package integration

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

// TestAuditAndPrivacyConformance holds both families of database to the same histories.
func TestAuditAndPrivacyConformance(t *testing.T) {
	t.Parallel()
	cases := map[string]func(*testing.T, sourceDatabase){
		"MetadataSaysWhyEachVersionBeganAndEnded": conformsInMetadata,
		"MasksHoldThroughRenamesAndResyncs":       conformsInMasks,
		"KeylessTablesNeverBreakWrites":           conformsInKeylessTables,
		"ABusyLogIsCopiedExactly":                 conformsInBusyLog,
		"NewColumnsAndTablesCanBeKeptOut":         conformsInNewcomers,
		"WhatIsForgottenStaysOut":                 conformsInForgetting,
		"OldVersionsAreDropped":                   conformsInRetention,
	}
	t.Run("postgresql", func(t *testing.T) {
		t.Parallel()
		server := testenv.Postgres(t, testenv.WithSetting("max_replication_slots", "20"))
		for name, test := range cases {
			t.Run(name, func(t *testing.T) { test(t, postgresSource(t, server)) })
		}
	})
	t.Run("mariadb", func(t *testing.T) {
		t.Parallel()
		server := testenv.MySQL(t, testenv.MariaDB)
		for name, test := range cases {
			t.Run(name, func(t *testing.T) { test(t, mysqlSource(server.NewDatabase(t))) })
		}
	})
}

// options writes the pipeline file with more keys of the flow, in which $ stands for the namespace.
func (f *sourceFlow) options(t *testing.T, keys string) {
	t.Helper()
	f.configure(t, flowSettings{flow: strings.ReplaceAll(keys, "$", f.namespace)})
}

func conformsInMetadata(t *testing.T, db sourceDatabase) {
	f := newSourceFlow(t, db, conformanceTable, "INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')",
		"CREATE TABLE u (id int PRIMARY KEY, v int)", "INSERT INTO u VALUES (1, 1), (2, 2)")
	const all = "metadata_columns: [start_op, end_op, transaction, position, recorded_at]"
	options := "tables: {$.t: {" + all + "}, $.u: {stored_as_scd_type: 1, " + all + "}}"
	f.options(t, options)
	f.capture(t)
	f.capture(t, "UPDATE t SET v = 'a2' WHERE id = 1", "DELETE FROM t WHERE id = 2",
		"UPDATE t SET id = 4 WHERE id = 3", "TRUNCATE t",
		"BEGIN; INSERT INTO t VALUES (5, 'e'); UPDATE t SET v = 'e2'; COMMIT", "UPDATE u SET v = 1")
	f.wantRows(t, "id __START_OP __END_OP", []string{"query", "u"}, "1 copy MISSING", "2 update MISSING")
	f.options(t, "exclude: db.$.t, tables: {$.u: {stored_as_scd_type: 1}}")
	f.capture(t, "UPDATE t SET v = 'unseen'", "UPDATE u SET v = 3")
	f.options(t, options)
	f.capture(t)
	f.Run(t, "resync")
	versions := f.wantHistory(t, "t", "id v __START_OP __END_OP", "1 a copy update [0,1)", "1 a2 update truncate [1,4)",
		"2 b copy delete [0,2)", "3 c copy key change [0,3)",
		"4 c key change truncate [3,4)", "5 e2 insert resync [5,6)", "5 unseen resync NULL [6,)")
	form := map[string]string{"postgres": `^\d+ [0-9A-F]+/[0-9A-F]+$`, "mysql": `^[0-9a-f-]+[-:]\d+ .+:\d+$`}[f.kind]
	if got := versions[1].Texts("__TRANSACTION", "__POSITION"); !regexp.MustCompile(form).MatchString(got) ||
		got == versions[4].Texts("__TRANSACTION", "__POSITION") {
		t.Errorf("an update has the transaction and position %s", got)
	}
	if first, second := versions[0].Time(t, "__RECORDED_AT"), versions[1].Time(t, "__RECORDED_AT"); first.IsZero() ||
		!first.Before(second) {
		t.Errorf("two versions were recorded at %v and %v", first, second)
	}
	f.Run(t, "verify")
}

func conformsInMasks(t *testing.T, db sourceDatabase) {
	f := newSourceFlow(t, db, "CREATE TABLE t (id int PRIMARY KEY, email varchar(40), city varchar(40))",
		"INSERT INTO t VALUES (1, 'zora@example.org', 'Trondheim')")
	f.Env = []string{"VARVE_MASK_KEY=" + maskKey}
	f.options(t, "mask: {emial: hmac}")
	f.Fails(t, 2, []string{`"emial"`}, "run", "--once")
	f.options(t, "mask: {id: null}")
	f.Fails(t, 2, []string{"part of the key"}, "run", "--once")
	f.options(t, "mask: {id: hmac, email: hmac}")
	f.capture(t)
	f.capture(t, "ALTER TABLE t RENAME COLUMN email TO contact", "UPDATE t SET id = 2, contact = 'amy@example.org'")
	f.Run(t, "resync")
	f.Run(t, "verify")
	f.wantRows(t, "id contact city", []string{"query", "t"}, hashed("2")+" "+hashed("amy@example.org")+" Trondheim")
	f.options(t, `mask: {id: hmac, email: hmac, city: "upper(left(city, 1))"}`)
	f.capture(t)
	f.Run(t, "verify")
	if got := f.texts(t, "city", "history", "t"); len(got) != 3 || f.texts(t, "city", "query", "t")[0] != "T" {
		t.Errorf("the cities are %q", got)
	}
	f.options(t, "mask: {id: hmac, contact: hmac}")
	f.commit(t, "ALTER TABLE t RENAME COLUMN contact TO address", "UPDATE t SET address = 'bob@example.org'")
	f.stops(t, `was masked under the name "contact"`, `the name "email"`)
	wantNowhere(t, f.Dir, "zora@example.org", "amy@example.org", "bob@example.org")
}

func conformsInKeylessTables(t *testing.T, db sourceDatabase) {
	f := newSourceFlow(t, db, conformanceTable, "CREATE TABLE log (v int)", "CREATE TABLE visits (site int, n int)",
		"CREATE TABLE other (v int)",
		"INSERT INTO log VALUES (1), (1)", "INSERT INTO visits VALUES (1, 1), (2, 1), (2, 2)",
		"INSERT INTO other VALUES (1)")
	f.options(t, "on_keyless: fail")
	f.stops(t, "has no primary key", "on_keyless is fail")
	const followed = "$.log: {on_keyless: append}, $.visits: {keys: [site]}"
	f.options(t, "tables: {$.other: {on_keyless: skip}, "+followed+"}")
	f.stops(t, "key site=2: two rows")
	f.capture(t, "DELETE FROM visits WHERE n = 2")
	log := f.capture(t, "INSERT INTO log VALUES (1), (2)", "UPDATE log SET v = 3 WHERE v = 2",
		"DELETE FROM log WHERE v = 3", "UPDATE other SET v = 2",
		"UPDATE visits SET n = 5 WHERE site = 1", "UPDATE visits SET site = 3 WHERE site = 2").Stderr
	pgContains(t, log, "updates and deletes are not stored")
	f.wantHistory(t, "log", "v", "1 [0,)", "1 [0,)", "1 [1,)", "2 [1,)")
	f.wantHistory(t, "visits", "site n", "1 1 [0,1)", "1 5 [1,)", "2 1 [0,2)", "3 1 [2,)")
	f.Run(t, "verify", "log")
	f.Fails(t, 0, []string{"visits: ok (2 rows", "log: not compared", ".other: left out"}, "verify")

	f.commit(t, "INSERT INTO visits VALUES (3, 9)")
	f.stops(t, "key site=3: two rows")
	f.commit(t, "DELETE FROM visits WHERE n = 9")
	f.Run(t, "resync")
	f.wantRows(t, "site n", []string{"query", "visits"}, "1 5", "3 1")
	f.wantRows(t, "v", []string{"query", "log"}, "1", "1", "1")

	f.options(t, "on_keyless: fail, exclude: db.$.other, tables: {"+followed+"}")
	daemon := f.Start(t, "run")
	f.commit(t, "INSERT INTO log VALUES (7)")
	f.awaitRow(t, daemon, "log", "v = 7")
	f.commit(t, "CREATE TABLE late (v int)")
	pgContains(t, daemon.Wait(t).Stderr, "late has no primary key", "on_keyless is fail")
}

func conformsInBusyLog(t *testing.T, db sourceDatabase) {
	f := newSourceFlow(t, db, "CREATE TABLE log (v int)", "INSERT INTO log VALUES (0)")
	f.options(t, "on_keyless: append")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	run := f.connect(t)
	rows := 1
	written := make(chan error, 1)
	go func() {
		var err error
		for ; err == nil && ctx.Err() == nil; rows++ {
			err = run("INSERT INTO log VALUES (0)")
		}
		written <- err
	}()
	f.capture(t)
	stop()
	if err := <-written; err != nil {
		t.Fatal(err)
	}
	f.capture(t)
	if got := len(f.Rows(t, "history", "log")); got != rows {
		t.Fatalf("the history has %d of %d rows", got, rows)
	}
}

func conformsInNewcomers(t *testing.T, db sourceDatabase) {
	f := newSourceFlow(t, db, conformanceTable, "INSERT INTO t VALUES (1, 'a')")
	f.options(t, "on_new_table: ignore, on_new_column: ignore")
	f.capture(t)
	f.capture(t, "CREATE TABLE u (id int PRIMARY KEY, v varchar(20))", "INSERT INTO u VALUES (1, 'table secret')",
		"ALTER TABLE t ADD w varchar(20)", "UPDATE t SET w = 'column secret'")
	f.wantHistory(t, "t", "v w", "a MISSING [0,)")
	f.Fails(t, 0, []string{".u: left out (it is new"}, "verify")
	f.options(t, "on_new_table: fail, on_new_column: ignore")
	f.stops(t, ".u is new")
	f.Fails(t, 1, []string{".u is new"}, "check")
	f.options(t, "on_new_table: ignore, on_new_column: fail")
	f.commit(t, "UPDATE t SET v = 'b'")
	f.stops(t, `new column "w"`)
	wantNowhere(t, f.Dir, "table secret", "column secret")
	f.options(t, "on_new_table: fail, tables: {$.u: {}}")
	f.capture(t)
	f.wantRows(t, "v w", []string{"query", "t"}, "b column secret")
	f.wantRows(t, "v", []string{"query", "u"}, "table secret")
	f.Run(t, "verify")
}

func conformsInForgetting(t *testing.T, db sourceDatabase) {
	f := newSourceFlow(t, db, "CREATE TABLE t (site int, id int, v varchar(20), w varchar(20), PRIMARY KEY (site, id))",
		"INSERT INTO t VALUES (1, 1, 'first secret', NULL), (1, 2, 'kept', 'column secret')")
	f.capture(t)
	f.capture(t, "UPDATE t SET v = 'second secret' WHERE id = 1")
	f.commit(t, "UPDATE t SET v = 'unread secret' WHERE id = 1")
	wantIn(t, f.Dir, "second secret", ".parquet", ".varve")
	f.Fails(t, 0, []string{"2 versions"}, "forget", "t", "--key", "id=1", "--key", "site=1", "--yes")
	f.Run(t, "forget", "t", "--column", "w", "--yes")
	pgContains(t, f.capture(t, "UPDATE t SET v = 'kept2' WHERE id = 2").Stderr, "a key that was forgotten")
	f.Run(t, "resync")
	f.wantHistory(t, "t", "id v w", "2 kept NULL [0,1)", "2 kept2 NULL [1,)")
	f.Fails(t, 0, []string{"keys: 1, columns: 1"}, "verify")
	f.Run(t, "run", "--once", "--full-refresh", "history")
	wantNowhere(t, f.Dir, "first secret", "second secret", "unread secret", "column secret")
	f.Run(t, "forget", "t", "--column", "w", "--allow-again")
	f.Run(t, "resync")
	f.wantRows(t, "id w", []string{"query", "t"}, "2 column secret")
}

func conformsInRetention(t *testing.T, db sourceDatabase) {
	f := newSourceFlow(t, db, conformanceTable, "CREATE TABLE u (id int PRIMARY KEY)",
		"INSERT INTO t VALUES (1, 'a'), (2, 'b')", "INSERT INTO u VALUES (1)")
	f.options(t, "retain: 1h")
	f.capture(t)
	f.capture(t, "UPDATE t SET v = 'a2' WHERE id = 1", "DELETE FROM u")
	began := f.wantHistory(t, "t", "v", "a [0,1)", "a2 [1,)", "b [0,)")[0].Text("__START_AT")
	f.options(t, "retain: 1s, tables: {$.u: {retain: forever}}")
	daemon := f.Start(t, "run")
	for _, v := range []string{"a3", "a4"} {
		f.commit(t, "UPDATE t SET v = '"+v+"' WHERE id = 1")
		daemon.Await(t, "the old versions to go", func() bool {
			return fmt.Sprint(f.texts(t, "v", "history", "t")) == "["+v+" b]"
		})
	}
	daemon.Stop(t)
	if strings.Contains(daemon.Log(), "rebuilding") {
		t.Errorf("the index was rebuilt:\n%s", daemon.Log())
	}
	f.wantHistory(t, "u", "id", "1 [0,1)")
	f.Fails(t, 0, []string{"begins at"}, "query", "t", "--as-of", began)
	f.Run(t, "verify")
}
