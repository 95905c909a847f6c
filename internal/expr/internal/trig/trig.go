// Package trig gives the nearest double to a sine, a cosine or a tangent. Java's functions nearly always give that one,
// and those of package math are often one or two away from it.
package trig

import "math"

// wide is the sum of two doubles, which has about 32 digits. high is the double that is nearest to it.
type wide struct{ high, low float64 }

// sum adds two doubles without loss.
func sum(a, b float64) wide {
	high := a + b
	ofB := high - a
	return wide{high, (a - (high - ofB)) + (b - ofB)}
}

// product multiplies two doubles without loss. The conversion keeps the compiler from fusing the product with a sum.
func product(a, b float64) wide {
	high := float64(a * b)
	return wide{high, math.FMA(a, b, -high)}
}

func (a wide) negated() wide { return wide{-a.high, -a.low} }

func (a wide) plus(b wide) wide {
	s := sum(a.high, b.high)
	return sum(s.high, s.low+a.low+b.low)
}

func (a wide) times(b wide) wide {
	p := product(a.high, b.high)
	return sum(p.high, p.low+a.high*b.low+a.low*b.high)
}

func (a wide) over(b wide) wide {
	quotient := a.high / b.high
	rest := a.plus(b.times(wide{high: -quotient}))
	return sum(quotient, rest.high/b.high)
}

// halfPi is the sum of these.
var halfPi = [...]float64{math.Pi / 2, 6.123233995736766e-17, -1.4973849048591698e-33}

// series sums a Taylor series whose first term has some power, for an angle within a quarter of pi.
func series(angle, term wide, power float64) wide {
	const terms = 11
	factor := angle.times(angle).negated()
	total := term
	for range terms {
		power += 2
		term = term.times(factor).over(wide{high: power * (power - 1)})
		total = total.plus(term)
	}
	return total
}

// sine returns that of x plus some quarter turns.
func sine(x float64, quarters int) wide {
	turned := math.Round(x / halfPi[0])
	angle := wide{high: x}
	for _, part := range halfPi {
		angle = angle.plus(product(-turned, part))
	}
	quarters += int(turned)
	result := series(angle, angle, 1)
	if quarters&1 != 0 {
		result = series(angle, wide{high: 1}, 0)
	}
	if quarters&2 != 0 {
		return result.negated()
	}
	return result
}

// isOrdinary is false for zero, whose sign matters, and for what is too large for the digits of halfPi.
func isOrdinary(x float64) bool { return x != 0 && math.Abs(x) < 1e9 }

// Sin returns the sine of an angle in radians.
func Sin(x float64) float64 {
	if !isOrdinary(x) {
		return math.Sin(x)
	}
	return sine(x, 0).high
}

// Cos returns the cosine of an angle in radians.
func Cos(x float64) float64 {
	if !isOrdinary(x) {
		return math.Cos(x)
	}
	return sine(x, 1).high
}

// Tan returns the tangent of an angle in radians.
func Tan(x float64) float64 {
	if !isOrdinary(x) {
		return math.Tan(x)
	}
	return sine(x, 0).over(sine(x, 1)).high
}
