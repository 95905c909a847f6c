package mysql

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/mysql/internal/binlog"
	"github.com/varve-cdc/varve/capture/mysql/internal/statement"
	"github.com/varve-cdc/varve/capture/mysql/internal/wire"
	"github.com/varve-cdc/varve/record"
)

// probeInterval is how often the tables that are left out are tried again.
const probeInterval = 5 * time.Second

// newcomers are the selected tables that have no history. One that the user may not read, or that another session has
// locked, is left out with a gap, and joins once it can be read. The catalog hides a table on which the user has no
// privilege at all, so such a table is known only from the log.
type newcomers struct {
	*txlog.LeftOut

	logged  map[record.Name]bool // The log has shown these tables, and has not dropped them. The names are folded.
	waiting map[record.Name]bool // The last survey left these out.
	probed  time.Time

	// locked has the flaws that a survey's first look found, and that the catalog does not show.
	locked map[record.Name]capture.Omission

	contended map[record.Name]contention
}

func (s *session) newNewcomers() newcomers {
	return newcomers{
		LeftOut: txlog.NewLeftOut(s.source.Logger, s.leftOut),
		logged:  map[record.Name]bool{}, waiting: map[record.Name]bool{}, locked: map[record.Name]capture.Omission{},
		contended: map[record.Name]contention{},
	}
}

// noticeEffects takes one statement, whose names are folded.
func (r *run) noticeEffects(effects []statement.Effect) {
	logged := r.newcomers.logged
	for _, e := range effects {
		switch e.Kind {
		case statement.Create, statement.Rewrite:
			logged[e.Table] = true
		case statement.Drop:
			delete(logged, e.Table)
		case statement.Rename:
			delete(logged, e.Table)
			logged[e.To] = true
		case statement.DropDatabase:
			maps.DeleteFunc(logged, func(name record.Name, _ bool) bool { return name.Namespace == e.Table.Namespace })
		default:
		}
	}
}

// noticeTableMap has the catalog looked at for a selected table that is written, and that the run has not met.
func (r *run) noticeTableMap(ctx context.Context, body []byte) error {
	id, database, table := binlog.MapHeader(body)
	if r.mapped[id] != nil || r.observing {
		return nil
	}
	name := r.server.fold(record.Name{Namespace: string(database), Table: string(table)})
	if r.tables[name] != nil || r.newcomers.logged[name] || !selects(r.selection, name) {
		return nil
	}
	r.newcomers.logged[name] = true
	return r.askForSurvey(ctx)
}

// leaveOut tells of a table that has a flaw and no history.
func (r *run) leaveOut(d *definition) {
	omission := capture.Omission{Table: d.name, Reason: d.flaw, Fix: d.fix}
	if !d.passes {
		r.newcomers.Warn(omission)
		return
	}
	r.newcomers.waiting[d.name] = true
	r.newcomers.Note(omission)
}

// passOverLocked gives a flaw to a new table that is locked, where other tables would have to wait with it.
func (r *run) passOverLocked(d *definition, t *table) {
	if !d.locked || t != nil && t.live || r.writer.Checkpoint().Stamp == 0 {
		return
	}
	r.passOver(d, "is locked by another session", "none; it is copied once that lock is released")
}

// passOver gives a table a flaw for the snapshot that is being planned.
func (r *run) passOver(d *definition, flaw, fix string) {
	d.postpone(flaw, fix)
	r.newcomers.locked[d.name] = capture.Omission{Reason: d.flaw, Fix: d.fix}
}

// keepPassingOver gives a second look at the catalog the flaws that the first found by trying.
func (r *run) keepPassingOver(found []*definition) {
	for _, d := range found {
		if omission, locked := r.newcomers.locked[d.name]; locked {
			d.postpone(omission.Reason, omission.Fix)
		}
	}
}

// findHidden leaves out the tables that the log has shown, that a survey has not found, and that may not be read.
func (r *run) findHidden(ctx context.Context, found []*definition) error {
	if r.observing {
		return nil
	}
	exists := map[record.Name]bool{}
	for _, d := range found {
		exists[r.server.fold(d.name)] = true
	}
	for _, name := range slices.SortedFunc(maps.Keys(r.newcomers.logged), compareNames) {
		if exists[name] || r.tables[name] != nil || !selects(r.selection, name) {
			continue
		}
		d := &definition{name: name}
		if err := r.server.inspect(ctx, d); err != nil {
			return err
		}
		if d.passes {
			exists[name] = true
			r.leaveOut(d)
		}
	}
	isGone := func(name record.Name) bool { return !exists[r.server.fold(name)] }
	r.newcomers.Dismiss(isGone, r.writer.Checkpoint().Stamp)
	return nil
}

// probeWaiting asks for a survey once a table that was left out can be read.
func (r *run) probeWaiting(ctx context.Context) error {
	n := &r.newcomers
	if len(n.waiting) == 0 || time.Since(n.probed) < probeInterval || r.surveyAt != nil || r.snapshot != nil {
		return nil
	}
	defer func() { n.probed = time.Now() }()
	for name := range n.waiting {
		if n.contended[name].isPaused() {
			continue
		}
		d := &definition{name: name}
		if err := r.server.inspect(ctx, d); err != nil {
			return err
		}
		if !d.locked && !d.passes {
			return r.askForSurvey(ctx)
		}
	}
	return nil
}

// inspect refuses a table that cannot be read whole, for which the catalog hides columns that the log would show.
func (s *server) inspect(ctx context.Context, d *definition) error {
	if d.flaw != "" {
		return nil
	}
	read := "SELECT /*+ SET_VAR(lock_wait_timeout = 1) */ * FROM " + qualified(d.name) + " LIMIT 0"
	if s.dialect == binlog.MariaDB {
		read = "SET STATEMENT lock_wait_timeout = 1 FOR SELECT * FROM " + qualified(d.name) + " LIMIT 0"
	}
	err := s.control.Exec(ctx, read, "SHOW CREATE TABLE "+qualified(d.name))
	switch code := wire.Code(err); {
	case isDenied(err):
		d.postpone("may not be read by "+s.address.User, fmt.Sprintf("GRANT SELECT ON %s TO %s;", qualified(d.name), s.account))
	case code == codeNoSuchTable, code == codeNoSuchDatabase:
		d.refuse("was dropped a moment ago", "create it again, or exclude it")
	case code == codeLockTimeout:
		d.locked = true
	default:
		return err
	}
	return nil
}

// rereadPrivileges has the control connection take up those on its default database, which it keeps otherwise.
func (s *server) rereadPrivileges(ctx context.Context) error {
	if s.address.Database == "" {
		return nil
	}
	if err := s.control.Exec(ctx, "USE "+wire.Identifier(s.address.Database)); wire.Code(err) == 0 {
		return err
	}
	return nil
}
