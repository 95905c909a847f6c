// Package sql runs SQL over the history, at any instant.
//
// DuckDB runs each query. Varve's part is what the names in it mean:
//
//  1. What PostgreSQL spells otherwise than DuckDB is respelled (dialect.go).
//  2. DuckDB parses the text. Anything but a query is refused, and so is any way to name a file (guard.go).
//  3. The query's tables are pinned at one commit and one instant (bind.go).
//  4. Each name is replaced by a scan of that table's files (scan.go), or of a copy of its rows (spool.go).
//
// The text is edited in place and not printed from a tree, so DuckDB's errors lead back to what the user wrote.
// Each session has a DuckDB of its own, because a memory limit is a database's: a query that reaches it fails no other.
//
// It is exported only for the rest of Varve, and any release may change it.
package sql

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/internal/wait"
	"github.com/varve-cdc/varve/query/sql/driver"
	"github.com/varve-cdc/varve/query/sql/internal/workspace"
)

const (
	// sweepEvery is how long a cache may outlast the rows that it was made of.
	sweepEvery = 5 * time.Second

	// mostStarting is how many queries may work towards their first row at once, which is when they take most memory.
	mostStarting = 8
)

// Service has what the sessions of one process share.
type Service struct {
	limits     spec.SQL
	open       driver.Open
	workspace  *workspace.Workspace
	targets    []*target // in the order of the pipeline file
	operations *operations
	starting   chan struct{}

	mu       sync.Mutex
	sessions map[*Session]bool

	stop     context.CancelFunc
	sweeping sync.WaitGroup
}

// NewService does not connect to a target yet. The logger may be nil.
func NewService(p *spec.Pipeline, open driver.Open, logger *slog.Logger) (_ *Service, err error) {
	logger = spec.LoggerOrSilence(logger)
	s := &Service{
		limits: p.SQL, open: open, operations: newOperations(logger),
		starting: make(chan struct{}, mostStarting), sessions: map[*Session]bool{},
	}
	if s.workspace, err = workspace.Open(p.State, p.SQL.Cache); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	for _, name := range p.TargetNames {
		if !p.Targets[name].KeepsRows() {
			continue
		}
		t, err := newTarget(name, p.Targets[name], s.workspace)
		if err != nil {
			s.Close()
			return nil, err
		}
		s.targets = append(s.targets, t)
	}
	s.sweeping.Go(func() {
		for wait.For(ctx, sweepEvery) {
			s.sweep(ctx)
		}
	})
	return s, nil
}

// sweep drops the copies of rows that their tables no longer have, so that what is forgotten is in no cache.
func (s *Service) sweep(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for _, t := range s.targets {
		t.sweep(ctx)
	}
	for _, session := range s.openSessions() {
		session.sweep(ctx)
	}
}

func (s *Service) openSessions() []*Session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.sessions))
}

// Close is called once all sessions are closed.
func (s *Service) Close() {
	s.stop()
	s.sweeping.Wait()
	for _, t := range s.targets {
		t.close()
	}
	s.workspace.Close()
}

// HasTarget reports whether a session could be given a name as its target.
func (s *Service) HasTarget(name string) bool { return s.targetNamed(name) != nil }

func (s *Service) targetNames() (names []string) {
	for _, t := range s.targets {
		names = append(names, t.name)
	}
	return names
}

// Forget destroys all in a state folder that queries have left there and that may hold values: the copies of a
// bucket's files, and the history of the prompt.
func Forget(state string) error { return workspace.Clear(state) }

// HistoryFile returns where the prompt keeps the lines that were typed.
func HistoryFile(state string) string { return workspace.HistoryFile(state) }
