package sql

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/query"
	"github.com/varve-cdc/varve/record"
)

// noticedLag is how far one table may hold back the others of a query before the user is told.
const noticedLag = 15 * time.Minute

// latestInstant returns the instant of the tables for which none is given.
func (b *binder) latestInstant(ctx context.Context, mentions []*mention) (record.Stamp, error) {
	var views []*query.View
	for _, m := range mentions {
		if m.kind == tableRows && b.instantOf(m) == "" {
			views = append(views, b.viewOf(m.relation))
		}
	}
	latest := query.LatestInstant(views)
	isFarAhead := func(v *query.View) bool { return v.Stamped() && v.Through.Time().Sub(latest.Time()) > noticedLag }
	if slices.ContainsFunc(views, isFarAhead) {
		last := views[slices.IndexFunc(views, func(v *query.View) bool { return v.Through == latest })]
		b.notice(fmt.Sprintf("all tables are read as of %s, since %s is complete only through then", latest, last.Name))
	}
	latest, err := b.holdInstant(ctx, latest)
	if err != nil {
		return 0, err
	}
	for _, v := range views {
		if v.Sequence == nil && v.FollowsLog() && min(v.Through, v.Checkpoint.Stamp) > latest {
			err := b.warn(fmt.Sprintf("%s is a Type 1 table, and has changed since %s, as of which the others are read", v.Name, latest))
			if err != nil {
				return 0, err
			}
		}
	}
	return latest, nil
}

// holdInstant is given the latest instant of a query's tables, and returns the one to read them at. A transaction that
// is to keep it may go on to any table, so it takes one at which all are complete, other than those that are far behind.
func (b *binder) holdInstant(ctx context.Context, latest record.Stamp) (record.Stamp, error) {
	held := b.session.transaction
	switch {
	case held == nil || held.isolation == readCommitted || latest == 0:
		return latest, nil
	case held.instant != 0:
		return held.instant, nil
	}
	earliest := latest
	for _, t := range b.session.service.targets {
		views, err := b.viewOfEachFlow(ctx, t)
		if err != nil {
			return 0, err
		}
		for _, v := range views {
			if v.FollowsLog() && v.Through != 0 && latest.Time().Sub(v.Through.Time()) <= noticedLag {
				earliest = min(earliest, v.Through)
			}
		}
	}
	held.instant = earliest
	return earliest, nil
}

// viewOfEachFlow returns one of the tables that each of a target's flows follows.
func (b *binder) viewOfEachFlow(ctx context.Context, t *target) ([]*query.View, error) {
	bookkeeping, err := b.connections.pin(ctx, t, nil)
	if err != nil {
		return nil, err
	}
	var names []record.Name
	for _, flow := range bookkeeping.Flows {
		hasGap := func(name record.Name) bool {
			return slices.ContainsFunc(bookkeeping.Gaps, func(gap record.Gap) bool { return gap.Table == name })
		}
		if at := slices.IndexFunc(flow.Tables, hasGap); at >= 0 { // Each table of a database has one before its first copy.
			names = append(names, flow.Tables[at])
		}
	}
	commit, err := b.connections.pin(ctx, t, names)
	if errors.Is(err, merge.ErrNoTable) { // A read of that table says so.
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return slices.Collect(maps.Values(commit.Views)), nil
}
