package erase

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/varve-cdc/varve/autocdc/stage"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/renames"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// A flow's erasures are the rows of an ordinary table, which is both their record and what keeps
// them from being undone. It is written as if by a flow of its own, so that it outlasts a
// full refresh, and so that the progress table says whether there is one.

// The actions in that table.
const (
	actionForget = "forget"
	actionAllow  = "allow again"

	// actionCopyOf says that the table began as a copy of another, whose name is in place of a column's.
	// A key's digest depends on the name of the table in which it was forgotten.
	actionCopyOf = "copy of"
)

// entry is a row of it. It has a column or a key's digest.
type entry struct {
	id             int64
	table          record.Name
	action         string
	column, digest string
}

func erasuresTable(name record.Name) merge.Table {
	text := record.Type{Kind: record.String}
	return merge.Table{Name: name, Keys: []int{0}, Columns: []record.Column{
		{Name: "id", Type: record.Type{Kind: record.BigInt}},
		{Name: "table_namespace", Type: text}, {Name: "table_name", Type: text}, {Name: "action", Type: text},
		{Name: "column_name", Type: text}, {Name: "key_digest", Type: text},
		{Name: "recorded_at", Type: record.Type{Kind: record.TimestampTZ}},
	}}
}

func (e entry) row(at record.Stamp) record.Row {
	row := record.NewRow(record.IntValue(e.id))
	for _, text := range []string{e.table.Namespace, e.table.Table, e.action, e.column, e.digest} {
		if text == "" {
			row = row.Append(nil)
		} else {
			row = row.Append(record.Value(text))
		}
	}
	return row.AppendInt(int64(at))
}

// recordErasure adds some rows. The first one makes the table, beside the one that it is about.
func recordErasure(ctx context.Context, target merge.Target, w plan.Writer, entries ...entry) error {
	writer, err := target.Acquire(ctx, spec.ErasuresWriter(w.Name))
	if err != nil {
		return err
	}
	name := record.Name{
		Namespace: entries[0].table.Namespace,
		Table:     regexp.MustCompile(`[+.-]`).ReplaceAllString(w.Name, "_") + "_erasures",
	}
	var lastID int64
	for _, table := range writer.Tables() {
		name = table.Stored().Name
		lastID = int64(table.Stored().Checkpoint.Position)
	}
	batch, err := writer.Begin(ctx, uuid.NewString())
	if err != nil {
		return err
	}
	defer batch.Abort()
	plan, err := batch.Plan(ctx, erasuresTable(name), "{}")
	if err != nil {
		return err
	}
	now := record.StampOf(time.Now())
	for _, e := range entries {
		lastID++
		e.id = lastID
		if _, err := plan.Insert(merge.Version{Row: e.row(now)}); err != nil {
			return err
		}
	}
	if err := plan.Finish(); err != nil {
		return err
	}
	at := record.Checkpoint{Position: record.Position(lastID), Stamp: now}
	return batch.Commit(ctx, merge.Progress{
		Flow: spec.ErasuresWriter(w.Name), Checkpoint: at, Tables: []record.Name{name},
	}, nil)
}

var errRecordGone = errors.New("is gone, and without it what was forgotten could come back")

func readErasures(ctx context.Context, target merge.Target, w plan.Writer) (all []entry, _ error) {
	flows, err := target.Flows(ctx)
	at := slices.IndexFunc(flows, func(p merge.Progress) bool {
		return p.Flow == spec.ErasuresWriter(w.Name) && len(p.Tables) > 0
	})
	if err != nil || at < 0 {
		return nil, err
	}
	table, err := target.Open(ctx, flows[at].Tables[0])
	if errors.Is(err, merge.ErrNoTable) {
		return nil, fault.Errorf("the table %s %w", flows[at].Tables[0], errRecordGone).
			Fix("restore it; or run `varve forget` again")
	} else if err != nil {
		return nil, err
	}
	err = table.Scan(ctx, merge.Filter{}, func(_ merge.RowID, v merge.Version) error {
		text := func(i int) string { return string(v.Row.At(i)) }
		all = append(all, entry{
			v.Row.At(0).Int(), record.Name{Namespace: text(1), Table: text(2)}, text(3), text(4), text(5),
		})
		return nil
	})
	slices.SortFunc(all, func(a, b entry) int { return cmp.Compare(a.id, b.id) })
	return all, err
}

// Forgotten returns what a flow keeps out of its tables, by their names in the target.
func Forgotten(ctx context.Context, target merge.Target, w plan.Writer) (Tables, error) {
	all, err := readErasures(ctx, target, w)
	if err != nil {
		return nil, err
	}
	return forgottenBy(ctx, target, w, all)
}

// forgottenBy returns what some rows of a record keep out.
func forgottenBy(ctx context.Context, target merge.Target, w plan.Writer, all []entry) (_ Tables, err error) {
	former := formerDestinations(w)
	tables := Tables{}
	for _, e := range all {
		concerned := []record.Name{e.table}
		for table, names := range former {
			if slices.Contains(names, e.table) {
				concerned = append(concerned, table)
			}
		}
		for _, table := range concerned {
			if tables[table] == nil {
				if tables[table], err = newForgotten(ctx, target, w, table, former[table]); err != nil {
					return nil, err
				}
			}
			e.applyTo(tables[table])
		}
	}
	return tables, nil
}

// newForgotten describes a table in which nothing is forgotten yet. If it is gone, all bad records are in doubt.
func newForgotten(
	ctx context.Context, target merge.Target, w plan.Writer, table record.Name, former []record.Name,
) (*stage.Forgotten, error) {
	f := &stage.Forgotten{
		Table: table, Former: former,
		Keys: map[string]bool{}, Allowed: map[string]bool{}, Records: map[string]int{},
		Fields: map[string]record.Field{},
	}
	for _, name := range append(slices.Clip(former), table) {
		snapshot, err := target.Open(ctx, name)
		if errors.Is(err, merge.ErrNoTable) {
			continue
		}
		if err != nil {
			return nil, err
		}
		stored := snapshot.Stored()
		maps.Copy(f.Fields, stage.FieldsOf(stored))
		f.KeyErasures = stage.MigrationsOf(stored).KeyErasures
		f.KeyNames = plainKeys(w, stored)
		f.KeyColumns = nil
		for _, at := range stored.Keys {
			f.KeyColumns = append(f.KeyColumns, stored.Columns[at].Name)
		}
	}
	return f, nil
}

func (e entry) applyTo(f *stage.Forgotten) {
	f.Last = e.id
	if e.action == actionCopyOf {
		var original record.Name
		_ = json.Unmarshal([]byte(e.column), &original) // One that is damaged matches no digest.
		f.Former = append([]record.Name{original}, f.Former...)
		return
	}
	f.Columns = slices.DeleteFunc(f.Columns, func(name string) bool { return name == e.column })
	delete(f.Keys, e.digest)
	if e.digest != "" {
		f.Records[e.digest]++
	}
	switch {
	case e.action != actionForget:
		f.Allowed[e.digest] = true
	case e.column != "":
		f.Columns = append(f.Columns, e.column)
	default:
		f.Keys[e.digest] = true
	}
}

// isNumbered reports whether a table's key only counts its rows, and so means nothing in any other table.
func isNumbered(table merge.Table) bool {
	return plan.IsAppended(table) && table.Columns[table.Keys[0]].Type.Kind == record.BigInt
}

// ReleaseNumbers is for a full refresh, which gives the numbers of forgotten rows to others.
func ReleaseNumbers(ctx context.Context, target merge.Target, w plan.Writer, logger *slog.Logger) error {
	forgotten, err := Forgotten(ctx, target, w)
	for name, f := range forgotten {
		table, err := target.Open(ctx, name)
		if err != nil && !errors.Is(err, merge.ErrNoTable) {
			return err
		} else if err != nil || len(f.Keys) == 0 || !isNumbered(table.Stored().Table) {
			continue
		}
		logger.Warn("the rows are numbered anew, so those that were forgotten come back if the source still has them",
			"table", name.String(), "fix", "forget them again")
		for digest := range f.Keys {
			if err := recordErasure(ctx, target, w, entry{table: name, action: actionAllow, digest: digest}); err != nil {
				return err
			}
		}
	}
	return err
}

// CheckStillForgotten refuses a full refresh that could uncover a column, since it knows columns by their present
// names alone.
func CheckStillForgotten(ctx context.Context, target merge.Target, w plan.Writer, tables []*record.Schema) error {
	forgotten, err := Forgotten(ctx, target, w)
	for _, table := range tables {
		f := forgotten[w.Place(table.Name)]
		for i := 0; f != nil && i < len(f.Columns); i++ {
			if column := f.Columns[i]; record.ColumnIndex(table.Columns, column) < 0 {
				return fault.Usage("the column %q of %s was forgotten, and the source has no such column now; "+
					"a full refresh would store it under any other name", column, f.Table).
					Fix("if it was renamed, put its new name on except_column_list; "+
						"then run `varve forget %s --column %s --allow-again`", f.Table, column)
			}
		}
	}
	return err
}

// plainKeys returns the names of a table's key columns, if their values have one spelling and no mask.
func plainKeys(w plan.Writer, stored merge.Stored) (names []string) {
	source, _ := stage.SourceOf(stored)
	for _, at := range stored.Keys {
		column := stored.Columns[at]
		if kind := column.Type.Kind; kind != record.String && kind != record.Int && kind != record.BigInt ||
			plan.IsMasked(w.Input, source, column.Name) {
			return nil
		}
		names = append(names, column.Name)
	}
	return names
}

// TablesWithErasures returns the tables of its target in which a flow has forgotten something.
func TablesWithErasures(ctx context.Context, j *plan.Job, w plan.Writer) (map[record.Name]bool, error) {
	target, err := j.OpenTarget(w)
	if err != nil {
		return nil, err
	}
	defer target.Close()
	erasures, err := readErasures(ctx, target, w)
	erased := map[record.Name]bool{}
	for _, e := range erasures {
		erased[e.table] = true
	}
	return erased, err
}

// formerDestinations gives, by the name of a table in the target, those that its rows went to before.
func formerDestinations(w plan.Writer) map[record.Name][]record.Name {
	all := map[record.Name][]record.Name{}
	for table, former := range w.Renames.All() {
		if !w.Selects(table) {
			continue
		}
		destination := w.Place(table)
		for _, name := range former {
			all[destination] = renames.Merge(destination, all[destination], []record.Name{w.Place(name)})
		}
	}
	return all
}
