package mysql

import (
	"context"
	"errors"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/mysql/internal/binlog"
	"github.com/varve-cdc/varve/record"
)

// apply turns one group of the log into one transaction.
func (r *run) apply(ctx context.Context, g *binlog.Group) (err error) {
	if err := r.writer.Begin(r.position+1, g.Time); err != nil {
		return r.misdated(ctx, err)
	}
	if r.stamp, err = r.writer.NextStamp(r.position, g.Time); err != nil {
		return err
	}
	r.position++
	if r.start.Labels {
		r.writer.Label(g.GTID.Text(r.server.dialect), r.stream.Place().String())
	}
	if r.snapshot != nil {
		r.snapshot.meet(g.GTID, r.stream.Place())
	}
	switch g.Outcome {
	case binlog.Committed:
		err = r.applyEvents(ctx, &g.Events)
	case binlog.XAPrepared:
		r.forget(g.XID)
		err = park(r.prepared, g)
	case binlog.XACommitted:
		err = r.commitPrepared(ctx, g.XID)
	case binlog.XARolledBack:
		r.forget(g.XID)
	}
	if err != nil {
		return err
	}
	if r.cursor.gtids != nil {
		r.cursor.gtids.Add(g.GTID)
	}
	if err := r.checkOrder(); err != nil {
		return err
	}
	r.settle()
	if r.snapshot != nil && r.snapshot.spoiled {
		return r.retrySnapshot(ctx)
	}
	return nil
}

// misdated explains a transaction from the far future, which any session can log with SET timestamp.
// While the clocks disagree it may be ours that is wrong, and nothing is given up.
func (r *run) misdated(ctx context.Context, cause error) error {
	now, err := r.server.markEnd(ctx)
	if err != nil {
		return err
	}
	if err := txlog.CheckClock(now.time); err != nil {
		return err
	}
	return positionLost("%v", cause)
}

// checkOrder makes sure that the transactions skipped for a table that was ahead are those that it holds.
func (r *run) checkOrder() error {
	resume, ok := r.ahead[r.position]
	if !ok || r.cursor.gtids == nil {
		return nil
	}
	theirs, err := parseCursor(resume)
	if err == nil && theirs.gtids != nil && theirs.gtids.String() != r.cursor.gtids.String() {
		return positionLost("some tables hold %s, and this server logged other transactions first", theirs.gtids)
	}
	return err
}

func (r *run) applyEvents(ctx context.Context, events *binlog.Spool) error {
	clear(r.mapped)
	clear(r.cascades.mapped)
	return events.Each(func(e binlog.Event) error {
		switch {
		case binlog.IsRows(e.Type):
			return r.applyRows(ctx, e)
		case e.Type == replication.TABLE_MAP_EVENT:
			if err := r.mapTable(ctx, e.Body); err != nil {
				return err
			}
			return r.noticeTableMap(ctx, e.Body)
		case binlog.IsQuery(e.Type):
			return r.applyStatement(ctx, e)
		default:
			return r.unreadableForAll(ctx, errors.New("the log holds "+binlog.Describe(e.Type)))
		}
	})
}

func (r *run) applyRows(ctx context.Context, e binlog.Event) error {
	linked, err := r.readLinked(ctx, e)
	if err != nil {
		return err
	}
	if t := r.mapped[binlog.TableID(e.Body)]; t != nil {
		if err := r.applyFollowedRows(ctx, t, e, &linked); err != nil {
			return err
		}
	}
	for len(linked.changes) > 0 {
		if err := r.applyLinked(ctx, &linked); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) applyFollowedRows(ctx context.Context, t *table, e binlog.Event, linked *linkedRows) error {
	emits := r.emits(t) && !t.origin.Gap.BringsOtherKey()
	overlays := r.overlays(t)
	var refused error
	err := t.decoder.Decode(e, func(op record.Op, before, after record.Row) error {
		if overlays {
			r.snapshot.overlay(t, before, after)
		}
		if emits {
			refused = r.emitRow(t, op, before, after)
		}
		if refused == nil {
			refused = r.applyLinked(ctx, linked)
		}
		return refused
	})
	if err != nil && refused == nil {
		return r.unreadable(ctx, t, t.explainLogged(err))
	}
	return err
}

func (r *run) emitRow(t *table, op record.Op, before, after record.Row) error {
	if op == record.Delete {
		after = before
	}
	change := record.Change{Schema: t.schema, Op: op, Row: r.writer.Keep(after)}
	if op == record.Update && t.needsOld(before, after) {
		change.Old = r.writer.Keep(before)
	}
	return r.writer.Add(change)
}
