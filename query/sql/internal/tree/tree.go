// Package tree finds what Varve must know of a query in DuckDB's syntax tree, as json_serialize_sql gives it.
package tree

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/query/sql/driver"
)

// Query has the names in one statement, each list in order of place.
type Query struct {
	// Tables are the names in FROM that the query does not itself define, and the table functions.
	Tables []Table

	Functions []Reference
	Columns   []Reference

	// Definitions are the names that WITH defines.
	Definitions []string

	// Lists says that it has a SHOW of DuckDB's own tables.
	Lists bool

	// Filters says that an aggregate has a FILTER.
	Filters bool

	// takesUnnamed says that it may use columns without naming them, as a star does.
	takesUnnamed bool

	outputs []node
}

// Reference is a name of one or more parts, at an offset in the statement.
type Reference struct {
	Parts  []string
	Offset int
}

// Name returns the last part.
func (r Reference) Name() string { return r.Parts[len(r.Parts)-1] }

// Table is an item of a FROM.
type Table struct {
	Reference
	Alias      string
	IsFunction bool

	// namesColumns says that its alias gives its columns other names.
	namesColumns bool

	// Bounds hold of each of its rows that bears on the result.
	Bounds []Bound
}

// NamesAllThatItUses reports whether the query's text has the name of each column of a table that bears on the result.
// Name is what the query calls the table unless it has an alias. Written alone, that stands for a whole row.
func (q *Query) NamesAllThatItUses(table Table, name string) bool {
	isWholeRow := func(column Reference) bool { return strings.EqualFold(column.Name(), cmp.Or(table.Alias, name)) }
	isCalledOn := func(function Reference) bool { // as in o.to_json()
		return len(function.Parts) > 1 && isWholeRow(Reference{Parts: function.Parts[:len(function.Parts)-1]})
	}
	return !q.takesUnnamed && !table.namesColumns && !slices.ContainsFunc(q.Columns, isWholeRow) &&
		!slices.ContainsFunc(q.Functions, isCalledOn)
}

// node is an object of the tree.
type node map[string]any

func (n node) text(key string) string {
	text, _ := n[key].(string)
	return text
}

func (n node) child(key string) node {
	child, _ := n[key].(map[string]any)
	return child
}

func (n node) children(key string) (children []node) {
	list, _ := n[key].([]any)
	for _, item := range list {
		child, _ := item.(map[string]any)
		children = append(children, child)
	}
	return children
}

// columnName returns the parts of a column's name. Any other node has none.
func (n node) columnName() (texts []string) {
	list, _ := n["column_names"].([]any)
	for _, item := range list {
		text, _ := item.(string)
		texts = append(texts, text)
	}
	return texts
}

// reference takes the parts of a name from those keys that the node has. Its offset is -1 if the parser made it up.
func (n node) reference(keys ...string) Reference {
	r := Reference{Offset: -1}
	location, _ := n["query_location"].(json.Number)
	if offset, err := location.Int64(); err == nil {
		r.Offset = int(offset)
	}
	for _, key := range keys {
		if part := n.text(key); part != "" {
			r.Parts = append(r.Parts, part)
		}
	}
	return r
}

// Read returns a *driver.Error for anything but one query.
func Read(serialized []byte) (*Query, error) {
	var root node
	decoder := json.NewDecoder(bytes.NewReader(serialized))
	decoder.UseNumber()
	if err := decoder.Decode(&root); err != nil {
		return nil, err
	}
	statements := root.children("statements")
	switch {
	case root.text("error_type") == "parser":
		position, err := json.Number(root.text("position")).Int64()
		if err != nil {
			position = -1
		}
		return nil, &driver.Error{Class: "Parser", Message: root.text("error_message"), Position: int(position)}
	case len(statements) != 1:
		return nil, &driver.Error{Class: NotAQuery, Message: root.text("error_message")}
	}
	w := &walker{bounds: map[int][]Bound{}}
	top := statements[0].child("node")
	w.walk(top, nil)
	w.outputs = outputsOf(top)
	for i, table := range w.Tables {
		w.Tables[i].Bounds = w.bounds[table.Offset]
	}
	byOffset := func(a, b Reference) int { return cmp.Compare(a.Offset, b.Offset) }
	slices.SortFunc(w.Tables, func(a, b Table) int { return byOffset(a.Reference, b.Reference) })
	slices.SortFunc(w.Functions, byOffset)
	slices.SortFunc(w.Columns, byOffset)

	// The parser copies some parts of a query, such as the left side of a CASE.
	w.Tables = slices.CompactFunc(w.Tables, func(a, b Table) bool { return a.Offset == b.Offset && a.Offset >= 0 })
	return &w.Query, nil
}

// NotAQuery is the class of the error for a statement of another kind.
const NotAQuery = "Not a query"

type walker struct {
	Query

	// bounds are by the offset of their table.
	bounds map[int][]Bound
}

// walk visits every object below a node, whatever its kind. Defined has the names of WITH that are in scope.
func (w *walker) walk(n node, defined []string) {
	for _, entry := range n.child("cte_map").children("map") {
		w.walk(entry.child("value"), defined)
		w.Definitions = append(w.Definitions, entry.text("key"))
		defined = append(slices.Clip(defined), entry.text("key"))
	}
	w.note(n, defined)
	for key, value := range n {
		switch {
		case key == "cte_map":
		case key == "right" && n.text("type") == "RECURSIVE_CTE_NODE":
			w.walkValue(value, append(slices.Clip(defined), n.text("cte_name")))
		case key == "function" && n.text("type") == "TABLE_FUNCTION":
			w.walkValue(n.child(key)["children"], defined)
		default:
			w.walkValue(value, defined)
		}
	}
}

func (w *walker) walkValue(value any, defined []string) {
	switch value := value.(type) {
	case map[string]any:
		w.walk(value, defined)
	case []any:
		for _, item := range value {
			w.walkValue(item, defined)
		}
	}
}

func (w *walker) note(n node, defined []string) {
	kind := n.text("type")
	if kind == "STAR" || kind == "PIVOT" || kind == "POSITIONAL_REFERENCE" || n.text("ref_type") == "NATURAL" {
		w.takesUnnamed = true
	}
	switch kind {
	case "BASE_TABLE":
		table := tableOf(n)
		isDefined := slices.ContainsFunc(defined, func(name string) bool { return strings.EqualFold(name, table.Name()) })
		if len(table.Parts) > 1 || !isDefined {
			w.Tables = append(w.Tables, table)
		}
	case "TABLE_FUNCTION":
		w.Tables = append(w.Tables, tableOf(n))
	case "SHOW_REF":
		w.Lists = w.Lists || n["query"] == nil
	case "SELECT_NODE":
		w.noteBounds(n)
	case "COLUMN_REF":
		column := n.reference()
		column.Parts = n.columnName()
		w.Columns = append(w.Columns, column)
	default:
		if n.text("function_name") != "" {
			w.Functions = append(w.Functions, n.reference("catalog", "schema", "function_name"))
			w.Filters = w.Filters || n["filter"] != nil || n["filter_expr"] != nil
		}
	}
}

func tableOf(n node) Table {
	table := Table{Reference: n.reference("catalog_name", "schema_name", "table_name"), Alias: n.text("alias")}
	table.namesColumns = n["column_name_alias"] != nil
	if function := n.child("function"); function != nil {
		table.IsFunction = true
		table.Parts = function.reference("catalog", "schema", "function_name").Parts
	}
	if table.Parts == nil {
		table.Parts = []string{""}
	}
	return table
}
