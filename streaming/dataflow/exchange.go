package dataflow

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/share"
	"github.com/varve-cdc/varve/internal/shuffle"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming"
	"github.com/varve-cdc/varve/streaming/op"
	"github.com/varve-cdc/varve/streaming/steps"
)

// Under scale_out each partition runs the same graph, in which a stream is cut into parts wherever its rows have to
// change partitions. One part ends in an output that is an exchange, and the next reads that as an input, with the
// rows of all partitions. The steps behind an exchange are to see what they would have seen without it:
//
//  1. An output tells every partition its columns and its watermark, whether it has rows for it or not.
//  2. A reader has the columns of all its senders, and at most one row for each identity (reader_exchange.go).
//  3. An outer join gives no row before it knows the columns of the other side (exchange_wait.go).
//  4. Where versions are dated by their messages, rows come in the order of those times (exchange_order.go).
//  5. What depends on a stream as a whole, such as the masks that its state was made under, is asked of the
//     undivided graph.

// Exchange is a topic through which an output's rows change partitions.
type Exchange struct {
	Topic string

	// By are the columns that choose a row's partition. Nil is all.
	By []string

	// Ordered says that an output which is Dated is computed from it.
	Ordered bool
}

func (e *Exchange) String() string {
	if e == nil {
		return ""
	}
	if e.By == nil || slices.Contains(e.By, share.RouteColumn) {
		return "the topic " + e.Topic
	}
	return fmt.Sprintf("the topic %s by (%s)", e.Topic, strings.Join(e.By, ", "))
}

// senderNote is the origin of a schema that goes through an exchange. The schema's keys identify its rows.
type senderNote struct {
	Partition int `json:"partition"`

	// Keys, unless nil, are the stream's, where those do not identify its rows.
	Keys []string `json:"keys,omitempty"`

	// Nullable says that a key may be NULL.
	Nullable bool `json:"nullable,omitempty"`
}

// title names an output in a message.
func (o *Output) title() string {
	if o.Exchange != nil {
		return "the repartition topic " + o.Exchange.Topic
	}
	return o.Name
}

// title names an input in a message.
func (in Input) title() string {
	if in.Exchange != nil {
		return "a repartition topic"
	}
	return in.Name
}

// checkExchange refuses to divide an output's rows in another way than those that the partitions have already.
func (p *plan) checkExchange(o *Output, had savedOutput) error {
	if had.Exchange == "" || had.Exchange == o.Exchange.String() {
		return nil
	}
	return fault.Usage("flow %s has divided its rows through %s, and would now divide them through %s",
		p.streams[o.Stream].Flow, had.Exchange, o.Exchange).Fix(startAfresh)
}

// announce gives the schema of an exchange its note, and sends it to every partition.
func (o *outlet) announce(b *batch, chunk *record.Chunk) {
	note := senderNote{Partition: o.run.Share.Number, Nullable: !o.shape.NotNull}
	if o.node.joinsEvents() {
		note.Keys = o.shape.Keys
	}
	encoded, _ := json.Marshal(note) // Names and numbers cannot fail.
	o.schema.Origin = string(encoded)
	o.add(b, chunk, record.Change{Op: record.Describe})
}

// joinsEvents reports whether a node's rows can change, and have the keys of events that a join has taken.
// Nothing keeps two events from sharing those.
func (n *node) joinsEvents() bool {
	switch {
	case !n.traits.Updating || n.isReader() || n.grouping() != nil:
		return false
	case n.join() != nil && !n.inputs[0].traits.Updating:
		return true
	default:
		return n.inputs[0].joinsEvents()
	}
}

// tellMark ends an epoch in which the watermark of an exchange has moved with a Describe that has no schema, and that
// watermark as its message's time. The stream behind the exchange has a watermark that is Carried.
func (o *outlet) tellMark(ctx context.Context, b *batch) error {
	if o.Exchange == nil {
		return nil
	}
	mark := b.slots[o.node.number].mark
	if mark == o.mark || mark == op.MinWatermark {
		return nil
	}
	o.mark = mark
	return o.write(ctx, &record.Chunk{Changes: []record.Change{{
		Op: record.Describe, Message: &record.Message{Time: record.Stamp(mark)},
	}}})
}

// routeOperator returns the maker of a Route's operator, or nil if it needs a transform that is missing. The
// transform's own step reports that.
func routeOperator(step steps.Route, transform streaming.Transformer) func() op.Operator {
	switch {
	case step.Transform == "":
		return func() op.Operator { return &op.Route{Keys: step.Keys} }
	case transform == nil:
		return nil
	default:
		return func() op.Operator { return &op.Route{Step: op.Unseal(transform)().(op.Keyed)} }
	}
}

// owns reports whether the rows that a transform gives some key come to the graph's partition.
func (g *Graph) owns(key []byte) bool {
	return g.Share.Whole() || shuffle.PartitionOf(key, g.Share.Of) == g.Share.Number
}

// whole returns the stream that another is a part of, and the plan which has that.
func (p *plan) whole(s *planned) (*plan, *planned) {
	if p.undivided == nil {
		return p, s
	}
	return p.undivided, p.undivided.streams[s.PartOf]
}
