package stage

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/varve-cdc/varve/internal/renames"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// A table that the source has renamed inherits the history of its former name. Its first batch is a rewrite of that
// history, in which the versions that the rename has closed are open again. Its first copy then stores only differences.
// The table of the former name stays as it is, so that what was asked of it has the same answer.

const renameReason = "the table was renamed"

// inheritance is the history that a table's first batch begins with.
type inheritance struct {
	from merge.Snapshot

	// until is the instant at which the former name lost the table.
	until record.Stamp
}

// inherit gives a new table the history of its former name, if the change that begins its first copy names one that fits.
func (s *Stage) inherit(ctx context.Context, t *table, begin *record.Change) error {
	predecessor := renames.PredecessorIn(begin.Schema.Origin)
	if predecessor == nil || t.options.SCDType == 1 || begin.Schema.Appends {
		return nil
	}
	options, _ := s.config.Options(predecessor.Table)
	snapshot, err := s.config.Open(ctx, options.Into)
	if errors.Is(err, merge.ErrNoTable) {
		return nil
	} else if err != nil {
		return err
	}
	stored := snapshot.Stored()
	meta, err := parseTableMeta(stored)
	if err != nil || stored.Flow != s.config.Flow || meta.source() != predecessor.Table {
		return err
	}
	stored.Name = t.options.Into
	base := storedSchema(stored.Table, meta)
	if err := t.options.checkInherits(begin.Schema, base, meta); err != nil {
		s.config.Logger.Warn("the renamed table begins a new history", "table", t.options.Into.String(),
			"former", options.Into.String(), "reason", err.Error())
		return nil
	}
	t.stored = base
	t.meta.Stored = meta.Stored
	t.meta.Ignored = meta.Ignored
	t.inherited = &inheritance{from: snapshot, until: cmp.Or(predecessor.Until, stored.Checkpoint.Stamp+1)}
	s.config.Logger.Info("the renamed table takes its history along", "table", t.options.Into.String(), "former", options.Into.String())
	return s.inheritGaps(ctx, t, options.Into, begin.Stamp)
}

// checkInherits returns why a table that has these options cannot go on from another's versions, or nil.
func (o Options) checkInherits(schema *record.Schema, base *targetSchema, meta tableMeta) error {
	if base.Sequence == nil {
		return errors.New("its former name is stored as SCD type 1")
	}
	if !meta.Masks.equal(o.Masks) || !meta.Stored.equal(o.Stored) {
		return errors.New("it has other masks or another choice of columns, which the past has not had")
	}
	o.copying = true
	o.storedBefore = meta.Stored
	_, err := newLayout(schema, o, base)
	return err
}

// inheritGaps gives a table those of its former name, in place of the one before its first copy.
func (s *Stage) inheritGaps(ctx context.Context, t *table, former record.Name, copied record.Stamp) error {
	gaps, err := s.config.ReadGaps(ctx)
	if err != nil {
		return err
	}
	until := t.inherited.until
	s.batch.newGaps = slices.DeleteFunc(s.batch.newGaps, func(gap record.Gap) bool {
		return gap.Table == t.options.Into && gap.From == 0
	})
	for _, gap := range gaps {
		if gap.Table == former && gap.From < until {
			gap.Table = t.options.Into
			gap.To = min(cmp.Or(gap.To, until), until)
			s.batch.addGap(gap)
		}
	}
	if until < copied {
		s.batch.addGap(record.Gap{Table: t.options.Into, From: until, To: copied, Reason: renameReason})
	}
	return nil
}

// versionOf returns a version as the heir has it, or false if it has none. The inheritance may be nil.
func (in *inheritance) versionOf(v merge.Version) (_ merge.Version, isKept bool) {
	if in == nil {
		return v, true
	}
	if v.End != nil && record.Stamp(v.End.Int()) >= in.until {
		v.End = nil
	}
	return v, record.Stamp(v.Start.Int()) < in.until
}
