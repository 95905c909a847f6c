package verify

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/engine/internal/audit"
	"github.com/varve-cdc/varve/engine/internal/audit/recompute"
	"github.com/varve-cdc/varve/engine/internal/masking"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/engine/internal/selection"
	"github.com/varve-cdc/varve/internal/wait"
	"github.com/varve-cdc/varve/record"
)

// mirror follows the tables that some views are computed from: it takes a snapshot of each
// database, and goes on reading its log. Each stream that reads a table has a replica of its own, with its own masks.
type mirror struct {
	*plan.Job
	options Options
	sources map[string]*mirroredSource

	cancel  context.CancelFunc
	reading sync.WaitGroup

	mu sync.Mutex // guards the sources and their replicas while they are read
}

type mirroredSource struct {
	session  capture.Session
	replicas map[string]*replica // by stream
	position record.Position     // of the last whole transaction that has been read
	copied   bool                // the snapshot has been read
	ended    bool
	err      error
}

type replica struct {
	audit.Replica
	selects func(record.Name) bool
	masks   *masking.Masker
}

// observe pins the log of each database that some views are computed from. The caller closes the mirror, after an
// error too.
func observe(ctx context.Context, j *plan.Job, views []*verifiedView, options Options) (*mirror, error) {
	m := &mirror{Job: j, options: options, sources: map[string]*mirroredSource{}, cancel: func() {}}
	for _, v := range views {
		for _, s := range m.readersFor(v) {
			name := s.Input.Source
			if m.sources[name] == nil {
				source, err := j.OpenSource(name, options.Logger)
				if err != nil {
					return m, err
				}
				session, err := source.Observe(ctx, selection.OfJob(j, name))
				if err != nil {
					return m, err
				}
				m.sources[name] = &mirroredSource{session: session, replicas: map[string]*replica{}}
			}
			m.sources[name].replicas[s.Name] = &replica{selects: s.Input.Selects, masks: masking.ForReplica(j, s)}
		}
	}
	return m, nil
}

// readersFor returns the streams that read a database for a view, unless that is not compared.
func (m *mirror) readersFor(v *verifiedView) []plan.Stream {
	return slices.DeleteFunc(m.Before(v.stream.Name), func(s plan.Stream) bool {
		return s.Upstream != "" || v.obstacle != ""
	})
}

// takeSnapshots starts to read each log from the earliest of some views' commits, and returns once it has the
// snapshots.
func (m *mirror) takeSnapshots(ctx context.Context, views []*verifiedView) error {
	var reading context.Context
	reading, m.cancel = context.WithCancel(ctx)
	for name, source := range m.sources {
		start := m.startOf(name, views)
		if len(start.Tables) == 0 {
			source.ended = true
			continue
		}
		m.reading.Go(func() {
			err := source.session.Run(reading, start, func(chunk record.Chunk) error { return m.take(source, start, chunk) })
			m.mu.Lock()
			defer m.mu.Unlock()
			source.ended = true
			source.err = err
		})
	}
	for _, source := range m.sources {
		if err := m.await(ctx, source, func() bool { return source.copied }); err != nil {
			return err
		}
	}
	return nil
}

// startOf returns where a source is read from. It gives an obstacle to a view whose commit does not say.
func (m *mirror) startOf(source string, views []*verifiedView) capture.Start {
	start := capture.Start{
		Tables: map[record.Name]capture.Known{}, WholeSnapshots: true,
		Progress: plan.ProgressOf(m.options.Progress, source),
	}
	for _, v := range views {
		if !slices.ContainsFunc(m.readersFor(v), func(s plan.Stream) bool { return s.Input.Source == source }) {
			continue
		}
		read := v.positionIn(source)
		if read.Checkpoint == nil {
			v.obstacle = "its last commit does not say how far the source had been read; run `varve run --once`, " +
				"and verify again"
			continue
		}
		if start.Checkpoint == nil || read.Checkpoint.Position < start.Checkpoint.Position {
			start.Checkpoint = read.Checkpoint
		}
		for name, table := range read.Tables {
			if known, has := start.Tables[name]; !has || table.Checkpoint.Position < known.Checkpoint.Position {
				start.Tables[name] = capture.Known{
					Origin: table.Origin, Checkpoint: table.Checkpoint, Stale: "it is being verified",
				}
			}
		}
	}
	return start
}

func (m *mirror) take(source *mirroredSource, start capture.Start, chunk record.Chunk) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	copied := true
	for _, r := range source.replicas {
		for _, change := range chunk.Changes {
			if !r.selects(change.Schema.Name) {
				continue
			}
			if err := r.masks.Pass(&change); err != nil {
				return err
			}
			if err := r.Take(&change); err != nil {
				return err
			}
		}
		for name := range start.Tables {
			copied = copied && (r.Copied() || !r.selects(name))
		}
	}
	if chunk.End != nil {
		source.position = chunk.End.Position
		source.copied = copied
	}
	return nil
}

// await returns once a condition holds, which it tests under the lock, or the source has ended.
func (m *mirror) await(ctx context.Context, source *mirroredSource, holds func() bool) error {
	for {
		m.mu.Lock()
		done := source.ended || holds()
		err := source.err
		m.mu.Unlock()
		if done {
			return err
		}
		if !wait.For(ctx, catchUpPoll/10) {
			return ctx.Err()
		}
	}
}

// all reports whether a test holds for each replica of a view, with the view's position in its source.
func (m *mirror) all(v *verifiedView, test func(*replica, record.Position) bool) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return !slices.ContainsFunc(m.readersFor(v), func(s plan.Stream) bool {
		return !test(m.sources[s.Input.Source].replicas[s.Name], v.positionIn(s.Input.Source).Checkpoint.Position)
	})
}

// isAheadOf reports whether a snapshot has changes that a view has not committed.
func (m *mirror) isAheadOf(v *verifiedView) bool {
	return !m.all(v, func(r *replica, at record.Position) bool { return !r.Behind(at) })
}

// holds reports whether the tables are known as they were at a view's commit.
func (m *mirror) holds(v *verifiedView) bool { return m.all(v, (*replica).Holds) }

// readUpTo waits until the logs have been read as far as a view has them.
func (m *mirror) readUpTo(ctx context.Context, v *verifiedView) error {
	for _, s := range m.readersFor(v) {
		source := m.sources[s.Input.Source]
		goal := v.positionIn(s.Input.Source).Checkpoint.Position
		if err := m.await(ctx, source, func() bool { return source.position >= goal }); err != nil {
			return err
		}
	}
	return nil
}

// tableOf returns the table that a stream reads, as of a view's commit. The mirror must have been stopped.
func (m *mirror) tableOf(s plan.Stream, v *verifiedView) (recompute.Relation, error) {
	r := m.sources[s.Input.Source].replicas[s.Name]
	if !r.Copied() {
		return recompute.Relation{}, errors.New("the source gave no snapshot of its table")
	}
	if r.LacksKept() {
		return recompute.Relation{}, errors.New("it keeps the rows of detached partitions, which the source no longer has")
	}
	return r.AsOf(v.positionIn(s.Input.Source).Checkpoint.Position), nil
}

// stop ends the reading of the logs.
func (m *mirror) stop() {
	m.cancel()
	m.reading.Wait()
}

func (m *mirror) close() {
	m.stop()
	for _, source := range m.sources {
		_ = source.session.Close() // an observer has nothing to deliver
		for _, r := range source.replicas {
			_ = r.Close() // its file has no name any more
		}
	}
}
