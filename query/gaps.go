package query

import (
	"cmp"
	"context"
	"log/slog"
	"slices"

	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// GapsOptions say which gaps Gaps lists.
type GapsOptions struct {
	Table  string       // empty for all tables
	Logger *slog.Logger // may be nil
}

// Gaps writes a row for each span in which a table's history may be incomplete, by target, table and start.
func Gaps(ctx context.Context, p *spec.Pipeline, options GapsOptions, out RowWriter) error {
	var only record.Name
	if options.Table != "" {
		target, name, err := ResolveTable(ctx, p, options.Table)
		if err != nil {
			return err
		}
		p = WithOnly(p, target)
		only = name
	}
	var rows []record.Row
	err := EachTarget(p, options.Logger, func(targetName string, target merge.Target) error {
		gaps, err := target.Gaps(ctx)
		slices.SortFunc(gaps, func(a, b record.Gap) int {
			return cmp.Or(cmp.Compare(a.Table.String(), b.Table.String()), cmp.Compare(a.From, b.From))
		})
		for _, gap := range gaps {
			if options.Table == "" || gap.Table == only {
				rows = append(rows, record.NewRow(record.StringValue(gap.Table.String()), record.StringValue(targetName),
					StampValue(gap.From), StampValue(gap.To), record.StringValue(gap.Reason)))
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	text := record.Type{Kind: record.String}
	instant := record.Type{Kind: record.TimestampTZ}
	return writeRows(out, []record.Column{
		{Name: "table", Type: text}, {Name: "target", Type: text},
		{Name: "from", Type: instant}, {Name: "to", Type: instant}, {Name: "reason", Type: text},
	}, rows)
}

// StampValue gives NULL for no stamp.
func StampValue(stamp record.Stamp) record.Value {
	if stamp == 0 {
		return nil
	}
	return record.IntValue(int64(stamp))
}
