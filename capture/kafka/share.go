package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/internal/broker"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/format/envelope"
	"github.com/varve-cdc/varve/internal/share"
	"github.com/varve-cdc/varve/record"
)

// Shares returns how many partitions the topics have, which must be the same for all. Unless
// the caller is to join the group, it refuses one that has members.
func (s *Source) Shares(ctx context.Context, joining bool) (int, error) {
	c, err := connect(&s.options)
	if err != nil {
		return 0, err
	}
	defer c.Close()
	if !joining {
		if members, err := c.groupMembers(ctx); err != nil {
			return 0, err
		} else if members > 0 {
			return 0, fault.Errorf("daemons are running in the group %s", s.options.Group).
				Fix("stop them first")
		}
	}
	_, count, err := c.anchor(ctx)
	return count, err
}

// anchor returns the topic whose partitions stand for those of all.
func (c *cluster) anchor(ctx context.Context) (topic string, partitions int, err error) {
	l, err := c.survey(ctx)
	if err != nil {
		return "", 0, err
	}
	if findings := c.options.checkTopics(l); len(findings) > 0 && (len(l.topics) == 0 || c.options.pattern == nil) {
		return "", 0, fault.Errorf("%s", findings[0].Message).
			Fix("create it, or correct the name; with scale_out a topic must be there at the start")
	}
	topic = slices.Min(append(slices.Collect(maps.Keys(l.topics)), "\xff"))
	if l.topics[topic] == nil {
		return "", 0, fault.Usage("every topic is excluded").
			Fix("shorten exclude_topics")
	}
	return topic, len(l.topics[topic].leaders), l.checkShares(len(l.topics[topic].leaders))
}

func (l *layout) checkShares(shares int) error {
	for _, name := range slices.Sorted(maps.Keys(l.topics)) {
		if count := len(l.topics[name].leaders); count != shares {
			return fault.Usage("the topic %s has %d partitions, and scale_out divides this flow into %d",
				name, count, shares).
				Fix("give a new topic that many, or list it under exclude_topics; if its partitions were added to, " +
					"its keys have moved, so begin a new history")
		}
	}
	return nil
}

// Join keeps the caller in the consumer group until ctx ends. Kafka only says who has which
// partition: gained and lost are called with their numbers, and lost returns once they are let go.
func (s *Source) Join(ctx context.Context, timeout time.Duration, gained, lost func(partitions []int32)) error {
	c, err := connect(&s.options)
	if err != nil {
		return err
	}
	defer c.Close()
	anchor, _, err := c.anchor(ctx)
	if err != nil {
		return err
	}
	tell := func(told func([]int32)) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) { told(partitions[anchor]) }
	}
	failures := make(groupFailures, 1)
	member, err := broker.NewClient(s.options.Brokers, s.options.TLS, s.options.SASL,
		kgo.ConsumerGroup(s.options.Group), kgo.ConsumeTopics(anchor), kgo.DisableAutoCommit(), kgo.WithHooks(failures),
		kgo.SessionTimeout(timeout), kgo.HeartbeatInterval(min(timeout/10, time.Second)),
		kgo.OnPartitionsAssigned(tell(gained)), kgo.OnPartitionsRevoked(tell(lost)), kgo.OnPartitionsLost(tell(lost)))
	if err != nil {
		return err
	}
	member.PauseFetchTopics(anchor)
	s.options.membership.client.Store(member)
	defer s.options.membership.client.Store(nil)
	defer member.Close()
	for surveys := time.Tick(s.options.MetadataInterval); ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case err := <-failures:
			return c.failure("join the group "+s.options.Group, err)
		case <-surveys:
		}
		switch now, _, err := c.anchor(ctx); {
		case err != nil && !fault.IsTransient(err):
			return err
		case err == nil && now != anchor:
			return fault.Transient(fmt.Errorf("the group now goes by the topic %s", now))
		}
	}
}

// membership is what the shares in one daemon have in common.
type membership struct {
	client atomic.Pointer[kgo.Client] // nil outside the group

	mu      sync.Mutex
	resumes map[int]string // of the shares that run
}

// note takes a share's last checkpoint, or none as it stops.
func (m *membership) note(part share.Share, resume string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.resumes[part.Number] = resume
	if resume == "" {
		delete(m.resumes, part.Number)
	}
}

func (m *membership) all() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.resumes))
}

// groupFailures gets the errors that joining again will not mend.
type groupFailures chan error

// OnGroupManageError implements kgo.HookGroupManageError.
func (f groupFailures) OnGroupManageError(err error) {
	for _, lasting := range []error{
		kerr.GroupAuthorizationFailed, kerr.InvalidSessionTimeout, kerr.InconsistentGroupProtocol, kerr.InvalidGroupID,
		kerr.GroupMaxSizeReached,
	} {
		if errors.Is(err, lasting) && len(f) == 0 {
			f <- lasting
		}
	}
}

// Share returns the source that reads one partition of each topic.
func (s *Source) Share(part share.Share, needs share.Needs) capture.Source {
	own := *s
	own.options.share = part
	own.options.needs = needs
	return &own
}

// Shuffled returns the source that reads a share's partition of a repartition topic, which it creates if need be.
func (s *Source) Shuffled(part share.Share, topic string, setsAside bool) capture.Source {
	o := s.options
	return &Source{options: Options{
		Brokers: o.Brokers, TLS: o.TLS, SASL: o.SASL, Topics: []string{topic}, Format: "json",
		MetadataInterval: o.MetadataInterval, Logger: o.Logger,
		patience: o.patience, seen: &seenTopics{counts: map[string]int{}},
		membership: o.membership, share: part, shuffled: true, setsAside: setsAside,
	}}
}

// createShuffled is content if the topic is there.
func (c *cluster) createShuffled(ctx context.Context) error {
	topic := c.options.Topics[0]
	for tries := 0; ; tries++ {
		if l, err := c.describe(ctx); err != nil || l.topics[topic] != nil || tries == 50 {
			return err
		}
		create := kmsg.NewPtrCreateTopicsRequest()
		create.Topics = []kmsg.CreateTopicsRequestTopic{{
			Topic: topic, NumPartitions: int32(c.options.share.Of), ReplicationFactor: -1,
			Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "cleanup.policy", Value: new("delete")}},
		}}
		made, err := create.RequestWith(ctx, c)
		if err == nil && len(made.Topics) == 1 && made.Topics[0].ErrorCode != kerr.TopicAlreadyExists.Code {
			err = kerr.ErrorForCode(made.Topics[0].ErrorCode)
		}
		if err != nil {
			return c.failure("create the repartition topic "+topic, err)
		}
		time.Sleep(time.Duration(tries) * 10 * time.Millisecond) // until the brokers all know it
	}
}

// crossing returns why a share cannot take a message's changes, or nil.
func (o *Options) crossing(m *kgo.Record, changes []record.Change) error {
	saysBroadcast := func(h kgo.RecordHeader) bool { return h.Key == envelope.BroadcastHeader }
	for _, c := range changes {
		switch {
		case c.Op == record.Truncate && slices.ContainsFunc(m.Headers, saysBroadcast):
		case c.Op == record.Truncate:
			return fault.Errorf("a truncate concerns every partition, and with scale_out each is read by itself").
				Fix("have the producer send a delete for each key")
		case c.Op == record.Reject || c.Op == record.Describe || !o.needs.Keyed:
		case m.Key == nil:
			return fault.Errorf("the message has no key, and with scale_out a row's messages must all be in one partition").
				Fix("have the producer key its messages")
		case c.Unchanged != nil && c.Message.KeyChange.Announced:
			return fault.Errorf("the message changes a row's key and leaves out a large value, " +
				"and with scale_out the old key may be in another partition").
				Fix("begin a new history without scale_out, with other names for the source and the flow, and another `into`")
		case c.Old != nil && slices.ContainsFunc(c.Schema.Keys, func(at int) bool {
			return c.Old.At(at) != nil && !c.Old.At(at).Equal(c.Row.At(at))
		}):
			return fault.Errorf("the message changes a row's key, " +
				"and with scale_out the old one may be in another partition").
				Fix("have the producer send a delete and an insert")
		}
	}
	return nil
}
