package mysql

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/varve-cdc/varve/capture/mysql/internal/binlog"
	"github.com/varve-cdc/varve/capture/mysql/internal/column"
	"github.com/varve-cdc/varve/capture/mysql/internal/wire"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// The server's errors that mean something here.
const (
	codeDatabaseDenied = 1044
	codeLoginDenied    = 1045
	codeNoSuchDatabase = 1049
	codeTableDenied    = 1142
	codeColumnDenied   = 1143
	codeNoSuchTable    = 1146
	codeNeedsPrivilege = 1227
	codeCannotSendLog  = 1236
)

func isDenied(err error) bool {
	code := wire.Code(err)
	return code == codeDatabaseDenied || code == codeLoginDenied || code == codeTableDenied ||
		code == codeColumnDenied || code == codeNeedsPrivilege
}

// server is what is known of one server, with the connection for small questions.
type server struct {
	address   *wire.Address
	control   *wire.Conn
	dialect   binlog.Dialect
	version   int // 80406 is 8.4.6
	identity  string
	account   string // as GRANT spells it
	settings  map[string]string
	foldsCase bool // of the names of tables
}

func connect(ctx context.Context, address *wire.Address) (*server, error) {
	control, err := address.Connect(ctx)
	if err != nil {
		return nil, err
	}
	control.LimitSilence(2 * time.Minute)
	s := &server{address: address, control: control, settings: map[string]string{}}
	if err := s.identify(ctx); err != nil {
		control.Close()
		return nil, fmt.Errorf("read the settings of %s: %w", address, err)
	}
	return s, nil
}

func (s *server) identify(ctx context.Context) error {
	rows, err := s.control.Query(ctx, `SHOW GLOBAL VARIABLES WHERE Variable_name LIKE 'binlog%' OR Variable_name IN
		('version', 'log_bin', 'gtid_mode', 'lower_case_table_names', 'log_slave_updates', 'log_replica_updates', 'innodb_native_foreign_keys')`)
	if err != nil {
		return err
	}
	for _, row := range rows {
		s.settings[row[0]] = row[1]
	}
	var major, minor, patch int
	if _, err := fmt.Sscanf(s.settings["version"], "%d.%d.%d", &major, &minor, &patch); err != nil {
		return fmt.Errorf("%q is no version", s.settings["version"])
	}
	s.dialect = binlog.MySQL
	s.version = major*10000 + minor*100 + patch
	if strings.Contains(s.settings["version"], "MariaDB") {
		s.dialect = binlog.MariaDB
	} else if s.version >= 80003 { // a copy is split by the number of rows, which is otherwise up to a day old
		if err := s.control.Exec(ctx, "SET SESSION information_schema_stats_expiry = 0"); err != nil {
			return err
		}
	}
	s.foldsCase = s.settings["lower_case_table_names"] != "0"
	user, err := s.control.Row(ctx, "SELECT CURRENT_USER()")
	if err != nil {
		return err
	}
	at := max(strings.LastIndexByte(user[0], '@'), 0)
	s.account = wire.Identifier(user[0][:at]) + "@" + wire.Identifier(strings.TrimPrefix(user[0][at:], "@"))
	s.identity, err = s.identityOf(ctx, s.control)
	return err
}

func (s *server) identityOf(ctx context.Context, conn *wire.Conn) (string, error) {
	query := "SELECT @@server_uuid"
	if s.dialect == binlog.MariaDB {
		query = "SELECT @@global.server_id"
	}
	row, err := conn.Row(ctx, query)
	if err != nil {
		return "", err
	}
	return row[0], nil
}

func (s *server) String() string {
	return fmt.Sprintf("%s %d.%d.%d", s.dialect, s.version/10000, s.version/100%100, s.version%100)
}

func (s *server) hasGTIDs() bool {
	return s.dialect == binlog.MariaDB || s.settings["gtid_mode"] == "ON"
}

// fold returns the form in which the server compares a table's name.
func (s *server) fold(name record.Name) record.Name {
	if !s.foldsCase {
		return name
	}
	return record.Name{Namespace: strings.ToLower(name.Namespace), Table: strings.ToLower(name.Table)}
}

// another opens one more connection, and makes sure that no proxy or failover sent it elsewhere.
func (s *server) another(ctx context.Context) (*wire.Conn, error) {
	conn, err := s.address.Connect(ctx)
	if err != nil {
		return nil, err
	}
	identity, err := s.identityOf(ctx, conn)
	if err == nil && identity != s.identity {
		err = fault.Transient(fault.Errorf("%s leads to more than one server", s.address).
			Fix("if this lasts, give the address of one server, not of a load balancer"))
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func (s *server) dump(ctx context.Context, request binlog.Request) (*binlog.Stream, error) {
	conn, err := s.another(ctx)
	if err != nil {
		return nil, err
	}
	request.Dialect = s.dialect
	return binlog.Dump(ctx, conn, request)
}

// dumpFile starts a second stream, at the top of a file.
func (s *server) dumpFile(ctx context.Context, file string) (*binlog.Stream, error) {
	return s.dump(ctx, binlog.Request{
		ServerID: passingServerID(), From: binlog.Place{File: file, Offset: binlog.FirstOffset},
	})
}

// mark is a place in the log that follows every transaction committed by a certain time.
type mark struct {
	place binlog.Place
	time  time.Time
}

func (s *server) markEnd(ctx context.Context) (*mark, error) {
	row, err := s.control.Row(ctx, "SELECT NOW(6)")
	if err != nil {
		return nil, err
	}
	now, err := time.Parse(time.DateTime, row[0])
	if err != nil {
		return nil, err
	}
	if row, err = s.logStatus(ctx); err != nil {
		return nil, err
	}
	place, err := parsePlace(row[0], row[1])
	return &mark{place, now}, err
}

// logStatus returns the file, the offset, the databases that alone are logged, and those that are not.
func (s *server) logStatus(ctx context.Context) ([]string, error) {
	if s.dialect == binlog.MySQL && s.version >= 80200 {
		return s.control.Row(ctx, "SHOW BINARY LOG STATUS")
	}
	return s.control.Row(ctx, "SHOW MASTER STATUS")
}

func parsePlace(file, offset string) (binlog.Place, error) {
	n, err := strconv.ParseUint(offset, 10, 64)
	return binlog.Place{File: file, Offset: n}, err
}

// logFiles returns the end of each file, oldest first.
func (s *server) logFiles(ctx context.Context) ([]binlog.Place, error) {
	rows, err := s.control.Query(ctx, "SHOW BINARY LOGS")
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 {
		return nil, errors.New("the server lists no binary log")
	}
	files := make([]binlog.Place, len(rows))
	for i, row := range rows {
		if files[i], err = parsePlace(row[0], row[1]); err != nil {
			return nil, err
		}
	}
	return files, nil
}

func (s *server) gtids(ctx context.Context, expression string) (*binlog.GTIDSet, error) {
	row, err := s.control.Row(ctx, "SELECT "+expression)
	if err != nil {
		return nil, err
	}
	return binlog.ParseGTIDSet(s.dialect, row[0])
}

// charsets hands out a run's character sets. It is for one goroutine; they are for any.
type charsets struct {
	convert     column.Convert
	byName      map[string]*column.Charset
	byCollation map[int]string
}

func (s *server) charsets(ctx context.Context) (*charsets, error) {
	view := "COLLATIONS"
	if s.dialect == binlog.MariaDB && s.version >= 101001 { // whose newer collations have a number for each character set
		view = "COLLATION_CHARACTER_SET_APPLICABILITY"
	}
	rows, err := s.control.Query(ctx,
		"SELECT ID, CHARACTER_SET_NAME FROM information_schema."+view+" WHERE ID IS NOT NULL")
	if err != nil {
		return nil, err
	}
	c := &charsets{byName: map[string]*column.Charset{}, byCollation: map[int]string{}}
	for _, row := range rows {
		c.byCollation[number(row[0])] = row[1]
	}
	c.convert = func(charset string, character []byte) (string, error) {
		row, err := s.control.Row(ctx,
			fmt.Sprintf("SELECT CONVERT(CONVERT(X'%x' USING %s) USING utf8mb4)", character, wire.Identifier(charset)))
		if err != nil {
			return "", err
		}
		return row[0], nil
	}
	return c, nil
}

func (c *charsets) named(name string) *column.Charset {
	if c.byName[name] == nil {
		c.byName[name] = column.NewCharset(name, c.convert)
	}
	return c.byName[name]
}

func (c *charsets) ofCollation(id int) (*column.Charset, error) {
	name, ok := c.byCollation[id]
	if !ok {
		return nil, fmt.Errorf("the server does not list collation %d", id)
	}
	return c.named(name), nil
}

// number reads a number of the catalog, where NULL counts as zero.
func number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}

func qualified(name record.Name) string {
	return wire.Identifier(name.Namespace) + "." + wire.Identifier(name.Table)
}
