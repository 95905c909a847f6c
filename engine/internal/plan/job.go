package plan

import (
	"cmp"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
	"github.com/varve-cdc/varve/streaming/steps"
)

// Job is some flows that run together, because one reads another or they share a source that has one position.
type Job struct {
	Plan     *Plan
	Pipeline *spec.Pipeline
	Flows    []spec.Flow

	// Streams are what its flows compute or relay, each after those that it reads.
	Streams []Stream

	// Writers has one for each destination, those of late records too.
	Writers []Writer

	// Partitioned is nil unless several daemons share the job.
	Partitioned *Partitioned

	// Recalled has stand-ins for targets that are down, by name. They tell what was last read there.
	Recalled map[string]merge.Target

	// undivided is nil unless this is the task of a job that is Partitioned. It is then that job.
	undivided *Job

	// graphName, unless empty, is what a task's graph has been called so far.
	graphName string

	settings Settings
}

// Stream is a source's table or another stream, after some steps. A flow that does not store its
// tables as they are has one, and so has a flow that another reads, and a table that is joined.
type Stream struct {
	Name string // Its state is stored under this.
	Flow string // This is the name under flows that it comes from.

	// A stream reads its Input, or else the stream that Upstream names.
	Input    spec.Input
	Upstream string

	// Relays says that its writers take the input's changes as they are, whatever their tables.
	Relays bool

	Watermark  *steps.Watermark
	Steps      []steps.Step
	OutputMode string
	Trigger    time.Duration

	Materialized bool

	AutoCDC     *spec.AutoCDC // It follows the steps, unless it is nil.
	OnNewColumn string

	// In a task, partOf is the stream that it was cut from, and firstStep is the place that its first step has there.
	partOf    string
	firstStep int

	table record.Name // Its rows have this name where a destination gives none.
	into  []destination
	late  *destination
}

// destination is an entry of into, with the name of its writer.
type destination struct {
	spec.Destination
	writer string
}

// Reads returns the streams that a stream reads.
func (s Stream) Reads() []string { return spec.Flow{Upstream: s.Upstream, Steps: s.Steps}.Reads() }

// Reader is a flow's reading of a source: that of a writer which stores its tables, or of a stream.
type Reader struct {
	spec.Input
	Flow string

	// Writer is nil for a stream.
	Writer *Writer

	// Relays says that it is a stream which hands its tables on as they are.
	Relays bool
}

// addFlows adds the streams, and the writers that store a source's tables.
func (j *Job) addFlows() {
	for _, f := range j.Flows {
		if f.Kind != spec.Stores {
			j.addStream(f.ID)
			continue
		}
		for _, d := range j.destinationsOf(f) {
			j.Writers = append(j.Writers, Writer{
				Input: f.Input, Name: d.writer, Flow: f.Name, Destination: d.Destination, Trigger: f.Trigger,
			})
		}
	}
}

// addStream adds the stream of a flow or a joined input, after those that it reads.
func (j *Job) addStream(id string) {
	if slices.ContainsFunc(j.Streams, func(s Stream) bool { return s.Name == id }) {
		return
	}
	f := j.Pipeline.Flow(spec.FlowID(id))
	s := Stream{Name: id, Flow: f.Name, Input: f.Input, OutputMode: steps.Update, Trigger: f.Trigger}
	if at := slices.IndexFunc(f.Joined, func(joined spec.JoinedInput) bool { return joined.ID == id }); at >= 0 {
		s.Input = f.Joined[at].Input
		s.Input.Quarantine = f.Input.Quarantine
		s.Watermark = f.Joined[at].Watermark
	} else if f.Kind != spec.Stores {
		s = Stream{
			Name: id, Flow: f.Name, Input: f.Input, Upstream: f.Upstream, Relays: f.Kind == spec.Relays,
			Watermark: f.Watermark, Steps: f.Steps, OutputMode: f.OutputMode, Trigger: f.Trigger, Materialized: f.Materialized,
			AutoCDC: f.AutoCDC, OnNewColumn: f.OnNewColumn, table: f.Table(), into: j.destinationsOf(*f),
		}
		if f.LateInto != nil {
			s.late = &destination{Destination: *f.LateInto, writer: id + lateEnding}
		}
	}
	for _, other := range s.Reads() {
		j.addStream(other)
	}
	j.Streams = append(j.Streams, s)
}

func (j *Job) destinationsOf(f spec.Flow) (all []destination) {
	for i, name := range j.settings.Names.of(f) {
		all = append(all, destination{Destination: f.Into[i], writer: name})
	}
	return all
}

// Direct reports whether the job's source feeds its one writer with no outbox between them.
func (j *Job) Direct() bool { return len(j.Writers) == 1 && len(j.Streams) == 0 && !j.settings.Durable }

// CanRebuildState reports whether the job is a feed's that can go on from its tables. Those show nothing of the
// state of steps, nor of what several destinations or partitions have yet to be given.
func (j *Job) CanRebuildState() bool {
	if !j.Direct() {
		return false
	}
	w := j.Writers[0]
	return w.Kind.IsFeed() && j.Pipeline.Sources[w.Source].ScaleOut == nil
}

// RebuildFix returns the last choice in the fix for a lost state folder, or "" where the job does not have it.
func (j *Job) RebuildFix() string {
	if !j.CanRebuildState() {
		return ""
	}
	return "or go on from the table with `varve run --rebuild-state " + j.Writers[0].Flow +
		"`, after which some late events cannot be placed"
}

// Names returns the names of the job's flows.
func (j *Job) Names() (names []string) {
	for _, f := range j.Flows {
		names = append(names, f.Name)
	}
	return names
}

// HasAny reports whether any of some flows is the job's.
func (j *Job) HasAny(flows []string) bool {
	return slices.ContainsFunc(j.Flows, func(f spec.Flow) bool { return slices.Contains(flows, f.Name) })
}

func (j *Job) String() string {
	if len(j.Flows) > 1 {
		return "flows " + strings.Join(j.Names(), ", ")
	}
	return "flow " + j.Flows[0].Name
}

// Explain names the job's flows in an error that does not name one. Nil stays nil.
func (j *Job) Explain(err error) error {
	if err == nil {
		return nil
	}
	named := func(f spec.Flow) bool {
		return strings.Contains(err.Error(), "flow "+f.Name) || strings.Contains(err.Error(), "flow "+f.ID)
	}
	if !j.Direct() && slices.ContainsFunc(j.Flows, named) {
		return err
	}
	return fmt.Errorf("%s: %w", j, err)
}

// Readers returns those of one source, or of all for "".
func (j *Job) Readers(source string) (readers []Reader) {
	for i, w := range j.Writers {
		if w.Stores() {
			readers = append(readers, Reader{Input: w.Input, Flow: w.Flow, Writer: &j.Writers[i]})
		}
	}
	for _, s := range j.Streams {
		if s.Upstream == "" {
			readers = append(readers, Reader{Input: s.Input, Flow: s.Flow, Relays: s.Relays})
		}
	}
	return slices.DeleteFunc(readers, func(r Reader) bool { return source != "" && r.Source != source })
}

// Sources returns the names of those that the job reads, in order.
func (j *Job) Sources() (names []string) {
	for _, r := range j.Readers("") {
		names = append(names, r.Source)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// ReadsOnlyDatabases reports whether all that the job holds can be copied again.
func (j *Job) ReadsOnlyDatabases() bool {
	return !slices.ContainsFunc(j.Readers(""), func(r Reader) bool { return r.Kind.IsFeed() })
}

// KeepsChangingRows reports whether a stream is computed, by some step with state, from rows that can change.
func (j *Job) KeepsChangingRows(stream string) bool {
	before := j.Before(stream)
	changes := func(s Stream) bool { return s.Input.Source != "" && s.Input.Kind != spec.Events }
	hasState := func(s Stream) bool { return steps.Has[steps.Stateful](s.Steps) }
	return slices.ContainsFunc(before, changes) && slices.ContainsFunc(before, hasState)
}

// TableWriters returns the writers that keep tables.
func (j *Job) TableWriters() []Writer {
	return slices.DeleteFunc(slices.Clone(j.Writers), func(w Writer) bool { return !w.KeepsRows() })
}

// Writer returns the writer of some name, or nil.
func (j *Job) Writer(name string) *Writer {
	if at := slices.IndexFunc(j.Writers, func(w Writer) bool { return w.Name == name }); at >= 0 {
		return &j.Writers[at]
	}
	return nil
}

// Before returns a stream and those that it reads, at any remove. The stream itself comes first.
func (j *Job) Before(name string) (streams []Stream) {
	for _, s := range j.Streams {
		if s.Name == name {
			streams = append(streams, s)
			for _, other := range s.Reads() {
				streams = append(streams, j.Before(other)...)
			}
		}
	}
	return streams
}

// IsBefore reports whether a stream is another, or one that the other reads at any remove.
func (j *Job) IsBefore(stream, other string) bool {
	return slices.ContainsFunc(j.Before(other), func(s Stream) bool { return s.Name == stream })
}

// LooksInto reports whether the job has an as-of join to a table that another writes.
func (j *Job) LooksInto(other *Job) bool {
	for _, s := range j.Streams {
		for _, a := range steps.All[steps.AsOfJoin](s.Steps) {
			writes := func(w Writer) bool { return w.Target == a.Target && w.Place(a.Table) == a.Table }
			if other.Flows[0].ID != j.Flows[0].ID && slices.ContainsFunc(other.Writers, writes) {
				return true
			}
		}
	}
	return false
}

// Joins reports whether any of the job's results is computed from several tables.
func (j *Job) Joins() bool {
	return slices.ContainsFunc(j.Streams, func(s Stream) bool { return steps.Has[steps.Join](s.Steps) })
}

// HasSeveralTargets reports whether one of the job's targets could be down while another is up.
func (j *Job) HasSeveralTargets() bool {
	return slices.ContainsFunc(j.Writers, func(w Writer) bool { return w.Target != j.Writers[0].Target })
}

// IsRecalled reports whether a writer's target is down, and has a stand-in.
func (j *Job) IsRecalled(w Writer) bool { return j.Recalled[w.Target] != nil }

// StateName returns the name of the folder that takes the job's requests: its graph's, or with a direct edge its
// writer's.
func (j *Job) StateName() string {
	if j.Direct() {
		return j.Writers[0].Name
	}
	return j.GraphName()
}

// Folder returns that folder.
func (j *Job) Folder() string { return StateFolder(j.Pipeline, j.StateName()) }

// GraphName returns the name under which the job's graph is stored. It is named after one of its sources, or of the
// flows that read files: the first that has a state folder, so that the name outlasts the adding of a flow.
func (j *Job) GraphName() string {
	if j.graphName != "" {
		return j.graphName
	}
	var shared, own []string
	for _, f := range j.Flows {
		for _, in := range f.Inputs() {
			if j.Pipeline.Sources[in.Source].Stationary {
				own = append(own, "+flow."+f.ID)
			}
		}
	}
	for _, source := range j.Sources() {
		if !j.Pipeline.Sources[source].Stationary {
			shared = append(shared, GraphNameOf(source))
		}
	}
	slices.Sort(own)
	names := slices.Concat(shared, own)
	used := slices.IndexFunc(names, func(name string) bool { return state.Exists(StateFolder(j.Pipeline, name)) })
	return names[max(used, 0)]
}

// GraphNameOf returns the name of a graph that is named after a source.
func GraphNameOf(source string) string { return "+source." + source }

// OpenSource returns one of the job's sources.
func (j *Job) OpenSource(name string, logger *slog.Logger) (capture.Source, error) {
	source := j.Pipeline.Sources[name]
	use := spec.SourceUse{
		Name: name, State: j.Pipeline.State, Fields: j.fieldsUsed(name),
		InTimeOrder: j.Plan.hasHorizon() || slices.ContainsFunc(j.Writers, j.isDated),
		Logger:      spec.LoggerOrSilence(logger),
	}
	switch owner := j.SourceOwner(name); {
	case owner != "":
		use.Folder = StateFolder(j.Pipeline, owner)
	case source.Stationary:
		use.Folder = filepath.Join(j.Folder(), "source."+name)
	default:
		use.Folder = j.Folder()
	}
	return source.Connector.Open(use)
}

// SourceOwner returns the writer in whose folder a source keeps its files, or "". That is the first
// that stores the source's tables, which may have had the source to itself before.
func (j *Job) SourceOwner(source string) string {
	var owners []string
	for _, r := range j.Readers(source) {
		if r.Writer != nil {
			owners = append(owners, r.Writer.Name)
		}
	}
	slices.SortStableFunc(owners, func(a, b string) int { return rankAsOwner(a) - rankAsOwner(b) })
	return cmp.Or(owners...)
}

// rankAsOwner puts first the writer that has its flow's name, wherever that stands in into.
func rankAsOwner(writer string) int {
	if writer == spec.FlowID(writer) {
		return 0
	}
	return 1
}

// OpenTarget opens a writer's target for a reader of its own, which closes it.
func (j *Job) OpenTarget(w Writer) (merge.Target, error) {
	if j.IsRecalled(w) {
		return j.Recalled[w.Target], nil
	}
	return j.Pipeline.Targets[w.Target].Open(nil)
}
