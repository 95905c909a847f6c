package config

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/varve-cdc/varve/record"
)

// forever is a Retain that was given as that, and so overrides the flow's.
const forever = -1

// readPolicies reads the options that stand beside auto_cdc, or among a table's own.
func (a *AutoCDC) readPolicies(s *section) {
	a.OnNewColumn = cmp.Or(s.get("on_new_column").optionalChoice("include", "ignore", "fail"), a.OnNewColumn)
	a.OnKeyless = cmp.Or(s.get("on_keyless").optionalChoice("skip", "fail", "append"), a.OnKeyless)
	a.Retain = cmp.Or(s.get("retain").retention(), a.Retain)
}

func (v value) retention() time.Duration {
	if !v.given() {
		return 0
	}
	if strings.EqualFold(v.node.text, "forever") {
		return forever
	}
	return v.duration(time.Second)
}

// readAudit reads what is to be known of each version.
func (a *AutoCDC) readAudit(s *section) {
	a.UntrackedValues = s.get("untracked_values").optionalChoice("last", "first")
	items := s.get("metadata_columns").items()
	if items != nil {
		a.MetadataColumns = []string{}
	}
	for _, v := range items {
		if name := v.choice("start_op", "end_op", "transaction", "position", "recorded_at"); !slices.Contains(a.MetadataColumns, name) {
			a.MetadataColumns = append(a.MetadataColumns, name)
		}
	}
}

// overridePolicies applies a table's own masks, policies and audit options.
func (a *AutoCDC) overridePolicies(own AutoCDC) {
	a.Mask = withMasks(a.Mask, own.Mask)
	a.OnNewColumn, a.OnKeyless = cmp.Or(own.OnNewColumn, a.OnNewColumn), cmp.Or(own.OnKeyless, a.OnKeyless)
	a.Retain, a.UntrackedValues = max(cmp.Or(own.Retain, a.Retain), 0), cmp.Or(own.UntrackedValues, a.UntrackedValues)
	if own.MetadataColumns != nil {
		a.MetadataColumns = own.MetadataColumns
	}
}

func (l *loader) readOnNewTable(f *Flow, v value) {
	if policy := v.choice("include", "ignore", "fail"); policy != "include" && !l.pipeline.Sources[f.Source].input().oneTable() {
		f.OnNewTable = policy
	}
}

// Admitting returns the flow less the source's tables that a test turns down. Nil admits all.
func (f Flow) Admitting(admits func(source record.Name) bool) Flow {
	f.admits = admits
	return f
}
