package mysql

import (
	"context"
	"fmt"

	"github.com/varve-cdc/varve/capture/mysql/internal/wire"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/wait"
	"github.com/varve-cdc/varve/record"
)

// This file has the connections that read a snapshot, and the locks that they take.

func (r *run) connectViews(ctx context.Context) error {
	s := r.snapshot
	if len(s.read()) == 0 {
		return nil
	}
	for range r.source.CopyConnections + len(s.scanned) {
		conn, err := r.server.another(ctx)
		if err != nil {
			return err
		}
		s.views = append(s.views, conn)
		if err := conn.Exec(ctx, r.server.unhurried(),
			"SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ"); err != nil {
			return err
		}
	}
	return nil
}

func (s *snapshot) startViews(ctx context.Context) error {
	if s.rowsFrom.gtids == nil && len(s.views) > 0 {
		if err := drain(ctx, s.views[0], s.read()); err != nil {
			return err
		}
	}
	for _, conn := range s.views {
		if err := conn.Exec(ctx, "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY"); err != nil {
			return err
		}
		if len(s.scanned) > 0 {
			if err := conn.Exec(ctx, "SAVEPOINT "+unlocked); err != nil {
				return err
			}
		}
	}
	return nil
}

// lockDefinitions has each connection, which is in a transaction, take the tables' metadata locks.
func lockDefinitions(ctx context.Context, conns []*wire.Conn, tables []record.Name) error {
	for _, name := range tables {
		for _, conn := range conns {
			if err := conn.Exec(ctx, "SELECT 1 FROM "+qualified(name)+" LIMIT 0"); err != nil {
				return fmt.Errorf("open table %s for a copy: %w", name, err)
			}
		}
	}
	return nil
}

// drain waits until the transactions that have written to each table are
// visible. New writers wait meanwhile, so each try gives up after a second.
func drain(ctx context.Context, conn *wire.Conn, tables []record.Name) error {
	for _, name := range tables {
		err := lockForAMoment(ctx, conn, name)
		for try := 1; try < lockTries && wire.Code(err) == codeLockTimeout && wait.For(ctx, lockPause); try++ {
			err = lockForAMoment(ctx, conn, name)
		}
		if err != nil {
			return fault.Errorf("lock table %s for a moment before its copy: %w", name, err).
				Fix("end the transactions that keep writing to it, and grant LOCK TABLES; or turn GTIDs on, " +
					"with which a copy locks nothing")
		}
	}
	return nil
}

func closeViews(views []*wire.Conn) {
	for _, conn := range views {
		conn.Quit()
	}
}
