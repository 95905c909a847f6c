package statement

import (
	"slices"
	"strconv"
	"strings"
)

// DefinedColumn is a column as ADD, MODIFY or CHANGE defines it, where that is plain enough to be sure of.
type DefinedColumn struct {
	Name string

	// Was is the name of the column that is modified. It is empty for one that is added.
	Was string

	Type    Type
	NotNull bool

	// Default is the text of a literal. It is nil where there is no default, or that is NULL.
	Default *string
}

// Type is a column's type, as a statement or the catalog spells it.
type Type struct {
	Name      string   `json:"name"` // It is in lower case, and is the catalog's where a type has several.
	Arguments []string `json:"arguments,omitempty"`
	Unsigned  bool     `json:"unsigned,omitempty"`
}

// ParseType reads a type as the catalog gives it.
func ParseType(text string) (Type, bool) {
	ts := tokenize(text, 0)
	t, isPlain := ts.columnType()
	return t, isPlain && len(ts) == 0
}

// definedColumn returns nil for a clause that does anything else, or anything more.
func definedColumn(ts tokens) *DefinedColumn {
	verb := ts.next()
	isColumn := ts.take("COLUMN")
	var c DefinedColumn
	switch {
	case ts.peek().is("IF") || !ts.peek().isName():
		return nil
	case verb.is("ADD") && (isColumn || !startsConstraint(ts)):
	case verb.is("MODIFY"):
		c.Was = ts.peek().text
	case verb.is("CHANGE"):
		c.Was = ts.next().text
	default:
		return nil
	}
	c.Name = ts.next().text
	var isPlain bool
	c.Type, isPlain = ts.columnType()
	for isPlain && len(ts) > 0 {
		isPlain = c.attribute(&ts)
	}
	if !isPlain {
		return nil
	}
	return &c
}

// attribute reads one of a column's attributes, and reports whether it is one that sets no value by itself.
func (c *DefinedColumn) attribute(ts *tokens) bool {
	switch {
	case ts.take("NOT", "NULL"):
		c.NotNull = true
	case ts.take("NULL"), ts.take("FIRST"):
	case ts.take("DEFAULT", "NULL"):
		c.Default = nil
	case ts.take("DEFAULT"):
		text, isLiteral := ts.literal()
		c.Default = &text
		return isLiteral
	case ts.take("AFTER"), ts.take("COMMENT"):
		ts.next()
	case ts.take("CHARACTER", "SET"), ts.take("CHARSET"), ts.take("COLLATE"):
		return !strings.EqualFold(ts.next().text, "binary")
	default:
		return false
	}
	return true
}

// literal reads a number, a truth value, or a string with no escape in it.
func (ts *tokens) literal() (text string, _ bool) {
	switch {
	case ts.take("TRUE"):
		return "1", true
	case ts.take("FALSE"):
		return "0", true
	case ts.peek().kind == literal:
		text = ts.next().text
		return text, !strings.Contains(text, `\`)
	case ts.take("-"):
		text = "-"
	}
	whole := ts.next()
	text += whole.text
	isNumber := whole.isDigits()
	if ts.take(".") {
		fraction := ts.next()
		text += "." + fraction.text
		isNumber = isNumber && fraction.isDigits()
	}
	return text, isNumber
}

func (t token) isDigits() bool { return t.kind == word && strings.Trim(t.text, "0123456789") == "" }

// columnType reads a type, and reports whether it is one of those that Widens knows.
func (ts *tokens) columnType() (t Type, _ bool) {
	t.Name = strings.ToLower(ts.next().text)
	if ts.take("(") {
		for more := true; more; more = ts.take(",") {
			argument := ts.next()
			if strings.Contains(argument.text, `\`) {
				return t, false
			}
			t.Arguments = append(t.Arguments, argument.text)
		}
		if !ts.take(")") {
			return t, false
		}
	}
	ts.take("SIGNED")
	t.Unsigned = ts.take("UNSIGNED")
	switch t.Name {
	case "bool", "boolean":
		t.Name = "tinyint"
	case "integer":
		t.Name = "int"
	case "numeric":
		t.Name = "decimal"
	}
	if t.integerRank() >= 0 {
		t.Arguments = nil // A display width does not bear on the values.
	}
	others := []string{"decimal", "double", "char", "varchar", "enum", "set", "date", "datetime"}
	return t, t.integerRank() >= 0 || t.textRank() >= 0 || slices.Contains(others, t.Name)
}

func (t Type) integerRank() int {
	return slices.Index([]string{"tinyint", "smallint", "mediumint", "int", "bigint"}, t.Name)
}

func (t Type) textRank() int {
	return slices.Index([]string{"tinytext", "text", "mediumtext", "longtext"}, t.Name)
}

// Argument returns one of a type's numbers, or the fallback where it is left out.
func (t Type) Argument(at, fallback int) int {
	if at >= len(t.Arguments) {
		return fallback
	}
	n, _ := strconv.Atoi(t.Arguments[at]) // The server has accepted it.
	return n
}

// Digits returns a decimal's precision and scale.
func (t Type) Digits() (precision, scale int) { return t.Argument(0, 10), t.Argument(1, 0) }

// Widens reports whether a column can go from an earlier type to this one with no change of any value.
func (t Type) Widens(was Type) bool {
	switch {
	case t.integerRank() >= 0 && was.integerRank() >= 0:
		isWider := t.integerRank() > was.integerRank()
		return t.Unsigned == was.Unsigned && (isWider || t.Name == was.Name) || was.Unsigned && isWider
	case t.textRank() >= 0:
		return t.Arguments == nil &&
			(was.Name == "varchar" && t.Name != "tinytext" || was.textRank() >= 0 && t.textRank() >= was.textRank())
	case t.Name != was.Name || t.Unsigned != was.Unsigned:
		return false
	case t.Name == "varchar" || t.Name == "char" || t.Name == "datetime":
		return t.Argument(0, 0) >= was.Argument(0, 0)
	case t.Name == "decimal":
		precision, scale := t.Digits()
		hadPrecision, hadScale := was.Digits()
		return scale == hadScale && precision >= hadPrecision
	case t.Name == "enum" || t.Name == "set":
		return len(t.Arguments) >= len(was.Arguments) && slices.Equal(t.Arguments[:len(was.Arguments)], was.Arguments)
	default:
		return slices.Equal(t.Arguments, was.Arguments)
	}
}
