package sql

import (
	"slices"

	"github.com/varve-cdc/varve/query"
	"github.com/varve-cdc/varve/record"
)

// The bookkeeping is given in the columns that it has in the targets, without those that only a flow needs.

const bookkeepingNamespace = "_varve"

// bookkeepingTable makes its rows of what a query has pinned, so that they agree with its other tables.
type bookkeepingTable struct {
	columns []record.Column
	rows    func(*query.Commit) []record.Row
}

func bookkeepingTables() map[string]bookkeepingTable {
	text := record.Type{Kind: record.String}
	instant := record.Type{Kind: record.TimestampTZ}
	return map[string]bookkeepingTable{
		"progress": {rows: progressRows, columns: []record.Column{
			{Name: "flow", Type: text}, {Name: "complete_through", Type: instant},
			{Name: "position", Type: record.Type{Kind: record.BigInt}},
			{Name: "tables", Type: record.Type{Kind: record.Array, Element: &text}},
		}},
		"gaps": {rows: gapRows, columns: []record.Column{
			{Name: "table_namespace", Type: text}, {Name: "table_name", Type: text},
			{Name: "gap_from", Type: instant}, {Name: "gap_to", Type: instant}, {Name: "reason", Type: text},
		}},
	}
}

func findBookkeeping(parts []string) (_ record.Name, found bool) {
	for table := range bookkeepingTables() {
		if slices.Equal(parts, []string{bookkeepingNamespace, table}) {
			return record.Name{Namespace: bookkeepingNamespace, Table: table}, true
		}
	}
	return record.Name{}, false
}

func progressRows(commit *query.Commit) (rows []record.Row) {
	for _, p := range commit.Flows {
		tables := record.Row{}
		for _, name := range p.Tables {
			tables = tables.Append(record.StringValue(name.String()))
		}
		rows = append(rows, record.NewRow(record.StringValue(p.Flow), query.StampValue(p.Checkpoint.Stamp),
			record.IntValue(int64(p.Checkpoint.Position)), record.Value(tables)))
	}
	return rows
}

func gapRows(commit *query.Commit) (rows []record.Row) {
	for _, gap := range commit.Gaps {
		rows = append(rows, record.NewRow(record.StringValue(gap.Table.Namespace), record.StringValue(gap.Table.Table),
			query.StampValue(gap.From), query.StampValue(gap.To), record.StringValue(gap.Reason)))
	}
	return rows
}
