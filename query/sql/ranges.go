package sql

import (
	"regexp"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/expr"
	"github.com/varve-cdc/varve/query/sql/internal/tree"
	"github.com/varve-cdc/varve/record"
)

// These are the spellings that Varve and DuckDB are sure to read alike.
var (
	plainInteger   = regexp.MustCompile(`^-?\d+$`)
	plainDate      = regexp.MustCompile(`^\d{4}-\d\d-\d\d$`)
	plainTimestamp = regexp.MustCompile(`^\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d{1,6})?)?$`)
	zonedTimestamp = regexp.MustCompile(`^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d(:\d\d)?)$`)
)

// rangesOf returns the ranges outside which a query needs none of a table's rows. They spare the files that would
// be downloaded, and the rows that would be copied. Within a file, DuckDB skips row groups by itself.
func rangesOf(bounds []tree.Bound, columns []record.Column, zone string) (ranges []record.Range) {
	for _, bound := range bounds {
		at := slices.IndexFunc(DistinctNames(columns), func(c record.Column) bool { return strings.EqualFold(c.Name, bound.Column) })
		if at < 0 {
			continue
		}
		t := columns[at].Type
		found := record.Range{Column: columns[at].Name}
		if values := valuesOf(bound.Least, t, zone); values != nil {
			found.Min = slices.MinFunc(values, t.Compare)
		}
		if values := valuesOf(bound.Most, t, zone); values != nil {
			found.Max = slices.MaxFunc(values, t.Compare)
		}
		if found.Min != nil || found.Max != nil {
			ranges = append(ranges, found)
		}
	}
	return ranges
}

// valuesOf returns nil unless all the constants are values of a type.
func valuesOf(constants []tree.Constant, t record.Type, zone string) (values []record.Value) {
	for _, constant := range constants {
		if !comparesAs(constant, t.Kind, zone) {
			return nil
		}
		value, err := expr.ParseValue(constant.Text, t)
		if err != nil {
			return nil
		}
		values = append(values, value)
	}
	return values
}

// comparesAs reports whether DuckDB compares a column with a constant as two values of the column's kind.
func comparesAs(c tree.Constant, kind record.Kind, zone string) bool {
	isOneOf := func(types ...string) bool { return c.Type == "VARCHAR" || slices.Contains(types, c.Type) }
	isDate := c.Type == "DATE" && plainDate.MatchString(c.Text)
	switch kind {
	case record.Int, record.BigInt, record.Decimal:
		return isOneOf("SMALLINT", "INTEGER", "BIGINT") && plainInteger.MatchString(c.Text)
	case record.String:
		return isOneOf()
	case record.UUID:
		return isOneOf("UUID")
	case record.Date:
		return isOneOf("DATE") && plainDate.MatchString(c.Text)
	case record.Timestamp:
		return isDate || isOneOf("TIMESTAMP") && plainTimestamp.MatchString(c.Text)
	case record.TimestampTZ:
		const withZone = "TIMESTAMP WITH TIME ZONE"
		return isOneOf(withZone) && zonedTimestamp.MatchString(c.Text) ||
			zone == "UTC" && (isDate || isOneOf(withZone, "TIMESTAMP") && plainTimestamp.MatchString(c.Text))
	default:
		return false
	}
}
