package expr

import (
	"cmp"
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"unicode/utf16"

	"github.com/varve-cdc/varve/record"
)

// This file has format_number and format_string.

// withPlaces spells a number that has been multiplied by ten for each place. It has no sign.
func withPlaces(unscaled *big.Int, places int) string {
	return record.Type{Kind: record.Decimal, Scale: places}.Format(record.DecimalValue(new(big.Int).Abs(unscaled)))
}

// grouped puts commas between the thousands of a number that has no sign.
func grouped(number string) string {
	point := strings.IndexByte(number+".", '.')
	for at := point - 3; at > 0; at -= 3 {
		number = number[:at] + "," + number[at:]
	}
	return number
}

// printedFraction returns the number that a value prints as. It is nil for NaN and infinity.
func printedFraction(v record.Value, t record.Type) *big.Rat {
	if isFloat(t) {
		t = doubleType()
	}
	printed, _ := new(big.Rat).SetString(t.Format(v))
	return printed
}

func roundedTo(x *big.Rat, places int, divide divider) *big.Int {
	return divide(new(big.Int).Mul(x.Num(), powerOfTen(places)), x.Denom())
}

func signOf(v record.Value) string {
	if int8(v[0]) < 0 { // The first bit is the sign in every number's encoding.
		return "-"
	}
	return ""
}

func notFinite() error {
	return unsupportedf("leave such rows out, or cast the number to string", "NaN and infinity cannot be formatted")
}

// formatNumber rounds half to even. A double is a half only if its bits say so.
func (c *compiler) formatNumber(offset int, arguments []*node) *node {
	n := c.sparkNumber(arguments[0])
	if !isInteger(arguments[1].typ) {
		return c.fail(arguments[1].offset, problemf("give the number of places", "a pattern for a number is not supported"))
	}
	return c.strict(offset, stringType(), []*node{n, arguments[1]}, func(v []record.Value) (record.Value, error) {
		x := printedFraction(v[0], n.typ)
		places := int(v[1].Int())
		switch {
		case places < 0:
			return nil, nil
		case places > record.MaxPrecision:
			return nil, unsupportedf("ask for fewer", "a number is formatted with at most %d places", record.MaxPrecision)
		case x == nil:
			return nil, notFinite()
		}
		if printedPlaces, _ := x.FloatPrec(); isFloat(n.typ) && printedPlaces > places {
			x.SetFloat64(v[0].Float())
		}
		return textResult(signOf(v[0]) + grouped(withPlaces(roundedTo(x, places, divideToEven), places)))
	})
}

var formatField = regexp.MustCompile(`%(?:([1-9]\d?)\$)?([-0,]*)([1-9]\d{0,3})?(?:\.(\d\d?))?(.?)`)

// fieldFormat is one of the fields of a format, such as %05d.
type fieldFormat struct {
	flags, places, verb string
	width               int
}

// formatString compiles each field by itself, and joins them with the text between.
func (c *compiler) formatString(offset int, arguments []*node) *node {
	format := c.constantText(arguments[0], "the format")
	values := arguments[1:]
	held := each(values, func(n *node) *node { return &node{typ: n.typ, offset: n.offset} })
	var parts []*node
	next := 0
	for rest := format; ; {
		groups := formatField.FindStringSubmatch(rest)
		if groups == nil {
			parts = append(parts, constantString(offset, rest))
			break
		}
		before, after, _ := strings.Cut(rest, groups[0])
		rest = after
		parts = append(parts, constantString(offset, before))
		if literal, ok := map[string]string{"%%": "%", "%n": "\n"}[groups[0]]; ok {
			parts = append(parts, constantString(offset, literal))
			continue
		}
		place := field(groups[1]) - 1
		if place < 0 {
			place = next
			next++
		}
		if place >= len(values) {
			return c.fail(offset, problemf("give a value for each field", "the format has more fields than there are values"))
		}
		f := fieldFormat{flags: groups[2], width: field(groups[3]), places: groups[4], verb: groups[5]}
		parts = append(parts, c.formatted(f, held[place]))
	}
	text := c.joined(offset, stringType(), parts)
	var current []record.Value
	for i, n := range held {
		n.eval = func(record.Row) (record.Value, error) { return current[i], nil }
	}
	return c.total(offset, stringType(), values, func(v []record.Value) (record.Value, error) {
		current = v
		return text.eval(nil)
	})
}

// fits reports whether Java takes the field for a value of a type, and Varve does too.
func (f fieldFormat) fits(t record.Type) bool {
	pads := strings.Count(f.flags, "-") + strings.Count(f.flags, "0")
	if pads > 1 || pads == 1 && f.width == 0 {
		return false
	}
	switch f.verb {
	case "s":
		return strings.Trim(f.flags, "-") == "" && (isSparkText(t) || isNumber(t) || t.Kind == record.Boolean || t.Kind == untypedNull)
	case "d":
		return isInteger(t) && f.places == ""
	case "x", "X":
		return isInteger(t) && f.places == "" && !strings.Contains(f.flags, ",")
	default:
		return f.verb == "f" && isFloat(t)
	}
}

func (c *compiler) formatted(f fieldFormat, n *node) *node {
	if !f.fits(n.typ) {
		return c.fail(n.offset, problemf("use %s for text, %d or %x for an integer, and %f for a double, as in %-8s, %05d or %,.2f",
			"this field of the format is not supported for %s", n.describe()))
	}
	write := c.sparkPrinter(n.typ)
	if n.typ.Kind == record.Decimal {
		write = decimalPrinter(n.typ)
	}
	return c.total(n.offset, stringType(), []*node{n}, func(v []record.Value) (record.Value, error) {
		var sign, body string
		switch {
		case v[0] == nil || f.verb == "s":
			text := write.orNull(nil, v[0])
			if f.places != "" {
				text = inCharacters.part(text, 1, int64(field(f.places)))
			}
			return textResult(f.padded(string(text)))
		case f.verb == "x" || f.verb == "X":
			body = fmt.Sprintf("%"+f.verb, unsigned(v[0].Int(), n.typ))
		default:
			x := printedFraction(v[0], n.typ)
			if x == nil {
				return nil, notFinite()
			}
			places := 0
			if f.verb == "f" {
				places = field(cmp.Or(f.places, "6"))
			}
			sign = signOf(v[0])
			body = withPlaces(roundedTo(x, places, divideRounding), places)
		}
		if strings.Contains(f.flags, ",") {
			body = grouped(body)
		}
		if strings.Contains(f.flags, "0") {
			body = strings.Repeat("0", max(f.width-len(sign)-len(body), 0)) + body
		}
		return textResult(f.padded(sign + body))
	})
}

func (f fieldFormat) padded(text string) string {
	filler := strings.Repeat(" ", max(f.width-len(utf16.Encode([]rune(text))), 0))
	if strings.Contains(f.flags, "-") {
		return text + filler
	}
	return filler + text
}
