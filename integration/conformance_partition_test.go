package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

func TestMySQLCopiesOnlyTheChangedPartitions(t *testing.T) {
	t.Parallel()
	dates := [3]string{"'2025-12-31'", "'2026-01-01'", "'2027-01-01'"}
	times := [3]string{"'2025-12-31 23:59:59'", "'2026-01-01 00:00:00'", "'2027-01-01 00:00:00'"}
	below := func(low, middle string) [3]string {
		return [3]string{"LESS THAN (" + low + ")", "LESS THAN (" + middle + ")", "LESS THAN (MAXVALUE)"}
	}
	for _, flavour := range []testenv.MySQLFlavour{testenv.MySQL8, testenv.MariaDB} {
		t.Run(string(flavour), func(t *testing.T) {
			t.Parallel()
			server := testenv.MySQL(t, flavour)
			for _, by := range []struct {
				column, method string
				bounds, values [3]string
			}{
				{"bigint unsigned", "RANGE (k)", below("5", "9"), [3]string{"4", "5", "9"}},
				{"int", "LIST (k)", [3]string{"IN (-1, NULL)", "IN (0, 2)", "IN (1)"}, [3]string{"-1", "2", "1"}},
				{"date", "RANGE (TO_DAYS(k))", below("TO_DAYS('2026-01-01')", "TO_DAYS('2027-01-01')"), dates},
				{"datetime", "RANGE (YEAR(k))", below("2026", "2027"), times},
				{"datetime", "RANGE COLUMNS (k)", below("'2026-01-01'", "'2027-01-01'"), times},
				{"timestamp", "RANGE (UNIX_TIMESTAMP(k))", below("1767225600", "1798761600"), times},
			} {
				t.Run(by.method, func(t *testing.T) {
					f := newViewFlow(t, mysqlSource(server.NewDatabase(t)), strings.ReplaceAll(largeHistory, "NS.*", "NS.t"), fmt.Sprintf(`
						SET time_zone = '+00:00';
						CREATE TABLE t (id int, k %s, PRIMARY KEY (id, k)) PARTITION BY %s
							(PARTITION p0 VALUES %s, PARTITION P1 VALUES %s, PARTITION p2 VALUES %s);
						INSERT INTO t VALUES (1, %s), (2, %s), (3, %s);
						CREATE TABLE u LIKE t;
						ALTER TABLE u REMOVE PARTITIONING;
						INSERT INTO u VALUES (4, %[7]s)`,
						by.column, by.method, by.bounds[0], by.bounds[1], by.bounds[2], by.values[0], by.values[1], by.values[2]))
					f.capture(t)
					f.wantRead(t, 1, "ALTER TABLE t DROP PARTITION p0", "ALTER TABLE t EXCHANGE PARTITION P1 WITH TABLE u")
					f.wantRows(t, "id", []string{"query", "t"}, "3", "4")
				})
			}
			t.Run("by default", func(t *testing.T) {
				if flavour != testenv.MariaDB {
					t.Skip("only MariaDB has a default partition")
				}
				f := newViewFlow(t, mysqlSource(server.NewDatabase(t)), largeHistory, `
					CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id) (PARTITION p0 VALUES IN (1), PARTITION rest DEFAULT);
					INSERT INTO t VALUES (1), (2)`)
				f.capture(t)
				f.capture(t, "ALTER TABLE t TRUNCATE PARTITION rest")
				f.wantRows(t, "id", []string{"query", "t"}, "1")
			})
			t.Run("that came later", func(t *testing.T) {
				f := newViewFlow(t, mysqlSource(server.NewDatabase(t)), largeHistory, `
					CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (10));
					INSERT INTO t VALUES (1)`)
				f.capture(t)
				f.wantRead(t, 0, "ALTER TABLE t ADD PARTITION (PARTITION p1 VALUES LESS THAN (30))", "INSERT INTO t VALUES (10)",
					"ALTER TABLE t TRUNCATE PARTITION p1")
				wantNoCopy(t, f.capture(t, "INSERT INTO t VALUES (11), (21)",
					"ALTER TABLE t REORGANIZE PARTITION p1 INTO (PARTITION p1 VALUES LESS THAN (20), PARTITION p2 VALUES LESS THAN (30))").Stderr)
				f.wantRead(t, 0, "ALTER TABLE t DROP PARTITION p0, p1")
				f.wantRows(t, "id", []string{"query", "t"}, "21")
			})
		})
	}
}

func TestTheRowsOfADetachedPartitionCanBeKept(t *testing.T) {
	const flows = `  history: {from: db.NS.t, auto_cdc: {}, into: [lake, file]}
  totals: {from: db.NS.t, steps: [aggregate: {select: [sum(id) AS ids]}], auto_cdc: {}, into: lake.main.totals}`
	eachDatabase(t, func(t *testing.T, db sourceDatabase) {
		create := `CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id)
			(PARTITION p0 VALUES LESS THAN (10), PARTITION p1 VALUES LESS THAN (20), PARTITION p2 VALUES LESS THAN (30))`
		detach := []string{"ALTER TABLE t DROP PARTITION p0", "ALTER TABLE t DROP PARTITION p1"}
		truncate := "ALTER TABLE t TRUNCATE PARTITION p2"
		if db.kind == "postgres" {
			create = `CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
				CREATE TABLE p0 PARTITION OF t FOR VALUES FROM (0) TO (10);
				CREATE TABLE p1 PARTITION OF t FOR VALUES FROM (10) TO (20);
				CREATE TABLE p2 PARTITION OF t FOR VALUES FROM (20) TO (30)`
			detach = []string{"DROP TABLE p0", "ALTER TABLE t DETACH PARTITION p1"}
			truncate = "TRUNCATE p2"
		}
		f := newViewFlow(t, db, flows, create, "INSERT INTO t VALUES (1), (11), (12), (21)")
		f.Write(t, "varve.yaml", viewFile(db, "on_detached_partition: keep", flows))
		want := func(sum string, ids ...string) {
			t.Helper()
			f.wantRows(t, "id", []string{"query", "file." + f.namespace + ".t"}, ids...)
			f.wantRows(t, "ids", []string{"query", "totals"}, sum)
			f.Run(t, "verify")
		}
		f.capture(t)
		wantNoCopy(t, f.migrate(t, detach...))
		f.wantLaterGaps(t)
		f.Run(t, "resync")
		want("45", "1", "11", "12", "21")
		f.capture(t, truncate, "INSERT INTO t VALUES (22)")
		want("46", "1", "11", "12", "22")
		if db.kind == "postgres" {
			f.capture(t, "DELETE FROM p1 WHERE id = 12", "ALTER TABLE t ATTACH PARTITION p1 FOR VALUES FROM (10) TO (20)")
			want("34", "1", "11", "22")
			f.capture(t, "DELETE FROM p1")
		}

		if db.kind == "mysql" {
			f.capture(t, "ALTER TABLE t ADD PARTITION (PARTITION p3 VALUES LESS THAN (40))", "INSERT INTO t VALUES (31)")
			f.capture(t, "ALTER TABLE t TRUNCATE PARTITION p3", "ALTER TABLE t DROP PARTITION p3")
			want("46", "1", "11", "12", "22")
		}

		t.Log("without the option, a resync closes them")
		f.Write(t, "varve.yaml", viewFile(db, "", flows))
		f.Run(t, "resync")
		want("22", "22")
		f.wantWhole(t)
	})
}
