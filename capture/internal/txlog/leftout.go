package txlog

import (
	"log/slog"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/record"
)

// LeftOut tells of the tables that a flow cannot copy yet, such as those that its user may not read.
// Each gets one warning, and a gap that lasts until its first copy.
type LeftOut struct {
	log     *slog.Logger
	warned  map[record.Name]string // It has the reason that each table was last warned of.
	reasons map[record.Name]string // It has the reason of each open gap.
	unsent  []record.Gap
}

// NewLeftOut returns a LeftOut that does not warn again of what the user has just been told.
func NewLeftOut(log *slog.Logger, told []capture.Omission) *LeftOut {
	l := &LeftOut{log: log, warned: map[record.Name]string{}, reasons: map[record.Name]string{}}
	for _, o := range told {
		l.warned[o.Table] = o.Reason
	}
	return l
}

// Warn logs why a table is not followed, unless it has done so before.
func (l *LeftOut) Warn(o capture.Omission) {
	if l.warned[o.Table] != o.Reason {
		l.log.Warn(o.Table.String()+" "+o.Reason+", so it is left out", "fix", o.Fix)
	}
	l.warned[o.Table] = o.Reason
}

// Note warns of a table that has no history, and opens its gap.
func (l *LeftOut) Note(o capture.Omission) {
	l.Warn(o)
	if l.reasons[o.Table] != o.Reason {
		l.unsent = append(l.unsent, record.LeftOutGap(o.Table, o.Reason))
	}
	l.reasons[o.Table] = o.Reason
}

// Dismiss ends the gaps of the tables that have been dropped before they could be copied.
func (l *LeftOut) Dismiss(isGone func(record.Name) bool, at record.Stamp) {
	for table, reason := range l.reasons {
		if !isGone(table) {
			continue
		}
		gap := record.LeftOutGap(table, reason)
		gap.To = at
		l.unsent = append(l.unsent, gap)
		delete(l.reasons, table)
		delete(l.warned, table)
	}
}

// Announce hands the gaps on, between transactions. A new flow has no checkpoint to commit them with
// until its first copy, so they wait for that.
func (l *LeftOut) Announce(w *Writer) {
	if len(l.unsent) == 0 || w.Checkpoint().Stamp == 0 {
		return
	}
	for _, gap := range l.unsent {
		w.Gap(gap)
	}
	l.unsent = nil
}
