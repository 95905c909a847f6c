package postgres

import (
	"slices"

	"github.com/jackc/pglogrepl"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// A table takes another key with a copy. The log's changes of it are left out from where they may no longer be
// told apart by the old key, and the span until the copy is a gap.

func (t *table) keepsKey(now *sighting) bool {
	if now.OID != t.shape.OID {
		return txlog.SameColumns(t.shape.keyNames(), now.keyNames())
	}
	return sameNumbers(t.shape.Keys, now.Keys)
}

func sameNumbers(a, b []int) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

// canTakeKey reports whether a table's history can go on under the key that the catalog has. An index must check that.
func (t *table) canTakeKey(now *sighting) bool {
	return len(t.shape.Keys) > 0 && len(now.Keys) > 0 && !now.Unchecked
}

// awaitsKey reports whether the last poll found a table with another key, which its next copy is to bring.
func (t *table) awaitsKey() bool {
	return t.sighting != nil && !t.keepsKey(t.sighting) && t.canTakeKey(t.sighting)
}

// keysOfCopy returns the key that a table which the catalog has is copied with.
func (t *table) keysOfCopy() []int {
	if t.isSighted() && t.keepsKey(t.sighting) {
		return t.shape.Keys
	}
	return t.sighting.Keys
}

// hasNewIdentity reports whether a relation may be from after a table took the key that it awaits.
func (t *table) hasNewIdentity(r *relation) bool {
	if !t.isSighted() || !t.awaitsKey() {
		return false
	}
	var identity []int
	for i, column := range r.message.Columns {
		if column.Flags&1 != 0 {
			identity = append(identity, r.numbers[i])
		}
	}
	return r.message.ReplicaIdentity == 'f' || !sameNumbers(identity, t.shape.Keys)
}

// isIdentifiedAsBefore reports whether the log names a table's rows by its key, or by all their columns.
func (t *table) isIdentifiedAsBefore(m *pglogrepl.RelationMessage) bool {
	var identity []string
	for _, column := range m.Columns {
		if column.Flags&1 != 0 {
			identity = append(identity, column.Name)
		}
	}
	return m.ReplicaIdentity == 'f' || txlog.SameColumns(identity, t.shape.keyNames())
}

// hasKeyColumns reports whether none of the key's columns has been dropped.
func (cs columns) hasKeyColumns() bool { return len(cs.keyNames()) == len(cs.Keys) }

// changedKey is the error for a table whose versions could no longer be told apart.
func changedKey(name record.Name, was, now []string) error {
	return fault.Errorf("the table %s had the key %q and now has %q, which its history cannot follow; "+
		"all that came before is committed", name, was, now).
		Fix("if the old key is still unique, name it in the table's `keys`; or add the table to `exclude`, " +
			"and follow it with another flow")
}
