package iceberg

import (
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"strings"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/objectstore"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/internal/folder"
)

// trialTable is what Check creates and drops, where a catalog has no table of Varve's to try its rights on.
func trialTable() merge.Table {
	return merge.Table{
		Name:    record.Name{Namespace: bookkeepingNamespace, Table: "write_check"},
		Columns: []record.Column{column("id", record.Int)},
		Keys:    []int{0},
	}
}

// Check proves that files can be written and that the catalog takes a commit, with the credentials that a flow
// would have. All that it may leave behind is an empty bookkeeping namespace.
func (t *target) Check(ctx context.Context) error {
	if err := t.probeWarehouse(); err != nil {
		return err
	}
	progress, err := t.readBookkeeping(ctx, progressTable())
	if err != nil {
		return err
	}
	if err := t.probeCatalog(ctx, progress); err != nil {
		return err
	}
	return t.probeTables(ctx)
}

// probeWarehouse leaves a bucket alone whose credentials come with each table.
func (t *target) probeWarehouse() error {
	rest := t.options.Catalog.REST
	switch {
	case t.path != "":
		return explainWrite(folder.Probe(t.path))
	case t.location == "" || !t.deletesFiles() || rest != nil && rest.asksForCredentials(t.options.Properties):
		return nil
	default:
		return t.probeFolder(t.location + "/" + bookkeepingNamespace + "/check")
	}
}

// probeFolder writes a file, reads it, lists it and removes it.
func (t *target) probeFolder(folder string) error {
	if objectstore.IsLocal(folder) {
		return explainWrite(probeLocal(folder))
	}
	files := t.newFileSet()
	probes := folder + "/varve-check-" + strings.ToLower(rand.Text())
	location := probes + "/probe.parquet"
	_, err := files.write(location, func(out io.Writer) error {
		_, err := io.WriteString(out, "check")
		return err
	})
	if err = cmp.Or(err, files.sync()); err != nil {
		return err
	}
	written, err := t.store.Open(location)
	if err == nil {
		err = written.Close()
	}
	if !t.deletesFiles() {
		return err
	}
	if err == nil {
		_, err = t.store.List(probes)
	}
	return cmp.Or(err, t.store.Remove(location))
}

func probeLocal(location string) error { return folder.Probe(objectstore.PathOf(location)) }

func (t *target) probeCatalog(ctx context.Context, progress *bookkeepingTable) error {
	switch c := t.catalog.(type) {
	case *sqlCatalog:
		return c.checkRights(ctx)
	case trialCatalog:
		if progress.state == nil {
			return t.probeWithTrial(ctx, c)
		}
	}
	return t.probeTable(ctx, progress.state)
}

// probeTable writes a file in a table's folder, and commits no change to it.
func (t *target) probeTable(ctx context.Context, s *tableState) error {
	if err := t.probeFolder(dataFolderOf(s.meta)); err != nil {
		return err
	}
	at := s.stored.Location
	err := t.catalog.swap(ctx, []*change{{name: s.stored.Name, from: at, to: at, next: s, base: s.meta}})
	if _, stale := staleTable(err); stale { // A daemon got in first, and the catalog would have let this one.
		return nil
	}
	return err
}

func (t *target) probeWithTrial(ctx context.Context, catalog trialCatalog) error {
	def := trialTable()
	err := t.putBlank(ctx, def, "", nil)
	if _, taken := staleTable(err); err != nil && !taken {
		return err
	}
	trial, err := t.findCommitted(ctx, def.Name)
	if err == nil {
		err = t.probeTable(ctx, trial)
	}
	// A flow needs no right to drop, so a table that stays is no failure. The next check uses it again.
	if dropErr := catalog.dropTrial(ctx); dropErr != nil {
		t.log.Warn("could not drop the empty table that was made to try the catalog", "table", def.Name.String(),
			"cause", fault.Cause(dropErr))
	} else if trial != nil && t.deletesFiles() {
		_ = t.store.Remove(trial.stored.Location) // It only takes space.
		removeEmptyFolders(t.store, trial.meta.Location())
	}
	return err
}

// probeTables tries one table of each namespace, since that is where catalogs and stores draw their lines.
func (t *target) probeTables(ctx context.Context) error {
	tables, err := t.ownTables(ctx, everyFlow)
	if err != nil {
		return err
	}
	probed := map[string]bool{}
	for _, table := range tables {
		if probed[table.name.Namespace] || table.meta.Properties()[propFlow] == "" {
			continue
		}
		probed[table.name.Namespace] = true
		if err := t.probeFolder(dataFolderOf(table.meta)); err != nil {
			return err
		}
	}
	return nil
}
