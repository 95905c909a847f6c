// Package pgwire serves package sql's sessions over PostgreSQL's protocol. The messages are encoded by pgx's pgproto3.
//
// It is exported only for the rest of Varve, and any release may change it.
package pgwire

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"runtime/debug"
	"sync"
	"time"

	"github.com/xdg-go/scram"

	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/internal/wait"
	"github.com/varve-cdc/varve/query/sql"
)

// spareSockets are for the clients that are signing in, or that come to cancel a query.
const spareSockets = 128

// Options say what is served, and to whom.
type Options struct {
	Service *sql.Service
	Limits  spec.SQL

	// Token is every user's password.
	Token string

	// TLS, unless nil, is required of all clients.
	TLS *tls.Config

	Logger *slog.Logger
}

// Server answers until it is closed.
type Server struct {
	Options
	listener net.Listener
	scram    *scram.Server

	stop    context.CancelFunc
	serving sync.WaitGroup

	mu        sync.Mutex
	conns     map[uint32]*conn // by process id
	processID uint32
}

// Start takes over a listener.
func Start(listener net.Listener, options Options) (s *Server, err error) {
	s = &Server{Options: options, listener: listener, conns: map[uint32]*conn{}}
	if s.scram, err = scramServer(options.Token); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.serving.Go(func() { s.accept(ctx) })
	return s, nil
}

func scramServer(password string) (*scram.Server, error) {
	const iterations = 4096 // PostgreSQL's default
	client, err := scram.SHA256.NewClient("", password, "")
	if err != nil { // A client then uses the password as it is too.
		if client, err = scram.SHA256.NewClientUnprepped("", password, ""); err != nil {
			return nil, errors.New("the token cannot be a password")
		}
	}
	credentials, err := client.GetStoredCredentialsWithError(scram.KeyFactors{Salt: rand.Text(), Iters: iterations})
	if err != nil {
		return nil, err
	}
	return scram.SHA256.NewServer(func(string) (scram.StoredCredentials, error) { return credentials, nil })
}

// Close ends all connections, and waits for them.
func (s *Server) Close() {
	s.stop()
	_ = s.listener.Close() // Nothing is written.
	s.serving.Wait()
}

func (s *Server) accept(ctx context.Context) {
	sockets := make(chan struct{}, s.Limits.MaxConnections+spareSockets)
	for {
		select {
		case sockets <- struct{}{}:
		case <-ctx.Done():
			return
		}
		socket, err := s.listener.Accept()
		if err != nil {
			<-sockets
			if !wait.For(ctx, 100*time.Millisecond) { // The process may be out of descriptors.
				return
			}
			continue
		}
		s.serving.Go(func() {
			defer func() { <-sockets }()
			s.serve(ctx, socket)
		})
	}
}

func (s *Server) serve(ctx context.Context, socket net.Conn) {
	defer socket.Close()
	defer func() {
		if problem := recover(); problem != nil {
			s.Logger.Error("a connection of SQL has failed", "cause", fmt.Sprint(problem), "stack", string(debug.Stack()))
		}
	}()
	c := newConn(ctx, s, socket)
	defer c.end()
	if err := c.run(); err != nil {
		s.Logger.Debug("a connection of SQL has ended", "client", socket.RemoteAddr().String(), "sqlstate", sql.AsError(err).Code)
	}
}

// nextProcessID returns what a client knows its connection by. It is positive as a signed integer.
func (s *Server) nextProcessID() uint32 {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.processID = s.processID%math.MaxInt32 + 1
	return s.processID
}

// register lets a connection's queries be canceled until forget is called.
func (s *Server) register(c *conn) (forget func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conns[c.processID] = c
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.conns, c.processID)
	}
}

// cancel leaves a connection that is idle alone, and with it its cursors.
func (s *Server) cancel(processID uint32, secret []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.conns[processID]; c != nil && subtle.ConstantTimeCompare(c.secret, secret) == 1 && c.isBusy.Load() {
		c.session.Cancel()
	}
}
