package integration

import (
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/varve-cdc/varve/internal/testenv"
)

// shopMigration comes before the instant of its round. From then on, PostgreSQL is asked with another text for a name in braces.
type shopMigration struct{ sql, name, text string }

func shopMigrations() map[int]shopMigration {
	return map[int]shopMigration{
		3:  {sql: "ALTER TABLE customers RENAME town TO city", name: "{town}", text: "city"},
		5:  {sql: "ALTER TABLE orders ADD channel text; UPDATE orders SET channel = 'channel' || id % 3 WHERE id % 4 > 0", name: "{channel}", text: "channel"},
		7:  {sql: "ALTER TABLE products ALTER price TYPE numeric(20,2); UPDATE products SET price = price + 1"},
		9:  {sql: "ALTER TABLE stock ALTER quantity TYPE bigint; UPDATE stock SET quantity = quantity + 20"},
		11: {sql: "ALTER TABLE suppliers ALTER rating TYPE int USING substr(rating, 6)::int; UPDATE suppliers SET rating = rating + 1"},
		13: {sql: "ALTER TABLE staff RENAME TO employees; UPDATE employees SET wage = wage + 1", name: "{staff}", text: "employees"},
		15: {sql: "ALTER TABLE suppliers DROP fax; UPDATE suppliers SET name = name || 'x'", name: "{fax}", text: "NULL"},
		17: {sql: "TRUNCATE reviews; INSERT INTO reviews (product, customer, stars, remark) SELECT n, n, 4, 'again' FROM generate_series(1, 30) n"},
	}
}

func shopTransaction(random *rand.Rand) string {
	order := fmt.Sprint("(SELECT id FROM orders ORDER BY id OFFSET ", random.IntN(60), " LIMIT 1)")
	changes := []string{
		"CALL sell()", "CALL sell()", "CALL sell(); CALL sell()",
		"UPDATE orders SET status = 'status' || pick(3) WHERE id = " + order,
		"DELETE FROM items WHERE order_id = " + order + "; DELETE FROM payments WHERE order_id = " + order + "; DELETE FROM orders WHERE id = " + order,
		"UPDATE products SET price = pick(20000) * 0.01, category = pick(9) WHERE random() < 0.1",
		"UPDATE customers SET {town} = 'town' || pick(5), active = NOT active WHERE random() < 0.1",
		"UPDATE {staff} SET wage = wage + pick(999) * 0.01, store = pick(7), name = name || pick(9) WHERE random() < 0.2",
		"UPDATE stores SET region = pick(4) WHERE random() < 0.2; UPDATE regions SET name = name || pick(9) WHERE id = 2",
		"UPDATE categories SET name = name || pick(9) WHERE random() < 0.1; UPDATE stock SET quantity = pick(60) WHERE quantity < 0",
		"INSERT INTO reviews (product, customer, stars, remark) SELECT pick(40), pick(60), pick(5), 'remark' || pick(99) FROM generate_series(1, 3)",
	}
	return changes[random.IntN(len(changes))]
}

func withNames(sql string, names map[string]string) string {
	for name, text := range names {
		sql = strings.ReplaceAll(sql, name, text)
	}
	return sql
}

// Varve is asked with today's names, as an unchanged dashboard would ask, and PostgreSQL with those of the time.
func TestSQLGivesAtEachInstantWhatPostgreSQLAnsweredThen(t *testing.T) {
	t.Parallel()
	const instants = 20
	schema, err := os.ReadFile("testdata/sql/shop.sql")
	guaranteeCheck(t, err)
	text, err := os.ReadFile("testdata/sql/queries.sql")
	guaranteeCheck(t, err)
	queries := strings.Split(strings.TrimSuffix(string(text), ";\n"), ";\n")
	if len(queries) != 30 {
		t.Fatalf("found %d queries", len(queries))
	}
	server := testenv.Postgres(t)
	f := newSQLFlow(t, server.NewDatabase(t), pgOptions{})
	f.Write(t, "varve.yaml", fmt.Sprintf(`name: %s
%s
sql: {incomplete: error}
sources: {db: {type: postgres, url: %q}}
targets:
  lake: {type: iceberg, warehouse: ./warehouse}
  vectors: {type: iceberg, warehouse: ./vectors, format_version: 3}
  lite: {type: sqlite, path: ./history.db}
  pg: {type: postgres, url: %q}
flows: {history: {from: db.public.*, into: [lake, vectors, lite, pg], auto_cdc: {}}}
`, f.name, sqlListen, f.db.URL, server.NewDatabase(t).URL))
	source := connectSQL(t, f.db.URL)
	source.text("SET TimeZone = 'UTC'; SELECT setseed(0.18);" + string(schema) + strings.Repeat("CALL sell();", 70))
	f.sync()

	random := rand.New(rand.NewPCG(1, 8))
	names := map[string]string{"{town}": "town", "{channel}": "NULL::text", "{staff}": "staff", "{fax}": "fax"}
	var times []string
	var answers [instants][]*pgconn.Result
	for round := range instants {
		if migration, ok := shopMigrations()[round]; ok {
			// A table that is rewritten has a gap from the last run before that to the next.
			source.text("CALL sell()")
			f.sync()
			source.text(migration.sql)
			if migration.name != "" {
				names[migration.name] = migration.text
			}
			f.sync()
		}
		for range 25 {
			source.text(withNames(shopTransaction(random), names))
		}
		times = append(times, instantText(f.clock()))
		for _, query := range queries {
			answer, err := source.try(withNames(query, names))
			guaranteeCheck(t, err)
			answers[round] = append(answers[round], answer)
		}
	}
	f.sync("CALL sell()")
	names["{fax}"] = "fax" // A column that is dropped stays in the history.

	s := serveSQL(t, f.Pipeline, "serve")
	for offset, target := range []string{"lake", "vectors", "lite", "pg"} {
		c := connectSQL(t, s.urlOf(target))
		for round, at := range times {
			if target != "lake" && round%4 != offset {
				continue
			}
			c.text("SET varve.as_of = '" + at + "'")
			for i, query := range queries {
				got, err := c.try(withNames(query, names))
				if err != nil {
					t.Fatalf("%s, instant %d, query %d: %v", target, round, i+1, err)
				}
				if want := answers[round][i]; !sameAnswer(got, want) {
					t.Fatalf("%s, instant %d, query %d gave\n%s\nPostgreSQL gave\n%s", target, round, i+1, resultText(got), resultText(want))
				}
			}
		}
	}
	for i := range queries {
		distinct := map[string]bool{}
		for _, answer := range answers {
			distinct[resultText(answer[i])] = true
		}
		if len(distinct) < 2 {
			t.Errorf("query %d has one answer at all instants, and so shows nothing", i+1)
		}
	}
}

// sameAnswer compares rows in order. Numbers must be equal, whatever their scale, but where Varve's is a double.
func sameAnswer(got, want *pgconn.Result) bool {
	return slices.EqualFunc(got.Rows, want.Rows, func(gotRow, wantRow [][]byte) bool {
		for i := range max(len(gotRow), len(wantRow)) {
			if !sameValue(gotRow[i], wantRow[i], got.FieldDescriptions[i].DataTypeOID) {
				return false
			}
		}
		return true
	})
}

func sameValue(got, want []byte, oid uint32) bool {
	switch {
	case got == nil || want == nil:
		return got == nil && want == nil
	case oid == pgtype.Float8OID:
		a, errA := strconv.ParseFloat(string(got), 64)
		b, errB := strconv.ParseFloat(string(want), 64)
		return errA == nil && errB == nil && math.Abs(a-b) <= 1e-12*math.Abs(b)
	case oid == pgtype.NumericOID:
		a, okA := new(big.Rat).SetString(string(got))
		b, okB := new(big.Rat).SetString(string(want))
		return okA && okB && a.Cmp(b) == 0
	default:
		return string(got) == string(want)
	}
}

const everyType = `CREATE TABLE kinds (id int PRIMARY KEY, yes boolean, big bigint, single real, double float8, small numeric(4,2), wide numeric(38,10),
		words text, bytes bytea, uuid uuid, day date, clock time, local timestamp, zoned timestamptz, document json,
		numbers int[], texts text[], days date[], amounts numeric(6,2)[], "Odd ""name""" text);
	INSERT INTO kinds VALUES
		(1, true, -9223372036854775808, 1.1, 1e300, -0.05, 1234567890123456789012345678.0123456789, E'it''s\n"é"\\', '\x00ff', '80000000-0000-4000-8000-0000000000ff',
			'2024-02-29', '23:59:59.999999', '1969-12-31 23:59:59.5', '2026-07-01 12:00:00.000001+02', '{"a": [1]}',
			'{1,NULL,-3}', '{"a b","","NULL",NULL,"q\"x"}', '{2020-01-01,infinity}', '{1.50}', 'odd'),
		(2, false, 0, 'NaN', '-Infinity', 0, 0, '', '', '00000000-0000-0000-0000-000000000000',
			'infinity', '24:00', '-infinity', 'infinity', 'null', '{}', '{}', '{}', '{}', ''),
		(3, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '0044-03-15 BC', NULL, '0001-01-01 BC', '1850-01-01Z', NULL, NULL, NULL, NULL, NULL, NULL)`

func TestSQLGivesEachTypeAsQueryDoesAndAsPostgreSQLSendsIt(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t)
	f := newSQLFlow(t, server.NewDatabase(t), pgOptions{})
	f.Write(t, "varve.yaml", fmt.Sprintf(`name: %s
%s
sources: {db: {type: postgres, url: %q, arrays: list}}
targets:
  lake: {type: iceberg, warehouse: "./ware[house]*"}
  native: {type: iceberg, warehouse: ./native, format_version: 3, time_types: native}
  pg: {type: postgres, url: %q}
flows: {history: {from: db.public.*, into: [lake, native, pg], auto_cdc: {}}}
`, f.name, sqlListen, f.db.URL, server.NewDatabase(t).URL))
	f.sync(everyType)
	then := instantText(f.clock())
	f.sync("UPDATE kinds SET big = 7 WHERE id = 2")

	s := serveSQL(t, f.Pipeline, "serve")
	source := connectSQL(t, f.db.URL)
	source.text("SET TimeZone = 'America/St_Johns'")
	for _, target := range []string{"lake", "native", "pg"} {
		want := f.Run(t, "query", target+".public.kinds", "--as-of", then, "--format", "json").Stdout
		if got := f.Run(t, "sql", "--target", target, "--as-of", then, "--format", "json", "FROM kinds ORDER BY id").Stdout; got != want {
			t.Errorf("%s: sql gave\n%squery gave\n%s", target, got, want)
		}
		c := connectSQL(t, s.urlOf(target, "TimeZone", "America/St_Johns"))
		for _, query := range []string{
			"SELECT * FROM kinds ORDER BY id",
			"SELECT id, day = 'infinity' AS a, local > '-infinity' AS b, isfinite(zoned), zoned::date FROM kinds WHERE clock > '12:00' ORDER BY id",
			"SELECT interval '1 year 2 months -3 days 4 hours' AS a, interval '-1 day' AS b, interval '0' AS c, interval '-90.5 seconds' AS d",
		} {
			for _, format := range []int16{pgtype.TextFormatCode, pgtype.BinaryFormatCode} {
				got := c.PgConn().ExecParams(t.Context(), query, nil, nil, nil, []int16{format}).Read()
				want := source.PgConn().ExecParams(t.Context(), query, nil, nil, nil, []int16{format}).Read()
				guaranteeCheck(t, got.Err)
				guaranteeCheck(t, want.Err)
				if len(got.Rows) != len(want.Rows) {
					t.Fatalf("%s: %s gave %d rows", target, query, len(got.Rows))
				}
				compareSent(t, target, got, want)
			}
		}
	}
}

func TestSQLComparesWhatIsStoredAsTextAsPostgreSQLDoes(t *testing.T) {
	t.Parallel()
	f := newSQLFlow(t, testenv.Postgres(t).NewDatabase(t), pgOptions{})
	f.sync(`CREATE TYPE state AS ENUM ('new', 'done');
		ALTER TYPE state ADD VALUE 'paid' BEFORE 'done';
		CREATE DOMAIN price AS numeric;
		CREATE TABLE o (id int PRIMARY KEY, amount numeric, fee price, odd numeric, cc char(3), s state, span interval, h bytea)`)
	f.sync(`INSERT INTO o VALUES (1, 9.5, 9, 'NaN', 'US', 'new', '9 hours', '\x00ff'),
		(2, 100.25, 10, 1, 'GBR', 'done', '-1 mon +40 days 02:00:00', '\x01'), (3, -0.001, NULL, 2, NULL, 'paid', NULL, NULL)`)
	c := connectSQL(t, serveSQL(t, f.Pipeline, "serve").urlOf("lake"))
	source := connectSQL(t, f.db.URL)
	for _, query := range []string{
		"SELECT sum(amount), min(amount), max(fee), max(s), max(span) > interval '1 day' FROM o",
		"SELECT id FROM o ORDER BY amount DESC",
		"SELECT id FROM o WHERE amount > '10'",
		"SELECT amount, odd FROM o WHERE id = 2",
		"SELECT id FROM o WHERE cc = 'US'",
		"SELECT id, s FROM o WHERE s >= 'paid' ORDER BY s",
		"SELECT id FROM o WHERE s BETWEEN 'new' AND 'paid' AND 'done' > o.s AND s <> 'done' ORDER BY 1",
		`SELECT id, '\x4142'::bytea FROM o WHERE h = '\x00ff'`,
		"SELECT timestamptz '2024-01-31 14:03+01' = '2024-01-31 13:03:00 +00:00'::timestamptz",
		"SELECT 1, generate_series(1, 3)",
		"SELECT id, (id, fee) > (3, 5), (id, fee, cc) <= (2, 10, 'GBR'), (fee, id) = (fee, id), (id, fee) <> (3, 1) FROM o ORDER BY 1",
		"SELECT extract(second FROM timestamp '2024-01-31 23:30:15.5')",
	} {
		c.expect(query, source.text(query))
	}
	got := c.PgConn().ExecParams(t.Context(), "SELECT amount FROM o WHERE amount > $1", [][]byte{[]byte("10")}, nil, nil, nil).Read()
	if got.Err != nil || len(got.Rows) != 1 || string(got.Rows[0][0]) != "100.250" {
		t.Errorf("a prepared query gave %q, %v", got.Rows, got.Err)
	}
	f.Fails(t, 1, []string{"compared as text"}, "sql", "--strict", "SELECT max(odd) FROM o")
	for _, query := range []string{
		"'abc' SIMILAR TO 'a%'", "format('%s', 1)", "count(o.*)", "o IS NULL",
		"substr(cc, -1)", "cc::varchar(2)", "now() AT TIME ZONE 'UTC+3'",
	} {
		c.refuses("SELECT "+query+" FROM o", "0A000")
	}
}

func TestSQLSaysWhereALaggingFlowWouldMixInstants(t *testing.T) {
	t.Parallel()
	f := newSQLFlow(t, testenv.Postgres(t).NewDatabase(t), pgOptions{})
	file := fmt.Sprintf(`name: %s
%s
sources: {db: {type: postgres, url: %q}}
targets: {lake: {type: iceberg, warehouse: ./warehouse}}
flows:
  quick: {from: db.public.a, into: lake, auto_cdc: {}}
  latest: {from: db.public.a, into: lake.main.latest, auto_cdc: {stored_as_scd_type: 1}}
`, f.name, sqlListen, f.db.URL)
	f.Write(t, "varve.yaml", file+"  slow: {from: db.public.b, into: lake, auto_cdc: {}}")
	f.sync("CREATE TABLE a (id int PRIMARY KEY, v int); CREATE TABLE b (LIKE a INCLUDING ALL);" +
		"INSERT INTO a VALUES (1, 0); INSERT INTO b VALUES (1, 0)")
	const withTypeOne = "SELECT l.v, b.v FROM latest l, b"
	f.Run(t, "sql", "--strict", withTypeOne)
	f.Write(t, "varve.yaml", file)
	f.sync("UPDATE a SET v = 1; UPDATE b SET v = 1")
	f.Fails(t, 1, []string{"Type 1", "has changed since"}, "sql", "--strict", withTypeOne)
	c := connectSQL(t, serveSQL(t, f.Pipeline, "serve").urlOf("lake"))
	c.expect("SELECT v FROM a", "1")
	c.expect("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT v FROM a", "0")
	c.expect("SELECT a.v, b.v FROM a, b", "0 0")
}

// compareSent compares names, types, and the values as pgx decodes them. In text they must be the same bytes.
func compareSent(t *testing.T, target string, got, want *pgconn.Result) {
	t.Helper()
	types := pgtype.NewMap()
	for i, field := range want.FieldDescriptions {
		if own := got.FieldDescriptions[i]; own.Name != field.Name || own.DataTypeOID != field.DataTypeOID || own.TypeModifier != field.TypeModifier {
			t.Errorf("%s: a column is %+v, want %+v", target, own, field)
		}
		asText := func(value []byte) string {
			if field.Format == pgtype.TextFormatCode || value == nil {
				return fmt.Sprintf("%#v", value)
			}
			known, _ := types.TypeForOID(field.DataTypeOID)
			decoded, err := known.Codec.DecodeValue(types, field.DataTypeOID, field.Format, value)
			guaranteeCheck(t, err)
			encoded, err := types.Encode(field.DataTypeOID, pgtype.TextFormatCode, decoded, nil)
			guaranteeCheck(t, err)
			return string(encoded)
		}
		for row := range want.Rows {
			if asText(got.Rows[row][i]) != asText(want.Rows[row][i]) {
				t.Errorf("%s: %s in format %d is %q, want %q", target, field.Name, field.Format, got.Rows[row][i], want.Rows[row][i])
			}
		}
	}
}

func TestSQLReadsFeedsAtAValueOfTheirSequence(t *testing.T) {
	t.Parallel()
	mariaDB := testenv.MySQL(t, testenv.MariaDB).NewDatabase(t)
	p := testenv.NewPipeline(t, fmt.Sprintf(`name: feed
sources:
  feed: {type: file, path: ./in/*.csv, columns: {id: int, at: timestamptz_ns, seq: bigint}}
targets:
  lake: {type: iceberg, warehouse: ./warehouse}
  native: {type: iceberg, warehouse: ./native, format_version: 3, time_types: native}
  maria: {type: mysql, url: %q}
flows:
  history: {from: feed, into: [lake.main.events, native.main.events, maria.main.events], auto_cdc: {keys: [id], sequence_by: [seq]}}
  latest: {from: feed, into: lake.main.latest, auto_cdc: {keys: [id], sequence_by: [seq], stored_as_scd_type: 1}}
`, mariaDB.URL))
	p.Binary = testenv.VarveWithSQL(t)
	p.Write(t, "in/1.csv", "id,at,seq\n1,2026-01-01T00:00:00.123456789Z,10\n2,,15\n1,2026-01-02T00:00:00.000000001Z,20\n")
	p.Run(t, "run", "--once")
	for _, target := range []string{"lake", "native", "maria"} {
		want := p.Run(t, "query", target+".main.events", "--as-of", "19", "--format", "json").Stdout
		got := p.Run(t, "sql", "--as-of", "19", "--format", "json", "FROM "+target+".main.events WHERE at IS NULL OR at < '2027-01-01' ORDER BY id").Stdout
		if got != want || !strings.Contains(got, ".123456789Z") {
			t.Errorf("%s: sql gave\n%squery gave\n%s", target, got, want)
		}
	}
	p.Fails(t, 0, []string{"2026-01-01T00:00:00.123456Z"}, "sql", "SET TIME ZONE 'Asia/Tokyo'; FROM events__history WHERE at < '2026-01-01 09:00:01' AND at > '2026-01-01 09:00'")
	const joined = "SELECT e.seq AS earlier, l.seq AS later FROM events e JOIN %s l USING (id) WHERE id = 1"
	p.Fails(t, 2, []string{"Type 1", "as_of('main.latest', 'now')"}, "sql", "--as-of", "19", fmt.Sprintf(joined, "latest"))
	p.Fails(t, 0, []string{"10,20"}, "sql", "--as-of", "19", "--format", "csv", fmt.Sprintf(joined, "as_of('main.latest', 'now')"))
}

// One flow lags, and the other's tables are read at its instant, while both are written.
func TestSQLPinsAllTablesAtOneTransaction(t *testing.T) {
	t.Parallel()
	f := newSQLFlow(t, testenv.Postgres(t).NewDatabase(t), pgOptions{})
	f.Write(t, "varve.yaml", fmt.Sprintf(`name: %s
%s
sources: {db: {type: postgres, url: %q}}
targets: {lake: {type: iceberg, warehouse: ./warehouse}, lite: {type: sqlite, path: ./history.db}}
flows:
  quick: {from: db.public.debits, into: lake, trigger: 20ms, auto_cdc: {}}
  slow: {from: db.public.credits, into: lite, trigger: 300ms, auto_cdc: {}}
`, f.name, sqlListen, f.db.URL))
	f.sync("CREATE TABLE debits (id int PRIMARY KEY, amount int); CREATE TABLE credits (LIKE debits INCLUDING ALL);" +
		"INSERT INTO debits VALUES (1, 0); INSERT INTO credits VALUES (1, 0)")
	s := serveSQL(t, f.Pipeline, "run")
	c := connectSQL(t, s.urlOf("lake"))
	held := connectSQL(t, s.urlOf("lake"))
	const both = "SELECT d.amount, c.amount FROM debits d JOIN lite.public.credits c USING (id)"
	first := held.text("BEGIN ISOLATION LEVEL REPEATABLE READ;" + both)
	source := connectSQL(t, f.db.URL)
	seen := map[string]bool{}
	s.Await(t, "six states", func() bool {
		source.text("UPDATE debits SET amount = amount + 1; UPDATE credits SET amount = amount + 1")
		debit, credit, _ := strings.Cut(c.text(both), " ")
		if debit != credit {
			t.Fatalf("one query saw %s debits and %s credits", debit, credit)
		}
		seen[debit] = true
		return len(seen) == 6
	})
	held.expect(both, first)
	if held.text("COMMIT;"+both) == first {
		t.Error("the instant is still held after the transaction")
	}
}
