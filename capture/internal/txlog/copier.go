package txlog

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/internal/threshold"
	"github.com/varve-cdc/varve/record"
)

const (
	// A part is sized to have about partBytes, and to be read within partTime.
	partBytes = 12 << 20 / threshold.Divisor
	partTime  = 250 * time.Millisecond

	// rowOverhead is what a row of a part takes beside its values.
	rowOverhead = 32

	// A window that has had this many changes is emptied, if the source allows that.
	tidyWindowChanges = mostWindowKeys / 16

	// A copy that cannot go on tries again after a pause, which doubles.
	shortestPause = 20 * time.Millisecond
	warningPause  = 5 * time.Second
	longestPause  = 10 * time.Second
)

// ErrNotNow is wrapped by the error of a table that cannot be read for the moment.
var ErrNotNow = errors.New("the copy has to wait")

// ErrChanging says that a part has to be read again.
var ErrChanging = fmt.Errorf("%w, since the rows change faster than they are read", ErrNotNow)

// ErrTooLarge says that the rows of a part would take more memory than they may.
var ErrTooLarge = errors.New("the part is too large")

// Part is some rows of a table.
type Part struct {
	Rows []record.Row

	// Next is the cursor of the next part. It is empty after the last.
	Next string

	// Fraction is how much of the table has been read with this part, from 0 to 1.
	Fraction float64
}

// PartRequest says which rows to read.
type PartRequest struct {
	Cursor string

	// Span is how much to read, in a unit of the source's own. With a span of 1 there is at most one row.
	Span int64

	// MostBytes bounds the rows of a part whose span is above 1.
	MostBytes int64
}

// PartReader reads a part on a goroutine of its own, with a snapshot and locks that end when it returns.
type PartReader func(context.Context, PartRequest) (Part, error)

// PartTable is a source's side of a table that is being copied in parts.
type PartTable interface {
	Schema() *record.Schema

	// Parts returns what the table's Origin has, or nil if that copy is not to go on.
	Parts() *Parts

	// Save puts parts into the table's Origin, and returns them as Parts now does. It takes nil at the end.
	Save(*Parts) *Parts

	// CheckVisible returns ErrNotNow unless a query would now see all the table's changes that have been handed on.
	CheckVisible(context.Context) error

	// Reader returns one that gives rows in the table's present schema, or ErrNotNow.
	Reader(context.Context) (PartReader, error)

	// MarkLog returns the source's time, and a function that reports whether the log has been read to where it ended then.
	MarkLog(context.Context) (at time.Time, isReached func() bool, _ error)

	// Take is given the rows of a part that are about to be emitted. It returns ErrChanging if they may have changed in a way
	// that no change in the log shows. CheckVisible must then succeed before they are read again.
	Take(ctx context.Context, rows []record.Row, isLast bool) error

	// Close frees the connections. No reader is running.
	Close()
}

// Copier copies large tables in parts while the log goes on, one table at a time.
//
// # The problem
//
// One snapshot of a large table keeps ALTER TABLE waiting for as long as it is read, and so all the application's
// statements behind that. The log has to wait at the snapshot's position, and a crash loses all the work.
//
// # The design
//
// The table's changes are handed on from record.BeginParts, as if it had been copied. That alone makes every row right
// that changes. A row that does not change is the same in any later snapshot, and stays in its place. So it is enough
// to read each place once, with a snapshot of its own:
//
//  1. A window notes the keys that the log changes. It is emptied only when all those changes are visible.
//  2. A part is read, on another goroutine.
//  3. The end of the log is marked, and the log is read that far. The part has seen no later change.
//  4. A row whose key is not in the window is the same in the part as at that point of the log. Those rows are emitted
//     there, with the next cursor, as a transaction of their own. The log has given the others.
//
// So no row is ever given a value that it did not have at that instant, and a table that was right needs no gap.
//
// An update that leaves values out does not make its row right. A part that has such a row is read again. Where the
// update may have moved the row to a place that has been read, the source must fill it in or start the copy again.
//
// A table with no key has no window: the log does not say which of some equal rows has changed, so not whether that one
// has been read. All its parts come from the snapshot at which the copy began, and the flow sums them with the changes.
// If that snapshot is lost, the copy begins again.
//
// A Copier is used by the goroutine that reads the log.
type Copier struct {
	CopierConfig
	wake chan struct{}

	// isIdle says that Next has had no table, and that none has been begun since.
	isIdle bool

	copy *partCopy // It is nil between tables.
}

// CopierConfig is what a Copier needs.
type CopierConfig struct {
	Writer *Writer
	Logger *slog.Logger
	Report func(capture.Progress)

	// Rate bounds the bytes of rows that are read in a second. Zero is no bound.
	Rate int64

	// FirstSpan is that of a table's first part in a run.
	FirstSpan int64

	// Next returns a table whose Parts are not nil, or nil.
	Next func() PartTable
}

// partCopy is the copy of one table.
type partCopy struct {
	table PartTable
	saved *Parts

	// The cursor is also kept here, since a source does not store one that would show a masked key.
	cursor string
	span   int64

	// window is nil until all the table's changes are known to be visible. It is emptied again at tidyAt changes.
	window *window
	tidyAt int

	reading   *reading // It is nil between parts.
	notBefore time.Time
	pause     time.Duration
}

// reading is one part on its way.
type reading struct {
	schema *record.Schema
	began  time.Time
	stop   context.CancelFunc

	// These are set when done is closed.
	done chan struct{}
	part Part
	err  error
	took time.Duration

	// These are from MarkLog.
	at        time.Time
	isReached func() bool
}

// NewCopier returns one that goes on with the copies that an earlier run has left.
func NewCopier(config CopierConfig) *Copier {
	return &Copier{CopierConfig: config, wake: make(chan struct{}, 1)}
}

// Expect says that a copy in parts has begun.
func (c *Copier) Expect() { c.isIdle = false }

// IsIdle reports whether the last Step found no table to copy.
func (c *Copier) IsIdle() bool { return c.isIdle }

// IsCopying reports whether it is a table's turn.
func (c *Copier) IsCopying(table record.Name) bool {
	return c.copy != nil && c.copy.table.Schema().Name == table
}

// Wake has a value when Step has something to do, though the log has not moved.
func (c *Copier) Wake() <-chan struct{} { return c.wake }

func (c *Copier) signal() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// Step does what is due. It is called between transactions, and waits for no part.
func (c *Copier) Step(ctx context.Context) error {
	if c.copy != nil && c.copy.table.Parts() != c.copy.saved {
		c.Stop()
	}
	if c.copy == nil && !c.takeNext() {
		return nil
	}
	name := c.copy.table.Schema().Name
	if err := c.advance(ctx); err != nil {
		return fmt.Errorf("copying %s: %w", name, err)
	}
	if c.copy == nil {
		return c.Step(ctx)
	}
	return nil
}

// Stop gives up the part under way, and frees the connections. A later Step goes on from what the table's Origin has.
func (c *Copier) Stop() {
	if c.copy == nil {
		return
	}
	if r := c.copy.reading; r != nil {
		r.stop()
		<-r.done
	}
	c.copy.table.Close()
	c.Writer.window = nil
	c.copy = nil
}

func (c *Copier) takeNext() bool {
	if c.isIdle {
		return false
	}
	table := c.Next()
	if table == nil {
		c.isIdle = true
		return false
	}
	saved := table.Parts()
	c.copy = &partCopy{table: table, saved: saved, cursor: saved.Cursor, span: c.FirstSpan}
	c.Logger.Info("copying in parts, while the log goes on", "table", table.Schema().Name.String(), "rows_so_far", saved.Rows)
	return true
}

func (c *Copier) advance(ctx context.Context) (err error) {
	r := c.copy.reading
	if r == nil {
		return c.startReading(ctx)
	}
	if r.isReached == nil {
		select {
		case <-r.done:
		default:
			return nil
		}
		if r.at, r.isReached, err = c.copy.table.MarkLog(ctx); err != nil {
			return err
		}
	}
	if !r.isReached() {
		return nil
	}
	c.copy.reading = nil
	return c.finishReading(ctx, r)
}

// startReading is steps 1 and 2.
func (c *Copier) startReading(ctx context.Context) error {
	t := c.copy
	if time.Now().Before(t.notBefore) {
		return nil
	}
	if err := c.tidyWindow(ctx); err != nil {
		return c.postpone(err)
	}
	read, err := t.table.Reader(ctx)
	if err != nil {
		return c.postpone(err)
	}
	t.window.altered = false
	request := PartRequest{Cursor: t.cursor, Span: t.span, MostBytes: 2 * partBytes}
	r := &reading{schema: t.table.Schema(), began: time.Now(), done: make(chan struct{})}
	ctx, r.stop = context.WithCancel(ctx)
	t.reading = r
	go func() {
		defer c.signal()
		defer close(r.done)
		defer r.stop()
		r.part, r.err = read(ctx, request)
		r.took = time.Since(r.began)
	}()
	return nil
}

// tidyWindow starts an empty window where there is none, or where it has grown and all its changes are visible.
func (c *Copier) tidyWindow(ctx context.Context) error {
	t := c.copy
	if t.window != nil && t.window.changes < t.tidyAt {
		return nil
	}
	var err error
	if !t.table.Schema().WholeRows {
		err = t.table.CheckVisible(ctx)
	}
	if errors.Is(err, ErrNotNow) && t.window != nil {
		t.tidyAt = 2 * t.window.changes
		return nil
	}
	if err != nil {
		return err
	}
	t.window = newWindow(t.table.Schema().Name)
	t.tidyAt = tidyWindowChanges
	c.Writer.window = t.window
	return nil
}

// postpone has the copy tried again later if an error is ErrNotNow. It returns any other.
func (c *Copier) postpone(err error) error {
	if !errors.Is(err, ErrNotNow) {
		return err
	}
	t := c.copy
	last := t.pause
	t.pause = min(max(2*last, shortestPause), longestPause)
	if last < warningPause && t.pause >= warningPause {
		c.Logger.Warn(err.Error(), "table", t.table.Schema().Name.String())
	}
	c.waitUntil(time.Now().Add(t.pause))
	return nil
}

func (c *Copier) waitUntil(at time.Time) {
	c.copy.notBefore = at
	time.AfterFunc(time.Until(at), c.signal)
}

// finishReading is step 4.
func (c *Copier) finishReading(ctx context.Context, r *reading) error {
	t := c.copy
	switch {
	case t.window.altered || !sameColumns(r.schema, t.table.Schema()): // Any error may be due to that.
		return c.postpone(fmt.Errorf("%w, since the table keeps being altered", ErrNotNow))
	case errors.Is(r.err, ErrTooLarge):
		t.span = max(t.span/8, 1)
		return c.startReading(ctx)
	case r.err != nil:
		return c.postpone(r.err)
	}
	count, bytes := int64(len(r.part.Rows)), sizeOfRows(r.part.Rows)
	rows, ok := t.window.unchanged(r.schema, r.part.Rows)
	err := ErrChanging
	if ok {
		err = t.table.Take(ctx, rows, r.part.Next == "")
	}
	if err != nil {
		t.window = nil
		t.span = max(t.span/2, 1)
		return c.postpone(err)
	}
	t.pause = 0
	t.cursor = r.part.Next
	next := *t.saved
	next.Cursor = t.cursor
	next.Rows += count
	if r.part.Next == "" {
		return c.emitLast(r, rows, &next)
	}
	c.pace(r, bytes)
	if err := c.startReading(ctx); err != nil { // The next part is read while this one is written.
		return err
	}
	t.saved = t.table.Save(&next)
	if err := c.emit(r, rows); err != nil {
		return err
	}
	c.report(&next, r.part.Fraction, false)
	return c.endPart()
}

// pace sizes the next part by the last, and holds it back as far as the rate demands.
func (c *Copier) pace(r *reading, bytes int64) {
	const mostGrowth, mostSpan = 4, 1 << 40
	wanted := float64(partBytes)
	if c.Rate > 0 {
		wanted = min(wanted, float64(c.Rate)*partTime.Seconds())
		c.waitUntil(r.began.Add(time.Duration(float64(bytes) / float64(c.Rate) * float64(time.Second))))
	}
	factor := min(mostGrowth, wanted/float64(bytes+1), max(float64(partTime)/float64(r.took), 0.5))
	if r.took > partTime && bytes < int64(wanted)/16 {
		factor = min(2, wanted/float64(bytes+1)) // The time has gone into round trips, which a smaller part would have too.
	}
	c.copy.span = min(max(int64(float64(c.copy.span)*factor), 1), mostSpan)
}

// emit begins a part's transaction, and adds its rows. A part with none still has its cursor committed.
func (c *Copier) emit(r *reading, rows []record.Row) error {
	w, schema := c.Writer, c.copy.table.Schema()
	if err := w.beginPart(r.at); err != nil {
		return err
	}
	w.window = nil
	defer func() { w.window = c.copy.window }()
	if len(rows) == 0 {
		return w.Add(record.Change{Schema: schema, Op: record.Describe})
	}
	for _, row := range rows {
		if err := w.Add(record.Change{Schema: schema, Op: record.Part, Row: row}); err != nil {
			return err
		}
	}
	return nil
}

func (c *Copier) emitLast(r *reading, rows []record.Row, parts *Parts) error {
	table := c.copy.table
	if table.Schema().WholeRows { // Its sums must be committed before its end.
		if err := c.emit(r, rows); err != nil {
			return err
		}
		if err := c.endPart(); err != nil {
			return err
		}
		rows = nil
	}
	table.Save(nil)
	if err := c.emit(r, rows); err != nil {
		return err
	}
	c.Writer.PartsGap(table.Schema().Name, parts, c.Writer.stamp)
	if err := c.Writer.Add(record.Change{Schema: table.Schema(), Op: record.EndParts}); err != nil {
		return err
	}
	c.report(parts, 1, true)
	c.Stop()
	return c.endPart()
}

// endPart ends a part's transaction. That has moved the stamp, so it needs a barrier.
func (c *Copier) endPart() error {
	w := c.Writer
	w.End(w.settled.Position, w.settled.Resume)
	return w.Barrier()
}

func (c *Copier) report(parts *Parts, fraction float64, finished bool) {
	c.Report(capture.Progress{
		Task: "copy " + c.copy.table.Schema().Name.String(), Total: parts.Bytes, Rows: parts.Rows,
		Done: int64(fraction * float64(parts.Bytes)), Finished: finished,
	})
}

// SizeInPart returns what a row counts toward PartRequest.MostBytes.
func SizeInPart(row record.Row) int64 { return int64(len(row)) + rowOverhead }

func sizeOfRows(rows []record.Row) (bytes int64) {
	for _, row := range rows {
		bytes += SizeInPart(row)
	}
	return bytes
}

func sameColumns(a, b *record.Schema) bool {
	return slices.Equal(a.Fields, b.Fields) &&
		slices.EqualFunc(a.Columns, b.Columns, func(a, b record.Column) bool { return a.Type.Equal(b.Type) })
}
