package statement

import (
	"slices"
	"strings"

	"github.com/varve-cdc/varve/record"
)

func (p *parser) alter(ts tokens) {
	ts.take("ONLINE")
	ignore := ts.take("IGNORE") // which drops the rows that a new constraint rejects
	ts.take("ONLINE")
	if !ts.take("TABLE") {
		p.unclear = !holdsNoRows(ts)
		return
	}
	ts.take("IF", "EXISTS")
	table := p.table(&ts)
	ts.skipWait()
	partitions, isAll := partitionChange(ts)
	if isAll && !ignore {
		p.alterPartitions(table, partitions, ts)
		return
	}
	if partitions != nil {
		partitions.Action = Repartition
	}
	p.effects = append(p.effects, Effect{Kind: Touch, Table: table, Partitions: partitions})
	clauses := ts.split()
	if ignore || defaultsNewColumn(clauses) {
		p.add(Rewrite, table)
	}
	for _, clause := range clauses {
		p.alterForeignKeys(table, clause)
		kind := Rewrite
		if p.clause(table, clause) {
			kind = Touch
		}
		p.effects = append(p.effects, Effect{Kind: kind, Table: table, Defined: definedColumn(clause)})
		// A partition may be exchanged with another table, or made from or into one.
		if other, found := clause.after("TABLE"); found {
			p.add(Rewrite, p.table(&other))
		}
	}
	// The other clauses are of the table under its old name, wherever they stand.
	if at := slices.IndexFunc(p.effects, func(e Effect) bool { return e.Kind == Rename }); at >= 0 {
		rename := p.effects[at]
		p.effects = append(slices.Delete(p.effects, at, at+1), rename)
	}
}

// alterPartitions takes a statement that does nothing else.
func (p *parser) alterPartitions(table record.Name, change *PartitionChange, ts tokens) {
	kind := Rewrite
	if change.Action == AddPartitions {
		kind = Touch
	}
	p.effects = append(p.effects, Effect{Kind: kind, Table: table, Partitions: change})
	if other, found := ts.after("TABLE"); found {
		p.add(Rewrite, p.table(&other))
	}
}

// defaultsNewColumn reports whether one clause gives a default to a column that another may add.
// The existing rows then get that default.
func defaultsNewColumn(clauses []tokens) bool {
	for _, ts := range clauses {
		if !ts.take("ALTER") {
			continue
		}
		ts.take("COLUMN")
		ts.take("IF", "EXISTS")
		name := ts.next().text
		names := func(t token) bool { return t.isName() && strings.EqualFold(t.text, name) }
		adds := func(other tokens) bool { return other.take("ADD") && slices.ContainsFunc(other, names) }
		if ts.take("SET", "DEFAULT") && slices.ContainsFunc(clauses, adds) {
			return true
		}
	}
	return false
}

// clause records one alteration, and reports whether it left the rows as they were.
func (p *parser) clause(table record.Name, ts tokens) bool {
	switch verb := ts.next(); {
	case verb.is("ADD"):
		return addsNoValue(ts)
	case verb.is("DROP"):
		return p.dropClause(table, ts)
	case verb.is("RENAME"):
		p.renameClause(table, ts)
		return true
	case verb.is("CHANGE"):
		ts.take("COLUMN")
		ts.take("IF", "EXISTS")
		p.moveColumn(table, ts.next().text, ts.next().text)
		return false
	case verb.is("ALTER", "ALGORITHM", "LOCK", "FORCE", "ENABLE", "DISABLE", "PARTITION", "REMOVE", "COALESCE",
		"REBUILD", "ANALYZE", "OPTIMIZE"):
		return true
	case verb.kind == 0:
		return true
	case verb.is("ENGINE", "COMMENT", "AUTO_INCREMENT", "ROW_FORMAT", "KEY_BLOCK_SIZE", "DEFAULT", "CHARACTER",
		"CHARSET", "COLLATE",
		"STATS_PERSISTENT", "STATS_AUTO_RECALC", "STATS_SAMPLE_PAGES", "COMPRESSION", "ENCRYPTION", "TABLESPACE"):
		return keepsEngine(append(tokens{verb}, ts...))
	default:
		return false
	}
}

// keepsEngine reads table options, which need no commas between them.
func keepsEngine(options tokens) bool {
	if options.has("VERSIONING") {
		return false
	}
	engine, found := options.after("ENGINE")
	engine.take("=")
	return !found || strings.EqualFold(engine.next().text, "InnoDB")
}

// addsNoValue reports whether what is added is an index, a constraint, or
// columns that are NULL in every existing row.
func addsNoValue(ts tokens) bool {
	if !ts.take("COLUMN") {
		if startsConstraint(ts) {
			return !ts.has("PRIMARY") // which turns NULL into zero
		}
		if ts.take("SYSTEM", "VERSIONING") {
			return false
		}
	}
	ts.take("IF", "NOT", "EXISTS")
	columns := []tokens{ts}
	if ts.take("(") {
		columns = ts.split()
	}
	for _, definition := range columns {
		definition.next()
		if value, found := definition.after("DEFAULT"); found && (!value.take("NULL") || value.has("DEFAULT")) {
			return false
		}
		// A TIMESTAMP may be NOT NULL without saying so.
		if definition.has("NOT", "AS", "AUTO_INCREMENT", "SERIAL", "KEY") ||
			definition.peek().is("TIMESTAMP") && !definition.has("NULL") {
			return false
		}
	}
	return true
}

// startsConstraint reports whether what follows ADD is an index, a constraint or a partition.
func startsConstraint(ts tokens) bool {
	return ts.peek().is("INDEX", "KEY", "UNIQUE", "FULLTEXT", "SPATIAL", "FOREIGN", "CHECK", "CONSTRAINT",
		"PRIMARY", "PARTITION")
}

func (p *parser) dropClause(table record.Name, ts tokens) bool {
	switch {
	case ts.peek().is("FOREIGN", "CHECK"):
		return true
	case ts.peek().is("INDEX", "KEY", "CONSTRAINT"):
		p.add(LoseIndex, table)
		return true
	case ts.peek().is("PRIMARY", "PARTITION"), ts.take("SYSTEM", "VERSIONING"), ts.take("PERIOD", "FOR"):
		return false
	}
	ts.take("COLUMN")
	ts.take("IF", "EXISTS")
	p.moveColumn(table, ts.next().text, "")
	return true
}

func (p *parser) renameClause(table record.Name, ts tokens) {
	switch {
	case ts.peek().is("INDEX", "KEY"):
	case ts.take("COLUMN"):
		ts.take("IF", "EXISTS")
		from := ts.next().text
		ts.take("TO")
		p.moveColumn(table, from, ts.next().text)
	default:
		ts.skip("TO", "AS", "=")
		p.effects = append(p.effects, Effect{Kind: Rename, Table: table, To: p.table(&ts)})
	}
}

func (p *parser) moveColumn(table record.Name, from, to string) {
	if from != to {
		p.effects = append(p.effects, Effect{Kind: MoveColumn, Table: table, Column: from, NewColumn: to})
	}
}
