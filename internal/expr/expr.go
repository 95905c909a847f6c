// Package expr compiles SQL expressions over rows. An expression is parsed and
// typed once, into closures that work on encoded values. NULL follows SQL's
// three-valued logic, and decimals are exact. docs/expressions.md describes the language.
//
// Inside spark(...) an expression follows Spark's rules. dialect.go explains how, and the files whose names begin with
// spark_ have those rules and the functions of docs/functions.md.
package expr

import (
	"errors"
	"slices"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// Expr is a compiled expression. It reuses its buffers, so it is for one goroutine.
type Expr struct {
	text  string
	root  *node
	reads []int

	collations []string
}

// Compile compiles an expression over rows of these columns. Its errors are usage errors.
func Compile(text string, columns []record.Column) (*Expr, error) {
	return FittedScales.Compile(text, columns)
}

// Compile is the function of that name, with these scales.
func (s Scales) Compile(text string, columns []record.Column) (*Expr, error) {
	return s.compile(text, columns, func(c *compiler, root *node) *node {
		if root.typ.Kind == untypedNull {
			return c.cast(root, stringType())
		}
		return root
	})
}

// CompilePredicate is Compile for an expression that must be boolean.
func CompilePredicate(text string, columns []record.Column) (*Expr, error) {
	return FittedScales.CompilePredicate(text, columns)
}

// CompilePredicate is the function of that name, with these scales.
func (s Scales) CompilePredicate(text string, columns []record.Column) (*Expr, error) {
	return s.compile(text, columns, (*compiler).condition)
}

// Check reports an error in an expression's syntax, for a caller that has no columns yet.
func Check(text string) error {
	if _, err := parse(text); err != nil {
		return fault.Usage("%w", locate(err, text))
	}
	return nil
}

func (s Scales) compile(text string, columns []record.Column, finish func(*compiler, *node) *node) (*Expr, error) {
	tree, err := parse(text)
	if err != nil {
		return nil, fault.Usage("%w", locate(err, text))
	}
	c := &compiler{columns: columns, scales: s}
	root := finish(c, c.expression(tree))
	if c.err != nil {
		return nil, fault.Usage("%w", locate(c.err, text))
	}
	if c.clock != nil {
		root = c.clock.tickingBefore(root)
	}
	slices.Sort(c.reads)
	return &Expr{text: text, root: root, reads: slices.Compact(c.reads), collations: c.collations}, nil
}

// Column returns the place of the column that the expression is, if it is just one.
func (e *Expr) Column() (int, bool) {
	if e.root.column == nil {
		return 0, false
	}
	return e.reads[0], true
}

// Reads returns the places of the columns that the expression names, in rising order.
func (e *Expr) Reads() []int { return slices.Clone(e.reads) }

// IsPath reports whether the expression is just a path into JSON, and so gives
// text whatever the JSON holds.
func (e *Expr) IsPath() bool { return e.root.json != nil }

// IsUntypedInSpark reports whether the expression is spark(x) of JSON or of a path into it. To Spark those have types.
func (e *Expr) IsUntypedInSpark() bool {
	return e.root.isOfSpark && (e.IsPath() || e.root.typ.Kind == record.JSON)
}

// Type returns the type of the expression's values. A bare NULL is a string.
func (e *Expr) Type() record.Type { return e.root.typ }

// Eval returns the expression's value for a row. The value may share memory with
// the row or the expression: do not change it, and copy it to keep it past the next call.
func (e *Expr) Eval(row record.Row) (record.Value, error) {
	v, err := e.root.eval(row)
	if err != nil {
		return nil, locate(err, e.text)
	}
	return v, nil
}

// Holds reports whether a predicate is TRUE for a row, and so neither FALSE nor NULL.
func (e *Expr) Holds(row record.Row) (bool, error) {
	if e.root.typ.Kind != record.Boolean {
		return false, errors.New("expr: Holds needs a boolean expression")
	}
	v, err := e.Eval(row)
	return v != nil && v.Bool(), err
}

// Ranges returns bounds, at most one a column and in the column's own type, that
// every row for which Holds is true lies within. The order is that of
// record.Type.Compare, so NaN is above every number and -0 equals 0. Where the
// conditions contradict each other, Min may be above Max.
func (e *Expr) Ranges() []record.Range {
	var ranges []record.Range
	for _, b := range intersect(e.root.bounds) {
		ranges = append(ranges, record.Range{Column: b.column.Name, Min: slices.Clone(b.low), Max: slices.Clone(b.high)})
	}
	return ranges
}
