package op

import (
	"strings"
	"time"

	"github.com/varve-cdc/varve/record"
)

// The JSON of these options is part of a stream's stored signature, so a tag must not change.
// Their texts are SQL expressions or the names of columns.

// ExpectOptions are a named condition.
type ExpectOptions struct {
	Name      string `json:"name"`
	That      string `json:"that"`
	Otherwise string `json:"otherwise"` // This is warn, drop or fail.
}

// DedupeOptions say which rows are duplicates. No keys are all the columns.
type DedupeOptions struct {
	Keys            []string      `json:"keys"`
	TTL             time.Duration `json:"ttl,omitempty"`
	WithinWatermark bool          `json:"within_watermark,omitempty"`
}

// AggregateOptions say how rows are grouped. At most one of Size, Gap and Preceding is set.
type AggregateOptions struct {
	GroupBy []string `json:"group_by,omitempty"`
	Select  []string `json:"select"`

	Size      time.Duration `json:"size,omitempty"`
	Slide     time.Duration `json:"slide,omitempty"` // It is set where Size is.
	Gap       time.Duration `json:"gap,omitempty"`
	Preceding time.Duration `json:"preceding,omitempty"`
}

// JoinOptions say how two streams are joined.
type JoinOptions struct {
	With     string        `json:"with"`   // This is the ID of the right stream.
	Prefix   string        `json:"prefix"` // It is put on the right's columns whose names are taken.
	Keys     []string      `json:"keys"`
	WithKeys []string      `json:"with_keys"`
	Within   time.Duration `json:"within,omitempty"`
	Type     string        `json:"type"` // This is inner, left, right, full or union.

	// Forever says that rows which do not change are kept without a bound in time.
	Forever bool `json:"forever,omitempty"`

	// SameColumns has a union refuse two sides that differ in their columns, or in the order of those.
	SameColumns bool `json:"same_columns,omitempty"`
}

// IsUnion reports whether the two streams are not paired, and the result has the rows of both.
func (o JoinOptions) IsUnion() bool { return o.Type == "union" }

// IsOuter reports whether a side's rows are kept without a partner. The left side is 0.
func (o JoinOptions) IsOuter(side int) bool {
	return o.Type == "full" || o.Type == [...]string{"left", "right"}[side]
}

// RightName returns the name of the right side's flow, table or source.
func (o JoinOptions) RightName() string { return strings.TrimSuffix(o.Prefix, "_") }

// AsOfOptions say how each row is looked up in a Type 2 table.
type AsOfOptions struct {
	Target string      `json:"target"`
	Table  record.Name `json:"table"`
	Keys   []string    `json:"keys"`
	At     string      `json:"at"`
	Type   string      `json:"type"` // This is inner or left.

	// These may change without harm to the rows that wait.
	MaxWait      time.Duration `json:"-"`
	OnIncomplete string        `json:"-"` // This is fail, latest or nulls.
}

// ExplodeOptions say which array gives a row for each of its elements.
type ExplodeOptions struct {
	Array string `json:"array"`
	As    string `json:"as"`

	// Position, unless empty, names a column for the element's place, from 0.
	Position string `json:"position,omitempty"`

	// Outer keeps a row whose array is empty or NULL.
	Outer bool `json:"outer,omitempty"`
}

// TopOptions say which rows of each group are kept.
type TopOptions struct {
	Keys    []string `json:"keys,omitempty"`
	OrderBy []Order  `json:"order_by"`
	Limit   int      `json:"limit"`

	// Rank, unless empty, names a column for the row's place, from 1.
	Rank string `json:"rank,omitempty"`
}

// Order is one entry of an ORDER BY.
type Order struct {
	Text       string `json:"text"`
	Descending bool   `json:"descending,omitempty"`
	NullsLast  bool   `json:"nulls_last,omitempty"`
}
