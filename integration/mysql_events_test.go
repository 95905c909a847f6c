package integration

import (
	"fmt"
	"math"
	"strings"
	"testing"
)

func mysqlCompression(t *testing.T, f *mysqlFlow) {
	f.capture(t, "CREATE TABLE t (id int PRIMARY KEY, v text)")
	session := f.either("SET binlog_transaction_compression = ON; ", "")
	if f.mariaDB {
		f.setGlobal(t, "log_bin_compress", "ON")
		f.setGlobal(t, "log_bin_compress_min_len", "10")
	}
	f.capture(t, session+"INSERT INTO t VALUES (1, repeat('a', 5000)), (2, repeat('b', 5000))",
		session+"BEGIN; UPDATE t SET v = 'c' WHERE id = 1; DELETE FROM t WHERE id = 2; COMMIT",
		session+"TRUNCATE TABLE t /* long enough to be compressed */")
	f.wantLogged(t, f.either("Transaction_payload", "Update_rows_compressed"))
	f.wantHistory(t, "t", "id v", "1 "+strings.Repeat("a", 5000)+" [0,1)", "1 c [1,2)",
		"2 "+strings.Repeat("b", 5000)+" [0,1)")
}

func mysqlXA(t *testing.T, f *mysqlFlow) {
	// The session stays, or the test would have to wait for the server to take over its transaction.
	prepare := func(id int) (finish func(outcome string)) {
		run := f.connect(t)
		xa := func(statements ...string) {
			for _, sql := range statements {
				if err := run(strings.ReplaceAll(sql, "#", fmt.Sprint(id))); err != nil {
					t.Fatal(err)
				}
			}
		}
		xa("XA START 'x#', 'Branch'",
			"INSERT INTO t VALUES (#, 'xa')", "XA END 'x#', 'Branch'", "XA PREPARE 'x#', 'Branch'")
		return func(outcome string) { xa("XA " + outcome + " 'x#', 'Branch'") }
	}
	f.commit(t, conformanceTable)
	beforeTheCopy := prepare(2)
	f.capture(t, "INSERT INTO t VALUES (1, 'a')", "FLUSH BINARY LOGS")
	rolledBack, committed := prepare(3), prepare(4)
	f.capture(t, "UPDATE t SET v = 'b' WHERE id = 1")
	f.wantHistory(t, "t", "id v", "1 a [0,1)", "1 b [1,)")

	rolledBack("ROLLBACK")
	committed("COMMIT")
	beforeTheCopy("COMMIT")
	prepare(5)("ROLLBACK")
	prepare(6)("COMMIT")
	f.capture(t, "XA START 'y'; INSERT INTO t VALUES (7, 'xa'); XA END 'y'; XA COMMIT 'y' ONE PHASE")
	f.wantHistory(t, "t", "id v", "1 a [0,1)", "1 b [1,)", "2 xa [3,)", "4 xa [2,)", "6 xa [4,)", "7 xa [5,)")
}

// mysqlLoggedRollback writes to a table without transactions, after which the server logs what a savepoint takes back.
func mysqlLoggedRollback(t *testing.T, f *mysqlFlow) {
	if !f.mariaDB && f.hasGTIDs(t) {
		t.Skip("MySQL allows such a transaction only without GTIDs")
	}
	f.commit(t, "CREATE TABLE plain (id int PRIMARY KEY) ENGINE = MyISAM")
	f.begin(t)
	f.capture(t,
		`BEGIN; INSERT INTO t VALUES (2, 'kept'); SAVEPOINT s; INSERT INTO t VALUES (3, 'undone'); INSERT INTO plain VALUES (1);
		ROLLBACK TO s; INSERT INTO t VALUES (4, 'kept'); COMMIT`,
		"BEGIN; INSERT INTO t VALUES (5, 'undone'); INSERT INTO plain VALUES (2); ROLLBACK")
	f.wantHistory(t, "t", "id", "1 [0,)", "2 [1,)", "4 [1,)")
}

// mysqlLargeTransaction has one that spills to disk, with a row that is larger than a packet.
func mysqlLargeTransaction(t *testing.T, f *mysqlFlow) {
	const rows = 10_000
	valve := newSourceValve(t, &f.sourceDatabase)
	valve.left.Store(math.MaxInt64)
	f.configure(t, flowSettings{})
	f.capture(t, "CREATE TABLE t (id int PRIMARY KEY, v longtext)")
	f.commit(t, "BEGIN; "+insertRows("t", rows-1, func(i int) string { return fmt.Sprint(i, ", repeat('x', 200)") })+
		"; INSERT INTO t VALUES (0, repeat('y', 17 << 20)); COMMIT")

	valve.left.Store(3 << 20)
	daemon := f.Start(t, "run")
	daemon.Await(t, "the transaction to be half read", func() bool { return valve.left.Load() <= 0 })
	daemon.Kill()
	f.wantHistory(t, "t", "id")

	valve.left.Store(math.MaxInt64)
	f.capture(t)
	f.Fails(t, 0, []string{"ok (10,000 rows, 10,000 versions)"}, "verify")
}

func mysqlUnreadableChanges(t *testing.T, f *mysqlFlow) {
	f.begin(t)
	for i, c := range []struct{ before, after, fix string }{
		{"SET binlog_format = STATEMENT", "DO 0", "binlog_format = ROW"},
		{"SET binlog_format = STATEMENT; USE mysql", "DO 0", "binlog_format = ROW"},
		{"SET binlog_row_image = MINIMAL", "DO 0", "binlog_row_image = FULL"},
		{
			"SET GLOBAL binlog_row_metadata = MINIMAL",
			"SET GLOBAL binlog_row_metadata = FULL", "binlog_row_metadata is FULL",
		},
	} {
		good := fmt.Sprint("good", i)
		secret := fmt.Sprint("secret", i)
		f.commit(t, "UPDATE t SET v = '"+good+"'", c.before+"; UPDATE "+f.name+".t SET v = '"+secret+"'; "+c.after)
		for range 2 {
			if r := f.Fails(t, 1, []string{f.name + ".t", c.fix, "varve resync"}, "run",
				"--once"); strings.Contains(r.Stderr, secret) {
				t.Fatalf("the statement was printed:\n%s", r.Stderr)
			}
		}
		f.wantRows(t, "v", []string{"query", "t"}, good)
		f.resync(t)
		f.wantRows(t, "v", []string{"query", "t"}, secret)
	}
}

func mysqlHarmlessStatements(t *testing.T, f *mysqlFlow) {
	f.begin(t)
	other := f.server.NewDatabase(t)
	other.Exec(t, conformanceTable+"; SET binlog_format = STATEMENT; INSERT INTO t SELECT * FROM "+f.name+
		".t; UPDATE t SET v = 'x'; TRUNCATE t; DROP TABLE t")
	said := f.capture(t, "DROP DATABASE "+other.Name, "CREATE VIEW w AS SELECT * FROM t", "DROP VIEW w",
		"CREATE PROCEDURE p() UPDATE t SET v = 'p'", "CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW SET NEW.v = 'g'",
		"CREATE USER harmless; GRANT SELECT ON t TO harmless; DROP USER harmless", "ANALYZE TABLE t", "OPTIMIZE TABLE t",
		"FLUSH PRIVILEGES",
		"CREATE INDEX i ON t (v)", "DROP INDEX i ON t", "ALTER TABLE t COMMENT 'DROP v', ALTER v SET DEFAULT 'd'",
		"CREATE TEMPORARY TABLE t (id int); INSERT INTO t VALUES (1); TRUNCATE t; DROP TABLE t",
		"CALL p()", "INSERT INTO t VALUES (2, '')")
	if strings.Contains(said.Stderr, "copied again") {
		t.Fatalf("a harmless statement caused a copy:\n%s", said.Stderr)
	}
	f.wantHistory(t, "t", "id v", "1 a [0,1)", "1 p [1,)", "2 g [2,)")
}

func mysqlAlterTable(t *testing.T, f *mysqlFlow) {
	f.begin(t)
	said := f.capture(t, "UPDATE t SET v = 'b'", "ALTER TABLE t ADD z bigint unsigned FIRST", "UPDATE t SET z = 1",
		"ALTER TABLE t ADD (y text, x date)", "UPDATE t SET y = 'y'", "ALTER TABLE t ADD unseen int")
	if strings.Contains(said.Stderr, "copied again") {
		t.Fatalf("empty columns caused a copy:\n%s", said.Stderr)
	}
	f.wantHistory(t, "t", "v z y", "a NULL NULL [0,1)", "b NULL NULL [1,2)", "b 1 NULL [2,3)", "b 1 y [3,)")
	f.Run(t, "verify")
}

func mysqlSilentAlterations(t *testing.T, f *mysqlFlow) {
	f.capture(t, conformanceTable+
		" PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (10), PARTITION high VALUES LESS THAN MAXVALUE)",
		"INSERT INTO t VALUES (1, 'long'), (10, 'b')")
	f.capture(t, "SET sql_mode = ''; ALTER TABLE t MODIFY v varchar(2)")
	f.wantGap(t)
	f.capture(t, "ALTER TABLE t TRUNCATE PARTITION high")
	f.capture(t, "CREATE TABLE _t_new (id int PRIMARY KEY, v varchar(2))", "INSERT INTO _t_new VALUES (11, 'c')",
		"ALTER TABLE t EXCHANGE PARTITION high WITH TABLE _t_new")
	f.wantHistory(t, "t", "id v", "1 long [0,1)", "1 lo [1,)", "10 b [0,2)", "11 c [3,)")
}

func mysqlOtherColumns(t *testing.T, f *mysqlFlow) {
	f.capture(t, "CREATE TABLE t (id int PRIMARY KEY, a varchar(9), b varchar(9))", "INSERT INTO t VALUES (1, 'a', 'b')")
	f.migrate(t, "ALTER TABLE t CHANGE A b varchar(9), CHANGE b a varchar(9)")
	f.wantHistory(t, "t", "id a b", "1 b a [0,)")
	wantNoCopy(t, f.migrate(t, "ALTER TABLE t DROP a, ADD a varchar(9)", "UPDATE t SET a = 'new'"))
	f.wantHistory(t, "t", "id a__1 a", "1 b NULL [0,1)", "1 NULL new [1,)")

	t.Log("a swap does not say what was renamed, so both columns are kept")
	f.capture(t, "CREATE TABLE _t_gho (id int PRIMARY KEY, a varchar(9), c varchar(9))",
		"INSERT INTO _t_gho SELECT id, a, b FROM t", "RENAME TABLE t TO _t_del, _t_gho TO t")
	f.migrate(t, "DROP TABLE _t_del")
	f.wantHistory(t, "t", "id b c", "1 a NULL [0,1)", "1 a NULL [1,2)", "1 NULL a [2,)")
}

func mysqlAnotherKey(t *testing.T, f *mysqlFlow) {
	f.begin(t)
	f.capture(t, "UPDATE t SET v = 'b'", "ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (v)", "UPDATE t SET v = 'c'")
	f.capture(t, "ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (id)")
	f.migrate(t)
	f.wantHistory(t, "t", "id v", "1 a [0,1)", "1 b [1,2)", "1 c [2,)")
	f.wantGap(t)
}

func mysqlTableSwap(t *testing.T, f *mysqlFlow) {
	f.begin(t)
	f.capture(t, "INSERT INTO t VALUES (2, 'b')", "CREATE TABLE _t_gho LIKE t", "ALTER TABLE _t_gho ADD c int",
		"INSERT INTO _t_gho (id, v) SELECT * FROM t")
	f.capture(t, "RENAME /* gh-ost */ TABLE t TO _t_del, _t_gho TO t", "UPDATE t SET c = 1 WHERE id = 1",
		"DROP TABLE _t_del")
	f.capture(t, "CREATE TABLE _t_new LIKE t", "INSERT INTO _t_new SELECT * FROM t",
		"CREATE TRIGGER pt_osc AFTER UPDATE ON t FOR EACH ROW REPLACE INTO _t_new VALUES (NEW.id, NEW.v, NEW.c)",
		"UPDATE t SET c = 2 WHERE id = 1",
		"RENAME TABLE `"+f.name+"`.`t` TO `"+f.name+"`.`_t_old`, `"+f.name+"`.`_t_new` TO `"+f.name+"`.`t`",
		"DROP TABLE IF EXISTS _t_old", "UPDATE t SET c = 3 WHERE id = 1")
	f.wantHistory(t, "t", "id v c", "1 a NULL [0,2)", "1 a 1 [2,3)", "1 a 2 [3,4)", "1 a 3 [4,)", "2 b NULL [1,)")
	f.wantRows(t, "name", []string{"tables"}, f.name+".t")
}
