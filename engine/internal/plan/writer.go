package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/varve-cdc/varve/autocdc/stage"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/mask"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/dataflow"
	"github.com/varve-cdc/varve/streaming/steps"
)

// lateEnding ends the name of the writer of a flow's late records.
const lateEnding = "+late"

// Writer gives one destination its changes. It has a trigger and a progress of its own.
type Writer struct {
	// Input says which tables it is given, what their changes are, and the options of Auto CDC.
	// Behind a stream it has no Source, and selects the one table that the stream gives.
	spec.Input
	spec.Destination

	Name string // Its progress and its state are stored under this.
	Flow string // This is the name under flows that it comes from.

	// Stream is empty where it takes a source's changes as they are.
	Stream string

	// Late says that it takes the stream's late records in place of its rows.
	Late bool

	// Form is what the stream's rows become for it, and Result is the name that they have until then.
	Form   dataflow.Form
	Result record.Name

	Trigger time.Duration
}

// KeepsRows reports whether the writer keeps tables, and does not only append messages.
func (w Writer) KeepsRows() bool { return w.Form != dataflow.Messages }

// Stores reports whether the writer keeps a source's tables as they are.
func (w Writer) Stores() bool { return w.Stream == "" && w.KeepsRows() }

// String names the writer in logs and errors: by its flow, and by its destination unless it was the flow's first.
func (w Writer) String() string {
	if w.Target == ExchangeTarget {
		return w.Flow
	}
	return w.Flow + strings.TrimPrefix(w.Name, spec.FlowID(w.Name))
}

// Explain names the writer in an error. Nil stays nil.
func (w Writer) Explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("flow %s: %w", w, err)
}

// Without returns the writer less the tables that have some names in its target.
func (w Writer) Without(tables []record.Name) Writer {
	if len(tables) > 0 {
		place := w.Place
		w.Input = w.Restricted(func(source record.Name) bool { return !slices.Contains(tables, place(source)) })
	}
	return w
}

// addWriters adds those of the job's streams.
func (j *Job) addWriters() error {
	traits, err := j.describe()
	if err != nil {
		return err
	}
	for _, s := range j.Streams {
		// The bad records go to one destination: the one that the flow had first.
		rejects := max(slices.IndexFunc(s.into, func(d destination) bool { return d.writer == s.Name }), 0)
		for i, d := range s.into {
			w, err := j.writerOf(s, d, traits[s.Name])
			if err != nil {
				return err
			}
			w.Quarantine = s.Input.Quarantine && (i == rejects || s.Relays)
			j.Writers = append(j.Writers, w)
		}
		if _, computed := traits[s.Name]; s.late != nil && computed {
			records := Stream{Name: s.Name, Flow: s.Flow, Trigger: s.Trigger, table: s.table}
			w, err := j.writerOf(records, *s.late, dataflow.Traits{})
			if err != nil {
				return err
			}
			w.Late = true
			j.Writers = append(j.Writers, w)
		}
	}
	return nil
}

// describe returns the traits of the job's streams. In a task, the last part of a stream has those of the whole.
func (j *Job) describe() (map[string]dataflow.Traits, error) {
	traits, err := j.Graph().Describe()
	if err != nil || j.undivided == nil {
		return traits, err
	}
	whole, err := j.undivided.describe()
	maps.Copy(traits, whole)
	return traits, err
}

func (j *Job) writerOf(s Stream, d destination, traits dataflow.Traits) (w Writer, err error) {
	w = Writer{Name: d.writer, Flow: s.Flow, Destination: d.Destination, Trigger: s.Trigger, Form: dataflow.Messages}
	if s.Relays {
		w.Input = s.Input
		w.AutoCDC.OnNewColumn = s.OnNewColumn
		return w, nil
	}
	w.Stream = s.Name
	w.Result = s.table
	if j.exchange(s.Input.Source) != nil { // A table has this name stored, as that of its source.
		w.Result = spec.PlainTable(s.Name)
	}
	w.Input = spec.Input{Kind: spec.Log, From: []spec.Pattern{spec.Everything()}}
	w.AutoCDC = spec.AutoCDC{StoredAsSCDType: 1, OnNewColumn: s.OnNewColumn}
	if !j.Pipeline.Targets[d.Target].KeepsRows() || slices.Contains(j.settings.Sinks, d.Target) {
		w.AutoCDC.Keys = s.Input.AutoCDC.Keys
		return w, nil
	}
	w.Table = d.Place(s.table)
	if s.AutoCDC != nil {
		w.AutoCDC = *s.AutoCDC
	}
	w.Form, err = formOf(s, traits)
	switch w.Form {
	case dataflow.Sequenced:
		w.Kind = spec.Events
	case dataflow.Feed:
		w.Kind = spec.Envelopes
	}
	return w, err
}

// formOf returns what a stream's rows must become for a table.
func formOf(s Stream, traits dataflow.Traits) (dataflow.Form, error) {
	o := s.AutoCDC
	switch {
	case o == nil && traits.Kind == dataflow.Exports:
		return 0, fault.Usage("flow %s would append every row of every export", s.Flow).
			Fix("give it auto_cdc, with its keys")
	case o == nil:
		return dataflow.Rows, nil
	case traits.Kind == dataflow.Exports && o.SequenceBy != nil:
		return 0, fault.Usage("flow %s has a sequence_by, and each export has one place in the order", s.Flow).
			Fix("remove it")
	case o.SequenceBy != nil && traits.Updating && traits.Stateless:
		return 0, fault.Usage("flow %s has a sequence_by, and its changes bring their own order and deletes", s.Flow).
			Fix("remove it")
	case o.SequenceBy != nil:
		return dataflow.Sequenced, nil
	case o.ApplyAsDeletes != "" || o.ApplyAsTruncates != "":
	case traits.Stateless && (traits.Kind == dataflow.Envelopes || traits.Kind == dataflow.Exports):
		return dataflow.Feed, nil
	case traits.Updating && o.LateEvents == nil && (o.IgnoreNullUpdates == nil || !*o.IgnoreNullUpdates):
		return dataflow.Versioned, nil
	}
	return 0, fault.Usage("flow %s has no sequence_by, which its rows or its other options need", s.Flow).
		Fix("add it under auto_cdc, as in sequence_by: [updated_at]")
}

// Router returns the options of Auto CDC that a writer gives each table.
func (j *Job) Router(w Writer) stage.Router {
	return func(name record.Name) (stage.Options, bool) {
		o := w.TableOptions(name)
		options := stage.Options{
			Into:        w.Place(name),
			Bounds:      o.ColumnNames,
			SCDType:     o.StoredAsSCDType,
			Stored:      stage.Columns{Only: o.ColumnList, Except: o.ExceptColumnList},
			Tracked:     stage.Columns{Only: o.TrackHistoryColumnList, Except: o.TrackHistoryExceptColumnList},
			KeepsFirst:  o.UntrackedValues == "first",
			Metadata:    o.MetadataColumns,
			Retain:      o.Retain,
			OnNewColumn: map[string]stage.Policy{"ignore": stage.Ignore, "fail": stage.Fail}[o.OnNewColumn],
			OfSteps:     w.Stream != "" && !w.Kind.IsFeed(),
		}
		if o.Mask != nil {
			options.Masks.Columns, options.Masks.Key = MasksOf(j.Pipeline, w.Input, name).Prints()
		}
		if !w.Kind.IsFeed() {
			return options, w.Selects(name)
		}
		if w.Stream != "" {
			options.MasksBefore.Columns, _ = mask.Rules{Columns: j.MasksBefore(w)}.Prints()
			ofSteps := mask.Rules{Columns: j.masksOfSteps(w), Key: j.Pipeline.MaskKey.Secret}
			options.Masks.Columns, options.Masks.Key = ofSteps.Prints()
		}
		options.Feed = &stage.Feed{
			Keys: o.Keys, SequenceBy: o.SequenceBy, Deletes: o.ApplyAsDeletes, Truncates: o.ApplyAsTruncates,
			IgnoreNullUpdates: o.IgnoreNullUpdates != nil && *o.IgnoreNullUpdates,
			LateEvents:        (*stage.Lateness)(o.LateEvents),
			Enveloped:         w.Kind == spec.Envelopes,
		}
		return options, w.Selects(name)
	}
}

// MasksBefore returns the masks of the streams from which a writer's table is computed.
func (j *Job) MasksBefore(w Writer) (masks map[string]string) {
	for _, s := range cmp.Or(j.undivided, j).Before(w.Stream) {
		for _, o := range s.Input.AllOptions() {
			masks = spec.WithMasks(masks, o.Mask)
		}
	}
	return spec.WithMasks(masks, j.masksOfSteps(w))
}

// masksOfSteps returns those of a writer's masks that mask steps apply.
func (j *Job) masksOfSteps(w Writer) (masks map[string]string) {
	for _, s := range cmp.Or(j.undivided, j).Before(w.Stream) {
		for _, step := range steps.All[steps.Mask](s.Steps) {
			masks = spec.WithMasks(masks, step.Columns)
		}
	}
	return masks
}

// QuarantineTable returns the table for a writer's bad records, whether it sets them aside or not.
func (w Writer) QuarantineTable() record.Name {
	beside := spec.PlainTable(w.Source)
	if w.Kind == spec.Envelopes {
		beside.Table = w.Name // A record that cannot be read does not say which table it is for.
	}
	name := w.Place(beside)
	name.Table += "_quarantine"
	return name
}

// WantsLabels reports whether a writer stores what its source calls a transaction.
func (w Writer) WantsLabels() bool {
	return slices.ContainsFunc(w.AllOptions(), func(o spec.AutoCDC) bool {
		return slices.Contains(o.MetadataColumns, "transaction") || slices.Contains(o.MetadataColumns, "position")
	})
}

// Omits returns the test for the columns of a stream's result that a writer has no use for, or nil.
func (w Writer) Omits() func(column string) bool {
	if w.Stream == "" || w.AutoCDC.ColumnList == nil && w.AutoCDC.ExceptColumnList == nil {
		return nil
	}
	return func(column string) bool { return leavesOut(w.AutoCDC, column) }
}

// horizon returns how far behind the latest an event can still change a writer's table, or zero if there is no bound.
func (w Writer) horizon() time.Duration {
	if late := w.AutoCDC.LateEvents; late != nil && late.IsDuration {
		return max(time.Duration(late.Amount), 1)
	}
	return w.AutoCDC.Retain
}
