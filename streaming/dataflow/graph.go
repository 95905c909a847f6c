package dataflow

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/varve-cdc/varve/internal/share"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
	"github.com/varve-cdc/varve/streaming"
	"github.com/varve-cdc/varve/streaming/op"
	"github.com/varve-cdc/varve/streaming/steps"
)

// Graph is some streams that share their inputs, their state and their checkpoints. It runs
// once, and its streams must not change after the first call of a method.
//
// Its chunks are put in one order, and pass through all steps as batches. Each step with
// state runs on a goroutine of its own, and divides a batch by key among the cores. These
// always hold:
//
//  1. An operator sees rows in that one order, and the watermark moves row by row. So the
//     result does not depend on where batches end.
//  2. An epoch ends between transactions, with a batch that gathers each step's changes of
//     state as it passes. Writing them is another goroutine's job.
//  3. What an epoch gives an output is kept in an outbox, and becomes durable in the same
//     write as the state and the inputs' positions. Only then is it delivered. To compute
//     it again after a crash would be cheaper, but partitions interleave differently and
//     clocks move on, so a target that had it already would get something else.
//  4. An eager output gets its rows at once instead, and the checkpoint waits for them.
//     After a crash it may get some again.
//  5. An input is acknowledged as far as every output has committed. The outputs do not wait
//     for each other, and a stream that fails stops without the others.
type Graph struct {
	Inputs  []Input
	Streams []Stream // each after those that it reads
	Outputs []Output

	Store  *state.Store
	Memory int64

	// Durable, unless nil, is called once the graph has recovered, and then whenever the store holds
	// an epoch that no output has been given yet. That is the moment for a copy of it.
	Durable func(context.Context) error

	// Share is the partition that it runs for, under scale_out.
	Share share.Share

	// Undivided, unless nil, is the graph whose streams were cut into this one's. It does not run.
	Undivided *Graph

	// Noted, unless nil, is given what [Graph.Admits] needs of a checkpoint, whenever that has changed.
	Noted func(Outline)

	// Backlog bounds the bytes that wait for one output, and those that are held for stopped streams. Zero is no bound.
	Backlog int64

	// Stopped are the streams that have failed, by name. They do not run, nor do those that read them.
	Stopped map[string]*StreamError

	// RestartAt, unless zero, is when the graph is to end with [ErrRestart], as soon as that costs no copy.
	RestartAt time.Time

	// AwaitsAll says that the state may be older than a target, so the graph cannot start without hearing from each.
	AwaitsAll bool

	// Resync says that the user accepts a gap in a target that has lost changes.
	Resync bool

	// Follows has the graph follow its inputs, even where a new flow has yet to read a feed again.
	Follows bool

	// Once says that the inputs end, when they have given what they had.
	Once bool

	// Final says that nothing will follow that, so the watermarks move on by a month.
	Final bool

	// Checks says that the graph will not run, so a transform that it lacks is no error.
	Checks bool

	Logger *slog.Logger

	planned *plan
}

// InputKind is what an input's changes are.
type InputKind = spec.InputKind

// The kinds of input.
const (
	Events    = spec.Events
	Log       = spec.Log
	Envelopes = spec.Envelopes
	Exports   = spec.Exports
)

// Input is a source of a graph.
type Input struct {
	Name   string
	Kind   InputKind
	Tables []*record.Schema // those that are known before it runs

	// From returns the source, set to go on from what the graph has.
	From func(Committed) Source

	// Resyncs reports whether a table is copied again before the run ends.
	Resyncs func(record.Name) bool

	// Lead, unless nil, is told each checkpoint that some output has committed.
	Lead func(record.Checkpoint)

	// Exchange is nil unless the input is what the graphs of all partitions have sent into one.
	Exchange *Exchange

	// Rereads says that a feed can be read again from its start, up to a checkpoint.
	Rereads bool

	// Reuse, unless nil, takes back the changes of each chunk that the graph is done with.
	Reuse func([]record.Change)
}

// Committed is how far a graph has read an input, or a consumer has taken an output.
type Committed struct {
	Checkpoint *record.Checkpoint // nil at first
	Tables     map[record.Name]Known

	// Ahead are the checkpoints of the targets that have more of a database than the graph has read.
	Ahead []record.Checkpoint

	// Until, unless nil, is where a feed that is read again is to end.
	Until *record.Checkpoint

	// Newcomer says that neither the state nor any target has had anything of an input.
	Newcomer bool
}

// Known is a table that has been committed.
type Known struct {
	Origin     string
	Checkpoint record.Checkpoint
	Stale      string // unless empty, why it must be copied again
	Resync     bool   // for an input: the user asks for a copy
}

// Stream is one table of an input, or another stream, after some steps.
type Stream struct {
	Name string // Its state is stored under this.
	Flow string // Messages call it this.

	// PartOf names its stream in the Undivided graph, and FirstStep is the place that its first step has there.
	// What a stream joins counts as a part of it, in front of the join.
	PartOf    string
	FirstStep int

	// Refreshes says that it begins anew.
	Refreshes bool

	Input   string
	Selects func(record.Name) bool

	// WasNamed, unless nil, reports whether the table that it selects has had some name before.
	WasNamed func(record.Name) bool

	Upstream string // in place of an input

	Watermark *steps.Watermark
	Steps     []steps.Step
	Mode      string // append, update or complete

	// Materialized says that its result so far depends on all its steps, as that of rows which can change does.
	Materialized bool

	// Masker, unless nil, is for a stream that reads an input. Masks changes when its masks do.
	Masker Masker
	Masks  string

	// MaskedColumns are those masks, by column.
	MaskedColumns map[string]string

	// Quarantine hands the rows that a step cannot compute to the outputs, as Rejects.
	Quarantine bool

	// Transforms and Histories hold what the steps name, by their places in Steps.
	Transforms map[int]streaming.Transformer
	Histories  map[int]Versions
}

// Masker takes out of an input's changes what one of its readers may not store. That comes before
// the reader's state or outbox sees them, so the state that readers share has only what one of them may.
type Masker interface {
	// Tables returns the schemas that some tables have once they are masked.
	Tables(schemas []*record.Schema) ([]*record.Schema, error)

	// Mask replaces the changes in a slice, and leaves their rows as they were.
	Mask(changes []record.Change) error
}

// These describe the table of an as-of join.
type (
	// History is its layout.
	History = op.History
	// Coverage says whether it is right at an instant.
	Coverage = op.Coverage
)

// The kinds of coverage.
const (
	Covered = op.Covered
	NotYet  = op.NotYet
	InGap   = op.InGap
)

// Versions is the table of an as-of join.
type Versions interface {
	op.Versions

	// Refresh may bring it up to date. It is called before each batch, and should mostly be cheap.
	Refresh(ctx context.Context) error
}

// Form is what an output makes of a stream.
type Form int

// The forms.
const (
	// Rows are for a table that is kept by key, or only added to where the stream never retracts.
	Rows Form = iota
	// Versioned is Rows in which each transaction of a database has its own stamp.
	Versioned
	// Sequenced is events that carry their own order and deletes in their columns.
	Sequenced
	// Feed is the envelopes or exports of the input, after steps that keep no state.
	Feed
	// Messages are for a target that cannot change what it has.
	Messages
)

// RowID identifies the rows of a stream that has no key of its own.
const RowID = spec.RowID

// Output is where some changes go. It has a stream, or else relays an input's changes as they are.
type Output struct {
	Name string // lasts for as long as the state

	Stream string
	Late   bool // it takes the stream's late records in place of its rows
	Table  record.Name
	Into   record.Name // what the target calls it, where that keeps a table
	Keys   []string    // unless nil, in place of the stream's; for messages, only of rows that do not change and have them

	Input   string
	Selects func(record.Name) bool

	Form Form
	// Dated says that it is Versioned, and that its stream reads only envelopes, whose times date its versions.
	Dated   bool
	Rejects bool // it takes the stream's bad records

	// Omits, unless nil, reports whether a table has no use for a column of the stream. Choice changes when that does.
	Omits  func(column string) bool
	Choice string

	// Stored are the columns of its table. It is nil where there is none, or Omits is nil.
	Stored []string

	// OpenGaps, unless nil, returns the gaps of its table that have not ended.
	OpenGaps func(context.Context) ([]record.Gap, error)

	// Horizon, unless zero, is how far behind the latest message one can still matter to an output of the form Feed.
	Horizon time.Duration

	// Masker, unless nil, is for an output that relays an input.
	Masker Masker

	// Exchange is nil unless the output is one.
	Exchange *Exchange

	// Erased is nil unless its table has forgotten something.
	Erased *Erased

	// Filter, unless nil, returns those of some changes that may wait in the outbox. It may reuse the slice, and not
	// the rows.
	Filter func([]record.Change) ([]record.Change, error)

	// Trigger is how long a change may wait for others to share its commit. Zero is real time.
	Trigger time.Duration

	// Refreshes says that it begins anew, and CanResync that a copy of its tables could make up for lost changes.
	Refreshes, CanResync bool

	// Refills says that its table may differ from what it has been given, and so is to be given all its rows again.
	Refills bool
	// WasDirect says that its consumer last read the input by itself, so the input has forgotten all that it has
	// committed.
	WasDirect bool

	// StoredKeys are the key columns of its table, where it has one.
	StoredKeys []record.Column

	// Idle says that it is not to run now. Its changes wait for it, unless it is new.
	Idle bool

	// SeededFrom, unless empty, is an output of the same changes, whose past the consumer is copying into its own target.
	SeededFrom string

	// OnNewTable and OnNewColumn are for messages. A table that is Named is never new.
	OnNewTable, OnNewColumn Policy
	Named                   []record.Name

	// Consume takes an outbox until that ends or ctx does. An error ends the graph, so a consumer that
	// is to fail alone stalls its outbox instead. Eager, unless nil, is used in its place while nothing waits there.
	Consume func(ctx context.Context, from *Outbox) error
	Eager   streaming.Sink
}

// role says what a table is given, which cannot change while it has rows. It is empty for messages.
func (o *Output) role() string {
	switch {
	case o.Form == Messages:
		return ""
	case o.Stream == "":
		return "the source's rows as they are"
	default:
		return "the result of its steps to " + o.Into.String()
	}
}

// batch is what passes through the steps. It has a slot for each node, which that node fills.
type batch struct {
	scope       *scope
	slots       []slot
	sideOutputs []sideOutput
	now         int64
	scrubs      []*scrub // by node; nil where nothing is forgotten

	// fields are those of the outputs' columns in its shapes.
	fields outputFields

	// uncopied are the readers of a database's tables that wait for a copy to begin, or for one in parts to end.
	uncopied []*node

	input      int                // the one that it is of, or -1
	chunk      *record.Chunk      // in the last batch that is made of one
	hold       hold               // of that chunk, unless the intake has it
	partitions []record.Partition // in each
	stamp      record.Stamp       // of a database's transaction
	export     *record.Change     // an export begins in it

	// messageTime is that of its envelopes. It is zero unless an output is Dated.
	messageTime record.Stamp

	// lateFrom, unless zero, is the time of a message that came late in front of its input, which is an exchange.
	lateFrom record.Stamp

	// transaction is what the database calls the one that has the stamp. It is nil unless an output stores that.
	transaction *record.Transaction

	// repeats says that its items are rows that have come before, and are here for a join to rename their columns.
	repeats bool

	final bool   // the inputs have ended for good
	flush bool   // emit what is held back
	epoch *epoch // unless nil, it ends here

	replayed bool // It comes from what was held, and not from an input.
	borrowed bool // a step is still at work on its items
}

type slot struct {
	shape *op.Shape // nil until it is known
	items []op.Item
	mark  int64 // after the items
}

// awaitsCopy reports whether a node is computed from a table that is uncopied.
func (b *batch) awaitsCopy(n *node) bool {
	return slices.ContainsFunc(b.uncopied, n.reads)
}

// split returns all that the batch holds so far, and keeps what ends it.
func (b *batch) split() *batch {
	head := *b
	head.final = false
	head.flush = false
	head.epoch = nil
	head.borrowed = true
	b.slots = make([]slot, len(b.slots))
	b.sideOutputs = nil
	b.chunk = nil
	b.export = nil
	for i, s := range head.slots {
		b.slots[i] = slot{shape: s.shape, mark: s.mark}
	}
	return &head
}
