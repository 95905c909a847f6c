package integration

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/big"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/varve-cdc/varve/internal/testenv"
	"github.com/varve-cdc/varve/internal/wait"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/iceberg"
)

var migrationsTimed = flag.Bool("migrations-timed", false,
	"fail if the migrations make another table more than three triggers stale; the machine must be otherwise idle")

const migrationsTrigger = 500 * time.Millisecond

// migratedTables are those that the migrations name, each with the name that it had before, if any.
var migratedTables = map[string]string{
	"users": "", "accounts": "users", "profiles": "", "biographies": "profiles",
	"orders": "", "events": "", "roles_users": "",
}

// pastAnswer is what a query for an instant gave, soon after that instant.
type pastAnswer struct {
	Table, At string

	migration string
	columns   map[string][]string
}

// TestAnApplicationsMigrations runs forty migrations, as frameworks and tools write them, under load.
func TestAnApplicationsMigrations(t *testing.T) {
	t.Parallel()
	// They mostly wait, so they share one place among the parallel tests.
	var running sync.WaitGroup
	running.Go(func() {
		t.Run("postgresql", func(t *testing.T) { checkMigrations(t, postgresSource(t, testenv.Postgres(t))) })
	})
	running.Go(func() {
		t.Run("mysql", func(t *testing.T) {
			checkMigrations(t, mysqlSource(testenv.MySQL(t, testenv.MySQL8).NewDatabase(t)))
		})
	})
	running.Wait()
}

func checkMigrations(t *testing.T, db sourceDatabase) {
	script, err := os.ReadFile("testdata/migrations/" + db.kind + ".sql")
	guaranteeCheck(t, err)
	f := newSourceFlow(t, db, "CREATE TABLE beat (id int PRIMARY KEY, millis bigint)", "INSERT INTO beat VALUES (1, 0)")
	f.configure(t, flowSettings{trigger: migrationsTrigger.String()})
	execute := f.connect(t)
	var daemon *testenv.Process
	var stopLoad func() time.Duration
	var answers []pastAnswer
	for migration := range strings.SplitSeq(strings.TrimSpace(string(script)), "\n\n") {
		title, _, _ := strings.Cut(migration, "\n")
		for statement := range strings.Lines(migration) {
			if strings.HasPrefix(statement, "--") {
				continue
			}
			if err := execute(statement); err != nil {
				t.Fatalf("%s: %s: %v", title, statement, err)
			}
		}
		if daemon == nil {
			f.capture(t)
			daemon = f.Start(t, "run")
			awaitLog(t, daemon, "following the log")
			stopLoad = f.startLoad(t)
		}
		f.awaitVerified(t, daemon, title)
		answers = append(answers, f.answersAfter(t, title, migration)...)
	}
	stalest := stopLoad()
	daemon.Stop(t)

	t.Logf("%d answers; the table that no migration touches was at most %s stale", len(answers), stalest)
	if *migrationsTimed && stalest > 3*migrationsTrigger {
		t.Errorf("that is more than three triggers of %s", migrationsTrigger)
	}
	if gaps := f.laterGaps(t); slices.ContainsFunc(gaps, func(gap string) bool { return strings.HasPrefix(gap, "beat:") }) {
		t.Errorf("the gaps are %q", gaps)
	}
	f.wantAnswers(t, withLaterNames(answers))
}

// startLoad writes to all tables until stop is called, which returns how far the history of beat has been behind.
func (f *sourceFlow) startLoad(t *testing.T) (stop func() time.Duration) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	repeat := func(step func()) {
		running.Go(func() {
			for ctx.Err() == nil {
				step()
				wait.For(ctx, 25*time.Millisecond)
			}
		})
	}
	beat, write := f.connect(t), f.connect(t)
	repeat(func() {
		if err := beat(fmt.Sprint("UPDATE beat SET millis = ", time.Now().UnixMilli())); err != nil && ctx.Err() == nil {
			t.Error(err)
		}
	})
	random := rand.New(rand.NewPCG(1, 2))
	tables := slices.Sorted(maps.Keys(migratedTables))
	newest := 100
	repeat(func() {
		newest++
		table := pick(random, tables...)
		// As in an application, a statement fails while its table is missing or is not as it expects.
		_ = write(pick(random,
			fmt.Sprintf("UPDATE %s SET hits = %d WHERE tag = %d", table, newest, 1+random.IntN(90)),
			fmt.Sprintf("INSERT INTO %s (tag) VALUES (%d)", table, newest),
			fmt.Sprintf("DELETE FROM %s WHERE tag BETWEEN 100 AND %d", table, newest-100)))
	})
	var stalest time.Duration
	repeat(func() {
		if millis := f.lastBeat(ctx); millis > 0 {
			stalest = max(stalest, time.Since(time.UnixMilli(millis)))
		}
		wait.For(ctx, 100*time.Millisecond)
	})
	stop = func() time.Duration {
		cancel()
		running.Wait()
		return stalest
	}
	t.Cleanup(func() { stop() })
	return stop
}

// lastBeat returns the time in the current row of beat's history, or zero if that cannot be read just now.
func (f *sourceFlow) lastBeat(ctx context.Context) (millis int64) {
	target, err := iceberg.New(iceberg.Options{Warehouse: filepath.Join(f.Dir, "warehouse")})
	if err != nil {
		return 0
	}
	defer target.Close()
	if beat, err := target.Open(ctx, record.Name{Namespace: f.namespace, Table: "beat"}); err == nil {
		_ = beat.Scan(ctx, merge.Filter{Current: true}, func(_ merge.RowID, v merge.Version) error {
			millis = v.Row.At(1).Int()
			return nil
		})
	}
	return millis
}

// awaitVerified waits until the daemon has passed the present, has ended its gaps, and has the source's rows.
func (f *sourceFlow) awaitVerified(t *testing.T, daemon *testenv.Process, migration string) {
	t.Helper()
	now := time.Now().UnixMilli()
	var verified testenv.Result
	defer func() {
		if t.Failed() {
			t.Logf("verify last said:\n%s%s", verified.Stdout, verified.Stderr)
		}
	}()
	daemon.Await(t, "the tables to be right after "+migration, func() bool {
		isOpen := func(gap string) bool { return strings.HasSuffix(gap, "(open)") }
		if f.lastBeat(t.Context()) <= now || slices.ContainsFunc(f.laterGaps(t), isOpen) {
			wait.For(t.Context(), 100*time.Millisecond)
			return false
		}
		if verified.Status != 0 { // PostgreSQL's catalog is looked at only every few seconds.
			wait.For(t.Context(), time.Second)
		}
		verified = f.Try(t, "verify")
		return verified.Status == 0 && !strings.Contains(verified.Stdout, "not compared")
	})
}

// answersAfter asks for the latest complete instant of each table that a migration names.
func (f *sourceFlow) answersAfter(t *testing.T, title, migration string) (answers []pastAnswer) {
	t.Helper()
	for _, row := range f.Rows(t, "tables") {
		_, table, _ := strings.Cut(row.Text("name"), ".")
		if _, isMigrated := migratedTables[table]; isMigrated && strings.Contains(migration, table) {
			at := pgInstant(row.Time(t, "complete_through"))
			columns := byColumn(f.Rows(t, "query", table, "--as-of", at))
			answers = append(answers, pastAnswer{Table: table, At: at, migration: title, columns: columns})
		}
	}
	return answers
}

// withLaterNames adds, for each answer with rows from a table that was then renamed, the same under its new name.
func withLaterNames(answers []pastAnswer) []pastAnswer {
	all := slices.Clone(answers)
	for _, answer := range answers {
		for name, former := range migratedTables {
			if former == answer.Table && len(answer.columns) > 0 {
				answer.Table = name
				all = append(all, answer)
			}
		}
	}
	return all
}

// byColumn returns each column's values in the order of the tags. Numbers and times are spelled in one way, whatever
// their types.
func byColumn(rows []testenv.Row) map[string][]string {
	slices.SortFunc(rows, func(a, b testenv.Row) int { return strings.Compare(a.Text("tag"), b.Text("tag")) })
	columns := map[string][]string{}
	for _, row := range rows {
		for name := range row {
			if name != merge.StartColumn && name != merge.EndColumn {
				columns[name] = append(columns[name], plainValue(row.Text(name)))
			}
		}
	}
	return columns
}

func plainValue(text string) string {
	if number, ok := new(big.Rat).SetString(text); ok {
		return number.String()
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateOnly} {
		if at, err := time.Parse(layout, text); err == nil {
			return pgInstant(at)
		}
	}
	return text
}

const answersInPyIceberg = `
import json, sys
from pyiceberg.catalog.sql import SqlCatalog

def spell(value):
    return value.isoformat() if hasattr(value, "isoformat") else str(value)

catalog = SqlCatalog("varve", uri="sqlite:///warehouse/catalog.db")
answers = []
for asked in json.load(sys.stdin):
    at = asked["At"].replace("Z", "+00:00")
    table = catalog.load_table((sys.argv[1], asked["Table"]))
    answers.append(table.scan(f"__START_AT <= '{at}' and (__END_AT is null or __END_AT > '{at}')").to_arrow().to_pylist())
json.dump(answers, sys.stdout, default=spell)
`

// wantAnswers asks again, of Varve and of PyIceberg. A column may have another name by now.
func (f *sourceFlow) wantAnswers(t *testing.T, answers []pastAnswer) {
	asked, err := json.Marshal(answers)
	guaranteeCheck(t, err)
	python := exec.CommandContext(t.Context(), testenv.Python(t), "-c", answersInPyIceberg, f.namespace)
	var stderr strings.Builder
	python.Dir = f.Dir
	python.Stdin = strings.NewReader(string(asked))
	python.Stderr = &stderr
	output, err := python.Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, &stderr)
	}
	var inPyIceberg [][]testenv.Row
	guaranteeCheck(t, json.Unmarshal(output, &inPyIceberg))

	for i, answer := range answers {
		for reader, rows := range map[string][]testenv.Row{
			"Varve": f.Rows(t, "query", answer.Table, "--as-of", answer.At), "PyIceberg": inPyIceberg[i],
		} {
			got := byColumn(rows)
			if len(rows) != len(answer.columns["tag"]) {
				t.Fatalf("%s: %s had %d rows, and now has %d in %s",
					answer.migration, answer.Table, len(answer.columns["tag"]), len(rows), reader)
			}
			for name, want := range answer.columns {
				holders := slices.Collect(maps.Values(got))
				if reader == "Varve" && got[name] != nil {
					holders = [][]string{got[name]}
				}
				if !slices.ContainsFunc(holders, func(values []string) bool { return slices.Equal(values, want) }) {
					t.Errorf("%s: %s.%s was %q…, and is now %q… in %s",
						answer.migration, answer.Table, name, want[:min(3, len(want))], got[name][:min(3, len(got[name]))], reader)
				}
			}
		}
	}
}
