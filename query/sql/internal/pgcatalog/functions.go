package pgcatalog

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/query/sql/internal/lex"
)

// A function is given as the parameters and body of a DuckDB macro. None reads a table: what it looks up is in its body.

// FixedFunction returns a function that is the same for all tables, or "" if there is none of that name.
func FixedFunction(name string) string {
	switch name {
	case "format_type":
		return formatType()
	case "pg_regtype_name":
		return "(oid) AS " + lookUp(typeNames(), "CAST(oid AS varchar)")
	case "pg_regtype_number", "to_regtype":
		return "(name) AS CAST(" + lookUp(typeNumbers(), "CAST(name AS varchar)") + " AS bigint)"
	case "pg_get_expr", "pg_get_viewdef", "pg_get_ruledef", "pg_get_triggerdef", "pg_get_partkeydef", "pg_get_serial_sequence",
		"pg_get_statisticsobjdef_columns", "pg_get_function_result", "pg_get_function_arguments", "pg_tablespace_location",
		"obj_description", "col_description", "shobj_description":
		return withUpToThreeArguments("CAST(NULL AS varchar)")
	case "pg_table_size", "pg_relation_size", "pg_total_relation_size", "pg_indexes_size", "pg_database_size":
		return withUpToThreeArguments("CAST(NULL AS bigint)")
	case "pg_relation_is_publishable", "pg_is_other_temp_schema":
		return "(oid) AS false"
	case "pg_advisory_unlock_all":
		return "() AS ''"
	case "set_config": // asyncpg turns jit off with it.
		return "(name, value, is_local) AS CASE WHEN name = 'jit' THEN value ELSE error('change a setting with SET') END"
	case "pg_is_in_recovery":
		return "() AS false"
	case "pg_encoding_to_char":
		return "(encoding) AS 'UTF8'"
	case "pg_indexam_has_property":
		return "(method, property) AS true"
	case "pg_get_keywords":
		return "() AS TABLE SELECT keyword_name AS word FROM duckdb_keywords()"
	case "pg_partition_ancestors":
		return "(oid) AS CAST(oid AS bigint)"
	case "_pg_expandarray":
		return "(list) AS unnest(list_transform(list, lambda element, place: {x: element, n: place}))"
	case "array_upper":
		return "(list, dimension) AS nullif(len(list), 0)"
	case "array_lower":
		return "(list, dimension) AS CASE WHEN len(list) > 0 THEN 1 END"
	case "json_build_object", "jsonb_build_object":
		return buildObject()
	case "quote_ident":
		return `(name) AS CASE WHEN regexp_full_match(name, '[a-z_][a-z0-9_]*') THEN name ELSE '"' || replace(name, '"', '""') || '"' END`
	default:
		return ""
	}
}

func withUpToThreeArguments(body string) string {
	return fmt.Sprintf("(a) AS %s, (a, b) AS %[1]s, (a, b, c) AS %[1]s", body)
}

// buildObject has an overload for each number of members, since a macro cannot be variadic.
func buildObject() string {
	const mostMembers = 20
	var parameters, arguments, overloads []string
	for i := range mostMembers {
		parameters = append(parameters, fmt.Sprintf("k%d, v%[1]d", i))
		arguments = append(arguments, fmt.Sprintf("CAST(k%d AS varchar), v%[1]d", i))
		overloads = append(overloads, fmt.Sprintf("(%s) AS json_object(%s)", strings.Join(parameters, ", "), strings.Join(arguments, ", ")))
	}
	return strings.Join(overloads, ", ")
}

// lookUp returns an expression for the entry of a key, which is NULL if there is none.
func lookUp(entries map[string]string, key string) string {
	keys := slices.Sorted(maps.Keys(entries))
	values := make([]string, len(keys))
	for i, key := range keys {
		values[i] = entries[key]
	}
	return fmt.Sprintf("CAST(%s AS varchar[])[list_position(CAST(%s AS varchar[]), %s)]", lex.QuoteList(values), lex.QuoteList(keys), key)
}

func typeNames() map[string]string {
	names := map[string]string{}
	for _, t := range Types() {
		names[fmt.Sprint(t.OID)] = t.sqlName
		names[fmt.Sprint(t.ArrayOID)] = t.array().sqlName
	}
	return names
}

func typeNumbers() map[string]string {
	numbers := map[string]string{}
	for _, element := range Types() {
		for _, t := range []Type{element, element.array()} {
			numbers[t.name] = fmt.Sprint(t.OID)
			numbers[t.sqlName] = fmt.Sprint(t.OID)
		}
	}
	return numbers
}

func formatType() string {
	name := lookUp(typeNames(), "CAST(type_oid AS varchar)")
	return fmt.Sprintf(`(type_oid, modifier) AS CASE WHEN modifier >= %d
		THEN replace(%s, 'numeric', 'numeric(' || ((modifier - %[1]d) >> 16) || ',' || ((modifier - %[1]d) & 65535) || ')')
		ELSE %[2]s END`, modifierHeader, name)
}

// NeedsTables reports whether a function is one that Catalog.Function gives.
func NeedsTables(name string) bool {
	return slices.Contains([]string{
		"pg_table_is_visible", "pg_get_userbyid", "pg_get_indexdef", "pg_get_constraintdef", "pg_regclass_name", "pg_regclass_number",
		"to_regclass", "pg_regnamespace_name", "pg_regnamespace_number",
	}, name)
}

// Function returns a function that tells of the catalog's tables.
func (c *Catalog) Function(name string) string {
	const byOID = "CAST(object AS varchar)"
	entries := map[string]string{}
	switch name {
	case "pg_get_userbyid":
		return "(object) AS " + lex.Quote(c.User)
	case "pg_table_is_visible":
		for _, t := range c.Tables {
			entries[fmt.Sprint(t.oid())] = fmt.Sprint(t.IsVisible)
			entries[fmt.Sprint(t.indexOID())] = fmt.Sprint(t.IsVisible)
		}
		return "(object) AS " + lookUp(entries, byOID) + " = 'true'"
	case "pg_get_indexdef":
		for _, t := range c.keyedTables() {
			for i, text := range append([]string{t.indexDefinition()}, t.keyColumns()...) {
				entries[fmt.Sprint(t.indexOID(), "/", i)] = text
			}
		}
		return fmt.Sprintf("(object) AS %s, (object, place, pretty) AS %s",
			lookUp(entries, byOID+" || '/0'"), lookUp(entries, byOID+" || '/' || place"))
	case "pg_get_constraintdef":
		for _, t := range c.keyedTables() {
			entries[fmt.Sprint(t.constraintOID())] = "PRIMARY KEY (" + strings.Join(t.keyColumns(), ", ") + ")"
		}
		return fmt.Sprintf("(object) AS %s, (object, pretty) AS %[1]s", lookUp(entries, byOID))
	case "pg_regclass_name":
		return nameFunction(c.tableNumbers())
	case "pg_regnamespace_name":
		return nameFunction(c.namespaceNumbers())
	case "pg_regnamespace_number":
		return numberFunction(c.namespaceNumbers())
	default:
		return numberFunction(c.tableNumbers())
	}
}

// nameFunction gives an object's shortest spelling.
func nameFunction(numbers map[string]string) string {
	names := map[string]string{}
	for spelled, number := range numbers {
		if shortest := names[number]; shortest == "" || len(spelled) < len(shortest) {
			names[number] = spelled
		}
	}
	return "(object) AS " + lookUp(names, "CAST(object AS varchar)")
}

// numberFunction takes a name, or a number as text.
func numberFunction(numbers map[string]string) string {
	return "(object) AS coalesce(CAST(" + lookUp(numbers, "CAST(object AS varchar)") + " AS bigint), TRY_CAST(object AS bigint))"
}

// tableNumbers has each table's number under each of its spellings.
func (c *Catalog) tableNumbers() map[string]string {
	numbers := map[string]string{}
	for _, t := range c.Tables {
		spellings := []string{Spell(t.Name), lex.QuoteName(t.Name.Namespace) + "." + lex.QuoteName(t.Name.Table)}
		if t.IsVisible {
			spellings = append(spellings, SpellPart(t.Name.Table), lex.QuoteName(t.Name.Table))
		}
		for _, spelled := range spellings {
			numbers[spelled] = fmt.Sprint(t.oid())
		}
	}
	return numbers
}

func (c *Catalog) namespaceNumbers() map[string]string {
	numbers := map[string]string{}
	for _, name := range c.namespaces() {
		numbers[SpellPart(name)] = fmt.Sprint(namespaceOID(name))
	}
	return numbers
}
