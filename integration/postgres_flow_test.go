package integration

import (
	"cmp"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/varve-cdc/varve/internal/testenv"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/iceberg"
)

// pgTable is the table of most tests.
const pgTable = "CREATE TABLE t (id int PRIMARY KEY, v text);"

// pgOptions are what a test changes in the usual pipeline file.
type pgOptions struct {
	name, url, from, trigger, warehouse string
	top, source, flow, autoCDC          string // further keys, as YAML in flow style
}

// pgFlow is a database, and a pipeline that follows it into Iceberg.
type pgFlow struct {
	*testenv.Pipeline
	t    *testing.T
	db   *testenv.Database
	name string
}

func newPGFlow(t *testing.T, db *testenv.Database, name string) *pgFlow {
	f := &pgFlow{Pipeline: testenv.NewPipeline(t, ""), t: t, db: db, name: db.Name + name}
	f.configure(pgOptions{})
	return f
}

// pgCases runs each case on a database of its own.
func pgCases(t *testing.T, server *testenv.PostgresServer, cases map[string]func(*testing.T, *pgFlow)) {
	for name, run := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(t, newPGFlow(t, server.NewDatabase(t), ""))
		})
	}
}

func (f *pgFlow) configure(o pgOptions) {
	f.t.Helper()
	f.Write(f.t, "varve.yaml", fmt.Sprintf(`name: %s
sources:
  db: {type: postgres, url: %q, %s}
targets:
  lake: {type: iceberg, warehouse: %s}
flows:
  history: {from: '%s', into: lake, trigger: %s, auto_cdc: {%s}, %s}
%s
`, cmp.Or(o.name, f.name), cmp.Or(o.url, f.db.URL), o.source, cmp.Or(o.warehouse, "./warehouse"),
		cmp.Or(o.from, "db.public.*"), cmp.Or(o.trigger, "100ms"), o.autoCDC, o.flow, o.top))
}

// slot is also the name of the publication.
func (f *pgFlow) slot() string { return "varve_" + f.name }

// exec runs each argument as one transaction.
func (f *pgFlow) exec(transactions ...string) {
	f.t.Helper()
	for _, sql := range transactions {
		f.db.Exec(f.t, sql)
	}
}

func (f *pgFlow) holds(condition string) bool {
	f.t.Helper()
	return testenv.QueryValue[bool](f.t, f.db, "SELECT coalesce(("+condition+"), false)")
}

// sync runs transactions and then `run --once`, whose log it returns.
func (f *pgFlow) sync(transactions ...string) string {
	f.t.Helper()
	f.exec(transactions...)
	return f.Run(f.t, "run", "--once").Stderr
}

// stops expects a run to fail with one message that has a fix and these texts.
func (f *pgFlow) stops(texts ...string) {
	f.t.Helper()
	pgOneMessage(f.t, f.Try(f.t, "run", "--once"), 1, texts...)
}

func pgOneMessage(t *testing.T, r testenv.Result, status int, texts ...string) {
	t.Helper()
	_, message, _ := strings.Cut(r.Stderr, "error: ")
	if r.Status != status || strings.Count(message, "\n  fix: ") != 1 || strings.Contains(r.Stderr, "goroutine ") {
		t.Fatalf("want the status %d and one message with its fix, got %d and\n%s", status, r.Status, r.Stderr)
	}
	pgContains(t, message, texts...)
}

func pgContains(t *testing.T, output string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(output, text) {
			t.Fatalf("%q is not in\n%s", text, output)
		}
	}
}

func pgSame(t *testing.T, what string, got, want []string) {
	t.Helper()
	if slices.Equal(got, want) {
		return
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	from := max(at-3, 0)
	t.Fatalf("%s: got %d lines, want %d; from line %d they are\n%.3000s\nand should be\n%.3000s",
		what, len(got), len(want), from+1, strings.Join(got[from:], "\n"), strings.Join(want[from:], "\n"))
}

func (f *pgFlow) verify() {
	f.t.Helper()
	f.Run(f.t, "verify")
}

// start starts the daemon, and waits until it has made its copies and reads the log.
func (f *pgFlow) start() *testenv.Process {
	f.t.Helper()
	daemon := f.Start(f.t, "run")
	daemon.Await(f.t, "the daemon to follow the log", func() bool {
		return strings.Contains(daemon.Log(), "following the log")
	})
	return daemon
}

// commit runs a transaction that changes a followed table, and waits until the daemon has committed it.
func (f *pgFlow) commit(daemon *testenv.Process, sql string) {
	f.t.Helper()
	results, err := f.db.Connect(f.t).PgConn().
		Exec(f.t.Context(), sql+"; SELECT pg_current_wal_insert_lsn() - '0/0'").ReadAll()
	if err != nil {
		f.t.Fatal(err)
	}
	var before record.Position // the commit
	if _, err := fmt.Sscan(string(results[len(results)-1].Rows[0][0]), &before); err != nil {
		f.t.Fatal(err)
	}
	daemon.Await(f.t, "a commit of "+sql, func() bool { return f.progress().Position > before })
}

func (f *pgFlow) withTarget(use func(merge.Target) error) {
	f.t.Helper()
	target, err := iceberg.New(iceberg.Options{
		Warehouse: filepath.Join(f.Dir, "warehouse"), Logger: slog.New(slog.DiscardHandler),
	})
	if err == nil {
		defer target.Close()
		err = use(target)
	}
	if err != nil {
		f.t.Fatal(err)
	}
}

// progress is zero before the first commit.
func (f *pgFlow) progress() (checkpoint record.Checkpoint) {
	f.t.Helper()
	f.withTarget(func(target merge.Target) error {
		flows, err := target.Flows(f.t.Context())
		if len(flows) > 0 {
			checkpoint = flows[0].Checkpoint
		}
		return err
	})
	return checkpoint
}

// gaps returns those that follow the beginning of a table's history.
func (f *pgFlow) gaps() (gaps []record.Gap) {
	f.t.Helper()
	f.withTarget(func(target merge.Target) (err error) {
		gaps, err = target.Gaps(f.t.Context())
		return err
	})
	return slices.DeleteFunc(gaps, func(gap record.Gap) bool { return gap.From == 0 })
}

func (f *pgFlow) expectNoGap() {
	f.t.Helper()
	if gaps := f.gaps(); len(gaps) > 0 {
		f.t.Fatalf("want no gap, got %v", gaps)
	}
}

// expectGap expects one gap, which has ended and covers an instant. That of a copy in parts may prolong it.
func (f *pgFlow) expectGap(reason string, covers time.Time) record.Gap {
	f.t.Helper()
	gaps, at := f.gaps(), record.StampOf(covers)
	if len(gaps) == 2 && gaps[1].Reason == record.PartsReason && gaps[1].From == gaps[0].To {
		gaps[0].To = gaps[1].To
		gaps = gaps[:1]
	}
	if len(gaps) != 1 || !strings.Contains(gaps[0].Reason, reason) || gaps[0].From > at || gaps[0].To <= at {
		f.t.Fatalf("want one gap around %s because %s, got %v", at, reason, gaps)
	}
	return gaps[0]
}

func (f *pgFlow) clock() time.Time {
	f.t.Helper()
	return testenv.QueryValue[time.Time](f.t, f.db, "SELECT clock_timestamp()")
}

// pgVersion is a row of `varve history`. Its end is zero while it is open.
type pgVersion struct {
	testenv.Row
	start, end time.Time
}

func (v pgVersion) validAt(at time.Time) bool {
	return !v.start.After(at) && (v.end.IsZero() || at.Before(v.end))
}

// history returns a table's versions, and fails unless those of each key are well formed.
func (f *pgFlow) history(table, key string) []pgVersion {
	f.t.Helper()
	var versions []pgVersion
	latest := map[string]pgVersion{}
	for _, row := range f.Rows(f.t, "history", table) {
		v := pgVersion{row, row.Time(f.t, merge.StartColumn), row.Time(f.t, merge.EndColumn)}
		previous, follows := latest[row.Text(key)]
		if v.start.IsZero() || !v.end.IsZero() && !v.end.After(v.start) ||
			follows && (previous.end.IsZero() || previous.end.After(v.start)) {
			f.t.Fatalf("%s, key %s: [%v, %v) is empty or overlaps [%v, %v)",
				table, row.Text(key), v.start, v.end, previous.start, previous.end)
		}
		versions = append(versions, v)
		latest[row.Text(key)] = v
	}
	return versions
}

// pgInstants returns, in order, the instants at which any of the versions start or end.
func pgInstants(versions []pgVersion) (instants []time.Time) {
	for _, v := range versions {
		instants = append(instants, v.start, v.end)
	}
	slices.SortFunc(instants, time.Time.Compare)
	return slices.DeleteFunc(slices.CompactFunc(instants, time.Time.Equal), time.Time.IsZero)
}

// timeline spells a history out as "1 a [0,2)", numbering its instants. The first column is the key.
func (f *pgFlow) timeline(table string, columns ...string) (lines []string) {
	f.t.Helper()
	versions := f.history(table, columns[0])
	instants := pgInstants(versions)
	number := func(at time.Time) string {
		if i, found := slices.BinarySearchFunc(instants, at, time.Time.Compare); found {
			return fmt.Sprint(i)
		}
		return ""
	}
	for _, v := range versions {
		lines = append(lines, fmt.Sprintf("%s [%s,%s)", v.Texts(columns...), number(v.start), number(v.end)))
	}
	return lines
}

// expect compares a table's timeline. Spaces separate the columns.
func (f *pgFlow) expect(table, columns string, want ...string) {
	f.t.Helper()
	pgSame(f.t, "the history of "+table, f.timeline(table, strings.Fields(columns)...), want)
}

// lines runs a command that prints rows, and returns some of their columns.
func (f *pgFlow) lines(columns string, args ...string) (lines []string) {
	f.t.Helper()
	for _, row := range f.Rows(f.t, args...) {
		lines = append(lines, row.Texts(strings.Fields(columns)...))
	}
	return lines
}

func (f *pgFlow) expectTables(want ...string) {
	f.t.Helper()
	pgSame(f.t, "the target's tables", f.lines("name", "tables"), want)
}

func (f *pgFlow) expectPublished(want ...string) {
	f.t.Helper()
	pgSame(f.t, "the published tables",
		testenv.QueryColumn[string](f.t, f.db, "SELECT tablename::text FROM pg_publication_tables ORDER BY 1"), want)
}

func (f *pgFlow) dropSlot() {
	f.t.Helper()
	testenv.Eventually(f.t, "the slot to be free", func() bool {
		return f.holds("SELECT NOT active FROM pg_replication_slots WHERE slot_name = '" + f.slot() + "'")
	})
	f.exec("SELECT pg_drop_replication_slot('" + f.slot() + "')")
}

func pgInstant(at time.Time) string { return at.UTC().Format(time.RFC3339Nano) }
