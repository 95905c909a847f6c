package integration

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

// debeziumCase is one database, of which Varve and Debezium both capture the same changes.
type debeziumCase struct {
	db sourceDatabase
	// connector has the properties that are particular to it.
	connector []string
	// columns has a type and two literals for each column of the table kinds.
	columns [][3]string
	// large is an expression for a text that the database stores apart from its row.
	large string
}

// debeziumFormat is how a connector writes its messages.
type debeziumFormat struct {
	// converters has the connector's properties for it.
	converters []string
	// source has the keys of a source that reads it.
	source string
}

// apicurioAvro takes more properties, for the converters of both key and value.
func apicurioAvro(t *testing.T, properties ...string) debeziumFormat {
	registry := testenv.NewSchemaRegistry(t)
	properties = append(properties, "url="+registry.URL, "auto-register=true", "use-id=contentId")
	format := debeziumFormat{source: "format: debezium-avro, schema_registry: " + registry.URL}
	for _, part := range []string{"key", "value"} {
		format.converters = append(format.converters, part+".converter=io.apicurio.registry.utils.converter.AvroConverter")
		for _, property := range properties {
			format.converters = append(format.converters, part+".converter.apicurio.registry."+property)
		}
	}
	return format
}

func TestPeerDebeziumGivesTheHistoryOfVarvesOwnCapture(t *testing.T) {
	testenv.SkipUnlessPeers(t)
	t.Run("json", func(t *testing.T) {
		compareBothDatabases(t, debeziumFormat{source: "format: debezium-json"})
	})
	t.Run("avro with ids in headers", func(t *testing.T) {
		compareBothDatabases(t, apicurioAvro(t))
	})
	t.Run("avro with ids in front", func(t *testing.T) {
		compareBothDatabases(t, apicurioAvro(t, "headers.enabled=false", "as-confluent=true"))
	})
}

func compareBothDatabases(t *testing.T, format debeziumFormat) {
	t.Run("postgresql", func(t *testing.T) {
		db := postgresSource(t, testenv.Postgres(t))
		compareWithDebezium(t, format, debeziumCase{
			db: db, large: "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n)",
			connector: []string{
				"connector.class=io.debezium.connector.postgresql.PostgresConnector", "plugin.name=pgoutput",
				"database.dbname=" + db.name,
			},
			columns: [][3]string{
				{"boolean", "true", "false"}, {"smallint", "-32768", "7"}, {"integer", "2147483647", "0"},
				{"bigint", "-9223372036854775808", "9007199254740993"}, {"oid", "4294967295", "1"},
				{"real", "1.1", "-3.4e38"}, {"double precision", "0.1", "1e-300"}, {"double precision", "'NaN'", "'-Infinity'"},
				{"numeric(10,2)", "-19.90", "0"}, {"numeric(38,0)", "12345678901234567890123456789012345678", "-1"},
				{"numeric", "1.5", "-123456789012345678901234567890123456789012.5"}, {"numeric(50,10)", "1.5", "-2"},
				{"date", "'2026-02-28'", "'0044-03-15'"}, {"date", "'infinity'", "'-infinity'"},
				{"time", "'23:59:59.999999'", "'00:00'"}, {"time(3)", "'01:02:03.004'", "'12:00'"},
				{"timestamp", "'2026-03-29 02:30:00.000001'", "'1969-12-31 23:59:59.5'"},
				{"timestamp(3)", "'2026-03-29 02:30:00.001'", "'1900-01-01'"}, {"timestamp", "'infinity'", "'-infinity'"},
				{"timestamptz", "'2026-03-29 02:30:00.000001+05:30'", "'1850-01-01 00:00+00'"},
				{"timestamptz", "'infinity'", "'-infinity'"},
				{"timestamptz", "'0044-03-15 00:00+00 BC'", "'12026-01-01 00:00+00'"},
				{"uuid", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", "'00000000-0000-0000-0000-000000000000'"},
				{"bytea", `'\x00ff'`, "''"}, {"json", `'{"a":[1,2]}'`, "'null'"}, {"jsonb", "'1.50'", `'"x"'`},
				{"text", `'顧客 "🙂"'`, "''"}, {"varchar(9)", "'a '", "'null'"}, {"char(3)", "'a'", "'abc'"},
				{"inet", "'10.0.0.1/8'", "'::1'"}, {"macaddr", "'08:00:2b:01:02:03'", "'00:00:00:00:00:00'"},
				{"int4range", "'[1,5)'", "'empty'"}, {"xml", "'<a/>'", "'b'"},
			},
		})
	})
	t.Run("mysql", func(t *testing.T) {
		compareWithDebezium(t, format, debeziumCase{
			db: mysqlSource(testenv.MySQL(t, testenv.MySQL8).NewDatabase(t)), large: "repeat('large ', 3000)",
			connector: []string{
				"connector.class=io.debezium.connector.mysql.MySqlConnector", "database.server.id=184054",
				"schema.history.internal=io.debezium.storage.file.history.FileSchemaHistory",
				"schema.history.internal.file.filename=schemas", "include.schema.changes=false",
				"bigint.unsigned.handling.mode=precise", "database.connectionTimeZone=UTC",
			},
			columns: [][3]string{
				{"tinyint", "-128", "1"}, {"tinyint unsigned", "255", "0"}, {"smallint unsigned", "65535", "0"},
				{"mediumint", "-8388608", "1"}, {"int unsigned", "4294967295", "0"},
				{"bigint", "-9223372036854775808", "9007199254740993"}, {"bigint unsigned", "18446744073709551615", "0"},
				{"year", "2026", "1901"}, {"bit(1)", "1", "0"}, {"float", "1.5", "-0.25"}, {"double", "0.1", "1e-300"},
				{"decimal(10,2)", "-19.90", "0"}, {"decimal(50,10)", "1.5", "-2"}, {"date", "'2026-02-28'", "'1000-01-01'"},
				{"datetime", "'2026-03-29 02:30:00'", "'1969-12-31 23:59:59'"},
				{"datetime(6)", "'2026-03-29 02:30:00.000001'", "'9999-12-31 23:59:59.999999'"},
				{"timestamp(6) NULL", "'2026-03-29 02:30:00.000001'", "'1971-01-01'"},
				{"varchar(9)", `'顧客 "🙂"'`, "''"}, {"char(3)", "'a'", "'abc'"},
				{"text CHARACTER SET latin1", "'café'", "''"}, {"enum('a', 'b')", "'a'", "'b'"},
				{"set('a', 'b')", "'a,b'", "''"}, {"varbinary(4)", "x'00ff'", "''"}, {"binary(3)", "x'01'", "x'010203'"},
				{"blob", "x'00ff'", "''"}, {"json", "'[]'", `'"x"'`},
			},
		})
	})
}

// rowOfKinds returns the literals of the first sample or the second, or NULLs for the third.
func (c debeziumCase) rowOfKinds(sample int) []string {
	literals := slices.Repeat([]string{"NULL"}, len(c.columns))
	for i := 0; i < len(literals) && sample < 3; i++ {
		literals[i] = c.columns[i][sample]
	}
	return literals
}

func (c debeziumCase) insertKinds(id, sample int) string {
	return fmt.Sprintf("INSERT INTO kinds VALUES (%d, %s)", id, strings.Join(c.rowOfKinds(sample), ", "))
}

func compareWithDebezium(t *testing.T, format debeziumFormat, c debeziumCase) {
	var definitions []string
	for i, column := range c.columns {
		definitions = append(definitions, fmt.Sprint("c", i, " ", column[0]))
	}
	own := newSourceFlow(t, c.db, "CREATE TABLE kinds (id int PRIMARY KEY, "+strings.Join(definitions, ", ")+")",
		"CREATE TABLE docs (id int PRIMARY KEY, n int, body text)", "CREATE TABLE marks (id int PRIMARY KEY)",
		c.insertKinds(1, 1), c.insertKinds(2, 2), c.insertKinds(3, 3),
		"INSERT INTO docs VALUES (1, 0, "+c.large+"), (2, 0, 'small')")
	own.capture(t)

	broker := testenv.RealKafka(t)
	server, err := url.Parse(c.db.url)
	guaranteeCheck(t, err)
	password, _ := server.User.Password()
	connector := slices.Concat(c.connector, format.converters)
	worker := testenv.Debezium(t, broker.KafkaCluster, append(connector, "topic.prefix=shop", "skipped.operations=none",
		"database.hostname="+server.Hostname(), "database.port="+server.Port(), "database.user="+server.User.Username(),
		"database.password="+password, "table.include.list="+c.db.namespace+"[.].*")...)
	through := testenv.NewPipeline(t, fmt.Sprintf("name: through\n"+
		"sources: {in: {type: kafka, brokers: %q, topic_pattern: 'shop[.].*', %s}}\n"+
		"targets: {lake: {%s}}\nflows: {f: {from: in, into: lake, auto_cdc: {}}}", broker.Brokers[0], format.source, localLake))
	marks := 0
	catchUp := func() {
		marks++
		own.capture(t, fmt.Sprintf("INSERT INTO marks VALUES (%d)", marks))
		testenv.Eventually(t, "Debezium to catch up", func() bool {
			if worker.HasFailed() {
				t.Fatal("Debezium has stopped")
			}
			through.Run(t, "run", "--once")
			return strings.Count(through.Try(t, "query", "marks", "--format", "json").Stdout, "\n") == marks
		})
		through.Run(t, "run", "--once") // Other topics may have been behind that one.
	}

	own.commit(t, c.insertKinds(4, 1), c.insertKinds(5, 2), c.insertKinds(6, 3), "DELETE FROM kinds WHERE id = 2",
		"UPDATE docs SET n = 1", "UPDATE docs SET id = 3 WHERE id = 1", "UPDATE docs SET n = 2 WHERE id = 3")
	catchUp()
	own.commit(t, "UPDATE docs SET n = 3", "UPDATE docs SET id = 4 WHERE id = 3")
	worker.Kill()
	own.commit(t, "UPDATE docs SET n = 4", "DELETE FROM docs WHERE id = 2", "ALTER TABLE docs ADD note text",
		"UPDATE docs SET note = 'added'")
	worker.Start(t)
	own.commit(t, "TRUNCATE docs", "INSERT INTO docs VALUES (4, 5, 'again', NULL)")
	catchUp()

	for _, table := range []string{"kinds", "docs"} {
		got, want := through.Rows(t, "history", table), own.Rows(t, "history", table)
		if len(got) != len(want) {
			t.Fatalf("%s has %d versions by way of Debezium, and %d otherwise:\n%.60v\n%.60v", table, len(got), len(want), got, want)
		}
		for i := range want {
			compareVersions(t, got[i], want[i])
		}
	}
}

// compareVersions leaves out the bounds, but for whether a version is open. Debezium's clock is another.
func compareVersions(t *testing.T, got, want testenv.Row) {
	t.Helper()
	for column := range want {
		own, other := want.Text(column), got.Text(column)
		if column == "__START_AT" || column == "__END_AT" && own != "NULL" && other != "NULL" {
			continue
		}
		if other != own {
			t.Errorf("%s of the row %s is %.60q by way of Debezium, and %.60q otherwise", column, want.Text("id"), other, own)
		}
	}
}
