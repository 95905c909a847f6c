package integration

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varve-cdc/varve/internal/localpg"
	"github.com/varve-cdc/varve/internal/monitor"
	"github.com/varve-cdc/varve/internal/testenv"
)

func statusOf(t *testing.T, p *testenv.Pipeline) (status monitor.Status) {
	t.Helper()
	guaranteeCheck(t, json.Unmarshal([]byte(p.Run(t, "status", "--format", "json").Stdout), &status))
	return status
}

// inMetadata reports whether a metadata file of the warehouse has a property with a value.
func inMetadata(p *testenv.Pipeline, property, value string) (found bool) {
	// Old files are removed meanwhile.
	_ = filepath.WalkDir(filepath.Join(p.Dir, "warehouse"), func(path string, _ fs.DirEntry, _ error) error {
		if strings.HasSuffix(path, ".metadata.json") {
			text, _ := os.ReadFile(path)
			found = found || strings.Contains(string(text), fmt.Sprintf("%q:%q", property, value))
		}
		return nil
	})
	return found
}

func TestAnOperationsIdIsInTheAPITheLogAndTheCommit(t *testing.T) {
	t.Parallel()
	f := lakeFlow(t, testenv.Postgres(t).NewDatabase(t), "./warehouse")
	s := serve(t, f.Pipeline, "--log-format", "json", "--log-level", "debug")
	s.Await(t, "it to be ready", s.isReady)
	copied := s.operations("kind=copy")
	if len(copied) != 1 || copied[0].Rows != 20 || copied[0].Flow != "history" || copied[0].Timings.Commit <= 0 ||
		!inMetadata(f.Pipeline, "varve.batch", copied[0].ID) {
		t.Fatalf("the copies are %+v", copied)
	}
	f.commit(s.Process, "UPDATE t SET v = 'second' WHERE id <= 7")
	s.awaitMetric(`varve_changes_committed_total{flow="history"}`, 27)
	batches := slices.DeleteFunc(s.operations("kind=batch"), func(o monitor.Operation) bool { return o.Rows != 7 })
	if len(batches) != 1 || !inMetadata(f.Pipeline, "varve.batch", batches[0].ID) ||
		s.metric(`varve_changes_read_total{flow="history"}`) != 27 {
		t.Fatalf("the batches are %+v", batches)
	}
	s.Await(t, "a compaction", func() bool {
		f.commit(s.Process, "UPDATE t SET v = random()::text")
		return len(s.operations("kind=compaction")) > 0
	})
	compaction := s.operations("kind=compaction")[0]
	if !inMetadata(f.Pipeline, "varve.compaction", compaction.ID) {
		t.Errorf("no snapshot is of %+v", compaction)
	}
	query := s.operations("id=" + s.want(200, "", "/api/v1/tables/t/rows").header.Get("Varve-Operation"))
	if len(query) != 1 || query[0].Rows != 20 || query[0].Table != "public.t" {
		t.Fatalf("the queries are %+v", query)
	}
	s.Stop(t)
	logged := map[string]bool{}
	for line := range strings.Lines(s.Log()) {
		var entry struct{ Operation string }
		guaranteeCheck(t, json.Unmarshal([]byte(line), &entry))
		logged[entry.Operation] = true
	}
	for _, o := range []monitor.Operation{copied[0], batches[0], compaction, query[0]} {
		if !logged[o.ID] {
			t.Errorf("the log lacks %+v", o)
		}
	}
}

func TestReadinessAndStatusFollowTheSource(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t, testenv.WithSetting("max_slot_wal_keep_size", "1GB"))
	f := newPGFlow(t, server.NewDatabase(t), "")
	f.configure(pgOptions{source: "warn_retained: 2MiB", flow: "on_table_error: suspend"})
	f.exec(pgTable, "CREATE TABLE u (id int PRIMARY KEY, v int NOT NULL)", "CREATE TABLE keyless (v int)")
	open := f.db.Connect(t) // a slot cannot be made while this transaction lasts
	_, err := open.Exec(t.Context(), "BEGIN; SELECT pg_current_xact_id()")
	guaranteeCheck(t, err)
	s := serve(t, f.Pipeline)
	s.Await(t, "the copy to begin", func() bool { return s.flow("history").State == monitor.Copying })
	s.want(503, "flow history: copying", "/readyz")
	_, err = open.Exec(t.Context(), "COMMIT")
	guaranteeCheck(t, err)
	s.Await(t, "it to be ready", s.isReady)

	second := newPGFlow(t, f.db, "")
	standby := serve(t, second.Pipeline)
	standby.awaitMetric(`varve_flow_state{flow="history",state="standby"}`, 1)
	standby.want(200, "ready", "/readyz")
	standby.Stop(t)

	server.Stop(t)
	s.Await(t, "it not to be ready", func() bool { return !s.isReady() })
	s.want(200, "ok", "/healthz")
	if status := statusOf(t, f.Pipeline); status.State != monitor.Retrying || status.LastError == nil {
		t.Errorf("without its source: %+v", status)
	}
	server.Start(t)
	f.commit(s.Process, "INSERT INTO t VALUES (1, 'a')")
	s.Await(t, "it to be ready again", s.isReady)

	f.exec("ALTER TABLE u DROP CONSTRAINT u_pkey")
	s.awaitMetric(`varve_suspended_tables{flow="history"}`, 1)
	f.commit(s.Process, "INSERT INTO t VALUES (2, 'a')")

	t.Log("a long transaction makes the slot hold the log")
	_, err = f.db.Connect(t).Exec(t.Context(),
		"BEGIN; INSERT INTO t SELECT n, repeat('x', 1000) FROM generate_series(10, 5000) AS n")
	guaranteeCheck(t, err)
	f.exec("CHECKPOINT")
	s.awaitMetric(`varve_source_retention_warning{flow="history"}`, 1)
	s.Await(t, "a warning", func() bool {
		return strings.Contains(s.Log(), "warning: the replication slot of the source db holds")
	})
	if room := s.metric(`varve_source_headroom_bytes{flow="history"}`); room < 900<<20 {
		t.Errorf("the headroom is %v", room)
	}

	t.Log("with the daemon dead, the source and the target are asked")
	s.Kill()
	f.exec("INSERT INTO t SELECT -n, repeat('x', 1000) FROM generate_series(1, 1000) AS n")
	status := statusOf(t, f.Pipeline)
	if status.State != monitor.Stopped || *status.LagBytes < 1e6 || *status.RetainedBytes < 5e6 ||
		!status.CompleteThrough.Equal(f.progress().Stamp.Time()) {
		t.Errorf("got %+v", status)
	}
	f.Fails(t, 0, []string{
		"history: stopped", "log retained", "suspended         public.u", "left out          public.keyless",
		"the replication slot",
	}, "status")
}

func TestAStoppedFlowIsAsFarAsItsLastDestination(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t).NewDatabase(t)
	db.Exec(t, "CREATE TABLE t (id int PRIMARY KEY)")
	p := testenv.NewPipeline(t,
		fmt.Sprintf("name: %s\nsources: {db: {type: postgres, url: %q}}\n", testenv.UniqueName(), db.URL)+
			"targets: {a: {type: sqlite, path: a.db}, b: {type: sqlite, path: b.db}}\nflows: {f: {from: db.public.t, into: "+
			"[a, b], auto_cdc: {}}}")
	p.Run(t, "run", "--once")
	want := *statusOf(t, p).CompleteThrough
	earlier, err := os.ReadFile(filepath.Join(p.Dir, "a.db"))
	guaranteeCheck(t, err)
	db.Exec(t, "INSERT INTO t VALUES (1)")
	p.Run(t, "run", "--once")
	p.Write(t, "a.db", string(earlier))
	if got := *statusOf(t, p).CompleteThrough; !got.Equal(want) {
		t.Errorf("complete through %s, want %s", got, want)
	}
}

func TestTheDaemonOutlastsADatabaseThatIsClosedForAWhile(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t)
	source := server.NewDatabase(t)
	target := server.NewDatabase(t)
	admin := server.NewDatabase(t)
	source.Exec(t, "CREATE TABLE t (id serial PRIMARY KEY)")
	s := serve(t, testenv.NewPipeline(t,
		fmt.Sprintf("name: %s\nsources: {db: {type: postgres, url: %q}}\ntargets: {a: {type: postgres, url: %q}, b: "+
			"{type: sqlite, path: b.db}}\n",
			testenv.UniqueName(), source.URL, target.URL)+
			"flows: {f: {from: db.public.t, into: [a, b], trigger: 50ms, auto_cdc: {}}}"))
	s.Await(t, "it to be ready", s.isReady)
	for i, url := range []string{target.URL, source.URL} {
		name, _, _ := strings.Cut(filepath.Base(url), "?")
		admin.Exec(t, "ALTER DATABASE "+name+" ALLOW_CONNECTIONS false")
		admin.Exec(t, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '"+name+"'")
		if i == 0 {
			source.Exec(t, "INSERT INTO t DEFAULT VALUES")
			pgContains(t, s.want(200, `"id":"b.public.t"`, "/api/v1/tables").body, `"warnings":["target a: `)
		}
		s.Await(t, "it to wait for "+name, func() bool {
			flow := s.flow("f")
			return flow.State == monitor.Retrying && strings.Contains(flow.LastError.Fix, name+`" ALLOW_CONNECTIONS`)
		})
		admin.Exec(t, "ALTER DATABASE "+name+" ALLOW_CONNECTIONS true")
		source.Exec(t, "INSERT INTO t DEFAULT VALUES")
		s.Await(t, "it to be ready again", s.isReady)
	}
}

func TestStatusMeasuresMySQLsLog(t *testing.T) {
	t.Parallel()
	f := newSourceFlow(t, mysqlSource(testenv.MySQL(t, testenv.MariaDB).NewDatabase(t)),
		"CREATE TABLE t (id int PRIMARY KEY, v text)")
	f.capture(t)
	before := statusOf(t, f.Pipeline)
	f.commit(t, "INSERT INTO t VALUES (1, repeat('x', 50000))")
	if after := statusOf(t, f.Pipeline); *before.LagBytes != 0 || *after.LagBytes < 50_000 ||
		*after.LagBytes != *after.RetainedBytes-*before.RetainedBytes {
		t.Errorf("behind by %d and then %d bytes, of %d and %d",
			*before.LagBytes, *after.LagBytes, *before.RetainedBytes, *after.RetainedBytes)
	}
}

func TestAKafkaFlowsLagIsThatOfItsOldestUncommittedMessage(t *testing.T) {
	f := newTopicFeed(t, 2, "format: json, columns: {id: int, seq: int}", "auto_cdc: {keys: id, sequence_by: seq}")
	f.Send(t, f.topic, 0, `{"id": 1, "seq": 1}`)
	s := serve(t, f.Pipeline)
	s.awaitMetric(`varve_changes_committed_total{flow="f"}`, 1)
	s.awaitMetric(`varve_lag_messages{flow="f"}`, 0)
	s.awaitMetric(`varve_lag_seconds{flow="f"}`, 0)
	s.Stop(t)

	file, err := os.ReadFile(filepath.Join(f.Dir, "varve.yaml"))
	guaranteeCheck(t, err)
	f.Write(t, "varve.yaml", strings.Replace(string(file), "100ms", "1h", 1))
	s = serve(t, f.Pipeline)
	s.awaitMetric(`varve_lag_messages{flow="f"}`, 0)
	message := func(partition int32, age time.Duration) *kgo.Record {
		return &kgo.Record{
			Topic: f.topic, Partition: partition, Timestamp: time.Now().Add(-age), Value: []byte(`{"id": 2, "seq": 1}`),
		}
	}
	f.Produce(t, message(0, time.Minute), message(1, time.Hour), message(1, 0))
	s.awaitMetric(`varve_lag_messages{flow="f"}`, 3)
	if flow := s.flow("f"); *flow.LagSeconds < 3600 || *flow.LagSeconds > 4000 || *flow.LagBytes != 3*19 {
		t.Errorf("behind by %v s and %d bytes", *flow.LagSeconds, *flow.LagBytes)
	}
}

// Prometheus itself reads the metrics and the example rules.
func TestPrometheusAlertsOnAFailingFlowAndCountsLateAndBadRecords(t *testing.T) {
	t.Parallel()
	p := newStream(t, `
  strict: {from: in, trigger: 50ms, into: lake, steps: [expect: {name: known, that: v <> 'odd', otherwise: fail}]}
  keyed: {from: in, trigger: 50ms, into: db, on_bad_record: quarantine, auto_cdc: {keys: id, sequence_by: at}}
  sums:
    from: in
    trigger: 50ms
    watermark: {column: at, delay: 1m}
    on_bad_record: quarantine
    steps: [expect: {name: known, that: v <> 'odd'}, aggregate: {window: {size: 5m}, select: [count(*) AS n]}]
    into: lake
`)
	addEvents(t, p, "1", "1 a 10:00", "1 b 10:00", "2 odd 10:07", "5 a 10:04", "x a 10:08")
	s := serve(t, p)
	for _, series := range []string{`late_records_total{flow="sums"}`,
		`bad_records_total{flow="sums"}`, `unmet_expectations_total{flow="sums"}`,
		`bad_records_total{flow="keyed"}`, `tied_events_total{flow="keyed"}`, `flow_state{flow="strict",state="failed"}`,
		`flow_ready{flow="sums"}`} {
		s.awaitMetric("varve_"+series, 1)
	}
	s.want(503, "flow strict: failed", "/readyz")
	s.Await(t, "the state to be weighed", func() bool { return s.metric(`varve_state_bytes{flow="sums"}`) > 0 })
	if paths := fmt.Sprint(s.flow("sums").Paths); paths != "[[in expect aggregate lake]]" {
		t.Errorf("the paths are %s", paths)
	}

	rules, err := os.ReadFile("../deploy/alerts.yaml")
	guaranteeCheck(t, err)
	for _, name := range regexp.MustCompile(`varve_\w+`).FindAllString(string(rules), -1) {
		s.want(200, "\n"+name+"{", "/metrics")
	}
	p.Write(t, "alerts.yaml", string(rules))
	p.Write(t, "prometheus.yaml",
		fmt.Sprintf("{global: {scrape_interval: 1s, evaluation_interval: 1s}, rule_files: [alerts.yaml], "+
			"scrape_configs: [{job_name: varve, static_configs: [targets: [%q]]}]}",
			strings.TrimPrefix(s.url, "http://")))
	prometheus := startPrometheus(t, p.Dir)
	s.Await(t, "an alert", func() bool {
		return strings.Contains(prometheus.request(http.MethodGet, "/api/v1/alerts").body, "The flow strict is failing")
	})
	if answer := prometheus.want(200, "VarveSlowCommits", "/api/v1/rules").body; strings.Contains(answer,
		`"health":"err"`) || strings.Contains(answer, "The flow sums is failing") {
		t.Errorf("the rules are:\n%s", answer)
	}
}

func startPrometheus(t *testing.T, folder string) *served {
	t.Helper()
	log, err := os.Create(filepath.Join(folder, "prometheus.log"))
	guaranteeCheck(t, err)
	defer log.Close()
	address := testenv.FreeAddress(t)
	command := exec.Command(testenv.Program(t, "prometheus", "prometheus"), "--config.file=prometheus.yaml",
		"--web.listen-address="+address)
	command.Dir = folder
	command.Stderr = log
	process, err := localpg.StartProcess(command, syscall.SIGKILL)
	guaranteeCheck(t, err)
	t.Cleanup(func() { process.End(syscall.SIGKILL) })
	testenv.Eventually(t, "Prometheus to start", func() bool {
		said, _ := os.ReadFile(log.Name())
		if strings.Contains(string(said), "level=error") {
			t.Fatalf("Prometheus logged:\n%s", said)
		}
		return strings.Contains(string(said), "Server is ready")
	})
	return &served{t: t, url: "http://" + address, client: http.DefaultClient}
}
