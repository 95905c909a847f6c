package expr

import (
	"cmp"
	"errors"
	"math/big"
	"strconv"
	"strings"

	"github.com/varve-cdc/varve/record"
)

// numeral is a number as written: digits × 10^exponent. It stays text until it
// is known to fit, so a huge exponent or a million digits cost nothing.
type numeral struct {
	negative bool
	digits   string // with no leading zero, so empty for 0
	exponent int
}

func isDigits(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }

func parseNumeral(text string) (n numeral, ok bool) {
	text, n.negative = strings.CutPrefix(text, "-")
	if !n.negative {
		text = strings.TrimPrefix(text, "+")
	}
	if i := strings.IndexAny(text, "eE"); i >= 0 {
		exponent, err := strconv.ParseInt(text[i+1:], 10, 31)
		if errors.Is(err, strconv.ErrSyntax) {
			return n, false
		}
		text = text[:i]
		n.exponent = int(exponent) // clamped, if it was out of range
	}
	whole, fraction, _ := strings.Cut(text, ".")
	n.digits = strings.TrimLeft(whole+fraction, "0")
	n.exponent -= len(fraction)
	if n.digits == "" {
		n.exponent = min(0, max(n.exponent, -record.MaxPrecision))
	}
	return n, isDigits(whole + fraction)
}

// value rounds the numeral, half away from zero, to an exact type. It is nil if that does not fit.
func (n numeral) value(t record.Type) record.Value {
	kept := len(n.digits) + n.exponent + t.Scale
	if n.digits == "" || kept < 0 {
		return record.IntValue(0)
	}
	if kept > record.MaxPrecision {
		return nil
	}
	digits := n.digits[:min(len(n.digits), kept+1)]
	unscaled, _ := new(big.Int).SetString(digits, 10)
	if n.negative {
		unscaled.Neg(unscaled)
	}
	return fitter(t)(rescale(unscaled, kept-len(digits)))
}

// decimalType returns the least decimal that holds the numeral, if there is one.
func (n numeral) decimalType() (t record.Type, fits bool) {
	scale := max(0, -n.exponent)
	precision := max(1, scale, len(n.digits)+n.exponent+scale)
	return sizedDecimal(precision, scale), precision <= record.MaxPrecision
}

// numberLiteral types a number by its text. Only one that has an exponent and
// fits no decimal is a double.
func numberLiteral(text string) (record.Type, record.Value, error) {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return bigintType(), record.IntValue(n), nil
	}
	n, ok := parseNumeral(text)
	if !ok {
		return record.Type{}, nil, unreadable(text, "a number", "42, -1.50 or 2e6")
	}
	if t, fits := n.decimalType(); fits {
		return t, n.value(t), nil
	}
	if !strings.ContainsAny(text, "eE") {
		return record.Type{}, nil, problemf("use fewer digits, or add e0 to make it a double",
			"%s has more than %d digits", shorten(text), record.MaxPrecision)
	}
	v, err := parseFloat(text, doubleType())
	return doubleType(), v, err
}

func parseRounded(text string, t record.Type) (record.Value, error) {
	n, ok := parseNumeral(text)
	if !ok {
		return nil, unreadable(text, t.String(), "42, -1.50 or 2e6")
	}
	if v := n.value(t); v != nil {
		return v, nil
	}
	return nil, outOfRange(text, t)
}

func parseInteger(text string, t record.Type) (record.Value, error) {
	if n, err := strconv.ParseInt(text, 10, integerBits(t)); err == nil {
		return record.IntValue(n), nil
	}
	n, ok := parseNumeral(text)
	if !ok || n.digits != "" && len(strings.TrimRight(n.digits, "0")) > len(n.digits)+n.exponent {
		return nil, unreadable(text, t.String(), "42, with no fraction")
	}
	return parseRounded(text, t)
}

func parseFloat(text string, t record.Type) (record.Value, error) {
	f, err := strconv.ParseFloat(text, floatBits(t))
	if errors.Is(err, strconv.ErrSyntax) || strings.ContainsAny(text, "xX_") {
		return nil, unreadable(text, t.String(), "-1.5, 2e6, NaN or Infinity")
	}
	if n, _ := parseNumeral(text); err != nil || f == 0 && n.digits != "" {
		return nil, problemf("a double holds sizes from 5e-324 to 1.7e308, and a float from 1e-45 to 3.4e38",
			"%s is out of range for %s", shorten(text), t)
	}
	return record.FloatValue(f), nil
}

func powerOfTen(n int) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil) }

// rescale multiplies n, in place, by 10^shift, rounding half away from zero.
func rescale(n *big.Int, shift int) *big.Int {
	if shift < 0 {
		return divideRounding(n, powerOfTen(-shift))
	}
	return n.Mul(n, powerOfTen(shift))
}

// divideRounding divides n in place, rounding half away from zero.
func divideRounding(n, divisor *big.Int) *big.Int {
	away := int64(n.Sign() * divisor.Sign())
	_, rest := n.QuoRem(n, divisor, new(big.Int))
	if rest.Lsh(rest, 1).CmpAbs(divisor) >= 0 {
		n.Add(n, big.NewInt(away))
	}
	return n
}

// fitter returns a function that encodes an unscaled number, or gives nil if it does not fit t.
func fitter(t record.Type) func(*big.Int) record.Value {
	limit := powerOfTen(t.Precision)
	return func(n *big.Int) record.Value {
		switch {
		case t.Kind == record.Decimal && n.CmpAbs(limit) >= 0,
			isSparkInterval(t) && (!n.IsInt64() || t.Kind == yearMonthKind && !fitsInteger(n.Int64(), intType())),
			isInteger(t) && (!n.IsInt64() || !fitsInteger(n.Int64(), t)):
			return nil
		default:
			return record.DecimalValue(n)
		}
	}
}

// exactOrder compares integers and decimals of any two scales, without rounding.
func exactOrder(a, b record.Type) func(x, y record.Value) int {
	if a.Scale == b.Scale {
		return a.Compare
	}
	if a.Scale > b.Scale {
		reversed := exactOrder(b, a)
		return func(x, y record.Value) int { return -reversed(y, x) }
	}
	factor := powerOfTen(b.Scale - a.Scale)
	return func(x, y record.Value) int {
		if len(x) <= 8 && len(y) <= 8 && factor.IsInt64() {
			if scaled, ok := multiplyInts(x.Int(), factor.Int64()); ok {
				return cmp.Compare(scaled, y.Int())
			}
		}
		scaled := x.Decimal()
		return scaled.Mul(scaled, factor).Cmp(y.Decimal())
	}
}
