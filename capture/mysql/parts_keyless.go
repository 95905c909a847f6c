package mysql

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/mysql/internal/wire"
	"github.com/varve-cdc/varve/record"
)

// A table with no key has no order in which a later query could go on. So its parts are cut from the result of one
// query, in a view that it takes along from the snapshot. The server keeps its definition locked while that query runs.

// unlocked is a savepoint of each view, from before it has locked any table.
const unlocked = "unlocked"

// scan is that query.
type scan struct {
	table table // It is as it was in the snapshot.
	view  *wire.Conn

	// stop is nil until the query has begun. Err is set when batches is closed.
	stop    context.CancelFunc
	batches chan []record.Row
	err     error

	// given counts the rows of the parts so far. IsSpoiled says that some of them were not emitted.
	given     int64
	isSpoiled bool
}

// isScanned reports whether a table that needs a copy is to have it in that way.
func (r *run) isScanned(t *table, d *definition) bool {
	return d.wholeRows && r.takesParts(t) && txlog.IsLarge(int64(d.bytes), r.source.CopyRate)
}

// takeViews gives one of the snapshot's views to each table that is to be scanned.
func (r *run) takeViews(ctx context.Context) error {
	s := r.snapshot
	for _, t := range s.scanned {
		if !t.schema.WholeRows {
			continue
		}
		last := len(s.views) - 1
		t.scan = &scan{table: *t, view: s.views[last]}
		s.views = s.views[:last]
		if err := t.scan.view.Exec(ctx, "ROLLBACK TO SAVEPOINT "+unlocked); err != nil {
			return err
		}
	}
	return nil
}

// endScan frees a table's view, if it has one.
func (t *table) endScan() {
	s := t.scan
	t.scan = nil
	switch {
	case s == nil:
	case s.stop == nil:
		s.view.Quit()
	default:
		s.stop()
		for range s.batches { //nolint:revive // The query's goroutine closes it as it ends.
		}
	}
}

// scanReader is txlog.PartTable.Reader. It asks for another copy where the scan cannot go on.
func (r *run) scanReader(ctx context.Context, t *table) (txlog.PartReader, error) {
	s := t.scan
	if s == nil || s.isSpoiled || !slices.Equal(s.table.origin.Columns, t.origin.Columns) {
		t.asked = true
		return nil, cmp.Or(r.askForSurvey(ctx), fmt.Errorf("%w for a new snapshot", txlog.ErrNotNow))
	}
	if s.stop == nil {
		s.start(ctx)
	}
	return s.read, nil
}

func (s *scan) start(ctx context.Context) {
	ctx, s.stop = context.WithCancel(ctx)
	s.batches = make(chan []record.Row, 1)
	all := make(chan string, 1)
	all <- "TRUE"
	close(all)
	go func() {
		defer close(s.batches)
		defer s.view.Close()
		s.err = readRanges(ctx, s.view, &s.table, all, s.batches)
	}()
}

// read returns the next rows. A cursor is the number of those before them.
func (s *scan) read(ctx context.Context, request txlog.PartRequest) (part txlog.Part, _ error) {
	if s.given > 0 && request.Cursor != strconv.FormatInt(s.given, 10) {
		s.isSpoiled = true
		return part, errAltered
	}
	for bytes := int64(0); int64(len(part.Rows)) < request.Span && bytes < request.MostBytes/2; {
		select {
		case <-ctx.Done():
			return part, context.Cause(ctx)
		case rows, isOpen := <-s.batches:
			if !isOpen {
				s.isSpoiled = true // Nothing is left to read, should this part be dropped.
				return part, explainPart(s.err)
			}
			part.Rows = append(part.Rows, rows...)
			s.given += int64(len(rows))
			for _, row := range rows {
				bytes += txlog.SizeInPart(row)
			}
		}
	}
	part.Next = strconv.FormatInt(s.given, 10)
	part.Fraction = min(float64(s.given)/float64(s.table.copy.definition.rows+1), 1)
	return part, nil
}
