package repair

import (
	"context"
	"slices"

	"github.com/varve-cdc/varve/autocdc/stage"
	"github.com/varve-cdc/varve/engine/internal/erase"
	"github.com/varve-cdc/varve/engine/internal/masking"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/engine/internal/stored"
	"github.com/varve-cdc/varve/internal/mask"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// writtenTable is the Replica that a writer keeps.
type writtenTable struct {
	job    *plan.Job
	writer plan.Writer
	source record.Name

	forgotten *stage.Forgotten // It may be nil.
	committed stage.Committed
}

// TablesOf returns a writer's tables, by the source's names for them.
func TablesOf(ctx context.Context, j *plan.Job, w plan.Writer) (map[record.Name]Replica, error) {
	target, err := j.OpenTarget(w)
	if err != nil {
		return nil, err
	}
	defer target.Close()
	_, tables, err := stored.Survey(ctx, target, j, w)
	if err != nil {
		return nil, err
	}
	forgotten, err := erase.Forgotten(ctx, target, w)
	if err != nil {
		return nil, err
	}
	replicas := map[record.Name]Replica{}
	for _, table := range tables {
		replicas[table.Source] = &writtenTable{
			job: j, writer: w, source: table.Source, forgotten: forgotten[w.Place(table.Source)], committed: table,
		}
	}
	return replicas, nil
}

func (t *writtenTable) Masks() mask.Rules { return masking.OfReader(t.job, t.writer.Input, t.source) }

// lacks returns the places of the columns that the table does not keep.
func (t *writtenTable) lacks(schema *record.Schema) (places []int) {
	options, _ := t.job.Router(t.writer)(t.source)
	for i, column := range schema.Columns {
		kept := options.Stored.PicksField(column.Name, schema.Field(i)) && !t.committed.Ignores(column.Name) &&
			!t.forgotten.HasColumn(column.Name, schema.Field(i))
		if !kept && !slices.Contains(schema.Keys, i) {
			places = append(places, i)
		}
	}
	return places
}

func (t *writtenTable) Scan(
	ctx context.Context, after record.Checkpoint, schema *record.Schema, add func(record.Row) error,
) ([]int, error) {
	target, err := t.job.OpenTarget(t.writer)
	if err != nil {
		return nil, err
	}
	defer target.Close()
	err = await(ctx, func() (bool, error) {
		flows, err := target.Flows(ctx)
		hasTaken := func(p merge.Progress) bool { return p.Flow == t.writer.Name && hasReached(p.Checkpoint, after) }
		return slices.ContainsFunc(flows, hasTaken), err
	})
	if err != nil {
		return nil, err
	}
	snapshot, err := target.Open(ctx, t.writer.Place(t.source))
	if err != nil {
		return nil, err
	}
	places := t.placesIn(snapshot.Stored(), schema)
	keys := snapshot.Stored().Keys
	isOtherKey := func(key int) bool { return !slices.Contains(keys, places[key]) }
	if len(keys) != len(schema.Keys) || slices.ContainsFunc(schema.Keys, isOtherKey) {
		return nil, ErrNeedsCopy
	}
	var row record.Row
	err = snapshot.Scan(ctx, merge.Filter{Current: true}, func(_ merge.RowID, version merge.Version) error {
		row = appendPicked(row[:0], version.Row, places)
		return add(row)
	})
	return t.lacks(schema), err
}

// placesIn returns the place of each of a schema's columns in the stored table, or -1.
func (t *writtenTable) placesIn(table merge.Stored, schema *record.Schema) []int {
	fields := stage.FieldsOf(table)
	places := make([]int, len(schema.Columns))
	for i := range places {
		places[i] = slices.IndexFunc(table.Columns, func(c record.Column) bool { return fields[c.Name] == schema.Field(i) })
	}
	for _, i := range t.lacks(schema) {
		places[i] = -1
	}
	return places
}
