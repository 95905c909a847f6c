package stage

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/google/uuid"

	"github.com/varve-cdc/varve/autocdc"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
)

// ImportReason is that of the gap which marks a span as imported.
const ImportReason = "imported"

// ErrUnsettled is wrapped by the error of an import that may succeed once the flow has run.
var ErrUnsettled = errors.New("the flow has not brought the table up to date")

// History is versions from before a table's own.
type History struct {
	Source record.Name

	// Table has the columns of the versions.
	Table merge.Table

	// Schema, unless nil, is that of a feed that has had no event for the table yet.
	Schema *record.Schema

	// Each gives versions that do not overlap, in any order.
	Each func(yield func(merge.Version) error) error

	// Gaps are those that the target has.
	Gaps []record.Gap
}

// Imported says what became of a history's versions.
type Imported struct {
	Added int64 `json:"added"`

	// Joined counts versions that were joined to the table's own first version of the key, which has the same values.
	Joined int64 `json:"joined"`

	// Later counts versions that start after the table's own history has begun, and so were left out.
	Later int64 `json:"later"`

	// Dropped counts versions that retain does not keep, or whose key is forgotten.
	Dropped int64 `json:"dropped"`
}

// Importable returns what an import may give of a table: the columns that a source's feed, and the same with their
// identities. The table is the stored one, or where that is nil the one that these options would make of a source's.
func (o Options) Importable(stored *merge.Stored, source *record.Schema) (merge.Table, *record.Schema, error) {
	var f *targetSchema
	if stored != nil {
		n, err := parseTableMeta(*stored)
		if err != nil {
			return merge.Table{}, nil, err
		}
		f = storedSchema(stored.Table, n)
	} else {
		l, err := newLayout(source, o, nil)
		if err != nil {
			return merge.Table{}, nil, err
		}
		f = &l.table
	}
	schema := f.asSource(o)
	table := f.Table
	table.Columns = schema.Columns
	table.Keys = schema.Keys
	return table, schema, nil
}

// asSource describes a source that has just the columns which the options store.
func (f *targetSchema) asSource(o Options) *record.Schema {
	schema := &record.Schema{Name: f.Name}
	for i, field := range f.fields {
		if slices.Contains(f.Keys, i) || field != (record.Field{}) && field.Generation != metaGeneration &&
			o.Stored.PicksField(f.Columns[i].Name, field) {
			schema.Columns = append(schema.Columns, f.Columns[i])
			schema.Fields = append(schema.Fields, field)
		}
	}
	for _, key := range f.Keys {
		schema.Keys = append(schema.Keys, schema.FieldIndex(f.fields[key]))
	}
	return schema
}

// Import puts a history in front of a table's own, and is all that a stage which has just been opened is used for.
//
// It is one batch at the flow's own checkpoint, so it takes effect whole or not at all. It only ever adds what lies
// before the table's first versions, so to do it again adds nothing. The gap before a database's table is shortened in
// a second batch: a target may commit gaps before tables, and that one says where the table's own history begins.
func (s *Stage) Import(ctx context.Context, h History) (result Imported, err error) {
	t, progress, err := s.importTable(ctx, h)
	if err != nil {
		return result, err
	}
	gaps := slices.DeleteFunc(slices.Clone(h.Gaps), func(gap record.Gap) bool { return gap.Table != t.options.Into })
	if t.feed != nil && t.feed.horizon != nil &&
		slices.ContainsFunc(gaps, func(gap record.Gap) bool { return gap.Reason == FeedExpiryReason }) {
		return result, fault.Usage("retain and late_events have left no trace of the keys of %s that were deleted long "+
			"ago, and an import would bring those back", t.options.Into).
			Fix("take retain out, run once with --full-refresh, import, and put retain back")
	}
	if err := s.batch.startEdits(ctx, s.config.Writer, t, t.latest); err != nil {
		return result, err
	}
	w, err := newImportMerger(t, s.config.Logger)
	if err != nil {
		return result, err
	}
	before := slices.IndexFunc(gaps, func(gap record.Gap) bool { return gap.From == 0 && gap.To != 0 })
	if t.feed == nil {
		w.boundary = record.IntValue(int64(progress.Checkpoint.Stamp))
		if before >= 0 {
			w.boundary = record.IntValue(int64(gaps[before].To))
		}
		if before >= 0 && gaps[before].Reason == expiryReason {
			// The first copy is gone, so nothing can be joined to it.
			w.expired = w.boundary
		}
	}
	sorter := s.config.Store.NewSorter()
	if err = s.sortForImport(ctx, w, h, sorter); err == nil {
		err = sorter.Each(func(key, value []byte) error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return w.take(key, 0, value)
		})
	}
	if err := errors.Join(err, sorter.Close()); err != nil {
		return result, errors.Join(err, w.close())
	}
	if err := s.finishTable(t, w); err != nil {
		return result, err
	}
	span := w.span()
	if err := s.config.Around(ctx, func() error { return s.batch.target.Commit(ctx, progress, span) }); err != nil {
		return result, err
	}
	if err := t.committed(progress.Checkpoint); err != nil || before < 0 || t.feed != nil {
		return w.result, err
	}
	return w.result, s.moveBeginning(ctx, progress, gaps[before], gaps, span, w)
}

// moveBeginning ends the gap before a history where the span that was imported begins, now or by an import that
// was cut short.
func (s *Stage) moveBeginning(
	ctx context.Context, progress merge.Progress, before record.Gap, gaps, span []record.Gap, w *importMerger,
) error {
	cutShort := slices.IndexFunc(gaps, func(gap record.Gap) bool {
		return gap.Reason == ImportReason && gap.To == before.To && gap.From == nonZero(w.boundary.Int())
	})
	if span == nil && cutShort < 0 {
		return nil
	} else if span == nil {
		span = gaps[cutShort:]
	}
	before.To = span[0].From
	before.Reason = "before the imported history"
	if w.isExpired(record.IntValue(int64(before.To))) {
		before.To = record.Stamp(w.expired.Int())
	}
	batch, err := s.config.Writer.Begin(ctx, uuid.NewString())
	if err != nil {
		return err
	}
	return batch.Commit(ctx, progress, []record.Gap{before})
}

// importTable gives the table a layout for imported rows, and returns the progress that its commit is to repeat.
func (s *Stage) importTable(ctx context.Context, h History) (t *table, progress merge.Progress, err error) {
	if t, err = s.tableFor(ctx, h.Source); err != nil {
		return nil, progress, err
	}
	progress.Flow = s.config.Flow
	if s.config.Writer.Progress() != nil {
		progress = *s.config.Writer.Progress()
	}
	base := t.stored
	origin := t.meta.Origin
	stale := slices.ContainsFunc(s.config.Committed, func(c Committed) bool {
		return c.Source == h.Source && c.Stale != ""
	})
	switch {
	case base == nil && h.Schema != nil && t.feed != nil:
		if err := t.bind(h.Schema); err != nil {
			return nil, progress, err
		}
		base = &t.latest.table
		origin = h.Schema.Origin
		progress.Tables = append(slices.Clip(progress.Tables), t.options.Into)
	case base == nil || stale || t.checkpoint.Position != progress.Checkpoint.Position ||
		t.checkpoint.Stamp != progress.Checkpoint.Stamp:
		return nil, progress, fault.Errorf("%s: %w", t.options.Into, ErrUnsettled).
			Fix("see `varve status`, and import once the flow follows the table")
	}
	source := base.asSource(t.options)
	options := t.options
	if !slices.EqualFunc(source.Keys, h.Table.Keys, func(a, b int) bool {
		return source.Columns[a].Name == h.Table.Columns[b].Name
	}) ||
		base.Sequence == nil || !fitsIn(*h.Table.Sequence, *base.Sequence) ||
		slices.ContainsFunc(h.Table.Columns, func(c record.Column) bool {
			at := record.ColumnIndex(source.Columns, c.Name)
			return at < 0 || !fitsIn(c.Type, source.Columns[at].Type)
		}) {
		return nil, progress, fault.Errorf("the columns of %s have changed since the rows were read", t.options.Into).
			Fix("run the command again")
	}
	ordering := ordering(0)
	source.Origin = origin
	if t.feed != nil {
		ordering = t.feedForImport(source, *base.Sequence, &options)
	}
	l, err := newLayout(source, options, base)
	if err != nil {
		return nil, progress, err
	}
	l.ignored = t.ignored()
	if t.feed != nil {
		l.reader.ordering = ordering
	}
	t.latest = l
	t.settled = l
	return t, progress, nil
}

func fitsIn(t, column record.Type) bool { return t.Equal(column) || t.WidensTo(column) }

// feedForImport takes the expressions out of a feed's options, since the table may lack the columns that they read.
func (t *table) feedForImport(source *record.Schema, sequence record.Type, options *Options) ordering {
	d := definition{Options: *options, source: source}
	d.Tracked.Except = slices.Clone(d.Tracked.Except)
	for _, text := range d.Feed.SequenceBy {
		// Compiling a term takes the stored columns that it reads out of those that are tracked.
		_, _ = d.compileTerm(text)
	}
	source.Export = &sequence
	options.Tracked = d.Tracked
	options.Feed = &Feed{}
	switch t.feed.order {
	case (&feedReader{ordering: byEnvelope}).describeOrder():
		return byEnvelope
	case (&feedReader{ordering: byExport, sequence: sequence}).describeOrder():
		return byExport
	default:
		return byColumns
	}
}

// sortForImport sorts, for each key, the table's own versions that may come first, and then the imported ones. It moves
// a database's boundary back to the first of them all.
func (s *Stage) sortForImport(ctx context.Context, w *importMerger, h History, sorter *state.Sorter) error {
	t := w.table
	l := w.latest
	sequence := *l.table.Sequence
	var key, value, row record.Row
	add := func(side byte, v autocdc.StoredVersion) error {
		key = appendPlaces(key[:0], v.Row, l.table.Keys)
		value = appendStoredVersion(append(value[:0], side), v)
		return sorter.Add(sequence.AppendOrdered(append(key, side), v.Start), value)
	}
	for _, c := range s.config.Committed {
		hasAllEntries := t.feed != nil && t.feed.horizon == nil && t.feed.emptied == nil && t.options.Retain == 0
		if c.Source != h.Source || hasAllEntries {
			continue
		}
		filter := merge.Filter{}
		if w.boundary != nil {
			filter.Ranges = []record.Range{{Column: c.Snapshot.Stored().StartName(), Max: w.boundary}}
		}
		err := c.Snapshot.Scan(ctx, filter, func(id merge.RowID, v merge.Version) error {
			if w.boundary != nil && sequence.Compare(v.Start, w.boundary) > 0 {
				return nil
			} else if w.boundary != nil {
				w.boundary = bytes.Clone(v.Start)
			}
			return add(ownSide, autocdc.StoredVersion{Version: v, ID: id})
		})
		if err != nil {
			return err
		}
	}
	places := make([]int, len(l.source.Columns))
	values := make([]record.Value, len(h.Table.Columns)+1)
	for i, c := range l.source.Columns {
		places[i] = record.ColumnIndex(h.Table.Columns, c.Name)
		if places[i] < 0 {
			// The value after the history's last column is always NULL.
			places[i] = len(h.Table.Columns)
		}
	}
	return h.Each(func(v merge.Version) error {
		v.Row.Split(values)
		row = row[:0]
		for _, at := range places {
			row = row.Append(values[at])
		}
		s.row = l.appendRow(s.row[:0], row)
		v.Row = s.row
		if err := ctx.Err(); err != nil {
			return err
		}
		return add(importedSide, autocdc.StoredVersion{Version: v})
	})
}
