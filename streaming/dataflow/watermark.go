package dataflow

import (
	"context"
	"slices"
	"time"

	"github.com/varve-cdc/varve/internal/expr"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/keyed"
	"github.com/varve-cdc/varve/streaming/op"
	"github.com/varve-cdc/varve/streaming/steps"
)

// clockTick is how often a watermark that follows the clock moves.
const clockTick = int64(50 * time.Millisecond / time.Microsecond)

// eventTime gives each item its time.
type eventTime struct {
	text  string
	value *expr.Expr
	nanos bool
}

func (e *eventTime) Bind(inputs []*op.Shape) (_ *op.Shape, err error) {
	if e.value, err = op.Compile(e.text, inputs[0]); err != nil {
		return nil, err
	}
	t := e.value.Type()
	e.nanos = t.Kind.CountsNanos()
	if t.Kind != record.Timestamp && t.Kind != record.TimestampTZ && !e.nanos {
		return nil, fault.Errorf("%s is %s, and event time is a timestamp", e.text, t).
			Fix("declare it as timestamptz under the source's column_types, "+
				"or write an expression such as CAST(%s AS timestamptz) or timestamp_millis(%[1]s)", e.text)
	}
	return inputs[0], nil
}

func (e *eventTime) Process(c *op.Context, _ int, it *op.Item) error {
	v, err := e.value.Eval(it.Row)
	if err == nil && v == nil {
		err = fault.Errorf("the event time %s is null or missing", e.text).
			Fix("correct the record, or set on_bad_record: quarantine")
	}
	if err == nil {
		at := v.Int()
		if e.nanos {
			at = time.Unix(0, at).UnixMicro()
		}
		c.Emit(*it)
		c.Out[len(c.Out)-1].Time = at
	}
	return err
}

// watermark follows the latest time of each partition. The watermark is the least of those
// that are not idle, less the delay, and never goes back.
type watermark struct {
	steps.Watermark
	stateless
	input  int
	direct bool // its items are the input's records, so they have partitions

	partitions map[string]*partition
	lastItem   int64 // by the clock
	heard      bool  // the input has said what it holds

	own []*partition // of each item of the batch under way
}

type partition struct {
	latest int64
	heard  int64 // by the clock
	behind bool  // it has records that have not been read
	listed bool  // in this run
	idle   bool
}

func (w *watermark) open(r *run, n *node, saved *savedStream) error {
	w.run = r
	w.partitions = map[string]*partition{}
	w.lastItem = r.began
	if saved.Watermark != nil {
		n.mark = *saved.Watermark
	}
	for name, latest := range saved.Partitions {
		w.named(name).latest = latest
	}
	return w.stateless.open(r, n, saved)
}

// partitionOf returns the partition of an item. An input that lists none is one.
func (w *watermark) partitionOf(it *op.Item, listed bool) *partition {
	name := ""
	if listed && it.Message != nil {
		name = it.Message.Place.Within
	}
	return w.named(name)
}

func (w *watermark) named(name string) *partition {
	p := w.partitions[name]
	if p == nil {
		// A run that ends does not wait for a partition that has nothing for it.
		p = (&partition{latest: op.MinWatermark})
		if !w.run.Once {
			p.heard = w.run.now()
		}
		w.partitions[name] = p
	}
	return p
}

func (w *watermark) process(_ context.Context, n *node, b *batch, next func(*batch) error) error {
	if err := w.fill(n, b); err != nil {
		return err
	}
	out := &b.slots[n.number]
	listed := w.direct && b.input == w.input && b.partitions != nil
	for i := 0; listed && i < len(b.partitions); i++ {
		// Until a chunk has said otherwise, a partition has a backlog.
		p := w.named(b.partitions[i].Name)
		p.behind = p.behind || !p.listed
		p.listed = true
	}
	own := slices.Grow(w.own[:0], len(out.items))[:len(out.items)]
	w.own = own
	for i := range out.items {
		if i == 0 || listed && out.items[i].Message.Place.Within != out.items[i-1].Message.Place.Within {
			own[i] = w.partitionOf(&out.items[i], listed)
			own[i].heard = b.now
			w.lastItem = b.now
		} else {
			own[i] = own[i-1]
		}
	}
	least := w.review(b.now)
	for i, p := range own {
		it := &out.items[i]
		it.Mark = n.mark
		if it.Time > p.latest && !it.Retract && !w.Carried {
			was := p.latest
			p.latest = it.Time
			if len(w.partitions) == 1 {
				least = p.latest
			} else if was <= least {
				least = w.review(b.now)
			}
			n.mark = max(n.mark, least-w.DelayMicros())
		}
	}
	for i := 0; listed && w.Carried && b.chunk != nil && i < len(b.chunk.Changes); i++ {
		if c := &b.chunk.Changes[i]; c.Op == record.Describe && int64(c.Message.Time) > op.MinWatermark {
			p := w.named(c.Message.Place.Within)
			p.latest = max(p.latest, int64(c.Message.Time)+w.DelayMicros())
			p.heard = b.now
		}
	}
	for i := 0; listed && b.chunk != nil && i < len(b.partitions); i++ {
		w.named(b.partitions[i].Name).behind = b.partitions[i].Behind
	}
	w.heard = w.heard || b.input == w.input && (listed || len(own) > 0)
	if w.heard || !w.run.Once {
		w.idle(n, b.now)
	}
	if b.final && n.mark > op.MinWatermark {
		n.mark += w.DelayMicros() + (31 * 24 * time.Hour).Microseconds()
	}
	out.mark = n.mark
	if b.epoch != nil {
		saved := b.epoch.saved.Streams[n.stream.Name]
		saved.Watermark = new(n.mark)
		saved.Partitions = map[string]int64{}
		for name, p := range w.partitions {
			saved.Partitions[name] = p.latest
		}
	}
	return next(b)
}

// review finds the partitions that are idle, and returns the least time of the others. Where
// all are idle, none is waited for.
func (w *watermark) review(now int64) int64 {
	least, most := keyed.Never, op.MinWatermark
	for _, p := range w.partitions {
		p.idle = !p.behind && w.IdleTimeout > 0 && now-p.heard >= w.IdleTimeout.Microseconds()
		most = max(most, p.latest)
		if !p.idle {
			least = min(least, p.latest)
		}
	}
	return min(least, most)
}

// idle moves the watermark as far as silence does, and asks to be woken when that is further.
func (w *watermark) idle(n *node, now int64) {
	least := w.review(now)
	wake := keyed.Never
	silent := true
	for _, p := range w.partitions {
		silent = silent && p.idle
		if !p.idle && !p.behind && w.IdleTimeout > 0 && (len(w.partitions) > 1 || w.FollowsClock) {
			wake = min(wake, p.heard+w.IdleTimeout.Microseconds())
		}
	}
	if silent && w.FollowsClock && !w.run.Once && least > op.MinWatermark {
		least = max(least, min(least+now-w.lastItem, now))
		if w.run.awaitsWatermark() {
			wake = now + clockTick
		}
	}
	if least > op.MinWatermark {
		n.mark = max(n.mark, least-w.DelayMicros())
	}
	w.run.wake(n, wake)
}
