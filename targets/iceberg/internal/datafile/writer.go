package datafile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/schema"

	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// Rows is a run of versions that wait to be encoded. The zero value is empty.
type Rows struct {
	data []byte // of each version: start, end, and then the row's fields
	ends []int
}

// Append copies a version to the end.
func (r *Rows) Append(v merge.Version) {
	r.data = append(record.Row(r.data).Append(v.Start).Append(v.End), v.Row...)
	r.ends = append(r.ends, len(r.data))
}

// Len returns the number of versions.
func (r *Rows) Len() int { return len(r.ends) }

// Size returns the bytes that the versions take.
func (r *Rows) Size() int { return len(r.data) + 8*len(r.ends) }

// Reset empties the run and keeps its memory.
func (r *Rows) Reset() { r.data, r.ends = r.data[:0], r.ends[:0] }

// Summary describes a finished file.
type Summary struct {
	Rows    int64
	Offsets []int64       // where the row groups begin
	Sizes   map[int]int64 // of the columns, by field id
	Stats   map[int]Stats // likewise; arrays have none
}

// Writer writes one Parquet file.
type Writer struct {
	out    *countingWriter
	schema Schema
	fields []Field
	file   *file.Writer
	group  file.BufferedRowGroupWriter // nil between row groups
	stats  [][]Stats                   // by row group and column
	plain  []bool                      // by column: it gave up its dictionary, so later row groups try none
	rows   int64
	work   *encoder // nil between row groups, so that an idle writer is small
}

// NewWriter starts a file.
func NewWriter(out io.Writer, s Schema) (*Writer, error) {
	fields := s.Fields()
	root, err := parquetSchema(fields)
	if err != nil {
		return nil, err
	}
	properties := []parquet.WriterProperty{
		parquet.WithCompression(compress.Codecs.Snappy),
		parquet.WithDataPageSize(256 << 10),
		parquet.WithDictionaryPageSizeLimit(256 << 10),
		parquet.WithBatchSize(8 << 10),
		// The library cannot shorten a long bound or count NaNs, so the encoder keeps the statistics.
		parquet.WithStats(false),
	}
	// A column whose first values hardly repeat gives up its dictionary at once.
	leaves := schema.NewSchema(root)
	for i := range leaves.NumColumns() {
		properties = append(properties, parquet.WithDictionaryCostFallbackFor(leaves.Column(i).Path(), true))
	}
	counted := &countingWriter{out: out}
	w, err := file.NewParquetWriterWithError(counted, root,
		file.WithWriterProps(parquet.NewWriterProperties(properties...)))
	if err != nil {
		return nil, err
	}
	return &Writer{out: counted, schema: s, fields: fields, file: w, plain: make([]bool, len(fields))}, nil
}

// Write adds rows to the open row group, or to a new one.
func (w *Writer) Write(rows *Rows) (err error) {
	defer recoverAs(&err)
	if rows.Len() == 0 {
		return nil
	}
	if w.group == nil {
		if w.group, err = w.file.AppendBufferedRowGroupChecked(); err != nil {
			return err
		}
		w.stats = append(w.stats, make([]Stats, len(w.fields)))
		w.work = new(encoder)
	}
	cursors := append(append(w.work.cursors[:0], 0), rows.ends[:rows.Len()-1]...)
	w.work.cursors = cursors

	for i := range 2 {
		if len(w.schema.Interval) == 0 {
			w.work.splitFlat(rows)
		} else if err := w.writeColumn(len(w.schema.Data)+i, rows); err != nil {
			return err
		}
	}
	for i := range w.schema.Data {
		if err := w.writeColumn(i, rows); err != nil {
			return err
		}
	}
	for i, at := range cursors {
		if at != rows.ends[i] {
			return errors.New("a row has more fields than the table has columns")
		}
	}
	w.rows += int64(rows.Len())
	return nil
}

func (w *Writer) writeColumn(i int, rows *Rows) error {
	column, err := w.group.Column(i)
	if err != nil {
		return err
	}
	if w.plain[i] {
		column.FallbackToPlain()
	}
	f := &w.fields[i]
	stats, err := w.work.encode(column, f, rows)
	if err != nil {
		return fmt.Errorf("column %q: %w", f.Name, err)
	}
	total := &w.stats[len(w.stats)-1][i]
	total.add(Leaf(f.Type), stats)
	if dictionary, ok := column.CurrentEncoder().(interface{ NumEntries() int }); ok && tooVaried(total.Rows-total.Nulls, int64(dictionary.NumEntries())) {
		column.FallbackToPlain()
	}
	w.plain[i] = column.CurrentEncoder().Encoding() == parquet.Encodings.Plain
	return nil
}

// tooVaried reports whether a dictionary would cost much time and save little space. The library
// judges that only at the end of a page, which the row group of a wide table never reaches.
func tooVaried(values, distinct int64) bool {
	const leastSample = 2048
	return values >= leastSample && 8*distinct > 7*values
}

// EndGroup writes out the open row group, if there is one.
func (w *Writer) EndGroup() (err error) {
	defer recoverAs(&err)
	if w.group == nil {
		return nil
	}
	group := w.group
	w.group, w.work = nil, nil
	return group.Close()
}

// Close writes the footer.
func (w *Writer) Close() (summary Summary, err error) {
	defer recoverAs(&err)
	if err := w.EndGroup(); err != nil {
		return Summary{}, err
	}
	// This shares its column chunks with the footer that Close then writes.
	footer, err := w.file.FileMetadata()
	if err != nil {
		return Summary{}, err
	}
	summary = Summary{Rows: w.rows, Sizes: map[int]int64{}, Stats: map[int]Stats{}}
	for g, group := range footer.RowGroups {
		first := group.Columns[0].MetaData
		offset := first.DataPageOffset
		if at := first.GetDictionaryPageOffset(); at > 0 {
			offset = at
		}
		summary.Offsets = append(summary.Offsets, offset)

		for i, f := range w.fields {
			if f.Type.Kind == record.Array {
				continue
			}
			chunk, stats := group.Columns[i].MetaData, w.stats[g][i]
			encoded := allocate(&chunk.Statistics)
			encoded.NullCount = &stats.Nulls
			// A footer cannot count NaNs, and readers would take them to lie within the bounds.
			if stats.Min != nil && stats.Max != nil && stats.NaNs == 0 {
				encoded.MinValue, encoded.MaxValue = encodePlain(f.Type, stats.Min), encodePlain(f.Type, stats.Max)
			}
			total := summary.Stats[f.ID]
			total.add(f.Type, stats)
			summary.Stats[f.ID] = total
			summary.Sizes[f.ID] += chunk.TotalCompressedSize
		}
	}
	return summary, w.file.Close()
}

// allocate fills a pointer whose type the library does not export.
func allocate[T any](pointer **T) *T {
	*pointer = new(T)
	return *pointer
}

// recoverAs is deferred around the library, which reports some failures by panicking.
func recoverAs(err *error) {
	switch cause := recover().(type) {
	case nil:
	case error:
		*err = fmt.Errorf("parquet: %w", cause)
	default:
		*err = fmt.Errorf("parquet: %v", cause)
	}
}

// nextField reads the field at data[at:] as record.Row.Next does, and returns where the next begins.
func nextField(data []byte, at int) (value []byte, next int) {
	size, header := uint64(data[at]), 1
	if size == 0 {
		return nil, at + 1
	}
	if size >= 0x80 {
		size, header = binary.Uvarint(data[at:])
	}
	next = at + header + int(size) - 1
	return data[at+header : next], next
}
