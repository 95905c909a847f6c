package runtime

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/varve-cdc/varve/autocdc/stage"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/internal/wait"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/dataflow"
)

// expiryInterval returns how often a flow looks for versions to drop, or zero if it keeps all.
func expiryInterval(w plan.Writer) (interval time.Duration) {
	for _, o := range w.AllOptions() {
		if own := min(max(o.Retain/10, time.Second), time.Hour); o.Retain > 0 {
			interval = min(cmp.Or(interval, own), own)
		}
	}
	return interval
}

// runRetaining runs a flow, and drops old versions meanwhile: at the start and now and then,
// whether changes come or not, or else when a run that ends has committed.
func (w *writer) runRetaining(ctx context.Context, autoCDC *stage.Stage, flow dataflow.Flow, p pass) error {
	expire := func() error { return autoCDC.Expire(context.WithoutCancel(ctx), w.target.Open) }
	if !w.share.Whole() { // The state may still have versions that another writer has dropped from the table.
		if err := expire(); err != nil {
			return err
		}
	}
	interval := expiryInterval(w.Writer)
	if interval == 0 {
		return flow.Run(ctx)
	}
	if p.once {
		if err := flow.Run(ctx); err != nil || ctx.Err() != nil {
			return err
		}
		return expire()
	}
	sink := &sharedSink{Sink: flow.Sink}
	flow.Sink = sink
	running, stop := context.WithCancel(ctx)
	var expiring sync.WaitGroup
	expiring.Go(func() {
		defer stop()
		for sink.use(expire) == nil {
			if !wait.For(running, interval) {
				return
			}
		}
	})
	err := flow.Run(running)
	stop()
	expiring.Wait()
	return cmp.Or(sink.err, err)
}

// sharedSink lets two goroutines take turns at a sink, until either has met an error.
type sharedSink struct {
	dataflow.Sink
	mu  sync.Mutex
	err error
}

func (s *sharedSink) use(work func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.err = work()
	}
	return s.err
}

func (s *sharedSink) Write(ctx context.Context, chunk *record.Chunk) error {
	return s.use(func() error { return s.Sink.Write(ctx, chunk) })
}

func (s *sharedSink) Commit(ctx context.Context) (checkpoint *record.Checkpoint, err error) {
	err = s.use(func() (err error) {
		checkpoint, err = s.Sink.Commit(ctx)
		return err
	})
	return checkpoint, err
}
