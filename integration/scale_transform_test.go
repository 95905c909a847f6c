package integration

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/varve-cdc/varve/config"
	"github.com/varve-cdc/varve/engine"
	"github.com/varve-cdc/varve/internal/testenv"
	"github.com/varve-cdc/varve/streaming"
)

// asDaemon is set in the environment of a test binary that is to be a daemon with transforms, which can be killed.
const asDaemon = "VARVE_TEST_AS_DAEMON"

func TestMain(m *testing.M) {
	if os.Getenv(asDaemon) == "" {
		os.Exit(m.Run())
	}
	if err := runWithTransforms(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// runWithTransforms is `varve run`, with the flags --once and -c.
func runWithTransforms(args []string) error {
	file := "varve.yaml"
	if at := slices.Index(args, "-c"); at >= 0 {
		file = args[at+1]
	}
	pipeline, err := config.Load(file)
	if err != nil {
		return err
	}
	return engine.Run(context.Background(), pipeline, engine.RunOptions{
		Once: slices.Contains(args, "--once"), Logger: slog.New(slog.NewTextHandler(os.Stderr, nil)),
		Transforms: map[string]streaming.Transformer{"number": numberChanges(), "session": countSessions()},
	})
}

// runnerOf returns the pipeline as it must be to run a file that it has.
func runnerOf(t *testing.T, p *testenv.Pipeline, file string) *testenv.Pipeline {
	if !strings.Contains(file, "transform:") {
		return p
	}
	binary, err := os.Executable()
	guaranteeCheck(t, err)
	return &testenv.Pipeline{Dir: p.Dir, Binary: binary, Env: []string{asDaemon + "=1"}}
}

// numberChanges numbers the rows that come to each customer, and those that leave. Its result does not depend on the
// order of the partitions.
func numberChanges() streaming.Transformer {
	type order struct{ Customer *int64 }
	type change struct {
		Customer, Number int64
		Leaves           bool
	}
	return streaming.Transform[int64, order, change]{
		Key: func(o order) int64 {
			if o.Customer == nil {
				return -1
			}
			return *o.Customer
		},
		OnEvent: func(s *streaming.State, customer int64, _ order) ([]change, error) {
			count := streaming.Value[int64]{Name: fmt.Sprint(s.Retracted())}
			n, _ := count.Get(s)
			count.Set(s, n+1)
			return []change{{Customer: customer, Number: n + 1, Leaves: s.Retracted()}}, nil
		},
	}
}

// countSessions gives each user's count of events at the end of each minute. Some users begin with a count.
func countSessions() streaming.Transformer {
	type event struct{ Who string }
	type total struct {
		Who   string
		Until time.Time
		N     int64
	}
	counts := streaming.Map[int64, int64]{Name: "counts"}
	add := func(s *streaming.State, at time.Time, n int64) {
		end := at.Truncate(time.Minute).Add(time.Minute)
		had, _ := counts.Get(s, end.Unix())
		counts.Set(s, end.Unix(), had+n)
		s.SetTimer(streaming.Timer{At: end})
	}
	return streaming.Transform[string, event, total]{
		Key: func(e event) string { return strings.ToLower(e.Who) },
		Initial: func(stateOf func(string) *streaming.State) error {
			for _, who := range []string{"u0", "u1", "u2", "absent"} {
				add(stateOf(who), time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), 1000)
			}
			return nil
		},
		OnEvent: func(s *streaming.State, _ string, _ event) ([]total, error) {
			add(s, s.Time(), 1)
			return nil, nil
		},
		OnTimer: func(s *streaming.State, who string, timer streaming.Timer) ([]total, error) {
			n, _ := counts.Get(s, timer.At.Unix())
			return []total{{Who: who, Until: timer.At, N: n}}, nil
		},
	}
}

func TestATransformHasEachKeyInOnePartition(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 3, "columns: {who: string, at: timestamptz}", "partitioned_by: [who]", localLake,
		"watermark: {column: at, idle_timeout: never}, steps: [transform: session]")
	random := rand.New(rand.NewPCG(16, 5))
	for round := range 2 {
		messages := map[int][]string{}
		for second := 150 * round; second < 150*(round+1); second++ {
			user := random.IntN(12) // The users u1 and U1 are in different partitions, and have one key.
			messages[user%3] = append(messages[user%3],
				fmt.Sprintf(`{"who":"%c%d","at":"2026-01-01T00:%02d:%02dZ"}`, "uU"[user%2], user/2, second/60, second%60))
		}
		f.sendKeyed(t, messages)
		f.runBoth(t)
		f.wantSame(t, "query", "f")
	}
}

// Guarantee 1, for all that needs a partition to have other partitions' rows or to share its table's upkeep.
func TestDaemonsJoinTransformAndRetainOnARealBrokerWhileTheyAreKilled(t *testing.T) {
	t.Parallel()
	broker := testenv.RealKafka(t)
	catalog := testenv.RESTCatalog(t)
	// The messages are years old, so retain drops each version soon after its end.
	flows := joinOfOrders("joined", "full", "") +
		fleetFlow("numbered", "from: feed.shop.orders, output_mode: append, steps: [transform: number]") +
		fleetFlow("recent", "from: feed.shop.orders, retain: 10s, auto_cdc: {}")
	f := newFleetOfFlows(t, broker.KafkaCluster, 4, "format: debezium-json", "",
		fmt.Sprintf("%s, catalog: {type: rest, uri: %q, token: %s}", localLake, catalog.URL, catalog.Token), flows)
	m := &market{random: rand.New(rand.NewPCG(16, 6))}
	send := func() { f.sendKeyed(t, m.round()) }
	same := func() {
		f.awaitSame(t, "query", "joined", "--columns", joinedColumns)
		f.awaitPrinted(t, "query", "numbered")
		f.awaitPrinted(t, "history", "shop.orders")
	}

	send()
	first := f.join(t)
	send()
	second := f.join(t)
	same()
	send()
	first.Kill()
	send()
	f.join(t)
	send()
	second.Kill()
	send()
	same()
}
