package op

import (
	"encoding/binary"
	"encoding/json"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/varve-cdc/varve/internal/expr"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// Explode gives a row for each element of an array, or of a JSON array.
type Explode struct {
	ExplodeOptions

	array *expr.Expr
	width int
	row   record.Row
}

// Bind implements Operator.
func (e *Explode) Bind(inputs []*Shape) (_ *Shape, err error) {
	in := inputs[0]
	if e.array, err = Compile(e.Array, in); err != nil {
		return nil, err
	}
	element := record.Type{Kind: record.JSON}
	switch t := e.array.Type(); {
	case t.Kind == record.Array:
		element = *t.Element
	case e.array.IsUntypedInSpark():
		element = record.Type{Kind: record.String}
	case t.Kind != record.JSON && !e.array.IsPath() && !e.array.IsValueless():
		return nil, fault.Errorf("%s is %s, and no array", expr.Conceal(e.Array), t).
			Fix("split it, or cast it to json")
	}
	e.width = len(in.Columns)
	out := &Shape{Columns: slices.Clone(in.Columns)}
	if e.Position != "" {
		if out.Columns, err = AddColumn(out.Columns, record.Column{Name: e.Position, Type: record.Type{Kind: record.Int}}); err != nil {
			return nil, err
		}
		if in.Keys != nil {
			out.Keys = append(slices.Clip(in.Keys), e.Position)
			out.NotNull = in.NotNull && !e.Outer
		}
	}
	out.Columns, err = AddColumn(out.Columns, record.Column{Name: e.As, Type: element})
	return out, err
}

// Process implements Operator.
func (e *Explode) Process(c *Context, _ int, it *Item) error {
	elements, err := e.elements(it.Row)
	if err != nil {
		return err
	}
	if len(elements) == 0 && e.Outer {
		c.Emit(e.itemFor(c, it, 0, nil, nil))
	}
	for at, element := range elements {
		c.Emit(e.itemFor(c, it, at, record.IntValue(int64(at)), element))
	}
	return nil
}

func (e *Explode) itemFor(c *Context, it *Item, at int, position, element record.Value) Item {
	e.row = Padded(e.row[:0], it.Row, e.width)
	if e.Position != "" {
		e.row = e.row.Append(position)
	}
	e.row = e.row.Append(element)
	out := *it
	out.Row = c.Keep(e.row)
	if it.ID != nil {
		out.ID = binary.BigEndian.AppendUint32(slices.Clip(it.ID), uint32(at))
	}
	return out
}

func (e *Explode) elements(row record.Row) (elements []record.Value, _ error) {
	array, err := e.array.Eval(row)
	if array == nil || err != nil {
		return nil, err
	}
	if e.array.Type().Kind == record.Array {
		for rest := record.Row(array); len(rest) > 0; {
			var element record.Value
			element, rest = rest.Next()
			elements = append(elements, element)
		}
		return elements, nil
	}
	var parts []json.RawMessage
	if json.Unmarshal(array, &parts) != nil {
		return nil, fault.Errorf("%s holds JSON that is no array", expr.Conceal(e.Array)).
			Fix("correct the record, or leave it out with a where")
	}
	for _, part := range parts {
		element, err := e.elementOf(part)
		if err != nil {
			return nil, err
		}
		elements = append(elements, element)
	}
	return elements, nil
}

// elementOf returns a part of a JSON array. For an expression of Spark's it is text, in which numbers would be misordered.
func (e *Explode) elementOf(part json.RawMessage) (record.Value, error) {
	switch parsed := gjson.ParseBytes(part); {
	case parsed.Type == gjson.Null:
		return nil, nil
	case !e.array.IsUntypedInSpark():
		return record.Value(part), nil
	case parsed.Type == gjson.Number:
		return nil, fault.Errorf("%s is JSON that holds numbers, which have no type there", expr.Conceal(e.Array)).
			Fix("write explode(from_json(x, 'array<bigint>')), with the type that they have")
	case parsed.Type == gjson.String:
		return record.StringValue(parsed.Str), nil
	default:
		return record.Value(part), nil
	}
}
