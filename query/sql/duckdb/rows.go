//go:build cgo

package duckdb

import (
	"context"
	"fmt"
	"io"

	api "github.com/duckdb/duckdb-go-bindings"

	"github.com/varve-cdc/varve/query/sql/driver"
	"github.com/varve-cdc/varve/record"
)

// rows holds a connection, and one chunk of a result at a time.
type rows struct {
	db               *database
	conn             api.Connection
	stopInterrupting func()

	prepared api.PreparedStatement
	result   *api.Result
	columns  []driver.Column
	readers  []*reader

	chunk      api.DataChunk
	next, size uint64
	row        record.Row
}

func (db *database) Query(ctx context.Context, statement string) (driver.Rows, error) {
	conn, err := db.connect()
	if err != nil {
		return nil, err
	}
	r := &rows{db: db, conn: conn, stopInterrupting: interruptWhenDone(ctx, conn)}
	if err := r.start(statement); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (r *rows) start(statement string) (err error) {
	if r.prepared, err = prepare(r.conn, statement); err != nil {
		return err
	}
	r.result = new(api.Result)
	//nolint:staticcheck // The C API has no other way to stream a result yet.
	if api.ExecutePreparedStreaming(r.prepared, r.result) == api.StateError {
		return errorOf(api.ResultError(r.result))
	}
	for i := range api.ColumnCount(r.result) {
		name := api.ColumnName(r.result, i)
		reader, err := newReader(api.ColumnLogicalType(r.result, i))
		if err != nil {
			return unreadable(name)
		}
		r.readers = append(r.readers, reader)
		r.columns = append(r.columns, reader.column(name))
	}
	return nil
}

func unreadable(column string) error {
	return &driver.Error{
		Class: "Not implemented", Position: -1,
		Message: fmt.Sprintf("the type of the column %q cannot be returned\nCast it to text.", column),
	}
}

func (r *rows) Columns() []driver.Column { return r.columns }

func (r *rows) Next() (row record.Row, err error) {
	for r.next == r.size {
		if err := r.fetch(); err != nil {
			return nil, err
		}
	}
	r.row = r.row[:0]
	for _, reader := range r.readers {
		r.row = reader.appendValue(r.row, r.next)
	}
	r.next++
	return r.row, nil
}

func (r *rows) fetch() error {
	api.DestroyDataChunk(&r.chunk)
	r.chunk = api.FetchChunk(*r.result)
	if r.chunk.Ptr == nil {
		if message := api.ResultError(r.result); message != "" {
			return errorOf(message)
		}
		return io.EOF
	}
	r.next = 0
	r.size = uint64(api.DataChunkGetSize(r.chunk))
	for i, reader := range r.readers {
		reader.attach(api.DataChunkGetVector(r.chunk, api.IdxT(i)))
	}
	return nil
}

func (r *rows) Close() {
	r.stopInterrupting()
	api.DestroyDataChunk(&r.chunk)
	if r.result != nil {
		api.DestroyResult(r.result)
	}
	api.DestroyPrepare(&r.prepared)
	// A query that was not read to its end keeps its memory and its threads until its connection runs another.
	if exec(r.conn, "SELECT 1") != nil {
		api.Disconnect(&r.conn)
		return
	}
	r.db.release(r.conn)
}
