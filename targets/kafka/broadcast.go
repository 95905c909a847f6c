package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varve-cdc/varve/internal/format/envelope"
)

// A truncate concerns the rows of every partition, and only within a partition do messages keep their order.
// So each partition gets a copy, with a header that says so.

func broadcastHeader() kgo.RecordHeader { return kgo.RecordHeader{Key: envelope.BroadcastHeader} }

func isBroadcast(m *kgo.Record) bool {
	return len(m.Headers) > 0 && m.Headers[0].Key == envelope.BroadcastHeader
}

// broadcast sends a copy of a message to each partition that its topic has now.
func (t *Target) broadcast(ctx context.Context, m *kgo.Record, send func(*kgo.Record)) error {
	describe := kmsg.NewPtrMetadataRequest()
	describe.Topics = []kmsg.MetadataRequestTopic{{Topic: &m.Topic}}
	found, err := describe.RequestWith(ctx, t.client)
	if err == nil && (len(found.Topics) != 1 || len(found.Topics[0].Partitions) == 0) {
		err = kerr.LeaderNotAvailable // The topic has only just been created.
	}
	if err != nil {
		return t.explain("describe the topic "+m.Topic, err)
	}
	for _, p := range found.Topics[0].Partitions {
		send(&kgo.Record{Topic: m.Topic, Partition: p.Partition, Key: m.Key, Value: m.Value, Headers: m.Headers})
	}
	return nil
}

// partitioner is the client's usual one, except that a copy of a broadcast goes to the partition that it names.
type partitioner struct{}

// ForTopic implements kgo.Partitioner.
func (partitioner) ForTopic(topic string) kgo.TopicPartitioner {
	const bytesBeforeSwitch = 64 << 10 // Messages without a key stay with one partition for this long.
	usual := kgo.UniformBytesPartitioner(bytesBeforeSwitch, true, true, nil).ForTopic(topic)
	return topicPartitioner{usual.(kgo.TopicBackupPartitioner)}
}

type topicPartitioner struct{ kgo.TopicBackupPartitioner }

// PartitionByBackup implements kgo.TopicBackupPartitioner.
func (p topicPartitioner) PartitionByBackup(m *kgo.Record, partitions int, backups kgo.TopicBackupIter) int {
	if isBroadcast(m) {
		return int(m.Partition) % partitions // The client may not know yet of one that was added.
	}
	return p.TopicBackupPartitioner.PartitionByBackup(m, partitions, backups)
}
