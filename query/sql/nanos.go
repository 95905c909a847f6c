package sql

import (
	"fmt"
	"time"

	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/query/sql/internal/lex"
	"github.com/varve-cdc/varve/record"
)

// DuckDB has no type for a timestamp with both nanoseconds and a zone. In a session whose zone is UTC, such a column is
// a TIMESTAMP_NS, which is exact and compares rightly, and a result's column of its name gets its type back. In any
// other zone that would compare wrongly, so there it is a TIMESTAMPTZ, of microseconds.

// losesNanos reports whether DuckDB would round a field to microseconds as it reads it.
func losesNanos(field merge.FileField) bool { return leafOf(field.Type).Kind == record.TimestampTZNS }

// withZones returns a table's scan as the session's zone needs it.
func (b *binder) withZones(scan string, columns []record.Column) string {
	var replaced []string
	for _, column := range DistinctNames(columns) {
		if leafOf(column.Type).Kind != record.TimestampTZNS {
			continue
		}
		b.zonedNanos = append(b.zonedNanos, column.Name)
		if column.Type.Kind != record.Array && b.session.settings.location != time.UTC {
			replaced = append(replaced, fmt.Sprintf("timezone('UTC', CAST(%s AS timestamp)) AS %[1]s", lex.QuoteName(column.Name)))
		}
	}
	return withReplaced(scan, replaced)
}
