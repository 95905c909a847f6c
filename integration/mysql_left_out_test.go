package integration

import (
	"slices"
	"strings"
	"testing"
)

func TestMySQLGoesOn(t *testing.T) {
	runMySQLCases(t, []mysqlCase{
		{"ANewTableThatCannotBeReadWaits", mysqlUnreadableTable},
		{"AValueThatCannotBeStoredIsNamed", mysqlBadValue},
		{"AStatementOnAnotherTableCostsOnlyWhatItMayReach", mysqlStatementsOnOtherTables},
	})
}

// becomeReader has the flow log in as a new user, who may read the log and the table t.
func (f *mysqlFlow) becomeReader(t *testing.T) {
	t.Helper()
	user := "reader_" + f.name
	f.commit(t, "CREATE USER "+user+" IDENTIFIED BY 'p'", "GRANT SELECT ON t TO "+user,
		"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO "+user)
	f.url = f.db.URLAs(user, "p")
	f.configure(t, flowSettings{})
}

func mysqlUnreadableTable(t *testing.T, f *mysqlFlow) {
	f.begin(t)
	f.commit(t, "CREATE TABLE busy (id int PRIMARY KEY); INSERT INTO busy VALUES (1); UPDATE t SET v = 'b'")
	holder := f.connect(t)
	guaranteeCheck(t, holder("LOCK TABLES busy WRITE"))
	f.capture(t)
	f.wantRows(t, "v", []string{"query", "t"}, "b")
	pgContains(t, openGaps(t, f.Pipeline)[f.name+".busy"], "locked by another session")
	guaranteeCheck(t, holder("UNLOCK TABLES"))
	f.capture(t)
	f.wantHistory(t, "busy", "id", "1 [0,)")

	f.capture(t, "DROP TABLE busy")
	f.becomeReader(t)
	daemon := f.Start(t, "run")
	f.commit(t, "CREATE TABLE hidden (id int PRIMARY KEY); INSERT INTO hidden VALUES (1); UPDATE t SET v = 'c'")
	daemon.Await(t, "a gap", func() bool { return openGaps(t, f.Pipeline)[f.name+".hidden"] != "" })
	f.awaitRow(t, daemon, "t", "v = 'c'")
	f.commit(t, fixAfter(t, daemon.Log(), ".hidden may not be read"))
	f.awaitRow(t, daemon, "hidden", "id = 1")
	daemon.Stop(t)
	if gaps := openGaps(t, f.Pipeline); len(gaps) != 0 {
		t.Fatalf("the open gaps are %v", gaps)
	}
}

func mysqlBadValue(t *testing.T, f *mysqlFlow) {
	const spoil = "UPDATE t SET v = _cp1250 X'81'" // No character has this byte.
	f.commit(t, "CREATE TABLE t (v varchar(9) CHARACTER SET cp1250, id int PRIMARY KEY); INSERT INTO t VALUES ('a', 7)", spoil)
	f.stops(t, "key id=7", `column "v" of `+f.name+".t")
	f.capture(t, "UPDATE t SET v = 'a'")
	f.commit(t, spoil, "UPDATE t SET v = 'b'")
	f.stops(t, "key id=7", `column "v" of `+f.name+".t", "correct the value", "varve resync")
	f.Run(t, "resync")
	f.Fails(t, 0, []string{"cannot be stored"}, "gaps")
	f.wantHistory(t, "t", "id v", "7 a [0,1)", "7 b [1,)")
}

func mysqlStatementsOnOtherTables(t *testing.T, f *mysqlFlow) {
	f.setGlobal(t, "log_bin_trust_function_creators", "ON")
	settings := flowSettings{flow: "exclude: db." + f.name + ".x*"}
	f.configure(t, settings)
	f.capture(t, conformanceTable, "CREATE TABLE x_parent (id int PRIMARY KEY)",
		"CREATE TABLE child (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES x_parent (id) ON DELETE CASCADE)",
		"CREATE TABLE x_plain (id int PRIMARY KEY, v text); CREATE TABLE x_fires (id int); CREATE TABLE x_fired (id int)",
		"CREATE TRIGGER fires AFTER INSERT ON x_fires FOR EACH ROW UPDATE t SET v = 'trigger'",
		"CREATE TRIGGER fired AFTER INSERT ON x_fired FOR EACH ROW UPDATE t SET v = 'gone'",
		"CREATE VIEW x_view AS SELECT * FROM t",
		"CREATE FUNCTION writes() RETURNS int DETERMINISTIC BEGIN UPDATE t SET v = 'function'; RETURN 9; END",
		"INSERT INTO t VALUES (1, 'a'); INSERT INTO x_parent VALUES (1); INSERT INTO child VALUES (1)")
	copies := func(sql string, want ...string) string {
		t.Helper()
		log := f.capture(t, "SET binlog_format = STATEMENT; "+sql).Stderr
		var got []string
		for _, table := range []string{"child", "t"} {
			if strings.Contains(log, "table="+f.name+"."+table+" ") {
				got = append(got, table)
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("%s\ncopied %q, want %q:\n%s", sql, got, want, log)
		}
		return log
	}
	const harmless = "REPLACE INTO x_plain (id, v) SELECT id, concat(upper(v), CAST(id AS char(3))) FROM t WHERE id IN (1, 2)"
	copies(harmless + "; UPDATE x_plain p SET v = 'x'; DELETE FROM x_plain; INSERT INTO x_parent VALUES (2)")
	copies("DELETE FROM x_parent; INSERT INTO x_fires VALUES (1)", "child", "t")
	copies("UPDATE x_view SET v = 'view'", "t")
	copies("INSERT INTO x_plain VALUES (writes(), '')", "child", "t")
	copies("INSERT INTO x_fired VALUES (1); DROP TRIGGER fired", "child", "t")
	f.wantHistory(t, "t", "v", "a [0,1)", "trigger [1,2)", "view [2,3)", "function [3,4)", "gone [4,)")
	f.wantHistory(t, "child", "id", "1 [0,1)")

	t.Log("a user who cannot see triggers is told what to grant")
	f.becomeReader(t)
	f.commit(t, "GRANT SELECT ON "+f.name+".* TO reader_"+f.name)
	f.configure(t, settings)
	_, grant, _ := strings.Cut(fixAfter(t, copies(harmless, "child", "t"), "has triggers"), "; or ")
	f.commit(t, grant)
	copies(harmless)
}
