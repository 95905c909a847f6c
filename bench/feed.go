package main

import (
	"bufio"
	"crypto/md5"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"strconv"
	"time"
)

// event gives a row of accounts its values at a sequence number. No two events of
// a key have the same values, so each makes a version.
type event struct{ id, seq int }

const (
	feedHeader = "id,name,email,city,tier,balance,active,updated_at,seq\n"
	feedEpoch  = 1_700_000_000 // updated_at at sequence 0, in Unix seconds

	// eventSQL is row in Trino's SQL.
	eventSQL = `id, 'name ' || cast(id AS varchar) AS name,
		lower(to_hex(md5(to_utf8(cast(id AS varchar))))) || '@example.com' AS email,
		'city ' || cast(id % 1000 AS varchar) AS city, cast(id % 5 AS integer) AS tier,
		cast((id % 100000 + 100 * seq) * DECIMAL '0.01' AS decimal(12,2)) AS balance, id % 2 = 0 AS active,
		cast(from_unixtime(1700000000 + seq, 'UTC') AS timestamp(6) with time zone) AS updated_at`
)

func (e event) balance() string {
	return fmt.Sprintf("%d.%02d", e.id%100_000/100+e.seq, e.id%100)
}

// row is the event as a line of CSV, without its sequence.
func (e event) row() string {
	return fmt.Sprintf("%d,name %[1]d,%x@example.com,city %d,%d,%s,%t,%s", e.id, md5.Sum([]byte(strconv.Itoa(e.id))),
		e.id%1000, e.id%5, e.balance(), e.id%2 == 0, time.Unix(int64(feedEpoch+e.seq), 0).UTC().Format(time.RFC3339))
}

// events returns nth(0) to nth(count-1).
func events(count int, nth func(int) event) iter.Seq[event] {
	return func(yield func(event) bool) {
		for i := 0; i < count && yield(nth(i)); i++ {
		}
	}
}

// feed is a pipeline that keeps the history of the files in a folder, as main.accounts.
type feed struct {
	pipeline
	files int
}

func newFeed(s *session) *feed {
	return &feed{pipeline: newPipeline(s, "feed",
		`{type: file, path: "./in/*.csv", format: csv, columns: {id: bigint, name: string, email: string, city: string, `+
			`tier: int, balance: "decimal(12,2)", active: boolean, updated_at: timestamptz, seq: bigint}}`,
		`{from: in, into: lake.main.accounts, auto_cdc: {keys: [id], sequence_by: [seq], except_column_list: [seq]}}`)}
}

// take writes events as the feed's next file, and measures the run that takes it in.
func (f *feed) take(label string, all iter.Seq[event]) usage {
	f.files++
	path := filepath.Join(f.Dir, "in", fmt.Sprintf("%06d.csv", f.files))
	f.s.must(os.MkdirAll(filepath.Dir(path), 0o755))
	file, err := os.Create(path)
	f.s.must(err)
	out := bufio.NewWriterSize(file, 1<<20)
	fmt.Fprint(out, feedHeader)
	for e := range all {
		if f.s.ctx.Err() != nil {
			break
		}
		fmt.Fprintf(out, "%s,%d\n", e.row(), e.seq)
	}
	earlier := time.Now().Add(-time.Hour) // or Varve would wait to see whether the file still grows
	f.s.must(errors.Join(out.Flush(), file.Close(), os.Chtimes(path, earlier, earlier)))
	return f.runOnce(label)
}

// metadataLocation is where another engine finds the table.
func (f *feed) metadataLocation() (location string) {
	for _, listed := range f.Rows(f.s, "tables") {
		if listed.Text("name") == "main.accounts" {
			location = listed.Text("metadata_location")
		}
	}
	return location
}

// batches is how often a run is repeated where it is short, and so varies more.
func (o options) batches() int { return max(9, 3*o.rounds) }
