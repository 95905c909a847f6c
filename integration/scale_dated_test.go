package integration

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varve-cdc/varve/internal/testenv"
)

// timedMarket sends transactions of a few changes each, a second apart. Kafka's timestamps are in the same order,
// in which a single daemon then reads them, if it is run after each call of send.
type timedMarket struct {
	*fleet
	random *rand.Rand
	began  time.Time
	second int
}

func newTimedMarket(f *fleet, seed uint64) *timedMarket {
	return &timedMarket{fleet: f, random: rand.New(rand.NewPCG(16, seed)), began: time.Now()}
}

// message returns that of a change in the transaction of some second. Only three partitions get any.
func (m *timedMarket) message(table string, id int, op string, second int, fields string) *kgo.Record {
	key, value, _ := strings.Cut(debezium(table, id, op, second, fields), "\t")
	return &kgo.Record{
		Topic: m.topic, Partition: int32(id % 3), Key: []byte(key), Value: []byte(value),
		Timestamp: m.began.Add(time.Duration(m.second) * time.Millisecond),
	}
}

func (m *timedMarket) send(t *testing.T, transactions int) {
	var records []*kgo.Record
	change := func(table string, id int, fields string) {
		if m.second > 6 && m.random.IntN(6) == 0 {
			records = append(records, m.message(table, id, "d", m.second, ""))
		} else {
			records = append(records, m.message(table, id, "u", m.second, fields))
		}
	}
	for range transactions {
		m.second++
		if m.second == 1 || m.random.IntN(2) == 0 {
			change("customers", m.random.IntN(5), fmt.Sprintf(`,"city":"c%d"`, m.random.IntN(3)))
		}
		for _, id := range m.random.Perm(12)[:m.random.IntN(3)+1] {
			change("orders", id, fmt.Sprintf(`,"customer":%d,"v":%d`, m.random.IntN(6), m.random.IntN(3)))
		}
	}
	// One transaction of Kafka's shows all the messages at once, so that none is late.
	producer := m.NewClient(t, kgo.TransactionalID(testenv.UniqueName()))
	guaranteeCheck(t, producer.BeginTransaction())
	guaranteeCheck(t, producer.ProduceSync(t.Context(), records...).FirstErr())
	guaranteeCheck(t, producer.EndTransaction(t.Context(), kgo.TryCommit))
}

// historyOfJoin returns a flow that has some steps after a join, and keeps their history under its own name.
func historyOfJoin(name, after, autoCDC string) string {
	return fmt.Sprintf("  %s: {from: feed.shop.orders, into: lake.main.%[1]s, trigger: 200ms, auto_cdc: {%s},\n"+
		"    steps: [{join: {with: feed.shop.customers, keys: [customer], with_keys: [id]}}, %s]}\n", name, autoCDC, after)
}

func TestAHistoryBehindRepartitionTopicsIsDatedByItsMessages(t *testing.T) {
	t.Parallel()
	testenv.SkipIfShort(t)
	flows := historyOfJoin("joined", "{select: [id, city]}", "keys: [id]") +
		historyOfJoin("cities", "{aggregate: {group_by: [city], select: [sum(v) AS total]}}", "")
	f := newFleetOfFlows(t, testenv.Kafka(t), 4, "format: debezium-json", "", localLake, flows)
	m := newTimedMarket(f, 7)
	same := func() {
		t.Helper()
		f.awaitSame(t, "history", "joined")
		f.awaitPrinted(t, "history", "cities")
	}

	m.send(t, 100)
	f.Run(t, "run", "--once")
	same()

	m.send(t, 100)
	killed := f.join(t)
	f.join(t)
	same()
	killed.Kill()
	m.send(t, 100) // The other daemon reads its part of these long before it has the rest.
	same()
}

func TestALateMessageInFrontOfARepartitionTopicMakesAGap(t *testing.T) {
	t.Parallel()
	testenv.SkipIfShort(t)
	f := newFleetOfFlows(t, testenv.Kafka(t), 3, "format: debezium-json", "", localLake, historyOfJoin("f", "", ""))
	m := newTimedMarket(f, 8)
	m.send(t, 100)
	f.runBoth(t)
	// The order has no partner now, and may have had one at its time.
	f.Produce(t, m.message("orders", 99, "c", 5, `,"customer":99,"v":0`))
	f.runBoth(t)
	f.wantSame(t, "history", "f")
	for _, p := range []*testenv.Pipeline{f.single, f.Pipeline} {
		p.Fails(t, 0, []string{"messages came after later ones"}, "query", "f", "--as-of", "2023-11-14T22:14:00Z")
	}
}

func TestAJoinsHistoryIsRetainedAndForgottenAsASingleDaemonsIs(t *testing.T) {
	t.Parallel()
	testenv.SkipIfShort(t)
	f := newFleetOfFlows(t, testenv.Kafka(t), 3, "format: debezium-json", "", localLake, historyOfJoin("f", "", ""))
	m := newTimedMarket(f, 9)
	m.send(t, 60)
	f.runBoth(t)
	forgotten := printed(t, f.single, "id", "query", "f")[0]
	for _, p := range []*testenv.Pipeline{f.Pipeline, f.single} {
		p.Run(t, "forget", "f", "--key", "id="+forgotten, "--yes")
	}
	m.send(t, 60)
	f.runBoth(t)
	all := f.wantSame(t, "history", "f")

	f.edit(t, "trigger:", "retain: 30d, trigger:")
	f.runBoth(t)
	if kept := f.wantSame(t, "history", "f"); len(kept) >= len(all) {
		t.Errorf("retain has kept %d of %d versions", len(kept), len(all))
	}
}
