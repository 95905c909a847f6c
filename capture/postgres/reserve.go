package postgres

import (
	"cmp"
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/zeebo/xxh3"
)

func (s *source) reservation() int64 { return int64(xxh3.HashString("varve reservation " + s.Slot)) }

// Reserve keeps other daemons from claiming the slot, between this one's sessions too.
func (s *source) Reserve(ctx context.Context) (release func(), err error) {
	conn, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	var locked bool
	if err := conn.QueryRow(ctx, "SELECT pg_try_advisory_lock($1)", s.reservation()).Scan(&locked); !locked {
		disconnect(conn)
		return nil, cmp.Or(err, errors.New("another daemon has reserved the slot"))
	}
	s.reserved.Store(true)
	return func() {
		s.reserved.Store(false)
		disconnect(conn)
	}, nil
}

// isOpenToUs reports whether no other daemon has reserved the slot.
func (s *source) isOpenToUs(ctx context.Context, conn *pgx.Conn) (open bool, err error) {
	if s.reserved.Load() {
		return true, nil
	}
	return within(ctx, lockPatience/10, func() (open bool, err error) { // our own may have just ended
		err = conn.QueryRow(ctx, "SELECT pg_try_advisory_xact_lock_shared($1)", s.reservation()).Scan(&open)
		return open, err
	})
}

// Probe claims the slot and lets it go.
func (s *source) Probe(ctx context.Context) error {
	conn, err := s.connect(ctx)
	if err != nil {
		return err
	}
	defer disconnect(conn)
	return s.lock(ctx, conn)
}
