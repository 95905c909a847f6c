package sql

import (
	"slices"
	"strings"

	"github.com/varve-cdc/varve/query/sql/internal/lex"
	"github.com/varve-cdc/varve/query/sql/internal/tree"
)

// asOfFunction is as_of('table', instant).
const asOfFunction = "as_of"

// ownPrefix begins the names of what Varve makes in DuckDB for its scans.
const ownPrefix = "varve_"

// guard refuses a query that could reach anything but the pipeline's tables.
//
// DuckDB's own settings are the second line: they keep it from all files outside the warehouses and the workspace,
// and cannot be changed. They are not enough, since they let it write there, and read a table's deleted rows.
func guard(q *tree.Query, text lex.Text) error {
	for _, table := range q.Tables {
		if table.IsFunction && (len(table.Parts) > 1 || !isAllowedInFrom(table.Name())) {
			return Errorf(InsufficientPrivilege, "the table function %s is not allowed", table.Name()).
				WithFix("read the pipeline's tables by their names").At(text, table.Offset)
		}
	}
	for _, function := range q.Functions {
		if isForbidden(function.Name()) {
			return Errorf(InsufficientPrivilege, "the function %s is not allowed", function.Name()).At(text, function.Offset)
		}
	}
	for _, name := range q.Definitions {
		// DuckDB takes such a name for a file's, wherever it does not see the definition.
		if strings.ContainsAny(name, "./") || strings.HasPrefix(strings.ToLower(name), ownPrefix) {
			return Errorf(InsufficientPrivilege, "WITH cannot define the name %q", name).
				WithFix("choose one that has no dot or slash, and does not begin with %s", ownPrefix)
		}
	}
	if q.Lists {
		return Errorf(FeatureNotSupported, "that list is not available").
			WithFix("write SHOW TABLES, or read information_schema.tables").At(text, 0)
	}
	return nil
}

func isAllowedInFrom(function string) bool {
	return slices.Contains([]string{
		asOfFunction, "generate_series", "range", "unnest", "json_each", "json_tree", "pg_get_keywords",
	}, strings.ToLower(function))
}

// isForbidden is for the scalar functions that bind other statements, write, or show DuckDB's settings.
func isForbidden(function string) bool {
	function = strings.ToLower(function)
	return strings.HasPrefix(function, ownPrefix) ||
		slices.Contains([]string{"json_serialize_plan", "write_log", "getenv", "current_query"}, function)
}
