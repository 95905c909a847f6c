package mysql

import (
	"context"
	"database/sql"

	"github.com/varve-cdc/varve/targets/internal/sqltarget"
)

// Scrub gives the table a new file.
func (*dialect) Scrub(ctx context.Context, conn *sql.Conn, t *sqltarget.Table) error {
	return sqltarget.Exec(ctx, conn, "SET SESSION lock_wait_timeout = 10", "ALTER TABLE "+t.SQL+" FORCE")
}
