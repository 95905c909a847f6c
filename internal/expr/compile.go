package expr

import (
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"github.com/varve-cdc/varve/record"
)

// compiler turns the syntax tree into nodes. It keeps its first error and goes
// on with a NULL, which fits anywhere, so its methods return no errors.
type compiler struct {
	columns []record.Column
	scales  Scales
	dialect dialect
	started time.Time // what now() gives; zero until it is asked for
	reads   []int     // places in columns
	trying  int       // how many calls around this place turn an error into NULL
	err     error

	clock     *rowClock       // It is nil unless a function of Spark's asks for the time.
	variables []variable      // These are the parameters of the lambdas around this place.
	structs   [][]structField // A type of structKind or mapKind has its place here.

	collations []string // These name the rules that have been used, other than that of comparing bytes.
}

func (c *compiler) fail(offset int, err error) *node {
	if c.err == nil {
		c.err = placed(err, offset)
	}
	return null(offset)
}

func each[T any](items []T, compile func(T) *node) []*node {
	nodes := make([]*node, len(items))
	for i, item := range items {
		nodes[i] = compile(item)
	}
	return nodes
}

func (c *compiler) expression(e *expression) *node { return c.storable(c.disjunction(e)) }

func (c *compiler) disjunction(e *expression) *node {
	if len(e.Terms) == 1 {
		return c.conjunction(e.Terms[0])
	}
	return c.or(each(e.Terms, c.conjunction)...)
}

func (c *compiler) conjunction(e *conjunction) *node {
	if len(e.Terms) == 1 {
		return c.predicate(e.Terms[0])
	}
	return c.and(each(e.Terms, c.predicate)...)
}

// storable refuses an interval, which has no encoding as a value.
func (c *compiler) storable(n *node) *node {
	if n.typ.Kind == intervalKind {
		return c.fail(n.offset, problemf("add it to a date or a timestamp, as in now() - INTERVAL '2 hours'",
			"an interval cannot stand here"))
	}
	return n
}

func (c *compiler) predicate(p *predicate) *node {
	n := c.chain(p.Subject)
	switch {
	case p.Comparison != nil:
		n = c.compare(p.Comparison.Pos.Offset, p.Comparison.Operator, c.storable(n), c.value(p.Comparison.Right))
	case p.Match != nil:
		n = c.match(p.Match, c.storable(n))
	}
	for _, test := range p.Tests {
		n = c.isTest(test, c.storable(n))
	}
	for range p.Nots {
		n = c.not(n)
	}
	return n
}

func (c *compiler) match(m *match, subject *node) *node {
	var n *node
	switch offset := m.Pos.Offset; {
	case m.In != nil:
		n = c.shared(subject, func(subject *node) *node { return c.in(subject, each(m.In, c.expression)) })
	case m.Low != nil:
		n = c.shared(subject, func(subject *node) *node {
			return c.and(c.compare(offset, ">=", subject, c.value(m.Low)), c.compare(offset, "<=", subject, c.value(m.High)))
		})
	case m.Regexp != nil:
		n = c.asInSpark(offset, sparkRegexpLike, []*node{subject, c.value(m.Regexp)})
	case m.Among != nil:
		return c.shared(subject, func(subject *node) *node { return c.likeAmong(m, subject) })
	default:
		n = c.like(m, subject, c.value(m.Pattern))
	}
	if m.Not {
		return c.not(n)
	}
	return n
}

func (c *compiler) isTest(test *isTest, subject *node) *node {
	var n *node
	switch offset := test.Pos.Offset; {
	case test.Distinct != nil:
		n = c.same(offset, subject, c.value(test.Distinct))
	case strings.EqualFold(test.Word, "NULL"):
		n = c.isNull(subject.offset, []*node{subject})
	case strings.EqualFold(test.Word, "UNKNOWN"):
		n = c.same(offset, c.condition(subject), null(offset))
	default:
		n = c.same(offset, c.condition(subject), wordLiteral(offset, test.Word))
	}
	if test.Not != (test.Distinct != nil) {
		return c.not(n)
	}
	return n
}

func (c *compiler) value(e *chain) *node { return c.storable(c.chain(e)) }

// precedence is higher for an operator that binds tighter.
func (c *compiler) precedence(operator string) int {
	switch operator {
	case "|":
		return 1
	case "^":
		return 2
	case "&":
		return 3
	case "<<", ">>", ">>>":
		return 4
	case "||":
		if c.inSpark() {
			return c.precedence("+")
		}
		return 5
	case "+", "-":
		return 6
	default:
		return 7
	}
}

func (c *compiler) chain(e *chain) *node {
	n, _ := c.operations(e.First, e.Links, 0)
	return n
}

// operations applies, from the left, the operators that bind tighter than some precedence.
func (c *compiler) operations(first *operand, links []*link, above int) (n *node, rest []*link) {
	n = c.operand(first)
	for len(links) > 0 && c.precedence(links[0].Operator) > above {
		next := links[0]
		operands := []*node{n}
		for len(operands) == 1 || next.Operator == "||" && len(links) > 0 && links[0].Operator == "||" {
			var right *node
			right, links = c.operations(links[0].Operand, links[1:], c.precedence(next.Operator))
			operands = append(operands, right)
		}
		n = c.operation(next.Pos.Offset, strings.ToUpper(next.Operator), operands)
	}
	return n, links
}

// operation has two operands, or for || any number.
func (c *compiler) operation(offset int, operator string, operands []*node) *node {
	switch operator {
	case "||":
		if c.inSpark() {
			return c.sparkConcat(offset, operands)
		}
		return c.concatenate(operands)
	case "&", "|", "^":
		return c.asInSpark(offset, bitwise(operator), operands)
	case "<<", ">>", ">>>":
		return c.asInSpark(offset, shifting(operator), operands)
	case "DIV":
		return c.asInSpark(offset, operation(operator), operands)
	default:
		return c.arithmetic(offset, operator, operands[0], operands[1])
	}
}

func (c *compiler) operand(o *operand) *node {
	offset := o.Pos.Offset
	if c.err != nil {
		return null(offset)
	}
	signs := o.Signs
	n, suffixes := c.dottedColumn(o)
	if last := len(signs) - 1; c.inSpark() && o.Number != "" && last >= 0 && signs[last] == "-" {
		n = c.number(offset, "-"+o.Number) // In Spark's grammar the minus is part of the literal.
		signs = signs[:last]
	}
	if n == nil {
		n = c.primary(o)
	}
	for _, s := range suffixes {
		n = c.suffixed(n, s)
	}
	for _, sign := range slices.Backward(signs) {
		if sign == "~" {
			n = c.asInSpark(offset, (*compiler).bitwiseNot, []*node{n})
		} else {
			n = c.signed(offset, sign, n)
		}
	}
	return n
}

func (c *compiler) primary(o *operand) *node {
	switch offset := o.Pos.Offset; {
	case o.Number != "":
		return c.number(offset, o.Number)
	case o.String != "":
		n := constant(offset, stringType(), record.StringValue(unquote(o.String)))
		n.quoted = true
		return n
	case o.Hex != "":
		v, err := hex.AppendDecode(record.Value{}, []byte(unquote(o.Hex[1:])))
		if err != nil {
			return c.fail(offset, problemf("write two hexadecimal digits for each byte, as in X'00ff'",
				"%s is not binary", quote(o.Hex)))
		}
		return constant(offset, record.Type{Kind: record.Binary}, v)
	case o.Quoted != "":
		return c.quotedName(offset, unquote(o.Quoted))
	case o.Word != "":
		return wordLiteral(offset, o.Word)
	case o.Interval != nil:
		return c.intervalLiteral(offset, o.Interval[1:])
	case len(o.Group) == 1:
		return c.disjunction(o.Group[0])
	case o.Group != nil && c.inSpark():
		return c.structOf(offset, each(o.Group, c.expression))
	case o.Group != nil:
		return c.fail(offset, problemf("compare the values one by one, or write the condition inside spark(...)",
			"only Spark's dialect has a list of values in parentheses"))
	case o.Case != nil:
		return c.caseForm(offset, o.Case)
	case o.Cast != nil && strings.EqualFold(o.Cast.Word, "TRY_CAST"):
		return c.tryCast(c.expression(o.Cast.Value), c.typeNamed(o.Cast.Type)).asStated()
	case o.Cast != nil:
		return c.writtenCast(c.expression(o.Cast.Value), o.Cast.Type)
	case o.Extract != nil:
		return c.variantOf(functions()["date_part"]).build(c, offset, []*node{
			constant(offset, stringType(), record.StringValue(o.Extract.Unit)), c.expression(o.Extract.Value),
		})
	case o.Named.Call:
		return c.call(offset, o.Named)
	case o.Named.Literal != "":
		return c.typedLiteral(offset, o.Named)
	default:
		return c.bareName(offset, o.Named.Name)
	}
}

func (c *compiler) writtenCast(value *node, to *typeName) *node {
	return c.cast(value, c.typeNamed(to)).asStated()
}

// asStated marks the result of a written cast, which is compared by its bytes.
func (n *node) asStated() *node {
	n.stated = true
	n.collation = nil
	return n.asComputed()
}

// asComputed marks the result of a cast or a call, which may be the very node of its argument.
func (n *node) asComputed() *node {
	n.literal = false
	n.name = ""
	return n
}

func wordLiteral(offset int, word string) *node {
	if strings.EqualFold(word, "NULL") {
		return null(offset)
	}
	return constant(offset, boolType(), record.BoolValue(strings.EqualFold(word, "TRUE")))
}

func (c *compiler) number(offset int, text string) *node {
	read := numberLiteral
	if c.inSpark() {
		read = sparkNumberLiteral
	}
	t, v, err := read(text)
	if err != nil {
		return c.fail(offset, err)
	}
	n := constant(offset, t, v)
	n.literal = true
	return n
}

func (c *compiler) typedLiteral(offset int, literal *named) *node {
	text := unquote(literal.Literal)
	t, known := plainType(literal.Name)
	if c.inSpark() {
		t, known = sparkPlainType(literal.Name)
	}
	switch {
	case !known:
		return c.fail(offset, problemf("put an operator such as = between them",
			"%s is followed by a string", quote(literal.Name)))
	case t.Kind == record.Decimal:
		return c.number(offset, text)
	default:
		return c.cast(constant(offset, stringType(), record.StringValue(text)), t)
	}
}
