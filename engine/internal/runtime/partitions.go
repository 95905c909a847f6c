package runtime

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/monitor"
	"github.com/varve-cdc/varve/internal/share"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

const (
	// leastPartitionMemory is what a partition gets of the budget, however many there are.
	leastPartitionMemory = 32 << 20

	// partitionRetries is how often in a row a partition may fail for a reason that does not say it will
	// pass. Its last owner may still be at work, and leave the state or the target in any step.
	partitionRetries = 3

	// fencedPause gives a daemon that has lost its partitions the time to hear of that, before it takes one back.
	fencedPause = 3 * time.Second

	// partitionsAtOnce is for a run that is meant to end.
	partitionsAtOnce = 4

	// everyRound has a partition read its source and all its exchanges at once.
	everyRound = -1
)

// partitionedSource is a source whose partitions several daemons can share.
type partitionedSource interface {
	// Shares returns how many partitions there are. Unless the caller is to join, it fails while daemons have them.
	Shares(ctx context.Context, joining bool) (int, error)

	// Join takes part in the sharing until ctx ends.
	Join(ctx context.Context, timeout time.Duration, gained, lost func(partitions []int32)) error

	// PinEnds has all partitions of a run that is meant to end stop at what the source holds now.
	PinEnds(ctx context.Context) error

	// Share returns one partition of the source, and Shuffled one of an exchange.
	Share(part share.Share, needs share.Needs) capture.Source
	Shuffled(part share.Share, topic string, setsAside bool) capture.Source
}

// partitions runs a job once for each partition that the source's group gives this daemon.
// The group only says which to run. What keeps two daemons apart is each partition's own epoch.
type partitions struct {
	job     *plan.Job
	options Options
	sources map[string]partitionedSource
	count   int
	memory  int64 // This is the budget of each.

	// graphName is that under which each stores its graph.
	graphName string

	mu      sync.Mutex
	running map[int32]func() // Each stops its partition, and waits for that.
}

func runPartitions(ctx context.Context, j *plan.Job, options Options, memory int64) error {
	if j.HasAny(options.FullRefresh) {
		return fault.Usage("--full-refresh cannot reach the state of other daemons").
			Fix("begin a new history, with another name for the flow and another `into`")
	}
	p, err := openPartitions(ctx, j, options, memory)
	if err != nil {
		return err
	}
	if options.Once {
		return p.runOnce(ctx)
	}
	return (&recovery{log: options.Logger, started: true}).run(ctx, p.runInGroup)
}

// openPartitions refuses a run that is meant to end while daemons are in the group.
func openPartitions(ctx context.Context, j *plan.Job, options Options, memory int64) (*partitions, error) {
	p := &partitions{job: j, options: options, sources: map[string]partitionedSource{}, running: map[int32]func(){}}
	for _, name := range j.Sources() {
		if err := p.openSource(ctx, name); err != nil {
			return nil, err
		}
	}
	p.memory = max(memory/int64(p.count), leastPartitionMemory)
	return p, p.keepNotes(ctx)
}

// openSource refuses a source that has another number of partitions than those before it.
func (p *partitions) openSource(ctx context.Context, name string) error {
	opened, err := p.job.OpenSource(name, p.options.Logger.With("source", name))
	if err != nil {
		return err
	}
	p.sources[name] = opened.(partitionedSource)
	count, err := p.sources[name].Shares(ctx, !p.options.Once)
	if err != nil {
		return err
	}
	if p.count != 0 && count != p.count {
		return fault.Usage("the source %s has %d partitions, and is joined with %s, which has %d",
			name, count, p.job.Partitioned.Source, p.count).
			Fix("read topics that have the same number, or remove scale_out")
	}
	p.count = count
	return nil
}

// leader returns the source whose group divides the partitions, and whose cluster has the exchanges.
func (p *partitions) leader() partitionedSource { return p.sources[p.job.Partitioned.Source] }

// taskFor returns the job for one partition.
func (p *partitions) taskFor(number int) *plan.Job {
	return p.job.Partitioned.TaskFor(share.Share{Number: number, Of: p.count}, p.graphName)
}

// runOnce runs every partition, and so needs no group. All must have sent their rows into an exchange before any
// reads that.
func (p *partitions) runOnce(ctx context.Context) error {
	if err := p.discardStale(ctx); err != nil {
		return err
	}
	for _, source := range p.sources {
		if err := source.PinEnds(ctx); err != nil {
			return err
		}
	}
	for round := range p.job.Partitioned.Rounds {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(partitionsAtOnce)
		for number := range p.count {
			group.Go(func() error { return p.run(ctx, number, round) })
		}
		if err := group.Wait(); err != nil {
			return err
		}
	}
	return nil
}

func (p *partitions) runInGroup(ctx context.Context) error {
	if err := p.discardStale(ctx); err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	gained := func(numbers []int32) { p.take(ctx, numbers, fail) }
	err := p.leader().Join(ctx, p.job.Partitioned.ScaleOut.SessionTimeout, gained, p.release)
	p.release(p.numbers())
	if errors.Is(err, context.Canceled) {
		return context.Cause(ctx)
	}
	return err
}

// take starts some partitions. One that fails calls fail.
func (p *partitions) take(ctx context.Context, numbers []int32, fail func(error)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	monitor.Of(ctx).Reading()
	for _, number := range numbers {
		if p.running[number] != nil || int(number) >= p.count { // The source finds a topic that has grown.
			continue
		}
		own, stop := context.WithCancel(ctx)
		var running sync.WaitGroup
		running.Go(func() {
			if err := p.run(own, int(number), everyRound); err != nil {
				fail(err)
			}
		})
		p.running[number] = func() {
			stop()
			running.Wait()
		}
	}
	if len(numbers) > 0 {
		p.options.Logger.Info("took partitions",
			"partitions", fmt.Sprint(slices.Sorted(maps.Keys(p.running))), "of", p.count)
	}
}

// numbers returns those of the partitions that run.
func (p *partitions) numbers() []int32 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.running))
}

// release commits what some partitions have read, and stops them.
func (p *partitions) release(numbers []int32) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var stopping sync.WaitGroup
	for _, number := range numbers {
		if stop := p.running[number]; stop != nil {
			stopping.Go(stop)
			delete(p.running, number)
		}
	}
	stopping.Wait()
	if len(numbers) > 0 {
		p.options.Logger.Info("gave up partitions", "partitions", fmt.Sprint(numbers))
	}
}

// run runs one partition until ctx ends, or in one round of a run that is meant to end.
func (p *partitions) run(ctx context.Context, number, round int) error {
	part := share.Share{Number: number, Of: p.count}
	task := p.taskFor(number)
	options := p.optionsFor(part, round)
	ctx, leave := monitor.Enter(ctx, task.Names()...)
	defer leave()
	own := &recovery{log: options.Logger, once: options.Once, started: true}
	failures := 0
	err := own.run(ctx, func(ctx context.Context) error {
		began := time.Now()
		err := task.Explain(newRunner(task, options, p.memory).run(ctx))
		own.leastPause = 0
		if time.Since(began) > longestBackOff {
			failures = 0
			own.retries = 0
		}
		fenced := errors.Is(err, merge.ErrFenced)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return context.Canceled // That is no failure: whoever has it next starts from its last commit.
		case fault.IsUsage(err) || fenced && options.Once:
			return err
		case fenced:
			own.leastPause = fencedPause
		case !fault.IsTransient(err):
			failures++
			if failures > partitionRetries {
				return err
			}
		}
		return fault.Transient(err)
	})
	if err != nil {
		return fmt.Errorf("partition %d: %w", number, err)
	}
	return nil
}

func (p *partitions) optionsFor(part share.Share, round int) Options {
	partitioned := p.job.Partitioned
	options := p.options
	options.Logger = options.Logger.With("partition", part.Number)
	options.Progress = nil // There would be a bar for each.
	options.partitioned = partitioned
	options.share = part
	options.Sources = map[string]capture.Source{}
	for name, source := range p.sources {
		options.Sources[name] = source.Share(part, partitioned.Needs(name))
	}
	for _, e := range partitioned.Exchanges {
		options.Sources[e.Name] = p.leader().Shuffled(part, e.Topic, e.SetsAside)
	}
	for name, source := range options.Sources {
		if !isRead(partitioned.Exchange(name), round) {
			options.Sources[name] = idleSource{source}
		}
	}
	return options
}

// isRead reports whether a round reads an exchange, or for the zero value a source. An exchange is read in all later
// rounds too, since one side of a join may have waited for the other.
func isRead(e plan.Exchange, round int) bool {
	if e.Round == 0 {
		return round == everyRound || round == 0
	}
	return round == everyRound || round >= e.Round
}

// idleSource has nothing to give in this round.
type idleSource struct{ capture.Source }

func (s idleSource) Open(ctx context.Context, tables capture.Selection) (capture.Session, error) {
	session, err := s.Source.Open(ctx, tables)
	return idleSession{session}, err
}

type idleSession struct{ capture.Session }

func (idleSession) Run(context.Context, capture.Start, func(record.Chunk) error) error { return nil }
