package integration

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/varve-cdc/varve/internal/testenv"
	"github.com/varve-cdc/varve/record"
)

const modelKeys = 4 // so few that the changes always collide

// modelColumn is a column for as long as one column of the target should hold its values.
type modelColumn struct {
	id         int
	name, kind string
}

// modelTable is a table after some commit. A dropped one has no rows.
type modelTable struct {
	modelLayout
	name    string
	dropped bool
	columns []modelColumn
	rows    map[int]map[int]string // by key and column id; NULL is missing
}

func (m modelTable) clone() modelTable {
	m.columns = slices.Clone(m.columns)
	m.rows = maps.Clone(m.rows)
	for key, row := range m.rows {
		m.rows[key] = maps.Clone(row)
	}
	return m
}

// modelCommit is the database after the transaction that set the table "clock" to the commit's number.
type modelCommit struct {
	tables   []modelTable
	afterDDL bool
	views    map[string][]string // by name, the rows that the source gave for each view's SQL
}

// model makes up statements, and knows what they do. No value comes twice.
type model struct {
	db      sourceDatabase
	random  *rand.Rand
	serial  int
	tables  []modelTable
	commits []modelCommit
	shop    nemesisShop

	// planted, unless empty, is one more statement for the next transaction.
	planted string
}

func (m *model) next() int {
	m.serial++
	return m.serial
}

func (m *model) create(table *modelTable) string {
	table.dropped = false
	table.columns = []modelColumn{{m.next(), "p", "int"}, {m.next(), "q", "int"}}
	table.rows = map[int]map[int]string{}
	table.modelLayout = modelLayout{}
	statement := "CREATE TABLE " + table.name + " (id int PRIMARY KEY, p int, q int)"
	if m.random.IntN(3) == 0 {
		statement += m.partitioning(table)
	}
	return statement
}

func (m *model) begin() []string {
	m.tables = []modelTable{{name: "a"}, {name: "b"}}
	statements := []string{
		"CREATE TABLE clock (id int PRIMARY KEY, n int)",
		"INSERT INTO clock VALUES (1, 0)", m.create(&m.tables[0]), m.create(&m.tables[1]),
	}
	m.shop.random = m.random
	m.note(false)
	return append(statements, m.shop.create(m.db.kind)...)
}

func (m *model) note(afterDDL bool) {
	c := modelCommit{afterDDL: afterDDL}
	for _, table := range m.tables {
		c.tables = append(c.tables, table.clone())
	}
	m.commits = append(m.commits, c)
}

// transaction returns the next, which is now and then preceded by DDL.
func (m *model) transaction() string {
	var ddl string
	if m.random.IntN(8) == 0 {
		ddl = m.alter(&m.tables[m.random.IntN(len(m.tables))])
	}
	if m.random.IntN(40) == 0 {
		ddl = strings.TrimPrefix(ddl+"; "+m.shop.alter(), "; ")
	}
	var statements []string
	for range 1 + m.random.IntN(4) {
		statements = append(statements, m.shop.write())
		if table := &m.tables[m.random.IntN(len(m.tables))]; !table.dropped {
			statements = append(statements, m.write(table))
		}
	}
	if m.planted != "" {
		statements = append(statements, m.planted)
		m.planted = ""
	}
	statements = append(statements, fmt.Sprint("UPDATE clock SET n = ", len(m.commits)), "COMMIT")
	m.note(ddl != "")
	switch body := strings.Join(statements, "; "); {
	case ddl == "":
		return "BEGIN; " + body
	case m.db.kind == "postgres" && m.random.IntN(2) == 0:
		return "BEGIN; " + ddl + "; " + body
	default:
		return "BEGIN; " + ddl + "; COMMIT; BEGIN; " + body
	}
}

func (m *model) write(table *modelTable) string {
	key := m.random.IntN(modelKeys)
	other := m.random.IntN(modelKeys)
	column := table.columns[m.random.IntN(len(table.columns))]
	value := fmt.Sprint(m.next())
	row := table.rows[key]
	switch choice := m.random.IntN(8); {
	case row == nil:
		table.rows[key] = map[int]string{column.id: value}
		return fmt.Sprintf("INSERT INTO %s (id, %s) VALUES (%d, %s)", table.name, column.name, key, value)
	case choice == 0:
		delete(table.rows, key)
		return fmt.Sprintf("DELETE FROM %s WHERE id = %d", table.name, key)
	case choice == 1 && table.rows[other] == nil:
		table.rows[other] = row
		delete(table.rows, key)
		return fmt.Sprintf("UPDATE %s SET id = %d WHERE id = %d", table.name, other, key)
	case choice == 2:
		delete(row, column.id)
		value = "NULL"
	default:
		row[column.id] = value
	}
	return fmt.Sprintf("UPDATE %s SET %s = %s WHERE id = %d", table.name, column.name, value, key)
}

// alter draws on few names, so that they are used again. What costs a copy and a gap is the rarer.
func (m *model) alter(table *modelTable) string {
	if table.dropped {
		return m.create(table)
	}
	if m.random.IntN(4) == 0 {
		return m.migrate(table)
	}
	at := m.random.IntN(len(table.columns))
	name := string(rune('p' + m.random.IntN(9)))
	alter := "ALTER TABLE " + table.name
	column := &table.columns[at]
	free := !slices.ContainsFunc(table.columns, func(c modelColumn) bool { return c.name == name })
	switch choice := m.random.IntN(40); {
	case choice == 0:
		table.dropped = true
		table.rows = nil
		return "DROP TABLE " + table.name
	case choice == 1 && column.kind == "int":
		return m.retype(table, column, "bigint")
	case choice == 2 && column.kind != "varchar(20)":
		was := column.id
		column.id = m.next()
		for _, row := range table.rows {
			if value, ok := row[was]; ok {
				row[column.id] = value
			}
		}
		return m.retype(table, column, "varchar(20)")
	case choice == 3 && free:
		id := m.next()
		table.columns = append(table.columns, modelColumn{id, name, "int"})
		for _, row := range table.rows {
			row[id] = fmt.Sprint(id)
		}
		return fmt.Sprintf("%s ADD %s int DEFAULT %d; %[1]s ALTER %[2]s SET DEFAULT NULL", alter, name, id)
	case choice < 8:
		clear(table.rows)
		return "TRUNCATE TABLE " + table.name
	case choice < 22 && free:
		statement := alter + " RENAME COLUMN " + column.name + " TO " + name
		column.name = name
		return statement
	case free && len(table.columns) < 4:
		table.columns = append(table.columns, modelColumn{m.next(), name, "int"})
		return alter + " ADD " + name + " int"
	case len(table.columns) > 1:
		statement := alter + " DROP " + column.name
		table.columns = slices.Delete(table.columns, at, at+1)
		return statement
	default:
		return ""
	}
}

// comparison holds one table's history against the model. It is not told which of the target's
// columns is which: some one of them must have had a column's values at every instant.
type comparison struct {
	versions []pgVersion
	gaps     []record.Gap
	holders  map[int][]string // by column id, the target's columns that still may be it
}

const noColumn = "" // holds NULL

func (c *comparison) inGap(at time.Time) bool {
	stamp := record.StampOf(at)
	return slices.ContainsFunc(c.gaps, func(g record.Gap) bool { return g.From <= stamp && (g.To == 0 || stamp < g.To) })
}

func (c *comparison) compare(t *testing.T, want modelTable, commit int, at time.Time) {
	t.Helper()
	got := map[string]testenv.Row{}
	for _, v := range c.versions {
		if v.validAt(at) {
			if got[v.Text("id")] != nil {
				t.Fatalf("commit %d: %s has two versions of key %s", commit, want.name, v.Text("id"))
			}
			got[v.Text("id")] = v.Row
		}
	}
	if len(got) != len(want.rows) {
		t.Fatalf("commit %d at %v: %s has the rows %s, want %v", commit, at, want.name, got, want.rows)
	}
	for key, values := range want.rows {
		row := got[fmt.Sprint(key)]
		if row == nil {
			t.Fatalf("commit %d at %v: %s lacks key %d", commit, at, want.name, key)
		}
		for _, column := range want.columns {
			holders, met := c.holders[column.id]
			if !met {
				holders = append(slices.Collect(maps.Keys(row)), noColumn)
			}
			value, filled := values[column.id]
			c.holders[column.id] = slices.DeleteFunc(slices.Clone(holders), func(name string) bool {
				return filled && row.Text(name) != value || !filled && name != noColumn && row.Text(name) != "NULL"
			})
			if len(c.holders[column.id]) == 0 {
				t.Fatalf("commit %d at %v: column %s of %s should be %q for key %d, in one of %q; the row is %s",
					commit, at, column.name, want.name, value, key, holders, row)
			}
		}
	}
}

// forgetDoubts lets a column move where, between two instants, the flow said that it could not tell.
func (c *comparison) forgetDoubts(from, to time.Time) {
	for _, g := range c.gaps {
		if g.From != 0 && g.To > record.StampOf(from) && g.From <= record.StampOf(to) {
			clear(c.holders)
		}
	}
}

// cameAndWentUnseen reports whether, at a commit, a table of PostgreSQL was one that was created and dropped
// between two looks at the catalog. Nothing shows that it ever was. One look would have given it a gap.
func (m *model) cameAndWentUnseen(t *testing.T, table, commit int, c *comparison, stamps map[int]time.Time) bool {
	exists := func(n int) bool { return n >= 0 && n < len(m.commits) && !m.commits[n].tables[table].dropped }
	if m.db.kind != "postgres" || !exists(commit) ||
		slices.ContainsFunc(c.versions, func(v pgVersion) bool { return v.validAt(stamps[commit]) }) {
		return false
	}
	before, after := commit, commit
	for exists(before) {
		before--
	}
	for exists(after) {
		after++
	}
	if before < 0 || after == len(m.commits) || slices.ContainsFunc(c.gaps, func(g record.Gap) bool {
		return g.From <= record.StampOf(stamps[after]) && g.To > record.StampOf(stamps[before+1])
	}) {
		return false
	}
	if commit == before+1 {
		t.Logf("%s was there unseen from commit %d to %d, for %s",
			m.tables[table].name, commit, after, stamps[after].Sub(stamps[commit]))
	}
	return true
}

// check compares a table at every commit, and just before the next, and returns at how many it could.
func (m *model) check(t *testing.T, table int, c *comparison, stamps map[int]time.Time) (compared int) {
	t.Helper()
	var previous time.Time
	for n, commit := range m.commits {
		at, seen := stamps[n]
		if !seen {
			continue
		}
		if m.db.kind == "postgres" { // whose log does not show DDL
			c.forgetDoubts(previous, at)
		}
		previous = at
		if c.inGap(at) || m.cameAndWentUnseen(t, table, n, c, stamps) {
			continue
		}
		c.compare(t, commit.tables[table], n, at)
		if next, seen := stamps[n+1]; seen && !m.commits[n+1].afterDDL && !c.inGap(next.Add(-time.Microsecond)) {
			c.compare(t, commit.tables[table], n, next.Add(-time.Microsecond))
		}
		compared++
	}
	for _, column := range m.tables[table].columns {
		if holders, met := c.holders[column.id]; met && !m.tables[table].dropped &&
			!slices.Contains(holders, column.name) && !slices.Contains(holders, noColumn) {
			t.Fatalf("the values of column %s of %s are in %q", column.name, m.tables[table].name, holders)
		}
	}
	return compared
}
