package txlog

import (
	"log/slog"
	"slices"

	"github.com/varve-cdc/varve/record"
)

// ResyncFix is the way past changes that cannot be read.
const ResyncFix = "run `varve resync`, which copies the tables again, keeps their history, " +
	"and records the span as a gap; " +
	"`on_lost_position: resync` on the source does that unasked"

// MaybeSharedKey is the reason for the gap before a resync of a table whose key no index checks, where steps
// read it. They let two rows with one key pass until the copy, so that the resync can get that far.
const MaybeSharedKey = "two rows may have shared a key before the resync"

// OpenGap is a gap that lasts until its table is copied. A source keeps it in
// the Origin of the table's schema, where a restart finds it.
type OpenGap struct {
	From   record.Stamp `json:"from"`
	Reason string       `json:"reason"`

	// OtherKey says that the copy will bring keys that cannot be compared with those of the history.
	OtherKey bool `json:"other_key,omitempty"`

	// Bounds, unless nil, are those of the only partitions that may be wrong, in the source's own terms.
	Bounds []string `json:"bounds,omitempty"`
}

// Of returns the gap as a flow records it.
func (g OpenGap) Of(table record.Name) record.Gap {
	return record.Gap{Table: table, From: g.From, Reason: g.Reason}
}

// Warn tells the user that the gap has begun.
func (g OpenGap) Warn(log *slog.Logger, table record.Name) {
	what := "the table"
	if g.Bounds != nil {
		what = "part of the table"
	}
	log.Warn(what+" will be copied again, and its history has a gap until then",
		"table", table.String(), "reason", g.Reason, "from", g.From.String())
}

// WithOtherKey returns the gap, which may be nil, with OtherKey set.
func (g *OpenGap) WithOtherKey() *OpenGap {
	if g == nil {
		return nil
	}
	return &OpenGap{From: g.From, Reason: g.Reason, OtherKey: true}
}

// BringsOtherKey reports whether there is a gap, and it has OtherKey.
func (g *OpenGap) BringsOtherKey() bool { return g != nil && g.OtherKey }

// OtherKeyReason is that of the gap until the copy with which a table takes another key.
const OtherKeyReason = "the table has another key"

// SameKey reports whether two schemas of a table have the same key columns, in types whose values are alike.
func SameKey(a, b *record.Schema) bool {
	return len(a.Keys) == len(b.Keys) && !slices.ContainsFunc(a.Keys, func(key int) bool {
		other := b.FieldIndex(a.Field(key))
		return !slices.Contains(b.Keys, other) || !a.Columns[key].Type.SharesColumn(b.Columns[other].Type)
	})
}

// Unite returns the bounds of two sets of partitions as one. Nil stands for the whole table.
func Unite(a, b []string) []string {
	if a == nil || b == nil {
		return nil
	}
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}
