package integration

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/varve-cdc/varve/internal/testenv"
)

// fleet is some daemons that share a topic, beside a pipeline that reads it alone.
type fleet struct {
	*testenv.Pipeline
	*testenv.KafkaCluster
	single     *testenv.Pipeline
	topic      string
	partitions int
	file       string
	singleFile string
	daemons    []*testenv.Process
}

const localLake = "type: iceberg, warehouse: ./warehouse"

// newFleet takes more keys for the source and for scale_out, the target, and the flow f.
func newFleet(t *testing.T, partitions int, source, scaleOut, target, flow string) *fleet {
	testenv.SkipIfShort(t)
	return newFleetOn(t, testenv.Kafka(t), partitions, source, scaleOut, target, flow)
}

func newFleetOn(t *testing.T, k *testenv.KafkaCluster, partitions int, source, scaleOut, target, flow string) *fleet {
	return newFleetOfFlows(t, k, partitions, source, scaleOut, target, fleetFlow("f", "from: feed, "+flow))
}

// fleetFlow returns a line under flows.
func fleetFlow(name, keys string) string {
	return fmt.Sprintf("  %s: {into: lake, trigger: 200ms, %s}\n", name, keys)
}

func newFleetOfFlows(t *testing.T, k *testenv.KafkaCluster, partitions int, source, scaleOut, target, flows string) *fleet {
	f := &fleet{KafkaCluster: k, partitions: partitions}
	f.topic = f.Topic(t, int32(partitions))
	file := func(source, target string) string {
		return fmt.Sprintf("name: %s\nsources:\n  feed: {%s}\ntargets:\n  lake: {%s}\nflows:\n%s",
			testenv.UniqueName(), kafkaSource(f.Brokers, f.topic, source), target, flows)
	}
	f.file = file(source+", group: "+f.topic+", scale_out: {session_timeout: 6s, "+scaleOut+"}", target) +
		"checkpoints: ./checkpoints\n"
	f.singleFile = file(source, localLake)
	f.Pipeline = testenv.NewPipeline(t, f.file)
	f.single = testenv.NewPipeline(t, f.singleFile)
	return f
}

// edit replaces a text in both pipeline files.
func (f *fleet) edit(t *testing.T, was, is string) {
	f.file = strings.ReplaceAll(f.file, was, is)
	f.singleFile = strings.ReplaceAll(f.singleFile, was, is)
	f.Write(t, "varve.yaml", f.file)
	f.single.Write(t, "varve.yaml", f.singleFile)
}

// addSource gives both pipelines a source on a new topic, and returns that.
func (f *fleet) addSource(t *testing.T, name string, partitions int, keys string) (topic string) {
	topic = f.Topic(t, int32(partitions))
	line := fmt.Sprintf("sources:\n  %s: {%s", name, kafkaSource(f.Brokers, topic, keys))
	f.edit(t, "sources:\n", line+"}\n")
	f.file = strings.Replace(f.file, line, line+", group: "+topic+", scale_out: {session_timeout: 6s}", 1)
	f.Write(t, "varve.yaml", f.file)
	return topic
}

// repartitionTopics returns how many of those a flow has.
func (f *fleet) repartitionTopics(t *testing.T, flow string) (count int) {
	topics, err := f.Admin.ListTopics(t.Context())
	guaranteeCheck(t, err)
	for name := range topics {
		if strings.HasPrefix(name, f.topic+"_"+flow+"_") {
			count++
		}
	}
	return count
}

// join starts a daemon with an empty state folder, and waits until it has partitions.
func (f *fleet) join(t *testing.T) *testenv.Process {
	name := fmt.Sprint("daemon", len(f.daemons))
	f.Write(t, name+".yaml", f.file+"state: "+name+"\n")
	daemon := runnerOf(t, f.Pipeline, f.file).Start(t, "run", "-c", name+".yaml")
	f.daemons = append(f.daemons, daemon)
	daemon.Await(t, "its partitions", func() bool { return strings.Contains(daemon.Log(), "took partitions") })
	return daemon
}

// sendKeyed writes each message to the partition of its number.
func (f *fleet) sendKeyed(t *testing.T, messages map[int][]string) {
	byPartition := map[int][]string{}
	for key, some := range messages {
		byPartition[key%f.partitions] = append(byPartition[key%f.partitions], some...)
	}
	for partition, some := range byPartition {
		f.Send(t, f.topic, int32(partition), some...)
	}
}

func sortedLines(text string) []string { return slices.Sorted(strings.Lines(text)) }

// awaitSame waits until a command prints for the fleet what it does for the single daemon, and returns those lines.
func (f *fleet) awaitSame(t *testing.T, args ...string) []string {
	t.Helper()
	runnerOf(t, f.single, f.singleFile).Run(t, "run", "--once")
	return f.awaitPrinted(t, args...)
}

// runBoth runs the fleet and the single daemon to their ends.
func (f *fleet) runBoth(t *testing.T) {
	t.Helper()
	runnerOf(t, f.Pipeline, f.file).Run(t, "run", "--once")
	runnerOf(t, f.single, f.singleFile).Run(t, "run", "--once")
}

// wantSame is awaitSame after runBoth, when there is nothing to wait for.
func (f *fleet) wantSame(t *testing.T, args ...string) []string {
	t.Helper()
	args = append(args, "--format", "json")
	want := sortedLines(f.single.Run(t, args...).Stdout)
	if len(want) == 0 {
		t.Fatalf("varve %q prints nothing", args)
	}
	pgSame(t, fmt.Sprint("what the fleet prints for ", args), sortedLines(f.Run(t, args...).Stdout), want)
	return want
}

// awaitPrinted is awaitSame where the single daemon has been run.
func (f *fleet) awaitPrinted(t *testing.T, args ...string) []string {
	t.Helper()
	args = append(args, "--format", "json")
	want := sortedLines(f.single.Run(t, args...).Stdout)
	if len(want) == 0 {
		t.Fatalf("varve %q prints nothing", args)
	}
	var got []string
	defer func() {
		if t.Failed() {
			t.Logf("got %d lines, want %d:\n%s\nwant:\n%s",
				len(got), len(want), strings.Join(got[:min(len(got), 20)], ""), strings.Join(want[:min(len(want), 20)], ""))
		}
	}()
	testenv.Eventually(t, "the fleet's table to equal the single daemon's", func() bool {
		got = sortedLines(f.Try(t, args...).Stdout)
		return slices.Equal(got, want)
	})
	return want
}

// shop makes Debezium's messages for some keys, a few of them repeated or out of order.
type shop struct {
	random *rand.Rand
	lsn    int
	more   string // fields
}

func (s *shop) round() map[int][]string {
	messages := map[int][]string{}
	for range 3 {
		for id := range 60 {
			s.lsn++
			op := "u"
			fields := fmt.Sprintf(`,"v":%d,"city":"c%d"%s`, s.random.IntN(50), s.random.IntN(7), s.more)
			if s.random.IntN(8) == 0 {
				op = "d"
				fields = ""
			}
			messages[id] = append(messages[id], debezium("t", id, op, s.lsn, fields))
			if s.random.IntN(10) == 0 {
				messages[id] = append(messages[id], messages[id][0])
			}
		}
	}
	return messages
}

// Guarantees 1 and 4, over several daemons.
func TestDaemonsShareATopicWhileTheyAndTheBrokerAreKilledAndPaused(t *testing.T) {
	t.Parallel()
	broker := testenv.RealKafka(t)
	catalog := testenv.RESTCatalog(t)
	f := newFleetOn(t, broker.KafkaCluster, 12, "format: debezium-json", "",
		fmt.Sprintf("%s, catalog: {type: rest, uri: %q, token: %s}", localLake, catalog.URL, catalog.Token),
		"on_bad_record: quarantine, auto_cdc: {}")
	s := &shop{random: rand.New(rand.NewPCG(8, 2))}
	send := func() {
		messages := s.round()
		messages[s.lsn/180] = append(messages[s.lsn/180], "bad\tnot JSON")
		f.sendKeyed(t, messages)
	}
	same := func() []string { return f.awaitSame(t, "history", "shop.t") }

	killed := f.join(t)
	send()
	paused := f.join(t)
	send()
	f.join(t)
	same()
	send()
	killed.Kill()
	s.more = `,"added":"x"`
	send()
	same()

	send()
	paused.Signal(syscall.SIGSTOP)
	send()
	same() // which needs the paused daemon's partitions
	send()
	paused.Signal(syscall.SIGCONT)
	send()
	f.join(t)
	send()
	broker.Kill()
	broker.Start(t)
	send()
	same()

	send()
	broker.Signal(syscall.SIGSTOP)
	time.Sleep(7 * time.Second) // Every daemon's session runs out.
	broker.Signal(syscall.SIGCONT)
	send()
	want := same()
	f.awaitSame(t, "query", "f_quarantine", "--columns", "place")
	testenv.Eventually(t, "the group to have the offsets", func() bool {
		lags, err := kadm.NewClient(f.Client).Lag(t.Context(), f.topic)
		return err == nil && len(lags[f.topic].Members) == 3 && len(lags[f.topic].Lag[f.topic]) == 12 &&
			lags[f.topic].Lag.Total() == 0
	})
	for _, daemon := range f.daemons[1:] {
		daemon.Stop(t)
	}
	same()
	f.Run(t, "verify")

	if through := f.Rows(t, "tables")[1].Time(t, "complete_through"); through.IsZero() {
		t.Error("the table has no complete_through")
	}
	got := runPython(t, f.Pipeline, fmt.Sprintf(`from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.table import StaticTable
def rows(table):
    return sorted(map(repr, table.scan().to_arrow().select(["id", "v", "city", "added", "__START_AT", "__END_AT"]).to_pylist()))
fleet, single = rows(RestCatalog("lake", uri=%q, token=%q).load_table("shop.t")), rows(StaticTable.from_metadata(%q))
print(len(fleet), fleet == single)`,
		catalog.URL, catalog.Token, f.single.Rows(t, "tables")[1].Text("metadata_location")))
	if got != fmt.Sprintln(len(want), "True") {
		t.Errorf("PyIceberg gives %q for the number of versions and whether they are the single daemon's; want %d",
			got, len(want))
	}
}

func TestSharesWriteOneTableOfADatabase(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 4, "format: debezium-json", "",
		fmt.Sprintf("type: postgres, url: %q", testenv.Postgres(t).NewDatabase(t).URL), "auto_cdc: {}")
	s := &shop{random: rand.New(rand.NewPCG(8, 3))}
	f.sendKeyed(t, s.round())
	first := f.join(t)
	f.join(t)
	f.sendKeyed(t, map[int][]string{
		100: {debezium("t", 100, "c", 1, `,"a":1`)}, 101: {debezium("t", 101, "c", 2, `,"b":"two"`)},
	})
	f.sendKeyed(t, s.round())
	first.Stop(t)
	f.sendKeyed(t, s.round())
	f.awaitSame(t, "history", "shop.t", "--columns", "id,v,city,a,b,__START_AT,__END_AT")
}

func TestSharesFindTheirRowsAfterAnotherEngineHasMixedThem(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 3, "format: debezium-json", "", localLake, "auto_cdc: {}")
	s := &shop{random: rand.New(rand.NewPCG(8, 4))}
	for round := range 12 { // enough for compactions
		if round == 2 {
			runPython(t, f.Pipeline, `from pyiceberg.catalog.sql import SqlCatalog
import glob
table = SqlCatalog("varve", uri="sqlite:///" + glob.glob("warehouse/*.db")[0]).load_table(("shop", "t"))
table.overwrite(table.scan().to_arrow())`)
		}
		f.sendKeyed(t, s.round())
		f.Run(t, "run", "--once")
	}
	f.awaitSame(t, "history", "shop.t")
	if len(mergedFiles(t, filepath.Join(f.Dir, "warehouse"), nil)) == 0 {
		t.Error("nothing was compacted")
	}
}

func TestAFlowThatGroupsByAnotherKeyGoesThroughARepartitionTopic(t *testing.T) {
	t.Parallel()
	t.Run("events", func(t *testing.T) {
		t.Parallel()
		f := newFleet(t, 4, "columns: {id: bigint, who: string, at: timestamptz, amount: bigint}", "", localLake,
			`on_bad_record: quarantine, watermark: {column: at, delay: 10s, idle_timeout: never}, steps: [{select: [id, who, at, amount * 100 AS cents]}, {dedupe: {keys: [id]}},
      {aggregate: {window: {size: 1m}, group_by: [who], select: [sum(cents) AS total, count(*) AS n]}}]`)
		random, id := rand.New(rand.NewPCG(8, 5)), 0
		send := func() {
			messages := map[int][]string{0: {"not JSON"}}
			for range 300 {
				id++
				event := fmt.Sprintf(`{"id":%d,"who":"u%d","at":"2026-01-01T00:%02d:%02dZ","amount":%d}`,
					id, random.IntN(9), id/60, id%60, random.IntN(20))
				for range 1 + random.IntN(5)/4 { // a repeat may be in any partition
					partition := random.IntN(4)
					messages[partition] = append(messages[partition], event)
				}
			}
			f.sendKeyed(t, messages)
		}
		send()
		f.Run(t, "run", "--once")
		f.awaitSame(t, "query", "f")
		killed := f.join(t)
		send()
		f.join(t)
		send()
		killed.Kill()
		send()
		f.awaitSame(t, "query", "f")
		f.awaitSame(t, "query", "f_quarantine", "--columns", "place")
	})
	t.Run("changes", func(t *testing.T) {
		t.Parallel()
		f := newFleet(t, 3, "format: debezium-json", "", localLake,
			"steps: [{aggregate: {group_by: [city], select: [sum(v) AS total, count(*) AS n]}}]")
		s := &shop{random: rand.New(rand.NewPCG(8, 6))}
		for range 2 {
			f.sendKeyed(t, s.round())
			f.Run(t, "run", "--once")
			f.awaitSame(t, "query", "f")
		}
	})
}

func TestTypesAreInferredFromAllPartitions(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 3, "format: debezium-json", "", localLake,
		"steps: [{aggregate: {group_by: [g], select: [sum(v) AS total]}}]")
	f.sendKeyed(t, map[int][]string{
		0: {debezium("t", 0, "c", 1, `,"g":7,"v":1`)},
		1: {debezium("t", 1, "c", 2, `,"g":null,"v":2`)},
		2: {debezium("t", 2, "c", 3, `,"g":7,"v":0.5`)},
	})
	f.Run(t, "run", "--once")
	pgSame(t, "the totals", f.awaitSame(t, "query", "f"),
		[]string{`{"g":7,"total":1.5}` + "\n", `{"g":null,"total":2}` + "\n"})

	f.sendKeyed(t, map[int][]string{0: {debezium("t", 0, "u", 4, `,"g":"seven","v":1`)}})
	f.Fails(t, 1, []string{"does not fit bigint", "--full-refresh"}, "run", "--once")
	f.Fails(t, 2, []string{"begin a new history"}, "run", "--once", "--full-refresh", "f")
}

func TestAMaskThatMakesValuesEqualBringsTheirRowsTogether(t *testing.T) {
	t.Parallel()
	const (
		masked  = `mask: {who: "left(who, 1)"}`
		counted = `{aggregate: {group_by: [who], select: [count(*) AS n]}}`
	)
	for _, flow := range []string{masked + ", steps: [" + counted + "]", "steps: [{" + masked + "}, " + counted + "]"} {
		f := newFleet(t, 2, "columns: {who: string}", "partitioned_by: [who]", localLake, flow)
		f.sendKeyed(t, map[int][]string{0: {"ab\t" + `{"who":"ab"}`}, 1: {"ac\t" + `{"who":"ac"}`}})
		f.Run(t, "run", "--once")
		pgSame(t, "the counts", printed(t, f.Pipeline, "who n", "query", "f"), []string{"a 2"})
	}
}

func TestWhatCrossesPartitionsIsRefused(t *testing.T) {
	t.Parallel()
	const columns = "columns: {id: bigint, seq: bigint, v: string}"
	for _, c := range [][3]string{
		{columns, "auto_cdc: {keys: [id], sequence_by: [seq]}", "partitioned_by: [id]"},
		{columns, "auto_cdc: {sequence_by: [seq], apply_as_truncates: v = 'all'}", "a truncate concerns every partition"},
		{columns, "steps: [{aggregate: {select: [count(*) AS n]}}]", "has one group"},
		{columns, "steps: [{dedupe: {keys: [lower(v)]}}]", "only expressions"},
		{"format: json", "steps: [{dedupe: {keys: [id]}}]", "`columns`"},
		{"format: debezium-json", "steps: [{dedupe: {keys: [v]}}]", "from one partition to another"},
		{"format: debezium-json", "steps: [{join: {with: feed.shop.u, keys: [v]}}], auto_cdc: {sequence_by: [v]}", "never existed"},
		{
			"columns: {at: timestamptz, v: string}",
			"watermark: {column: at}, steps: [{select: [v]}, {transform: count}]", "needs event time",
		},
	} {
		newFleet(t, 2, c[0], "", localLake, c[1]).Fails(t, 2, []string{c[2]}, "check")
	}

	timed := newFleet(t, 2, columns, "", localLake, "steps: [transform: count]")
	timed.edit(t, "flows:\n", "flows:\n"+fleetFlow("later", "from: f, watermark: {column: at}, steps: [where: id > 0]"))
	timed.Fails(t, 2, []string{"a watermark of its own"}, "check")

	f := newFleet(t, 2, columns, "partitioned_by: [id]", localLake, "auto_cdc: {keys: [id], sequence_by: [seq]}")
	f.sendKeyed(t, map[int][]string{1: {"1\t" + `{"id":1,"seq":1,"v":"a"}`}})
	f.Run(t, "check")
	f.Run(t, "run", "--once")
	f.Fails(t, 2, []string{"another name for the flow"}, "run", "--once", "--full-refresh", "f")
	f.Write(t, "alone.yaml", strings.Replace(f.file, "scale_out: {session_timeout: 6s, partitioned_by: [id]}",
		"scale_out: false", 1))
	f.Fails(t, 2, []string{"is written with scale_out"}, "run", "--once", "-c", "alone.yaml")
	f.Write(t, "bare.yaml", strings.Replace(f.file, "checkpoints: ./checkpoints\n", "", 1))
	f.Fails(t, 2, []string{"scale_out needs checkpoints"}, "check", "-c", "bare.yaml")
	f.Send(t, f.topic, 0, `{"id":1,"seq":2,"v":"b"}`)
	f.Fails(t, 1, []string{"partition 0, offset 0", "has no key"}, "run", "--once")
	_, err := kadm.NewClient(f.Client).CreatePartitions(t.Context(), 1, f.topic)
	guaranteeCheck(t, err)
	f.Fails(t, 2, []string{"had 2 partitions and now has 3"}, "run", "--once")
	pgSame(t, "the rows", printed(t, f.Pipeline, "v", "history", "feed"), []string{"a"})
}
