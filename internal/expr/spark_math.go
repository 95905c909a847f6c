package expr

import (
	"math"
	"math/big"

	"github.com/varve-cdc/varve/internal/expr/internal/trig"
	"github.com/varve-cdc/varve/record"
)

func sparkMathFunctions() functionList {
	list := functionList{
		"abs":          {"number", (*compiler).sparkAbs},
		"negative":     {"number", signing("-")},
		"positive":     {"number", signing("+")},
		"round":        {"number [, places]", roundingBy(divideRounding)},
		"bround":       {"number [, places]", roundingBy(divideToEven)},
		"floor":        {"number [, places]", toWhole(divideDown, math.Floor)},
		"ceil ceiling": {"number [, places]", toWhole(divideUp, math.Ceil)},
		"mod":          {"number, divisor", operation("%")},
		"div":          {"number, divisor", operation("DIV")},
		"pmod":         {"number, divisor", (*compiler).positiveModulo},
		"try_add":      {"number, number", lenient(operation("+"))},
		"try_subtract": {"number, number", lenient(operation("-"))},
		"try_multiply": {"number, number", lenient(operation("*"))},
		"try_divide":   {"number, divisor", lenient(operation("/"))},
		"try_mod":      {"number, divisor", lenient(operation("%"))},
		"power pow":    {"number, exponent", ofTwoDoubles(javaPower)},
		"atan2":        {"y, x", ofTwoDoubles(func(y, x float64) float64 { return math.Atan2(y+0, x+0) })},
		"hypot":        {"x, y", ofTwoDoubles(math.Hypot)},
		"ln":           {"number", logarithm(0, math.Log)},
		"log10":        {"number", logarithm(0, exactLog10)},
		"log2":         {"number", logarithm(0, func(x float64) float64 { return math.Log(x) / math.Ln2 })},
		"log1p":        {"number", logarithm(-1, math.Log1p)},
		"log":          {"base [, number]", sparkTyped("d", doubleType(), logToBase)},
		"e":            {"", constantDouble(math.E)},
		"pi":           {"", constantDouble(math.Pi)},
		"factorial":    {"integer", sparkTyped("i", bigintType(), factorial)},
		"width_bucket": {"number, low, high, buckets", sparkTyped("dddl", bigintType(), widthBucket)},
	}
	for names, apply := range map[string]func(float64) float64{
		"sqrt": math.Sqrt, "cbrt": math.Cbrt, "exp": math.Exp, "expm1": math.Expm1, "rint": math.RoundToEven,
		"sin": trig.Sin, "cos": trig.Cos, "tan": trig.Tan, "asin": math.Asin, "acos": math.Acos, "atan": math.Atan,
		"sinh": math.Sinh, "cosh": math.Cosh, "tanh": math.Tanh, "asinh": math.Asinh, "acosh": math.Acosh, "atanh": math.Atanh,
		"sign signum": signum,
		"cot":         func(x float64) float64 { return 1 / trig.Tan(x) },
		"sec":         func(x float64) float64 { return 1 / trig.Cos(x) },
		"csc":         func(x float64) float64 { return 1 / trig.Sin(x) },
		"degrees":     func(x float64) float64 { return x * (180 / math.Pi) },
		"radians":     func(x float64) float64 { return x * (math.Pi / 180) },
	} {
		list[names] = function{"number", ofTwoDoubles(func(x, _ float64) float64 { return apply(x) })}
	}
	return list
}

// ofTwoDoubles makes a function that may give NaN or infinity. With one argument, it gets that twice.
func ofTwoDoubles(apply func(x, y float64) float64) builder {
	return sparkTyped("d", doubleType(), func(v []record.Value) (record.Value, error) {
		return record.FloatValue(apply(v[0].Float(), v[len(v)-1].Float())), nil
	})
}

func constantDouble(f float64) builder {
	return func(_ *compiler, offset int, _ []*node) *node {
		return constant(offset, doubleType(), record.FloatValue(f))
	}
}

func signing(sign string) builder {
	return func(c *compiler, offset int, arguments []*node) *node { return c.signed(offset, sign, arguments[0]) }
}

func signum(x float64) float64 {
	if x == 0 || math.IsNaN(x) {
		return x
	}
	return math.Copysign(1, x)
}

// logarithm gives NULL at and below the number where its curve has no value.
func logarithm(asymptote float64, apply func(float64) float64) builder {
	return sparkTyped("d", doubleType(), func(v []record.Value) (record.Value, error) {
		if v[0].Float() <= asymptote {
			return nil, nil
		}
		return record.FloatValue(apply(v[0].Float())), nil
	})
}

// exactLog10 is whole at each power of ten, which math.Log10 is not at 1000.
func exactLog10(x float64) float64 {
	log := math.Log10(x)
	if whole := math.Round(log); isFinite(log) && math.Pow10(int(whole)) == x {
		return whole
	}
	return log
}

func logToBase(v []record.Value) (record.Value, error) {
	number := v[len(v)-1].Float()
	switch {
	case v[0].Float() <= 0 || number <= 0:
		return nil, nil
	case len(v) == 1:
		return record.FloatValue(math.Log(number)), nil
	default:
		return record.FloatValue(math.Log(number) / math.Log(v[0].Float())), nil
	}
}

// javaPower squares with more bits than math.Pow does, whose error grows with a whole exponent.
func javaPower(x, y float64) float64 {
	const bits = 128
	switch {
	case math.IsNaN(y), math.Abs(x) == 1 && math.IsInf(y, 0):
		return math.NaN()
	case y != math.Trunc(y) || math.Abs(y) > 1<<16 || x == 0 || !isFinite(x):
		return math.Pow(x, y)
	}
	power := big.NewFloat(1).SetPrec(bits)
	square := big.NewFloat(x).SetPrec(bits)
	for n := int(math.Abs(y)); n > 0; n /= 2 {
		if n%2 == 1 {
			power.Mul(power, square)
		}
		square.Mul(square, square)
	}
	if y < 0 {
		power.Quo(big.NewFloat(1), power)
	}
	result, _ := power.Float64()
	return result
}

func factorial(v []record.Value) (record.Value, error) {
	const largest = 20
	if v[0].Int() < 0 || v[0].Int() > largest {
		return nil, nil
	}
	return intResult(new(big.Int).MulRange(1, v[0].Int()).Int64())
}

func widthBucket(v []record.Value) (record.Value, error) {
	x := v[0].Float()
	first := v[1].Float()
	last := v[2].Float()
	buckets := v[3].Int()
	if buckets <= 0 || buckets == math.MaxInt64 || math.IsNaN(x) || first == last || !isFinite(first) || !isFinite(last) {
		return nil, nil
	}
	if first > last {
		x, first, last = -x, -first, -last
	}
	switch {
	case x < first:
		return intResult(0)
	case x >= last:
		return intResult(buckets + 1)
	default:
		return intResult(int64(float64(buckets)*(x-first)/(last-first)) + 1)
	}
}

func (c *compiler) sparkAbs(offset int, arguments []*node) *node {
	n := arguments[0]
	if !isSparkInterval(n.typ) {
		n = c.sparkNumber(n)
	}
	return c.magnitude(offset, n)
}

// positiveModulo adds the divisor to a negative remainder.
func (c *compiler) positiveModulo(offset int, arguments []*node) *node {
	return c.shared(arguments[1], func(divisor *node) *node {
		return c.shared(c.arithmetic(offset, "%", arguments[0], divisor), func(rest *node) *node {
			c.trying++ // A constant may fail here, and then not be chosen.
			raised := c.cast(c.arithmetic(offset, "%", c.wrappingSum(offset, rest, divisor), divisor), rest.typ)
			c.trying--
			isNegative := c.compare(offset, "<", rest, constantInt(offset, 0))
			return c.branch(offset, []*node{isNegative}, []*node{raised, rest})
		})
	})
}

// wrappingSum adds as Java does, where an int or a bigint overflows without an error.
func (c *compiler) wrappingSum(offset int, a, b *node) *node {
	if !isInteger(a.typ) {
		return c.arithmetic(offset, "+", a, b)
	}
	t, _ := c.widerType(a.typ, intType())
	return c.strict(offset, t, []*node{a, c.cast(b, t)}, func(v []record.Value) (record.Value, error) {
		return intResult(wrapped(v[0].Int()+v[1].Int(), t))
	})
}
