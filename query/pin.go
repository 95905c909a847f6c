package query

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/varve-cdc/varve/autocdc/stage"
	"github.com/varve-cdc/varve/internal/printed"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/internal/wait"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// Commit is some tables of a target as one commit left them, with the target's bookkeeping.
type Commit struct {
	Views map[record.Name]*View
	Flows []merge.Progress
	Gaps  []record.Gap

	// Ahead has the tables that hold a batch which the others lack, and whose rows do not tell which are of that batch.
	Ahead []record.Name
}

// Pin opens some tables together.
//
// A target may commit a batch one table at a time. That does no harm to a table whose versions have Varve's stamps,
// since it is read at an instant that the progress covers. If any other is ahead, Pin waits for the commit to end.
func Pin(ctx context.Context, target merge.Target, names []record.Name) (*Commit, error) {
	const attempts, pause = 20, 25 * time.Millisecond
	for attempt := 1; ; attempt++ {
		commit, err := pinOnce(ctx, target, names)
		if err != nil || commit.Ahead == nil || attempt == attempts {
			return commit, err
		}
		if !wait.For(ctx, pause) {
			return nil, ctx.Err()
		}
	}
}

func pinOnce(ctx context.Context, target merge.Target, names []record.Name) (_ *Commit, err error) {
	c := &Commit{Views: map[record.Name]*View{}}
	if c.Flows, err = target.Flows(ctx); err != nil {
		return nil, err
	}
	for _, name := range names {
		if c.Views[name] != nil {
			continue
		}
		c.Views[name] = new(View)
		if err := c.Views[name].openAfter(ctx, target, name, c.Flows); err != nil {
			return nil, err
		}
	}
	if c.Gaps, err = target.Gaps(ctx); err != nil {
		return nil, err
	}
	for _, view := range c.Views {
		view.keepOwn(c.Gaps)
		if !view.Stamped() && c.isAhead(view) {
			c.Ahead = append(c.Ahead, view.Name)
		}
	}
	return c, nil
}

// isAhead reports whether a table is past its flow's progress, while another of the commit's has the same flow.
func (c *Commit) isAhead(view *View) bool {
	at := slices.IndexFunc(c.Flows, func(p merge.Progress) bool { return p.Flow == view.Flow })
	if at < 0 || view.Checkpoint.Position <= c.Flows[at].Checkpoint.Position {
		return false
	}
	for _, other := range c.Views {
		if other != view && other.Flow == view.Flow {
			return true
		}
	}
	return false
}

// HasErasures reports whether anything in the target has ever been forgotten.
func (c *Commit) HasErasures() bool {
	return slices.ContainsFunc(c.Flows, func(p merge.Progress) bool { return strings.HasSuffix(p.Flow, spec.ErasuresWriter("")) })
}

// LatestInstant returns the latest instant at which all of some tables are complete, or zero if none has stamps.
func LatestInstant(views []*View) (latest record.Stamp) {
	for _, view := range views {
		if (view.Stamped() || view.Sequence == nil && view.FollowsLog()) && view.Through != 0 && (latest == 0 || view.Through < latest) {
			latest = view.Through
		}
	}
	return latest
}

// Reading is what one query takes of a table: its rows at an instant, or all its versions.
type Reading struct {
	*View

	// Columns are those that the query sees. Places has where each is among the data columns and the bounds.
	Columns []record.Column
	Places  []int

	Filter merge.Filter

	// Warnings say why the rows may be wrong.
	Warnings []string
}

// ReadAt returns the rows at an instant, which is written as for --as-of, or is empty for the current rows.
// Now is what "2h ago" goes back from.
func (v *View) ReadAt(text string, now time.Time) (*Reading, error) {
	own := *v
	r := &Reading{View: &own}
	own.now = now
	own.Logger = slog.New(warningHandler{&r.Warnings})
	instant, err := own.asOf("the instant", text)
	if err != nil {
		return nil, err
	}
	r.Filter = ValidAt(instant)
	r.Columns, r.Places, err = own.PickColumns(nil)
	return r, err
}

// ReadHistory returns all versions, with their bounds.
func (v *View) ReadHistory() (r *Reading, err error) {
	r = &Reading{View: v}
	r.Columns, r.Places, err = v.PickWithBounds(nil)
	return r, err
}

// Printed returns the types of those of the reading's columns that are a database's text for something else, by their names.
func (r *Reading) Printed() map[string]printed.Type {
	stored := stage.PrintedColumns(r.Snapshot.Stored())
	types := map[string]printed.Type{}
	for i, column := range r.Columns {
		if t, isPrinted := stored[r.Places[i]]; isPrinted {
			types[column.Name] = t
		}
	}
	return types
}

// Narrow lets the target skip the rows outside some ranges of the reading's columns.
func (r *Reading) Narrow(ranges []record.Range) { r.Filter.Ranges = r.storedRanges(ranges) }

// Each yields rows of the reading's columns, which are valid only during the call.
func (r *Reading) Each(ctx context.Context, yield func(record.Row) error) error {
	var row record.Row
	return versionScan{view: r.View, filter: r.Filter}.Each(ctx, func(values []record.Value) error {
		row = AppendPicked(row[:0], values, r.Places)
		return yield(row)
	})
}

// ParseTime reads an instant as --as-of does for a table whose sequence is a timestamptz. It is NULL for now.
func ParseTime(what, text string) (record.Value, error) {
	return parseInstant(what, text, record.Type{Kind: record.TimestampTZ}, time.Now())
}

// warningHandler is a slog.Handler that adds each message to a list.
type warningHandler struct{ messages *[]string }

func (warningHandler) Enabled(context.Context, slog.Level) bool { return true }
func (h warningHandler) WithAttrs([]slog.Attr) slog.Handler     { return h }
func (h warningHandler) WithGroup(string) slog.Handler          { return h }

func (h warningHandler) Handle(_ context.Context, r slog.Record) error {
	message := r.Message
	r.Attrs(func(attr slog.Attr) bool {
		message += " (" + attr.Value.String() + ")"
		return true
	})
	*h.messages = append(*h.messages, message)
	return nil
}
