package postgres

import (
	"fmt"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/postgres/internal/attnum"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// A table with no unique index can be followed only with REPLICA IDENTITY FULL: with none, the
// server would reject its updates and deletes once it is published. For `keys` and on_keyless: append,
// Varve sets that itself where it manages the publication, in the transaction that publishes the table. Without
// those it follows only a table that has the setting already, as a multiset of whole rows.

const keylessFix = "ALTER TABLE %s ADD PRIMARY KEY (...); or give it `keys`, or on_keyless: append, under `tables`"

// standInIndex returns what takes the place of an index for a table that has none, or else what is wrong and its fix.
func (t *catalogTable) standInIndex(chosen []string, policy capture.Keyless) (index *uniqueIndex, message, fix string) {
	for _, name := range chosen {
		if !slices.ContainsFunc(t.Columns, func(c catalogColumn) bool { return c.Name == name }) {
			return nil, "lacks a column of keys: [" + strings.Join(chosen, ", ") + "]", "correct `keys`"
		}
	}
	switch {
	case t.Partitioned:
		return t.partitionsIndex(chosen, policy)
	case chosen == nil && txlog.Counts(policy) && t.Parents == "": // A child's rows belong in its parent's history.
		if !t.Full {
			return nil, "has no primary key",
				fmt.Sprintf(keylessFix+"; or, to follow it by its whole rows: %s", quoteTable(t.Name), fullIdentity(t))
		}
		t.wholeRows = true
	case chosen == nil && policy != capture.Append:
		t.stops = policy == capture.Fail
		return nil, "has no primary key", fmt.Sprintf(keylessFix, quoteTable(t.Name))
	}
	t.unchecked = true
	t.needsFull = !t.Full
	for i := range t.Leaves {
		t.Leaves[i].Full = true
	}
	return &uniqueIndex{Immediate: true, Columns: append([]string{}, chosen...)}, "", ""
}

// partitionsIndex is standInIndex for a partitioned table. Its key is the one that each of its partitions has, as
// pg_partman makes them. No index spans the partitions, so nothing keeps two of their rows from sharing it.
func (t *catalogTable) partitionsIndex(chosen []string, policy capture.Keyless) (_ *uniqueIndex, message, fix string) {
	t.mayRecover = true
	first := slices.IndexFunc(t.Leaves, func(l catalogLeaf) bool { return l.Key != nil })
	if first < 0 {
		t.stops = chosen == nil && policy == capture.Fail
		return nil, "is partitioned and has no primary key, nor have its partitions",
			"ALTER TABLE " + quoteTable(t.Name) + " ADD PRIMARY KEY (...); or give each partition the same primary key"
	}
	key := t.Leaves[first].Key
	for _, leaf := range t.Leaves {
		if leaf.Key == nil {
			return nil, "has its key on its partitions, and the partition " + leaf.Name + " lacks it",
				fmt.Sprintf("ALTER TABLE %s ADD PRIMARY KEY (%s);", leaf.Name, quoteAll(key))
		}
		if chosen == nil && !txlog.SameColumns(leaf.Key, key) {
			return nil, "has its key on its partitions, and the partition " + leaf.Name + " has another",
				fmt.Sprintf("give it the primary key (%s)", quoteAll(key))
		}
	}
	if chosen != nil {
		key = chosen
	}
	t.unchecked = true
	t.mayRecover = false
	return &uniqueIndex{Primary: chosen == nil, Immediate: true, Columns: slices.Clone(key)}, "", ""
}

func fullIdentity(t *catalogTable) string {
	return "ALTER TABLE " + quoteTable(t.Name) + " REPLICA IDENTITY FULL;"
}

// identityChanges returns the statements that make some tables safe to publish.
func identityChanges(tables []*catalogTable) (statements []string) {
	for _, t := range tables {
		if t.needsFull {
			statements = append(statements, fullIdentity(t))
		}
	}
	return statements
}

// hasKeyedHistory reports whether the flow has committed a table, and has it by a key.
func (f *follower) hasKeyedHistory(name record.Name) bool {
	t := f.tables[name]
	return t != nil && t.copied && len(t.shape.Keys) > 0
}

// otherWholeRows says why a table with no key must be copied again once it has some columns, or returns "".
func (t *table) otherWholeRows(next columns) string {
	isDropped := func(c attnum.Column) bool { return next.table().Find(c.Number) == nil }
	switch {
	case len(t.shape.Keys) > 0:
		return ""
	case t.isSighted() && t.sighting.WholeRows != t.shape.WholeRows:
		return txlog.OtherKeylessPolicy
	case t.shape.WholeRows && slices.ContainsFunc(t.followed, isDropped):
		return txlog.OtherWholeRows
	default:
		return ""
	}
}

// keylessStop returns the error of on_keyless: fail, if a table calls for it.
func (c *catalog) keylessStop() error {
	for _, t := range c.tables {
		if t.stops && !t.inherited {
			return fault.Errorf("%s, and on_keyless is fail", t.unusable.Message).
				Fix("%s", t.unusable.Fix)
		}
	}
	return nil
}
