package web

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/ident"
	"github.com/varve-cdc/varve/internal/monitor"
	"github.com/varve-cdc/varve/internal/version"
)

// route is one path of the API. static/openapi.yaml describes each, and a test holds the two together.
type route struct {
	path       string
	parameters []string
	answer     func(http.ResponseWriter, *http.Request, url.Values) error
}

func (s *Server) api() []route {
	paged := func(own ...string) []string { return append(own, "format", "limit", "after", "values", "raw") }
	return []route{
		{"/api/v1/flows", []string{"series"}, s.flows},
		{operationsPath, []string{"id", "flow", "kind", "limit"}, s.operations},
		{operationsPath + "/{id}", nil, s.operation},
		{sqlPath, sqlParameters, s.sql},
		{"/api/v1/tables", nil, s.tables},
		{"/api/v1/tables/{name}", nil, s.table},
		{"/api/v1/tables/{name}/activity", nil, s.activity},
		{"/api/v1/tables/{name}/rows", paged("as_of", "where", "key", "columns"),
			s.rows(func(ctx context.Context, t Table, q url.Values, out Sink) error {
				return t.Rows(ctx, q.Get("as_of"), selectionOf(q), out)
			})},
		{"/api/v1/tables/{name}/history",
			paged("where", "key", "columns"), s.rows(func(ctx context.Context, t Table, q url.Values, out Sink) error {
				return t.History(ctx, selectionOf(q), out)
			})},
		{"/api/v1/tables/{name}/diff",
			paged("from", "to"), s.rows(func(ctx context.Context, t Table, q url.Values, out Sink) error {
				return t.Diff(ctx, q.Get("from"), q.Get("to"), out)
			})},
	}
}

func selectionOf(q url.Values) Selection {
	s := Selection{Where: q.Get("where"), Key: q["key"]}
	if q.Has("columns") {
		s.Columns = strings.Split(q.Get("columns"), ",")
	}
	return s
}

func (rt route) serve(w http.ResponseWriter, r *http.Request) {
	q, err := rt.parse(r.URL.RawQuery)
	if err == nil {
		err = rt.answer(w, r, q)
	}
	if err != nil {
		fail(w, err)
	}
}

// parse refuses a parameter that is mistyped, empty or repeated. To ignore it would answer another question.
func (rt route) parse(query string) (url.Values, error) {
	q, err := url.ParseQuery(query)
	if err != nil {
		return nil, fault.Usage("cannot read the query: %w", err).
			Fix("percent-encode its values")
	}
	for name, values := range q {
		switch {
		case rt.parameters == nil:
			return nil, fault.Usage("this route takes no parameters").
				Fix("remove %q", name)
		case !slices.Contains(rt.parameters, name):
			return nil, fault.Usage("%q is an unknown parameter", name).
				Fix("the nearest is %s", ident.Nearest(name, rt.parameters, 1)[0])
		case name != "key" && name != "parameter" && (len(values) > 1 || strings.TrimSpace(values[0]) == ""):
			return nil, fault.Usage("%s is empty or given twice", name).
				Fix("give it one value, or leave it out")
		}
	}
	return q, nil
}

// choice returns a parameter's value. The first choice is the default.
func choice(q url.Values, name string, choices ...string) (string, error) {
	if !q.Has(name) {
		return choices[0], nil
	}
	if !slices.Contains(choices, q.Get(name)) {
		return "", fault.Usage("%s cannot be %q", name, q.Get(name)).
			Fix("use one of %s", strings.Join(choices, ", "))
	}
	return q.Get(name), nil
}

func limitOf(q url.Values, fallback, most int) (int, error) {
	if !q.Has("limit") {
		return min(fallback, most), nil
	}
	limit, err := strconv.Atoi(q.Get("limit"))
	if err != nil || limit < 1 || limit > most {
		return 0, fault.Usage("limit cannot be %q", q.Get("limit")).
			Fix("give a whole number from 1 to %d", most)
	}
	return limit, nil
}

// Flows is the answer of /api/v1/flows.
type Flows struct {
	Pipeline string           `json:"pipeline"`
	Version  string           `json:"version"`
	Flows    []monitor.Status `json:"flows"`
}

func (s *Server) flows(w http.ResponseWriter, r *http.Request, q url.Values) error {
	series, err := choice(q, "series", "false", "true")
	if err != nil {
		return err
	}
	s.Board.Measure(r.Context())
	flows := s.Board.Flows()
	for i := range flows {
		if series == "false" {
			flows[i].Series = nil
		}
	}
	reply(w, http.StatusOK, Flows{s.Pipeline, version.String(), flows})
	return nil
}

func (s *Server) tables(w http.ResponseWriter, r *http.Request, _ url.Values) error {
	answer := struct {
		Tables   []Listed `json:"tables"`
		Warnings []string `json:"warnings"`
	}{[]Listed{}, []string{}}
	err := s.inTurn(r, s.reads, func(ctx context.Context) error {
		tables, unread := s.Tables.List(ctx)
		if len(tables) == 0 && len(unread) > 0 {
			return unread[0]
		}
		answer.Tables = append(answer.Tables, tables...)
		for _, err := range unread {
			message := fault.Cause(err)
			answer.Warnings = append(answer.Warnings, message)
		}
		return nil
	})
	if err == nil {
		reply(w, http.StatusOK, answer)
	}
	return err
}

func (s *Server) table(w http.ResponseWriter, r *http.Request, _ url.Values) error {
	var described Description
	err := s.inTurn(r, s.reads, func(ctx context.Context) error {
		return s.Tables.Open(ctx, r.PathValue("name"), nil, func(t Table) error {
			described = t.Describe()
			return nil
		})
	})
	if err == nil {
		reply(w, http.StatusOK, described)
	}
	return err
}

// inTurn calls read once few enough others are reading, and within the time that a request has.
func (s *Server) inTurn(r *http.Request, reads turns, read func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(r.Context(), s.Timeout)
	defer cancel()
	select {
	case reads <- struct{}{}:
		defer func() { <-reads }()
	case <-ctx.Done():
		return refusal{
			http.StatusServiceUnavailable, fmt.Sprintf("%d other requests are reading tables", cap(reads)), "try again later",
		}
	}
	err := read(ctx)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return refusal{http.StatusGatewayTimeout, "the request took longer than " + s.Timeout.String(),
			"narrow it with where, raise timeout under listen, or read the table with another engine"}
	}
	return err
}

// query reads the request's table as an operation, and returns what it was warned of.
func (s *Server) query(
	w http.ResponseWriter, r *http.Request, read func(context.Context, Table) (rows int64, err error),
) (id string, warnings []string, err error) {
	o := monitor.Operation{ID: uuid.NewString(), Kind: monitor.KindQuery, Started: time.Now()}
	w.Header().Set("Varve-Operation", o.ID)
	collected := &warningList{messages: []string{}}
	err = s.inTurn(r, s.reads, func(ctx context.Context) error {
		o.Timings.Wait = time.Since(o.Started).Seconds()
		return s.Tables.Open(ctx, r.PathValue("name"), slog.New(collected), func(t Table) (err error) {
			described := t.Describe()
			o.Flow = described.Flow
			o.Table = described.Name
			o.Rows, err = read(ctx, t)
			return err
		})
	})
	o.Timings.Work = time.Since(o.Started).Seconds() - o.Timings.Wait
	if o.Table != "" && r.Context().Err() == nil {
		monitor.Of(r.Context()).Record(o, withoutValues(err))
	}
	return o.ID, collected.messages, err
}

// withoutValues keeps one reader's condition, and the values that it met, out of what all can see.
func withoutValues(err error) error {
	if refused, ok := errors.AsType[refusal](err); ok {
		return refused
	} else if err != nil {
		return errors.New("the query failed; its client has the reason")
	}
	return nil
}

// warningList is a slog.Handler for one goroutine.
type warningList struct{ messages []string }

func (*warningList) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }
func (l *warningList) WithAttrs([]slog.Attr) slog.Handler             { return l }
func (l *warningList) WithGroup(string) slog.Handler                  { return l }

func (l *warningList) Handle(_ context.Context, r slog.Record) error {
	l.messages = append(l.messages, inAPITerms(r.Message))
	return nil
}
