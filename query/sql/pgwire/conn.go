package pgwire

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/varve-cdc/varve/query/sql"
)

const (
	// A client that has not signed in gets little time and memory.
	signInTime  = 30 * time.Second
	signInBytes = 8 << 10

	mostMessageBytes = 16 << 20

	// flushBytes of rows are sent at a time.
	flushBytes = 64 << 10
)

// conn is one client.
type conn struct {
	server  *Server
	socket  net.Conn
	backend *pgproto3.Backend

	// life is the context of its queries.
	life       context.Context
	disconnect context.CancelFunc

	processID uint32
	secret    []byte
	isBusy    atomic.Bool

	session  *sql.Session
	reported map[string]string

	statements map[string]*prepared
	portals    map[string]*portal

	// isSkipping says that an extended query has failed, and that all up to the next Sync is ignored.
	isSkipping bool

	// isBroken says that a write has failed.
	isBroken bool
}

func newConn(ctx context.Context, server *Server, socket net.Conn) *conn {
	c := &conn{
		server: server, processID: server.nextProcessID(), secret: make([]byte, 4),
		statements: map[string]*prepared{}, portals: map[string]*portal{},
	}
	_, _ = rand.Read(c.secret) // It never fails.
	c.life, c.disconnect = context.WithCancel(ctx)
	c.speakOver(socket)
	return c
}

// speakOver drops what was read ahead, which after a request for TLS could be anybody's.
func (c *conn) speakOver(socket net.Conn) {
	c.socket = socket
	c.backend = pgproto3.NewBackend(socket, socket)
	c.backend.SetMaxBodyLen(signInBytes)
}

func (c *conn) end() {
	c.disconnect()
	if c.session != nil {
		c.session.Close()
	}
}

// run answers until the client leaves, and tells it of any other reason to end.
func (c *conn) run() error {
	plain := c.socket
	_ = plain.SetDeadline(time.Now().Add(signInTime)) // If the socket is closed, the read fails.
	stop := context.AfterFunc(c.life, func() { _ = plain.SetDeadline(time.Now()) })
	defer stop()
	err := c.signIn()
	if err == nil {
		defer c.server.register(c)()
		err = c.answerAll()
	}
	if c.life.Err() != nil {
		err = sql.Errorf(sql.AdminShutdown, "the connection was ended by the server")
	}
	if failure, ok := errors.AsType[*sql.Error](err); ok && !c.isBroken {
		_ = plain.SetWriteDeadline(time.Now().Add(time.Second))
		c.sendError("FATAL", failure, "")
		_ = c.backend.Flush() // The client may have gone.
	}
	return err
}

func (c *conn) signIn() error {
	startup, err := c.receiveStartup()
	if err != nil {
		return err
	}
	c.negotiate(startup)
	if err := c.authenticate(); err != nil {
		return err
	}
	if c.session, err = c.server.Service.Connect(c.life, c.sessionOptions(startup.Parameters)); err != nil {
		return sql.AsError(err)
	}
	c.backend.SetMaxBodyLen(mostMessageBytes)
	c.backend.Send(&pgproto3.BackendKeyData{ProcessID: c.processID, SecretKey: c.secret})
	_ = c.socket.SetReadDeadline(time.Time{})
	return c.ready()
}

func (c *conn) answerAll() error {
	for c.life.Err() == nil {
		message, err := c.backend.Receive()
		if errors.As(err, new(*pgproto3.ExceededMaxBodyLenErr)) {
			return sql.Errorf(sql.ProgramLimitExceeded, "a message is larger than 16 MiB")
		}
		if _, leaves := message.(*pgproto3.Terminate); leaves || err != nil {
			return err
		}
		c.isBusy.Store(true)
		err = c.answer(message)
		c.isBusy.Store(false)
		if err != nil {
			return err
		}
	}
	return nil
}

// answer returns an error only if the connection is to end.
func (c *conn) answer(message pgproto3.FrontendMessage) error {
	if _, isSync := message.(*pgproto3.Sync); isSync {
		c.isSkipping = false
		return c.ready()
	}
	if c.isSkipping {
		return nil
	}
	var text string // in which an error has its place
	var err error
	switch message := message.(type) {
	case *pgproto3.Query:
		return c.simpleQuery(message.String)
	case *pgproto3.Flush:
		return c.flush()
	case *pgproto3.Parse:
		err = c.parse(message)
	case *pgproto3.Bind:
		text = c.statements[message.PreparedStatement].textOrNone()
		err = c.bind(message)
	case *pgproto3.Describe:
		if message.ObjectType == 'S' {
			text = c.statements[message.Name].textOrNone()
			err = c.describeStatement(message.Name)
		} else {
			text = c.portals[message.Name].textOrNone()
			err = c.describePortal(message.Name)
		}
	case *pgproto3.Execute:
		text = c.portals[message.Portal].textOrNone()
		err = c.execute(message)
	case *pgproto3.Close:
		c.close(message)
	default:
		return sql.Errorf(sql.ProtocolViolation, "the message %T is not supported", message)
	}
	if err == nil || c.isBroken {
		return err
	}
	c.sendError("ERROR", sql.AsError(err), text)
	c.isSkipping = true
	return c.flush()
}

func (c *conn) simpleQuery(text string) error {
	statements := sql.Split(text)
	if statements == nil {
		c.backend.Send(&pgproto3.EmptyQueryResponse{})
	}
	for _, statement := range statements {
		err := c.runWhole(statement)
		if c.isBroken {
			return err
		}
		if err != nil {
			c.sendError("ERROR", sql.AsError(err), text)
			break
		}
	}
	return c.ready()
}

func (c *conn) runWhole(statement sql.Statement) error {
	p := &portal{source: new(prepared), statement: &statement}
	defer p.close()
	if err := c.start(p); err != nil {
		return err
	}
	if p.result.Columns != nil {
		c.sendColumns(p.result.Columns, nil)
	}
	return c.sendRows(p, 0)
}

// ready ends a round of the client's.
func (c *conn) ready() error {
	status := byte('T')
	if !c.session.InTransaction() {
		status = 'I'
		for name := range c.portals {
			c.closePortal(name)
		}
	}
	reported := c.session.Reported()
	for _, name := range slices.Sorted(maps.Keys(reported)) {
		if before, known := c.reported[name]; !known || before != reported[name] {
			c.backend.Send(&pgproto3.ParameterStatus{Name: name, Value: withoutNULs(reported[name])})
		}
	}
	c.reported = reported
	c.backend.Send(&pgproto3.ReadyForQuery{TxStatus: status})
	return c.flush()
}

// flush gives a client that does not read as long as a query has.
func (c *conn) flush() error {
	_ = c.socket.SetWriteDeadline(time.Now().Add(max(c.server.Limits.Timeout, signInTime)))
	if c.life.Err() != nil {
		return c.life.Err()
	}
	err := c.backend.Flush()
	c.isBroken = c.isBroken || err != nil
	return err
}

func (c *conn) notice(message string) {
	const warning = "01000"
	c.backend.Send(&pgproto3.NoticeResponse{Severity: "NOTICE", SeverityUnlocalized: "NOTICE", Code: warning, Message: withoutNULs(message)})
}

func (c *conn) sendError(severity string, e *sql.Error, text string) {
	response := &pgproto3.ErrorResponse{
		Severity: severity, SeverityUnlocalized: severity, Code: e.Code, Message: withoutNULs(e.Message), Hint: withoutNULs(e.Fix),
		Position: int32(e.PositionIn(text)),
	}
	if e == errChangedColumns {
		response.Routine = "RevalidateCachedQuery" // JDBC then prepares the statement again by itself.
	}
	c.backend.Send(response)
}

// withoutNULs is for a text that a NUL ends in its message, and that may hold a value.
func withoutNULs(text string) string { return strings.ReplaceAll(text, "\x00", `\0`) }
