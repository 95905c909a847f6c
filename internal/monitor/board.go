// Package monitor keeps what a running pipeline reports of itself: the state of its flows,
// how far behind they are, and their recent operations.
//
// A context carries a [Part] to the code that does the work, so no contract has to know
// of it. Where a context has none, every report does nothing.
package monitor

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"
)

// Board holds the reports of one run. Its methods, and those of its parts and inputs,
// may be called from any goroutine.
type Board struct {
	logger *slog.Logger
	began  time.Time
	timers timers

	measuring sync.Mutex // held while the sources are asked
	measured  time.Time

	mu         sync.Mutex
	flows      []*flow
	inputs     []*Input
	operations map[string][]Operation // the last of each kind, oldest first
}

// Plan describes a flow before it runs.
type Plan struct {
	Name    string
	Paths   [][]string // from a source or another flow, through the steps, to the destinations
	Inputs  []*Input
	Folders []string // of its state
}

type flow struct {
	Plan
	parts      []*Part
	counts     Counts
	lastError  *Problem
	omissions  Omissions
	logged     time.Time // its last operation
	stateBytes int64
	series     []Sample
}

// Counts are what a flow has done with its records.
type Counts struct {
	Changes  int64 `json:"changes"`
	Late     int64 `json:"late"`
	Bad      int64 `json:"bad"`
	Ties     int64 `json:"ties"`
	Unmet    int64 `json:"unmet_expectations"`
	Restarts int64 `json:"restarts"`
}

func (c *Counts) add(more Counts) {
	c.Changes += more.Changes
	c.Late += more.Late
	c.Bad += more.Bad
	c.Ties += more.Ties
	c.Unmet += more.Unmet
	c.Restarts += more.Restarts
}

// New returns a board with no flows. The logger is given operations and warnings.
func New(logger *slog.Logger) *Board {
	return &Board{logger: logger, began: time.Now(), timers: newTimers(), operations: map[string][]Operation{}}
}

// Add puts a flow on the board.
func (b *Board) Add(plan Plan) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.flows = append(b.flows, &flow{Plan: plan})
}

func (b *Board) flow(name string) *flow {
	if at := slices.IndexFunc(b.flows, func(f *flow) bool { return f.Name == name }); at >= 0 {
		return b.flows[at]
	}
	return nil
}

type partKey struct{}

// In returns a context whose work reports to the board.
func (b *Board) In(ctx context.Context) context.Context {
	return context.WithValue(ctx, partKey{}, &Part{board: b})
}

// Of returns the part that a context's work belongs to, or nil.
func Of(ctx context.Context) *Part {
	part, _ := ctx.Value(partKey{}).(*Part)
	return part
}

// Carry gives a context the part of another.
func Carry(from, to context.Context) context.Context {
	return context.WithValue(to, partKey{}, Of(from))
}

// Add counts records of a flow, which need not be that of the context's part.
func Add(ctx context.Context, flow string, counts Counts) {
	Of(ctx).update(func(p *Part) {
		if f := p.board.flow(flow); f != nil {
			f.counts.add(counts)
		}
	})
}
