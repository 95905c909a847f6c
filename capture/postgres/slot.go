package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/zeebo/xxh3"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/internal/fault"
)

// How long to wait for the server to notice that a daemon has gone. A connection
// that is idle ends at once; one that is decoding a large transaction takes longer.
const (
	lockPatience = 3 * time.Second
	slotPatience = 30 * time.Second
)

type slot struct {
	Plugin    string
	Database  string
	Here      bool // in the database that we are connected to
	ActivePID int
	Confirmed pglogrepl.LSN
	Lost      bool
	Synced    bool // from the primary's slot of that name
}

// readSlot returns nil if the slot does not exist.
func (s *source) readSlot(ctx context.Context, conn *pgx.Conn) (*slot, error) {
	var found slot
	err := conn.QueryRow(ctx, `
		SELECT json_build_object(
			'Plugin', plugin, 'Database', database, 'Here', database = current_database(), 'ActivePID', active_pid,
			'Confirmed', confirmed_flush_lsn - '0/0', 'Lost', wal_status = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL,
			'Synced', to_jsonb(s) -> 'synced')
		FROM pg_replication_slots s WHERE slot_name = $1`, s.Slot).Scan(&found)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading the replication slot %s: %w", s.Slot, err)
	}
	return &found, nil
}

// foreignSlot returns the problem with a slot that has our name and serves something else.
func (s *source) foreignSlot(found *slot) *capture.Finding {
	if found.Here && found.Plugin == "pgoutput" {
		return nil
	}
	return &capture.Finding{
		Severity: capture.Problem,
		Message: fmt.Sprintf("the replication slot %s exists for another purpose (database %q, plugin %q)",
			s.Slot, found.Database, found.Plugin),
		Fix: "set `slot` to a name that is free",
	}
}

func (s *source) inUse(by string) error {
	return fault.Transient(fault.Errorf("the replication slot %s is in use by %s", s.Slot, by).
		Fix("stop that first, or give this pipeline another `name` or `slot`"))
}

// claim makes conn the holder of the slot's name, and returns the slot if there is
// one. The slot itself would not do as a lock: it is not in use during the first copy.
func (s *source) claim(ctx context.Context, conn *pgx.Conn) (*slot, error) {
	if err := s.lock(ctx, conn); err != nil {
		return nil, err
	}
	var found *slot
	free, err := within(ctx, slotPatience, func() (_ bool, err error) {
		found, err = s.readSlot(ctx, conn)
		return found == nil || found.ActivePID == 0 || s.foreignSlot(found) != nil, err
	})
	if err == nil && !free {
		err = s.inUse(fmt.Sprintf("the server process %d", found.ActivePID))
	}
	return found, err
}

func (s *source) lock(ctx context.Context, conn *pgx.Conn) error {
	locked, err := within(ctx, lockPatience, func() (locked bool, err error) {
		err = conn.QueryRow(ctx, "SELECT pg_try_advisory_lock($1)",
			int64(xxh3.HashString("varve slot "+s.Slot))).Scan(&locked)
		return locked, err
	})
	if locked {
		locked, err = s.isOpenToUs(ctx, conn)
	}
	if err == nil && !locked {
		return fault.Claimed(s.inUse("another varve"))
	}
	return err
}

// within tries until try succeeds or fails, or patience runs out.
func within(ctx context.Context, patience time.Duration, try func() (bool, error)) (bool, error) {
	for deadline := time.Now().Add(patience); ; {
		if ok, err := try(); ok || err != nil || time.Now().After(deadline) {
			return ok, err
		}
		select {
		case <-ctx.Done():
			return false, ctx.Err()
		case <-time.After(25 * time.Millisecond):
		}
	}
}

func (s *source) dropSlot(ctx context.Context, conn *pgx.Conn) error {
	if _, err := conn.Exec(ctx, "SELECT pg_drop_replication_slot($1)", s.Slot); err != nil {
		return fmt.Errorf("dropping the replication slot %s: %w", s.Slot, err)
	}
	return nil
}

func temporarySlotName() string { return "varve_tmp_" + strings.ReplaceAll(uuid.NewString(), "-", "") }

func explainSlotCreation(err error) error {
	if sqlState(err) == codeLimitExceeded {
		return fault.Errorf("creating a replication slot: %w", err).
			Fix("drop a slot that is not needed, or raise max_replication_slots and restart the server")
	}
	return fmt.Errorf("creating a replication slot: %w", err)
}
