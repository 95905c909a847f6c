package txlog

import (
	"context"
	"slices"
	"time"

	"github.com/varve-cdc/varve/record"
)

// Resync is the tables of a snapshot that are being compared with the target while the
// log goes on. T is a source's own handle on a table. A nil Resync is never done.
type Resync[T comparable] struct {
	writer   *Writer
	schemaOf func(T) *record.Schema
	schemas  map[T]*record.Schema // as they were at the snapshot
	taken    time.Time
	spoiled  bool

	stop context.CancelFunc
	done chan struct{}
	err  error
}

// BeginResync says, between transactions, that the log has reached the snapshot of some
// tables. Unless that fails, it starts compare on a goroutine, which Stop or End ends.
func BeginResync[T comparable](
	ctx context.Context, w *Writer, tables []T, schemaOf func(T) *record.Schema, taken time.Time,
	compare func(context.Context) error,
) (*Resync[T], error) {
	r := &Resync[T]{
		writer: w, schemaOf: schemaOf, schemas: map[T]*record.Schema{}, taken: taken, done: make(chan struct{}),
	}
	if err := w.Barrier(); err != nil {
		return nil, err
	}
	for _, t := range tables {
		r.schemas[t] = schemaOf(t)
		if err := w.Add(record.Change{Schema: r.schemas[t], Op: record.BeginResync}); err != nil {
			return nil, err
		}
	}
	if err := w.Flush(); err != nil {
		return nil, err
	}
	ctx, r.stop = context.WithCancel(ctx)
	go func() {
		defer close(r.done)
		r.err = compare(ctx)
	}()
	return r, nil
}

// Spoil says that a table may have changed in a way that the log does not show.
func (r *Resync[T]) Spoil(table T) {
	if r != nil && r.schemas[table] != nil {
		r.spoiled = true
	}
}

// Done is closed when the comparison has ended.
func (r *Resync[T]) Done() <-chan struct{} {
	if r == nil {
		return nil
	}
	return r.done
}

// IsDone reports whether the comparison has ended.
func (r *Resync[T]) IsDone() bool {
	if r == nil {
		return false
	}
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// Stop ends the comparison, waits for that, and returns its error.
func (r *Resync[T]) Stop() error {
	if r == nil {
		return nil
	}
	r.stop()
	<-r.done
	return r.err
}

// End has the differences stored, at a stamp of their own, for those of the followed tables
// that were compared. It asks endGap for each one's gap, and the caller ends the transaction.
//
// Where one was spoiled or has another schema, it stores nothing. All must then be
// copied again, and the log waits for that.
func (r *Resync[T]) End(
	followed []T, position record.Position, endGap func(T, record.Stamp) record.Gap,
) (stored bool, err error) {
	if err := r.Stop(); err != nil {
		return false, err
	}
	tables := slices.DeleteFunc(slices.Clone(followed), func(t T) bool { return r.schemas[t] == nil })
	if r.spoiled || slices.ContainsFunc(tables, func(t T) bool { return r.schemaOf(t) != r.schemas[t] }) {
		return false, nil
	}
	if err := r.writer.Barrier(); err != nil {
		return false, err
	}
	stamp, err := r.writer.NextStamp(position, r.taken)
	if err != nil {
		return false, err
	}
	for _, t := range tables {
		gap := endGap(t, stamp) // it may give the table's schema another Origin
		if err := r.writer.beginOwn(record.Change{Schema: r.schemaOf(t), Op: record.EndResync}, position, gap); err != nil {
			return false, err
		}
	}
	return true, nil
}
