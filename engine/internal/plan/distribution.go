package plan

import (
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/expr"
	"github.com/varve-cdc/varve/internal/mask"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/streaming/steps"
)

// exchangePartitioner is the partitioner of all exchanges.
const exchangePartitioner = "+exchange"

// distribution is what is known of how a stream's rows are divided, at some step.
type distribution struct {
	// Rows that agree in these columns are in one partition. It is nil if none are known.
	by []string

	// partitioner names what chose the partition for the values of by. Two streams that have the same one have equal
	// values in the same partition. It is empty where that is not known.
	partitioner string

	// ownKey says that rows with one key in the source are in one partition.
	ownKey bool

	// moves says that a row may leave one partition and come to another as it changes.
	moves bool

	// unordered says that the rows can change, and come of a join behind exchanges. Unless those are Ordered, the rows
	// pass through states that never existed, and are right once all changes have arrived.
	unordered bool

	// interleaved says that a join or a transform has given the rows as they came from an exchange, sender by sender.
	// Their times then say nothing of those that are yet to come.
	interleaved bool

	// borrowed says that the rows have not passed an exchange since they came from another flow.
	borrowed bool

	// source is the one that the rows come from, and round is how many exchanges they have passed since.
	source string
	round  int

	updating bool

	// timed says that the rows have event times. The watermark is nil once its column has been lost.
	timed     bool
	watermark *steps.Watermark
}

// distributionOf returns that of the rows which an input reads, before its masks.
func (p *Partitioned) distributionOf(in spec.Input) distribution {
	source := p.Task.Pipeline.Sources[in.Source]
	rows := distribution{
		by: source.ScaleOut.PartitionedBy, ownKey: true, source: in.Source, updating: source.Kind == spec.Envelopes,
	}
	// Each table of envelopes has keys of its own form, so equal values of two may be in different partitions.
	if named := in.Named(); !rows.updating {
		rows.partitioner = in.Source
	} else if len(named) == 1 && len(in.From) == 1 {
		rows.partitioner = in.Source + "." + named[0].String()
	}
	return rows
}

// holds reports whether the rows that agree in some columns are in one partition.
func (d distribution) holds(columns []string) bool {
	return d.by != nil && !slices.ContainsFunc(d.by, func(name string) bool { return !hasName(columns, name) })
}

func hasName(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}

// masked returns what some masks leave of what is known.
func (d distribution) masked(masks map[string]string) distribution {
	for column, how := range masks {
		if !SameAsAny(d.by, column) {
			continue
		}
		d.partitioner = ""
		if how != mask.HMAC { // It may make values of different partitions equal.
			d.by = nil
		}
	}
	return d
}

// after returns what a step leaves of what is known.
func (d distribution) after(step steps.Partitioning) distribution {
	if step.Groups {
		d.watermark = nil
		d.ownKey = false
		d.moves = false
		d.unordered = false
		d.interleaved = false
	}
	loses := func(column string) bool { return step.Keeps == nil || !step.Keeps(column) }
	if slices.ContainsFunc(d.by, loses) {
		d.by = nil
	}
	if d.watermark != nil {
		if columns, _ := expr.Names(d.watermark.Column); slices.ContainsFunc(columns, loses) {
			d.watermark = nil
		}
	}
	return d
}

// plainNames returns the columns that some expressions are, and passes over the others.
func plainNames(texts []string) (columns []string) {
	for _, text := range texts {
		if names, plain := expr.Names(text); plain {
			columns = append(columns, names[0])
		}
	}
	return columns
}

// lacksTimeFor reports whether any of some steps needs event times that the rows could not take through an exchange.
func (d distribution) lacksTimeFor(rest []steps.Step) bool {
	needsTime := func(step steps.Step) bool {
		switch step := step.(type) {
		case steps.Join:
			return step.Within > 0
		case steps.Transform:
			return d.timed
		case steps.Partitionable:
			needs, err := step.Partitioning()
			return err == nil && needs.NeedsTime
		default:
			return false
		}
	}
	return d.watermark == nil && slices.ContainsFunc(rest, needsTime)
}
