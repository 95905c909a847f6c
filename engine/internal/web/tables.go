package web

import (
	"context"
	"log/slog"
	"time"

	"github.com/varve-cdc/varve/record"
)

// Tables reads the pipeline's targets.
type Tables interface {
	// List gives an error for each target that cannot be read, and the tables of the others.
	List(ctx context.Context) (tables []Listed, unread []error)

	// Open calls read with one committed state of a table. The logger is warned where that may be incomplete.
	Open(ctx context.Context, name string, logger *slog.Logger, read func(Table) error) error
}

// Table is an open table. Its reads give rows in any order.
type Table interface {
	Describe() Description
	Rows(ctx context.Context, asOf string, s Selection, out Sink) error
	History(ctx context.Context, s Selection, out Sink) error
	Diff(ctx context.Context, from, to string, out Sink) error

	// Bounds yields the start and end of each version. A Type 1 table has none.
	Bounds(ctx context.Context, yield func(sequence record.Type, start, end record.Value) error) error
}

// Selection narrows a read. Each field may be empty.
type Selection struct {
	Where   string
	Key     []string // the text of each key column
	Columns []string
}

// Sink takes the rows of a read.
type Sink interface {
	Begin(columns []record.Column) error

	// Row takes a row with bytes that sort as it does. Both are valid only during the call.
	Row(order []byte, row record.Row) error
}

// Listed is a table in a list.
type Listed struct {
	ID               string     `json:"id"` // names it in a URL, whatever other tables there are
	Name             string     `json:"name"`
	Target           string     `json:"target"`
	Flow             string     `json:"flow"`
	Kind             string     `json:"kind"`
	CompleteThrough  *time.Time `json:"complete_through"`
	MetadataLocation string     `json:"metadata_location,omitempty"`
}

// Description is all that is known of a table without reading its rows.
type Description struct {
	Listed
	Columns  []Column `json:"columns"`
	Keys     []string `json:"keys"`
	Sequence string   `json:"sequence,omitempty"` // its type
	Gaps     []Gap    `json:"gaps"`
}

// Column is a record.Column as the API gives it.
type Column struct {
	Name string `json:"name"`
	Type string `json:"type"`
}

// Columns converts some.
func Columns(columns []record.Column) []Column {
	described := make([]Column, len(columns))
	for i, c := range columns {
		described[i] = Column{c.Name, c.Type.String()}
	}
	return described
}

// Gap is a span that Varve did not observe. An end that it lacks is nil.
type Gap struct {
	From   *time.Time `json:"from"`
	To     *time.Time `json:"to"`
	Reason string     `json:"reason"`
}
