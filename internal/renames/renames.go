// Package renames remembers the names that a database's tables had before, so that what was said of a table
// under one name still holds under the next.
//
// A source notes a table's former names in its Origin, which is committed with its rows. But a table's
// options are needed before any source or target is open, so the names are also kept in a file. That is
// only a cache: where it is lost, the next run learns them again before it reads a row.
package renames

import (
	"cmp"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// Note is the part of a schema's Origin that has the table's former names, the oldest first.
type Note struct {
	Former []record.Name `json:"former,omitempty"`

	// Predecessor, unless nil, is the history that the table took along with its first copy.
	Predecessor *Predecessor `json:"predecessor,omitempty"`
}

// Predecessor is a name that a table has left, and that no other has taken.
type Predecessor struct {
	Table record.Name `json:"table"`

	// Until is when the versions under that name were closed. It is zero where the flow had stopped following the name.
	Until record.Stamp `json:"until,omitempty"`
}

// PredecessorIn returns that in a schema's Origin, or nil.
func PredecessorIn(origin string) *Predecessor {
	var note Note
	_ = json.Unmarshal([]byte(origin), &note) // A feed's has none.
	return note.Predecessor
}

// InOrigin returns the former names in a schema's Origin. That of a feed has none.
func InOrigin(origin string) []record.Name {
	var note Note
	if json.Unmarshal([]byte(origin), &note) != nil {
		return nil
	}
	return note.Former
}

// IsDropped reports whether a schema's Origin says that no table has its name any more.
func IsDropped(origin string) bool { return FootprintOf(origin).dropped }

// Merge returns a table's former names, followed by those of some others that are new and are not its own.
func Merge(table record.Name, former, others []record.Name) []record.Name {
	merged := slices.Clone(former)
	for _, name := range others {
		if name != table && !slices.Contains(merged, name) {
			merged = append(merged, name)
		}
	}
	return merged
}

// Registry has the former names of one source's tables. It is safe for concurrent use, and a nil one has none.
type Registry struct {
	path string

	mu      sync.Mutex
	former  map[record.Name][]record.Name // Nil until the file has been read.
	unsaved bool
}

type entry struct {
	Table record.Name `json:"table"`
	Note
}

// NewRegistry returns the registry that is kept in a file, which need not exist.
func NewRegistry(path string) *Registry { return &Registry{path: path} }

func (r *Registry) load() {
	if r.former != nil {
		return
	}
	r.former = map[record.Name][]record.Name{}
	var entries []entry
	if data, err := os.ReadFile(r.path); err != nil || json.Unmarshal(data, &entries) != nil {
		return
	}
	for _, e := range entries {
		r.former[e.Table] = e.Former
	}
}

// Former returns a table's former names, the oldest first.
func (r *Registry) Former(table record.Name) []record.Name {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.load()
	return r.former[table]
}

// All returns the former names of each table that has any.
func (r *Registry) All() map[record.Name][]record.Name {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.load()
	return maps.Clone(r.former)
}

// Learn adds to a table's former names, and returns those that were not known.
func (r *Registry) Learn(table record.Name, former []record.Name) []record.Name {
	if r == nil || len(former) == 0 {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.load()
	known := r.former[table]
	r.former[table] = Merge(table, known, former)
	learned := r.former[table][len(known):]
	r.unsaved = r.unsaved || len(learned) > 0
	return learned
}

// Save writes the file, if anything has been learned.
func (r *Registry) Save() error {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.unsaved {
		return nil
	}
	var entries []entry
	for table, former := range r.former {
		entries = append(entries, entry{table, Note{Former: former}})
	}
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Compare(a.Table.String(), b.Table.String()) })
	if err := r.write(entries); err != nil {
		return fault.Errorf("note the former names of tables: %w", err).
			Fix("make the state folder writable")
	}
	r.unsaved = false
	return nil
}

func (r *Registry) write(entries []entry) error {
	data, err := json.Marshal(entries)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(r.path), 0o700); err != nil {
		return err
	}
	draft, err := os.OpenFile(r.path+".draft", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = draft.Write(data)
	if err := cmp.Or(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), r.path)
}
