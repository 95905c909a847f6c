package postgres

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// resume is the source's part of a checkpoint.
type resume struct {
	System   string `json:"system"` // the identifier of the server's cluster
	Timeline int32  `json:"timeline"`

	// Standby says that the server was one. It may have gone on to later timelines while it was read.
	Standby bool `json:"standby,omitempty"`

	// Offset is what a position is above its LSN. Positions must rise, also
	// where a flow goes on with a server whose log is shorter than the last one's.
	Offset uint64 `json:"offset,omitempty"`

	// Checked is when the catalog was last seen to hold no surprise. A change that
	// logs no rows, and is found later, happened after it.
	Checked record.Stamp `json:"checked"`

	// Horizon is a transaction id, before which all had ended by then. Zero is none.
	Horizon uint32 `json:"horizon,omitempty"`
}

func (r resume) String() string {
	encoded, _ := json.Marshal(r) // it cannot fail on these fields
	return string(encoded)
}

func (r resume) position(lsn pglogrepl.LSN) record.Position {
	return record.Position(uint64(lsn) + r.Offset)
}

func (r resume) lsn(position record.Position) pglogrepl.LSN {
	return pglogrepl.LSN(max(uint64(position), r.Offset) - r.Offset)
}

// loss is why a flow's changes cannot be replayed. The zero value is none.
type loss struct {
	reason   string
	diverged bool // the server has another past than the flow has read
}

// locate finds out whether the server can go on from the flow's checkpoint.
// Where it cannot, that is an error, unless the user accepts a gap.
func (f *follower) locate(ctx context.Context) (lost loss, err error) {
	if f.replication == nil {
		if f.replication, err = f.connectReplication(ctx); err != nil {
			return lost, err
		}
	}
	system, err := pglogrepl.IdentifySystem(ctx, f.replication)
	if err != nil {
		return lost, err
	}
	if checkpoint := f.start.Checkpoint; checkpoint != nil {
		if json.Unmarshal([]byte(checkpoint.Resume), &f.resume) != nil || f.resume.System == "" {
			return lost, fault.Errorf("the flow's checkpoint is not from a PostgreSQL source").
				Fix("give this flow another name, and write it into another namespace")
		}
		f.furthest = checkpoint.Position
		for _, known := range f.start.Tables {
			f.furthest = max(f.furthest, known.Checkpoint.Position)
		}
		if lost, err = f.findLoss(ctx, system); err == nil {
			err = f.acceptLoss(lost, system.XLogPos)
		}
		if err != nil {
			return lost, err
		}
		f.offset.Store(f.resume.Offset)
		if f.start.Lead == nil {
			f.Ack(*checkpoint)
		} else {
			f.stored.Store(true)
		}
	}
	f.resume.System = system.SystemID
	f.resume.Timeline = system.Timeline
	f.resume.Standby = f.standby
	f.resumeText = f.resume.String()
	f.checked = f.resume.Checked
	return lost, nil
}

func (f *follower) mayResync() bool { return f.ResyncWhenLost || f.start.Resync }

// acceptLoss makes the flow's positions go on from where the server's log now ends.
func (f *follower) acceptLoss(lost loss, end pglogrepl.LSN) error {
	switch {
	case lost.reason == "":
		return nil
	case !f.observer && !f.mayResync():
		return f.refuse(lost)
	}
	f.Logger.Warn(lost.reason + ", so the changes since " + f.start.Checkpoint.Stamp.String() + " cannot be read")
	f.resume.Offset = max(uint64(f.furthest)+1, uint64(end)) - uint64(end)
	f.forsaken.Store(uint64(f.furthest))
	return nil
}

func (f *follower) refuse(lost loss) error {
	doubt := "unless the slot's name is mistyped, "
	if lost.diverged {
		doubt = "point the URL at the server that this flow followed; or, to go on with this one, "
	}
	return fault.Errorf("%w: %s. The history is whole through %s, and the changes since cannot be read",
		capture.ErrPositionLost, lost.reason, f.out.Checkpoint().Stamp).
		Fix("%s", doubt+txlog.ResyncFix)
}

func (f *follower) findLoss(ctx context.Context, system pglogrepl.IdentifySystemResult) (loss, error) {
	if reason, err := f.divergence(ctx, system); reason != "" || err != nil {
		return loss{reason: reason, diverged: true}, err
	}
	if reason := f.lostReason(f.slot, f.position()); reason != "" {
		return loss{reason: reason}, nil
	}
	pub, err := f.readPublication(ctx, f.control)
	if pub == nil { // and a new one would not cover the log so far
		return loss{reason: fmt.Sprintf("the publication %s no longer exists", f.Publication)}, err
	}
	return loss{}, nil
}

// divergence says how the server's past differs from what the flow has read, or returns "".
func (f *follower) divergence(ctx context.Context, system pglogrepl.IdentifySystemResult) (string, error) {
	read := f.resume.lsn(f.furthest)
	switch {
	case f.resume.System != system.SystemID:
		return fmt.Sprintf("this is another PostgreSQL cluster (system identifier %s, and the flow followed %s)",
			system.SystemID, f.resume.System), nil
	case f.resume.Timeline > system.Timeline:
		return fmt.Sprintf("the server is on timeline %d, and the flow has followed timeline %d, as after a failover",
			system.Timeline, f.resume.Timeline), nil
	case f.resume.Standby && f.slot != nil && !f.slot.Synced:
		// A standby's slot is on no other server, so this is the one that was read.
	case f.resume.Timeline < system.Timeline:
		history, err := pglogrepl.TimelineHistory(ctx, f.replication, system.Timeline)
		if err != nil {
			return "", fmt.Errorf("reading the history of timeline %d: %w", system.Timeline, err)
		}
		if left := endOfTimeline(string(history.Content), f.resume.Timeline); left < read {
			return fmt.Sprintf("the server has timeline %d only up to %s, and the flow has read it to %s, "+
				"as after a failover to a standby that was behind",
				f.resume.Timeline, left, read), nil
		}
	}
	if read > system.XLogPos && f.standby && f.slot != nil {
		return "", fault.Transient(fault.Errorf("the standby has the log up to %s, and the flow has read it to %s",
			system.XLogPos, read).
			Fix("let the standby catch up with its primary"))
	}
	if read > system.XLogPos {
		return fmt.Sprintf("the server's log ends at %s, before the flow's position %s, as after a restore",
			system.XLogPos, read), nil
	}
	return "", nil
}

// endOfTimeline returns where a history file leaves a timeline, and 0 if it was never on it.
func endOfTimeline(history string, timeline int32) pglogrepl.LSN {
	for line := range strings.Lines(history) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == fmt.Sprint(timeline) {
			end, _ := pglogrepl.ParseLSN(fields[1])
			return end
		}
	}
	return 0
}

// lostReason says why a slot cannot replay from an LSN, or returns "".
// Asked to start too early, the server would skip ahead without a word.
func (s *source) lostReason(found *slot, from pglogrepl.LSN) string {
	switch {
	case found == nil:
		return fmt.Sprintf("the replication slot %s no longer exists", s.Slot)
	case found.Lost:
		return fmt.Sprintf("the server has invalidated the replication slot %s and removed the log that it held", s.Slot)
	case found.Confirmed > from:
		return fmt.Sprintf("the replication slot %s has moved to %s, past the flow's position %s",
			s.Slot, found.Confirmed, from)
	}
	return ""
}

// passMisdated deals with a transaction from the far future. While the clocks
// disagree it may be ours that is wrong, and nothing is given up.
func (f *follower) passMisdated(ctx context.Context, cause error) error {
	var now time.Time
	if err := f.control.QueryRow(ctx, "SELECT now()").Scan(&now); err != nil {
		return fmt.Errorf("reading the server's clock: %w", err)
	}
	if err := txlog.CheckClock(now); err != nil {
		return err
	}
	return f.abandonSlot(ctx, cause)
}

// abandonSlot deals with a stretch of the log that the slot cannot get past, such as one with no
// publication. So where a gap is accepted it is dropped, and the next start finds it lost.
func (f *follower) abandonSlot(ctx context.Context, cause error) error {
	if f.observer || !f.mayResync() {
		return f.refuse(loss{reason: cause.Error()})
	}
	f.stream.Swap(nil).close()
	if err := f.dropSlot(ctx, f.control); err != nil && sqlState(err) != codeNoObject {
		return err
	}
	return fault.Transient(cause)
}
