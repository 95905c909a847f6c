package postgres

import (
	"context"
	"fmt"
	"strings"
)

// An administrator's publication may give a table a row filter and a column list. The log then has only those
// rows and columns, and a copy must have the same. To change either, the server makes a new entry for the table,
// which costs a copy like any time out of the publication.

// applyColumnList marks the columns that the publication leaves out.
func (t *catalogTable) applyColumnList() {
	for i := range t.Columns {
		t.Columns[i].unlisted = t.HasColumnList && !t.Columns[i].Listed
	}
}

// filters reports whether a row filter is in force. The server ignores that of a table whose schema is published.
func (p *publication) filters(t *catalogTable) bool {
	return t.HasRowFilter && p.Schemas[t.Name.Namespace] == 0
}

// readRowFilters gives the catalog's tables their row filters. To print one waits for any ALTER TABLE, so that
// is done again only when the table's entry or its columns have changed.
func (f *follower) readRowFilters(ctx context.Context, c *catalog) error {
	known := f.rowFilters
	f.rowFilters = map[string]string{}
	for _, t := range c.usable() {
		if !c.publication.filters(t) {
			continue
		}
		version := fmt.Sprint(t.Membership, t.Columns)
		t.rowFilter = known[version]
		if t.rowFilter == "" {
			// An entry that has just gone is as good as one that lets no row pass.
			err := f.control.QueryRow(ctx, `
				SELECT coalesce((SELECT pg_get_expr(prqual, prrelid) FROM pg_publication_rel WHERE oid = $1), 'false')`,
				t.Membership).Scan(&t.rowFilter)
			if err != nil {
				return fmt.Errorf("reading the row filter of %s: %w", t.Name, err)
			}
		}
		f.rowFilters[version] = t.rowFilter
	}
	return nil
}

// rowsCondition picks, from a SELECT on the table, the rows that belong in its history.
func (t *table) rowsCondition() string {
	condition := "true"
	if filter := t.sighting.rowFilter; filter != "" {
		// In this form no index serves it, so a copy still goes by ranges of pages.
		condition = "coalesce(" + filter + ", false)"
		if t.sighting.hasHeirs() {
			condition = fmt.Sprintf("(%s OR tableoid <> %d::oid)", condition, t.sighting.OID)
		}
	}
	if len(t.sighting.apart) == 0 {
		return condition
	}
	oids := make([]string, len(t.sighting.apart))
	for i, oid := range t.sighting.apart {
		oids[i] = fmt.Sprint(oid)
	}
	return condition + " AND tableoid <> ALL ('{" + strings.Join(oids, ",") + "}'::oid[])"
}

// withoutFilters returns the statements that publish all the rows and columns of a table.
func (s *source) withoutFilters(t *catalogTable) string {
	return s.dropFromPublication(quoteTable(t.Name)) + " " + s.addToPublication(t)
}

func (s *source) republish(t *catalogTable) string {
	return "BEGIN; " + s.withoutFilters(t) + " COMMIT;"
}
