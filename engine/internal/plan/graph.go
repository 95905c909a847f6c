package plan

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/streaming"
	"github.com/varve-cdc/varve/streaming/dataflow"
	"github.com/varve-cdc/varve/streaming/steps"
)

// Graph returns the job's inputs, streams and outputs. It can be described and checked as it is.
// To run it needs its sources, masks, transforms and consumers.
func (j *Job) Graph() *dataflow.Graph {
	g := &dataflow.Graph{Checks: true, Backlog: j.Pipeline.Backlog}
	for _, name := range j.Sources() {
		source := j.Pipeline.Sources[name]
		g.Inputs = append(g.Inputs, dataflow.Input{
			Name: name, Kind: source.Kind, Reuse: source.Recycle, Rereads: source.Rereads,
			Exchange: j.exchange(name),
		})
	}
	if j.undivided != nil {
		g.Undivided = j.undivided.Graph()
	}
	for _, s := range j.Streams {
		isReader := func(other Stream) bool { return slices.Contains(other.Reads(), s.Name) }
		if s.Relays && !slices.ContainsFunc(j.Streams, isReader) {
			continue
		}
		g.Streams = append(g.Streams, dataflow.Stream{
			Name: s.Name, Flow: s.Flow, Input: s.Input.Source, Selects: s.Input.Selects, Upstream: s.Upstream,
			WasNamed:  s.Input.WasNamed,
			Watermark: s.Watermark, Steps: s.Steps, Mode: s.OutputMode, PartOf: s.partOf, FirstStep: s.firstStep,
			Materialized: s.Materialized,
			Quarantine:   s.Input.Quarantine, Masks: digestOfMasks(s.Input), MaskedColumns: masksOf(s.Input),
			Transforms: map[int]streaming.Transformer{}, Histories: map[int]dataflow.Versions{},
		})
	}
	for _, w := range j.Writers {
		o := w.output()
		o.CanResync = w.KeepsRows() && !w.Kind.IsFeed() && j.ReadsOnlyDatabases()
		o.Dated = j.isDated(w)
		o.Exchange = j.exchange(w.Name)
		g.Outputs = append(g.Outputs, o)
	}
	return g
}

// exchange returns the one that a task's source or writer of some name is, or nil.
func (j *Job) exchange(name string) *dataflow.Exchange {
	if j.undivided == nil {
		return nil
	}
	e := j.undivided.Partitioned.Exchange(name)
	if e.Name == "" {
		return nil
	}
	return &dataflow.Exchange{Topic: e.Topic, By: e.By, Ordered: e.Ordered}
}

// isDated reports whether a writer keeps the history of steps with state, all of whose inputs say when each change
// was made.
func (j *Job) isDated(w Writer) bool {
	isUndated := func(s Stream) bool { return s.Upstream == "" && s.Input.Kind != spec.Envelopes }
	return w.Form == dataflow.Versioned && !slices.ContainsFunc(cmp.Or(j.undivided, j).Before(w.Stream), isUndated)
}

func (w Writer) output() dataflow.Output {
	o := dataflow.Output{
		Name: w.Name, Stream: w.Stream, Late: w.Late, Form: w.Form, Rejects: w.Quarantine, Trigger: w.Trigger,
	}
	if !w.KeepsRows() {
		o.OnNewTable = dataflow.Policy(w.OnNewTable)
		o.OnNewColumn = dataflow.Policy(w.AutoCDC.OnNewColumn)
		o.Named = append(w.Named(), SortedNames(w.Tables)...)
	}
	switch {
	case w.Stream == "":
		o.Input = w.Source
		o.Selects = w.Selects
	case !w.KeepsRows():
		o.Table = w.Place(w.Result)
		o.Keys = w.AutoCDC.Keys
	default:
		o.Table = w.Result
		o.Into = w.Table
		o.Omits = w.Omits()
		o.Choice = fmt.Sprintf("only %q except %q", w.AutoCDC.ColumnList, w.AutoCDC.ExceptColumnList)
		o.Horizon = w.horizon()
		if w.Form == dataflow.Versioned {
			o.Keys = w.AutoCDC.Keys
		}
	}
	return o
}

// masksOf returns the masks that an input's rows get before any step.
func masksOf(in spec.Input) map[string]string {
	masks := in.AutoCDC.Mask
	if in.AutoCDC.StoredAsSCDType == 0 {
		for _, table := range SortedNames(in.Tables) {
			masks = spec.WithMasks(masks, in.Tables[table].Mask)
		}
	}
	return masks
}

// digestOfMasks tells an input's masks from others without showing them, since one may hold a salt. It is empty
// for none.
func digestOfMasks(in spec.Input) string {
	masks := masksOf(in)
	if len(masks) == 0 {
		return ""
	}
	return fmt.Sprintf("%.4x", sha256.Sum256(fmt.Appendf(nil, "%q", masks)))
}

// Path is the way that some of a flow's changes take, in words.
type Path struct {
	Flow  string
	Parts []string
}

func (p Path) String() string { return p.Flow + ": " + strings.Join(p.Parts, " -> ") }

// Paths returns those of the job, in the order in which they are fed.
func (j *Job) Paths() (paths []Path) {
	for _, w := range j.Writers {
		if w.Stores() {
			paths = append(paths, Path{Flow: w.Flow, Parts: []string{w.Source, "auto_cdc", w.Destination.String()}})
		}
	}
	for _, s := range j.Streams {
		parts := []string{s.Input.Source}
		if s.Upstream != "" {
			parts[0] = j.Pipeline.Flow(s.Upstream).Name
		}
		for _, step := range s.Steps {
			parts = append(parts, steps.Describe(step))
		}
		if s.AutoCDC != nil {
			parts = append(parts, "auto_cdc")
		}
		var into []string
		for _, d := range s.into {
			into = append(into, d.String())
		}
		if into != nil {
			parts = append(parts, strings.Join(into, ", "))
		}
		if len(parts) > 1 {
			paths = append(paths, Path{Flow: s.Flow, Parts: parts})
		}
	}
	return paths
}
