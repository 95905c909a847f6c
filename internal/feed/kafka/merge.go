package kafka

import (
	"cmp"
	"container/heap"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// mergedFetchBytes is how much of a partition is fetched at once.
	mergedFetchBytes = 256 << 10

	// A partition is paused beyond its share of heldBytes. Each may hold one fetch, but all together no more than mostHeldBytes.
	heldBytes     = 32 << 20
	mostHeldBytes = 128 << 20

	// mergedFetchWait is short, since a partition that is resumed waits for the fetch under way.
	mergedFetchWait = 100 * time.Millisecond
)

// merger holds fetched messages until no partition can still bring an earlier one. So a backlog is
// read in the order in which it was written, as it would have been by a flow that had kept up.
type merger struct {
	queues  map[*partitionPosition]*queue
	bytes   int
	overran bool // and has said so
}

// queue is what has been fetched of one partition, and not handed on.
type queue struct {
	topic   string
	number  int32
	records []*kgo.Record
	bytes   int
	fetched int64 // the offset after the last
	known   int64 // the offset up to which it has messages
	paused  bool
}

func sizeOf(m *kgo.Record) int {
	const overhead = 256
	return len(m.Key) + len(m.Value) + overhead
}

// isAwaited reports whether its next message exists, and has yet to come.
func (q *queue) isAwaited() bool { return len(q.records) == 0 && q.fetched < q.known }

// hold takes what has been fetched.
func (r *reader) hold(records []*kgo.Record) {
	for _, m := range records {
		q := r.queueOf(m.Topic, m.Partition, r.at.Topics[m.Topic].Partitions[m.Partition])
		q.records, q.fetched = append(q.records, m), m.Offset+1
		q.bytes, r.merger.bytes = q.bytes+sizeOf(m), r.merger.bytes+sizeOf(m)
	}
}

func (r *reader) queueOf(topic string, number int32, p *partitionPosition) *queue {
	if r.merger.queues[p] == nil {
		r.merger.queues[p] = &queue{topic: topic, number: number}
	}
	return r.merger.queues[p]
}

// drop forgets a partition that is no longer read. It may be read again, from its own offset.
func (r *reader) drop(p *partitionPosition) {
	if q := r.merger.queues[p]; q != nil {
		r.pause(q, false)
		r.merger.bytes -= q.bytes
		delete(r.merger.queues, p)
	}
}

func (r *reader) pause(q *queue, paused bool) {
	if paused && !q.paused {
		r.cluster.PauseFetchPartitions(map[string][]int32{q.topic: {q.number}})
	} else if !paused && q.paused {
		r.cluster.ResumeFetchPartitions(map[string][]int32{q.topic: {q.number}})
	}
	q.paused = paused
}

// earliest returns some of the messages that are held, or none while a partition is awaited.
func (r *reader) earliest() (records []*kgo.Record) {
	var ready byTime
	awaits := false
	r.each(func(topic string, number int32, p *partitionPosition) {
		q := r.queueOf(topic, number, p)
		q.fetched, q.known = max(q.fetched, p.Next), r.knownEnd(topic, number, p)
		if awaits = awaits || q.isAwaited(); len(q.records) > 0 {
			ready = append(ready, q)
		}
	})
	for heap.Init(&ready); len(ready) > 0 && len(records) < pollRecords && (!awaits || r.isOverrun()); {
		q := ready[0]
		m := q.records[0]
		records, q.records[0], q.records = append(records, m), nil, q.records[1:]
		q.bytes, r.merger.bytes = q.bytes-sizeOf(m), r.merger.bytes-sizeOf(m)
		if awaits = awaits || q.isAwaited(); len(q.records) > 0 {
			heap.Fix(&ready, 0)
		} else {
			heap.Pop(&ready)
		}
	}
	for _, q := range r.merger.queues {
		share := heldBytes / len(r.merger.queues)
		r.pause(q, q.bytes > share && len(records) == 0 || q.paused && q.bytes > share/2)
	}
	return records
}

// isOverrun reports whether too much is held to wait any longer.
func (r *reader) isOverrun() bool {
	if r.merger.bytes <= mostHeldBytes {
		return false
	}
	if !r.merger.overran {
		r.options.Logger.Warn("too many partitions are behind to read them in order of time", "fix", "divide the topics among several sources")
	}
	r.merger.overran = true
	return true
}

// byTime is a heap of queues by their first messages.
type byTime []*queue

func (h byTime) Len() int { return len(h) }

func (h byTime) Less(i, j int) bool {
	a, b := h[i], h[j]
	return cmp.Or(a.records[0].Timestamp.Compare(b.records[0].Timestamp), cmp.Compare(a.topic, b.topic), cmp.Compare(a.number, b.number)) < 0
}

func (h byTime) Swap(i, j int) { h[i], h[j] = h[j], h[i] }

func (h *byTime) Push(q any) { *h = append(*h, q.(*queue)) }

func (h *byTime) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
