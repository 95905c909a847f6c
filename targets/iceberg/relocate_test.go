package iceberg

import (
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/apache/iceberg-go/table"

	"github.com/varve-cdc/varve/internal/objectstore"
	"github.com/varve-cdc/varve/internal/testenv"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	tt "github.com/varve-cdc/varve/targets/internal/targettest"
)

// copyOf returns the options of a copy of a local warehouse.
func copyOf(t *testing.T, options Options) Options {
	original := options.Warehouse
	options.Warehouse = filepath.Join(t.TempDir(), "the copy")
	tt.Check(t, os.CopyFS(options.Warehouse, os.DirFS(original)))
	return options
}

// openConfined returns a target that fails the test if it touches a file outside its warehouse.
func openConfined(t *testing.T, options Options) *target {
	target := open(t, options)
	target.store = watchedStorage{target.store, func(call, location string) error {
		if !strings.HasPrefix(location, target.location+"/") {
			t.Errorf("%s of %s, which is outside the warehouse", call, location)
		}
		return nil
	}}
	return target
}

func relocate(t *testing.T, target *target) RelocationReport {
	t.Helper()
	r := tt.Must(target.planRelocation(t.Context()))(t)
	tt.Check(t, r.Apply(t.Context()))
	return r.RelocationReport
}

// contentsOf returns the files under a folder, by path.
func contentsOf(t *testing.T, folder string) map[string]string {
	contents := map[string]string{}
	for path := range filesIn(t, folder) {
		contents[path] = string(tt.Must(os.ReadFile(path))(t))
	}
	return contents
}

// modelled returns a table that has deletes, and snapshots from before and after a compaction.
func modelled(t *testing.T, options Options) (*model, *tt.Flow) {
	target := open(t, options)
	unsynced(target)
	target.sizes = tinySizes
	target.settling = 0
	m := newModel(7)
	flow := tt.Acquire(t, target, "f")
	for step := range 14 {
		m.commit(t, flow)
		if step == 9 {
			maintenanceOf(flow).compact(t.Context())
		}
	}
	return m, flow
}

func TestACopyIsRefusedAndThenRelocatedWithItsRowIDs(t *testing.T) {
	for name, layout := range layouts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			options := sqliteStore(t)
			options.Layout = layout
			m, flow := modelled(t, options)
			original := contentsOf(t, options.Warehouse)
			snapshots := len(stateOf(t, open(t, options), m.def).meta.Snapshots())

			target := openConfined(t, copyOf(t, options))
			_, acquireErr := target.Acquire(t.Context(), "f")
			_, openErr := target.Open(t.Context(), m.def.Name)
			_, tablesErr := target.Tables(t.Context())
			_, gapsErr := target.Gaps(t.Context())
			for _, err := range []error{acquireErr, openErr, tablesErr, gapsErr, target.Check(t.Context())} {
				expectFix(t, err, "varve relocate")
			}

			if report := relocate(t, target); len(report.Tables) != 3 || report.Tables[1].From != options.Warehouse {
				t.Fatalf("the report is %+v", report)
			}
			m.check(t, target, flow.LastBatch)
			if got := len(stateOf(t, target, m.def).meta.Snapshots()); got != snapshots {
				t.Errorf("the table has %d snapshots, and had %d", got, snapshots)
			}
			if again := relocate(t, target); len(again.Tables) > 0 {
				t.Errorf("a second relocation found %+v", again.Tables)
			}

			target.sizes = tinySizes
			flow = tt.Acquire(t, target, "f")
			for range keptSnapshots + 2 {
				m.commit(t, flow)
				maintenanceOf(flow).compact(t.Context())
				sweepAll(t, target, m.def.Name)
			}
			m.check(t, target, flow.LastBatch)
			if !maps.Equal(contentsOf(t, options.Warehouse), original) {
				t.Error("the original has changed")
			}
		})
	}
}

func TestPyIcebergReadsARelocatedTableWithoutTheOriginal(t *testing.T) {
	testenv.SkipIfShort(t)
	t.Parallel()
	options := sqliteStore(t)
	options.Layout = everyTransform
	def, versions := evolved(t, open(t, options), "people")
	target := openConfined(t, copyOf(t, options))
	tt.Check(t, os.RemoveAll(options.Warehouse))
	relocate(t, target)
	expectInPyIceberg(t, target, def, "true", versions...)
	expectInPyIceberg(t, target, def, "id in (6, 48) and size = 0 and day < '1970-01-01'", versions[6], versions[48])
}

func TestPartitionsOfEveryTypeOutlastARelocation(t *testing.T) {
	def, versions := tt.AllTypes()
	options := sqliteStore(t)
	for _, c := range def.Columns {
		if slices.Contains([]record.Kind{record.Decimal, record.Date, record.TimestampTZ, record.String, record.Boolean},
			c.Type.Kind) {
			options.Layout.PartitionBy = append(options.Layout.PartitionBy, PartitionField{c.Name, "identity"})
		}
	}
	original := open(t, options)
	tt.Acquire(t, original, "f").Insert(t, def, versions...)
	target := openConfined(t, copyOf(t, options))
	relocate(t, target)
	both := slices.Concat(filesOf(t, original, def).data, filesOf(t, target, def).data)
	groups := byPartition(both)
	if len(groups) < 2 || len(groups) != len(byPartition(both[:len(both)/2])) {
		t.Errorf("the files of the original and of the copy are in %d partitions", len(groups))
	}
	tt.Expect(t, tt.Open(t, target, def), merge.Filter{}, versions...)
}

func TestATableThatPyIcebergRewroteIsRelocatedWithANewRevision(t *testing.T) {
	testenv.SkipIfShort(t)
	t.Parallel()
	options := sqliteStore(t)
	original := open(t, options)
	def, versions := allTypesWithHistory(t, tt.Acquire(t, original, "f"))
	pyiceberg(t, original, "rewrite", def)
	before := tt.Acquire(t, original, "f").Tables()[0].Stored().Revision
	target := openConfined(t, copyOf(t, options))
	relocate(t, target)
	if after := stateOf(t, target, def).stored.Revision; after == before {
		t.Errorf("the rows have other numbers, and the revision is still %s", after)
	}
	carryOn(t, target, def, versions)
}

func TestARelocationThatFailsAtAnyCallCanBeRepeated(t *testing.T) {
	t.Parallel()
	options := sqliteStore(t)
	options.Logger = slog.New(slog.DiscardHandler)
	def := tt.People("people")
	flow := tt.Acquire(t, open(t, options), "f")
	churn(t, flow, def, flow.Insert(t, def, tt.Person(1, "a", 10, 0))[0], 1)
	want := tt.Person(1, "2", 10, 0)
	for _, call := range []string{"create", "sync", "sync folder", "swap", "reply", "remove"} {
		for _, spared := range []int{0, 5} {
			copied := copyOf(t, options)
			dying := open(t, copied)
			dead, seen := false, 0
			watch(dying, func(now, _ string) error {
				if now == call {
					seen++
				}
				dead = dead || seen > spared
				if dead {
					return errors.New("killed")
				}
				return nil
			})
			_ = tt.Must(dying.planRelocation(t.Context()))(t).Apply(t.Context())
			if spared == 0 && !dead {
				t.Fatalf("there was no call %q", call)
			}

			target := openConfined(t, copied)
			relocate(t, target)
			tt.Acquire(t, target, "f")
			for _, name := range []record.Name{def.Name, progressTable().Name} {
				sweepAll(t, target, name)
			}
			tt.Expect(t, tt.Open(t, target, def), merge.Filter{}, want)
		}
	}
}

func TestACopyThatIsNotWholeIsNotRelocated(t *testing.T) {
	t.Parallel()
	options := sqliteStore(t)
	m, _ := modelled(t, options)
	original := open(t, options)
	s := stateOf(t, original, m.def)
	files := filesOf(t, original, m.def)
	halve := func(path string) error { return os.Truncate(path, 100) }
	for _, c := range []struct {
		location string
		damage   func(path string) error
	}{
		{files.data[0].location, os.Remove}, {files.data[0].location, halve}, {files.deletes[0].location, os.Remove},
		{s.meta.CurrentSnapshot().ManifestList, os.Remove}, {s.stored.Location, os.Remove},
		{s.meta.Location(), os.RemoveAll},
	} {
		target := openConfined(t, copyOf(t, options))
		path := objectstore.PathOf(strings.Replace(c.location, original.location, target.location, 1))
		tt.Check(t, c.damage(path))
		_, err := target.planRelocation(t.Context())
		expectFix(t, err, path)
	}

	target := openConfined(t, copyOf(t, options))
	tt.Check(t, os.Remove(filepath.Join(target.path, catalogFile)))
	_, err := target.planRelocation(t.Context())
	expectFix(t, err, "bring the catalog too")
}

func TestOnlyAnEarlierSnapshotWithoutATagMayBeGivenUp(t *testing.T) {
	t.Parallel()
	options := sqliteStore(t)
	m, flow := modelled(t, options)
	original := open(t, options)
	snapshots := stateOf(t, original, m.def).meta.Snapshots()
	commitOutside(t, original, m.def,
		table.NewSetSnapshotRefUpdate("audit", snapshots[0].SnapshotID, table.TagRef, -1, -1, -1))
	without := func(list string) *target {
		target := openConfined(t, copyOf(t, options))
		tt.Check(t, os.Remove(objectstore.PathOf(strings.Replace(list, original.location, target.location, 1))))
		return target
	}
	_, err := without(snapshots[0].ManifestList).planRelocation(t.Context())
	expectFix(t, err, "not whole")

	target := without(snapshots[1].ManifestList)
	if report := relocate(t, target); report.Tables[1].Expired != 1 {
		t.Errorf("the report is %+v", report)
	}
	m.check(t, target, flow.LastBatch)
	if refs := maps.Collect(stateOf(t, target, m.def).meta.Refs()); refs["audit"] != snapshots[0].SnapshotID {
		t.Errorf("the refs are %v", refs)
	}
}

func TestSharesAndRetiredTablesAreRelocated(t *testing.T) {
	t.Parallel()
	options := sqliteStore(t)
	s, _ := sharedStory(t, options)
	tt.Check(t, s.liveAsShare(t, s.healthy))
	old := tt.People("old")
	retiring := tt.Acquire(t, s.healthy, "g")
	retiring.Insert(t, old, tt.Person(9, "kept", 1, 0))
	old.Name = tt.Must(retiring.Retire(t.Context(), "_before"))(t)[0]

	target := openConfined(t, copyOf(t, options))
	relocate(t, target)
	tt.Expect(t, tt.Open(t, target, old), merge.Filter{}, tt.Person(9, "kept", 1, 0))
	for _, share := range []string{firstShare, secondShare} {
		was := tt.Acquire(t, s.healthy, share).Tables()[0]
		is := tt.Acquire(t, target, share).Tables()[0]
		rows := tt.Read(t, is, merge.Filter{})
		if len(rows) == 0 || !maps.Equal(rows, tt.Read(t, was, merge.Filter{})) ||
			is.Stored().Revision != was.Stored().Revision {
			t.Errorf("%s has %v at %s, and was at %s", share, rows, is.Stored().Revision, was.Stored().Revision)
		}
	}
}

func TestAWarehouseThatIsOnlySpelledAnotherWayWorks(t *testing.T) {
	def := tt.People("people")
	folder := tt.Must(filepath.EvalSymlinks(t.TempDir()))(t)
	link := filepath.Join(t.TempDir(), "link")
	tt.Check(t, os.Symlink(folder, link))
	tt.Acquire(t, connect(t, link), "f").Insert(t, def, tt.Person(1, "a", 1, 0))
	direct := connect(t, folder)
	tt.Acquire(t, direct, "f").Insert(t, def, tt.Person(2, "b", 1, 0))

	relocate(t, direct)
	if report := relocate(t, connect(t, link)); len(report.Tables) > 0 {
		t.Errorf("tables were relocated to a link: %+v", report.Tables)
	}
	tt.Check(t, os.Remove(link))
	tt.Expect(t, tt.Open(t, direct, def), merge.Filter{}, tt.Person(1, "a", 1, 0), tt.Person(2, "b", 1, 0))
}

func TestACopyThatIsMadeOfLinksLeavesTheOriginalAlone(t *testing.T) {
	options := sqliteStore(t)
	def := tt.People("people")
	tt.Acquire(t, open(t, options), "f").Insert(t, def, tt.Person(1, "a", 1, 0))
	original := contentsOf(t, options.Warehouse)
	linked := t.TempDir()
	for path := range original {
		link := strings.Replace(path, options.Warehouse, linked, 1)
		tt.Check(t, errors.Join(os.MkdirAll(filepath.Dir(link), fs.ModePerm), os.Link(path, link)))
	}
	target := openConfined(t, Options{Warehouse: linked})
	relocate(t, target)
	tt.Acquire(t, target, "f").Insert(t, def, tt.Person(2, "b", 1, 0))

	shared := copyOf(t, options)
	namespace := filepath.Join(shared.Warehouse, def.Name.Namespace)
	tt.Check(t, os.RemoveAll(namespace))
	tt.Check(t, os.Symlink(filepath.Join(options.Warehouse, def.Name.Namespace), namespace))
	_, err := open(t, shared).planRelocation(t.Context())
	expectFix(t, err, "the original's own folder")
	if !maps.Equal(contentsOf(t, options.Warehouse), original) {
		t.Error("the original has changed")
	}
}

func TestACatalogOutsideTheWarehouseTellsACopyFromANewPlace(t *testing.T) {
	sqlStore := func(t *testing.T) Options {
		return Options{
			Warehouse: t.TempDir(), Catalog: Catalog{SQL: &SQLCatalog{SQLitePath: filepath.Join(t.TempDir(), "c.db")}},
		}
	}
	for name, store := range map[string]newStore{"SQL": sqlStore, "Glue": glueStore} {
		t.Run(name, func(t *testing.T) {
			options := store(t)
			def := tt.People("people")
			tt.Acquire(t, open(t, options), "f").Insert(t, def, tt.Person(1, "a", 1, 0))
			forNewTables := options
			forNewTables.Warehouse = t.TempDir()
			tt.Acquire(t, open(t, forNewTables), "f").Insert(t, def, tt.Person(2, "b", 1, 0))

			target := openConfined(t, copyOf(t, options))
			_, err := target.Open(t.Context(), def.Name)
			expectFix(t, err, "varve relocate")
			relocate(t, target)
			tt.Acquire(t, target, "f")
			tt.Expect(t, tt.Open(t, target, def), merge.Filter{}, tt.Person(1, "a", 1, 0), tt.Person(2, "b", 1, 0))
			_, err = open(t, options).Acquire(t.Context(), "f")
			expectFix(t, err, "moved or copied")
		})
	}
}
