package mysql

import (
	"context"
	"errors"
	"slices"

	"github.com/varve-cdc/varve/capture/mysql/internal/binlog"
	"github.com/varve-cdc/varve/capture/mysql/internal/statement"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// errStatement leaves out the statement's text, which may hold a secret.
var errStatement = errors.New("a statement that may have changed it was logged as text, without its rows")

// readQuery returns a statement with its text in UTF-8.
func (r *run) readQuery(e binlog.Event) (binlog.Query, error) {
	q, err := binlog.ParseQuery(e)
	if err != nil {
		return q, err
	}
	if charset, unknown := r.charsets.ofCollation(q.Collation); unknown == nil {
		// Text that does not decode has a binary literal in it, and is read as it is.
		if text, err := charset.Decode(q.Text); err == nil {
			q.Text = text
		} else if fault.IsTransient(err) {
			return q, err
		}
	}
	return q, nil
}

func (r *run) applyStatement(ctx context.Context, e binlog.Event) error {
	q, err := r.readQuery(e)
	if fault.IsTransient(err) {
		return err
	} else if err != nil {
		return r.unreadableForAll(ctx, err)
	}
	if write, ok := statement.ParseWrite(string(q.Text), string(q.Database), q.SQLMode); ok {
		return r.applyWrite(ctx, write)
	}
	clear(r.reaches.byTable)
	if statement.HasVerb(string(q.Text), q.SQLMode, "GRANT") {
		clear(r.newcomers.contended)
		return r.askForSurvey(ctx) // A table may have become readable.
	}
	effects := statement.Effects(string(q.Text), string(q.Database), q.SQLMode)
	for i := range effects {
		effects[i].Table, effects[i].To = r.server.fold(effects[i].Table), r.server.fold(effects[i].To)
	}
	r.noticeEffects(effects)
	altered := r.judgeAlteration(effects, q.SQLMode)
	if err := r.followRenames(ctx, effects); err != nil {
		return err
	}
	for i, effect := range effects {
		if err := r.applyEffect(ctx, effect, effects[i+1:]); err != nil {
			return err
		}
	}
	if err := r.followSuccessors(ctx, effects); err != nil {
		return err
	}
	if err := r.amendFamily(ctx, effects); err != nil {
		return err
	}
	// Only ALTER TABLE moves columns, and it names one table.
	if i := slices.IndexFunc(effects, func(e statement.Effect) bool { return e.Kind == statement.MoveColumn }); i >= 0 {
		if t := r.tables[effects[i].Table]; t != nil && r.emits(t) && !t.origin.Dropped {
			if err := r.moveColumns(ctx, t, effects); err != nil {
				return err
			}
		}
	}
	return r.finishAlteration(ctx, altered)
}

func (r *run) applyEffect(ctx context.Context, e statement.Effect, later []statement.Effect) error {
	if e.Kind == statement.Opaque || e.Kind == statement.DropDatabase {
		return r.applyToDatabase(ctx, e)
	}
	if err := r.applyToTable(ctx, e, later); err != nil || e.Kind != statement.Rename {
		return err
	}
	return r.applyToTable(ctx, statement.Effect{Kind: statement.Rewrite, Table: e.To}, nil)
}

func (r *run) applyToDatabase(ctx context.Context, e statement.Effect) error {
	for _, t := range r.sortedTables() {
		if r.server.fold(t.name).Namespace != e.Table.Namespace {
			continue
		}
		var err error
		if e.Kind == statement.DropDatabase {
			err = r.applyToTable(ctx, statement.Effect{Kind: statement.Drop, Table: r.server.fold(t.name)}, nil)
		} else if !t.origin.Dropped {
			err = r.unreadable(ctx, t, errStatement)
		}
		if err != nil {
			return err
		}
	}
	if e.Kind == statement.DropDatabase {
		return nil
	}
	return r.doubtTables(ctx, func(name record.Name) bool { return name.Namespace == e.Table.Namespace })
}

func (r *run) applyToTable(ctx context.Context, e statement.Effect, later []statement.Effect) error {
	t := r.tables[e.Table]
	if _, isLookedAt := r.partitions.tables[t]; isLookedAt { // The look may be from before the statement, or after.
		delete(r.partitions.tables, t)
		if err := r.askForSurvey(ctx); err != nil {
			return err
		}
	}
	if t != nil && r.snapshot != nil && r.snapshot.sinceCatalog && (t.copy != nil || r.snapshot.verdict != nil) {
		r.snapshot.spoiled = true
	}
	if t == nil || !t.live {
		if e.Kind == statement.Drop && r.newcomers.waiting[e.Table] {
			return r.askForSurvey(ctx) // That ends its gap.
		}
		if e.Kind != statement.Drop && e.Kind != statement.Truncate && selects(r.selection, e.Table) {
			return r.askForSurvey(ctx) // it may be new, or have become fit to follow
		}
		return nil
	}
	if !r.emits(t) {
		return nil
	}
	if t.origin.Dropped && e.Kind != statement.Drop {
		t.origin.Kept = nil
		return r.copyAgain(ctx, t, createdAgain)
	}
	if e.Partitions != nil {
		return r.alterPartitions(ctx, t, *e.Partitions)
	}
	switch e.Kind {
	case statement.Truncate:
		return r.writer.Add(record.Change{Schema: t.schema, Op: record.Truncate})
	case statement.Drop:
		return r.closeTable(t)
	case statement.Rename:
		replaced := slices.ContainsFunc(later, func(l statement.Effect) bool {
			return l.Kind == statement.Rename && l.To == e.Table
		})
		if !replaced && e.To != e.Table && !shadowName.MatchString(e.To.Table) {
			return r.closeTable(t)
		}
		t.origin.Partitioning = nil
		t.setOrigin(t.origin)
		return r.copyAgain(ctx, t, "another table took its place")
	case statement.LoseIndex:
		if !t.origin.Primary {
			return r.copyAgain(ctx, t, "an index was dropped that may have kept its key unique")
		}
	case statement.Rewrite:
		if err := r.checkTableCollations(ctx, t); err != nil {
			return err
		}
		return r.copyAgain(ctx, t, "a change of its definition may have changed rows without logging them")
	default:
	}
	return nil
}

const createdAgain = "the table was created again, or another took its name"

// closeTable ends all the versions of a table that no longer has its name. Its history
// goes on if the name comes back.
func (r *run) closeTable(t *table) error {
	if t.origin.Dropped {
		return nil
	}
	o := t.origin
	o.Dropped = true
	o.Partitioning = nil
	t.mapText = nil
	t.setOrigin(o)
	return r.writer.Add(record.Change{Schema: t.schema, Op: record.Truncate})
}
