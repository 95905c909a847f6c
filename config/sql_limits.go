package config

import (
	"math"
	"time"
)

// The defaults under sql.
const (
	defaultSQLMemory      = 1 << 30
	leastSQLMemory        = 32 << 20
	defaultSQLSpill       = 20 << 30
	defaultSQLCache       = 10 << 30
	defaultSQLTimeout     = 10 * time.Minute
	defaultSQLRows        = 100_000_000
	defaultSQLConnections = 32
)

func (l *loader) readForSQL(top topLevel) {
	l.readSQL(top)
	l.readTargets(top)
}

func (l *loader) readForServing(top topLevel) {
	l.readName(top)
	l.readForSQL(top)
	listen(top.listen, &l.pipeline)
}

// readSQL reads the limits of queries, and the state folder, in which they keep their files.
func (l *loader) readSQL(top topLevel) {
	l.pipeline.State = top.state.Path(".varve")
	s := top.sql.Section()
	defer s.Finish()
	limits := &l.pipeline.SQL
	limits.Memory = s.Get("memory").Size(defaultSQLMemory, leastSQLMemory)
	limits.Spill = s.Get("spill").Size(defaultSQLSpill, 0)
	limits.Cache = s.Get("cache").Size(defaultSQLCache, 0)
	limits.Timeout = defaultSQLTimeout
	if timeout := s.Get("timeout"); timeout.Given() {
		limits.Timeout = timeout.Duration(time.Millisecond)
	}
	limits.MaxRows = int64(s.Get("max_rows").Integer(defaultSQLRows, 1, math.MaxInt))
	limits.MaxConnections = s.Get("max_connections").Integer(defaultSQLConnections, 1, 10_000)
	limits.RefuseIncomplete = s.Get("incomplete").OptionalChoice("notice", "error") == "error"
}
