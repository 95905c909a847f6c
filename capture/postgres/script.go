package postgres

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/record"
)

//go:embed future_tables.sql
var futureTablesTemplate string

// script is all that an administrator has to do, after which the role only reads.
func (in *inspection) script(selection capture.Selection) string {
	lines := []string{"-- Run this as an administrator, in the database that Varve follows."}
	if in.settings.Standby {
		lines = []string{"-- Run this as an administrator, on the primary of the database that Varve follows."}
	}
	if in.settings.WALLevel != "logical" {
		lines = append(lines, "ALTER SYSTEM SET wal_level = logical; -- takes effect when the server restarts")
	}
	if !in.settings.Replication {
		lines = append(lines, in.grantReplication())
	}
	if in.settings.Standby && !in.settings.ReadsStatistics {
		lines = append(lines, in.grantStatistics())
	}
	tables := in.catalog.usable()
	if len(tables) > 0 {
		lines = append(lines, grantSelect(tables, in.settings.Role)...)
	}
	if slices.ContainsFunc(tables, func(t *catalogTable) bool { return t.RowSecurity }) {
		lines = append(lines, bypassRowSecurity(in.settings.Role))
	}
	lines = append(lines, in.publishing(in.catalog.published())...)
	return strings.Join(lines, "\n") + "\n" + in.futureTables(selection)
}

// publishing returns the statements after which the publication holds some tables.
func (in *inspection) publishing(tables []*catalogTable) []string {
	statements := identityChanges(tables)
	pub := in.catalog.publication
	if pub == nil {
		return append(statements, in.createPublication(tables, in.version))
	}
	if missing := slices.DeleteFunc(slices.Clone(tables), pub.holds); len(missing) > 0 {
		statements = append(statements, in.addToPublication(missing...))
	}
	return statements
}

// futureTables returns the part of the script that prepares each new table in the schemas that a wildcard selects.
//
// That is an event trigger. Default privileges would hold for the tables of one owner only. And a publication
// of the schema would also hold its tables without a key, whose updates and deletes would then fail.
func (in *inspection) futureTables(selection capture.Selection) string {
	names := slices.Clone(in.catalog.unselected)
	for _, t := range in.catalog.tables {
		names = append(names, t.Name)
	}
	var schemas []string
	for _, name := range names {
		future := record.Name{Namespace: name.Namespace, Table: "a table of the future"}
		if !slices.Contains(schemas, name.Namespace) && selection.Match(future) {
			schemas = append(schemas, name.Namespace)
		}
	}
	if schemas == nil {
		return ""
	}
	var excluded []string
	for _, name := range in.catalog.unselected {
		if slices.Contains(schemas, name.Namespace) {
			excluded = append(excluded, name.String())
		}
	}
	return strings.NewReplacer(
		"{name}", quote(in.Slot),
		"{role}", literal(in.settings.Role),
		"{publication}", literal(in.Publication),
		"{schemas}", arrayLiteral(schemas),
		"{excluded}", arrayLiteral(excluded),
	).Replace(futureTablesTemplate)
}

// arrayLiteral is for the body of a function, which no name may end with a dollar quote.
func arrayLiteral(texts []string) string {
	literals := make([]string, len(texts))
	for i, text := range slices.Sorted(slices.Values(texts)) {
		literals[i] = strings.ReplaceAll(literal(text), "$", "' || chr(36) || '")
	}
	return "ARRAY[" + strings.Join(literals, ", ") + "]::text[]"
}

func grantSelect(tables []*catalogTable, role string) []string {
	var schemas, names []string
	for _, t := range tables {
		schemas = append(schemas, t.Name.Namespace)
		names = append(names, quoteTable(t.Name))
	}
	return []string{
		fmt.Sprintf("GRANT USAGE ON SCHEMA %s TO %s;", quoteAll(slices.Compact(schemas)), quote(role)),
		fmt.Sprintf("GRANT SELECT ON %s TO %s;", strings.Join(names, ", "), quote(role)),
	}
}

func bypassRowSecurity(role string) string { return "ALTER ROLE " + quote(role) + " BYPASSRLS;" }
