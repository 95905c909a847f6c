package mysql

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/capture/mysql/internal/binlog"
	"github.com/varve-cdc/varve/capture/mysql/internal/statement"
	"github.com/varve-cdc/varve/capture/mysql/internal/wire"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// reach is what else a write to one table may change, through triggers and views. Its names are folded.
//
// It is worked out from the catalog, which is ahead of the log. So the log in between is searched for a trigger
// or a view that has gone since. Where the user may not see a table's triggers, or the table is gone, they are
// taken to write to any table of its own database.
type reach struct {
	tables     map[record.Name]bool
	databases  map[string]bool
	everywhere bool
}

func (h *reach) isEmpty() bool { return !h.everywhere && len(h.tables)+len(h.databases) == 0 }

func (h *reach) has(name record.Name) bool {
	return h.everywhere || h.tables[name] || h.databases[name.Namespace]
}

// reaches is what a run has learned for the writes that are logged as text.
type reaches struct {
	// byTable is forgotten at any other statement, which may change it.
	byTable map[record.Name]*reach

	isRoutine map[string]bool      // It is by the word before a parenthesis.
	warned    map[record.Name]bool // The user has been told that these tables' triggers are hidden.

	// removals are those in the log ahead of the stream, which has been searched up to a place.
	removals []removal
	searched binlog.Place
}

func newReaches() reaches {
	return reaches{byTable: map[record.Name]*reach{}, isRoutine: map[string]bool{}, warned: map[record.Name]bool{}}
}

// removal is a statement after which the catalog no longer shows what a write did.
type removal struct {
	place binlog.Place

	// name is that of a table or view that went. With no Table, it is a database in which a trigger or view did.
	name record.Name
}

// The server's answers to a call of a name that is no keyword and no built-in function.
const (
	codeNoSuchRoutine    = 1305
	codeRoutineDenied    = 1370
	codeRoutineNameClash = 1630
)

// callsRoutine reports whether any of some calls may be of a stored routine.
func (r *run) callsRoutine(ctx context.Context, calls statement.Calls) (bool, error) {
	if calls.Routine {
		return true, nil
	}
	for _, word := range calls.Words {
		word = strings.ToLower(word)
		isRoutine, known := r.reaches.isRoutine[word]
		if !known {
			var err error
			if isRoutine, err = r.server.takesForRoutine(ctx, word); err != nil {
				return false, err
			}
			r.reaches.isRoutine[word] = isRoutine
		}
		if isRoutine {
			return true, nil
		}
	}
	return false, nil
}

// takesForRoutine reports whether the server looks for a stored function where a word stands before a parenthesis.
// The catalog hides most of those, so a call is prepared, and never run, in a database that has none.
func (s *server) takesForRoutine(ctx context.Context, word string) (bool, error) {
	conn, err := s.another(ctx)
	if err != nil {
		return false, err
	}
	defer conn.Quit()
	err = conn.Exec(ctx, "USE information_schema", "PREPARE probe FROM 'SELECT "+word+"(0)'")
	code := wire.Code(err)
	if code == 0 || fault.IsTransient(err) {
		return false, err
	}
	return isDenied(err) || code == codeNoSuchRoutine || code == codeRoutineDenied || code == codeRoutineNameClash, nil
}

func (r *run) reachOf(ctx context.Context, name record.Name) (*reach, error) {
	if known := r.reaches.byTable[name]; known != nil {
		return known, nil
	}
	// A session keeps the global privileges that it began with, so only a new one has those that SHOW GRANTS lists.
	conn, err := r.server.another(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Quit()
	tracer := reachTracer{
		run: r, conn: conn, named: map[record.Name]bool{name: true},
		reach: &reach{tables: map[record.Name]bool{}, databases: map[string]bool{}},
	}
	if err := tracer.trace(ctx, name); err != nil {
		return nil, fmt.Errorf("find what a write to %s may change: %w", name, err)
	}
	r.reaches.byTable[name] = tracer.reach
	return tracer.reach, nil
}

// reachTracer works out one reach.
type reachTracer struct {
	*run
	conn  *wire.Conn
	reach *reach

	grants []string
	kinds  map[record.Name]string // It has the TABLE_TYPE of all that the user may see.
	named  map[record.Name]bool   // These are the tables that were visited, and the names that may have meant one.
}

func (t *reachTracer) trace(ctx context.Context, name record.Name) error {
	grants, err := t.conn.Query(ctx, "SHOW GRANTS")
	if err != nil {
		return err
	}
	for _, row := range grants {
		t.grants = append(t.grants, row[0])
	}
	tables, err := t.conn.Query(ctx, "SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE FROM information_schema.TABLES")
	if err != nil {
		return err
	}
	t.kinds = map[record.Name]string{}
	for _, row := range tables {
		t.kinds[t.server.fold(record.Name{Namespace: row[0], Table: row[1]})] = row[2]
	}
	if err := t.visit(ctx, name); err != nil {
		return err
	}
	if err := t.searchLog(ctx); err != nil {
		return err
	}
	for _, gone := range t.reaches.removals {
		for name := range t.named {
			if gone.name == name {
				t.reach.databases[name.Namespace] = true
			}
			if gone.name == (record.Name{Namespace: name.Namespace}) {
				t.reach.everywhere = true
			}
		}
	}
	return nil
}

// visit adds what the triggers of a table may write, or the tables of a view.
func (t *reachTracer) visit(ctx context.Context, name record.Name) error {
	isView := t.kinds[name] == "VIEW"
	if !isView && !t.seesTriggers(name) {
		t.warnOfHiddenTriggers(name)
		t.reach.databases[name.Namespace] = true
		return nil
	}
	if t.kinds[name] == "" {
		t.reach.databases[name.Namespace] = true
		return nil
	}
	query := "SELECT EVENT_OBJECT_SCHEMA, EVENT_OBJECT_TABLE, ACTION_STATEMENT FROM information_schema.TRIGGERS"
	if isView {
		query = "SELECT TABLE_SCHEMA, TABLE_NAME, VIEW_DEFINITION FROM information_schema.VIEWS"
	}
	rows, err := t.conn.Query(ctx, query)
	if err != nil {
		return err
	}
	for _, row := range rows {
		if t.server.fold(record.Name{Namespace: row[0], Table: row[1]}) != name {
			continue
		}
		body := statement.ParseBody(row[2], name.Namespace)
		body.Writes = body.Writes || isView
		// It may name a table that the user cannot see, which has triggers of its own.
		if row[2] == "" || body.Writes && !t.seesTriggers(record.Name{Namespace: name.Namespace}) {
			t.reach.databases[name.Namespace] = true
		}
		if err := t.visitBody(ctx, body); err != nil {
			return err
		}
	}
	return nil
}

func (t *reachTracer) visitBody(ctx context.Context, body statement.Body) error {
	calls, err := t.callsRoutine(ctx, body.Calls)
	t.reach.everywhere = t.reach.everywhere || calls
	if err != nil || !body.Writes {
		return err
	}
	for _, name := range body.Names {
		name = t.server.fold(name)
		isNew := !t.named[name]
		t.named[name] = true
		if t.kinds[name] == "" {
			continue
		}
		t.reach.tables[name] = true
		if !isNew {
			continue
		}
		if err := t.visit(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

var grantLine = regexp.MustCompile(`^(GRANT|REVOKE) (.+?) ON (\S.*?) (?:TO|FROM) `)

// seesTriggers reports whether the user has the TRIGGER privilege on a table, or with no Table on all of a database.
func (t *reachTracer) seesTriggers(name record.Name) bool {
	objects := []string{"*.*", wire.Identifier(name.Namespace) + ".*", qualified(name)}
	granted := false
	for _, line := range t.grants {
		match := grantLine.FindStringSubmatch(line)
		if match == nil || !slices.Contains(objects, strings.ReplaceAll(match[3], `\_`, "_")) {
			continue
		}
		privileges := strings.Split(match[2], ", ")
		if !slices.Contains(privileges, "TRIGGER") && !slices.Contains(privileges, "ALL PRIVILEGES") {
			continue
		}
		if match[1] == "REVOKE" {
			return false
		}
		granted = true
	}
	return granted
}

func (t *reachTracer) warnOfHiddenTriggers(name record.Name) {
	isBeside := func(followed *table) bool { return t.server.fold(followed.name).Namespace == name.Namespace }
	if t.observing || t.reaches.warned[name] || !slices.ContainsFunc(t.sortedTables(), isBeside) {
		return
	}
	t.reaches.warned[name] = true
	t.log.Warn(fmt.Sprintf("a write to %s was logged as text, and %s may not see whether that table has triggers, "+
		"so each such write costs the tables of its database a copy and a gap", name, t.server.account),
		"fix", fmt.Sprintf("see that every session has binlog_format = ROW; or GRANT TRIGGER ON %s TO %s;",
			qualified(name), t.server.account))
}

// searchLog brings the removals up to where the log ends now.
func (r *run) searchLog(ctx context.Context) error {
	known := &r.reaches
	here := r.stream.Place()
	known.removals = slices.DeleteFunc(known.removals, func(gone removal) bool { return gone.place.Compare(here) <= 0 })
	if known.searched.Compare(here) < 0 {
		known.searched = here
	}
	end, err := r.server.markEnd(ctx)
	if err != nil || known.searched.Compare(end.place) >= 0 {
		return err
	}
	stream, err := r.server.dump(ctx, binlog.Request{ServerID: passingServerID(), From: known.searched})
	if err != nil {
		return explainLogError(err)
	}
	defer stream.Close()
	for stream.Place().Compare(end.place) < 0 {
		event, err := stream.Next()
		if err != nil {
			return explainLogError(err)
		}
		if !binlog.IsQuery(event.Type) {
			continue
		}
		q, err := r.readQuery(event)
		if err != nil {
			return err
		}
		for _, name := range removedBy(q) {
			known.removals = append(known.removals, removal{place: stream.Place(), name: r.server.fold(name)})
		}
	}
	known.searched = stream.Place()
	return nil
}

// removedBy returns the names of a statement's removals.
func removedBy(q binlog.Query) (names []record.Name) {
	text := string(q.Text)
	for _, database := range statement.ReplacesLogic(text, string(q.Database), q.SQLMode) {
		names = append(names, record.Name{Namespace: database})
	}
	for _, e := range statement.Effects(text, string(q.Database), q.SQLMode) {
		switch {
		case e.Kind == statement.Rename:
			names = append(names, e.Table, e.To)
		case e.Kind == statement.Drop, statement.HasVerb(text, q.SQLMode, "CREATE") && e.Kind != statement.Touch:
			names = append(names, e.Table)
		}
	}
	return names
}
