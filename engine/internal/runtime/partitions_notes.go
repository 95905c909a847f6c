package runtime

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/objectstore"
	"github.com/varve-cdc/varve/internal/share"
)

// This file keeps among the checkpoints what all the daemons of a job must agree on.

// keepNotes reads the job's notes, or writes them at its first start.
func (p *partitions) keepNotes(ctx context.Context) error {
	checkpoints := p.job.Pipeline.Checkpoints
	objects, err := objectstore.Open(checkpoints.Location, checkpoints.Properties)
	if err != nil {
		return err
	}
	if err := p.keepCount(ctx, objects); err != nil {
		return err
	}
	return p.keepGraphName(ctx, objects)
}

// keepCount notes how many partitions the job has, and refuses another number.
func (p *partitions) keepCount(ctx context.Context, objects objectstore.Store) error {
	if p.count > share.Most {
		return fault.Usage("the topic has %d partitions, and scale_out takes at most %d", p.count, share.Most).
			Fix("use a topic with fewer")
	}
	name := path.Join(plan.CheckpointsFolder(p.job.Pipeline, p.job.GraphName()), "partitions")
	count := strconv.Itoa(p.count)
	switch noted, err := readNote(ctx, objects, name); {
	case err != nil || noted == count:
		return err
	case noted == "":
		return objects.Put(ctx, name, strings.NewReader(count))
	default:
		return fault.Usage("the topic had %s partitions and now has %d, so its keys have moved", noted, p.count).
			Fix("begin a new history, with another name for the source and another `into`")
	}
}

// keepGraphName notes the name under which each partition's graph is stored. That would otherwise change with the
// job's exchanges and sources, and a daemon that has no state folder would not find the checkpoints.
func (p *partitions) keepGraphName(ctx context.Context, objects objectstore.Store) (err error) {
	noteOf := func(source string) string {
		return path.Join(plan.CheckpointsFolder(p.job.Pipeline, plan.GraphNameOf(source)), "graph")
	}
	for _, source := range p.job.Sources() {
		if p.graphName, err = readNote(ctx, objects, noteOf(source)); err != nil || p.graphName != "" {
			return err
		}
	}
	p.graphName = p.taskFor(0).GraphName()
	return objects.Put(ctx, noteOf(p.job.Partitioned.Source), strings.NewReader(p.graphName))
}

// readNote returns "" for one that is not there.
func readNote(ctx context.Context, objects objectstore.Store, name string) (string, error) {
	in, err := objects.Get(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer in.Close()
	text, err := io.ReadAll(in)
	return string(text), err
}
