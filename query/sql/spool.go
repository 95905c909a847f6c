package sql

import (
	"bufio"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"

	"github.com/varve-cdc/varve/internal/arrowdata"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/query/sql/internal/lex"
	"github.com/varve-cdc/varve/record"
)

// A row group of a spool ends at either.
const (
	spoolGroupRows  = 64 << 10
	spoolGroupBytes = 8 << 20
)

// spool writes rows to a temporary Parquet file, and returns a SELECT of them. That is how DuckDB gets the tables of a
// SQL target, the bookkeeping and the catalog.
func (s *scanner) spool(columns []record.Column, each func(yield func(record.Row) error) error) (string, error) {
	stored := make([]record.Column, len(columns))
	for i, column := range columns {
		stored[i] = record.Column{Name: storedName(i), Type: column.Type}
		if leafOf(column.Type).Kind == record.TimestampTZNS {
			stored[i].Type = withLeaf(column.Type, record.TimestampNS)
		}
	}
	w := &spoolWriter{scanner: s, batches: arrowdata.NewWriter(stored)}
	if err := each(w.add); err != nil {
		return "", err
	}
	if err := w.finish(); err != nil {
		return "", err
	}
	if w.path == "" {
		return noRows(columns), nil
	}
	// A field of no type is cast to its column's, since Arrow has JSON and UUIDs as text.
	list := selectList(columns, func(i int) string { return valueOf(i, merge.FileField{}, columns[i].Type) })
	return fmt.Sprintf("SELECT %s FROM read_parquet(%s)", list, lex.Quote(w.path)), nil
}

// spoolWriter makes its file at the first row group.
type spoolWriter struct {
	scanner *scanner
	batches *arrowdata.Writer

	rows  []record.Row
	bytes int

	path    string
	buffer  *bufio.Writer
	file    *pqarrow.FileWriter
	written int64
}

func (w *spoolWriter) add(row record.Row) error {
	w.rows = append(w.rows, slices.Clone(row))
	w.bytes += len(row)
	if len(w.rows) < spoolGroupRows && w.bytes < spoolGroupBytes {
		return nil
	}
	return w.writeGroup()
}

func (w *spoolWriter) writeGroup() error {
	if len(w.rows) == 0 {
		return nil
	}
	if w.written > w.scanner.spill {
		return Errorf(DiskFull, "the query would copy more than %s of a table", size(w.scanner.spill)).
			WithFix("narrow it with a condition on the table's own columns, or raise spill under sql")
	}
	batch := w.batches.Batch(w.rows)
	defer batch.Release()
	w.written += int64(w.bytes)
	w.rows = w.rows[:0]
	w.bytes = 0
	if w.file == nil {
		file, path, err := w.scanner.hold.Temporary()
		if err != nil {
			return err
		}
		w.path = path
		w.buffer = bufio.NewWriterSize(file, 64<<10)
		properties := parquet.NewWriterProperties(parquet.WithDictionaryDefault(false), parquet.WithStats(false))
		if w.file, err = pqarrow.NewFileWriter(batch.Schema(), w.buffer, properties, pqarrow.DefaultWriterProps()); err != nil {
			return err
		}
	}
	return w.file.Write(batch)
}

func (w *spoolWriter) finish() error {
	if err := w.writeGroup(); err != nil || w.file == nil {
		return err
	}
	if err := w.file.Close(); err != nil {
		return err
	}
	return w.buffer.Flush()
}

// eachOf gives some rows to spool.
func eachOf(rows []record.Row) func(yield func(record.Row) error) error {
	return func(yield func(record.Row) error) error {
		for _, row := range rows {
			if err := yield(row); err != nil {
				return err
			}
		}
		return nil
	}
}
