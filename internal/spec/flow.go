package spec

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/steps"
)

// Flow is an entry under flows, whether it was written in YAML or in SQL.
type Flow struct {
	Name string

	// ID is the name under which the flow's state and tables are stored. It is Name, unless the flow was renamed.
	ID string

	Kind FlowKind

	// A flow reads some tables of a source, or else the flow whose ID is Upstream.
	Input    Input
	Upstream string

	// Trigger is zero for real time.
	Trigger time.Duration

	Watermark  *steps.Watermark
	Steps      []steps.Step
	OutputMode string

	// Materialized says that no edit of its steps may apply only from then on.
	Materialized bool

	// Joined are the tables of sources that its steps join.
	Joined []JoinedInput

	// AutoCDC, unless nil, follows the steps. A flow that has none has its options in Input.
	AutoCDC *AutoCDC

	// OnNewColumn is for a flow without Auto CDC. It is ignore or fail, or else empty.
	OnNewColumn string

	Into     []Destination
	LateInto *Destination
}

// FlowKind is what a flow makes of its input.
type FlowKind int

// The kinds of flow.
const (
	Stores   FlowKind = iota // It keeps a source's tables as they are, with Auto CDC.
	Relays                   // It publishes a source's changes as they are, whatever their tables.
	Computes                 // It passes one table through its steps, which may be none.
)

// JoinedInput is the other side of a join, where that is no flow.
type JoinedInput struct {
	ID        string // The join knows it by this.
	Input     Input
	Watermark *steps.Watermark
}

// Destination is an entry of into.
type Destination struct {
	Target string

	// Table has an empty part where that is taken from the source's table or the flow. A topic is a table.
	Table record.Name
}

// String spells the destination as into does.
func (d Destination) String() string {
	parts := []string{d.Target, d.Table.Namespace, d.Table.Table}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ".")
}

// Place returns the name that a table has in the destination.
func (d Destination) Place(table record.Name) record.Name {
	return record.Name{
		Namespace: cmp.Or(d.Table.Namespace, table.Namespace),
		Table:     cmp.Or(d.Table.Table, table.Table),
	}
}

// Table returns the name that a flow's computed rows have where into gives none: main.<flow>, or
// where Auto CDC keeps one table of a database, that table's.
func (f Flow) Table() record.Name {
	if named := f.Input.Named(); f.AutoCDC != nil && len(named) == 1 {
		return named[0]
	}
	return PlainTable(f.ID)
}

// Reads returns the IDs of the flows and the joined inputs that a flow reads.
func (f Flow) Reads() (ids []string) {
	if f.Upstream != "" {
		ids = append(ids, f.Upstream)
	}
	for _, join := range steps.All[steps.Join](f.Steps) {
		if join.With != "" {
			ids = append(ids, join.With)
		}
	}
	return ids
}

// Inputs returns all that a flow reads of sources.
func (f *Flow) Inputs() (inputs []*Input) {
	if f.Upstream == "" {
		inputs = append(inputs, &f.Input)
	}
	for i := range f.Joined {
		inputs = append(inputs, &f.Joined[i].Input)
	}
	return inputs
}

// FlowID returns the ID of the flow that a stored name comes from, such as a writer's or a joined input's.
func FlowID(stored string) string {
	id, _, _ := strings.Cut(stored, "+")
	return id
}

// ErasuresWriter returns the name under which the record of a writer's erasures is committed.
func ErasuresWriter(writer string) string { return writer + "+erasures" }
