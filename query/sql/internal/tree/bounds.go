package tree

import (
	"encoding/json"
	"slices"
	"strings"
)

// Bound says that a column is at least the least of Least, and at most the greatest of Most. Either may be empty.
// The column may be one of another table's.
type Bound struct {
	Column      string
	Least, Most []Constant
}

// Constant is an integer or a string as it was written, with the type that it has or is cast to.
type Constant struct{ Text, Type string }

// noteBounds gives the tables of a SELECT the comparisons with constants that its WHERE requires. Those turn down
// NULL, so they also hold of the side of an outer join that is filled with NULLs.
func (w *walker) noteBounds(n node) {
	if n["sample"] != nil {
		return
	}
	conditions := conjuncts(n.child("where_clause"))
	for _, from := range joined(n.child("from_table")) {
		table := tableOf(from)
		name := table.Alias
		if name == "" {
			name = table.Name()
		}
		for _, condition := range conditions {
			column, bound := boundOf(condition)
			if len(column) == 1 || len(column) == 2 && strings.EqualFold(column[0], name) {
				bound.Column = column[len(column)-1]
				w.bounds[table.Offset] = append(w.bounds[table.Offset], bound)
			}
		}
	}
}

// joined returns the tables of a FROM from which rows can be left out without bringing others into the result.
func joined(from node) []node {
	switch from.text("type") {
	case "BASE_TABLE", "TABLE_FUNCTION":
		if from["sample"] == nil && from["column_name_alias"] == nil {
			return []node{from}
		}
	case "JOIN":
		isPlain := slices.Contains([]string{"REGULAR", "CROSS"}, from.text("ref_type")) && from["sample"] == nil
		isOuter := slices.Contains([]string{"LEFT", "RIGHT", "FULL"}, from.text("join_type"))
		if isPlain && (from.text("join_type") == "INNER" || isOuter && from["using_columns"] == nil) {
			return append(joined(from.child("left")), joined(from.child("right"))...)
		}
	}
	return nil
}

func conjuncts(condition node) (all []node) {
	if condition.text("type") != "CONJUNCTION_AND" {
		return []node{condition}
	}
	for _, child := range condition.children("children") {
		all = append(all, conjuncts(child)...)
	}
	return all
}

// boundOf returns no column for a condition of another form.
func boundOf(condition node) (column []string, bound Bound) {
	subject := condition.child("left")
	values := constants(condition.child("right"))
	isTurned := values == nil
	if isTurned {
		subject = condition.child("right")
		values = constants(condition.child("left"))
	}
	switch condition.text("type") {
	case "COMPARE_EQUAL":
		bound = Bound{Least: values, Most: values}
	case "COMPARE_GREATERTHAN", "COMPARE_GREATERTHANOREQUALTO":
		bound.Least = values
	case "COMPARE_LESSTHAN", "COMPARE_LESSTHANOREQUALTO":
		bound.Most = values
	case "COMPARE_BETWEEN":
		return condition.child("input").columnName(),
			Bound{Least: constants(condition.child("lower")), Most: constants(condition.child("upper"))}
	case "COMPARE_IN":
		children := condition.children("children")
		values = constants(children[1:]...)
		return children[0].columnName(), Bound{Least: values, Most: values}
	default:
		return nil, bound
	}
	if isTurned {
		bound.Least, bound.Most = bound.Most, bound.Least
	}
	return subject.columnName(), bound
}

// constants returns nil unless all the nodes are.
func constants(nodes ...node) (all []Constant) {
	for _, n := range nodes {
		constant := n
		if n.text("type") == "OPERATOR_CAST" {
			constant = n.child("child")
		}
		value := constant.child("value")
		found := Constant{Type: value.child("type").text("id")}
		number, _ := value["value"].(json.Number)
		text, isText := value["value"].(string)
		switch {
		case constant.text("type") != "VALUE_CONSTANT":
			return nil
		case found.Type == "VARCHAR" && isText:
			found.Text = text
		case found.Type == "INTEGER" || found.Type == "BIGINT":
			found.Text = number.String()
		default:
			return nil
		}
		if cast := n.child("cast_type"); cast != nil {
			found.Type = cast.text("id")
		}
		all = append(all, found)
	}
	return all
}
