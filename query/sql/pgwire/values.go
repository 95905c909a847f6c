package pgwire

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/varve-cdc/varve/internal/output"
	"github.com/varve-cdc/varve/query/sql/driver"
	"github.com/varve-cdc/varve/query/sql/internal/pgcatalog"
	"github.com/varve-cdc/varve/record"
)

// PostgreSQL counts from 2000-01-01.
const (
	epochDays   = 10_957
	epochMicros = epochDays * 86_400_000_000
)

// rowEncoder writes rows in PostgreSQL's formats.
type rowEncoder struct {
	columns []driver.Column
	formats []int16
	zone    *time.Location

	// types encodes the binary forms that are more than a number.
	types *pgtype.Map

	message pgproto3.DataRow
	buffers [][]byte
}

func newRowEncoder(columns []driver.Column, formats []int16, zone *time.Location) *rowEncoder {
	e := &rowEncoder{columns: columns, formats: formats, zone: zone, types: pgtype.NewMap()}
	e.message.Values = make([][]byte, len(columns))
	for range columns {
		e.buffers = append(e.buffers, []byte{})
	}
	return e
}

// encode returns a message that is valid until the next call.
func (e *rowEncoder) encode(row record.Row) (_ *pgproto3.DataRow, err error) {
	for i, column := range e.columns {
		var v record.Value
		v, row = row.Next()
		to := e.buffers[i][:0]
		switch {
		case v == nil:
			e.message.Values[i] = nil
			continue
		case formatAt(e.formats, i) == pgtype.TextFormatCode:
			to = e.appendText(to, column.Type, v)
		case column.Interval:
			to, err = e.appendInterval(to, v)
		default:
			to, err = e.appendBinary(to, column.Type, v)
		}
		if err != nil {
			return nil, err
		}
		e.buffers[i] = to
		e.message.Values[i] = to
	}
	return &e.message, nil
}

func isNested(t record.Type) bool { return t.Kind == record.Array && t.Element.Kind == record.Array }

// micros returns a timestamp of any kind.
func micros(t record.Type, v record.Value) int64 {
	if t.Kind.CountsNanos() {
		return time.Unix(0, v.Int()).UnixMicro()
	}
	return v.Int()
}

func (e *rowEncoder) appendText(to []byte, t record.Type, v record.Value) []byte {
	switch t.Kind {
	case record.String, record.JSON:
		return append(to, v...)
	case record.Boolean:
		if v.Bool() {
			return append(to, 't')
		}
		return append(to, 'f')
	case record.Binary:
		return hex.AppendEncode(append(to, `\x`...), v)
	case record.Date, record.Timestamp, record.TimestampTZ, record.TimestampNS, record.TimestampTZNS:
		return e.appendInstant(to, t, v)
	case record.Array:
		if isNested(t) {
			return output.AppendValue(to, t, v)
		}
		return e.appendArrayText(to, *t.Element, record.Row(v))
	default:
		return append(to, t.Format(v)...)
	}
}

func (e *rowEncoder) appendInstant(to []byte, t record.Type, v record.Value) []byte {
	kind := pgcatalog.Carried(t).Kind
	since := micros(t, v)
	layout := "-01-02 15:04:05.999999"
	if kind == record.Date {
		since *= (24 * time.Hour).Microseconds()
		layout = "-01-02"
	}
	switch since {
	case record.InfiniteTimestamp:
		return append(to, "infinity"...)
	case record.NegativeInfiniteTimestamp:
		return append(to, "-infinity"...)
	}
	at := time.UnixMicro(since).UTC()
	if kind == record.TimestampTZ {
		at = at.In(e.zone)
		layout += offsetLayout(at)
	}
	if at.Year() < 1 {
		return append(at.AppendFormat(fmt.Appendf(to, "%04d", 1-at.Year()), layout), " BC"...)
	}
	return at.AppendFormat(fmt.Appendf(to, "%04d", at.Year()), layout)
}

// offsetLayout leaves out minutes and seconds that are zero.
func offsetLayout(at time.Time) string {
	switch _, offset := at.Zone(); {
	case offset%3600 == 0:
		return "-07"
	case offset%60 == 0:
		return "-07:00"
	default:
		return "-07:00:00"
	}
}

func (e *rowEncoder) appendArrayText(to []byte, t record.Type, elements record.Row) []byte {
	to = append(to, '{')
	for len(elements) > 0 {
		var v record.Value
		v, elements = elements.Next()
		if v == nil {
			to = append(to, "NULL"...)
		} else {
			to = append(to, quoteElement(string(e.appendText(nil, t, v)))...)
		}
		if len(elements) > 0 {
			to = append(to, ',')
		}
	}
	return append(to, '}')
}

func quoteElement(text string) string {
	if text != "" && !strings.EqualFold(text, "null") && !strings.ContainsAny(text, "{},\"\\ \t\n\r\v\f") {
		return text
	}
	return `"` + strings.ReplaceAll(strings.ReplaceAll(text, `\`, `\\`), `"`, `\"`) + `"`
}

func (e *rowEncoder) appendBinary(to []byte, t record.Type, v record.Value) ([]byte, error) {
	order := binary.BigEndian
	switch t.Kind {
	case record.Int:
		return order.AppendUint32(to, uint32(v.Int())), nil
	case record.BigInt, record.Time:
		return order.AppendUint64(to, uint64(v.Int())), nil
	case record.Float:
		return order.AppendUint32(to, math.Float32bits(float32(v.Float()))), nil
	case record.Double:
		return order.AppendUint64(to, math.Float64bits(v.Float())), nil
	case record.Decimal:
		number := pgtype.Numeric{Int: v.Decimal(), Exp: int32(-t.Scale), Valid: true}
		if number.Int.Sign() == 0 { // It has no digits, no weight and no sign, and then its scale. pgx would give it digits.
			return order.AppendUint64(to, uint64(t.Scale)), nil
		}
		return e.types.Encode(pgtype.NumericOID, pgtype.BinaryFormatCode, number, to)
	case record.Date:
		return order.AppendUint32(to, uint32(daysSince2000(v.Int()))), nil
	case record.Timestamp, record.TimestampTZ, record.TimestampNS, record.TimestampTZNS:
		return order.AppendUint64(to, uint64(microsSince2000(micros(t, v)))), nil
	case record.Array:
		if isNested(t) {
			return output.AppendValue(to, t, v), nil
		}
		return e.appendArrayBinary(to, *t.Element, record.Row(v))
	default: // Booleans, strings, bytes and UUIDs are encoded alike.
		return append(to, v...), nil
	}
}

func daysSince2000(days int64) int32 {
	switch days {
	case record.InfiniteDate:
		return math.MaxInt32
	case record.NegativeInfiniteDate:
		return math.MinInt32
	default:
		return int32(days - epochDays)
	}
}

func microsSince2000(since int64) int64 {
	switch since {
	case record.InfiniteTimestamp:
		return math.MaxInt64
	case record.NegativeInfiniteTimestamp:
		return math.MinInt64
	default:
		return since - epochMicros
	}
}

func (e *rowEncoder) appendInterval(to []byte, text record.Value) ([]byte, error) {
	var interval pgtype.Interval
	if err := e.types.Scan(pgtype.IntervalOID, pgtype.TextFormatCode, text, &interval); err != nil {
		return nil, err
	}
	return e.types.Encode(pgtype.IntervalOID, pgtype.BinaryFormatCode, interval, to)
}

// appendArrayBinary writes the number of dimensions, whether there are NULLs, the elements' type, the length and
// first index of the dimension if there is one, and each element after its length.
func (e *rowEncoder) appendArrayBinary(to []byte, t record.Type, elements record.Row) ([]byte, error) {
	order := binary.BigEndian
	var body []byte
	var count, hasNulls uint32
	for ; len(elements) > 0; count++ {
		var v record.Value
		if v, elements = elements.Next(); v == nil {
			hasNulls = 1
			body = order.AppendUint32(body, math.MaxUint32)
			continue
		}
		encoded, err := e.appendBinary(nil, t, v)
		if err != nil {
			return nil, err
		}
		body = append(order.AppendUint32(body, uint32(len(encoded))), encoded...)
	}
	header := []uint32{min(count, 1), hasNulls, pgcatalog.TypeOf(t).OID}
	if count > 0 {
		header = append(header, count, 1)
	}
	for _, word := range header {
		to = order.AppendUint32(to, word)
	}
	return append(to, body...), nil
}
