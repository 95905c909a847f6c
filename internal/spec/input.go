package spec

import (
	"slices"

	"github.com/varve-cdc/varve/internal/ident"
	"github.com/varve-cdc/varve/internal/renames"
	"github.com/varve-cdc/varve/record"
)

// Input is some tables of a source, with the options that a flow gives them.
type Input struct {
	Source  string // This is a key of Pipeline.Sources.
	Kind    InputKind
	From    []Pattern // The patterns are without the source's name.
	Exclude []Pattern

	// AutoCDC has only keys, masks and on_keyless, unless the tables are stored as they are.
	AutoCDC AutoCDC

	// Quarantine is on_bad_record: quarantine. Only a feed has bad records.
	Quarantine bool

	// Suspend is on_table_error: suspend.
	Suspend bool

	// OnNewTable is ignore or fail, or else empty.
	OnNewTable string
	admits     func(record.Name) bool

	// Tables holds the overrides as they were written. TableOptions applies them.
	Tables map[record.Name]AutoCDC

	// RenamedFrom has the former names that the user gives tables. An empty list says that a table had none.
	RenamedFrom map[record.Name][]record.Name

	// Renames has the former names of a database's tables, whose overrides still hold. A source's flows share it.
	Renames *renames.Registry
}

// Selects reports whether the flow follows a table of its source.
func (in Input) Selects(name record.Name) bool {
	matches := func(p Pattern) bool { return p.matches(name) }
	return slices.ContainsFunc(in.From, matches) && !slices.ContainsFunc(in.Exclude, matches) &&
		(in.admits == nil || in.admits(name))
}

// Named returns the tables that the flow selects without a wildcard.
func (in Input) Named() []record.Name {
	var names []record.Name
	for _, p := range in.From {
		if name, ok := p.Named(); ok && in.Selects(name) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// WasNamed reports whether a table that the flow selects has had some name before.
func (in Input) WasNamed(name record.Name) bool {
	for table, former := range in.Renames.All() {
		if in.Selects(table) && slices.Contains(former, name) {
			return true
		}
	}
	return false
}

// Restricted returns the input less the tables that a test turns down. A nil test admits all.
func (in Input) Restricted(admits func(record.Name) bool) Input {
	if earlier := in.admits; earlier != nil && admits != nil {
		in.admits = func(name record.Name) bool { return earlier(name) && admits(name) }
	} else if admits != nil {
		in.admits = admits
	}
	return in
}

// Unrestricted returns the input as the file has it.
func (in Input) Unrestricted() Input {
	in.admits = nil
	return in
}

// AllOptions returns the options of the tables that have none of their own, and then those of each that has.
func (in Input) AllOptions() []AutoCDC {
	all := []AutoCDC{in.TableOptions(record.Name{})}
	for name := range in.Tables {
		all = append(all, in.TableOptions(name))
	}
	return all
}

// Pattern selects tables.
type Pattern struct {
	Namespace, Table ident.Part
	Whole            bool // written as a source's name alone
}

// Everything is the pattern that a source's name alone stands for.
func Everything() Pattern {
	anything := ident.Part{"", ""}
	return Pattern{Namespace: anything, Table: anything, Whole: true}
}

func (p Pattern) matches(name record.Name) bool {
	return p.Table != nil && p.Namespace.Match(name.Namespace) && p.Table.Match(name.Table)
}

// Named returns the one table that a pattern with no wildcard selects.
func (p Pattern) Named() (record.Name, bool) {
	if len(p.Namespace) != 1 || len(p.Table) != 1 {
		return record.Name{}, false
	}
	return record.Name{Namespace: p.Namespace[0], Table: p.Table[0]}, true
}

// PlainTable returns the one table of a feed whose records name none.
func PlainTable(source string) record.Name { return record.Name{Namespace: "main", Table: source} }

// RowID is the column that is added to identify the rows of a stream which has no key, or one that may be NULL.
const RowID = record.RowID
