// Package sqltarget is the row-level target on a SQL database. A Dialect supplies
// what differs between databases.
//
// The commit protocol. These always hold:
//
//  1. A plan only writes to a local spool. All of a batch reaches the database in one
//     transaction, which never waits for the source. One that stayed open while a batch
//     fills would be simpler, but it would hold up the next writer, and a source on the
//     same server could not create a replication slot until it ended.
//  2. That transaction first updates the flow's row of the progress table, on the
//     condition that the epoch is the writer's. Acquire raises the epoch in that row, so
//     it waits for a commit that is on its way, and every later one finds no row.
//  3. A table is Varve's only if its key index bears the mark that the list of tables
//     has for it. No other table is written, altered, renamed or dropped.
//  4. Each replaced or removed version must be found, or the batch is rolled back.
//  5. Where DDL commits by itself, what it is about to do is first noted in the progress
//     row, and the batch's transaction clears the note. Acquire undoes what is still noted.
package sqltarget

import (
	"context"
	"database/sql"
	"errors"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// Access is what a transaction is for.
type Access uint8

// The kinds of access.
const (
	// Read sees one state of the database throughout.
	Read Access = iota
	// Write sees what has committed, statement by statement.
	Write
)

// ErrNoDatabase is Connect's error for reading a database that writing would create.
var ErrNoDatabase = errors.New("the database does not exist yet")

// Dialect is one database. A place is a table's name in that database, as opposed to Varve's name for it.
type Dialect interface {
	Naming
	Definer
	Loader

	// Connect returns a connection, or an error that needs no Explain.
	Connect(ctx context.Context, access Access) (*sql.Conn, error)
	Close() error

	// Begin returns the statements that start a transaction.
	Begin(access Access) []string

	// Explain marks an error of the driver as transient, or adds its fix. It leaves others as they are.
	Explain(err error) error

	// Check reports what stands in the way of writing to these places, and changes nothing.
	// Conn is nil after ErrNoDatabase.
	Check(ctx context.Context, conn *sql.Conn, places []record.Name) error

	// Identify returns text that is the same for all connections whose changes go to one log.
	Identify(ctx context.Context, conn *sql.Conn) (string, error)

	// Steady returns ErrMoved if a reading transaction can no longer see the table as it was.
	Steady(ctx context.Context, conn *sql.Conn, t *Table) error

	// Store says how a column of a type is kept.
	Store(t record.Type, role Role) Storage
}

// ErrMoved says that a snapshot can no longer be read.
var ErrMoved = fault.Errorf("it was altered or written after it was opened").
	Fix("run the command again")

// Naming is how a database spells names.
type Naming interface {
	// Place maps a name. The namespace is "" in a database that has none.
	Place(name record.Name) record.Name

	// CheckName says why a namespace, table or column cannot have a name.
	CheckName(name string) error

	// FoldTable and FoldColumn give equal text for names that the database takes for one.
	FoldTable(name string) string
	FoldColumn(name string) string

	Quote(name string) string

	// Param returns the placeholder of a statement's nth parameter, from 1.
	Param(n int) string
}

// Definer reads and changes a database's schema.
type Definer interface {
	Describe(ctx context.Context, conn *sql.Conn, place record.Name) (Object, error)

	// CreateNamespace makes a namespace unless it exists. It is called outside a transaction.
	CreateNamespace(ctx context.Context, conn *sql.Conn, namespace string) error

	// CreateTable returns the statements that come before the first rows, and those that follow them.
	CreateTable(t *Table) (before, after []string)

	// CreateView returns the statement that creates or replaces the table's view.
	CreateView(t *Table) string

	// Alter makes the table, and its view if it has one, into t. Where DDL commits by
	// itself, the table is changed by one statement.
	Alter(ctx context.Context, conn *sql.Conn, t *Table, a Alteration) error

	// Rebuild empties a table and makes it into t, which may have any types and keys. It keeps the indexes and
	// grants that others have added, and returns the statements that follow the rows.
	Rebuild(ctx context.Context, conn *sql.Conn, before, t *Table, a Alteration) (after []string, err error)

	// AllowNullKeys makes a table's key columns take NULL, and its key index one that allows that.
	// It is safe to repeat, and is never undone.
	AllowNullKeys(ctx context.Context, conn *sql.Conn, t *Table) error

	// Rename returns the statement that moves a table within its namespace.
	Rename(from, to record.Name) string
}

// Loader changes rows. Each method returns the number of rows that it found or added.
type Loader interface {
	Remove(ctx context.Context, conn *sql.Conn, t *Table, rows *Rows) (int64, error)
	Replace(ctx context.Context, conn *sql.Conn, t *Table, rows *Rows) (int64, error)
	Insert(ctx context.Context, conn *sql.Conn, t *Table, rows *Rows) (int64, error)
}

// Locker is a Dialect whose DDL commits by itself.
type Locker interface {
	// Lock takes a lock that lasts until the connection, and any statement on it, has ended.
	Lock(ctx context.Context, conn *sql.Conn, name string) error
}

// Object is whatever has a name in the database.
type Object struct {
	Exists bool
	View   bool

	// Marks are the names of the object's indexes, or what stands for them.
	Marks []string

	// Columns are in their order. Only a Locker needs them.
	Columns []string
}

// Role is what a column is to its table's indexes.
type Role struct {
	Indexed bool

	// Of the columns that identify a version, how many have values of any length, and how many do not.
	Varying, Fixed int
}

// Comparison is how far the database compares a column's values as Varve does.
type Comparison uint8

// The degrees of comparison.
const (
	Incomparable Comparison = iota
	Equatable
	Ordered
)

// Storage is how a database keeps a column.
type Storage struct {
	// SQL is the column's type.
	SQL string

	// Cast is the type to which a parameter is cast, unless it is empty.
	Cast string

	// Select is a format that turns the column into what Decode reads, unless it is empty.
	Select string

	Comparison Comparison

	// Encode returns a parameter for the driver, which shares no memory with v.
	Encode func(v record.Value) (any, error)

	// Decode may return part of text. A number that the driver has parsed comes as its digits.
	Decode func(text []byte) (record.Value, error)
}
