package flowsql

import (
	"strconv"

	"github.com/alecthomas/participle/v2/lexer"
)

// mostNesting bounds how deep queries may stand within each other, and within the views that they read.
const mostNesting = 40

// query is one or more selects, which UNION joins. Its expressions stay tokens, for package expr to parse.
type query struct {
	with    []namedQuery
	first   term
	unions  []union
	orderBy []tokens
	limit   int // It is zero where there is none.
}

type namedQuery struct {
	name    lexer.Token
	columns []string
	query   *query
}

// term is a select, or else a query in parentheses.
type term struct {
	block *block
	query *query
}

type union struct {
	term
	word       lexer.Token
	isDistinct bool
	isByName   bool
}

// block is one SELECT.
type block struct {
	word       lexer.Token
	isDistinct bool
	items      []item
	from       []fromEntry
	generators []generator
	where      tokens
	groupBy    []tokens
	having     tokens
	qualify    tokens
}

// item is an entry of a select list. A star has no value.
type item struct {
	first lexer.Token
	value tokens
	names []string // Only a generator has more than one.

	// These are of a star. Of is empty for that of all relations.
	of     string
	except []string
}

// fromEntry is a relation, with how it is joined to those before it.
type fromEntry struct {
	first lexer.Token

	name  Name   // It has no parts for a subquery.
	query *query // It is nil for a name.
	alias string

	// prefersSource says that the name is a source's, even if a table has it too.
	prefersSource bool

	watermark *watermark

	joinType string // It is empty for the first. A comma is "inner", with no condition.
	isCross  bool
	on       tokens
	using    []string
}

type watermark struct {
	value tokens
	name  string
	delay string
}

// generator is a call of explode or its kin, with the names of its columns.
type generator struct {
	call    tokens
	alias   string
	names   []string
	isOuter bool
}

// queryParser keeps its first error, after which it reads nothing more.
type queryParser struct {
	rest  tokens
	last  lexer.Token
	depth int
	err   *Error
}

const querySyntax = "write SELECT … FROM … [WHERE …] [GROUP BY …] [HAVING …]"

func parseQuery(text tokens) (*query, error) {
	p := &queryParser{rest: text}
	q := p.query()
	return q, p.finish(querySyntax)
}

// finish returns the first error, which may be that something is left.
func (p *queryParser) finish(fix string) error {
	if len(p.rest) > 0 {
		p.unexpected(fix)
	}
	if p.err != nil {
		return p.err
	}
	return nil
}

func (p *queryParser) fail(at lexer.Token, fix, format string, args ...any) {
	if p.err == nil {
		p.err = mistakeAt(at, fix, format, args...)
	}
	p.rest = nil
}

// here returns the next token, or at the end an empty one in the place of the last.
func (p *queryParser) here() lexer.Token {
	if len(p.rest) == 0 {
		return lexer.Token{Pos: p.last.Pos}
	}
	return p.rest[0]
}

func (p *queryParser) unexpected(fix string) {
	p.fail(p.here(), fix, "unexpected %s", describe(p.here()))
}

func (p *queryParser) advance(count int) (taken tokens) {
	taken, p.rest = p.rest[:count], p.rest[count:]
	if count > 0 {
		p.last = taken[count-1]
	}
	return taken
}

func (p *queryParser) take(phrase ...string) bool {
	found := p.rest.starts(phrase...)
	if found {
		p.advance(len(phrase))
	}
	return found
}

func (p *queryParser) expect(fix string, phrase ...string) {
	for _, word := range phrase {
		if !p.take(word) {
			p.unexpected(fix)
		}
	}
}

func (p *queryParser) name(fix string) string {
	if !isName(p.here()) {
		p.unexpected(fix)
		return ""
	}
	return unquote(p.advance(1)[0].Value)
}

func (p *queryParser) names(fix string) (names []string) {
	for more := true; more; more = p.take(",") {
		names = append(names, p.name(fix))
	}
	return names
}

// nameList reads some names in parentheses, if those follow.
func (p *queryParser) nameList() (names []string) {
	const fix = "write the names as (a, b)"
	if p.take("(") {
		names = p.names(fix)
		p.expect(fix, ")")
	}
	return names
}

// endsExpression reports whether a token begins the next clause.
func endsExpression(ts tokens, i int) bool {
	switch rest := ts[i:]; {
	case is(ts[i], "FROM"):
		return !is(ts.at(i-1), "DISTINCT")
	case is(ts[i], "LEFT", "RIGHT", "FULL", "INNER", "CROSS", "NATURAL", "SEMI", "ANTI"):
		return is(rest.at(1), "JOIN", "OUTER", "SEMI", "ANTI", "LEFT", "RIGHT", "FULL", "INNER")
	case is(ts[i], "EXCEPT"):
		return !is(ts.at(i-1), "*")
	default:
		return is(ts[i], ",", ")", "WHERE", "HAVING", "QUALIFY", "UNION", "INTERSECT", "MINUS", "LIMIT", "JOIN") ||
			is(rest.at(1), "BY") || rest.starts("LATERAL", "VIEW") || rest.starts("DELAY", "OF") || rest.starts("ON", "VIOLATION") ||
			is(ts[i], "WITH") && is(rest.at(1), "ROLLUP", "CUBE")
	}
}

func (p *queryParser) expression() tokens {
	rest := p.rest
	end := rest.find(func(i int) bool { return endsExpression(rest, i) })
	if end == 0 {
		p.unexpected("write a value or a condition here")
		return nil
	}
	for i, token := range rest[:end] {
		if is(token, "SELECT") && is(rest.at(i-1), "(") {
			p.fail(token, "join the subquery in FROM", "a subquery cannot stand in an expression")
			return nil
		}
	}
	return p.advance(end)
}

func (p *queryParser) expressions() (list []tokens) {
	for more := true; more; more = p.take(",") {
		list = append(list, p.expression())
	}
	return list
}

func (p *queryParser) query() *query {
	q := &query{}
	if p.depth++; p.depth > mostNesting {
		p.fail(p.here(), "declare some of them as tables", "queries are nested more than %d deep", mostNesting)
		return q
	}
	defer func() { p.depth-- }()
	for more := p.take("WITH"); more; more = p.take(",") {
		q.with = append(q.with, p.namedQuery())
	}
	q.first = p.term()
	for p.take("UNION") {
		u := union{word: p.last, isDistinct: !p.take("ALL")}
		p.take("DISTINCT")
		u.isByName = p.take("BY", "NAME")
		u.term = p.term()
		q.unions = append(q.unions, u)
	}
	if is(p.here(), "INTERSECT", "EXCEPT", "MINUS") {
		p.fail(p.here(), "write it as a join", "%s is not supported", p.here().Value)
	}
	if p.take("ORDER", "BY") {
		q.orderBy = p.expressions()
	}
	if p.take("LIMIT") {
		q.limit, _ = strconv.Atoi(p.here().Value)
		if q.limit < 1 || q.orderBy == nil {
			p.fail(p.here(), "write ORDER BY amount DESC LIMIT 10", "LIMIT needs an ORDER BY, and a number above zero")
			return q
		}
		p.advance(1)
	}
	return q
}

func (p *queryParser) namedQuery() namedQuery {
	const fix = "write WITH name AS (SELECT …)"
	if p.rest.starts("RECURSIVE") {
		p.fail(p.here(), fix, "WITH RECURSIVE is not supported")
	}
	named := namedQuery{name: p.here()}
	p.name(fix)
	named.columns = p.nameList()
	p.take("AS")
	p.expect(fix, "(")
	named.query = p.query()
	p.expect(fix, ")")
	return named
}

func (p *queryParser) term() term {
	if !p.take("(") {
		return term{block: p.block()}
	}
	q := p.query()
	p.expect(querySyntax, ")")
	return term{query: q}
}

func (p *queryParser) block() *block {
	b := &block{word: p.here()}
	p.expect(querySyntax, "SELECT")
	b.isDistinct = p.take("DISTINCT")
	p.take("ALL")
	for more := true; more; more = p.take(",") {
		b.items = append(b.items, p.item())
	}
	p.expect(querySyntax, "FROM")
	b.from = p.from()
	for p.take("LATERAL", "VIEW") {
		b.generators = append(b.generators, p.lateralView())
	}
	if p.take("WHERE") {
		b.where = p.expression()
	}
	if p.take("GROUP", "BY") {
		if is(p.here(), "ROLLUP", "CUBE", "GROUPING") {
			p.fail(p.here(), "write a UNION ALL of the groupings", "%s is not supported", p.here().Value)
		}
		b.groupBy = p.expressions()
	}
	if p.take("HAVING") {
		b.having = p.expression()
	}
	if p.take("QUALIFY") {
		b.qualify = p.expression()
	}
	return b
}

func (p *queryParser) item() item {
	it := item{first: p.here()}
	if isName(it.first) && p.rest[1:].starts(".", "*") {
		it.of = unquote(p.advance(2)[0].Value)
	}
	if p.take("*") {
		if p.take("EXCEPT") {
			it.except = p.nameList()
		}
		return it
	}
	it.value, it.names = splitAlias(p.expression())
	return it
}

// splitAlias takes the names off the end of an expression, with or without AS.
func splitAlias(ts tokens) (value tokens, names []string) {
	if as := ts.findWord("AS"); as > 0 && as < len(ts)-1 {
		for _, name := range ts[as+1:].bare().split() {
			if len(name) != 1 || !isName(name[0]) {
				return ts, nil
			}
			names = append(names, unquote(name[0].Value))
		}
		return ts[:as], names
	}
	last, before := ts.at(len(ts)-1), ts.at(len(ts)-2)
	endsValue := is(before, ")", "]", "END", "NULL", "TRUE", "FALSE") || isString(before) || isNumber(before) ||
		isName(before) && (!is(before, operatorWords...) || is(ts.at(len(ts)-3), "."))
	touches := before.Pos.Offset+len(before.Value) == last.Pos.Offset
	isUnit := ts.findWord("INTERVAL") < len(ts) && unitOf(last.Value) != 0
	isSuffix := touches && isNumber(before)
	if isName(last) && !is(last, operatorWords...) && endsValue && !isUnit && !isSuffix {
		return ts[:len(ts)-1], []string{unquote(last.Value)}
	}
	return ts, nil
}

func isNumber(token lexer.Token) bool {
	return token.Value != "" && '0' <= token.Value[0] && token.Value[0] <= '9'
}
