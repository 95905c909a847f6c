package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	rebuiltSource = "type: file, path: ./in/*.jsonl, settle: 0s"
	rebuiltFlow   = "auto_cdc: {keys: [id], sequence_by: [seq], metadata_columns: [start_op, end_op]}"
)

func TestAFeedThatHasLostItsStateGoesOnFromItsTable(t *testing.T) {
	f := newFeed(t, rebuiltSource, rebuiltFlow)
	for i := range 70 { // The list of the files that were read outgrows the checkpoint.
		f.Write(t, fmt.Sprintf("in/%02d.jsonl", i), fixtureEvents([]string{"a", "b"}[i/60], 10+i))
	}
	f.capture(t)
	f.loseState(t)
	f.Write(t, "in/new.jsonl", fixtureEvents("c", 100))
	f.Fails(t, 1, []string{"`varve run --rebuild-state f`"}, "check")
	f.stops(t, "does not hold the events", "`varve run --rebuild-state f`")
	f.Fails(t, 0, []string{"going on from the table", "can no longer be placed", "reading all files again"},
		"run", "--once", "--rebuild-state", "f")

	f.Write(t, "in/placed.jsonl", fixtureEvents("x", 90))
	f.capture(t)
	f.Write(t, "in/unplaced.jsonl", fixtureEvents("y", 75))
	f.stops(t, "unplaced.jsonl, line 1", "id=1 at 75 can no longer be placed", "on_bad_record: quarantine")
	file, err := os.ReadFile(filepath.Join(f.Dir, "varve.yaml"))
	guaranteeCheck(t, err)
	f.Write(t, "varve.yaml", strings.Replace(string(file), "auto_cdc", "on_bad_record: quarantine, auto_cdc", 1))
	f.capture(t)
	f.wantRows(t, "v seq __START_AT __END_AT __START_OP __END_OP", []string{"history", "feed"},
		"a 69 10 70 insert update", "b 79 70 90 update update", "x 90 90 100 update update", "c 100 100 NULL update NULL")
	if bad := f.Rows(t, "query", "feed_quarantine"); len(bad) != 1 || !strings.Contains(bad[0].Text("place"), "unplaced") {
		t.Errorf("the quarantine holds %v", bad)
	}
}

func TestAFeedGoesOnFromARestoredWarehouseThatNoCheckpointMatches(t *testing.T) {
	f := newFeed(t, rebuiltSource, rebuiltFlow)
	f.Write(t, "varve.yaml", feedPipeline(rebuiltSource, rebuiltFlow)+"checkpoints: ./checkpoints\n")
	send := func(v string, seq int) {
		f.Write(t, "in/"+v+".jsonl", fixtureEvents(v, seq))
		f.capture(t)
	}
	send("a", 10)
	f.loseState(t)
	if log := f.Run(t, "run", "--once", "--rebuild-state", "f").Stderr; strings.Contains(log, "going on from the table") {
		t.Errorf("a checkpoint that matches was passed over:\n%s", log)
	}
	warehouse, backup := filepath.Join(f.Dir, "warehouse"), filepath.Join(f.Dir, "backup")
	guaranteeCheck(t, os.CopyFS(backup, os.DirFS(warehouse)))
	send("b", 20)
	send("c", 30)
	guaranteeCheck(t, os.RemoveAll(warehouse))
	guaranteeCheck(t, os.Rename(backup, warehouse))
	f.stops(t, "no checkpoint matches", "--rebuild-state f")
	f.Run(t, "run", "--once", "--rebuild-state", "f")
	f.wantRows(t, "v __START_AT __END_AT", []string{"history", "feed"}, "a 10 20", "b 20 30", "c 30 NULL")
}

func TestAKeyStaysForgottenWhenAFeedGoesOnFromItsTable(t *testing.T) {
	f := newFeed(t, rebuiltSource, rebuiltFlow)
	f.Write(t, "in/1.jsonl", fixtureEvents("a", 10)+`{"id": 2, "v": "secret", "seq": 10}`+"\n")
	f.capture(t)
	f.Run(t, "forget", "feed", "--key", "id=2", "--yes")
	f.loseState(t)
	f.Write(t, "in/2.jsonl", fixtureEvents("b", 20)+`{"id": 2, "v": "secret", "seq": 20}`+"\n")
	f.Run(t, "run", "--once", "--rebuild-state", "f")
	f.wantRows(t, "id v __START_AT __END_AT", []string{"history", "feed"}, "1 a 10 20", "1 b 20 NULL")
}

func TestOnlyAPlainFeedCanGoOnFromItsTable(t *testing.T) {
	f := newFeed(t, rebuiltSource, "steps: [dedupe: {keys: [id, seq]}], "+rebuiltFlow)
	f.Fails(t, 2, []string{"has steps", "--full-refresh f"}, "run", "--once", "--rebuild-state", "f")
	f.Fails(t, 2, []string{"cannot both"}, "run", "--once", "--rebuild-state", "f", "--full-refresh", "f")
	f.Fails(t, 2, []string{"absent"}, "run", "--once", "--rebuild-state", "absent")
}
