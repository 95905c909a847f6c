// Package postgres follows a PostgreSQL database, version 14 or later, through
// logical replication. It needs no superuser and no extension.
package postgres

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"sync/atomic"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/capture/postgres/internal/pgtext"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/pgurl"
)

const defaultCopyConnections = 4

// Options configure a source.
type Options struct {
	// URL is a connection URL or keyword/value string, as libpq reads them.
	URL string

	// Slot and Publication are used if they exist, and otherwise created.
	// Slot must be given. The default for Publication is the same name.
	Slot, Publication string

	// ManagePublication lets the source create the publication and add tables to it.
	ManagePublication bool

	// CopyConnections is the most connections that copy a table at once. The default is 4.
	CopyConnections int

	// CopyRate bounds the bytes of rows that a copy in parts reads in a second. Zero is no bound.
	CopyRate int64

	// KeepDetached leaves the rows of a partition current when it is detached or dropped, where it would close them.
	KeepDetached bool

	// ArraysAsLists stores arrays as lists in place of exact text. An array with
	// several dimensions, or one that does not start at 1, then stops the flow.
	ArraysAsLists bool

	// NaNAsNull stores NaN in a decimal column as NULL, where it would stop the flow.
	NaNAsNull bool

	// CompareBytes gives no column a collation, so that steps compare all values by their bytes.
	CompareBytes bool

	// ResyncWhenLost answers a lost slot with a new slot, a new copy of each table
	// and a recorded gap, where it would stop the flow.
	ResyncWhenLost bool

	// Logger receives warnings. The default discards them.
	Logger *slog.Logger
}

type source struct {
	Options
	config   *pgurl.Server
	reserved atomic.Bool
}

var slotName = regexp.MustCompile(`^[a-z0-9_]{1,63}$`)

// New returns a source. It does not connect yet.
func New(options Options) (capture.Source, error) {
	if !slotName.MatchString(options.Slot) {
		return nil, fault.Usage("%q cannot name a replication slot", options.Slot).
			Fix("use at most 63 lower-case letters, digits and underscores")
	}
	config, err := parseURL(options.URL)
	if err != nil {
		return nil, err
	}
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	options.Publication = cmp.Or(options.Publication, options.Slot)
	options.CopyConnections = max(cmp.Or(options.CopyConnections, defaultCopyConnections), 1)
	return &source{Options: options, config: config}, nil
}

func (s *source) valueOptions() pgtext.Options {
	return pgtext.Options{ArraysAsLists: s.ArraysAsLists, NaNAsNull: s.NaNAsNull}
}

// Release drops the slot, and the publication if Varve made it.
func (s *source) Release(ctx context.Context) (removed []string, err error) {
	defer func() { err = explain(err) }()
	conn, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer disconnect(conn)
	slot, err := s.claim(ctx, conn)
	if err != nil {
		return nil, err
	}
	if slot != nil {
		if problem := s.foreignSlot(slot); problem != nil {
			return nil, problemError(*problem)
		}
		if err := s.dropSlot(ctx, conn); err != nil {
			return nil, err
		}
		removed = append(removed, "replication slot "+s.Slot)
	}
	if hadMarker, err := s.unmark(ctx, conn); err != nil {
		return removed, err
	} else if hadMarker {
		removed = append(removed, "replication slot "+s.markerName())
	}
	pub, err := s.readPublication(ctx, conn)
	switch {
	case err != nil || pub == nil:
		return removed, err
	case !pub.Ours:
		s.Logger.Info("the publication stays, because Varve did not create it", "publication", s.Publication)
		return removed, nil
	}
	if standby, err := isStandby(ctx, conn); standby || err != nil {
		s.Logger.Info("the publication stays, because a standby cannot drop it", "publication", s.Publication)
		return removed, err
	}
	if _, err := conn.Exec(ctx, "DROP PUBLICATION "+quote(s.Publication)); err != nil {
		return removed, fmt.Errorf("dropping the publication %s: %w", s.Publication, err)
	}
	return append(removed, "publication "+s.Publication), nil
}
