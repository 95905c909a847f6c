package erase

import (
	"slices"
	"strings"

	"github.com/varve-cdc/varve/autocdc/stage"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/merge"
)

// A row that was deleted before its table took another key may have no value for that one. It is named by the key
// that it had.

// formerKeyNamed returns the places of a table's former key that has just these columns, or nil. It is nil too where
// they are those of the present key.
func formerKeyNamed(stored merge.Stored, names []string) []int {
	isNamed := func(places []int) bool {
		return len(places) == len(names) &&
			!slices.ContainsFunc(places, func(at int) bool { return !slices.Contains(names, stored.Columns[at].Name) })
	}
	for _, former := range stage.MigrationsOf(stored).FormerKeys {
		if isNamed(former.Places) && !isNamed(stored.Keys) {
			return former.Places
		}
	}
	return nil
}

// formerKey returns the places of the former key that a request names, or nil.
func (f *Request) formerKey(stored merge.Stored) []int {
	var names []string
	for _, part := range f.Key {
		names = append(names, part.Column)
	}
	return formerKeyNamed(stored, names)
}

// onlyByPresentKey is the error for a former key that reaches no version.
func onlyByPresentKey(stored merge.Stored) error {
	var example []string
	for _, at := range stored.Keys {
		example = append(example, "--key "+stored.Columns[at].Name+"=...")
	}
	return fault.Usage("that is a former key of %s, which names only rows that never had the present one, "+
		"and there is no such row", stored.Name).
		Fix("give %s", strings.Join(example, " "))
}
