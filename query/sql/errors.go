package sql

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/query/sql/driver"
	"github.com/varve-cdc/varve/query/sql/internal/lex"
	"github.com/varve-cdc/varve/query/sql/internal/tree"
)

// The SQLSTATEs, by PostgreSQL's names for them.
const (
	ProtocolViolation     = "08P01"
	FeatureNotSupported   = "0A000"
	CardinalityViolation  = "21000"
	NumericOutOfRange     = "22003"
	InvalidDatetimeFormat = "22007"
	DivisionByZero        = "22012"
	InvalidEncoding       = "22021"
	InvalidParameterValue = "22023"
	InvalidText           = "22P02"
	ReadOnlyTransaction   = "25006"
	InvalidStatementName  = "26000"
	InvalidAuthorization  = "28000"
	InvalidPassword       = "28P01"
	InvalidCursorName     = "34000"
	InvalidCatalogName    = "3D000"
	SyntaxOrAccessRule    = "42000"
	InsufficientPrivilege = "42501"
	SyntaxError           = "42601"
	AmbiguousColumn       = "42702"
	UndefinedColumn       = "42703"
	UndefinedObject       = "42704"
	GroupingError         = "42803"
	DatatypeMismatch      = "42804"
	WrongObjectType       = "42809"
	UndefinedFunction     = "42883"
	UndefinedTable        = "42P01"
	UndefinedParameter    = "42P02"
	DuplicateCursor       = "42P03"
	DuplicateStatement    = "42P05"
	AmbiguousAlias        = "42P09"
	DiskFull              = "53100"
	OutOfMemory           = "53200"
	TooManyConnections    = "53300"
	ProgramLimitExceeded  = "54000"
	NotInRequiredState    = "55000"
	CannotChangeSetting   = "55P02"
	QueryCanceled         = "57014"
	AdminShutdown         = "57P01"
	IOError               = "58030"
	InternalError         = "XX000"
)

// Error is the failure of a statement.
type Error struct {
	Code    string // its SQLSTATE
	Message string
	Fix     string

	// Offset is that of the byte at fault in the text that was given, or -1.
	Offset int

	// Operation is the id of the query, if it had begun.
	Operation string

	// IsSignal says that a script has raised it on purpose.
	IsSignal bool
}

func (e *Error) Error() string { return fault.Text(e.Message, e.Fix) }

// Hint implements fault.Hinted.
func (e *Error) Hint() string { return e.Fix }

// Errorf returns an error that has no place yet.
func Errorf(code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...), Offset: -1}
}

// WithFix returns the error with a hint, which is formatted as by fmt.Sprintf.
func (e *Error) WithFix(format string, args ...any) *Error {
	fixed := *e
	fixed.Fix = fmt.Sprintf(format, args...)
	return &fixed
}

// At returns the error with the place at which an offset of an edited text was written.
func (e *Error) At(text lex.Text, offset int) *Error {
	placed := *e
	if offset >= 0 {
		placed.Offset = text.Origin(offset)
	}
	return &placed
}

// PositionIn returns the error's place in the text that was given, in characters from 1. It is 0 if there is none.
func (e *Error) PositionIn(text string) int {
	if e.Offset < 0 || e.Offset > len(text) {
		return 0
	}
	return utf8.RuneCountInString(text[:e.Offset]) + 1
}

// IsMistake reports whether the statement is at fault, whatever the tables hold.
func (e *Error) IsMistake() bool {
	mistakes := []string{ReadOnlyTransaction, FeatureNotSupported, InvalidCatalogName, InvalidParameterValue, CannotChangeSetting}
	return !e.IsSignal && (strings.HasPrefix(e.Code, "42") || slices.Contains(mistakes, e.Code))
}

// AsError gives any error a SQLSTATE.
func AsError(err error) *Error {
	if own, ok := errors.AsType[*Error](err); ok {
		return own
	}
	e := &Error{Code: InternalError, Offset: -1}
	e.Message, e.Fix = fault.Split(err)
	switch {
	case errors.Is(err, context.Canceled):
		return errCanceled
	case errors.Is(err, merge.ErrNoTable):
		e.Code = UndefinedTable
	case fault.IsUsage(err):
		e.Code = InvalidParameterValue
	case fault.IsTransient(err) || errors.As(err, new(*fs.PathError)):
		e.Code = IOError
	}
	return e
}

var (
	errCanceled = Errorf(QueryCanceled, "the query was canceled")
	errReadOnly = Errorf(ReadOnlyTransaction, "Varve's SQL only reads").
			WithFix("change the data in its source; here, write a SELECT")
)

// explain turns DuckDB's error for an edited text into the user's terms.
func (s *Service) explain(err error, text lex.Text) *Error {
	refusal, ok := errors.AsType[*driver.Error](err)
	if !ok {
		return AsError(err)
	}
	e := Errorf(codeOf(refusal), "")
	e.Message, e.Fix, _ = strings.Cut(refusal.Message, "\n")
	e.Fix = strings.TrimSpace(e.Fix)
	if strings.Contains(e.Fix, "scalar_subquery_error_on_multiple_rows") {
		e.Fix = "give the subquery a LIMIT 1, or a narrower WHERE"
	}
	switch e.Code {
	case ReadOnlyTransaction:
		return errReadOnly.At(text, 0)
	case DivisionByZero:
		return Errorf(e.Code, divisionByZero).WithFix("divide by NULLIF(…, 0)")
	case UndefinedFunction:
		if strings.Contains(e.Message, "divide(INTERVAL") {
			e.Fix = "multiply the interval, as in span * 0.5"
		}
	case OutOfMemory:
		return s.outOfMemory()
	case DiskFull:
		return Errorf(e.Code, "the query would spill more than %s, or than the disk has", size(s.limits.Spill)).
			WithFix("narrow it, or raise spill or memory under sql")
	}
	return e.At(text, refusal.Position)
}

func (s *Service) outOfMemory() *Error {
	return Errorf(OutOfMemory, "the query needs more than %s of memory", size(s.limits.Memory)).
		WithFix("narrow it, or raise memory under sql")
}

func codeOf(e *driver.Error) string {
	// The first that fits counts. An empty class or text fits all.
	for _, rule := range []struct{ class, text, code string }{
		{tree.NotAQuery, "", ReadOnlyTransaction},
		{"Parser", "", SyntaxError},
		{"Catalog", "Function with name", UndefinedFunction},
		{"Catalog", "Table with name", UndefinedTable},
		{"Catalog", "", UndefinedObject},
		{"Binder", "Referenced column", UndefinedColumn},
		{"Binder", "does not have a column", UndefinedColumn},
		{"Binder", "Referenced table", UndefinedTable},
		{"Binder", "Ambiguous reference to table", AmbiguousAlias},
		{"Binder", "Ambiguous reference", AmbiguousColumn},
		{"Binder", "GROUP BY", GroupingError},
		{"Binder", "aggregate", GroupingError},
		{"Binder", "No function matches", UndefinedFunction},
		{"Binder", "Cannot compare", UndefinedFunction},
		{"Binder", "Cannot mix", DatatypeMismatch},
		{"Binder", "", SyntaxOrAccessRule},
		{"Invalid Input", divisionByZero, DivisionByZero},
		{"Conversion", "out of range for the destination", NumericOutOfRange},
		{"Conversion", "field", InvalidDatetimeFormat},
		{"Conversion", "", InvalidText},
		{"Out of Range", "", NumericOutOfRange},
		{"Divide by Zero", "", DivisionByZero},
		{"Invalid Input", "More than one row", CardinalityViolation},
		{"Invalid Input", "prepared statement parameters", UndefinedParameter},
		{"Invalid Input", "", InvalidParameterValue},
		{"", "max_temp_directory_size", DiskFull},
		{"IO", "No space left", DiskFull},
		{"Out of Memory", "", OutOfMemory},
		{"Permission", "", InsufficientPrivilege},
		{"Not implemented", "", FeatureNotSupported},
		{"INTERRUPT", "", QueryCanceled},
		{"IO", "", IOError},
	} {
		if (rule.class == "" || rule.class == e.Class) && strings.Contains(e.Message, rule.text) {
			return rule.code
		}
	}
	return InternalError
}
