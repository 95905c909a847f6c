package kafka

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/format"
	"github.com/varve-cdc/varve/internal/format/envelope"
	"github.com/varve-cdc/varve/record"
)

const (
	pollRecords = 4096
	pollWait    = time.Second

	// idleCommit is how often a flow with no new changes commits, which moves its
	// complete_through, and its offsets past what gave no change.
	idleCommit = 5 * time.Minute

	noEnd = math.MaxInt64
)

// assign has the consumer read the partitions that are short of their ends. Nil is no end.
func (r *reader) assign(ends offsets) {
	added := map[string]map[int32]kgo.Offset{}
	r.each(func(topic string, number int32, p *partitionPosition) {
		p.end = noEnd
		if ends != nil {
			p.end = 0
			if int(number) < len(ends[topic]) {
				p.end = ends[topic][number]
			}
		}
		p.within = within(topic, number)
		if p.assigned || p.Next >= p.end {
			return
		}
		p.assigned = true
		if added[topic] == nil {
			added[topic] = map[int32]kgo.Offset{}
		}
		added[topic][number] = kgo.NoResetOffset().At(p.Next).WithEpoch(p.Epoch)
	})
	r.cluster.AddConsumePartitions(added)
}

// release stops reading the partitions that have reached their ends, and counts the rest.
func (r *reader) release() (reading int) {
	done := map[string][]int32{}
	r.each(func(topic string, number int32, p *partitionPosition) {
		if p.Next < p.end {
			reading++
		} else if p.assigned {
			p.assigned = false
			done[topic] = append(done[topic], number)
			r.drop(p)
		}
	})
	if len(done) > 0 {
		r.cluster.RemoveConsumePartitions(done)
	}
	return reading
}

// readTo reads each partition up to its end, or for ever where ends is nil.
func (r *reader) readTo(ctx context.Context, ends offsets) error {
	if err := r.checkOffsets(ctx); err != nil {
		return err
	}
	r.assign(ends)
	r.idleSince = time.Now()
	for surveyed := time.Now(); ends == nil || r.release() > 0; {
		idle, err := r.poll(ctx)
		if !idle || ends == nil && !r.isBehind() {
			r.idleSince = time.Now()
		} else if err == nil {
			err = r.crossGaps(ctx)
		}
		if err := errors.Join(err, r.flush()); err != nil {
			return err
		}
		r.backlog.report(r)
		if ends == nil && r.options.needs.CaughtUp {
			if err := r.tellCaughtUp(ctx); err != nil {
				return err
			}
		}
		if ends == nil && time.Since(surveyed) >= r.options.MetadataInterval {
			if err := r.maintenance(ctx); err != nil {
				return err
			}
			surveyed = time.Now()
		}
	}
	return nil
}

// isBehind reports whether a daemon knows of messages that it has not handed on.
func (r *reader) isBehind() bool {
	return r.backlog.left > 0 || r.merger.isWaiting() || r.caughtUp.ends != nil
}

func (r *reader) maintenance(ctx context.Context) error {
	if err := r.discover(ctx); err != nil {
		return err
	}
	r.assign(nil)
	if r.options.InTimeOrder { // the flow may have stood still, and what was fetched meanwhile does not show how long
		ends, err := r.cluster.listOffsets(ctx, r.layout, logEnd)
		if err != nil {
			return err
		}
		r.each(func(topic string, number int32, p *partitionPosition) { p.stable = ends[topic][number] })
	}
	// Retention may delete what gave no change, and a restart would then take it for lost.
	if idle := time.Since(r.committed); idle >= idleCommit || r.unsaved && idle >= r.options.MetadataInterval {
		return r.writer.Barrier(r.at.String())
	}
	return nil
}

// checkOffsets finds those that are gone. The consumer would too, but not where it has nothing to read.
func (r *reader) checkOffsets(ctx context.Context) error {
	firsts, err := r.cluster.listOffsets(ctx, r.layout, logStart)
	if err != nil {
		return err
	}
	ends, err := r.cluster.listOffsets(ctx, r.layout, logEnd)
	r.each(func(topic string, number int32, p *partitionPosition) {
		if err != nil || firsts[topic][number] <= p.Next && p.Next <= ends[topic][number] {
			return
		}
		// A new leader may not know its last stable offset yet, so a fetch has the last word.
		if _, _, err = r.cluster.peek(ctx, topic, r.layout.topics[topic], number, p.Next); err != nil {
			err = r.fetchFailure(ctx, topic, number, err)
		}
	})
	return err
}

func (r *reader) flush() error {
	if r.replaying != 0 {
		return r.writer.Spill()
	}
	return r.writer.Flush(r.at.String())
}

// poll takes some messages, and reports whether the consumer had none.
func (r *reader) poll(ctx context.Context) (idle bool, err error) {
	records, idle, err := r.next(ctx)
	if err != nil {
		return false, err
	}
	for _, message := range records {
		if err := r.sample(ctx, message); err != nil {
			return false, err
		}
	}
	for _, message := range records {
		if err := r.take(ctx, message); err != nil {
			return false, err
		}
	}
	return idle, nil
}

func (r *reader) next(ctx context.Context) (records []*kgo.Record, idle bool, err error) {
	if !r.options.InTimeOrder {
		records, err = r.fetch(ctx, pollRecords)
		return records, len(records) == 0, err
	}
	if records = r.earliest(); records != nil {
		return records, false, ctx.Err()
	}
	refilled, err := r.refill(ctx)
	if err != nil || refilled {
		return nil, false, err
	}
	if records, err = r.fetch(ctx, 0); err != nil { // whole, so that it shows each partition's end
		return nil, false, err
	}
	r.hold(records)
	ready := r.earliest()
	return ready, len(records) == 0 && len(ready) == 0, nil
}

// fetch returns at most so many of the messages that the consumer has, or all for zero.
func (r *reader) fetch(ctx context.Context, most int) (_ []*kgo.Record, err error) {
	longest := min(pollWait, r.options.MetadataInterval)
	if r.options.needs.CaughtUp {
		longest = min(longest, caughtUpInterval)
	}
	wait, cancel := context.WithTimeout(ctx, longest)
	defer cancel()
	fetches := r.cluster.PollRecords(wait, most)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	// After some errors the consumer goes on from another offset, so no record is trusted.
	for _, failed := range fetches.Errors() {
		if !errors.Is(failed.Err, context.DeadlineExceeded) {
			return nil, r.fetchFailure(ctx, failed.Topic, failed.Partition, failed.Err)
		}
	}
	fetches.EachTopic(func(t kgo.FetchTopic) {
		if now := r.layout.topics[t.Topic]; now != nil && now.id != t.TopicID && now.id != [16]byte{} &&
			t.TopicID != [16]byte{} {
			err = lost("", "the topic %s has been deleted and made again", t.Topic)
		}
	})
	if err != nil {
		return nil, err
	}
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		if topic := r.at.Topics[p.Topic]; topic != nil && p.Partition >= 0 && int(p.Partition) < len(topic.Partitions) &&
			topic.Partitions[p.Partition] != nil {
			own := topic.Partitions[p.Partition]
			own.stable = max(own.stable, p.LastStableOffset)
		}
	})
	return fetches.Records(), nil
}

func (r *reader) fetchFailure(ctx context.Context, topic string, number int32, err error) error {
	place := within(topic, number)
	if loss, ok := errors.AsType[*kgo.ErrDataLoss](err); ok {
		return lost("turn off unclean leader election, and ",
			"%s: the brokers have lost offsets %d to %d, which the flow had read", place, loss.ResetTo, loss.ConsumedTo-1)
	}
	known := r.at.Topics[topic]
	if !errors.Is(err, kerr.OffsetOutOfRange) || known == nil || int(number) >= len(known.Partitions) {
		return r.cluster.failure("read "+place, err)
	}
	firsts, err := r.cluster.listOffsets(ctx, r.layout, logStart)
	if err != nil {
		return err
	}
	return gone(place, known.Partitions[number].Next, firsts[topic][number])
}

func (r *reader) message(m *kgo.Record) (envelope.Message, *partitionPosition) {
	topic := r.at.Topics[m.Topic]
	p := topic.Partitions[m.Partition]
	return messageOf(m, topic, p), p
}

func messageOf(m *kgo.Record, topic *topicPosition, p *partitionPosition) envelope.Message {
	message := envelope.Message{
		Input: format.Input{
			Key: m.Key, Value: m.Value, Place: record.Place{Within: p.within, Unit: "offset", Number: m.Offset},
		},
		Time: max(0, record.StampOf(m.Timestamp)), Stream: &p.Decoding, Topic: &topic.Decoding,
	}
	for _, h := range m.Headers {
		message.Headers = append(message.Headers, envelope.Header{Name: h.Key, Value: h.Value})
	}
	return message
}

func (r *reader) take(ctx context.Context, m *kgo.Record) (err error) {
	message, p := r.message(m)
	if m.Offset < p.Next { // a control record that crossGaps has passed
		return nil
	}
	if m.Offset >= p.end {
		p.Next = max(p.Next, p.end) // compaction has taken what lay before the end
		return nil
	}
	r.changes = r.changes[:0]
	if !m.Attrs.IsControl() {
		if r.changes, err = r.decode(ctx, m, message); err != nil {
			return err
		}
	}
	r.backlog.count(m)
	p.Next = m.Offset + 1
	p.Epoch = m.LeaderEpoch
	r.unsaved = true
	if r.replaying != 0 {
		r.writer.Replayed(r.replaying, slices.DeleteFunc(r.changes, r.isHeld)...)
	} else {
		r.writer.Add(r.changes...)
	}
	if r.writer.Full() {
		return r.flush()
	}
	return nil
}

func (r *reader) decode(ctx context.Context, m *kgo.Record, message envelope.Message) ([]record.Change, error) {
	if r.moved != nil {
		change, err := r.moved.Decode(m.Value, message.Place)
		return append(r.changes, change), err
	}
	changes, err := r.decoder.DecodeMessage(ctx, r.changes, message)
	if err == nil && r.at.Share {
		if problem := r.options.crossing(m, changes); problem != nil {
			changes = append(changes[:0], format.Reject(message.Input, problem))
		}
	}
	return changes, err
}

// knownEnd is the offset up to which a partition is known to reach, and is to be read.
func (r *reader) knownEnd(topic string, number int32, p *partitionPosition) int64 {
	if p.end != noEnd {
		return p.end
	}
	return max(p.stable, r.backlog.end(topic, number))
}

// crossGaps moves partitions past the batches before their ends that hold no message, as after
// compaction. The consumer says nothing of those, nor of brokers that are down.
func (r *reader) crossGaps(ctx context.Context) (err error) {
	r.each(func(topic string, number int32, p *partitionPosition) {
		if err == nil && !r.merger.holds(p) {
			err = r.crossGap(ctx, topic, number, p)
		}
	})
	return err
}

func (r *reader) crossGap(ctx context.Context, topic string, number int32, p *partitionPosition) error {
	for end := r.knownEnd(topic, number, p); p.Next < end; {
		messages, next, err := r.cluster.peek(ctx, topic, r.layout.topics[topic], number, p.Next)
		switch {
		case err != nil:
			return r.fetchFailure(ctx, topic, number, err)
		case len(messages) > 0:
			return nil
		case next == p.Next:
			return r.checkPatience(p, end)
		}
		p.Next = min(next, end)
		p.Epoch = -1
		r.unsaved = true
	}
	return nil
}

// checkPatience fails once the run has waited too long for a partition that gives empty answers.
func (r *reader) checkPatience(p *partitionPosition, end int64) error {
	holdsUpRun := p.end != noEnd || r.options.InTimeOrder
	if !holdsUpRun || time.Since(r.idleSince) < r.options.patience {
		return nil
	}
	return fault.Transient(fault.Errorf("%s: the brokers have answered for %s with no message, "+
		"though offsets %d to %d are unread", p.within, r.options.patience, p.Next, end-1).
		Fix("check the brokers and their tiered storage; if compaction has removed those offsets, " +
			"write a message to the partition"))
}
