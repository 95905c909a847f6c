package iceberg

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	tt "github.com/varve-cdc/varve/targets/internal/targettest"
)

// TestMain collects garbage less often. Each commit leaves megabytes of it in the library, on a tiny heap.
func TestMain(m *testing.M) {
	debug.SetGCPercent(800)
	m.Run()
}

// tinySizes make a few hundred rows fill several chunks, row groups and files.
var tinySizes = sizes{
	chunk: 1 << 10, group: 3 << 10, file: 2 << 10, batch: 5 << 10, tiny: 2 << 10, small: 8 << 10, merged: 64 << 10,
}

// open returns a target whose maintenance is the test's to run, and must not fail.
func open(t testing.TB, options Options) *target {
	t.Helper()
	if options.Logger == nil {
		options.Logger = slog.New(slog.NewTextHandler(failOnWrite{t}, &slog.HandlerOptions{Level: slog.LevelWarn}))
	}
	target := tt.Must(New(options))(t).(*target)
	target.manualMaintenance = true
	t.Cleanup(func() { tt.Check(t, target.Close()) })
	return target
}

type failOnWrite struct{ t testing.TB }

func (f failOnWrite) Write(p []byte) (int, error) {
	f.t.Errorf("maintenance logged: %s", p)
	return len(p), nil
}

func connect(t testing.TB, warehouse string) *target {
	t.Helper()
	return open(t, Options{Warehouse: warehouse})
}

// filesIn returns the sizes of the files under a folder, by path.
func filesIn(t testing.TB, folder string) map[string]int64 {
	t.Helper()
	files := map[string]int64{}
	tt.Check(t, filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path] = tt.Must(entry.Info())(t).Size()
		}
		return err
	}))
	return files
}

func expectFix(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || fault.IsTransient(err) || !strings.Contains(err.Error(), words) ||
		strings.Count(err.Error(), "\n  fix: ") != 1 {
		t.Fatalf("got %v, want a lasting error with %q and one fix", err, words)
	}
}

func TestConformance(t *testing.T) {
	for name, limits := range map[string]sizes{"default": defaultSizes(), "tiny": tinySizes} {
		t.Run(name, func(t *testing.T) {
			tt.Run(t, func(t *testing.T) tt.Connect {
				warehouse := filepath.Join(t.TempDir(), "new", "a 100%25 #1?")
				return func() merge.Target {
					target := connect(t, warehouse)
					target.sizes = limits
					target.manualMaintenance = false
					return target
				}
			})
		})
	}
}

func TestReadingCreatesNothing(t *testing.T) {
	parent := t.TempDir()
	target := connect(t, filepath.Join(parent, "warehouse"))
	tt.Check(t, target.Check(t.Context()))
	tt.Must(target.Tables(t.Context()))(t)
	tt.Must(target.Flows(t.Context()))(t)
	tt.Must(target.Gaps(t.Context()))(t)
	if entries := tt.Must(os.ReadDir(parent))(t); len(entries) > 0 {
		t.Fatalf("reading created %v", entries)
	}
}

func TestAnUnusableWarehouseIsRefusedWithTheFix(t *testing.T) {
	for _, warehouse := range []string{"", "hdfs://lake/history"} {
		_, err := New(Options{Warehouse: warehouse})
		expectFix(t, err, "local folder")
	}

	folder := t.TempDir()
	notADatabase := filepath.Join(folder, catalogFile)
	tt.Check(t, os.WriteFile(notADatabase, []byte(strings.Repeat("text", 100)), 0o600))
	for warehouse, words := range map[string]string{
		folder: "damaged", filepath.Join(notADatabase, "below"): "cannot be written",
	} {
		target := connect(t, warehouse)
		expectFix(t, target.Check(t.Context()), words)
		_, err := target.Acquire(t.Context(), "f")
		expectFix(t, err, words)
	}
}

func TestBookkeepingIsReadableButNotWritable(t *testing.T) {
	target := connect(t, t.TempDir())
	flow := tt.Acquire(t, target, "f")
	tt.Expect(t, tt.Open(t, target, gapsTable()), merge.Filter{})
	if rows := tt.Read(t, tt.Open(t, target, progressTable()), merge.Filter{}); len(rows) != 1 {
		t.Fatalf("the progress table has %d rows", len(rows))
	}
	expectFix(t, flow.Try(t, progressTable(), tt.Inserting(nil)), "Varve's own")
}

func TestAValueThatDoesNotFitStopsTheBatch(t *testing.T) {
	target := connect(t, t.TempDir())
	for _, bad := range []struct {
		typ   record.Type
		value record.Value
	}{
		{record.Type{Kind: record.Int}, record.IntValue(1 << 31)},
		{record.Type{Kind: record.BigInt}, record.Value("123456789")},
		{record.Type{Kind: record.Float}, record.FloatValue(0.1)},
		{record.Type{Kind: record.UUID}, record.Value("short")},
		{record.Type{Kind: record.Decimal, Precision: 2}, record.IntValue(-100)},
		{record.Type{Kind: record.Decimal, Precision: 19}, record.Value("\x01\x00\x00\x00\x00\x00\x00\x00\x00")},
	} {
		table := tt.People("people")
		table.Columns[1].Type = bad.typ
		err := tt.Acquire(t, target, "f").Try(t, table, tt.Inserting(nil, tt.Person(1, string(bad.value), 1, 0)))
		if err == nil || !strings.Contains(err.Error(), `column "name": a value does not fit`) {
			t.Errorf("%s: got %v", bad.typ, err)
		}
	}
	long := tt.Person(1, "a", 1, 0)
	long.Row = long.Row.AppendInt(1)
	if err := tt.Acquire(t, target, "f").Try(t, tt.People("people"), tt.Inserting(nil, long)); err == nil {
		t.Error("a field without a column was dropped in silence")
	}
}

func TestAPlanThatLostAnEditCannotCommit(t *testing.T) {
	target := connect(t, t.TempDir())
	table := tt.People("people")
	v := tt.Person(1, "a", 1, 0)
	id := tt.Acquire(t, target, "f").Insert(t, table, v)[0]
	for name, edit := range map[string]func(merge.Plan) error{
		"unknown file":  func(p merge.Plan) error { return p.Remove(merge.RowID{File: id.File + 7}, v) },
		"past the end":  func(p merge.Plan) error { return p.Remove(merge.RowID{File: id.File, Offset: 1}, v) },
		"removed twice": func(p merge.Plan) error { return errors.Join(p.Remove(id, v), p.Remove(id, v)) },
		"not finished":  nil,
	} {
		batch := tt.Acquire(t, target, "f").Batch(t)
		plan := tt.Must(batch.Plan(t.Context(), table, ""))(t)
		if edit != nil && (edit(plan) == nil || plan.Finish() == nil) {
			t.Errorf("%s: the plan took it", name)
		}
		if batch.Commit(t.Context(), tt.At("f", 2), nil) == nil {
			t.Errorf("%s: the batch committed", name)
		}
	}
	tt.Expect(t, tt.Open(t, target, table), merge.Filter{}, v)
}

func TestACatalogsPasswordIsNotTakenForItsDatabaseAndShown(t *testing.T) {
	target, err := New(Options{
		Warehouse: t.TempDir(),
		Catalog:   Catalog{SQL: &SQLCatalog{PostgresURL: "postgresql://127.0.0.1:1/sesame@127.0.0.1/lake"}},
	})
	if err == nil {
		tt.Check(t, target.Close())
		t.Fatal("a URL with a slash in its password was taken")
	}
	if strings.Contains(err.Error(), "sesame") {
		t.Fatal(err)
	}
}
