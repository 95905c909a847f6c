package sql

import (
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/varve-cdc/varve/internal/monitor"
)

// operationsKept is how many that have ended are remembered.
const operationsKept = 1000

// operations are a service's connections and queries. They keep no SQL and no message of an error, since those hold
// values, which all who have the token would see and `forget` would not reach.
type operations struct {
	logger *slog.Logger

	mu      sync.Mutex
	running map[string]*operation
	ended   []monitor.Operation
}

type operation struct {
	monitor.Operation
	cancel func()
}

func newOperations(logger *slog.Logger) *operations {
	return &operations{logger: logger, running: map[string]*operation{}}
}

// begin returns the id that it gives an operation.
func (all *operations) begin(o monitor.Operation, cancel func()) string {
	o.ID = uuid.NewString()
	o.Started = time.Now().UTC()
	o.Running = true
	all.mu.Lock()
	defer all.mu.Unlock()
	all.running[o.ID] = &operation{o, cancel}
	return o.ID
}

func (all *operations) update(id string, change func(*monitor.Operation)) {
	all.mu.Lock()
	defer all.mu.Unlock()
	change(&all.running[id].Operation)
}

func (all *operations) end(id string, rows int64, err error) {
	all.mu.Lock()
	o := all.running[id].untilNow()
	o.Running = false
	o.Rows = rows
	if err != nil {
		o.Error = "SQLSTATE " + AsError(err).Code
	}
	delete(all.running, id)
	all.ended = append(all.ended[max(0, len(all.ended)+1-operationsKept):], o)
	all.mu.Unlock()
	all.logger.Debug(o.Kind, "operation", o.ID, "rows", o.Rows, "seconds", o.Seconds, "error", o.Error)
}

func (o *operation) untilNow() monitor.Operation {
	shown := o.Operation
	shown.Seconds = time.Since(o.Started).Seconds()
	shown.Timings.Work = shown.Seconds - shown.Timings.Wait
	return shown
}

// Operations returns the connections and queries that are running, and the last that have ended.
func (s *Service) Operations() []monitor.Operation {
	s.operations.mu.Lock()
	defer s.operations.mu.Unlock()
	all := slices.Clone(s.operations.ended)
	for _, o := range s.operations.running {
		all = append(all, o.untilNow())
	}
	return all
}

// Cancel ends a query or a connection, and reports whether it was running.
func (s *Service) Cancel(id string) bool {
	s.operations.mu.Lock()
	o := s.operations.running[id]
	s.operations.mu.Unlock()
	if o != nil {
		o.cancel()
	}
	return o != nil
}
