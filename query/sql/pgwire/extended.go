package pgwire

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/varve-cdc/varve/query/sql"
	"github.com/varve-cdc/varve/query/sql/driver"
	"github.com/varve-cdc/varve/query/sql/internal/pgcatalog"
)

// A connection's prepared statements are bounded in number, and in the bytes of their texts.
const (
	mostStatements     = 4096
	mostStatementBytes = 64 << 20
)

// errChangedColumns has PostgreSQL's wording, which drivers look for.
var errChangedColumns = sql.Errorf(sql.FeatureNotSupported, "cached plan must not change result type").
	WithFix("prepare the statement again")

// prepared is only a text. Each run of it binds it anew, at the commit and the instant of that time.
type prepared struct {
	text      string
	statement *sql.Statement // nil for an empty text

	parameters []parameter

	// isInferred says that the parameters which the client has left open have been given their types.
	isInferred bool

	// announced are the columns that the client was last told of, and may decode rows by. They are nil before that.
	announced []driver.Column
}

// portal is a statement with its arguments. It runs when it is first described or executed.
type portal struct {
	source    *prepared
	statement *sql.Statement
	formats   []int16
	result    *sql.Result
}

func (p *prepared) textOrNone() string {
	if p == nil {
		return ""
	}
	return p.text
}

func (p *portal) textOrNone() string {
	if p == nil {
		return ""
	}
	return p.source.text
}

func (p *portal) close() {
	if p.result != nil {
		p.result.Close()
	}
}

func (c *conn) parse(message *pgproto3.Parse) error {
	statements := sql.Split(message.Query)
	bytes := len(message.Query)
	for _, other := range c.statements {
		bytes += len(other.text)
	}
	switch {
	case len(statements) > 1:
		return sql.Errorf(sql.SyntaxError, "cannot insert multiple commands into a prepared statement")
	case message.Name != "" && c.statements[message.Name] != nil:
		return sql.Errorf(sql.DuplicateStatement, "prepared statement %q already exists", message.Name)
	case message.Name != "" && (len(c.statements) >= mostStatements || bytes > mostStatementBytes):
		return sql.Errorf(sql.ProgramLimitExceeded, "the connection has too many prepared statements").WithFix("close some")
	}
	p := &prepared{text: message.Query, isInferred: true}
	count := len(message.ParameterOIDs)
	if statements != nil {
		p.statement = &statements[0]
		count = max(count, p.statement.CountParameters())
	}
	p.parameters = make([]parameter, count)
	for i := range p.parameters {
		if i < len(message.ParameterOIDs) && message.ParameterOIDs[i] != 0 && message.ParameterOIDs[i] != pgtype.UnknownOID {
			p.parameters[i] = declared(message.ParameterOIDs[i])
		} else {
			p.isInferred = false
		}
	}
	c.statements[message.Name] = p
	c.backend.Send(&pgproto3.ParseComplete{})
	return nil
}

func (c *conn) statementNamed(name string) (*prepared, error) {
	if p := c.statements[name]; p != nil {
		return p, nil
	}
	return nil, sql.Errorf(sql.InvalidStatementName, "prepared statement %q does not exist", name)
}

// describe returns a statement's columns, and gives its parameters their types.
func (c *conn) describe(p *prepared) ([]driver.Column, error) {
	description := new(sql.Description)
	if p.statement != nil {
		statement := *p.statement
		statement.Arguments = make([]string, len(p.parameters))
		for i, parameter := range p.parameters {
			if parameter.isDeclared {
				statement.Arguments[i] = sql.Placeholder(parameter.Column)
			}
		}
		var err error
		if description, err = c.session.Describe(c.life, statement); err != nil {
			return nil, err
		}
	}
	for i := range p.parameters {
		if p.parameters[i].oid == 0 {
			if i < len(description.Parameters) {
				p.parameters[i].Column = description.Parameters[i]
			}
			p.parameters[i].oid = oidOf(p.parameters[i].Column)
		}
	}
	p.isInferred = true
	return description.Columns, nil
}

func (c *conn) describeStatement(name string) error {
	p, err := c.statementNamed(name)
	if err != nil {
		return err
	}
	if p.announced, err = c.describe(p); err != nil {
		delete(c.statements, name) // PostgreSQL would have refused it at Parse, so the client may use the name again.
		return err
	}
	types := new(pgproto3.ParameterDescription)
	for _, parameter := range p.parameters {
		types.ParameterOIDs = append(types.ParameterOIDs, parameter.oid)
	}
	c.backend.Send(types)
	c.sendColumns(p.announced, nil)
	return nil
}

func (c *conn) bind(message *pgproto3.Bind) error {
	source, err := c.statementNamed(message.PreparedStatement)
	switch {
	case err != nil:
		return err
	case len(message.Parameters) != len(source.parameters):
		return sql.Errorf(sql.ProtocolViolation, "the statement takes %d parameters, and is given %d",
			len(source.parameters), len(message.Parameters))
	case message.DestinationPortal != "" && len(c.portals) >= sql.MostCursors:
		return sql.Errorf(sql.ProgramLimitExceeded, "%d portals are open", len(c.portals)).WithFix("close some")
	case !source.isInferred:
		if _, err := c.describe(source); err != nil {
			return err
		}
	}
	p := &portal{source: source, formats: slices.Clone(message.ResultFormatCodes)}
	if source.statement != nil {
		p.statement = new(*source.statement)
		for i, value := range message.Parameters {
			argument, err := source.parameters[i].argument(value, formatAt(message.ParameterFormatCodes, i))
			if err != nil {
				return sql.Errorf(sql.AsError(err).Code, "parameter $%d: %s", i+1, err)
			}
			p.statement.Arguments = append(p.statement.Arguments, argument)
		}
	}
	c.closePortal(message.DestinationPortal)
	c.portals[message.DestinationPortal] = p
	c.backend.Send(&pgproto3.BindComplete{})
	return nil
}

// formatAt reads a list of formats, in which none is text for all, and one is for all.
func formatAt(formats []int16, i int) int16 {
	if len(formats) == 0 {
		return pgtype.TextFormatCode
	}
	return formats[min(i, len(formats)-1)]
}

// started returns a portal that is running, or one for the cursor of that name.
func (c *conn) started(name string) (*portal, error) {
	if p := c.portals[name]; p != nil {
		return p, c.start(p)
	}
	result, err := c.session.Fetch(c.life, name)
	if err != nil {
		return nil, sql.Errorf(sql.InvalidCursorName, "portal %q does not exist", name)
	}
	return &portal{source: new(prepared), result: result}, nil
}

func (c *conn) start(p *portal) (err error) {
	if p.result != nil || p.statement == nil {
		return nil
	}
	wasInTransaction := c.session.InTransaction()
	if p.result, err = c.session.Execute(c.life, *p.statement); err != nil {
		return err
	}
	if p.result.Deallocates == sql.AllStatements {
		clear(c.statements)
	} else if p.result.Deallocates != "" {
		delete(c.statements, p.result.Deallocates)
	}
	if wasInTransaction && !c.session.InTransaction() {
		for name, other := range c.portals {
			if other != p {
				c.closePortal(name)
			}
		}
	}
	return nil
}

func (c *conn) describePortal(name string) error {
	p, err := c.started(name)
	if err != nil {
		return err
	}
	p.source.announced = nil
	if p.result != nil {
		p.source.announced = p.result.Columns
	}
	c.sendColumns(p.source.announced, p.formats)
	return nil
}

func (c *conn) execute(message *pgproto3.Execute) error {
	p, err := c.started(message.Portal)
	if err != nil {
		return err
	}
	if p.result == nil {
		c.backend.Send(&pgproto3.EmptyQueryResponse{})
		return nil
	}
	if err := c.sendRows(p, int64(message.MaxRows)); err != nil {
		c.closePortal(message.Portal)
		return err
	}
	return nil
}

func (c *conn) close(message *pgproto3.Close) {
	if message.ObjectType == 'S' {
		delete(c.statements, message.Name)
	} else {
		c.closePortal(message.Name)
	}
	c.backend.Send(&pgproto3.CloseComplete{})
}

func (c *conn) closePortal(name string) {
	if p := c.portals[name]; p != nil {
		p.close()
		delete(c.portals, name)
	}
}

func oidOf(column driver.Column) uint32 {
	if column.Interval {
		return pgtype.IntervalOID
	}
	return pgcatalog.TypeOf(column.Type).OID
}

func (c *conn) sendColumns(columns []driver.Column, formats []int16) {
	if columns == nil {
		c.backend.Send(&pgproto3.NoData{})
		return
	}
	description := new(pgproto3.RowDescription)
	for i, column := range columns {
		description.Fields = append(description.Fields, pgproto3.FieldDescription{
			Name: []byte(withoutNULs(column.Name)), DataTypeOID: oidOf(column), DataTypeSize: pgcatalog.TypeOf(column.Type).Size,
			TypeModifier: pgcatalog.Modifier(column.Type), Format: formatAt(formats, i),
		})
	}
	c.backend.Send(description)
}

// changedColumns returns the places at which a result has other types than the client expects. An argument that is
// NULL can change the type of a column that is then NULL throughout, so only a value at such a place is an error.
func (p *portal) changedColumns() (places []int, _ error) {
	announced := p.source.announced
	if announced != nil && len(announced) != len(p.result.Columns) {
		return nil, errChangedColumns
	}
	for i, column := range announced {
		if oidOf(column) != oidOf(p.result.Columns[i]) || column.Name != p.result.Columns[i].Name {
			places = append(places, i)
		}
	}
	return places, nil
}

// sendRows suspends the portal after the most rows, unless that is zero.
func (c *conn) sendRows(p *portal, most int64) error {
	changed, err := p.changedColumns()
	if err != nil {
		return err
	}
	encoder := newRowEncoder(p.result.Columns, p.formats, c.session.Location())
	unsent := 0
	for count := int64(0); ; count++ {
		if count == most && most > 0 {
			c.backend.Send(&pgproto3.PortalSuspended{})
			return nil
		}
		row, err := p.result.Next()
		switch {
		case errors.Is(err, io.EOF):
			c.sendTag(p.result, count)
			return nil
		case err != nil:
			return err
		case slices.ContainsFunc(changed, func(place int) bool { return row.At(place) != nil }):
			return errChangedColumns
		}
		encoded, err := encoder.encode(row)
		if err != nil {
			return err
		}
		c.backend.Send(encoded)
		if unsent += len(row); unsent >= flushBytes {
			unsent = 0
			if err := c.flush(); err != nil {
				return err
			}
		}
	}
}

func (c *conn) sendTag(result *sql.Result, rows int64) {
	tag := result.Tag
	if tag == "SELECT" || tag == "FETCH" {
		tag = fmt.Sprint(tag, " ", rows)
	}
	c.backend.Send(&pgproto3.CommandComplete{CommandTag: []byte(tag)})
}
