package postgres

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/internal/threshold"
	"github.com/varve-cdc/varve/record"
)

const (
	pollInterval = 5 * time.Second

	// While the followed tables are idle, a checkpoint is committed after this long,
	// or at the next poll once the rest of the server has logged this much.
	heartbeatInterval = 30 * time.Second
	heartbeatBytes    = 1 << 20

	// backlogBytes is how far behind the log counts as catching up.
	backlogBytes = 16 << 20 / threshold.Divisor
)

// follower is one run: it reads the log, watches the catalog, and copies the
// tables that need it, all on one goroutine and so in one order.
//
// A copy must meet the log exactly. pg_current_wal_lsn() is no such meeting
// point, since a commit is in the log before it is visible. A new slot is: it
// exports a snapshot that shows exactly the transactions which committed before
// its position, L. So every copy goes the same way:
//
//  1. The table is published, and that is committed.
//  2. A slot is created: the flow's own if it has none, otherwise a temporary one.
//  3. The copying connections import the snapshot and lock the table. If the table's
//     shape has changed since before step 2, the snapshot is dropped and taken
//     again, for it would show a rewritten table as empty.
//  4. The log is followed up to L. A table that has no copy yet skips its changes.
//  5. The copy is emitted at L, between two barriers, and the log goes on. That of a
//     resync is read on another goroutine meanwhile (see resync). That of a large table
//     only begins at L, and its rows follow in parts (see txlog.Copier).
//
// A new flow has nothing to do in step 4, and starts at L. A crash loses only the
// snapshot: the tables that were not committed go through the steps again.
type follower struct {
	*session
	start capture.Start
	out   *txlog.Writer
	decoder

	tables map[record.Name]*table
	byOID  map[uint32]*table

	leftOut    *txlog.LeftOut
	heldBack   map[record.Name]string // It has the last warning of each table that could not be copied again.
	busy       map[uint32]bool        // These tables were locked at the last poll.
	rowFilters map[string]string      // They are kept by readRowFilters.
	lastClock  time.Time              // It is kept by readClock, on a standby.

	holders map[uint32][]*table // by an heir's OID
	newLeaf *newLeaf            // that the last relation message may have described

	resume     resume
	resumeText string
	checked    record.Stamp    // resume.Checked as the last checkpoint has it, and so as a replay would
	furthest   record.Position // the highest that is committed, which after a crash may be a table's

	goal      mark          // with Once, where the run ends
	polled    mark          // the last poll
	visible   string        // the transactions whose DDL it saw, as a pg_snapshot
	columnsAt pglogrepl.LSN // where its columns become the tables'; 0 if they are
	pollDue   bool          // at the next end of a transaction
	actAt     pglogrepl.LSN // where to stop for a broken table or take a snapshot; 0 for neither
	snapshot  *snapshot
	open      openTransactions
	resync    *txlog.Resync[*table]
	copier    *txlog.Copier

	recollated   map[record.Name]error // It says why, for each table whose collations have changed.
	recollatedAt pglogrepl.LSN         // The log ended here when the first of them was found.

	rewritesAt  pglogrepl.LSN // where the log must have accounted for the tables' new files; 0 if it has
	logEnds     []mark        // in order, from the last one that the stream has passed
	logEndNoted time.Time

	heartbeat     *mark // one that waits for the log to reach it
	lastHeartbeat time.Time
	lastChange    pglogrepl.LSN // of a table that is followed

	backlog    capture.Progress
	backlogEnd pglogrepl.LSN
}

// mark pairs the server's clock with where its log ended a moment later.
type mark struct {
	time time.Time
	end  pglogrepl.LSN
}

func newFollower(se *session, start capture.Start, emit func(record.Chunk) error) *follower {
	f := &follower{
		session: se, start: start, out: txlog.New(start, emit),
		decoder: decoder{relations: map[uint32]*relation{}},
		tables:  map[record.Name]*table{}, byOID: map[uint32]*table{},
		leftOut:       txlog.NewLeftOut(se.Logger, se.report.LeftOut),
		heldBack:      map[record.Name]string{},
		holders:       map[uint32][]*table{},
		recollated:    map[record.Name]error{},
		lastHeartbeat: time.Now(),
	}
	f.copier = f.newCopier()
	return f
}

func (f *follower) position() pglogrepl.LSN { return f.resume.lsn(f.out.Checkpoint().Position) }

// advance says that the log before a position has been read.
func (f *follower) advance(position pglogrepl.LSN) {
	f.out.End(f.resume.position(max(position, f.position())), f.resumeText)
	f.checked = f.resume.Checked
}

func (f *follower) run(ctx context.Context) error {
	replayable, err := f.prepare(ctx)
	if err != nil {
		return err
	}
	if !replayable {
		if err := f.takeSnapshot(ctx); err != nil {
			return err
		}
		if err := f.copyTables(ctx); err != nil || f.observer {
			return err
		}
	}
	st, err := f.startStream(ctx, f.position())
	if err != nil {
		return err
	}
	err = f.follow(ctx, st)
	if misdated, ok := errors.AsType[*txlog.MisdatedError](err); ok {
		return f.passMisdated(ctx, misdated)
	}
	return err
}

// prepare finds where the flow stands, and reports whether the slot can replay from there.
func (f *follower) prepare(ctx context.Context) (replayable bool, err error) {
	if f.start.Checkpoint == nil && !f.observer {
		if err := f.admitNewFlow(ctx); err != nil {
			return false, err
		}
	}
	lost, err := f.locate(ctx)
	if err != nil {
		return false, err
	}
	if f.start.Unread != nil && (f.start.Checkpoint == nil || lost.diverged) {
		if err := f.start.Unread(ctx); err != nil {
			return false, err
		}
	}
	if err := f.restoreTables(ctx, lost); err != nil {
		return false, err
	}
	if f.slot != nil && !f.observer && (lost.reason != "" || f.slot.Lost) {
		if err := f.dropSlot(ctx, f.control); err != nil {
			return false, err
		}
		f.slot = nil
	}
	if err := f.poll(ctx); err != nil {
		return false, err
	}
	if f.start.Once {
		f.goal, err = f.flushLog(ctx)
	}
	return f.start.Checkpoint != nil && lost.reason == "", err
}

// flushLog returns a mark that is past every commit so far, and that the stream
// will reach. The stream sees only flushed log, which an asynchronous commit is not
// in yet, and which on a quiet server may stay short of the end for a long time.
// Taking a transaction id logs a commit after that end, and so has it flushed.
func (f *follower) flushLog(ctx context.Context) (m mark, err error) {
	if f.standby {
		return f.markReplayed(ctx)
	}
	var xid *string
	err = f.control.QueryRow(ctx, `
		SELECT now(), (inserted - '0/0')::int8, CASE WHEN inserted > pg_current_wal_flush_lsn() THEN pg_current_xact_id()::text END
		FROM pg_current_wal_insert_lsn() AS inserted`).Scan(&m.time, (*uint64)(&m.end), &xid)
	return m, err
}

func (f *follower) follow(ctx context.Context, st *stream) error {
	if !f.observer {
		f.Logger.Info("following the log", "slot", f.Slot, "from", f.position().String())
	}
	polls := time.NewTicker(pollInterval)
	defer polls.Stop()
	logEnds := time.NewTicker(logEndInterval)
	defer logEnds.Stop()
	if err := f.noteLogEnd(ctx); err != nil {
		return err
	}
	for {
		if !f.inTransaction {
			if done, err := f.betweenTransactions(ctx); done || err != nil {
				return err
			}
		}
		f.reportBacklog()
		if len(st.blocks) == 0 {
			if err := f.out.Flush(); err != nil {
				return err
			}
		}
		resynced := f.resync.Done()
		if f.inTransaction {
			resynced = nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-resynced:
		case <-f.copier.Wake():
		case <-logEnds.C:
			if err := f.noteLogEnd(ctx); err != nil {
				return err
			}
		case <-polls.C:
			f.pollDue = true
		case block, open := <-st.blocks:
			if !open {
				return st.err
			}
			if done, err := f.readBlock(ctx, block); done || err != nil {
				return err
			}
			st.recycle(block)
		}
	}
}

func (f *follower) readBlock(ctx context.Context, block []byte) (done bool, err error) {
	for len(block) > 0 && !done && err == nil {
		var kind byte
		var body []byte
		kind, body, block = nextMessage(block)
		if kind != 'd' {
			err = f.explainStream(ctx, serverMessage(kind, body))
		} else if err = f.decode(ctx, body); err == nil && !f.inTransaction {
			done, err = f.betweenTransactions(ctx)
		}
	}
	return done, err
}

func (f *follower) explainStream(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case sqlState(err) == codeNoObject:
		return f.abandonSlot(ctx, fmt.Errorf("the slot or the publication was dropped (%w)", err))
	case isUnconvertible(err):
		return f.passUnconvertible(ctx, err)
	default:
		return fmt.Errorf("reading the replication slot %s: %w", f.Slot, err)
	}
}

// betweenTransactions does whatever has been waiting for the log to get this
// far, and reports whether the run is over.
func (f *follower) betweenTransactions(ctx context.Context) (done bool, err error) {
	if f.pollDue && f.snapshot == nil {
		if err := f.poll(ctx); err != nil {
			return false, err
		}
		if err := f.markKept(ctx); err != nil {
			return false, err
		}
		f.planHeartbeat()
	}
	if err := f.endIfRecollated(); err != nil {
		return false, err
	}
	if f.columnsAt != 0 && f.position() >= f.columnsAt {
		if err := f.catchUpColumns(); err != nil {
			return false, err
		}
	}
	if f.rewritesAt != 0 && f.position() >= f.rewritesAt {
		if err := f.doubtRewrites(); err != nil {
			return false, err
		}
	}
	if f.resync.IsDone() {
		if err := f.endResync(); err != nil {
			return false, err
		}
	}
	if f.snapshot == nil && f.resync == nil && f.actAt != 0 && f.position() >= f.actAt && !f.awaitsTransactions() {
		if err := f.takeSnapshot(ctx); err != nil {
			return false, err
		}
	}
	if f.snapshot != nil && f.position() >= f.snapshot.position {
		if err := f.copyTables(ctx); err != nil {
			return false, err
		}
	}
	if err := f.copier.Step(ctx); err != nil {
		return false, err
	}
	f.leftOut.Announce(f.out)
	isSettled := f.actAt == 0 && f.columnsAt == 0 && f.rewritesAt == 0 && f.copier.IsIdle()
	if f.start.Once && f.position() >= f.goal.end && isSettled {
		f.reportBacklog()
		return true, f.out.Heartbeat(f.goal.time)
	}
	if f.heartbeat != nil && f.position() >= f.heartbeat.end && f.snapshot == nil {
		at := f.heartbeat.time
		f.heartbeat = nil
		f.lastHeartbeat = time.Now()
		return false, f.out.Heartbeat(at)
	}
	return false, nil
}

// planHeartbeat lets the slot and complete_through move on while no change does that.
func (f *follower) planHeartbeat() {
	acked := pglogrepl.LSN(f.acked.Load())
	if f.start.Lead != nil && f.start.Checkpoint != nil {
		acked = max(acked, f.lsnOf(f.start.Checkpoint.Position))
	}
	if f.start.Lead != nil { // A writer that lags must not keep the others from moving on.
		acked = max(acked, f.lsnOf(f.start.Lead()))
	}
	idle := acked >= f.lastChange
	if idle && f.heartbeat == nil &&
		(f.polled.end >= acked+heartbeatBytes || time.Since(f.lastHeartbeat) >= heartbeatInterval) {
		f.heartbeat = new(f.polled)
	}
}

// lsnOf returns the LSN of a position, or zero for one from before the slot was lost.
func (f *follower) lsnOf(position record.Position) pglogrepl.LSN {
	if uint64(position) <= f.forsaken.Load() {
		return 0
	}
	return f.resume.lsn(position)
}

// reportBacklog tells how far the run is from where the log ended when it fell behind.
func (f *follower) reportBacklog() {
	behind := int64(max(f.polled.end, f.position()) - f.position())
	if f.backlog.Total == 0 {
		if behind < backlogBytes {
			return
		}
		f.backlog = capture.Progress{Task: "catch up", Total: behind}
		f.backlogEnd = f.polled.end
		f.rows = 0
	}
	left := int64(max(f.backlogEnd, f.position()) - f.position())
	f.backlog.Done = f.backlog.Total - left
	f.backlog.Rows = f.rows
	f.backlog.Finished = left == 0
	f.start.Progress(f.backlog)
	if f.backlog.Finished {
		f.backlog = capture.Progress{}
	}
}
