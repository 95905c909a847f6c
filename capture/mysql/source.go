// Package mysql follows the binary log of MySQL 8.0 and later and of MariaDB
// 10.6 and later. A table's namespace is its database. It writes nothing to the server.
package mysql

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/mysql/internal/wire"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/mysqlurl"
	"github.com/varve-cdc/varve/record"
)

const (
	defaultCopyConnections = 4
	maxCopyConnections     = 64
	maxNameBytes           = 64 // the server's limit for the name of a lock

	// The server frees a claim after claimSeconds of silence, as when its holder's machine dies.
	claimSeconds = 60
	claimRenewal = 10 * time.Second
	claimWait    = 3 // seconds, for a holder that has just exited
)

// Options say which server to follow, and how.
type Options struct {
	// URL is mysql://user:password@host:port/database, or the same with mariadb://.
	// Its parameters are tls, tls-ca, tls-cert and tls-key. A password that is
	// left out comes from MYSQL_PWD.
	URL string

	// Name tells this flow from the server's other flows, such as varve_shop. It
	// names the lock that keeps a second daemon out. The default is "varve".
	Name string

	// CopyConnections is how many connections copy a table at once. More finish
	// sooner and load the server more. The default is 4.
	CopyConnections int

	// CopyRate bounds the bytes of rows that a copy in parts reads in a second. Zero is no bound.
	CopyRate int64

	// KeepDetached leaves the rows of a partition current when it is dropped or made a table, where it would close them.
	KeepDetached bool

	// CompareBytes gives no column a collation, so that steps compare all values by their bytes.
	CompareBytes bool

	// ResyncWhenLost answers a purged log, or a change that cannot be read from it,
	// with a new copy and a recorded gap, where it would stop the flow.
	ResyncWhenLost bool

	// TempDir holds a transaction that is too large for memory while it is read.
	// The default is the system's, which may itself be in memory.
	TempDir string

	// StateDir is a folder of the source's own, for the index from which it derives the rows that
	// foreign keys change. Without one, or once it is lost, each run makes that index anew, and a
	// cascade that it comes too late for costs a copy and a gap.
	StateDir string

	// Logger receives warnings. The default discards them.
	Logger *slog.Logger
}

type source struct {
	Options
	address   *wire.Address
	lastClaim atomic.Uint32 // the connection that held the last claim

	lastReservation atomic.Uint32 // likewise
}

// New returns a source. It does not connect.
func New(o Options) (capture.Source, error) {
	address, err := mysqlurl.Parse("the source's url", o.URL)
	if err != nil {
		return nil, err
	}
	if len(o.Name) > maxNameBytes {
		return nil, fault.Usage("the name %q is longer than the %d bytes that MySQL allows for a lock",
			o.Name, maxNameBytes).
			Fix("shorten it")
	}
	if o.CopyConnections < 0 || o.CopyConnections > maxCopyConnections {
		return nil, fault.Usage("a copy cannot use %d connections", o.CopyConnections).
			Fix("give a number from 1 to %d", maxCopyConnections)
	}
	o.URL = ""
	o.Name = cmp.Or(o.Name, "varve")
	o.CopyConnections = cmp.Or(o.CopyConnections, defaultCopyConnections)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	return &source{Options: o, address: &wire.Address{Address: address}}, nil
}

func (s *source) Check(ctx context.Context, tables capture.Selection) (capture.Report, error) {
	srv, err := connect(ctx, s.address)
	if err != nil {
		return capture.Report{}, err
	}
	defer srv.control.Quit()
	return s.check(ctx, srv, txlog.WithDefaults(tables))
}

func (s *source) Open(ctx context.Context, tables capture.Selection) (capture.Session, error) {
	ses, report, err := s.open(ctx, tables)
	if err != nil {
		return nil, err
	}
	if err := s.claim(ctx, ses.server.control); err != nil {
		return nil, errors.Join(err, ses.Close())
	}
	for _, f := range report.Findings {
		s.Logger.Warn(f.Message, "fix", f.Fix)
	}
	// With one id for the flow, the server ends the sender of a daemon that vanished.
	ses.serverID = 1<<31 | crc32.ChecksumIEEE([]byte(s.Name))&(1<<30-1)
	ses.tempDir = s.TempDir // which an observer's machine may not have
	return ses, nil
}

func (s *source) Observe(ctx context.Context, tables capture.Selection) (capture.Session, error) {
	ses, _, err := s.open(ctx, tables)
	if err != nil {
		return nil, err
	}
	ses.observing = true
	ses.serverID = passingServerID()
	return ses, nil
}

// Release has nothing to remove from the server: a claim ends with its connection.
func (s *source) Release(context.Context) ([]string, error) { return nil, nil }

// passingServerID returns an id from a range that no flow's own stream uses.
func passingServerID() uint32 { return 3<<30 | rand.Uint32N(1<<30-1) }

func (s *source) open(ctx context.Context, tables capture.Selection) (*session, capture.Report, error) {
	srv, err := connect(ctx, s.address)
	if err != nil {
		return nil, capture.Report{}, err
	}
	tables = txlog.WithDefaults(tables)
	report, err := s.check(ctx, srv, tables)
	if err == nil {
		err = report.Err()
	}
	if err != nil {
		srv.control.Quit()
		return nil, report, err
	}
	ses := &session{source: s, server: srv, selection: tables, schemas: report.Tables, leftOut: report.LeftOut}
	ses.collations = txlog.CollationsOf(report.Tables)
	ses.start(ctx)
	return ses, report, nil
}

func (s *source) claim(ctx context.Context, conn *wire.Conn) error {
	row, err := conn.Row(ctx, fmt.Sprintf("SELECT GET_LOCK(%s, %d), IS_USED_LOCK(%[1]s)",
		wire.Literal(s.Name), claimWait))
	if err == nil && row[0] == "1" {
		if row, err = conn.Row(ctx, fmt.Sprintf("SELECT coalesce(IS_USED_LOCK(%s), %d) = %[2]d, IS_USED_LOCK(%[1]s)",
			s.reservation(), s.lastReservation.Load())); err == nil {
			s.lastClaim.Store(conn.ID())
		}
	}
	switch {
	case err != nil:
		return fmt.Errorf("claim the source: %w", err)
	case row[0] == "1":
		return limitSilence(ctx, conn)
	case row[1] == "" || row[1] == fmt.Sprint(s.lastClaim.Load()):
		return fault.Transient(fmt.Errorf("an earlier connection of this daemon still holds the lock %q", s.Name))
	default:
		return fault.Claimed(fault.Errorf("another daemon follows %s as %q, on connection %s", s.address, s.Name, row[1]).
			Fix("stop it, or give this source another `lock`; if its machine died, "+
				"the server frees the name within %d seconds", claimSeconds))
	}
}

type session struct {
	source     *source
	server     *server
	selection  capture.Selection
	schemas    []*record.Schema
	leftOut    []capture.Omission
	collations txlog.Collations
	serverID   uint32
	observing  bool
	tempDir    string
	acked      atomic.Pointer[record.Checkpoint]

	alive  context.Context // ends with the control connection, and so with the claim
	end    context.CancelCauseFunc
	keeper sync.WaitGroup
}

func (s *session) Tables() []*record.Schema { return s.schemas }

// Ack does not reach the server, which keeps its log by age, whoever has read it.
func (s *session) Ack(checkpoint record.Checkpoint) { s.acked.Store(&checkpoint) }

func (s *session) Close() error {
	s.end(errors.New("the session is closed"))
	s.keeper.Wait()
	s.server.control.Quit()
	return nil
}

func (s *session) start(ctx context.Context) {
	s.alive, s.end = context.WithCancelCause(context.WithoutCancel(ctx))
	s.keeper.Go(s.keepAlive)
}

func (s *session) keepAlive() {
	ticker := time.NewTicker(claimRenewal)
	defer ticker.Stop()
	for s.alive.Err() == nil {
		select {
		case <-s.alive.Done():
		case <-ticker.C:
			if err := s.server.control.Exec(s.alive, "DO 0"); err != nil {
				s.end(fault.Transient(err))
			}
		}
	}
}
