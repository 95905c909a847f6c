package postgres

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/postgres/internal/pgtext"
	"github.com/varve-cdc/varve/internal/threshold"
	"github.com/varve-cdc/varve/record"
)

const (
	// rangePages is how many pages of a table one COPY reads: 8 MB, as a rule.
	rangePages = max(1024/threshold.Divisor, 2)

	rowBlockBytes = 256 << 10 / threshold.Divisor
)

// tableSize is a table's size. Pages is that of its largest partition.
type tableSize struct{ bytes, pages int64 }

func sizeOf(ctx context.Context, conn *pgx.Conn, leaves []uint32) (size tableSize, err error) {
	err = conn.QueryRow(ctx, `
		SELECT coalesce(sum(size), 0)::int8, coalesce(max(size), 0) / current_setting('block_size')::int
		FROM unnest($1::oid[]) AS leaf, pg_relation_size(leaf) AS size`, leaves).Scan(&size.bytes, &size.pages)
	return size, err
}

// allSmall reports whether each table is read in one range.
func allSmall(ctx context.Context, conn *pgx.Conn, tables []*table) (bool, error) {
	var leaves []uint32
	for _, t := range tables {
		leaves = slices.AppendSeq(leaves, maps.Keys(t.sighting.Leaves))
	}
	size, err := sizeOf(ctx, conn, leaves)
	return size.pages <= rangePages, err
}

func (s *snapshot) sizeOf(ctx context.Context, t *table) (tableSize, error) {
	return sizeOf(ctx, s.conns[0], slices.Collect(maps.Keys(t.shape.Leaves)))
}

// read calls add with a table's rows, on this goroutine. Connections take turns at
// ranges of its pages, which needs no index and no knowledge of how keys compare.
func (s *snapshot) read(
	ctx context.Context, t *table, size tableSize, report func(capture.Progress), add func([]record.Row) error,
) error {
	ranges := max((size.pages+rangePages-1)/rangePages, 1)

	var started, finished atomic.Int64
	readRanges := func(ctx context.Context, conn *pgx.Conn, blocks chan<- []record.Row) error {
		reader := &rowReader{ctx: ctx, table: t, blocks: blocks}
		for at := started.Add(1) - 1; at < ranges; at = started.Add(1) - 1 {
			if _, err := conn.PgConn().CopyTo(ctx, reader, t.copyStatement(at, ranges)); err != nil {
				return explainCopy(t, err)
			}
			finished.Add(1)
		}
		return reader.flush()
	}

	progress := capture.Progress{Task: "copy " + t.name.String(), Total: size.bytes}
	err := txlog.Gather(ctx, s.conns, readRanges, func(rows []record.Row) error {
		if err := add(rows); err != nil {
			return err
		}
		progress.Rows += int64(len(rows))
		progress.Done = size.bytes / ranges * finished.Load()
		report(progress)
		return nil
	})
	if err == nil {
		progress.Done = size.bytes
		progress.Finished = true
		report(progress)
	}
	return err
}

func (t *table) copyStatement(at, ranges int64) string {
	places := fmt.Sprintf("ctid >= '(%d,0)'", at*rangePages)
	if at < ranges-1 {
		places += fmt.Sprintf(" AND ctid < '(%d,0)'", (at+1)*rangePages)
	}
	return t.copyWhere(places)
}

// copyWhere returns the statement that reads a table's rows in some places.
func (t *table) copyWhere(places string) string {
	columns := make([]string, len(t.followed))
	for i, column := range t.followed {
		columns[i] = quote(column.Name)
	}
	return fmt.Sprintf("COPY (SELECT %s FROM %s WHERE %s AND %s) TO STDOUT",
		strings.Join(columns, ", "), quoteTable(t.name), t.rowsCondition(), places)
}

// rowReader decodes the output of COPY into blocks of rows.
type rowReader struct {
	ctx    context.Context
	table  *table
	blocks chan<- []record.Row

	arena   record.Row
	rows    []record.Row
	scratch []byte
}

// Write takes one row: the server sends each in a message of its own.
func (r *rowReader) Write(line []byte) (int, error) {
	text, whole := bytes.CutSuffix(line, []byte{'\n'})
	if !whole {
		return 0, errors.New("the server sent part of a row")
	}
	if cap(r.arena)-len(r.arena) < 2*len(line) {
		if err := r.flush(); err != nil {
			return 0, err
		}
		r.arena = make(record.Row, 0, max(rowBlockBytes, 2*len(line)))
	}
	start := len(r.arena)
	arena, err := pgtext.AppendCopyRow(r.arena, text, r.table.decoders, &r.scratch)
	if err != nil {
		return 0, explainLine(r.table, text, err)
	}
	r.arena = arena
	r.rows = append(r.rows, arena[start:len(arena):len(arena)])
	return len(line), nil
}

func (r *rowReader) flush() error {
	if len(r.rows) == 0 {
		return nil
	}
	select {
	case r.blocks <- r.rows:
		r.rows = make([]record.Row, 0, len(r.rows))
		return nil
	case <-r.ctx.Done():
		return r.ctx.Err()
	}
}
