package expr

import "github.com/varve-cdc/varve/record"

// This file has what the builders of Spark's functions share.

// kernel computes a function of values, none of which is NULL.
type kernel = func(v []record.Value) (record.Value, error)

// parameterType returns the type that a letter of sparkTyped stands for.
func parameterType(letter byte) record.Type {
	return map[byte]record.Type{
		't': stringType(), 'b': binaryType(), 'i': intType(), 'l': bigintType(), 'd': doubleType(), 'B': boolType(),
		'D': dateType(), 'T': instantType(), 'N': localType(), 'C': timeType(), 's': sizedDecimal(18, 6),
	}[letter]
}

// coerced converts arguments as Spark does. Each letter is the type of one, and the last serves for all the rest:
// t is text, b binary, i int, l bigint, d double, B boolean, D date, T timestamp, N timestamp_ntz, C time of day,
// and s seconds with six places.
func (c *compiler) coerced(letters string, arguments []*node) []*node {
	converted := make([]*node, len(arguments))
	for i, n := range arguments {
		converted[i] = c.implicit(n, parameterType(letters[min(i, len(letters)-1)]))
	}
	return converted
}

// sparkTyped makes a function that is NULL where an argument is. The letters are those of coerced.
func sparkTyped(letters string, gives record.Type, apply kernel) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		return c.strict(offset, gives, c.coerced(letters, arguments), apply)
	}
}

// textOrBinary makes a function that has one form for a first argument that is text, and another for binary.
func textOrBinary(ofText, ofBinary builder) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		if arguments[0].typ.Kind == record.Binary {
			return ofBinary(c, offset, arguments)
		}
		return ofText(c, offset, arguments)
	}
}

// swapped makes a function whose first two arguments are in the other order.
func swapped(build builder) builder {
	return func(c *compiler, offset int, arguments []*node) *node {
		if len(arguments) > 1 {
			arguments[0], arguments[1] = arguments[1], arguments[0]
		}
		return build(c, offset, arguments)
	}
}

func refusing(fix, what string) builder {
	return func(c *compiler, offset int, _ []*node) *node { return c.fail(offset, problemf(fix, "%s", what)) }
}

// total makes a node that gets all its operands' values, NULLs too.
func (c *compiler) total(offset int, t record.Type, operands []*node, apply kernel) *node {
	values := make([]record.Value, len(operands))
	return c.derived(offset, t, operands, func(row record.Row) (v record.Value, err error) {
		for i, operand := range operands {
			if values[i], err = operand.eval(row); err != nil {
				return nil, err
			}
		}
		if v, err = apply(values); err != nil {
			return nil, placed(err, offset)
		}
		return v, nil
	})
}

// constantOf returns the value of an argument that must be the same for every row, and not NULL.
func (c *compiler) constantOf(n *node, t record.Type, what string) (v record.Value, ok bool) {
	if v = c.implicit(n, t).value; v == nil {
		c.fail(n.offset, problemf("write it as a literal", "%s must be a constant", what))
	}
	return v, v != nil
}

func (c *compiler) constantText(n *node, what string) string {
	v, _ := c.constantOf(n, stringType(), what)
	return string(v)
}

func constantInt(offset int, n int64) *node { return constant(offset, intType(), record.IntValue(n)) }

// prepared returns a function that works something out from an argument's text, such as a pattern. It does so at
// compile time for a constant, and otherwise whenever the text differs from the last row's.
func prepared[T any](c *compiler, source *node, prepare func(string) (T, error)) func(record.Value) (T, error) {
	var last record.Value
	var result T
	var err error
	get := func(text record.Value) (T, error) {
		if len(text) > maxPattern {
			return result, unsupportedf("shorten it", "the pattern is longer than %d bytes", maxPattern)
		}
		if !text.Equal(last) {
			last = append(record.Value{}, text...)
			result, err = prepare(string(text))
		}
		return result, err
	}
	if source.value != nil {
		if _, err := get(source.value); err != nil {
			c.fail(source.offset, err)
		}
	}
	return get
}

// optionalInt returns an integer argument that may have been left out.
func optionalInt(v []record.Value, place int, otherwise int64) int64 {
	if place < len(v) {
		return v[place].Int()
	}
	return otherwise
}

func optionalText(v []record.Value, place int, otherwise string) string {
	if place < len(v) {
		return string(v[place])
	}
	return otherwise
}

func intResult[N int | int64](n N) (record.Value, error) { return record.IntValue(int64(n)), nil }
func boolResult(truth bool) (record.Value, error)        { return record.BoolValue(truth), nil }
func textResult(text string) (record.Value, error)       { return record.StringValue(text), nil }

// bounded refuses a result that has grown too large.
func bounded(v []byte) (record.Value, error) {
	if len(v) > longestText {
		return nil, tooLong()
	}
	return present(v), nil
}
