package plan

import (
	"maps"
	"slices"

	"github.com/varve-cdc/varve/internal/expr"
	"github.com/varve-cdc/varve/internal/format"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/streaming/steps"
)

// fieldsUsed returns the fields of a feed's records that the job's options and expressions name.
func (j *Job) fieldsUsed(source string) (uses format.Uses) {
	for _, r := range j.Readers(source) {
		addUses(&uses, r.AutoCDC)
		for _, overrides := range r.Tables {
			addUses(&uses, overrides)
		}
	}
	for _, s := range j.Streams {
		if s.Watermark != nil {
			addSequence(&uses, s.Watermark.Column)
		}
		for _, step := range s.Steps {
			for _, text := range step.Texts() {
				addExpression(&uses, text)
			}
			if join, ok := step.(steps.AsOfJoin); ok {
				addSequence(&uses, join.At)
			}
		}
		if s.AutoCDC != nil {
			addUses(&uses, *s.AutoCDC)
		}
	}
	uses.Widens = j.convertsItsPast(source)
	return uses
}

// convertsItsPast reports whether all that the job keeps of a feed can take a wider type. Only a whole table of Auto
// CDC can: the state of steps, a partition's share and messages that have been sent cannot.
func (j *Job) convertsItsPast(source string) bool {
	return len(j.Streams) == 0 && len(j.TableWriters()) == len(j.Writers) && j.Pipeline.Sources[source].ScaleOut == nil
}

// fixedColumns returns those whose types bear on a key, an order or a mask. A hash of 20 is not that of 20.00.
func fixedColumns(o spec.AutoCDC) []string {
	fixed := slices.Concat(o.Keys, o.SequenceBy, slices.Sorted(maps.Keys(o.Mask)))
	for _, text := range o.SequenceBy {
		for _, word := range expr.Words(text) {
			fixed = append(fixed, word.Name)
		}
	}
	return fixed
}

func addUses(uses *format.Uses, o spec.AutoCDC) {
	uses.Fixed = slices.Concat(uses.Fixed, fixedColumns(o))
	uses.Named = slices.Concat(uses.Named, o.Keys, o.ColumnList, o.ExceptColumnList,
		o.TrackHistoryColumnList, o.TrackHistoryExceptColumnList, slices.Sorted(maps.Keys(o.Mask)))
	uses.Needed = slices.Concat(uses.Needed, o.Keys, o.ColumnList, o.TrackHistoryColumnList)
	uses.Keys = slices.Concat(uses.Keys, o.Keys)
	for _, text := range o.SequenceBy {
		addSequence(uses, text)
	}
	addExpression(uses, o.ApplyAsDeletes)
	addExpression(uses, o.ApplyAsTruncates)
}

// addExpression notes the fields that an expression may read. One in quotes also gives its spelling.
func addExpression(uses *format.Uses, text string) {
	for _, word := range expr.Words(text) {
		uses.Needed = append(uses.Needed, word.Name)
		if word.Quoted {
			uses.Named = append(uses.Named, word.Name)
		}
	}
}

// addSequence is addExpression for one that orders events.
func addSequence(uses *format.Uses, text string) {
	addExpression(uses, text)
	if names, plain := expr.Names(text); plain {
		uses.Sequences = append(uses.Sequences, names[0])
	}
}

// EventColumns returns the words of the expressions that order a feed's events and tell their kinds.
func EventColumns(o spec.AutoCDC) []string {
	var uses format.Uses
	addUses(&uses, spec.AutoCDC{
		SequenceBy: o.SequenceBy, ApplyAsDeletes: o.ApplyAsDeletes, ApplyAsTruncates: o.ApplyAsTruncates,
	})
	return slices.Concat(uses.Needed, o.SequenceBy)
}
