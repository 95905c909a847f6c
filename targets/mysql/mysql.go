// Package mysql keeps a flow's tables in MySQL 8.0.17 or newer, or MariaDB 10.6 or newer.
package mysql

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/mysqlurl"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/targets/internal/sqltarget"
)

const connectTimeout = 15 * time.Second

// Options configure a target.
type Options struct {
	// URL is mysql://user:password@host:port/database. That database holds the
	// bookkeeping, and the tables of the namespaces main and public.
	URL string

	// TempDir is where a large batch waits for its commit. The default is the system's.
	TempDir string

	// Logger takes warnings. Nil discards them.
	Logger *slog.Logger
}

// New returns the target for a server. It does not connect yet.
func New(options Options) (merge.Target, error) {
	address, err := mysqlurl.Parse("the target's url", options.URL)
	if err != nil {
		return nil, err
	}
	config := mysql.NewConfig()
	config.Net = "tcp"
	config.Addr = address.Host
	config.User = address.User
	config.AllowCleartextPasswords = address.UsesIAM()
	config.TLS = address.TLS
	config.AllowFallbackToPlaintext = address.Optional
	config.Logger = &mysql.NopLogger{}
	// A statement then takes one round trip.
	config.InterpolateParams = true
	config.ClientFoundRows = true // An update that changes nothing has still found its row.
	// Zero takes the server's limit.
	config.MaxAllowedPacket = 0
	err = config.Apply(mysql.BeforeConnect(func(ctx context.Context, login *mysql.Config) (err error) {
		login.Passwd, err = address.Secret(ctx)
		return err
	}))
	if err != nil {
		return nil, err
	}
	plain, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	return sqltarget.New(&dialect{address: address, db: sql.OpenDB(connector{plain})}, options.TempDir,
		options.Logger), nil
}

// connector sets each session up, whatever the server's defaults. Only MySQL
// reads the comments that begin with /*!8, and only MariaDB those with /*M!.
type connector struct{ driver.Connector }

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn, err := c.Connector.Connect(ctx)
	// The driver does not export its error for a connection that is lost during the login.
	if err != nil && err.Error() == "bad connection" {
		return nil, mysql.ErrInvalidConn
	}
	if err != nil {
		return nil, err
	}
	for _, statement := range []string{
		`SET NAMES utf8mb4, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', autocommit = 1, completion_type = 0,
			sql_safe_updates = 0, sql_select_limit = 18446744073709551615, sql_big_selects = 1, net_write_timeout = 3600
			/*!80000 , max_execution_time = 0, range_optimizer_max_mem_size = 0 */ /*M! , max_statement_time = 0 */`,
		"SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED", // Gap locks would make flows deadlock.
	} {
		if _, err := conn.(driver.ExecerContext).ExecContext(ctx, statement, nil); err != nil {
			return nil, errors.Join(err, conn.Close())
		}
	}
	return conn, nil
}

type dialect struct {
	address *mysqlurl.Address
	db      *sql.DB

	// dropsSign says that the server drops the sign of -0, as MariaDB does. It is nil until a connection has asked.
	dropsSign atomic.Pointer[bool]
}

func (d *dialect) Close() error { return d.db.Close() }

func (d *dialect) Connect(ctx context.Context, _ sqltarget.Access) (*sql.Conn, error) {
	conn, err := d.db.Conn(ctx)
	if err == nil && d.dropsSign.Load() == nil {
		var mariaDB bool
		if err = conn.QueryRowContext(ctx, "SELECT VERSION() LIKE '%MariaDB%'").Scan(&mariaDB); err == nil {
			d.dropsSign.Store(&mariaDB)
		} else {
			_ = conn.Close() // It has failed already.
		}
	}
	if err == nil {
		return conn, nil
	}
	if fault.IsTransient(err) { // No token could be made, and the error says why.
		return nil, err
	}
	fix := "check the host, port and tls parameters in the target's url, and that the server is running"
	if number(err) == errAccessDenied {
		fix = cmp.Or(d.address.TokenFix(), "correct the user or the password in the target's url")
	}
	explained := fault.Errorf("cannot connect to the target, MySQL at %s: %w", d.address, err).
		Fix("%s", fix)
	if passes(err) || errors.Is(err, context.DeadlineExceeded) {
		explained = fault.Transient(explained)
	}
	return nil, cmp.Or(ctx.Err(), explained)
}

func (*dialect) Begin(access sqltarget.Access) []string {
	if access == sqltarget.Read {
		return []string{
			"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
		}
	}
	return []string{"START TRANSACTION"}
}

// Lock implements sqltarget.Locker.
func (*dialect) Lock(ctx context.Context, conn *sql.Conn, name string) error {
	digest := sha256.Sum256([]byte(name))
	for { // The holder may be running a long ALTER TABLE.
		var taken sql.NullBool
		err := conn.QueryRowContext(ctx, "SELECT GET_LOCK(?, 60)", fmt.Sprintf("varve_target_%x", digest[:16])).Scan(&taken)
		if err != nil {
			return err
		}
		if taken.Bool {
			// A writer that has vanished must not keep it for the default eight hours.
			return sqltarget.Exec(ctx, conn, "SET wait_timeout = 60")
		}
	}
}

func (*dialect) Identify(ctx context.Context, conn *sql.Conn) (identity string, err error) {
	err = conn.QueryRowContext(ctx, "SELECT CONCAT_WS(' ', @@hostname, @@port, @@server_id, @@datadir)").Scan(&identity)
	return identity, err
}

// Steady has nothing to do: the server itself refuses to read a table that was rebuilt since the snapshot.
func (*dialect) Steady(context.Context, *sql.Conn, *sqltarget.Table) error { return nil }

// The server's errors that are told apart.
const (
	errTooManyConnections = 1040
	errDatabaseDenied     = 1044
	errAccessDenied       = 1045
	errShutdown           = 1053
	errNoColumn           = 1054
	errDuplicate          = 1062
	errRowTooLarge        = 1118
	errTableDenied        = 1142
	errColumnDenied       = 1143
	errNoTable            = 1146
	errLockTimeout        = 1205
	errDeadlock           = 1213
	errReadOnly           = 1290
	errInterrupted        = 1317
	errTableRebuilt       = 1412
	errKilled             = 1927
	errIdle               = 4031
)

func number(err error) uint16 {
	if server, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return server.Number
	}
	return 0
}

func passes(err error) bool {
	return sqltarget.Lost(err) || errors.Is(err, mysql.ErrInvalidConn) || slices.Contains([]uint16{
		errTooManyConnections, errShutdown, errLockTimeout, errDeadlock, errReadOnly, errInterrupted, errTableRebuilt,
		errKilled, errIdle,
	}, number(err))
}

func (d *dialect) Explain(err error) error {
	fix := "see the server's log"
	switch n := number(err); {
	case n == errDeadlock, n == errLockTimeout, n == errTableRebuilt:
		return fault.Contended(fmt.Errorf("the target %s: %w", d.address, err))
	case passes(err):
		return fault.Transient(fmt.Errorf("the target %s: %w", d.address, err))
	case n == 0:
		return err
	case n == errDatabaseDenied, n == errTableDenied, n == errColumnDenied:
		fix = "`varve check` lists the privileges that are missing"
	case n == errDuplicate:
		fix = sqltarget.Conflict
	case n == errNoTable, n == errNoColumn:
		fix = sqltarget.Altered
	case n == errRowTooLarge:
		fix = "leave some columns out with except_column_list, or write to another kind of target"
	case strings.Contains(err.Error(), "collation"):
		fix = "use MySQL 8.0.17 or newer, or MariaDB 10.6 or newer"
	}
	return fault.Errorf("%w", err).Fix("%s", fix)
}
