package web

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strings"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/monitor"
	"github.com/varve-cdc/varve/internal/output"
	"github.com/varve-cdc/varve/query/sql"
	"github.com/varve-cdc/varve/query/sql/driver"
	"github.com/varve-cdc/varve/record"
)

const (
	sqlPath = "/api/v1/sql"

	// mostSQLBytes bounds the body of a request.
	mostSQLBytes = 1 << 20
)

var sqlParameters = []string{"query", "parameter", "as_of", "target", "format", "limit", "values", "raw"}

// SQL is where a server's queries run: in its own process, or in a child.
type SQL interface {
	answer(s *Server, w http.ResponseWriter, r *http.Request, q url.Values) error
	operations(ctx context.Context) []monitor.Operation
	cancel(ctx context.Context, id string) (wasRunning bool)
}

func (s *Server) sql(w http.ResponseWriter, r *http.Request, q url.Values) error {
	if s.SQL == nil {
		message, fix := fault.Split(driver.ErrMissing)
		return refusal{http.StatusNotImplemented, message, fix}
	}
	if !s.answeringSQL.TryRLock() {
		return context.Canceled
	}
	defer s.answeringSQL.RUnlock()
	return s.SQL.answer(s, w, r, q)
}

// OwnSQL runs queries in the server's process.
type OwnSQL struct{ Service *sql.Service }

func (o OwnSQL) operations(context.Context) []monitor.Operation { return o.Service.Operations() }
func (o OwnSQL) cancel(_ context.Context, id string) bool       { return o.Service.Cancel(id) }

// sqlRequest is what the parameters and the body of a request ask for.
type sqlRequest struct {
	Query      string            `json:"query"`
	Parameters []json.RawMessage `json:"parameters"`
	AsOf       string            `json:"as_of"`
	Target     string            `json:"target"`

	format      string
	limit       int
	isLimited   bool // the client gave the limit
	asText, raw bool
}

func (s *Server) readSQLRequest(w http.ResponseWriter, r *http.Request, q url.Values) (*sqlRequest, error) {
	request := &sqlRequest{Query: q.Get("query"), AsOf: q.Get("as_of"), Target: q.Get("target"), isLimited: q.Has("limit")}
	for _, text := range q["parameter"] {
		request.Parameters = append(request.Parameters, output.AppendString(nil, text))
	}
	var badFormat, badLimit error
	request.format, badFormat = choice(q, "format", "json", "jsonl", "csv", "arrow")
	request.limit, badLimit = limitOf(q, s.MaxRows, s.MaxRows)
	values, badValues := choice(q, "values", "typed", "text")
	raw, badRaw := choice(q, "raw", "false", "true")
	request.asText = values == "text"
	request.raw = raw == "true"
	return request, cmp.Or(badFormat, badLimit, badValues, badRaw, request.readBody(w, r))
}

// readBody takes a JSON object, or else the SQL itself.
func (request *sqlRequest) readBody(w http.ResponseWriter, r *http.Request) error {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, mostSQLBytes))
	switch mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); {
	case err != nil:
		return refusal{http.StatusRequestEntityTooLarge, "cannot read the body: " + err.Error(), "send at most 1 MiB"}
	case len(body) == 0:
		return nil
	case request.Query != "":
		return fault.Usage("there is both a body and the parameter query").Fix("leave out one")
	case mediaType != "application/json":
		request.Query = string(body)
		return nil
	}
	decoder := json.NewDecoder(strings.NewReader(string(body)))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(request); err != nil {
		return fault.Usage("cannot read the body: %w", err).Fix(`send {"query": "SELECT …", "parameters": [], "as_of": "2h ago"}`)
	}
	return nil
}

// arguments returns the parameters as constants. A string takes the type that its place needs.
func (request *sqlRequest) arguments() (arguments []string, _ error) {
	for i, parameter := range request.Parameters {
		var text string
		switch first := parameter[0]; {
		case first == '[' || first == '{':
			return nil, fault.Usage("parameter %d is an array or an object", i+1).Fix("give a string, a number, a boolean or null")
		case first == '"' && json.Unmarshal(parameter, &text) == nil:
			arguments = append(arguments, sql.Quote(text))
		default:
			arguments = append(arguments, "("+string(parameter)+")")
		}
	}
	return arguments, nil
}

func (o OwnSQL) answer(s *Server, w http.ResponseWriter, r *http.Request, q url.Values) error {
	request, err := s.readSQLRequest(w, r, q)
	if err != nil {
		return err
	}
	file, err := newResultFile()
	if err != nil {
		return err
	}
	defer file.Close()
	ctx, cancel := context.WithTimeoutCause(r.Context(), s.Timeout,
		sql.Errorf(sql.QueryCanceled, "the request took longer than %s", s.Timeout).
			WithFix("narrow the query, raise timeout under listen, or use the SQL port"))
	defer cancel()
	warnings, err := o.run(ctx, request, w.Header(), file)
	if failure, ok := errors.AsType[*sql.Error](err); ok {
		failSQL(w, failure, request.Query)
		return nil
	}
	if err == nil {
		file.send(w, "result", warnings)
	}
	return err
}

// run writes the rows of the last statement to a file. Those before it may set the instant, or the time zone.
func (o OwnSQL) run(ctx context.Context, request *sqlRequest, header http.Header, file *resultFile) (warnings []string, _ error) {
	statements := sql.Split(request.Query)
	if statements == nil {
		return nil, fault.Usage("there is no query").Fix("send it as the body of a POST, or as the parameter query")
	}
	arguments, err := request.arguments()
	if err != nil {
		return nil, err
	}
	warnings = []string{}
	session, err := o.Service.Connect(ctx, sql.SessionOptions{
		User: "api", Target: request.Target, Settings: map[string]string{sql.AsOfSetting: request.AsOf},
		Notice: func(message string) { warnings = append(warnings, message) },
	})
	if err != nil {
		return nil, sql.AsError(err)
	}
	defer session.Close()
	var result *sql.Result
	for _, statement := range statements {
		if result != nil {
			result.Close()
		}
		statement.Arguments = arguments
		if result, err = session.Execute(ctx, statement); err != nil {
			return nil, err
		}
	}
	if result.Columns == nil {
		return nil, fault.Usage("the last statement gives no rows").Fix("end with a query; a request is a session of its own")
	}
	header.Set("Varve-Operation", result.Operation)
	page := &sqlPage{out: bufio.NewWriter(file), asText: request.asText, warnings: warnings, operation: result.Operation}
	var out encoder = page
	if request.format != "json" {
		if out, err = file.encodeAs(request.format, output.Options{Raw: request.raw}); err != nil {
			return nil, err
		}
	}
	if page.more, err = request.copyRows(result, out); err != nil {
		return nil, err
	}
	return warnings, out.Flush()
}

// copyRows reports whether it has stopped at the limit that was asked for.
func (request *sqlRequest) copyRows(result *sql.Result, out encoder) (more bool, _ error) {
	if err := out.Begin(result.DistinctColumns()); err != nil {
		return false, err
	}
	rows := 0
	err := result.Each(func(row record.Row) error {
		rows++
		switch {
		case rows <= request.limit:
			return out.Row(row)
		case request.isLimited:
			return errEnough
		default:
			return sql.Errorf(sql.ProgramLimitExceeded, "the result has more than %d rows", request.limit).
				WithFix("add a LIMIT, raise max_rows under listen, or use the SQL port")
		}
	})
	if errors.Is(err, errEnough) {
		return true, nil
	}
	return false, err
}

// sqlPage writes a result as one JSON object.
type sqlPage struct {
	out       *bufio.Writer
	asText    bool
	warnings  []string
	operation string
	more      bool

	columns []record.Column
	rows    int
}

func (p *sqlPage) Begin(columns []record.Column) error {
	p.columns = columns
	described, _ := json.Marshal(Columns(columns)) // They are strings.
	_, err := fmt.Fprintf(p.out, `{"columns":%s,"rows":[`, described)
	return err
}

func (p *sqlPage) Row(row record.Row) error {
	if p.rows > 0 {
		fmt.Fprint(p.out, ",")
	}
	p.rows++
	one := page{columns: p.columns, held: []orderedRow{{row: row}}}
	_, err := p.out.Write(one.objects(p.asText, false)[0])
	return err
}

func (p *sqlPage) Flush() error {
	warnings, _ := json.Marshal(p.warnings) // They are strings.
	fmt.Fprintf(p.out, `],"more":%t,"warnings":%s,"operation":%q}`+"\n", p.more, warnings, p.operation)
	return p.out.Flush()
}

func failSQL(w http.ResponseWriter, e *sql.Error, query string) {
	status := http.StatusBadRequest
	switch e.Code {
	case sql.TooManyConnections, sql.IOError:
		status = http.StatusServiceUnavailable
	case sql.QueryCanceled:
		status = http.StatusGatewayTimeout
	case sql.OutOfMemory, sql.DiskFull, sql.ProgramLimitExceeded, sql.NotInRequiredState:
		status = http.StatusUnprocessableEntity
	case sql.InternalError:
		status = http.StatusInternalServerError
	}
	if e.Operation != "" {
		w.Header().Set("Varve-Operation", e.Operation)
	}
	reply(w, status, struct {
		Error    string `json:"error"`
		Fix      string `json:"fix"`
		SQLState string `json:"sqlstate"`
		Position int    `json:"position,omitempty"`
	}{e.Message, e.Fix, e.Code, e.PositionIn(query)})
}
