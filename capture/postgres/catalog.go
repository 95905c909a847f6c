package postgres

import (
	"context"
	_ "embed"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/postgres/internal/attnum"
	"github.com/varve-cdc/varve/capture/postgres/internal/pgtext"
	"github.com/varve-cdc/varve/record"
)

//go:embed catalog.sql
var describeTables string

// catalog is one look at the database: the publication and the selected tables.
type catalog struct {
	publication *publication // nil if there is none yet
	tables      []*catalogTable
	types       pgtext.Types
	money       string // how moneySample is printed
	role        string // that looked

	// unselected are the tables that the flow does not select, partitions aside.
	unselected []record.Name

	conflicts []capture.Finding // between the flows that share the source

	exists map[uint32]bool // the OIDs of all tables, selected or not

	// partitions gives, for each selected partition, the table that it is part of.
	partitions map[record.Name]string
}

// catalogTable is a row of catalog.sql.
type catalogTable struct {
	OID         uint32
	Name        record.Name
	Partitioned bool
	Foreign     bool
	Full        bool // REPLICA IDENTITY FULL
	LastColumn  int  // the highest column number, be that column dropped or not
	Readable    bool
	Owned       bool
	RowSecurity bool   // policies would hide rows from this role
	Membership  uint32 // its entry in the publication, if it is listed by name
	Parents     string // the transactions that made it inherit
	Placed      uint32 // the transaction that put it in its schema
	HasMoney    bool   // in a column, or within a column's type
	Columns     []catalogColumn
	Drops       map[int]uint32 // by a dropped column's number, the transaction that dropped it
	Indexes     []uniqueIndex
	Leaves      []catalogLeaf
	Labels      []typeLabel

	// PartitionedBy is the number of the one column that it is partitioned by, if that compares in the usual way.
	PartitionedBy int

	// These are of its entry in the publication.
	HasRowFilter  bool
	HasColumnList bool
	rowFilter     string // It is set by readRowFilters, and is empty where all rows are published.

	// Set by assess.
	keys      []string
	unusable  *capture.Finding
	stops     bool // the flow, for want of a key
	unchecked bool // no index has the keys, of which there may be none
	wholeRows bool // it is followed as a multiset
	needsFull bool // as its replica identity, which it has yet to be given

	// mayRecover says that what makes it unusable is part of ordinary upkeep, so that its history waits.
	mayRecover bool

	// obstacle is set by findObstacle, for a table that is usable and cannot be copied yet.
	obstacle *obstacle

	// Set by findHeirs and assessHeirs.
	heirs     []*catalogTable
	apart     []uint32 // its other descendants, whose rows are in other histories
	inherited bool     // it is the heir of a table that is followed

	// Set by findRenames.
	past    *past           // where it has had another name
	former  []record.Name   // those names, and those of the histories whose rows it has taken
	donated []txlog.Lineage // of its columns, in each of those histories
}

type catalogColumn struct {
	attnum.Column
	Generated string // "s" for stored, "v" for virtual
	Version   uint32 // the transaction that last altered it
	Listed    bool   // in the publication's column list
	unlisted  bool   // the table has such a list, and it is not in that
}

// uniqueIndex is a whole-table unique index on columns that are never NULL.
type uniqueIndex struct {
	Name      string
	Primary   bool
	Identity  bool
	Immediate bool
	Columns   []string
}

// catalogLeaf holds rows: it is a partition, or a table that has none.
type catalogLeaf struct {
	OID      uint32
	Name     string // quoted
	File     uint32
	Toast    uint32 // its TOAST table, if it has one
	Writer   uint32 // the transaction that last changed its entry in pg_class
	Link     string // the transactions that attached it and its parents
	Bound    string // of the table's own partition that it is, or lies in
	Born     bool
	Logged   bool
	Full     bool
	Identity []string          // the columns that the log gives for an old row
	Key      []string          // the columns of its replica identity's index, or else of its primary key
	Filled   map[string]string // by column, the text of the value that it was added with for the existing rows
}

// typeLabel is something of a type that shows in the text of its values: a label
// of an enum, or the list of a composite's attributes.
type typeLabel struct {
	Type uint32
	OID  uint32
	Text string

	// Place orders the labels of an enum.
	IsOfEnum bool
	Place    float64
}

func (s *source) readCatalog(ctx context.Context, conn *pgx.Conn, selection capture.Selection) (*catalog, error) {
	c := &catalog{partitions: map[record.Name]string{}, exists: map[uint32]bool{}}
	oids, err := c.list(ctx, conn, selection)
	if err != nil {
		return nil, fmt.Errorf("listing tables: %w", err)
	}
	if c.publication, err = s.readPublication(ctx, conn); err != nil {
		return nil, err
	}
	var publicationOID uint32
	if c.publication != nil {
		publicationOID = c.publication.OID
	}
	children, err := readInheritance(ctx, conn)
	if err != nil {
		return nil, err
	}
	oids = children.withDescendants(oids)
	rows, _ := conn.Query(ctx, describeTables, oids, publicationOID) // CollectRows returns the error
	all, err := pgx.CollectRows(rows, pgx.RowTo[*catalogTable])
	if err != nil {
		return nil, fmt.Errorf("describing tables: %w", err)
	}
	described := map[uint32]*catalogTable{}
	for _, t := range all {
		described[t.OID] = t
		t.applyColumnList()
		if !t.Foreign && selection.Match(t.Name) {
			c.tables = append(c.tables, t)
		}
	}
	for _, oid := range oids {
		if t := described[oid]; t != nil && selection.Match(t.Name) {
			s.assess(t, c.publication, serverVersion(conn), selection.Keys(t.Name), selection.Keyless(t.Name))
			t.findHeirs(children, described, selection)
			s.assessHeirs(t, c.publication, serverVersion(conn))
			c.conflicts = append(c.conflicts, t.conflicts(selection)...)
		}
	}
	if err := conn.QueryRow(ctx, "SELECT current_user::text, "+moneySample).Scan(&c.role, &c.money); err != nil {
		return nil, fmt.Errorf("reading lc_monetary: %w", err)
	}
	for _, t := range c.usable() {
		t.obstacle = s.findObstacle(t, c)
	}
	var types []uint32
	for _, t := range c.tables {
		for _, column := range t.Columns {
			types = append(types, column.TypeOID)
		}
	}
	slices.Sort(types)
	if c.types, err = pgtext.LoadTypes(ctx, conn, slices.Compact(types)); err != nil {
		return nil, err
	}
	return c, nil
}

// list returns the OIDs of the selected tables.
func (c *catalog) list(ctx context.Context, conn *pgx.Conn, selection capture.Selection) ([]uint32, error) {
	rows, _ := conn.Query(ctx, `
		SELECT c.oid, n.nspname, c.relname,
			coalesce((SELECT inhparent::regclass::text FROM pg_inherits WHERE inhrelid = c.oid AND c.relispartition), '')
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE c.relkind IN ('r', 'p') AND c.relpersistence <> 't' AND n.nspname NOT IN ('pg_catalog', 'information_schema')`)
	var (
		oids   []uint32
		oid    uint32
		name   record.Name
		parent string
	)
	_, err := pgx.ForEachRow(rows, []any{&oid, &name.Namespace, &name.Table, &parent}, func() error {
		c.exists[oid] = true
		switch {
		case !selection.Match(name) && parent == "":
			c.unselected = append(c.unselected, name)
		case !selection.Match(name):
		case parent != "":
			c.partitions[name] = parent
		default:
			oids = append(oids, oid)
		}
		return nil
	})
	return oids, err
}

func (c *catalog) table(name record.Name) *catalogTable {
	if i := slices.IndexFunc(c.tables, func(t *catalogTable) bool { return t.Name == name }); i >= 0 {
		return c.tables[i]
	}
	return nil
}

// usable returns the tables that can be followed.
func (c *catalog) usable() []*catalogTable {
	return slices.DeleteFunc(slices.Clone(c.tables), func(t *catalogTable) bool { return t.unusable != nil })
}

// copyable returns the usable tables that have no obstacle.
func (c *catalog) copyable() []*catalogTable {
	return slices.DeleteFunc(c.usable(), func(t *catalogTable) bool { return t.obstacle != nil })
}

// published returns the tables that a publication must hold.
func (c *catalog) published() []*catalogTable { return withHeirs(c.usable()) }

// serverVersion returns the server's major version.
func serverVersion(conn *pgx.Conn) (major int) {
	_, _ = fmt.Sscanf(conn.PgConn().ParameterStatus("server_version"), "%d", &major) // 0 is too old
	return major
}
