package query

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/ident"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/record"
)

// RowWriter receives a result. An error from it ends the read.
type RowWriter interface {
	// Begin is called once, before any row.
	Begin(columns []record.Column) error

	// Row takes a row that is valid only during the call.
	Row(row record.Row) error
}

// Options says what Query reads. Only Table is required.
type Options struct {
	Table   string       // [target.]namespace.table, or a table's name where that is unique
	AsOf    string       // a timestamp, a date, "2h ago", or a value of the sequence
	Where   string       // a SQL condition
	Columns []string     // the default is the data columns
	Limit   *uint64      // the most rows to write
	Logger  *slog.Logger // is warned where the table may be incomplete
}

// Rows writes a table's current rows, or those valid at an instant.
func Rows(ctx context.Context, p *spec.Pipeline, options Options, out RowWriter) error {
	return ViewTable(ctx, p, options.Table, options.Logger, func(view *View) error {
		return view.WriteRows(ctx, options, out)
	})
}

// WriteRows writes the rows that some options select.
func (v *View) WriteRows(ctx context.Context, options Options, out RowWriter) error {
	instant, err := v.AsOf(options.AsOf)
	if err != nil {
		return err
	}
	columns, places, err := v.PickColumns(options.Columns)
	if err != nil {
		return err
	}
	scan, err := v.PrepareScan(ValidAt(instant), options.Where)
	if err != nil {
		return err
	}
	return writeAtMost(options.Limit, columns, out, func(write func(record.Row) error) error {
		result := resultHead{view: v, places: places, write: write}
		if err := scan.Each(ctx, result.add); err != nil {
			return err
		}
		return result.release()
	})
}

// errEnoughRows ends a read at its limit.
var errEnoughRows = errors.New("the limit is reached")

// writeAtMost writes the rows that read gives, and stops it at the limit, unless that is nil.
func writeAtMost(
	limit *uint64, columns []record.Column, out RowWriter, read func(write func(record.Row) error) error,
) error {
	if err := out.Begin(columns); err != nil || limit != nil && *limit == 0 {
		return err
	}
	var rows uint64
	err := read(func(row record.Row) error {
		if err := out.Row(row); err != nil {
			return err
		}
		rows++
		if limit != nil && rows == *limit {
			return errEnoughRows
		}
		return nil
	})
	if errors.Is(err, errEnoughRows) {
		return nil
	}
	return err
}

// AppendPicked appends the values at some places to a row.
func AppendPicked(row record.Row, values []record.Value, places []int) record.Row {
	for _, place := range places {
		row = row.Append(values[place])
	}
	return row
}

// AsOf reads the instant of a query, and warns where the table may be wrong at it. It is nil for the current rows.
// From then on the view has the columns of that instant.
func (v *View) AsOf(text string) (record.Value, error) { return v.asOf("--as-of", text) }

// asOf is told what its messages are to call the instant.
func (v *View) asOf(what, text string) (record.Value, error) {
	if text == "" {
		v.warnOfLastingGap()
		return nil, nil
	}
	if err := v.RequireHistory(what); err != nil {
		return nil, err
	}
	instant, err := v.instant(what, text)
	if instant != nil && v.Stamped() {
		v.restoreNames(record.Stamp(instant.Int()))
	}
	return instant, err
}

// PickColumns returns the named columns and their places in allColumns.
func (v *View) PickColumns(names []string) (columns []record.Column, places []int, err error) {
	all := v.allColumns()
	known := make([]string, len(all))
	for i, column := range all {
		known[i] = column.Name
	}
	if len(names) == 0 {
		names = v.shownNames()
	}
	for _, name := range names {
		place := slices.Index(known, name)
		if place < 0 {
			place = slices.Index(known, strings.TrimSpace(name))
		}
		if place < 0 {
			place = onlyAlike(known, strings.TrimSpace(name))
		}
		switch {
		case place < 0:
			return nil, nil, fault.Usage("--columns: %s has no column %q", v.Name, name).
				Fix("the nearest names are %s", strings.Join(ident.Nearest(name, known, 3), ", "))
		case slices.Contains(places, place):
			return nil, nil, fault.Usage("--columns names %q twice", name).
				Fix("name it once")
		}
		columns = append(columns, all[place])
		places = append(places, place)
	}
	return columns, places, nil
}

// onlyAlike finds the one name that differs in letter case alone, as --where does, or returns -1.
func onlyAlike(known []string, name string) int {
	alike := func(other string) bool { return strings.EqualFold(other, name) }
	first := slices.IndexFunc(known, alike)
	if slices.ContainsFunc(known[first+1:], alike) {
		return -1
	}
	return first
}

// resultHead holds back the first rows of a query, to write them in key order.
// Once there are too many, the rest go straight through.
type resultHead struct {
	view   *View
	places []int
	write  func(record.Row) error

	row      record.Row
	held     []orderedRow
	bytes    int
	released bool
}

type orderedRow struct {
	order []byte
	row   record.Row
}

func (h *resultHead) add(values []record.Value) error {
	const mostRows, mostBytes = 10_000, 16 << 20
	h.row = AppendPicked(h.row[:0], values, h.places)
	if h.released {
		return h.write(h.row)
	}
	held := orderedRow{AppendKeyOrder(nil, h.view.Table, values), slices.Clone(h.row)}
	h.held = append(h.held, held)
	h.bytes = h.bytes + len(held.order) + len(held.row)
	if len(h.held) >= mostRows || h.bytes >= mostBytes {
		return h.release()
	}
	return nil
}

func (h *resultHead) release() error {
	rows := h.held
	h.held = nil
	h.released = true
	slices.SortStableFunc(rows, func(a, b orderedRow) int { return bytes.Compare(a.order, b.order) })
	for _, held := range rows {
		if err := h.write(held.row); err != nil {
			return err
		}
	}
	return nil
}
