package txlog

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/varve-cdc/varve/internal/threshold"
	"github.com/varve-cdc/varve/record"
)

// wholeBytes is how much of the source one snapshot may copy, while the log waits and its tables are locked.
const wholeBytes = 256 << 20

// Parts is how far a copy in parts has come. A source keeps it in the Origin of the table's schema, so it is committed
// with the rows. It is never modified.
type Parts struct {
	// Cursor is where the next part begins, in the source's own terms. It is empty before the first.
	Cursor string `json:"cursor,omitempty"`

	// Bounds, unless nil, are those of the only partitions that are copied.
	Bounds []string `json:"bounds,omitempty"`

	// GapFrom is the start of the gap that ends with the copy. It is zero while the table has been right all along.
	GapFrom record.Stamp `json:"gap_from,omitempty"`

	// Rows counts those read so far, and Bytes is the table's size when the copy began.
	Rows  int64 `json:"rows,omitempty"`
	Bytes int64 `json:"bytes"`
}

// NewParts returns the start of a copy that ends a gap, which may be empty. Earlier is a copy in parts that it replaces,
// or nil.
func NewParts(ended record.Gap, earlier *Parts, bytes int64) *Parts {
	if ended.From == ended.To && !earlier.hasGap() {
		return &Parts{Bytes: bytes}
	}
	return &Parts{Bytes: bytes, GapFrom: ended.To}
}

func (p *Parts) hasGap() bool { return p != nil && p.GapFrom != 0 }

// ChooseParts returns those of some tables, which are given with their sizes, that are to be copied in parts.
// The smallest are copied whole, for as long as that is over in a moment. Rate is in bytes a second, or zero.
func ChooseParts[T comparable](sizes map[T]int64, rate int64) map[T]int64 {
	left := wholeLimit(rate) / threshold.Divisor
	chosen := map[T]int64{}
	for _, table := range slices.SortedFunc(maps.Keys(sizes), func(a, b T) int { return cmp.Compare(sizes[a], sizes[b]) }) {
		if left -= sizes[table]; left < 0 {
			chosen[table] = sizes[table]
		}
	}
	return chosen
}

// IsLarge reports whether a table with no key is worth a snapshot of its own, from which it is copied in parts.
func IsLarge(bytes, rate int64) bool {
	return bytes > min(wholeBytes/8, wholeLimit(rate))/threshold.Divisor
}

func wholeLimit(rate int64) int64 {
	if rate > 0 {
		return min(wholeBytes, rate)
	}
	return wholeBytes
}

// BeginParts is BeginCopy for a copy in parts. The caller adds no rows to the transaction.
func (w *Writer) BeginParts(
	schema *record.Schema, scope *record.Scope, position record.Position, ended record.Gap, parts *Parts,
) error {
	if err := w.beginOwn(record.Change{Schema: schema, Op: record.BeginParts, Row: scope.Row()}, position, ended); err != nil {
		return err
	}
	w.PartsGap(schema.Name, parts, 0)
	return nil
}

// PartsGap records the gap of a copy in parts, which may be nil, if that has one. To is zero while it lasts.
func (w *Writer) PartsGap(table record.Name, parts *Parts, to record.Stamp) {
	if parts.hasGap() {
		w.Gap(record.Gap{Table: table, From: parts.GapFrom, To: to, Reason: record.PartsReason})
	}
}

// beginPart starts a transaction of the source's own, at the place where the log stands.
func (w *Writer) beginPart(at time.Time) (err error) {
	if err := w.Flush(); err != nil {
		return err
	}
	w.position = w.settled.Position
	w.stamp, err = w.NextStamp(w.position, at)
	w.open = err == nil
	return err
}
