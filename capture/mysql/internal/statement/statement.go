// Package statement says what a statement in the binary log may have done to
// which tables. It reads no more of the grammar than that takes. The server has
// accepted the statement, and whatever is not recognised as harmless is reported
// as harmful, so new syntax costs a copy or a stop and never a wrong history.
// A full parser, such as TiDB's, would refuse much of what MariaDB logs.
package statement

import "github.com/varve-cdc/varve/record"

// Kind is what a statement did to one table.
type Kind uint8

// The kinds of effect.
const (
	Touch        Kind = iota + 1 // changed no value
	Rewrite                      // may have changed rows
	Truncate                     // removed every row
	Create                       // made it, unless it existed
	Drop                         // removed it
	DropDatabase                 // removed every table of Table.Namespace
	Rename                       // moved it to To
	MoveColumn                   // renamed Column to NewColumn, or dropped it
	LoseIndex                    // dropped an index, which may have been unique
	Opaque                       // may have written to any table of Table.Namespace

	AddForeignKey  // gave it ForeignKey, which has CASCADE or SET NULL
	DropForeignKey // dropped the constraint, of any kind, that has the name of ForeignKey
)

// Effect is one thing that a statement did.
type Effect struct {
	Kind              Kind
	Table             record.Name
	To                record.Name
	Column, NewColumn string
	ForeignKey        *ForeignKey

	// Defined, unless nil, is the one column that a Rewrite or a Touch has added or modified.
	Defined *DefinedColumn

	// Partitions, unless nil, is all that a Rewrite or a Touch has done, to the partitions of the table that it alters.
	Partitions *PartitionChange
}

type parser struct {
	database string
	effects  []Effect
	unclear  bool
}

// Effects returns what a statement did, in order, given its session's default database and sql_mode.
// A statement that writes rows is Opaque to it; ParseWrite says more of most of those.
func Effects(text, database string, sqlMode uint64) []Effect {
	p := parser{database: database}
	ts := tokenize(text, sqlMode)
	p.statement(ts)
	if p.unclear {
		p.effects = nil
		p.opaque(ts)
	}
	return p.effects
}

func (p *parser) add(kind Kind, table record.Name) {
	p.effects = append(p.effects, Effect{Kind: kind, Table: table})
}

func (p *parser) table(ts *tokens) record.Name {
	name := record.Name{Namespace: p.database}
	last := ts.next()
	if last.isName() && ts.take(".") {
		name.Namespace = last.text
		last = ts.next()
	}
	name.Table = last.text
	p.unclear = p.unclear || !last.isName() || name.Namespace == ""
	return name
}

func (p *parser) tables(kind Kind, ts tokens) {
	for _, part := range ts.split() {
		p.add(kind, p.table(&part))
	}
}

// opaque reports every database that the statement could name.
func (p *parser) opaque(ts tokens) {
	p.add(Opaque, record.Name{Namespace: p.database})
	seen := map[string]bool{p.database: true}
	for i := 1; i < len(ts); i++ {
		if name := ts[i-1]; ts[i].is(".") && name.isName() && !seen[name.text] {
			seen[name.text] = true
			p.add(Opaque, record.Name{Namespace: name.text})
		}
	}
}

func (p *parser) statement(ts tokens) {
	for ts.take("SET", "STATEMENT") {
		var found bool
		if ts, found = ts.after("FOR"); !found {
			p.unclear = true
		}
	}
	switch verb := ts.next(); {
	case verb.kind == 0, verb.is("GRANT", "REVOKE", "FLUSH", "ANALYZE", "INSTALL", "UNINSTALL"):
	case verb.is("SET") && ts.peek().is("PASSWORD", "DEFAULT", "ROLE"):
	case verb.is("OPTIMIZE", "REPAIR"):
		ts.skip("NO_WRITE_TO_BINLOG", "LOCAL")
		ts.next()
		p.tables(Touch, ts)
	case verb.is("TRUNCATE"):
		ts.take("TABLE")
		p.add(Truncate, p.table(&ts))
	case verb.is("CREATE"):
		p.create(ts)
	case verb.is("DROP"):
		p.drop(ts)
	case verb.is("ALTER"):
		p.alter(ts)
	case verb.is("RENAME"):
		p.rename(ts)
	default:
		p.unclear = true
	}
}

// holdsNoRows reports whether what follows CREATE, ALTER or DROP is an object other than a table.
func holdsNoRows(ts tokens) bool {
	return ts.peek().is("USER",
		"ROLE", "VIEW", "TRIGGER", "PROCEDURE", "FUNCTION", "AGGREGATE", "EVENT", "PACKAGE", "LIBRARY",
		"DATABASE", "SCHEMA", "SEQUENCE", "SERVER", "TABLESPACE", "UNDO", "LOGFILE", "INSTANCE", "RESOURCE",
		"SPATIAL", "JSON",
		"DEFINER", "ALGORITHM", "SQL", "TEMPORARY")
}

func (p *parser) create(ts tokens) {
	replace := ts.take("OR", "REPLACE")
	switch {
	case ts.take("TABLE"):
		kind := Rewrite
		// With SELECT, the rows were not logged; in row format the server writes the statement without it.
		if ts.take("IF", "NOT", "EXISTS") && !ts.has("SELECT") {
			kind = Create
		}
		table := p.table(&ts)
		p.add(kind, table)
		p.definitions(table, ts)
	case replace && ts.peek().is("DATABASE", "SCHEMA"):
		p.drop(ts)
	case ts.peek().is("INDEX", "UNIQUE", "FULLTEXT", "VECTOR") || ts.take("SPATIAL", "INDEX"):
		ts, _ = ts.after("ON")
		if replace {
			p.add(LoseIndex, p.table(&ts))
		} else {
			p.add(Touch, p.table(&ts))
		}
	default:
		p.unclear = !holdsNoRows(ts)
	}
}

func (p *parser) drop(ts tokens) {
	switch {
	case ts.take("TABLE"), ts.take("TABLES"):
		ts.take("IF", "EXISTS")
		p.tables(Drop, ts)
	case ts.take("DATABASE"), ts.take("SCHEMA"):
		ts.take("IF", "EXISTS")
		p.add(DropDatabase, record.Name{Namespace: ts.next().text})
	case ts.take("INDEX"):
		ts, _ = ts.after("ON")
		p.add(LoseIndex, p.table(&ts))
	default:
		p.unclear = !holdsNoRows(ts)
	}
}

func (p *parser) rename(ts tokens) {
	if ts.take("USER") {
		return
	}
	p.unclear = !ts.next().is("TABLE", "TABLES")
	ts.take("IF", "EXISTS")
	for _, pair := range ts.split() {
		from := p.table(&pair)
		pair.skipWait()
		pair.take("TO")
		p.effects = append(p.effects, Effect{Kind: Rename, Table: from, To: p.table(&pair)})
	}
}
