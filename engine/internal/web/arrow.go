package web

import (
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/varve-cdc/varve/record"
)

// A record batch ends at either.
const (
	arrowBatchRows  = 32 << 10
	arrowBatchBytes = 8 << 20
)

// arrowEncoder writes Arrow's IPC stream format.
type arrowEncoder struct {
	to          io.Writer
	columns     []record.Column
	builder     *array.RecordBuilder
	writer      *ipc.Writer
	rows, bytes int
}

func (e *arrowEncoder) Begin(columns []record.Column) error {
	fields := make([]arrow.Field, len(columns))
	for i, column := range columns {
		fields[i] = arrow.Field{Name: column.Name, Type: arrowType(column.Type), Nullable: true}
	}
	schema := arrow.NewSchema(fields, nil)
	e.columns, e.builder, e.writer = columns, array.NewRecordBuilder(memory.DefaultAllocator, schema), ipc.NewWriter(e.to, ipc.WithSchema(schema))
	return nil
}

func (e *arrowEncoder) Row(row record.Row) error {
	e.rows, e.bytes = e.rows+1, e.bytes+len(row)
	for i, column := range e.columns {
		var value record.Value
		value, row = row.Next()
		appendArrow(e.builder.Field(i), column.Type, value)
	}
	if e.rows < arrowBatchRows && e.bytes < arrowBatchBytes {
		return nil
	}
	return e.writeBatch()
}

func (e *arrowEncoder) writeBatch() error {
	batch := e.builder.NewRecordBatch()
	defer batch.Release()
	e.rows, e.bytes = 0, 0
	return e.writer.Write(batch)
}

func (e *arrowEncoder) Flush() error {
	if err := e.writeBatch(); err != nil {
		return err
	}
	return e.writer.Close()
}

// arrowType gives text for a UUID and for JSON, which every reader takes.
func arrowType(t record.Type) arrow.DataType {
	switch t.Kind {
	case record.Boolean:
		return arrow.FixedWidthTypes.Boolean
	case record.Int:
		return arrow.PrimitiveTypes.Int32
	case record.BigInt:
		return arrow.PrimitiveTypes.Int64
	case record.Float:
		return arrow.PrimitiveTypes.Float32
	case record.Double:
		return arrow.PrimitiveTypes.Float64
	case record.Decimal:
		return &arrow.Decimal128Type{Precision: int32(t.Precision), Scale: int32(t.Scale)}
	case record.Binary:
		return arrow.BinaryTypes.Binary
	case record.Date:
		return arrow.FixedWidthTypes.Date32
	case record.Time:
		return arrow.FixedWidthTypes.Time64us
	case record.Timestamp:
		return &arrow.TimestampType{Unit: arrow.Microsecond}
	case record.TimestampTZ:
		return &arrow.TimestampType{Unit: arrow.Microsecond, TimeZone: "UTC"}
	case record.TimestampNS:
		return &arrow.TimestampType{Unit: arrow.Nanosecond}
	case record.TimestampTZNS:
		return &arrow.TimestampType{Unit: arrow.Nanosecond, TimeZone: "UTC"}
	case record.Array:
		return arrow.ListOf(arrowType(*t.Element))
	default:
		return arrow.BinaryTypes.String
	}
}

func appendArrow(to array.Builder, t record.Type, v record.Value) {
	if v == nil {
		to.AppendNull()
		return
	}
	switch b := to.(type) {
	case *array.BooleanBuilder:
		b.Append(v.Bool())
	case *array.Int32Builder:
		b.Append(int32(v.Int()))
	case *array.Int64Builder:
		b.Append(v.Int())
	case *array.Float32Builder:
		b.Append(float32(v.Float()))
	case *array.Float64Builder:
		b.Append(v.Float())
	case *array.Decimal128Builder:
		b.Append(decimal128.FromBigInt(v.Decimal()))
	case *array.BinaryBuilder:
		b.Append(v)
	case *array.Date32Builder:
		b.Append(arrow.Date32(v.Int()))
	case *array.Time64Builder:
		b.Append(arrow.Time64(v.Int()))
	case *array.TimestampBuilder:
		b.Append(arrow.Timestamp(v.Int()))
	case *array.ListBuilder:
		b.Append(true)
		for rest := record.Row(v); len(rest) > 0; {
			v, rest = rest.Next()
			appendArrow(b.ValueBuilder(), *t.Element, v)
		}
	case *array.StringBuilder:
		b.Append(t.Format(v))
	}
}
