package flowsql

import (
	"slices"
	"strconv"
	"strings"

	"github.com/alecthomas/participle/v2/lexer"
)

// This file turns GROUP BY into a step that gives each group and each call of an aggregate a column. The select list and
// HAVING are then expressions over those.

// aggregates has, for each function of Spark's that is supported, the step's call, in which $ is the argument.
var aggregates = map[string]string{
	"count": "count($)", "sum": "sum($)", "min": "min($)", "max": "max($)",
	"avg": "spark(sum($) / count($))", "mean": "spark(sum($) / count($))",
	"first": "first($)", "first_value": "first($)", "any_value": "first($)", "last": "last($)", "last_value": "last($)",
	"count_if": "count(nullif($, FALSE))", "approx_count_distinct": "count(DISTINCT $)",
	"bool_and": "min($)", "every": "min($)", "bool_or": "max($)",
}

// otherAggregates are refused by their names.
var otherAggregates = strings.Fields(`stddev stddev_pop stddev_samp std variance var_pop var_samp corr covar_pop covar_samp
	collect_list collect_set array_agg listagg string_agg max_by min_by median mode percentile percentile_approx
	approx_percentile skewness kurtosis bit_and bit_or bit_xor try_sum try_avg grouping grouping_id`)

// aggregateCall is a call, with its FILTER.
type aggregateCall struct {
	function         string
	argument, filter tokens
	end              int
}

// aggregateAt returns the call at some place, and false if there is none.
func aggregateAt(ts tokens, at int) (call aggregateCall, _ bool) {
	call.function, call.argument, call.end = ts.call(at)
	if ts[call.end:].starts("FILTER", "(", "WHERE") {
		closing := ts.closing(call.end + 1)
		call.filter = ts[min(call.end+3, closing):closing]
		call.end = closing + 1
	}
	isKnown := aggregates[call.function] != "" || slices.Contains(otherAggregates, call.function)
	return call, isKnown && !ts[call.end:].starts("OVER")
}

func (ts tokens) hasAggregate() bool {
	for at := range ts {
		if _, found := aggregateAt(ts, at); found {
			return true
		}
	}
	return false
}

func (b *block) isGrouped() bool {
	return b.groupBy != nil || b.having != nil || slices.ContainsFunc(b.items, func(it item) bool { return it.value.hasAggregate() })
}

// grouping is an aggregate step in the making.
type grouping struct {
	*compiler
	groups  []group
	window  string   // It is the name of the function that makes its windows, if it has one.
	results []string // These are the entries of its select.
	named   map[string]string
}

type group struct {
	value  tokens
	column string
}

func (c *compiler) aggregate(s *stream, b *block) {
	g := &grouping{compiler: c, named: map[string]string{}}
	var groupBy []string
	var options []Option
	for _, value := range c.groupsOf(b) {
		function, arguments, end := value.call(0)
		switch {
		case (function == "window" || function == "session_window") && end == len(value):
			g.window = function
			options = append(options, c.window(s, value[0], arguments.split()))
		case value.isColumn():
			groupBy = append(groupBy, value[0].Value)
		default:
			g.groups = append(g.groups, group{value, c.helperName("group")})
			groupBy = append(groupBy, inSpark(value)+" AS "+g.groups[len(g.groups)-1].column)
		}
	}
	aliases := map[string]tokens{}
	for i, it := range b.items {
		if it.value == nil {
			c.fail(it.first, "list the groups and the aggregates", "a grouped select cannot have *")
		}
		b.items[i].value = g.substitute(it.value)
		if it.names != nil && indexFold(groupBy, quote(it.names[0])) < 0 {
			aliases[strings.ToLower(it.names[0])] = b.items[i].value
		}
	}
	having := g.substitute(b.having)
	having = having.replaced(func(at int) (string, int) {
		if value := aliases[strings.ToLower(unquote(having[at].Value))]; value != nil && !is(having.at(at+1), "(") {
			return "(" + spell(value) + ")", at + 1
		}
		return "", 0
	})
	b.qualify = g.substitute(b.qualify)
	if g.results == nil {
		g.results = []string{"count(*) AS " + c.helperName("total")}
	}
	s.add(b.word.Pos.Line, section(0, "aggregate", append(options, list("group_by", groupBy), list("select", g.results))...))
	s.isWindowed = g.window != "" && s.timeColumn != ""
	s.changes = s.changes || !s.isWindowed
	s.timeColumn = ""
	s.filter(having.conjuncts()...)
}

// groupsOf returns the expressions of GROUP BY, which may also name entries of the select list or count them.
func (c *compiler) groupsOf(b *block) (groups []tokens) {
	if len(b.groupBy) == 1 && len(b.groupBy[0]) == 1 && is(b.groupBy[0][0], "ALL") {
		for _, it := range b.items {
			if slices.ContainsFunc(it.value, isName) && !it.value.hasAggregate() {
				groups = append(groups, it.value.bare())
			}
		}
		return groups
	}
	for _, value := range b.groupBy {
		// A name is a column before it is an alias. That column exists for certain only where the aliased value reads it.
		at := slices.IndexFunc(b.items, func(it item) bool {
			return value.isColumn() && it.value != nil && indexFold(it.names, unquote(value[0].Value)) == 0 && !it.value.hasAggregate() &&
				!slices.ContainsFunc(it.value, func(token lexer.Token) bool { return value.equals(tokens{token}) })
		})
		if place, err := strconv.Atoi(spell(value)); err == nil {
			if at = place - 1; at < 0 || at >= len(b.items) || b.items[at].value == nil {
				c.fail(value[0], "name the column", "the select list has no entry %d", place)
				return nil
			}
		}
		if at >= 0 {
			value = b.items[at].value
		}
		if !slices.ContainsFunc(groups, value.bare().equals) {
			groups = append(groups, value.bare())
		}
	}
	return groups
}

// window returns the option for a call of window or session_window. Rows that have no watermark on that time get one
// which closes no window.
func (c *compiler) window(s *stream, function lexer.Token, arguments []tokens) Option {
	const fix = "write window(at, '10 minutes'), window(at, '10 minutes', '1 minute') or session_window(at, '30 minutes')"
	keys := []string{"size", "slide"}
	if is(function, "session_window") {
		keys = []string{"gap"}
	}
	if len(arguments) < 2 || len(arguments) > 1+len(keys) || len(arguments[0]) == 0 {
		c.fail(function, fix, "wrong number of arguments for %s", function.Value)
		return Option{}
	}
	line := function.Pos.Line
	var options []Option
	for i, argument := range arguments[1:] {
		span, ok := durationOf(argument)
		if !ok {
			c.fail(function, fix, "a window's span must be a constant of weeks, days, hours, minutes or seconds")
		}
		options = append(options, scalar(keys[i], span.String()))
	}
	if at := arguments[0]; !at.isColumn() || !strings.EqualFold(unquote(at[0].Value), s.timeColumn) {
		s.add(line, scalar("where", inSpark(at)+" IS NOT NULL"))
		c.setWatermark(s, line, inSpark(at), "forever")
		s.timeColumn = ""
	}
	return section(line, "window", options...)
}

// substitute puts the step's columns in the place of the groups and the calls in an expression.
func (g *grouping) substitute(ts tokens) tokens {
	return ts.replaced(func(at int) (string, int) {
		if call, found := aggregateAt(ts, at); found {
			return g.result(ts[at], call), call.end
		}
		if is(ts.at(at-1), ".") {
			return "", 0
		}
		if g.window != "" && is(ts[at], g.window) {
			return g.bound(ts, at)
		}
		for _, group := range g.groups {
			if end := at + len(group.value); end <= len(ts) && ts[at:end].equals(group.value) && ts.isOperand(at, end) {
				return group.column, end
			}
		}
		return "", 0
	})
}

// isOperand reports whether some tokens are an expression of their own, whatever stands around them. So a + b is none in
// a + b * c.
func (ts tokens) isOperand(from, to int) bool {
	own := ts[from:to]
	if own.isPath() || own.find(func(i int) bool { return i > 0 && !is(own[i], "(") }) == len(own) {
		return true
	}
	opens := from == 0 || is(ts[from-1], "(", ",", "=", "<", ">", "AND", "OR", "NOT", "WHEN", "THEN", "ELSE", "BY")
	return opens && !is(ts.at(to), "*", "/", "%", "+", "-", "|", "&", "^", "DIV", "[", ".", ":")
}

// bound returns the column for window.start or window.end.
func (g *grouping) bound(ts tokens, at int) (column string, end int) {
	end = at + 1
	if is(ts.at(end), "(") {
		end = ts.closing(end) + 1
	}
	if field := strings.ToLower(strings.Trim(ts.at(end+1).Value, "`")); is(ts.at(end), ".") && (field == "start" || field == "end") {
		return "window_" + field, end + 2
	}
	g.fail(ts[at], "select "+g.window+".start and "+g.window+".end", "a window is no value of its own")
	return "", 0
}

// result returns the column for a call.
func (g *grouping) result(first lexer.Token, call aggregateCall) string {
	template := aggregates[call.function]
	argument := call.argument
	if argument.starts("DISTINCT") && call.function == "count" {
		template = "count(DISTINCT $)"
		argument = argument[1:]
	}
	switch {
	case template == "" || argument.starts("DISTINCT"):
		g.fail(first, "the aggregates are count, count(DISTINCT), count_if, sum, avg, min, max, first, last, bool_and and bool_or",
			"this form of %s is not supported", call.function)
	case len(argument.split()) != 1:
		g.fail(first, "give it one", "wrong number of arguments for %s", call.function)
	}
	value := inSpark(argument)
	isStar := spell(argument) == "*"
	switch {
	case isStar && call.filter == nil:
		value = "*"
	case isStar:
		value = "if(" + inSpark(call.filter) + ", 1)"
	case call.filter != nil:
		value = "if(" + inSpark(call.filter) + ", " + value + ")"
	}
	text := strings.ReplaceAll(template, "$", value)
	if g.named[text] == "" {
		g.named[text] = g.helperName("total")
		g.results = append(g.results, text+" AS "+g.named[text])
	}
	return g.named[text]
}
