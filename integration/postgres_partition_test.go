package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

func TestPostgresCopiesOnlyTheChangedPartitions(t *testing.T) {
	t.Parallel()
	const flows = `  history: {from: db.NS.t, trigger: 50ms, auto_cdc: {}, into: [lake, file]}
  totals:
    from: db.NS.t
    trigger: 50ms
    steps: [aggregate: {select: [count(*) AS n, sum(id) AS ids]}]
    auto_cdc: {}
    into: lake.main.totals
`
	server := testenv.Postgres(t)
	for name, by := range map[string]struct {
		column, method string
		bounds, values [3]string
	}{
		"ranges of dates": {
			"date", "RANGE",
			[3]string{
				"FROM (MINVALUE) TO ('2026-02-01')", "FROM ('2026-02-01') TO ('2026-03-01')", "FROM ('2026-03-01') TO (MAXVALUE)",
			},
			[3]string{"'2026-01-31'", "'2026-02-01'", "'2026-03-01'"},
		},
		"ranges of numbers": {
			"bigint", "RANGE",
			[3]string{"FROM (-9) TO (-1)", "FROM (-1) TO (5000000000)", "FROM (5000000000) TO (6000000000)"},
			[3]string{"-2", "-1", "5000000000"},
		},
		"lists of text": {
			"text", "LIST",
			[3]string{"IN ('it''s', 'x, y')", "IN ('x')", "IN ('z', NULL)"},
			[3]string{"'it''s'", "'x'", "'z'"},
		},
	} {
		for shape, flows := range map[string]string{"plain": strings.ReplaceAll(largeHistory, "NS.*", "NS.t"), "with a view": flows} {
			t.Run(name+"/"+shape, func(t *testing.T) {
				t.Parallel()
				f := newViewFlow(t, postgresSource(t, server), flows, fmt.Sprintf(`
					CREATE TABLE t (id int, k %s, v text, PRIMARY KEY (id, k)) PARTITION BY %s (k);
					CREATE TABLE p0 PARTITION OF t FOR VALUES %s;
					CREATE TABLE p1 PARTITION OF t FOR VALUES %s;
					INSERT INTO t VALUES (1, %s, 'a'), (2, %s, 'b');
					CREATE TABLE p2 (LIKE t INCLUDING ALL);
					INSERT INTO p2 VALUES (4, %s, 'c')`,
					by.column, by.method, by.bounds[0], by.bounds[1], by.values[0], by.values[1], by.values[2]))
				f.capture(t)
				f.wantRead(t, 0, "ALTER TABLE t DETACH PARTITION p0")
				f.wantRead(t, 1, "ALTER TABLE t ATTACH PARTITION p2 FOR VALUES "+by.bounds[2])
				f.wantRead(t, 1, "UPDATE p0 SET v = 'a2'", "TRUNCATE p2", "ALTER TABLE t ATTACH PARTITION p0 FOR VALUES "+by.bounds[0])
				f.wantRows(t, "id v", []string{"history", "lake.public.t"}, "1 a", "1 a2", "2 b", "4 c")
				f.wantRows(t, "id v", []string{"query", "lake.public.t"}, "1 a2", "2 b")
			})
		}
	}
}

// wantRead commits some statements, for which the flow must copy only part of a table, which has so many rows.
func (f *sourceFlow) wantRead(t *testing.T, rows int, statements ...string) {
	t.Helper()
	log := f.capture(t, statements...).Stderr
	if !strings.Contains(log, "part of the table will be copied again") || !strings.Contains(log, fmt.Sprint(" rows=", rows, " ")) {
		t.Fatalf("want a copy of %d rows, but the log is:\n%s", rows, log)
	}
	f.wantWhole(t)
}

func TestPostgresConfinesCopiesOfOtherPartitions(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t)
	const flows = `  history: {from: db.NS.t, auto_cdc: {}, into: lake}`
	t.Run("a default partition, and a partition of a partition", func(t *testing.T) {
		f := newViewFlow(t, postgresSource(t, server), flows, `
			CREATE TABLE t (id int, k int, PRIMARY KEY (id, k)) PARTITION BY RANGE (k);
			CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10) PARTITION BY HASH (id);
			CREATE TABLE even PARTITION OF low FOR VALUES WITH (MODULUS 2, REMAINDER 0);
			CREATE TABLE odd PARTITION OF low FOR VALUES WITH (MODULUS 2, REMAINDER 1);
			CREATE TABLE rest PARTITION OF t DEFAULT;
			INSERT INTO t VALUES (1, 1), (3, 1), (4, -1), (5, 10), (6, 20)`)
		f.capture(t)
		f.wantRead(t, 1, "TRUNCATE odd")
		f.wantRead(t, 1, "ALTER TABLE t DETACH PARTITION rest", "CREATE TABLE mid PARTITION OF t FOR VALUES FROM (10) TO (20)",
			"WITH moved AS (DELETE FROM rest WHERE k = 10 RETURNING *) INSERT INTO t SELECT * FROM moved")
		f.wantRead(t, 2, "ALTER TABLE t ATTACH PARTITION rest DEFAULT")
	})
	t.Run("keys on the partitions only", func(t *testing.T) {
		f := newViewFlow(t, postgresSource(t, server), flows, `
			CREATE TABLE t (id int NOT NULL, k date) PARTITION BY RANGE (k);
			CREATE TABLE p0 PARTITION OF t (PRIMARY KEY (id)) FOR VALUES FROM (MINVALUE) TO ('2026-02-01');
			CREATE TABLE p1 PARTITION OF t (PRIMARY KEY (id)) FOR VALUES FROM ('2026-02-01') TO ('2026-03-01');
			CREATE TABLE rest PARTITION OF t (PRIMARY KEY (id)) DEFAULT;
			INSERT INTO t VALUES (1, '2026-01-01'), (2, '2026-02-01'), (3, NULL)`)
		f.capture(t)
		f.wantRead(t, 0, "ALTER TABLE t DETACH PARTITION p0")
		const attach = "ALTER TABLE t ATTACH PARTITION p0 FOR VALUES FROM (MINVALUE) TO ('2026-02-01')"
		f.wantRead(t, 1, attach)
		f.wantRead(t, 0, "ALTER TABLE t DETACH PARTITION p0")
		f.capture(t, attach)
		f.capture(t, "ALTER TABLE t DETACH PARTITION p0", "INSERT INTO t VALUES (1, '2026-02-02')")
		f.wantRows(t, "id k", []string{"query", "t"}, "1 2026-02-02", "2 2026-02-01", "3 NULL")
		f.commit(t, "UPDATE p0 SET id = 2", attach)
		f.stops(t, "two rows")
	})
}
