package query

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/varve-cdc/varve/autocdc/stage"
	"github.com/varve-cdc/varve/internal/expr"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// View is one committed state of a table, with what is known of its completeness.
type View struct {
	merge.Stored
	Target   string
	Snapshot merge.Snapshot
	Through  record.Stamp
	Erased   record.Stamp // when its flow last forgot something
	Gaps     []record.Gap
	Logger   *slog.Logger
	now      time.Time

	// These are set by restoreNames. Renamed has the names that mean other columns than in the target, and hidden
	// has places.
	renamed []string
	hidden  []int
}

// ViewTable calls read with the table that text names.
func ViewTable(ctx context.Context, p *spec.Pipeline, text string, logger *slog.Logger, read func(*View) error) error {
	targetName, name, err := ResolveTable(ctx, p, text)
	if err != nil {
		return err
	}
	view := &View{Target: targetName, Logger: spec.LoggerOrSilence(logger), now: time.Now()}
	target, err := p.Targets[targetName].Open(view.Logger)
	if err != nil {
		return err
	}
	if err = view.Open(ctx, target, name); err == nil {
		err = read(view)
	}
	return cmp.Or(err, target.Close())
}

// Open reads in the reverse of the order of a commit, so that the table holds at
// least what the progress says, and the gaps cover at least what the table holds.
func (v *View) Open(ctx context.Context, target merge.Target, name record.Name) error {
	flows, err := target.Flows(ctx)
	if err != nil {
		return err
	}
	if err := v.openAfter(ctx, target, name, flows); err != nil {
		return err
	}
	if v.Flow == "" {
		v.Logger.Warn(name.String() + " belongs to no flow, so it gets no more changes")
	}
	gaps, err := target.Gaps(ctx)
	v.keepOwn(gaps)
	return err
}

// openAfter needs flows that have just been read.
func (v *View) openAfter(ctx context.Context, target merge.Target, name record.Name, flows []merge.Progress) (err error) {
	if v.Snapshot, err = target.Open(ctx, name); err != nil {
		return err
	}
	v.Stored = v.Snapshot.Stored()
	v.Through = completeThrough(v.Stored, flows)
	for _, progress := range flows {
		if progress.Flow == spec.ErasuresWriter(v.Flow) {
			v.Erased = progress.Checkpoint.Stamp
		}
	}
	return nil
}

func (v *View) keepOwn(gaps []record.Gap) {
	v.Gaps = slices.DeleteFunc(slices.Clone(gaps), func(gap record.Gap) bool { return gap.Table != v.Name })
}

// allColumns returns the data columns, and after them a Type 2 table's bounds.
func (v *View) allColumns() []record.Column {
	if v.Sequence == nil {
		return v.Columns
	}
	return append(slices.Clip(v.Columns),
		record.Column{Name: v.StartName(), Type: *v.Sequence}, record.Column{Name: v.EndName(), Type: *v.Sequence})
}

// RequireHistory refuses a Type 1 table for something that needs its versions.
func (v *View) RequireHistory(what string) error {
	if v.Sequence != nil {
		return nil
	}
	return fault.Usage("%s needs a history, but %s is a Type 1 table, which keeps only its current rows", what, v.Name).
		Fix("read those with `varve query`, or capture the table with stored_as_scd_type: 2")
}

// Stamped reports whether the sequence is Varve's own clock, which complete_through
// and the gaps are on.
func (v *View) Stamped() bool {
	return v.Sequence != nil && v.Sequence.Kind == record.TimestampTZ && v.FollowsLog()
}

// FollowsLog reports whether the table comes from a database. Such a table has a gap before its first copy; a feed's has none.
func (v *View) FollowsLog() bool {
	return slices.ContainsFunc(v.Gaps, func(gap record.Gap) bool {
		return gap.Reason != stage.ImportReason && gap.Reason != stage.FeedExpiryReason
	})
}

// instant reads a flag's instant, and warns where the table may be wrong at it.
func (v *View) instant(flag, text string) (record.Value, error) {
	instant, err := parseInstant(flag, text, *v.Sequence, v.now)
	if err != nil {
		return nil, err
	}
	if !v.Stamped() {
		v.warnOfRetention(flag, instant)
		return instant, nil
	}
	at := max(record.StampOf(v.now), v.Through)
	if instant != nil {
		at = record.Stamp(instant.Int())
	}
	if v.Through != 0 && at > v.Through {
		v.Logger.Warn(fmt.Sprintf("%s is complete through %s, and %s is after that: later changes may be missing",
			v.Name, v.Through, flag))
	}
	for _, gap := range v.Gaps {
		if (gap.From == 0 || gap.From <= at) && (gap.To == 0 || at < gap.To) {
			v.warnOfGap(flag, gap)
		}
	}
	return instant, nil
}

// warnOfRetention is for a feed's table.
func (v *View) warnOfRetention(flag string, instant record.Value) {
	for _, gap := range v.Gaps {
		if gap.Reason != stage.FeedExpiryReason || instant == nil {
			continue
		}
		if at, isTime := StampAt(*v.Sequence, instant); isTime && at < gap.To {
			v.Logger.Warn(fmt.Sprintf("retain has dropped the versions of %s that ended before %s, and %s is before that: "+
				"rows may be missing", v.Name, gap.To, flag))
		}
	}
}

// warnOfLastingGap is for a reader of the latest state.
func (v *View) warnOfLastingGap() {
	for _, gap := range v.Gaps {
		if gap.To == 0 {
			v.warnOfGap("now", gap)
		}
	}
}

func (v *View) warnOfGap(what string, gap record.Gap) {
	var message string
	switch {
	case gap.From == 0 && gap.To == 0:
		message = fmt.Sprintf("the history of %s has not begun yet", v.Name)
	case gap.From == 0:
		v.Logger.Warn(fmt.Sprintf("the history of %s begins at %s, and %s is before that", v.Name, gap.To, what))
		return
	case gap.Reason == stage.ImportReason:
		v.Logger.Warn(fmt.Sprintf("the history of %s from %s to %s was imported, and %s is inside that",
			v.Name, gap.From, gap.To, what))
		return
	case gap.To == 0:
		message = fmt.Sprintf("the history of %s has a gap since %s, and %s is inside it: the rows may be wrong",
			v.Name, gap.From, what)
	default:
		message = fmt.Sprintf("the history of %s has a gap from %s to %s, and %s is inside it: the rows may be wrong",
			v.Name, gap.From, gap.To, what)
	}
	v.Logger.Warn(message, "reason", gap.Reason)
}

// versionScan reads the versions that a filter and a condition select.
type versionScan struct {
	view   *View
	filter merge.Filter
	where  *expr.Expr // nil for all
}

// PrepareScan compiles where, which may be empty, and adds its ranges to the filter.
func (v *View) PrepareScan(filter merge.Filter, where string) (versionScan, error) {
	filter.Ranges = v.storedRanges(filter.Ranges)
	if where == "" {
		return versionScan{view: v, filter: filter}, nil
	}
	condition, err := expr.CompilePredicate(where, v.allColumns())
	if err != nil {
		return versionScan{}, fault.Usage("--where: %w", err)
	}
	filter.Ranges = append(filter.Ranges, v.storedRanges(condition.Ranges())...)
	return versionScan{view: v, filter: filter, where: condition}, nil
}

// Each yields the values of allColumns, which are valid only during the call.
func (s versionScan) Each(ctx context.Context, yield func([]record.Value) error) error {
	values := make([]record.Value, len(s.view.allColumns()))
	data := len(s.view.Columns)
	var row record.Row
	return s.view.Snapshot.Scan(ctx, s.filter, func(_ merge.RowID, version merge.Version) error {
		version.Row.Split(values[:data])
		if len(values) > data {
			values[data], values[data+1] = version.Start, version.End
		}
		if s.where != nil {
			row = appendFields(row[:0], values...)
			holds, err := s.where.Holds(row)
			if err != nil {
				return fmt.Errorf("--where: %w", err)
			}
			if !holds {
				return nil
			}
		}
		return yield(values)
	})
}

func appendFields(row record.Row, values ...record.Value) record.Row {
	for _, v := range values {
		row = row.Append(v)
	}
	return row
}

// ValidAt selects the versions of an instant. NULL is the latest.
func ValidAt(instant record.Value) merge.Filter {
	return merge.Filter{Current: instant == nil, AsOf: instant}
}

// AppendKeyOrder appends bytes that sort as the key in a table's row does.
func AppendKeyOrder(to []byte, table merge.Table, values []record.Value) []byte {
	for _, place := range table.Keys {
		to = table.Columns[place].Type.AppendOrdered(to, values[place])
	}
	return to
}
