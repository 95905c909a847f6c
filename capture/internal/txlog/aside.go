package txlog

import (
	"context"

	"github.com/varve-cdc/varve/record"
)

// Aside is work that goes on while the log is read. A nil Aside is never done.
type Aside struct {
	stop context.CancelFunc
	done chan struct{}
	err  error
}

// StartAside starts work on a goroutine, which Stop ends.
func StartAside(ctx context.Context, work func(context.Context) error) *Aside {
	a := &Aside{done: make(chan struct{})}
	ctx, a.stop = context.WithCancel(ctx)
	go func() {
		defer close(a.done)
		a.err = work(ctx)
	}()
	return a
}

// Done is closed when the work has ended.
func (a *Aside) Done() <-chan struct{} {
	if a == nil {
		return nil
	}
	return a.done
}

// IsDone reports whether the work has ended.
func (a *Aside) IsDone() bool {
	if a == nil {
		return false
	}
	select {
	case <-a.done:
		return true
	default:
		return false
	}
}

// Stop ends the work, waits for that, and returns its error.
func (a *Aside) Stop() error {
	if a == nil {
		return nil
	}
	a.stop()
	<-a.done
	return a.err
}

// BeginResync says, between transactions, that the log has reached the snapshot of some tables.
func (w *Writer) BeginResync(schemas []*record.Schema) error {
	if err := w.Barrier(); err != nil {
		return err
	}
	for _, schema := range schemas {
		if err := w.Add(record.Change{Schema: schema, Op: record.BeginResync}); err != nil {
			return err
		}
	}
	return w.Flush()
}

// EndResync is BeginCopy for a table that has been compared. The caller calls it for
// all the tables of BeginResync, and only then End.
func (w *Writer) EndResync(schema *record.Schema, position record.Position, gap record.Gap) error {
	return w.beginOwn(record.EndResync, schema, position, gap)
}
