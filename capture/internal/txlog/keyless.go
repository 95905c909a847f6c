package txlog

import (
	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/record"
)

// The reasons for the gaps of tables that have no key.
const (
	OtherKeylessPolicy = "on_keyless changed"
	OtherWholeRows     = "it has no key, and its rows have other columns"
)

// Counts reports whether a policy follows a table by its whole rows.
func Counts(policy capture.Keyless) bool {
	return policy == capture.Count || policy == capture.AlwaysCount
}

// KeepKeys returns a Selection.Keyless under which a table whose history has a key is not taken for a multiset
// while it lacks that, as it may in the middle of a migration.
func KeepKeys(policy func(record.Name) capture.Keyless, hasKey func(record.Name) bool) func(record.Name) capture.Keyless {
	return func(table record.Name) capture.Keyless {
		wanted := policy(table)
		if wanted == capture.Count && hasKey(table) {
			return capture.Skip
		}
		return wanted
	}
}
