package masking

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"

	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/format"
	"github.com/varve-cdc/varve/internal/mask"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/dataflow"
)

// Masker stands directly behind a source, and masks its changes before a queue, a spill or
// the state sees them. It also numbers the rows of keyless tables. A nil masker lets all through, and costs nothing.
type Masker struct {
	rules   func(*record.Schema) (mask.Rules, error)
	hides   func(column string) bool // may be nil
	unused  UnusedColumns            // may be nil
	appends bool
	log     *slog.Logger

	// redact, unless nil, says that messages are about to be stored. A bad record's passes
	// through it, and any other loses its bytes.
	redact func(*record.Message) *record.Message

	resyncs sync.Map // by a schema whose resync has begun, that behind the masker

	bound map[record.Name]*maskedTable
	last  *maskedTable
	arena format.Arena
}

type maskedTable struct {
	source    *record.Schema
	result    *record.Schema
	masks     *mask.Table // nil where it has none
	numbering *numbering  // nil where it has a key

	// blanks are the places of the columns that are emptied. They are found at the table's
	// first change, since which columns a join uses depends on those that its other side has then.
	blanks   []int
	screened bool
}

// ForInput returns the masker of a reader that has its source to itself.
func ForInput(p *spec.Pipeline, in spec.Input, logger *slog.Logger) *Masker {
	if !plan.HasMasks(in) && !plan.AppendsKeyless(in) {
		return nil
	}
	return &Masker{
		rules: func(s *record.Schema) (mask.Rules, error) { return plan.MasksOf(p, in, s.Name), nil },
		hides: plan.Hiding(in), appends: plan.AppendsKeyless(in), log: logger,
	}
}

func (g *Masker) bind(schema *record.Schema) (*maskedTable, error) {
	earlier := cmp.Or(g.bound[schema.Name], new(maskedTable))
	if earlier.source == schema {
		return earlier, nil
	}
	t := &maskedTable{source: schema, result: schema}
	rules, err := g.rules(schema)
	if err == nil {
		t.masks, err = rules.Bind(schema)
	}
	if err != nil {
		return nil, fault.OfSourceTable(schema.Name, err)
	}
	if t.masks != nil {
		t.result = t.masks.Schema
	}
	if g.appends && len(schema.Keys) == 0 && !schema.WholeRows {
		t.numbering = newNumbering(t.result, earlier.numbering)
		t.result = t.numbering.schema
	}
	if g.bound == nil {
		g.bound = map[record.Name]*maskedTable{}
	}
	g.bound[schema.Name] = t
	return t, nil
}

// blanksOf returns the places of a table's columns that nothing behind the masker uses.
func (g *Masker) blanksOf(t *maskedTable) ([]int, error) {
	if g.unused == nil {
		return nil, nil
	}
	blanks, err := g.unused(t.result)
	if err != nil {
		return nil, fault.OfSourceTable(t.source.Name, err)
	}
	return blanks, nil
}

// Tables returns the schemas that a source's tables have behind the masker.
func (g *Masker) Tables(schemas []*record.Schema) ([]*record.Schema, error) {
	if g == nil {
		return schemas, nil
	}
	schemas = slices.Clone(schemas)
	for i, schema := range schemas {
		t, err := g.bind(schema)
		if err != nil {
			return nil, err
		}
		if _, err := g.blanksOf(t); err != nil {
			return nil, err
		}
		schemas[i] = t.result
	}
	return schemas, nil
}

// Mask maskers some changes, in their slice.
func (g *Masker) Mask(changes []record.Change) error {
	for i := range changes {
		if err := g.Pass(&changes[i]); err != nil {
			return err
		}
	}
	return nil
}

// Around returns a source whose changes are guarded.
func (g *Masker) Around(source dataflow.Source) dataflow.Source {
	if g == nil {
		return source
	}
	return maskedSource{source, g}
}

type maskedSource struct {
	dataflow.Source
	masker *Masker
}

func (s maskedSource) Run(ctx context.Context, emit func(record.Chunk) error) error {
	return s.masker.Run(func(emit func(record.Chunk) error) error { return s.Source.Run(ctx, emit) }, emit)
}

// Run calls read with a function that maskers each chunk and hands it on.
func (g *Masker) Run(read func(emit func(record.Chunk) error) error, emit func(record.Chunk) error) error {
	if g == nil {
		return read(emit)
	}
	var refused error // a source may go on to emit what it has, and must not get past this
	err := read(func(chunk record.Chunk) error {
		if refused == nil {
			refused = g.Mask(chunk.Changes)
		}
		if refused != nil {
			return refused
		}
		return emit(chunk)
	})
	if refused != nil || g.hides == nil {
		return cmp.Or(refused, err)
	}
	return mask.Withhold(err, g.mayHide)
}

// mayHide also takes in a masked column that has been renamed. Its first value under the new
// name may fail before the masker has met that name, so any name that it has not met counts.
func (g *Masker) mayHide(column string) bool {
	var met, masks bool
	for _, t := range g.bound {
		i := slices.IndexFunc(t.source.Columns, func(c record.Column) bool { return c.Name == column })
		if i >= 0 && t.masks.Masks(i) {
			return true
		}
		met = met || i >= 0
		masks = masks || t.masks != nil
	}
	return g.hides(column) || masks && !met
}

// Comparer is the type of capture.Start.Compare.
type Comparer = func(ctx context.Context, schema *record.Schema, read func(add func([]record.Row) error) error) error

// Compare maskers the rows of a resync, which come on a goroutine of their own. It returns nil
// where some of a source's tables may have no sure key to compare by, and so have to be copied.
func (g *Masker) Compare(next Comparer, tables []*record.Schema) Comparer {
	if g != nil && g.appends || slices.ContainsFunc(tables, HasUncheckedKey) {
		return nil
	}
	if g == nil {
		return next
	}
	return func(ctx context.Context, schema *record.Schema, read func(add func([]record.Row) error) error) error {
		masked, ok := g.resyncs.LoadAndDelete(schema)
		if !ok {
			return next(ctx, schema, read)
		}
		own := Masker{rules: g.rules}
		t, err := own.bind(schema)
		if err != nil {
			return err
		}
		return next(ctx, masked.(*record.Schema), func(add func([]record.Row) error) error {
			return read(func(rows []record.Row) error {
				for i := range rows {
					c := record.Change{Op: record.Copy, Row: rows[i]}
					if err := own.mask(&c, t.masks); err != nil {
						return err
					}
					rows[i] = c.Row
				}
				return add(rows)
			})
		})
	}
}

// HasUncheckedKey reports whether a table has a key that no index checks. One of whole rows has no key, and its
// source copies it for a resync.
func HasUncheckedKey(s *record.Schema) bool { return s.Unchecked && !s.WholeRows }

// Pass masks one change in place.
func (g *Masker) Pass(c *record.Change) (err error) {
	if c.Schema != nil {
		if g.last == nil || g.last.source != c.Schema {
			if g.last, err = g.bind(c.Schema); err != nil {
				return err
			}
		}
		if !g.last.screened {
			if g.last.blanks, err = g.blanksOf(g.last); err != nil {
				return err
			}
			g.last.screened = true
		}
		if c.Op == record.BeginResync && g.last.masks != nil {
			g.resyncs.Store(c.Schema, g.last.masks.Schema)
		}
		if err := g.mask(c, g.last.masks); err != nil {
			return err
		}
		if g.last.blanks != nil && hasTableRows(c.Op) {
			c.Row = mask.Blanked(c.Row, g.last.blanks, 0)
			c.Old = mask.Blanked(c.Old, g.last.blanks, 0)
		}
		if n := g.last.numbering; n != nil {
			n.number(c, &g.arena, g.log)
		}
	}
	switch {
	case g.redact == nil || c.Message == nil:
	case c.Op == record.Reject:
		c.Message = g.redact(c.Message)
	default:
		c.Message.Bytes = nil
	}
	return nil
}

func (g *Masker) mask(c *record.Change, masks *mask.Table) error {
	if masks == nil {
		return nil
	}
	c.Schema = masks.Schema
	if !hasTableRows(c.Op) {
		return nil
	}
	for _, row := range [...]*record.Row{&c.Row, &c.Old} {
		if *row == nil {
			continue
		}
		masked, err := masks.Row(*row)
		if err != nil && c.Message != nil && c.Op != record.Copy {
			*c = record.Change{
				Op: record.Reject, Position: c.Position, Message: &record.Message{
					Place: c.Message.Place, Bytes: c.Message.Bytes, Problem: err,
				},
			}
			return nil
		} else if err != nil {
			return fault.OfSourceTable(c.Schema.Name, err)
		}
		*row = g.arena.Copy(masked)
	}
	return nil
}

// hasTableRows reports whether the rows of a change, if it has any, are in its schema's columns.
func hasTableRows(op record.Op) bool { return op != record.BeginCopy && op != record.EndParts }
