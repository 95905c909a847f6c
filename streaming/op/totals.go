package op

import (
	"math"
	"math/big"

	"github.com/varve-cdc/varve/internal/collate"
	"github.com/varve-cdc/varve/internal/expr"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// quotientScale is the least number of places in the average of decimals.
const quotientScale = 9

// call is a call of an aggregate function. Each passes over NULLs.
type call struct {
	expr.Call
	argument *expr.Expr // nil for count(*)
	in, out  record.Type
	order    collate.Comparison // It is that of min and max.
	buffer   record.Row
}

// total is what a call has made of its values so far.
type total struct {
	n int64        // their number; for first and last, the time of v
	v record.Value // their sum, or the one that is chosen
}

func newCall(c expr.Call, in *Shape) (_ *call, err error) {
	made := &call{Call: c, out: record.Type{Kind: record.BigInt}}
	if c.Argument == "" {
		return made, nil
	}
	if made.argument, err = Compile(c.Argument, in); err != nil {
		return nil, err
	}
	if err := made.collate(); err != nil {
		return nil, err
	}
	if c.Function == "min" || c.Function == "max" {
		if err := checkOrdered(c.Argument, made.argument); err != nil {
			return nil, err
		}
	}
	made.in = made.argument.Type()
	switch kind := made.in.Kind; {
	case c.Function == "count":
	case made.chooses():
		made.out = made.in
	case kind == record.Decimal && c.Function == "avg":
		made.out = record.Type{Kind: kind, Precision: record.MaxPrecision, Scale: max(made.in.Scale, quotientScale)}
	case kind == record.Decimal:
		made.out = record.Type{Kind: kind, Precision: record.MaxPrecision, Scale: made.in.Scale}
	case kind != record.Int && kind != record.BigInt && !isFloat(made.in):
		return nil, fault.Errorf("%s needs a number, and %s is %s", c.Function, expr.Conceal(c.Argument), made.in).
			Fix("write %s(CAST(%s AS decimal(38,9))), or declare the column's type", c.Function, expr.Conceal(c.Argument))
	case c.Function == "avg" || isFloat(made.in):
		made.out = record.Type{Kind: record.Double}
	}
	return made, nil
}

// chooses reports whether the result is one of the values.
func (c *call) chooses() bool {
	return c.Function != "count" && c.Function != "sum" && c.Function != "avg"
}

// column returns the one that stands for the call's result in an entry of select.
func (c *call) column(name string) record.Column {
	if c.chooses() {
		return c.argument.Named(name)
	}
	return record.Column{Name: name, Type: c.out}
}

// add takes a value in, or with a sign of -1 out again. Only counts and sums can give one back.
// The total may then share memory with the value, or with the call.
func (c *call) add(t *total, v record.Value, time, sign int64) {
	switch c.Function {
	case "count":
		t.n += sign
	case "sum", "avg":
		t.n += sign
		if isFloat(c.in) {
			c.buffer = addFloat(c.buffer[:0], record.Row(t.v), v.Float(), sign)
			t.v = record.Value(c.buffer)
		} else {
			t.v = c.addExact(t.v, v, sign)
		}
	case "min":
		if t.v == nil || c.compare(v, t.v) < 0 {
			t.v = v
		}
	case "max":
		if t.v == nil || c.compare(v, t.v) > 0 {
			t.v = v
		}
	case "first":
		if t.v == nil || time < t.n {
			t.n = time
			t.v = v
		}
	default:
		if t.v == nil || time >= t.n {
			t.n = time
			t.v = v
		}
	}
}

func (c *call) addExact(sum, v record.Value, sign int64) record.Value {
	const safeBytes = 7 // two such numbers cannot overflow
	if sum == nil {
		sum = record.Value{0}
	}
	if len(sum) <= safeBytes && len(v) <= safeBytes {
		c.buffer = c.buffer[:0].AppendInt(sum.Int() + sign*v.Int())
		return record.Value(c.buffer[1:])
	}
	n := v.Decimal()
	return record.DecimalValue(n.Add(sum.Decimal(), n.Mul(n, big.NewInt(sign))))
}

// floatSum is a sum of floats with no rounding, so that neither order nor taking a value
// out again changes it. The finite ones come to digits × 2^exponent.
type floatSum struct {
	digits   *big.Int
	exponent int64
	unusual  [3]int64 // counts of NaN, infinity and -infinity
}

func parseFloatSum(encoded record.Row) floatSum {
	s := floatSum{digits: new(big.Int)}
	if len(encoded) > 0 {
		var fields [5]record.Value
		encoded.Split(fields[:])
		s = floatSum{fields[0].Decimal(), fields[1].Int(), [3]int64{fields[2].Int(), fields[3].Int(), fields[4].Int()}}
	}
	return s
}

func addFloat(to, sum record.Row, f float64, sign int64) record.Row {
	const mantissaBits = 53
	s := parseFloatSum(sum)
	switch {
	case math.IsNaN(f):
		s.unusual[0] += sign
	case math.IsInf(f, 1):
		s.unusual[1] += sign
	case math.IsInf(f, -1):
		s.unusual[2] += sign
	case f != 0:
		fraction, power := math.Frexp(f)
		digits := big.NewInt(sign * int64(fraction*(1<<mantissaBits)))
		exponent := int64(power - mantissaBits)
		least := min(exponent, s.exponent)
		s.digits.Add(s.digits.Lsh(s.digits, uint(s.exponent-least)), digits.Lsh(digits, uint(exponent-least)))
		s.exponent = least
	}
	return to.Append(record.DecimalValue(s.digits)).AppendInt(s.exponent).AppendInt(s.unusual[0]).AppendInt(s.unusual[1]).
		AppendInt(s.unusual[2])
}

// over returns the sum divided by n, rounded once.
func (s floatSum) over(n int64) float64 {
	switch up, down := s.unusual[1] > 0, s.unusual[2] > 0; {
	case s.unusual[0] > 0 || up && down:
		return math.NaN()
	case up:
		return math.Inf(1)
	case down:
		return math.Inf(-1)
	}
	f, _ := new(big.Rat).SetFrac(s.digits, new(big.Int).Lsh(big.NewInt(n), uint(-s.exponent))).Float64()
	return f
}

var errSumOverflow = fault.Errorf("a sum is too large for its type").
	Fix("cast the values to decimal(38,0) or double, and run once with --full-refresh")

// appendResult appends the call's value.
func (c *call) appendResult(to record.Row, t total) (record.Row, error) {
	divisor := int64(1)
	if c.Function == "avg" {
		divisor = t.n
	}
	switch {
	case c.Function == "count":
		return to.AppendInt(t.n), nil
	case c.chooses():
		return to.Append(t.v), nil
	case t.n == 0:
		return to.Append(nil), nil
	case isFloat(c.in):
		return to.AppendFloat(parseFloatSum(record.Row(t.v)).over(divisor)), nil
	case c.out.Kind == record.Double:
		return to.AppendFloat(floatSum{digits: t.v.Decimal()}.over(divisor)), nil
	case len(t.v) <= 8 && c.Function == "sum":
		return to.Append(t.v), nil
	case c.out.Kind == record.BigInt:
		return to, errSumOverflow
	}
	n, by := t.v.Decimal(), big.NewInt(divisor)
	away := big.NewInt(int64(n.Sign()))
	_, rest := n.Mul(n, powerOfTen(c.out.Scale-c.in.Scale)).QuoRem(n, by, new(big.Int))
	if rest.Lsh(rest, 1).CmpAbs(by) >= 0 {
		n.Add(n, away)
	}
	if n.CmpAbs(powerOfTen(record.MaxPrecision)) >= 0 {
		return to, errSumOverflow
	}
	return to.Append(record.DecimalValue(n)), nil
}

func powerOfTen(n int) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil) }
