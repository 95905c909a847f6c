package integration

import (
	"path/filepath"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

func TestAnInferredColumnWidensAndKeepsItsPast(t *testing.T) {
	t.Parallel()
	f := &sourceFlow{Pipeline: testenv.NewPipeline(t, `
sources: {feed: {type: file, path: ./in/*.jsonl, settle: 0s}}
targets: {lake: {type: iceberg, warehouse: ./warehouse}, sql: {type: sqlite, path: ./history.db}}
flows: {f: {from: feed, into: [lake, sql], auto_cdc: {keys: [id], sequence_by: [seq], except_column_list: [seq]}}}
`)}
	f.Write(t, "in/1.jsonl", `{"id": 1, "seq": 10, "price": 20, "due": "2026-03-04"}
{"id": 1, "seq": 30, "price": 20, "due": "2026-03-04"}
{"id": 2, "seq": 10, "price": 9007199254740993, "due": null}
`)
	f.capture(t)
	f.Write(t, "in/2.jsonl", `{"id": 3, "seq": 10, "price": 19.9, "due": "2026-03-05T10:30:00Z"}
{"id": 1, "seq": 40, "price": 20, "due": "2026-03-04"}
`)
	f.capture(t)
	f.Write(t, "in/3.jsonl", `{"id": 1, "seq": 20, "price": 19.99, "due": "2026-03-04"}`+"\n")
	f.capture(t)
	for _, table := range []string{"lake.main.feed", "sql.main.feed"} {
		f.wantRows(t, "id price due price__1 __START_AT __END_AT", []string{"history", table},
			"1 20.00 2026-03-04T00:00:00Z MISSING 10 20", "1 19.99 2026-03-04T00:00:00Z MISSING 20 30",
			"1 20.00 2026-03-04T00:00:00Z MISSING 30 NULL", "2 9007199254740993.00 NULL MISSING 10 NULL",
			"3 19.90 2026-03-05T10:30:00Z MISSING 10 NULL")
	}
	got := inPyIceberg(t, f.Pipeline, filepath.Join(f.Dir, "warehouse"), "price", "main.feed")
	if want := "19.90 19.99 20.00 20.00 9007199254740993.00"; got != want {
		t.Errorf("PyIceberg read %s, want %s", got, want)
	}
}

func TestAColumnWidensInTheMiddleOfAnExport(t *testing.T) {
	f := newFeed(t, "type: file, path: ./in/*.csv, snapshots: true, settle: 0s", "auto_cdc: {keys: [id]}")
	f.Write(t, "in/2026-01-01.csv", "id,price\n1,20\n2,30\n3,40\n")
	f.capture(t)
	f.Write(t, "in/2026-01-02.csv", "id,price\n1,20\n2,29.99\n3,40\n")
	f.capture(t)
	f.Write(t, "in/2026-01-03.csv", "id,price\n1,20\n2,29.99\n3,41\n")
	f.capture(t)
	f.wantRows(t, "id price __START_AT", []string{"history", "feed"}, "1 20.00 2026-01-01", "2 30.00 2026-01-01",
		"2 29.99 2026-01-02", "3 40.00 2026-01-01", "3 41.00 2026-01-03")
}

func TestAColumnThatIsMaskedOrHasStepsDoesNotWiden(t *testing.T) {
	t.Parallel()
	for _, flow := range []string{
		"auto_cdc: {keys: [id], sequence_by: [seq], mask: {price: hmac}}",
		"steps: [dedupe: {keys: [price]}], auto_cdc: {keys: [id], sequence_by: [seq]}",
	} {
		f := &sourceFlow{Pipeline: testenv.NewPipeline(t, feedPipeline(rebuiltSource, flow))}
		f.Write(t, "in/1.jsonl", `{"id": 1, "seq": 1, "price": 20}`+"\n")
		f.capture(t)
		f.Write(t, "in/2.jsonl", `{"id": 2, "seq": 1, "price": 19.99}`+"\n")
		f.stops(t, "2.jsonl, line 1", `column "price"`)
	}
}
