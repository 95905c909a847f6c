package workspace

import (
	"fmt"
	"os"
	"sync"
)

// descriptors is the folder in which a process finds its open files, also those that have been deleted.
const descriptors = "/dev/fd"

// Hold has the open files of one query. Several goroutines may add to it.
type Hold struct {
	workspace *Workspace

	mu    sync.Mutex
	files []*os.File
}

// NewHold returns one with no files.
func (w *Workspace) NewHold() *Hold { return &Hold{workspace: w} }

// add returns the path by which DuckDB reads a file.
func (h *Hold) add(file *os.File) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.files = append(h.files, file)
	return fmt.Sprintf("%s/%d", descriptors, file.Fd())
}

// Local holds a file, and returns the path by which DuckDB reads it.
func (h *Hold) Local(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	return h.add(file), nil
}

// Temporary holds a new file that has no name, so that a crash leaves nothing.
func (h *Hold) Temporary() (file *os.File, path string, err error) {
	if file, err = os.CreateTemp(h.workspace.work, "rows-"); err != nil {
		return nil, "", err
	}
	return file, h.add(file), os.Remove(file.Name())
}

// Release closes the files.
func (h *Hold) Release() {
	for _, file := range h.files {
		_ = file.Close() // None is to be kept.
	}
	h.files = nil
}
