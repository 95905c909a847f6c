// Package script runs SQL scripts, as Spark's SQL scripting has them: blocks, variables, conditions, loops and handlers.
// It evaluates nothing itself: each expression is a query of the session.
//
// It is exported only for the rest of Varve, and any release may change it.
package script

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/query/sql"
	"github.com/varve-cdc/varve/query/sql/driver"
	"github.com/varve-cdc/varve/query/sql/internal/lex"
	"github.com/varve-cdc/varve/record"
)

// Runner runs scripts in a session. What one declares outside a block lasts for the next.
type Runner struct {
	session *sql.Session
	show    func(*sql.Result) error

	scope *scope

	// handling is the error whose handler is running, or nil.
	handling *sql.Error
}

// scope has what a block or a FOR declares.
type scope struct {
	outer *scope

	// name may be written in front of its variables.
	name      string
	variables map[string]*variable
	handlers  []declareHandler

	// isHandling keeps its handlers from the errors of one of them.
	isHandling bool
}

type variable struct {
	typeName string

	// literal is its value as a constant of that type.
	literal string
}

// NewRunner is given what to do with each result that has rows.
func NewRunner(session *sql.Session, show func(*sql.Result) error) *Runner {
	return &Runner{session: session, show: show, scope: &scope{variables: map[string]*variable{}}}
}

func parse(text string) ([]statement, error) {
	p := &parser{source: lex.Text{SQL: text}, tokens: lex.Scan(text)}
	statements := p.statementsUntil()
	return statements, p.err
}

// IsComplete reports whether a text ends with a semicolon that ends a statement, and not one within a block.
func IsComplete(text string) bool {
	tokens := lex.Scan(text)
	if len(tokens) == 0 {
		return true
	}
	last := tokens[len(tokens)-1]
	_, err := parse(text)
	return last.Is(";") && (err == nil || sql.AsError(err).Offset < last.End)
}

// Run runs nothing unless the whole script can be read. It stops at the first error that no handler takes.
func (r *Runner) Run(ctx context.Context, text string) error {
	statements, err := parse(text)
	if err != nil {
		return err
	}
	err = r.runAll(ctx, statements)
	if passed, ok := errors.AsType[unhandled](err); ok {
		return passed.cause
	}
	if errors.As(err, new(exit)) {
		return nil
	}
	return err
}

// These errors end statements on their way out, and no handler sees them.
type (
	// exit ends the block whose EXIT handler has run.
	exit struct{ scope *scope }

	// unhandled has been offered to all the handlers in scope.
	unhandled struct{ cause error }
)

func (exit) Error() string        { return "a handler has ended the block" }
func (u unhandled) Error() string { return u.cause.Error() }
func (j jump) Error() string      { return "a jump to " + j.label }

func (r *Runner) runAll(ctx context.Context, statements []statement) error {
	for _, s := range statements {
		if err := r.runHandled(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

// runHandled runs a statement, and the innermost handler that takes its error.
func (r *Runner) runHandled(ctx context.Context, s statement) error {
	err := r.run(ctx, s)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	failure, ok := errors.AsType[*sql.Error](err)
	if !ok {
		return err
	}
	for owner := r.scope; owner != nil; owner = owner.outer {
		if handler := owner.handlerFor(failure.Code); handler != nil {
			return r.handle(ctx, owner, handler, failure)
		}
	}
	return unhandled{failure}
}

// handlerFor prefers a handler that names the SQLSTATE to one for its class.
func (s *scope) handlerFor(code string) *declareHandler {
	class := anyException
	if strings.HasPrefix(code, "02") {
		class = notFound
	}
	for _, condition := range []string{code, class} {
		for i, handler := range s.handlers {
			if !s.isHandling && slices.Contains(handler.conditions, condition) {
				return &s.handlers[i]
			}
		}
	}
	return nil
}

// handle runs a handler in the scope that has declared it.
func (r *Runner) handle(ctx context.Context, owner *scope, handler *declareHandler, failure *sql.Error) error {
	interrupted, earlier := r.scope, r.handling
	r.scope = owner
	r.handling = failure
	owner.isHandling = true
	err := r.runHandled(ctx, handler.body)
	owner.isHandling = false
	r.handling = earlier
	r.scope = interrupted
	if err == nil && handler.exits {
		return exit{owner}
	}
	return err
}

func (r *Runner) run(ctx context.Context, s statement) error {
	switch s := s.(type) {
	case plain:
		return r.runPlain(ctx, s.text)
	case block:
		return r.runBlock(ctx, s)
	case declareVariables:
		return r.declare(ctx, s)
	case declareHandler:
		r.scope.handlers = append(r.scope.handlers, s)
	case assignment:
		return r.assign(ctx, s)
	case choice:
		return r.choose(ctx, s)
	case loop:
		return r.repeat(ctx, s)
	case forEach:
		return r.runForEach(ctx, s)
	case jump:
		return s
	case signal:
		return r.raise(ctx, s)
	}
	return nil
}

func (r *Runner) execute(ctx context.Context, text lex.Text) (*sql.Result, error) {
	return r.session.Execute(ctx, sql.Statement{Text: text, Variables: r.literalOf})
}

func (r *Runner) runPlain(ctx context.Context, text lex.Text) error {
	result, err := r.execute(ctx, text)
	if err != nil {
		return err
	}
	defer result.Close()
	if result.Columns == nil {
		return nil
	}
	return r.show(result)
}

// enter begins a scope, which lasts until leave is called.
func (r *Runner) enter(name string) (leave func()) {
	outer := r.scope
	r.scope = &scope{outer: outer, name: name, variables: map[string]*variable{}}
	return func() { r.scope = outer }
}

func (r *Runner) runBlock(ctx context.Context, b block) error {
	defer r.enter(b.label)()
	err := r.runAll(ctx, b.body)
	if errors.Is(err, exit{r.scope}) || errors.Is(err, jump{label: b.label}) {
		return nil
	}
	return err
}

func (r *Runner) choose(ctx context.Context, c choice) error {
	for _, b := range c.branches {
		holds, err := r.holds(ctx, b.condition)
		if err != nil {
			return err
		}
		if holds {
			return r.runAll(ctx, b.body)
		}
	}
	return r.runAll(ctx, c.otherwise)
}

// round runs a loop's body once, and reports whether the loop goes on.
func (r *Runner) round(ctx context.Context, label string, body []statement) (goesOn bool, _ error) {
	switch err := r.runAll(ctx, body); {
	case errors.Is(err, jump{label: label}):
		return false, nil
	case err == nil || errors.Is(err, jump{label: label, iterates: true}):
		return ctx.Err() == nil, ctx.Err()
	default:
		return false, err
	}
}

func (r *Runner) repeat(ctx context.Context, l loop) error {
	for {
		if l.while != nil {
			if holds, err := r.holds(ctx, *l.while); !holds {
				return err
			}
		}
		if goesOn, err := r.round(ctx, l.label, l.body); !goesOn {
			return err
		}
		if l.until != nil {
			if holds, err := r.holds(ctx, *l.until); holds || err != nil {
				return err
			}
		}
	}
}

// errLeft ends the rows of a FOR.
var errLeft = errors.New("the loop was left")

func (r *Runner) runForEach(ctx context.Context, f forEach) error {
	result, err := r.execute(ctx, f.query)
	if err != nil {
		return err
	}
	defer result.Close()
	err = result.Each(func(row record.Row) error {
		defer r.enter(f.row)()
		for i, column := range result.Columns {
			r.scope.variables[strings.ToLower(column.Name)] = variableOf(column, row.At(i))
		}
		goesOn, err := r.round(ctx, f.label, f.body)
		if !goesOn && err == nil {
			return errLeft
		}
		return err
	})
	if errors.Is(err, errLeft) {
		return nil
	}
	return err
}

func (r *Runner) raise(ctx context.Context, s signal) error {
	switch {
	case s.code == "" && r.handling != nil:
		return r.handling
	case s.code == "":
		return sql.Errorf(sql.SyntaxError, "RESIGNAL is outside a handler").WithFix("write SIGNAL").At(lex.Text{}, s.offset)
	}
	message := "the script has signalled " + s.code
	if s.message != nil {
		_, row, err := r.onlyRow(ctx, wrap(*s.message, "SELECT CAST((", ") AS text)"))
		if err != nil {
			return err
		}
		if row.At(0) != nil {
			message = string(row.At(0))
		}
	}
	raised := sql.Errorf(s.code, "%s", message).At(lex.Text{}, s.offset)
	raised.IsSignal = true
	return raised
}

// onlyRow runs a query that may have one row at most. With none, all its values are NULL.
func (r *Runner) onlyRow(ctx context.Context, query lex.Text) (columns []driver.Column, only record.Row, err error) {
	result, err := r.execute(ctx, query)
	if err != nil {
		return nil, nil, err
	}
	defer result.Close()
	err = result.Each(func(row record.Row) error {
		if only != nil {
			return sql.Errorf(sql.CardinalityViolation, "the query gives more than one row").WithFix("add LIMIT 1").At(query, 0)
		}
		only = slices.Clone(row)
		return nil
	})
	return result.Columns, only, err
}

// holds is false for NULL.
func (r *Runner) holds(ctx context.Context, condition lex.Text) (bool, error) {
	columns, row, err := r.onlyRow(ctx, wrap(condition, "SELECT (", ")"))
	if err != nil || row.At(0) == nil {
		return false, err
	}
	if t := columns[0].Type; t.Kind != record.Boolean {
		return false, sql.Errorf(sql.DatatypeMismatch, "the condition is of type %s", t).WithFix("compare it with something").At(condition, 0)
	}
	return row.At(0).Bool(), nil
}

func variableOf(column driver.Column, value record.Value) *variable {
	v := &variable{typeName: sql.TypeName(column.Type), literal: sql.Literal(column.Type, value)}
	if column.Interval {
		v.typeName = "interval"
		v.literal = fmt.Sprintf("CAST(%s AS interval)", v.literal)
	}
	return v
}

// find returns nil for a name that is no variable's.
func (r *Runner) find(name []string) *variable {
	for s := r.scope; s != nil; s = s.outer {
		v := s.variables[strings.ToLower(name[len(name)-1])]
		if v != nil && (len(name) == 1 || len(name) == 2 && strings.EqualFold(name[0], s.name)) {
			return v
		}
	}
	return nil
}

func (r *Runner) literalOf(name []string) (string, bool) {
	if v := r.find(name); v != nil {
		return v.literal, true
	}
	return "", false
}

// valueAs evaluates an expression once. The type may be empty.
func (r *Runner) valueAs(ctx context.Context, expression lex.Text, typeName string) (*variable, error) {
	query := wrap(expression, "SELECT (", ")")
	if typeName != "" {
		query = wrap(expression, "SELECT CAST((", ") AS "+typeName+")")
	}
	columns, row, err := r.onlyRow(ctx, query)
	if err != nil {
		return nil, err
	}
	v := variableOf(columns[0], row.At(0))
	if columns[0].Type.Kind == record.JSON && typeName != "" { // It may stand for a struct or a map.
		v.literal = fmt.Sprintf("CAST(%s AS %s)", v.literal, typeName)
		v.typeName = typeName
	}
	return v, nil
}

func (r *Runner) declare(ctx context.Context, d declareVariables) error {
	value := lex.Text{SQL: "NULL"}
	if d.value != nil {
		value = *d.value
	}
	v, err := r.valueAs(ctx, value, d.typeName)
	if err != nil {
		return err
	}
	for _, name := range d.names {
		r.scope.variables[strings.ToLower(name)] = new(*v)
	}
	return nil
}

func (r *Runner) assign(ctx context.Context, a assignment) error {
	variables := make([]*variable, len(a.names))
	for i, name := range a.names {
		variables[i] = r.find([]string{name.Value()})
		switch {
		case variables[i] != nil:
		case a.isExplicit || !r.session.HasSetting(name.Value()):
			return sql.Errorf(sql.UndefinedObject, "there is no variable or setting %q", name.Value()).
				WithFix("DECLARE it first; the limits of a query are under sql in the pipeline file").At(lex.Text{}, name.Start)
		default:
			return r.runPlain(ctx, a.whole)
		}
	}
	columns, row, err := r.onlyRow(ctx, a.query)
	if err != nil {
		return err
	}
	if len(columns) != len(variables) {
		return sql.Errorf(sql.SyntaxError, "%d variables are set from %d columns", len(variables), len(columns)).At(a.query, 0)
	}
	for i, v := range variables {
		given := variableOf(columns[i], row.At(i))
		if given.typeName != v.typeName {
			// The constant stands where the query was written, for the place of an error.
			constant := a.query.Edit([]lex.Edit{{End: len(a.query.SQL), Text: given.literal}})
			if given, err = r.valueAs(ctx, constant, v.typeName); err != nil {
				return err
			}
		}
		v.literal = given.literal
	}
	return nil
}
