package expr

import (
	"bytes"
	"cmp"
	"regexp"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/varve-cdc/varve/internal/collate"
	"github.com/varve-cdc/varve/record"
)

// A path into JSON has no type until it meets one. By itself it is text: a
// string without its quotes, and anything else as it was written.

func jsonType() record.Type { return record.Type{Kind: record.JSON} }

// suffixed applies a cast or a step.
func (c *compiler) suffixed(from *node, s *suffix) *node {
	offset := s.Pos.Offset
	switch {
	case s.Cast != nil:
		return c.writtenCast(c.storable(from), s.Cast)
	case s.Member != "":
		key := nameOf(s.Member)
		if s.Member[0] == '\'' {
			key = unquote(s.Member)
		}
		return c.asInSpark(offset, (*compiler).variantPart, []*node{from, constantString(offset, key)})
	case s.Subscript != nil:
		return c.subscript(offset, from, c.expression(s.Subscript))
	case c.inSpark() && !isAtomic(from.typ) && s.Field != "":
		return c.sparkPart(offset, from, constantString(offset, s.Field))
	case c.inSpark() && !isAtomic(from.typ) && s.Key != "":
		return c.sparkPart(offset, from, constantString(offset, unquote(s.Key)))
	default:
		return c.step(from, s)
	}
}

// subscript compiles from[key].
func (c *compiler) subscript(offset int, from, key *node) *node {
	s := &suffix{}
	s.Pos.Offset = offset
	switch {
	case c.inSpark() && !isAtomic(from.typ):
		return c.sparkPart(offset, from, key)
	case key.quoted:
		s.Key = "'" + strings.ReplaceAll(string(key.value), "'", "''") + "'"
	case key.literal:
		s.Index = key.typ.Format(key.value)
	case from.typ.Kind == record.Array:
		return c.asInSpark(offset, (*compiler).arrayGet, []*node{from, c.integer(key)})
	default:
		return c.fail(key.offset, problemf("write meta['name'] or meta[0]", "a step into JSON must be a literal"))
	}
	return c.step(from, s)
}

// step goes one level into JSON or an array.
func (c *compiler) step(from *node, s *suffix) *node {
	offset := s.Pos.Offset
	index, err := strconv.Atoi(s.Index)
	if s.Index != "" && (err != nil || index < 0) {
		return c.fail(offset, problemf("count from 0, as in tags[0]", "%s is not a place in an array", quote(s.Index)))
	}
	if from.typ.Kind == record.Array && s.Index != "" {
		return c.element(offset, from, index)
	}
	if !isText(from.typ) && from.typ.Kind != untypedNull {
		return c.fail(offset, problemf("use a path on a json column only", "%s has no such parts", from.describe()))
	}
	find := func(parent gjson.Result) gjson.Result { return elementOf(parent, index) }
	switch {
	case s.Field != "":
		find = func(parent gjson.Result) gjson.Result { return memberOf(parent, s.Field, strings.EqualFold) }
	case s.Key != "":
		key := unquote(s.Key)
		find = func(parent gjson.Result) gjson.Result {
			return memberOf(parent, key, func(a, b string) bool { return a == b })
		}
	}
	part := c.strict(from.offset, jsonType(), []*node{c.cast(from, jsonType())},
		func(v []record.Value) (record.Value, error) {
			if found := find(gjson.ParseBytes(v[0])); found.Type != gjson.Null {
				return record.StringValue(strings.TrimSpace(found.Raw)), nil
			}
			return nil, nil
		})
	return c.pathTo(part, from.collation.OfPaths())
}

// pathTo makes a path of the JSON that it leads to.
func (c *compiler) pathTo(part *node, collation *collate.Collation) *node {
	n := c.strict(part.offset, stringType(), []*node{part}, func(v []record.Value) (record.Value, error) {
		return plainText(v[0]), nil
	})
	n.json = part
	n.collation = collation
	return n
}

func plainText(json record.Value) record.Value {
	if json[0] == '"' {
		return record.StringValue(gjson.ParseBytes(json).Str)
	}
	return json
}

// memberOf prefers a member of exactly that name, and of two such the last, as most readers of JSON do.
func memberOf(object gjson.Result, name string, alike func(a, b string) bool) (found gjson.Result) {
	if !object.IsObject() {
		return found
	}
	object.ForEach(func(key, value gjson.Result) bool {
		if key.Str == name || !found.Exists() && alike(key.Str, name) {
			found = value
		}
		return true
	})
	return found
}

func elementOf(array gjson.Result, index int) gjson.Result {
	if !array.IsArray() {
		return gjson.Result{}
	}
	return array.Get(strconv.Itoa(index))
}

func (c *compiler) element(offset int, array *node, index int) *node {
	return c.strict(offset, *array.typ.Element, []*node{array}, func(v []record.Value) (record.Value, error) {
		rest := record.Row(v[0])
		for i := 0; i < index && len(rest) > 0; i++ {
			_, rest = rest.Next()
		}
		return rest.At(0), nil
	})
}

// alignPath is align for a path and a number or another path. Numbers are
// compared digit by digit, because JSON's fit no one type.
func (c *compiler) alignPath(path, other *node) (left, right *node, order func(x, y record.Value) int) {
	if other.json != nil {
		how, _ := collate.Resolve(path.collation, other.collation, collate.Equality) // The caller reports a refusal.
		return path.json, other.json, func(x, y record.Value) int {
			a, isA := parseNumeral(string(x))
			b, isB := parseNumeral(string(y))
			if isA && isB {
				return a.compare(b)
			}
			if how.Left != nil {
				return bytes.Compare(how.Left(nil, plainText(x)), how.Right(nil, plainText(y)))
			}
			return stringType().Compare(plainText(x), plainText(y))
		}
	}
	number := c.strict(path.offset, path.typ, []*node{path}, func(v []record.Value) (record.Value, error) {
		if _, ok := parseNumeral(string(v[0])); !ok {
			return nil, problemf("to get NULL for such a value, write TRY_CAST(... AS double)",
				"%s is compared with a number, and is not one", quote(string(v[0])))
		}
		return v[0], nil
	})
	return number, c.cast(other, stringType()), func(x, y record.Value) int {
		a, _ := parseNumeral(string(x))
		b, _ := parseNumeral(string(y))
		return a.compare(b)
	}
}

func (n numeral) sign() int {
	switch {
	case n.digits == "":
		return 0
	case n.negative:
		return -1
	default:
		return 1
	}
}

func (n numeral) compare(other numeral) int {
	return cmp.Or(cmp.Compare(n.sign(), other.sign()), n.sign()*cmp.Or(
		cmp.Compare(len(n.digits)+n.exponent, len(other.digits)+other.exponent),
		strings.Compare(strings.TrimRight(n.digits, "0"), strings.TrimRight(other.digits, "0"))))
}

var pathStep = regexp.MustCompile(`^(?:\.([^.\[]+)|\[(\d+)\]|\['([^']*)'\])`)

// jsonValue follows a path such as $.a[0]['b c'].
func (c *compiler) jsonValue(offset int, arguments []*node) *node {
	rest, ok := strings.CutPrefix(string(arguments[1].value), "$")
	n := arguments[0]
	for ok = ok && rest != "" && len(rest) <= maxPattern; ok && rest != ""; {
		groups := pathStep.FindStringSubmatch(rest)
		if ok = groups != nil; ok {
			s := &suffix{Index: groups[2]}
			s.Pos.Offset = offset
			rest = rest[len(groups[0]):]
			if s.Index == "" {
				s.Key = sqlQuote(groups[1]+groups[3], "'")
			}
			n = c.step(n, s)
		}
	}
	if !ok {
		return c.fail(arguments[1].offset, problemf("write it as '$.items[0].name'", "this is not a JSON path"))
	}
	return n
}

// arrayLength counts the elements of an array column, or of a JSON array.
func (c *compiler) arrayLength(offset int, arguments []*node) *node {
	n := arguments[0]
	if n.typ.Kind != record.Array {
		n = c.cast(c.text(n), jsonType())
	}
	return c.strict(offset, bigintType(), []*node{n}, func(v []record.Value) (record.Value, error) {
		var count int64
		if n.typ.Kind == record.Array {
			for rest := record.Row(v[0]); len(rest) > 0; count++ {
				_, rest = rest.Next()
			}
		} else if array := gjson.ParseBytes(v[0]); array.IsArray() {
			count = array.Get("#").Int()
		} else {
			return nil, nil
		}
		return record.IntValue(count), nil
	})
}
