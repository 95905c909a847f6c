// Package wire connects to a MySQL or MariaDB server. The client library does
// the handshake, TLS and authentication. Results are read here, in place: the
// library would parse each number into a value of its own, and cannot say
// whether the next packet has arrived, which is when a flow must flush.
package wire

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/mysqlurl"
)

const (
	connectTimeout = 15 * time.Second

	// settings make results independent of the server's defaults. The timeouts
	// are the longest allowed, because a slow target stalls every reader.
	settings = "SET NAMES utf8mb4, SESSION time_zone = '+00:00', sql_mode = '', " +
		"sql_select_limit = 18446744073709551615," +
		" autocommit = 1, sql_quote_show_create = 1, net_write_timeout = 2147483, wait_timeout = 2147483, " +
		"lock_wait_timeout = 10"
)

// Address is a server to connect to.
type Address struct{ *mysqlurl.Address }

// Conn is one connection. Query and Exec may be called from several goroutines;
// ending the context of any call closes the connection.
type Conn struct {
	mu     sync.Mutex
	client *client.Conn
	socket net.Conn // below any TLS

	buffer     []byte // what was read from the server, of which buffer[start:] is unused
	start      int
	maxSilence time.Duration
}

// Connect opens a connection.
func (a *Address) Connect(ctx context.Context) (*Conn, error) {
	password, err := a.Secret(ctx)
	if err != nil {
		return nil, err
	}
	c, err := a.handshake(ctx, password, a.TLS)
	if err != nil && a.Optional && strings.Contains(err.Error(), "does not support TLS") {
		c, err = a.handshake(ctx, password, nil)
	}
	if ctx.Err() != nil && err != nil {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		return nil, a.explain(err)
	}
	if err := c.Exec(ctx, settings); err != nil {
		c.Close()
		return nil, fmt.Errorf("prepare the connection to %s: %w", a, err)
	}
	return c, nil
}

func (a *Address) handshake(ctx context.Context, password string, config *tls.Config) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", a.Host)
	if err != nil {
		return nil, err
	}
	c := &Conn{socket: socket}
	defer context.AfterFunc(ctx, c.Close)()
	dialed := func(context.Context, string, string) (net.Conn, error) { return socket, nil }
	c.client, err = client.ConnectWithDialer(ctx, "tcp", a.Host, a.User, password, "", dialed,
		func(cc *client.Conn) error {
			cc.SetTLSConfig(config)
			cc.SetAttributes(map[string]string{"program_name": "varve"})
			// Without these, Scan meets one form of request and result on every server.
			cc.UnsetCapability(mysql.CLIENT_QUERY_ATTRIBUTES)
			cc.UnsetCapability(mysql.CLIENT_DEPRECATE_EOF)
			return nil
		})
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (a *Address) explain(err error) error {
	var refusal *mysql.MyError
	if errors.As(err, &refusal) {
		err = classify(refusal)
		if fault.IsTransient(err) {
			return fmt.Errorf("connect to %s: %w", a, err)
		}
		return fault.Errorf("connect to %s: %w", a, err).
			Fix("%s", cmp.Or(a.TokenFix(), "check the user, password and tls mode in the source's url; "+
				"a password that is not there comes from MYSQL_PWD"))
	}
	// The library keeps only the text of some errors.
	if text := err.Error(); strings.Contains(text, "x509:") || strings.Contains(text, "tls:") ||
		strings.Contains(text, "does not support TLS") {
		return fault.Errorf("connect to %s: %w", a, err).
			Fix("check the server's certificate, and tls and tls-ca in the source's url")
	}
	return fault.Transient(fault.Errorf("connect to %s: %w", a, err).
		Fix("check the host and port in the source's url, and that the server is running"))
}

// Close disconnects, and interrupts any call in progress.
func (c *Conn) Close() { _ = c.socket.Close() }

// Quit says goodbye first, which keeps the server from logging an aborted
// connection. No result may be half read.
func (c *Conn) Quit() {
	if c.mu.TryLock() {
		defer c.mu.Unlock()
		_ = c.socket.SetWriteDeadline(time.Now().Add(time.Second))
		_ = c.client.Quit()
	}
	c.Close()
}

// ID is the number by which the server knows the connection.
func (c *Conn) ID() uint32 { return c.client.GetConnectionID() }

// Exec runs statements in turn.
func (c *Conn) Exec(ctx context.Context, statements ...string) error {
	for _, s := range statements {
		if _, err := c.Query(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

// Query returns a small result as text, with NULL as the empty string.
func (c *Conn) Query(ctx context.Context, query string) ([][]string, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	defer context.AfterFunc(ctx, c.Close)()
	c.mu.Lock()
	defer c.mu.Unlock()
	var rows [][]string
	err := c.Scan(ctx, query, func(fields [][]byte) error {
		row := make([]string, len(fields))
		for i, f := range fields {
			row[i] = string(f)
		}
		rows = append(rows, row)
		return nil
	})
	return rows, err
}

// Row returns the first row of a result, which must have one.
func (c *Conn) Row(ctx context.Context, query string) ([]string, error) {
	rows, err := c.Query(ctx, query)
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 {
		return nil, fmt.Errorf("%s returned no row", query)
	}
	return rows[0], nil
}

// Code returns the number of the server's error that err wraps, or 0.
func Code(err error) uint16 {
	var e *mysql.MyError
	if errors.As(err, &e) {
		return e.Code
	}
	return 0
}

// classify marks the server's errors that may pass by themselves.
func classify(err *mysql.MyError) error {
	const mariaDBKilled, mariaDBSameServerID, idleTooLong = 1927, 4052, 4031
	switch err.Code {
	case mysql.ER_CON_COUNT_ERROR, mysql.ER_SERVER_SHUTDOWN, mysql.ER_TOO_MANY_USER_CONNECTIONS,
		mysql.ER_USER_LIMIT_REACHED,
		mysql.ER_LOCK_WAIT_TIMEOUT, mysql.ER_LOCK_DEADLOCK, mysql.ER_QUERY_INTERRUPTED, mysql.ER_TABLE_DEF_CHANGED,
		mysql.ER_NET_READ_ERROR, mysql.ER_NET_READ_INTERRUPTED, mysql.ER_NET_ERROR_ON_WRITE, mysql.ER_NET_WRITE_INTERRUPTED,
		mariaDBKilled, mariaDBSameServerID, idleTooLong:
		return fault.Transient(err)
	}
	return err
}

// Identifier quotes a name for SQL.
func Identifier(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// Literal writes text for SQL in a form that no sql_mode reads differently.
func Literal(text string) string { return fmt.Sprintf("_utf8mb4 X'%x'", text) }
