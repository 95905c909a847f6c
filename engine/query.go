package engine

import (
	"context"

	"github.com/varve-cdc/varve/config"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/query"
)

type (
	// RowWriter receives a result.
	RowWriter = query.RowWriter

	// QueryOptions say what Query reads. Only Table is required.
	QueryOptions = query.Options

	// HistoryOptions say what History reads.
	HistoryOptions = query.HistoryOptions

	// DiffOptions say what Diff compares.
	DiffOptions = query.DiffOptions

	// TablesOptions configure Tables.
	TablesOptions = query.TablesOptions

	// GapsOptions say which gaps Gaps lists.
	GapsOptions = query.GapsOptions
)

// Query writes a table's current rows, or those valid at an instant. It reads
// only the target. A small result is in key order; a large one is streamed.
func Query(ctx context.Context, pipeline *config.Pipeline, options QueryOptions, out RowWriter) error {
	return query.Rows(ctx, spec.Of(pipeline), options, out)
}

// History writes all versions of a table's rows with their bounds, in order of
// key and then of start. It reads only the target, and sorts in bounded memory.
func History(ctx context.Context, pipeline *config.Pipeline, options HistoryOptions, out RowWriter) error {
	return query.History(ctx, spec.Of(pipeline), options, out)
}

// Diff writes a row for each key that differs between two instants, in key
// order. The first column, change, is added, changed or removed. The data columns
// follow, with a removed row's old values and any other's new ones. The last
// column, old, is a JSON object of the old values that a change replaced. Those
// two get underscores in front where a data column has their name.
func Diff(ctx context.Context, pipeline *config.Pipeline, options DiffOptions, out RowWriter) error {
	return query.Diff(ctx, spec.Of(pipeline), options, out)
}

// Tables writes a row for each table in the pipeline's targets: name, target,
// kind, complete_through and metadata_location.
func Tables(ctx context.Context, pipeline *config.Pipeline, options TablesOptions, out RowWriter) error {
	return query.Tables(ctx, spec.Of(pipeline), options, out)
}

// Gaps writes a row for each span in which a table's history may be incomplete: table, target, from, to
// and reason. From is NULL for the time before the history begins, and to while the gap lasts.
func Gaps(ctx context.Context, pipeline *config.Pipeline, options GapsOptions, out RowWriter) error {
	return query.Gaps(ctx, spec.Of(pipeline), options, out)
}
