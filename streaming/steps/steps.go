// Package steps has the kinds of step of a streaming flow. Each is one file here, and one entry in the list of kinds.
//
// A step implements [Step], and either [Stateless] or [Stateful]. It may also implement [Traceable] and
// [Partitionable], and is treated with caution where it does not. Only the steps that reach outside their stream are
// known to the engine by their types: [Join], [AsOfJoin], [Exec], [Transform] and [Route].
//
// It is exported only for the rest of Varve, and any release may change it.
package steps

import (
	"slices"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/streaming/op"
)

// Step is the options of one step. It is a value, and is never modified.
//
// Its JSON is stored in its stream's signature, and state is of no use under another signature. So an option that
// does not bear on the state is tagged "-", and one that is added later is tagged omitempty.
type Step interface {
	// Kind returns the step's key in the pipeline file.
	Kind() string

	// Texts returns the expressions and the names of columns with which it reads its input.
	Texts() []string
}

// Stateless is a step that keeps nothing from one row to the next.
type Stateless interface {
	Step
	Operator() op.Operator
}

// Stateful is a step that keeps state by key.
type Stateful interface {
	Step

	// Plan says how the step runs on an input, or why it cannot. The error goes on from "step 2 (dedupe)".
	Plan(in Input) (Plan, error)
}

// Input is what a step follows, before that has columns.
type Input struct {
	op.Traits

	// Appends says that the flow's output mode is append, so a result can be given only once it is final.
	Appends bool
}

// Plan is how a stateful step runs.
type Plan struct {
	// Operator makes the instance for one shard. `varve forget` cleans its state if it implements
	// [op.Forgetting], and otherwise names the step as one that keeps the value.
	Operator func() op.Operator

	// Traits are those of its output.
	Traits op.Traits

	// Repeatable says that its result follows from its input's current rows alone, and that its state is
	// empty once they have been retracted. Only then is a changed flow recomputed without a full refresh.
	Repeatable bool

	// Expires says that all of its state goes with time.
	Expires bool
}

// ErrNeedsWatermark is for a step that needs event time, where its input has none.
var ErrNeedsWatermark = fault.Errorf("needs event time").
	Fix("give the flow a watermark, as in watermark: {column: at, delay: 10s}")

// Traceable is a step that says what it does with columns. Any other is taken to read them all, and to
// make each of its results of any of its rows. Nothing in front of it then gives up what was forgotten behind it.
type Traceable interface {
	Lineage() Lineage
}

// Lineage is what a step does with the columns of its input.
type Lineage struct {
	// Reads are the expressions that it must compute whatever becomes of its columns: its keys or its condition.
	Reads []string

	// Orders are other expressions that it must compute, by which it orders the rows that agree in Reads.
	Orders []string

	// ReadsAll says that it must read every column.
	ReadsAll bool

	// Selects are the columns that it computes, written as in a select. Adds are those that are made of no column.
	Selects []string
	Adds    []string

	// Replaces are the columns that it computes anew, each of its own value alone.
	Replaces []string

	// Passes says that the other columns of its input are its own too.
	Passes bool

	// Drops are the exceptions to Passes.
	Drops []string

	// Multiplies says, of a stateless step, that a row may give several, which have other IDs.
	Multiplies bool

	// ByKey says, of a stateful step, that rows which differ in Reads have no bearing on each other's results.
	ByKey bool
}

// Partitionable is a step that can run under scale_out. Any other is refused there, but for [Join] and
// [Transform].
type Partitionable interface {
	// Partitioning says what it needs of the partitions, or why it cannot be divided.
	Partitioning() (Partitioning, error)
}

// Partitioning is what a step needs of the way in which its rows are divided, and what it leaves of that.
type Partitioning struct {
	// ByKey says that the rows which agree in Keys must be in one partition. No keys are all the columns.
	ByKey bool
	Keys  []string

	// Groups says that it gives out a row for each key, in place of the rows that it takes.
	Groups bool

	// NeedsTime says that it goes by the watermark.
	NeedsTime bool

	// Keeps reports whether a column has the same value after the step as before. Nil keeps none.
	Keeps func(column string) bool
}

// keepsAll is [Partitioning.Keeps] for a step that changes no column.
func keepsAll(string) bool { return true }

// Is reports whether a step is of some kind.
func Is[Kind Step](step Step) bool {
	_, is := step.(Kind)
	return is
}

// Has reports whether one of some steps is of some kind.
func Has[Kind Step](all []Step) bool { return slices.ContainsFunc(all, Is[Kind]) }

// All returns those of some steps that are of some kind.
func All[Kind Step](all []Step) (found []Kind) {
	for _, step := range all {
		if own, is := step.(Kind); is {
			found = append(found, own)
		}
	}
	return found
}

// Describe names a step in a summary of its flow: by its String method, or else by its kind.
func Describe(step Step) string {
	if named, ok := step.(interface{ String() string }); ok {
		return named.String()
	}
	return step.Kind()
}

// The output modes.
const (
	Append   = "append"
	Update   = "update"
	Complete = "complete"
)
