package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

// newRole makes a role with a password, and returns its name and URL.
func (f *pgFlow) newRole(attributes string) (name, url string) {
	f.t.Helper()
	name = "role_" + f.name
	f.exec(fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD 'sesame' %s", name, attributes))
	return name, f.db.URLAs(name, "sesame")
}

// Each version is followed over TLS alone, by a role that is no superuser.
func TestPostgresVersions(t *testing.T) {
	for _, major := range testenv.PostgresVersions() {
		t.Run(fmt.Sprint(major), func(t *testing.T) {
			t.Parallel()
			server := testenv.Postgres(t, testenv.WithVersion(major), testenv.WithTLS(),
				testenv.WithHBA("hostnossl all all 127.0.0.1/32 reject"))
			f := newPGFlow(t, server.NewDatabase(t), "")
			role, url := f.newRole("REPLICATION")
			f.configure(pgOptions{url: url + "?sslmode=verify-full&sslrootcert=" + server.CAFile()})
			log := f.sync(fmt.Sprintf(`GRANT CREATE ON DATABASE %s TO %s; GRANT ALL ON SCHEMA public TO %[2]s; SET ROLE %[2]s;
				CREATE TABLE t (id int PRIMARY KEY, n int, twice int GENERATED ALWAYS AS (n * 2) STORED, large text);
				ALTER TABLE t ALTER large SET STORAGE EXTERNAL; INSERT INTO t VALUES (1, 1, DEFAULT, repeat('x', 9000));
				CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE p (id int PRIMARY KEY, m mood) PARTITION BY RANGE (id);
				CREATE TABLE p1 PARTITION OF p DEFAULT; INSERT INTO p VALUES (1, 'sad')`, f.db.Name, role))

			daemon := f.start()
			f.exec("UPDATE t SET id = 2, n = 2; UPDATE p SET id = 2", "ALTER TABLE t ADD c int")
			f.commit(daemon, "UPDATE t SET c = 3")
			server.Restart(t)
			f.commit(daemon, "INSERT INTO t VALUES (3, 3); DELETE FROM p")
			f.verify()
			daemon.Stop(t)
			pgContains(t, daemon.Log(), "starting again")
			f.sync("TRUNCATE t")

			f.expect("p", "id m", "1 sad [0,1)", "2 sad [1,2)")
			if major >= 18 {
				f.expect("t", "id twice c", "1 2 NULL [0,1)", "2 4 NULL [1,2)", "2 4 3 [2,4)", "3 6 NULL [3,4)")
			} else {
				pgContains(t, log, "generated column", "twice", "left out")
				f.expect("t", "id twice c", "1 MISSING NULL [0,1)", "2 MISSING NULL [1,2)", "2 MISSING 3 [2,4)",
					"3 MISSING NULL [3,4)")
			}
			f.expectNoGap()
			f.Run(t, "drop", "--yes")
			f.expectPublished()
		})
	}
}

func TestPostgresSlotsAndPublications(t *testing.T) {
	pgCases(t, testenv.Postgres(t), map[string]func(*testing.T, *pgFlow){
		"a role that only reads follows an administrator's publication and slot": pgFollowsAdministratorsSetUp,

		"the slot advances while the followed tables are idle": func(t *testing.T, f *pgFlow) {
			f.exec(pgTable+"CREATE TABLE busy (id int PRIMARY KEY)", "CREATE PUBLICATION "+f.slot()+" FOR ALL TABLES")
			f.configure(pgOptions{from: "db.public.t", trigger: "1h"})
			daemon := f.start()
			f.exec("INSERT INTO busy VALUES (1)") // published, and not followed
			f.db.Server.NewDatabase(t).Exec(t, "CREATE TABLE elsewhere AS SELECT generate_series(1, 50000)")
			now := f.clock()
			end := testenv.QueryValue[string](t, f.db, "SELECT pg_current_wal_lsn()::text")
			daemon.Await(t, "the slot and complete_through to advance", func() bool {
				return f.holds(fmt.Sprintf("SELECT confirmed_flush_lsn >= '%s' FROM pg_replication_slots WHERE "+
					"slot_name = '%s'", end, f.slot())) &&
					f.progress().Stamp.Time().After(now)
			})
		},
		"a dropped slot stops the flow, or is resynced": func(_ *testing.T, f *pgFlow) {
			pgLosesPosition(f, "no longer exists", f.dropSlot)
		},
		"a slot that another reader moved stops the flow, or is resynced": func(_ *testing.T, f *pgFlow) {
			pgLosesPosition(f, "past the flow's position", func() {
				f.exec("SELECT pg_replication_slot_advance('" + f.slot() + "', pg_current_wal_lsn())")
			})
		},
		"a dropped publication stops the flow, or is resynced": func(_ *testing.T, f *pgFlow) {
			pgLosesPosition(f, "the publication "+f.slot()+" no longer exists", func() {
				f.exec("DROP PUBLICATION " + f.slot())
			})
		},
		"a resync gets past a transaction from the future": func(t *testing.T, f *pgFlow) {
			f.sync(pgTable + "INSERT INTO t VALUES (1, 'a')")
			f.exec("UPDATE t SET v = 'b'")
			unseen, conn := f.clock(), f.db.Connect(t)
			for _, sql := range []string{
				"SELECT pg_replication_origin_create('future'), pg_replication_origin_session_setup('future')",
				"SELECT pg_replication_origin_xact_setup('0/1', now() + '1 day'); UPDATE t SET v = 'c'",
			} {
				if _, err := conn.Exec(t.Context(), sql); err != nil {
					t.Fatal(err)
				}
			}
			f.stops("the log dates a transaction", "varve resync")
			f.Run(t, "resync")
			f.sync("UPDATE t SET v = 'd'")
			f.expect("t", "id v", "1 a [0,1)", "1 b [1,2)", "1 c [2,3)", "1 d [3,)")
			f.expectGap("", unseen)
		},
		"a copy of the pipeline with another target does not take the slot": func(t *testing.T, f *pgFlow) {
			f.sync(pgTable + "INSERT INTO t VALUES (1, 'a')")
			f.exec("UPDATE t SET v = 'b'", "UPDATE t SET v = 'c'")
			file, err := os.ReadFile(filepath.Join(f.Dir, "varve.yaml"))
			if err != nil {
				t.Fatal(err)
			}
			other := testenv.NewPipeline(t, string(file))
			other.Fails(t, 1, []string{"feeds a history", "another `name`"}, "check")
			other.Fails(t, 1, []string{"feeds a history", "another `name`"}, "run", "--once")
			f.Run(t, "check")
			f.sync()
			f.expect("t", "id v", "1 a [0,1)", "1 b [1,2)", "1 c [2,)")
			f.expectNoGap()
			other.Run(t, "drop", "--yes")
			other.Run(t, "run", "--once")
		},
		"drop asks, releases the slot and the publication, and leaves the tables": func(t *testing.T, f *pgFlow) {
			const left = "SELECT (SELECT count(*) FROM pg_publication) + count(*) FROM pg_replication_slots WHERE " +
				"database = current_database()"
			f.exec(pgTable + "INSERT INTO t VALUES (1, 'a')")
			f.Run(t, "check")
			if !f.holds("(" + left + ") = 0") {
				t.Fatal("check made something")
			}
			f.sync()
			pgOneMessage(t, f.Try(t, "drop"), 1, "nothing was dropped")
			if !f.holds("(" + left + ") = 2") {
				t.Fatal("drop did not wait for a yes")
			}
			pgContains(t, f.Run(t, "drop", "--yes").Stdout, "replication slot "+f.slot(), "publication "+f.slot())
			if !f.holds("(" + left + ") = 0") {
				t.Fatal("drop left something")
			}
			pgContains(t, f.Run(t, "drop", "--yes").Stdout, "nothing to remove")
			f.expect("t", "id v", "1 a [0,)")
		},
	})
}

func pgFollowsAdministratorsSetUp(t *testing.T, f *pgFlow) {
	_, url := f.newRole("")
	f.configure(pgOptions{
		url: url, from: "db.shop.*", source: "slot: shop_cdc, publication: ShopCDC, manage_publication: false",
	})
	f.exec(`CREATE SCHEMA shop; CREATE TABLE shop.t (id int PRIMARY KEY, v text); ALTER TABLE shop.t ENABLE ROW LEVEL SECURITY; CREATE TABLE shop.bare (a int)`,
		"SELECT pg_create_logical_replication_slot('shop_cdc', 'pgoutput')",
		"INSERT INTO shop.t VALUES (1, 'a')") // in the slot, and from before the publication
	f.Fails(t, 1, []string{
		"lacks the REPLICATION privilege", "ShopCDC does not exist", "privilege to read shop.t", "row security",
	}, "check")

	psql := exec.CommandContext(t.Context(), f.db.Server.Bin("psql"), "--no-psqlrc", "--set=ON_ERROR_STOP=1", f.db.URL)
	psql.Stdin = strings.NewReader(f.Run(t, "check", "--print-sql").Stdout)
	if output, err := psql.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	pgContains(t, f.Run(t, "check").Stdout, "Ready to run")
	f.sync("UPDATE shop.t SET v = 'b'")
	f.sync("UPDATE shop.t SET v = 'c'; UPDATE shop.bare SET a = 1; CREATE TABLE shop.late (id int PRIMARY KEY)",
		"INSERT INTO shop.late VALUES (1); CREATE TABLE shop.later (id int); UPDATE shop.later SET id = 1")
	f.expect("shop.late", "id", "1 [0,)")
	f.sync("INSERT INTO shop.later VALUES (2); ALTER TABLE shop.later ADD PRIMARY KEY (id)")
	f.expect("shop.later", "id", "2 [0,)")
	f.expect("shop.t", "id v", "1 b [0,1)", "1 c [1,)")
	f.verify()
	f.Run(t, "drop", "--yes")
	f.expectPublished("late", "later", "t")
}

func pgLosesPosition(f *pgFlow, reason string, lose func()) {
	f.sync(pgTable + "INSERT INTO t VALUES (1, 'a'), (2, 'b')")
	f.exec("DELETE FROM t WHERE id = 1")
	unseen := f.clock()
	lose()
	f.stops(reason, "varve resync", "on_lost_position: resync")
	f.stops(reason)
	f.Fails(f.t, 3, []string{"id=1"}, "verify")
	f.configure(pgOptions{source: "on_lost_position: resync"})
	f.sync()
	f.sync("UPDATE t SET v = 'c'")
	f.expect("t", "id v", "1 a [0,1)", "2 b [0,2)", "2 c [2,)")
	f.expectGap(reason, unseen)
}

func TestPostgresInvalidatedSlotStopsTheFlowOrIsResynced(t *testing.T) {
	t.Parallel()
	f := newPGFlow(t, testenv.Postgres(t, testenv.WithSetting("max_slot_wal_keep_size", "1MB")).NewDatabase(t), "")
	pgLosesPosition(f, "has invalidated", func() {
		testenv.Eventually(t, "the slot to be lost", func() bool {
			f.exec("SELECT pg_logical_emit_message(true, '', '')", "SELECT pg_switch_wal()", "CHECKPOINT")
			return f.holds("SELECT wal_status = 'lost' FROM pg_replication_slots")
		})
		f.exec("ALTER SYSTEM SET max_slot_wal_keep_size = -1", "SELECT pg_reload_conf()")
		pgContains(t, f.Run(t, "check").Stdout, "has invalidated")
	})
}

func TestPostgresSIGTERMExitsWithZeroAtEveryStage(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t)
	f := newPGFlow(t, server.NewDatabase(t), "")
	f.exec(pgTable + "INSERT INTO t VALUES (1, 'a')")

	t.Log("while an open transaction holds up the slot")
	open := f.db.Connect(t)
	_, err := open.Exec(t.Context(), "BEGIN; SELECT pg_current_xact_id()")
	guaranteeCheck(t, err)
	daemon := f.Start(t, "run")
	daemon.Await(t, "the slot to wait", func() bool {
		return f.holds("SELECT count(*) > 0 FROM pg_locks WHERE NOT granted")
	})
	daemon.Stop(t)
	testenv.Eventually(t, "the unfinished slot to go", func() bool {
		return f.holds("SELECT count(*) = 0 FROM pg_replication_slots")
	})
	guaranteeCheck(t, open.Close(t.Context()))

	t.Log("within the copy")
	address, stalled := pgStallCopy(t, server.Address(), `"t"`, 0)
	f.configure(pgOptions{url: strings.Replace(f.db.URL, server.Address(), address, 1)})
	daemon = f.Start(t, "run")
	daemon.Await(t, "the copy", func() bool { return stalled.Err() != nil })
	daemon.Stop(t)

	t.Log("within a batch")
	f.configure(pgOptions{trigger: "1h"})
	daemon = f.start()
	daemon.Await(t, "the copy's commit", func() bool { return f.progress().Stamp != 0 })
	f.exec("UPDATE t SET v = 'b'")
	daemon.Stop(t)

	t.Log("while the server is down")
	daemon = f.start()
	server.Crash(t)
	daemon.Await(t, "a second try", func() bool { return strings.Contains(daemon.Log(), "cannot connect") })
	daemon.Stop(t)
	server.Start(t)
	f.sync()
	f.expect("t", "id v", "1 a [0,1)", "1 b [1,)")
}

func TestADaemonWaitsForAServerThatIsDownAsItStarts(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t)
	f := newSourceFlow(t, postgresSource(t, server), "CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)")
	tries := func(daemon *testenv.Process) int { return strings.Count(daemon.Log(), "starting again") }

	t.Log("a pipeline that has never run gives up")
	server.Stop(t)
	f.Fails(t, 1, []string{"cannot connect"}, "run", "--once")
	daemon := f.Start(t, "run")
	if result := daemon.Wait(t); result.Status != 1 || tries(daemon) != 6 {
		t.Fatalf("the daemon has ended with %d:\n%s", result.Status, daemon.Log())
	}

	t.Log("one that has run goes on trying")
	server.Start(t)
	f.Run(t, "run", "--once")
	server.Stop(t)
	daemon = f.Start(t, "run")
	daemon.Await(t, "a seventh try", func() bool { return tries(daemon) > 6 })
	if !strings.Contains(daemon.Log(), "that the server is running") {
		t.Errorf("the log has no fix:\n%s", daemon.Log())
	}
	server.Start(t)
	f.exec(t, "INSERT INTO t VALUES (2)")
	f.awaitRow(t, daemon, "t", "id = 2")
	daemon.Stop(t)
}
