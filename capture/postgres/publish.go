package postgres

import (
	"context"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/internal/fault"
)

const (
	// tableLockTimeout bounds a wait for a lock, where the application's statements may be queueing behind Varve's.
	tableLockTimeout = "1s"

	// retryLockTimeout is for a table that has been found busy. The log waits for each try.
	retryLockTimeout = "50ms"
)

// publishingStep is the statements that one table needs, which take effect together.
type publishingStep struct {
	table      uint32
	statements []string
}

// readPublished reads the catalog, having first published what is missing.
func (f *follower) readPublished(ctx context.Context) (*catalog, error) {
	c, err := f.readCatalog(ctx, f.control, f.selection)
	if err == nil && !f.observer {
		c, err = f.publish(ctx, c)
	}
	if err != nil {
		return nil, err
	}
	return c, f.readRowFilters(ctx, c)
}

// publish brings the publication in line with the catalog where it may, and returns the catalog after that.
// A table whose lock it cannot have gets an obstacle, and is tried again at the next poll.
func (f *follower) publish(ctx context.Context, c *catalog) (*catalog, error) {
	wasBusy := f.busy
	f.busy = map[uint32]bool{}
	steps := slices.Concat(f.publicationSteps(c), f.lockProbes(c))
	if len(steps) == 0 {
		return c, nil
	}
	fresh := slices.DeleteFunc(slices.Clone(steps), func(step publishingStep) bool { return wasBusy[step.table] })
	done, err := f.trySteps(ctx, tableLockTimeout, fresh)
	if err == nil && !done && f.snapshot != nil {
		// Whoever has the lock may be waiting for one of the snapshot's.
		f.dropSnapshot()
		done, err = f.trySteps(ctx, tableLockTimeout, fresh)
	}
	if err != nil {
		return nil, err
	}
	if done {
		steps = slices.DeleteFunc(steps, func(step publishingStep) bool { return !wasBusy[step.table] })
	}
	for _, step := range steps {
		done, err := f.trySteps(ctx, retryLockTimeout, []publishingStep{step})
		if err != nil {
			return nil, err
		}
		f.busy[step.table] = f.busy[step.table] || !done
	}
	if c, err = f.readCatalog(ctx, f.control, f.selection); err != nil {
		return nil, err
	}
	f.obstructBusy(c)
	return c, nil
}

// trySteps takes some steps in one transaction. It reports false where a table is locked, or has just been
// dropped or given away.
func (f *follower) trySteps(ctx context.Context, lockTimeout string, steps []publishingStep) (bool, error) {
	if len(steps) == 0 {
		return true, nil
	}
	script := []string{"SET LOCAL lock_timeout = " + literal(lockTimeout) + ";"}
	for _, step := range steps {
		script = append(script, step.statements...)
	}
	_, err := f.control.PgConn().Exec(ctx, strings.Join(script, "\n")).ReadAll()
	isOfTable := slices.Contains([]string{codeLockNotAvailable, codeDeadlock, codeNoTable, codeNoPrivilege}, sqlState(err))
	switch {
	case err == nil:
		return true, nil
	case isOfTable && steps[len(steps)-1].table != 0:
		return false, nil
	}
	return false, fault.Errorf("updating the publication %s: %w", f.Publication, err).
		Fix("`varve check` shows what is missing")
}

// publicationSteps make the publication hold the tables that can be copied. Tables are taken out only of Varve's
// own publication. That includes one that lost its key, whose updates would otherwise begin to fail.
func (f *follower) publicationSteps(c *catalog) (steps []publishingStep) {
	pub := c.publication
	if !f.mayAlter(pub) {
		return nil
	}
	if pub == nil {
		steps = append(steps, publishingStep{statements: []string{
			f.createPublication(nil, serverVersion(f.control)), f.commentOnPublication(f.publicationComment()),
		}})
	} else if pub.Ours {
		safe := map[uint32]bool{}
		for _, t := range c.published() {
			safe[t.OID] = !t.needsFull || t.Owned
		}
		for _, member := range pub.Members {
			if !safe[member.OID] {
				steps = append(steps, publishingStep{member.OID, []string{f.dropFromPublication(member.Name)}})
			}
		}
	}
	// A table that is published already must have its identity, whatever else is in the way.
	isWanted := map[*catalogTable]bool{}
	for _, t := range withHeirs(c.copyable()) {
		isWanted[t] = true
	}
	for _, t := range c.published() {
		if !t.Owned || !isWanted[t] && !pub.holds(t) {
			continue
		}
		statements := identityChanges([]*catalogTable{t})
		if !pub.holds(t) {
			statements = append(statements, f.addToPublication(t))
		}
		if statements != nil {
			steps = append(steps, publishingStep{t.OID, statements})
		}
	}
	return steps
}

// lockProbes find the new tables whose copy would have to wait for a lock, and keep the flow's others waiting too.
func (f *follower) lockProbes(c *catalog) (steps []publishingStep) {
	if len(f.tables) == 0 {
		return nil
	}
	for _, t := range c.copyable() {
		if f.tables[t.Name] == nil {
			steps = append(steps, publishingStep{t.OID, []string{"LOCK TABLE " + quoteTable(t.Name) + " IN ACCESS SHARE MODE;"}})
		}
	}
	return steps
}

// obstructBusy gives an obstacle to each table for which a step has failed.
func (f *follower) obstructBusy(c *catalog) {
	for _, t := range c.copyable() {
		members := withHeirs([]*catalogTable{t})
		at := slices.IndexFunc(members, func(member *catalogTable) bool { return f.busy[member.OID] })
		if at < 0 {
			continue
		}
		t.obstacle = &obstacle{hidesChanges: true, Finding: capture.Finding{
			Message: t.Name.String() + " " + t.through(members[at], "is locked by another session"),
			Fix:     "none; it is copied once that lock is released",
		}}
	}
}
