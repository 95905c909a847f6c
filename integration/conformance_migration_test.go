package integration

import (
	"slices"
	"strings"
	"testing"
)

// setKey returns the statement that gives t another primary key.
func (db sourceDatabase) setKey(columns string) string {
	if db.kind == "postgres" {
		return "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (" + columns + ")"
	}
	return "ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (" + columns + ")"
}

// completeThrough returns the instant through which a table is complete.
func (f *sourceFlow) completeThrough(t *testing.T, table string) string {
	t.Helper()
	for _, row := range f.Rows(t, "tables") {
		if strings.HasSuffix(row.Text("name"), "."+table) {
			return pgInstant(row.Time(t, "complete_through"))
		}
	}
	t.Fatalf("there is no table %s", table)
	return ""
}

// pastOf returns a check that t still gives, as of now, the rows that it has now in some columns.
func (f *sourceFlow) pastOf(t *testing.T, columns string) (wantUnchanged func()) {
	t.Helper()
	asOf := []string{"query", "t", "--as-of", f.completeThrough(t, "t")}
	rows := slices.Sorted(slices.Values(f.texts(t, columns, asOf...)))
	if len(rows) == 0 {
		t.Fatal("the table has no rows to compare")
	}
	return func() {
		t.Helper()
		pgSame(t, "the past", slices.Sorted(slices.Values(f.texts(t, columns, asOf...))), rows)
	}
}

func conformsInConversions(t *testing.T, db sourceDatabase) {
	naive, zoned := "timestamp", "timestamptz"
	if db.kind == "mysql" {
		naive, zoned = "datetime", "timestamp NULL"
	}
	f := newSourceFlow(t, db, "CREATE TABLE t (id int PRIMARY KEY, amount decimal(10,2), seen "+naive+", n int)",
		"INSERT INTO t VALUES (1, 19.99, '2026-01-31 14:03:00', 1), (2, 5, NULL, 2)")
	f.capture(t)
	f.capture(t, "DELETE FROM t WHERE id = 2")
	wantNumbers := f.pastOf(t, "id n")

	t.Log("changes before and after the migration are in one batch")
	f.migrate(t, "UPDATE t SET amount = 20.01", "SET TIME"+map[string]string{
		"postgres": " ZONE 'UTC'; ", "mysql": "_ZONE = '+00:00'; ",
	}[db.kind]+db.retype("seen", zoned), db.retype("amount", "decimal(14,4)"), "INSERT INTO t VALUES (3, 0.0001, NULL, 3)")
	f.wantHistory(t, "t", "id amount amount__1 seen",
		"1 19.9900 MISSING 2026-01-31T14:03:00Z [0,2)", "1 20.0100 MISSING 2026-01-31T14:03:00Z [2,)",
		"2 5.0000 MISSING NULL [0,1)", "3 0.0001 MISSING NULL [3,)")

	t.Log("a type that may lose something leaves the past in its own column, under its own name")
	f.migrate(t, db.retype("n", "varchar(9)"), "UPDATE t SET n = 'one' WHERE id = 1")
	wantNumbers()
	f.wantRows(t, "id n", []string{"query", "t"}, "1 one", "3 3")
}

func conformsInDefaults(t *testing.T, db sourceDatabase) {
	f := newSourceFlow(t, db, conformanceTable, "INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')")
	f.capture(t)
	wantNoCopy(t, f.migrate(t, "UPDATE t SET v = 'a2' WHERE id = 1", "DELETE FROM t WHERE id = 3",
		"ALTER TABLE t ADD plan varchar(9) NOT NULL DEFAULT 'free', ADD price decimal(5,2) DEFAULT -1.5",
		"ALTER TABLE t ALTER plan SET DEFAULT 'other'", "UPDATE t SET price = NULL WHERE id = 2"))
	wantNoCopy(t, f.migrate(t, "ALTER TABLE t ADD since date NOT NULL DEFAULT '2026-01-31'"))
	f.wantHistory(t, "t", "id plan price since", "1 NULL NULL NULL [0,1)", "1 free -1.50 2026-01-31 [1,)",
		"2 free -1.50 NULL [0,3)", "2 free NULL 2026-01-31 [3,)", "3 NULL NULL NULL [0,2)")

	t.Log("a column that is given more room costs nothing")
	widen := "ALTER TABLE t ALTER v TYPE varchar(300), ALTER plan DROP NOT NULL"
	if db.kind == "mysql" {
		widen = "ALTER TABLE t MODIFY v varchar(300), MODIFY plan varchar(9) NULL"
	}
	wantNoCopy(t, f.migrate(t, widen, "UPDATE t SET plan = NULL WHERE id = 1"))
	f.wantLaterGaps(t)
}

func conformsInKeySwap(t *testing.T, db sourceDatabase) {
	f := newSourceFlow(t, db, conformanceTable, "INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'gone')")
	f.capture(t)
	wantFirst := f.pastOf(t, "id v")
	f.capture(t, "DELETE FROM t WHERE id = 3", "ALTER TABLE t ADD id_big bigint", "UPDATE t SET id_big = id",
		db.setKey("id_big"))
	f.capture(t, "ALTER TABLE t DROP id", "ALTER TABLE t RENAME COLUMN id_big TO id")
	f.migrate(t, "UPDATE t SET v = 'a2' WHERE id = 1", "INSERT INTO t (id, v) VALUES (5000000000, 'big')")
	f.wantHistory(t, "t", "id v", "1 a [0,2)", "1 a [2,3)", "1 a2 [3,)", "2 b [0,2)", "2 b [2,)", "3 gone [0,1)",
		"5000000000 big [4,)")
	wantFirst()

	t.Log("the whole swap between two runs, to values that have nothing in common")
	wantNumbers := f.pastOf(t, "id v")
	f.capture(t, "DELETE FROM t WHERE id > 1", "ALTER TABLE t ADD code varchar(9)", "UPDATE t SET code = 'one'",
		db.setKey("code"), "ALTER TABLE t DROP id", "ALTER TABLE t RENAME COLUMN code TO id")
	f.migrate(t, "UPDATE t SET v = 'a3'")
	f.wantRows(t, "v", []string{"history", "t", "--where", "id = 'one'"}, "a", "a", "a2", "a2", "a3")
	wantFirst()
	wantNumbers()

	t.Log("a row that never had the new key is forgotten by the one that it had")
	f.Fails(t, 2, []string{"former key", "--key id=..."}, "forget", "t", "--key", "id__2=1", "--yes")
	f.Run(t, "forget", "t", "--key", "id__2=3", "--yes")
	f.wantRows(t, "v", []string{"history", "t", "--where", "v = 'gone'"})
}

func conformsInWiderKey(t *testing.T, db sourceDatabase) {
	f := newSourceFlow(t, db, conformanceTable, "INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'forgotten')")
	f.configure(t, flowSettings{target: sqliteTarget})
	f.capture(t)
	f.Run(t, "forget", "t", "--key", "id=3", "--yes")
	wantFirst := f.pastOf(t, "id v")
	from := f.completeThrough(t, "t")
	f.capture(t, "UPDATE t SET v = 'a2' WHERE id = 1", "DELETE FROM t WHERE id = 2",
		"ALTER TABLE t ADD tenant int NOT NULL DEFAULT 7", db.setKey("tenant, id"), "INSERT INTO t VALUES (1, 'other', 8)")
	f.migrate(t, "UPDATE t SET v = 'a3' WHERE tenant = 7")
	f.wantHistory(t, "t", "tenant id v", "NULL 2 b [0,2)", "7 1 a [0,1)", "7 1 a2 [1,4)", "7 1 a3 [4,)", "8 1 other [3,)")
	wantFirst()
	f.wantRows(t, "change tenant id", []string{"diff", "t", "--from", from},
		"removed NULL 2", "changed 7 1", "added 8 1")
}
