package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

func TestPostgresFollowsAStandby(t *testing.T) {
	for _, major := range []int{16, 18} {
		t.Run(fmt.Sprint(major), func(t *testing.T) {
			t.Parallel()
			pgFollowsStandby(t, testenv.Postgres(t, testenv.WithVersion(major)))
		})
	}
}

func pgFollowsStandby(t *testing.T, primary *testenv.PostgresServer) {
	f := newPGFlow(t, primary.NewDatabase(t), "")
	role, _ := f.newRole("REPLICATION")
	f.exec(pgTable + "INSERT INTO t VALUES (1, 'a')")
	server := primary.Standby(t, map[string]string{"wal_retrieve_retry_interval": "50ms", "fsync": "off"})
	standby := server.Database(t, f.db.Name)
	f.configure(pgOptions{url: standby.URLAs(role, "sesame")})
	replay := func(transactions ...string) {
		f.exec(transactions...)
		end := testenv.QueryValue[string](t, f.db, "SELECT pg_current_wal_lsn()::text")
		testenv.Eventually(t, "the standby to catch up", func() bool {
			return testenv.QueryValue[bool](t, standby, "SELECT pg_last_wal_replay_lsn() >= '"+end+"'")
		})
	}
	// A new slot on a standby waits for this record, which an idle primary does not log.
	run := func(args ...string) {
		process := f.Start(t, args...)
		testenv.Eventually(t, "varve to end", func() bool {
			f.exec("SELECT pg_log_standby_snapshot()", "SELECT pg_current_xact_id()")
			return process.Exited()
		})
		if r := process.Wait(t); r.Status != 0 {
			t.Fatalf("varve %q exited with %d\n%s%s", args, r.Status, r.Stdout, r.Stderr)
		}
	}

	standby.Exec(t, "ALTER SYSTEM SET hot_standby_feedback = off")
	server.Restart(t)
	said := f.Fails(t, 1, []string{"a standby cannot create it", "pg_read_all_stats"}, "check").Stdout
	for sql := range strings.SplitSeq(strings.TrimPrefix(fixAfter(t, said, "hot_standby_feedback is off"), "on the standby:"), ";") {
		standby.Exec(t, sql)
	}
	replay(f.Run(t, "check", "--print-sql").Stdout)
	if said := f.Run(t, "check").Stdout; strings.Contains(said, "fix:") {
		t.Fatalf("the script left something to do:\n%s", said)
	}
	run("run", "--once")

	t.Log("a standby that is behind does not claim the time that it lacks")
	standby.Exec(t, "SELECT pg_wal_replay_pause()")
	testenv.Eventually(t, "the pause", func() bool {
		return testenv.QueryValue[bool](t, standby, "SELECT pg_get_wal_replay_pause_state() = 'paused'")
	})
	f.exec("UPDATE t SET v = 'b'")
	written := f.clock()
	f.sync()
	if through := f.progress().Stamp.Time(); !through.Before(written) {
		t.Fatalf("complete through %v, and the change before %v is missing", through, written)
	}
	standby.Exec(t, "SELECT pg_wal_replay_resume()")
	replay("ALTER TABLE t RENAME v TO w", "UPDATE t SET w = 'c'", "CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)")
	run("run", "--once")
	pgSame(t, "the past", f.lines("w", "query", "t", "--as-of", pgInstant(written)), []string{"b"})
	run("verify")

	t.Log("the daemon goes on through a promotion")
	daemon := f.start()
	f.commit(daemon, "UPDATE t SET w = 'd'")
	f.db = standby
	f.exec("SELECT pg_promote()")
	f.commit(daemon, "UPDATE t SET w = 'e'")
	daemon.Kill()
	f.sync("UPDATE t SET w = 'f'")
	f.expect("t", "id w", "1 a [0,1)", "1 b [1,2)", "1 c [2,3)", "1 d [3,4)", "1 e [4,5)", "1 f [5,)")
	f.expect("u", "id", "1 [0,)")
	f.expectNoGap()
}
