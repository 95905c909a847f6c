package mysql

import (
	"context"
	"fmt"
	"slices"

	"github.com/varve-cdc/varve/capture/mysql/internal/statement"
	"github.com/varve-cdc/varve/record"
)

// A session with binlog_format = STATEMENT logs its writes without their rows. Where one writes a followed table,
// that is the user's to mend, and the flow stops. A write to any other table does not stop it. But that may have
// changed followed tables too, through a trigger, a view, a stored function or a foreign key. Each table that it
// may have reached gets a gap and a copy.

// applyWrite follows a write that was logged as text.
func (r *run) applyWrite(ctx context.Context, w statement.Write) error {
	var names []record.Name
	for _, name := range w.Tables {
		names = append(names, r.server.fold(name))
	}
	isOther := func(name record.Name) bool { return r.tables[name] == nil || r.tables[name].origin.Dropped }
	if !slices.ContainsFunc(names, isOther) {
		for _, name := range names {
			if err := r.unreadable(ctx, r.tables[name], errStatement); err != nil {
				return err
			}
		}
	}
	cause := fmt.Sprintf("a write to %s was logged as text, and may have changed it", names[0])
	switch calls, err := r.callsRoutine(ctx, w.Calls); {
	case err != nil:
		return err
	case calls:
		return r.doubtWritten(ctx, anyTable, cause+" through a stored function")
	}
	for _, name := range names {
		// A new row of a parent changes no child, and no link.
		if !w.OnlyInserts || !isOther(name) || r.cascades.family[name] != nil || r.snapshot != nil && r.isInFamily(name) {
			if err := r.doubtWritten(ctx, func(other record.Name) bool { return other == name }, cause); err != nil {
				return err
			}
		}
		reached, err := r.reachOf(ctx, name)
		if err != nil {
			return err
		}
		if reached.isEmpty() {
			continue
		}
		if err := r.doubtWritten(ctx, reached.has, cause+" through a trigger or a view"); err != nil {
			return err
		}
	}
	return nil
}

// doubtWritten gives a gap and a copy to the tables that a test picks, and to those that their cascades reach.
func (r *run) doubtWritten(ctx context.Context, picks func(record.Name) bool, reason string) error {
	for _, t := range r.sortedTables() {
		if !picks(r.server.fold(t.name)) {
			continue
		}
		if r.overlays(t) {
			r.snapshot.spoiled = true
		}
		if !r.emits(t) || t.origin.Dropped {
			continue
		}
		if err := r.copyAgain(ctx, t, reason); err != nil {
			return err
		}
	}
	return r.doubtTables(ctx, picks)
}
