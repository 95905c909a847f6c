package flowsql

import (
	"slices"
	"strings"
)

// scope has the relations of one select, and resolves the names that they qualify.
//
// A join renames a column of its right side whose name is taken, and which those are is not known here. So each relation
// copies the columns that are named through it, before the join, to names that no other has. The first relation needs no
// copies, unless its rows may be missing from the result.
type scope struct {
	*compiler
	block *block

	// used has, for each relation, the columns that are named through it.
	used [][]string

	// conditions are those of WHERE, and of inner joins, that no join has taken as a key.
	conditions []tokens

	// helpers are the copies.
	helpers []string
}

func (c *compiler) newScope(b *block) *scope {
	s := &scope{compiler: c, block: b, used: make([][]string, len(b.from)), conditions: b.where.conjuncts()}
	texts := slices.Concat([]tokens{b.where, b.having, b.qualify}, b.groupBy)
	for _, it := range b.items {
		texts = append(texts, it.value)
		if it.of != "" && s.relationNamed(it.of) < 0 {
			c.fail(it.first, "use a name or an alias from FROM", "there is no relation %q", it.of)
		} else if it.of != "" && s.mayShowOthersKey(s.relationNamed(it.of)) {
			c.fail(it.first, "list its columns, or join with ON", "%s.* cannot follow an outer join with USING", it.of)
		}
	}
	for _, g := range b.generators {
		texts = append(texts, g.call)
	}
	for i, entry := range b.from {
		texts = append(texts, entry.on)
		if entry.alias != "" && s.relationNamed(entry.alias) != i {
			c.fail(entry.first, "give one of them an alias", "two relations are called %q", entry.alias)
		}
	}
	for _, ts := range texts {
		for at := range ts {
			if relation, column := s.qualifiedAt(ts, at); relation >= 0 && indexFold(s.used[relation], column) < 0 {
				s.used[relation] = append(s.used[relation], column)
			}
		}
	}
	return s
}

// mayShowOthersKey reports whether a row may lack a relation, and have another's value in a column of USING.
func (s *scope) mayShowOthersKey(relation int) bool {
	for i, entry := range s.block.from {
		lacksOwn := i == relation && (entry.joinType == "left" || entry.joinType == "full")
		lacksEarlier := i > relation && (entry.joinType == "right" || entry.joinType == "full")
		if entry.using != nil && (lacksOwn || lacksEarlier) {
			return true
		}
	}
	return false
}

func (s *scope) relationNamed(alias string) int {
	return slices.IndexFunc(s.block.from, func(entry fromEntry) bool { return strings.EqualFold(entry.alias, alias) })
}

// qualifiedAt returns the relation and the column of a qualified name at some place, or -1.
func (s *scope) qualifiedAt(ts tokens, at int) (relation int, column string) {
	if !isName(ts[at]) || is(ts.at(at-1), ".") || !is(ts.at(at+1), ".") || !isName(ts.at(at+2)) {
		return -1, ""
	}
	return s.relationNamed(unquote(ts[at].Value)), unquote(ts[at+2].Value)
}

// isHidden reports whether a relation gives only its copies to the join, since a star is to show only others.
func (s *scope) isHidden(relation int) bool {
	var stars []string
	for _, it := range s.block.items {
		if it.value == nil {
			stars = append(stars, it.of)
		}
	}
	return stars != nil && !slices.Contains(stars, "") && indexFold(stars, s.block.from[relation].alias) < 0
}

func (s *scope) makesCopies(relation int) bool {
	mayLackFirst := func(entry fromEntry) bool { return entry.joinType == "right" || entry.joinType == "full" }
	return relation > 0 || s.isHidden(0) || slices.ContainsFunc(s.block.from, mayLackFirst)
}

// columnOf returns the name that a relation's column has after the joins.
func (s *scope) columnOf(relation int, column string) string {
	if !s.makesCopies(relation) {
		return column
	}
	return strings.ToLower("__" + s.block.from[relation].alias + "_" + column)
}

// resolve replaces the qualified names in an expression over the joined rows.
func (s *scope) resolve(ts tokens) tokens {
	return ts.replaced(func(at int) (string, int) {
		if relation, column := s.qualifiedAt(ts, at); relation >= 0 {
			return quote(s.columnOf(relation, column)), at + 3
		}
		isOwn := func(g generator) bool { return g.alias != "" && strings.EqualFold(g.alias, unquote(ts[at].Value)) }
		if slices.ContainsFunc(s.block.generators, isOwn) && is(ts.at(at+1), ".") && isName(ts.at(at+2)) {
			return ts[at+2].Value, at + 3
		}
		return "", 0
	})
}

// unqualified is resolve for an expression over one relation, before that has made its copies.
func (s *scope) unqualified(ts tokens) tokens {
	return ts.replaced(func(at int) (string, int) {
		if relation, column := s.qualifiedAt(ts, at); relation >= 0 {
			return quote(column), at + 3
		}
		return "", 0
	})
}

// relationsIn returns the least and the greatest relation that an expression names, or -1 for both.
func (s *scope) relationsIn(ts tokens) (least, greatest int) {
	least, greatest = -1, -1
	for at := range ts {
		if relation, _ := s.qualifiedAt(ts, at); relation >= 0 {
			greatest = max(greatest, relation)
			if least < 0 || relation < least {
				least = relation
			}
		}
	}
	return least, greatest
}

// join returns the rows of all the relations.
func (s *scope) join(env environment) stream {
	var limits rankLimits
	if len(s.block.from) == 1 {
		limits = limitsIn(s.conditions)
	}
	left := s.relation(s.block.from[0], env, limits)
	s.copyColumns(&left, 0)
	for i := 1; i < len(s.block.from) && s.err == nil; i++ {
		s.joinNext(&left, i, env)
	}
	return left
}

func (s *scope) copyColumns(rows *stream, relation int) {
	if !s.makesCopies(relation) {
		return
	}
	entries := []string{"*"}
	if s.isHidden(relation) {
		entries = nil
		for _, entry := range s.block.from[relation:] {
			for _, column := range entry.using {
				entries = append(entries, quote(column))
			}
		}
	}
	for _, column := range s.used[relation] {
		s.helpers = append(s.helpers, s.columnOf(relation, column))
		entries = append(entries, quote(column)+" AS "+quote(s.columnOf(relation, column)))
	}
	if entries == nil {
		s.helpers = append(s.helpers, s.helperName("row"))
		entries = []string{"TRUE AS " + s.helpers[len(s.helpers)-1]}
	}
	if !slices.Equal(entries, []string{"*"}) {
		rows.add(s.block.from[relation].first.Pos.Line, list("select", entries))
	}
}

func (s *scope) joinNext(left *stream, relation int, env environment) {
	entry := s.block.from[relation]
	conditions := entry.on.conjuncts()
	if entry.on == nil && entry.using == nil && !entry.isCross {
		conditions, s.conditions = s.conditions, nil
	}
	var own []tokens
	for _, condition := range slices.Concat(conditions, s.conditions) {
		if least, greatest := s.relationsIn(condition); least == relation && greatest == relation {
			own = append(own, condition)
		}
	}
	right := s.relation(entry, env, limitsIn(own))
	var keys, withKeys []string
	for _, column := range entry.using {
		keys = append(keys, quote(column))
		withKeys = append(withKeys, quote(column))
	}
	var others []tokens
	for _, condition := range conditions {
		if key, withKey := s.keysIn(condition, relation); key != "" {
			keys = append(keys, key)
			withKeys = append(withKeys, withKey)
		} else {
			others = append(others, condition)
		}
	}
	if keys == nil && !entry.isCross {
		s.fail(entry.first, "say whose each column is, as in ON a.id = b.a_id; to pair all rows, write CROSS JOIN",
			"the join has no equality between its two sides")
	} else if keys == nil {
		keys, withKeys = []string{"TRUE"}, []string{"TRUE"}
	}
	after := s.placeConditions(others, left, &right, relation)
	s.copyColumns(&right, relation)
	left.add(entry.first.Pos.Line, section(0, "join", scalar("with", s.nameOf(right)), scalar("type", entry.joinType),
		list("keys", keys), list("with_keys", withKeys), scalar("within", "forever")))
	left.filter(after...)
	left.columns = nil
	left.timeColumn = ""
	left.changes = left.changes || left.isWindowed || right.changes || right.isWindowed || entry.joinType != "inner"
}

// keysIn returns the two sides of an equality between a relation and those before it, or nothing. A side that names no
// relation and is one column is taken to belong where the other side does not.
func (s *scope) keysIn(condition tokens, relation int) (key, withKey string) {
	left, operator, right := condition.comparison()
	if operator != "=" && operator != "==" {
		return "", ""
	}
	for range 2 {
		_, leftGreatest := s.relationsIn(left)
		rightLeast, rightGreatest := s.relationsIn(right)
		isEarlier := leftGreatest >= 0 && leftGreatest < relation
		isOwn := rightLeast == relation && rightGreatest == relation
		mayGuess := s.block.from[relation].on != nil
		if isEarlier && isOwn || mayGuess && (isEarlier && right.isColumn() || isOwn && left.isColumn()) {
			if s.isHidden(relation) {
				return inSpark(s.resolve(left)), inSpark(s.resolve(right))
			}
			return inSpark(s.resolve(left)), inSpark(s.unqualified(right))
		}
		left, right = right, left
	}
	return "", ""
}

// placeConditions applies those of a join that are no keys, and returns the ones that are to follow it. In an outer join,
// such a condition can only leave out rows of a side whose rows are not kept without a partner.
func (s *scope) placeConditions(conditions []tokens, left, right *stream, relation int) (after []tokens) {
	entry := s.block.from[relation]
	if entry.on == nil {
		s.conditions = append(s.conditions, conditions...)
		return nil
	}
	for _, condition := range conditions {
		switch least, greatest := s.relationsIn(condition); {
		case entry.joinType == "inner":
			after = append(after, s.resolve(condition))
		case entry.joinType == "left" && least == relation && greatest == relation:
			right.filter(s.unqualified(condition))
		case entry.joinType == "right" && greatest >= 0 && greatest < relation:
			left.filter(s.resolve(condition))
		default:
			s.fail(condition[0], "keep to equalities, and to conditions on the side whose rows need a partner",
				"an outer join cannot have this condition")
		}
	}
	return after
}
