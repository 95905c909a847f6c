package record

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"math/big"
	"math/bits"
)

// Value is one encoded field, and nil is NULL. It does not know its own type.
// Each value has one encoding, so bytes.Equal compares two that are not NULL.
//
//	Boolean                  one byte, 0 or 1
//	Int, BigInt              the shortest big-endian two's complement
//	Decimal                  likewise, of the number without its point
//	Date                     likewise, of the days since 1970-01-01
//	Time                     likewise, of the microseconds since midnight
//	Timestamp, TimestampTZ   likewise, of the microseconds since 1970-01-01
//	their _ns forms          likewise, of the nanoseconds, which 64 bits hold from 1677 to 2262
//	Float, Double            the eight big-endian bytes of a float64
//	String, JSON             UTF-8
//	Binary, UUID             the bytes themselves
//	Array                    a Row of the elements
//
// A type and its wider form share an encoding, so widening a column rewrites nothing.
type Value []byte

// Infinite dates and timestamps are stored as the first instant of the years
// 70000 and -70000. The extremes of the integers would be more obvious, but
// engines that pack a time zone beside the instant cannot read them.
const (
	InfiniteDate              int64 = 24_847_447
	NegativeInfiniteDate      int64 = -26_286_503
	InfiniteTimestamp               = InfiniteDate * microsPerDay
	NegativeInfiniteTimestamp       = NegativeInfiniteDate * microsPerDay

	microsPerDay = 86_400_000_000
)

// BoolValue encodes a Boolean.
func BoolValue(b bool) Value {
	if b {
		return Value{1}
	}
	return Value{0}
}

// IntValue encodes an integer, a date, a time, a timestamp or an unscaled decimal.
func IntValue(n int64) Value { return Value(Row(make([]byte, 0, 9)).AppendInt(n)[1:]) }

// FloatValue encodes a Float or a Double.
func FloatValue(f float64) Value { return Value(Row(make([]byte, 0, 9)).AppendFloat(f)[1:]) }

// StringValue encodes a String or JSON.
func StringValue(s string) Value { return append(Value{}, s...) }

// DecimalValue encodes a Decimal, given as its digits without the point.
func DecimalValue(unscaled *big.Int) Value {
	if unscaled.IsInt64() {
		return IntValue(unscaled.Int64())
	}
	magnitude := unscaled
	if unscaled.Sign() < 0 {
		magnitude = new(big.Int).Not(unscaled)
	}
	v := Value(magnitude.FillBytes(make([]byte, magnitude.BitLen()/8+1)))
	if unscaled.Sign() < 0 {
		for i := range v {
			v[i] = ^v[i]
		}
	}
	return v
}

// Bool decodes what BoolValue encodes.
func (v Value) Bool() bool { return v[0] != 0 }

// Int decodes what IntValue encodes.
func (v Value) Int() int64 {
	n := int64(int8(v[0]))
	for _, b := range v[1:] {
		n = n<<8 | int64(b)
	}
	return n
}

// Float decodes what FloatValue encodes.
func (v Value) Float() float64 { return math.Float64frombits(binary.BigEndian.Uint64(v)) }

// Decimal decodes what DecimalValue encodes.
func (v Value) Decimal() *big.Int {
	n := new(big.Int).SetBytes(v)
	if int8(v[0]) < 0 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(v))))
	}
	return n
}

// Equal reports whether two values are the same. NULL equals NULL and nothing else.
func (v Value) Equal(other Value) bool {
	return (v == nil) == (other == nil) && bytes.Equal(v, other)
}

// Compare orders two values of this type. NULL is the least value and NaN the
// greatest number. Text is ordered by its bytes.
func (t Type) Compare(a, b Value) int {
	if a == nil || b == nil {
		return compareBools(a != nil, b != nil)
	}
	switch t.Kind {
	case Int, BigInt, Decimal, Date, Time, Timestamp, TimestampTZ, TimestampNS, TimestampTZNS:
		if len(a) > 8 || len(b) > 8 {
			return a.Decimal().Cmp(b.Decimal())
		}
		return cmp.Compare(a.Int(), b.Int())
	case Float, Double:
		x, y := a.Float(), b.Float()
		return cmp.Or(compareBools(math.IsNaN(x), math.IsNaN(y)), cmp.Compare(x, y))
	case Array:
		return t.Element.compareEach(Row(a), Row(b))
	default:
		return bytes.Compare(a, b)
	}
}

func (t Type) compareEach(a, b Row) int {
	for len(a) > 0 && len(b) > 0 {
		var x, y Value
		x, a = a.Next()
		y, b = b.Next()
		if order := t.Compare(x, y); order != 0 {
			return order
		}
	}
	return cmp.Compare(len(a), len(b))
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	default:
		return -1
	}
}

// intSize is the length of n's shortest two's complement.
func intSize(n int64) int { return bits.Len64(uint64(n^n>>63))/8 + 1 }

// Range bounds one column, inclusively. A nil bound is no bound, and NULL is in no range.
type Range struct {
	Column   string
	Min, Max Value
}
