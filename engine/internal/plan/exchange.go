package plan

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/varve-cdc/varve/internal/share"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/steps"
)

// ExchangeTarget stands for the source's cluster, where the topics of exchanges are.
const ExchangeTarget = "+repartition"

// Exchange is a topic through which rows change partitions.
type Exchange struct {
	// Name is that of the stream that ends in it, of its writer, and of the source that it is to the next.
	Name string
	Flow string

	Topic string
	By    []string // These columns choose a row's partition.

	// Round says how many exchanges a row has passed once it has passed this one.
	Round int

	// SetsAside says that bad records go through it too.
	SetsAside bool

	// Ordered says that its rows are taken in the order of their messages' times, by which a history is dated.
	Ordered bool
}

// Exchange returns the one of some name, or the zero value.
func (p *Partitioned) Exchange(name string) Exchange {
	if at := slices.IndexFunc(p.Exchanges, func(e Exchange) bool { return e.Name == name }); at >= 0 {
		return p.Exchanges[at]
	}
	return Exchange{}
}

// exchange ends a stream's steps so far in a topic, and has it go on from there.
func (p *Partitioned) exchange(s *Stream, rows *distribution, by []string) Exchange {
	number := 1
	for p.Exchange(s.partOf+"+"+strconv.Itoa(number)).Name != "" {
		number++
	}
	name := s.partOf + "+" + strconv.Itoa(number)
	e := Exchange{
		Name: name, Flow: s.Flow, Topic: spec.TopicName(p.ScaleOut.Group + "_" + name + "_repartition"),
		By: by, Round: rows.round + 1, SetsAside: s.Input.Quarantine,
	}
	p.Exchanges = append(p.Exchanges, e)
	p.Rounds = max(p.Rounds, e.Round+1)
	p.Task.Streams = append(p.Task.Streams, upTo(*s, e, number))

	kind := spec.Events
	if rows.updating {
		kind = spec.Envelopes
	}
	traits := spec.SourceTraits{Kind: kind, Recycle: p.Task.Pipeline.Sources[p.Source].Recycle}
	p.Task.Pipeline.Sources[name] = spec.Source{SourceTraits: traits}
	s.Input = spec.Input{Source: name, Kind: kind, From: []spec.Pattern{spec.Everything()}, Quarantine: e.SetsAside}
	s.Upstream = ""
	s.firstStep += len(s.Steps)
	s.Steps = nil
	s.Watermark = nil
	if rows.watermark == nil {
		s.late = nil
	} else {
		s.Watermark = new(*rows.watermark)
		s.Watermark.Carried = true
	}
	rows.by = by
	rows.partitioner = exchangePartitioner
	rows.borrowed = false
	rows.ownKey = false
	rows.round = e.Round
	return e
}

// exchangeBy is exchange for a key that has to be computed. The rows are then divided by none of their columns.
func (p *Partitioned) exchangeBy(s *Stream, rows *distribution, route steps.Route) Exchange {
	next := s.firstStep + len(s.Steps)
	s.Steps = append(slices.Clip(s.Steps), route)
	e := p.exchange(s, rows, []string{share.RouteColumn})
	s.firstStep = next
	rows.by = nil
	return e
}

// upTo returns the part of a stream that ends in its exchange of some number.
func upTo(s Stream, e Exchange, number int) Stream {
	s.Name = e.Name
	s.AutoCDC = nil
	s.OnNewColumn = ""
	s.table = spec.PlainTable(e.Name)
	topic := spec.Destination{Target: ExchangeTarget, Table: record.Name{Table: e.Topic}}
	s.into = []destination{{Destination: topic, writer: e.Name}}
	if s.Steps == nil {
		s.Steps = []steps.Step{steps.Where("TRUE")} // This is part of what is stored as the stream's signature.
	}
	if s.OutputMode == steps.Complete {
		s.OutputMode = steps.Update
	}
	if s.late != nil {
		s.late = &destination{Destination: s.late.Destination, writer: e.Name + lateEnding}
		s.late.Table.Table = fmt.Sprint(s.late.Table.Table, "_", number)
	}
	return s
}

// orderExchanges marks all that a stream of the task is computed from as Ordered.
func (p *Partitioned) orderExchanges(stream string) {
	for _, s := range p.Task.Before(stream) {
		if at := slices.IndexFunc(p.Exchanges, func(e Exchange) bool { return e.Name == s.Input.Source }); at >= 0 {
			p.Exchanges[at].Ordered = true
			p.orderExchanges(s.Input.Source)
		}
	}
}

// Needs returns what the task needs of one of its sources.
func (p *Partitioned) Needs(source string) share.Needs {
	isOrdered := func(e Exchange) bool { return e.Ordered }
	return share.Needs{Keyed: p.keyed[source], CaughtUp: slices.ContainsFunc(p.Exchanges, isOrdered)}
}
