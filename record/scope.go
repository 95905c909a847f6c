package record

import "slices"

// Scope is some of a table's rows: those whose value in one column of its key lies in any of some spans.
type Scope struct {
	Column int
	Spans  []Span
}

// Span has the values from one and below another, or just that one where the two are equal. A nil bound is no bound.
type Span struct{ From, Below Value }

// Has reports whether a value, which has the column's type, is in the scope.
func (s *Scope) Has(t Type, v Value) bool {
	return slices.ContainsFunc(s.Spans, func(span Span) bool {
		if span.From != nil && span.From.Equal(span.Below) {
			return t.Compare(v, span.From) == 0
		}
		return t.Compare(v, span.From) >= 0 && (span.Below == nil || t.Compare(v, span.Below) < 0)
	})
}

// Row returns the scope as the Row of an EndParts. That of nil is nil.
func (s *Scope) Row() Row {
	if s == nil {
		return nil
	}
	row := Row{}.AppendInt(int64(s.Column))
	for _, span := range s.Spans {
		row = row.Append(span.From).Append(span.Below)
	}
	return row
}

// ScopeOf is the inverse of Scope.Row.
func ScopeOf(row Row) *Scope {
	if len(row) == 0 {
		return nil
	}
	column, row := slices.Clone(row).Next()
	s := &Scope{Column: int(column.Int())}
	for len(row) > 0 {
		var span Span
		span.From, row = row.Next()
		span.Below, row = row.Next()
		s.Spans = append(s.Spans, span)
	}
	return s
}
