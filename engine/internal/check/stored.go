package check

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/varve-cdc/varve/autocdc/stage"
	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/engine/internal/stored"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/share"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
	"github.com/varve-cdc/varve/streaming/dataflow"
)

// This file holds a pipeline file against what earlier runs have stored, as the next run will.

// checkGraphState returns why a graph could not go on from its state. Its columns must be known.
func checkGraphState(ctx context.Context, j *plan.Job, g *dataflow.Graph) []capture.Finding {
	for i, w := range j.Writers {
		if w.Stream != "" && w.KeepsRows() {
			g.Outputs[i].StoredKeys = storedKeys(ctx, j, w)
		}
	}
	outline, err := stored.Outline(j)
	if fault.IsStateLost(err) { // The run replaces the folder, or says why it cannot.
		return nil
	}
	if err == nil {
		err = g.Admits(outline)
	}
	if err != nil && (!fault.IsStateLost(err) || !j.ReadsOnlyDatabases()) {
		return []capture.Finding{problem(err)}
	}
	return nil
}

// storedKeys returns none for a target that is at fault, which has a finding of its own.
func storedKeys(ctx context.Context, j *plan.Job, w plan.Writer) []record.Column {
	target, err := j.OpenTarget(w)
	if err != nil {
		return nil
	}
	defer target.Close()
	snapshot, err := target.Open(ctx, w.Table)
	if err != nil {
		return nil
	}
	return stored.KeysOf(snapshot.Stored())
}

// checkProgress holds the checkpoint that a writer's target has, which may be nil, against the state folder.
func checkProgress(ctx context.Context, j *plan.Job, w plan.Writer, checkpoint *record.Checkpoint) error {
	if checkpoint != nil {
		return checkLeftOut(ctx, j, w)
	}
	had, err := stored.HasHistory(j, w)
	if had {
		return stored.NoHistory(w)
	}
	return err
}

// checkEvents holds a feed's tables against the events in the state folder. They differ if either has been restored
// without the other. A run restores the folder from checkpoints by itself, and a daemon that has it is in step.
func checkEvents(j *plan.Job, w plan.Writer, committed []stage.Committed) error {
	if !w.Kind.IsFeed() || j.Pipeline.Checkpoints != nil || j.Pipeline.Sources[w.Source].ScaleOut != nil || len(committed) == 0 {
		return nil
	}
	store, err := openOrEmpty(plan.StateFolder(j.Pipeline, w.Name), j.Pipeline.Memory)
	if errors.Is(err, state.ErrLocked) {
		return nil
	} else if err != nil {
		return err
	}
	defer store.Close()
	for _, c := range committed {
		err := stage.CheckEvents(store, c, w.Flow)
		if fault.IsStateLost(err) && j.CanRebuildState() {
			message, fix := fault.Split(err)
			return fault.StateLost(fault.Errorf("%s", message).Fix("%s; %s", fix, j.RebuildFix()))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// openOrEmpty opens a state folder, or an empty store in place of one that is not there.
func openOrEmpty(folder string, memory int64) (*state.Store, error) {
	if !state.Exists(folder) {
		return state.Scratch()
	}
	return state.Open(folder, memory)
}

// checkLeftOut refuses a writer that has a history of a feed, which the job's other writers have read on from.
func checkLeftOut(ctx context.Context, j *plan.Job, w plan.Writer) error {
	outline, err := stored.Outline(j)
	if err != nil || outline.HasOutput(w.Name) {
		return nil //nolint:nilerr // A state folder that is at fault has a finding of its own.
	}
	for _, s := range j.Before(w.Stream) {
		if s.Input.Kind.IsFeed() && outline.HasRead(s.Input.Source) {
			return dataflow.LeftOutError(w.Name, s.Input.Source)
		}
		if s.Input.Kind.IsFeed() && j.Pipeline.Checkpoints == nil {
			return dataflow.StateLostError(w.Name)
		}
	}
	for _, other := range j.TableWriters() {
		if !w.Stores() || !w.Kind.IsFeed() || !other.Stores() || other.Source != w.Source {
			continue
		}
		if behind, _ := stored.IsBehind(ctx, j, w, other); behind { // A target that is down has a finding of its own.
			return dataflow.LeftOutError(w.Name, w.Source)
		}
	}
	return nil
}

// checkOwner refuses a source table whose place in the target another flow writes.
func checkOwner(ctx context.Context, target merge.Target, w plan.Writer, source record.Name) error {
	name := w.Place(source)
	snapshot, err := target.Open(ctx, name)
	if errors.Is(err, merge.ErrNoTable) {
		return nil
	} else if err != nil {
		return err
	}
	if owner, _ := share.Parse(snapshot.Stored().Flow); owner != w.Name {
		return fmt.Errorf("cannot write %s: %w", name, merge.OwnedBy(owner))
	}
	return nil
}

// checkCommitted finds the tables of a database that no longer fit their histories, such as one with another key.
func checkCommitted(
	j *plan.Job, w plan.Writer, tables []*record.Schema, committed []stage.Committed,
) (findings []capture.Finding) {
	for _, table := range tables {
		at := slices.IndexFunc(committed, func(c stage.Committed) bool { return c.Source == table.Name })
		if at < 0 || w.Kind.IsFeed() {
			continue
		}
		options, _ := j.Router(w)(table.Name)
		if err := options.CheckAgainst(committed[at], table); err != nil && options.Check(table) == nil {
			finding := problem(err)
			if w.Suspend {
				finding.Severity = capture.Warning
			}
			findings = append(findings, finding)
		}
	}
	return findings
}
