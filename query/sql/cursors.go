package sql

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"

	"github.com/varve-cdc/varve/query/sql/internal/lex"
	"github.com/varve-cdc/varve/record"
)

// MostCursors bounds a session's cursors, and again its suspended portals. Each holds files and memory.
const MostCursors = 64

// cursor is a query that is read in parts, and only forward. All its parts are of the commit at which it began.
type cursor struct {
	name string
	run  *run

	// isHeld says that it outlasts its transaction.
	isHeld bool
}

// readCursorOptions reads up to the query of a DECLARE.
func readCursorOptions(c *command) (*cursor, error) {
	declared := &cursor{name: c.name()}
	for c.skipAny("asensitive", "insensitive") || c.skip("no", "scroll") {
		continue
	}
	if c.peek().Is("scroll", "binary") {
		return nil, Errorf(FeatureNotSupported, "a cursor cannot be %s", c.peek().Text).WithFix("leave that out").At(c.text, c.peek().Start)
	}
	isCursor := c.skip("cursor")
	declared.isHeld = c.skip("with", "hold")
	c.skip("without", "hold")
	if declared.name == "" || !isCursor || !c.skip("for") {
		return nil, c.unexpected("write DECLARE name CURSOR FOR SELECT …; variables are for the scripts of `varve sql`")
	}
	return declared, nil
}

func (s *Session) declare(ctx context.Context, c *command) (*Result, error) {
	declared, err := readCursorOptions(c)
	switch {
	case err != nil:
		return nil, err
	case s.cursors[declared.name] != nil:
		return nil, Errorf(DuplicateCursor, "the cursor %q is open already", declared.name).WithFix("CLOSE it first")
	case len(s.cursors) == MostCursors:
		return nil, Errorf(ProgramLimitExceeded, "%d cursors are open", MostCursors).WithFix("CLOSE some")
	}
	if declared.run, err = s.startQuery(ctx, c.remainder(), c.variables); err != nil {
		return nil, err
	}
	s.cursors[declared.name] = declared
	return &Result{Tag: "DECLARE CURSOR", Operation: declared.run.id}, nil
}

func (s *Session) cursorNamed(name string) (*cursor, error) {
	if found := s.cursors[name]; found != nil {
		return found, nil
	}
	return nil, Errorf(InvalidCursorName, "there is no cursor %q", name)
}

// Fetch returns the rest of a cursor's rows. The protocol can read a cursor as it does a portal.
func (s *Session) Fetch(ctx context.Context, name string) (*Result, error) {
	return s.Execute(ctx, Statement{Text: lex.Text{SQL: "FETCH ALL FROM " + lex.QuoteName(name)}})
}

func (s *Session) fetch(c *command) (*Result, error) {
	if c.peek().Is("prior", "first", "last", "absolute", "relative", "backward", "-") {
		return nil, Errorf(NotInRequiredState, "a cursor only goes forward").WithFix("declare it again").At(c.text, c.peek().Start)
	}
	c.skipAny("next", "forward")
	left := int64(1)
	if c.skip("all") {
		left = math.MaxInt64
	} else if count, err := strconv.ParseInt(c.peek().Text, 10, 64); err == nil {
		left = count
		c.at++
	}
	c.skipAny("from", "in")
	found, err := s.cursorNamed(c.name())
	if err != nil {
		return nil, err
	}
	return &Result{Columns: found.run.columns, Tag: "FETCH", Operation: found.run.id, next: func() (record.Row, error) {
		if left == 0 {
			return nil, io.EOF
		}
		left--
		return found.run.next()
	}}, nil
}

func (s *Session) move(c *command) (*Result, error) {
	fetched, err := s.fetch(c)
	if err != nil {
		return nil, err
	}
	for moved := 0; ; moved++ {
		if _, err := fetched.next(); errors.Is(err, io.EOF) {
			return &Result{Tag: fmt.Sprint("MOVE ", moved)}, nil
		} else if err != nil {
			return nil, err
		}
	}
}

func (s *Session) closeCursor(c *command) (*Result, error) {
	if c.skip("all") {
		s.closeCursors(func(*cursor) bool { return true })
		return &Result{Tag: "CLOSE CURSOR ALL"}, nil
	}
	found, err := s.cursorNamed(c.name())
	if err != nil {
		return nil, err
	}
	s.closeCursors(func(open *cursor) bool { return open == found })
	return &Result{Tag: "CLOSE CURSOR"}, nil
}

func (s *Session) closeCursors(which func(*cursor) bool) {
	for name, open := range s.cursors {
		if which(open) {
			open.run.close()
			delete(s.cursors, name)
		}
	}
}
