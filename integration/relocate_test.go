package integration

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/objectstore"
	"github.com/varve-cdc/varve/internal/testenv"
)

// filesUnder returns the contents of the files in and below a folder, by path.
func filesUnder(t *testing.T, folder string) map[string]string {
	contents := map[string]string{}
	guaranteeCheck(t, filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		contents[path] = string(data)
		return err
	}))
	return contents
}

// inPyIceberg returns the sorted values of one column in each of some tables, and reads every other table too.
func inPyIceberg(t *testing.T, p *testenv.Pipeline, warehouse, column string, tables ...string) string {
	return strings.TrimSpace(runPython(t, p, fmt.Sprintf(`from pyiceberg.catalog.sql import SqlCatalog
catalog = SqlCatalog("varve", uri="sqlite:///%s/catalog.db")
rows = {".".join(name): catalog.load_table(name).scan().to_arrow()
        for space in catalog.list_namespaces() for name in catalog.list_tables(space)}
for name in %q.split():
    print(*sorted(rows[name][%q].to_pylist()))`, warehouse, strings.Join(tables, " "), column)))
}

func TestACopiedWarehouseIsRefusedUntilItIsRelocatedAndThenGoesOn(t *testing.T) {
	t.Parallel()
	f := newPGFlow(t, testenv.Postgres(t).NewDatabase(t), "")
	const vectors = ", tables: {public.u: {format_version: 3}}"
	f.configure(pgOptions{warehouse: "./warehouse" + vectors})
	f.sync(pgTable, "CREATE TABLE u (id int PRIMARY KEY, v text)",
		"INSERT INTO t VALUES (1, 'a'), (2, 'b'); INSERT INTO u VALUES (1, 'a'), (2, 'b')")
	f.sync("UPDATE t SET v = 'c' WHERE id = 1; UPDATE u SET v = 'c' WHERE id = 1")
	gaps := f.Run(t, "gaps").Stdout
	original, copied := filepath.Join(f.Dir, "warehouse"), filepath.Join(f.Dir, "copy")
	guaranteeCheck(t, os.CopyFS(copied, os.DirFS(original)))
	before, copiedBefore := filesUnder(t, original), filesUnder(t, copied)
	f.configure(pgOptions{warehouse: "./copy" + vectors})
	f.exec("UPDATE t SET v = 'd' WHERE id = 2; UPDATE u SET v = 'd' WHERE id = 2")

	for _, command := range []string{
		"run --once", "run", "run --once --full-refresh history", "check", "query t", "history t", "tables", "gaps",
		"diff t --from 2020-01-01", "verify", "resync", "forget t --key id=1 --yes", "import t --from db.public.u",
		"drop --yes",
	} {
		f.Fails(t, 1, []string{"was moved or copied", "`varve relocate`"}, strings.Fields(command)...)
	}
	pgContains(t, fmt.Sprint(f.Try(t, "status")), "`varve relocate`")
	f.Fails(t, 0, []string{original, "public.u: 3 data files", "Nothing was changed"}, "relocate")
	if !maps.Equal(filesUnder(t, copied), copiedBefore) {
		t.Error("the copy was changed before `relocate --yes`")
	}

	f.Fails(t, 0, []string{"Relocated 4 tables."}, "relocate", "--yes")
	f.Fails(t, 0, []string{"nothing to relocate"}, "relocate", "--yes")
	if log := f.sync(); strings.Contains(log, "copy flow") || strings.Contains(log, "rebuilding") {
		t.Errorf("the flow did not simply go on:\n%s", log)
	}
	if !maps.Equal(filesUnder(t, original), before) {
		t.Error("the original was changed")
	}
	guaranteeCheck(t, os.RemoveAll(original))
	f.verify()
	if now := f.Run(t, "gaps").Stdout; now != gaps {
		t.Errorf("the gaps were\n%s\nand are\n%s", gaps, now)
	}
	if got := inPyIceberg(t, f.Pipeline, copied, "v", "public.t", "public.u"); got != "a b c d\na b c d" {
		t.Errorf("PyIceberg read %q", got)
	}
}

func TestAWarehouseMovesToABucketAndBack(t *testing.T) {
	const source, flow = "type: file, path: ./in/*.jsonl, settle: 0s", "auto_cdc: {keys: [id], sequence_by: [seq]}"
	f := newFeed(t, source, flow)
	store := testenv.SeaweedFS(t)
	file, err := os.ReadFile(filepath.Join(f.Dir, "varve.yaml"))
	guaranteeCheck(t, err)
	send := func(v string, seq int) {
		f.Write(t, "in/"+v+".jsonl", fixtureEvents(v, seq))
		f.capture(t)
	}
	moveTo := func(from, to, options string) {
		old, err := objectstore.Open(from, store.Properties())
		guaranteeCheck(t, err)
		fresh, err := objectstore.Open(to, store.Properties())
		guaranteeCheck(t, err)
		moveObjects(t, old, fresh)
		f.Write(t, "varve.yaml", strings.Replace(string(file), "./warehouse", fmt.Sprintf("%q%s", to, options), 1))
		f.stops(t, "`varve relocate`")
		f.Run(t, "relocate", "--yes")
	}
	send("a", 10)
	send("c", 30)
	local, bucket, back := filepath.Join(f.Dir, "warehouse"), store.NewLocation(), filepath.Join(f.Dir, "back")
	guaranteeCheck(t, os.Mkdir(back, 0o755))
	guaranteeCheck(t, os.Rename(filepath.Join(local, "catalog.db"), filepath.Join(back, "catalog.db")))
	moveTo(local, bucket, `, catalog: {type: sql, uri: "sqlite:///back/catalog.db"}, properties: `+store.PropertiesYAML())
	send("b", 20)
	moveTo(bucket, back, "")
	send("d", 40)
	f.wantRows(t, "v __START_AT __END_AT", []string{"history", "feed"}, "a 10 20", "b 20 30", "c 30 40", "d 40 NULL")
}

func moveObjects(t *testing.T, from, to objectstore.Store) {
	objects, err := from.List(t.Context(), "")
	guaranteeCheck(t, err)
	for _, object := range objects {
		in, err := from.Get(t.Context(), object.Name)
		guaranteeCheck(t, err)
		data, err := io.ReadAll(in)
		guaranteeCheck(t, errors.Join(err, in.Close()))
		guaranteeCheck(t, to.Put(t.Context(), object.Name, bytes.NewReader(data)))
		guaranteeCheck(t, from.Delete(t.Context(), object.Name))
	}
}

func TestWarehousesOfEarlierVersionsAreRelocated(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("the stored warehouses are under /proc")
	}
	for _, fixture := range []string{".", "changed-options", "database", "decimals", "repartitioned"} {
		t.Run(fixture, func(t *testing.T) {
			f := newFixtureFlow(t)
			archive, err := zip.OpenReader(filepath.Join("testdata", "formats", fixture, "1.zip"))
			guaranteeCheck(t, err)
			defer archive.Close()
			stored, err := fs.Sub(archive, "warehouse")
			guaranteeCheck(t, err)
			guaranteeCheck(t, os.CopyFS(filepath.Join(f.Dir, "warehouse"), stored))
			histories := func() (all []string) {
				for _, table := range f.Rows(t, "tables") {
					all = append(all, sortedLines(f.Run(t, "history", table.Text("name"), "--format", "csv").Stdout)...)
				}
				return all
			}
			want := histories()
			moved := filepath.Join(f.Dir, "moved")
			guaranteeCheck(t, os.Rename(filepath.Join(f.Dir, "warehouse"), moved))
			f.Write(t, "varve.yaml", strings.Replace(fixturePipeline, "/proc/self/cwd/warehouse", "./moved", 1))
			f.Fails(t, 1, []string{"`varve relocate`"}, "tables")
			f.Run(t, "relocate", "--yes")
			if got := histories(); !slices.Equal(got, want) || len(want) < 3 {
				t.Errorf("the tables held\n%s\nand hold\n%s", want, got)
			}
		})
	}
}

func TestAFlowOfAnEarlierVersionGoesOnInItsRelocatedWarehouse(t *testing.T) {
	t.Parallel()
	f := newFixtureFlow(t)
	unpackFixture(t, filepath.Join("testdata", "formats", "1.zip"), f.Dir)
	moved := filepath.Join(f.Dir, "moved")
	guaranteeCheck(t, os.Rename(filepath.Join(f.Dir, "warehouse"), moved))
	f.Write(t, "varve.yaml", strings.Replace(fixturePipeline, "/proc/self/cwd/warehouse", "./moved", 1))
	f.Run(t, "relocate", "--yes")
	f.Write(t, "in/3.jsonl", fixtureEvents("b", 15))
	f.capture(t)
	if got := inPyIceberg(t, f.Pipeline, moved, "__START_AT", "main.feed"); got != "10 15 20 40" {
		t.Errorf("PyIceberg read versions that start at %s", got)
	}
}
