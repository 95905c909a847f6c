package expr

import (
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/varve-cdc/varve/record"
)

// printer appends the text of a value that is not NULL.
type printer func(to []byte, v record.Value) []byte

// orNull spells NULL as Spark does inside another value.
func (write printer) orNull(to []byte, v record.Value) []byte {
	if v == nil {
		return append(to, "null"...)
	}
	return write(to, v)
}

// sparkPrinter writes values as Spark's cast to string does.
func (c *compiler) sparkPrinter(t record.Type) printer {
	switch {
	case t.Kind == record.Binary:
		return func(to []byte, v record.Value) []byte { return append(to, v...) }
	case isFloat(t):
		return func(to []byte, v record.Value) []byte { return append(to, javaFloat(v.Float(), floatBits(t))...) }
	case isInstant(t):
		return instantPrinter(t)
	case t.Kind == record.Array:
		return listPrinter("[", ", ", "]", c.sparkPrinter(*t.Element).orNull)
	case t.Kind == mapKind:
		return listPrinter("{", ", ", "}", listPrinter("", " -> ", "", c.fieldPrinters(t)...))
	case t.Kind == structKind:
		return listPrinter("{", ", ", "}", c.fieldPrinters(t)...)
	case t.Kind == variantKind:
		return func(to []byte, v record.Value) []byte { return appendVariant(to, gjson.ParseBytes(v)) }
	case isSparkInterval(t):
		return intervalPrinter(t)
	default:
		return func(to []byte, v record.Value) []byte { return append(to, t.Format(v)...) }
	}
}

func (c *compiler) fieldPrinters(t record.Type) []printer {
	var printers []printer
	for _, f := range c.fieldsOf(t) {
		printers = append(printers, c.sparkPrinter(f.typ).orNull)
	}
	return printers
}

// listPrinter writes the values of a row. The last printer serves for all the rest.
func listPrinter(opening, separator, closing string, printers ...printer) printer {
	return func(to []byte, v record.Value) []byte {
		to = append(to, opening...)
		for i, element := range elementsOf(v) {
			if i > 0 {
				to = append(to, separator...)
			}
			to = printers[min(i, len(printers)-1)](to, element)
		}
		return append(to, closing...)
	}
}

// timeOf returns a date or a timestamp, in UTC.
func timeOf(v record.Value, t record.Type) time.Time {
	switch {
	case t.Kind == record.Date:
		return time.UnixMicro(v.Int() * microsPerDay).UTC()
	case isNanos(t):
		return time.Unix(0, v.Int()).UTC()
	default:
		return time.UnixMicro(v.Int()).UTC()
	}
}

func instantPrinter(t record.Type) printer {
	layout := "2006-01-02 15:04:05.999999999"
	if t.Kind == record.Date {
		layout = time.DateOnly
	}
	return func(to []byte, v record.Value) []byte {
		at := timeOf(v, t)
		if at.Year() > 9999 {
			to = append(to, '+')
		}
		return at.AppendFormat(to, layout)
	}
}

// javaFloat spells a number as Java does: with a point, and with an exponent outside 0.001 to 10,000,000.
func javaFloat(f float64, bits int) string {
	if !isFinite(f) {
		return doubleType().Format(record.FloatValue(f))
	}
	withPoint := func(digits string) string {
		if strings.Contains(digits, ".") {
			return digits
		}
		return digits + ".0"
	}
	if size := math.Abs(f); size == 0 || 1e-3 <= size && size < 1e7 {
		return withPoint(strconv.FormatFloat(f, 'f', -1, bits))
	}
	digits, exponent, _ := strings.Cut(strconv.FormatFloat(f, 'e', -1, bits), "e")
	return withPoint(digits) + "E" + strconv.Itoa(field(exponent))
}

// decimalPrinter spells a decimal as Java does, where no cast is at work: with an exponent below 0.000001.
func decimalPrinter(t record.Type) printer {
	return func(to []byte, v record.Value) []byte {
		digits := new(big.Int).Abs(v.Decimal()).String()
		exponent := len(digits) - 1 - t.Scale
		if exponent >= -6 {
			return append(to, t.Format(v)...)
		}
		return fmt.Appendf(to, "%s%sE%d", signOf(v), strings.TrimSuffix(digits[:1]+"."+digits[1:], "."), exponent)
	}
}
