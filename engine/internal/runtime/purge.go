package runtime

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/varve-cdc/varve/autocdc/stage"
	"github.com/varve-cdc/varve/engine/internal/assemble"
	"github.com/varve-cdc/varve/engine/internal/erase"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
)

// An erasure is made with one state folder, and there may be others: a standby's, a partition's, or a
// copy that someone has brought back. So each notes how many erasures it has been cleaned of, and is
// cleaned when the record has more. That needs only the record, which has no values.
const (
	cleanedSetting = "cleaned of"

	// erasingSetting marks the folder with which an erasure is being made, until it is clean.
	erasingSetting = "erasing"
)

func (m *stateManager) cleanedOf() (erase.Count, error) {
	text, err := m.store.Setting(cleanedSetting)
	return erase.ParseCount(text), err
}

func (m *stateManager) noteCleaned(count erase.Count) error {
	if was, err := m.cleanedOf(); err != nil || was == count {
		return err
	}
	return m.store.SetSetting(cleanedSetting, count.String())
}

func (m *stateManager) endErasing() error {
	if erasing, err := m.store.Setting(erasingSetting); err != nil || erasing == "" {
		return err
	}
	return m.store.SetSetting(erasingSetting, "")
}

// purge destroys what the state no longer holds, in its folder and in its checkpoints. The note comes last,
// so that a purge which is cut short is made again. A checkpoint that lacks it is only cleaned twice.
func (m *stateManager) purge(ctx context.Context, count erase.Count) error {
	if err := m.purgeFolder(); err != nil {
		return err
	}
	if err := m.endErasing(); err != nil {
		return err
	}
	if m.checkpoints != nil {
		if err := m.checkpoints.Purge(ctx, m.store); err != nil {
			return err
		}
	}
	m.needsPurge = false
	return m.noteCleaned(count)
}

func (m *stateManager) purgeFolder() error {
	if err := m.store.Purge(); err != nil {
		return errors.Join(err, m.close())
	}
	return nil
}

// checkStale notes whether the folder is older than some erasures, and returns how many it has been cleaned of.
// It stays noted, since a restored checkpoint may be clean while the folder that it replaced is kept beside it.
func (m *stateManager) checkStale(count erase.Count) (erase.Count, error) {
	cleaned, err := m.cleanedOf()
	m.needsPurge = m.needsPurge || err == nil && count.Exceeds(cleaned)
	return cleaned, err
}

// scrubIfStale takes all that was forgotten out of a writer's state, if its folder is older than an erasure.
// The tables are those that it found when it acquired its target. A database's writer needs none.
func (w *writer) scrubIfStale(ctx context.Context, tables []merge.Snapshot) (count erase.Count, _ error) {
	erased, err := erase.ErasedTables(ctx, w.target, w.Writer)
	if err != nil {
		return count, err
	}
	count.Own = len(erased)
	cleaned, err := w.state.checkStale(count)
	if err != nil {
		return count, err
	}
	if !w.state.needsPurge {
		return count, w.state.noteCleaned(count)
	}
	forgotten, err := erase.Forgotten(ctx, w.target, w.Writer)
	if err != nil {
		return count, err
	}
	// The last erasure is taken in any case, for a record that was rolled back.
	missed := erased[min(cleaned.Own, max(len(erased)-1, 0)):]
	maps.DeleteFunc(forgotten, func(table record.Name, _ *stage.Forgotten) bool {
		return !slices.Contains(missed, table)
	})
	if w.state.restoring.fromTables {
		if tables, err = stage.DropStaleEvents(w.state.store, tables); err != nil {
			return count, err
		}
	}
	if w.share.Whole() {
		return count, stage.ScrubForgotten(w.state.store, tables, forgotten)
	}
	return count, stage.ScrubShare(w.state.store, tables, forgotten)
}

// openCleanStage is openStage on a folder that has nothing forgotten. Older copies of the
// state go only once a stage has shown that this one matches the target.
func (w *writer) openCleanStage(ctx context.Context, c stage.Config) (*stage.Stage, error) {
	count, err := w.scrubIfStale(ctx, c.Writer.Tables())
	if err != nil {
		return nil, err
	}
	opened, err := w.openStage(ctx, c)
	if err != nil || !w.state.needsPurge {
		return opened, err
	}
	if err := opened.Close(); err != nil {
		return nil, err
	}
	if err := w.state.purge(ctx, count); err != nil {
		return nil, err
	}
	return w.openStage(ctx, c)
}

// catchUp makes an ordinary pass. Before that it cleans a graph's folder that is older than an erasure.
func (r *runner) catchUp(ctx context.Context, p pass) error {
	if r.job.Direct() {
		return r.follow(ctx, p)
	}
	for {
		var err error
		if p.cleaned, err = r.cleanIfStale(ctx); err != nil {
			return err
		}
		if err := r.follow(ctx, p); !errors.Is(err, errForgottenMeanwhile) {
			return err
		}
	}
}

// countErasures counts those of which the graph's folder has to be clean.
func (r *runner) countErasures(ctx context.Context) (erase.Count, error) {
	j, err := r.recallTargets(ctx)
	if err != nil {
		return erase.Count{}, err
	}
	r.recalled = j
	return erase.CountOf(ctx, j)
}

// cleanIfStale returns the erasures that it has taken into account.
func (r *runner) cleanIfStale(ctx context.Context) (erase.Count, error) {
	count, err := r.countErasures(ctx)
	if err != nil {
		return count, err
	}
	if err := r.state.open(ctx); err != nil {
		return count, err
	}
	if _, err := r.state.checkStale(count); err != nil {
		return count, err
	}
	if r.state.needsPurge {
		err = r.cleanGraph(ctx)
	}
	if errors.As(err, new(incompleteError)) {
		r.log.Warn("the state folder keeps something that was forgotten, until all its flows run again",
			"cause", fault.Cause(err), "fix", "mend that; then run `varve forget` again, or restart")
		return count, nil
	}
	if err != nil {
		return count, err
	}
	return count, r.state.endErasing() // An erasure may have failed before its record.
}

// cleanGraph runs the job without reading its sources. That has the steps give up what was
// forgotten, and empties the outboxes. Then it purges the graph's state.
func (r *runner) cleanGraph(ctx context.Context) error {
	count, err := r.countErasures(ctx)
	if err != nil {
		return err
	}
	if err := cmp.Or(r.follow(ctx, pass{once: true, purges: true}), ctx.Err()); err != nil {
		return err
	}
	if behind := r.outline.Backfilling(); behind != nil {
		return incompleteError{fault.Errorf("%s is still reading a feed from its start", behind[0]).Fix("let it catch up")}
	}
	if err := assemble.DropVersions(r.job, r.state.store); err != nil {
		return err
	}
	return r.state.purge(ctx, count)
}

// standBy cleans a folder that is older than an erasure, while another daemon has the source.
func (r *runner) standBy(ctx context.Context) error {
	if !r.job.Direct() {
		return r.cleanIdleGraph(ctx)
	}
	w := r.writers[0]
	if !w.state.rebuilds {
		return nil
	}
	count, err := w.scrubIfStale(ctx, nil)
	if err != nil || !w.state.needsPurge {
		return err
	}
	r.log.Info("cleaning the state folder of what was forgotten")
	return w.state.purge(ctx, count)
}

// cleanIdleGraph is standBy for a graph. The other daemon has made the erasure
// and gone on from it, so nothing in this folder is of use any more.
func (r *runner) cleanIdleGraph(ctx context.Context) error {
	erasing, err := r.state.store.Setting(erasingSetting)
	if err != nil || !r.state.needsPurge || erasing != "" || !r.state.rebuilds && r.state.checkpoints == nil {
		return err
	}
	count, err := erase.CountOf(ctx, r.job)
	if err != nil {
		return err
	}
	cleaned, err := r.state.cleanedOf()
	if err != nil {
		return err
	}
	r.log.Info("cleaning the state folder of what was forgotten")
	if count.Own > cleaned.Own {
		err = r.startEmpty(ctx)
		// Another job's erasure does not show that this one has gone on.
	} else if err = assemble.DropVersions(r.job, r.state.store); err == nil {
		err = r.state.purgeFolder()
	}
	if err != nil {
		return err
	}
	r.state.needsPurge = false
	return r.state.noteCleaned(count)
}

func (r *runner) startEmpty(ctx context.Context) error {
	if err := r.close(); err != nil {
		return err
	}
	if err := destroyFolders(r.job); err != nil {
		return err
	}
	return r.state.open(ctx)
}

// destroyFolders takes a job's own last, since that says whether all are stale.
func destroyFolders(j *plan.Job) error {
	var names []string
	for _, w := range j.Writers {
		names = append(names, w.Name)
	}
	for _, name := range append(names, j.GraphName()) {
		if folder := plan.StateFolder(j.Pipeline, name); state.Exists(folder) {
			if err := state.Destroy(folder); err != nil {
				return err
			}
		}
	}
	return nil
}
