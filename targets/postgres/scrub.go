package postgres

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/varve-cdc/varve/targets/internal/sqltarget"
)

const scrubPatience = 10 * time.Second

// olderWork asks whether anything on the server may still see what was deleted before the transaction $1.
const olderWork = `
	SELECT EXISTS (
		SELECT FROM (
			SELECT backend_xid FROM pg_stat_activity
			UNION ALL
			SELECT backend_xmin FROM pg_stat_activity
			WHERE pid <> pg_backend_pid() AND coalesce(datname = current_database(), true) AND backend_type IS DISTINCT FROM 'autovacuum worker'
			UNION ALL
			SELECT xmin FROM pg_replication_slots
			UNION ALL
			SELECT transaction FROM pg_prepared_xacts) AS held (id)
		WHERE age(id) > age($1::text::xid))`

// Scrub gives the table a new file, and new statistics, which hold samples of its values.
func (*dialect) Scrub(ctx context.Context, conn *sql.Conn, t *sqltarget.Table) error {
	if err := outwaitOlderWork(ctx, conn); err != nil {
		return err
	}
	return sqltarget.Exec(ctx, conn, "SET lock_timeout = '"+scrubPatience.String()+"'", "VACUUM (FULL, ANALYZE) "+t.SQL)
}

// outwaitOlderWork is needed because a vacuum copies, without a word, the deleted rows that anyone might still see.
func outwaitOlderWork(ctx context.Context, conn *sql.Conn) error {
	var now string
	if err := conn.QueryRowContext(ctx, "SELECT pg_current_xact_id()::xid::text").Scan(&now); err != nil {
		return err
	}
	for began := time.Now(); time.Since(began) < scrubPatience; time.Sleep(50 * time.Millisecond) {
		var held bool
		if err := conn.QueryRowContext(ctx, olderWork, now).Scan(&held); err != nil || !held {
			return err
		}
	}
	return errors.New("an older transaction, or a standby, may still see them")
}
