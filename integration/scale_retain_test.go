package integration

import (
	"fmt"
	"testing"
	"time"

	"github.com/varve-cdc/varve/internal/testenv"
)

const agedColumns = "columns: {id: bigint, v: bigint, at: timestamptz}"

// agedEvents returns, for each of six keys, an event from each of some numbers of days ago.
func agedEvents(days ...int) map[int][]string {
	messages := map[int][]string{}
	midnight := time.Now().UTC().Truncate(24 * time.Hour)
	for id := range 6 {
		for _, ago := range days {
			at := midnight.AddDate(0, 0, -ago).Format(time.RFC3339)
			messages[id] = append(messages[id], fmt.Sprintf("%d\t"+`{"id":%[1]d,"v":%d,"at":%q}`, id, ago, at))
		}
	}
	return messages
}

func TestSharesRetainWhatASingleDaemonDoes(t *testing.T) {
	t.Parallel()
	const flow = "retain: 100d, auto_cdc: {keys: [id], sequence_by: [at]}"
	for name, target := range map[string]func(*testing.T) string{
		"iceberg":                 func(*testing.T) string { return localLake },
		"mixed by another engine": func(*testing.T) string { return localLake },
		"postgres": func(t *testing.T) string {
			return fmt.Sprintf("type: postgres, url: %q", testenv.Postgres(t).NewDatabase(t).URL)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, 3, agedColumns, "partitioned_by: [id]", target(t), flow)
			f.sendKeyed(t, agedEvents(90, 70, 50, 10))
			f.runBoth(t)
			if name == "mixed by another engine" {
				runPython(t, f.Pipeline, `from pyiceberg.catalog.sql import SqlCatalog
import glob
table = SqlCatalog("varve", uri="sqlite:///" + glob.glob("warehouse/*.db")[0]).load_table(("main", "feed"))
table.overwrite(table.scan().to_arrow())`)
			}

			// Another daemon drops the versions, in no batch, so the first one's state folder still passes for current.
			f.edit(t, "retain: 100d", "retain: 30d")
			f.Write(t, "other.yaml", f.file+"state: other\n")
			f.Run(t, "run", "--once", "-c", "other.yaml")
			f.single.Run(t, "run", "--once")
			if kept := f.wantSame(t, "history", "feed"); len(kept) != 12 {
				t.Errorf("%d versions are kept, want two of each key", len(kept))
			}

			f.edit(t, "retain: 30d", "retain: 100d")
			f.sendKeyed(t, agedEvents(80, 60, 20, 5))
			f.runBoth(t)
			f.wantSame(t, "history", "feed")
			f.Fails(t, 0, []string{"retain"}, "query", "feed", "--as-of", "60 days ago")
		})
	}
}
