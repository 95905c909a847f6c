package record

import "math/big"

// The most digits of an Int and of a BigInt.
const (
	intDigits    = 10
	bigIntDigits = 19
)

// Following returns the type that a column of this type takes when its source changes to a newer one. That holds every
// value of both exactly. It reports false where the change may lose something, such as digits after the point.
// A timestamp without a zone counts as one in UTC, and a date as its first instant.
func (t Type) Following(newer Type) (Type, bool) {
	switch {
	case t.Equal(newer) || newer.WidensTo(t):
		return t, true
	case t.WidensTo(newer):
		return newer, true
	case t.Kind == Array && newer.Kind == Array:
		element, ok := t.Element.Following(*newer.Element)
		return Type{Kind: Array, Element: &element}, ok
	case t.isExactNumber() && newer.isExactNumber():
		precision := max(t.wholeDigits(), newer.wholeDigits()) + newer.Scale
		return Type{Kind: Decimal, Precision: precision, Scale: newer.Scale},
			newer.Scale >= t.Scale && precision <= MaxPrecision
	case t.Kind == Int && newer.Kind == Double,
		t.Kind == Date && (newer.Kind == Timestamp || newer.Kind == TimestampTZ),
		t.Kind == Timestamp && newer.Kind == TimestampTZ:
		return newer, true
	default:
		return Type{}, false
	}
}

func (t Type) isExactNumber() bool { return t.Kind == Int || t.Kind == BigInt || t.Kind == Decimal }

// wholeDigits returns how many digits an exact number may have before its point.
func (t Type) wholeDigits() int {
	switch t.Kind {
	case Int:
		return intDigits
	case BigInt:
		return bigIntDigits
	default:
		return t.Precision - t.Scale
	}
}

// Recodes reports whether a value of this type has another encoding in the one that Following gives.
func (t Type) Recodes(to Type) bool {
	switch {
	case t.Kind == Array:
		return t.Element.Recodes(*to.Element)
	case to.Kind == Double:
		return t.isExactNumber()
	default:
		return t.Scale != to.Scale || t.Kind == Date && to.Kind != Date
	}
}

// Convert returns a value of this type as one of the type that Following gives.
func (t Type) Convert(v Value, to Type) Value {
	switch {
	case v == nil || !t.Recodes(to):
		return v
	case t.Kind == Array:
		converted := Row{}
		for elements := Row(v); len(elements) > 0; {
			var element Value
			element, elements = elements.Next()
			converted = converted.Append(t.Element.Convert(element, *to.Element))
		}
		return Value(converted)
	case t.Kind == Date:
		return IntValue(v.Int() * microsPerDay)
	case to.Kind == Double:
		return FloatValue(float64(v.Int()))
	default:
		factor := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(to.Scale-t.Scale)), nil)
		return DecimalValue(factor.Mul(factor, v.Decimal()))
	}
}
