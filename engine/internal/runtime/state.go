package runtime

import (
	"context"
	"log/slog"

	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/state"
)

// stateManager holds a state folder, and replaces one that is lost, stale or damaged.
type stateManager struct {
	store *state.Store // nil while it is closed

	openStore   func(dir string, memory int64) (*state.Store, error)
	folder      string
	budget      int64
	log         *slog.Logger
	checkpoints *state.Checkpoints // nil unless the state is copied
	rebuilds    bool               // an empty folder will do

	// rebuildFix, unless empty, tells how to let a feed go on from its tables. goesOnFromTables says that it may.
	rebuildFix       string
	goesOnFromTables bool

	restoring  restoring
	needsPurge bool // the folder, or one that it has replaced, is older than an erasure
	stoodBy    bool // another daemon has had the source since the folder was last used
}

// restoring is how far a stateManager has got in replacing its folder. The next commit ends it.
type restoring struct {
	cause   error    // what was wrong with the folder; nil while it is not being replaced
	untried []string // checkpoints, newest first
	emptied bool

	// fromTables says that a feed is to make up for what its folder lacks.
	fromTables bool
}

// copyTo has the state of a flow copied to the pipeline's checkpoints, if it has any.
func (m *stateManager) copyTo(p *spec.Pipeline, flow string) (err error) {
	if c := p.Checkpoints; c != nil {
		m.checkpoints, err = state.OpenCheckpoints(c.Location, c.Properties, plan.CheckpointsFolder(p, flow))
	}
	return err
}

// open opens the store unless it is open, and replaces a folder that is damaged.
func (m *stateManager) open(ctx context.Context) (err error) {
	for m.store == nil && err == nil {
		m.store, err = m.openStore(m.folder, m.budget)
		if fault.IsStateLost(err) {
			err = m.restore(ctx, err)
		}
	}
	return err
}

func (m *stateManager) close() error {
	store := m.store
	m.store = nil
	if store == nil {
		return nil
	}
	return store.Close()
}

// restoreIfMissing gives the manager a checkpoint in place of a folder that is not there, if it has one.
func (m *stateManager) restoreIfMissing(ctx context.Context) error {
	if m.checkpoints == nil || state.Exists(m.folder) {
		return nil
	}
	copies, err := m.checkpoints.List(ctx)
	if len(copies) == 0 {
		return err
	}
	return m.restore(ctx, fault.Errorf("the state folder is missing").
		Fix("bring it back; or run once with --full-refresh"))
}

// takeOver is called once a graph has its sources. It gives up a standby's folder, and the checkpoints
// that it has seen, for the other daemon's last. Not every target would show that they are out of date.
func (m *stateManager) takeOver(ctx context.Context) error {
	if !m.stoodBy || m.checkpoints == nil {
		return nil
	}
	copies, err := m.checkpoints.List(ctx)
	m.stoodBy = err != nil
	if len(copies) == 0 {
		return err
	}
	m.restoring = restoring{}
	return fault.StateLost(fault.Errorf("another daemon has run the flow meanwhile").
		Fix("give both daemons the same `checkpoints`"))
}

// restore closes the store and gives it another folder to try, or returns why there is none.
func (m *stateManager) restore(ctx context.Context, cause error) error {
	_ = m.close() // a damaged store may well fail to close
	r := &m.restoring
	if r.cause == nil && m.checkpoints != nil {
		untried, err := m.checkpoints.List(ctx)
		if err == nil {
			err = state.SetAside(m.folder)
		}
		r.untried = untried
		if err != nil {
			return err
		}
	}
	if r.cause == nil {
		r.cause = cause
	}
	message, fix := fault.Split(r.cause)
	if restored, err := m.restoreNext(ctx, message); restored || err != nil {
		return err
	}
	if m.rebuildFix != "" {
		fix += "; " + m.rebuildFix
	}
	rebuilds := m.rebuilds || m.goesOnFromTables
	switch {
	case m.goesOnFromTables && !r.fromTables:
		// The folder is emptied only if it is damaged, since it may hold the only record of an erasure.
		r.fromTables = true
		if m.checkpoints == nil {
			return nil
		}
		return state.PutBack(m.folder)
	case rebuilds && !r.emptied:
		m.log.Warn("rebuilding the state folder", "cause", message)
		r.emptied = true
		return state.Discard(m.folder)
	case rebuilds:
		return cause
	case m.checkpoints == nil:
		return fault.Errorf("%s", message).
			Fix("%s. With `checkpoints` in the pipeline file, a flow restores its state by itself", fix)
	}
	if err := state.PutBack(m.folder); err != nil {
		return err
	}
	return fault.Errorf("%s; and no checkpoint matches the target", message).Fix("%s", fix)
}

func (m *stateManager) restoreNext(ctx context.Context, cause string) (restored bool, err error) {
	r := &m.restoring
	for len(r.untried) > 0 {
		m.log.Warn("restoring the state folder from a checkpoint", "checkpoint", r.untried[0], "cause", cause)
		err := m.checkpoints.Restore(ctx, r.untried[0], m.folder)
		if err != nil && !fault.IsStateLost(err) {
			return false, err
		}
		r.untried = r.untried[1:]
		if err == nil {
			return true, nil
		}
		message := fault.Cause(err)
		m.log.Warn("the checkpoint is of no use", "cause", message)
	}
	return false, nil
}

// startCheckpoints is called once the flow is its target's writer, and its state matches the target.
func (m *stateManager) startCheckpoints(ctx context.Context) error {
	if m.checkpoints == nil {
		return nil
	}
	return m.checkpoints.Start(ctx, m.store)
}

// aroundCommit commits a batch to the target. The batch's updates of the state are staged, and not yet applied.
func (m *stateManager) aroundCommit(ctx context.Context, commit func() error) (err error) {
	if m.checkpoints == nil {
		err = commit()
	} else {
		err = m.checkpoints.Around(ctx, m.store, commit)
	}
	if err == nil {
		m.restoring = restoring{}
	}
	return err
}

// claimCheckpoints is called before a graph fences its targets.
func (m *stateManager) claimCheckpoints(ctx context.Context) error {
	if m.checkpoints == nil {
		return nil
	}
	return m.checkpoints.Claim(ctx)
}

// replaceCheckpoint is called when a graph has made an epoch durable.
func (m *stateManager) replaceCheckpoint(ctx context.Context) error {
	m.restoring = restoring{}
	if m.checkpoints == nil {
		return nil
	}
	return m.checkpoints.Replace(ctx, m.store)
}
