package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

// Guarantee 1. One daemon publishes a table, and another builds its history from the topic.
func TestPeerChangesCrossAClusterWhoseBrokersAreKilledInTurn(t *testing.T) {
	testenv.SkipUnlessPeers(t)
	k := testenv.RealKafkaCluster(t)
	topic := k.Topic(t, 6)
	var guarded []string
	for _, b := range k.Nodes {
		guarded = append(guarded, b.Guarded)
	}
	access := fmt.Sprintf("brokers: %q, tls: {ca_file: %q}, sasl: {mechanism: scram-sha-512, username: alice, password: %s}",
		strings.Join(guarded, ","), k.CAFile, testenv.KafkaPassword)

	db := testenv.Postgres(t).NewDatabase(t)
	db.Exec(t, "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(1, 30), 0")
	direct := testenv.NewPipeline(t, fmt.Sprintf(`
name: %s
listen: 127.0.0.1:0
sources: {db: {type: postgres, url: %q}}
targets: {lake: {%s}, bus: {type: kafka, %s}}
flows:
  history: {from: db.public.t, into: lake, trigger: 500ms, auto_cdc: {}}
  publish: {from: db.public.t, into: bus.%[1]s, trigger: 200ms}
`, topic, db.URL, localLake, access))
	relayed := testenv.NewPipeline(t, fmt.Sprintf(`
name: relayed
listen: 127.0.0.1:0
sources: {in: {type: kafka, topics: [%s], format: debezium-json, %s}}
targets: {lake: {%s}}
flows: {f: {from: in, into: lake, trigger: 500ms, auto_cdc: {}}}
`, topic, access, localLake))
	direct.Run(t, "run", "--once")
	relayed.Run(t, "run", "--once")
	publishing, reading := direct.Start(t, "run"), relayed.Start(t, "run")

	updates := 0
	update := func() {
		updates++
		db.Exec(t, "UPDATE t SET n = $1", updates)
	}
	for _, b := range k.Nodes {
		update()
		b.Kill()
		update()
		reading.Await(t, "the update, while a broker is down", func() bool {
			return len(relayed.Rows(t, "query", "public.t", "--where", fmt.Sprint("n = ", updates))) == 30
		})
		update()
		b.Start(t)
		k.AwaitReplicas(t)
	}
	publishing.Stop(t)
	reading.Stop(t)
	direct.Run(t, "run", "--once")
	relayed.Run(t, "run", "--once")

	const columns = "id n __START_AT __END_AT"
	got, want := printed(t, relayed, columns, "history", "public.t"), printed(t, direct, columns, "history", "public.t")
	if !slices.Equal(got, want) || len(want) != 30*(updates+1) {
		t.Errorf("by way of Kafka the history is\n%q\nwant\n%q", got, want)
	}

	// Auto CDC passes over a repeat, so the messages are counted by a flow that appends them.
	counted := testenv.NewPipeline(t, fmt.Sprintf(`
name: counted
sources: {in: {type: kafka, topics: [%s], format: json, columns: {op: string}, %s}}
targets: {lake: {%s}}
flows: {f: {from: in, into: lake.main.messages}}
`, topic, access, localLake))
	counted.Run(t, "run", "--once")
	if messages := len(counted.Rows(t, "query", "messages")); messages != len(want) {
		t.Errorf("the topic has %d messages, want %d", messages, len(want))
	}
}
