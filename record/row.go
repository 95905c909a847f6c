package record

import (
	"encoding/binary"
	"math"
	"slices"
)

// Row is a sequence of values in one run of bytes, which holds no pointer for
// the garbage collector to follow. Each field is a uvarint, 0 for NULL and
// otherwise the length plus one, and then the value. Fields past the end read
// as NULL, so a row is still valid after its table has gained a column.
type Row []byte

// NewRow returns a row of these values.
func NewRow(values ...Value) Row {
	var r Row
	for _, v := range values {
		r = r.Append(v)
	}
	return r
}

// Append adds a field, as the built-in append does.
func (r Row) Append(v Value) Row {
	if v == nil {
		return append(r, 0)
	}
	return append(binary.AppendUvarint(r, uint64(len(v))+1), v...)
}

// AppendInt is Append(IntValue(n)) without the allocation.
func (r Row) AppendInt(n int64) Row {
	size := intSize(n)
	r = slices.Grow(r, size+1)[:len(r)+size+1]
	field := r[len(r)-size-1:]
	for field[0] = byte(size + 1); size > 0; size, n = size-1, n>>8 {
		field[size] = byte(n)
	}
	return r
}

// AppendFloat is Append(FloatValue(f)) without the allocation.
func (r Row) AppendFloat(f float64) Row {
	if math.IsNaN(f) {
		f = math.NaN() // NaN has many bit patterns, and a value has one encoding
	}
	return binary.BigEndian.AppendUint64(append(r, 9), math.Float64bits(f))
}

// Next splits off the first field. The value shares the row's memory.
func (r Row) Next() (first Value, rest Row) {
	if len(r) == 0 {
		return nil, r
	}
	if r[0] == 0 {
		return nil, r[1:]
	}
	size, start := uint64(r[0]), 1
	if size >= 0x80 {
		size, start = binary.Uvarint(r)
	}
	end := start + int(size) - 1
	return Value(r[start:end:end]), r[end:]
}

// At returns field i. It walks the fields before it: to read many, use Split.
func (r Row) At(i int) Value {
	var v Value
	for ; i >= 0; i-- {
		v, r = r.Next()
	}
	return v
}

// Split fills values with the row's first len(values) fields.
func (r Row) Split(values []Value) {
	for i := range values {
		values[i], r = r.Next()
	}
}
