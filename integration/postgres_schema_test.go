package integration

import (
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

func TestPostgresSchemaChanges(t *testing.T) {
	pgCases(t, testenv.Postgres(t), map[string]func(*testing.T, *pgFlow){
		"added columns are followed, while running and while stopped": func(t *testing.T, f *pgFlow) {
			f.exec(pgTable + "INSERT INTO t VALUES (1, 'a')")
			daemon := f.start()
			f.commit(daemon, "INSERT INTO t VALUES (2, 'b'); ALTER TABLE t ADD c int; UPDATE t SET c = 7 WHERE id = 1")
			daemon.Stop(t)
			f.sync("INSERT INTO t VALUES (3, 'c', 8)",
				"ALTER TABLE t ADD d date", "UPDATE t SET d = '2024-03-04' WHERE id = 3")
			f.expect("t", "id v c d", "1 a NULL NULL [0,1)", "1 a 7 NULL [1,)", "2 b NULL NULL [1,)", "3 c 8 NULL [2,3)",
				"3 c 8 2024-03-04 [3,)")
			f.expectNoGap()
		},
		"changes that leave the rows alone make no gap": func(_ *testing.T, f *pgFlow) {
			f.sync("CREATE TYPE size AS ENUM ('big'); CREATE TYPE mood AS ENUM ('sad'); " +
				"CREATE TABLE t (id int PRIMARY KEY, v varchar(1), m mood); INSERT INTO t VALUES (1, 'a', 'sad')")
			f.sync("UPDATE t SET v = 'b'",
				"ALTER TABLE t ALTER v TYPE varchar(9); CREATE INDEX ON t (v); ALTER TYPE mood ADD VALUE 'glad'",
				"UPDATE t SET v = 'long', m = 'glad'")
			f.sync("VACUUM FULL t")
			f.sync("ALTER TABLE t ADD s size")
			f.expect("t", "id v m", "1 a sad [0,1)", "1 b sad [1,2)", "1 long glad [2,)")
			f.expectNoGap()
		},
		"a running daemon finds a new table and an unlogged change": func(t *testing.T, f *pgFlow) {
			f.exec(pgTable + "INSERT INTO t VALUES (1, 'a')")
			daemon := f.start()
			f.exec("CREATE TABLE late (id int PRIMARY KEY); INSERT INTO late VALUES (1); CREATE TABLE bare (a int); " +
				"ALTER TABLE t ADD c int DEFAULT 7 + 0 * random()")
			daemon.Await(t, "the copies", func() bool {
				gaps := f.gaps()
				return len(gaps) == 1 && gaps[0].To != 0
			})
			f.commit(daemon, "INSERT INTO late VALUES (2); UPDATE bare SET a = 1")
			daemon.Stop(t)
			f.expect("t", "id c", "1 NULL [0,1)", "1 7 [1,)")
			f.expect("late", "id", "1 [0,)", "2 [1,)")
			pgContains(t, daemon.Log(), "public.bare has no primary key")
		},
		"a column that had another name for a time is one column": func(_ *testing.T, f *pgFlow) {
			f.sync(pgTable + "INSERT INTO t VALUES (1, 'a')")
			f.sync("ALTER TABLE t RENAME v TO w; INSERT INTO t VALUES (2, 'b'); ALTER TABLE t RENAME w TO v")
			f.expect("t", "id v w", "1 a MISSING [0,)", "2 b MISSING [1,)")
			f.expectNoGap()
		},
		"a running daemon follows a migration that is one transaction": func(t *testing.T, f *pgFlow) {
			f.exec(pgTable + "INSERT INTO t VALUES (1, 'a')")
			daemon := f.start()
			f.commit(daemon, "UPDATE t SET v = 'b'")
			f.commit(daemon, "ALTER TABLE t RENAME v TO w; INSERT INTO t VALUES (2, 'c'); ALTER TABLE t DROP w; "+
				"ALTER TABLE t ADD w int; INSERT INTO t VALUES (3, 3)")
			daemon.Stop(t)
			f.expect("t", "id w__1 w", "1 a NULL [0,1)", "1 b NULL [1,)", "2 c NULL [2,)", "3 NULL 3 [2,)")
			f.expectNoGap()
		},
		"existing rows get a constant default and a volatile one": func(t *testing.T, f *pgFlow) {
			f.sync(pgTable + "INSERT INTO t VALUES (1, 'a')")
			f.sync("ALTER TABLE t ADD c int DEFAULT 7",
				"ALTER TABLE t ADD r float8 DEFAULT random()", "INSERT INTO t (id) VALUES (2)")
			f.verify()
			pgSame(t, "the rows with both", f.lines("id", "history", "t", "--where", "c = 7 AND r IS NOT NULL"),
				[]string{"1", "2"})
		},
		"a table that is restored, and gets its key last, holds up no other": func(_ *testing.T, f *pgFlow) {
			f.sync(pgTable + "CREATE TABLE other (id int PRIMARY KEY); INSERT INTO t VALUES (1, 'a')")
			f.sync("DROP TABLE t; CREATE TABLE t (id int, v text); INSERT INTO t VALUES (1, 'b')",
				"INSERT INTO other VALUES (1)")
			f.expect("other", "id", "1 [0,)")
			unseen := f.clock()
			f.sync("ALTER TABLE t ADD PRIMARY KEY (id)")
			f.expect("t", "id v", "1 a [0,1)", "1 b [1,)")
			f.expectGap("no primary key", unseen)
		},
		"a table that loses its key is unpublished as the flow stops": func(t *testing.T, f *pgFlow) {
			f.exec(pgTable + "INSERT INTO t VALUES (1, 'a')")
			daemon := f.start()
			f.exec("ALTER TABLE t DROP CONSTRAINT t_pkey")
			pgOneMessage(t, daemon.Wait(t), 1, "public.t has no primary key")
			f.exec("UPDATE t SET v = 'b'")
		},
		"a publication that begins to leave out changes stops the flow": func(t *testing.T, f *pgFlow) {
			f.exec(pgTable + "INSERT INTO t VALUES (1, 'a')")
			daemon := f.start()
			f.exec("ALTER PUBLICATION "+f.slot()+" SET (publish = 'insert')", "UPDATE t SET v = 'b'")
			unseen := f.clock()
			pgOneMessage(t, daemon.Wait(t), 1, "leaves out some kinds of change")
			_, fix, _ := strings.Cut(daemon.Log(), "\n  fix: ")
			f.sync(fix)
			f.expect("t", "id v", "1 a [0,1)", "1 b [1,)")
			f.expectGap("", unseen)
		},
		"a table that was excluded for a time is copied again": func(_ *testing.T, f *pgFlow) {
			f.sync(pgTable + "CREATE TABLE other (id int PRIMARY KEY); INSERT INTO t VALUES (1, 'a')")
			f.configure(pgOptions{flow: "exclude: db.public.t"})
			f.sync()
			f.expectPublished("other")
			f.sync("UPDATE t SET v = 'b'")
			unseen := f.clock()
			f.configure(pgOptions{})
			f.sync()
			f.expect("t", "id v", "1 a [0,1)", "1 b [1,)")
			f.expectGap("did not follow", unseen)
		},
	})
}

func TestPostgresChangesThatLogNoRowsAreCopiedAgainWithAGap(t *testing.T) {
	const (
		plain       = "CREATE TYPE mood AS ENUM ('a'); CREATE TABLE t (id int PRIMARY KEY, v mood);"
		partitioned = `CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF t FOR VALUES IN (1);`
		nested      = "CREATE TYPE mood AS ENUM ('a'); CREATE TYPE pair AS (m mood[]); " +
			"CREATE TABLE t (id int PRIMARY KEY, v text, p pair DEFAULT '({a})');"
		loose = "CREATE TABLE loose.p2 (id int PRIMARY KEY, v text); INSERT INTO loose.p2 VALUES (2, 'b')"
	)
	cases := map[string]func(*testing.T, *pgFlow){}
	for _, c := range []struct {
		name, table, change, reason, columns string // "|" separates transactions
		want                                 []string
	}{
		{
			"a volatile default", plain, "ALTER TABLE t ADD c serial", "rewritten", "id c",
			[]string{"1 NULL [0,1)", "1 1 [1,)"},
		},
		{
			"a rewrite", plain, "ALTER TABLE t ALTER v TYPE text USING 'b'", "rewritten", "id v",
			[]string{"1 a [0,1)", "1 b [1,)"},
		},
		{
			"a renamed label", plain, "ALTER TYPE mood RENAME VALUE 'a' TO 'b'", "enum", "id v",
			[]string{"1 a [0,1)", "1 b [1,)"},
		},
		{
			"a renamed label within a type",
			nested, "ALTER TYPE mood RENAME VALUE 'a' TO 'b'", "enum", "id p", []string{"1 ({a}) [0,1)", "1 ({b}) [1,)"},
		},
		{
			"an added attribute", nested, "ALTER TYPE pair ADD ATTRIBUTE n int", "composite", "id p",
			[]string{"1 ({a}) [0,1)", "1 ({a},) [1,)"},
		},
		{"a column that came twice",
			plain, "ALTER TABLE t ADD c int | UPDATE t SET c = 7 | ALTER TABLE t DROP c | ALTER TABLE t ADD c int",
			"dropped and added",
			"id c", []string{"1 NULL [0,1)", "1 7 [1,2)", "1 NULL [2,)"}},
		{"a column that was replaced",
			plain, "ALTER TABLE t DROP v | ALTER TABLE t ADD v mood | UPDATE t SET v = 'a'", "dropped and added again",
			"id v__1 v", []string{"1 a NULL [0,1)", "1 NULL a [1,)"}},
		{
			"another type", plain, "ALTER TABLE t ALTER v TYPE int USING 7", "from string to int", "id v__1 v",
			[]string{"1 a NULL [0,1)", "1 NULL 7 [1,)"},
		},
		{"a dropped table", plain, "DROP TABLE t", "was dropped", "id v", []string{"1 a [0,1)"}},
		{"a table made again", plain,
			"DROP TABLE t; CREATE TABLE t (v text, id int PRIMARY KEY); INSERT INTO t VALUES ('a', 1), ('b', 2)",
			"created again",
			"id v", []string{"1 a [0,)", "2 b [1,)"}},
		{"a passing identity", plain,
			"CREATE UNIQUE INDEX i ON t (v); ALTER TABLE t ALTER v SET NOT NULL, " +
				"REPLICA IDENTITY USING INDEX i | DELETE FROM t | ALTER TABLE t REPLICA IDENTITY DEFAULT",
			"replica identity without its key", "id", []string{"1 [0,1)"}},
		{"a time out of the publication",
			plain, "ALTER PUBLICATION $pub DROP TABLE t | DELETE FROM t | ALTER PUBLICATION $pub ADD TABLE t",
			"out of the publication",
			"id", []string{"1 [0,1)"}},
		{"a time without deletes",
			plain, "ALTER PUBLICATION $pub SET (publish = 'insert') | DELETE FROM t | ALTER PUBLICATION $pub SET (publish " +
				"= 'insert, update, delete, truncate')",
			"publication was altered", "id", []string{"1 [0,1)"}},
		{"a detached partition", partitioned, "ALTER TABLE t DETACH PARTITION p1", "detached", "id", []string{"1 [0,1)"}},
		{"a truncated partition", partitioned, "TRUNCATE p1", "truncated", "id", []string{"1 [0,1)"}},
		{"an attached partition", partitioned,
			"CREATE SCHEMA loose;" + loose + "| ALTER TABLE t ATTACH PARTITION loose.p2 FOR VALUES IN (2)", "attached",
			"id", []string{"1 [0,)", "2 [1,)"}},
		{"a partition filled and attached at once", partitioned,
			"CREATE SCHEMA loose;" + loose + "; ALTER TABLE t ATTACH PARTITION loose.p2 FOR VALUES IN (2)", "attached",
			"id", []string{"1 [0,)", "2 [1,)"}},
		{"a new partition that was truncated", partitioned,
			"CREATE TABLE p2 PARTITION OF t FOR VALUES IN (2) | INSERT INTO t VALUES (2) | TRUNCATE p2", "truncated",
			"id", []string{"1 [0,)", "2 [1,2)"}},
		{"a partition that came and went",
			partitioned, "CREATE TABLE p2 PARTITION OF t FOR VALUES IN (2) | INSERT INTO t VALUES (2) | DROP TABLE p2",
			"came and went",
			"id", []string{"1 [0,)", "2 [1,2)"}},
	} {
		cases[c.name] = func(_ *testing.T, f *pgFlow) {
			f.sync(c.table + "INSERT INTO t VALUES (1, 'a')")
			f.exec(strings.Split(strings.ReplaceAll(c.change, "$pub", f.slot()), "|")...)
			changed := f.clock()
			f.sync()
			f.expect("t", c.columns, c.want...)
			f.expectGap(c.reason, changed)
		}
	}
	pgCases(t, testenv.Postgres(t), cases)
}

func TestPostgresTakesAnotherKey(t *testing.T) {
	cases := map[string]func(*testing.T, *pgFlow){}
	for name, change := range map[string]string{
		"other columns":         "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (v)",
		"whole rows in the log": "ALTER TABLE t REPLICA IDENTITY FULL, DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, v)",
		"text":                  "ALTER TABLE t ALTER id TYPE text",
		"a fraction":            "ALTER TABLE t ALTER id TYPE numeric(12,1)",
	} {
		cases[name] = func(_ *testing.T, f *pgFlow) {
			f.sync(pgTable + "INSERT INTO t VALUES (1, 'a')")
			f.sync("UPDATE t SET v = 'b'")
			f.sync(change, "UPDATE t SET v = 'c'")
			f.sync("UPDATE t SET v = 'd'")
			pgSame(f.t, "the row's versions", f.lines("v", "history", "t", "--where", "CAST(id AS double) = 1"),
				[]string{"a", "b", "c", "d"})
			f.verify()
		}
	}
	cases["two rows that began with what is now one key"] = func(_ *testing.T, f *pgFlow) {
		f.sync(pgTable + "INSERT INTO t VALUES (1, 'a'), (2, 'a')")
		f.exec("DELETE FROM t WHERE id = 2", "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (v)")
		f.stops("cannot take the key (v string)", "`keys`")
		f.sync("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id)")
		f.expect("t", "id v", "1 a [0,)", "2 a [0,1)")
	}
	pgCases(t, testenv.Postgres(t), cases)
}
