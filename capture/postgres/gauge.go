package postgres

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/varve-cdc/varve/internal/monitor"
	"github.com/varve-cdc/varve/record"
)

// Backlog makes the source a monitor.Gauge. It has a connection of its own, since the
// slot matters most while the flow has none.
func (s *source) Backlog(ctx context.Context, _ *record.Checkpoint) (b monitor.Backlog, err error) {
	conn, err := s.connect(ctx)
	if err != nil {
		return b, err
	}
	defer disconnect(conn)
	err = conn.QueryRow(ctx, `
		SELECT (log_end - confirmed_flush_lsn)::int8, (log_end - restart_lsn)::int8, safe_wal_size
		FROM pg_replication_slots, (SELECT `+logEnd+`) AS server (log_end)
		WHERE slot_name = $1`, s.Slot).Scan(&b.Bytes, &b.Retained, &b.Headroom)
	if errors.Is(err, pgx.ErrNoRows) {
		return b, nil
	}
	return b, err
}
