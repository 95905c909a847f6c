package mysql

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/varve-cdc/varve/capture/mysql/internal/wire"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

const (
	// longestHold bounds how long the writers of a table wait for a snapshot's views.
	longestHold = 2 * time.Second

	// freeRetries is how many snapshots cascades may spoil before their tables are held.
	freeRetries = 5
)

// errContended says that a snapshot is to be planned again, without a table that could not be held.
var errContended = errors.New("a table with no key is being written")

// holdWriters keeps writers from some tables until release is called, at the snapshot's end. An overlay
// goes by key and by what is logged, so the views must be exact for a table that has no key or that cascades
// change. Without the hold, such a write in the window spoils the snapshot.
func (r *run) holdWriters(ctx context.Context) (release func(), _ error) {
	s := r.snapshot
	var locks []string
	for _, name := range s.keyless {
		locks = append(locks, qualified(name)+" READ")
	}
	if r.cascades.retries >= freeRetries {
		for _, c := range s.family.sorted() {
			locks = append(locks, qualified(c.Name)+" READ")
		}
	}
	slices.Sort(locks)
	locks = slices.Compact(locks)
	if locks == nil {
		return func() {}, nil
	}
	conn, err := r.server.another(ctx)
	if err != nil {
		return nil, err
	}
	if err := conn.Exec(ctx, "SET SESSION lock_wait_timeout = 1", "LOCK TABLES "+strings.Join(locks, ", ")); err != nil {
		conn.Quit()
		if wire.Code(err) == codeLockTimeout && r.contend(r.findLocked(ctx, s.keyless), freeContentions) {
			return nil, errContended
		}
		if !isDenied(err) {
			return nil, fault.Errorf("lock the tables that have no key, or that cascades change, "+
				"for a moment before their copy: %w", err).
				Fix("end the transactions that keep writing to them")
		}
		r.log.Warn("the copy of a table that has no key, or that cascades change, "+
			"waits for a moment in which it is not written",
			"fix", "grant LOCK TABLES")
		return func() {}, nil
	}
	limit := time.AfterFunc(longestHold, conn.Close)
	return func() {
		s.held = limit.Stop() && conn.Exec(ctx, "UNLOCK TABLES") == nil
		if s.held {
			conn.Quit()
		} else {
			conn.Close()
		}
	}, nil
}

// findLocked returns those of some tables whose writers cannot be held now.
func (r *run) findLocked(ctx context.Context, names []record.Name) []record.Name {
	if len(names) == 1 {
		return names
	}
	conn, err := r.server.another(ctx)
	if err != nil {
		return nil
	}
	defer conn.Quit()
	return slices.DeleteFunc(slices.Clone(names), func(name record.Name) bool {
		return lockForAMoment(ctx, conn, name) == nil
	})
}

// lockForAMoment waits, for a second at most, until no transaction is writing to a table.
func lockForAMoment(ctx context.Context, conn *wire.Conn, name record.Name) error {
	return conn.Exec(ctx, "SET SESSION lock_wait_timeout = 1", "LOCK TABLES "+qualified(name)+" READ", "UNLOCK TABLES")
}
