package iceberg

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/objectstore"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/internal/tabledef"
)

// Relocation makes a warehouse that was moved or copied usable where it now is.
// It is exported for `varve relocate`, and is no promise.
//
// Data files name no other file, and stay as they are. All that does name one is written again under a new name:
// delete files, manifests, their lists and the metadata. Every snapshot keeps its id and its sequence numbers, and
// every row its number, so a flow's state still fits. These always hold:
//
//  1. Nothing is opened where the warehouse was. Each location is turned into one in the new place first.
//  2. Nothing is written until every file of every table has been found.
//  3. No file is changed, and none is removed before the catalog has stopped leading to it. So a crash leaves
//     each table as it was, and refused, or else relocated. Upkeep removes what a crash leaves over.
type Relocation struct {
	RelocationReport

	target *target
	moves  []*tableMove
}

// RelocationReport says what a Relocation does.
type RelocationReport struct {
	// To is where the warehouse is now.
	To string

	// Tables are those to relocate, in order of name. The progress table comes last.
	Tables []RelocatedTable

	// Others are the tables that are not Varve's, and whose files are not in the warehouse. They stay as they are.
	Others []record.Name

	// SharesCatalog says that the catalog is outside the warehouse, so that the original may use it too.
	SharesCatalog bool

	// Served says that the catalog writes the metadata by itself, so that Varve can relocate nothing.
	Served bool
}

// RelocatedTable describes one table of a Relocation.
type RelocatedTable struct {
	Name record.Name

	// From is the warehouse that it names.
	From string

	// DataFiles counts those of its current snapshot.
	DataFiles int

	// Expired counts the earlier snapshots that are dropped, because some file of theirs is gone.
	Expired int
}

// PlanRelocation finds the tables that name another place than the warehouse, and checks that it has all their
// files. It changes nothing. The caller closes the result.
func PlanRelocation(ctx context.Context, options Options) (*Relocation, error) {
	t, err := newTarget(options)
	if err != nil {
		return nil, err
	}
	r, err := t.planRelocation(ctx)
	if err != nil {
		return nil, cmp.Or(err, t.Close())
	}
	return r, nil
}

// Close ends the connections.
func (r *Relocation) Close() error { return r.target.Close() }

func (t *target) planRelocation(ctx context.Context) (*Relocation, error) {
	r := &Relocation{target: t, RelocationReport: RelocationReport{
		To: shown(t.location), SharesCatalog: !t.holdsCatalog(), Served: t.catalog.traits().served,
	}}
	if r.Served {
		return r, nil
	}
	versions, err := t.listAll(ctx)
	if err != nil {
		return nil, err
	}
	if len(versions) == 0 {
		return r, t.checkHasNoTables()
	}
	required, err := t.registeredNames(ctx, versions[progressTable().Name])
	if err != nil {
		return nil, err
	}
	for _, name := range slices.SortedFunc(maps.Keys(versions), progressLast) {
		location := versions[name].location
		move, err := t.planMove(ctx, name, location, required[name] || name.Namespace == bookkeepingNamespace)
		switch {
		case err != nil:
			return nil, fmt.Errorf("table %s: %w", name, err)
		case move != nil:
			r.moves = append(r.moves, move)
			r.Tables = append(r.Tables, move.describe())
		case t.holdsCatalog() && !t.mayBeOwn(location):
			r.Others = append(r.Others, name)
		}
	}
	return r, nil
}

// progressLast orders names so that, where the catalog moves one table at a time, no flow starts before all have moved.
func progressLast(a, b record.Name) int {
	switch progressTable().Name {
	case a:
		return 1
	case b:
		return -1
	default:
		return tabledef.CompareNames(a, b)
	}
}

// checkHasNoTables fails for a warehouse whose catalog was left behind.
func (t *target) checkHasNoTables() error {
	files, err := t.store.List(t.location + "/" + bookkeepingNamespace)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(files, func(file objectstore.Object) bool { return metadataVersion(file.Name) >= 0 }) {
		return fault.Errorf("%s has the files of tables, and its catalog has no table", shown(t.location)).
			Fix("bring the catalog too, which by default is the file %s in the warehouse", catalogFile)
	}
	return nil
}

// registeredNames returns the tables that the progress table vouches for.
func (t *target) registeredNames(ctx context.Context, v version) (map[record.Name]bool, error) {
	progress := &bookkeepingTable{def: progressTable()}
	move, err := t.planMove(ctx, progress.def.Name, v.location, true)
	switch {
	case err != nil:
		return nil, fmt.Errorf("table %s: %w", progress.def.Name, err)
	case move != nil:
		progress.state = move.table
		err = progress.readRows(ctx)
	default:
		progress, err = t.readBookkeeping(ctx, progress.def)
	}
	if err != nil {
		return nil, err
	}
	r, err := registerIn(progress)
	if err != nil {
		return nil, err
	}
	names := map[record.Name]bool{}
	for _, flow := range progress.flows() {
		for _, name := range flow.Tables {
			names[name] = true
		}
	}
	if r != nil {
		maps.Copy(names, r.namesOf(everyFlow))
	}
	return names, nil
}

// Apply relocates the tables: in one transaction of a SQL catalog, and one at a time in Glue.
func (r *Relocation) Apply(ctx context.Context) error {
	if len(r.moves) == 0 {
		return nil
	}
	t := r.target
	if err := t.unlinkCatalog(ctx); err != nil {
		return err
	}
	files := t.newFileSet()
	changes, err := r.stage(ctx, files)
	if err != nil {
		files.discard()
		return err
	}
	err = t.publish(ctx, files, changes...)
	if _, stale := staleTable(err); stale {
		return fault.Errorf("%w", err).Fix("stop whatever else writes to its catalog, and run the command again")
	} else if err != nil {
		return err
	}
	for _, move := range r.moves {
		if err := t.removeAll(ctx, move.superseded()); err != nil {
			t.log.Warn("could not remove the files that name the old place; upkeep will",
				"table", move.name.String(), "cause", fault.Cause(err))
		}
	}
	return nil
}

func (r *Relocation) stage(ctx context.Context, files *fileSet) ([]*change, error) {
	_, err := inParallel(r.moves, func(move *tableMove) (none struct{}, _ error) {
		return none, move.replaceFiles(ctx, files)
	})
	if err != nil {
		return nil, err
	}
	if err := files.sync(); err != nil {
		return nil, err
	}
	return inParallel(r.moves, func(move *tableMove) (*change, error) { return move.stage(files) })
}

// unlinkCatalog gives the warehouse a catalog of its own, where a copy was made of links. The catalog is the one file
// that is written in place, so that would otherwise change the original's, or another backup's.
func (t *target) unlinkCatalog(ctx context.Context) error {
	if !t.holdsCatalog() {
		return nil
	}
	path := filepath.Join(t.path, catalogFile)
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	if stat, known := info.Sys().(*syscall.Stat_t); info.Mode().IsRegular() && (!known || stat.Nlink == 1) {
		return nil
	}
	if err := t.catalog.close(); err != nil {
		return err
	}
	linked, err := os.Open(path)
	if err != nil {
		return err
	}
	defer linked.Close()
	if err := objectstore.Folder(t.path).Put(ctx, catalogFile, linked); err != nil {
		return explainWrite(err)
	}
	target, err := linked.Stat()
	if err != nil {
		return err
	}
	if err := os.Chmod(path, target.Mode().Perm()); err != nil {
		return err
	}
	reopened, err := openSQLite(path, defaultCatalogName)
	if err == nil {
		t.catalog = reopened
	}
	return err
}
