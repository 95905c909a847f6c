package record

import "slices"

// Scope is the rows of a table that a copy may delete. It tells them by their values in one column.
type Scope struct {
	// Column is -1 for a reader that lacks it. The scope then has none of that reader's rows.
	Column int

	// Spans, unless nil, have the only rows that are copied.
	Spans Spans

	// Spared have rows that stay, whether or not the copy has them.
	Spared Spans
}

// Span has the values from one and below another, or just that one where the two are equal. A nil bound is no bound.
type Span struct{ From, Below Value }

// Spans has the values that any of its spans has. NULL is never among them.
type Spans []Span

// Has reports whether a row is in the scope. A nil scope has all.
func (s *Scope) Has(columns []Column, row Row) bool {
	return s == nil || s.Covers(columns, row) && !s.Spared.has(columns[s.Column].Type, row.At(s.Column))
}

// Covers is Has without regard to Spared.
func (s *Scope) Covers(columns []Column, row Row) bool {
	return s == nil || s.Column >= 0 && (s.Spans == nil || s.Spans.has(columns[s.Column].Type, row.At(s.Column)))
}

// Row returns the scope as the Row of a change that begins a copy. That of nil is nil.
func (s *Scope) Row() Row {
	if s == nil {
		return nil
	}
	row := Row{}.AppendInt(int64(s.Column)).AppendInt(int64(len(s.Spans)))
	for _, span := range slices.Concat(s.Spans, s.Spared) {
		row = row.Append(span.From).Append(span.Below)
	}
	return row
}

// ScopeOf is the inverse of Scope.Row, for a table whose columns are in other places. Places moves some there.
func ScopeOf(row Row, places func(columns []int) []int) *Scope {
	if len(row) == 0 {
		return nil
	}
	column, row := slices.Clone(row).Next()
	count, row := row.Next()
	s := &Scope{Column: -1}
	if moved := places([]int{int(column.Int())}); len(moved) > 0 {
		s.Column = moved[0]
	}
	for len(row) > 0 {
		var span Span
		span.From, row = row.Next()
		span.Below, row = row.Next()
		if len(s.Spans) < int(count.Int()) {
			s.Spans = append(s.Spans, span)
		} else {
			s.Spared = append(s.Spared, span)
		}
	}
	return s
}

func (s Span) isPoint() bool { return s.From != nil && s.From.Equal(s.Below) }

// isBelowEnd reports whether a value, or nil for the least, is below the end of a span that is no point.
func (s Span) isBelowEnd(t Type, v Value) bool { return s.Below == nil || t.Compare(v, s.Below) < 0 }

func (s Span) has(t Type, v Value) bool {
	if s.isPoint() {
		return t.Compare(v, s.From) == 0
	}
	return v != nil && t.Compare(v, s.From) >= 0 && s.isBelowEnd(t, v)
}

func (ss Spans) has(t Type, v Value) bool {
	return slices.ContainsFunc(ss, func(span Span) bool { return span.has(t, v) })
}

// With returns the values of two lists, in which spans that touch are one. Points and ranges must not be mixed.
func (ss Spans) With(t Type, others Spans) (joined Spans) {
	all := slices.Concat(ss, others)
	slices.SortFunc(all, func(a, b Span) int { return t.Compare(a.From, b.From) })
	for _, span := range all {
		last := len(joined) - 1
		switch {
		case last < 0 || joined[last].Below != nil && t.Compare(span.From, joined[last].Below) > 0:
			joined = append(joined, span)
		case joined[last].Below != nil && span.isBelowEnd(t, joined[last].Below):
			joined[last].Below = span.Below
		}
	}
	return joined
}

// Without returns the values that another list lacks. Points and ranges must not be mixed.
func (ss Spans) Without(t Type, others Spans) Spans {
	for _, other := range others {
		var left Spans
		for _, span := range ss {
			left = append(left, span.without(t, other)...)
		}
		ss = left
	}
	return ss
}

func (s Span) without(t Type, other Span) (left Spans) {
	switch {
	case s.isPoint() && other.has(t, s.From):
		return nil
	case s.isPoint() || !s.isBelowEnd(t, other.From) || !other.isBelowEnd(t, s.From):
		return Spans{s}
	}
	if t.Compare(s.From, other.From) < 0 {
		left = append(left, Span{From: s.From, Below: other.From})
	}
	if other.Below != nil && s.isBelowEnd(t, other.Below) {
		left = append(left, Span{From: other.Below, Below: s.Below})
	}
	return left
}
