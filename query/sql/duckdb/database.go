//go:build cgo

package duckdb

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	api "github.com/duckdb/duckdb-go-bindings"

	"github.com/varve-cdc/varve/query/sql/driver"
	"github.com/varve-cdc/varve/query/sql/internal/lex"
)

// connectionSettings cannot be given for a whole database.
const connectionSettings = "SET errors_as_json = true; SET integer_division = true"

// database has a connection for each open result, since a connection streams only one.
type database struct {
	handle api.Database
	idle   []api.Connection
}

// Open is a driver.Open.
func Open(options driver.Options) (driver.Database, error) {
	var config api.Config
	api.CreateConfig(&config)
	defer api.DestroyConfig(&config)
	for name, value := range map[string]string{
		"memory_limit":                 strconv.FormatInt(options.Memory, 10) + "B",
		"max_temp_directory_size":      strconv.FormatInt(options.Spill, 10) + "B",
		"temp_directory":               options.SpillFolder,
		"autoinstall_known_extensions": "false",
		"autoload_known_extensions":    "false",
		"allow_persistent_secrets":     "false",
		"default_null_order":           "nulls_last_on_asc_first_on_desc",

		// DuckDB then keeps nothing of a file after its query, so there is nothing for `forget` to reach.
		"enable_external_file_cache": "false",
	} {
		if api.SetConfig(config, name, value) == api.StateError {
			return nil, fmt.Errorf("DuckDB refuses the setting %s", name)
		}
	}
	db := new(database)
	var problem string
	if api.OpenExt("", &db.handle, config, &problem) == api.StateError {
		return nil, fmt.Errorf("DuckDB does not start: %s", problem)
	}
	if err := db.setUp(options.Readable); err != nil {
		db.Close()
		return nil, fmt.Errorf("DuckDB does not start: %w", err)
	}
	return db, nil
}

// setUp adds what Varve's scans call, and then locks the settings.
func (db *database) setUp(readable []string) error {
	conn, err := db.connect()
	if err != nil {
		return err
	}
	defer db.release(conn)
	if err := registerIsLive(conn); err != nil {
		return err
	}
	return exec(conn, `
		SET GLOBAL TimeZone = 'UTC';
		SET allowed_directories = `+lex.QuoteList(readable)+`;
		SET enable_external_access = false;
		SET allowed_configs = ['TimeZone', 'errors_as_json', 'integer_division'];
		SET lock_configuration = true`)
}

func (db *database) connect() (conn api.Connection, err error) {
	if last := len(db.idle) - 1; last >= 0 {
		conn = db.idle[last]
		db.idle = db.idle[:last]
		return conn, nil
	}
	if api.Connect(db.handle, &conn) == api.StateError {
		return conn, errorOf("cannot connect to DuckDB")
	}
	if err := exec(conn, connectionSettings); err != nil {
		api.Disconnect(&conn)
		return conn, err
	}
	return conn, nil
}

func (db *database) release(conn api.Connection) { db.idle = append(db.idle, conn) }

func (db *database) Close() {
	for _, conn := range db.idle {
		api.Disconnect(&conn)
	}
	api.Close(&db.handle)
}

func (db *database) Exec(ctx context.Context, statements string) error {
	conn, err := db.connect()
	if err != nil {
		return err
	}
	defer db.release(conn)
	defer interruptWhenDone(ctx, conn)()
	return exec(conn, statements)
}

func exec(conn api.Connection, statements string) error {
	var result api.Result
	defer api.DestroyResult(&result)
	if api.Query(conn, statements, &result) == api.StateError {
		return errorOf(api.ResultError(&result))
	}
	return nil
}

// interruptWhenDone interrupts a connection from the end of a context until stop is called. It does so again and
// again, since DuckDB forgets an interrupt that comes between two calls.
func interruptWhenDone(ctx context.Context, conn api.Connection) (stop func()) {
	stopped := make(chan struct{})
	var interrupting sync.WaitGroup
	interrupting.Add(1)
	forget := context.AfterFunc(ctx, func() {
		defer interrupting.Done()
		for {
			api.Interrupt(conn)
			select {
			case <-stopped:
				return
			case <-time.After(20 * time.Millisecond):
			}
		}
	})
	return func() {
		close(stopped)
		if !forget() {
			interrupting.Wait()
		}
	}
}

// prepare accepts one statement, and only one that reads.
func prepare(conn api.Connection, statement string) (prepared api.PreparedStatement, err error) {
	if api.Prepare(conn, statement, &prepared) == api.StateError {
		err = errorOf(api.PrepareError(prepared))
	} else if kind := api.PreparedStatementType(prepared); kind != api.StatementTypeSelect && kind != api.StatementTypeExplain {
		err = &driver.Error{Class: "Permission", Message: "only a statement that reads can be run", Position: -1}
	}
	if err != nil {
		api.DestroyPrepare(&prepared)
	}
	return prepared, err
}

func (db *database) Describe(statement string) (parameters, columns []driver.Column, err error) {
	conn, err := db.connect()
	if err != nil {
		return nil, nil, err
	}
	defer db.release(conn)
	statement, numbers := renumber(statement)
	prepared, err := prepare(conn, statement)
	if err != nil {
		return nil, nil, err
	}
	defer api.DestroyPrepare(&prepared)
	for i, number := range numbers {
		for len(parameters) < number {
			parameters = append(parameters, driver.Column{})
		}
		if reader, err := newReader(api.ParamLogicalType(prepared, api.IdxT(i+1))); err == nil && reader.id != api.TypeSQLNull {
			parameters[number-1] = reader.column("")
		}
	}
	if api.PreparedStatementColumnType(prepared, 0) == api.TypeInvalid {
		return parameters, nil, nil
	}
	for i := range api.PreparedStatementColumnCount(prepared) {
		name := api.PreparedStatementColumnName(prepared, i)
		reader, err := newReader(api.PreparedStatementColumnLogicalType(prepared, i))
		if err != nil {
			return nil, nil, unreadable(name)
		}
		columns = append(columns, reader.column(name))
	}
	return parameters, columns, nil
}

// renumber has a statement's parameters count from $1 with none left out, since DuckDB tells the type of no other.
// It returns the numbers that they had.
func renumber(statement string) (_ string, numbers []int) {
	var edits []lex.Edit
	for _, token := range lex.Scan(statement) {
		number := token.ParameterNumber()
		if number == 0 {
			continue
		}
		if !slices.Contains(numbers, number) {
			numbers = append(numbers, number)
		}
		edits = append(edits, lex.Edit{Start: token.Start, End: token.End, Text: fmt.Sprint("$", slices.Index(numbers, number)+1)})
	}
	return lex.Text{SQL: statement}.Edit(edits).SQL, numbers
}

// errorOf reads a message such as `Binder Error: {…}`.
func errorOf(message string) error {
	problem := &driver.Error{Position: -1}
	class, rest, _ := strings.Cut(message, " Error: ")
	if json.Unmarshal([]byte(rest), problem) == nil || json.Unmarshal([]byte(message), problem) == nil {
		return problem
	}
	if rest == "" {
		return &driver.Error{Message: message, Position: -1}
	}
	return &driver.Error{Class: class, Message: rest, Position: -1}
}
