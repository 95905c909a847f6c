package postgres

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/pgurl"
	"github.com/varve-cdc/varve/record"
)

const (
	connectTimeout = 15 * time.Second

	// A server's machine counts as gone once it has answered nothing for maxSilence.
	keepAliveIdle     = 20 * time.Second
	keepAliveInterval = 5 * time.Second
	keepAliveCount    = 4
	maxSilence        = keepAliveIdle + keepAliveCount*keepAliveInterval
)

// sessionSettings are set on every connection. The first group makes a value's text
// the same in a copy and in the log, whatever the defaults of the server, the
// database or the role; of lc_monetary it keeps the default. The second keeps their limits from cutting a long copy
// short, and makes row security an error where it would hide rows. The third lets
// the server notice a daemon that vanished, and free its slot.
//
// A database in SQL_ASCII sends its bytes unchecked. Otherwise the server would refuse a byte that is not UTF-8
// without saying where it is, and a slot could not get past it.
const sessionSettings = `SELECT pg_catalog.set_config(name, value, false) FROM (VALUES
	('client_encoding', CASE pg_catalog.getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END),
	('DateStyle', 'ISO, YMD'), ('IntervalStyle', 'postgres'), ('TimeZone', 'UTC'),
	('bytea_output', 'hex'), ('extra_float_digits', '3'), ('lc_monetary', pg_catalog.current_setting('lc_monetary')),
	('search_path', 'pg_catalog'), ('standard_conforming_strings', 'on'), ('quote_all_identifiers', 'off'),

	('statement_timeout', '0'), ('lock_timeout', '0'), ('transaction_timeout', '0'), ('idle_session_timeout', '0'),
	('idle_in_transaction_session_timeout', '0'), ('row_security', 'off'), ('jit', 'off'),

	('tcp_keepalives_idle', '20'), ('tcp_keepalives_interval', '5'), ('tcp_keepalives_count', '4')
) AS wanted (name, value) WHERE pg_catalog.current_setting(name, true) IS NOT NULL`

func parseURL(url string) (*pgurl.Server, error) {
	config, err := pgurl.Parse("the PostgreSQL URL", url)
	if err != nil {
		return nil, err
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = connectTimeout
	}
	if config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = "varve"
	}
	delete(config.RuntimeParams, "replication")
	dialer := net.Dialer{KeepAliveConfig: net.KeepAliveConfig{
		Enable: true, Idle: keepAliveIdle, Interval: keepAliveInterval, Count: keepAliveCount,
	}}
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dialer.DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return newBulkConn(conn), nil
	}
	return config, nil
}

// connect opens an ordinary connection.
func (s *source) connect(ctx context.Context) (*pgx.Conn, error) {
	config, err := s.config.Login(ctx)
	if err != nil {
		return nil, err
	}
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return nil, s.explainConnect(err)
	}
	// Not for replication, where a busy server may leave status reports unread. The polls notice for it.
	limitRetransmission(bulkUnder(conn.PgConn().Conn()).Conn, maxSilence)
	if _, err := conn.PgConn().Exec(ctx, sessionSettings).ReadAll(); err != nil {
		disconnect(conn)
		return nil, err
	}
	return conn, nil
}

// connectReplication opens a connection that can create and read slots.
func (s *source) connectReplication(ctx context.Context) (*pgconn.PgConn, error) {
	config, err := s.config.Login(ctx)
	if err != nil {
		return nil, err
	}
	config.RuntimeParams["replication"] = "database"
	conn, err := pgconn.ConnectConfig(ctx, &config.Config)
	if err != nil {
		return nil, s.explainConnect(err)
	}
	if _, err := conn.Exec(ctx, sessionSettings).ReadAll(); err != nil {
		disconnect(conn)
		return nil, err
	}
	return conn, nil
}

// disconnect closes a connection that has nothing left to deliver.
func disconnect(conn interface{ Close(context.Context) error }) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = conn.Close(ctx) // the socket is closed either way
}

// classStatement begins the SQLSTATE of a statement that names what is not there, or what the role may not use.
const classStatement = "42"

// The SQLSTATE codes that are told apart.
const (
	codeBadByte          = "22021"
	codeUntranslatable   = "22P05"
	codeBadAuthorization = "28000"
	codeDeadlock         = "40P01"
	codeBadPassword      = "28P01"
	codeNoDatabase       = "3D000"
	codeNoPrivilege      = "42501"
	codeNoObject         = "42704"
	codeNoTable          = "42P01"
	codeTooManyClients   = "53300"
	codeLimitExceeded    = "53400"
	codeLockNotAvailable = "55P03"
	codeInUse            = "55006"
	codeClosed           = "55000" // of a database, in answer to a connection; or of logical decoding
)

func sqlState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

// explainConnect reduces pgx's list of attempts to one cause and its fix.
func (s *source) explainConnect(err error) error {
	cause := err
	fix := "check the host and port in the URL, and that the server is running"
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		cause = pgErr
	} else if certErr, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		cause = certErr
		fix = "point sslrootcert at the authority that signed the server's certificate, " +
			"and use the host name that it is for"
	} else if netErr, ok := errors.AsType[*net.OpError](err); ok {
		cause = netErr
	} else if inner := errors.Unwrap(err); inner != nil {
		cause = inner
		fix = "check the host, port and sslmode in the URL"
	}
	switch sqlState(err) {
	case codeBadPassword:
		fix = "correct the user or the password in the URL, or set PGPASSWORD"
	case codeBadAuthorization:
		fix = "check the user and sslmode in the URL, and that pg_hba.conf lets this user connect from here"
	case codeNoDatabase:
		fix = "correct the database at the end of the URL"
	case codeNoPrivilege:
		fix = fmt.Sprintf("GRANT CONNECT ON DATABASE %s TO %[2]s; ALTER ROLE %[2]s REPLICATION;",
			quote(s.config.Database), quote(s.config.User))
	case codeTooManyClients:
		fix = "close other connections, or raise max_connections or max_wal_senders"
	case codeClosed:
		cause = fault.Transient(cause)
		fix = "ALTER DATABASE " + quote(s.config.Database) + " ALLOW_CONNECTIONS true;"
	}
	return fault.Errorf("cannot connect to PostgreSQL at %s as %q: %w", s.config.Endpoint(), s.config.User, cause).
		Fix("%s", cmp.Or(s.config.TokenFix(err), fix))
}

// explain marks an error as transient if another try may get past it.
func explain(err error) error {
	if code := sqlState(err); code != "" {
		// Connection trouble, a rolled-back transaction, a lack of resources, an operator's intervention.
		passing := slices.Contains([]string{"08", "40", "53", "57"}, code[:2]) || code == codeInUse ||
			code == codeLockNotAvailable
		if passing {
			return fault.Transient(err)
		}
		return err
	}
	if errors.As(err, new(net.Error)) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, pgconn.ErrConnClosed) {
		return fault.Transient(err)
	}
	return err
}

func quote(identifier string) string { return pgx.Identifier{identifier}.Sanitize() }

// quoteAll returns a list of identifiers.
func quoteAll(identifiers []string) string {
	quoted := make([]string, len(identifiers))
	for i, identifier := range identifiers {
		quoted[i] = quote(identifier)
	}
	return strings.Join(quoted, ", ")
}

func quoteTable(name record.Name) string {
	return pgx.Identifier{name.Namespace, name.Table}.Sanitize()
}

// literal quotes a string for a statement that takes no parameters.
func literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }
