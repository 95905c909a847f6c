// Package recompute works out what a flow's steps give for whole tables, as a SQL database would.
//
// It is what verify holds a view against, so it shares no logic with the streaming operators: they
// keep a result up change by change, and this sorts all the rows and passes over them once. Only
// the scalar expressions are the same code. Memory is bounded but for the rows of one join key
// or of one group's moving window.
package recompute

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/varve-cdc/varve/internal/collate"
	"github.com/varve-cdc/varve/internal/expr"
	"github.com/varve-cdc/varve/internal/ident"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/op"
	"github.com/varve-cdc/varve/streaming/steps"
)

// Relation is a table, or what some steps make of tables.
type Relation struct {
	Columns []record.Column

	// Each calls yield with every row, in no particular order. A row is valid only during the call.
	Each func(yield func(Row) error) error
}

// Row is a row of a relation.
type Row struct {
	Values record.Row
	Rank   []byte // sorts as the row's primary key, which settles what dedupe, first and last choose
	Time   int64  // its event time, in microseconds
}

// Query applies the steps of one flow.
type Query struct {
	Scales expr.Scales

	// SkipsBadRows leaves out a row on which an expression fails, as on_bad_record: quarantine does.
	SkipsBadRows bool

	// Other returns the relation that a join names.
	Other func(name string) (Relation, error)
}

// ErrUnrepeatable is wrapped by the error for a step whose result does not follow from the source's rows.
var ErrUnrepeatable = errors.New("its result does not follow from the source's rows alone")

// Apply returns what a watermark, which may be nil, and some steps make of a relation.
func (q Query) Apply(in Relation, watermark *steps.Watermark, all []steps.Step) (_ Relation, err error) {
	if watermark != nil {
		if in, err = q.timed(in, watermark.Column); err != nil {
			return in, err
		}
	}
	for i, step := range all {
		out, err := q.apply(in, step)
		if err != nil {
			return in, fmt.Errorf("step %d (%s): %w", i+1, step.Kind(), err)
		}
		in = checkingCollations(out, in.Columns)
	}
	return in, nil
}

// Knows reports whether a step is one that can be applied.
func Knows(step steps.Step) bool {
	switch step.(type) {
	case steps.Where, steps.Expect, steps.Select, steps.Drop, steps.Mask, steps.Dedupe, steps.Aggregate, steps.Join:
		return true
	default:
		return false
	}
}

func (q Query) apply(in Relation, step steps.Step) (Relation, error) {
	switch step := step.(type) {
	case steps.Where:
		return q.filter(in, string(step), true)
	case steps.Expect:
		return q.filter(in, step.That, step.Otherwise == "drop")
	case steps.Select:
		return q.project(in, step)
	case steps.Mask:
		return masked(in, step)
	case steps.Dedupe:
		return q.dedupe(in, step)
	case steps.Aggregate:
		return q.aggregate(in, step)
	case steps.Drop:
		return dropped(in, step), nil
	case steps.Join:
		if step.IsUnion() {
			return q.union(in, step)
		}
		return q.join(in, step)
	default:
		return in, ErrUnrepeatable
	}
}

// masked uses the daemon's own masks, as the copies of the source's tables do.
func masked(in Relation, step steps.Mask) (Relation, error) {
	masks, shape, err := step.Bind(&op.Shape{Columns: in.Columns})
	if err != nil {
		return in, err
	}
	return Relation{Columns: shape.Columns, Each: func(yield func(Row) error) error {
		return in.Each(func(row Row) (err error) {
			if row.Values, err = masks.Row(row.Values); err != nil {
				return err
			}
			return yield(row)
		})
	}}, nil
}

// checkingCollations makes a relation fail where the collation of one of some columns could not be read.
func checkingCollations(r Relation, columns []record.Column) Relation {
	return Relation{Columns: r.Columns, Each: func(yield func(Row) error) error {
		err := r.Each(yield)
		return cmp.Or(collate.Err(columns), err)
	}}
}

// badRow returns what becomes of the failure of an expression on one row.
func (q Query) badRow(err error) error {
	if q.SkipsBadRows {
		return nil
	}
	return err
}

// compile reads text as a column's exact name, or else as an expression.
func (q Query) compile(text string, columns []record.Column) (*expr.Expr, error) {
	if record.ColumnIndex(columns, text) >= 0 {
		text = quoted(text)
	}
	return q.Scales.Compile(text, columns)
}

func quoted(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// list is some expressions over one row.
type list []*expr.Expr

func (q Query) compileAll(texts []string, columns []record.Column) (compiled list, _ error) {
	for _, text := range texts {
		e, err := q.compile(text, columns)
		if err != nil {
			return nil, err
		}
		compiled = append(compiled, e)
	}
	return compiled, nil
}

// compileNamed compiles the entries of a select list, and returns the columns that they make.
func (q Query) compileNamed(texts []string, in []record.Column) (compiled list, out []record.Column, _ error) {
	for _, text := range texts {
		if record.ColumnIndex(in, text) >= 0 {
			text = quoted(text)
		}
		entry, err := expr.ParseOutput(text)
		if err != nil {
			return nil, nil, err
		}
		e, err := q.compile(entry.Text, in)
		if err != nil {
			return nil, nil, err
		}
		if at, isColumn := e.Column(); isColumn && entry.Alias == "" {
			entry.Alias = in[at].Name
		}
		compiled = append(compiled, e)
		out = append(out, e.Named(entry.Alias))
	}
	return compiled, out, nil
}

// equalityKeys returns a list whose values have equal bytes where this one's are equal in their database.
func (l list) equalityKeys() (keys list, _ error) {
	for _, e := range l {
		key, err := e.EqualityKey()
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// values returns the list's values for a row. A nil entry is NULL.
func (l list) values(row record.Row) (record.Row, error) {
	values := record.Row{}
	for _, e := range l {
		var v record.Value
		if e != nil {
			var err error
			if v, err = e.Eval(row); err != nil {
				return nil, err
			}
		}
		values = values.Append(v)
	}
	return values, nil
}

// sortKey returns bytes that are equal where SQL takes the list's values for equal, and that sort as they do.
func (l list) sortKey(values record.Row) (key []byte) {
	for i, e := range l {
		key = e.Type().AppendOrdered(key, Canonical(e.Type(), values.At(i)))
	}
	return key
}

// Canonical returns one of the values that SQL takes for equal: 0 for -0.
func Canonical(t record.Type, v record.Value) record.Value {
	if v != nil && isFloat(t) && v.Float() == 0 {
		return record.FloatValue(0)
	}
	return v
}

func isFloat(t record.Type) bool { return t.Kind == record.Float || t.Kind == record.Double }

func hasColumn(columns []record.Column, name string) bool {
	return slices.ContainsFunc(columns, func(c record.Column) bool { return strings.EqualFold(c.Name, name) })
}

// padded returns a row of exactly so many fields.
func padded(row record.Row, fields int) (whole record.Row) {
	for i := range fields {
		whole = whole.Append(row.At(i))
	}
	return whole
}

func (q Query) timed(in Relation, column string) (Relation, error) {
	at, err := q.compile(column, in.Columns)
	return Relation{Columns: in.Columns, Each: func(yield func(Row) error) error {
		return in.Each(func(row Row) error {
			v, err := at.Eval(row.Values)
			if err == nil && v == nil {
				err = errors.New("a row has no event time")
			}
			if err != nil {
				return q.badRow(err)
			}
			row.Time = v.Int()
			if at.Type().Kind.CountsNanos() {
				row.Time = time.Unix(0, row.Time).UnixMicro()
			}
			return yield(row)
		})
	}}, err
}

// filter evaluates a condition on each row. Unless drops is set, only a row on which that fails is left out.
func (q Query) filter(in Relation, condition string, drops bool) (Relation, error) {
	predicate, err := q.Scales.CompilePredicate(condition, in.Columns)
	return Relation{Columns: in.Columns, Each: func(yield func(Row) error) error {
		return in.Each(func(row Row) error {
			holds, err := predicate.Holds(row.Values)
			if err != nil {
				return q.badRow(err)
			}
			if !holds && drops {
				return nil
			}
			return yield(row)
		})
	}}, err
}

func (q Query) project(in Relation, texts []string) (Relation, error) {
	if star := slices.Index(texts, "*"); star >= 0 {
		_, listed, err := q.compileNamed(slices.Delete(slices.Clone(texts), star, star+1), in.Columns)
		if err != nil {
			return in, err
		}
		var others []string
		for _, column := range in.Columns {
			if !hasColumn(listed, column.Name) {
				others = append(others, column.Name)
			}
		}
		texts = slices.Concat(texts[:star], others, texts[star+1:])
	}
	entries, columns, err := q.compileNamed(texts, in.Columns)
	return Relation{Columns: columns, Each: func(yield func(Row) error) error {
		return in.Each(func(row Row) (err error) {
			if row.Values, err = entries.values(row.Values); err != nil {
				return q.badRow(err)
			}
			return yield(row)
		})
	}}, err
}

func (q Query) dedupe(in Relation, step steps.Dedupe) (Relation, error) {
	texts := step.Keys
	if texts == nil {
		texts = ident.OfColumns(in.Columns)
	}
	keys, err := q.compileAll(texts, in.Columns)
	if err != nil {
		return in, err
	}
	keys, err = keys.equalityKeys()
	return Relation{Columns: in.Columns, Each: func(yield func(Row) error) error {
		groups := newGroups()
		defer groups.close()
		err := in.Each(func(row Row) error {
			values, err := keys.values(row.Values)
			if err != nil {
				return q.badRow(err)
			}
			if step.Keys == nil {
				return groups.add(values, row.Rank, row)
			}
			return groups.add(keys.sortKey(values), row.Rank, row)
		})
		if err != nil {
			return err
		}
		return groups.each(func(first bool, _ []byte, row Row) error {
			if !first {
				return nil
			}
			return yield(row)
		})
	}}, err
}
