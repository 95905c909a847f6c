package sql

import (
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/varve-cdc/varve/query/sql/internal/lex"
	"github.com/varve-cdc/varve/record"
)

// TypeName returns what DuckDB calls a type.
func TypeName(t record.Type) string {
	switch t.Kind {
	case record.Array:
		return TypeName(*t.Element) + "[]"
	case record.Float:
		return "real"
	case record.Binary:
		return "blob"
	case record.TimestampTZNS:
		return "timestamp_ns"
	default:
		return t.String()
	}
}

// Quote returns a string as a constant, which takes the type that its place needs.
func Quote(text string) string { return lex.Quote(text) }

// Literal returns a constant expression for a value.
func Literal(t record.Type, v record.Value) string {
	text := "NULL"
	switch {
	case v == nil:
	case t.Kind == record.Array:
		var elements []string
		for rest := record.Row(v); len(rest) > 0; {
			v, rest = rest.Next()
			elements = append(elements, Literal(*t.Element, v))
		}
		text = "[" + strings.Join(elements, ", ") + "]"
	case t.Kind == record.Binary:
		text = fmt.Sprintf("from_hex('%s')", hex.EncodeToString(v))
	default:
		text = lex.Quote(t.Format(v))
	}
	return fmt.Sprintf("CAST(%s AS %s)", text, TypeName(t))
}

func leafOf(t record.Type) record.Type {
	for t.Kind == record.Array {
		t = *t.Element
	}
	return t
}

// withLeaf returns a type with another at the bottom of its arrays.
func withLeaf(t record.Type, kind record.Kind) record.Type {
	if t.Kind == record.Array {
		return record.Type{Kind: record.Array, Element: new(withLeaf(*t.Element, kind))}
	}
	return record.Type{Kind: kind}
}

// DistinctNames returns columns in which no two names differ only in case, or not at all: sum, sum_2.
func DistinctNames(columns []record.Column) []record.Column {
	distinct := make([]record.Column, len(columns))
	taken := map[string]bool{}
	for i, column := range columns {
		distinct[i] = column
		for n := 2; taken[strings.ToLower(distinct[i].Name)]; n++ {
			distinct[i].Name = fmt.Sprintf("%s_%d", column.Name, n)
		}
		taken[strings.ToLower(distinct[i].Name)] = true
	}
	return distinct
}

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
