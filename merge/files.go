package merge

import (
	"context"
	"io"

	"github.com/varve-cdc/varve/record"
)

// FileTarget is a Target whose snapshots are FileSnapshots. They hold nothing open.
type FileTarget interface {
	// Folder returns the local folder that has its files, or "" if there is none.
	Folder() string
}

// FileSnapshot is a Snapshot whose versions are in Parquet files, which a query engine can scan by itself.
type FileSnapshot interface {
	// Files lists them. Earlier, unless nil, is a listing of the same table, whose deletes need not be read again.
	Files(earlier Files) (Files, error)
}

// Files are those of one snapshot. Several goroutines may use them at once.
type Files interface {
	// Fields returns how the data columns are stored, and then the bounds.
	Fields() []FileField

	// Locations returns those of all data files.
	Locations() []string

	// Select returns the files that may have versions which a filter selects.
	Select(ctx context.Context, filter Filter) ([]DataFile, error)

	Open(location string) (io.ReadCloser, error)
}

// FileField is a column in a table's files.
type FileField struct {
	// ID is its Parquet field id. A file that lacks it holds NULLs.
	ID int

	// Type may be a string where the column's is not. Older files may have a narrower one.
	Type record.Type

	// Finite says that no file has one of the dates or timestamps that stand for infinity.
	Finite bool
}

// DataFile is one Parquet file.
type DataFile struct {
	Location string

	// Rows counts those that are not deleted.
	Rows int64

	// Deleted has a bit for each position, from the lowest of its first word. It is nil if no row is deleted.
	Deleted []uint64

	// These are what its statistics show of all its versions: that they had started by the filter's instant,
	// that they had not ended by it, and that none is open.
	AllStarted, NoneEnded, NoneOpen bool
}
