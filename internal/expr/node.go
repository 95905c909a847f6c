package expr

import (
	"cmp"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/collate"
	"github.com/varve-cdc/varve/record"
)

// Kinds that exist only while an expression is compiled.
const (
	untypedNull  record.Kind = 0
	intervalKind record.Kind = 255 // a constant of Varve's dialect
	lambdaKind   record.Kind = 254

	// The rest are Spark's. spark_interval.go, spark_struct.go and spark_variant.go have their encodings.
	yearMonthKind record.Kind = 253
	dayTimeKind   record.Kind = 252
	structKind    record.Kind = 251
	mapKind       record.Kind = 250
	variantKind   record.Kind = 249
)

// node is a typed, compiled part of an expression. These hold for every node:
//
//  1. eval returns nil for NULL, and otherwise a value in the encoding of typ.
//  2. That value may be the node's own buffer, good until the node runs again.
//  3. A node runs at most once for a row, or else nesting would cost exponential
//     time. A form that needs an operand twice gets it through compiler.shared.
//  4. Whenever eval gives TRUE, the row is within all of bounds.
type node struct {
	typ    record.Type
	offset int // of its text, for errors
	eval   func(record.Row) (record.Value, error)
	bounds []bound

	// unrounded, unless nil, may be run in place of eval. It gives a decimal before it is rounded to typ.
	unrounded func(record.Row) (fraction, error)

	column   *record.Column // set if the node is just a column
	constant bool           // value is the result for every row
	value    record.Value
	quoted   bool     // a string literal, which takes the type that its place needs
	literal  bool     // a number as it was written, whose digits size a decimal of Spark's
	stated   bool     // a cast has said what its type is
	interval interval // of an intervalKind
	json     *node    // of a path, which takes the type that it meets: the same part, as JSON

	name   string  // It is that of the column or field that the node is, or its alias. A struct names its fields by it.
	lambda *lambda // of a lambdaKind
	inner  *node   // It is the node of Spark's dialect, with a type of its own, that this one was exported from.

	collation  *collate.Collation // It is nil for text that is compared by its bytes.
	ofLiterals bool               // Each of its values is a literal, so it takes the collation that it meets.

	// isOfSpark says that it is the result of a spark(...).
	isOfSpark bool
}

func boolType() record.Type   { return record.Type{Kind: record.Boolean} }
func bigintType() record.Type { return record.Type{Kind: record.BigInt} }
func doubleType() record.Type { return record.Type{Kind: record.Double} }
func stringType() record.Type { return record.Type{Kind: record.String} }

func decimalType(scale int) record.Type {
	return record.Type{Kind: record.Decimal, Precision: record.MaxPrecision, Scale: scale}
}

func isInteger(t record.Type) bool { return t.Kind == record.Int || t.Kind == record.BigInt }
func isExact(t record.Type) bool   { return isInteger(t) || t.Kind == record.Decimal }
func isFloat(t record.Type) bool   { return t.Kind == record.Float || t.Kind == record.Double }
func isNumber(t record.Type) bool  { return isExact(t) || isFloat(t) }
func isText(t record.Type) bool    { return t.Kind == record.String || t.Kind == record.JSON }

func isTimestamp(t record.Type) bool {
	return t.Kind == record.Timestamp || t.Kind == record.TimestampTZ
}

func isInstant(t record.Type) bool { return t.Kind == record.Date || isTimestamp(t) || isNanos(t) }

// describe names a node's type, for an error.
func (n *node) describe() string {
	switch {
	case n.typ.Kind == untypedNull:
		return "NULL"
	case n.json != nil:
		return "a path into JSON"
	case n.column != nil:
		return n.typ.String() + " column " + quote(n.column.Name)
	default:
		return label(n.typ)
	}
}

// label names any type, for an error.
func label(t record.Type) string {
	switch t.Kind {
	case untypedNull:
		return "NULL"
	case intervalKind, yearMonthKind, dayTimeKind:
		return "an interval"
	case lambdaKind:
		return "a lambda"
	case structKind:
		return "a struct"
	case mapKind:
		return "a map"
	case variantKind:
		return "a variant"
	case record.Array:
		return "array<" + strings.TrimPrefix(label(*t.Element), "a ") + ">"
	case record.Int:
		return cmp.Or(map[int]string{tinyintDigits: "tinyint", smallintDigits: "smallint"}[t.Precision], "int")
	default:
		return t.String()
	}
}

func constant(offset int, t record.Type, v record.Value) *node {
	return &node{typ: t, offset: offset, constant: true, value: v,
		eval: func(record.Row) (record.Value, error) { return v, nil }}
}

func constantString(offset int, text string) *node {
	return constant(offset, stringType(), record.StringValue(text))
}

func null(offset int) *node { return constant(offset, record.Type{}, nil) }

// buffer holds the result of one node, so that computing it allocates nothing.
type buffer struct{ bytes [9]byte }

func (b *buffer) ofInt(n int64) record.Value {
	return record.Value(record.Row(b.bytes[:0]).AppendInt(n)[1:])
}

func (b *buffer) ofFloat(f float64) record.Value {
	return record.Value(record.Row(b.bytes[:0]).AppendFloat(f)[1:])
}

func (b *buffer) ofBool(truth bool) record.Value {
	b.bytes[0] = 0
	if truth {
		b.bytes[0] = 1
	}
	return b.bytes[:1]
}

// derived makes a node that depends on its operands alone, and works it out
// now if they are all constant.
func (c *compiler) derived(
	offset int, t record.Type, operands []*node, eval func(record.Row) (record.Value, error),
) *node {
	if c.err != nil {
		return null(offset)
	}
	if slices.ContainsFunc(operands, func(n *node) bool { return !n.constant }) {
		n := &node{typ: t, offset: offset, eval: eval}
		if t.Kind == record.String {
			n.collation = derivedCollation(operands)
		}
		return n
	}
	v, err := eval(nil)
	if err != nil && c.trying > 0 {
		return &node{typ: t, offset: offset, eval: eval}
	} else if err != nil {
		return c.fail(offset, err)
	}
	return constant(offset, t, v)
}

// strict makes a node that is NULL where any operand is, and otherwise what apply gives.
func (c *compiler) strict(
	offset int, t record.Type, operands []*node, apply func([]record.Value) (record.Value, error),
) *node {
	values := make([]record.Value, len(operands))
	return c.derived(offset, t, operands, func(row record.Row) (record.Value, error) {
		for i, operand := range operands {
			v, err := operand.eval(row)
			if v == nil || err != nil {
				return nil, err
			}
			values[i] = v
		}
		v, err := apply(values)
		if err != nil {
			return nil, placed(err, offset)
		}
		return v, nil
	})
}

// shared lets build use a node any number of times, while it runs only once.
func (c *compiler) shared(n *node, build func(*node) *node) *node {
	if n.constant || n.column != nil {
		return build(n)
	}
	if n.json != nil {
		return c.shared(n.json, func(part *node) *node { return build(c.pathTo(part, n.collation)) })
	}
	var held record.Value
	standIn := &node{typ: n.typ, offset: n.offset, eval: func(record.Row) (record.Value, error) { return held, nil }}
	body := build(standIn.oneOf(n))
	return c.derived(body.offset, body.typ, []*node{n}, func(row record.Row) (_ record.Value, err error) {
		if held, err = n.eval(row); err != nil {
			return nil, err
		}
		return body.eval(row)
	}).oneOf(body)
}
