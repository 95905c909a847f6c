package dataflow

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/op"
)

// holder keeps the batches that stopped streams would have been given. It belongs to the graph's last stage.
type holder struct {
	*run

	// frontier are the running nodes that stopped streams read.
	frontier []*node
	streams  map[string]bool

	// canDrop says that beyond its bound something would be dropped. Otherwise the graph has to wait.
	canDrop bool

	next  uint64
	bytes atomic.Int64

	codec    chunkCodec
	last     []slot // These are the frontier's shapes and marks in the last batch that was held.
	unsealed bool   // Something has been held since the last end of an epoch.
	dirty    bool   // Items have been held since the last flush.
}

// heldBatch is what a held batch has besides its items.
type heldBatch struct {
	Stamp      record.Stamp       `json:"stamp,omitempty"`
	Now        int64              `json:"now"`
	Flush      bool               `json:"flush,omitempty"`
	Repeats    bool               `json:"repeats,omitempty"`
	Input      string             `json:"input,omitempty"`
	Partitions []record.Partition `json:"partitions,omitempty"`
	Uncopied   []string           `json:"uncopied,omitempty"`
	Slots      []heldSlot         `json:"slots"`
	Asides     []string           `json:"asides,omitempty"` // This has the stream of each.

	Transaction *record.Transaction `json:"transaction,omitempty"`
	MessageTime record.Stamp        `json:"message_time,omitempty"`
	Fields      outputFields        `json:"fields,omitempty"`

	// Inputs is set where an epoch has ended, and says how far they had been read.
	Inputs map[string]savedInput `json:"inputs,omitempty"`
}

type heldSlot struct {
	Node    string          `json:"node"`
	Shape   json.RawMessage `json:"shape"`
	Partial bool            `json:"partial,omitempty"`
	Mark    int64           `json:"mark"`
	Items   int             `json:"items"`
}

func heldKeyOf(number uint64) []byte { return binary.BigEndian.AppendUint64([]byte{heldKey}, number) }

func newHolder(r *run, last *saved) *holder {
	h := &holder{run: r, streams: map[string]bool{}, next: last.HeldNext}
	h.bytes.Store(last.HeldBytes)
	var names []string
	for _, s := range r.streams {
		if s.stopped && last.Streams[s.Name].holds() {
			h.streams[s.Name] = true
			h.canDrop = h.canDrop || r.canDrop(s)
			names = append(names, r.frontierOf(s)...)
		}
	}
	for _, n := range r.nodes {
		if (n.isReader() || n == n.stream.last) && r.live.has(n) && slices.Contains(names, n.heldName()) {
			h.frontier = append(h.frontier, n)
		}
	}
	h.last = make([]slot, len(h.frontier))
	return h
}

// isFull reports whether what is held has reached its bound.
func (h *holder) isFull() bool {
	return h.frontier != nil && h.Backlog > 0 && h.bytes.Load() >= h.Backlog
}

// take keeps what a batch has for the stopped streams, if that is anything.
func (h *holder) take(b *batch) error {
	if h.frontier != nil && b.scope == h.live {
		if err := h.keep(b); err != nil {
			return err
		}
	}
	if b.epoch == nil {
		return nil
	}
	if !slices.ContainsFunc(slices.Collect(maps.Values(b.epoch.saved.Streams)), (*savedStream).holds) {
		h.bytes.Store(0)
	}
	b.epoch.saved.HeldNext = h.next
	b.epoch.saved.HeldBytes = h.bytes.Load()
	return nil
}

func (h *holder) keep(b *batch) error {
	head := heldBatch{Stamp: b.stamp, Now: b.now, Flush: b.flush, Repeats: b.repeats, Partitions: b.partitions}
	head.Transaction = b.transaction
	head.MessageTime = b.messageTime
	head.Fields = b.fields
	var events record.Chunk
	if b.input >= 0 {
		head.Input = h.Inputs[b.input].Name
	}
	if b.chunk != nil {
		events.Gaps = b.chunk.Gaps
		for _, c := range b.chunk.Changes {
			if c.Op.BeginsCopy() && b.export == nil {
				events.Changes = append(events.Changes, record.Change{Op: c.Op, Schema: c.Schema})
			}
		}
	}
	if b.export != nil {
		events.Changes = append(events.Changes, *b.export)
	}
	worth := len(events.Changes)+len(events.Gaps) > 0 || b.flush && h.dirty || b.epoch != nil && h.unsealed

	var body record.Row
	for i, n := range h.frontier {
		s := b.slots[n.number]
		worth = worth || len(s.items) > 0 || s.shape != h.last[i].shape || s.mark != h.last[i].mark
		h.dirty = h.dirty || len(s.items) > 0
		h.last[i] = slot{shape: s.shape, mark: s.mark}
		for at := range s.items {
			body = appendItem(body, &s.items[at])
		}
	}
	for _, a := range b.sideOutputs {
		if h.streams[a.stream] {
			head.Asides = append(head.Asides, a.stream)
			body = appendItem(body, &op.Item{Row: a.late, Message: a.bad})
		}
	}
	if !worth && head.Asides == nil {
		return nil
	}

	for _, n := range h.frontier {
		s := b.slots[n.number]
		shape, _ := json.Marshal(s.shape) // Names and types cannot fail.
		head.Slots = append(head.Slots, heldSlot{
			Node: n.heldName(), Shape: shape, Partial: s.shape != nil && s.shape.Partial, Mark: s.mark, Items: len(s.items),
		})
	}
	for _, n := range b.uncopied {
		head.Uncopied = append(head.Uncopied, n.heldName())
	}
	if b.epoch != nil {
		head.Inputs = b.epoch.saved.Inputs
	}
	h.dirty = h.dirty && !b.flush
	h.unsealed = b.epoch == nil
	header, _ := json.Marshal(head) // Numbers and strings cannot fail.
	encoded := append(record.NewRow(header, h.codec.encode(&events)), body...)
	write := h.journal.Write()
	write.Set(heldKeyOf(h.next), encoded)
	h.next++
	h.bytes.Add(int64(len(encoded)))
	h.addEpochBytes(len(encoded))
	return write.Spill()
}

func appendItem(to record.Row, it *op.Item) record.Row {
	flags := int64(it.Tense) << 1
	if it.Retract {
		flags |= 1
	}
	flags |= messageFlags(it.Message)
	to = to.AppendInt(flags).Append(record.Value(it.Row)).Append(it.ID).AppendInt(it.Time).AppendInt(it.Mark)
	return appendMessage(to, it.Message)
}

func decodeItem(from *fields) op.Item {
	flags := from.next().Int()
	it := op.Item{Retract: flags&1 != 0, Tense: op.Tense(uint8(flags) >> 1)}
	it.Row = record.Row(from.next())
	it.ID = from.next()
	it.Time = from.next().Int()
	it.Mark = from.next().Int()
	it.Message = decodeMessage(from, flags)
	return it
}

// heldReader turns what is held back into batches.
type heldReader struct {
	*run
	codec  chunkCodec
	latest *batch               // This has the shapes of readRewound.
	shapes map[string]*op.Shape // These are by node and text, so that a shape which stays is one pointer.
}

// read returns a held batch, which has no scope yet. It also returns how far the inputs had been read, if an epoch
// ended with it.
func (h *heldReader) read(number uint64) (*batch, map[string]savedInput, error) {
	encoded, err := h.journal.Get(heldKeyOf(number))
	if err != nil {
		return nil, nil, err
	}
	from := fields(encoded)
	var head heldBatch
	if err := json.Unmarshal(from.next(), &head); err != nil {
		return nil, nil, fault.StateLost(fault.Errorf("the changes that were kept for a stopped flow are damaged: %w", err).
			Fix("run once with --full-refresh"))
	}
	b := &batch{
		slots: make([]slot, len(h.nodes)), input: h.inputNamed(head.Input), partitions: head.Partitions,
		stamp: head.Stamp, now: head.Now, flush: head.Flush, repeats: head.Repeats, borrowed: true, replayed: true,
		transaction: head.Transaction, messageTime: head.MessageTime, fields: head.Fields,
	}
	if b.chunk, err = h.codec.decode(record.Row(from.next())); err != nil {
		return nil, nil, err
	}
	if len(b.chunk.Changes) > 0 && b.input >= 0 && h.Inputs[b.input].Kind == Exports {
		b.export = &b.chunk.Changes[0]
	}
	for _, held := range head.Slots {
		s := slot{mark: held.Mark, items: make([]op.Item, held.Items)}
		for i := range s.items {
			s.items[i] = decodeItem(&from)
		}
		if n := h.nodeNamed(held.Node); n != nil {
			s.shape = h.shapeOf(n, held)
			b.slots[n.number] = s
		}
	}
	for _, stream := range head.Asides {
		it := decodeItem(&from)
		b.sideOutputs = append(b.sideOutputs, sideOutput{stream: stream, late: it.Row, bad: it.Message})
	}
	for _, name := range head.Uncopied {
		if n := h.nodeNamed(name); n != nil {
			b.uncopied = append(b.uncopied, n)
		}
	}
	return b, head.Inputs, nil
}

// readRewound is read for streams that were rewound at some number, whose steps may not know the shapes before that.
func (h *heldReader) readRewound(number, until uint64) (*batch, map[string]savedInput, error) {
	b, inputs, err := h.read(number)
	if err != nil || number >= until {
		return b, inputs, err
	}
	if h.latest == nil {
		if h.latest, _, err = h.read(until - 1); err != nil {
			return nil, nil, err
		}
	}
	for i, s := range h.latest.slots {
		if b.slots[i].shape != nil && s.shape != nil {
			b.slots[i].shape = s.shape
		}
	}
	return b, inputs, nil
}

func (p *plan) nodeNamed(name string) *node {
	at := slices.IndexFunc(p.nodes, func(n *node) bool {
		return (n.isReader() || n == n.stream.last) && n.heldName() == name
	})
	if at < 0 {
		return nil
	}
	return p.nodes[at]
}

func (h *heldReader) shapeOf(n *node, held heldSlot) *op.Shape {
	key := fmt.Sprint(held.Node, held.Partial, string(held.Shape))
	shape, known := h.shapes[key]
	if known {
		return shape
	}
	if json.Unmarshal(held.Shape, &shape) == nil && shape != nil {
		shape.Partial = held.Partial
		shape.Scales = n.stream.scales
		n.restoreCollations(shape)
	}
	h.shapes[key] = shape
	return shape
}
