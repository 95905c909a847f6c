// Package tabledef holds the rules on tables and their names that all row-level targets share.
package tabledef

import (
	"errors"
	"slices"
	"unicode/utf8"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// OwnNamespace is where a target keeps its bookkeeping.
const OwnNamespace = "_varve"

// AllColumns returns the data columns and those that bound a version.
func AllColumns(def merge.Table) []record.Column {
	if def.Sequence == nil {
		return def.Columns
	}
	return append(slices.Clone(def.Columns),
		record.Column{Name: def.StartName(), Type: *def.Sequence}, record.Column{Name: def.EndName(), Type: *def.Sequence})
}

// Clone returns a definition that its holder may change.
func Clone(def merge.Table) merge.Table {
	def.Columns = slices.Clone(def.Columns)
	def.Keys = slices.Clone(def.Keys)
	if def.Sequence != nil {
		def.Sequence = new(*def.Sequence)
	}
	return def
}

// Check refuses a definition that no target can store.
func Check(def merge.Table) error { return fault.OfTargetTable(def.Name, check(def)) }

func check(def merge.Table) error {
	switch {
	case def.Name.Namespace == OwnNamespace:
		return fault.Errorf("the namespace %s is Varve's own", OwnNamespace).
			Fix("write into another namespace")
	case !IsName(def.Name.Namespace) || !IsName(def.Name.Table):
		return fault.Errorf("a namespace and a table name must be UTF-8 and not empty").
			Fix("write into a table of another name")
	case len(def.Columns) == 0:
		return fault.Errorf("it has no columns").Fix("leave the table out of the flow")
	case def.Sequence != nil && (def.Sequence.Kind == record.Array || def.Sequence.Kind == record.JSON):
		return fault.Errorf("a sequence cannot be of the kind %s", def.Sequence.Kind).
			Fix("order the changes by another column")
	case slices.ContainsFunc(def.Keys, func(key int) bool { return key < 0 || key >= len(def.Columns) }):
		return errors.New("a key is not one of its columns")
	}
	seen := map[string]bool{}
	for _, c := range def.Columns {
		const fix = "rename the column, or leave it out with except_column_list"
		switch {
		case !IsName(c.Name):
			return fault.Errorf("the column name %q is empty or not UTF-8", c.Name).Fix(fix)
		case seen[c.Name]:
			return fault.Errorf("two columns are named %q", c.Name).Fix(fix)
		case def.IsBound(c.Name):
			return fault.Errorf("the column name %q is taken by the columns that bound a version", c.Name).
				Fix(fix)
		}
		seen[c.Name] = true
	}
	return nil
}

// IsName reports whether s can name a flow, a table or a column.
func IsName(s string) bool { return s != "" && utf8.ValidString(s) }

// CheckEvolution refuses any change but appended columns, wider types and the renames that def lists.
// A table that is rewritten may also take other types and keys.
func CheckEvolution(stored, def merge.Table) error {
	return fault.OfTargetTable(def.Name, checkEvolution(stored, def))
}

func checkEvolution(stored, def merge.Table) error {
	const fix = "undo the change, or write into another table"
	for i, c := range stored.Columns {
		if i >= len(def.Columns) {
			return fault.Errorf("it has the column %q, which the flow lacks", c.Name).Fix(fix)
		}
		now := def.Columns[i]
		if now.Name != c.Name && !slices.Contains(def.Renamed, i) || !holds(now.Type, c.Type) && !def.Rewritten {
			return fault.Errorf("its column %d is %q %s, but the flow has %q %s", i+1, c.Name, c.Type, now.Name, now.Type).
				Fix(fix)
		}
	}
	if !slices.Equal(stored.Keys, def.Keys) && !def.Rewritten {
		return fault.Errorf("its keys are %q, but the flow has %q", keyNames(stored), keyNames(def)).
			Fix(fix)
	}
	if was, now := stored.Sequence, def.Sequence; (was == nil) != (now == nil) || was != nil && !holds(*now, *was) {
		return fault.Errorf("it is %s, but the flow writes %s", kindOf(stored), kindOf(def)).Fix(fix)
	}
	return nil
}

func holds(now, was record.Type) bool { return now.Equal(was) || was.WidensTo(now) }

// Same reports whether an evolution that CheckEvolution allows changes nothing.
func Same(stored, def merge.Table) bool {
	return !def.Rewritten && slices.EqualFunc(AllColumns(stored), AllColumns(def), func(a, b record.Column) bool {
		return a.Name == b.Name && a.Type.Equal(b.Type)
	})
}

// Foreign is the error for a plan on a table that Varve did not make.
func Foreign() error {
	return fault.Errorf("it exists, and Varve did not make it").
		Fix("set `into` to another namespace or table, or rename that table")
}

// Fenced is the error of a writer that a later one has replaced.
func Fenced(flow string) error {
	return fault.Errorf("flow %s: %w", flow, merge.ErrFenced).Fix("run one daemon for each flow")
}

func keyNames(def merge.Table) []string {
	names := make([]string, len(def.Keys))
	for i, key := range def.Keys {
		names[i] = def.Columns[key].Name
	}
	return names
}

func kindOf(def merge.Table) string {
	if def.Sequence == nil {
		return "Type 1"
	}
	return "Type 2 by " + def.Sequence.String()
}
