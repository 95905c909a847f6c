package postgres

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/record"
)

// session holds the connections of one run.
type session struct {
	*source
	selection capture.Selection
	report    capture.Report

	control *pgx.Conn // reads the catalog, and holds the claim on the slot
	slot    *slot     // as it was at the start; nil while there is none
	kept    bool      // markKept has done its work

	standby    bool // It stays so for the session, which ends if the server is promoted.
	lcMonetary string
	collations txlog.Collations

	// An observer reads a temporary copy of the slot, which belongs to the
	// connection that made it.
	observer    bool
	slotToRead  string
	replication *pgconn.PgConn

	stream atomic.Pointer[stream]
	acked  atomic.Uint64 // an LSN
	stored atomic.Bool   // the target has a checkpoint; acked is set before the first

	// For Ack: resume.Offset, and the position up to which checkpoints are from a slot that was lost.
	offset, forsaken atomic.Uint64
}

func (s *source) Open(ctx context.Context, selection capture.Selection) (capture.Session, error) {
	return s.open(ctx, selection, func(se *session) (err error) {
		for _, finding := range se.report.Findings {
			s.Logger.Warn(finding.Message, "fix", finding.Fix)
		}
		se.slot, err = s.claim(ctx, se.control)
		return err
	})
}

func (s *source) Observe(ctx context.Context, selection capture.Selection) (capture.Session, error) {
	return s.open(ctx, selection, func(se *session) (err error) {
		se.observer = true
		se.slotToRead = temporarySlotName()
		se.slot, err = s.readSlot(ctx, se.control)
		if err != nil || se.slot == nil || se.slot.Lost {
			return err
		}
		if se.replication, err = s.connectReplication(ctx); err != nil {
			return err
		}
		copySlot := fmt.Sprintf("SELECT pg_copy_logical_replication_slot(%s, %s, true)",
			literal(s.Slot), literal(se.slotToRead))
		if _, err := se.replication.Exec(ctx, copySlot).ReadAll(); err != nil {
			return explainSlotCreation(err)
		}
		return nil
	})
}

func (s *source) open(
	ctx context.Context, selection capture.Selection, prepare func(*session) error,
) (capture.Session, error) {
	control, err := s.connect(ctx)
	if err != nil {
		return nil, explain(err)
	}
	se := &session{source: s, selection: txlog.WithDefaults(selection), control: control, slotToRead: s.Slot}
	if se.report, err = s.inspect(ctx, control, se.selection); err == nil {
		err = se.report.Err()
	}
	if err == nil {
		err = se.readMoney(ctx)
	}
	if err == nil {
		se.standby, err = isStandby(ctx, control)
	}
	if err == nil {
		err = prepare(se)
	}
	if err != nil {
		return nil, errors.Join(explain(err), se.Close())
	}
	se.collations = txlog.CollationsOf(se.report.Tables)
	return se, nil
}

func (se *session) Tables() []*record.Schema { return se.report.Tables }

func (se *session) Run(ctx context.Context, start capture.Start, emit func(record.Chunk) error) error {
	f := newFollower(se, start, emit)
	se.selection.Keyless = txlog.KeepKeys(se.selection.Keyless, f.hasKeyedHistory)
	defer f.dropSnapshot()
	defer f.releaseSnapshots()
	defer f.copier.Stop()
	defer func() { _ = f.resync.Stop() }() // the run has ended for another reason
	err := f.run(ctx)
	if flushErr := f.out.Flush(); err == nil {
		err = flushErr
	}
	return explain(txlog.NameKey(f.locateUnconvertible(ctx, err), se.selection))
}

func (se *session) startStream(ctx context.Context, from pglogrepl.LSN) (*stream, error) {
	if err := se.alignMoney(ctx, se.replication); err != nil {
		return nil, err
	}
	st, err := startStream(ctx, se.replication, se.slotToRead, se.Publication, from, &se.acked)
	if err != nil {
		return nil, err
	}
	se.stream.Store(st)
	return st, nil
}

func (se *session) Ack(checkpoint record.Checkpoint) {
	se.stored.Store(true)
	if uint64(checkpoint.Position) > se.forsaken.Load() {
		se.confirm(resume{Offset: se.offset.Load()}.lsn(checkpoint.Position))
	}
}

// confirm raises the position that the server is told. It never lowers it: some
// servers would move the slot back, and a slot that replaces a lost one would then
// seem to hold the changes that are missing.
func (se *session) confirm(position pglogrepl.LSN) {
	for old := se.acked.Load(); old < uint64(position) && !se.acked.CompareAndSwap(old, uint64(position)); {
		old = se.acked.Load()
	}
	if st := se.stream.Load(); st != nil {
		st.remind()
	}
}

func (se *session) Close() error {
	if st := se.stream.Swap(nil); st != nil {
		st.close()
	} else if se.replication != nil {
		disconnect(se.replication)
	}
	ctx, cancel := context.WithTimeout(context.Background(), connectTimeout)
	defer cancel()
	_ = se.markKept(ctx) // the connection may be gone, and the next run does it too
	disconnect(se.control)
	return nil
}
