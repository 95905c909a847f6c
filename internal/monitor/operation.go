package monitor

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// The kinds of operation.
const (
	KindBatch      = "batch"
	KindCopy       = "copy"
	KindCompaction = "compaction"
	KindQuery      = "query"
	KindConnection = "connection"
)

const (
	// operationsKept is for each kind, so that batches do not push the others out.
	operationsKept = 1000

	// logEvery keeps a real-time flow's batches from flooding the log. The rest are logged for debugging.
	logEvery = time.Second
)

// Operation is a piece of work. Only a connection or a query of SQL is known before it has ended.
type Operation struct {
	ID      string    `json:"id"`
	Kind    string    `json:"kind"`
	Flow    string    `json:"flow"`
	Table   string    `json:"table,omitempty"`
	Rows    int64     `json:"rows"`
	Started time.Time `json:"started_at"`
	Seconds float64   `json:"seconds"`
	Timings Timings   `json:"timings"`
	Error   string    `json:"error,omitempty"`

	// These are of SQL.
	Running    bool   `json:"running,omitempty"`
	Connection string `json:"connection,omitempty"` // the id of a query's connection
	Client     string `json:"client,omitempty"`
}

// Ended returns when the operation did, or now if it is running.
func (o Operation) Ended() time.Time {
	return o.Started.Add(time.Duration(o.Seconds * float64(time.Second)))
}

// Timings divide an operation's seconds.
type Timings struct {
	Wait   float64 `json:"wait"`   // for a batch's changes, or for a turn
	Work   float64 `json:"work"`   // reconciling, rewriting or scanning
	Commit float64 `json:"commit"` // in the target
}

// Record notes an operation that ends now. One without a flow is given the part's.
func (p *Part) Record(o Operation, err error) {
	if p == nil {
		return
	}
	now, level := time.Now(), slog.LevelDebug
	o.Started, o.Seconds = o.Started.UTC(), now.Sub(o.Started).Seconds()
	if err != nil {
		o.Error = fault.Cause(err)
	}
	b := p.board
	p.update(func(p *Part) {
		if o.Flow == "" && len(p.flows) > 0 {
			o.Flow = p.flows[0].Name
		}
		b.operations[o.Kind] = appendRecent(b.operations[o.Kind], o, operationsKept)
		if f := b.flow(o.Flow); o.Kind != KindBatch || err != nil {
			level = slog.LevelInfo
		} else if f != nil && o.Rows > 0 && now.Sub(f.logged) >= logEvery {
			level = slog.LevelInfo
			f.logged = now
		}
	})
	b.timers.observe(o)
	if ctx := context.Background(); b.logger.Enabled(ctx, level) {
		b.logger.LogAttrs(ctx, level, o.Kind, o.attrs()...)
	}
}

func (o Operation) attrs() []slog.Attr {
	attrs := []slog.Attr{slog.String("flow", o.Flow), slog.String("operation", o.ID)}
	if o.Table != "" {
		attrs = append(attrs, slog.String("table", o.Table))
	}
	took := time.Duration((o.Timings.Work + o.Timings.Commit) * float64(time.Second)).Round(10 * time.Microsecond)
	attrs = append(attrs, slog.Int64("rows", o.Rows), slog.String("took", took.String()))
	if o.Error != "" {
		attrs = append(attrs, slog.Bool("failed", true)) // whoever gets the error reports it
	}
	return attrs
}

// Operations returns the recent ones, the last to end first.
func (b *Board) Operations() (all []Operation) {
	b.mu.Lock()
	for _, ofKind := range b.operations {
		all = append(all, ofKind...)
	}
	b.mu.Unlock()
	slices.SortStableFunc(all, func(a, b Operation) int { return b.Ended().Compare(a.Ended()) })
	return all
}

// Meter counts and times the batches of one sink. The zero value is ready, and is for one goroutine.
type Meter struct {
	Counts
	copies              bool
	began, cut, planned time.Time
}

// Take notes a chunk of the batch under way, and returns how many of its records could not be read.
func (m *Meter) Take(chunk *record.Chunk) (rejects int64) {
	changes, rejects, copies := survey(chunk)
	m.Changes += changes
	m.copies = m.copies || copies
	if m.began.IsZero() && len(chunk.Changes) > 0 {
		m.began = time.Now()
	}
	return rejects
}

// Cut says that the batch takes no more.
func (m *Meter) Cut() {
	m.cut = time.Now()
	if m.began.IsZero() {
		m.began = m.cut
	}
}

// Planned says that only the commit is left.
func (m *Meter) Planned() { m.planned = time.Now() }

// End records the batch, and begins the next.
func (m *Meter) End(ctx context.Context, id string, err error) {
	if m.planned.IsZero() {
		m.Planned()
	}
	o := Operation{ID: id, Kind: KindBatch, Rows: m.Changes, Started: m.began,
		Timings: Timings{
			Wait: m.cut.Sub(m.began).Seconds(), Work: m.planned.Sub(m.cut).Seconds(), Commit: time.Since(m.planned).Seconds(),
		}}
	if m.copies {
		o.Kind = KindCopy
	}
	part := Of(ctx)
	part.Record(o, err)
	if err == nil {
		part.Count(m.Counts)
	}
	*m = Meter{}
}

// Count adds to the counts of the part's flow.
func (p *Part) Count(counts Counts) {
	p.update(func(p *Part) {
		if len(p.flows) > 0 {
			p.flows[0].counts.add(counts)
		}
	})
}

// survey counts what stands for a row in a chunk.
func survey(chunk *record.Chunk) (changes, rejects int64, copies bool) {
	changes = int64(len(chunk.Changes))
	for i := range chunk.Changes {
		switch chunk.Changes[i].Op {
		case record.Describe, record.BeginResync:
			changes--
		case record.BeginCopy, record.EndResync, record.BeginParts, record.EndParts:
			changes--
			copies = true
		case record.Part:
			copies = true
		case record.Reject:
			rejects++
		}
	}
	return changes, rejects, copies
}
