package testenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
)

// ReplicatedKafka is three real brokers, each of which holds every partition. One may be down at a time.
//
// At a broker's Guarded address a client needs TLS, and logs in with SCRAM-SHA-512 as alice, who may do anything.
type ReplicatedKafka struct {
	*KafkaCluster
	Nodes []*KafkaBroker

	// CAFile vouches for the brokers' certificate.
	CAFile string
}

// RealKafkaCluster starts the brokers, and stops them when the test ends.
func RealKafkaCluster(t testing.TB) *ReplicatedKafka {
	t.Helper()
	const size = 3
	dir := t.TempDir()
	k := &ReplicatedKafka{CAFile: filepath.Join(dir, "server.crt")}
	var ports []map[string]int
	var voters, addresses []string
	for node := range size {
		ports = append(ports, freePorts(t, "OPEN", "GUARDED", "CONTROLLER"))
		voters = append(voters, fmt.Sprint(node+1, "@127.0.0.1:", ports[node]["CONTROLLER"]))
	}
	shared := []string{
		"controller.quorum.voters=" + strings.Join(voters, ","),
		"listener.security.protocol.map=OPEN:PLAINTEXT,GUARDED:SASL_SSL,CONTROLLER:PLAINTEXT",
		"ssl.keystore.type=PEM", "ssl.keystore.location=" + writeKeystore(t, dir),
		"sasl.enabled.mechanisms=SCRAM-SHA-512", "super.users=User:ANONYMOUS;User:alice",
		"listener.name.guarded.scram-sha-512.sasl.jaas.config=" +
			"org.apache.kafka.common.security.scram.ScramLoginModule required;",
		"default.replication.factor=3", "min.insync.replicas=2", "offsets.topic.replication.factor=3",
		"transaction.state.log.replication.factor=3", "transaction.state.log.min.isr=2",
	}
	clusterID := newClusterID()
	for node := range size {
		b := formatKafka(t, clusterID, ports[node], append([]string{fmt.Sprint("node.id=", node+1)}, shared...))
		k.Nodes = append(k.Nodes, b)
		addresses = append(addresses, b.open)
	}
	for _, b := range k.Nodes { // None serves until it has a majority.
		b.startUntil(t, "")
	}
	for _, b := range k.Nodes {
		Eventually(t, "a broker to serve", func() bool { return strings.Contains(b.log(), kafkaServes) })
	}
	k.KafkaCluster = connectKafka(t, addresses)
	must(t, func(ctx context.Context) error {
		login := kadm.UpsertSCRAM{User: "alice", Mechanism: kadm.ScramSha512, Iterations: 4096, Password: KafkaPassword}
		altered, err := k.Admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{login})
		return errors.Join(err, altered.Error())
	})
	return k
}

// writeKeystore returns the path of a file that has a key and its certificate.
func writeKeystore(t testing.TB, dir string) string {
	t.Helper()
	Certificate(t, dir)
	key, keyErr := os.ReadFile(filepath.Join(dir, "server.key"))
	certificate, certificateErr := os.ReadFile(filepath.Join(dir, "server.crt"))
	path := filepath.Join(dir, "keystore.pem")
	if err := errors.Join(keyErr, certificateErr, os.WriteFile(path, append(key, certificate...), 0o600)); err != nil {
		t.Fatal(err)
	}
	return path
}

// AwaitReplicas waits until every broker has caught up on every partition.
func (k *ReplicatedKafka) AwaitReplicas(t testing.TB) {
	t.Helper()
	Eventually(t, "all replicas to be in sync", func() bool {
		metadata, err := k.Admin.Metadata(t.Context())
		inSync := err == nil
		metadata.Topics.EachPartition(func(p kadm.PartitionDetail) { inSync = inSync && len(p.ISR) == len(k.Nodes) })
		return inSync
	})
}
