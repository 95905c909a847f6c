package engine

import (
	"context"

	"github.com/varve-cdc/varve/config"
	"github.com/varve-cdc/varve/internal/spec"
)

// Drop removes what a pipeline created in its sources, and says what that was.
// The target's tables stay.
func Drop(ctx context.Context, pipeline *config.Pipeline) (removed []string, err error) {
	p := spec.Of(pipeline)
	for _, j := range jobsOf(p) {
		for _, name := range j.sources() {
			source, err := j.openSource(name, loggerOrSilence(nil))
			if err != nil {
				return removed, inJob(j, err)
			}
			released, err := source.Release(ctx)
			if removed = append(removed, released...); err != nil {
				return removed, inJob(j, err)
			}
		}
	}
	return removed, nil
}
