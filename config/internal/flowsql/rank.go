package flowsql

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// This file turns row_number() into a step that keeps only the first rows. So it needs a condition that says how many.

const rankSyntax = "write row_number() OVER (PARTITION BY k ORDER BY at DESC) AS n, and keep n <= 3 by QUALIFY or by an outer WHERE"

// limitsIn returns what some conditions say of how high columns may go.
func limitsIn(conditions []tokens) rankLimits {
	limits := rankLimits{}
	for _, condition := range conditions {
		column, operator, value := condition.comparison()
		limit, err := strconv.Atoi(spell(value))
		if err != nil || !column.isPath() || !slices.Contains([]string{"=", "==", "<=", "<"}, operator) {
			continue
		}
		if operator == "<" {
			limit--
		}
		limits[strings.ToLower(unquote(column[len(column)-1].Value))] = max(limit, 1)
	}
	return limits
}

// rank takes a call of row_number out of a select list or its QUALIFY, and returns the columns that it has added.
func (c *compiler) rank(s *stream, b *block, outer rankLimits) (added []string) {
	var window tokens
	column := ""
	replaceCalls := func(ts tokens) tokens {
		return ts.replaced(func(at int) (string, int) {
			function, _, end := ts.call(at)
			if function == "" || !ts[end:].starts("OVER") {
				return "", 0
			}
			closing := ts.closing(end + 1)
			own := ts[min(end+2, closing):closing]
			if function != "row_number" || !is(ts.at(end+1), "(") || window != nil && !window.equals(own) {
				c.fail(ts[at], rankSyntax, "of the functions with OVER, a select can have one row_number")
			}
			if window == nil {
				window = own
				column = c.helperName("rank")
			}
			return column, closing + 1
		})
	}
	names := map[string]string{}
	for i, it := range b.items {
		b.items[i].value = replaceCalls(it.value)
		if column != "" && spell(b.items[i].value) == column && it.names != nil {
			names[strings.ToLower(it.names[0])] = column
		}
	}
	qualify := replaceCalls(b.qualify)
	qualify = qualify.replaced(func(at int) (string, int) { return names[strings.ToLower(unquote(qualify[at].Value))], at + 1 })
	if column == "" {
		if qualify != nil {
			c.fail(qualify[0], rankSyntax, "QUALIFY needs a row_number")
		}
		return nil
	}
	limit := limitsIn(qualify.conjuncts())[column]
	for name := range names {
		limit = cmp.Or(limit, outer[name])
	}
	p := &queryParser{rest: window, last: b.word}
	var keys []tokens
	if p.take("PARTITION", "BY") {
		keys = p.expressions()
	}
	p.expect(rankSyntax, "ORDER", "BY")
	order := p.expressions()
	if err := p.finish(rankSyntax); err != nil {
		c.err = cmp.Or(c.err, err)
		return nil
	}
	if limit == 0 {
		c.fail(window[0], rankSyntax, "nothing says how many rows of each group are kept")
	}
	c.top(s, keys, order, limit, column)
	s.filter(qualify.conjuncts()...)
	return []string{column}
}

// top adds that step. Rank, unless empty, names the column for a row's place.
func (c *compiler) top(s *stream, keys, order []tokens, limit int, rank string) {
	var keyTexts, orderTexts []string
	for _, key := range keys {
		keyTexts = append(keyTexts, inSpark(key))
	}
	for _, entry := range order {
		value, direction := splitDirection(entry)
		orderTexts = append(orderTexts, strings.TrimSpace(inSpark(value)+" "+spell(direction)))
	}
	options := []Option{list("keys", keyTexts), list("order_by", orderTexts), scalar("limit", strconv.Itoa(limit))}
	if rank != "" {
		options = append(options, scalar("rank", rank))
	}
	s.add(order[0][0].Pos.Line, section(0, "top", options...))
	s.changes = true
}

// splitDirection takes ASC, DESC and NULLS off an entry of ORDER BY.
func splitDirection(entry tokens) (value, direction tokens) {
	end := len(entry)
	if end > 2 && is(entry[end-2], "NULLS") {
		end -= 2
	}
	if end > 1 && is(entry[end-1], "ASC", "DESC") {
		end--
	}
	return entry[:end], entry[end:]
}
