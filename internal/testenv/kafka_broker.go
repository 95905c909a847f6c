package testenv

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/varve-cdc/varve/internal/localpg"
)

// KafkaPassword is that of every user of a KafkaBroker.
const KafkaPassword = "hunter2-kafka"

// KafkaBroker is Apache Kafka itself: one process, which is its own controller.
//
// Whoever comes to Brokers may do anything. At Guarded a client must log in, and has only the rights that Allow has
// given it. It logs in with PLAIN as alice or bob, or with OAUTHBEARER and an unsigned token.
type KafkaBroker struct {
	*KafkaCluster
	Guarded string

	open      string
	java, dir string
	process   *localpg.Process
}

// RealKafka starts a broker, which takes some seconds, and stops it when the test ends. It takes more lines for the
// broker's properties.
func RealKafka(t testing.TB, properties ...string) *KafkaBroker {
	t.Helper()
	ports := freePorts(t, "OPEN", "GUARDED", "CONTROLLER")
	voters := fmt.Sprint("1@127.0.0.1:", ports["CONTROLLER"])
	b := formatKafka(t, newClusterID(), ports, append([]string{"controller.quorum.voters=" + voters}, properties...))
	b.Start(t)
	b.KafkaCluster = connectKafka(t, []string{b.open})
	return b
}

func newClusterID() string { return rand.Text()[:21] + "A" }

// formatKafka prepares a broker's folder. The properties must name the voters, and override the usual ones.
func formatKafka(t testing.TB, clusterID string, ports map[string]int, properties []string) *KafkaBroker {
	t.Helper()
	b := &KafkaBroker{java: Program(t, "kafka", "java"), dir: t.TempDir()}
	logOnFailure(t, "Kafka", b.log)
	address := func(listener string) string { return fmt.Sprint("127.0.0.1:", ports[listener]) }
	b.open = address("OPEN")
	b.Guarded = address("GUARDED")
	const security = "org.apache.kafka.common.security."
	lines := append([]string{
		"process.roles=broker,controller", "node.id=1", "log.dirs=" + filepath.Join(b.dir, "data"),
		"controller.listener.names=CONTROLLER",
		"listeners=OPEN://" + address("OPEN") + ",GUARDED://" + b.Guarded + ",CONTROLLER://" + address("CONTROLLER"),
		"listener.security.protocol.map=OPEN:PLAINTEXT,GUARDED:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
		"inter.broker.listener.name=OPEN",
		"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users=User:ANONYMOUS",
		"sasl.enabled.mechanisms=PLAIN,OAUTHBEARER",
		fmt.Sprintf("listener.name.guarded.plain.sasl.jaas.config=%splain.PlainLoginModule required "+
			"user_alice=%[2]q user_bob=%[2]q;", security, KafkaPassword),
		"listener.name.guarded.oauthbearer.sasl.jaas.config=" + security + "oauthbearer.OAuthBearerLoginModule required " +
			`unsecuredLoginStringClaim_sub="broker";`,
		"auto.create.topics.enable=false", "group.initial.rebalance.delay.ms=0",
		"offsets.topic.replication.factor=1", "offsets.topic.num.partitions=1",
		"transaction.state.log.replication.factor=1", "transaction.state.log.min.isr=1",
		"transaction.state.log.num.partitions=1", "transaction.abort.timed.out.transaction.cleanup.interval.ms=200",
		"log.cleaner.backoff.ms=200", "log.cleaner.dedupe.buffer.size=4194304",
		"log.retention.check.interval.ms=200", "log.initial.task.delay.ms=0",
		// A broker that was killed cannot register again until its session has run out.
		"broker.session.timeout.ms=6000", "broker.heartbeat.interval.ms=500",
	}, properties...)
	if err := os.WriteFile(filepath.Join(b.dir, "server.properties"), []byte(strings.Join(lines, "\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	format := b.command("kafka.tools.StorageTool", "format", "--cluster-id", clusterID, "-c", "server.properties")
	if output, err := format.CombinedOutput(); err != nil {
		t.Fatalf("format Kafka's folder: %v\n%s", err, output)
	}
	return b
}

func (b *KafkaBroker) command(class string, args ...string) *exec.Cmd {
	return javaCommand(b.java, b.dir, "kafka.server.KafkaRaftServer", class, args...)
}

// javaCommand runs a class of an environment's jars. It logs warnings, and all that one logger has to say.
func javaCommand(java, dir, logger, class string, args ...string) *exec.Cmd {
	jvm := []string{
		"-cp", filepath.Join(filepath.Dir(java), "..", "jars", "*"), "-Xmx768M", "-XX:+UseSerialGC", "-XX:-UsePerfData",
		"-XX:TieredStopAtLevel=1", // A short life does not repay the optimising compiler.
		"-Djava.io.tmpdir=" + dir, "-Dfile.encoding=UTF-8",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dorg.slf4j.simpleLogger.log." + logger + "=info", class,
	}
	cmd := exec.Command(java, append(jvm, args...)...)
	cmd.Dir = dir
	return cmd
}

// startLogged starts a server that ends with the test, and waits until its log has some text.
func startLogged(t testing.TB, cmd *exec.Cmd, path, ready string) *localpg.Process {
	t.Helper()
	log, err := os.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	cmd.Stdout = log
	cmd.Stderr = log
	process, err := localpg.StartProcess(cmd, syscall.SIGKILL)
	if err != nil {
		t.Fatalf("start %s: %v", cmd.Path, err)
	}
	t.Cleanup(func() { process.End(syscall.SIGKILL) })
	Eventually(t, "a server's log to say: "+ready, func() bool {
		select {
		case <-process.Done():
			t.Fatal("the server stopped as it started")
		default:
		}
		text, _ := os.ReadFile(path)
		return bytes.Contains(text, []byte(ready))
	})
	return process
}

func (b *KafkaBroker) log() string {
	log, _ := os.ReadFile(filepath.Join(b.dir, "server.log"))
	return string(log)
}

// Start runs the broker again after Kill, and waits until it serves.
func (b *KafkaBroker) Start(t testing.TB) {
	t.Helper()
	b.startUntil(t, kafkaServes)
}

const kafkaServes = "Kafka Server started"

func (b *KafkaBroker) startUntil(t testing.TB, ready string) {
	t.Helper()
	b.process = startLogged(t, b.command("kafka.Kafka", "server.properties"), filepath.Join(b.dir, "server.log"), ready)
}

// Kill ends the broker at once.
func (b *KafkaBroker) Kill() { b.process.End(syscall.SIGKILL) }

// Signal sends the broker one, such as SIGSTOP.
func (b *KafkaBroker) Signal(signal syscall.Signal) { b.process.Signal(signal) }

// Allow gives a user some rights on the resources that an ACL names, and waits until the broker has them.
func (b *KafkaBroker) Allow(t testing.TB, user string, on *kadm.ACLBuilder, rights ...kadm.ACLOperation) {
	t.Helper()
	on = on.Allow("User:" + user).AllowHosts("*").Operations(rights...).ResourcePatternType(kadm.ACLPatternPrefixed)
	must(t, func(ctx context.Context) error {
		created, err := b.Admin.CreateACLs(ctx, on)
		for _, acl := range created {
			err = errors.Join(err, acl.Err)
		}
		return err
	})
	Eventually(t, "the broker to have the rights", func() bool {
		found, err := b.Admin.DescribeACLs(t.Context(), on)
		return err == nil && !slices.ContainsFunc(found, func(r kadm.DescribeACLsResult) bool { return r.Described == nil })
	})
}
