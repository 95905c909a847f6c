package testenv

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/varve-cdc/varve/internal/localpg"
)

// DebeziumWorker is Kafka Connect by itself, with one of Debezium's connectors and the default JSON converter.
type DebeziumWorker struct {
	java, dir string
	// ready is what its log says once the connector works.
	ready   string
	process *localpg.Process
}

// Debezium starts a connector, given the lines of its properties, and stops it when the test ends.
func Debezium(t testing.TB, k *KafkaCluster, connector ...string) *DebeziumWorker {
	t.Helper()
	w := &DebeziumWorker{java: Program(t, "peer-debezium", "java"), dir: t.TempDir(), ready: "Starting streaming"}
	w.configure(t, k, append([]string{
		"name=debezium", "topic.creation.default.partitions=2", "topic.creation.default.replication.factor=1",
	}, connector...))
	w.Start(t)
	return w
}

// DebeziumSink starts Debezium's JDBC sink, given the lines of its properties, and stops it when the test ends.
// The sink reads only committed messages.
func DebeziumSink(t testing.TB, k *KafkaCluster, name string, connector ...string) *DebeziumWorker {
	t.Helper()
	w := &DebeziumWorker{java: Program(t, "peer-sink", "java"), dir: t.TempDir(), ready: "Database version"}
	w.configure(t, k, append([]string{
		"name=" + name, "connector.class=io.debezium.connector.jdbc.JdbcSinkConnector",
	}, connector...))
	w.Start(t)
	return w
}

func (w *DebeziumWorker) configure(t testing.TB, k *KafkaCluster, connector []string) {
	t.Helper()
	logOnFailure(t, "Kafka Connect", w.log)
	const converter = "org.apache.kafka.connect.json.JsonConverter"
	for name, lines := range map[string][]string{
		"worker.properties": {
			"bootstrap.servers=" + strings.Join(k.Brokers, ","), "listeners=http://127.0.0.1:0",
			"key.converter=" + converter, "value.converter=" + converter, "plugin.discovery=service_load",
			"offset.storage.file.filename=offsets", "offset.flush.interval.ms=2000", "producer.enable.metrics.push=false",
			"consumer.enable.metrics.push=false", "consumer.isolation.level=read_committed",
		},
		"connector.properties": connector,
	} {
		if err := os.WriteFile(filepath.Join(w.dir, name), []byte(strings.Join(lines, "\n")), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

// HasFailed reports whether the connector's task has stopped for good.
func (w *DebeziumWorker) HasFailed() bool { return strings.Contains(w.log(), "Task is being killed") }

func (w *DebeziumWorker) log() string {
	log, _ := os.ReadFile(filepath.Join(w.dir, "worker.log"))
	return string(log)
}

// Start runs the worker again after Kill, and waits until its connector works.
func (w *DebeziumWorker) Start(t testing.TB) {
	t.Helper()
	cmd := javaCommand(w.java, w.dir, "io.debezium",
		"org.apache.kafka.connect.cli.ConnectStandalone", "worker.properties", "connector.properties")
	w.process = startLogged(t, cmd, filepath.Join(w.dir, "worker.log"), w.ready)
}

// Kill ends the worker at once, so that it sends its last messages again.
func (w *DebeziumWorker) Kill() { w.process.End(syscall.SIGKILL) }
