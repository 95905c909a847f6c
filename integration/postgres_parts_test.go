package integration

import (
	"fmt"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

func TestPostgresPartsOfTables(t *testing.T) {
	t.Parallel()
	pgCases(t, testenv.Postgres(t, testenv.WithVersion(18)), map[string]func(*testing.T, *pgFlow){
		"a key that is on the partitions only": func(t *testing.T, f *pgFlow) {
			const partition = "CREATE TABLE p%d (LIKE p%s); ALTER TABLE p ATTACH PARTITION p%[1]d FOR VALUES IN (%[1]d);"
			f.sync(pgTable + "CREATE TABLE p (id int NOT NULL, day int NOT NULL, v text) PARTITION BY LIST (day);" +
				fmt.Sprintf(partition, 1, ", PRIMARY KEY (id)") + fmt.Sprintf(partition, 2, ", PRIMARY KEY (id)") +
				"INSERT INTO p VALUES (1, 1, 'a'), (2, 2, 'b')")
			f.sync("UPDATE p SET v = 'a2' WHERE id = 1", "UPDATE p SET day = 2 WHERE id = 1", "DELETE FROM p WHERE id = 2")
			f.expect("p", "id day v", "1 1 a [0,1)", "1 1 a2 [1,2)", "1 2 a2 [2,)", "2 2 b [0,3)")
			f.expectNoGap()

			t.Log("a partition without the key costs a gap, and not the application's updates")
			log := f.sync(fmt.Sprintf(partition, 3, ""), "INSERT INTO p VALUES (3, 3, 'c'); INSERT INTO t VALUES (1, 'a')")
			f.expect("t", "id v", "1 a [0,)")
			f.sync("UPDATE p SET v = 'c2' WHERE id = 3", fixAfter(t, log, "p3 lacks it"))
			pgSame(t, "the rows", f.lines("id v", "query", "p"), []string{"1 a2", "3 c2"})
			f.verify()
		},
		"a row filter and a column list": func(t *testing.T, f *pgFlow) {
			f.configure(pgOptions{source: "manage_publication: false"})
			f.sync(`CREATE TABLE t (id int PRIMARY KEY, secret text, v text); ALTER TABLE t ALTER v SET STORAGE EXTERNAL;
				INSERT INTO t VALUES (1, 's', 'a'), (2, 's', 'b'), (11, 's', 'c'), (12, 's', repeat('x', 9000))`,
				"CREATE PUBLICATION "+f.slot()+" FOR TABLE t (id, v) WHERE (id < 10)")
			f.sync("UPDATE t SET secret = 'u'", "UPDATE t SET id = 3 WHERE id = 11", "UPDATE t SET id = 13 WHERE id = 2",
				"ALTER TABLE t ADD c int DEFAULT 1; INSERT INTO t VALUES (14, 's', 'd')", "UPDATE t SET v = 'a2' WHERE id = 1")
			f.expect("t", "id v secret", "1 a MISSING [0,3)", "1 a2 MISSING [3,)", "2 b MISSING [0,2)", "3 c MISSING [1,)")
			f.expectNoGap()
			f.verify()

			f.sync("UPDATE t SET id = 4 WHERE id = 12")
			f.verify()
			f.sync("ALTER PUBLICATION " + f.slot() + " SET TABLE t (id, c) WHERE (id > 3)")
			f.sync("UPDATE t SET c = 2 WHERE id IN (1, 13)")
			pgSame(t, "the rows", f.lines("id c", "query", "t"), []string{"4 1", "13 2", "14 1"})
			f.verify()
		},
	})
}
