package engine

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/config"
	"github.com/varve-cdc/varve/engine/internal/erase"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/engine/internal/runtime"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/query"
	"github.com/varve-cdc/varve/query/sql"
)

// ForgetOptions say what to erase: a key or a column.
type ForgetOptions struct {
	Table  string            // as on the command line
	Key    map[string]string // the text of each key column's value, as Query gives it before any mask
	Column string

	// AllowAgain erases nothing, and lets what was forgotten be stored from now on.
	AllowAgain bool

	// Confirm, unless nil, is told the tables and how many of their versions will change, and may call it off with
	// an error.
	Confirm func(table string, versions int64) error

	Logger *slog.Logger
}

// Forget erases a key's or a column's whole history: from a table in all its flow's destinations, the copies that
// full refreshes have set aside, their old snapshots, and the flow's quarantine, state and checkpoints. Before
// Confirm, it warns of each step that has to keep it. It records that without the value, and the flow stores no
// more of it. A daemon that is running does the job. It returns how many versions the tables had of it.
func Forget(ctx context.Context, pipeline *config.Pipeline, options ForgetOptions) (versions int64, err error) {
	p := spec.Of(pipeline)
	if (options.Key == nil) == (options.Column == "") {
		return 0, fault.Usage("forget takes a key or a column").
			Fix("give either --key COLUMN=VALUE or --column NAME")
	}
	logger := spec.LoggerOrSilence(options.Logger)
	compiled, err := plan.Load(ctx, p)
	if err != nil {
		return 0, err
	}
	targetName, name, err := query.ResolveTable(ctx, p, options.Table)
	if err != nil {
		return 0, err
	}
	subject := erase.Subject{Key: options.Key, Column: options.Column, AllowAgain: options.AllowAgain}
	owner, aims, err := erase.AimAll(ctx, compiled, targetName, name, subject, logger)
	if err != nil {
		return 0, err
	}
	run := runtime.Options{Logger: logger}
	remnants, err := runtime.Remnants(ctx, owner, aims, run)
	if err != nil {
		return 0, err
	}
	if !options.AllowAgain {
		erase.WarnOfOthers(owner, aims, logger)
	}
	for _, r := range remnants {
		logger.Warn("forget cannot erase it from a step's state", "step", r.Step, "cause", r.Cause, "fix", r.Fix)
	}
	tables, versions := erase.Summarize(aims)
	if options.Confirm != nil {
		if err := options.Confirm(tables, versions); err != nil {
			return 0, err
		}
	}
	if err := runtime.Forget(ctx, owner, aims, run); err != nil {
		return 0, err
	}
	if options.AllowAgain {
		erase.WarnOfLostState(owner, aims, logger)
		return 0, nil
	}
	if len(remnants) > 0 {
		logger.Warn("the table is clean, and the state of the steps that are named above is not")
	}
	erase.WarnOfLookalikes(aims, logger)
	if err := sql.Forget(p.State); err != nil {
		return versions, fmt.Errorf("the table is clean, and the cache of SQL is not yet: %w", err)
	}
	return versions, forgetInOtherJobs(ctx, owner, aims, run)
}

// forgetInOtherJobs cleans the copies of the tables that other jobs keep for their as-of joins.
func forgetInOtherJobs(ctx context.Context, owner *plan.Job, aims []erase.Aim, run runtime.Options) error {
	for _, j := range owner.Plan.Jobs {
		if j == owner || !slices.ContainsFunc(j.Streams, func(s plan.Stream) bool { return erase.JoinsTo(s, aims) }) {
			continue
		}
		if j.Partitioned != nil {
			run.Logger.Warn("an asof_join with scale_out keeps its copies of the table until it starts again",
				"flows", strings.Join(j.Names(), ","), "fix", "restart its daemons")
			continue
		}
		if err := runtime.ForgetInJoins(ctx, j, run); err != nil {
			return fmt.Errorf("the table is clean, and the copy that an asof_join keeps of it is not yet: %w", err)
		}
	}
	return nil
}
