package postgres

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// A standby decodes the primary's log as far as it has replayed it. It differs from a primary in three ways:
//
//  1. Nothing can be written, so the publication is the administrator's.
//  2. It may be behind by any time, so its own clock says nothing of what the log holds. Every time that
//     Varve stores is the primary's, as far as the standby has heard of it.
//  3. A new slot waits for the primary to log which transactions are running.

// standbyDecoding is the first version whose standbys can have a logical slot.
const standbyDecoding = 16

// logEnd is where the log ends that a slot can read.
const logEnd = "CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END"

// replayedThrough is a time up to which a standby has replayed all that the primary committed. Only a
// role that may read the statistics sees the primary's last message, which moves that on while nothing is written.
const replayedThrough = `greatest(
	pg_last_xact_replay_timestamp(),
	(SELECT checkpoint_time FROM pg_control_checkpoint()),
	(SELECT last_msg_send_time FROM pg_stat_wal_receiver WHERE latest_end_lsn <= pg_last_wal_replay_lsn()))`

var errPromoted = fault.Transient(errors.New("the standby has been promoted"))

func isStandby(ctx context.Context, conn *pgx.Conn) (standby bool, err error) {
	err = conn.QueryRow(ctx, "SELECT pg_is_in_recovery()").Scan(&standby)
	return standby, err
}

// readClock reads a time whose transactions are all in the log, and a pg_snapshot of those that are visible.
func (f *follower) readClock(ctx context.Context, now *time.Time, visible *string) error {
	if !f.standby {
		return f.control.QueryRow(ctx, "SELECT clock_timestamp(), pg_current_snapshot()::text").Scan(now, visible)
	}
	// A standby's snapshot does not list the transactions that are running, so only those before its xmin count.
	var recovering bool
	err := f.control.QueryRow(ctx, "SELECT pg_is_in_recovery(), "+replayedThrough+
		", format('%1$s:%1$s:', pg_snapshot_xmin(pg_current_snapshot()))").Scan(&recovering, now, visible)
	if err != nil {
		return err
	}
	if !recovering {
		return errPromoted
	}
	// The readings must rise, also across runs, or a gap could end where it began.
	floor := max(record.StampOf(f.lastClock), f.resume.Checked)
	*now = max(record.StampOf(*now), floor+1).Time()
	f.lastClock = *now
	return nil
}

// markReplayed returns how far a standby has come.
func (f *follower) markReplayed(ctx context.Context) (m mark, err error) {
	if err := f.readClock(ctx, &m.time, new(string)); err != nil {
		return m, err
	}
	err = f.control.QueryRow(ctx, "SELECT ("+logEnd+" - '0/0')::int8").Scan((*uint64)(&m.end))
	return m, err
}

// explainSlowSlot says what a new slot is waiting for.
func (f *follower) explainSlowSlot() {
	if !f.standby {
		f.Logger.Info("waiting for the transactions that are open in the source to end, before the copy can begin")
		return
	}
	f.Logger.Warn("the copy from a standby waits for the primary to log its running transactions, "+
		"which it does every 15 seconds unless it is idle",
		"fix", "on the primary: SELECT pg_log_standby_snapshot();")
}

// checkStandby finds what keeps a slot on a standby from working, or from lasting.
func (in *inspection) checkStandby(ctx context.Context, conn *pgx.Conn) {
	if !in.settings.Feedback {
		in.add(capture.Problem, "hot_standby_feedback is off, so the primary's vacuum would invalidate the slot",
			"on the standby: ALTER SYSTEM SET hot_standby_feedback = on; SELECT pg_reload_conf();")
	}
	if !in.settings.HasPrimarySlot {
		in.add(capture.Warning, "the standby has no slot on its primary, so Varve's slot may be invalidated "+
			"whenever the two are disconnected",
			"on the primary: SELECT pg_create_physical_replication_slot('standby'); "+
				"on the standby: ALTER SYSTEM SET primary_slot_name = 'standby'; SELECT pg_reload_conf();")
	}
	if !in.settings.ReadsStatistics {
		in.add(capture.Warning, fmt.Sprintf("the role %s cannot see how recent the standby is, "+
			"so complete_through stands still while the primary is idle", in.settings.Role),
			"on the primary: "+in.grantStatistics())
	}
	if in.slot != nil && in.slot.Synced {
		in.add(capture.Problem, fmt.Sprintf("the replication slot %s is a copy of the primary's, "+
			"which cannot be read until the standby is promoted", in.Slot),
			"point the URL at the primary, or set `slot` to a name that is free")
	}
	if in.settings.WALLevel == "logical" && in.settings.Replication && !primaryLogsLogically(ctx, conn) {
		in.add(capture.Problem, "the primary's wal_level is not logical",
			"on the primary: ALTER SYSTEM SET wal_level = logical; and restart it")
	}
}

// primaryLogsLogically asks for the changes of a slot that does not exist. No setting shows the primary's wal_level,
// but a standby tests that before it looks for the slot.
func primaryLogsLogically(ctx context.Context, conn *pgx.Conn) bool {
	_, err := conn.Exec(ctx, "SELECT FROM pg_logical_slot_peek_changes($1, NULL, NULL)", temporarySlotName())
	return sqlState(err) != codeClosed
}

func (in *inspection) grantStatistics() string {
	return "GRANT pg_read_all_stats TO " + quote(in.settings.Role) + ";"
}
