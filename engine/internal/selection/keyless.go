package selection

import (
	"slices"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/record"
)

// isKeptByRowID reports whether the user wants a database's table stored by its whole rows, whatever key it has.
func isKeptByRowID(r plan.Reader, table record.Name) bool {
	return r.Writer != nil && !r.Kind.IsFeed() && slices.Equal(r.TableOptions(table).Keys, []string{record.RowID})
}

// chosenKeys returns the source's columns that the user chose as a table's key, or nil.
func chosenKeys(r plan.Reader, table record.Name) []string {
	if isKeptByRowID(r, table) {
		return nil
	}
	return r.TableOptions(table).Keys
}

// keylessPolicy is that of one reader. Only a writer that stores a table can count its rows.
func keylessPolicy(r plan.Reader, table record.Name) capture.Keyless {
	switch option := r.TableOptions(table).OnKeyless; {
	case isKeptByRowID(r, table):
		return capture.AlwaysCount
	case option == "fail":
		return capture.Fail
	case option == "append":
		return capture.Append
	case option == "skip" || r.Writer == nil:
		return capture.Skip
	default:
		return capture.Count
	}
}

// sharedKeyless is the policy of several readers. One that would skip a table keeps it from all, and so do two
// that want it in different forms. But a flow that publishes whatever a wildcard matches passes over a multiset by itself.
func sharedKeyless(readers []plan.Reader, table record.Name) capture.Keyless {
	wanted := map[capture.Keyless]bool{}
	passedOver := false
	for _, r := range readers {
		switch policy := keylessPolicy(r, table); {
		case !r.Selects(table):
		case policy == capture.Skip && r.Relays && !slices.Contains(r.Named(), table):
			passedOver = true
		default:
			wanted[policy] = true
		}
	}
	switch {
	case wanted[capture.Fail]:
		return capture.Fail
	case wanted[capture.Skip] || len(wanted) == 0:
		return capture.Skip
	case wanted[capture.Append] && (passedOver || len(wanted) > 1):
		return capture.Skip
	case wanted[capture.Append]:
		return capture.Append
	case wanted[capture.AlwaysCount]:
		return capture.AlwaysCount
	default:
		return capture.Count
	}
}
