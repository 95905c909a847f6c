// Package iceberg keeps a flow's tables in Apache Iceberg: Parquet files in a local
// folder or in a bucket, with a SQL, REST or Glue catalog. It also keeps them in shape.
package iceberg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/objectstore"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/iceberg/internal/metadata"
	"github.com/varve-cdc/varve/targets/internal/tabledef"
)

// New returns the target for a warehouse. Nothing is created until a flow
// acquires it; till then, a missing warehouse is one without tables.
func New(options Options) (merge.Target, error) {
	t, err := newTarget(options)
	if err != nil {
		return nil, err
	}
	return t, nil
}

func newTarget(options Options) (*target, error) {
	t := &target{
		options: options, log: cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
		sizes: defaultSizes(), grace: cmp.Or(options.ReaderGrace, readerGrace), settling: settling,
		bookkeepingMutex: cmp.Or(options.Turn, make(fifoMutex, 1)),
	}
	t.life, t.end = context.WithCancel(context.Background())
	files := objectstore.NewFileIO(t.life, options.Properties, options.TempDir)
	t.store = files
	err := t.place(options.Warehouse)
	if err == nil {
		t.catalog, err = t.openCatalog(files)
	}
	if err != nil {
		t.end()
		return nil, err
	}
	return t, nil
}

type target struct {
	options Options

	// location is that of the warehouse. It is empty where the catalog chooses.
	location string

	// path is that of a local warehouse.
	path string

	store   storage
	catalog catalog
	log     *slog.Logger

	sizes           sizes
	grace, settling time.Duration

	// manualMaintenance is for tests, which run the maintenance themselves.
	manualMaintenance bool

	// life is the context of maintenance and of calls to a store.
	life context.Context

	end    context.CancelFunc
	closed sync.Once

	// bookkeepingMutex is held while the bookkeeping is changed, so that one process's flows do not collide.
	bookkeepingMutex fifoMutex

	ledgers cache[record.Name, *bookkeepingTable]

	// maintenances are kept by flow.
	maintenances cache[string, *maintenance]

	numbers numberCache

	// displaced has what isDisplaced has found out by listing the warehouse.
	displaced cache[tableFolder, bool]
}

func (t *target) place(warehouse string) (err error) {
	path := strings.TrimPrefix(warehouse, "file://")
	switch {
	case !utf8.ValidString(warehouse):
		return fault.Usage("the warehouse's path %q is not UTF-8", warehouse).
			Fix("set `warehouse` to another folder")
	case warehouse == "" && t.options.Catalog.REST != nil:
		return nil
	case objectstore.IsRemote(warehouse):
		t.location = strings.TrimRight(warehouse, "/")
		_, err = objectstore.Open(warehouse, t.options.Properties)
		return err
	case path == "" || strings.Contains(path, "://"):
		return fault.Usage("an Iceberg warehouse must be a local folder, or in S3, GCS or Azure").
			Fix("%s", objectstore.LocationFix)
	}
	t.path, err = filepath.Abs(path)
	t.location = objectstore.LocationOf(t.path)
	return err
}

func (t *target) openCatalog(files *objectstore.FileIO) (catalog, error) {
	switch c := t.options.Catalog; {
	case c.REST != nil:
		return openREST(*c.REST, t.options.Properties, files, t.log)
	case c.Glue:
		return openGlue(t.options.Properties)
	case c.SQL != nil && c.SQL.PostgresURL != "":
		return openPostgres(c.SQL.PostgresURL, cmp.Or(c.SQL.Name, defaultCatalogName))
	case c.SQL != nil:
		return openSQLite(c.SQL.SQLitePath, cmp.Or(c.SQL.Name, defaultCatalogName))
	case t.path == "":
		return nil, fault.Usage("a warehouse in a bucket cannot hold its own catalog").
			Fix("give the target a `catalog` of type rest, sql or glue")
	default:
		return openSQLite(filepath.Join(t.path, catalogFile), defaultCatalogName)
	}
}

// holdsCatalog reports whether the catalog is the one inside the warehouse.
func (t *target) holdsCatalog() bool { return t.options.Catalog == Catalog{} }

// Close first gives maintenance a while to do what is due.
func (t *target) Close() (err error) {
	t.closed.Do(func() {
		defer time.AfterFunc(closingTime, t.end).Stop()
		maintenances := t.maintenances.all()
		for _, u := range maintenances {
			close(u.closing)
		}
		for _, u := range maintenances {
			u.done.Wait()
		}
		t.end()
		err = t.catalog.close()
	})
	return err
}

func (t *target) Flows(ctx context.Context) ([]merge.Progress, error) {
	l, err := t.readBookkeeping(ctx, progressTable())
	if err != nil {
		return nil, err
	}
	return l.flows(), nil
}

func (t *target) Gaps(ctx context.Context) ([]record.Gap, error) {
	l, err := t.readBookkeeping(ctx, gapsTable())
	if err != nil {
		return nil, err
	}
	var gaps []record.Gap
	for _, row := range l.rows {
		gaps = append(gaps, tabledef.GapOf(row))
	}
	slices.SortFunc(gaps, tabledef.CompareGaps)
	return gaps, nil
}

func (t *target) Tables(ctx context.Context) ([]record.Name, error) {
	tables, err := t.ownTables(ctx, everyFlow)
	if err != nil {
		return nil, err
	}
	var names []record.Name
	for _, table := range tables {
		if table.meta.Properties()[propBatch] != "" { // A blank table has no batch.
			names = append(names, table.name)
		}
	}
	return names, nil
}

func (t *target) Open(ctx context.Context, name record.Name) (merge.Snapshot, error) {
	state, err := t.findCommitted(ctx, name)
	if err != nil {
		return nil, err
	}
	return state, nil
}

// findCommitted returns a table that readers may see.
func (t *target) findCommitted(ctx context.Context, name record.Name) (*tableState, error) {
	state, err := t.find(ctx, name)
	if err != nil {
		return nil, err
	}
	if state == nil || state.blank() {
		return nil, fmt.Errorf("%w: %s", merge.ErrNoTable, name)
	}
	return state, nil
}

// find returns nil where there is no such table of Varve's.
func (t *target) find(ctx context.Context, name record.Name) (*tableState, error) {
	v, err := t.catalog.find(ctx, name)
	if err != nil {
		return nil, err
	}
	return t.load(name, v)
}

// ownFolder matches the metadata in a folder that draftTable has named. A shared
// catalog may have thousands of other tables, in buckets that are none of Varve's business.
var ownFolder = regexp.MustCompile(`-[a-z2-7]{10}/metadata/[^/]+$`)

// ownMetadata returns nil for a table that Varve did not make.
func (t *target) ownMetadata(name record.Name, v version) (*metadata.Table, error) {
	if v.meta != nil {
		return v.meta, nil
	}
	if err := t.checkHome(name, v.location); err != nil || !t.mayBeOwn(v.location) {
		return nil, err
	}
	meta, err := readMetadata(t.store, v.location)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.Errorf("table %s: %w", name, err).
			Fix("restore the file; or, if the warehouse was moved, set `warehouse` to where it is and run `varve relocate`")
	}
	if err != nil {
		return nil, fmt.Errorf("table %s: %w", name, err)
	}
	if meta.Properties()[propFormat] == "" {
		return nil, nil
	}
	return meta, nil
}

// load returns nil for a table that Varve did not make.
func (t *target) load(name record.Name, v version) (*tableState, error) {
	meta, err := t.ownMetadata(name, v)
	if meta == nil {
		return nil, err
	}
	return newTableState(t.store, name, v.location, meta)
}
