package postgres

import (
	"context"
	_ "embed"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/varve-cdc/varve/capture"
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

	// partitions gives, for each selected partition, the table that it is part of.
	partitions map[record.Name]string
}

// catalogTable is a row of catalog.sql.
type catalogTable struct {
	OID         uint32
	Name        record.Name
	Partitioned bool
	Full        bool // REPLICA IDENTITY FULL
	LastColumn  int  // the highest column number, be that column dropped or not
	Readable    bool
	Owned       bool
	RowSecurity bool   // policies would hide rows from this role
	Membership  uint32 // its entry in the publication, if it is listed by name
	Filtered    bool   // that entry has a row filter or a column list
	Columns     []catalogColumn
	Drops       map[int]uint32 // by a dropped column's number, the transaction that dropped it
	Indexes     []uniqueIndex
	Leaves      []catalogLeaf
	Labels      []typeLabel

	// Set by assess.
	keys      []string
	unusable  *capture.Finding
	stops     bool // the flow, for want of a key
	unchecked bool // no index has the keys, of which there may be none
	needsFull bool // as its replica identity, which it has yet to be given
}

type catalogColumn struct {
	attnum.Column
	Generated string // "s" for stored, "v" for virtual
	Version   uint32 // the transaction that last altered it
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
	Link     string // the transactions that attached it and its parents
	Born     bool
	Logged   bool
	Full     bool
	Identity []string // the columns that the log gives for an old row
	Filled   []string // columns that were added with a value for the existing rows
}

// typeLabel is something of a type that shows in the text of its values: a label
// of an enum, or the list of a composite's attributes.
type typeLabel struct {
	Type uint32
	OID  uint32
	Text string
}

func (s *source) readCatalog(ctx context.Context, conn *pgx.Conn, selection capture.Selection) (*catalog, error) {
	c := &catalog{partitions: map[record.Name]string{}}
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
	rows, _ := conn.Query(ctx, describeTables, oids, publicationOID) // CollectRows returns the error
	if c.tables, err = pgx.CollectRows(rows, pgx.RowTo[*catalogTable]); err != nil {
		return nil, fmt.Errorf("describing tables: %w", err)
	}
	var types []uint32
	for _, t := range c.tables {
		s.assess(t, c.publication, serverVersion(conn), selection.Keys(t.Name), selection.Keyless(t.Name))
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
		SELECT c.oid, n.nspname, c.relname, coalesce((SELECT inhparent::regclass::text FROM pg_inherits WHERE inhrelid = c.oid AND c.relispartition), '')
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE c.relkind IN ('r', 'p') AND c.relpersistence <> 't' AND n.nspname NOT IN ('pg_catalog', 'information_schema')`)
	var (
		oids   []uint32
		oid    uint32
		name   record.Name
		parent string
	)
	_, err := pgx.ForEachRow(rows, []any{&oid, &name.Namespace, &name.Table, &parent}, func() error {
		switch {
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

// serverVersion returns the server's major version.
func serverVersion(conn *pgx.Conn) (major int) {
	_, _ = fmt.Sscanf(conn.PgConn().ParameterStatus("server_version"), "%d", &major) // 0 is too old
	return major
}
