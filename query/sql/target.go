package sql

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"sync"

	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/query"
	"github.com/varve-cdc/varve/query/sql/internal/workspace"
	"github.com/varve-cdc/varve/record"
)

// target is one of the pipeline's, with what all sessions have learned of it.
type target struct {
	name      string
	options   spec.Target
	workspace *workspace.Workspace

	// shared stays open for all queries if the target has files. Any other is opened for each query, since its
	// snapshots hold transactions.
	shared merge.Target

	// folder is the real path of a local warehouse, or empty.
	folder string

	mu sync.Mutex

	// names were listed while the flows had the tables that followed spells.
	names    []record.Name
	followed string

	listings map[record.Name]listing
}

// listing has the files of the version of a table that is at a location.
type listing struct {
	location string
	files    merge.Files
}

func newTarget(name string, options spec.Target, w *workspace.Workspace) (*target, error) {
	t := &target{name: name, options: options, workspace: w, listings: map[record.Name]listing{}}
	opened, err := options.Open(nil)
	if err != nil {
		return nil, fmt.Errorf("target %s: %w", name, err)
	}
	files, ok := opened.(merge.FileTarget)
	if !ok {
		return t, opened.Close()
	}
	t.shared = opened
	if folder := files.Folder(); folder != "" {
		t.folder = realPath(folder)
	}
	return t, nil
}

// realPath follows the links in a path, as far as it exists.
func realPath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(realPath(parent), filepath.Base(path))
	}
	return path
}

func (t *target) close() {
	if t.shared != nil {
		_ = t.shared.Close() // Nothing was written.
	}
}

// connections are the targets that one statement has opened.
type connections map[*target]merge.Target

func (c connections) to(t *target) (_ merge.Target, err error) {
	if t.shared != nil {
		return t.shared, nil
	}
	if c[t] == nil {
		opened, err := t.options.Open(nil)
		if err != nil {
			return nil, err
		}
		c[t] = opened
	}
	return c[t], nil
}

func (c connections) close() {
	for t, opened := range c {
		_ = opened.Close() // Nothing was written.
		delete(c, t)
	}
}

func (c connections) pin(ctx context.Context, t *target, names []record.Name) (*query.Commit, error) {
	opened, err := c.to(t)
	if err != nil {
		return nil, err
	}
	return query.Pin(ctx, opened, names)
}

// tables returns the names of a target's tables. To list them costs a read of each, so the last list serves for as
// long as the flows follow the same tables.
func (c connections) tables(ctx context.Context, t *target) ([]record.Name, error) {
	opened, err := c.to(t)
	if err != nil {
		return nil, err
	}
	flows, err := opened.Flows(ctx)
	if err != nil {
		return nil, err
	}
	var followed strings.Builder
	for _, progress := range flows {
		fmt.Fprintf(&followed, "%q%q", progress.Flow, progress.Tables)
	}
	t.mu.Lock()
	names, isCurrent := t.names, t.followed == followed.String()
	t.mu.Unlock()
	if names != nil && isCurrent {
		return names, nil
	}
	if names, err = opened.Tables(ctx); err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.names = names
	t.followed = followed.String()
	return names, nil
}

// forgetNames has the tables listed again when they are next asked for.
func (t *target) forgetNames() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.names = nil
}

// cacheKey names a table in the cache of files.
func (t *target) cacheKey(name record.Name) string {
	return query.Place{Target: t.name, Name: name}.Spelled()
}

// filesOf returns nil for a table that is not in files.
func (t *target) filesOf(snapshot merge.Snapshot) (merge.Files, error) {
	inFiles, ok := snapshot.(merge.FileSnapshot)
	if !ok {
		return nil, nil
	}
	stored := snapshot.Stored()
	t.mu.Lock()
	last := t.listings[stored.Name]
	t.mu.Unlock()
	if last.files != nil && last.location == stored.Location {
		return last.files, nil
	}
	files, err := inFiles.Files(last.files)
	if err != nil {
		return nil, err
	}
	t.workspace.Retain(t.cacheKey(stored.Name), files.Locations())
	t.mu.Lock()
	defer t.mu.Unlock()
	t.listings[stored.Name] = listing{location: stored.Location, files: files}
	return files, nil
}

// sweep lists the tables again once anything in the target has been forgotten. That drops the copies of the files that
// they no longer have, and those files' least and greatest values.
func (t *target) sweep(ctx context.Context) {
	t.mu.Lock()
	listings := maps.Clone(t.listings)
	t.mu.Unlock()
	if len(listings) == 0 {
		return
	}
	commit, err := query.Pin(ctx, t.shared, nil)
	if err != nil || !commit.HasErasures() {
		return
	}
	for name := range listings {
		snapshot, err := t.shared.Open(ctx, name)
		if errors.Is(err, merge.ErrNoTable) {
			t.workspace.Retain(t.cacheKey(name), nil)
			t.mu.Lock()
			delete(t.listings, name)
			t.mu.Unlock()
		}
		if err != nil {
			continue
		}
		// A query that began earlier may have copied a file since the table was last listed.
		if files, err := t.filesOf(snapshot); err == nil {
			t.workspace.Retain(t.cacheKey(name), files.Locations())
		}
	}
}
