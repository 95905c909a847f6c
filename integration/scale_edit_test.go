package integration

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

// refusesEdit wants an edit to be refused with a text, in a message that has no name of a stream's part.
func (f *fleet) refusesEdit(t *testing.T, was, is, text string) {
	t.Helper()
	f.Write(t, "edited.yaml", strings.Replace(f.file, was, is, 1))
	refusal := f.Fails(t, 2, []string{text}, "run", "--once", "-c", "edited.yaml")
	if strings.Contains(refusal.Stderr, "f+") {
		t.Errorf("the refusal names a stream that the pipeline file does not have:\n%s", refusal.Stderr)
	}
}

func TestAMaskCannotChangeOnAColumnThatIsKeptBehindARepartitionTopic(t *testing.T) {
	t.Parallel()
	const (
		counted = `steps: [{aggregate: {group_by: [who], select: [count(*) AS n]}}]`
		masks   = `mask: {who: "left(who, 1)"}`
		row     = `{"id":1,"who":"ab"}`
	)
	for _, c := range []struct{ name, source, flow, message, was, is, text string }{
		{"events", "columns: {id: bigint, who: string}", counted, row, "steps:", masks + ", steps:", "other masks"},
		{"a step", "columns: {id: bigint, who: string}", counted, row, "steps: [", "steps: [{" + masks + "}, ", "other masks"},
		{
			"envelopes", "format: debezium-json", counted, debezium("t", 1, "c", 1, `,"who":"ab"`),
			"steps:", masks + ", steps:", "other masks",
		},
		{
			"a table's key", "columns: {id: bigint, who: string}", "steps: [where: id > 0], auto_cdc: {keys: [who], sequence_by: [id]}",
			row, "steps: [", "steps: [{mask: {who: hmac}}, ", "another mask on its key",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, 2, c.source, "", localLake, c.flow)
			f.Send(t, f.topic, 0, c.message)
			f.Run(t, "run", "--once")
			f.Send(t, f.topic, 0, c.message)
			f.refusesEdit(t, c.was, c.is, c.text)
		})
	}
}

func TestAMaskStepBehindARepartitionTopicHidesItsColumnInBadRecords(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 2, "columns: {email: string, n: string}", "", localLake, `on_bad_record: quarantine,
      steps: [{select: [email AS who, CAST(n AS bigint) AS n]}, {dedupe: {keys: [n]}}, {mask: {who: null}}]`)
	f.Send(t, f.topic, 0, `{"email":"zora@example.org","n":"x"}`, `{"email":"yann@example.org","n":"1"}`)
	f.runBoth(t)
	f.wantSame(t, "query", "f_quarantine", "--columns", "place,reason,record")
}

func TestAnEditCannotDivideRowsAnew(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 2, "format: debezium-json", "", localLake,
		"steps: [{aggregate: {group_by: [city], select: [count(*) AS n]}}]")
	f.Send(t, f.topic, 0, debezium("t", 1, "c", 1, `,"city":"a","v":1`))
	f.Run(t, "run", "--once")
	f.refusesEdit(t, "group_by: [city]", "group_by: [v]", "by (city), and would now")
	f.refusesEdit(t, "group: ", "group: other", "and would now divide them")
	f.refusesEdit(t, "steps: [", "steps: [{where: v > 0}, ", "the repartition topic")
}

func TestAJoinsErrorNamesTheTableThatItJoins(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 2, "columns: {id: bigint, at: timestamptz}", "", localLake,
		"watermark: {column: at}, steps: [{join: {with: views, keys: [id], within: 1m}}]")
	views := f.addSource(t, "views", 2, "columns: {id: string, at: timestamptz}")
	f.Send(t, views, 0, `{"id":"1","at":"2026-01-01T00:00:00Z"}`)
	f.runBoth(t)
	f.Send(t, f.topic, 0, `{"id":1,"at":"2026-01-01T00:00:00Z"}`)
	for _, p := range []*testenv.Pipeline{f.Pipeline, f.single} {
		p.Fails(t, 2, []string{"step 1 (join): the key id is bigint, and id of views is string"}, "run", "--once")
	}
}

func TestAJoinCanBeAddedBesideFlowsWhosePartitionsThenMove(t *testing.T) {
	t.Parallel()
	testenv.SkipIfShort(t)
	f := newFleetOfFlows(t, testenv.Kafka(t), 2, "format: debezium-json", "", localLake,
		fleetFlow("totals", "from: feed.shop.orders, steps: [{aggregate: {group_by: [customer], select: [sum(v) AS total]}}]"))
	m := &market{random: rand.New(rand.NewPCG(16, 9))}
	f.sendKeyed(t, m.round())
	f.runBoth(t)

	f.edit(t, "flows:\n", "flows:\n"+joinOfOrders("added", "inner", ""))
	f.sendKeyed(t, m.round())
	guaranteeCheck(t, os.RemoveAll(filepath.Join(f.Dir, ".varve")))
	f.runBoth(t)
	f.wantSame(t, "query", "totals")
	f.wantSame(t, "query", "added", "--columns", joinedColumns)
}
