package tree

import (
	"slices"
	"strings"
)

// unnamed is what PostgreSQL calls a column that has no name.
const unnamed = "?column?"

// outputsOf returns the items of the SELECT that names a query's columns.
func outputsOf(n node) []node {
	for n["left"] != nil {
		n = n.child("left")
	}
	return n.children("select_list")
}

// ColumnNames returns the names that PostgreSQL would give the columns that DuckDB has named. DuckDB calls an
// expression by its text, which would show how Varve has rewritten it. IsQuoted tells of an alias whether it keeps its case.
func (q *Query) ColumnNames(given []string, isQuoted func(alias string) bool) []string {
	names := slices.Clone(given)
	rename := func(at int, item node) {
		alias := item.text("alias")
		switch name := nameOf(item); {
		case alias != "" && !isQuoted(alias):
			names[at] = strings.ToLower(alias)
		case item.text("type") != "COLUMN_REF" || !strings.EqualFold(name, given[at]):
			names[at] = name
		}
	}
	first := slices.IndexFunc(q.outputs, hasStar)
	if first < 0 && len(q.outputs) != len(given) || len(q.outputs) > len(given) {
		return names
	}
	for i, item := range q.outputs {
		if first < 0 || i < first {
			rename(i, item)
		} else if !slices.ContainsFunc(q.outputs[i:], hasStar) {
			rename(len(given)-len(q.outputs)+i, item)
		}
	}
	return names
}

// hasStar reports whether an item may stand for several columns, as in `o.*` or `max(COLUMNS(*))`.
func hasStar(item node) bool {
	return item.text("type") == "STAR" || item["child"] != nil && hasStar(item.child("child")) ||
		slices.ContainsFunc(item.children("children"), hasStar)
}

func nameOf(item node) string {
	if alias := item.text("alias"); alias != "" {
		return alias
	}
	function := item.text("function_name")
	switch kind := item.text("type"); {
	case kind == "COLUMN_REF":
		parts := item.columnName()
		return parts[len(parts)-1]
	case kind == "OPERATOR_CAST":
		return nameOf(item.child("child"))
	case kind == "CASE_EXPR":
		return "case"
	case kind == "OPERATOR_COALESCE":
		return "coalesce"
	case kind == "ARRAY_CONSTRUCTOR" || function == "list_value":
		return "array"
	case item.text("subquery_type") == "EXISTS":
		return "exists"
	case item.text("subquery_type") == "SCALAR":
		if inner := outputsOf(item.child("subquery").child("node")); len(inner) > 0 {
			return nameOf(inner[0])
		}
	case function == "count_star":
		return "count"
	case function != "" && item["is_operator"] != true:
		return function
	}
	return unnamed
}
