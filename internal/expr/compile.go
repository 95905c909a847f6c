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
	default:
		n = c.like(m, subject)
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
		n = c.same(offset, subject, null(offset))
	default:
		n = c.same(offset, c.condition(subject), wordLiteral(offset, test.Word))
	}
	if test.Not != (test.Distinct != nil) {
		return c.not(n)
	}
	return n
}

func (c *compiler) value(e *chain) *node { return c.storable(c.chain(e)) }

// chain applies * / % first, then + -, then ||.
func (c *compiler) chain(e *chain) *node {
	var parts []*node
	for first, links := e.First, e.Links; ; first, links = links[0].Operand, links[1:] {
		var sum *node
		sum, links = c.product(first, links)
		for len(links) > 0 && links[0].Operator != "||" {
			right, rest := c.product(links[0].Operand, links[1:])
			sum = c.arithmetic(links[0].Pos.Offset, links[0].Operator, sum, right)
			links = rest
		}
		parts = append(parts, sum)
		if len(links) == 0 {
			break
		}
	}
	if len(parts) == 1 {
		return parts[0]
	}
	return c.concatenate(parts)
}

func (c *compiler) product(first *operand, links []*link) (product *node, rest []*link) {
	product = c.operand(first)
	for ; len(links) > 0 && strings.ContainsAny(links[0].Operator, "*/%"); links = links[1:] {
		product = c.arithmetic(links[0].Pos.Offset, links[0].Operator, product, c.operand(links[0].Operand))
	}
	return product, links
}

func (c *compiler) operand(o *operand) *node {
	if c.err != nil {
		return null(o.Pos.Offset)
	}
	n, suffixes := c.dottedColumn(o)
	if n == nil {
		n = c.primary(o)
	}
	for _, s := range suffixes {
		if s.Cast != nil {
			n = c.writtenCast(c.storable(n), s.Cast)
		} else {
			n = c.step(n, s)
		}
	}
	for _, sign := range slices.Backward(o.Signs) {
		n = c.signed(o.Pos.Offset, sign, n)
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
		return c.quotedColumn(offset, unquote(o.Quoted))
	case o.Word != "":
		return wordLiteral(offset, o.Word)
	case o.Group != nil:
		return c.disjunction(o.Group)
	case o.Case != nil:
		return c.caseForm(offset, o.Case)
	case o.Cast != nil && strings.EqualFold(o.Cast.Word, "TRY_CAST"):
		return c.tryCast(c.expression(o.Cast.Value), c.typeNamed(o.Cast.Type)).asStated()
	case o.Cast != nil:
		return c.writtenCast(c.expression(o.Cast.Value), o.Cast.Type)
	case o.Extract != nil:
		return c.extract(offset, []*node{
			constant(offset, stringType(), record.StringValue(o.Extract.Unit)), c.expression(o.Extract.Value),
		})
	case o.Named.Call:
		return c.call(offset, o.Named)
	case o.Named.Literal != "":
		return c.typedLiteral(offset, o.Named)
	default:
		return c.bareColumn(offset, o.Named.Name)
	}
}

func (c *compiler) writtenCast(value *node, to *typeName) *node {
	return c.cast(value, c.typeNamed(to)).asStated()
}

// asStated marks the result of a written cast, which is compared by its bytes.
func (n *node) asStated() *node {
	n.stated = true
	n.collation = nil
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
	if strings.EqualFold(literal.Name, "INTERVAL") {
		span, err := parseInterval(text + " " + literal.Unit)
		if err != nil {
			return c.fail(offset, err)
		}
		return intervalNode(offset, span)
	}
	t, known := plainType(literal.Name)
	if c.inSpark() {
		t, known = sparkPlainType(literal.Name)
	}
	switch {
	case !known:
		return c.fail(offset, problemf("put an operator such as = between them",
			"%s is followed by a string", quote(literal.Name)))
	case literal.Unit != "":
		return c.fail(offset, problemf("put an operator such as AND before it",
			"unexpected %s after this literal", quote(literal.Unit)))
	case t.Kind == record.Decimal:
		return c.number(offset, text)
	default:
		return c.cast(constant(offset, stringType(), record.StringValue(text)), t)
	}
}
