package stage

import (
	"cmp"
	"slices"
	"time"

	"github.com/varve-cdc/varve/record"
)

// Options say how one source table is kept. A listed column that the table
// lacks is passed over, so that one list can serve many tables.
type Options struct {
	Into record.Name

	// SCDType is 1 to keep current rows only, or 2 to keep every version.
	SCDType int

	// Stored picks the columns that reach the target. Key columns always do.
	Stored Columns

	// Tracked picks the columns whose change starts a new version.
	Tracked Columns

	// OfSteps says that the changes are the result of steps, and no feed. NULL is then a value of
	// a key column, as it is to GROUP BY, and a delete or an update has the whole row that it takes away.
	OfSteps bool

	// Bounds has other names for the columns of a version's start and end, where it is not empty.
	Bounds [2]string

	// KeepsFirst makes a version keep the untracked values with which it began, and not show the last.
	KeepsFirst bool

	// Metadata asks for columns about each version: start_op, end_op, transaction, position and recorded_at.
	Metadata []string

	Masks Masks

	// MasksBefore are the masks in front of the steps that lead to the table.
	MasksBefore Masks

	OnNewColumn Policy

	// Retain, unless zero, is how long after its end Stage.Expire drops a version.
	Retain time.Duration

	// Feed is nil where the table is a database's.
	Feed *Feed

	// The stage sets these fields.
	forgotten    *Forgotten
	storedBefore Columns
	shared       bool

	// copying says that the schema is that of a copy, which may give the table another key.
	copying bool
}

// Feed says how to read events that may come in any order, and more than once.
type Feed struct {
	// Keys are the key columns. Nil takes those that the source gives.
	Keys []string

	// SequenceBy are SQL expressions that order a key's events. The first gives
	// versions their bounds, and the rest break ties. Nil takes the order that the
	// source gives: that of an envelope, or of full exports.
	SequenceBy []string

	// Deletes and Truncates are SQL conditions, unless empty, that make an event one.
	Deletes, Truncates string

	// IgnoreNullUpdates makes a NULL take the column's previous value.
	IgnoreNullUpdates bool

	// LateEvents, unless nil, bounds what must be kept in order to place late events.
	LateEvents *Lateness

	// Enveloped says that the source's messages name their own operations.
	Enveloped bool
}

// Lateness is how far an event may be behind the highest sequence before it.
type Lateness struct {
	// Amount is in nanoseconds for a duration, and otherwise in the units of the sequence.
	Amount int64

	IsDuration bool
}

// Columns picks columns by name. The zero value picks all.
type Columns struct {
	// Only lists the only columns that are picked, unless it is nil.
	Only []string `json:"only,omitempty"`

	Except []string `json:"except,omitempty"`
}

// Picks reports whether a column is picked.
func (c Columns) Picks(name string) bool {
	return (c.Only == nil || slices.Contains(c.Only, name)) && !slices.Contains(c.Except, name)
}

// PicksField is Picks for a column that may have been renamed. A list may give its present
// name or its first, so a rename neither lets an excluded column in nor drops a chosen one.
func (c Columns) PicksField(name string, field record.Field) bool {
	lists := func(names []string) bool { return slices.Contains(names, name) || slices.Contains(names, field.Name) }
	return (c.Only == nil || lists(c.Only)) && !lists(c.Except)
}

func (c Columns) equal(other Columns) bool {
	return sameSet(c.Only, other.Only) && sameSet(c.Except, other.Except)
}

func sameSet[T cmp.Ordered](a, b []T) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

// CheckAgainst reports why a source table could not go on in the history that has been committed for it.
func (o Options) CheckAgainst(c Committed, source *record.Schema) error {
	o.storedBefore = c.meta.Stored
	o.copying = true
	_, err := newLayout(o.withRowID(source), o, storedSchema(c.Snapshot.Stored().Table, c.meta))
	return err
}

// Check reports why a source table could not be kept with these options.
func (o Options) Check(source *record.Schema) error {
	_, err := newLayout(o.withRowID(source), o, nil)
	return err
}

// ShowsLatest reports whether a table's current rows are meant to have a column as the source does. What the table has
// forgotten may be nil.
func (o Options) ShowsLatest(forgotten *Forgotten, column string, field record.Field) bool {
	isUpdated := !o.KeepsFirst || o.Tracked.PicksField(column, field)
	return o.Stored.PicksField(column, field) && !forgotten.HasColumn(column, field) && isUpdated
}
