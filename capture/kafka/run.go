package kafka

import (
	"cmp"
	"context"
	"time"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/capture/feed"
	"github.com/varve-cdc/varve/internal/format/envelope"
	"github.com/varve-cdc/varve/internal/shuffle"
	"github.com/varve-cdc/varve/record"
)

// reader is one run of a session.
type reader struct {
	*session
	start   capture.Start
	decoder *envelope.Decoder
	moved   *shuffle.Decoder // in its place, for a repartition topic
	writer  *feed.Writer
	layout  *layout
	at      *position

	replaying record.Position // unless zero, the last position of the replay under way
	committed time.Time       // when a chunk last gave cause for a commit
	unsaved   bool            // the offsets have moved since
	idleSince time.Time       // from when on the run has been behind, and no message has come
	backlog   backlog
	caughtUp  caughtUp
	merger    merger // stays empty without InTimeOrder

	changes []record.Change
}

func (s *session) Run(ctx context.Context, start capture.Start, emit func(record.Chunk) error) (err error) {
	r := &reader{
		session: s, start: start, at: &position{
			Version: positionVersion, Topics: map[string]*topicPosition{},
		}, committed: time.Now(),
	}
	r.merger.queues = map[*partitionPosition]*queue{}
	r.writer = feed.New(start, func(chunk record.Chunk) error {
		if len(chunk.Changes) > 0 || chunk.Barrier {
			r.committed = time.Now()
			r.unsaved = false
		}
		chunk.Partitions = r.partitions()
		return emit(chunk)
	})
	r.writer.SkipTo(s.options.share.FirstPosition())
	if s.options.shuffled {
		r.moved = shuffle.NewDecoder(s.options.Topics[0], s.options.share, s.options.setsAside)
	} else if r.decoder, err = s.decoder(feed.Origins(start)); err != nil {
		return err
	}
	if start.Checkpoint != nil {
		if r.at, err = parsePosition(start.Checkpoint.Resume); err != nil {
			return err
		}
		s.options.seen.expect(r.at, s.options)
		if start.Lead == nil {
			s.Ack(*start.Checkpoint) // Whoever committed it may have ended before the group had it.
		}
		if err := r.replay(ctx); err != nil {
			return err
		}
	}
	if err := r.discover(ctx); err != nil {
		return err
	}
	ends, err := r.cluster.listOffsets(ctx, r.layout, logEnd)
	if err != nil {
		return err
	}
	if s.options.pinnedEnds != nil {
		ends = s.options.pinnedEnds
	}
	if start.Until != nil {
		until, err := parsePosition(start.Until.Resume)
		if err != nil {
			return err
		}
		ends = until.offsets()
	}
	r.backlog = r.backlogTo(ends)
	if !start.Once && start.Until == nil {
		ends = nil
	}
	if err := r.readTo(ctx, ends); err != nil {
		return err
	}
	return r.writer.Barrier(r.at.String())
}

// replay reads again a batch that only some of the flow's tables committed before a
// crash. Partitions never interleave twice in the same way, so no message has the
// position that it had. So it is read as one transaction, with the same messages in
// the same span of positions, and the tables that have it get none of it.
func (r *reader) replay(ctx context.Context) (err error) {
	last := *r.start.Checkpoint
	for _, table := range r.start.Tables {
		if table.Checkpoint.Position > last.Position {
			last = table.Checkpoint
		}
	}
	if last.Position == r.start.Checkpoint.Position {
		return nil
	}
	ahead, err := parsePosition(last.Resume)
	if err != nil {
		return err
	}
	if r.layout, err = r.cluster.survey(ctx); err != nil {
		return err
	}
	if err := r.at.match(r.layout, r.options); err != nil {
		return err
	}
	ends := ahead.offsets()
	r.replaying = last.Position
	if err := r.readTo(ctx, ends); err != nil {
		return err
	}
	r.replaying = 0
	r.writer.SkipTo(last.Position)
	return r.writer.Barrier(r.at.String())
}

// isHeld reports whether a change's table has the batch that is being replayed.
func (r *reader) isHeld(c record.Change) bool {
	return c.Schema != nil && r.start.Tables[c.Schema.Name].Checkpoint.Position >= r.replaying
}

// each visits the selected partitions that the flow knows.
func (r *reader) each(visit func(topic string, number int32, p *partitionPosition)) {
	r.at.each(r.options, visit)
}

// discover checks what the flow knows against the cluster, and adds what is new. Where
// a partition begins is committed at once: found again later, the place could be further on.
func (r *reader) discover(ctx context.Context) (err error) {
	isNew := r.layout == nil && r.start.Checkpoint == nil
	if r.layout, err = r.cluster.survey(ctx); err != nil {
		return err
	}
	if err := r.at.match(r.layout, r.options); err != nil {
		return err
	}
	grown := &layout{topics: map[string]*topicLayout{}}
	for name, now := range r.layout.topics {
		if known := r.at.Topics[name]; known == nil || len(known.Partitions) < len(now.leaders) {
			grown.topics[name] = now
		}
	}
	if len(grown.topics) == 0 && !isNew {
		return nil
	}
	firsts, err := r.firstOffsets(ctx, grown, isNew)
	if err != nil {
		return err
	}
	for name, now := range grown.topics {
		topic, known := r.at.Topics[name]
		if !known {
			topic = &topicPosition{ID: now.identity()}
			r.at.Topics[name] = topic
		}
		for i := len(topic.Partitions); i < len(now.leaders); i++ {
			if r.at.Share && i != r.options.share.Number {
				topic.Partitions = append(topic.Partitions, nil)
				continue
			}
			if first := firsts[name][i]; r.moved != nil && first > 0 || known && first > 0 {
				return gone(within(name, int32(i)), 0, first)
			} else if first > 0 && !isNew {
				r.options.Logger.Warn("the first messages of a new topic are gone already",
					"topic", name, "partition", i, "first_offset", first)
			}
			topic.Partitions = append(topic.Partitions, &partitionPosition{Next: firsts[name][i], Epoch: -1})
		}
		if !r.at.Share {
			r.options.Logger.Info("following a topic", "topic", name, "partitions", len(now.leaders))
		}
	}
	return r.writer.Barrier(r.at.String())
}

func (r *reader) firstOffsets(ctx context.Context, l *layout, isNew bool) (offsets, error) {
	if !isNew || !r.options.StartAtLatest && r.options.StartAt.IsZero() {
		return r.cluster.listOffsets(ctx, l, logStart)
	}
	// The ends come first, so that a message written in between is after them.
	firsts, err := r.cluster.listOffsets(ctx, l, logEnd)
	if err != nil || r.options.StartAtLatest {
		return firsts, err
	}
	timed, err := r.cluster.listOffsets(ctx, l, max(0, r.options.StartAt.UnixMilli()))
	for name := range timed {
		for i, offset := range timed[name] {
			if offset >= 0 {
				firsts[name][i] = offset
			}
		}
	}
	return firsts, err
}

// offsets returns the next offset of each partition.
func (p *position) offsets() offsets {
	next := offsets{}
	for name, topic := range p.Topics {
		for _, partition := range topic.Partitions {
			next[name] = append(next[name], cmp.Or(partition, new(partitionPosition)).Next)
		}
	}
	return next
}
