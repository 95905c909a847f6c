package config

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/varve-cdc/varve/internal/spec"
)

// forever is a Retain that was given as that, and so overrides the flow's.
const forever = -1

// readPolicies reads the options that stand beside auto_cdc, or among a table's own.
func readPolicies(a *spec.AutoCDC, s *section) {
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
func readAudit(a *spec.AutoCDC, s *section) {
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

func (l *loader) readOnNewTable(f *spec.Flow, v value) {
	if policy := v.choice("include", "ignore", "fail"); policy != "include" && !inputOf(l.pipeline.Sources[f.Source]).oneTable() {
		f.OnNewTable = policy
	}
}

func (l *loader) readOnTableError(f *spec.Flow, v value) {
	if f.Suspend = v.choice("stop", "suspend") == "suspend"; f.Suspend && l.pipeline.Sources[f.Source].Feed() != nil {
		v.refuse("needs a database, of which a table can be copied again", "remove it; a feed has on_bad_record: quarantine")
	}
}
