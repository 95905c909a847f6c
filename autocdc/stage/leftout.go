package stage

import (
	"slices"

	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// noteLeftOut records the gap of a table that the source cannot copy yet. The table does not join the stage for
// that, so nothing about it can stop the flow. Where its place holds a history, the gaps of that stay as they are.
func (s *Stage) noteLeftOut(gap record.Gap) {
	if s.config.Admit != nil && s.config.Admit(gap.Table) != nil {
		return
	}
	options, _ := s.config.Options(gap.Table)
	isWritten := func(t *table) bool { return t.options.Into == options.Into && (t.stored != nil || t.copied) }
	isStored := func(snapshot merge.Snapshot) bool { return snapshot.Stored().Name == options.Into }
	if slices.ContainsFunc(s.tables, isWritten) || slices.ContainsFunc(s.config.Writer.Tables(), isStored) {
		return
	}
	gap.Table = options.Into
	s.batch.addGap(gap)
}
