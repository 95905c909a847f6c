package expr

import (
	"slices"
	"unicode/utf8"

	"github.com/varve-cdc/varve/record"
)

// bound says that a column is not NULL and lies in [low, high]. A nil end is open.
type bound struct {
	column    record.Column
	low, high record.Value
}

// limitOn returns a constant in the type of the column it is compared with, or
// nil. Rounding is safe in either direction: the column has no value strictly
// between the constant and its neighbours, and bounds are inclusive.
func limitOn(column, limit *node) record.Value {
	if column.column == nil || limit.value == nil {
		return nil
	}
	if isExact(column.typ) && isFloat(limit.typ) {
		return nil // many of the column's values round to this one double
	}
	if isNanos(limit.typ) && len(limit.value) > 8 {
		return nil // see comparableNanos
	}
	if isText(column.typ) != isText(limit.typ) {
		return nil // Spark's dialect converts the column, whose order is then another.
	}
	convert := conversion(limit.typ, column.typ)
	if convert == nil {
		return nil
	}
	v, err := convert(limit.value)
	if err != nil {
		return nil
	}
	return v
}

// prefixBounds bounds a column whose text starts with prefix.
func prefixBounds(column *node, prefix string) []bound {
	if column.column == nil || prefix == "" {
		return nil
	}
	within := bound{column: *column.column, low: record.StringValue(prefix)}
	for runes := []rune(prefix); len(runes) > 0 && utf8.ValidString(prefix); runes = runes[:len(runes)-1] {
		if last := len(runes) - 1; utf8.ValidRune(runes[last] + 1) {
			runes[last]++
			within.high = record.StringValue(string(runes))
			break
		}
	}
	return []bound{within}
}

func indexOf(bounds []bound, column record.Column) int {
	return slices.IndexFunc(bounds, func(b bound) bool { return b.column.Name == column.Name })
}

// intersect merges bounds that all hold into one a column.
func intersect(bounds []bound) []bound {
	var merged []bound
	for _, b := range bounds {
		i := indexOf(merged, b.column)
		if i < 0 {
			merged = append(merged, b)
			continue
		}
		m, t := &merged[i], b.column.Type
		if t.Compare(b.low, m.low) > 0 {
			m.low = b.low
		}
		if m.high == nil || b.high != nil && t.Compare(b.high, m.high) < 0 {
			m.high = b.high
		}
	}
	return merged
}

// hull returns the bounds that hold whichever of the terms is TRUE.
func hull(terms []*node) []bound {
	result := intersect(terms[0].bounds)
	for _, term := range terms[1:] {
		var widened []bound
		for _, b := range intersect(term.bounds) {
			i := indexOf(result, b.column)
			if i < 0 {
				continue
			}
			r, t := result[i], b.column.Type
			if t.Compare(b.low, r.low) < 0 {
				r.low = b.low
			}
			if b.high == nil || r.high != nil && t.Compare(b.high, r.high) > 0 {
				r.high = b.high
			}
			if r.low != nil || r.high != nil {
				widened = append(widened, r)
			}
		}
		result = widened
	}
	return result
}
