package iceberg

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	ice "github.com/apache/iceberg-go"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/objectstore"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/iceberg/internal/metadata"
)

// This file finds the files of a table that is to be relocated.

// tableMove is one table's part in a Relocation.
type tableMove struct {
	name   record.Name
	folder tableFolder

	// warehouse is the location of the one that the table goes to.
	warehouse string

	// table is as the catalog has it. It reads through movedStorage.
	table *tableState

	// sizes has all that the table's new folder held before anything was written, by location.
	sizes map[string]int64

	// needed has what the snapshots that stay lead to, and expired the ids of the others.
	needed  fileTree
	expired []int64

	// dataFiles counts those of the current snapshot.
	dataFiles int

	// manifests has what each manifest that has been read leads to.
	manifests map[string]fileTree

	// replaced has the files that have been written again, by their old locations.
	replaced map[string]replacement
}

// fileTree has files by the locations that the table names.
type fileTree map[string]treeFile

func (t fileTree) count(role fileRole) (files int) {
	for _, file := range t {
		if file.role == role {
			files++
		}
	}
	return files
}

// treeFile is a file that a snapshot leads to.
type treeFile struct {
	role fileRole

	// rows is set for position deletes.
	rows int64
}

// fileRole says how a file is relocated. A file names only files of earlier roles.
type fileRole int

const (
	roleData fileRole = iota // Equality deletes, too, name no file.
	rolePositionDeletes
	roleVectors
	roleManifest
	roleList
)

// errNotCopied marks a file that the new place lacks, or has only in part.
var errNotCopied = errors.New("the warehouse is not whole")

func notCopied(format string, args ...any) error {
	return fault.Errorf("%w: %w", errNotCopied, fmt.Errorf(format, args...)).
		Fix("copy the catalog and then the files again, or restore that file; nothing has been changed")
}

// planMove returns nil for a table that stays as it is. One that is not required may be anybody's.
func (t *target) planMove(ctx context.Context, name record.Name, location string, required bool) (*tableMove, error) {
	folder, own := tableFolderOf(location)
	if !own {
		return nil, nil
	}
	displaced, err := t.isDisplaced(folder)
	if err != nil || !displaced && !t.isReachedByLink(folder) {
		return nil, err
	}
	m := &tableMove{
		name: name, folder: folder, warehouse: t.location, sizes: map[string]int64{}, needed: fileTree{},
		manifests: map[string]fileTree{}, replaced: map[string]replacement{},
	}
	if displaced {
		if err := m.checkNotShared(); err != nil {
			return nil, err
		}
	}
	listed, err := t.store.List(t.location + folder.name)
	if err != nil || len(listed) == 0 && !required {
		return nil, err
	}
	for _, file := range listed {
		m.sizes[file.Name] = file.Size
	}
	store := movedStorage{storage: t.store, move: m}
	meta, err := readMetadata(store, location)
	if err != nil || meta.Properties()[propFormat] == "" {
		return nil, err
	}
	if m.table, err = newTableState(store, name, location, meta); err != nil {
		return nil, err
	}
	return m, m.findFiles(ctx)
}

// isReachedByLink reports whether a table names this very warehouse, but through a link that the pipeline file does
// without. It is usable, and relocating it lets the link go.
func (t *target) isReachedByLink(folder tableFolder) bool {
	path := objectstore.PathOf(folder.warehouse)
	if t.path == "" || path == t.path || !objectstore.SameFolder(folder.warehouse, t.location) {
		return false
	}
	resolved, err := filepath.EvalSymlinks(path)
	return err == nil && resolved != path
}

// checkNotShared refuses a copy that has a link to one of the original's folders.
func (m *tableMove) checkNotShared() error {
	for _, folder := range []string{m.folder.name + metadataFolder, m.folder.name + dataFolder} {
		if objectstore.SameFolder(m.folder.warehouse+folder, m.warehouse+folder) {
			return fault.Errorf("%s is the original's own folder, reached through a link", shown(m.warehouse+folder)).
				Fix("copy what the links lead to, as `cp -RL` does")
		}
	}
	return nil
}

// findFiles gives up an earlier snapshot that is not whole, unless a tag or a branch names it.
func (m *tableMove) findFiles(ctx context.Context) error {
	named := slices.Collect(maps.Values(maps.Collect(m.table.meta.Refs())))
	for _, snapshot := range m.table.meta.Snapshots() {
		tree, err := m.filesOf(ctx, snapshot)
		switch {
		case errors.Is(err, errNotCopied) && !slices.Contains(named, snapshot.SnapshotID):
			m.expired = append(m.expired, snapshot.SnapshotID)
		case err != nil:
			return err
		default:
			maps.Copy(m.needed, tree)
		}
		if snapshot == m.table.meta.CurrentSnapshot() {
			m.dataFiles = tree.count(roleData)
		}
	}
	return nil
}

func (m *tableMove) filesOf(ctx context.Context, snapshot *metadata.Snapshot) (fileTree, error) {
	list, err := readManifestList(m.table.store, snapshot)
	if err != nil {
		return nil, err
	}
	tree := fileTree{snapshot.ManifestList: {role: roleList}}
	for _, manifest := range list {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if m.manifests[manifest.FilePath()] == nil {
			if m.manifests[manifest.FilePath()], err = m.filesIn(manifest); err != nil {
				return nil, err
			}
		}
		maps.Copy(tree, m.manifests[manifest.FilePath()])
	}
	return tree, nil
}

func (m *tableMove) filesIn(manifest ice.ManifestFile) (fileTree, error) {
	if err := m.checkSize(manifest.FilePath(), manifest.Length()); err != nil {
		return nil, err
	}
	tree := fileTree{manifest.FilePath(): {role: roleManifest}}
	err := eachEntry(m.table.store, []ice.ManifestFile{manifest}, func(entry ice.ManifestEntry) error {
		file := entry.DataFile()
		switch {
		case file.ContentType() != ice.EntryContentPosDeletes:
			tree[file.FilePath()] = treeFile{role: roleData}
		case file.FileFormat() == ice.PuffinFile:
			tree[file.FilePath()] = treeFile{role: roleVectors}
		default:
			tree[file.FilePath()] = treeFile{role: rolePositionDeletes, rows: file.Count()}
		}
		return m.checkSize(file.FilePath(), file.FileSizeBytes())
	})
	if err != nil {
		return nil, err
	}
	return tree, nil
}

// find returns where the new place has a file that the table names.
func (m *tableMove) find(location string) (string, error) {
	here, inFolder := m.folder.in(m.warehouse, location)
	if !inFolder {
		return "", fault.Errorf("another engine put its file %s outside its folder, so a copy would share it", shown(location)).
			Fix("in the warehouse's old place, have that engine rewrite the table into its own folder; then copy it again")
	}
	if _, present := m.sizes[here]; !present {
		return "", notCopied("%s: %w", shown(here), fs.ErrNotExist)
	}
	return here, nil
}

func (m *tableMove) checkSize(location string, size int64) error {
	here, err := m.find(location)
	if err == nil && m.sizes[here] != size {
		return notCopied("%s has %d bytes, and should have %d", shown(here), m.sizes[here], size)
	}
	return err
}

func (m *tableMove) describe() RelocatedTable {
	return RelocatedTable{Name: m.name, From: shown(m.folder.warehouse), DataFiles: m.dataFiles, Expired: len(m.expired)}
}

// movedStorage opens, for each file that a table names, the one in its new place.
type movedStorage struct {
	storage
	move *tableMove
}

func (s movedStorage) Open(location string) (objectstore.Reader, error) {
	here, err := s.move.find(location)
	if err != nil {
		return nil, err
	}
	return s.storage.Open(here)
}
