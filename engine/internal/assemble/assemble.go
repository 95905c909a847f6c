package assemble

import (
	"github.com/varve-cdc/varve/engine/internal/masking"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
	"github.com/varve-cdc/varve/streaming"
	"github.com/varve-cdc/varve/streaming/dataflow"
	"github.com/varve-cdc/varve/streaming/steps"
)

// Graph returns a job's graph with its masks, and the tables of its as-of joins. The store may be nil.
func Graph(j *plan.Job, store *state.Store, transforms map[string]streaming.Transformer) *dataflow.Graph {
	g := j.Graph()
	g.Store = store
	for i := range g.Streams {
		s := &g.Streams[i]
		if s.Upstream == "" {
			s.Masker = masking.ForReader(j, j.Before(s.Name)[0].Input, masking.UnusedBySteps(j, g, s.Name))
		}
		for at, step := range s.Steps {
			switch step := step.(type) {
			case steps.Transform:
				s.Transforms[at] = transforms[string(step)]
			case steps.Route:
				s.Transforms[at] = transforms[string(step.Transform)]
			case steps.AsOfJoin:
				table := newVersions(j.Pipeline, s.Name, at, step, store)
				table.collations = func(stored merge.Stored) (map[string]record.Collation, bool) {
					return collationsIn(j, g, step.Target, stored)
				}
				s.Histories[at] = table
			}
		}
	}
	return g
}

// CloseHistories closes the targets that a graph's as-of joins have opened.
func CloseHistories(g *dataflow.Graph) {
	for _, s := range g.Streams {
		for _, history := range s.Histories {
			history.(*versions).close()
		}
	}
}

// DropVersions empties the copies that as-of joins keep of tables. They are read again.
func DropVersions(j *plan.Job, store *state.Store) error {
	for _, s := range j.Streams {
		for i, step := range s.Steps {
			join, ok := step.(steps.AsOfJoin)
			if !ok {
				continue
			}
			if _, err := newVersions(j.Pipeline, s.Name, i, join, store).space.Recover(""); err != nil {
				return err
			}
		}
	}
	return nil
}
