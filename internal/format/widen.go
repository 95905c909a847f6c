package format

import (
	"cmp"
	"errors"
	"slices"

	"github.com/varve-cdc/varve/record"
)

// This file widens an inferred column for a value that it cannot hold. JavaScript writes 20.00 as 20, so a file of
// whole prices may well be followed by one with 19.99.
//
// A column takes only a type to which its earlier values convert exactly. That is why whole numbers become decimals
// and not doubles, which would round a large one.

// mostPlaces is the scale up to which a column widens. It leaves room for every bigint before the point.
const mostPlaces = 19

// widening is a column with the type that it had before the record under way.
type widening struct {
	column *column
	from   record.Type
}

// widen gives a column a type that also holds a datum, if there is one. The cause is why the present one does not.
func (t *Table) widen(c *column, d Datum, cause error) bool {
	if !t.options.Widens || !c.inferred || d.Kind == Encoded || !errors.Is(cause, errMisfit) ||
		lists(t.keys, c.Name) || lists(t.options.Fixed, c.Name) {
		return false
	}
	wider, found := t.widerType(c, d)
	if found {
		t.widened = append(t.widened, widening{column: c, from: c.Type})
		c.Type = wider
	}
	return found
}

// widerType goes by what the datum would be inferred as, so 007 or 1,2 is no more a number here than in a new column.
func (t *Table) widerType(c *column, d Datum) (record.Type, bool) {
	var e evidence
	e.add(d, c.Spelling)
	mark := cmp.Or(c.DecimalMark, c.mark(), e.mark())
	own := e.choose(mark, t.continental || t.options.DecimalMark == ',')
	switch kind := c.Type.Kind; {
	case kind == record.Date:
		return own, own.Kind == record.Timestamp || own.Kind == record.TimestampTZ
	case isNumeric(own.Kind) && (kind == record.Int || kind == record.BigInt || kind == record.Decimal):
		scale := max(c.Type.Scale, e.under(mark).scale)
		return record.Type{Kind: record.Decimal, Precision: record.MaxPrecision, Scale: scale}, scale <= mostPlaces
	default:
		return record.Type{}, false
	}
}

// keepWidened ends a record that has been read.
func (t *Table) keepWidened() {
	if len(t.widened) > 0 {
		t.schema = nil
		t.widened = nil
	}
}

// undoWidened ends a record that is refused.
func (t *Table) undoWidened() {
	for _, w := range slices.Backward(t.widened) {
		w.column.Type = w.from
	}
	t.widened = nil
}
