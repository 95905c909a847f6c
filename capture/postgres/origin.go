package postgres

import (
	"context"
	"fmt"
	"time"
)

// A session that has set up a replication origin logs that origin's time for its commits, and not the
// server's. It may be another server's, or stay the same for as long as the session lasts. So the follower
// notes where the log ends at short intervals, and dates such a transaction after the last note that precedes it.

const logEndInterval = time.Second

// noteLogEnd adds to logEnds, unless there is a recent note.
func (f *follower) noteLogEnd(ctx context.Context) error {
	if time.Since(f.logEndNoted) < logEndInterval/2 {
		return nil
	}
	f.logEndNoted = time.Now()
	m, err := f.markInserted(ctx)
	if err != nil {
		return fmt.Errorf("the connection to the source was lost: %w", err)
	}
	for len(f.logEnds) > 1 && f.logEnds[1].end <= f.position() {
		f.logEnds = f.logEnds[1:]
	}
	if last := len(f.logEnds) - 1; last >= 0 && f.logEnds[last].end == m.end {
		f.logEnds = f.logEnds[:last]
	}
	f.logEnds = append(f.logEnds, m)
	return nil
}

// markInserted returns where the log ends, whether or not it is flushed that far.
func (f *follower) markInserted(ctx context.Context) (m mark, err error) {
	if f.standby {
		return f.markReplayed(ctx)
	}
	row := f.control.QueryRow(ctx, "SELECT now(), (pg_current_wal_insert_lsn() - '0/0')::int8")
	err = row.Scan(&m.time, (*uint64)(&m.end))
	return m, err
}

// boundCommitTime is called before the first change of a transaction that has an origin. A note is not in
// the log, and a replay must give the same stamp, so the note's time is first committed as a heartbeat.
func (f *follower) boundCommitTime() error {
	var absent time.Time
	for _, m := range f.logEnds {
		if m.end <= f.commit {
			absent = m.time
		}
	}
	if !absent.After(f.committed) || !absent.After(f.out.Checkpoint().Stamp.Time()) {
		return nil
	}
	return f.out.Heartbeat(absent)
}
