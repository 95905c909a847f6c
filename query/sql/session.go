package sql

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/varve-cdc/varve/internal/monitor"
	"github.com/varve-cdc/varve/query/sql/driver"
	"github.com/varve-cdc/varve/query/sql/internal/lex"
	"github.com/varve-cdc/varve/record"
)

// SessionOptions describe a client. All may be empty.
type SessionOptions struct {
	// Target is the one whose tables are read. Without it, a name is looked for in each target in turn.
	Target string

	// Settings are those that the session begins with, and that RESET goes back to.
	Settings map[string]string

	User      string
	Address   string
	ProcessID uint32

	// Notice is told why a result may be wrong, before its first row.
	Notice func(message string)

	// Disconnect is called when the connection's operation is canceled.
	Disconnect func()
}

// Session is one client's settings, cursors and cached tables. It is for one goroutine at a time, but for Cancel.
type Session struct {
	service *Service
	options SessionOptions
	id      string

	// active is the query that was last started or read.
	active atomic.Pointer[run]

	// mu keeps the service's sweep from the rest.
	mu sync.Mutex

	target            *target
	settings, initial settings
	transaction       *transaction
	lastQuery         string
	running           map[*run]bool
	cursors           map[string]*cursor

	// db is nil before the first query. It has the macros, the copies of cached tables, and the zone.
	db     driver.Database
	macros map[string]string
	cached []*cachedTable
	copies int
	zone   string

	// isDamaged says that DuckDB has had an internal error, after which it may refuse all queries.
	isDamaged bool
}

// Connect begins a session, which must be closed.
func (s *Service) Connect(ctx context.Context, options SessionOptions) (*Session, error) {
	options.User = cmp.Or(options.User, "varve")
	if options.Notice == nil {
		options.Notice = func(string) {}
	}
	session := &Session{
		service: s, options: options, settings: defaultSettings(s.limits), running: map[*run]bool{}, cursors: map[string]*cursor{},
	}
	if options.Target != "" {
		if session.target = s.targetNamed(options.Target); session.target == nil {
			return nil, s.noSuchTarget(options.Target)
		}
	}
	for name, value := range options.Settings {
		if err := session.set(ctx, name, value); err != nil {
			return nil, err
		}
	}
	session.initial = session.settings

	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.sessions) >= s.limits.MaxConnections {
		return nil, Errorf(TooManyConnections, "there are %d connections already", len(s.sessions)).
			WithFix("close some, or raise max_connections under sql")
	}
	s.sessions[session] = true
	session.id = s.operations.begin(monitor.Operation{Kind: monitor.KindConnection, Client: session.client()}, func() {
		session.Cancel()
		if options.Disconnect != nil {
			options.Disconnect()
		}
	})
	return session, nil
}

// ID returns that of the connection's operation.
func (s *Session) ID() string { return s.id }

// client describes who has connected.
func (s *Session) client() string {
	return strings.Join(strings.Fields(s.options.User+" "+s.options.Address+" "+s.settings.values["application_name"]), " ")
}

// Cancel fails the query that is being started or read. Any goroutine may call it.
func (s *Session) Cancel() {
	if r := s.active.Load(); r != nil {
		r.cancel(errCanceled)
	}
}

// Close also closes the session's results.
func (s *Session) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for r := range s.running {
		r.close()
	}
	s.closeDatabase()
	s.service.operations.end(s.id, 0, nil)
	s.service.mu.Lock()
	defer s.service.mu.Unlock()
	delete(s.service.sessions, s)
}

// openDatabase makes DuckDB ready for a query.
func (s *Session) openDatabase(ctx context.Context) (err error) {
	if s.isDamaged && len(s.running) <= 1 {
		s.closeDatabase()
	}
	if s.db == nil {
		service := s.service
		options := driver.Options{
			Memory: service.limits.Memory, Spill: service.limits.Spill, SpillFolder: service.workspace.SpillFolder(s.id),
			Readable: service.workspace.Readable(),
		}
		for _, t := range service.targets {
			if t.folder != "" {
				options.Readable = append(options.Readable, t.folder)
			}
		}
		if s.db, err = service.open(options); err != nil {
			return err
		}
		s.macros = map[string]string{}
		s.zone = time.UTC.String()
	}
	if zone := s.settings.location.String(); zone != s.zone {
		if err := s.db.Exec(ctx, "SET GLOBAL TimeZone = "+lex.Quote(zone)); err != nil {
			return err
		}
		s.zone = zone
	}
	return nil
}

func (s *Session) closeDatabase() {
	if s.db == nil {
		return
	}
	s.db.Close()
	s.db = nil
	s.isDamaged = false
	for _, cached := range s.cached {
		cached.table = ""
	}
	_ = os.RemoveAll(s.service.workspace.SpillFolder(s.id)) // It goes with the workspace at the latest.
}

// sweep ends the queries that nobody reads and that are past their time, and drops outdated copies.
func (s *Session) sweep(ctx context.Context) {
	if !s.mu.TryLock() {
		return
	}
	defer s.mu.Unlock()
	for r := range s.running {
		if r.ctx.Err() != nil {
			_ = r.end(r.ctx.Err()) // Its reader gets the error.
		}
	}
	s.sweepCache(ctx)
}

func (s *Session) visibleTargets() []*target {
	if s.target != nil {
		return []*target{s.target}
	}
	return s.service.targets
}

// database returns the name that the session's target has on the SQL port.
func (s *Session) database() string {
	if targets := s.visibleTargets(); len(targets) > 0 {
		return targets[0].name
	}
	return ""
}

// Variables returns the constant that a script has for a name.
type Variables func(name []string) (literal string, found bool)

// Statement is one statement, with no semicolon.
type Statement struct {
	Text lex.Text

	// Arguments are constant expressions for $1, $2 and so on.
	Arguments []string

	Variables Variables
}

// Split returns the statements of a text.
func Split(text string) (statements []Statement) {
	for _, tokens := range lex.Scan(text).Split(";") {
		if len(tokens) > 0 {
			statements = append(statements, Statement{Text: lex.Text{SQL: text}.Part(tokens[0].Start, tokens[len(tokens)-1].End)})
		}
	}
	return statements
}

// Execute runs a statement. Its result must be closed, and ends with the context. Its error is an *Error.
func (s *Session) Execute(ctx context.Context, statement Statement) (*Result, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := newCommand(withArguments(statement.Text, statement.Arguments))
	c.variables = statement.Variables
	for _, token := range c.tokens {
		if token.Kind == lex.Parameter {
			return nil, Errorf(UndefinedParameter, "there is no parameter %s", token.Text).At(c.text, token.Start)
		}
	}
	result, err := s.execute(ctx, c)
	if err != nil {
		return nil, AsError(err)
	}
	result.session = s
	return result, nil
}

// Result is what a statement has done, or the rows that it gives.
type Result struct {
	// Columns are nil for a statement that gives no rows.
	Columns []driver.Column

	// Tag is PostgreSQL's name for the statement. For one with rows, their number is still to be added.
	Tag string

	// Operation is the id of the query, if it is one.
	Operation string

	// Deallocates is the prepared statement that the client gives up, or AllStatements.
	Deallocates string

	session *Session
	next    func() (record.Row, error)
	close   func()
}

// AllStatements is in Result.Deallocates after DEALLOCATE ALL.
const AllStatements = "\x00all"

// Next returns a row that is valid until the next call, or io.EOF.
func (r *Result) Next() (record.Row, error) {
	if r.next == nil {
		return nil, io.EOF
	}
	r.session.mu.Lock()
	defer r.session.mu.Unlock()
	return r.next()
}

// Close may be called more than once.
func (r *Result) Close() {
	if r.close == nil {
		return
	}
	r.session.mu.Lock()
	defer r.session.mu.Unlock()
	r.close()
}

// Each calls yield with the rest of the rows.
func (r *Result) Each(yield func(record.Row) error) error {
	for {
		row, err := r.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = yield(row)
		}
		if err != nil {
			return err
		}
	}
}

// DistinctColumns returns the columns for a format that needs their names to differ.
func (r *Result) DistinctColumns() []record.Column {
	columns := make([]record.Column, len(r.Columns))
	for i, column := range r.Columns {
		columns[i] = column.Column
	}
	return DistinctNames(columns)
}
