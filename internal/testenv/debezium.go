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
	process   *localpg.Process
}

// Debezium starts a connector, given the lines of its properties, and stops it when the test ends.
func Debezium(t testing.TB, k *KafkaCluster, connector ...string) *DebeziumWorker {
	t.Helper()
	w := &DebeziumWorker{java: Program(t, "peer-debezium", "java"), dir: t.TempDir()}
	logOnFailure(t, "Kafka Connect", w.log)
	const converter = "org.apache.kafka.connect.json.JsonConverter"
	for name, lines := range map[string][]string{
		"worker.properties": {
			"bootstrap.servers=" + strings.Join(k.Brokers, ","), "listeners=http://127.0.0.1:0",
			"key.converter=" + converter, "value.converter=" + converter, "plugin.discovery=service_load",
			"offset.storage.file.filename=offsets", "offset.flush.interval.ms=2000", "producer.enable.metrics.push=false",
		},
		"connector.properties": append([]string{
			"name=debezium", "topic.creation.default.partitions=2", "topic.creation.default.replication.factor=1",
		}, connector...),
	} {
		if err := os.WriteFile(filepath.Join(w.dir, name), []byte(strings.Join(lines, "\n")), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	w.Start(t)
	return w
}

// HasFailed reports whether the connector's task has stopped for good.
func (w *DebeziumWorker) HasFailed() bool { return strings.Contains(w.log(), "Task is being killed") }

func (w *DebeziumWorker) log() string {
	log, _ := os.ReadFile(filepath.Join(w.dir, "worker.log"))
	return string(log)
}

// Start runs the worker again after Kill, and waits until it follows the database's log.
func (w *DebeziumWorker) Start(t testing.TB) {
	t.Helper()
	cmd := javaCommand(w.java, w.dir, "io.debezium.pipeline",
		"org.apache.kafka.connect.cli.ConnectStandalone", "worker.properties", "connector.properties")
	w.process = startLogged(t, cmd, filepath.Join(w.dir, "worker.log"), "Starting streaming")
}

// Kill ends the worker at once, so that it sends its last messages again.
func (w *DebeziumWorker) Kill() { w.process.End(syscall.SIGKILL) }
