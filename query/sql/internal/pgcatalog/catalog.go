// Package pgcatalog describes Varve's tables as PostgreSQL's pg_catalog and information_schema would, as far as
// psql, JDBC and the ORMs read those.
package pgcatalog

import (
	"hash/crc32"
	"regexp"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/query/sql/internal/lex"
	"github.com/varve-cdc/varve/record"
)

// The version of PostgreSQL that clients are told of, and so write their queries of the catalog for.
const (
	ServerVersion       = "16.0"
	ServerVersionNumber = "160000"
)

// The namespaces of the catalog itself.
const (
	systemNamespace   = "pg_catalog"
	standardNamespace = "information_schema"
)

// The numbers of objects that every PostgreSQL has.
const (
	systemNamespaceOID = 11
	heapOID            = 2
	btreeOID           = 403
	firstOwnOID        = 16384
)

// Catalog is what one session sees.
type Catalog struct {
	Database  string
	Databases []string
	User      string
	Settings  map[string]string
	Tables    []Table
}

// Table is a table or a view.
type Table struct {
	Name    record.Name
	Columns []record.Column
	Keys    []int // places in Columns
	IsView  bool

	// IsVisible says that its name needs no namespace.
	IsVisible bool
}

// oidOf gives an object a number that is the same in every session.
func oidOf(parts ...string) int64 {
	return firstOwnOID + int64(crc32.ChecksumIEEE([]byte(strings.Join(parts, "\x00")))>>2)
}

func namespaceOID(name string) int64 {
	if name == systemNamespace {
		return systemNamespaceOID
	}
	return oidOf("namespace", name)
}

func (t Table) oid() int64           { return oidOf("table", t.Name.Namespace, t.Name.Table) }
func (t Table) indexOID() int64      { return oidOf("index", t.Name.Namespace, t.Name.Table) }
func (t Table) constraintOID() int64 { return oidOf("constraint", t.Name.Namespace, t.Name.Table) }
func (t Table) keyName() string      { return t.Name.Table + "_pkey" }

// keyNumbers counts columns from 1.
func (t Table) keyNumbers() (numbers []any) {
	for _, place := range t.Keys {
		numbers = append(numbers, place+1)
	}
	return numbers
}

func (t Table) keyColumns() (names []string) {
	for _, place := range t.Keys {
		names = append(names, SpellPart(t.Columns[place].Name))
	}
	return names
}

func (t Table) indexDefinition() string {
	columns := strings.Join(t.keyColumns(), ", ")
	return "CREATE UNIQUE INDEX " + SpellPart(t.keyName()) + " ON " + Spell(t.Name) + " USING btree (" + columns + ")"
}

func (c *Catalog) keyedTables() []Table {
	return slices.DeleteFunc(slices.Clone(c.Tables), func(t Table) bool { return t.Keys == nil })
}

func (c *Catalog) namespaces() []string {
	names := []string{systemNamespace, standardNamespace, "public"}
	for _, table := range c.Tables {
		names = append(names, table.Name.Namespace)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

var plainName = regexp.MustCompile(`^[a-z_][a-z0-9_]*$`)

// SpellPart returns one part of a name as a query writes it.
func SpellPart(name string) string {
	if plainName.MatchString(name) {
		return name
	}
	return lex.QuoteName(name)
}

// Spell returns a table's name as a query writes it.
func Spell(name record.Name) string { return SpellPart(name.Namespace) + "." + SpellPart(name.Table) }
