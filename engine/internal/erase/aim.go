package erase

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/autocdc/stage"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/format"
	"github.com/varve-cdc/varve/internal/mask"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/steps"
)

// Subject is what the user wants forgotten: a key or a column.
type Subject struct {
	Key        map[string]string // It has the text of each key column's value.
	Column     string
	AllowAgain bool
}

// Aim is the request for one table, with how many of its versions it concerns.
type Aim struct {
	Request *Request

	target   string
	table    record.Name // It differs from the request's where it is a copy that was set aside.
	versions int64
	numbered bool
	row      record.Row // This is the one that a numbered table has under the key, or nil.

	// lookalikes are the table's other keys that a collation may hold equal to the request's, as options of the command.
	lookalikes []string
}

// AimAll returns the requests for a table, for its like in its flow's other destinations, and for their other names.
// It also returns the job that is to do them.
func AimAll(
	ctx context.Context, p *plan.Plan, target string, table record.Name, subject Subject, logger *slog.Logger,
) (*plan.Job, []Aim, error) {
	owner, first, err := aimOne(ctx, p, target, table, subject)
	if err != nil {
		return nil, nil, err
	}
	aims := []Aim{first}
	own := owner.Writer(first.Request.Flow)
	for _, w := range owner.TableWriters() {
		if own.Late || w.Late || w.Name == own.Name || w.Flow != own.Flow {
			continue
		}
		like := w.Place(first.Request.Source)
		_, other, err := aimOne(ctx, p, w.Target, like, subject)
		isSameRow := err == nil && first.row != nil && bytes.Equal(first.row, other.row)
		switch {
		case first.numbered && subject.Key != nil && !isSameRow:
			logger.Warn("another destination numbers its rows for itself, and is left as it is",
				"table", w.Target+"."+like.String(), "fix", "look the row up there, and forget it too")
		case errors.Is(err, merge.ErrNoTable):
			logger.Warn("a destination has no such table yet, and will not know what was forgotten",
				"target", w.Target, "fix", "run the command again once it has")
		case err != nil:
			return nil, nil, err
		default:
			aims = append(aims, other)
		}
	}
	for _, named := range slices.Clone(aims) {
		others, err := aimAtOtherNames(ctx, owner, named, subject, logger)
		if err != nil {
			return nil, nil, err
		}
		aims = append(aims, others...)
	}
	return owner, aims, nil
}

func aimOne(
	ctx context.Context, p *plan.Plan, targetName string, table record.Name, subject Subject,
) (owner *plan.Job, a Aim, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("target %s: %w", targetName, err)
		}
	}()
	a = Aim{Request: &Request{Column: subject.Column, Allow: subject.AllowAgain}, target: targetName, table: table}
	target, err := p.Pipeline.Targets[targetName].Open(nil)
	if err != nil {
		return nil, a, err
	}
	defer target.Close()
	snapshot, err := target.Open(ctx, table)
	if err != nil {
		return nil, a, err
	}
	a.numbered = isNumbered(snapshot.Stored().Table)
	owner, err = a.Request.aimAt(p, targetName, snapshot.Stored(), subject.Key)
	if err != nil || subject.AllowAgain {
		return owner, a, err
	}
	if a.numbered && subject.Key != nil {
		if a.row, err = a.Request.numberedRow(ctx, snapshot); err != nil {
			return nil, a, err
		}
	}
	if a.versions, err = a.Request.count(ctx, snapshot); err != nil {
		return nil, a, err
	}
	if a.Request.formerKey(snapshot.Stored()) != nil {
		if a.versions == 0 {
			return nil, a, onlyByPresentKey(snapshot.Stored())
		}
		return owner, a, nil
	}
	if a.lookalikes, err = a.Request.findLookalikes(ctx, snapshot); err != nil || a.versions > 0 {
		return owner, a, err
	}
	if err := a.Request.checkSpelling(ctx, snapshot); err != nil {
		return nil, a, err
	}
	return owner, a, a.refuseForLookalikes(ctx, target, *owner.Writer(a.Request.Flow))
}

// numberedRow returns the row that a request names in a table whose key counts its rows, or nil.
func (f *Request) numberedRow(ctx context.Context, snapshot merge.Snapshot) (row record.Row, _ error) {
	stored := snapshot.Stored()
	what, err := f.erasureOf(stored)
	if err != nil || len(what.Keys) == 0 {
		return nil, err
	}
	number := what.Keys[0].At(0)
	only := record.Range{Column: stored.Columns[stored.Keys[0]].Name, Min: number, Max: number}
	err = snapshot.Scan(ctx, merge.Filter{Ranges: []record.Range{only}}, func(_ merge.RowID, v merge.Version) error {
		if v.Row.At(stored.Keys[0]).Equal(number) {
			row = slices.Clone(v.Row)
		}
		return nil
	})
	return row, err
}

// aimAt fills in a request for a table, and returns the job that is to do it.
func (f *Request) aimAt(p *plan.Plan, target string, stored merge.Stored, key map[string]string) (*plan.Job, error) {
	source, isHistory := stage.SourceOf(stored)
	if !isHistory {
		return nil, fault.Usage("%s is Varve's own record", stored.Name).
			Fix("name the table that it is about; its quarantine is cleaned with it")
	}
	for _, j := range p.Jobs {
		for _, w := range j.TableWriters() {
			live := w.Place(source)
			retired := stored.Flow == "" && w.Selects(source) && live.Namespace == stored.Name.Namespace &&
				strings.HasPrefix(stored.Name.Table, live.Table)
			if w.Target != target || w.Name != stored.Flow && !retired {
				continue
			}
			f.Flow = w.Name
			f.Source = source
			f.Table = stored.Name
			if retired {
				f.Table = live
			}
			if key == nil {
				return j, f.checkColumn(stored)
			}
			return j, f.readKey(j, w, stored, key)
		}
	}
	return nil, fault.Usage("no flow of this pipeline writes %s", stored.Name).
		Fix("use the pipeline file that does, whose state has to be cleaned too")
}

// Summarize names the tables of some requests, and counts the versions that they concern.
func Summarize(aims []Aim) (tables string, versions int64) {
	var names []string
	for _, a := range aims {
		versions += a.versions
		name := a.table.String()
		if len(aims) > 1 {
			name = a.target + "." + name
		}
		names = append(names, name)
	}
	return strings.Join(names, " and "), versions
}

// hashesBefore reports whether a column of that name was hashed on its way into a writer's steps.
func hashesBefore(j *plan.Job, w plan.Writer, column record.Column) bool {
	for name, how := range j.MasksBefore(w) {
		if how == mask.HMAC && column.Type.Kind == record.String && format.SameName(name, column.Name) {
			return true
		}
	}
	return false
}

// JoinsTo reports whether a stream has an as-of join to one of the tables.
func JoinsTo(s plan.Stream, aims []Aim) bool {
	return slices.ContainsFunc(steps.All[steps.AsOfJoin](s.Steps), func(join steps.AsOfJoin) bool {
		return slices.ContainsFunc(aims, func(a Aim) bool {
			return join.Target == a.target && join.Table == a.Request.Table
		})
	})
}

// WarnOfOthers says where the values may be too: in other flows' tables or steps, among late records, or in the source.
func WarnOfOthers(owner *plan.Job, aims []Aim, logger *slog.Logger) {
	f := aims[0].Request
	own := owner.Writer(f.Flow)
	var others []string
	for _, j := range owner.Plan.Jobs {
		for _, r := range j.Readers("") {
			if j == owner && !own.Stores() || r.Source == own.Source && r.Selects(f.Source) {
				others = append(others, r.Flow)
			}
		}
		for _, s := range j.Streams {
			if j == owner && s.Upstream != "" || JoinsTo(s, aims) {
				others = append(others, s.Flow)
			}
		}
	}
	slices.Sort(others)
	others = slices.DeleteFunc(slices.Compact(others), func(name string) bool { return name == own.Flow })
	if len(others) > 0 {
		logger.Warn("other flows may have it too, in their tables and their steps' state",
			"flows", strings.Join(others, ","), "fix", "forget it in each of their tables")
	}
	for _, late := range owner.Writers {
		feeds := func(s plan.Stream) bool { return s.Name == late.Stream }
		if late.Late && late.Name != own.Name && slices.ContainsFunc(owner.Before(own.Stream), feeds) {
			logger.Warn("late records may have it too",
				"table", late.Target+"."+late.Place(late.Result).String(), "fix", "look them up there, and forget them too")
		}
	}
	if aims[0].numbered && f.Key != nil {
		logger.Warn("the row is known only by its number, so a later copy or a full refresh stores it again",
			"fix", "delete it in the source too")
	}
}

// WarnOfLostState says that steps cannot get back what they have given up.
func WarnOfLostState(owner *plan.Job, aims []Aim, logger *slog.Logger) {
	w := owner.Writer(aims[0].Request.Flow)
	hasState := func(s plan.Stream) bool { return steps.Has[steps.Stateful](s.Steps) || steps.Has[steps.Join](s.Steps) }
	if !w.Late && slices.ContainsFunc(owner.Before(w.Stream), hasState) {
		logger.Warn("the steps no longer have its earlier rows, so their results for it may be wrong",
			"flow", w.Flow, "fix", "run once with --full-refresh")
	}
}
