package integration

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

// mysqlSplitRows is enough for a table to be copied in several ranges.
const mysqlSplitRows = 32_000

// asReader makes the flow connect as a user with these privileges on its database, and those for the log.
func (f *mysqlFlow) asReader(t *testing.T, privileges string) {
	f.commit(t, fmt.Sprintf("CREATE USER %s IDENTIFIED BY 'p'; GRANT REPLICATION SLAVE, "+
		"REPLICATION CLIENT ON *.* TO %[1]s; GRANT %s ON %[1]s.* TO %[1]s", f.name, privileges))
	f.url = f.db.URLAs(f.name, "p")
	f.configure(t, flowSettings{})
}

func mysqlCollatedRanges(t *testing.T, f *mysqlFlow) {
	f.commit(t, "CREATE TABLE t (id varchar(20) COLLATE utf8mb4_general_ci PRIMARY KEY)",
		insertRows("t", mysqlSplitRows, func(i int) string { return fmt.Sprintf("'%c%d'", []rune("aBcZéÄ")[i%6], i) }),
		"ANALYZE TABLE t")
	f.setGlobal(t, "log_output", "'TABLE'")
	f.setGlobal(t, "general_log", "ON")
	f.capture(t)
	if ranges := f.db.Query(t, "SELECT 1 FROM mysql.general_log WHERE argument LIKE 'SELECT `id` FROM `"+f.name+
		"`.`t` WHERE `id` >=%'"); len(ranges) == 0 {
		t.Fatal("the table was not split")
	}
	f.capture(t, "UPDATE t SET id = 'A6' WHERE id = 'a6'")
	f.wantRows(t, "id", []string{"query", "t", "--where", "id IN ('a6', 'A6')"}, "A6")
	// One connection reads the table whole, and so cannot share a fault of the ranges.
	f.configure(t, flowSettings{source: "copy_connections: 1"})
	f.Fails(t, 0, []string{"ok (32,000 rows, 32,001 versions)"}, "verify")
}

// mysqlCopyUnderWrites copies as a user who may not lock, beside a transaction that any lock would have to wait for.
func mysqlCopyUnderWrites(t *testing.T, f *mysqlFlow) {
	f.asReader(t, "SELECT")
	openBank(t, f.sourceFlow, mysqlSplitRows, 0)
	idle := f.connect(t)
	for _, sql := range []string{
		"ANALYZE TABLE checking, savings", "BEGIN", "UPDATE checking SET balance = 0 WHERE id = 1",
	} {
		if err := idle(sql); err != nil {
			t.Fatal(err)
		}
	}
	mysqlCopyDuringTransfers(t, f)
}

func mysqlCopyDuringTransfers(t *testing.T, f *mysqlFlow) {
	stop := startTransfers(t, f.sourceDatabase, mysqlSplitRows)
	f.capture(t)
	f.Run(t, "verify")
	transfers := stop()
	f.capture(t)
	auditBank(t, f.sourceFlow, mysqlSplitRows, transfers)
}

// mysqlInvisibleCommit has the server wait for a replica that does not exist, between logging a change and showing it.
func mysqlInvisibleCommit(t *testing.T, f *mysqlFlow) {
	f.begin(t)
	fresh := newSourceFlow(t, f.sourceDatabase)
	f.commit(t, "ALTER TABLE t ADD c int DEFAULT (7)",
		f.either("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'", "DO 0"))
	semiSync := f.either("rpl_semi_sync_source_", "rpl_semi_sync_master_")
	f.setGlobal(t, semiSync+"wait_point", "AFTER_SYNC")
	f.setGlobal(t, semiSync+"timeout", fmt.Sprint(math.MaxInt32))
	f.setGlobal(t, semiSync+"enabled", "ON")
	run := f.connect(t)
	updated := make(chan error, 1)
	go func() { updated <- run("UPDATE t SET v = 'b'") }()
	testenv.Eventually(t, "the update to wait for a replica", func() bool {
		return len(f.db.Query(t, "SELECT 1 FROM information_schema.PROCESSLIST WHERE STATE LIKE 'Waiting for "+
			"semi-sync ACK%'")) > 0
	})

	fresh.capture(t)
	fresh.wantHistory(t, "t", "v c", "b 7 [0,)")

	daemon := f.Start(t, "run", "--once")
	daemon.Await(t, "the copy to wait", func() bool { return strings.Contains(daemon.Log(), "to become visible") })
	f.commit(t, "SET GLOBAL "+semiSync+"enabled = OFF")
	if err, r := <-updated, daemon.Wait(t); err != nil || r.Status != 0 {
		t.Fatal(err, r.Stderr)
	}
	f.wantHistory(t, "t", "v c", "a NULL [0,1)", "b 7 [1,)")
}

// TestMySQLWithoutGTIDs leaves out MariaDB, which always has them.
func TestMySQLWithoutGTIDs(t *testing.T) {
	t.Parallel()
	for _, flavour := range []testenv.MySQLFlavour{testenv.MySQL8, testenv.MySQL9} {
		t.Run(string(flavour), func(t *testing.T) {
			server := testenv.MySQL(t, flavour,
				testenv.WithMySQLFlags("--gtid-mode=OFF", "--enforce-gtid-consistency=OFF", "--binlog-checksum=NONE"))
			for _, c := range []mysqlCase{
				{"TheFlowGoesOnByFileAndPosition", mysqlFilePositions},
				{"ACopyMissesNoWrite", func(t *testing.T, f *mysqlFlow) {
					f.asReader(t, "SELECT, LOCK TABLES")
					openBank(t, f.sourceFlow, mysqlSplitRows, 0)
					mysqlCopyDuringTransfers(t, f)
				}},
				{"RowsLoggedAndTakenBackLeaveNoVersion", mysqlLoggedRollback},
				{"APurgedLogIsNoticed", mysqlPurgedLog},
				{"GTIDsMayBeTurnedOnLater", mysqlGTIDsLater},
			} {
				t.Run(c.name, func(t *testing.T) { c.test(t, newMySQLFlow(t, server)) })
			}
		})
	}
}

func mysqlFilePositions(t *testing.T, f *mysqlFlow) {
	f.asReader(t, "SELECT")
	f.commit(t, conformanceTable, "INSERT INTO t VALUES (1, 'a')")
	f.Fails(t, 1, []string{"GTIDs are off", "GRANT SELECT, LOCK TABLES ON"}, "check")
	f.commit(t, f.Run(t, "check", "--print-sql").Stdout)
	f.capture(t)
	f.capture(t, "UPDATE t SET v = 'b'", "FLUSH BINARY LOGS", "UPDATE t SET v = 'c'")
	f.capture(t, "SET GLOBAL binlog_checksum = CRC32", "UPDATE t SET v = 'd'", "FLUSH BINARY LOGS")
	f.capture(t, "UPDATE t SET v = 'e'")
	f.wantHistory(t, "t", "v", "a [0,1)", "b [1,2)", "c [2,3)", "d [3,4)", "e [4,)")
}

func mysqlGTIDsLater(t *testing.T, f *mysqlFlow) {
	f.begin(t)
	// Once the mode is ON, the server sends no transaction that lacks a GTID.
	f.capture(t, "UPDATE t SET v = 'b'",
		"SET GLOBAL enforce_gtid_consistency = ON; SET GLOBAL gtid_mode = OFF_PERMISSIVE; "+
			"SET GLOBAL gtid_mode = ON_PERMISSIVE", "UPDATE t SET v = 'c'")
	f.capture(t, "SET GLOBAL gtid_mode = ON", "UPDATE t SET v = 'd'", "ALTER TABLE t ADD c int DEFAULT (7)")
	f.wantHistory(t, "t", "v c", "a NULL [0,1)", "b NULL [1,2)", "c NULL [2,3)", "d NULL [3,4)", "d 7 [4,)")
}
