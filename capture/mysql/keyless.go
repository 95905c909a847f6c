package mysql

import (
	"context"
	"fmt"
	"strings"
	"time"
)

// longestHold bounds how long the writers of a keyless table wait for a snapshot's views.
const longestHold = 2 * time.Second

// holdKeyless keeps writers from the snapshot's keyless tables until release is called, at its end. An overlay
// goes by key, so the views of those must be exact. Without the hold, a write in the window spoils the snapshot.
func (r *run) holdKeyless(ctx context.Context) (release func(), _ error) {
	s := r.snapshot
	var locks []string
	for _, t := range s.keyless {
		locks = append(locks, qualified(t.name)+" READ")
	}
	if locks == nil {
		return func() {}, nil
	}
	conn, err := r.server.another(ctx)
	if err != nil {
		return nil, err
	}
	if err := conn.Exec(ctx, "SET SESSION lock_wait_timeout = 1", "LOCK TABLES "+strings.Join(locks, ", ")); err != nil {
		if conn.Quit(); !isDenied(err) {
			return nil, fmt.Errorf("lock the tables that have no key for a moment before their copy: %w\n  fix: end the transactions that keep writing to them", err)
		}
		r.log.Warn("the copy of a table with no key waits for a moment in which it is not written", "fix", "grant LOCK TABLES")
		return func() {}, nil
	}
	limit := time.AfterFunc(longestHold, conn.Close)
	return func() {
		if s.held = limit.Stop() && conn.Exec(ctx, "UNLOCK TABLES") == nil; s.held {
			conn.Quit()
		} else {
			conn.Close()
		}
	}, nil
}
