package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/varve-cdc/varve/internal/testenv"
	"github.com/varve-cdc/varve/internal/wait"
	"github.com/varve-cdc/varve/record"
)

const (
	largeRows = 1500

	// slowCopy has the large table copied in parts, for some seconds.
	slowCopy = "copy_rate: 192KiB"

	largeHistory = `  history: {from: "db.NS.*", trigger: 50ms, auto_cdc: {}, into: lake}` + "\n"
	largeShapes  = `  history: {from: "db.NS.*", trigger: 50ms, auto_cdc: {}, into: [lake, file]}
  totals:
    from: db.NS.large
    trigger: 50ms
    steps: [aggregate: {group_by: [shop], select: [count(*) AS n, sum(v) AS v, sum(length(note)) AS size]}]
    auto_cdc: {}
    into: lake.main.totals
`
)

// TestCopyInParts holds the copy of a large table to the same promises in every database.
func TestCopyInParts(t *testing.T) {
	t.Parallel()
	each := func(t *testing.T, newDatabase func(*testing.T) sourceDatabase) {
		for name, test := range map[string]func(*testing.T, sourceDatabase){
			"AFirstCopyResumesBesideTheLog": func(t *testing.T, db sourceDatabase) { checkFirstParts(t, db, largeHistory) },
			"AndFeedsEveryShape":            func(t *testing.T, db sourceDatabase) { checkFirstParts(t, db, largeShapes) },
			"ALaterCopyStoresDifferences":   func(t *testing.T, db sourceDatabase) { checkLaterParts(t, db, largeHistory) },
			"AndPutsEveryShapeRight":        func(t *testing.T, db sourceDatabase) { checkLaterParts(t, db, largeShapes) },
			"AResyncResumesAndHasNoGap":     checkResyncInParts,
			"MessagesGetAPlainCopy":         checkPartsAsMessages,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t, newDatabase(t))
			})
		}
	}
	t.Run("postgresql", func(t *testing.T) {
		t.Parallel()
		server := testenv.Postgres(t, testenv.WithSetting("max_replication_slots", "40"))
		each(t, func(t *testing.T) sourceDatabase { return postgresSource(t, server) })
	})
	for _, flavour := range []testenv.MySQLFlavour{testenv.MySQL8, testenv.MariaDB} {
		t.Run(string(flavour), func(t *testing.T) {
			t.Parallel()
			server := testenv.MySQL(t, flavour)
			each(t, func(t *testing.T) sourceDatabase { return mysqlSource(server.NewDatabase(t)) })
		})
	}
}

// newLargeFlow makes a small table, and a large one that has a key of two columns and some values out of line.
func newLargeFlow(t *testing.T, db sourceDatabase, source, flows string) *sourceFlow {
	statements := []string{
		"CREATE TABLE small (id int PRIMARY KEY)",
		"CREATE TABLE large (shop varchar(9), id int, v int, note text, PRIMARY KEY (shop, id))",
	}
	if db.kind == "postgres" {
		statements = append(statements, "ALTER TABLE large ALTER note SET STORAGE EXTERNAL")
	}
	statements = append(statements, insertRows("large", largeRows, func(i int) string {
		return fmt.Sprintf("'%s', %d, 0, repeat('x', %d)", []string{"a", "B", "é"}[i%3], i, []int{toastLength, 9, 9, 9, 9}[i%5])
	}))
	if db.kind == "mysql" {
		db.exec(t, strings.Join(statements, ";"))
		db.query(t, "ANALYZE TABLE large")
		statements = nil
	}
	f := newViewFlow(t, db, flows, statements...)
	f.Write(t, "varve.yaml", viewFile(db, source, flows))
	return f
}

// churn changes rows of the large table until stop is called.
func (f *sourceFlow) churn(t *testing.T, statements ...string) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	execute := f.connect(t)
	random := rand.New(rand.NewPCG(1, 2))
	var running sync.WaitGroup
	running.Go(func() {
		for serial := 1; ctx.Err() == nil; serial++ {
			statement := strings.NewReplacer(
				"ANY", fmt.Sprint(1+random.IntN(largeRows)), "NEW", fmt.Sprint(serial*(2*random.IntN(2)-1)*10_000),
			).Replace(pick(random, statements...))
			if err := execute(statement); err != nil {
				t.Errorf("%s: %v", statement, err)
				return
			}
			wait.For(ctx, 20*time.Millisecond)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// awaitPart waits until the daemon has committed some more rows of the large table than it had, and returns how many.
func (f *sourceFlow) awaitPart(t *testing.T, daemon *testenv.Process, where string, had int) (rows int) {
	t.Helper()
	daemon.Await(t, "a part of the copy", func() bool {
		rows = strings.Count(f.Try(t, "query", "lake."+f.namespace+".large", "--where", where, "--format", "json").Stdout, "\n")
		return rows > had+largeRows/10
	})
	return rows
}

var rowsSoFar = regexp.MustCompile(`rows_so_far=(\d+)`)

func wantResumed(t *testing.T, log string) {
	t.Helper()
	match := rowsSoFar.FindStringSubmatch(log)
	if match == nil {
		t.Fatalf("the copy did not go on:\n%s", log)
	}
	if rows, _ := strconv.Atoi(match[1]); rows == 0 {
		t.Fatalf("the copy began again:\n%s", log)
	}
}

// wantWhole has verify compare every table and view, none of which may still have a gap.
func (f *sourceFlow) wantWhole(t *testing.T) {
	t.Helper()
	if verified := f.Run(t, "verify").Stdout; strings.Contains(verified, "not compared") {
		t.Fatalf("verify says:\n%s", verified)
	}
	if gaps := f.laterGaps(t); slices.ContainsFunc(gaps, func(gap string) bool { return strings.HasSuffix(gap, "(open)") }) {
		t.Fatalf("the gaps are %q", gaps)
	}
}

func checkFirstParts(t *testing.T, db sourceDatabase, flows string) {
	f := newLargeFlow(t, db, slowCopy, flows)
	stop := f.churn(t, "UPDATE large SET v = v + 1 WHERE id = ANY", "UPDATE large SET v = v + 1 WHERE id = ANY",
		"UPDATE large SET id = NEW WHERE id = ANY", "DELETE FROM large WHERE id = ANY",
		"INSERT INTO large (shop, id, v, note) VALUES ('a', NEW, 0, 'new')")
	daemon := f.Start(t, "run")
	const untouched = "v = 0 AND id BETWEEN 1 AND 9999"
	rows := f.awaitPart(t, daemon, untouched, 0)
	daemon.Kill()
	pgContains(t, f.Run(t, "verify").Stdout, "it is being copied")

	daemon = f.Start(t, "run")
	f.commit(t, "ALTER TABLE large ADD plan int", "INSERT INTO small VALUES (1)")
	f.awaitRow(t, daemon, "lake."+f.namespace+".small", "id = 1")
	f.awaitPart(t, daemon, untouched, rows)
	daemon.Kill()
	wantResumed(t, daemon.Log())

	f.Write(t, "varve.yaml", viewFile(db, "", flows))
	f.capture(t)
	stop()
	f.capture(t)
	f.wantWhole(t)
	if gaps := f.laterGaps(t); !slices.Contains(gaps, "large: "+record.PartsReason) {
		t.Fatalf("the gaps are %q", gaps)
	}
}

// checkLaterParts has rows change and go while the flow does not follow the table.
func checkLaterParts(t *testing.T, db sourceDatabase, flows string) {
	f := newLargeFlow(t, db, "", flows)
	f.capture(t)
	f.Write(t, "varve.yaml", viewFile(db, "", strings.ReplaceAll(largeHistory, "NS.*", "NS.small")))
	f.capture(t, "DELETE FROM large WHERE id % 7 = 0", "UPDATE large SET v = 1 WHERE id % 2 = 0", "INSERT INTO small VALUES (1)")

	f.Write(t, "varve.yaml", viewFile(db, slowCopy, flows))
	daemon := f.Start(t, "run")
	rows := f.awaitPart(t, daemon, "v = 1", 0)
	daemon.Kill()
	daemon = f.Start(t, "run")
	f.awaitPart(t, daemon, "v = 1", rows)
	daemon.Kill()
	wantResumed(t, daemon.Log())

	t.Log("without the marks of the keys that it has seen, the copy begins again")
	guaranteeCheck(t, os.RemoveAll(filepath.Join(f.Dir, ".varve", "flows", "history")))
	f.Write(t, "varve.yaml", viewFile(db, "copy_rate: 500KiB", flows))
	f.capture(t)
	f.wantWhole(t)
	const changed = largeRows/2 - largeRows/14
	if versions := len(f.Rows(t, "history", "lake."+f.namespace+".large")); versions != largeRows+changed {
		t.Fatalf("the table has %d versions, want %d", versions, largeRows+changed)
	}
}

func checkResyncInParts(t *testing.T, db sourceDatabase) {
	f := newLargeFlow(t, db, "", "")
	f.configure(t, flowSettings{target: sqliteTarget})
	f.capture(t)
	table := f.inSQLite(t, "SELECT name FROM sqlite_schema WHERE type = 'table' AND name GLOB '*large'")
	f.inSQLite(t, "UPDATE "+table+" SET v = -1")
	f.inSQLite(t, "UPDATE "+table+" SET id = -id WHERE id = 1")
	guaranteeCheck(t, os.RemoveAll(filepath.Join(f.Dir, ".varve")))

	f.configure(t, flowSettings{target: sqliteTarget, source: slowCopy})
	stop := f.churn(t, "UPDATE large SET v = v + 1 WHERE id = ANY AND id % 5 > 0")
	resync := f.Start(t, "resync", "large")
	f.awaitPart(t, resync, "v = 0", 0)
	resync.Kill()
	stop()
	f.configure(t, flowSettings{target: sqliteTarget})
	wantResumed(t, f.capture(t).Stderr)
	f.Run(t, "verify")
	f.wantGaps(t, "")
	if undone := f.inSQLite(t, fmt.Sprintf(`SELECT count(*) FROM %s a JOIN %[1]s b
		ON a.id = b.id AND a.__END_AT = b.__START_AT WHERE b.v <= a.v`, table)); undone != "0" {
		t.Fatalf("%s versions go back to an earlier value", undone)
	}
}

func checkPartsAsMessages(t *testing.T, db sourceDatabase) {
	f := newLargeFlow(t, db, "copy_rate: 500KiB", `  printed: {from: db.NS.large, into: out}`)
	first := f.capture(t)
	if !strings.Contains(first.Stderr, "copying in parts") || strings.Count(first.Stdout, "copy") != largeRows {
		t.Fatalf("%d rows were printed as copied, and the log is:\n%s", strings.Count(first.Stdout, "copy"), first.Stderr)
	}
}

func TestPostgresCopyInParts(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t)
	t.Run("a table that is rewritten meanwhile is read again", func(t *testing.T) {
		f := newLargeFlow(t, postgresSource(t, server), slowCopy, largeHistory)
		daemon := f.Start(t, "run")
		f.awaitPart(t, daemon, "true", 0)
		f.commit(t, "CREATE INDEX backward ON large (id DESC)", "CLUSTER large USING backward")
		f.awaitPart(t, daemon, "id > 1000", 0)
		daemon.Stop(t)
		f.Write(t, "varve.yaml", viewFile(f.sourceDatabase, "", largeHistory))
		f.capture(t)
		f.wantWhole(t)
	})
	t.Run("an open transaction holds up only the new table", func(t *testing.T) {
		f := newSourceFlow(t, postgresSource(t, server), conformanceTable)
		f.capture(t)
		idle := f.connect(t)
		guaranteeCheck(t, idle("BEGIN; INSERT INTO t VALUES (1, 'late')"))
		f.commit(t, "CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)")
		daemon := f.Start(t, "run")
		awaitLog(t, daemon, "the oldest is that of the server process")
		f.commit(t, "INSERT INTO t VALUES (2, 'meanwhile')")
		f.awaitRow(t, daemon, "t", "id = 2")
		guaranteeCheck(t, idle("COMMIT"))
		f.awaitRow(t, daemon, "u", "id = 1")
		daemon.Stop(t)
		f.wantWhole(t)
	})
}
