package iceberg

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/varve-cdc/varve/internal/fault"

	ice "github.com/apache/iceberg-go"

	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// Erase implements merge.Eraser. It writes again each file that holds any of it, be that in
// rows that are deleted. The other rows keep their numbers.
func (w *writer) Erase(ctx context.Context, name record.Name, what merge.Erasure) (erased int64, err error) {
	if err := cmp.Or(w.err, w.rolledBack); err != nil {
		return 0, err
	}
	if what.EndedBy == nil {
		w.maintenance.stop() // A compaction under way would have a copy.
	}
	if err := w.mutex.lock(ctx); err != nil {
		return 0, err
	}
	defer w.mutex.unlock()
	if erased, err = w.erase(ctx, name, what); err != nil {
		w.maintenance.cancel()
		w.err = fmt.Errorf("table %s: %w", name, w.resolve(ctx, "erasure", err))
	}
	return erased, w.err
}

func (w *writer) erase(ctx context.Context, name record.Name, what merge.Erasure) (int64, error) {
	t := w.target
	state, err := w.erasable(ctx, name)
	if err == nil && what.EndedBy == nil {
		err = checkPurgeable(state)
	}
	if err != nil {
		return 0, err
	}
	live, err := w.liveFiles(state)
	if err != nil {
		return 0, err
	}
	e := newEraser(t.newEditor(state, t.newFileSet(), newBudget(t.sizes)), live, what)
	if err := e.write(ctx); err != nil {
		e.files.discard()
		return 0, err
	}
	if what.EndedBy != nil && !w.share.Whole() {
		return e.versions, w.commitSharedExpiry(ctx, e.editor, live)
	}
	if len(e.removed) > 0 {
		next, after, err := e.commitOn(live)
		if err != nil {
			e.files.discard()
			return 0, err
		}
		if err := t.publish(ctx, e.files, next); err != nil {
			return 0, err
		}
		state = next.next
		live = after
		if w.tables[name] != nil {
			w.advance(state, live)
		}
	}
	if what.EndedBy != nil {
		return e.versions, nil
	}
	if state, err = t.purge(ctx, state, w.purgeProperties()); err != nil {
		return 0, err
	}
	if w.tables[name] != nil {
		w.advance(state, live)
	}
	return e.versions, w.sweepDrafts(ctx, w.maintenance.began)
}

// purgeProperties has a shared table count as moved. That refuses the next commit of any other share
// that is at work, whose new files the purge takes for dead ones.
func (w *writer) purgeProperties() ice.Properties {
	if w.share.Whole() {
		return nil
	}
	moved := "erased:" + rand.Text()
	return ice.Properties{propRevision: moved, propMoved: moved}
}

func (w *writer) erasable(ctx context.Context, name record.Name) (*tableState, error) {
	if state := w.tables[name]; state != nil && w.share.Whole() {
		return state, nil
	} else if state != nil { // The commits of other shares may have outlived the snapshot that this one knows.
		now, _, err := w.latest(ctx, name)
		if err != nil {
			return nil, err
		}
		return w.own(now), nil
	}
	switch state, err := w.target.find(ctx, name); {
	case err != nil:
		return nil, err
	case state == nil || state.blank():
		return nil, merge.ErrNoTable
	case state.stored.Flow != "":
		return nil, merge.OwnedBy(state.stored.Flow)
	default:
		return state, nil
	}
}

// eraser writes the files of one erasure.
type eraser struct {
	*editor
	live      *inventory
	what      merge.Erasure
	selection selection
	keys      map[string]bool
	values    []record.Value
	row       record.Row
	versions  int64
}

func newEraser(files *editor, live *inventory, what merge.Erasure) *eraser {
	stored := files.table.stored
	what = files.table.spelled(what)
	e := &eraser{
		editor: files, live: live, what: what, keys: map[string]bool{}, values: make([]record.Value, len(stored.Columns)),
	}
	e.budget.addPlan()
	for _, key := range what.Keys {
		e.keys[string(key)] = true
	}
	var ranges []record.Range
	switch {
	case what.EndedBy != nil:
		ranges = []record.Range{{Column: e.table.schema.Interval[1].Name, Max: what.EndedBy}}
	case len(what.Keys) == 1:
		for i, at := range what.KeyPlaces(stored.Table) {
			ranges = append(ranges,
				record.Range{Column: stored.Columns[at].Name, Min: what.Keys[0].At(i), Max: what.Keys[0].At(i)})
		}
	case what.Columns != nil:
		e.alter, e.repartition = e.blanked, e.blankedPartition
	}
	e.selection = *newSelection(e.table.schema, merge.Filter{Ranges: ranges})
	if what.EndedBy == nil {
		e.properties = ice.Properties{propRevision: "erased:" + rand.Text()}
	}
	return e
}

// spelled returns an erasure with its values as the files have them.
func (s *tableState) spelled(what merge.Erasure) merge.Erasure {
	spelling := s.spelling()
	if spelling == nil {
		return what
	}
	keys := make([]record.Row, len(what.Keys))
	for i, key := range what.Keys {
		for n, at := range what.KeyPlaces(s.stored.Table) {
			keys[i] = keys[i].Append(convertLeaves(spelling.columns[at].Type, key.At(n), spell))
		}
	}
	what.Keys, what.EndedBy = keys, spelling.write(merge.Version{End: what.EndedBy}).End
	return what
}

func (e *eraser) write(ctx context.Context) error {
	suspects, err := e.table.readInventory(func(file ice.DataFile) bool {
		return e.selection.mayMatch(manifestStats(file))
	})
	if err != nil {
		return err
	}
	suspect := map[string]bool{}
	for _, f := range suspects.data {
		suspect[f.key] = true
	}
	for _, f := range e.live.data {
		if suspect[f.key] {
			if err := e.clean(ctx, f); err != nil {
				return err
			}
		}
	}
	if len(e.removed) == 0 {
		return nil
	}
	if err := e.table.learnTargets(ctx, e.live.deletes); err != nil { // one that is left over may have the value as its partition
		return err
	}
	return e.dropDangling(e.live)
}

func (e *eraser) clean(ctx context.Context, f *liveFile) error {
	found := roaring64.New()
	err := e.table.read(ctx, fileScan{liveFile: f, schema: e.table.schema, selection: e.selection},
		func(number uint64, v merge.Version) error {
			if e.concerns(v) {
				found.Add(number)
			}
			return nil
		})
	if err != nil || found.IsEmpty() {
		return err
	}
	if f.common && e.what.EndedBy == nil { // It has the rows of other shares, and their deletes.
		return fault.Errorf("another engine wrote the file %s, which holds it and which no one partition may write again",
			f.location).
			Fix("erase it with that engine, have that compact the table, and run the command again")
	}
	numbers, err := e.numbers.of(e.table.store, f)
	if err != nil {
		return err
	}
	deleted, err := e.table.readDeletes(ctx, e.live.deletes, []*liveFile{f})
	if err != nil {
		return err
	}
	positions := positionsOf(f, numbers, found)
	visible := roaring64.AndNot(positions, deleted.of(f))
	e.versions += int64(visible.GetCardinality())
	if f.common {
		return e.deleteFrom(f, visible)
	}
	if e.what.Columns == nil {
		deleted[f].Or(positions)
	}
	_, err = e.rewrite(ctx, []*liveFile{f}, deleted)
	return err
}

// deleteFrom deletes some rows of a file that no share may write again.
func (e *eraser) deleteFrom(f *liveFile, positions *roaring64.Bitmap) error {
	if positions.IsEmpty() {
		return nil
	}
	return e.writePositionDeletes(deletions{f: positions})
}

func (e *eraser) concerns(v merge.Version) bool {
	stored := &e.table.stored
	if e.what.EndedBy != nil {
		return v.End != nil && e.table.schema.Interval[1].Type.Compare(v.End, e.what.EndedBy) <= 0
	}
	v.Row.Split(e.values)
	e.row = e.row[:0]
	for _, at := range e.what.KeyPlaces(stored.Table) {
		e.row = e.row.Append(e.values[at])
	}
	return e.keys[string(e.row)] && e.what.Reaches(stored.Table, v.Row) ||
		slices.ContainsFunc(e.what.Columns, func(at int) bool { return e.values[at] != nil })
}

func (e *eraser) blanked(v merge.Version) merge.Version {
	v.Row.Split(e.values)
	e.row = e.row[:0]
	for at, value := range e.values {
		if slices.Contains(e.what.Columns, at) {
			value = nil
		}
		e.row = e.row.Append(value)
	}
	v.Row = e.row
	return v
}

// blankedPartition returns the partition that rows are in once the columns are NULL.
func (e *eraser) blankedPartition(p partition) partition {
	spec := e.table.meta.PartitionSpecByID(p.spec)
	if spec == nil || p.values == nil {
		return p
	}
	p.values = maps.Clone(p.values)
	for _, field := range spec.Fields() {
		if slices.ContainsFunc(e.what.Columns, func(at int) bool {
			return e.table.schema.Data[at].ID == field.SourceID()
		}) {
			p.values[field.FieldID] = nil
		}
	}
	return p
}
