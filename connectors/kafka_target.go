package connectors

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"sync"

	"github.com/varve-cdc/varve/internal/option"
	"github.com/varve-cdc/varve/internal/shuffle"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/kafka"
)

// kafkaTarget is a target of type kafka.
type kafkaTarget struct {
	kafkaCluster
	format   string // It is json or debezium-json, or empty where the flow decides.
	delivery string // It is exactly-once or at-least-once, or empty where the trigger decides.
	schemas  bool

	// name begins the ids of its transactions.
	name string
	// timeouts has the *kafka.Timeout of each such id.
	timeouts sync.Map
}

func readKafkaTarget(s *option.Section, p *spec.Pipeline) spec.Target {
	t := &kafkaTarget{
		kafkaCluster: readKafkaCluster(s),
		format:       s.Get("format").OptionalChoice("json", "debezium-json"),
		delivery:     s.Get("delivery").OptionalChoice("exactly-once", "at-least-once"),
		schemas:      s.Get("schemas").Boolean(false),
	}
	if t.schemas && t.format == "json" {
		s.Get("schemas").Refuse("is for Debezium's envelopes", "remove it, or set format: debezium-json")
	}
	if p.Name != "" { // A command that only queries reads no name.
		t.name = ownName(s, p)
	}
	return spec.Target{Messages: t, Topics: true}
}

func (c *kafkaTarget) options() (kafka.Options, error) {
	encryption, err := c.tls.load()
	return kafka.Options{Brokers: c.brokers, SASL: c.sasl, TLS: encryption}, err
}

func (c *kafkaTarget) Check(ctx context.Context) error {
	options, err := c.options()
	if err != nil {
		return err
	}
	target, err := kafka.New(options)
	if err != nil {
		return err
	}
	defer target.Close()
	return target.Check(ctx)
}

func (c *kafkaTarget) Open(use spec.MessageUse) (spec.Publication, error) {
	options, err := c.options()
	if err != nil {
		return spec.Publication{}, err
	}
	topic := cmp.Or(use.Topic, spec.TopicName(use.Flow))
	options.Quarantine = topic + "_quarantine"
	options.Server = use.Pipeline
	options.Debezium = c.format == "debezium-json" || c.format == "" && (use.Relays || c.schemas)
	options.Schemas = c.schemas
	options.Topic = func(table record.Name) string {
		if use.Topic == "" && use.Relays {
			return topicOf(use.Pipeline, table)
		}
		return topic
	}
	if c.delivery == "exactly-once" || c.delivery == "" && !use.RealTime {
		options.Transaction = use.Share.Name(c.name + "_" + use.Writer)
		timeout, _ := c.timeouts.LoadOrStore(options.Transaction, new(kafka.Timeout))
		options.Timeout = timeout.(*kafka.Timeout)
	}
	if use.Exchange {
		options.Shuffle = &shuffle.Encoder{From: use.Share, By: use.RouteBy}
	}
	target, err := kafka.New(options)
	if err != nil {
		return spec.Publication{}, err
	}
	publication := spec.Publication{Sink: target, Close: target.Close}
	if options.Transaction != "" {
		publication.Transactions = target
	}
	return publication, nil
}

// topicOf names the topic of one of a database's tables. Where the table's name cannot stand there as it is, a digest
// keeps it apart from the others that would be spelled the same.
func topicOf(pipeline string, table record.Name) string {
	const longestStem = 240
	prefix := spec.TopicName(pipeline) + "."
	if name := prefix + table.String(); spec.IsTopicName(name) && !strings.Contains(table.Namespace, ".") {
		return name
	}
	stem := prefix + spec.TopicName(table.String())
	digest := sha256.Sum256([]byte(table.Namespace + "\x00" + table.Table))
	return fmt.Sprintf("%s-%.4x", stem[:min(len(stem), longestStem)], digest)
}
