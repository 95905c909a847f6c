package iceberg

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/pgurl"
)

type postgresServer struct{ config *pgurl.Server }

// openPostgres does not connect yet.
func openPostgres(url, name string) (catalog, error) {
	config, err := pgurl.Parse("the catalog's uri", url)
	if err != nil {
		return nil, err
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, 15*time.Second)
	// This mode works through a connection pooler.
	config.DefaultQueryExecMode = pgx.QueryExecModeExec
	db := config.OpenDB()
	db.SetMaxOpenConns(4)
	return &sqlCatalog{database: postgresServer{config}, db: db, name: name}, nil
}

func (p postgresServer) inspect(ctx context.Context, db *sql.DB) (shape catalogShape, err error) {
	err = db.QueryRowContext(ctx, `SELECT
		to_regclass('iceberg_tables') IS NOT NULL AND to_regclass('iceberg_namespace_properties') IS NOT NULL,
		EXISTS (SELECT 1 FROM pg_attribute WHERE attrelid = to_regclass('iceberg_tables') AND attname = 'iceberg_type')`).
		Scan(&shape.exists, &shape.typed)
	return shape, p.explain(err)
}

func (p postgresServer) createTables(ctx context.Context, db *sql.DB) error {
	if shape, err := p.inspect(ctx, db); shape.exists || err != nil {
		return err
	}
	// IF NOT EXISTS does not hold against another session that is doing the same.
	_, err := db.ExecContext(ctx, `SELECT pg_advisory_xact_lock(hashtext('iceberg_tables'));`+createCatalogTables)
	return p.explain(err)
}

// begin has the server end the transaction of a daemon that is paused in it, whose
// locks would otherwise keep its successor out.
func (postgresServer) begin(ctx context.Context, db *sql.DB) (*sql.Tx, error) {
	tx, err := db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return nil, err
	}
	_, err = tx.ExecContext(ctx,
		`SET LOCAL idle_in_transaction_session_timeout = '15s'; SET LOCAL lock_timeout = '45s'; SET LOCAL synchronous_commit = on`)
	if err != nil {
		_ = tx.Rollback()
		return nil, err
	}
	return tx, nil
}

func (p postgresServer) explain(err error) error {
	if err == nil {
		return nil
	}
	var said *pgconn.PgError
	if !errors.As(err, &said) {
		if network, ok := errors.AsType[*net.OpError](err); ok { // Around it is a list of attempts, on several lines.
			err = network
		}
		return fault.Transient(fault.Errorf("the catalog's database: %w", err).
			Fix("check the catalog's uri, and that the server is up"))
	}
	err = fmt.Errorf("the catalog's database: %w", said)
	switch said.Code[:2] {
	case "08", "25", "40", "53", "55", "57":
		// These classes are connection, transaction state, rollback, resources, locks and shutdown.
		return fault.Contended(err)
	case "28", "3D":
		return fault.Errorf("%w", err).
			Fix("%s", cmp.Or(p.config.TokenFix(said), "correct the user, password and database in the catalog's uri"))
	case "22":
		return fault.Errorf("%w", err).
			Fix("keep names within 255 characters, and the warehouse's location short")
	default:
		return fault.Errorf("%w", err).
			Fix("let this user create the tables iceberg_tables and iceberg_namespace_properties, or read and write them")
	}
}
