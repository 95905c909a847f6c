package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/engine/internal/erase"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/internal/objectstore"
	"github.com/varve-cdc/varve/internal/share"
	"github.com/varve-cdc/varve/state"
	"github.com/varve-cdc/varve/streaming/dataflow"
)

// forgetInPartitions is for a job that scales out, whose daemons are stopped. It records the erasure,
// and cleans the tables as each partition in turn. Then it runs every partition to its end,
// which finds the state older than the record, and cleans that and its checkpoints.
func forgetInPartitions(ctx context.Context, j *plan.Job, aims []erase.Aim, options Options) error {
	options.Once = true
	p, err := openPartitions(ctx, j, options, j.Pipeline.Memory)
	if err != nil {
		return err
	}
	for _, a := range aims {
		if err := p.eraseTables(ctx, a.Request); err != nil {
			return err
		}
	}
	if aims[0].Request.Allow {
		return nil
	}
	if err := cmp.Or(p.runOnce(ctx), ctx.Err()); err != nil {
		return fmt.Errorf("the table is clean, and the state of its partitions is not yet: %w", err)
	}
	options.Logger.Warn("the state folders of other daemons keep it until those start again",
		"fix", "start them, or delete the folders of those that will not run again")
	return nil
}

// eraseTables fences each partition. In Iceberg each has files of its own, while in a database the last can erase
// for all.
func (p *partitions) eraseTables(ctx context.Context, f *erase.Request) error {
	w := *p.job.Writer(f.Flow)
	declared := p.job.Pipeline.Targets[w.Target]
	target, err := declared.Open(nil)
	if err != nil {
		return err
	}
	defer target.Close()
	if err := f.Record(ctx, target, w); err != nil || f.Allow {
		return err
	}
	for number := range p.count {
		claim, err := target.Acquire(ctx, share.Share{Number: number, Of: p.count}.Name(w.Name))
		if err != nil {
			return err
		}
		if declared.Database != "" && number < p.count-1 {
			continue
		}
		if leftOver, err := f.EraseTables(ctx, p.job, w, target, claim); err != nil || leftOver != nil {
			return cmp.Or(err, leftOver)
		}
	}
	return nil
}

// remnantsInPartitions refuses while daemons run. An erasure cannot be traced through an exchange.
func remnantsInPartitions(
	ctx context.Context, j *plan.Job, aims []erase.Aim, options Options,
) (remnants []dataflow.Remnant, err error) {
	options.Once = true
	if _, err := openPartitions(ctx, j, options, j.Pipeline.Memory); err != nil || aims[0].Request.Allow {
		return nil, err
	}
	store, err := state.Scratch() // Without the columns that a partition has seen, a column may be from either side of a join.
	if err != nil {
		return nil, err
	}
	defer func() { err = cmp.Or(err, store.Close()) }()
	var wanted []*erase.Request
	for _, a := range aims {
		wanted = append(wanted, a.Request)
	}
	if remnants, err = erase.FindRemnants(ctx, j.Partitioned.Task, store, wanted); err != nil {
		return nil, err
	}
	before := j.Before(j.Writer(wanted[0].Flow).Stream)
	for _, e := range j.Partitioned.Exchanges {
		if slices.ContainsFunc(before, func(s plan.Stream) bool { return strings.HasPrefix(e.Name, s.Name+"+") }) {
			remnants = append(remnants, dataflow.Remnant{
				Step:  "flow " + e.Flow + ", the topic " + e.Topic + " and the steps before it",
				Cause: "an erasure is not traced through a repartition topic",
				Fix: "delete the rows in the source, wait for the topic's retention and those steps' windows, " +
					"and forget it again",
			})
		}
	}
	return remnants, nil
}

// discardStale removes this daemon's state of every partition, if that is older than an erasure. The daemon may
// never get a partition again, and so never clean it. One that it does get is restored from its checkpoints.
func (p *partitions) discardStale(ctx context.Context) error {
	count, err := erase.CountOf(ctx, p.job)
	if err != nil {
		return err
	}
	folder := plan.PartitionsFolder(p.job.Pipeline)
	note := "cleaned." + p.job.GraphName()
	text, err := os.ReadFile(filepath.Join(folder, note))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if !count.Exceeds(erase.ParseCount(string(text))) {
		return nil
	}
	for number := range p.count {
		if err := destroyFolders(p.taskFor(number)); err != nil {
			return err
		}
	}
	return objectstore.Folder(folder).Put(ctx, note, strings.NewReader(count.String()))
}
