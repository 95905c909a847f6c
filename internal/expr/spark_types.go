package expr

import (
	"errors"
	"strconv"
	"strings"

	"github.com/varve-cdc/varve/record"
)

// Spark's tinyint and smallint are an int whose Precision is their number of digits. They become plain ints in a column.
const (
	tinyintDigits  = 3
	smallintDigits = 5
)

func intType() record.Type      { return record.Type{Kind: record.Int} }
func tinyintType() record.Type  { return record.Type{Kind: record.Int, Precision: tinyintDigits} }
func smallintType() record.Type { return record.Type{Kind: record.Int, Precision: smallintDigits} }
func floatType() record.Type    { return record.Type{Kind: record.Float} }
func binaryType() record.Type   { return record.Type{Kind: record.Binary} }
func dateType() record.Type     { return record.Type{Kind: record.Date} }
func timeType() record.Type     { return record.Type{Kind: record.Time} }
func localType() record.Type    { return record.Type{Kind: record.Timestamp} }

func arrayType(element record.Type) record.Type {
	return record.Type{Kind: record.Array, Element: &element}
}

func sizedDecimal(precision, scale int) record.Type {
	return record.Type{Kind: record.Decimal, Precision: min(precision, record.MaxPrecision), Scale: min(scale, record.MaxPrecision)}
}

func integerBits(t record.Type) int {
	switch {
	case t.Kind == record.BigInt:
		return 64
	case t.Precision == tinyintDigits:
		return 8
	case t.Precision == smallintDigits:
		return 16
	default:
		return 32
	}
}

// wrapped keeps as many of a number's low bits as an integer type has.
func wrapped(n int64, t record.Type) int64 {
	unused := 64 - integerBits(t)
	return n << unused >> unused
}

func fitsInteger(n int64, t record.Type) bool { return wrapped(n, t) == n }

// sparkPlainType returns the type that Spark means by a name.
func sparkPlainType(name string) (record.Type, bool) {
	switch name = strings.ToLower(name); name {
	case "tinyint", "byte":
		return tinyintType(), true
	case "smallint", "short":
		return smallintType(), true
	case "decimal", "dec", "numeric":
		return sizedDecimal(10, 0), true
	case "timestamp", "timestamp_ltz":
		return instantType(), true
	case "timestamp_ntz", "timestamp without time zone":
		return localType(), true
	case "char", "character", "varchar":
		return stringType(), true
	case "boolean", "int", "integer", "bigint", "long", "float", "real", "double", "string", "binary", "date", "time":
		return plainType(name)
	case "variant":
		return variantType(), true
	case "void":
		return record.Type{}, true
	default:
		return intervalTypeNamed(name)
	}
}

func (c *compiler) sparkTypeNamed(name *typeName) record.Type {
	switch {
	case name.Element != nil:
		return arrayType(c.sparkTypeNamed(name.Element))
	case name.Key != nil:
		return c.mapType(c.sparkTypeNamed(name.Key), c.sparkTypeNamed(name.Value))
	case name.Fields != nil:
		var fields []structField
		for _, f := range name.Fields {
			fields = append(fields, structField{name: nameOf(f.Name), typ: c.sparkTypeNamed(f.Type)})
		}
		return c.structType(fields)
	}
	words := strings.Join(name.Words, " ")
	t, known := sparkPlainType(words)
	switch {
	case !known:
		c.fail(name.Pos.Offset, problemf("use boolean, tinyint, smallint, int, bigint, float, double, decimal(p,s), string, "+
			"binary, date, time, timestamp, timestamp_ntz, variant, array<...>, map<...> or struct<...>",
			"there is no type %s in Spark's SQL", quote(words)))
		return t
	case t.Kind == record.String && !strings.EqualFold(words, "string"):
		return t // A cast takes no notice of the length of a char or varchar.
	default:
		return c.sized(t, name)
	}
}

// sparkName spells a type as Spark's typeof does.
func (c *compiler) sparkName(t record.Type) string {
	switch t = inMicros(asSparkType(t)); {
	case t.Kind == untypedNull:
		return "void"
	case t.Kind == variantKind:
		return "variant"
	case isSparkInterval(t):
		return "interval " + intervalFields(t)
	case t.Kind == mapKind:
		return "map<" + c.sparkName(c.keyType(t)) + "," + c.sparkName(c.valueType(t)) + ">"
	case t.Kind == structKind:
		var fields []string
		for _, f := range c.fieldsOf(t) {
			fields = append(fields, f.name+":"+c.sparkName(f.typ))
		}
		return "struct<" + strings.Join(fields, ",") + ">"
	case t.Kind == record.TimestampTZ:
		return "timestamp"
	case t.Kind == record.Timestamp:
		return "timestamp_ntz"
	case t.Kind == record.Time:
		return "time(6)"
	case t.Kind == record.Array:
		return "array<" + c.sparkName(*t.Element) + ">"
	default:
		return label(t)
	}
}

// sparkNumberLiteral types a number by its text, which may have a sign, and a suffix such as L.
func sparkNumberLiteral(text string) (record.Type, record.Value, error) {
	digits := strings.TrimRight(strings.ToUpper(text), "LSYDFB")
	suffix := strings.ToUpper(text[len(digits):])
	n, ok := parseNumeral(digits)
	isWhole := !strings.ContainsAny(digits, ".E")
	integerTypes := map[string]record.Type{"Y": tinyintType(), "S": smallintType(), "L": bigintType()}
	switch t, isSized := integerTypes[suffix]; {
	case !ok:
	case isSized && isWhole:
		v, err := sparkInteger(digits, t)
		return t, v, err
	case suffix == "F":
		v, err := parseFloat(digits, floatType())
		return floatType(), v, err
	case suffix == "D", suffix == "" && strings.Contains(digits, "E"):
		v, err := parseFloat(digits, doubleType())
		return doubleType(), v, err
	case suffix == "" && isWhole:
		if whole, err := strconv.ParseInt(digits, 10, 32); err == nil {
			return intType(), record.IntValue(whole), nil
		}
		return numberLiteral(digits)
	case suffix == "", suffix == "BD":
		t, fits := n.decimalType()
		if !fits {
			return t, nil, problemf("use fewer digits", "%s has more than %d digits", shorten(text), record.MaxPrecision)
		}
		return t, n.value(t), nil
	}
	return record.Type{}, nil, unreadable(text, "a number", "42, 42L, -1.50 or 2e6")
}

// schemaOf reads a constant that spells a type, or the fields of a struct, as in 'id INT, name STRING'.
func (c *compiler) schemaOf(n *node) record.Type {
	text := c.constantText(n, "the type")
	for _, spelling := range []string{text, "STRUCT<" + text + ">"} {
		tree, err := parse("NULL::" + spelling)
		if err != nil {
			continue
		}
		if o := tree.soleOperand(); o != nil && len(o.Suffixes) == 1 {
			earlier := c.err
			t := c.sparkTypeNamed(o.Suffixes[0].Cast)
			if p, ok := errors.AsType[*problem](c.err); ok && earlier == nil {
				p.offset = n.offset // It had a place in the schema's own text.
			}
			return t
		}
	}
	c.fail(n.offset, problemf("write it like 'id INT, tags ARRAY<STRING>' or 'MAP<STRING, INT>'", "%s is not a type", quote(text)))
	return stringType()
}
