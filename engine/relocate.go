package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/varve-cdc/varve/config"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/query"
	"github.com/varve-cdc/varve/targets/iceberg"
)

// Relocation describes what Relocate has found in one warehouse.
type Relocation = iceberg.RelocationReport

// RelocateOptions say how to relocate.
type RelocateOptions struct {
	// DryRun only checks that the files are there, and changes nothing.
	DryRun bool

	// Report, unless nil, is told of each warehouse once that is done.
	Report func(target string, r Relocation)

	Logger *slog.Logger
}

// relocator is the connector of a target whose files name each other by absolute locations.
type relocator interface {
	PlanRelocation(context.Context, *slog.Logger) (*iceberg.Relocation, error)
}

// Relocate makes each warehouse that was moved or copied usable where the pipeline says it is. It touches nothing
// where the warehouse was, and may be interrupted and called again.
func Relocate(ctx context.Context, pipeline *config.Pipeline, options RelocateOptions) error {
	targets := spec.Of(pipeline).Targets
	for _, name := range slices.Sorted(maps.Keys(targets)) {
		warehouse, movable := targets[name].Tables.(relocator)
		if !movable {
			continue
		}
		report, err := relocate(ctx, warehouse, options)
		if err != nil {
			return fmt.Errorf("target %s: %w", name, err)
		}
		if options.Report != nil {
			options.Report(name, report)
		}
	}
	return nil
}

func relocate(ctx context.Context, warehouse relocator, options RelocateOptions) (Relocation, error) {
	relocation, err := warehouse.PlanRelocation(ctx, spec.LoggerOrSilence(options.Logger))
	if err != nil {
		return Relocation{}, err
	}
	if !options.DryRun {
		err = relocation.Apply(ctx)
	}
	return relocation.RelocationReport, cmp.Or(err, relocation.Close())
}

// checkNotACopy is for a command that needs no target, and would harm the original's flows if it were run for a copy.
// It passes over a target that cannot be read.
func checkNotACopy(ctx context.Context, p *spec.Pipeline) error {
	const patience = 5 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, name := range slices.Sorted(maps.Keys(p.Targets)) {
		if _, movable := p.Targets[name].Tables.(relocator); !movable {
			continue
		}
		err := query.EachTarget(query.WithOnly(p, name), nil, func(_ string, target merge.Target) error {
			_, err := target.Flows(ctx)
			return err
		})
		if errors.Is(err, iceberg.ErrMoved) {
			return err
		}
	}
	return nil
}
