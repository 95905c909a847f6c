package stage

import (
	"context"
	"errors"
	"slices"

	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

var errOtherKey = errors.New("another key")

// Migrations is what a reader needs in order to give a past instant the table as it then was.
type Migrations struct {
	// Retired are the columns that have given their names to others, in order of time.
	Retired []RetiredColumn `json:"retired,omitempty"`

	// FormerKeys are the keys that the table has had before its present one, in order of time.
	FormerKeys []FormerKey `json:"former_keys,omitempty"`

	KeyErasures
}

// RetiredColumn is a column of a table, with the name that it had through some instant.
type RetiredColumn struct {
	Place   int          `json:"place"`
	Name    string       `json:"name"`
	Through record.Stamp `json:"through"`
}

// FormerKey is the key of the versions that had ended by the instant at which it was given up.
type FormerKey struct {
	Places []int        `json:"places"`
	Until  record.Stamp `json:"until"`
	KeyErasures
}

// MigrationsOf returns those of a stored table.
func MigrationsOf(stored merge.Stored) Migrations {
	// Survey reports metadata that is damaged.
	n, _ := parseTableMeta(stored)
	return n.Migrations
}

// beforeCopy takes the change that begins a copy of a database's table, before its schema is bound.
func (s *Stage) beforeCopy(ctx context.Context, t *table, begin *record.Change) error {
	if !t.options.OfSteps {
		if err := t.options.forgotten.CheckKey(begin.Schema); err != nil {
			return t.tableError(err)
		}
	}
	if t.newestSchema() != nil {
		return nil
	}
	return s.inherit(ctx, t, begin)
}

// bind gives a table the schema of a change. It reports false where the change is to be passed over.
func (s *Stage) bind(ctx context.Context, t *table, change *record.Change) (bound bool, _ error) {
	if t.awaited == change.Schema && change.Op <= record.Describe || t.hasCommitted(change) {
		return false, nil
	}
	before := t.newestSchema()
	t.options.copying = change.Op.BeginsCopy()
	err := t.bind(change.Schema)
	t.options.copying = false
	switch d := (definition{Options: t.options, source: change.Schema}); {
	case errors.Is(err, errOtherKey) && t.inGap && d.takesOtherKey() && change.Op <= record.Describe:
		return false, s.awaitCopy(t, change.Schema)
	case err != nil:
		return false, t.unbound(change, err)
	case before != nil && !t.options.shared:
		return true, s.noteMigration(ctx, t, before, change)
	}
	return true, nil
}

// awaitCopy passes over a schema that has another key, in a gap that its copy will end. Only its origin is
// committed, since the source goes on from that.
func (s *Stage) awaitCopy(t *table, schema *record.Schema) error {
	ignored := t.ignored()
	standIn := t.newestSchema().asSource(t.options)
	standIn.Name = schema.Name
	standIn.Origin = schema.Origin
	if err := t.bind(standIn); err != nil {
		return err
	}
	t.latest.ignored = ignored
	t.awaited = schema
	s.batch.touch(t)
	return nil
}

// noteMigration takes in what a change's schema, which has just been bound, has done to a table.
func (s *Stage) noteMigration(ctx context.Context, t *table, before *targetSchema, change *record.Change) error {
	next := &t.latest.table
	if recodes(before.Columns, next.Columns) {
		t.recodings = append(t.recodings, recoding{through: s.batch.pending.count, columns: before.Columns})
	}
	if t.feed != nil { // A late event may date from any instant, so a feed's changes of schema have none.
		t.feed.keyChanges.convert(conversionBetween(before.Columns, next.Columns))
		return nil
	}
	for place, was := range before.Columns {
		if next.fields[place] == (record.Field{}) && next.Columns[place].Name != was.Name {
			retired := RetiredColumn{Place: place, Name: was.Name, Through: s.lastInstantBefore(t, change)}
			next.Retired = append(slices.Clip(next.Retired), retired)
		}
	}
	if !sameSet(before.Keys, next.Keys) {
		former := FormerKey{Places: before.Keys, Until: change.Stamp, KeyErasures: next.KeyErasures}
		next.FormerKeys = append(slices.Clip(next.FormerKeys), former)
		if err := s.spendErasures(ctx, t); err != nil {
			return err
		}
	}
	if change.Op == record.Describe && change.Row != nil {
		s.fill(t, len(before.Columns), change.Row)
	}
	return nil
}

// lastInstantBefore returns the latest instant at which a table is known to have had its columns from before a change.
func (s *Stage) lastInstantBefore(t *table, change *record.Change) record.Stamp {
	last := max(s.lastStamp, t.checkpoint.Stamp, t.gapFrom-1, change.Stamp-1)
	if s.progress != nil {
		last = max(last, s.progress.Checkpoint.Stamp)
	}
	if s.batch.end != nil {
		last = max(last, s.batch.end.Stamp)
	}
	return last
}

// fill has every row take the values with which columns were added. It leaves alone the columns that the table had
// already, so that a schema which comes again changes nothing.
func (s *Stage) fill(t *table, had int, sourceRow record.Row) {
	values := make([]record.Value, len(t.latest.table.Columns))
	record.Row(t.latest.appendRow(nil, sourceRow)).Split(values)
	clear(values[:had])
	if slices.ContainsFunc(values, func(v record.Value) bool { return v != nil }) {
		t.truncates = append(t.truncates,
			truncate{ordinal: s.batch.pending.nextOrdinal(), value: record.NewRow(values...), fills: true})
	}
}
