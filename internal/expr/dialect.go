package expr

import (
	"cmp"
	"errors"

	"github.com/varve-cdc/varve/internal/collate"
	"github.com/varve-cdc/varve/record"
)

// An expression follows Varve's rules, except inside spark(...), where it follows those of Spark 4 in ANSI mode with
// the session's zone at UTC. Expressions are stored and passed around as text, so the dialect is part of that text.
//
// Both dialects have one grammar, one kind of node and one table of functions. They part at a few places: literals,
// arithmetic, comparison, casts, the choice of a common type, and the lookup of a function. What cannot be given
// Spark's meaning is refused: at compile time where that can be seen, and otherwise for the row that needs it.

type dialect uint8

const (
	varveDialect dialect = iota
	sparkDialect
)

func (c *compiler) inSpark() bool { return c.dialect == sparkDialect }

// inDialect compiles something by the rules of a dialect.
func (c *compiler) inDialect(d dialect, compile func() *node) *node {
	outer := c.dialect
	c.dialect = d
	defer func() { c.dialect = outer }()
	return compile()
}

// sparkForm compiles spark(x). Spark compares text by its bytes, so only a column that stands alone keeps its collation.
func (c *compiler) sparkForm(argument *expression) *node {
	n := c.inDialect(sparkDialect, func() *node { return c.expression(argument) })
	if c.inSpark() {
		return n
	}
	n.quoted = false
	if n.column != nil && !n.stated {
		n.collation = collate.Of(*n.column)
	}
	n = c.exported(n)
	n.isOfSpark = true
	return n
}

// asInSpark applies an operation that only Spark defines, to operands of either dialect.
func (c *compiler) asInSpark(offset int, build builder, operands []*node) *node {
	if c.inSpark() {
		return build(c, offset, operands)
	}
	operands = each(operands, func(n *node) *node { return c.storable(cmp.Or(n.inner, n)) })
	return c.exported(c.inDialect(sparkDialect, func() *node { return build(c, offset, operands) }))
}

// exported gives a node of Spark's dialect a type that a column can have. Structs, maps and variants become JSON.
func (c *compiler) exported(n *node) *node {
	var column *node
	switch t := columnType(n.typ); {
	case n.typ.Kind == untypedNull || t.Equal(n.typ) && !isSparkInterval(innermost(t)):
		return n
	case isSparkInterval(innermost(t)):
		return c.fail(n.offset, problemf("add it to a date or a timestamp, or cast it to bigint or string inside spark(...); "+
			"datediff(to, from) counts days", "an interval cannot stand here"))
	case t.Kind == record.JSON:
		column = c.converted(n, t, c.toJSON(n.offset, n.typ, losslessJSON()))
	default:
		column = c.converted(n, t, unchanged)
	}
	column.inner = n
	return column
}

// innermost returns what an array holds at its deepest level, or any other type as it is.
func innermost(t record.Type) record.Type {
	for t.Kind == record.Array {
		t = *t.Element
	}
	return t
}

func columnType(t record.Type) record.Type {
	switch {
	case !isAtomic(innermost(t)):
		return jsonType()
	case t.Kind == record.Int:
		return intType()
	case t.Kind == record.Array:
		return arrayType(columnType(*t.Element))
	case t.Kind == untypedNull:
		return stringType()
	default:
		return t
	}
}

// unsupportedf makes the error for a value that Spark has an answer for, and Varve has not.
// Spark's try_ functions do not turn it into NULL, since that would be another answer.
func unsupportedf(fix, format string, args ...any) *problem {
	p := problemf(fix, format, args...)
	p.unsupported = true
	return p
}

func isUnsupported(err error) bool {
	p, ok := errors.AsType[*problem](err)
	return ok && p.unsupported
}

// operandError marks an error that arose in an argument of a try_ function, and not in the function itself.
type operandError struct{ error }

// lenient makes the form of a function that gives NULL in place of its own errors. Those of its arguments stay errors.
func lenient(build builder) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		c.trying++
		n := build(c, offset, each(arguments, markingErrors))
		c.trying--
		return c.derived(offset, n.typ, arguments, func(row record.Row) (record.Value, error) {
			v, err := n.eval(row)
			if marked, ok := errors.AsType[operandError](err); ok {
				return nil, marked.error
			}
			return nullOnError(v, err)
		})
	}
}

// nullOnError gives NULL for a value that Spark, too, fails on.
func nullOnError(v record.Value, err error) (record.Value, error) {
	switch {
	case err == nil:
		return v, nil
	case isUnsupported(err):
		return nil, err
	default:
		return nil, nil
	}
}

func markingErrors(n *node) *node {
	marking := *n
	marking.eval = func(row record.Row) (record.Value, error) {
		v, err := n.eval(row)
		if err != nil {
			return nil, operandError{err}
		}
		return v, nil
	}
	return &marking
}
