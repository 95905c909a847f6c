package engine

import (
	"log/slog"
	"maps"
	"slices"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/mask"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/record"
)

// masksEarly reports whether all of a job's readers of a table mask it alike, so that this is
// done before the state which they share. Otherwise each flow masks what it is given.
func (j *job) masksEarly(source string, table record.Name) bool {
	readers := j.readersOf(source, table)
	return !slices.ContainsFunc(readers, func(f spec.Flow) bool {
		return !maps.Equal(f.TableOptions(table).Mask, readers[0].TableOptions(table).Mask)
	})
}

func (j *job) readersOf(source string, table record.Name) []spec.Flow {
	return slices.DeleteFunc(j.readers(source), func(f spec.Flow) bool { return !f.Selects(table) })
}

// inputGuard returns the guard of a source in front of a graph.
func (j *job) inputGuard(source string, logger *slog.Logger) *guard {
	feed := j.pipeline.Sources[source].Feed()
	var tests []func(string) bool
	for _, f := range j.readers(source) {
		if hides := hiding(f); hides != nil && (feed != nil || hasMasks(f)) {
			tests = append(tests, hides)
		}
	}
	appends := slices.ContainsFunc(j.readers(source), func(f spec.Flow) bool { return appendsKeyless(j.pipeline, f) })
	if tests == nil && !appends {
		return nil
	}
	g := &guard{
		appends: appends, log: logger,
		rules: func(s *record.Schema) (mask.Rules, error) { return j.sharedMasks(source, s) },
		hides: func(column string) bool {
			return slices.ContainsFunc(tests, func(hides func(string) bool) bool { return hides(column) })
		},
	}
	if feed != nil {
		g.redact = mask.Redactor{Hides: g.hides, Enveloped: feed.Enveloped()}.Message
	}
	return g
}

// sharedMasks also empties the columns of a feed that no reader has a use for.
func (j *job) sharedMasks(source string, schema *record.Schema) (rules mask.Rules, _ error) {
	readers := j.readersOf(source, schema.Name)
	if len(readers) == 0 {
		return rules, nil
	}
	rules = masksOf(j.pipeline, readers[0], schema.Name)
	shared := map[string]string{}
	if j.masksEarly(source, schema.Name) {
		maps.Copy(shared, rules.Columns)
	} else {
		for _, s := range j.streams {
			if s.Input.Source == source && s.Input.Selects(schema.Name) && s.Input.TableOptions(schema.Name).Mask != nil {
				return rules, fault.Usage("flow %s masks %s before its steps, and shares its state with a flow that has other masks"+
					"\n  fix: give them the same masks, or each a source of its own", spec.Declared(s.Name), schema.Name)
			}
		}
	}
	rules.Columns = shared
	for i, column := range schema.Columns {
		used := func(f spec.Flow) bool { return !leavesOut(f.TableOptions(schema.Name), column.Name) }
		if rules.Loose && !slices.Contains(schema.Keys, i) && rules.Find(column.Name, schema.Field(i)) == "" && !slices.ContainsFunc(readers, used) {
			shared[column.Name] = mask.Null
		}
	}
	return rules, nil
}

// writerGuard returns the guard of a flow behind a graph.
func (j *job) writerGuard(flow spec.Flow) *guard {
	g := flowGuard(j.pipeline, flow, loggerOrSilence(nil))
	if g != nil {
		g.rules = func(s *record.Schema) (mask.Rules, error) {
			if j.masksEarly(flow.Source, s.Name) {
				return mask.Rules{}, nil
			}
			return masksOf(j.pipeline, flow, s.Name), nil
		}
	}
	return g
}

// checkStreamMasks refuses a mask before steps that names no column, since the mistyped one would go unmasked.
func (j *job) checkStreamMasks(source string, tables []*record.Schema) error {
	for _, s := range j.streams {
		if s.Input.Source != source || j.pipeline.Sources[source].Feed() != nil {
			continue
		}
		for _, name := range slices.Sorted(maps.Keys(s.Input.AutoCDC.Mask)) {
			if !slices.ContainsFunc(tables, func(t *record.Schema) bool {
				return s.Input.Selects(t.Name) && record.ColumnIndex(t.Columns, name) >= 0
			}) {
				return fault.Usage("flow %s masks the column %q, which none of its tables has\n  fix: correct it, to the new name if the column was renamed; take it out only if the column is gone", spec.Declared(s.Name), name)
			}
		}
	}
	return nil
}

// masksBefore returns the masks of the streams from which a flow's table is computed.
func masksBefore(p *spec.Pipeline, flow spec.Flow) (masks map[string]string) {
	for _, s := range streamsBefore(p.Streams, flow.Source) {
		for _, o := range allOptions(s.Input) {
			masks = spec.WithMasks(masks, o.Mask)
		}
	}
	return masks
}
