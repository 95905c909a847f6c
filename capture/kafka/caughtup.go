package kafka

import (
	"context"
	"time"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// caughtUpInterval is how often a share finds out whether it has been read to its end, where others wait for that.
const caughtUpInterval = 500 * time.Millisecond

// caughtUp finds instants at which a share's partitions held no message that has not been handed on since.
type caughtUp struct {
	// ends, unless nil, were listed after askedAt, and have not been reached.
	ends    offsets
	askedAt time.Time

	last record.Stamp // This is the last such instant, or zero.
}

// tellCaughtUp lists the ends now and then, and emits a chunk whenever they have been reached.
func (r *reader) tellCaughtUp(ctx context.Context) error {
	c := &r.caughtUp
	if c.ends == nil && time.Since(c.askedAt) >= caughtUpInterval {
		c.askedAt = time.Now()
		ends, err := r.cluster.listOffsets(ctx, r.layout, logEnd)
		if fault.IsTransient(err) { // The consumer goes on by itself, and the next try is soon.
			return nil
		} else if err != nil {
			return err
		}
		c.ends = ends
	}
	if c.ends == nil || !r.hasReached(c.ends) {
		return nil
	}
	c.ends = nil
	c.last = record.StampOf(c.askedAt)
	return r.writer.Heartbeat(r.at.String())
}

// hasReached also has the reader await the messages before some ends.
func (r *reader) hasReached(ends offsets) bool {
	reached := true
	r.each(func(topic string, number int32, p *partitionPosition) {
		if int(number) < len(ends[topic]) {
			p.stable = max(p.stable, ends[topic][number])
			reached = reached && p.Next >= ends[topic][number]
		}
	})
	return reached
}

// PinEnds has the shares of a run that is meant to end all stop at what the topics hold now, whenever each begins.
func (s *Source) PinEnds(ctx context.Context) error {
	c, err := connect(&s.options)
	if err != nil {
		return err
	}
	defer c.Close()
	l, err := c.survey(ctx)
	if err != nil {
		return err
	}
	s.options.pinnedEnds, err = c.listOffsets(ctx, l, logEnd)
	return err
}
