package erase

import (
	"bytes"
	"context"
	"errors"
	"strings"

	"github.com/varve-cdc/varve/autocdc/stage"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// Record commits the request's row of the writer's record, from which on the writer stores no more of it.
func (f *Request) Record(ctx context.Context, target merge.Target, w plan.Writer) error {
	return recordErasure(ctx, target, w, f.entry())
}

// entry returns that row.
func (f *Request) entry() entry {
	e := entry{table: f.Table, action: actionForget, column: f.Column}
	if f.Allow {
		e.action = actionAllow
	}
	if f.Column == "" {
		texts := f.keyTexts()
		if f.ByFormerKey { // The same values of the present key are another row's.
			texts = append(texts, "former key")
		}
		e.digest = (&stage.Forgotten{Table: e.table}).Digest(texts...)
	}
	return e
}

func (f *Request) keyTexts() (texts []string) {
	for _, part := range f.Key {
		texts = append(texts, part.Text)
	}
	return texts
}

// EraseTables also returns what it had to leave in copies that were set aside.
func (f *Request) EraseTables(
	ctx context.Context, j *plan.Job, w plan.Writer, target merge.Target, writer merge.Writer,
) (leftOver, _ error) {
	eraser, erases := writer.(merge.Eraser)
	if !erases {
		return nil, errors.New("the target cannot erase")
	}
	names, err := target.Tables(ctx)
	if err != nil {
		return nil, err
	}
	forgotten, err := Forgotten(ctx, target, w)
	if err != nil {
		return nil, err
	}
	DoubtRecords(j, w, forgotten)
	table := f.Table
	for _, name := range names {
		snapshot, err := target.Open(ctx, name)
		if err != nil {
			return nil, err
		}
		var what merge.Erasure
		stored := snapshot.Stored()
		switch source, _ := stage.SourceOf(stored); {
		case stored.Flow != w.Name && stored.Flow != "":
			continue
		case stage.IsQuarantine(stored) && (stored.Flow != "" || isRetiredQuarantine(w, name)):
			if what, err = f.inQuarantine(ctx, snapshot, forgotten[table]); err != nil {
				return nil, err
			}
		case name == table || source == f.Source && name.Namespace == table.Namespace && stored.Flow == "":
			if what, err = f.erasureOf(stored); err != nil {
				leftOver = errors.Join(leftOver, err)
				continue
			}
		default:
			continue
		}
		if what.Keys == nil && what.Columns == nil {
			continue
		}
		if _, err := eraser.Erase(ctx, name, what); err != nil {
			return nil, err
		}
	}
	return leftOver, nil
}

func isRetiredQuarantine(w plan.Writer, name record.Name) bool {
	own := w.QuarantineTable()
	return name.Namespace == own.Namespace && strings.HasPrefix(name.Table, own.Table)
}

// inQuarantine picks the bad records that may be a key's. Any of them may have a column, so for
// that all lose their bytes and their reasons.
func (f *Request) inQuarantine(
	ctx context.Context, table merge.Snapshot, forgotten *stage.Forgotten,
) (what merge.Erasure, _ error) {
	const telling = 6 // bytes of a value, from which it is looked for anywhere in a record
	columns := table.Stored().Columns
	reason := record.ColumnIndex(columns, "reason")
	text := record.ColumnIndex(columns, "record")
	if f.Column != "" {
		return merge.Erasure{Columns: []int{reason, text}}, nil
	}
	what.Keys = []record.Row{record.NewRow(record.IntValue(0))} // no record has it; old files go even where a first try took the rows
	err := table.Scan(ctx, merge.Filter{}, func(_ merge.RowID, v merge.Version) error {
		spelled := len(f.Key) == 1 && len(f.Key[0].Text) >= telling && bytes.Contains(v.Row, []byte(f.Key[0].Text))
		if spelled || forgotten.Mentions(v.Row.At(text)) {
			what.Keys = append(what.Keys, record.NewRow(v.Row.At(0)))
		}
		return nil
	})
	return what, err
}
