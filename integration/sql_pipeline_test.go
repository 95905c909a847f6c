package integration

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

// sqlViews are queries that PostgreSQL reads as Spark does, once $ is the tables' schema.
var sqlViews = map[string]struct{ columns, query string }{
	"filtered": {"id doubled", "SELECT id, total * 2 doubled FROM $.orders o WHERE o.total BETWEEN 2 AND 7 AND note IS NOT NULL"},
	"grouped": {"parity n big spent", `SELECT total % 2 AS parity, count(*) AS n, count(*) FILTER (WHERE total > 4) AS big,
		sum(total) + 1 AS spent FROM $.orders GROUP BY total % 2 HAVING count(DISTINCT customer) > 1`},
	"joined": {"id name cid", `SELECT o.id, c.name, c.id AS cid FROM $.orders o
		LEFT JOIN $.customers c ON c.id = o.customer AND c.name <> 'n1'`},
	"both_sides": {"oid cid", "SELECT o.id AS oid, c.id AS cid FROM $.orders o FULL JOIN $.customers c ON o.id = c.id"},
	"starred":    {"id total note name", "SELECT o.*, c.name FROM $.orders o, $.customers c WHERE o.customer = c.id AND o.total > c.id"},
	"twice": {"name n", `WITH named AS (SELECT name, customer FROM $.orders JOIN $.customers c ON customer = c.id)
		SELECT a.name, count(*) AS n FROM named a JOIN named b USING (customer) GROUP BY 1`},
	"distinct_notes": {"note", "SELECT DISTINCT note FROM $.orders"},
	"united":         {"id label", "SELECT id, note AS label FROM $.orders UNION ALL SELECT id, name FROM $.customers"},
	"united_once":    {"id", "SELECT customer AS id FROM $.orders UNION SELECT id FROM $.customers"},
	"best": {"customer id place", `SELECT customer, id, place FROM (SELECT *,
		row_number() OVER (PARTITION BY customer ORDER BY total DESC NULLS LAST, id) AS place FROM $.orders) r WHERE place <= 2`},
	"largest": {"note", "SELECT o.note FROM $.orders o WHERE total > 0 ORDER BY total DESC, o.id LIMIT 2"},
	"busiest": {"customer", "SELECT customer FROM $.orders WHERE customer > 0 GROUP BY customer ORDER BY count(*) DESC, customer LIMIT 2"},
	"leaders": {"customer spent", `SELECT customer, sum(total) AS spent FROM $.orders WHERE total > 0 AND customer > 0
		GROUP BY customer ORDER BY spent DESC, 1 LIMIT 3`},
}

func TestViewsInSQLEqualTheDatabasesAnswers(t *testing.T) {
	t.Parallel()
	db := postgresSource(t, testenv.Postgres(t))
	f := newSourceFlow(t, db, `CREATE TABLE customers (id int PRIMARY KEY, name text);
		CREATE TABLE orders (id int PRIMARY KEY, customer int, total int, note text)`)
	var statements []string
	for _, name := range slices.Sorted(maps.Keys(sqlViews)) {
		statements = append(statements, "CREATE MATERIALIZED VIEW "+name+" AS "+strings.ReplaceAll(sqlViews[name].query, "$", "db.public"))
	}
	f.Write(t, "views.sql", strings.Join(statements, ";\n"))
	f.Write(t, "varve.yaml", fmt.Sprintf(`{name: %s, sources: {db: {type: postgres, url: %q}},
  targets: {lake: {type: sqlite, path: lake.db}}, include: [views.sql]}`, db.name, db.url))
	f.Run(t, "check")
	random := rand.New(rand.NewPCG(19, 1))
	maybe := func(value string) string { return pick(random, value, value, value, "NULL") }
	for range 3 {
		var changes []string
		for range 40 {
			id, customer := random.IntN(20), random.IntN(6)
			order := fmt.Sprintf("INSERT INTO orders VALUES (%d, %s, %s, %s) ON CONFLICT (id) DO UPDATE SET (customer, total, note) = "+
				"(excluded.customer, excluded.total, excluded.note)", id, maybe(fmt.Sprint(customer)), maybe(fmt.Sprint(random.IntN(9))),
				maybe(fmt.Sprintf("'n%d'", random.IntN(4))))
			changes = append(changes, pick(random, order, order, order, fmt.Sprint("DELETE FROM orders WHERE id = ", id),
				fmt.Sprintf("INSERT INTO customers VALUES (%d, 'n%d') ON CONFLICT (id) DO UPDATE SET name = excluded.name", customer, id%3),
				fmt.Sprint("DELETE FROM customers WHERE id = ", id)))
		}
		f.capture(t, strings.Join(changes, ";"))
		for name, view := range sqlViews {
			var texts, want []string
			for column := range strings.FieldsSeq(view.columns) {
				texts = append(texts, "coalesce("+column+"::text, 'NULL')")
			}
			for _, row := range f.query(t, "SELECT "+strings.Join(texts, ", ")+" FROM ("+strings.ReplaceAll(view.query, "$", "public")+") v") {
				want = append(want, strings.Join(row, " "))
			}
			f.wantRowsInAnyOrder(t, name, view.columns, want...)
		}
	}
	f.Run(t, "verify")
	if columns := f.Run(t, "query", "starred", "--format", "csv").Stdout; !strings.HasPrefix(columns, "id,customer,total,note,name") ||
		strings.Contains(columns, "__") {
		t.Fatalf("a star shows other columns than its table's:\n%s", columns)
	}
}

func (f *sourceFlow) wantRowsInAnyOrder(t *testing.T, table, columns string, want ...string) {
	t.Helper()
	got := f.texts(t, columns, "query", table)
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Errorf("%s has %q, want %q", table, got, want)
	}
}

const medallion = `
CREATE MATERIALIZED VIEW gold (
  city STRING COMMENT 'where they live', people BIGINT, mean DOUBLE
) AS SELECT u.city, count(DISTINCT u.id) people, avg(e.n) AS mean FROM users u JOIN bronze e ON e.user = u.id GROUP BY ALL;

CREATE OR REFRESH STREAMING TABLE bronze (CONSTRAINT positive EXPECT (n > 0) ON VIOLATION DROP ROW)
PARTITIONED BY (region, days(at), bucket(2, user)) COMMENT 'as they came';
CREATE FLOW from_east AS INSERT INTO bronze BY NAME SELECT *, 'east' AS region FROM STREAM(east);
CREATE FLOW from_west AS INSERT INTO bronze BY NAME SELECT * FROM STREAM west;

CREATE TEMPORARY VIEW real_changes AS SELECT * EXCEPT (noise) FROM STREAM(changes) WHERE op != "pre";
CREATE FLOW users AS AUTO CDC INTO users FROM STREAM(real_changes)
KEYS (id) APPLY AS DELETE WHEN op = 'delete' SEQUENCE BY seq COLUMNS * EXCEPT (op);

CREATE FLOW moves AS AUTO CDC INTO moves FROM (SELECT id, upper(city) AS city, seq FROM STREAM changes WHERE op = 'put')
KEYS (id) SEQUENCE BY seq STORED AS SCD TYPE 2;

CREATE STREAMING TABLE minutes AS
SELECT window.start AS minute, sum(n) / 2 AS half
FROM STREAM(east) WATERMARK at DELAY OF INTERVAL 10 SECONDS GROUP BY window(at, '1 minute');

CREATE MATERIALIZED VIEW all_minutes AS SELECT window.end, count(*) AS events FROM bronze GROUP BY window(at, '1 minute');

CREATE STREAMING TABLE tagged AS SELECT user, t.place, tag FROM STREAM(east)
LATERAL VIEW OUTER posexplode(from_json(tags, 'array<int>')) t AS place, tag;
`

func TestBronzeSilverAndGoldInSQL(t *testing.T) {
	t.Parallel()
	for _, trigger := range []string{"1s", "real-time"} {
		t.Run(trigger, func(t *testing.T) {
			t.Parallel()
			f := &sourceFlow{Pipeline: testenv.NewPipeline(t, `
sources:
  east: {type: file, path: east/*.jsonl, columns: {user: int, n: int, at: timestamptz, tags: json}}
  west: {type: file, path: west/*.jsonl, columns: {at: timestamptz, n: bigint, user: int}}
  changes: {type: file, path: changes/*.jsonl}
targets: {lake: {type: iceberg, warehouse: ./warehouse}}
include: [medallion.sql]
flows: {gold: {trigger: `+trigger+`}, from_east: {trigger: `+trigger+`}}`)}
			f.Write(t, "medallion.sql", medallion)
			f.Write(t, "east/1.jsonl", `{"user": 1, "n": 3, "at": "2026-01-01T00:00:10Z", "tags": [7, 8]}
{"user": 2, "n": 4, "at": "2026-01-01T00:00:20Z", "tags": []}
{"user": 1, "n": -1, "at": "2026-01-01T00:01:30Z"}
`)
			f.Write(t, "west/1.jsonl", `{"user": 3, "n": 6, "at": "2025-12-31T23:59:00Z"}`+"\n")
			f.Write(t, "changes/1.jsonl", `{"id": 1, "city": "Oslo", "seq": 2, "op": "put", "noise": 1}
{"id": 2, "city": "Oslo", "seq": 1, "op": "put", "noise": 1}
{"id": 3, "city": "Rome", "seq": 1, "op": "put", "noise": 1}
{"id": 3, "city": "Nice", "seq": 9, "op": "pre", "noise": 1}
`)
			f.Run(t, "check")
			f.capture(t)
			f.wantRowsInAnyOrder(t, "bronze", "user n region", "1 3 east", "2 4 east", "3 6 NULL")
			wantPartitions(t, f.Dir, "bronze", "region", "at", "user")
			f.wantRowsInAnyOrder(t, "gold", "city people mean", "Oslo 2 3.5", "Rome 1 6")
			f.wantRowsInAnyOrder(t, "tagged", "user place tag", "1 0 7", "1 1 8", "2 NULL NULL", "1 NULL NULL")
			f.wantRowsInAnyOrder(t, "minutes", "half", "3.5")

			f.Write(t, "changes/2.jsonl", `{"id": 1, "city": "Bern", "seq": 1, "op": "put", "noise": 1}
{"id": 2, "city": "Rome", "seq": 2, "op": "put", "noise": 1}
{"id": 3, "seq": 2, "op": "delete", "noise": 1}
`)
			f.Write(t, "west/2.jsonl", `{"user": 2, "n": 1, "at": "2020-01-01T00:00:00Z"}`+"\n")
			f.capture(t)
			f.wantRowsInAnyOrder(t, "users", "id city noise", "1 Oslo MISSING", "2 Rome MISSING")
			f.wantRowsInAnyOrder(t, "gold", "city people mean", "Oslo 1 3", "Rome 1 2.5")
			f.wantRowsInAnyOrder(t, "all_minutes", "events", "1", "1", "2")
			f.wantRows(t, "city __START_AT", []string{"history", "moves", "--where", "id = 1"}, "BERN 1", "OSLO 2")
		})
	}
}

func TestSQLOverFilesGivesSparksResultOrRefuses(t *testing.T) {
	t.Parallel()
	f := &sourceFlow{Pipeline: testenv.NewPipeline(t, `
sources: {e: {type: file, path: e/*.jsonl}}
targets: {lake: {type: sqlite, path: lake.db}}
include: [p.sql]`)}
	f.Write(t, "e/1.jsonl", `{"id": 1, "v": 1, "tags": ["a", "bc"], "ns": [2, 10], "items": [{"q": 2}, {"q": 10}]}
{"id": 2, "v": 5}
`)
	const statements = `
CREATE MATERIALIZED VIEW tagged AS SELECT t, length(t) n FROM e LATERAL VIEW explode(tags) x AS t WHERE t <> 'a';
CREATE MATERIALIZED VIEW most AS SELECT max(CAST(i.q AS int)) q FROM e LATERAL VIEW explode(items) x AS i;
CREATE MATERIALIZED VIEW none AS SELECT 'x' l, count(*) n FROM e WHERE v > 99 GROUP BY ALL;
CREATE STREAMING TABLE mixed (id INT, v INT);
CREATE FLOW ids AS INSERT INTO mixed BY NAME SELECT id FROM e WHERE id = 1;
CREATE FLOW vs AS INSERT INTO mixed BY NAME SELECT v FROM e WHERE id = 2;
CREATE MATERIALIZED VIEW total AS SELECT sum(v) v FROM e WHERE v > `
	f.Write(t, "p.sql", statements+"0")
	f.capture(t)
	f.wantRowsInAnyOrder(t, "tagged", "t n", "bc 2")
	f.wantRowsInAnyOrder(t, "most", "q", "10")
	f.wantRowsInAnyOrder(t, "none", "l n", "x 0")
	f.wantRowsInAnyOrder(t, "mixed", "id v", "1 NULL", "NULL 5")

	f.Write(t, "p.sql", statements+"2")
	f.Fails(t, 2, []string{"--full-refresh"}, "run", "--once")
	f.Run(t, "run", "--once", "--full-refresh=total")
	f.wantRowsInAnyOrder(t, "total", "v", "5")

	for query, want := range map[string]string{
		"SELECT max(i.q) FROM e LATERAL VIEW explode(items) x AS i": "10 would come before 2",
		"SELECT explode(ns) FROM e":                                 "from_json",
		"SELECT b.* FROM e a LEFT JOIN e b USING (id)":              "outer join with USING",
	} {
		f.Write(t, "p.sql", "CREATE MATERIALIZED VIEW other AS "+query)
		if result := f.Try(t, "preview", "other"); result.Status == 0 || !strings.Contains(result.Stderr, want) {
			t.Errorf("%s gave %+v, want %q", query, result, want)
		}
	}
}

// wantPartitions checks the columns that the partition fields in a table's newest metadata file are named after.
func wantPartitions(t *testing.T, dir, table string, columns ...string) {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(dir, "warehouse", "main*", table+"*", "metadata", "*.metadata.json"))
	if paths == nil {
		t.Fatalf("%s has no metadata file", table)
	}
	text, err := os.ReadFile(slices.Max(paths))
	guaranteeCheck(t, err)
	var metadata struct {
		Specs []struct{ Fields []struct{ Name string } } `json:"partition-specs"`
	}
	guaranteeCheck(t, json.Unmarshal(text, &metadata))
	fields := metadata.Specs[len(metadata.Specs)-1].Fields
	if !slices.EqualFunc(fields, columns, func(field struct{ Name string }, column string) bool { return strings.HasPrefix(field.Name, column) }) {
		t.Errorf("%s is partitioned by %v, want %v", table, fields, columns)
	}
}
