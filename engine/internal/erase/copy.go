package erase

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/varve-cdc/varve/autocdc/stage"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/engine/internal/stored"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// CopyRecord has a writer keep out what another has forgotten, in the tables that it gets as copies of that one's.
// Names has the name of each copy. It adds only what the writer's record lacks.
func CopyRecord(
	ctx context.Context, source merge.Target, from plan.Writer, target merge.Target, to plan.Writer,
	names map[record.Name]record.Name,
) error {
	originals, err := Forgotten(ctx, source, from)
	if err != nil {
		return err
	}
	copies, err := Forgotten(ctx, target, to)
	if err != nil {
		return err
	}
	var lacking []entry
	for _, name := range plan.SortedNames(names) {
		if original := originals[name]; original != nil {
			copied := cmp.Or(copies[names[name]], &stage.Forgotten{Table: names[name]})
			lacking = append(lacking, entriesToMatch(copied, original)...)
		}
	}
	if lacking == nil {
		return nil
	}
	return recordErasure(ctx, target, to, lacking...)
}

// entriesToMatch returns those after which a copy keeps out all that its original does.
func entriesToMatch(copied, original *stage.Forgotten) (entries []entry) {
	for _, name := range slices.Backward(append(slices.Clip(original.Former), original.Table)) {
		if name != copied.Table && !slices.Contains(copied.Former, name) {
			text, _ := json.Marshal(name) // Strings cannot fail.
			entries = append(entries, entry{table: copied.Table, action: actionCopyOf, column: string(text)})
		}
	}
	for _, column := range original.Columns {
		if !slices.Contains(copied.Columns, column) {
			entries = append(entries, entry{table: copied.Table, action: actionForget, column: column})
		}
	}
	for _, digest := range slices.Sorted(maps.Keys(original.Records)) {
		e := entry{table: copied.Table, action: actionAllow, digest: digest}
		if original.Keys[digest] {
			e.action = actionForget
		}
		// The number of a digest's records tells whether it is of the table's present key.
		lacking := max(original.Records[digest]-copied.Records[digest], 0)
		if copied.Keys[digest] != original.Keys[digest] {
			lacking = max(lacking, 1)
		}
		entries = append(entries, slices.Repeat([]entry{e}, lacking)...)
	}
	return entries
}

// CatchUp has a writer that was away erase what another of its flow has forgotten meanwhile, and keep that out.
// The record comes last, so that an erasure which is cut short is made again.
func CatchUp(
	ctx context.Context, j *plan.Job, source merge.Target, from plan.Writer, target merge.Target, to plan.Writer,
) error {
	originals, err := Forgotten(ctx, source, from)
	if len(originals) == 0 {
		return err
	}
	own, err := Forgotten(ctx, target, to)
	if err != nil {
		return err
	}
	past, err := stored.PastFor(ctx, source, from, to)
	if err != nil {
		return err
	}
	lagging := Tables{}
	for name, original := range originals {
		copied, known := past.Names[name]
		if known && entriesToMatch(cmp.Or(own[copied], &stage.Forgotten{Table: copied}), original) != nil {
			lagging[copied] = original
		}
	}
	if len(lagging) == 0 {
		return nil
	}
	DoubtRecords(j, to, lagging)
	if err := eraseAll(ctx, target, to, lagging); err != nil {
		return err
	}
	return CopyRecord(ctx, source, from, target, to, past.Names)
}

// eraseAll takes out of a writer's tables all that is forgotten for each, and what mentions it out of its quarantine.
func eraseAll(ctx context.Context, target merge.Target, w plan.Writer, forgotten Tables) error {
	writer, err := target.Acquire(ctx, w.Name)
	if err != nil {
		return err
	}
	eraser, erases := writer.(merge.Eraser)
	if !erases {
		return errors.New("the target cannot erase")
	}
	for _, table := range writer.Tables() {
		name := table.Stored().Name
		erasures, err := erasuresIn(ctx, target, name, forgotten)
		if err != nil {
			return err
		}
		for _, what := range erasures {
			if what.Keys == nil && what.Columns == nil {
				continue
			}
			if _, err := eraser.Erase(ctx, name, what); err != nil {
				return err
			}
		}
	}
	return nil
}

// erasuresIn finds the keys of a table by their digests, which is all that a record has of them.
func erasuresIn(ctx context.Context, target merge.Target, name record.Name, forgotten Tables) ([]merge.Erasure, error) {
	snapshot, err := target.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	table := snapshot.Stored()
	if stage.IsQuarantine(table) {
		return recordsInDoubt(ctx, snapshot, forgotten)
	}
	f := forgotten[name]
	if f == nil {
		return nil, nil
	}
	var columns merge.Erasure
	fields := stage.FieldsOf(table)
	for at, column := range table.Columns {
		if f.HasColumn(column.Name, fields[column.Name]) && !slices.Contains(table.Keys, at) {
			columns.Columns = append(columns.Columns, at)
		}
	}
	if isNumbered(table.Table) { // Its numbers may stand for other rows than the original's.
		return []merge.Erasure{columns}, nil
	}
	byKey := []merge.Erasure{{}}
	for _, former := range stage.MigrationsOf(table).FormerKeys {
		byKey = append(byKey, merge.Erasure{FormerKey: former.Places})
	}
	for i := range byKey {
		if err := findForgotten(ctx, snapshot, f, &byKey[i]); err != nil {
			return nil, err
		}
	}
	return append(byKey, columns), nil
}

// findForgotten gives an erasure the forgotten keys that it reaches in a table.
func findForgotten(ctx context.Context, snapshot merge.Snapshot, f *stage.Forgotten, what *merge.Erasure) error {
	table := snapshot.Stored().Table
	keyed := merge.Table{Columns: table.Columns, Keys: what.KeyPlaces(table)}
	found := map[string]bool{}
	return snapshot.Scan(ctx, merge.Filter{}, func(_ merge.RowID, v merge.Version) error {
		var key record.Row
		for _, at := range keyed.Keys {
			key = key.Append(v.Row.At(at))
		}
		if !found[string(key)] && what.Reaches(table, v.Row) && f.HasKey(&keyed, key) {
			found[string(key)] = true
			what.Keys = append(what.Keys, key)
		}
		return nil
	})
}

// recordsInDoubt returns the bad records that may hold something forgotten.
func recordsInDoubt(ctx context.Context, quarantine merge.Snapshot, forgotten Tables) (all []merge.Erasure, _ error) {
	for _, f := range forgotten {
		requests := []*Request{{}}
		for _, column := range f.Columns {
			requests = append(requests, &Request{Column: column})
		}
		for _, request := range requests {
			what, err := request.inQuarantine(ctx, quarantine, f)
			if err != nil {
				return nil, err
			}
			all = append(all, what)
		}
	}
	return all, nil
}
