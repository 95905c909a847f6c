package mysql

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/mysql/internal/binlog"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// heartbeatInterval is how often a flow whose tables are idle commits a checkpoint.
const heartbeatInterval = 30 * time.Second

// run is one call of Run. One goroutine owns it.
//
// A transaction's position is a count: the checkpoint's, plus one for each group
// of the log since, whichever tables the group touches. A file and an offset
// would rise too, but mean nothing on the server that takes over after a
// failover, which has the same groups in other files.
type run struct {
	*session
	log      *slog.Logger
	start    capture.Start
	writer   *txlog.Writer
	charsets *charsets
	tables   map[record.Name]*table // by folded name

	// strangers are the tables that were renamed while the flow did not follow them, by their present names.
	strangers map[record.Name]departure

	stream    *binlog.Stream
	assembler *binlog.Assembler
	cursor    *cursor
	position  record.Position
	stamp     record.Stamp               // of the transaction being applied
	ahead     map[record.Position]string // the cursors of tables that are ahead of the flow
	mapped    map[uint64]*table          // by the ids that the current group gave them
	prepared  map[string]*binlog.Spool   // XA transactions that await their outcome

	// What to do when the stream gets to some place. Each may be nil.
	surveyAt    *mark     // look for tables to copy, and take their snapshot
	snapshot    *snapshot // copy them
	heartbeatAt *mark
	backlog     *backlog // say that the flow has caught up, and end a run that is Once

	partitions partitionLook

	resync   *txlog.Resync[*table]
	copier   *txlog.Copier
	cascades cascades

	newcomers newcomers
	reaches   reaches

	lastNews time.Time
	emitted  bool // a change, since lastNews was set
}

func (s *session) Run(ctx context.Context, start capture.Start, emit func(record.Chunk) error) (err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.alive, func() { cancel(context.Cause(s.alive)) })()

	r := &run{session: s, log: s.source.Logger, start: start, lastNews: time.Now(), cascades: s.newCascades()}
	r.tables = map[record.Name]*table{}
	r.mapped = map[uint64]*table{}
	r.ahead = map[record.Position]string{}
	r.prepared = map[string]*binlog.Spool{}
	r.strangers = map[record.Name]departure{}
	s.selection.Keyless = txlog.KeepKeys(s.selection.Keyless, r.hasKeyedHistory)
	r.newcomers = s.newNewcomers()
	r.reaches = newReaches()
	var refused error
	r.writer = txlog.New(r.start, func(chunk record.Chunk) error {
		r.emitted = r.emitted || len(chunk.Changes) > 0
		if chunk.End != nil {
			if err := r.markLinks(*chunk.End); err != nil {
				refused = err
				return err
			}
		}
		refused = emit(chunk)
		return refused
	})
	r.copier = r.newCopier()
	defer func() { err = cmp.Or(err, r.closeLinks()) }()
	defer r.disconnect()

	err = r.follow(ctx)
	if err == nil || refused != nil {
		return refused
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if flushErr := r.flush(); flushErr != nil {
		return flushErr
	}
	return txlog.NameKey(err, s.selection)
}

func (r *run) follow(ctx context.Context) (err error) {
	if r.charsets, err = r.server.charsets(ctx); err != nil {
		return err
	}
	if err := r.recallTables(); err != nil {
		return err
	}
	if err := r.announceRecalled(ctx); err != nil {
		return err
	}
	if err := r.reviewKeyless(); err != nil {
		return err
	}
	if r.start.Checkpoint == nil {
		return r.startAfresh(ctx, "")
	}
	if err = r.resume(ctx); err == nil {
		err = r.read(ctx)
	}
	lost, ok := errors.AsType[*lostError](err)
	switch through := r.writer.Checkpoint().Stamp; {
	case !ok:
		return err
	case !r.observing && !r.source.ResyncWhenLost && !r.start.Resync:
		return fault.Errorf("%w. The history is whole through %s", err, through).
			Fix("point the flow at a server that has the changes since; or " + txlog.ResyncFix)
	case r.writer.InTransaction():
		return fault.Transient(err)
	default:
		r.log.Warn(lost.reason + ", so the changes since " + through.String() + " cannot be read")
	}
	r.disconnect()
	return r.startAfresh(ctx, lost.reason)
}

func (r *run) resume(ctx context.Context) (err error) {
	r.position = r.start.Checkpoint.Position
	if r.cursor, err = parseCursor(r.start.Checkpoint.Resume); err != nil {
		return err
	}
	if err := r.server.checkResumable(ctx, r.cursor); err != nil {
		return err
	}
	if err := r.recallFamily(ctx); err != nil {
		return err
	}
	if err := r.connect(ctx); err != nil {
		return err
	}
	r.surveyAt = r.backlog.end
	for _, t := range r.sortedTables() {
		if t.committed.Position > r.position {
			r.ahead[t.committed.Position] = t.committed.Resume
		}
	}
	return nil
}

// startAfresh follows the log from its end, with a copy. Lost is why the tables
// that have a history cannot have their changes replayed.
func (r *run) startAfresh(ctx context.Context, lost string) error {
	if r.start.Unread != nil {
		if err := r.start.Unread(ctx); err != nil {
			return err
		}
	}
	err := r.jumpToEnd(ctx, lost)
	if err == nil {
		err = r.read(ctx)
	}
	if errors.Is(err, capture.ErrPositionLost) {
		return fault.Transient(err) // the next start decides, from what was committed
	}
	return err
}

func (r *run) jumpToEnd(ctx context.Context, lost string) error {
	through := r.writer.Checkpoint().Stamp
	for _, t := range r.sortedTables() {
		r.position = max(r.position, t.committed.Position)
		from := max(through, t.committed.Stamp)
		if t.stale != "" {
			from = t.committed.Stamp
		}
		if err := r.openGap(t, from, lost); err != nil {
			return err
		}
	}
	if err := r.forgetFamily(); err != nil {
		return err
	}
	r.position++
	r.start.Compare = nil // no table is right, so none is kept waiting
	clear(r.ahead)
	from, err := r.server.visibleNow(ctx)
	if err != nil {
		return err
	}
	// The run moves its own cursor, and the snapshot's must stay.
	if r.cursor, err = parseCursor(from.String()); err != nil {
		return err
	}
	if err := r.connect(ctx); err != nil {
		return err
	}
	r.surveyAt = nil
	r.heartbeatAt = nil
	return r.takeSnapshot(ctx, from)
}

func (r *run) connect(ctx context.Context) (err error) {
	r.stream, err = r.server.dump(ctx, binlog.Request{ServerID: r.serverID, After: r.cursor.gtids, From: r.cursor.place})
	if err != nil {
		return explainLogError(err)
	}
	if !r.observing {
		r.log.Info("following the log", "server", r.server.String(), "from", r.cursor.place.String())
	}
	r.assembler = r.newAssembler()
	r.backlog, err = r.measureBacklog(ctx)
	return err
}

func (r *run) disconnect() {
	if r.stream != nil {
		r.stream.Close()
		r.assembler.Close()
		r.stream = nil
	}
	r.dropSnapshot()
	r.partitions = partitionLook{}
	_ = r.resync.Stop() // the stream has ended for another reason
	r.resync = nil
	r.copier.Stop()
	for _, t := range r.tables {
		t.endScan()
	}
	for xid := range r.prepared {
		r.forget(xid)
	}
}

func (r *run) read(ctx context.Context) error {
	for {
		if !r.stream.Ready() {
			if err := r.pause(ctx); err != nil {
				return err
			}
		}
		event, err := r.stream.Next()
		if err != nil {
			return explainLogError(err)
		}
		if err := r.take(ctx, event); err != nil {
			return err
		}
		if r.assembler.InGroup() || r.stream.Created() == 0 {
			continue
		}
		if done, err := r.arrive(ctx); done || err != nil {
			return err
		}
	}
}

func (r *run) take(ctx context.Context, event binlog.Event) error {
	group, err := r.assembler.Add(event)
	if group != nil {
		return r.apply(ctx, group)
	}
	if stray, ok := errors.AsType[*binlog.StrayError](err); ok {
		if r.isRepeat() {
			return nil
		}
		r.stamp = r.writer.Checkpoint().Stamp
		return r.unreadableForAll(ctx, stray)
	}
	if err != nil {
		return fmt.Errorf("read the binary log at %s: %w", r.stream.Place(), err)
	}
	return nil
}

// settle moves the checkpoint to where the stream is, which is between transactions.
func (r *run) settle() {
	r.cursor.server, r.cursor.place, r.cursor.created = r.server.identity, r.stream.Place(), r.stream.Created()
	r.writer.End(r.position, r.cursor.String())
	r.settleLinks()
}

func (r *run) flush() error {
	if r.writer.Checkpoint().Stamp == 0 {
		return nil // a new flow has nothing to commit before its first copy
	}
	return r.writer.Flush()
}

// pause does what can wait until there is nothing to read.
func (r *run) pause(ctx context.Context) (err error) {
	if err := r.flush(); err != nil {
		return err
	}
	r.backlog.report(r.stream.Place(), r.start.Progress)
	if err := r.probeWaiting(ctx); err != nil {
		return err
	}
	if r.emitted {
		r.lastNews = time.Now()
		r.emitted = false
	}
	if r.heartbeatAt == nil && r.backlog.caughtUp && time.Since(r.lastNews) >= heartbeatInterval {
		r.heartbeatAt, err = r.server.markEnd(ctx)
	}
	return err
}

func (r *run) reached(m *mark) bool { return m != nil && r.stream.Place().Compare(m.place) >= 0 }

// isRepeat reports whether the cursor is already at or beyond the stream's place,
// as it is while the server makes its way to a GTID.
func (r *run) isRepeat() bool {
	return r.cursor.created != 0 && r.cursor.server == r.server.identity && r.stream.Place().Compare(r.cursor.place) <= 0
}

// arrive does what was waiting for the stream's place, and reports whether the run is over.
func (r *run) arrive(ctx context.Context) (done bool, err error) {
	if !r.isRepeat() {
		r.settle()
	}
	if r.resync.IsDone() {
		if err := r.endResync(ctx); err != nil {
			return false, err
		}
	}
	if r.snapshot == nil && r.resync == nil && r.reached(r.surveyAt) {
		r.surveyAt = nil
		if err := r.takeSnapshot(ctx, nil); err != nil {
			return false, err
		}
	}
	if r.snapshot != nil && r.reached(r.snapshot.end) {
		if err := r.copyTables(ctx); err != nil {
			return false, err
		}
	}
	if r.snapshot == nil && r.reached(r.partitions.end) {
		if err := r.adoptPartitions(); err != nil {
			return false, err
		}
	}
	if err := r.copier.Step(ctx); err != nil {
		return false, err
	}
	if err := r.resumeDeferred(ctx); err != nil {
		return false, err
	}
	if !r.backlog.caughtUp && r.reached(r.backlog.end) {
		r.backlog.finish(r.start.Progress)
	}
	r.newcomers.Announce(r.writer)
	if r.snapshot != nil || r.surveyAt != nil || r.partitions.end != nil {
		return false, nil
	}
	if r.start.Once && r.backlog.caughtUp && r.resync == nil && r.copier.IsIdle() {
		return true, r.heartbeat(r.backlog.end)
	}
	if r.reached(r.heartbeatAt) {
		return false, r.heartbeat(r.heartbeatAt)
	}
	return false, nil
}

func (r *run) heartbeat(at *mark) error {
	r.heartbeatAt = nil
	r.lastNews = time.Now()
	r.settle()
	return r.writer.Heartbeat(at.time)
}
