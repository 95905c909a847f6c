package stage

import (
	"context"
	"slices"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/renames"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// Both names of a renamed table may have one place in the target, as when it moves to another schema and `into` names a
// namespace. The new name takes that table over with its first copy. What the source says of the name that does not hold
// the table is passed over.

// holderOf returns the other table of the source whose history is where a table's would be.
func (s *Stage) holderOf(source record.Name) (holder record.Name, isHeld bool) {
	if s.byName[source] != nil {
		return holder, false
	}
	options, _ := s.config.Options(source)
	if options.Feed != nil || options.OfSteps || s.config.Shared {
		return holder, false
	}
	for _, other := range s.tables {
		if other.options.Into == options.Into {
			return other.meta.source(), true
		}
	}
	if snapshot := s.storedAs(options.Into); snapshot != nil {
		return SourceOf(snapshot.Stored())
	}
	return holder, false
}

// storedAs returns one of the flow's tables as it was at the start, or nil.
func (s *Stage) storedAs(name record.Name) merge.Snapshot {
	tables := s.config.Writer.Tables()
	if at := slices.IndexFunc(tables, func(table merge.Snapshot) bool { return table.Stored().Name == name }); at >= 0 {
		return tables[at]
	}
	return nil
}

// mayTakeOver reports whether a table's place is held by one that the source no longer has.
func (s *Stage) mayTakeOver(source record.Name) bool {
	holder, isHeld := s.holderOf(source)
	return isHeld && !slices.ContainsFunc(s.config.Tables, func(other *record.Schema) bool { return other.Name == holder })
}

// tableOfChange is tableFor for a table that may have had the holder's name. It returns nil for a change that is to be
// passed over.
func (s *Stage) tableOfChange(ctx context.Context, change *record.Change) (*table, error) {
	name, origin := change.Schema.Name, change.Schema.Origin
	holder, isHeld := s.holderOf(name)
	switch {
	case !isHeld:
		return s.tableFor(ctx, name)
	case renames.IsDropped(origin) || change.Op == record.Describe:
		return nil, nil
	case !slices.Contains(renames.InOrigin(origin), holder):
		return s.tableFor(ctx, name)
	case !change.Op.BeginsCopy():
		return nil, nil
	default:
		return s.takeOver(ctx, holder, change)
	}
}

// takeOver gives the holder's table to the one whose copy a change begins.
func (s *Stage) takeOver(ctx context.Context, holder record.Name, begin *record.Change) (*table, error) {
	options, _ := s.config.Options(begin.Schema.Name)
	t := s.byName[holder]
	if t == nil {
		var err error
		if t, err = s.restoreUnselected(ctx, holder, options); err != nil {
			return nil, err
		}
	}
	if t.stored == nil {
		return s.tableFor(ctx, begin.Schema.Name)
	}
	if !t.meta.Masks.equal(options.Masks) {
		return nil, fault.Usage("%s is now %s, which has other masks than its history %s", holder, begin.Schema.Name, options.Into).
			Fix(startAfresh)
	}
	options.forgotten = t.options.forgotten
	t.options = options
	s.reassign(t, begin.Schema.Name)

	t.truncates = nil // The batch, which a barrier has begun, may have closed the versions under the old name.
	s.config.Logger.Info("the renamed table goes on with its history", "table", options.Into.String(), "former", holder.String())
	if err := s.endOpenGaps(ctx, t, begin.Stamp); err != nil {
		return nil, err
	}
	predecessor := renames.PredecessorIn(begin.Schema.Origin)
	until := t.checkpoint.Stamp + 1
	if predecessor != nil && predecessor.Table == holder && predecessor.Until != 0 {
		until = predecessor.Until
	}
	if until < begin.Stamp {
		s.batch.addGap(record.Gap{Table: options.Into, From: until, To: begin.Stamp, Reason: renameReason})
	}
	if until > t.checkpoint.Stamp || t.stored.Sequence == nil {
		return t, nil
	}
	snapshot, err := s.config.Open(ctx, options.Into) // The closing has been committed, and is undone.
	t.inherited = &inheritance{from: snapshot, until: until}
	return t, err
}

// endOpenGaps ends those that the target has of a table.
func (s *Stage) endOpenGaps(ctx context.Context, t *table, at record.Stamp) error {
	gaps, err := s.config.ReadGaps(ctx)
	for _, gap := range gaps {
		if gap.Table == t.options.Into && gap.To == 0 {
			gap.To = at
			s.batch.addGap(gap)
		}
	}
	return err
}

// reassign makes a table that of another name in the source.
func (s *Stage) reassign(t *table, source record.Name) {
	delete(s.byName, t.meta.source())
	t.meta.Namespace = source.Namespace
	t.meta.Table = source.Table
	s.byName[source] = t
}

// restoreUnselected takes up a table that the flow has committed, and whose source it no longer selects.
func (s *Stage) restoreUnselected(ctx context.Context, source record.Name, options Options) (*table, error) {
	snapshot := s.storedAs(options.Into)
	meta, err := parseTableMeta(snapshot.Stored())
	if err != nil {
		return nil, err
	}
	if changed := whatChanged(snapshot.Stored(), meta, options); changed != "" {
		return nil, fault.Usage("%s %s", options.Into, changed).
			Fix(startAfresh)
	}
	return s.restore(ctx, Committed{Source: source, Snapshot: snapshot, Checkpoint: snapshot.Stored().Checkpoint, meta: meta}, options)
}
