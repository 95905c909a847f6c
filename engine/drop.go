package engine

import (
	"context"

	"github.com/varve-cdc/varve/config"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/internal/spec"
)

// Drop removes what a pipeline created in its sources, and says what that was.
// The target's tables stay.
func Drop(ctx context.Context, pipeline *config.Pipeline) (removed []string, err error) {
	compiled, err := plan.Load(ctx, spec.Of(pipeline))
	if err != nil {
		return nil, err
	}
	if err := checkNotACopy(ctx, compiled.Pipeline); err != nil {
		return nil, err
	}
	for _, j := range compiled.Jobs {
		for _, name := range j.Sources() {
			source, err := j.OpenSource(name, nil)
			if err != nil {
				return removed, j.Explain(err)
			}
			released, err := source.Release(ctx)
			removed = append(removed, released...)
			if err != nil {
				return removed, j.Explain(err)
			}
		}
	}
	return removed, nil
}
