package engine

import (
	"context"
	"slices"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/internal/autocdc"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/record"
)

// guard returns what an attempt's changes pass through first.
func (r *runner) guard() *guard {
	if r.behind != nil {
		return r.behind.writerGuard(r.flow)
	}
	return flowGuard(r.pipeline, r.flow, r.Logger)
}

// openStage opens Auto CDC, and tells it what it must not store.
func (r *runner) openStage(ctx context.Context, c autocdc.Config) (_ *autocdc.Stage, err error) {
	if err := saveMaskKey(r.pipeline.MaskKey, r.Logger); err != nil {
		return nil, err
	}
	if c.Forgotten, err = forgottenIn(ctx, r.target, r.flow); err != nil {
		return nil, err
	}
	c.Redact, c.Admit = redactor(r.pipeline, r.flow), r.own.refuse
	if c.Writer.Progress() == nil && r.pipeline.FeedOf(r.flow) == nil {
		uncopied := slices.DeleteFunc(slices.Clone(c.Tables), func(table *record.Schema) bool {
			return slices.ContainsFunc(c.Committed, func(c autocdc.Committed) bool { return c.Source == table.Name })
		})
		c.Suspended = append(r.own.founding(r.flow, uncopied), c.Suspended...)
	}
	return autocdc.Open(ctx, c)
}

// prepare keeps the masks' key, and has the job's flows ignore the tables that are new to them.
func (r *jobRun) prepare(ctx context.Context, sources map[string]capture.Source) error {
	for i, flow := range r.flows {
		if flow.OnNewTable != "ignore" {
			continue
		}
		own, err := rosterOf(ctx, r.pipeline, flow, sources[flow.Source])
		if err != nil {
			return err
		}
		r.job = new(*r.job) // others have it too
		r.flows = slices.Clone(r.flows)
		r.flows[i] = own.restrict(flow)
	}
	return saveMaskKey(r.pipeline.MaskKey, r.Logger)
}

// wantsLabels reports whether a flow stores what its source calls a transaction.
func wantsLabels(flow spec.Flow) bool {
	return slices.ContainsFunc(allOptions(flow), func(o spec.AutoCDC) bool {
		return slices.Contains(o.MetadataColumns, "transaction") || slices.Contains(o.MetadataColumns, "position")
	})
}
