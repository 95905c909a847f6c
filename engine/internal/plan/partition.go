package plan

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/share"
	"github.com/varve-cdc/varve/internal/spec"
)

// Partitioned is a job made fit to run one partition at a time. Where a step needs rows together
// that may be in different partitions, its stream is cut in two, with an exchange between them.
type Partitioned struct {
	// Task is what runs for each partition. It reads that partition of each source.
	Task *Job

	// Source is the one whose consumer group divides the partitions, and whose cluster has the exchanges.
	Source   string
	ScaleOut *spec.ScaleOut

	Exchanges []Exchange

	// Rounds is one more than the exchanges in the longest chain of them.
	Rounds int

	// keyed has the sources for which something counts on how their messages are divided.
	keyed map[string]bool

	// results says how the result of each stream so far is divided.
	results map[string]distribution
}

// partition fills in Partitioned, if one of the job's sources scales out.
func (j *Job) partition() error {
	sources := j.Sources()
	at := slices.IndexFunc(sources, func(name string) bool { return j.Pipeline.Sources[name].ScaleOut != nil })
	if at < 0 {
		return nil
	}
	p := &Partitioned{
		Task: j.withoutStreams(), Source: sources[at], ScaleOut: j.Pipeline.Sources[sources[at]].ScaleOut,
		keyed: map[string]bool{}, Rounds: 1, results: map[string]distribution{},
	}
	for _, name := range sources {
		if j.Pipeline.Sources[name].ScaleOut == nil {
			return fault.Usage("%s cannot scale out: the source %s has scale_out, and is joined with %s, which has none",
				j, p.Source, name).
				Fix("read both from Kafka with scale_out; or keep the history of %s, and use asof_join", name)
		}
	}
	p.Task.Pipeline.Targets[ExchangeTarget] = p.ScaleOut.Exchange
	for _, w := range p.Task.Writers {
		p.keyed[w.Source] = true
		for _, o := range append(slices.Collect(maps.Values(w.Tables)), w.AutoCDC) {
			if err := checkPartitioned(o, p.distributionOf(w.Input)); err != nil {
				return fault.Usage("flow %s %w", w.Flow, err)
			}
		}
	}
	for _, s := range j.Streams {
		if err := p.addStream(s); err != nil {
			return fault.Usage("flow %s %w", s.Flow, err)
		}
	}
	for _, name := range sources {
		if len(j.Streams) > 0 && j.Pipeline.Sources[name].ScaleOut.InfersColumns {
			return fault.Usage("with scale_out each partition would infer its own columns for %s", j).
				Fix("list them under the `columns` of the source %s", name)
		}
	}
	j.Partitioned = p
	return p.Task.addWriters()
}

// withoutStreams returns the job with only the writers that store tables, and sources and targets that can be added to.
func (j *Job) withoutStreams() *Job {
	p := *j.Pipeline
	p.Sources = maps.Clone(p.Sources)
	p.Targets = maps.Clone(p.Targets)
	writers := slices.DeleteFunc(slices.Clone(j.Writers), func(w Writer) bool { return !w.Stores() })
	return &Job{Plan: j.Plan, Pipeline: &p, Flows: j.Flows, Writers: writers, settings: j.settings, undivided: j}
}

// TaskFor returns the job for one partition, which has a state folder and checkpoints of its own.
// Its graph has a name, unless that is empty.
func (p *Partitioned) TaskFor(part share.Share, graphName string) *Job {
	pipeline := *p.Task.Pipeline
	pipeline.State = filepath.Join(PartitionsFolder(&pipeline), part.String())
	pipeline.Checkpoints = new(*pipeline.Checkpoints)
	pipeline.Checkpoints.Location = strings.TrimRight(pipeline.Checkpoints.Location, "/") + "/partitions/" + part.String()
	task := *p.Task
	task.Pipeline = &pipeline
	task.graphName = graphName
	return &task
}

// PartitionsFolder holds a state folder for each partition.
func PartitionsFolder(p *spec.Pipeline) string { return filepath.Join(p.State, "partitions") }

// checkPartitioned refuses Auto CDC whose keys could be in more than one partition.
func checkPartitioned(o spec.AutoCDC, rows distribution) error {
	switch {
	case o.ApplyAsTruncates != "":
		return fault.Errorf("has apply_as_truncates, and a truncate concerns every partition").
			Fix("remove it, or scale_out")
	case o.Keys != nil && !rows.holds(o.Keys):
		keys := strings.Join(o.Keys, ", ")
		return fault.Errorf("has the keys (%s), and nothing says that a key's messages are all in one partition", keys).
			Fix("if the producer sees to that, say so with scale_out: {partitioned_by: [%s]}", keys)
	}
	return nil
}
