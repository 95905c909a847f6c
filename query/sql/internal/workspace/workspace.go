// Package workspace keeps the files of SQL queries: what they spill, and copies of a bucket's files.
//
//	sql/cache/TABLE/FILE   copies, which all processes share
//	sql/history            what was typed at the prompt
//	sql/varve-work-…/      one process's, locked for as long as it lives
//
// A query holds each of its files open, and DuckDB reads them by their descriptors. So neither a table's maintenance
// nor another process's eviction takes a file from under it, and no process has to know of another.
package workspace

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"github.com/varve-cdc/varve/internal/fault"
)

const (
	rootName   = "sql"
	cacheName  = "cache"
	workPrefix = "varve-work-"
	lockName   = "lock"
)

// Workspace is one process's.
type Workspace struct {
	work string
	lock *flock.Flock

	cache      string
	cacheLimit int64

	// evicting guards cached, which is the cache's size as far as this process knows, or -1 before it has looked.
	evicting sync.Mutex
	cached   int64
}

// Open makes a workspace in a state folder. If that is not this user's, it takes a temporary folder, cache and all,
// since `varve forget` would not find or could not delete what was left there.
func Open(state string, cacheLimit int64) (w *Workspace, err error) {
	root := filepath.Join(state, rootName)
	isShared := isOwn(state) && os.MkdirAll(root, 0o700) == nil && syscall.Access(root, writable) == nil
	if !isShared {
		root = os.TempDir()
	}
	removeAbandoned(root)
	w = &Workspace{cacheLimit: cacheLimit, cached: -1}
	if w.work, err = os.MkdirTemp(root, workPrefix); err == nil {
		w.lock = flock.New(filepath.Join(w.work, lockName))
		err = w.lock.Lock()
	}
	if err != nil {
		return nil, fault.Errorf("cannot make a folder for the files of queries: %w", err).
			Fix("make the state folder writable, or set TMPDIR to a folder that is")
	}
	w.cache = filepath.Join(w.work, cacheName)
	if isShared {
		w.cache = filepath.Join(root, cacheName)
	}
	return w, nil
}

// writable is W_OK of access(2).
const writable = 2

func isOwn(path string) bool {
	info, err := os.Stat(path)
	return err == nil && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}

// removeAbandoned removes the folders of processes that have died.
func removeAbandoned(root string) {
	entries, _ := os.ReadDir(root) // Then there are none.
	for _, entry := range entries {
		folder := filepath.Join(root, entry.Name())
		if !strings.HasPrefix(entry.Name(), workPrefix) || !entry.IsDir() || !isOwn(folder) || isBeingMade(folder) {
			continue
		}
		lock := flock.New(filepath.Join(folder, lockName))
		if free, _ := lock.TryLock(); free {
			_ = os.RemoveAll(folder) // The next process tries again.
		}
		_ = lock.Close()
	}
}

// isBeingMade reports whether a folder is so new and so empty that its process may be about to lock it.
func isBeingMade(folder string) bool {
	info, err := os.Stat(folder)
	entries, _ := os.ReadDir(folder)
	return err == nil && len(entries) <= 1 && time.Since(info.ModTime()) < time.Minute
}

// HistoryFile returns where the prompt keeps its lines.
func HistoryFile(state string) string { return filepath.Join(state, rootName, "history") }

// Clear destroys the cache and the history in a state folder, and what dead processes have left there.
func Clear(state string) error {
	root := filepath.Join(state, rootName)
	removeAbandoned(root)
	return errors.Join(os.RemoveAll(filepath.Join(root, cacheName)), os.RemoveAll(HistoryFile(state)))
}

// Close removes the process's own files.
func (w *Workspace) Close() {
	_ = os.RemoveAll(w.work) // The next process tries again.
	_ = w.lock.Close()
}

// SpillFolder returns a path that is the process's own, for a folder that need not exist.
func (w *Workspace) SpillFolder(name string) string { return filepath.Join(w.work, name) }

// Readable returns the folders that DuckDB must be allowed, besides the local warehouses.
func (w *Workspace) Readable() []string { return []string{descriptors, w.cache} }
