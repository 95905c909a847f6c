package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/varve-cdc/varve/capture"
)

type publication struct {
	OID       uint32
	Version   uint32 // the transaction that last altered its options, owner or name
	Ours      bool   // Varve created it for this slot, so nothing else relies on it
	Kept      bool   // and some target holds a history that the slot feeds
	Owned     bool   // by this role, on a server that can be written
	AllTables bool
	AllOps    bool
	ViaRoot   bool
	Generated bool
	Schemas   map[string]uint32 // the OIDs of their entries in the publication
	Members   []publicationMember
}

type publicationMember struct {
	OID  uint32
	Name string // quoted
}

// publicationComment is how Varve knows its own publications.
func (s *source) publicationComment() string { return "Managed by Varve for the slot " + s.Slot }

func (s *source) commentOnPublication(text string) string {
	return fmt.Sprintf("COMMENT ON PUBLICATION %s IS %s;", quote(s.Publication), literal(text))
}

// readPublication returns nil if the publication does not exist.
func (s *source) readPublication(ctx context.Context, conn *pgx.Conn) (*publication, error) {
	schemas := "NULL"
	if serverVersion(conn) >= 15 {
		schemas = "(SELECT json_object_agg(nspname, s.oid::int8) FROM pg_publication_namespace s" +
			" JOIN pg_namespace n ON n.oid = pnnspid WHERE pnpubid = p.oid)"
	}
	var pub publication
	err := conn.QueryRow(ctx, `
		SELECT json_build_object(
			'OID', p.oid::int8, 'Version', p.xmin::text::int8,
			'Ours', obj_description(p.oid, 'pg_publication') IN ($2, $3), 'Kept', obj_description(p.oid, 'pg_publication') = $3,
			'Owned', pg_has_role(pubowner, 'USAGE') AND NOT pg_is_in_recovery(),
			'AllTables', puballtables, 'AllOps', pubinsert AND pubupdate AND pubdelete AND pubtruncate, 'ViaRoot', pubviaroot,
			'Generated', to_jsonb(p) ->> 'pubgencols' = 's', 'Schemas', `+schemas+`,
			'Members', (SELECT json_agg(json_build_object('OID', prrelid::int8, 'Name', prrelid::regclass::text))
				FROM pg_publication_rel WHERE prpubid = p.oid))
		FROM pg_publication p WHERE pubname = $1`, s.Publication, s.publicationComment(), s.keptComment()).Scan(&pub)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading the publication %s: %w", s.Publication, err)
	}
	return &pub, nil
}

func (p *publication) holds(t *catalogTable) bool {
	return p != nil && (p.AllTables || t.Membership != 0 || p.Schemas[t.Name.Namespace] != 0)
}

// bySchema returns what changes whenever a table that is published with its schema leaves the publication.
// So it does when a schema that is published lifts a table's row filter. For any other table it is empty.
func (p *publication) bySchema(t *catalogTable) string {
	if p == nil || p.AllTables || t.Membership != 0 && !t.HasRowFilter {
		return ""
	}
	return fmt.Sprint(p.Schemas[t.Name.Namespace], ".", t.Placed)
}

// logsGenerated reports whether the publication, or the one that Varve would
// create in its absence, carries stored generated columns.
func (p *publication) logsGenerated(version int) bool {
	if p == nil {
		return version >= generatedInLog
	}
	return p.Generated
}

// omission returns the problem with a publication whose options keep changes of
// a table, partitioned or not, out of the log.
func (s *source) omission(p *publication, partitioned bool) *capture.Finding {
	var what, option string
	switch {
	case p != nil && !p.AllOps:
		what = "leaves out some kinds of change"
		option = "publish = 'insert, update, delete, truncate'"
	case p != nil && !p.ViaRoot && partitioned:
		what = "sends the changes of a partitioned table under the names of its partitions"
		option = "publish_via_partition_root = true"
	default:
		return nil
	}
	return &capture.Finding{
		Severity: capture.Problem,
		Message:  fmt.Sprintf("the publication %s %s", s.Publication, what),
		Fix:      fmt.Sprintf("ALTER PUBLICATION %s SET (%s);", quote(s.Publication), option),
	}
}

func (s *source) mayAlter(p *publication) bool { return s.ManagePublication && (p == nil || p.Owned) }

func (s *source) createPublication(tables []*catalogTable, version int) string {
	statement := "CREATE PUBLICATION " + quote(s.Publication)
	if len(tables) > 0 {
		statement += " FOR TABLE " + tableList(tables)
	}
	statement += " WITH (publish_via_partition_root = true"
	if version >= generatedInLog {
		statement += ", publish_generated_columns = stored"
	}
	return statement + ");"
}

// tableList names each table without those that inherit from it, which may be unfit to publish.
func tableList(tables []*catalogTable) string {
	names := make([]string, len(tables))
	for i, t := range tables {
		names[i] = "ONLY " + quoteTable(t.Name)
	}
	return strings.Join(names, ", ")
}

func (s *source) addToPublication(tables ...*catalogTable) string {
	return fmt.Sprintf("ALTER PUBLICATION %s ADD TABLE %s;", quote(s.Publication), tableList(tables))
}

// dropFromPublication takes a name that is quoted.
func (s *source) dropFromPublication(table string) string {
	return fmt.Sprintf("ALTER PUBLICATION %s DROP TABLE ONLY %s;", quote(s.Publication), table)
}
