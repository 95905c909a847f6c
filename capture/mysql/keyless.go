package mysql

import (
	"fmt"
	"time"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/mysql/internal/wire"
	"github.com/varve-cdc/varve/record"
)

// A table with no key is followed as a multiset of whole rows, unless its options say otherwise. Its copy needs
// a moment in which nothing writes to it. Nobody has asked for such a table, so a new one that gives no such
// moment is left out for a while, and holds up no other.

const (
	// freeContentions is how many snapshots a new multiset may spoil before it is left out.
	freeContentions = 3

	// contendedPause is how long it is then left alone.
	contendedPause = 30 * time.Second
)

// contention is how often a new multiset has been in the way of a snapshot.
type contention struct {
	times int
	last  time.Time
}

func (c contention) isPaused() bool {
	return c.times >= freeContentions && time.Since(c.last) < contendedPause
}

// takesUpdates reports whether a table's history has its updates and deletes, as one that is appended does not.
func (t *table) takesUpdates() bool { return len(t.schema.Keys) > 0 || t.schema.WholeRows }

// needsOld reports whether an update must have the row before it.
func (t *table) needsOld(before, after record.Row) bool {
	return t.schema.WholeRows || !t.sameKey(before, after)
}

// hasKeyedHistory reports whether the flow has committed a table, and has it by a key.
func (r *run) hasKeyedHistory(name record.Name) bool {
	t := r.tables[r.server.fold(name)]
	return t != nil && t.live && len(t.origin.Keys) > 0
}

// reviewKeyless has a table with no key copied again if its options have come to follow it in another way.
func (r *run) reviewKeyless() error {
	for _, t := range r.sortedTables() {
		counts := txlog.Counts(r.selection.Keyless(t.name))
		if len(t.origin.Keys) > 0 || t.origin.WholeRows == counts {
			continue
		}
		o := t.origin
		o.WholeRows = counts
		t.setOrigin(o)
		if err := r.openGap(t, t.committed.Stamp, txlog.OtherKeylessPolicy); err != nil {
			return err
		}
	}
	return nil
}

// contend counts some times against tables that were written when a snapshot needed them still.
// It reports whether any is a new multiset, which can be left out.
func (r *run) contend(names []record.Name, times int) (found bool) {
	for _, name := range names {
		t := r.tables[r.server.fold(name)]
		if t == nil || t.live || !txlog.Counts(r.selection.Keyless(name)) {
			continue
		}
		r.newcomers.contended[name] = contention{times: r.newcomers.contended[name].times + times, last: time.Now()}
		found = true
	}
	return found
}

// passOverContended gives a flaw to a new multiset that keeps being in the way.
func (r *run) passOverContended(d *definition) {
	if !d.wholeRows || !r.newcomers.contended[d.name].isPaused() {
		return
	}
	r.passOver(d, "has no key, and was being written whenever its copy was to begin",
		fmt.Sprintf("end any long transaction that writes to it, and let Varve hold its writers for a moment: "+
			"GRANT LOCK TABLES ON %s.* TO %s;", wire.Identifier(d.name.Namespace), r.server.account))
}
