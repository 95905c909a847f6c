package postgres

import (
	"context"
	"database/sql"

	"github.com/varve-cdc/varve/targets/internal/sqltarget"
)

// Scrub gives the table a new file, and new statistics, which hold samples of its values.
func (*dialect) Scrub(ctx context.Context, conn *sql.Conn, t *sqltarget.Table) error {
	return sqltarget.Exec(ctx, conn, "SET lock_timeout = '10s'", "VACUUM (FULL, ANALYZE) "+t.SQL)
}
