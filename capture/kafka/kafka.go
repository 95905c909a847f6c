// Package kafka follows Kafka topics as a feed.
//
// It reads committed messages from every partition itself, or from one where it is a share's.
// The flow's checkpoint holds the offsets, so they are committed together with the rows.
// The consumer group only gets a copy of them, and divides the shares among the daemons.
//
// It is exported only for the rest of Varve, and any release may change it.
package kafka

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"regexp"
	"slices"
	"time"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/internal/broker"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/format"
	"github.com/varve-cdc/varve/internal/format/envelope"
	"github.com/varve-cdc/varve/internal/share"
	"github.com/varve-cdc/varve/record"
)

// Options say what to read, and how.
type Options struct {
	Brokers []string    // host:port
	TLS     *tls.Config // nil for no encryption
	SASL    *SASL       // nil for no login

	// Either Topics or Pattern selects. The pattern is a regular expression for whole names.
	Topics  []string
	Pattern string
	Exclude []string

	// Group is the consumer group that gets a copy of the committed offsets.
	Group string

	// Joins says that the group is to have members, which are daemons that call Join.
	Joins bool

	// A new flow starts at the earliest messages, unless one of these is set.
	StartAtLatest bool
	StartAt       time.Time

	// MetadataInterval is how often to look for new partitions and topics. The default is 30s.
	MetadataInterval time.Duration

	// InTimeOrder has the partitions' backlogs read together, by the timestamps of their messages.
	InTimeOrder bool

	// Format is json, avro, protobuf, json-schema, debezium-json, debezium-avro, canal-json or maxwell-json.
	Format   string
	Table    record.Name // takes the messages that name no table
	Reading  Reading
	Registry *Registry // for the formats that need one

	Logger *slog.Logger // may be nil

	pattern *regexp.Regexp

	// Tests make these smaller.
	heldBytes int           // how much the merger may hold
	patience  time.Duration // how long the brokers may withhold what a partition has

	seen       *seenTopics
	membership *membership
	share      share.Share
	needs      share.Needs
	pinnedEnds offsets // unless nil, where a run that is meant to end stops
	shuffled   bool    // the topic is a repartition topic
	setsAside  bool    // its rows may be bad records
}

// Reading says how fields become columns. The zero value infers everything.
type Reading = format.Options

// Registry says how to reach a schema registry that has Confluent's API.
type Registry = envelope.RegistryOptions

// SASL is a login.
type SASL = broker.SASL

func (o *Options) selects(topic string) bool {
	return !slices.Contains(o.Exclude, topic) &&
		(slices.Contains(o.Topics, topic) || o.pattern != nil && o.pattern.MatchString(topic))
}

// Source is a set of topics.
type Source struct {
	options Options
}

// New checks the options, and does not connect.
func New(o Options) (*Source, error) {
	if len(o.Brokers) == 0 || o.Group == "" || (len(o.Topics) == 0) == (o.Pattern == "") {
		return nil, fault.Usage("a Kafka source needs brokers, a group, and either topics or a pattern")
	}
	if o.Pattern != "" {
		var err error
		if o.pattern, err = regexp.Compile("^(?:" + o.Pattern + ")$"); err != nil {
			return nil, fault.Usage("the pattern for topics is not a regular expression: %w", err)
		}
	}
	o.MetadataInterval = cmp.Or(o.MetadataInterval, 30*time.Second)
	o.heldBytes = cmp.Or(o.heldBytes, 128<<20)
	o.patience = cmp.Or(o.patience, 30*time.Second)
	o.seen = &seenTopics{counts: map[string]int{}}
	o.membership = &membership{resumes: map[int]string{}}
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	return &Source{options: o}, nil
}

// Open connects. Kafka has nothing to claim: it is the target that keeps a second daemon out.
func (s *Source) Open(ctx context.Context, tables capture.Selection) (capture.Session, error) {
	session, err := s.connect(tables)
	if err != nil {
		return nil, err
	}
	if s.options.shuffled {
		if err := session.cluster.createShuffled(ctx); err != nil {
			return nil, errors.Join(err, session.Close())
		}
	}
	l, err := session.cluster.survey(ctx)
	if err == nil {
		err = capture.Report{Findings: s.options.checkTopics(l)}.Err()
	}
	if err != nil {
		return nil, errors.Join(err, session.Close())
	}
	return session, nil
}

// Observe fails: topics hold no table to compare a target with.
func (*Source) Observe(context.Context, capture.Selection) (capture.Session, error) {
	return nil, errors.New("a Kafka source has no tables to read again")
}

type session struct {
	options   *Options
	selection capture.Selection
	cluster   *cluster
	registry  *envelope.Registry // may be nil
	mirror    *mirror
	tables    []*record.Schema
}

func (s *Source) connect(tables capture.Selection) (_ *session, err error) {
	session := &session{options: &s.options, selection: tables}
	if s.options.Registry != nil {
		if session.registry, err = envelope.NewRegistry(*s.options.Registry); err != nil {
			return nil, err
		}
	}
	decoder, err := session.decoder(nil)
	if err != nil {
		return nil, err
	}
	session.tables = decoder.Declared()
	if session.cluster, err = connect(&s.options); err != nil {
		return nil, err
	}
	session.mirror = startMirror(session.cluster)
	return session, nil
}

func (s *session) decoder(origins map[record.Name]string) (*envelope.Decoder, error) {
	o := envelope.Options{
		Options: s.options.Reading, Format: s.options.Format, Table: s.options.Table,
		Match: s.selection.Match, Keys: s.selection.Keys, Registry: s.registry,
	}
	o.Origins = origins
	return envelope.New(o)
}

func (s *session) Tables() []*record.Schema { return s.tables }

func (s *session) Ack(checkpoint record.Checkpoint) {
	if !s.options.shuffled {
		s.options.membership.note(s.options.share, checkpoint.Resume)
		s.mirror.offer(checkpoint)
	}
}

func (s *session) Close() error {
	s.mirror.close()
	if !s.options.shuffled {
		s.options.membership.note(s.options.share, "")
	}
	s.cluster.Close()
	if s.registry != nil {
		s.registry.Close()
	}
	return nil
}
