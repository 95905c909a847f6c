package kafka

import (
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/record"
)

// backlog is what the partitions held when the run began, for showing progress.
type backlog struct {
	ends            offsets
	total, left     int64 // offsets
	messages, bytes int64 // read so far
}

func (r *reader) backlogTo(ends offsets) backlog {
	b := backlog{ends: ends}
	b.total = b.remaining(r)
	b.left = b.total
	return b
}

func (b *backlog) end(topic string, number int32) int64 {
	if int(number) < len(b.ends[topic]) {
		return b.ends[topic][number]
	}
	return 0
}

func (b *backlog) remaining(r *reader) (left int64) {
	r.each(func(topic string, number int32, p *partitionPosition) { left += max(0, b.end(topic, number)-p.Next) })
	return left
}

// partitions lists them for a watermark, once it is known which have a backlog.
func (r *reader) partitions() (all []record.Partition) {
	r.each(func(topic string, number int32, p *partitionPosition) {
		if r.backlog.ends != nil || r.replaying != 0 {
			behind := p.Next < r.knownEnd(topic, number, p) || r.replaying != 0
			if p.within == "" {
				p.within = within(topic, number)
			}
			names := []string{p.within}
			if r.moved != nil {
				names = r.moved.Origins
			}
			for _, name := range names {
				all = append(all, record.Partition{Name: name, Behind: behind, CaughtUp: r.caughtUp.last})
			}
		}
	})
	return all
}

func (b *backlog) count(m *kgo.Record) {
	b.messages++
	b.bytes += int64(len(m.Key) + len(m.Value))
}

func (b *backlog) report(r *reader) {
	if b.left == 0 {
		return
	}
	b.left = b.remaining(r)
	total := float64(b.bytes) * float64(b.total) / float64(max(1, b.total-b.left))
	r.start.Progress(capture.Progress{
		Task: "read topics", Done: b.bytes, Total: int64(total), Rows: b.messages, Finished: b.left == 0,
	})
}
