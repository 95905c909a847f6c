// Package capture is the contract between a flow and the source that it follows.
// The databases' sources are folders below this one. A program adds its own with engine.SupplySource.
//
// An error that has a method Transient() bool which returns true makes the flow
// start again from its last commit, with back-off. Any other error stops it, and
// should say what happened, to which table, and how to fix it.
//
// A source is a database, whose log is in order, or a feed, whose events need not
// be. A feed copies no table and records no gap, may learn of its tables only as it
// runs, and cannot be observed. It may end a transaction after any message, and its
// checkpoint's stamp is the time at which it read that message. From one schema of a
// table to the next, columns are only appended or given other types.
//
// A database's columns may change in any way, and its schemas tell them apart by their
// Fields. It copies a table again after a change that gave rows values without logging
// them, and empties a table that was dropped. A table's key may change only in a gap, with the copy that ends it.
// Where Start.InParts allows it, a copy may span many transactions, as record.BeginParts describes.
package capture

import (
	"context"
	"errors"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// ErrPositionLost is wrapped by the error of a source that no longer holds, or
// never held, the changes that follow a flow's checkpoint.
var ErrPositionLost = errors.New("the source cannot go on from where this flow stopped")

// Source is a system whose changes can be followed.
type Source interface {
	// Check looks at the source and changes nothing. It returns an error only
	// where it could not look.
	Check(ctx context.Context, tables Selection) (Report, error)

	// Open claims the source for one flow, and fails if another daemon has it or
	// if Check would find a problem. It changes nothing until the session runs.
	Open(ctx context.Context, tables Selection) (Session, error)

	// Observe opens a session that can run beside the flow's own and leaves no
	// trace. It can replay from any checkpoint committed before or during the
	// call and not since superseded. It ignores Ack, and copies only the tables
	// in Start.Tables that are Stale. Where the position is lost, it warns and
	// copies them without a replay.
	Observe(ctx context.Context, tables Selection) (Session, error)

	// Release removes what Varve created in the source, and says what that was.
	Release(ctx context.Context) ([]string, error)
}

// Session is one connection's worth of following a source.
type Session interface {
	// Tables describes the selected tables that can be followed, as they are now.
	Tables() []*record.Schema

	// Run emits every transaction after start's checkpoint, in commit order,
	// until ctx ends or start.Once is satisfied. It copies each selected table that
	// start does not list or wants copied; a copy has a Barrier before and after it,
	// and ends the table's Gap at its stamp. Before it fails, it emits the whole
	// transactions that it has read. Emit may block for any length of time.
	Run(ctx context.Context, start Start, emit func(record.Chunk) error) error

	// Ack says that a checkpoint is committed, so the source may forget what
	// precedes it. It does not block, and may be called during and after Run.
	Ack(checkpoint record.Checkpoint)

	// Close delivers the last Ack and disconnects.
	Close() error
}

// Selection says which tables a flow follows. A flow always gives Match and Keys. The
// sources in this module also take the zero value, which selects every table.
type Selection struct {
	// Match reports whether a table is selected.
	Match func(record.Name) bool

	// Named are the tables selected without a wildcard. One that is missing or
	// cannot be followed is an error, where any other is left out with a warning.
	Named []record.Name

	// Keys returns the key columns that the user chose for a table, or nil.
	Keys func(record.Name) []string

	// Keyless, unless nil, says what becomes of a table that has no key. The default is Skip.
	Keyless func(record.Name) Keyless

	// Ignores, unless nil, reports whether the flow has no use for a column that is
	// not part of the key. Run may leave such a column out of its schemas, and need
	// not stop for its values or for changes to it.
	Ignores func(table record.Name, column string) bool

	// Masks says that some values are masked once they are emitted, so none may be written to disk in the clear before.
	Masks bool

	// Masked, unless nil, reports whether a column of some name may be masked, so that no message may show its values.
	Masked func(column string) bool

	// ByName, unless nil, reports whether something reads a table's columns by name, and not by
	// Fields. The table is then copied again when a name comes to mean another column.
	ByName func(record.Name) bool

	// TakesDefaults, unless nil, reports whether all that read a table take a new column's default from the Row of a
	// record.Describe. Otherwise the table is copied again.
	TakesDefaults func(record.Name) bool

	// Stores, unless nil, reports whether all that read a table hold the latest values of a column as the source gives
	// them, so that a record.Scope may go by it. It is asked of columns outside the key, and may be slow.
	Stores func(ctx context.Context, table record.Name, column string, field record.Field) (bool, error)

	// Compared, unless nil, reports whether something compares a table's values by the Collations that the session's
	// Tables gave it. The run must end with a transient error when those have changed.
	Compared func(record.Name) bool

	// Renamed, unless nil, is told the names that a table had before, the oldest first, before any of its
	// rows is emitted under its present name. It may be told again. If it reports true, the table's options
	// have changed by that, and the run must end with a transient error.
	Renamed func(ctx context.Context, table record.Name, former []record.Name) (bool, error)

	// Former, unless nil, returns the names that the flow knows a table to have had, which its Origin is to keep.
	Former func(table record.Name) []record.Name

	// Protected, unless nil, returns those of some tables for which the flow has options or erasures. It may be slow.
	Protected func(ctx context.Context, tables []record.Name) ([]record.Name, error)

	// Conflict, unless nil, returns a problem if the flows that share the source disagree on whether a table
	// holds the rows of one that inherits from it. Both are selected.
	Conflict func(parent, child record.Name) *Finding

	// Merges, unless nil, reports whether a table is to hold the rows of one that inherits from it, though
	// that one is selected too. That is for a source which several flows share, and only some select both.
	Merges func(parent, child record.Name) bool

	// Followed, unless nil, lists the tables that the flow has met before. For one of those
	// to be missing or unfit does not keep a session from opening. It may be slow.
	Followed func(context.Context) []record.Name
}

// Keyless says what becomes of a database's table that has no key, and for which the user chose none.
type Keyless uint8

// The choices.
const (
	Skip   Keyless = iota // it is left out
	Fail                  // the flow stops
	Append                // it is followed, in schemas that have no Keys

	// Count follows it in schemas of WholeRows, if the log has those as it is. Otherwise it is left out.
	Count

	// AlwaysCount is Count, also for a table that has a key.
	AlwaysCount
)

// Start is what a flow has committed so far.
type Start struct {
	Checkpoint *record.Checkpoint // nil for a new flow
	Tables     map[record.Name]Known

	// Unselected has the Origin of each table that the flow has committed and no longer selects.
	// Such a table may be among the selected ones under another name.
	Unselected map[record.Name]string

	// Unread, unless nil, is called by a database before it copies tables whose renames it could not follow,
	// for want of a checkpoint or of the log since. An error ends the run.
	Unread func(context.Context) error

	// Once ends the run when all that the source held at its start is emitted.
	Once bool

	// Resync says that the user accepts a gap: a lost position is answered with a copy of every table.
	Resync bool

	// MayReread lets a feed begin again, if the state folder has lost its notes of what it has read.
	MayReread bool

	// Newcomer says that the run has no checkpoint, and none was given up by a full refresh or
	// lost with a state folder. What the source holds for an earlier run is then somebody else's.
	Newcomer bool

	// WholeSnapshots asks a database to emit the copies of one snapshot as one transaction, because
	// something reads several tables together. Otherwise each copy may end a transaction of its own,
	// so that an interruption does not repeat it.
	WholeSnapshots bool

	// InParts, unless nil, reports whether a table may be copied with record.BeginParts. Again says that it has had a copy.
	InParts func(table record.Name, again bool) bool

	// Labels asks a database to give its changes their Transaction.
	Labels bool

	// Compare, unless nil, spares the log the wait for a table that has Known.Resync. The source may
	// emit record.BeginResync, and then call it from another goroutine with that schema and a function that
	// reads the snapshot's rows. It then emits record.EndResync, or else copies the table after all.
	// Run does not return during the call.
	Compare func(ctx context.Context, schema *record.Schema, read func(add func([]record.Row) error) error) error

	// Current, unless nil, calls add with some columns of each row that a table had at its Known.Checkpoint.
	// It reports false where the flow does not hold all those values as the source gave them. A source may
	// call it only before it emits anything. A row is valid during the call.
	Current func(ctx context.Context, table record.Name, columns []record.Field, add func(record.Row) error) (bool, error)

	// Lead, unless nil, says that several writers share the run, each at its own pace. Checkpoint is then only how far
	// they have been given changes, and nothing but Ack lets the source forget any. Lead returns how far the
	// quickest has committed, which is zero until it has.
	Lead func() record.Position

	// Ahead are checkpoints beyond Checkpoint that some of those writers have committed, from an earlier reading of a
	// database's log. A change that follows one of them must have a later stamp.
	Ahead []record.Checkpoint

	// Until, unless nil, is a checkpoint of an earlier run, at which this one ends. It is given only to Kafka and files.
	Until *record.Checkpoint

	// Progress is told how far long tasks have come, by any goroutine. It is never nil, and is cheap.
	Progress func(Progress)
}

// Known is a table that the flow has committed before.
type Known struct {
	Origin string // of the last schema committed

	// Checkpoint is that of the table's last commit. After a crash it may be ahead
	// of the flow's, and the table's changes up to it are not to be emitted.
	Checkpoint record.Checkpoint

	// Stale, unless empty, is the reason why the table must be copied again.
	// Its changes are emitted until then.
	Stale string

	// Resync asks for a copy of a table that has missed no change, and so has no gap.
	// A change of it that cannot be read opens a gap, where it would be an error.
	Resync bool

	// Request, unless empty, names the user's request that is the only cause of Resync. A copy in parts that was begun
	// for it is not begun again.
	Request string
}

// Progress is the state of a long task, such as a copy or catching up with the log.
type Progress struct {
	Task        string // such as "copy public.orders"; it identifies the task
	Done, Total int64  // bytes of the source; Total may be an estimate
	Rows        int64
	Finished    bool
}

// Report is what Check found.
type Report struct {
	Server   string // product and version
	Tables   []*record.Schema
	Findings []Finding
	LeftOut  []Omission // each has a finding too

	// IfNew, unless nil, is one more finding for a flow that would start as a Newcomer.
	IfNew *Finding

	// Script is all that an administrator would run to prepare the source, so that
	// Varve needs no more than to read it. It holds no secret.
	Script string
}

// Omission is a selected table that is not followed.
type Omission struct {
	Table  record.Name
	Reason string // it goes on from the table's name, as "has no primary key" does
	Fix    string
}

// Finding is one thing that is wrong or worth knowing.
type Finding struct {
	Severity Severity
	Message  string // what is wrong, and where
	Fix      string // what to do, with the statements where there are any
}

// Severity says whether a finding prevents a run.
type Severity uint8

// The severities.
const (
	Warning Severity = iota + 1 // the flow runs
	Problem                     // the flow does not run
)

// Err returns the report's problems, each with its fix, or nil where it has none.
func (r Report) Err() error {
	var problems []error
	for _, f := range r.Findings {
		if f.Severity == Problem {
			problems = append(problems, fault.Errorf("%s", f.Message).
				Fix("%s", f.Fix))
		}
	}
	return errors.Join(problems...)
}
