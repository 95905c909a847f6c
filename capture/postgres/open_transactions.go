package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// A new slot waits for every transaction that has written anything, to any table. While the log is being followed, the
// other tables must not wait with it. So the slot is given up after a moment, and tried again once those transactions
// have ended. That moment doubles each time, or a server that always has a long transaction would never be copied.

const firstSlotPatience = time.Second

var errOpenTransactions = errors.New("the slot waits for open transactions")

// openTransactions are those that the next snapshot waits for.
type openTransactions struct {
	xids     []uint32
	timeouts int
}

// limitSlotWait bounds how long a connection waits to create a slot, if the log waits with it.
func (f *follower) limitSlotWait(ctx context.Context, exporter *pgconn.PgConn) error {
	if f.stream.Load() == nil || f.observer {
		return nil
	}
	const mostDoublings = 10
	patience := firstSlotPatience << min(f.open.timeouts, mostDoublings)
	_, err := exporter.Exec(ctx, fmt.Sprintf("SET lock_timeout = %d", patience.Milliseconds())).ReadAll()
	return err
}

// postponeSnapshot notes the transactions that a slot has waited for in vain.
func (f *follower) postponeSnapshot(ctx context.Context) error {
	var oldest *int
	err := f.control.QueryRow(ctx, `
		SELECT coalesce(array_agg(transactionid::text::int8), '{}'), (array_agg(pid ORDER BY age(transactionid) DESC))[1]
		FROM pg_locks WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND granted`).Scan(&f.open.xids, &oldest)
	if err != nil {
		return err
	}
	f.open.timeouts++
	fix := "commit or roll back what pg_prepared_xacts lists"
	if oldest != nil {
		fix = fmt.Sprintf("let them end; the oldest is that of the server process %d", *oldest)
	}
	if len(f.open.xids) > 0 {
		f.Logger.Warn("a copy waits for transactions that are open in the source, and the other tables go on", "fix", fix)
	}
	return nil
}

// awaitsTransactions reports whether the last poll still found one of those that a snapshot waits for.
func (f *follower) awaitsTransactions() bool {
	f.open.xids = slices.DeleteFunc(f.open.xids, func(xid uint32) bool { return sees(f.visible, xid) })
	return len(f.open.xids) > 0
}
