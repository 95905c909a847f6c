package sqltarget

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/internal/tabledef"
)

// formatVersion is that of the bookkeeping, and of the way that values are kept.
const formatVersion = 1

// bookkeepingTables are the tables that all flows share.
type bookkeepingTables struct {
	progress, gaps, tables *Table
}

func newBookkeepingTables(d Dialect) bookkeepingTables {
	book := func(name string, keys []int, columns ...string) *Table {
		def := merge.Table{Name: record.Name{Namespace: tabledef.OwnNamespace, Table: name}, Keys: keys}
		for _, column := range columns {
			name, spelled, _ := strings.Cut(column, " ")
			t, _ := parseType(spelled) // These are constants.
			def.Columns = append(def.Columns, record.Column{Name: name, Type: t})
		}
		return newTable(d, def, "varve_"+name+"_key", "")
	}
	return bookkeepingTables{
		progress: book("progress",
			[]int{0}, "flow string", "complete_through timestamptz", "position bigint", "resume string",
			"epoch bigint", "tables array<string>", "updated_at timestamptz", "batch string", "unfinished json",
			"format_version int"),
		gaps: book("gaps", []int{0, 1, 5}, "table_namespace string", "table_name string",
			"gap_from timestamptz", "gap_to timestamptz", "reason string", "gap_id bigint"),
		tables: book("tables", []int{0, 1}, "table_namespace string", "table_name string", "flow string", "definition json",
			"complete_through timestamptz", "position bigint", "resume string", "note string", "batch string"),
	}
}

// all returns the progress table last. It is created last, so where it exists, all do.
func (b bookkeepingTables) all() []*Table { return []*Table{b.gaps, b.tables, b.progress} }

func (t *Table) column(name string) Column { return t.Columns[record.ColumnIndex(t.def.Columns, name)] }

// exists reports whether a bookkeeping table has been created.
func (t *Table) exists(ctx context.Context, conn *sql.Conn) (bool, error) {
	o, err := t.dialect.Describe(ctx, conn, t.place)
	if err == nil && o.Exists && !o.bears(t.Mark) {
		err = fault.Errorf("table %s was not made by Varve", t.SQL).Fix("rename that table")
	}
	return o.Exists && err == nil, err
}

// open reports whether there is any bookkeeping, and refuses that of a newer format.
func (b bookkeepingTables) open(ctx context.Context, conn *sql.Conn) (bool, error) {
	if exists, err := b.progress.exists(ctx, conn); !exists {
		return false, err
	}
	var version sql.NullInt64
	if err := conn.QueryRowContext(ctx, "SELECT max(format_version) FROM "+b.progress.SQL).Scan(&version); err != nil {
		return false, err
	}
	if version.Int64 > formatVersion {
		return false, fault.Errorf("table %s has format %d, and this Varve knows only format %d",
			b.progress.SQL, version.Int64, formatVersion).
			Fix("upgrade Varve")
	}
	return true, nil
}

// flowRecord is a row of the progress table, which here has two more columns.
type flowRecord struct {
	tabledef.FlowRecord
	unfinished []ddlIntent
}

func (r flowRecord) row() record.Row {
	var unfinished record.Value
	if len(r.unfinished) > 0 {
		unfinished, _ = json.Marshal(r.unfinished) // It has only strings and flags.
	}
	return r.Row().Append(unfinished).AppendInt(formatVersion)
}

// flows reads the rows of the progress table: of one flow, or of all for "".
func (b bookkeepingTables) flows(ctx context.Context, conn *sql.Conn, flow string) (records []flowRecord, err error) {
	var where []Column
	if flow != "" {
		where = b.progress.Identity
	}
	rows, err := b.progress.find(ctx, conn, record.NewRow(record.StringValue(flow)), where...)
	for _, v := range rows {
		r := flowRecord{FlowRecord: tabledef.FlowRecordOf(record.NewRow(v...))}
		if v[8] != nil {
			if err := json.Unmarshal(v[8], &r.unfinished); err != nil {
				return nil, damaged(b.progress, err)
			}
		}
		records = append(records, r)
	}
	return records, err
}

func damaged(book *Table, err error) error {
	return fault.Errorf("table %s is damaged: %w", book.SQL, err).Fix("restore it from a backup")
}

func gapRow(g record.Gap) record.Row { return tabledef.GapRow(g).AppendInt(int64(g.From)) }

// entry is a row of the list of tables.
type entry struct {
	merge.Stored
	shares sharing
	mark   string

	// view is the name of the table's view in the database, or empty.
	view string

	// nullKeys says that the table has been given a key with a NULL in it.
	nullKeys bool

	// replaced says that the last batch swapped in another table, so that the earlier one may remain to be dropped.
	replaced bool
}

func (e *entry) layout(d Dialect) *Table {
	t := newTable(d, e.Table, e.mark, e.view)
	if e.nullKeys {
		t.declareNullKeys()
	}
	return t
}

// definition is an entry's JSON.
type definition struct {
	Columns  []definedColumn `json:"columns"`
	Keys     []int           `json:"keys"`
	Sequence string          `json:"sequence,omitempty"`
	Bounds   [2]string       `json:"bounds,omitzero"`
	Mark     string          `json:"mark"`
	View     string          `json:"view,omitempty"`
	Shares   sharing         `json:"shares,omitzero"`
	NullKeys bool            `json:"null_keys,omitempty"`
	Replaced bool            `json:"replaced,omitempty"`
}

type definedColumn struct {
	Name string `json:"name"`
	Type string `json:"type"`
}

func nameRow(name record.Name) record.Row {
	return record.NewRow(record.StringValue(name.Namespace), record.StringValue(name.Table))
}

func (e *entry) row() record.Row {
	d := definition{Keys: e.Keys, Bounds: e.Bounds, Mark: e.mark, View: e.view, Shares: e.shares, NullKeys: e.nullKeys}
	d.Replaced = e.replaced
	for _, c := range e.Columns {
		d.Columns = append(d.Columns, definedColumn{c.Name, c.Type.String()})
	}
	if e.Sequence != nil {
		d.Sequence = e.Sequence.String()
	}
	text, _ := json.Marshal(d) // It has only strings and numbers.
	at := e.Checkpoint
	return append(nameRow(e.Name), record.NewRow(record.StringValue(e.Flow), text, tabledef.StampValue(at.Stamp),
		record.IntValue(int64(at.Position)), record.StringValue(at.Resume), record.StringValue(e.Note),
		record.StringValue(e.Revision))...)
}

func entryOf(v []record.Value) (*entry, error) {
	var d definition
	if err := json.Unmarshal(v[3], &d); err != nil {
		return nil, err
	}
	e := &entry{mark: d.Mark, view: d.View, shares: d.Shares, nullKeys: d.NullKeys, Stored: merge.Stored{
		Table: merge.Table{Name: record.Name{Namespace: string(v[0]), Table: string(v[1])}, Keys: d.Keys, Bounds: d.Bounds},
		Flow:  string(v[2]), Checkpoint: tabledef.CheckpointOf(v[4:]), Note: string(v[7]), Revision: string(v[8]),
	}}
	e.replaced = d.Replaced
	for _, c := range d.Columns {
		t, err := parseType(c.Type)
		if err != nil {
			return nil, err
		}
		e.Columns = append(e.Columns, record.Column{Name: c.Name, Type: t})
	}
	if d.Sequence != "" {
		t, err := parseType(d.Sequence)
		if err != nil {
			return nil, err
		}
		e.Sequence = &t
	}
	if tabledef.Check(e.Table) != nil {
		return nil, fmt.Errorf("the definition of %s is not a table's", e.Name)
	}
	return e, nil
}

// entries returns, in order of name, those that agree with like in some columns.
func (b bookkeepingTables) entries(
	ctx context.Context, conn *sql.Conn, like record.Row, columns ...Column,
) (entries []*entry, err error) {
	rows, err := b.tables.find(ctx, conn, like, columns...)
	for _, v := range rows {
		e, err := entryOf(v)
		if err != nil {
			return nil, damaged(b.tables, err)
		}
		entries = append(entries, e)
	}
	slices.SortFunc(entries, func(a, b *entry) int { return tabledef.CompareNames(a.Name, b.Name) })
	return entries, err
}

// entry returns nil if the list does not have the name. If it does, the table may still have been dropped.
func (b bookkeepingTables) entry(ctx context.Context, conn *sql.Conn, name record.Name) (*entry, error) {
	entries, err := b.entries(ctx, conn, nameRow(name), b.tables.Identity...)
	if len(entries) == 0 {
		return nil, err
	}
	return entries[0], err
}

// parseType is the reverse of Type.String.
func parseType(text string) (record.Type, error) {
	if inner, ok := strings.CutPrefix(text, "array<"); ok {
		element, err := parseType(strings.TrimSuffix(inner, ">"))
		return record.Type{Kind: record.Array, Element: &element}, err
	}
	t := record.Type{Kind: record.Decimal}
	if _, err := fmt.Sscanf(text, "decimal(%d,%d)", &t.Precision, &t.Scale); err == nil {
		return t, nil
	}
	for kind := record.Boolean; kind <= record.TimestampTZNS; kind++ {
		if kind.String() == text && kind != record.Array {
			return record.Type{Kind: kind}, nil
		}
	}
	return t, fmt.Errorf("%q is not a type", text)
}
