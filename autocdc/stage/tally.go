package stage

import (
	"bytes"
	"slices"

	"github.com/varve-cdc/varve/autocdc"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// The user may key the result of steps by columns that are unique only between transactions. Where two rows
// trade such keys, each key is gained by one row before the other has lost it, so its last event is no guide.
// The rows that a key gains and loses in a transaction are therefore tallied, and the rule gets what is left.

// tally says how an event counts.
type tally uint8

const (
	untallied tally = iota // The event replaces the key's row.
	gained                 // The key gains the event's row.
	lost                   // The key loses the event's row.
	ofPart                 // The event is untallied, and comes from a copy in parts.
)

// takeTallied is takeRow for the result of steps under keys that nothing checks. The row's key is in s.key.
func (s *Stage) takeTallied(t *table, change *record.Change, at record.Value) (err error) {
	e := autocdc.Event{At: at, Dropped: t.latest.dropped, Cause: s.causeOf(t, change, t.opOf(change.Op))}
	if change.Old != nil {
		if s.oldKey, err = t.latest.appendKey(s.oldKey[:0], change.Old); err != nil {
			return t.tableError(err)
		}
		if !bytes.Equal(s.oldKey, s.key) {
			e.Cause = s.causeOf(t, change, autocdc.OpKeyChange)
		}
		s.row = t.latest.appendRow(s.row[:0], change.Old)
		e.Row = s.row
		if err := s.pendTallied(t, s.oldKey, e, lost); err != nil {
			return err
		}
	}
	s.row = t.latest.appendRow(s.row[:0], change.Row)
	e.Row = s.row
	if change.Op == record.Delete {
		return s.pendTallied(t, s.key, e, lost)
	}
	return s.pendTallied(t, s.key, e, gained)
}

// netChange is what one transaction has done to a key so far.
type netChange struct {
	// at is the transaction's stamp. It is nil while the transaction has done nothing to the key.
	at record.Value

	gained []autocdc.Event

	// lost is the event by which the key has lost the row that it had before, or nil.
	lost *autocdc.Event
}

// take adds an event, which need not outlive the call. Alive says that the key had a row before the transaction.
func (n *netChange) take(e autocdc.Event, tally tally, alive bool) {
	e.At = slices.Clone(e.At)
	e.Row = slices.Clone(e.Row)
	e.Cause = slices.Clone(e.Cause)
	e.Dropped = slices.Clone(e.Dropped)
	n.at = e.At
	if tally == gained {
		n.gained = append(n.gained, e)
		return
	}
	at := slices.IndexFunc(n.gained, func(other autocdc.Event) bool { return autocdc.SameRow(other.Row, e.Row) })
	switch {
	case at < 0 && alive && n.lost == nil:
		n.lost = &e
	case len(n.gained) > 0:
		// A row that matches none may be one whose columns have changed since it came.
		at = max(at, 0)
		n.gained = slices.Delete(n.gained, at, at+1)
	}
}

// applyNet hands the rule the net change of the key under way, if it has one.
func (r *logReconciler) applyNet() error {
	net := r.net
	r.net = netChange{}
	keepsRow := r.edits.rule.Latest() != nil && net.lost == nil
	switch {
	case len(net.gained) > 1 || len(net.gained) == 1 && keepsRow:
		return r.tableError(fault.Errorf("%s, key %s: two rows of the steps' result have it",
			r.options.Into, r.latest.table.FormatKey(r.key)).
			Fix("give auto_cdc `keys` that tell the rows apart, or none, and run once with --full-refresh"))
	case len(net.gained) == 1:
		return r.explain(r.key, r.edits.rule.Apply(net.gained[0]))
	case net.lost != nil:
		return r.explain(r.key, r.edits.rule.Apply(autocdc.Event{At: net.at, Cause: net.lost.Cause}))
	default:
		return nil
	}
}
