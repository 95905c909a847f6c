package sql

import (
	"context"
	"fmt"
	"slices"

	"github.com/varve-cdc/varve/query"
	"github.com/varve-cdc/varve/query/sql/internal/lex"
	"github.com/varve-cdc/varve/record"
)

// cachedTable is what CACHE TABLE has asked a session to keep in DuckDB. It never changes a result: a copy that the
// table has outdated is dropped, and is made again by the next query that needs it.
type cachedTable struct {
	relation

	// instant is NULL for the latest one, and for a history.
	instant record.Value

	// table is the copy's name in DuckDB. It is empty while there is none.
	table string

	// copied is what the copy holds.
	copied *query.Reading

	// isSettled says that the copy is of an instant that was complete, and that nothing had been forgotten.
	isSettled bool
}

// cacheTable runs CACHE TABLE.
func (s *Session) cacheTable(ctx context.Context, c *command) (*Result, error) {
	c.skip("lazy")
	if !c.skip("table") {
		return nil, c.unexpected("write CACHE TABLE and a table's name")
	}
	m, b, err := s.findCached(ctx, c)
	if err != nil {
		return nil, err
	}
	defer b.connections.close()
	if err := b.pin(ctx, []*mention{m}); err != nil {
		return nil, err
	}
	latest, err := b.latestInstant(ctx, []*mention{m})
	if err != nil {
		return nil, err
	}
	reading, err := b.read(m, latest)
	if err != nil {
		return nil, err
	}
	before := s.cached
	if b.cachedFor(m, reading) == nil {
		s.cached = append(slices.Clip(s.cached), &cachedTable{relation: m.relation, instant: b.cacheInstant(m, reading)})
	}

	// A query of the table makes the copy, within a query's limits.
	name := query.Place{Target: m.target.name, Name: m.name}
	if m.kind == tableHistory {
		name.Name.Table += historySuffix
	}
	text := fmt.Sprintf("SELECT 1 FROM %s.%s.%s LIMIT 0",
		lex.QuoteName(name.Target), lex.QuoteName(name.Name.Namespace), lex.QuoteName(name.Name.Table))
	run, err := s.startQuery(ctx, lex.Text{SQL: text}, nil)
	if err != nil {
		s.cached = before
		return nil, AsError(err).At(c.text, 0)
	}
	run.close()
	return &Result{Tag: "CACHE TABLE"}, nil
}

// findCached reads the name with which a command ends.
func (s *Session) findCached(ctx context.Context, c *command) (*mention, *binder, error) {
	parts, ok := partsOf(c.rest())
	if !ok {
		return nil, nil, c.unexpected("give a table's name, and nothing after it; SET varve.as_of chooses the instant")
	}
	b := s.newBinder(nil)
	found, err := b.resolve(ctx, parts)
	if err == nil && found.kind != tableRows && found.kind != tableHistory {
		err = Errorf(WrongObjectType, "only a captured table can be cached")
	}
	if err != nil {
		b.connections.close()
		return nil, nil, placed(err, c.text, c.rest()[0].Start)
	}
	return &mention{relation: found}, b, nil
}

// uncacheTable runs UNCACHE TABLE, which drops a table's copies at all instants.
func (s *Session) uncacheTable(ctx context.Context, c *command) (*Result, error) {
	if !c.skip("table") {
		return nil, c.unexpected("write UNCACHE TABLE and a table's name")
	}
	mayBeMissing := c.skip("if", "exists")
	m, b, err := s.findCached(ctx, c)
	if err == nil {
		b.connections.close()
		s.uncache(ctx, func(cached *cachedTable) bool { return cached.relation == m.relation })
	} else if !mayBeMissing || AsError(err).Code != UndefinedTable {
		return nil, err
	}
	return &Result{Tag: "UNCACHE TABLE"}, nil
}

func (s *Session) uncache(ctx context.Context, which func(*cachedTable) bool) {
	for _, cached := range s.cached {
		if which(cached) {
			s.dropCopy(ctx, cached)
		}
	}
	s.cached = slices.DeleteFunc(s.cached, which)
}

func (s *Session) dropCopy(ctx context.Context, cached *cachedTable) {
	if cached.table != "" {
		_ = s.db.Exec(context.WithoutCancel(ctx), "DROP TABLE "+cached.table) // No query is given its name again.
	}
	cached.table = ""
	cached.copied = nil
}

func (b *binder) cacheInstant(m *mention, r *query.Reading) record.Value {
	if b.instantOf(m) == "" {
		return nil
	}
	return r.Filter.AsOf
}

// cachedFor returns nil unless a table has been cached at the instant of a reading.
func (b *binder) cachedFor(m *mention, r *query.Reading) *cachedTable {
	for _, cached := range b.session.cached {
		if cached.relation == m.relation && cached.instant.Equal(b.cacheInstant(m, r)) {
			return cached
		}
	}
	return nil
}

// fromCache returns a SELECT of a reading's copy, or "" if it is not to be cached.
func (b *binder) fromCache(ctx context.Context, m *mention, r *query.Reading) (string, error) {
	cached := b.cachedFor(m, r)
	if cached == nil {
		return "", nil
	}
	s := b.session
	commit := b.commits[m.target]
	if cached.table == "" || !cached.isCurrent(commit) || !cached.isAtInstantOf(r) {
		s.dropCopy(ctx, cached)
		scan, err := b.scanner.scan(ctx, m.target, r)
		if err != nil {
			return "", err
		}
		s.copies++
		name := fmt.Sprint(ownPrefix, "cached_", s.copies)
		if err := s.db.Exec(ctx, "CREATE TABLE "+name+" AS "+scan); err != nil {
			return "", s.service.explain(err, lex.Text{})
		}
		cached.table = name
		cached.copied = r
		cached.isSettled = r.Stamped() && r.Filter.AsOf != nil && record.Stamp(r.Filter.AsOf.Int()) <= r.Through && !commit.HasErasures()
	}
	return "FROM " + cached.table, nil
}

// isCurrent reports whether the copy has the rows that a commit has at the copy's instant.
//
// Later batches do not change a complete past. An import and retain do, and leave gaps. So does forget, which is
// recorded before the table is cleaned; from then on, only the very same rows count.
func (c *cachedTable) isCurrent(commit *query.Commit) bool {
	then, now := c.copied.View, commit.Views[c.name]
	return then.Revision == now.Revision ||
		c.isSettled && !commit.HasErasures() && then.Flow == now.Flow && slices.Equal(then.Gaps, now.Gaps)
}

// isAtInstantOf reports whether a reading has the copy's columns, and its instant or one with no change in between.
func (c *cachedTable) isAtInstantOf(r *query.Reading) bool {
	then := c.copied
	sameColumn := func(a, b record.Column) bool { return a.Name == b.Name && a.Type.Equal(b.Type) }
	isAfterLastChange := func(instant record.Value) bool {
		return instant != nil && r.Stamped() && record.Stamp(instant.Int()) >= r.Checkpoint.Stamp
	}
	return slices.EqualFunc(then.Columns, r.Columns, sameColumn) && (then.Filter.AsOf.Equal(r.Filter.AsOf) ||
		then.Revision == r.Revision && isAfterLastChange(then.Filter.AsOf) && isAfterLastChange(r.Filter.AsOf))
}

// sweepCache drops the copies that their tables have outdated.
func (s *Session) sweepCache(ctx context.Context) {
	opened := connections{}
	defer opened.close()
	for _, cached := range s.cached {
		if cached.table == "" {
			continue
		}
		commit, err := opened.pin(ctx, cached.target, []record.Name{cached.name})
		if err != nil || !cached.isCurrent(commit) {
			s.dropCopy(ctx, cached)
		}
	}
}
