package runtime

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/monitor"
	"github.com/varve-cdc/varve/internal/wait"
)

const (
	firstBackOff   = 250 * time.Millisecond
	longestBackOff = 30 * time.Second

	standbyPoll = time.Second

	// onceRetries bounds the retries in a row of a run that is meant to end.
	onceRetries = 6
)

// recovery is the one loop that starts work again after an error. What it does depends on the error's class:
//
//   - One that has a remedy, such as a lost state folder, is mended, and the work starts again at once.
//   - Where another daemon has the source, this one waits as a standby.
//   - A transient one is waited out, with back-off.
//   - Any other needs a person, and is returned.
type recovery struct {
	log  *slog.Logger
	once bool

	// mend returns nil where it has removed an error's cause, and otherwise the error that stands. It may be nil.
	mend func(ctx context.Context, cause error) error

	// refreshes says that the work begins with a full refresh. That must not wait as
	// a standby, or it would take effect at some later failover.
	refreshes bool

	// defers says that transient errors are for an outer loop.
	defers bool

	// started says that an attempt has got as far as reading its source. Until then a server that
	// cannot be reached may be a mistake in the pipeline file, and the supervisor decides whether to wait for it.
	started bool

	retries    int           // These are counted since the last commit.
	leastPause time.Duration // This is for the next retry.
}

// run makes attempts until one succeeds, ctx ends, or an error needs a person.
func (r *recovery) run(ctx context.Context, attempt func(context.Context) error) error {
	standing := false
	for {
		err := attempt(ctx)
		if err == nil {
			return nil
		}
		if r.mend != nil {
			if err = r.mend(ctx, err); err == nil {
				continue
			}
		}

		var delay time.Duration
		switch {
		case ctx.Err() != nil && (errors.Is(err, context.Canceled) || fault.IsTransient(err)):
			return nil
		case fault.IsClaimed(err) && !r.once && (r.started || !r.refreshes):
			monitor.Of(ctx).Waiting()
			if !standing {
				r.log.Info("waiting as a standby, to take over when the other daemon ends", "cause", fault.Cause(err))
			}
			standing = true
			r.retries = 0
			delay = standbyPoll
		case r.outlasts(err, standing):
			monitor.Of(ctx).Fail(monitor.Retrying, err)
			standing = standing && !r.started
			delay = max(backOff(r.retries), r.leastPause)
			r.retries++
			r.warn(err, delay)
		default:
			return err
		}
		if !wait.For(ctx, delay) {
			return nil
		}
	}
}

func (r *recovery) warn(err error, delay time.Duration) {
	details := []any{"in", delay.String(), "cause", fault.Cause(err)}
	if _, fix := fault.Split(err); fix != "" {
		details = append(details, "fix", fix)
	}
	r.log.Warn("starting again from the last commit", details...)
}

// outlasts reports whether an error is worth waiting out.
func (r *recovery) outlasts(err error, standing bool) bool {
	if !fault.IsTransient(err) || r.defers || r.once && r.retries >= onceRetries {
		return false
	}
	return r.started || standing || fault.IsContended(err)
}

func backOff(retries int) time.Duration { return min(firstBackOff<<min(retries, 10), longestBackOff) }
