package postgres

import (
	"cmp"
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/internal/fault"
)

// All the parts of a table with no key are read in one snapshot. A connection holds that, and no lock. Each part imports
// it, and locks the table only while it is read.

// heldSnapshot is such a snapshot.
type heldSnapshot struct {
	conn *pgx.Conn
	name string
}

// isMultiset reports whether the catalog has a table that is followed by its whole rows.
func (t *table) isMultiset() bool {
	return t.sighting != nil && t.sighting.WholeRows && len(t.sighting.Keys) == 0
}

func importSnapshot(name string) string {
	return "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT " + literal(name)
}

// holdSnapshot gives a table the snapshot at which its copy begins.
func (f *follower) holdSnapshot(ctx context.Context, t *table) error {
	const export = "SELECT pg_export_snapshot()"
	var name string
	if err := f.snapshot.conns[0].QueryRow(ctx, export).Scan(&name); err != nil {
		return err
	}
	conn, err := f.connectAndRun(ctx, importSnapshot(name))
	if err != nil {
		return err
	}
	t.held = &heldSnapshot{conn: conn}
	return conn.QueryRow(ctx, export).Scan(&t.held.name)
}

func (t *table) releaseSnapshot() {
	if t.held != nil {
		disconnect(t.held.conn)
		t.held = nil
	}
}

func (f *follower) releaseSnapshots() {
	for _, t := range f.tables {
		t.releaseSnapshot()
	}
}

// copyAnew is for a table whose snapshot went with an earlier run.
func (f *follower) copyAnew(t *table) error {
	t.asked = true
	f.planAction()
	return fmt.Errorf("%w for a new snapshot", txlog.ErrNotNow)
}

// readInSnapshot is readSlots for a table that has a snapshot. That shows the catalog as it was, so the table is
// held against the last poll afterwards.
func readInSnapshot(ctx context.Context, conn *pgx.Conn, reader *rowReader, statement string) error {
	t := reader.table
	if _, err := conn.PgConn().Exec(ctx, importSnapshot(t.held.name)).ReadAll(); err != nil {
		return fault.Transient(fmt.Errorf("the snapshot was lost: %w", err))
	}
	_, readErr := conn.PgConn().CopyTo(ctx, reader, statement)
	if _, err := conn.Exec(ctx, "ROLLBACK"); err != nil {
		return cmp.Or(readErr, err)
	}
	if err := lockAsSighted(ctx, conn, t); err != nil {
		return err
	}
	if readErr != nil {
		return explainCopy(t, readErr)
	}
	_, err := conn.Exec(ctx, "COMMIT")
	return err
}
