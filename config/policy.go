package config

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/varve-cdc/varve/internal/option"
	"github.com/varve-cdc/varve/internal/spec"
)

// forever is a Retain that was given as that, and so overrides the flow's.
const forever = -1

// readTablePolicies reads the options that stand beside auto_cdc, or among a table's own.
func readTablePolicies(a *spec.AutoCDC, s *option.Section) {
	a.OnNewColumn = cmp.Or(onNewColumn(s), a.OnNewColumn)
	a.OnKeyless = cmp.Or(onKeyless(s), a.OnKeyless)
	a.Retain = cmp.Or(retention(s.Get("retain")), a.Retain)
}

func onNewColumn(s *option.Section) string {
	return s.Get("on_new_column").OptionalChoice("include", "ignore", "fail")
}

func onKeyless(s *option.Section) string {
	return s.Get("on_keyless").OptionalChoice("follow", "skip", "fail", "append")
}

func retention(v option.Value) time.Duration {
	if !v.Given() {
		return 0
	}
	if strings.EqualFold(v.Node.Text, "forever") {
		return forever
	}
	return v.Duration(time.Second)
}

// readAudit reads what is to be known of each version.
func readAudit(a *spec.AutoCDC, s *option.Section) {
	a.UntrackedValues = s.Get("untracked_values").OptionalChoice("last", "first")
	items := s.Get("metadata_columns").Items()
	if items != nil {
		a.MetadataColumns = []string{}
	}
	for _, v := range items {
		if name := v.Choice("start_op",
			"end_op", "transaction", "position", "recorded_at"); !slices.Contains(a.MetadataColumns, name) {
			a.MetadataColumns = append(a.MetadataColumns, name)
		}
	}
}

// readPolicies reads what a flow does about a new table, a table that fails, and a bad record.
func (l *loader) readPolicies(f *spec.Flow, s *option.Section) {
	source := l.inputOf(f.Input)
	if policy := s.Get("on_new_table").Choice("include", "ignore", "fail"); policy != "include" && !source.oneTable() {
		f.Input.OnNewTable = policy
	}

	if v := s.Get("on_table_error"); v.Choice("stop", "suspend") == "suspend" {
		f.Input.Suspend = true
		for _, in := range f.Inputs() {
			in.Suspend = true
		}
		if source.known && source.kind.IsFeed() {
			v.Refuse("needs a database, of which a table can be copied again",
				"remove it; a feed has on_bad_record: quarantine")
		}
	}

	if v := s.Get("on_bad_record"); v.Choice("fail", "quarantine") == "quarantine" {
		f.Input.Quarantine = true
		if f.Kind == spec.Stores {
			source.fitting(v)
		} else if !s.Take("into").Given() {
			v.Refuse("needs a target to set bad records aside in", "give the flow an into")
		}
	}
}
