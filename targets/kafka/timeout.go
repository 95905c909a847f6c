package kafka

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varve-cdc/varve/internal/fault"
)

const (
	firstTimeout    = time.Minute
	shortestTimeout = time.Second
	// longestTimeout is far above what any broker allows by default.
	longestTimeout = 24 * time.Hour
)

// Timeout is how long the brokers let a transaction stay open. Readers of committed messages wait that long for a
// daemon that has died, so it begins short. It is doubled whenever a batch has needed more, as far as the brokers allow.
// It outlasts the targets of one flow. Its zero value is ready for use.
type Timeout struct {
	mu      sync.Mutex
	current time.Duration
	// refused, unless zero, is the shortest that the brokers have not allowed.
	refused time.Duration
}

func (t *Timeout) get() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.current = cmp.Or(t.current, firstTimeout)
	return t.current
}

// shorten is for a timeout that the brokers have refused. It reports whether there is a shorter one to try.
func (t *Timeout) shorten() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.refused = t.current
	t.current = max(t.current*3/4, shortestTimeout)
	return t.current < t.refused
}

func (t *Timeout) lengthen() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.refused == 0 {
		t.current = min(2*t.current, longestTimeout)
	}
}

// producer is a transactional id's number and epoch.
type producer struct {
	id    int64
	epoch int16
}

// excuseTimeout marks the failure of a transaction as one that may pass, if the brokers have ended it for taking too long.
// They then answer as if another daemon had taken over.
func (t *Target) excuseTimeout(ctx context.Context, failure error) error {
	ended := errors.Is(failure, kerr.ProducerFenced) || errors.Is(failure, kerr.InvalidProducerEpoch) ||
		errors.Is(failure, kerr.InvalidTxnState) || errors.Is(failure, kerr.TransactionAbortable)
	if !ended || t.began.IsZero() {
		return failure
	}
	timeout := t.options.Timeout.get()
	if time.Since(t.began) < timeout || !t.isLastProducer(ctx) {
		return failure
	}
	t.options.Timeout.lengthen()
	return fault.Transient(fault.Errorf("a transaction on Kafka was open for more than %s, so the brokers have ended it",
		timeout.Round(time.Second)).
		Fix("none, as it is sent again; if that recurs, raise the brokers' transaction.max.timeout.ms"))
}

// isLastProducer reports whether the transactional id has had no producer since this one. To end a transaction, the
// brokers raise its epoch by one, and a successor raises it again. It only asks, since to take the id back would end
// the transaction of a successor.
func (t *Target) isLastProducer(ctx context.Context) bool {
	request := kmsg.NewPtrDescribeTransactionsRequest()
	request.TransactionalIDs = []string{t.options.Transaction}
	response, err := request.RequestWith(ctx, t.client)
	if err != nil || len(response.TransactionStates) != 1 {
		return false
	}
	now := response.TransactionStates[0]
	return now.ErrorCode == 0 && now.ProducerID == t.producer.id && now.ProducerEpoch <= t.producer.epoch+1
}
