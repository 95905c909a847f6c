package flowsql

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/alecthomas/participle/v2/lexer"
)

// This file turns a query into steps. No table's columns are known yet, so it goes by the text alone. Columns that it needs
// on the way have names that begin with two underscores.

// environment has the queries of WITH that are in force, the innermost last.
type environment []boundQuery

type boundQuery struct {
	namedQuery
	outer environment
}

// rankLimits says, by the lower-case name of a column, how high a query's reader lets that go.
type rankLimits map[string]int

func (c *compiler) query(q *query, env environment, limits rankLimits) stream {
	if c.depth++; c.depth > mostNesting || c.countQuery() {
		c.failAt(c.line, "declare some of the views as tables", "the query is too large, with the views that it reads")
	}
	defer func() { c.depth-- }()
	if c.err != nil {
		return stream{}
	}
	for _, named := range q.with {
		env = append(slices.Clip(env), boundQuery{named, env})
	}
	if q.limit > 0 {
		limits = nil
	}
	first, order, helpers := c.withOrderColumns(q)
	s := c.term(first, env, limits)
	for _, u := range q.unions {
		s = c.unite(u.word.Pos.Line, s, c.term(u.term, env, nil), u.isByName)
		if u.isDistinct {
			s.add(u.word.Pos.Line, section(0, "dedupe"))
		}
	}
	if q.limit > 0 {
		c.top(&s, nil, c.byPlace(order, s.columns), q.limit, "")
	}
	if helpers != nil {
		s.add(q.first.block.word.Pos.Line, list("drop", helpers))
		s.columns = slices.DeleteFunc(slices.Clone(s.columns), func(name string) bool { return slices.Contains(helpers, name) })
	}
	return s
}

// withOrderColumns returns a query's first term and its ORDER BY, where each entry of that is over the term's result.
// Helpers are the columns that the term has gained for it.
func (c *compiler) withOrderColumns(q *query) (first term, order []tokens, helpers []string) {
	if q.limit == 0 || q.unions != nil || q.first.block == nil {
		return q.first, q.orderBy, nil
	}
	b := *q.first.block
	groupsByAll := len(b.groupBy) == 1 && b.groupBy[0].starts("ALL")
	for _, entry := range q.orderBy {
		value, direction := splitDirection(entry)
		isOverResult := b.isOverResult(value)
		if !isOverResult && (b.isDistinct || groupsByAll && !value.hasAggregate()) {
			isOverResult = !slices.ContainsFunc(b.items, func(it item) bool { return it.value.equals(value) })
		}
		if !isOverResult {
			helpers = append(helpers, c.helperName("order"))
			b.items = append(slices.Clip(b.items), item{first: value[0], value: value, names: helpers[len(helpers)-1:]})
			entry = append(nameAt(value[0], helpers[len(helpers)-1]), direction...)
		}
		order = append(order, entry)
	}
	return term{block: &b}, order, helpers
}

// isOverResult reports whether an entry of ORDER BY is a number, or reads a column that the select list names.
func (b *block) isOverResult(value tokens) bool {
	if value.hasAggregate() {
		return false
	}
	for at, token := range value {
		isAlias := func(it item) bool { return indexFold(it.names, unquote(token.Value)) >= 0 }
		isShown := func(it item) bool {
			return it.value.isPath() && it.names == nil && it.value[len(it.value)-1:].equals(value)
		}
		isQualified := is(value.at(at-1), ".") || is(value.at(at+1), ".")
		if isName(token) && !isQualified && (slices.ContainsFunc(b.items, isAlias) || slices.ContainsFunc(b.items, isShown)) {
			return true
		}
	}
	return !slices.ContainsFunc(value, isName)
}

func (c *compiler) term(t term, env environment, limits rankLimits) stream {
	if t.query != nil {
		return c.query(t.query, env, limits)
	}
	return c.block(*t.block, env, limits)
}

// byPlace replaces each number in an ORDER BY with the column that it counts to.
func (c *compiler) byPlace(entries []tokens, columns []string) []tokens {
	entries = slices.Clone(entries)
	for i, entry := range entries {
		value, _ := splitDirection(entry)
		place, err := strconv.Atoi(spell(value))
		switch {
		case err != nil:
		case place < 1 || place > len(columns):
			c.fail(entry[0], "name the column", "the select list has no entry %d that is known", place)
		default:
			entries[i] = append(nameAt(entry[0], columns[place-1]), entry[1:]...)
		}
	}
	return entries
}

// nameAt returns a column's name as an expression that has a token's place.
func nameAt(token lexer.Token, name string) tokens {
	return tokens{token}.replaced(func(int) (string, int) { return quote(name), 1 })
}

// unite adds the rows of one stream to those of another.
func (c *compiler) unite(line int, left, right stream, isByName bool) stream {
	areKnown := left.columns != nil && right.columns != nil
	switch {
	case isByName && !slices.Equal(left.columns, right.columns):
		left.columns = nil
	case isByName || !areKnown:
	case len(left.columns) != len(right.columns):
		c.failAt(line, "give both sides the same columns", "one side of the union has %d columns, and the other %d",
			len(left.columns), len(right.columns))
	default:
		right.rename(line, left.columns)
	}
	left.add(line, section(line, "union", scalar("with", c.nameOf(right)),
		scalar("same_columns", strconv.FormatBool(!isByName && !areKnown))))
	if !strings.EqualFold(left.timeColumn, right.timeColumn) {
		left.timeColumn = ""
	}
	left.changes = left.changes || right.changes || right.isWindowed
	return left
}

func (c *compiler) block(b block, env environment, limits rankLimits) stream {
	b.items = slices.Clone(b.items)
	scope := c.newScope(&b)
	s := scope.join(env)
	if c.err != nil {
		return s
	}
	for _, g := range b.generators {
		c.explode(&s, scope.resolve(g.call), g.names, g.isOuter)
	}
	for _, condition := range scope.conditions {
		s.filter(scope.resolve(condition))
	}
	for i := range b.items {
		it := &b.items[i]
		if last := it.value.at(len(it.value) - 1); it.names == nil && it.value.isPath() {
			it.names = []string{unquote(last.Value)}
		}
		it.value = scope.resolve(it.value)
	}
	b.having = scope.resolve(b.having)
	b.qualify = scope.resolve(b.qualify)
	b.groupBy = slices.Clone(b.groupBy)
	for i := range b.groupBy {
		b.groupBy[i] = scope.resolve(b.groupBy[i])
	}
	helpers := scope.helpers
	if b.isGrouped() {
		c.aggregate(&s, &b)
	}
	helpers = append(helpers, c.rank(&s, &b, limits)...)
	helpers = append(helpers, c.generate(&s, &b)...)
	c.project(&s, b, helpers)
	if b.isDistinct {
		s.add(b.word.Pos.Line, section(0, "dedupe"))
	}
	return s
}

// isPath reports whether an expression is a name, or names with dots between them.
func (ts tokens) isPath() bool {
	for i, token := range ts {
		if i%2 == 0 && !isName(token) || i%2 == 1 && !is(token, ".") {
			return false
		}
	}
	return len(ts)%2 == 1 && (len(ts) > 1 || ts.isColumn())
}

// project adds the select list. Helpers are the columns that a star must not show.
func (c *compiler) project(s *stream, b block, helpers []string) {
	line := b.word.Pos.Line
	var entries, columns, dropped []string
	timeColumn, hasStar := "", false
	for i, it := range b.items {
		if it.value == nil {
			if !hasStar {
				entries = append(entries, "*")
			}
			hasStar = true
			dropped = append(dropped, it.except...)
			continue
		}
		name := fmt.Sprint("_c", i)
		if it.names != nil {
			name = it.names[0]
		}
		if len(it.names) > 1 {
			c.fail(it.first, "give it one name", "this value has several names")
		}
		entries = append(entries, inSpark(it.value)+" AS "+quote(name))
		if it.value.isColumn() && strings.EqualFold(unquote(it.value[0].Value), name) && !hasStar {
			entries[len(entries)-1] = it.value[0].Value
		}
		if it.value.isColumn() && strings.EqualFold(unquote(it.value[0].Value), s.timeColumn) {
			timeColumn = name
		}
		columns = append(columns, name)
	}
	if len(entries) > 1 || !hasStar {
		s.add(line, list("select", entries))
	}
	isListed := func(name string) bool { return indexFold(columns, name) >= 0 }
	if !hasStar {
		s.columns = columns
		s.timeColumn = timeColumn
		return
	}
	if dropped = slices.DeleteFunc(slices.Concat(dropped, helpers), isListed); len(dropped) > 0 {
		s.add(line, list("drop", dropped))
	}
	if isListed(s.timeColumn) || indexFold(dropped, s.timeColumn) >= 0 {
		s.timeColumn = timeColumn
	}
	if len(entries) > 1 || len(dropped) > 0 {
		s.columns = nil
	}
}

func indexFold(names []string, name string) int {
	return slices.IndexFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}

// generate takes a call of explode out of a select list, and returns the columns that it has added.
func (c *compiler) generate(s *stream, b *block) (added []string) {
	at := slices.IndexFunc(b.items, func(it item) bool {
		name, _, end := it.value.call(0)
		return isGenerator(name) && end == len(it.value)
	})
	if at < 0 {
		return nil
	}
	it := b.items[at]
	names := []string{"col"}
	if strings.HasPrefix(strings.ToLower(it.value[0].Value), "pos") {
		names = []string{"pos", "col"}
	}
	if it.names != nil {
		names = it.names
	}
	var items []item
	for _, name := range names {
		added = append(added, c.helperName("element"))
		items = append(items, item{first: it.first, value: nameAt(it.first, added[len(added)-1]), names: []string{name}})
	}
	c.explode(s, it.value, added, false)
	b.items = slices.Replace(b.items, at, at+1, items...)
	return added
}

func (c *compiler) explode(s *stream, call tokens, names []string, isOuter bool) {
	function, array, _ := call.call(0)
	options := []Option{scalar("as", names[len(names)-1])}
	wanted := 1
	if strings.HasPrefix(function, "pos") {
		wanted = 2
		options = append(options, scalar("position", names[0]))
	}
	if len(names) != wanted || len(array) == 0 {
		c.fail(call[0], "write explode(tags) AS tag, or posexplode(tags) AS (place, tag)",
			"%s takes an array, and gives %d columns", function, wanted)
		return
	}
	isOuter = isOuter || strings.HasSuffix(function, "_outer")
	text := inSpark(array)
	if array.bare().isColumn() { // The step gives Spark's elements only to an expression of Spark's.
		text = "spark(" + text + ")"
	}
	options = append(options, scalar("array", text), scalar("outer", strconv.FormatBool(isOuter)))
	s.add(call[0].Pos.Line, section(0, "explode", options...))
	s.columns = nil
}

// helperName returns one for a column that no other of the statement has.
func (c *compiler) helperName(stem string) string {
	c.helpers++
	return fmt.Sprint("__", stem, c.helpers)
}
