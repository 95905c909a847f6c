package expr

import (
	"slices"
	"strconv"
	"strings"

	"github.com/varve-cdc/varve/record"
)

// defaultScale is that of a decimal written without one.
const defaultScale = 9

func plainType(name string) (record.Type, bool) {
	var kind record.Kind
	switch strings.ToLower(name) {
	case "boolean", "bool":
		kind = record.Boolean
	case "int", "integer", "smallint", "int2", "int4":
		kind = record.Int
	case "bigint", "long", "int8":
		kind = record.BigInt
	case "float", "real", "float4":
		kind = record.Float
	case "double", "double precision", "float8":
		kind = record.Double
	case "decimal", "numeric":
		return decimalType(defaultScale), true
	case "string", "text", "varchar":
		kind = record.String
	case "binary", "bytea":
		kind = record.Binary
	case "uuid":
		kind = record.UUID
	case "date":
		kind = record.Date
	case "time":
		kind = record.Time
	case "timestamp", "timestamp without time zone":
		kind = record.Timestamp
	case "timestamptz", "timestamp with time zone":
		kind = record.TimestampTZ
	case "timestamp_ns":
		kind = record.TimestampNS
	case "timestamptz_ns":
		kind = record.TimestampTZNS
	case "json", "jsonb":
		kind = record.JSON
	default:
		return stringType(), false
	}
	return record.Type{Kind: kind}, true
}

func (c *compiler) typeNamed(name *typeName) record.Type {
	switch {
	case c.inSpark():
		return c.sparkTypeNamed(name)
	case name.Words == nil:
		c.fail(name.Pos.Offset, problemf("write the cast inside spark(...)", "only Spark's dialect casts to a type with parts"))
		return stringType()
	}
	words := strings.Join(name.Words, " ")
	t, known := plainType(words)
	if !known {
		c.fail(name.Pos.Offset, problemf(
			"use boolean, int, bigint, float, double, decimal(p,s), string, binary, uuid, date, time, timestamp, "+
				"timestamptz, timestamp_ns, timestamptz_ns or json",
			"there is no type %s", quote(words)))
	}
	return c.sized(t, name)
}

// sized gives a type the precision and scale that follow its name.
func (c *compiler) sized(t record.Type, name *typeName) record.Type {
	switch {
	case name.Sizes == nil:
	case t.Kind != record.Decimal:
		c.fail(name.Pos.Offset, problemf("leave out the parentheses", "%s takes no size", t))
	default:
		sizes := slices.Concat(name.Sizes, []string{"0"})
		precision, _ := strconv.Atoi(sizes[0]) // on an error it is out of range below
		scale, err := strconv.Atoi(sizes[1])
		if err == nil && 1 <= precision && precision <= record.MaxPrecision && scale <= precision {
			return record.Type{Kind: record.Decimal, Precision: precision, Scale: scale}
		}
		c.fail(name.Pos.Offset, problemf("write decimal(p,s) with p from 1 to 38 and s from 0 to p",
			"there is no decimal of this size"))
	}
	return t
}

// adapt reads a literal in the light of the type that it meets.
func (c *compiler) adapt(n *node, other record.Type) *node {
	switch {
	case other.Kind == untypedNull || other.Kind == intervalKind:
		return n
	case n.typ.Kind == untypedNull:
		return c.cast(n, other)
	case n.json != nil && other.Kind == record.Date:
		return c.cast(n, record.Type{Kind: record.Timestamp})
	case n.json != nil && !isText(other) && !isNumber(other):
		return c.cast(n, other)
	case isFloat(other) && (n.quoted || n.constant && isExact(n.typ)):
		return c.cast(n, other) // so that 0.1 is the float that prints as 0.1
	case n.constant && n.typ.Kind == record.Double && other.Kind == record.Float:
		return narrowed(n)
	case !n.quoted || isText(other):
		return n
	case isExact(other):
		return c.number(n.offset, strings.TrimSpace(string(n.value))) // with all its digits, not rounded to the other's
	case isNanos(other) && !fitsNanos(string(n.value)):
		return c.cast(n, inMicros(other))
	case other.Kind == record.Date:
		return restate(c.cast(n, record.Type{Kind: record.Timestamp}), other)
	default:
		return c.cast(n, other)
	}
}

// narrowed returns a double constant as the float that prints the same, if there is one.
func narrowed(n *node) *node {
	float := record.Type{Kind: record.Float}
	text := n.typ.Format(n.value)
	if v, err := ParseValue(text, float); err == nil && float.Format(v) == text {
		return constant(n.offset, float, v)
	}
	return n
}

// commonType returns the type that holds values of both a and b.
func commonType(a, b record.Type) (record.Type, bool) {
	switch {
	case a.Equal(b) || b.Kind == untypedNull:
		return a, true
	case a.Kind == untypedNull:
		return b, true
	case isInteger(a) && isInteger(b):
		return bigintType(), true
	case isExact(a) && isExact(b):
		return decimalType(max(a.Scale, b.Scale)), true
	case isNumber(a) && isNumber(b):
		return doubleType(), true
	case isText(a) && isText(b):
		return stringType(), true
	case isInstant(a) && isInstant(b) && (isNanos(a) || isNanos(b)):
		common, ok := commonType(inMicros(a), inMicros(b))
		return inNanos(common), ok
	case isInstant(a) && isInstant(b) && (a.Kind == record.TimestampTZ || b.Kind == record.TimestampTZ):
		return record.Type{Kind: record.TimestampTZ}, true
	case isInstant(a) && isInstant(b):
		return record.Type{Kind: record.Timestamp}, true
	default:
		return a, false
	}
}

// unify casts the alternatives for one result to one type. Paths and literals come last,
// so that they can follow the type of the rest.
func (c *compiler) unify(nodes []*node) ([]*node, record.Type) {
	if c.inSpark() {
		return c.sparkUnify(nodes)
	}
	var t record.Type
	widen := func(n *node) {
		wider, ok := commonType(t, n.typ)
		if !ok {
			c.fail(n.offset, mismatch("mix", &node{typ: t}, n))
		}
		t = wider
	}
	for _, n := range nodes {
		if !n.constant && n.json == nil {
			widen(n)
		}
	}
	for _, n := range nodes {
		if n.constant && !n.quoted && n.json == nil {
			widen(c.adapt(n, t))
		}
	}
	for _, n := range nodes {
		if n.json != nil {
			widen(c.adapt(n, t))
		}
	}
	for _, n := range nodes {
		if n.quoted {
			widen(c.adapt(n, t))
		}
	}
	return each(nodes, func(n *node) *node { return c.cast(c.adapt(n, t), t) }), t
}

func mismatch(verb string, a, b *node) error {
	return problemf(castFix(a, b), "cannot %s %s with %s", verb, a.describe(), b.describe())
}

// castFix suggests the CAST that would let two operands meet.
func castFix(a, b *node) string {
	if isText(b.typ) {
		a, b = b, a
	}
	switch {
	case a.json != nil && isNumber(b.typ):
		return "say which kind of number the path holds, as in CAST(meta.count AS bigint)"
	case a.column != nil && a.column.Valueless:
		return "the column has held only NULLs, so its type is not known; declare it under the source's column_types"
	case isText(a.typ) && isNumber(b.typ):
		return "if the text holds numbers, as a PostgreSQL numeric without a precision does, write " +
			a.castText("decimal(38,9)") +
			"; to treat the number as text, put it in single quotes"
	case isText(a.typ) && b.typ.Kind != intervalKind && !isSparkInterval(b.typ) && b.typ.Kind != untypedNull && isAtomic(b.typ):
		return "write " + a.castText(b.typ.String())
	case isInstant(a.typ) || isInstant(b.typ):
		return "write a date or timestamp in single quotes, as in '2026-01-31', and a span as INTERVAL '2 hours'"
	default:
		return "give them types that fit, with CAST(... AS type)"
	}
}

func (n *node) castText(typeName string) string {
	return "CAST(" + n.spelled() + " AS " + typeName + ")"
}

// spelled stands for a node in a fix.
func (n *node) spelled() string {
	name := "..."
	if n.column != nil {
		name = n.column.Name
		if isReserved(name) || strings.Trim(name, "abcdefghijklmnopqrstuvwxyz_") != "" {
			name = sqlQuote(name, `"`)
		}
	}
	return name
}
