package integration

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

// market makes Debezium's messages for orders that keep changing their customers, some of whom do not exist.
type market struct {
	random *rand.Rand
	lsn    int
	more   string // These are further fields of one order.
}

func (m *market) message(table string, id int, fields string) string {
	m.lsn++
	if m.random.IntN(6) == 0 && m.lsn > 12 {
		return debezium(table, id, "d", m.lsn, "")
	}
	return debezium(table, id, "u", m.lsn, fields)
}

func (m *market) round() map[int][]string {
	messages := map[int][]string{}
	for range 3 {
		for id := range 12 {
			fields := fmt.Sprintf(`,"name":"n%d","city":"c%d"`, m.random.IntN(99), m.random.IntN(3))
			messages[0] = append(messages[0], m.message("customers", id, fields))
		}
		for id := range 40 {
			customer := fmt.Sprint(3 + m.random.IntN(12))
			if m.random.IntN(10) == 0 {
				customer = "null"
			}
			fields := fmt.Sprintf(`,"customer":%s,"v":%d`, customer, m.random.IntN(50))
			if id == 1 {
				m.lsn++
				messages[id] = append(messages[id], debezium("orders", id, "u", m.lsn, `,"customer":5,"v":1`+m.more))
			} else {
				messages[id] = append(messages[id], m.message("orders", id, fields))
			}
		}
	}
	return messages
}

// joinOfOrders returns a flow that has some steps after a join.
func joinOfOrders(name, kind, after string) string {
	return fleetFlow(name, "from: feed.shop.orders, "+
		"steps: [{join: {with: feed.shop.customers, keys: [customer], with_keys: [id], type: "+kind+"}}"+after+"]")
}

const joinedColumns = "id,customer,v,customers_id,name,city"

func TestAJoinOfRowsThatChangeTheirKeysEqualsASingleDaemons(t *testing.T) {
	t.Parallel()
	testenv.SkipIfShort(t)
	kinds := []string{"inner", "left", "right", "full"}
	var flows string
	for _, kind := range kinds {
		flows += joinOfOrders(kind, kind, "")
	}
	f := newFleetOfFlows(t, testenv.Kafka(t), 3, "format: debezium-json", "", localLake, flows)
	m := &market{random: rand.New(rand.NewPCG(16, 1))}
	columns := joinedColumns
	for round := range 2 {
		if round == 1 { // Only one partition of the source ever sees this column.
			m.more = `,"note":"x"`
			columns += ",note"
		}
		f.sendKeyed(t, m.round())
		f.runBoth(t)
		for _, kind := range kinds {
			f.wantSame(t, "query", kind, "--columns", columns)
		}
	}
}

func TestAJoinRepartitionsOnlyTheSidesThatNeedIt(t *testing.T) {
	t.Parallel()
	cases := []struct {
		name, keys string
		topics     int
	}{
		{"totalled", `from: feed.shop.orders, steps: [{aggregate: {group_by: [customer], select: [sum(v) AS total]}},
      {join: {with: feed.shop.customers, keys: [customer], with_keys: [id]}}]`, 2},
		{"cities", `from: feed.shop.orders, steps: [{join: {with: feed.shop.customers, keys: [customer + 1], with_keys: [id]}},
      {aggregate: {group_by: [city], select: [sum(v) AS total, min(v) AS least]}}]`, 3},
		{"itself", "from: feed.shop.orders, steps: [{join: {with: feed.shop.orders, keys: [id]}}]", 0},
		{"flows", "from: feed.shop.customers, steps: [{join: {with: cities, keys: [city]}}]", 3},
		{"nested", `from: feed.shop.orders, steps: [{aggregate: {group_by: [customer], select: [count(*) AS n]}},
      {aggregate: {group_by: [n], select: [count(*) AS customers]}}]`, 2},
	}
	var flows string
	for _, c := range cases {
		flows += fleetFlow(c.name, c.keys)
	}
	testenv.SkipIfShort(t)
	f := newFleetOfFlows(t, testenv.Kafka(t), 2, "format: debezium-json", "partitioned_by: [id]", localLake, flows)
	m := &market{random: rand.New(rand.NewPCG(16, 2))}
	for range 2 {
		f.sendKeyed(t, m.round())
		f.runBoth(t)
	}
	for _, c := range cases {
		f.wantSame(t, "query", c.name)
		if got := f.repartitionTopics(t, c.name); got != c.topics {
			t.Errorf("flow %s has %d repartition topics, want %d", c.name, got, c.topics)
		}
	}
}

func TestAnOuterJoinWaitsForTheColumnsOfItsOtherSide(t *testing.T) {
	t.Parallel()
	testenv.SkipIfShort(t)
	target := fmt.Sprintf("type: postgres, url: %q", testenv.Postgres(t).NewDatabase(t).URL)
	f := newFleetOfFlows(t, testenv.Kafka(t), 3, "format: debezium-json", "", target,
		joinOfOrders("f", "left", ", {select: [id, name]}"))
	orders := func(lsn, first int) map[int][]string {
		messages := map[int][]string{}
		for id := range 4 {
			messages[id] = []string{debezium("orders", id, "u", lsn, fmt.Sprintf(`,"customer":%d`, first+id))}
		}
		return messages
	}
	f.sendKeyed(t, orders(1, 0))
	f.Run(t, "run", "--once")
	f.sendKeyed(t, map[int][]string{2: {debezium("customers", 2, "c", 2, `,"name":"two"`)}})
	f.Run(t, "run", "--once")
	wantTable(t, f.Pipeline, "f", "id name", "0 NULL", "1 NULL", "2 two", "3 NULL")
	f.sendKeyed(t, orders(3, 1))
	f.Run(t, "run", "--once")
	wantTable(t, f.Pipeline, "f", "id name", "0 NULL", "1 two", "2 NULL", "3 NULL")
}

func TestAJoinOfTwoSourcesOfEventsEqualsASingleDaemons(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 3, "columns: {id: bigint, ad: string, at: timestamptz}", "", localLake,
		`on_bad_record: quarantine, watermark: {column: at, delay: 10s, idle_timeout: never},
      steps: [{join: {with: views, keys: [CAST(ad AS bigint)], with_keys: [shown], within: 20s, type: full}}]`)
	views := f.addSource(t, "views", 3, "columns: {id: bigint, shown: bigint, at: timestamptz}")
	random := rand.New(rand.NewPCG(16, 3))
	for round := range 2 {
		for partition := range int32(3) {
			var clicks, shown []string
			for second := 150 * round; second < 150*(round+1); second += 5 {
				event := fmt.Sprintf(`{"id":%d,"at":"2026-01-01T00:%02d:%02dZ",`, 3*second+int(partition), second/60, second%60)
				clicks = append(clicks, fmt.Sprintf(`%s"ad":"%d"}`, event, random.IntN(30)))
				shown = append(shown, fmt.Sprintf(`%s"shown":%d}`, event, random.IntN(30)))
			}
			noKey := strings.Replace(clicks[len(clicks)-1], `"ad":"`, `"ad":"no `, 1)
			f.Send(t, f.topic, partition, append(clicks, noKey)...)
			f.Send(t, views, partition, append(shown, "not JSON")...)
		}
		f.runBoth(t)
		f.wantSame(t, "query", "f")
	}
	f.wantSame(t, "query", "f_quarantine", "--columns", "place,reason")

	f.edit(t, views+"]", f.Topic(t, 2)+"]")
	f.Fails(t, 2, []string{"views has 2 partitions", "the same number"}, "run", "--once")
	f.edit(t, ", scale_out: {session_timeout: 6s}", "")
	f.Fails(t, 2, []string{"joined with views, which has none", "asof_join"}, "check")
}

func TestAJoinOfEventsWithRowsThatChangeKeepsEventsThatShareAKey(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 2, "format: debezium-json", "", localLake, "auto_cdc: {}")
	visits := f.addSource(t, "visits", 2, "columns: {id: bigint, customer: bigint}")
	f.edit(t, "flows:\n", "flows:\n"+fleetFlow("visited", `from: visits, keys: [id],
      steps: [{join: {with: feed.shop.customers, keys: [customer], with_keys: [id]}}, {aggregate: {group_by: [city], select: [count(*) AS n]}}]`))
	m := &market{random: rand.New(rand.NewPCG(16, 4))}
	for range 2 {
		f.sendKeyed(t, m.round())
		for n := range 24 {
			f.Send(t, visits, int32(n%2), fmt.Sprintf(`{"id":%d,"customer":%d}`, n%5, n/2))
		}
		f.runBoth(t)
		f.wantSame(t, "query", "visited")
	}
}
