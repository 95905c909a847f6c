package pgcatalog

import (
	"slices"

	"github.com/varve-cdc/varve/record"
)

// standardRelations are those of information_schema.
func standardRelations() map[string]relation {
	const ofConstraint = "constraint_catalog constraint_schema constraint_name table_catalog table_schema table_name "
	return map[string]relation{
		"schemata": {"catalog_name schema_name schema_owner", (*Catalog).schemata},
		"tables":   {"table_catalog table_schema table_name table_type is_insertable_into=NO is_typed=NO", (*Catalog).tables},
		"views":    {"table_catalog table_schema table_name view_definition is_updatable=NO", (*Catalog).views},
		"columns": {`table_catalog table_schema table_name column_name ordinal_position:int column_default is_nullable data_type
			character_maximum_length:int character_octet_length:int numeric_precision:int numeric_precision_radix:int
			numeric_scale:int datetime_precision:int collation_name domain_name udt_catalog udt_schema=pg_catalog udt_name
			is_identity=NO is_generated=NEVER is_updatable=NO`, (*Catalog).columns},
		"table_constraints": {ofConstraint + "constraint_type is_deferrable=NO initially_deferred=NO", (*Catalog).tableConstraints},
		"key_column_usage": {
			ofConstraint + "column_name ordinal_position:int position_in_unique_constraint:int", (*Catalog).keyColumnUsage,
		},
		"constraint_column_usage": {ofConstraint + "column_name", (*Catalog).keyColumnUsage},
		"character_sets":          {"character_set_name=UTF8", func(*Catalog) []row { return []row{{}} }},

		"referential_constraints": {columns: `constraint_catalog constraint_schema constraint_name unique_constraint_catalog
			unique_constraint_schema unique_constraint_name match_option update_rule delete_rule`},
		"routines": {columns: "specific_schema specific_name routine_catalog routine_schema routine_name routine_type data_type"},
	}
}

// about returns a row with the columns that name a table and its key.
func (c *Catalog) about(t Table) row {
	return row{
		"table_catalog": c.Database, "table_schema": t.Name.Namespace, "table_name": t.Name.Table,
		"constraint_catalog": c.Database, "constraint_schema": t.Name.Namespace, "constraint_name": t.keyName(),
	}
}

func (c *Catalog) schemata() (rows []row) {
	for _, name := range c.namespaces() {
		rows = append(rows, row{"catalog_name": c.Database, "schema_name": name, "schema_owner": c.User})
	}
	return rows
}

func (c *Catalog) tables() (rows []row) {
	for _, t := range c.Tables {
		r := c.about(t)
		r["table_type"] = "BASE TABLE"
		if t.IsView {
			r["table_type"] = "VIEW"
		}
		rows = append(rows, r)
	}
	return rows
}

func (c *Catalog) views() []row {
	return slices.DeleteFunc(c.tables(), func(r row) bool { return r["table_type"] != "VIEW" })
}

func (c *Catalog) columns() (rows []row) {
	for _, t := range c.Tables {
		for place, column := range t.Columns {
			carried := TypeOf(column.Type)
			r := c.about(t)
			r["column_name"] = column.Name
			r["ordinal_position"] = place + 1
			r["udt_catalog"] = c.Database
			r["udt_name"] = carried.name
			r["data_type"] = carried.sqlName
			r["is_nullable"] = "YES"
			if slices.Contains(t.Keys, place) {
				r["is_nullable"] = "NO"
			}
			switch carried.Kind {
			case record.Array:
				r["data_type"] = "ARRAY"
			case record.Decimal:
				r["numeric_precision"] = column.Type.Precision
				r["numeric_precision_radix"] = 10
				r["numeric_scale"] = column.Type.Scale
			case record.Int, record.BigInt:
				r["numeric_precision"] = 8 * int(carried.Size)
				r["numeric_precision_radix"] = 2
				r["numeric_scale"] = 0
			case record.Time, record.Timestamp, record.TimestampTZ:
				r["datetime_precision"] = 6
			}
			rows = append(rows, r)
		}
	}
	return rows
}

func (c *Catalog) tableConstraints() (rows []row) {
	for _, t := range c.keyedTables() {
		r := c.about(t)
		r["constraint_type"] = "PRIMARY KEY"
		rows = append(rows, r)
	}
	return rows
}

func (c *Catalog) keyColumnUsage() (rows []row) {
	for _, t := range c.keyedTables() {
		for i, place := range t.Keys {
			r := c.about(t)
			r["column_name"] = t.Columns[place].Name
			r["ordinal_position"] = i + 1
			rows = append(rows, r)
		}
	}
	return rows
}
