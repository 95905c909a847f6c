package integration

import (
	"fmt"
	"strings"
	"testing"
)

// retype returns the statement that gives a column of t another type.
func (db sourceDatabase) retype(column, to string) string {
	if db.kind == "postgres" {
		return fmt.Sprintf("ALTER TABLE t ALTER %s TYPE %s USING %[1]s::%[2]s", column, to)
	}
	return fmt.Sprintf("ALTER TABLE t MODIFY %s %s", column, to)
}

// migrate commits some statements. Verify must find nothing wrong, before the flow has read them and after.
func (f *sourceFlow) migrate(t *testing.T, statements ...string) string {
	t.Helper()
	f.commit(t, statements...)
	f.Run(t, "verify")
	log := f.capture(t).Stderr
	f.Run(t, "verify")
	return log
}

func wantNoCopy(t *testing.T, log string) {
	t.Helper()
	if strings.Contains(log, "copied again") {
		t.Fatalf("the table was copied again:\n%s", log)
	}
}

func conformsInDroppedColumn(t *testing.T, db sourceDatabase) {
	f := newSourceFlow(t, db, "CREATE TABLE t (id int PRIMARY KEY, v varchar(20), n int)",
		"INSERT INTO t VALUES (1, 'a', 0), (2, 'a', 0), (3, 'a', 0)")
	f.capture(t)
	wantNoCopy(t, f.migrate(t, "UPDATE t SET v = NULL WHERE id = 1", "ALTER TABLE t DROP COLUMN v",
		"UPDATE t SET n = 1 WHERE id = 2", "UPDATE t SET n = n"))
	f.Run(t, "resync")
	f.wantHistory(t, "t", "id v n", "1 a 0 [0,1)", "1 NULL 0 [1,)", "2 a 0 [0,2)", "2 NULL 1 [2,)", "3 a 0 [0,)")

	// A new column of that name, and of that type, is another column.
	f.migrate(t, "ALTER TABLE t ADD v varchar(20)", "UPDATE t SET v = 'new' WHERE id = 2")
	f.wantRows(t, "id v v__1", []string{"query", "t", "--where", "id > 1"}, "2 new NULL", "3 NULL a")
}

func conformsInRenames(t *testing.T, db sourceDatabase) {
	f := newSourceFlow(t, db, conformanceTable, "INSERT INTO t VALUES (1, 'a')")
	f.capture(t)
	wantNoCopy(t, f.migrate(t, "ALTER TABLE t RENAME COLUMN v TO w", "INSERT INTO t VALUES (2, 'b')",
		"ALTER TABLE t DROP w", "ALTER TABLE t ADD w int", "INSERT INTO t VALUES (3, 3)"))
	f.wantHistory(t, "t", "id v w__1 w", "1 MISSING a NULL [0,)", "2 MISSING b NULL [1,)", "3 MISSING NULL 3 [2,)")

	t.Log("the key and a column trade names, and no row follows")
	wantNoCopy(t, f.migrate(t, "ALTER TABLE t RENAME COLUMN w TO x", "ALTER TABLE t RENAME COLUMN id TO w",
		"ALTER TABLE t RENAME COLUMN x TO id"))
	f.wantRows(t, "w id", []string{"query", "t", "--where", "w = 3"}, "3 3")
	f.migrate(t, "UPDATE t SET id = 9 WHERE w = 1")
	f.wantHistory(t, "t", "w w__1 id", "1 a NULL [0,3)", "1 NULL 9 [3,)", "2 b NULL [1,)", "3 NULL 3 [2,)")
}

func conformsInTypeChanges(t *testing.T, db sourceDatabase) {
	f := newSourceFlow(t, db, "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL, price decimal(5,2))",
		"INSERT INTO t VALUES (1, 1, 1.5)")
	f.capture(t)
	nullable := map[string]string{
		"postgres": "ALTER TABLE t ALTER n DROP NOT NULL", "mysql": "ALTER TABLE t MODIFY n int NULL",
	}[db.kind]
	f.migrate(t, db.retype("id", "bigint"), db.retype("price", "decimal(12,2)"), nullable,
		"INSERT INTO t VALUES (5000000000, NULL, 1234567890.25)")
	f.wantHistory(t, "t", "id n price", "1 1 1.50 [0,)", "5000000000 NULL 1234567890.25 [1,)")

	f.migrate(t, "UPDATE t SET n = 2 WHERE id = 1", db.retype("n", "varchar(9)"), "INSERT INTO t VALUES (2, 'two', 0)")
	f.wantHistory(t, "t", "id n__1 n", "1 1 NULL [0,2)", "1 2 NULL [2,4)", "1 NULL 2 [4,)", "2 NULL two [3,)",
		"5000000000 NULL NULL [1,)")
}

func conformsInRenamedOptions(t *testing.T, db sourceDatabase) {
	f := newSourceFlow(t, db, "CREATE TABLE t (id int PRIMARY KEY, ssn varchar(20), seen int)",
		"INSERT INTO t VALUES (1, 'secret', 0)")
	options := "tables: {" + f.namespace +
		".t: {keys: [%s], except_column_list: [ssn], track_history_except_column_list: [seen]}}"
	f.configure(t, flowSettings{flow: fmt.Sprintf(options, "id")})
	f.capture(t)
	f.configure(t, flowSettings{flow: fmt.Sprintf(options, "k")})
	f.migrate(t, "ALTER TABLE t RENAME COLUMN ssn TO tax_id", "ALTER TABLE t RENAME COLUMN seen TO visits",
		"ALTER TABLE t RENAME COLUMN id TO k", "UPDATE t SET visits = 1")
	f.wantHistory(t, "t", "k ssn tax_id visits", "1 MISSING MISSING 1 [0,)")
}

func conformsInDroppedTables(t *testing.T, db sourceDatabase) {
	f := newSourceFlow(t, db, conformanceTable, "INSERT INTO t VALUES (1, 'a')")
	f.Write(t, "varve.yaml", strings.Replace(f.file(flowSettings{}), `from: "db.`+f.namespace+`.*"`,
		fmt.Sprintf(`from: [db.%s.t, "db.%[1]s.u*"]`, f.namespace), 1))
	f.capture(t)
	f.capture(t, "UPDATE t SET v = 'b'", "DROP TABLE t")
	f.migrate(t)
	f.wantHistory(t, "t", "id v", "1 a [0,1)", "1 b [1,2)")

	t.Log("it comes back with other columns, and is then renamed")
	f.capture(t, "CREATE TABLE t (n int, id int PRIMARY KEY)", "INSERT INTO t VALUES (7, 1)")
	f.Run(t, "verify")
	f.capture(t, "ALTER TABLE t RENAME TO u")
	f.migrate(t, "UPDATE u SET n = 8")
	f.wantHistory(t, "t", "id v n", "1 a NULL [0,1)", "1 b NULL [1,2)", "1 NULL 7 [3,4)")
	f.wantHistory(t, "u", "id v n", "1 a NULL [0,1)", "1 b NULL [1,2)", "1 NULL 7 [3,4)", "1 NULL 8 [4,)")
}
