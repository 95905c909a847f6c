package integration

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

// sinkColumns has a type and two literals for each column that goes through Debezium's JDBC sink.
var sinkColumns = [][3]string{
	{"boolean", "true", "false"}, {"smallint", "-32768", "7"}, {"integer", "2147483647", "0"},
	{"bigint", "-9223372036854775808", "9007199254740993"}, {"real", "1.1", "-3.4e38"},
	{"double precision", "0.1", "1e-300"},
	{"numeric(10,2)", "-19.90", "0"}, {"numeric(38,0)", "12345678901234567890123456789012345678", "-128"},
	{"numeric", "1.5", "-123456789012345678901234567890123456789012.5"},
	{"date", "'2026-02-28'", "'1900-01-01'"}, {"date", "'0044-03-15 BC'", "'12026-01-01'"},
	{"time", "'23:59:59.999999'", "'00:00'"},
	{"timestamp", "'2026-03-29 02:30:00.000001'", "'1969-12-31 23:59:59.5'"},
	{"timestamptz", "'2026-03-29 02:30:00.000001+05:30'", "'1850-01-01 00:00+00'"},
	{"timestamptz", "'infinity'", "'-infinity'"}, {"timestamptz", "'0044-03-15 00:00+00 BC'", "'12026-01-01 00:00+00'"},
	{"uuid", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", "'00000000-0000-0000-0000-000000000000'"},
	{"bytea", `'\x00ff'`, "''"}, {"json", `'{"a":[1,2]}'`, "'null'"}, {"jsonb", "'1.50'", `'"x"'`},
	{"text", `'顧客 "🙂"'`, "''"}, {"char(3)", "'a'", "'abc'"}, {"inet", "'10.0.0.1/8'", "'::1'"},
	{"interval", "'1 mon 2 days 03:00'", "'0'"}, {"int4range", "'[1,5)'", "'empty'"},
	{"text[]", "'{a,NULL}'", "'{}'"}, {"integer[]", "'{1,-2}'", "'{}'"},
}

// startSink has Debezium's JDBC sink write the topic of the table kinds into a new database.
func startSink(t *testing.T, broker *testenv.KafkaBroker, name string, more ...string) (*testenv.DebeziumWorker, *testenv.Database) {
	db := testenv.Postgres(t).NewDatabase(t)
	server, err := url.Parse(db.URL)
	guaranteeCheck(t, err)
	password, _ := server.User.Password()
	return testenv.DebeziumSink(t, broker.KafkaCluster, name, append(more,
		"connection.url=jdbc:postgresql://"+server.Host+server.Path, "connection.username="+server.User.Username(),
		"connection.password="+password, "topics=shop.public.kinds", "collection.name.format=kinds",
		"insert.mode=upsert", "primary.key.mode=record_key", "delete.enabled=true", "truncate.enabled=true",
		"schema.evolution=basic")...), db
}

// rowsOfKinds prints the rows of the table kinds, or nothing while a sink has yet to give it all of some columns.
func rowsOfKinds(t *testing.T, db *testenv.Database, columns []string) (rows []string) {
	present := testenv.QueryColumn[string](t, db, "SELECT column_name::text FROM information_schema.columns WHERE table_name = 'kinds'")
	if slices.ContainsFunc(columns, func(name string) bool { return !slices.Contains(present, name) }) {
		return nil
	}
	return testenv.QueryColumn[string](t, db, "SELECT ROW("+strings.Join(columns, ", ")+")::text FROM kinds ORDER BY id")
}

func TestPeerDebeziumsSinkRebuildsATableFromWhatVarvePublishes(t *testing.T) {
	testenv.SkipUnlessPeers(t)
	columns := []string{"id", "day"}
	var definitions, firsts, seconds []string
	for i, column := range sinkColumns {
		columns = append(columns, fmt.Sprint("c", i))
		definitions = append(definitions, fmt.Sprint("c", i, " ", column[0]))
		firsts = append(firsts, column[1])
		seconds = append(seconds, column[2])
	}
	insert := func(id int, literals ...string) string {
		return fmt.Sprintf("INSERT INTO kinds VALUES (%s)", strings.Join(append([]string{fmt.Sprint(id), "'2026-01-31'"}, literals...), ", "))
	}

	broker := testenv.RealKafka(t)
	source := testenv.Postgres(t).NewDatabase(t)
	source.Exec(t, "CREATE TABLE kinds (id int, day date, "+strings.Join(definitions, ", ")+", PRIMARY KEY (id, day))")
	source.Exec(t, strings.Join([]string{insert(1, firsts...), insert(2, seconds...), insert(3)}, "; "))
	p := testenv.NewPipeline(t, fmt.Sprintf("name: shop\nsources: {db: {type: postgres, url: %q, arrays: list}}\n"+
		"targets: {bus: {type: kafka, brokers: %q, schemas: true}}\nflows: {f: {from: db.public.*, into: bus}}",
		source.URL, broker.Brokers[0]))
	p.Run(t, "run", "--once")

	expectCopy := func(t *testing.T, sink *testenv.DebeziumWorker, copied *testenv.Database) {
		t.Helper()
		want := rowsOfKinds(t, source, columns)
		var got []string
		defer func() {
			if t.Failed() {
				t.Logf("the sink has\n%s\nand the source\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
			}
		}()
		testenv.Eventually(t, "the sink's table to equal the source's", func() bool {
			if sink.HasFailed() {
				t.Fatal("the sink has stopped")
			}
			got = rowsOfKinds(t, copied, columns)
			return slices.Equal(got, want)
		})
	}
	change := func(statements ...string) {
		for _, statement := range statements {
			source.Exec(t, statement)
		}
		p.Run(t, "run", "--once")
	}

	ofEnvelopes, fromEnvelopes := startSink(t, broker, "envelopes")
	ofRows, fromRows := startSink(t, broker, "rows", "transforms=unwrap",
		"transforms.unwrap.type=io.debezium.transforms.ExtractNewRecordState",
		"transforms.unwrap.add.fields=op,table,source.ts_ms")
	expectCopy(t, ofEnvelopes, fromEnvelopes)
	expectCopy(t, ofRows, fromRows)

	columns = append(columns, "note")
	change(insert(4, firsts...), insert(5, seconds...), insert(6), "UPDATE kinds SET c2 = 5 WHERE id IN (1, 5)",
		"UPDATE kinds SET id = 7 WHERE id = 2", "UPDATE kinds SET day = '1969-01-01' WHERE id = 4",
		"DELETE FROM kinds WHERE id = 3", "ALTER TABLE kinds ADD note text", "UPDATE kinds SET note = 'added' WHERE id = 6")
	expectCopy(t, ofEnvelopes, fromEnvelopes)
	expectCopy(t, ofRows, fromRows)
	pgSame(t, "the fields that ExtractNewRecordState adds",
		testenv.QueryColumn[string](t, fromRows, "SELECT concat_ws(' ', id, __op, __table, __source_ts_ms > 0) FROM kinds ORDER BY id"),
		[]string{"1 u kinds t", "4 c kinds t", "5 u kinds t", "6 u kinds t", "7 c kinds t"})

	// An update leaves out an unchanged TOAST value, unless the log has the whole of the old row.
	change("ALTER TABLE kinds REPLICA IDENTITY FULL",
		"UPDATE kinds SET note = (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n) WHERE id = 6",
		"UPDATE kinds SET c2 = 6 WHERE id = 6")
	expectCopy(t, ofEnvelopes, fromEnvelopes)
	expectCopy(t, ofRows, fromRows)

	// These are the values that the manual says the sink gets wrong.
	change("ALTER TABLE kinds REPLICA IDENTITY DEFAULT, ADD ratio double precision, ADD until timestamp",
		"UPDATE kinds SET c2 = 7, ratio = 'NaN', until = 'infinity' WHERE id = 6")
	columns = []string{"id", "c2"}
	expectCopy(t, ofEnvelopes, fromEnvelopes)
	pgSame(t, "what the sink makes of a placeholder, NaN and infinity",
		fromEnvelopes.Query(t, "SELECT note, ratio, extract(year FROM until) FROM kinds WHERE id = 6")[0],
		[]string{"__debezium_unavailable_value", "0", "294247"})

	// ExtractNewRecordState passes on no truncate.
	change("TRUNCATE kinds", insert(8, firsts...))
	expectCopy(t, ofEnvelopes, fromEnvelopes)
	testenv.Eventually(t, "the row after the truncate to join the five before it", func() bool {
		return testenv.QueryValue[int](t, fromRows, "SELECT count(*) FROM kinds") == 6
	})
}
