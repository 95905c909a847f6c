package dataflow

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/zeebo/xxh3"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/threshold"
	"github.com/varve-cdc/varve/streaming/keyed"
	"github.com/varve-cdc/varve/streaming/op"
)

const (
	// shardCount is part of the state's format.
	shardCount = 16

	// parallelItems is the size from which a batch is worth waking other cores for.
	parallelItems = max(256/threshold.Divisor, 2)
)

// sharded runs a keyed operator. Each batch is divided among the shards by key, and what they
// emit is merged into the order that one shard alone would have given.
type sharded struct {
	ordinal  int
	lag      int64 // how far the output's times may be behind the input's watermark
	versions Versions

	// These are as in the step's plan.
	repeatable, expires bool

	run     *run
	router  op.Keyed
	shards  [shardCount]*shard
	spills  spiller
	layouts []layout
	shapes  []*op.Shape // of the inputs, in their layouts
	history *History
	saved   savedStep
	marks   []int64 // of the inputs
	scrub   *scrub
	filters *op.Scrub // the scrub, for the present shapes
	unbegun bool      // the operators have been bound since begin last did its work

	// Of the batch under way.
	routed []routed
	keys   []byte
	merged int // how many of routed have had all their items merged
}

// routed is an item with its key.
type routed struct {
	item       *op.Item
	shard      *shard
	input      int
	mark       int64 // the least of all inputs'
	start, end int   // of its key
}

func (s *sharded) open(r *run, n *node, saved *savedStream) error {
	s.run = r
	s.router = n.operator().(op.Keyed)
	s.saved = saved.Steps[s.ordinal]
	s.spills = spiller{limit: r.share()}
	s.layouts = make([]layout, len(n.inputs))
	s.shapes = make([]*op.Shape, len(n.inputs))
	s.marks = slices.Repeat([]int64{op.MinWatermark}, len(n.inputs))
	for i, columns := range s.saved.Layouts {
		s.layouts[i].columns = columns
	}
	for i := range s.shards {
		table := keyed.Open(r.journal, saved.prefix(s.ordinal, i), s.spills.limit/shardCount)
		s.shards[i] = newShard(n.operator().(op.Keyed), table)
		s.shards[i].context.Budget = s.spills.limit / shardCount
	}
	return nil
}

func (s *sharded) shardOf(key []byte) *shard { return s.shards[xxh3.Hash(key)%shardCount] }

func (s *sharded) process(ctx context.Context, n *node, b *batch, next func(*batch) error) error {
	if err := s.prepare(ctx, n, b); err != nil {
		return err
	}
	s.begin(n, b)
	if err := s.route(n, b); err != nil {
		return err
	}
	mark := slices.Min(s.marks)
	var busy []*shard
	for _, sh := range s.shards {
		if n.shape != nil && n.unbound == nil && sh.begin(mark, b) {
			busy = append(busy, sh)
		}
	}
	for more := len(busy) > 0; more; {
		s.advance(busy, b)
		var err error
		if more, err = s.merge(n, b, busy); err != nil {
			return err
		}
		if err := s.spills.fit(ctx, s.tables()...); err != nil {
			return n.explain(nil, err)
		}
		if more {
			if err := next(b.split()); err != nil {
				return err
			}
		}
	}
	s.finish(n, b, mark)
	if b.epoch != nil {
		if err := s.spills.drain(ctx, b.epoch, s.tables()...); err != nil {
			return n.explain(nil, err)
		}
	}
	return next(b)
}

func (s *sharded) tables() []*keyed.Table {
	tables := make([]*keyed.Table, shardCount)
	for i, sh := range s.shards {
		tables[i] = sh.context.State
	}
	return tables
}

// prepare binds the operator anew where an input, the table that it looks into or its scrub has changed.
func (s *sharded) prepare(ctx context.Context, n *node, b *batch) error {
	shapes, changed := n.shapesIn(b)
	if s.versions != nil && (changed || n.waiting.Load() || len(b.slots[n.inputs[0].number].items) > 0) {
		if err := s.versions.Refresh(ctx); err != nil {
			return n.explain(nil, err)
		}
		changed = changed || s.history != s.versions.History()
		s.history = s.versions.History()
	}
	if scrub := b.scrubOf(n); scrub != s.scrub {
		changed = true
		s.scrub = scrub
	}
	if !changed || !slices.ContainsFunc(shapes, func(shape *op.Shape) bool { return shape != nil }) {
		return nil
	}
	for i, shape := range shapes {
		if shape != nil {
			placed := *shape
			placed.Columns = s.layouts[i].adopt(shape.Columns)
			s.shapes[i] = &placed
		}
	}
	if !n.bind(s.router, s.shapes) {
		return nil
	}
	if kept := s.router.Kept(); s.saved.Kept != "" && !op.CanKeep(s.saved.Kept, kept) && !s.isEmptied(n, b) {
		return fault.Usage("%w", n.explain(nil,
			fault.Errorf("its state has keys and values of the types %s, and they are now %s", s.saved.Kept, kept).
				Fix(startAfresh)))
	}
	s.saved.Kept = s.router.Kept()
	for _, sh := range s.shards {
		if _, err := sh.operator.Bind(s.shapes); err != nil {
			return n.explain(nil, err)
		}
		if scanning, ok := sh.operator.(op.Scanning); ok {
			sh.context.State.SetPrefix(scanning.PrefixLength)
		}
		sh.context.Now = b.now
		sh.context.Mark = op.MinWatermark
	}
	if err := s.applyScrub(ctx, n); err != nil {
		return err
	}
	s.unbegun = true
	return s.seed(ctx, n)
}

// isEmptied reports whether the step has no rows as it comes to a batch, so that their types may change.
func (s *sharded) isEmptied(n *node, b *batch) bool { return b.repeats && s.run.canRetractAll(n) }

// begin lets a newly bound operator do what comes before its first item. That waits for the first copies
// of its tables: until then a total of no rows would be a result that the database never had.
func (s *sharded) begin(n *node, b *batch) {
	if !s.unbegun || n.unbound != nil || b.awaitsCopy(n) {
		return
	}
	s.unbegun = false
	first := s.shardOf(nil)
	if beginning, ok := first.operator.(op.Beginning); ok {
		beginning.Begin(&first.context)
		first.unflushed = true
	}
}

func (s *sharded) seed(ctx context.Context, n *node) (err error) {
	seeding, ok := s.router.(op.Seeding)
	if !ok || s.saved.Seeded {
		return nil
	}
	s.saved.Seeded = true
	var discarded *shard // It takes the keys of other partitions, and is never written to the journal.
	failure := seeding.Seed(func(key []byte) *op.Context {
		err = cmp.Or(err, s.spills.fit(ctx, s.tables()...))
		c := &s.shardOf(key).context
		if !s.run.owns(key) {
			if discarded == nil || discarded.context.State.Size() > s.spills.limit {
				discarded = newShard(s.router, keyed.Open(s.run.journal, []byte{unusedKey}, s.spills.limit))
			}
			discarded.context.Now = c.Now
			discarded.context.Mark = c.Mark
			c = &discarded.context
		}
		c.Key = key
		return c
	})
	if err = cmp.Or(err, failure); err != nil {
		return n.explain(nil, err)
	}
	return nil
}

// route finds each item's key and shard.
func (s *sharded) route(n *node, b *batch) error {
	s.routed = s.routed[:0]
	s.keys = s.keys[:0]
	s.merged = 0
	for i, input := range n.inputs {
		in := b.slots[input.number]
		if n.unbound != nil && len(in.items) > 0 {
			return n.unbound
		}
		items, mark := in.items, slices.Min(s.marks)
		if s.layouts[i].moves() || s.filters != nil { // other nodes may read them too
			items = slices.Clone(items)
			for at := range items {
				items[at].Row = s.layouts[i].place(items[at].Row)
			}
		}
		for at := range items {
			it := &items[at]
			if it.Mark > s.marks[i] {
				s.marks[i] = it.Mark
				mark = slices.Min(s.marks)
			}
			if it.Tense != op.Present || s.filters != nil && !s.admits(i, it) {
				continue
			}
			keys, err := s.router.Key(s.keys, i, it)
			if err != nil {
				if err := n.setAside(b, s.shapes[i], it, err); err != nil {
					return err
				}
				continue
			}
			sh := s.shardOf(keys[len(s.keys):])
			sh.places = append(sh.places, len(s.routed))
			s.routed = append(s.routed, routed{item: it, shard: sh, input: i, mark: mark, start: len(s.keys), end: len(keys)})
			s.keys = keys
		}
		s.marks[i] = max(s.marks[i], in.mark)
	}
	return nil
}

// advance has each shard work until it is done, or holds a batch's worth.
func (s *sharded) advance(busy []*shard, b *batch) {
	var taken atomic.Int32
	work := func() {
		for i := int(taken.Add(1)) - 1; i < len(busy); i = int(taken.Add(1)) - 1 {
			busy[i].work(s, b)
		}
	}
	var helpers sync.WaitGroup
	for i := 1; i < min(len(busy), runtime.GOMAXPROCS(0)) && (len(s.routed) >= parallelItems || b.epoch != nil); i++ {
		helpers.Go(work)
	}
	work()
	helpers.Wait()
}

// merge fills the node's slot with all that no shard can still emit anything before, and
// reports whether any has more.
func (s *sharded) merge(n *node, b *batch, busy []*shard) (more bool, err error) {
	bound, size := order{mark: keyed.Never}, 0
	for _, sh := range busy {
		if err := s.collect(n, b, sh); err != nil {
			return false, err
		}
		size += len(sh.context.Out) - sh.sent
		if !sh.done && sh.at.compare(bound) < 0 {
			bound = sh.at
			more = true
		}
	}
	out := s.run.items.Get(size)
	for order := newMerger(s, busy); size > len(out); {
		first := order.next()
		if first.spans[0].compare(bound) > 0 {
			break
		}
		span, from := &first.spans[0], len(out)
		out = append(out, first.context.Out[first.sent:span.end]...)
		for i := from; i < len(out); i++ {
			n.mark = max(n.mark, min(span.before-s.lag, out[i].Mark))
			out[i].Mark = n.mark
		}
		first.sent = span.end
		first.spans = first.spans[1:]
		order.look(first)
	}
	b.slots[n.number] = slot{shape: n.shape, items: out, mark: n.mark}
	return more, nil
}

// collect takes a shard's failures and late items.
func (s *sharded) collect(n *node, b *batch, sh *shard) error {
	if err := s.run.collationErr(); err != nil {
		return err
	}
	if err := cmp.Or(sh.context.State.Err(), sh.err); err != nil {
		return n.explain(nil, err)
	}
	for _, f := range sh.failures {
		r := &s.routed[f.index]
		if f.err == nil {
			n.setLate(b, s.shapes[r.input], r.item)
		} else if err := n.setAside(b, s.shapes[r.input], r.item, f.err); err != nil {
			return err
		}
	}
	sh.failures = nil
	return nil
}

// finish moves the watermark, tells the run what the node waits for, and ends an epoch.
func (s *sharded) finish(n *node, b *batch, mark int64) {
	hold := keyed.Never
	event := keyed.Never
	wall := keyed.Never
	for _, sh := range s.shards {
		c := &sh.context
		c.State.Rest()
		hold = min(hold, c.Hold)
		event = min(event, c.Timers[op.EventTime].Next())
		wall = min(wall, c.Timers[op.WallTime].Next())
	}
	if n.shape == nil || n.unbound != nil { // its timers cannot fire
		mark = op.MinWatermark
		wall = keyed.Never
	}
	n.mark = max(n.mark, min(mark-s.lag, hold))
	b.slots[n.number].shape = n.shape
	b.slots[n.number].mark = n.mark
	n.waiting.Store(hold != keyed.Never)
	n.timed.Store(event != keyed.Never)
	s.run.wake(n, wall)
	clear(s.routed)
	if b.epoch != nil {
		s.saved.Layouts = nil
		for _, l := range s.layouts {
			s.saved.Layouts = append(s.saved.Layouts, l.columns)
		}
		b.epoch.saved.Streams[n.stream.Name].Steps[s.ordinal] = s.saved
	}
}
