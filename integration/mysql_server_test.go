package integration

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

func mysqlCheck(t *testing.T, f *mysqlFlow) {
	f.commit(t, conformanceTable, "INSERT INTO t VALUES (1, 'a')", "CREATE USER newcomer IDENTIFIED BY 'p'")
	f.url = f.db.URLAs("newcomer", "p")
	f.configure(t, flowSettings{})
	f.setGlobal(t, "binlog_format", "MIXED")
	f.setGlobal(t, "binlog_row_image", "MINIMAL")
	f.setGlobal(t, "binlog_row_metadata", "MINIMAL")
	f.setGlobal(t, "binlog_expire_logs_seconds", "3600")
	set := f.either("SET PERSIST ", "SET GLOBAL ")
	fixes := []string{
		set + "binlog_format = ROW;", set + "binlog_row_image = FULL;", set + "binlog_row_metadata = FULL;",
		"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO `newcomer`@`%`;", "GRANT SELECT ON `" + f.name +
			"`.* TO `newcomer`@`%`;",
	}
	f.stops(t, fixes...)
	f.Fails(t, 1, append(fixes, set+"binlog_expire_logs_seconds = 604800;"), "check")

	// Each statement goes by itself, as the server's client sends them.
	for line := range strings.Lines(f.Run(t, "check", "--print-sql").Stdout) {
		f.commit(t, line)
	}
	if said := f.Run(t, "check").Stdout; strings.Contains(said, "fix:") {
		t.Fatalf("the script left something to do:\n%s", said)
	}
	f.capture(t)
	f.capture(t, "UPDATE t SET v = 'b'")
	f.wantHistory(t, "t", "v", "a [0,1)", "b [1,)")
}

func mysqlUnfitTables(t *testing.T, f *mysqlFlow) {
	f.commit(t, "CREATE TABLE keyless (a int)", "CREATE TABLE plain (id int PRIMARY KEY) ENGINE = MyISAM",
		"CREATE VIEW w AS SELECT 1",
		"CREATE TABLE t (a int, code int NOT NULL UNIQUE)", "INSERT INTO t VALUES (1, 1)")
	f.configure(t, flowSettings{flow: "on_keyless: skip"})
	f.Fails(t, 0, []string{
		"1 table of", "keyless is left out", "ADD PRIMARY KEY", "plain is left out", "ENGINE = InnoDB",
	}, "check")
	f.configure(t, flowSettings{flow: "tables: {" + f.name + ".t: {keys: [a]}}"})
	if said := f.Try(t, "check").Stdout; !strings.Contains(said,
		"no unique index on NOT NULL columns that matches keys: [a]") {
		t.Fatalf("keys that need not be unique were accepted:\n%s", said)
	}

	f.configure(t, flowSettings{flow: "on_keyless: skip"})
	f.capture(t)
	f.capture(t, "INSERT INTO keyless VALUES (4)", "INSERT INTO plain VALUES (1)", "UPDATE t SET a = 2",
		"ALTER TABLE keyless ADD PRIMARY KEY (a)")
	f.wantHistory(t, "t", "code a", "1 1 [0,1)", "1 2 [1,)")
	f.wantHistory(t, "keyless", "a", "4 [0,)")
}

func mysqlWrongPassword(t *testing.T, f *mysqlFlow) {
	for _, c := range []struct {
		url, message string
		status       int
	}{
		{f.db.URLAs("admin", "wrong-secret"), "Access denied", 1},
		{"mysql://admin:wrong-secret/@" + f.server.Address(), "percent-encode", 2},
		{f.server.URL("misspelt"), "database misspelt does not exist", 1},
		{f.db.URL + "?sslmode=require", `"sslmode" is not a parameter`, 2},
	} {
		f.url = c.url
		f.configure(t, flowSettings{})
		for _, command := range []string{"check", "run"} {
			if r := f.Fails(t, c.status, []string{c.message, "fix: "},
				command); strings.Contains(strings.ToLower(r.Stdout+r.Stderr), "secret") {
				t.Fatalf("%s printed the password:\n%s%s", command, r.Stdout, r.Stderr)
			}
		}
	}
}

func mysqlSecondDaemon(t *testing.T, f *mysqlFlow) {
	f.commit(t, conformanceTable, "INSERT INTO t VALUES (1, 'a')")
	first := f.Start(t, "run")
	f.awaitRow(t, first, "t", "v = 'a'")

	second := newSourceFlow(t, f.sourceDatabase)
	second.configure(t,
		flowSettings{target: fmt.Sprintf("type: iceberg, warehouse: %q", filepath.Join(f.Dir, "warehouse"))})
	second.stops(t, "another daemon follows")
	second.configure(t, flowSettings{source: "lock: another"})
	second.capture(t)

	f.commit(t, "UPDATE t SET v = 'b'")
	f.awaitRow(t, first, "t", "v = 'b'")
	first.Stop(t)
	if strings.Contains(first.Log(), "starting again") {
		t.Fatalf("the first daemon was disturbed:\n%s", first.Log())
	}
}

func mysqlRestarts(t *testing.T, f *mysqlFlow) {
	f.begin(t)
	daemon := f.Start(t, "run")
	for i, upset := range []func(){
		func() {},
		func() { f.server.Restart(t) },
		func() { f.commit(t, "FLUSH ENGINE LOGS"); f.server.Crash(t); f.server.Start(t) },
	} {
		upset()
		f.commit(t, fmt.Sprintf("UPDATE t SET v = '%d'", i))
		f.awaitRow(t, daemon, "t", fmt.Sprintf("v = '%d'", i))
	}
	daemon.Stop(t)
	f.wantHistory(t, "t", "v", "a [0,1)", "0 [1,2)", "1 [2,3)", "2 [3,)")
}

// purge removes all that the log holds. The server keeps a file for as long as it has a use for it.
func (f *mysqlFlow) purge(t *testing.T) {
	f.commit(t, "FLUSH BINARY LOGS")
	testenv.Eventually(t, "the log to be purged", func() bool {
		files := f.db.Query(t, "SHOW BINARY LOGS")
		f.commit(t, "FLUSH NO_WRITE_TO_BINLOG ENGINE LOGS; PURGE BINARY LOGS TO '"+files[len(files)-1][0]+"'")
		return len(files) == 1
	})
}

func mysqlPurgedLog(t *testing.T, f *mysqlFlow) {
	f.capture(t, conformanceTable, "INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')")
	if f.hasGTIDs(t) { // with GTIDs, what has been read may go
		f.purge(t)
		f.capture(t)
	}
	f.commit(t, "DELETE FROM t WHERE id = 1", "UPDATE t SET v = 'b2' WHERE id = 2")
	f.purge(t)
	f.stops(t, "cannot go on from where this flow stopped", "varve resync", "on_lost_position: resync")
	f.Fails(t, 3, []string{"2 differences"}, "verify")
	f.configure(t, flowSettings{source: "on_lost_position: resync"})
	f.capture(t)
	f.wantGap(t)
	f.capture(t, "INSERT INTO t VALUES (4, 'd')")
	f.wantHistory(t, "t", "id v", "1 a [0,1)", "2 b [0,1)", "2 b2 [1,)", "3 c [0,)", "4 d [2,)")
}

func mysqlMisdated(t *testing.T, f *mysqlFlow) {
	f.begin(t)
	f.commit(t, "UPDATE t SET v = 'b'", "SET timestamp = UNIX_TIMESTAMP() + 86400"+
		" /*!80001 , original_commit_timestamp = (UNIX_TIMESTAMP() + 86400) * 1000000 */; UPDATE t SET v = 'c'; "+
		"SET timestamp = DEFAULT")
	f.stops(t, "the log dates a transaction", "varve resync")
	f.resync(t)
	f.wantGap(t)
	f.capture(t, "UPDATE t SET v = 'd'")
	f.wantHistory(t, "t", "id v", "1 a [0,1)", "1 b [1,2)", "1 c [2,3)", "1 d [3,)")
}

func mysqlRestoredBackup(t *testing.T, f *mysqlFlow) {
	f.begin(t)
	backup := filepath.Join(t.TempDir(), "backup")
	f.server.Stop(t)
	if err := os.CopyFS(backup, os.DirFS(f.server.DataDir())); err != nil {
		t.Fatal(err)
	}
	f.server.Start(t)
	f.capture(t, "UPDATE t SET v = 'undone'")
	stopped := f.db.Query(t, "SELECT UNIX_TIMESTAMP()")[0][0]
	testenv.Eventually(t, "the next second, which tells two files apart", func() bool {
		return f.db.Query(t, "SELECT UNIX_TIMESTAMP()")[0][0] != stopped
	})

	f.server.Crash(t)
	if err := errors.Join(os.RemoveAll(f.server.DataDir()), os.CopyFS(f.server.DataDir(), os.DirFS(backup))); err != nil {
		t.Fatal(err)
	}
	f.server.Start(t)
	f.stops(t, "went back in time")
	// The server now gives the same GTIDs to other transactions.
	f.commit(t, "INSERT INTO t VALUES (2, 'b')", "INSERT INTO t VALUES (3, 'c')")
	f.stops(t, "went back in time", "varve resync")
	f.resync(t)
	f.wantHistory(t, "t", "id v", "1 a [0,1)", "1 undone [1,2)", "1 a [2,)", "2 b [2,)", "3 c [2,)")
}

func mysqlFailover(t *testing.T, shared *mysqlFlow) {
	primary := testenv.MySQL(t, shared.server.Flavour)
	replica := testenv.MySQL(t, shared.server.Flavour)
	f := newMySQLFlow(t, primary)
	standby := replica.Database(f.name)
	f.begin(t)
	f.capture(t, "UPDATE t SET v = 'b'")
	f.commit(t, "UPDATE t SET v = 'c'")

	f.url = replica.URL("")
	f.configure(t, flowSettings{})
	f.stops(t, "the server has only")

	replica.Database("").Exec(t, fmt.Sprintf(f.either(
		"CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = %d, SOURCE_USER = 'admin', "+
			"SOURCE_PASSWORD = %q, SOURCE_AUTO_POSITION = 1, SOURCE_SSL = 1",
		"CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = %d, MASTER_USER = 'admin', MASTER_PASSWORD = %q, "+
			"MASTER_USE_GTID = slave_pos",
	)+"; FLUSH BINARY LOGS; START REPLICA", primary.Port(), testenv.MySQLPassword))
	logged := f.db.Query(t, f.either("SELECT @@gtid_executed", "SELECT @@gtid_binlog_pos"))[0][0]
	replica.Database("").Query(t,
		f.either("SELECT WAIT_FOR_EXECUTED_GTID_SET", "SELECT MASTER_GTID_WAIT")+"('"+logged+"', 180)")
	primary.Crash(t)

	f.exec = standby.Exec
	f.capture(t, "STOP REPLICA", "UPDATE t SET v = 'd'")
	f.capture(t, "UPDATE t SET v = 'e'")
	f.wantHistory(t, "t", "v", "a [0,1)", "b [1,2)", "c [2,3)", "d [3,4)", "e [4,)")
}

func mysqlTLS(t *testing.T, shared *mysqlFlow) {
	// A new user's first login is the one that sends its password, which without TLS takes the server's public key.
	shared.asReader(t, "SELECT")
	shared.url += "?tls=disabled"
	shared.configure(t, flowSettings{})
	shared.begin(t)
	if shared.mariaDB { // which has no certificate unless it is given one
		shared.url = shared.db.URL + "?tls=required"
		shared.configure(t, flowSettings{})
		shared.stops(t, "does not support TLS")
	}

	f := newMySQLFlow(t, testenv.MySQL(t, shared.server.Flavour, testenv.WithMySQLTLS()))
	f.asReader(t, "SELECT")
	f.commit(t, "ALTER USER "+f.name+" REQUIRE SSL", conformanceTable, "INSERT INTO t VALUES (1, 'a')")
	plain := f.url
	authority := "tls-ca=" + f.server.CAFile()
	for _, c := range []struct{ parameters, refusal string }{
		{"", ""},
		{"tls=required", ""},
		{"tls=verify-ca&" + authority, ""},
		{authority, ""},
		{"tls=verify-ca", "certificate"},
		{"tls=verify-full", "certificate"},
		{"tls=disabled", "Access denied"},
	} {
		f.url = plain + "?" + c.parameters
		f.configure(t, flowSettings{})
		if c.refusal != "" {
			f.stops(t, c.refusal, "fix: ")
		} else {
			f.capture(t, "UPDATE t SET v = CONCAT(v, '+')")
		}
	}
	f.wantRows(t, "v", []string{"history", "t"}, "a+", "a++", "a+++", "a++++")
}
