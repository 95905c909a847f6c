package sql

import (
	"slices"
	"time"

	"github.com/varve-cdc/varve/query/sql/internal/lex"
	"github.com/varve-cdc/varve/record"
)

// transaction scopes settings and cursors. Nothing is written, so an error leaves it as it was.
type transaction struct {
	began time.Time

	// before are the settings that ROLLBACK brings back, and lasting those that COMMIT keeps.
	before, lasting settings

	isolation string

	// instant is the latest instant as its first query found it, where the isolation is above read committed.
	instant record.Stamp
}

const readCommitted = "read committed"

// InTransaction reports whether a BEGIN is open.
func (s *Session) InTransaction() bool { return s.transaction != nil }

func (s *Session) begin(c *command) (*Result, error) {
	c.skipAny("work", "transaction")
	if c.peek().Kind != 0 && !c.peek().Is("isolation", "read", "not", "deferrable") {
		return nil, c.unexpected("BEGIN starts a transaction here; a script is run by `varve sql -f`")
	}
	if s.transaction == nil {
		s.transaction = &transaction{
			began: time.Now(), before: s.settings, lasting: s.settings,
			isolation: isolationOf(c.rest(), s.settings.values[defaultIsolationSetting]),
		}
	}
	return &Result{Tag: "BEGIN"}, nil
}

// isolationOf finds the level among a transaction's modes.
func isolationOf(modes lex.Tokens, fallback string) string {
	has := func(word string) bool {
		return slices.ContainsFunc(modes, func(t lex.Token) bool { return t.Is(word) })
	}
	switch {
	case has("serializable"):
		return "serializable"
	case has("repeatable"):
		return "repeatable read"
	case has("isolation"):
		return readCommitted
	default:
		return fallback
	}
}

func (s *Session) commit() *Result {
	if s.transaction != nil {
		s.endTransaction(s.transaction.lasting)
	}
	return &Result{Tag: "COMMIT"}
}

func (s *Session) rollback() *Result {
	if s.transaction != nil {
		s.endTransaction(s.transaction.before)
	}
	return &Result{Tag: "ROLLBACK"}
}

func (s *Session) endTransaction(after settings) {
	s.settings = after
	s.transaction = nil
	s.closeCursors(func(open *cursor) bool { return !open.isHeld })
}

// now is what "2h ago" goes back from. As in PostgreSQL, it stands still in a transaction.
func (s *Session) now() time.Time {
	if s.transaction != nil {
		return s.transaction.began
	}
	return time.Now()
}
