package selection

import (
	"context"
	"slices"

	"github.com/varve-cdc/varve/autocdc/stage"
	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/engine/internal/erase"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/engine/internal/stored"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/steps"
)

// readerSelection returns what one reader wants of its source.
func readerSelection(j *plan.Job, r plan.Reader) capture.Selection {
	s := capture.Selection{
		Match:   r.Selects,
		Named:   r.Named(),
		Keys:    func(name record.Name) []string { return chosenKeys(r, name) },
		Keyless: func(name record.Name) capture.Keyless { return keylessPolicy(r, name) },
		Masks:   plan.Hiding(r.Input) != nil,
		Masked:  func(column string) bool { return masksAnywhere(j, column) },
	}
	if r.Kind.IsFeed() { // A feed's expressions may read any column.
		return s
	}
	heedRenames(&s, j, r.Input)
	s.TakesDefaults = func(record.Name) bool { return r.Writer != nil && r.Writer.KeepsRows() }
	s.Stores = func(ctx context.Context, table record.Name, column string, field record.Field) (bool, error) {
		return storesColumn(ctx, j, r, table, column, field)
	}
	s.Followed = func(context.Context) []record.Name { return nil }
	if r.Writer != nil {
		s.Followed = followed(j, *r.Writer)
	}
	s.Ignores = func(name record.Name, column string) bool {
		o := r.TableOptions(name)
		return !stage.Columns{Only: o.ColumnList, Except: o.ExceptColumnList}.Picks(column)
	}
	return s
}

// storesColumn is capture.Selection.Stores for one reader. That of a stream empties the columns which it has no use for.
func storesColumn(ctx context.Context, j *plan.Job, r plan.Reader, table record.Name, column string, field record.Field) (bool, error) {
	if r.Writer == nil || !r.Writer.KeepsRows() {
		return false, nil
	}
	target, err := j.OpenTarget(*r.Writer)
	if err != nil {
		return false, err
	}
	defer target.Close()
	forgotten, err := erase.Forgotten(ctx, target, *r.Writer)
	options, _ := j.Router(*r.Writer)(table)
	return options.ShowsLatest(forgotten[options.Into], column, field), err
}

// OfWriter returns what a writer that stores a source's tables would want of it alone.
func OfWriter(j *plan.Job, w plan.Writer) capture.Selection {
	return readerSelection(j, plan.Reader{Input: w.Input, Flow: w.Flow, Writer: &w})
}

// ShareOf returns what such a writer gets of its source, beside the job's other readers.
func ShareOf(j *plan.Job, w plan.Writer) capture.Selection {
	s := OfWriter(j, w)
	shared := OfJob(j, w.Source)
	s.Keyless = shared.Keyless
	s.Stores = shared.Stores
	s.Merges = shared.Merges
	s.Conflict = shared.Conflict
	return s
}

// OfJob returns all that a job wants of a source.
func OfJob(j *plan.Job, source string) capture.Selection {
	readers := j.Readers(source)
	var all []capture.Selection
	for _, r := range readers {
		all = append(all, readerSelection(j, r))
	}
	matching := func(name record.Name) []capture.Selection {
		return slices.DeleteFunc(slices.Clone(all), func(s capture.Selection) bool { return !s.Match(name) })
	}
	// A source may ask about a table that nobody selects, such as the parent of a foreign key.
	concerned := func(name record.Name) []capture.Selection {
		if some := matching(name); len(some) > 0 {
			return some
		}
		return all
	}
	merged := capture.Selection{
		Match:   func(name record.Name) bool { return len(matching(name)) > 0 },
		Keyless: func(name record.Name) capture.Keyless { return sharedKeyless(readers, name) },
		Masked:  func(column string) bool { return masksAnywhere(j, column) },
		Merges: func(parent, child record.Name) bool {
			return slices.ContainsFunc(matching(parent), func(s capture.Selection) bool { return !s.Match(child) })
		},
		Keys: func(name record.Name) []string {
			for _, s := range concerned(name) {
				if keys := s.Keys(name); keys != nil {
					return keys
				}
			}
			return nil
		},
	}
	for _, s := range all {
		merged.Named = append(merged.Named, s.Named...)
		merged.Masks = merged.Masks || s.Masks
	}
	if readers[0].Kind.IsFeed() {
		return merged
	}
	heedRenames(&merged, j, readers[0].Input)
	merged.Conflict = inheritanceConflict(readers)
	merged.ByName = func(name record.Name) bool {
		return slices.ContainsFunc(readers, func(r plan.Reader) bool { return r.Writer == nil && r.Selects(name) })
	}
	merged.TakesDefaults = func(name record.Name) bool {
		return !slices.ContainsFunc(matching(name), func(s capture.Selection) bool { return !s.TakesDefaults(name) })
	}
	merged.Stores = func(ctx context.Context, table record.Name, column string, field record.Field) (bool, error) {
		for _, s := range matching(table) {
			if stores, err := s.Stores(ctx, table, column, field); !stores || err != nil {
				return false, err
			}
		}
		return true, nil
	}
	looksUp := slices.ContainsFunc(j.Streams, func(s plan.Stream) bool { return steps.Has[steps.AsOfJoin](s.Steps) })
	merged.Compared = func(name record.Name) bool { return looksUp || merged.ByName(name) }
	merged.Followed = func(ctx context.Context) (names []record.Name) {
		for _, s := range all {
			names = append(names, s.Followed(ctx)...)
		}
		return names
	}
	merged.Ignores = func(name record.Name, column string) bool {
		return !slices.ContainsFunc(concerned(name), func(s capture.Selection) bool { return !s.Ignores(name, column) })
	}
	return merged
}

// masksAnywhere reports whether a job may mask a column. Behind another step, a mask may know it by any name.
func masksAnywhere(j *plan.Job, column string) bool {
	return slices.ContainsFunc(j.Readers(""), func(r plan.Reader) bool { return plan.MasksAnywhere(r.Input, column) }) ||
		slices.ContainsFunc(j.Streams, func(s plan.Stream) bool { return steps.Has[steps.Mask](s.Steps) })
}

// followed returns a function that lists the source's tables which a writer has met. Where
// the target cannot be read it lists none, and the source's own complaint stands.
func followed(j *plan.Job, w plan.Writer) func(context.Context) []record.Name {
	var names []record.Name
	return func(ctx context.Context) []record.Name {
		if names != nil {
			return names
		}
		target, err := j.OpenTarget(w)
		if err != nil {
			return nil
		}
		defer target.Close()
		w.Input = w.Unrestricted()
		_, stored, _ := stored.Survey(ctx, target, j, w)
		names = []record.Name{}
		for _, c := range stored {
			names = append(names, c.Source)
		}
		return names
	}
}

// InParts returns capture.Start.InParts for one of a job's sources. Two kinds of reader need a copy to be whole.
// Messages cannot say which rows a later copy in parts has not had. And an as-of join takes a table that is complete
// through some instant to have all its rows.
func InParts(j *plan.Job, source string) func(table record.Name, again bool) bool {
	return func(table record.Name, again bool) bool {
		return !slices.ContainsFunc(j.Writers, func(w plan.Writer) bool {
			if w.Stream != "" {
				reads := func(s plan.Stream) bool { return s.Input.Source == source && s.Input.Selects(table) }
				return isLookedUp(j.Plan, w.Target, w.Table) && slices.ContainsFunc(j.Before(w.Stream), reads)
			}
			return w.Source == source && w.Selects(table) &&
				(again && !w.KeepsRows() || isLookedUp(j.Plan, w.Target, w.Place(table)))
		})
	}
}

// isLookedUp reports whether any flow has an as-of join to a target's table.
func isLookedUp(p *plan.Plan, target string, table record.Name) bool {
	return slices.ContainsFunc(p.Pipeline.Flows, func(f spec.Flow) bool {
		return slices.ContainsFunc(steps.All[steps.AsOfJoin](f.Steps), func(join steps.AsOfJoin) bool {
			return join.Target == target && join.Table == table
		})
	})
}
