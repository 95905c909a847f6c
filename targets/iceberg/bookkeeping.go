package iceberg

import (
	"context"
	"fmt"
	"slices"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/iceberg/internal/metadata"
	"github.com/varve-cdc/varve/targets/internal/tabledef"
)

// bookkeepingNamespace holds two small tables that all flows share. Each commit to one replaces all its rows.
const bookkeepingNamespace = tabledef.OwnNamespace

func column(name string, kind record.Kind) record.Column {
	return record.Column{Name: name, Type: record.Type{Kind: kind}}
}

func progressTable() merge.Table {
	return merge.Table{
		Name: record.Name{Namespace: bookkeepingNamespace, Table: "progress"},
		Columns: []record.Column{
			column("flow", record.String), column("complete_through", record.TimestampTZ),
			column("position", record.BigInt), column("resume", record.String), column("epoch", record.BigInt),
			{Name: "tables", Type: record.Type{Kind: record.Array, Element: &record.Type{Kind: record.String}}},
			column("updated_at", record.TimestampTZ), column("batch", record.String),
		},
		Keys: []int{0},
	}
}

func gapsTable() merge.Table {
	return merge.Table{
		Name: record.Name{Namespace: bookkeepingNamespace, Table: "gaps"},
		Columns: []record.Column{
			column("table_namespace", record.String), column("table_name", record.String),
			column("gap_from", record.TimestampTZ), column("gap_to", record.TimestampTZ), column("reason", record.String),
		},
		Keys: []int{0, 1, 2},
	}
}

// bookkeepingTable is one version of a bookkeeping table.
type bookkeepingTable struct {
	def merge.Table

	// state is nil before the table exists.
	state *tableState

	rows []record.Row
}

// readBookkeeping reads the table's files only if it has changed since the last call.
func (t *target) readBookkeeping(ctx context.Context, def merge.Table) (*bookkeepingTable, error) {
	v, err := t.catalog.find(ctx, def.Name)
	if err != nil || v.location == "" {
		return &bookkeepingTable{def: def}, err
	}
	if cached, ok := t.ledgers.get(def.Name); ok && cached.state.stored.Location == v.location {
		return cached, nil
	}
	l := &bookkeepingTable{def: def}
	if l.state, err = t.load(def.Name, v); err != nil {
		return nil, err
	}
	if l.state == nil {
		return nil, fault.Errorf("table %s was not made by Varve", def.Name).
			Fix("rename that table")
	}
	if err := tabledef.CheckEvolution(l.state.stored.Table, def); err != nil {
		return nil, fmt.Errorf("table %s: %w", def.Name, err)
	}
	if err := l.readRows(ctx); err != nil {
		return nil, err
	}
	t.ledgers.set(def.Name, l)
	return l, nil
}

func (l *bookkeepingTable) readRows(ctx context.Context) error {
	return l.state.Scan(ctx, merge.Filter{}, func(_ merge.RowID, v merge.Version) error {
		l.rows = append(l.rows, slices.Clone(v.Row))
		return nil
	})
}

// upsert returns the table's rows with these in the place of those that have their keys.
func (l *bookkeepingTable) upsert(rows ...record.Row) []record.Row {
	key := func(row record.Row) string {
		var k record.Row
		for _, i := range l.def.Keys {
			k = k.Append(row.At(i))
		}
		return string(k)
	}
	var merged []record.Row
	places := map[string]int{}
	for _, row := range slices.Concat(l.rows, rows) {
		if i, ok := places[key(row)]; ok {
			merged[i] = row
			continue
		}
		places[key(row)] = len(merged)
		merged = append(merged, row)
	}
	return merged
}

// createLedgers makes the bookkeeping tables where a table cannot be created with its rows.
func (t *target) createLedgers(ctx context.Context) error {
	if t.catalog.traits().atomic {
		return nil
	}
	for _, def := range []merge.Table{gapsTable(), progressTable()} {
		v, err := t.catalog.find(ctx, def.Name)
		if err == nil && v.location == "" {
			err = t.putBlank(ctx, def, "", nil)
		}
		if _, taken := staleTable(err); err != nil && !taken {
			return err
		}
	}
	return nil
}

// stageLedger writes the version of a bookkeeping table that has these rows, and these updates.
func (t *target) stageLedger(
	ctx context.Context, files *fileSet, l *bookkeepingTable, rows []record.Row, updates ...metadata.Update,
) (next *change, err error) {
	base := l.state
	switch {
	case base == nil && !t.catalog.traits().atomic:
		err = fault.Transient(fmt.Errorf("table %s was dropped", l.def.Name))
	case base == nil:
		base, err = draftTable(files, t.location, l.def, t.formFor(l.def.Name))
	}
	if err == nil && len(updates) > 0 {
		base, err = base.with(l.def.Name, updates...)
	}
	if err != nil {
		return nil, err
	}
	p, err := newPlan(ctx, t.newEditor(base, files, newBudget(t.sizes)), new(inventory))
	if err != nil {
		return nil, err
	}
	defer p.stop()
	for _, row := range rows {
		if _, err := p.Insert(merge.Version{Row: row}); err != nil {
			return nil, err
		}
	}
	if err := p.Finish(); err != nil {
		return nil, err
	}
	p.overwrite = true
	if next, err = base.stage(files, p.edit); err != nil {
		return nil, err
	}
	next.ledger = &bookkeepingTable{def: l.def, rows: rows}
	return next, nil
}

// flow returns a flow's row of the progress table. Its epoch is zero if there is none.
func (l *bookkeepingTable) flow(name string) tabledef.FlowRecord {
	for _, row := range l.rows {
		if string(row.At(0)) == name {
			return tabledef.FlowRecordOf(row)
		}
	}
	return tabledef.NewFlowRecord(name, 0)
}

// flows returns the progress of each flow in the progress table that has committed.
func (l *bookkeepingTable) flows() []merge.Progress {
	records := make([]tabledef.FlowRecord, len(l.rows))
	for i, row := range l.rows {
		records[i] = tabledef.FlowRecordOf(row)
	}
	return tabledef.Flows(records)
}
