package sql

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/varve-cdc/varve/internal/monitor"
	"github.com/varve-cdc/varve/query/sql/driver"
	"github.com/varve-cdc/varve/query/sql/internal/lex"
	"github.com/varve-cdc/varve/record"
)

// run is one query, from its start until it is closed. It is an operation.
type run struct {
	session *Session
	id      string

	// ctx ends at the time limit, and its cause is the query's error.
	ctx    context.Context
	cancel context.CancelCauseFunc

	scanner *scanner
	text    lex.Text // as DuckDB has it
	rows    driver.Rows
	columns []driver.Column
	count   int64

	// ended is io.EOF or an error, once the query has let go of all that it held.
	ended error
}

// startQuery returns once the first rows are there.
func (s *Session) startQuery(ctx context.Context, text lex.Text, variables Variables) (*run, error) {
	r := &run{session: s}
	ctx, cancel := context.WithCancelCause(ctx)
	ctx, stopClock := context.WithTimeoutCause(ctx, s.timeout(), s.timedOut())
	r.ctx = ctx
	r.cancel = func(cause error) {
		cancel(cause)
		stopClock()
	}
	r.id = s.service.operations.begin(monitor.Operation{Kind: monitor.KindQuery, Connection: s.id, Client: s.client()},
		func() { r.cancel(errCanceled) })
	s.lastQuery = r.id
	s.running[r] = true
	s.active.Store(r)
	if err := r.start(text, variables); err != nil {
		return nil, r.end(err)
	}
	return r, nil
}

func (r *run) start(text lex.Text, variables Variables) error {
	s := r.session
	if err := s.openDatabase(r.ctx); err != nil {
		return err
	}
	r.scanner = &scanner{db: s.db, hold: s.service.workspace.NewHold(), spill: s.service.limits.Spill}
	b := s.newBinder(r.scanner)
	b.variables = variables
	p, err := b.plan(r.ctx, text)
	if err != nil {
		return err
	}
	s.active.Store(r) // An instant of as_of is a query of its own.
	for _, notice := range b.notices {
		s.options.Notice(notice)
	}
	waiting := time.Now()
	select {
	case s.service.starting <- struct{}{}:
		defer func() { <-s.service.starting }()
	case <-r.ctx.Done():
		return r.ctx.Err()
	}
	s.service.operations.update(r.id, func(o *monitor.Operation) {
		o.Table = strings.Join(b.tables, ", ")
		o.Timings.Wait = time.Since(waiting).Seconds()
	})
	for {
		r.text = s.withWideSums(p.edited())
		r.rows, err = s.db.Query(r.ctx, r.text.SQL)
		if err == nil {
			r.columns = p.named(r.rows.Columns())
			if p.explain != "" {
				r.rows = &planLines{Rows: r.rows}
			}
			return nil
		}
		if !p.substituteVariable(err, r.text) {
			return b.withNearestColumns(s.service.explain(err, r.text), err)
		}
	}
}

// next returns a row that is valid until the next call, or io.EOF.
func (r *run) next() (record.Row, error) {
	if r.ended != nil {
		return nil, r.ended
	}
	r.session.active.Store(r)
	row, err := r.rows.Next()
	switch most := r.session.service.limits.MaxRows; {
	case err != nil:
		return nil, r.end(err)
	case r.ctx.Err() != nil:
		return nil, r.end(r.ctx.Err())
	case r.count == most:
		return nil, r.end(Errorf(ProgramLimitExceeded, "the result has more than %d rows", most).
			WithFix("add a LIMIT, or raise max_rows under sql"))
	}
	r.count++
	return row, nil
}

func (r *run) close() { _ = r.end(io.EOF) }

// end releases all that the query holds, and returns why it has ended.
func (r *run) end(reason error) error {
	if r.ended != nil {
		return r.ended
	}
	s := r.session
	var failure error
	r.ended = io.EOF
	if !errors.Is(reason, io.EOF) || errors.As(reason, new(*Error)) {
		if r.ctx.Err() != nil {
			reason = context.Cause(r.ctx)
		}
		e := *s.service.explain(reason, r.text)
		e.Operation = r.id
		failure = &e
		r.ended = failure
		s.isDamaged = s.isDamaged || e.Code == InternalError
	}
	if r.rows != nil {
		r.rows.Close()
	}
	if r.scanner != nil {
		r.scanner.release()
	}
	r.cancel(nil)
	delete(s.running, r)
	s.active.CompareAndSwap(r, nil)
	s.service.operations.end(r.id, r.count, failure)
	return r.ended
}
