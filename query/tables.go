package query

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/ident"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// TablesOptions configures Tables.
type TablesOptions struct {
	Logger *slog.Logger // may be nil
}

// Tables writes a row for each table in the pipeline's targets.
func Tables(ctx context.Context, p *spec.Pipeline, options TablesOptions, out RowWriter) error {
	text := record.Type{Kind: record.String}
	instant := record.Type{Kind: record.TimestampTZ}
	var rows []record.Row
	err := EachTarget(p, options.Logger, func(name string, target merge.Target) error {
		described, err := describeTables(ctx, name, target)
		rows = append(rows, described...)
		return err
	})
	if err != nil {
		return err
	}
	return writeRows(out, []record.Column{
		{Name: "name", Type: text}, {Name: "target", Type: text}, {Name: "kind", Type: text},
		{Name: "complete_through", Type: instant}, {Name: "metadata_location", Type: text},
	}, rows)
}

func writeRows(out RowWriter, columns []record.Column, rows []record.Row) error {
	if err := out.Begin(columns); err != nil {
		return err
	}
	for _, row := range rows {
		if err := out.Row(row); err != nil {
			return err
		}
	}
	return nil
}

func describeTables(ctx context.Context, targetName string, target merge.Target) (rows []record.Row, err error) {
	err = EachTable(ctx, target, func(stored merge.Stored, stamp record.Stamp) {
		var location record.Value
		if stored.Location != "" {
			location = record.StringValue(stored.Location)
		}
		rows = append(rows, record.NewRow(record.StringValue(stored.Name.String()), record.StringValue(targetName),
			record.StringValue(KindOf(stored)), StampValue(stamp), location))
	})
	return rows, err
}

// EachTable calls visit with each table of a target, and the instant through which it is complete.
func EachTable(
	ctx context.Context, target merge.Target, visit func(_ merge.Stored, completeThrough record.Stamp),
) error {
	flows, err := target.Flows(ctx)
	if err != nil {
		return err
	}
	names, err := target.Tables(ctx)
	if err != nil {
		return err
	}
	for _, name := range names {
		snapshot, err := target.Open(ctx, name)
		if err != nil {
			return err
		}
		visit(snapshot.Stored(), completeThrough(snapshot.Stored(), flows))
	}
	return nil
}

// KindOf returns what `varve tables` calls a kind of table.
func KindOf(table merge.Stored) string {
	if table.Sequence == nil {
		return "scd1"
	}
	return "scd2"
}

// completeThrough needs flows that were read before the table was opened.
func completeThrough(table merge.Stored, flows []merge.Progress) record.Stamp {
	for _, w := range flows {
		if w.Flow == table.Flow && slices.Contains(w.Tables, table.Name) {
			return w.Checkpoint.Stamp
		}
	}
	return table.Checkpoint.Stamp
}

// EachTarget opens the pipeline's targets one by one, in order of name.
func EachTarget(p *spec.Pipeline, logger *slog.Logger, visit func(string, merge.Target) error) error {
	for _, name := range slices.Sorted(maps.Keys(p.Targets)) {
		if !p.Targets[name].KeepsRows() {
			continue
		}
		target, err := p.Targets[name].Open(logger)
		if err == nil {
			err = cmp.Or(visit(name, target), target.Close())
		}
		if err != nil {
			return fmt.Errorf("target %s: %w", name, err)
		}
	}
	return nil
}

// WithOnly returns a pipeline to read one target with, whether or not the others answer.
func WithOnly(p *spec.Pipeline, target string) *spec.Pipeline {
	return &spec.Pipeline{Targets: map[string]spec.Target{target: p.Targets[target]}}
}

// Place is a table in one of the pipeline's targets.
type Place struct {
	Target string
	Name   record.Name
}

// Spelled names it in full, whatever other tables there are.
func (t Place) Spelled() string { return ident.Join(t.Target, t.Name.Namespace, t.Name.Table) }

// ListTables returns those of all the pipeline's targets.
func ListTables(ctx context.Context, p *spec.Pipeline) (all []Place, err error) {
	err = EachTarget(p, nil, func(targetName string, target merge.Target) error {
		names, err := target.Tables(ctx)
		for _, name := range names {
			all = append(all, Place{targetName, name})
		}
		return err
	})
	return all, err
}

// ResolveTable finds the one table that a user's text names.
func ResolveTable(ctx context.Context, p *spec.Pipeline, text string) (target string, name record.Name, err error) {
	// A name that begins with its target is found even while another target is down.
	if parts, err := ident.Split(text); err == nil && len(parts) == 3 {
		if _, ok := p.Targets[parts[0][0]]; ok {
			p = WithOnly(p, parts[0][0])
		}
	}
	all, err := ListTables(ctx, p)
	if err != nil {
		return "", record.Name{}, err
	}
	found, err := PickTable(all, text)
	return found.Target, found.Name, err
}

// PickTable tries the strictest reading of text first, so that a name that is
// spelled in full, with its quotes, always means one table.
func PickTable(all []Place, text string) (Place, error) {
	var parts []string
	if split, err := ident.Split(text); err == nil {
		parts, _ = ident.Literals(split)
	}
	for _, fits := range []func(Place) bool{
		func(t Place) bool {
			return slices.Equal(parts, []string{t.Target, t.Name.Namespace, t.Name.Table})
		},
		func(t Place) bool { return slices.Equal(parts, []string{t.Name.Namespace, t.Name.Table}) },
		func(t Place) bool { return text == t.Name.String() || text == t.Target+"."+t.Name.String() },
		func(t Place) bool { return text == t.Name.Table || slices.Equal(parts, []string{t.Name.Table}) },
	} {
		var found []Place
		var spelled []string
		for _, t := range all {
			if fits(t) {
				found = append(found, t)
				spelled = append(spelled, t.Spelled())
			}
		}
		if len(found) == 1 {
			return found[0], nil
		}
		if len(found) > 1 {
			return Place{}, fault.Usage("%q names several tables", text).
				Fix("write one of %s", strings.Join(spelled, ", "))
		}
	}
	return Place{}, unknownTable(all, text)
}

func unknownTable(all []Place, text string) error {
	if len(all) == 0 {
		return fault.Usage("%w: %q; no target has a table yet", merge.ErrNoTable, text).
			Fix("fill them with `varve run`")
	}
	var known []string
	for _, t := range all {
		known = append(known, ident.Join(t.Name.Namespace, t.Name.Table))
	}
	slices.Sort(known)
	nearest := ident.Nearest(text, slices.Compact(known), 3)
	return fault.Usage("%w: %q", merge.ErrNoTable, text).
		Fix("the nearest names are %s; `varve tables` lists all", strings.Join(nearest, ", "))
}
