package integration

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

// Each mistake meets a flow that has a history and a change waiting, and must cost neither.
func TestPostgresBadInputGivesOneMessageAndLosesNothing(t *testing.T) {
	server := testenv.Postgres(t, testenv.WithTLS())
	refuses := func(f *pgFlow, status int, options pgOptions, texts ...string) {
		f.t.Helper()
		f.configure(options)
		r := f.Try(f.t, "run")
		pgOneMessage(f.t, r, status, texts...)
		if strings.Contains(r.Stdout+r.Stderr, "sesame") {
			f.t.Fatalf("the password is in\n%s", r.Stderr)
		}
	}
	cases := map[string]func(*testing.T, *pgFlow){
		"a wrong URL or password": func(t *testing.T, f *pgFlow) {
			role, url := f.newRole("")
			other := testenv.Postgres(t, testenv.WithTLS())
			refuses(f, 2, pgOptions{url: "postgres://ann:sesame/x@" + server.Address()}, "percent-encode")
			refuses(f, 1, pgOptions{url: f.db.URLAs(role, "sesame2")}, "password authentication failed",
				"correct the user or the password")
			refuses(f, 1, pgOptions{url: url + "x"}, "does not exist", "correct the database")
			refuses(f, 1, pgOptions{url: url + "?sslmode=verify-full&sslrootcert=" + other.CAFile()},
				"certificate", "sslrootcert")
			other.Database(t, "postgres").Exec(t, pgTable)
			refuses(f, 1, pgOptions{url: other.URL("postgres")}, "point the URL at the server that this flow followed")
			other.Stop(t)
			f.configure(pgOptions{url: other.URLAs(role, "sesame", "postgres")})
			pgOneMessage(t, f.Try(t, "run", "--once"), 1, "refused", "check the host and port") // A daemon waits.
		},
		"a missing privilege": func(_ *testing.T, f *pgFlow) {
			role, url := f.newRole("")
			f.exec("GRANT SELECT ON t TO " + role)
			refuses(f, 1, pgOptions{url: url}, `ALTER ROLE "`+role+`" REPLICATION`)
			f.exec("ALTER ROLE " + role + " REPLICATION; REVOKE SELECT ON t FROM " + role)
			f.configure(pgOptions{url: url})
			pgOneMessage(f.t, f.Try(f.t, "resync"), 1, `GRANT SELECT ON "public"."t"`)
			f.exec("GRANT SELECT ON t TO " + role + "; GRANT CREATE ON DATABASE " + f.db.Name + " TO " + role)
			refuses(f, 1, pgOptions{url: url, source: "publication: another"}, "privilege to publish public.t", "--print-sql")
		},
		"a mistyped key or name": func(_ *testing.T, f *pgFlow) {
			refuses(f, 2, pgOptions{source: "publicaton: p"}, "varve.yaml:3", "publication")
			refuses(f, 1, pgOptions{source: "publication: typo"}, "publication typo", "mistyped")
			refuses(f, 1, pgOptions{source: "slot: typo"}, "slot typo", "mistyped")
			refuses(f, 1, pgOptions{from: "db.public.T"}, "has no table public.T")
			refuses(f, 1, pgOptions{from: "db.pubic.*"}, "no table that matches")
			refuses(f, 2, pgOptions{from: "db.public.t", autoCDC: "keys: [ID]"}, "keys: [ID]")
		},
		"a mistyped key under a wildcard": func(_ *testing.T, f *pgFlow) {
			f.exec("CREATE TABLE other (id int PRIMARY KEY)")
			refuses(f, 2, pgOptions{flow: "tables: {public.t: {keys: [ID]}}"}, "keys: [ID]")
		},
		"an unwritable folder": func(t *testing.T, f *pgFlow) {
			f.Write(t, "file", "") // not even root can make a folder in a file
			refuses(f, 1, pgOptions{top: "state: file/state"}, "file/state", "`state`")
			refuses(f, 1, pgOptions{warehouse: "file/lake"}, "file/lake", "`warehouse`")
		},
		"a second daemon": func(t *testing.T, f *pgFlow) {
			first := f.start()
			refuses(f, 1, pgOptions{}, "already running")
			f.configure(pgOptions{top: "state: other"})
			pgOneMessage(t, f.Try(t, "run", "--once"), 1, "in use by another varve")
			f.commit(first, "UPDATE t SET v = v")
			first.Stop(t)
			if strings.Contains(first.Log(), "starting again") {
				t.Fatalf("the first daemon was disturbed:\n%s", first.Log())
			}
		},
		"a limit on the size of files": func(t *testing.T, f *pgFlow) {
			f.exec(pgBulk)
			pgOneMessage(t, f.inShell(nil, `ulimit -f 1000; exec "$0" run --once`), 1, "file too large")
		},
		"a full disk under the warehouse": func(_ *testing.T, f *pgFlow) { pgFillsDisk(f, "warehouse") },
		"a full disk under the state":     func(_ *testing.T, f *pgFlow) { pgFillsDisk(f, ".varve") },
	}
	for name, mistake := range cases {
		cases[name] = func(t *testing.T, f *pgFlow) {
			f.sync(pgTable + "INSERT INTO t VALUES (1, 'a')")
			f.exec("UPDATE t SET v = 'b'")
			mistake(t, f)
			f.configure(pgOptions{})
			f.sync()
			pgSame(t, "the history", f.lines("v", "history", "t", "--where", "id = 1"), []string{"a", "b"})
			f.expectNoGap()
			f.verify()
		}
	}
	pgCases(t, server, cases)
}

// pgBulk adds 3 MB that do not compress.
const pgBulk = "INSERT INTO t SELECT g, (SELECT string_agg(md5(g || '.' || i), '') FROM generate_series(1, " +
	"30) i) FROM generate_series(2, 3000) g"

// inShell runs a script, in which $0 is the binary, behind a command such as unshare.
func (f *pgFlow) inShell(prefix []string, script string) testenv.Result {
	f.t.Helper()
	args := slices.Concat(prefix, []string{"sh", "-ec", script, testenv.Varve(f.t)})
	command := exec.CommandContext(f.t.Context(), args[0], args[1:]...)
	var stderr strings.Builder
	command.Dir = f.Dir
	command.Stderr = &stderr
	if err := command.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		return testenv.Result{Status: -1, Stderr: err.Error()}
	}
	return testenv.Result{Status: command.ProcessState.ExitCode(), Stderr: stderr.String()}
}

// pgFillsDisk runs the flow with a folder on a file system that has 1 MB to spare,
// and keeps what the run left there. Only the script sees that mount.
func pgFillsDisk(f *pgFlow, folder string) {
	unshare := []string{"unshare", "--mount"}
	if os.Geteuid() != 0 {
		unshare = append(unshare, "--map-root-user")
	}
	if r := f.inShell(unshare, "mount -t tmpfs none "+folder); r.Status != 0 {
		f.t.Skipf("this user cannot mount a tmpfs, so only the limit on the size of files is tested: %s", r.Stderr)
	}
	f.exec(pgBulk)
	r := f.inShell(unshare, fmt.Sprintf(`
		mv %[1]s before
		mkdir %[1]s
		mount -t tmpfs none %[1]s
		cp -R before/. %[1]s
		mount -t tmpfs -o remount,size=$(($(du -sk %[1]s | cut -f1) + 1024))k none %[1]s
		"$0" run --once || status=$?
		cp -R %[1]s after
		exit ${status:-0}`, folder))
	pgOneMessage(f.t, r, 1, "is full", folder)
	path := filepath.Join(f.Dir, folder)
	guaranteeCheck(f.t, os.Remove(path), os.Rename(filepath.Join(f.Dir, "after"), path))
}

func TestPostgresRefusesAServerThatItCannotFollow(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t, testenv.WithVersion(14), testenv.WithSetting("wal_level", "replica"))
	f := newPGFlow(t, server.NewDatabase(t), "")
	f.exec(pgTable)
	f.stops("wal_level is replica", "ALTER SYSTEM SET wal_level = logical")
	f.expectPublished()

	f.exec("ALTER SYSTEM SET wal_level = logical", "ALTER SYSTEM SET max_replication_slots = 0")
	server.Restart(t)
	f.stops("all replication slots are taken")

	f.exec("ALTER SYSTEM RESET max_replication_slots", "ALTER SYSTEM SET synchronous_standby_names = '*'")
	server.Restart(t)
	f.stops("synchronous_standby_names")

	f.exec("ALTER SYSTEM RESET synchronous_standby_names")
	server.Stop(t)
	guaranteeCheck(t, os.WriteFile(filepath.Join(server.DataDir(), "standby.signal"), nil, 0o666),
		os.Chmod(filepath.Join(server.DataDir(), "standby.signal"), 0o666))
	server.Start(t)
	f.stops("the server is a standby")

	f.exec("SELECT pg_promote()")
	f.sync("INSERT INTO t VALUES (1, 'a')")
	f.expect("t", "id v", "1 a [0,)")
}
