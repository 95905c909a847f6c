// Package kafka publishes changes to Kafka topics, as JSON or in Debezium's envelopes.
//
// It is exported only for the rest of Varve, and any release may change it.
package kafka

import (
	"context"
	"crypto/tls"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varve-cdc/varve/internal/broker"
	"github.com/varve-cdc/varve/internal/shuffle"
	"github.com/varve-cdc/varve/record"
)

const retryTimeout = 10 * time.Second

// SASL is a login.
type SASL = broker.SASL

// Options say where to write, and how.
type Options struct {
	Brokers []string

	// TLS is nil for no encryption.
	TLS *tls.Config

	// SASL is nil for no login.
	SASL *SASL

	// Topic returns a table's topic, which is created if it is missing. Bad records go to Quarantine.
	Topic      func(record.Name) string
	Quarantine string

	// Debezium writes envelopes in place of plain rows. Server is their source.name.
	Debezium bool
	Server   string
	// Schemas puts Kafka Connect's schema into each key and envelope, and gives values Debezium's forms. It needs Debezium.
	Schemas bool

	// Transaction, unless empty, is the id of the transactions in which messages are written, and
	// of the consumer group that holds the checkpoint of the last one.
	Transaction string
	// Timeout is that of the transactions. It must not be nil if there are any.
	Timeout *Timeout

	// Shuffle, unless nil, writes a repartition topic in place of JSON.
	Shuffle *shuffle.Encoder
}

// Target is a producer. One goroutine writes to it.
type Target struct {
	options Options
	client  *kgo.Client
	encoder encoder

	// topics are those known to exist, with their ids.
	topics map[string][16]byte

	// flight counts the messages since the last call of Sent.
	flight *sync.WaitGroup

	failure atomic.Pointer[error]

	// open is a topic of the transaction under way.
	open string
	// producer is what the brokers know the transaction under way by, and began is when that began.
	producer producer
	began    time.Time

	end *record.Checkpoint
}

// New does not connect yet.
func New(o Options) (*Target, error) {
	t := &Target{options: o, encoder: encoder{Options: o}, topics: map[string][16]byte{}, flight: new(sync.WaitGroup)}
	return t, t.connect()
}

// connect gives the target a new client.
func (t *Target) connect() (err error) {
	o := t.options
	options := []kgo.Opt{
		kgo.RetryTimeout(retryTimeout), kgo.ProducerLinger(0), kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.MaxBufferedBytes(32 << 20),
	}
	if o.Transaction != "" {
		options = append(options, kgo.TransactionalID(o.Transaction), kgo.TransactionTimeout(o.Timeout.get()))
	}
	if o.Shuffle != nil {
		options = append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	} else {
		options = append(options, kgo.RecordPartitioner(partitioner{}))
	}
	client, err := broker.NewClient(o.Brokers, o.TLS, o.SASL, options...)
	if err == nil {
		t.client = client
	}
	return err
}

// Close gives up what has not been sent.
func (t *Target) Close() { t.client.Close() }

func (t *Target) explain(doing string, err error) error {
	if err == nil {
		return nil
	}
	const fenced = "another daemon has taken over this flow, or a transaction took too long: stop one of them, " +
		"and start again"
	return broker.Failure(t.options.Brokers, doing, err, map[*kerr.Error]string{
		kerr.TopicAuthorizationFailed: t.topicRights(),
		kerr.InvalidRecord: "a compacted topic takes no message without a key: give the flow `keys`, " +
			"or set the topic's cleanup.policy to delete",
		kerr.GroupAuthorizationFailed: "allow this user Read on the group " + t.options.Transaction,
		kerr.TransactionalIDAuthorizationFailed: "allow this user Write on the transactional id " + t.options.Transaction +
			", or set delivery: at-least-once",
		kerr.MessageTooLarge: "a message may have 1 MB: " +
			"leave the row's largest columns out with a select",
		kerr.ProducerFenced:       fenced,
		kerr.InvalidProducerEpoch: fenced,
	})
}

func (t *Target) topicRights() string {
	if t.options.Transaction != "" { // A transaction's checkpoint is an offset in the topic, as a reader would commit.
		return "allow this user Read, Write, Describe and Create on the topic"
	}
	return "allow this user Write, Describe and Create on the topic"
}

// Check finds out whether the brokers answer, and changes nothing.
func (t *Target) Check(ctx context.Context) error {
	return t.explain("get an answer", t.client.Ping(ctx))
}

// ensure creates a topic that is missing, with the brokers' defaults.
func (t *Target) ensure(ctx context.Context, topic string) error {
	if _, known := t.topics[topic]; known {
		return nil
	}
	describe := kmsg.NewPtrMetadataRequest()
	describe.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	found, err := describe.RequestWith(ctx, t.client)
	if err != nil || len(found.Topics) != 1 {
		return t.explain("describe the topic "+topic, err)
	}
	if found.Topics[0].ErrorCode == kerr.TopicAuthorizationFailed.Code {
		return t.explain("describe the topic "+topic, kerr.TopicAuthorizationFailed)
	}
	if found.Topics[0].ErrorCode != kerr.UnknownTopicOrPartition.Code {
		t.topics[topic] = found.Topics[0].TopicID
		return nil
	}
	create := kmsg.NewPtrCreateTopicsRequest()
	create.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: topic, NumPartitions: -1, ReplicationFactor: -1}}
	made, err := create.RequestWith(ctx, t.client)
	if err == nil && len(made.Topics) == 1 && made.Topics[0].ErrorCode != kerr.TopicAlreadyExists.Code {
		t.topics[topic] = made.Topics[0].TopicID
		err = kerr.ErrorForCode(made.Topics[0].ErrorCode)
	}
	return t.explain("create the topic "+topic, err)
}

// Write sends a chunk's changes, and does not wait for them to arrive.
func (t *Target) Write(ctx context.Context, chunk *record.Chunk) error {
	messages, err := t.encoder.encode(chunk)
	if err != nil {
		return err
	}
	flight := t.flight
	arrived := func(m *kgo.Record, err error) {
		if err != nil {
			t.failure.CompareAndSwap(nil, new(t.explain("write to the topic "+m.Topic, err)))
		}
		flight.Done()
	}
	send := func(m *kgo.Record) {
		flight.Add(1)
		t.client.Produce(ctx, m, arrived)
	}
	for _, m := range messages {
		if err := t.ensure(ctx, m.Topic); err != nil {
			return err
		}
		if t.options.Transaction != "" && t.open == "" {
			if err := t.begin(ctx); err != nil {
				return err
			}
			t.open = m.Topic
		}
		if !isBroadcast(m) {
			send(m)
		} else if err := t.broadcast(ctx, m, send); err != nil {
			return err
		}
	}
	if chunk.End != nil {
		t.end = chunk.End
	}
	return t.excuseTimeout(ctx, t.failed())
}

func (t *Target) failed() error {
	if err := t.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Sent returns a function that waits for all that has been written since the last call to arrive.
func (t *Target) Sent() func(context.Context) error {
	flight := t.flight
	t.flight = new(sync.WaitGroup)
	return func(ctx context.Context) error {
		arrived := make(chan struct{})
		go func() { // Close ends it, at the latest
			flight.Wait()
			close(arrived)
		}()
		for {
			select {
			case <-arrived:
				return t.failed()
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(retryTimeout): // The client would wait for ever.
				if err := t.Check(ctx); err != nil {
					return err
				}
			}
		}
	}
}
