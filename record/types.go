// Package record defines what moves through a flow: column types, rows, change
// events and the positions that order them.
package record

import (
	"fmt"
	"slices"
)

// Kind is the family of a column type.
type Kind uint8

// The kinds of column. A stream's state holds their numbers, so a new one goes at the end.
const (
	Boolean Kind = iota + 1
	Int
	BigInt
	Float
	Double
	Decimal
	String
	Binary
	UUID
	Date
	Time
	Timestamp
	TimestampTZ
	JSON
	Array
	TimestampNS
	TimestampTZNS
)

// MaxPrecision is the most digits that a Decimal holds.
const MaxPrecision = 38

var kindNames = [...]string{
	Boolean: "boolean", Int: "int", BigInt: "bigint", Float: "float", Double: "double",
	Decimal: "decimal", String: "string", Binary: "binary", UUID: "uuid", Date: "date",
	Time: "time", Timestamp: "timestamp", TimestampTZ: "timestamptz", JSON: "json", Array: "array",
	TimestampNS: "timestamp_ns", TimestampTZNS: "timestamptz_ns",
}

// String returns the kind's name, as a pipeline file spells it.
func (k Kind) String() string {
	if k == 0 || int(k) >= len(kindNames) {
		return fmt.Sprintf("kind(%d)", uint8(k))
	}
	return kindNames[k]
}

// CountsNanos reports whether the kind is a timestamp in nanoseconds.
func (k Kind) CountsNanos() bool { return k == TimestampNS || k == TimestampTZNS }

// Type is the type of a column. Every column may hold NULL.
type Type struct {
	Kind      Kind
	Precision int   // digits of a Decimal
	Scale     int   // digits of a Decimal that follow the point
	Element   *Type // what an Array holds
}

// Equal reports whether two types are the same.
func (t Type) Equal(other Type) bool {
	if t.Kind == Array && other.Kind == Array {
		return t.Element.Equal(*other.Element)
	}
	return t == other
}

// WidensTo reports whether another type is a wider form of this one: int to bigint,
// float to double, more digits for a decimal of the same scale, or one of those for an
// array's elements. Values keep their encoding. No type widens to itself.
func (t Type) WidensTo(wider Type) bool {
	switch t.Kind {
	case Int:
		return wider.Kind == BigInt
	case Float:
		return wider.Kind == Double
	case Decimal:
		return wider.Kind == Decimal && wider.Scale == t.Scale && wider.Precision > t.Precision
	case Array:
		return wider.Kind == Array && t.Element.WidensTo(*wider.Element)
	default:
		return false
	}
}

// SharesColumn reports whether one column can hold the values of both types.
func (t Type) SharesColumn(other Type) bool {
	return t.Equal(other) || t.WidensTo(other) || other.WidensTo(t)
}

// String returns the type as a pipeline file spells it, such as decimal(12,2).
func (t Type) String() string {
	switch t.Kind {
	case Decimal:
		return fmt.Sprintf("decimal(%d,%d)", t.Precision, t.Scale)
	case Array:
		return "array<" + t.Element.String() + ">"
	default:
		return t.Kind.String()
	}
}

// Column is a named, typed place in a row.
type Column struct {
	Name string
	Type Type

	// Collation, unless nil, is how steps compare the column's values. It is set only while rows pass
	// through steps, and is never stored.
	Collation Collation `json:"-"`

	// Valueless says that the column has held only NULLs, and that its type is a stand-in until its first value.
	// It is set only while rows pass through steps.
	Valueless bool `json:",omitempty"`
}

// Collation is how a database compares the values of a column, where their bytes may not tell.
// Only the sources of this module make one.
type Collation interface {
	// String names it.
	String() string
}

// ColumnIndex returns the place of the column with exactly that name, or -1.
func ColumnIndex(columns []Column, name string) int {
	return slices.IndexFunc(columns, func(c Column) bool { return c.Name == name })
}

// Name identifies a table. Both parts are exact: they may hold dots, quotes and capitals.
type Name struct {
	Namespace string
	Table     string
}

// String returns namespace.table, for people to read.
func (n Name) String() string { return n.Namespace + "." + n.Table }

// Schema describes a source table at one point of its life. It is never
// modified: a source that sees the table change makes a new one, so comparing
// pointers is enough to notice.
type Schema struct {
	Name    Name
	Columns []Column
	Keys    []int // places in Columns; nil where a feed does not know them

	// Unchecked says that the keys are only the user's word: nothing keeps two rows from sharing them.
	Unchecked bool

	// WholeRows says that a database's table has no Keys, and is a multiset: an Update has all of its Old,
	// and a Delete all of its Row. A source copies it again after any change of its columns that alters rows.
	WholeRows bool `json:",omitempty"`

	// Collations has, by name, how a database compared the table's columns when the source was opened.
	// Steps compare any other column by its bytes.
	Collations map[string]Collation `json:"-"`

	// Valueless names a feed's columns that have held only NULLs. They are strings until a value gives them a type.
	Valueless []string `json:",omitempty"`

	// Fields, unless nil, has the identity of each column. Where it is nil, a column
	// is known by its name alone.
	Fields []Field

	// Export is the type of the sequence of a table that comes as full exports.
	Export *Type

	// Appends says that rows are only ever inserted.
	Appends bool

	// Origin is the source's own note on the table. It is committed with the
	// table's rows and handed back on the next start. It must hold no secret.
	Origin string
}

// Field identifies a column for as long as it lives, whatever it is renamed to.
// The zero Field is that of no column.
type Field struct {
	Name       string `json:"name"`                 // the one that it had when the flow met it
	Generation int    `json:"generation,omitempty"` // tells it from earlier columns of that name
}

// Field returns the identity of column i.
func (s *Schema) Field(i int) Field {
	if s.Fields == nil {
		return Field{Name: s.Columns[i].Name}
	}
	return s.Fields[i]
}

// FieldIndex returns the place of the column with an identity, or -1.
func (s *Schema) FieldIndex(field Field) int {
	for i := range s.Columns {
		if s.Field(i) == field {
			return i
		}
	}
	return -1
}
