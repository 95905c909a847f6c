package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

// These tests have one Varve publish, and another read that.

func publisherTo(t *testing.T, k *testenv.KafkaCluster, topic, statements string) (*testenv.Pipeline, *testenv.Database) {
	return publisher(t, topic, fmt.Sprintf("brokers: %q, schemas: true", strings.Join(k.Brokers, ",")), "bus."+topic, statements)
}

func TestAFleetFollowsTheTruncatesAndCopiesThatVarvePublishes(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 3, "format: debezium-json", "", localLake, "auto_cdc: {}")
	p, db := publisherTo(t, f.KafkaCluster, f.topic,
		"CREATE TABLE t (id int PRIMARY KEY, d numeric(10,2)); INSERT INTO t SELECT n, n FROM generate_series(1, 9) AS n")
	for _, statement := range []string{
		"SELECT", "ALTER TABLE t ALTER id TYPE bigint USING id + 100", "ALTER TABLE t ALTER d TYPE numeric(12,4)",
		"INSERT INTO t VALUES (200, 1.2345)", "TRUNCATE t; INSERT INTO t VALUES (101, 7)",
	} {
		db.Exec(t, statement)
		p.Run(t, "run", "--once")
		f.runBoth(t)
		want := testenv.QueryColumn[string](t, db, "SELECT id || ' ' || d FROM t ORDER BY id")
		pgSame(t, "the fleet's rows after "+statement, printed(t, f.Pipeline, "id d", "query", "public.t"), want)
		pgSame(t, "the single daemon's rows after "+statement, printed(t, f.single, "id d", "query", "public.t"), want)
	}
}

func TestAPublishedChangeOfKeyKeepsALargeValue(t *testing.T) {
	t.Parallel()
	k := testenv.Kafka(t)
	topic := k.Topic(t, 3)
	p, db := publisherTo(t, k, topic, `CREATE TABLE t (id int PRIMARY KEY, body text);
		ALTER TABLE t ALTER body SET STORAGE EXTERNAL; INSERT INTO t SELECT n, repeat(n::text, 5000) FROM generate_series(1, 6) AS n`)
	p.Run(t, "run", "--once")
	for id := range 6 {
		db.Exec(t, "UPDATE t SET id = id + 10 WHERE id = $1", id+1)
	}
	p.Run(t, "run", "--once")
	reader := topicReader(t, k.Brokers[0], topic, "")
	reader.Run(t, "run", "--once")
	pgSame(t, "the rows", printed(t, reader, "id body", "query", "public.t"),
		testenv.QueryColumn[string](t, db, "SELECT id || ' ' || body FROM t ORDER BY id"))
}

func TestARealTimeTotalIsPublishedRightAcrossAKill(t *testing.T) {
	t.Parallel()
	k := testenv.Kafka(t)
	db := testenv.Postgres(t).NewDatabase(t)
	db.Exec(t, "CREATE TABLE t (id int PRIMARY KEY, g int); INSERT INTO t VALUES (0, 1)")
	events := k.Topic(t, 1)
	k.Send(t, events, 0, "0\t"+`{"g": 1}`)
	for name, c := range map[string]struct {
		source, from string
		add          func(t *testing.T, id int)
	}{
		"of a database": {
			fmt.Sprintf("type: postgres, url: %q", db.URL), "in.public.t",
			func(t *testing.T, id int) { db.Exec(t, "INSERT INTO t VALUES ($1, 1)", id) },
		},
		"of events": {
			kafkaSource(k.Brokers, events, "format: json"), "in",
			func(t *testing.T, id int) { k.Send(t, events, 0, fmt.Sprint(id, "\t", `{"g": 1}`)) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			topic := k.Topic(t, 1)
			p := testenv.NewPipeline(t, fmt.Sprintf(`
name: %s
listen: 127.0.0.1:0
sources: {in: {%s}}
targets: {bus: {type: kafka, brokers: %q, schemas: true}}
flows:
  f: {from: %s, into: bus.%[1]s, trigger: real-time, steps: [aggregate: {group_by: [g], select: [count(*) AS n]}]}
`, topic, c.source, k.Brokers[0], c.from))
			p.Run(t, "run", "--once")
			daemon := p.Start(t, "run")
			const sent = 10
			for id := 1; id <= sent; id++ {
				c.add(t, id)
				daemon.Await(t, "the total", func() bool {
					ends, err := k.Admin.ListEndOffsets(t.Context(), topic)
					return err == nil && ends[topic][0].Offset > int64(id)
				})
			}
			daemon.Kill()
			c.add(t, sent+1)
			p.Run(t, "run", "--once")
			reader := topicReader(t, k.Brokers[0], topic, "")
			reader.Run(t, "run", "--once")
			table := reader.Rows(t, "tables")[0].Text("name")
			wantTable(t, reader, table, "g n", fmt.Sprint("1 ", sent+2))
		})
	}
}
