// Package driver is the contract between package sql and the engine that runs its queries.
// It lets all but package duckdb be built without cgo.
//
// It is exported only for the rest of Varve, and any release may change it.
package driver

import (
	"context"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// IsLive is the SQL function is_live(mask, file_index, file_row_number), which is false for a row that a mask deletes.
const IsLive = "varve_is_live"

// ErrMissing is the error of a program that has no driver.
var ErrMissing = fault.Errorf("this build of Varve has no SQL, which needs cgo").
	Fix("use the Linux release or the image; or, with a C++ compiler installed, run " +
		"`CGO_ENABLED=1 go install github.com/varve-cdc/varve/cmd/varve@latest`")

// Open returns an empty database in memory.
type Open func(Options) (Database, error)

// Options are a database's limits, which no statement can change.
type Options struct {
	// Memory is the bytes that its queries and tables may take. The rest goes to SpillFolder, up to Spill bytes.
	Memory, Spill int64
	SpillFolder   string

	// Readable are the folders whose files it may open.
	Readable []string
}

// Database is for one goroutine at a time. It can have several open results.
type Database interface {
	// Exec runs statements of Varve's own.
	Exec(ctx context.Context, statements string) error

	// Query starts a statement that only reads, and refuses any other. The context holds until the rows are closed.
	Query(ctx context.Context, statement string) (Rows, error)

	// Describe binds a statement without running it. Where the type of a parameter cannot be told, that has no
	// kind, and there are no columns.
	Describe(statement string) (parameters, columns []Column, err error)

	// Mask makes deleted rows known to IsLive until release is called. It is given a bit for each row of each file.
	Mask(deleted [][]uint64) (mask uint64, release func())

	Close()
}

// Rows is a result that is computed as it is read.
type Rows interface {
	Columns() []Column

	// Next returns a row that is valid until the next call, or io.EOF.
	Next() (record.Row, error)

	Close()
}

// Column is a column of a result. Structs and maps are JSON.
type Column struct {
	record.Column

	// Interval says that the column's strings are intervals, as PostgreSQL prints them.
	Interval bool
}

// Error is the engine's refusal of a statement.
type Error struct {
	Class   string `json:"exception_type"` // such as Parser, Binder or Out of Memory
	Subtype string `json:"error_subtype"`
	Message string `json:"exception_message"`

	// Position is the offset in the statement of the byte that is at fault, or -1.
	Position int `json:"position,string"`
}

func (e *Error) Error() string { return e.Message }
