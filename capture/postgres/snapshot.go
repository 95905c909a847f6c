package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// snapshotTries bounds how often a snapshot is taken again because a table changed under it.
const snapshotTries = 5

// failoverSlots is the first version whose standbys can keep a copy of a logical slot.
const failoverSlots = 17

// snapshot is a set of connections that all see the database as it was at a
// position of the log, and hold its tables against DDL.
type snapshot struct {
	position pglogrepl.LSN
	time     time.Time
	conns    []*pgx.Conn
	origins  map[record.Name]string // how the catalog had the tables that it is for
}

func (s *snapshot) close() {
	for _, conn := range s.conns {
		disconnect(conn)
	}
}

func (f *follower) dropSnapshot() {
	if f.snapshot != nil {
		f.snapshot.close()
		f.snapshot = nil
	}
}

// takeSnapshot is steps 2 and 3 of a copy, for the tables that need one.
func (f *follower) takeSnapshot(ctx context.Context) error {
	if err := f.out.Flush(); err != nil {
		return err
	}
	for range snapshotTries {
		if err := f.broken(); err != nil {
			return err
		}
		tables := slices.DeleteFunc(f.sortedTables(), func(t *table) bool { return !t.needsCopy() })
		err := f.openSnapshot(ctx, tables)
		if errors.Is(err, errOpenTransactions) {
			return f.postponeSnapshot(ctx)
		}
		if err != nil && sqlState(err) != codeNoTable {
			return err
		}
		if pollErr := f.pollBehindSnapshot(ctx); pollErr != nil {
			return pollErr
		}
		if err == nil && f.snapshot != nil &&
			!slices.ContainsFunc(tables, func(t *table) bool { return f.current(t.name) == nil }) {
			return nil
		}
		f.dropSnapshot()
	}
	return fault.Transient(fault.Errorf("the tables keep being altered while their copy begins").
		Fix("try again when the migration is over"))
}

// pollBehindSnapshot drops the snapshot rather than wait for a lock. Whoever has that lock may be
// waiting for one of the snapshot's, on another connection, in a deadlock that the server cannot see.
func (f *follower) pollBehindSnapshot(ctx context.Context) error {
	if _, err := f.control.Exec(ctx, "SET lock_timeout = "+literal(tableLockTimeout)); err != nil {
		return err
	}
	pollErr := f.poll(ctx)
	if pollErr != nil && sqlState(pollErr) != codeLockNotAvailable {
		return pollErr
	}
	if _, err := f.control.Exec(ctx, "SET lock_timeout = 0"); err != nil || pollErr == nil {
		return err
	}
	f.dropSnapshot()
	return f.poll(ctx)
}

// current returns a table if the snapshot is for it and is still good for it.
func (f *follower) current(name record.Name) *table {
	if t := f.tables[name]; t != nil && t.broken == nil && !t.unfit && t.sighted() == f.snapshot.origins[name] {
		return t
	}
	return nil
}

func (f *follower) openSnapshot(ctx context.Context, tables []*table) error {
	exporter, err := f.connectReplication(ctx)
	if err != nil {
		return err
	}
	defer disconnect(exporter) // which drops a temporary slot; the imported snapshots live on

	create := "CREATE_REPLICATION_SLOT " + quote(f.Slot) + " LOGICAL pgoutput EXPORT_SNAPSHOT"
	temporary := f.slot != nil || f.observer
	if temporary {
		create = "CREATE_REPLICATION_SLOT " + temporarySlotName() + " TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT"
	} else if serverVersion(f.control) >= failoverSlots && !f.standby {
		create = "CREATE_REPLICATION_SLOT " + quote(f.Slot) + " LOGICAL pgoutput (SNAPSHOT 'export', FAILOVER true)"
	}
	if err := f.limitSlotWait(ctx, exporter); err != nil {
		return err
	}
	slow := time.AfterFunc(5*time.Second, f.explainSlowSlot)
	created, err := pglogrepl.ParseCreateReplicationSlot(exporter.Exec(ctx, create))
	slow.Stop()
	if ctx.Err() != nil {
		// pgconn is cancelling the command. Left alone, the server would hold the slot's name while it waits.
		disconnect(exporter)
		select {
		case <-exporter.CleanupDone():
		case <-time.After(closeTimeout):
		}
	}
	if sqlState(err) == codeLockNotAvailable {
		return errOpenTransactions
	} else if err != nil {
		return explainSlotCreation(err)
	}
	f.open = openTransactions{}
	f.snapshot = &snapshot{origins: map[record.Name]string{}}
	if f.snapshot.position, err = pglogrepl.ParseLSN(created.ConsistentPoint); err != nil {
		return err
	}
	if !temporary {
		f.slot = &slot{}
		f.confirm(f.snapshot.position)
	}
	if err := f.readClock(ctx, &f.snapshot.time, new(string)); err != nil {
		return err
	}
	for _, t := range tables {
		f.snapshot.origins[t.name] = t.sighted()
	}
	tables = slices.DeleteFunc(slices.Clone(tables), func(t *table) bool { return t.sighting == nil })
	if err = f.joinSnapshot(ctx, created.SnapshotName, tables); err != nil {
		// A snapshot goes with its exporter, and the server then says only that it knows no such snapshot.
		if lost := exporter.Ping(ctx); lost != nil {
			return fmt.Errorf("starting the copy: %w", lost)
		}
	}
	return err
}

// joinSnapshot opens the copying connections. All but the first are optional, and
// do not wait for their locks: DDL that queues behind the first would block them,
// in a deadlock that the server cannot see.
func (f *follower) joinSnapshot(ctx context.Context, exported string, tables []*table) error {
	names := make([]string, len(tables))
	for i, t := range tables {
		names[i] = quoteTable(t.name)
	}
	begin := importSnapshot(exported) + "; " + copySettings(f.lcMonetary)
	if len(tables) > 0 {
		begin += "; LOCK TABLE " + strings.Join(names, ", ") + " IN ACCESS SHARE MODE"
	}
	first, err := f.connectAndRun(ctx, begin)
	if err != nil {
		return fmt.Errorf("starting the copy: %w", err)
	}
	f.snapshot.conns = append(f.snapshot.conns, first)
	if small, err := allSmall(ctx, first, tables); small || err != nil {
		return err
	}

	others := make([]*pgx.Conn, max(f.CopyConnections-1, 0))
	var opening errgroup.Group
	for i := range others {
		opening.Go(func() (err error) {
			others[i], err = f.connectAndRun(ctx, begin+" NOWAIT")
			return err
		})
	}
	err = opening.Wait()
	f.snapshot.conns = append(f.snapshot.conns, slices.DeleteFunc(others, func(conn *pgx.Conn) bool { return conn == nil })...)
	if err != nil {
		f.Logger.Info("copying with fewer connections", "connections", len(f.snapshot.conns), "cause", err.Error())
	}
	return nil
}

// copySettings returns the statements that prepare a connection to read ranges of a table's pages.
func copySettings(lcMonetary string) string {
	return "SET enable_seqscan = off; SET max_parallel_workers_per_gather = 0; SET lc_monetary = " + literal(lcMonetary)
}

func (s *source) connectAndRun(ctx context.Context, statements string) (*pgx.Conn, error) {
	conn, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := conn.PgConn().Exec(ctx, statements).ReadAll(); err != nil {
		disconnect(conn)
		return nil, err
	}
	return conn, nil
}

// copyTables is step 5: it emits the snapshot's tables, where the log has reached it.
func (f *follower) copyTables(ctx context.Context) error {
	defer f.dropSnapshot()
	for _, t := range f.sortedTables() { // Otherwise a default would come with the copy, and give each row a version.
		if f.current(t.name) == nil || len(t.shape.Defaults) == 0 {
			continue
		}
		if err := f.catchUp(t); err != nil {
			return err
		}
	}
	if err := f.out.Barrier(); err != nil {
		return err
	}
	position := max(f.snapshot.position, f.position())
	stamp, err := f.out.NextStamp(f.resume.position(position), f.snapshot.time)
	if err != nil {
		return err
	}
	if err := f.notePredecessors(ctx, stamp); err != nil {
		return err
	}
	inParts, err := f.chooseParts(ctx)
	if err != nil {
		return err
	}
	var aside []*table
	for _, t := range f.sortedTables() {
		switch planned, isInParts := inParts[t]; {
		case f.current(t.name) == nil:
		case isInParts:
			err = f.beginParts(ctx, t, planned, position, stamp)
		case f.comparesAside(t):
			aside = append(aside, t)
		default:
			err = f.emitCopy(ctx, t, position, stamp)
		}
		if err != nil {
			return err
		}
	}
	f.indexHeirs()
	f.advance(position)
	f.actAt = 0
	f.planAction()
	if aside != nil {
		return f.beginResync(ctx, aside)
	}
	f.dropSnapshot() // A commit may be slow, and the snapshot keeps ALTER TABLE waiting.
	return f.out.Barrier()
}

// emitCopy emits one table. That of a table which is gone has no rows, and so closes its versions.
func (f *follower) emitCopy(ctx context.Context, t *table, position pglogrepl.LSN, stamp record.Stamp) error {
	gap, unfinished := t.gapUntil(stamp), t.shape.Parts
	if t.sighting == nil && !t.shape.Dropped {
		t.shape.ClosedAt = stamp
	}
	f.adoptSnapshot(t, nil)
	var scope *record.Scope
	if f.observer {
		scope = t.shape.Kept.Spare(t.schema, nil)
	}
	size, err := f.snapshot.sizeOf(ctx, t)
	if err == nil {
		err = f.out.BeforeCopy(size.bytes)
	}
	if err == nil {
		err = f.out.BeginCopy(t.schema, scope, f.resume.position(position), gap)
		f.out.PartsGap(t.name, unfinished, stamp)
	}
	if err == nil && !t.shape.Dropped {
		err = f.snapshot.read(ctx, t, size, f.start.Progress, func(rows []record.Row) error {
			return f.out.AddCopied(t.schema, rows)
		})
	}
	if err != nil {
		return fmt.Errorf("copying %s: %w", t.name, err)
	}
	f.endCopy(t, position)
	return nil
}

// beginParts is emitCopy for a large table. The snapshot only gives the table its shape, and a place in the log.
func (f *follower) beginParts(ctx context.Context, t *table, planned txlog.Parts, position pglogrepl.LSN, stamp record.Stamp) error {
	gap, unfinished := t.gapUntil(stamp), t.shape.Parts
	if t.asked {
		t.shape.Request = f.start.Tables[t.name].Request
	}
	parts := txlog.NewParts(gap, unfinished, planned.Bytes)
	parts.Bounds = planned.Bounds
	f.adoptSnapshot(t, parts)
	if t.schema.WholeRows {
		if err := f.holdSnapshot(ctx, t); err != nil {
			return fmt.Errorf("starting the copy of %s: %w", t.name, err)
		}
	}
	scope := t.shape.Kept.Spare(t.schema, t.scopeOf(parts.Bounds))
	if err := f.out.BeginParts(t.schema, scope, f.resume.position(position), gap, t.shape.Parts); err != nil {
		return err
	}
	f.out.PartsGap(t.name, unfinished, stamp)
	f.endCopy(t, position)
	f.copier.Expect()
	return nil
}

// adoptSnapshot gives a table the shape that it has in the snapshot. Parts is nil for a copy that is made whole.
func (f *follower) adoptSnapshot(t *table, parts *txlog.Parts) {
	t.releaseSnapshot()
	if f.byOID[t.shape.OID] == t {
		delete(f.byOID, t.shape.OID)
	}
	sh := t.caughtUp()
	sh.Gap = nil
	sh.Rewrite = nil
	sh.Defaults = nil
	sh.Parts = parts
	if sh.Dropped {
		t.amend(sh)
		return
	}
	sh.Keys = t.keysOfCopy()
	f.adopt(t, sh, t.sighting.decoder)
	f.byOID[sh.OID] = t
}

// endCopy ends the transaction with which a table's copy begins.
func (f *follower) endCopy(t *table, position pglogrepl.LSN) {
	f.advance(position)
	t.copied = true
	t.asked = false
	f.startAfterCopy(t)
}

// startAfterCopy has a table's changes read from here on, in the shape of its snapshot.
func (f *follower) startAfterCopy(t *table) {
	t.from = f.out.Checkpoint().Position
	if r := f.relations[t.shape.OID]; r != nil {
		r.owner = nil
		r.boundTo = nil // the log describes the table again if it has changed since
	}
	for oid := range t.shape.Leaves {
		if r := f.relations[oid]; r != nil {
			delete(r.byHolder, t)
		}
	}
}

// gapUntil returns the gap that a copy ends, which may be empty.
func (t *table) gapUntil(stamp record.Stamp) record.Gap {
	gap := record.Gap{Table: t.name, To: stamp, Reason: "before the first copy"}
	if open := t.shape.Gap; open != nil {
		gap.From = open.From
		gap.Reason = open.Reason
	} else if t.copied {
		gap.From = stamp
	}
	return gap
}
