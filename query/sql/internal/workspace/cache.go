package workspace

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// Remote is a file that never changes, and that must be copied before DuckDB can read it.
type Remote struct {
	Table    string
	Location string
	Open     func(location string) (io.ReadCloser, error)
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}

func (w *Workspace) folderOf(table string) string { return filepath.Join(w.cache, digest(table)) }

// Copy holds a copy of a file, from the cache if that has one, and returns the path by which DuckDB reads it.
func (h *Hold) Copy(ctx context.Context, remote Remote) (string, error) {
	w := h.workspace
	cached := filepath.Join(w.folderOf(remote.Table), digest(remote.Location))
	if path, err := h.Local(cached); err == nil {
		_ = os.Chtimes(cached, time.Time{}, time.Now()) // It may just have been evicted.
		return path, nil
	}
	file, err := os.CreateTemp(w.work, "copy-")
	if err != nil {
		return "", err
	}
	path := h.add(file)
	size, err := download(ctx, remote, file)
	if err != nil || !w.keep(file, size, cached) {
		return path, errors.Join(err, os.Remove(file.Name()))
	}
	return path, nil
}

func download(ctx context.Context, remote Remote, to io.Writer) (size int64, err error) {
	from, err := remote.Open(remote.Location)
	if err != nil {
		return 0, err
	}
	defer from.Close()
	for err == nil {
		var n int64
		n, err = io.CopyN(to, from, 1<<20)
		size += n
		if ctx.Err() != nil {
			return size, ctx.Err()
		}
	}
	if errors.Is(err, io.EOF) {
		return size, nil
	}
	return size, err
}

// keep moves a file into the cache, and reports whether it could.
func (w *Workspace) keep(file *os.File, size int64, cached string) bool {
	if size > w.cacheLimit || file.Sync() != nil {
		return false
	}
	w.evicting.Lock()
	defer w.evicting.Unlock()
	if w.cached < 0 || w.cached+size > w.cacheLimit {
		w.cached = w.evictDownTo(w.cacheLimit - size)
	}
	w.cached += size
	return os.MkdirAll(filepath.Dir(cached), 0o700) == nil && os.Rename(file.Name(), cached) == nil
}

// evictDownTo removes the files that were used longest ago, and returns the size of the rest.
func (w *Workspace) evictDownTo(limit int64) (size int64) {
	type cachedFile struct {
		path string
		fs.FileInfo
	}
	var files []cachedFile
	_ = filepath.Walk(w.cache, func(path string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			files = append(files, cachedFile{path, info})
			size += info.Size()
		}
		return nil // Another process may be evicting too.
	})
	slices.SortFunc(files, func(a, b cachedFile) int { return a.ModTime().Compare(b.ModTime()) })
	for _, file := range files {
		if size > limit {
			_ = os.Remove(file.path)
			size -= file.Size()
		}
	}
	return size
}

// Retain removes the copies of a table's files but those at some locations.
func (w *Workspace) Retain(table string, locations []string) {
	entries, _ := os.ReadDir(w.folderOf(table)) // Then there are none.
	if len(entries) == 0 {
		return
	}
	live := map[string]bool{}
	for _, location := range locations {
		live[digest(location)] = true
	}
	for _, entry := range entries {
		if !live[entry.Name()] {
			_ = os.Remove(filepath.Join(w.folderOf(table), entry.Name())) // Another process may have done so.
		}
	}
	w.evicting.Lock()
	defer w.evicting.Unlock()
	w.cached = -1
}
