//go:build cgo

package duckdb

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/big"
	"strings"
	"time"
	"unsafe"

	api "github.com/duckdb/duckdb-go-bindings"

	"github.com/varve-cdc/varve/internal/output"
	"github.com/varve-cdc/varve/query/sql/driver"
	"github.com/varve-cdc/varve/record"
)

var errUnreadable = errors.New("the type has no counterpart")

// reader turns the values of a vector into Varve's.
type reader struct {
	id api.Type
	t  record.Type

	// stored is the type of the integers that hold a decimal, or an enum.
	stored api.Type

	labels []string  // of an enum
	names  []string  // of a struct's fields
	parts  []*reader // a struct's fields, a list's elements, or a map's keys and values
	length uint64    // of an array of fixed size

	data, validity unsafe.Pointer
}

// These have the layout of DuckDB's own.
type (
	hugeInt struct {
		lower uint64
		upper int64
	}
	interval struct {
		months, days int32
		micros       int64
	}
	listEntry struct{ offset, length uint64 }
	text      struct {
		length  uint32
		prefix  [4]byte
		pointer *byte
	}
)

// inlineText is the most bytes that a text holds in itself, from its prefix on.
const inlineText = 12

// newReader destroys the type.
func newReader(logical api.LogicalType) (*reader, error) {
	if logical.Ptr == nil {
		return nil, errUnreadable
	}
	defer api.DestroyLogicalType(&logical)
	r := &reader{id: api.GetTypeId(logical)}
	r.stored = r.id
	var parts []api.LogicalType
	switch r.id {
	case api.TypeDecimal:
		r.stored = api.DecimalInternalType(logical)
		r.t = record.Type{Kind: record.Decimal, Precision: int(api.DecimalWidth(logical)), Scale: int(api.DecimalScale(logical))}
	case api.TypeHugeInt, api.TypeUHugeInt, api.TypeUBigInt:
		r.t = record.Type{Kind: record.Decimal, Precision: record.MaxPrecision}
	case api.TypeEnum:
		r.stored = api.EnumInternalType(logical)
		r.t.Kind = record.String
		for i := range api.EnumDictionarySize(logical) {
			r.labels = append(r.labels, api.EnumDictionaryValue(logical, api.IdxT(i)))
		}
	case api.TypeList:
		r.t.Kind = record.Array
		parts = append(parts, api.ListTypeChildType(logical))
	case api.TypeArray:
		r.t.Kind = record.Array
		r.length = uint64(api.ArrayTypeArraySize(logical))
		parts = append(parts, api.ArrayTypeChildType(logical))
	case api.TypeMap:
		r.t.Kind = record.JSON
		parts = append(parts, api.MapTypeKeyType(logical), api.MapTypeValueType(logical))
	case api.TypeStruct:
		r.t.Kind = record.JSON
		for i := range api.StructTypeChildCount(logical) {
			name := api.StructTypeChildName(logical, i)
			if name == "" {
				name = fmt.Sprintf("f%d", i+1) // as PostgreSQL names the fields of a row
			}
			r.names = append(r.names, name)
			parts = append(parts, api.StructTypeChildType(logical, i))
		}
	default:
		r.t.Kind = kindOf(r.id, api.LogicalTypeGetAlias(logical))
	}
	var failure error
	for _, part := range parts {
		reader, err := newReader(part)
		failure = errors.Join(failure, err)
		r.parts = append(r.parts, reader)
	}
	if failure != nil || r.t.Kind == 0 {
		return nil, errUnreadable
	}
	if r.t.Kind == record.Array {
		r.t.Element = &r.parts[0].t
	}
	return r, nil
}

// kindOf is for a type without parameters. It is zero for one that Varve does not return.
func kindOf(id api.Type, alias string) record.Kind {
	if strings.EqualFold(alias, "json") {
		return record.JSON
	}
	switch id {
	case api.TypeBoolean:
		return record.Boolean
	case api.TypeTinyInt, api.TypeSmallInt, api.TypeInteger, api.TypeUTinyInt, api.TypeUSmallInt, api.TypeSQLNull:
		return record.Int
	case api.TypeBigInt, api.TypeUInteger:
		return record.BigInt
	case api.TypeFloat:
		return record.Float
	case api.TypeDouble:
		return record.Double
	case api.TypeVarchar, api.TypeInterval, api.TypeTimeTZ:
		return record.String
	case api.TypeBlob:
		return record.Binary
	case api.TypeUUID:
		return record.UUID
	case api.TypeDate:
		return record.Date
	case api.TypeTime:
		return record.Time
	case api.TypeTimestamp, api.TypeTimestampS, api.TypeTimestampMS:
		return record.Timestamp
	case api.TypeTimestampTZ:
		return record.TimestampTZ
	case api.TypeTimestampNS:
		return record.TimestampNS
	default:
		return 0
	}
}

func (r *reader) column(name string) driver.Column {
	return driver.Column{Column: record.Column{Name: name, Type: r.t}, Interval: r.id == api.TypeInterval}
}

// attach makes a vector the one that is read.
func (r *reader) attach(vector api.Vector) {
	r.data = api.VectorGetData(vector)
	r.validity = api.VectorGetValidity(vector)
	switch r.id {
	case api.TypeList:
		r.parts[0].attach(api.ListVectorGetChild(vector))
	case api.TypeArray:
		r.parts[0].attach(api.ArrayVectorGetChild(vector))
	case api.TypeMap:
		r.attachFields(api.ListVectorGetChild(vector))
	case api.TypeStruct:
		r.attachFields(vector)
	}
}

func (r *reader) attachFields(vector api.Vector) {
	for i, part := range r.parts {
		part.attach(api.StructVectorGetChild(vector, api.IdxT(i)))
	}
}

// element returns a place in one of DuckDB's arrays.
func element[T any](array unsafe.Pointer, i uint64) *T {
	return (*T)(unsafe.Add(array, uintptr(i)*unsafe.Sizeof(*new(T))))
}

func (r *reader) isNull(i uint64) bool {
	return r.id == api.TypeSQLNull || r.validity != nil && *element[uint64](r.validity, i/64)>>(i%64)&1 == 0
}

func (r *reader) appendValue(row record.Row, i uint64) record.Row {
	if r.isNull(i) {
		return row.Append(nil)
	}
	switch r.id {
	case api.TypeBoolean:
		return row.Append(record.BoolValue(*element[bool](r.data, i)))
	case api.TypeFloat:
		return row.AppendFloat(float64(*element[float32](r.data, i)))
	case api.TypeDouble:
		return row.AppendFloat(*element[float64](r.data, i))
	case api.TypeVarchar, api.TypeBlob:
		return row.Append(r.bytes(i))
	case api.TypeEnum:
		return row.Append(record.StringValue(r.labels[r.integer(i)]))
	case api.TypeUUID:
		id := element[hugeInt](r.data, i)
		upper := binary.BigEndian.AppendUint64(make([]byte, 0, 16), uint64(id.upper)^1<<63) // It is stored to sort as signed.
		return row.Append(binary.BigEndian.AppendUint64(upper, id.lower))
	case api.TypeDate:
		return row.AppendInt(finite(int64(*element[int32](r.data, i))))
	case api.TypeTimestamp, api.TypeTimestampTZ, api.TypeTimestampMS, api.TypeTimestampS:
		return row.AppendInt(r.micros(i))
	case api.TypeInterval:
		return row.Append(record.StringValue(element[interval](r.data, i).String()))
	case api.TypeTimeTZ:
		return row.Append(record.StringValue(timeWithZone(*element[uint64](r.data, i))))
	case api.TypeList, api.TypeArray:
		elements := record.Row{}
		for at, end := r.span(i); at < end; at++ {
			elements = r.parts[0].appendValue(elements, at)
		}
		return row.Append(record.Value(elements))
	case api.TypeMap, api.TypeStruct:
		return row.Append(r.appendJSON(nil, i))
	}
	if r.stored == api.TypeHugeInt || r.stored == api.TypeUHugeInt || r.stored == api.TypeUBigInt {
		return row.Append(record.DecimalValue(r.wideInteger(i)))
	}
	return row.AppendInt(r.integer(i))
}

// bytes returns memory of the vector's.
func (r *reader) bytes(i uint64) []byte {
	t := element[text](r.data, i)
	if t.length <= inlineText {
		return unsafe.Slice(&t.prefix[0], t.length)
	}
	return unsafe.Slice(t.pointer, t.length)
}

func (r *reader) integer(i uint64) int64 {
	switch r.stored {
	case api.TypeTinyInt:
		return int64(*element[int8](r.data, i))
	case api.TypeSmallInt:
		return int64(*element[int16](r.data, i))
	case api.TypeInteger:
		return int64(*element[int32](r.data, i))
	case api.TypeUTinyInt:
		return int64(*element[uint8](r.data, i))
	case api.TypeUSmallInt:
		return int64(*element[uint16](r.data, i))
	case api.TypeUInteger:
		return int64(*element[uint32](r.data, i))
	default:
		return *element[int64](r.data, i)
	}
}

func (r *reader) wideInteger(i uint64) *big.Int {
	if r.stored == api.TypeUBigInt {
		return new(big.Int).SetUint64(*element[uint64](r.data, i))
	}
	halves := element[hugeInt](r.data, i)
	n := big.NewInt(halves.upper)
	if r.stored == api.TypeUHugeInt {
		n.SetUint64(uint64(halves.upper))
	}
	return n.Add(n.Lsh(n, 64), new(big.Int).SetUint64(halves.lower))
}

// finite gives the days that stand for an infinite date.
func finite(days int64) int64 {
	switch days {
	case math.MaxInt32:
		return record.InfiniteDate
	case -math.MaxInt32:
		return record.NegativeInfiniteDate
	default:
		return days
	}
}

func (r *reader) micros(i uint64) int64 {
	switch n := r.integer(i); {
	case n == math.MaxInt64:
		return record.InfiniteTimestamp
	case n == -math.MaxInt64:
		return record.NegativeInfiniteTimestamp
	case r.id == api.TypeTimestampS:
		return n * time.Second.Microseconds()
	case r.id == api.TypeTimestampMS:
		return n * time.Millisecond.Microseconds()
	default:
		return n
	}
}

// span returns the places of the elements of a list, an array or a map.
func (r *reader) span(i uint64) (from, to uint64) {
	if r.id == api.TypeArray {
		return i * r.length, (i + 1) * r.length
	}
	entry := element[listEntry](r.data, i)
	return entry.offset, entry.offset + entry.length
}

func (r *reader) value(i uint64) record.Value { return r.appendValue(nil, i).At(0) }

func (r *reader) appendJSON(to []byte, i uint64) []byte {
	var members []string
	switch {
	case r.isNull(i):
		return append(to, "null"...)
	case r.id == api.TypeStruct:
		for field, part := range r.parts {
			members = append(members, member(r.names[field], part, i))
		}
		return fmt.Appendf(to, "{%s}", strings.Join(members, ","))
	case r.id == api.TypeMap:
		keys, values := r.parts[0], r.parts[1]
		for at, end := r.span(i); at < end; at++ {
			members = append(members, member(keys.t.Format(keys.value(at)), values, at))
		}
		return fmt.Appendf(to, "{%s}", strings.Join(members, ","))
	case r.t.Kind == record.Array:
		for at, end := r.span(i); at < end; at++ {
			members = append(members, string(r.parts[0].appendJSON(nil, at)))
		}
		return fmt.Appendf(to, "[%s]", strings.Join(members, ","))
	case r.t.Kind == record.JSON || r.t.Kind == record.Decimal:
		return append(to, r.t.Format(r.value(i))...)
	default:
		return output.AppendValue(to, r.t, r.value(i))
	}
}

func member(name string, values *reader, i uint64) string {
	return string(values.appendJSON(append(output.AppendString(nil, name), ':'), i))
}

// String spells an interval as PostgreSQL does, as in "1 year 2 mons 3 days 04:05:06".
func (v interval) String() string {
	var parts []string
	afterNegative := false
	sign := func(negative bool) string {
		defer func() { afterNegative = negative }()
		switch {
		case negative:
			return "-"
		case afterNegative:
			return "+"
		default:
			return ""
		}
	}
	for i, n := range []int32{v.months / 12, v.months % 12, v.days} {
		unit := []string{"year", "mon", "day"}[i]
		if n != 1 {
			unit += "s"
		}
		if n != 0 {
			parts = append(parts, fmt.Sprintf("%s%d %s", sign(n < 0), max(n, -n), unit))
		}
	}
	if v.micros != 0 || parts == nil {
		parts = append(parts, sign(v.micros < 0)+clock(max(v.micros, -v.micros)))
	}
	return strings.Join(parts, " ")
}

// clock is not limited to one day.
func clock(micros int64) string {
	seconds := micros / 1e6
	fraction := strings.TrimRight(fmt.Sprintf(".%06d", micros%1e6), ".0")
	return fmt.Sprintf("%02d:%02d:%02d%s", seconds/3600, seconds/60%60, seconds%60, fraction)
}

// timeWithZone reads 40 bits of microseconds, and 24 of how far the offset is below the greatest one.
func timeWithZone(bits uint64) string {
	const greatestOffset = 16*60*60 - 1
	zone := time.FixedZone("", greatestOffset-int(bits&(1<<24-1)))
	return clock(int64(bits>>24)) + time.Time{}.In(zone).Format("-07:00")
}
