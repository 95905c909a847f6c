package integration

import (
	"fmt"
	"slices"
	"strings"
)

// modelLayout is what migrations have made of a table, beside its columns and rows.
type modelLayout struct {
	// hasTenant says that the key has a second column, in which all rows are equal.
	hasTenant bool

	// lowPartition, unless empty, names the partition that has the lower half of the keys.
	lowPartition string
}

const lowKeys = modelKeys / 2

// partitioning returns what follows the columns in the CREATE TABLE of a table that has two partitions.
func (m *model) partitioning(table *modelTable) string {
	low, high := fmt.Sprint("low", m.next()), fmt.Sprint("high", m.next())
	table.lowPartition = low
	if m.db.kind == "mysql" {
		return fmt.Sprintf(" PARTITION BY RANGE (id) (PARTITION %s VALUES LESS THAN (%d), PARTITION %s VALUES LESS THAN MAXVALUE)",
			low, lowKeys, high)
	}
	return fmt.Sprintf(" PARTITION BY RANGE (id); CREATE TABLE %s PARTITION OF %s FOR VALUES FROM (%d) TO (MAXVALUE); %s",
		high, table.name, lowKeys, table.createLowPartition())
}

func (t *modelTable) createLowPartition() string {
	return fmt.Sprintf("CREATE TABLE %s PARTITION OF %s FOR VALUES FROM (0) TO (%d)", t.lowPartition, t.name, lowKeys)
}

// migrate returns the statements of a migration that is more than a change of one column.
func (m *model) migrate(table *modelTable) string {
	switch choice := m.random.IntN(6); {
	case choice == 0:
		return m.rename(table)
	case choice == 1:
		return m.toggleTenant(table)
	case choice == 2:
		return m.convert(table)
	case table.lowPartition != "":
		return m.changePartition(table)
	case choice == 3 && !table.hasTenant:
		return m.swapKey(table)
	default:
		return m.swapTable(table)
	}
}

func (m *model) rename(table *modelTable) string {
	former := table.name
	table.name = fmt.Sprint(former[:1], m.next())
	return "ALTER TABLE " + former + " RENAME TO " + table.name
}

// setKey gives a table another primary key. PostgreSQL needs the name of the old one, which outlasts renames.
func (m *model) setKey(table *modelTable, columns string) string {
	if m.db.kind == "mysql" {
		return fmt.Sprintf("ALTER TABLE %s DROP PRIMARY KEY, ADD PRIMARY KEY (%s)", table.name, columns)
	}
	return fmt.Sprintf(`DO $$ BEGIN EXECUTE format('ALTER TABLE %s DROP CONSTRAINT %%I, ADD PRIMARY KEY (%s)',
		(SELECT conname FROM pg_constraint WHERE conrelid = '%[1]s'::regclass AND contype = 'p')); END $$`, table.name, columns)
}

func (m *model) toggleTenant(table *modelTable) string {
	table.hasTenant = !table.hasTenant
	if table.hasTenant {
		return "ALTER TABLE " + table.name + " ADD tenant int NOT NULL DEFAULT 7; " + m.setKey(table, "tenant, id")
	}
	return m.setKey(table, "id") + "; ALTER TABLE " + table.name + " DROP tenant"
}

// swapKey puts a copy of the key's column in its place.
func (m *model) swapKey(table *modelTable) string {
	return strings.ReplaceAll("ALTER TABLE $T ADD id_big bigint; UPDATE $T SET id_big = id; "+m.setKey(table, "id_big")+
		"; ALTER TABLE $T DROP id; ALTER TABLE $T RENAME COLUMN id_big TO id", "$T", table.name)
}

// convert gives a column of integers a type with another encoding, in which they print the same.
func (m *model) convert(table *modelTable) string {
	at := slices.IndexFunc(table.columns, func(c modelColumn) bool { return strings.HasSuffix(c.kind, "int") })
	if at < 0 {
		return ""
	}
	return m.retype(table, &table.columns[at], "decimal(20,0)")
}

func (m *model) retype(table *modelTable, column *modelColumn, to string) string {
	column.kind = to
	return strings.Replace(m.db.retype(column.name, to), "ALTER TABLE t", "ALTER TABLE "+table.name, 1)
}

// swapTable puts a copy in the table's place, as gh-ost does.
func (m *model) swapTable(table *modelTable) string {
	statements := "CREATE TABLE _$T_gho LIKE $T; INSERT INTO _$T_gho SELECT * FROM $T; " +
		"RENAME TABLE $T TO _$T_del, _$T_gho TO $T; DROP TABLE _$T_del"
	if m.db.kind == "postgres" {
		statements = "CREATE TABLE _$T_gho (LIKE $T INCLUDING ALL); INSERT INTO _$T_gho SELECT * FROM $T; " +
			"DROP TABLE $T; ALTER TABLE _$T_gho RENAME TO $T"
	}
	return strings.ReplaceAll(statements, "$T", table.name)
}

// changePartition takes the lower keys away without a trace in the log, or only detaches and attaches them.
func (m *model) changePartition(table *modelTable) string {
	alter := "ALTER TABLE " + table.name
	if m.db.kind == "postgres" && m.random.IntN(3) == 0 {
		return fmt.Sprintf("%s DETACH PARTITION %s; %[1]s ATTACH PARTITION %[2]s FOR VALUES FROM (0) TO (%d)",
			alter, table.lowPartition, lowKeys)
	}
	for key := range lowKeys {
		delete(table.rows, key)
	}
	if m.db.kind == "mysql" {
		return alter + " TRUNCATE PARTITION " + table.lowPartition
	}
	return "DROP TABLE " + table.lowPartition + "; " + table.createLowPartition()
}

// names returns those that a table has had, in order.
func (m *model) names(table int) (names []string) {
	for _, commit := range m.commits {
		names = append(names, commit.tables[table].name)
	}
	return slices.Compact(names)
}

// under returns the model as the history of one of a table's names should have it: dropped once it has left that name.
func (m *model) under(table int, name string) *model {
	names := m.names(table)
	later := names[slices.Index(names, name)+1:]
	seen := &model{db: m.db}
	for _, commit := range m.commits {
		commit.tables = slices.Clone(commit.tables)
		if slices.Contains(later, commit.tables[table].name) {
			commit.tables[table] = modelTable{name: name, dropped: true}
		}
		seen.commits = append(seen.commits, commit)
		seen.tables = commit.tables
	}
	return seen
}
