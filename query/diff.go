package query

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"log/slog"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/autocdc/stage"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/output"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
)

// DiffOptions says what Diff compares. The instants are as QueryOptions.AsOf.
type DiffOptions struct {
	Table  string
	From   string
	To     string // the default is now
	Logger *slog.Logger
}

// Diff writes a row for each key that differs between two instants.
func Diff(ctx context.Context, p *spec.Pipeline, options DiffOptions, out RowWriter) error {
	if options.From == "" {
		return fault.Usage("diff needs --from").
			Fix("give the earlier instant, as in --from \"1h ago\"")
	}
	return ViewTable(ctx, p, options.Table, options.Logger, func(view *View) error {
		from, to, err := view.DiffSpan(options)
		if err != nil {
			return err
		}
		d := Differ{View: view, Out: out, Sorter: state.NewSorter()}
		return cmp.Or(d.Run(ctx, from, to), d.Sorter.Close())
	})
}

// DiffSpan returns the two instants. NULL is the latest.
func (v *View) DiffSpan(options DiffOptions) (from, to record.Value, err error) {
	if err := v.RequireHistory("diff"); err != nil {
		return nil, nil, err
	}
	if from, err = v.instant("--from", options.From); err != nil {
		return nil, nil, err
	}
	if options.To == "" {
		v.warnOfLastingGap()
	} else if to, err = v.instant("--to", options.To); err != nil {
		return nil, nil, err
	}
	latest := record.IntValue(int64(max(record.StampOf(v.now), v.Through)))
	var reversed bool
	switch timed := v.Stamped(); {
	case from != nil && to != nil:
		reversed = v.Sequence.Compare(from, to) > 0
	case from != nil:
		reversed = timed && v.Sequence.Compare(from, latest) > 0
	case to != nil:
		reversed = !timed || v.Sequence.Compare(latest, to) > 0
	}
	if reversed {
		return nil, nil, fault.Usage("--from %q is after --to %q", options.From, cmp.Or(options.To, "now")).
			Fix("give the earlier instant as --from")
	}
	return from, to, nil
}

// The two sides of a difference, in the order in which a key's sides are sorted.
const (
	earlierSide byte = iota
	laterSide
)

// Differ sorts the versions that ended between the instants together with those
// that began between them, so that a key's two sides meet. A version that lasted
// throughout is on neither side, and files of such versions are not read.
type Differ struct {
	View   *View
	Out    RowWriter
	Sorter *state.Sorter

	Key   []byte
	sides [2]record.Row // of key; empty where it has no such side
	row   record.Row

	// spansKeys says that the key changed between the instants. Earlier rows may then lack the later key, or share it.
	spansKeys bool
}

// diffSuffix is the length of what follows the key in the sorter: side and serial.
const diffSuffix = 1 + 8

// Run finds the differences between two instants. With no first instant, every row is new.
func (d *Differ) Run(ctx context.Context, from, to record.Value) error {
	if from != nil {
		if err := d.gather(ctx, from, to); err != nil {
			return err
		}
	}
	if err := d.Out.Begin(d.columns()); err != nil {
		return err
	}
	if err := d.Sorter.Each(func(order, row []byte) error { return cmp.Or(ctx.Err(), d.take(order, row)) }); err != nil {
		return err
	}
	return d.finishKey()
}

func (d *Differ) gather(ctx context.Context, from, to record.Value) error {
	sequence := *d.View.Sequence
	data := len(d.View.Columns)
	var order []byte
	var serial uint64
	keyed := d.keyedFor(from, to)
	collect := func(side byte, instant record.Value, bound string, place int) error {
		filter := ValidAt(instant)
		filter.Ranges = []record.Range{{Column: bound, Min: from, Max: to}}
		return versionScan{view: d.View, filter: filter}.Each(ctx, func(values []record.Value) error {
			if at := values[place]; sequence.Compare(at, from) <= 0 || to != nil && sequence.Compare(at, to) > 0 {
				return nil
			}
			serial++
			order = AppendKeyOrder(order[:0], keyed, values)
			if d.spansKeys && slices.ContainsFunc(keyed.Keys, func(key int) bool { return values[key] == nil }) {
				order = binary.BigEndian.AppendUint64(order, serial)
			}
			order = binary.BigEndian.AppendUint64(append(order, side), serial)
			d.row = appendFields(d.row[:0], values[:data]...)
			return d.Sorter.Add(order, d.row)
		})
	}
	if err := collect(earlierSide, from, d.View.EndName(), data+1); err != nil {
		return err
	}
	return collect(laterSide, to, d.View.StartName(), data)
}

// keyedFor returns the table with the key that it had at the later of two instants.
func (d *Differ) keyedFor(from, to record.Value) merge.Table {
	table := d.View.Table
	for _, former := range stage.MigrationsOf(d.View.Stored).FormerKeys {
		if to != nil && record.Stamp(to.Int()) < former.Until {
			table.Keys = former.Places
			break
		}
		d.spansKeys = d.spansKeys || record.Stamp(from.Int()) < former.Until
	}
	return table
}

func (d *Differ) columns() []record.Column {
	unused := func(name string) string {
		for slices.ContainsFunc(d.View.Columns, func(c record.Column) bool { return strings.EqualFold(c.Name, name) }) {
			name = "_" + name
		}
		return name
	}
	return slices.Concat(
		[]record.Column{{Name: unused("change"), Type: record.Type{Kind: record.String}}},
		d.View.Columns,
		[]record.Column{{Name: unused("old"), Type: record.Type{Kind: record.JSON}}})
}

func (d *Differ) take(order, row []byte) error {
	key := order[:len(order)-diffSuffix]
	side := order[len(order)-diffSuffix]
	if !bytes.Equal(key, d.Key) || d.spansKeys && side == earlierSide {
		if err := d.finishKey(); err != nil {
			return err
		}
		d.Key = append(d.Key[:0], key...)
	}
	if len(d.sides[side]) > 0 {
		return fault.Errorf("%s has two versions of one key at the same instant", d.View.Name).
			Fix("find the key with `varve verify`")
	}
	d.sides[side] = append(d.sides[side], row...)
	return nil
}

func (d *Differ) finishKey() error {
	earlier := d.sides[earlierSide]
	later := d.sides[laterSide]
	d.sides = [2]record.Row{earlier[:0], later[:0]}
	switch {
	case bytes.Equal(earlier, later):
		return nil
	case len(earlier) == 0:
		return d.write("added", later, nil)
	case len(later) == 0:
		return d.write("removed", earlier, nil)
	case string(d.replaced(earlier, later)) == "{}": // it changed back
		return nil
	default:
		return d.write("changed", later, d.replaced(earlier, later))
	}
}

func (d *Differ) write(change string, row record.Row, old record.Value) error {
	d.row = append(d.row[:0].Append(record.Value(change)), row...).Append(old)
	return d.Out.Row(d.row)
}

// replaced returns the earlier values of the columns that differ, as JSON.
func (d *Differ) replaced(earlier, later record.Row) record.Value {
	var columns []record.Column
	var values []record.Value
	for _, column := range d.View.Columns {
		var was, is record.Value
		was, earlier = earlier.Next()
		is, later = later.Next()
		if !was.Equal(is) && !stage.IsMetadata(column.Name) {
			columns = append(columns, column)
			values = append(values, was)
		}
	}
	return output.AppendObject(nil, columns, values)
}
