package op

import (
	"cmp"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/expr"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// Where keeps the rows for which a condition is true.
type Where struct {
	Text      string
	condition *expr.Expr
}

// Bind implements Operator.
func (w *Where) Bind(inputs []*Shape) (_ *Shape, err error) {
	w.condition, err = inputs[0].Scales.CompilePredicate(w.Text, inputs[0].Columns)
	return inputs[0], err
}

// Process implements Operator.
func (w *Where) Process(c *Context, _ int, it *Item) error {
	holds, err := w.condition.Holds(it.Row)
	if holds {
		c.Emit(*it)
	}
	return err
}

// Expect counts the rows for which a condition is not true, and keeps them, drops them or stops.
type Expect struct {
	ExpectOptions
	condition *expr.Expr
}

// Violation is an error that stops the flow, whatever is done with bad records.
type Violation struct{ Err error }

func (v Violation) Error() string { return v.Err.Error() }

func (v Violation) Unwrap() error { return v.Err }

// Bind implements Operator.
func (e *Expect) Bind(inputs []*Shape) (_ *Shape, err error) {
	e.condition, err = inputs[0].Scales.CompilePredicate(e.That, inputs[0].Columns)
	return inputs[0], err
}

// Process implements Operator.
func (e *Expect) Process(c *Context, _ int, it *Item) error {
	holds, err := e.condition.Holds(it.Row)
	switch {
	case err != nil:
		return err
	case holds || it.Retract || it.Tense == Restated:
	case e.Otherwise == "fail":
		return Violation{fault.Errorf("a row fails the expectation %s: %s", e.Name, expr.Conceal(e.That)).
			Fix("correct the record, or set otherwise to warn or drop")}
	default:
		c.Failed++
	}
	if holds || e.Otherwise != "drop" {
		c.Emit(*it)
	}
	return nil
}

// Select computes new rows. The entry * is all the columns that no other entry names with AS.
type Select struct {
	Texts []string

	entries []selected
	values  []record.Value
	row     record.Row
}

type selected struct {
	place int // of an input column, where value is nil
	value *expr.Expr
}

// Bind implements Operator.
func (s *Select) Bind(inputs []*Shape) (*Shape, error) {
	in := inputs[0]
	out := &Shape{NotNull: inputs[0].NotNull}
	s.entries = nil
	s.values = make([]record.Value, len(in.Columns))
	var listed []record.Column
	var values []*expr.Expr
	for _, text := range s.Texts {
		var column record.Column
		var value *expr.Expr
		if text != "*" {
			var err error
			if column, value, err = compileOutput(text, in); err != nil {
				return nil, err
			}
		}
		listed = append(listed, column)
		values = append(values, value)
	}
	for i, value := range values {
		var err error
		if value != nil {
			place, plain := value.Column()
			if plain {
				value = nil
			}
			s.entries = append(s.entries, selected{place, value})
			out.Columns, err = AddColumn(out.Columns, listed[i])
		} else {
			for place, column := range in.Columns {
				replaced := slices.ContainsFunc(listed, func(c record.Column) bool {
					return strings.EqualFold(c.Name, column.Name)
				})
				if !replaced && err == nil {
					s.entries = append(s.entries, selected{place: place})
					out.Columns, err = AddColumn(out.Columns, column)
				}
			}
		}
		if err != nil {
			return nil, err
		}
	}
	for _, key := range in.Keys {
		at := slices.Index(s.entries, selected{place: record.ColumnIndex(in.Columns, key)})
		if at < 0 {
			out.Keys = nil
			out.NotNull = false
			break
		}
		out.Keys = append(out.Keys, out.Columns[at].Name)
	}
	return out, nil
}

// compileOutput compiles an entry of a list that has no aggregates, and names its column.
func compileOutput(text string, in *Shape) (record.Column, *expr.Expr, error) {
	output := expr.Output{Text: text}
	if record.ColumnIndex(in.Columns, text) < 0 {
		var err error
		if output, err = expr.ParseOutput(text); err != nil {
			return record.Column{}, nil, err
		}
	}
	if len(output.Calls) > 0 {
		return record.Column{}, nil, fault.Errorf("%s calls an aggregate", expr.Conceal(text)).
			Fix("put it under the select of an aggregate step")
	}
	value, err := Compile(output.Text, in)
	if err != nil {
		return record.Column{}, nil, err
	}
	if place, plain := value.Column(); plain {
		output.Alias = cmp.Or(output.Alias, in.Columns[place].Name)
	}
	if output.Alias == "" {
		return record.Column{}, nil, unnamed(text)
	}
	return value.Named(output.Alias), value, nil
}

func unnamed(text string) error {
	return fault.Errorf("%s has no name", expr.Conceal(text)).
		Fix("write %s AS name", expr.Conceal(text))
}

// Process implements Operator.
func (s *Select) Process(c *Context, _ int, it *Item) (err error) {
	it.Row.Split(s.values)
	s.row = s.row[:0]
	for at, entry := range s.entries {
		var v record.Value
		if entry.value == nil {
			v = s.values[entry.place]
		} else if !c.blanks(at) { // it might fail on the NULLs that stand for forgotten values
			if v, err = entry.value.Eval(it.Row); err != nil {
				return err
			}
		}
		s.row = s.row.Append(v)
	}
	out := *it
	out.Row = c.Keep(s.row)
	c.Emit(out)
	return nil
}

// Drop leaves some columns out.
type Drop struct {
	Columns []string
	Select
}

// Bind implements Operator.
func (d *Drop) Bind(inputs []*Shape) (*Shape, error) {
	var dropped []int
	for _, name := range d.Columns {
		column, err := Compile(name, inputs[0])
		if err != nil {
			return nil, err
		}
		dropped = append(dropped, column.Reads()...)
	}
	d.Texts = nil
	for at, column := range inputs[0].Columns {
		if column.Name != "" && !slices.Contains(dropped, at) {
			d.Texts = append(d.Texts, `"`+strings.ReplaceAll(column.Name, `"`, `""`)+`"`)
		}
	}
	if d.Texts == nil {
		return nil, fault.Errorf("no column is left").
			Fix("drop fewer")
	}
	return d.Select.Bind(inputs)
}
