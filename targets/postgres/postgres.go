// Package postgres keeps a flow's tables in a PostgreSQL database, of version 14 or newer.
package postgres

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/pgurl"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/targets/internal/sqltarget"
)

const (
	oldestVersion  = 14
	mergeVersion   = 15
	connectTimeout = 15 * time.Second
)

// Options configure a target.
type Options struct {
	// URL is a connection string as libpq reads it.
	URL string

	// TempDir is where a large batch waits for its commit. The default is the system's.
	TempDir string

	// Logger takes warnings. Nil discards them.
	Logger *slog.Logger
}

// New returns the target for a database. It does not connect yet.
func New(options Options) (merge.Target, error) {
	config, err := pgurl.Parse("the target's url", options.URL)
	if err != nil {
		return nil, err
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTimeout)
	config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], "varve")
	config.RuntimeParams["client_encoding"] = "UTF8"
	config.DefaultQueryExecMode = pgx.QueryExecModeExec // A kept plan may date from when its table was small.
	return sqltarget.New(&dialect{config: config, db: config.OpenDB()}, options.TempDir, options.Logger), nil
}

type dialect struct {
	config *pgurl.Server
	db     *sql.DB
}

func (d *dialect) Close() error { return d.db.Close() }

// native lends the connection that is under conn.
func native(conn *sql.Conn, use func(*pgconn.PgConn) error) error {
	return conn.Raw(func(driverConn any) error { return use(driverConn.(*stdlib.Conn).Conn().PgConn()) })
}

func status(conn *sql.Conn, name string) (value string) {
	_ = native(conn, func(c *pgconn.PgConn) error { // A closed connection fails its next statement.
		value = c.ParameterStatus(name)
		return nil
	})
	return value
}

func version(conn *sql.Conn) (major int) {
	_, _ = fmt.Sscanf(status(conn, "server_version"), "%d", &major)
	return major
}

func (d *dialect) Connect(ctx context.Context, _ sqltarget.Access) (*sql.Conn, error) {
	conn, err := d.db.Conn(ctx)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), d.explainConnect(err))
	}
	switch major, encoding := version(conn), status(conn, "server_encoding"); {
	case major < oldestVersion:
		err = fault.Errorf("the target is PostgreSQL %d", major).
			Fix("use version %d or newer", oldestVersion)
	case encoding != "UTF8" && encoding != "SQL_ASCII":
		err = fault.Errorf("the database %q has the encoding %s, which cannot hold all text", d.config.Database, encoding).
			Fix("use a database created with ENCODING 'UTF8'")
	default:
		return conn, nil
	}
	return nil, errors.Join(err, conn.Close())
}

// Begin makes its settings for the transaction alone, so they hold behind a pooler too. Without
// hash and merge joins, a batch finds its rows by index, whatever the statistics say.
func (d *dialect) Begin(access sqltarget.Access) []string {
	const settings = `; SET LOCAL DateStyle = 'ISO, YMD'; SET LOCAL TimeZone = 'UTC'; SET LOCAL bytea_output = hex;
		SET LOCAL extra_float_digits = 3; SET LOCAL array_nulls = on; SET LOCAL row_security = off; SET LOCAL jit = off;
		SET LOCAL statement_timeout = 0; SET LOCAL tcp_keepalives_idle = 20; SET LOCAL tcp_keepalives_interval = 5;`
	if access == sqltarget.Read {
		return []string{"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY" + settings +
			"SET LOCAL idle_in_transaction_session_timeout = 0"}
	}
	return []string{"BEGIN ISOLATION LEVEL READ COMMITTED" + settings + `
		SET LOCAL idle_in_transaction_session_timeout = '1min'; SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off;
		SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'`}
}

func (d *dialect) Identify(ctx context.Context, conn *sql.Conn) (identity string, err error) {
	err = conn.QueryRowContext(ctx,
		`SELECT extract(epoch FROM pg_postmaster_start_time()) || ' ' || current_database()`).Scan(&identity)
	return identity, err
}

// Steady is needed because a table that ALTER TABLE has rewritten looks empty to an older
// transaction. The catalog's row is as that transaction sees it; the name and the function are not.
func (d *dialect) Steady(ctx context.Context, conn *sql.Conn, t *sqltarget.Table) error {
	if err := sqltarget.Exec(ctx, conn, "SELECT FROM "+t.SQL+" LIMIT 0"); err != nil { // takes the lock
		return err
	}
	same, err := sqltarget.Texts(ctx, conn, `SELECT relname::text FROM pg_catalog.pg_class
		WHERE oid = $1::regclass AND relfilenode = coalesce(pg_relation_filenode(oid), 0)`, t.SQL)
	if err == nil && len(same) == 0 {
		return sqltarget.ErrMoved
	}
	return err
}

func (d *dialect) explainConnect(err error) error {
	if fault.IsTransient(err) { // No token could be made, and the error says why.
		return err
	}
	cause := err
	fix := "check the host, port and sslmode in the target's url, and that the server is running"
	passing := lost(err)
	if server, ok := errors.AsType[*pgconn.PgError](err); ok {
		cause = server
		passing = passes(server) || server.Code == "55000" // closed for maintenance
		fix = map[string]string{
			"28P01": "correct the user or the password in the target's url",
			"28000": "check the user and sslmode in the target's url, and that pg_hba.conf lets this user connect from here",
			"3D000": "CREATE DATABASE " + d.Quote(d.config.Database) + "; or correct the target's url",
			"55000": "ALTER DATABASE " + d.Quote(d.config.Database) + " ALLOW_CONNECTIONS true;",
			"42501": "GRANT CONNECT ON DATABASE " + d.Quote(d.config.Database) + " TO " + d.Quote(d.config.User) + ";",
		}[server.Code]
	} else if network, ok := errors.AsType[*net.OpError](err); ok {
		cause = network
	} else if inner := errors.Unwrap(err); inner != nil {
		cause = inner
	}
	err = fault.Errorf("cannot connect to the target, PostgreSQL at %s, as %q: %w",
		d.config.Endpoint(), d.config.User, cause).
		Fix("%s", cmp.Or(d.config.TokenFix(err), fix, "see the server's log"))
	if passing {
		return fault.Transient(err)
	}
	return err
}

func lost(err error) bool {
	return sqltarget.Lost(err) || errors.Is(err, io.EOF) || errors.Is(err, pgconn.ErrConnClosed) || pgconn.Timeout(err)
}

// passes is true of connection trouble, a lack of resources, an operator's intervention, a failover and a clash.
func passes(err *pgconn.PgError) bool {
	return slices.Contains([]string{"08", "53", "57"}, err.Code[:2]) && err.Code != "53200" ||
		slices.Contains([]string{"25006", "25P03"}, err.Code) || clashes(err)
}

// clashes is true of a deadlock, a lock timeout, and a race between two new writers.
func clashes(err *pgconn.PgError) bool {
	return err.Code[:2] == "40" || err.Code == "55P03" || err.ConstraintName == "varve_progress_key"
}

func (d *dialect) Explain(err error) error {
	server, ok := errors.AsType[*pgconn.PgError](err)
	switch {
	case !ok && lost(err):
		return fault.Transient(fmt.Errorf("lost the connection to the target: %w", err))
	case !ok:
		return err
	case clashes(server):
		return fault.Contended(err)
	case passes(server):
		return fault.Transient(err)
	}
	var fix string
	switch server.Code {
	case "42501":
		fix = "grant it to " + d.Quote(d.config.User) + "; `varve check` lists what is missing"
	case "23505":
		fix = sqltarget.Conflict
	case "54000":
		fix = "PostgreSQL cannot index a key of more than about 2,700 bytes: use other keys, or another kind of target"
	case "2BP01", "0A000":
		fix = "drop what depends on the table or its view, start again, and then create it anew"
	case "42P01", "42703":
		fix = sqltarget.Altered
	default:
		fix = cmp.Or(server.Hint, "see the server's log")
	}
	if detail := cmp.Or(server.Detail, server.Where); detail != "" {
		err = fmt.Errorf("%w: %.300s", err, strings.ReplaceAll(detail, "\n", "; "))
	}
	return fault.Errorf("%w", err).Fix("%s", fix)
}
