package erase

import (
	"context"
	"log/slog"
	"slices"

	"github.com/varve-cdc/varve/autocdc/stage"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/engine/internal/stored"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/renames"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// A table that the source has renamed has its past under each of its names, so an erasure goes to all of them. It leaves
// alone a former name that another table has now, whose keys may be other people's.

// aimAtOtherNames returns the requests for the other names of the table that an aim is for.
func aimAtOtherNames(ctx context.Context, j *plan.Job, named Aim, subject Subject, logger *slog.Logger) (aims []Aim, _ error) {
	w := *j.Writer(named.Request.Flow)
	if !w.Stores() || w.Kind.IsFeed() || named.numbered && subject.Key != nil {
		return nil, nil
	}
	target, err := j.OpenTarget(w)
	if err != nil {
		return nil, err
	}
	defer target.Close()
	snapshots, err := stored.Tables(ctx, target, w)
	if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(snapshots, func(s merge.Snapshot) bool { return s.Stored().Name == named.Request.Table })
	if at < 0 {
		return nil, nil
	}
	own := snapshots[at].Stored()
	_, ownOrigin := stage.OriginOf(own)
	for _, snapshot := range slices.Delete(snapshots, at, at+1) {
		other := snapshot.Stored()
		source, origin := stage.OriginOf(other)
		isLater := slices.Contains(renames.InOrigin(origin), named.Request.Source)
		if !isLater && !slices.Contains(renames.InOrigin(ownOrigin), source) {
			continue
		}
		name := w.Target + "." + other.Name.String()
		if !isLater && w.Selects(source) && !renames.IsDropped(origin) {
			logger.Warn("a table that has had these rows has others now, and is left as it is",
				"table", name, "fix", "look the row up there, and forget it too")
			continue
		}
		theirs, isShared := subject.inColumnsOf(own, other)
		if !isShared {
			continue
		}
		_, aim, err := aimOne(ctx, j.Plan, w.Target, other.Name, theirs)
		if fault.IsUsage(err) {
			logger.Warn("the table has another key under another of its names, and is left as it is there",
				"table", name, "fix", "look the row up there, and forget it too")
			continue
		} else if err != nil {
			return nil, err
		}
		aims = append(aims, aim)
	}
	return aims, nil
}

// inColumnsOf returns a subject of one table in the names that another has for the same columns. It reports false for a
// column that the other lacks.
func (s Subject) inColumnsOf(own, other merge.Stored) (_ Subject, isShared bool) {
	fields, others := stage.FieldsOf(own), stage.FieldsOf(other)
	nameOf := func(column string) string {
		for name, field := range others {
			if field == fields[column] && field != (record.Field{}) {
				return name
			}
		}
		return column
	}
	if s.Key == nil {
		s.Column = nameOf(s.Column)
		return s, record.ColumnIndex(other.Columns, s.Column) >= 0
	}
	given := s.Key
	s.Key = map[string]string{}
	for column, text := range given {
		s.Key[nameOf(column)] = text
	}
	return s, true
}
