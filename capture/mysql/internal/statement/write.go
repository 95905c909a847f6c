package statement

import (
	"slices"

	"github.com/varve-cdc/varve/record"
)

// Write is an INSERT, REPLACE, UPDATE, DELETE or LOAD DATA that was logged as text.
type Write struct {
	// Tables has the one that it writes. If it joins several, it may have written any of them.
	Tables []record.Name

	// OnlyInserts says that it changes no row that was there, and so sets off no foreign key's action.
	OnlyInserts bool

	Calls Calls
}

// Calls are the functions and procedures that some SQL may call.
type Calls struct {
	// Routine says that it calls a stored routine, or may.
	Routine bool

	// Words are those before a parenthesis. Each is a keyword, a built-in function or a stored one.
	Words []string
}

// ParseWrite reads a statement that writes rows. It reports false for any other, and where the tables are unclear.
func ParseWrite(text, database string, sqlMode uint64) (Write, bool) {
	p := parser{database: database}
	ts := tokenize(text, sqlMode)
	for ts.take("SET", "STATEMENT") {
		ts, _ = ts.after("FOR")
	}
	var w Write
	switch verb := ts.next(); {
	case verb.is("INSERT", "REPLACE"):
		ts.skip("LOW_PRIORITY", "DELAYED", "HIGH_PRIORITY", "IGNORE", "INTO")
		w.Tables = []record.Name{p.table(&ts)}
		w.OnlyInserts = verb.is("INSERT") && !ts.has("DUPLICATE")
	case verb.is("LOAD"):
		w.OnlyInserts = !ts.has("REPLACE")
		ts, _ = ts.after("TABLE")
		w.Tables = []record.Name{p.table(&ts)}
	case verb.is("UPDATE"):
		ts.skip("LOW_PRIORITY", "IGNORE")
		w.Tables = p.joinedTables(ts, "SET")
	case verb.is("DELETE"):
		ts, _ = ts.after("FROM")
		w.Tables = p.joinedTables(ts, "WHERE", "ORDER", "LIMIT", "RETURNING")
	default:
		return Write{}, false
	}
	w.Calls = callsIn(ts)
	return w, !p.unclear
}

// joinedTables reads a list of tables, with their joins, up to one of some words.
func (p *parser) joinedTables(ts tokens, ends ...string) []record.Name {
	tables := []record.Name{p.table(&ts)}
	depth := 0
	joins := false
	for len(ts) > 0 && (depth > 0 || !ts.peek().is(ends...)) {
		switch t := ts.next(); {
		case t.is("("):
			depth++
		case t.is(")"):
			depth--
		case depth > 0:
		case t.is("."), t.is("FOR"): // A reserved word may follow, as in t.order or FOR ORDER BY.
			ts.next()
		case t.is("USING") && !joins: // What came before DELETE's USING were aliases.
			tables = []record.Name{p.table(&ts)}
		case t.is(",", "JOIN", "STRAIGHT_JOIN"):
			joins = joins || !t.is(",")
			tables = append(tables, p.table(&ts))
		}
	}
	return tables
}

func callsIn(ts tokens) (calls Calls) {
	calls.Routine = ts.has("CALL")
	for i := 0; i+1 < len(ts); i++ {
		if !ts[i].isName() || !ts[i+1].is("(") {
			continue
		}
		start := i
		if i >= 2 && ts[i-1].is(".") {
			start = i - 2
		}
		var before token
		if start > 0 {
			before = ts[start-1]
		}
		switch {
		case before.is("INTO"): // This is a table, with its columns.
		case ts[i].is("VALUE") && (before.kind == 0 || before.is(")")):
		case start < i || ts[i].kind == quoted:
			calls.Routine = true
		case !slices.Contains(calls.Words, ts[i].text):
			calls.Words = append(calls.Words, ts[i].text)
		}
	}
	return calls
}

// Body is the statement of a trigger, or the query of a view.
type Body struct {
	// Names has all that could be the name of a table.
	Names []record.Name

	// Writes says that it may have a statement that writes rows.
	Writes bool

	Calls Calls
}

// ParseBody reads the body of an object in a database. The sql_mode in which that was written is not known, so it
// is read in each that moves the ends of quotes.
func ParseBody(text, database string) (b Body) {
	for _, mode := range []uint64{0, ansiQuotes, noBackslashEscapes, ansiQuotes | noBackslashEscapes} {
		ts := tokenize(text, mode)
		b.Writes = b.Writes || ts.has("INSERT", "REPLACE", "UPDATE", "DELETE")
		calls := callsIn(ts)
		b.Calls.Routine = b.Calls.Routine || calls.Routine
		b.Calls.Words = append(b.Calls.Words, calls.Words...)
		for i, t := range ts {
			name := record.Name{Namespace: database, Table: t.text}
			if i >= 2 && ts[i-1].is(".") {
				name.Namespace = ts[i-2].text
			}
			if t.isName() && !slices.Contains(b.Names, name) {
				b.Names = append(b.Names, name)
			}
		}
	}
	return b
}

// ReplacesLogic returns the databases in which a statement may have dropped or replaced a trigger or a view.
func ReplacesLogic(text, database string, sqlMode uint64) (databases []string) {
	ts := tokenize(text, sqlMode)
	for ts.take("SET", "STATEMENT") {
		ts, _ = ts.after("FOR")
	}
	replaces := ts.take("DROP") || ts.take("ALTER") || ts.take("CREATE", "OR", "REPLACE")
	if !replaces || !holdsNoRows(ts) || !ts.has("TRIGGER", "VIEW") {
		return nil
	}
	p := parser{database: database}
	p.opaque(ts)
	for _, e := range p.effects {
		databases = append(databases, e.Table.Namespace)
	}
	return databases
}

// HasVerb reports whether a statement begins with a word.
func HasVerb(text string, sqlMode uint64, verb string) bool {
	return tokenize(text, sqlMode).peek().is(verb)
}
