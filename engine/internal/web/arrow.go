package web

import (
	"io"
	"slices"

	"github.com/apache/arrow-go/v18/arrow/ipc"

	"github.com/varve-cdc/varve/internal/arrowdata"
	"github.com/varve-cdc/varve/record"
)

// A record batch ends at either.
const (
	arrowBatchRows  = 32 << 10
	arrowBatchBytes = 8 << 20
)

// arrowEncoder writes Arrow's IPC stream format.
type arrowEncoder struct {
	to      io.Writer
	batches *arrowdata.Writer
	stream  *ipc.Writer
	rows    []record.Row
	bytes   int
}

func (e *arrowEncoder) Begin(columns []record.Column) error {
	e.batches, e.stream = arrowdata.NewWriter(columns), ipc.NewWriter(e.to)
	return nil
}

func (e *arrowEncoder) Row(row record.Row) error {
	if e.rows, e.bytes = append(e.rows, slices.Clone(row)), e.bytes+len(row); len(e.rows) < arrowBatchRows && e.bytes < arrowBatchBytes {
		return nil
	}
	return e.writeBatch()
}

func (e *arrowEncoder) writeBatch() error {
	batch := e.batches.Batch(e.rows)
	defer batch.Release()
	e.rows, e.bytes = e.rows[:0], 0
	return e.stream.Write(batch)
}

func (e *arrowEncoder) Flush() error {
	if err := e.writeBatch(); err != nil {
		return err
	}
	return e.stream.Close()
}
