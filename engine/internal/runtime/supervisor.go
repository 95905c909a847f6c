package runtime

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/monitor"
	"github.com/varve-cdc/varve/internal/wait"
	"github.com/varve-cdc/varve/merge"
)

// hasRunFile is an empty file in the pipeline's state folder, which is made when a source is first read.
const hasRunFile = "has-run"

// supervisor runs jobs side by side. One that fails is tried again for as long as another is well.
type supervisor struct {
	options Options
	jobs    []*plan.Job
	memory  int64 // This is the budget of each job.
	done    map[*plan.Job]chan struct{}
	stop    context.CancelFunc

	// hasRun says that an earlier daemon with this state folder has got as far as reading a source.
	hasRun bool

	mu       sync.Mutex
	failures map[*plan.Job]error
	started  map[*plan.Job]bool // These have got as far as reading their sources.
	fatal    bool
}

// Run runs some jobs until ctx ends or all have failed. They share a memory budget.
func Run(ctx context.Context, jobs []*plan.Job, options Options, memory int64) error {
	s := &supervisor{
		options: options, jobs: jobs, memory: memory / int64(len(jobs)),
		done: map[*plan.Job]chan struct{}{}, failures: map[*plan.Job]error{}, started: map[*plan.Job]bool{},
	}
	mark := filepath.Join(jobs[0].Pipeline.State, hasRunFile)
	_, err := os.Stat(mark)
	s.hasRun = err == nil
	// Without the mark, the next start is only less patient.
	s.options.onStart = sync.OnceFunc(func() { _ = os.WriteFile(mark, nil, 0o600) })
	// A folder that cannot be written stops the jobs too, which say how to mend it.
	_ = jobs[0].Plan.KeepNames(ctx, jobs)
	ctx, s.stop = context.WithCancel(ctx)
	defer s.stop()
	for _, j := range jobs {
		s.done[j] = make(chan struct{})
	}
	var running sync.WaitGroup
	for _, j := range jobs {
		running.Go(func() {
			defer close(s.done[j])
			s.run(ctx, j)
		})
	}
	running.Wait()
	var failures []error
	for _, j := range jobs {
		failures = append(failures, s.failures[j])
	}
	return errors.Join(failures...)
}

func (s *supervisor) run(ctx context.Context, j *plan.Job) {
	ctx, leave := monitor.Enter(ctx, j.Names()...)
	defer leave()
	for _, other := range s.jobs {
		if s.options.Once && j.LooksInto(other) && !s.leadsTo(other, j, nil) {
			<-s.done[other]
		}
	}
	for retries := 0; ; retries++ {
		// A job that has lasted is well again.
		recovered := time.AfterFunc(longestBackOff, func() { s.note(j, nil) })
		err := j.Explain(s.awaitServers(ctx, j))
		if !recovered.Stop() {
			retries = 0
		}
		if !s.note(j, err) || ctx.Err() != nil {
			return
		}
		if !reportFailure(ctx, s.options.Logger, err, retries) {
			return
		}
	}
}

// awaitServers runs a job, and has a daemon wait for a server that is down as it starts. Where the pipeline
// has never run, the address may be mistyped, so there is a limit to the tries.
func (s *supervisor) awaitServers(ctx context.Context, j *plan.Job) error {
	if s.options.Once || j.HasAny(s.options.FullRefresh) {
		return s.runJob(ctx, j)
	}
	waiting := recovery{log: s.options.Logger.With("flow", j.Names()[0]), once: !s.hasRun, started: true}
	return waiting.run(ctx, func(ctx context.Context) error { return s.runJob(ctx, j) })
}

func (s *supervisor) runJob(ctx context.Context, j *plan.Job) error {
	if j.Partitioned != nil {
		return runPartitions(ctx, j, s.options, s.memory)
	}
	r := newRunner(j, s.options, s.memory)
	err := r.run(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.started[j] = s.started[j] || r.recovery.started
	return err
}

// reportFailure tells the log and the board of an error that needs a person. It then waits
// for the next try, and reports whether that is due.
func reportFailure(ctx context.Context, log *slog.Logger, err error, retries int) bool {
	monitor.Of(ctx).Fail(monitor.Failed, err)
	delay := backOff(retries + 2)
	cause, fix := fault.Split(err)
	log.Error(cause, "again_in", delay.String(), "fix", fix)
	return wait.For(ctx, delay)
}

// leadsTo reports whether a job reads another's table, at any remove.
func (s *supervisor) leadsTo(from, to *plan.Job, seen []*plan.Job) bool {
	return slices.ContainsFunc(s.jobs, func(next *plan.Job) bool {
		if !from.LooksInto(next) || slices.Contains(seen, next) {
			return false
		}
		return next == to || s.leadsTo(next, to, append(slices.Clip(seen), next))
	})
}

// note takes how a job has ended, and reports whether to try it again. No job goes on after a mistake
// in the pipeline file, after a full refresh that failed, once another daemon has taken over, or where all have failed.
func (s *supervisor) note(j *plan.Job, err error) (again bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		if !s.fatal {
			delete(s.failures, j)
		}
		return false
	}
	s.failures[j] = err
	if fault.IsUsage(err) && !s.started[j] || errors.Is(err, merge.ErrFenced) || j.HasAny(s.options.FullRefresh) ||
		len(s.failures) == len(s.jobs) {
		s.fatal = true
		s.stop()
	}
	return !s.fatal && !s.options.Once
}
