package mysql

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/varve-cdc/varve/capture/mysql/internal/links"
	"github.com/varve-cdc/varve/capture/mysql/internal/statement"
	"github.com/varve-cdc/varve/record"
)

// maxCascadeDepth is well above what any server allows, and stops a cycle in links that have drifted.
const maxCascadeDepth = 64

// cascades is what a run needs to derive the changes that foreign keys make and InnoDB does not log.
//
// The log has only the parent's change. Its children cannot be looked up in the server, which is
// ahead of the log, nor in the target, whose values may be masked and which may lack the tables in
// between. So the source keeps links of its own, and repeats what InnoDB did:
//
//  1. The family has the foreign keys as they were at the stream's place. It is read from the
//     catalog under a snapshot's locks, and statements in the log amend it.
//  2. A child's links are loaded from a snapshot. From then on each change of the child, logged or
//     derived, is applied to them, whether or not it is emitted.
//  3. When a parent's row is deleted or re-keyed, the rows that refer to it are changed, depth
//     first, in the same transaction. An update carries only the columns that links hold, and
//     lists the rest as unchanged.
//  4. Where a child's links are not known, nothing is guessed. Each table that the change could
//     have reached gets a gap and a copy.
type cascades struct {
	family family
	edges  map[record.Name][]edge

	// needed says that the server leaves cascades out of its log, so that links are worth keeping.
	needed bool

	store   *links.Store  // Nil until there is something to keep.
	scratch string        // The store's folder, if it is a temporary one.
	settled links.Version // Of the store, at the end of the last whole transaction.

	trimTo   *record.Checkpoint // The checkpoint that was acknowledged at the last trim.
	lastTrim time.Time

	decoders   map[record.Name]*linkDecoder // By folded name.
	mapped     map[uint64]*linkDecoder      // By the ids that the current group gave the tables.
	collations map[string]*collation

	watch    *cascadeWatch // Nil unless a table's parts are being read.
	deferred []record.Name // These tables wait for an ancestor's links.

	retries int // How many snapshots in a row a cascade has spoiled.
}

// rowChange is a change of one row, in some of its columns. An insert has no before, and a delete no after.
type rowChange struct {
	columns       []string
	before, after record.Row
}

// project returns a row of the change in other columns, or nil if the change lacks the row or a column.
func (c rowChange) project(row record.Row, columns []string) record.Row {
	if len(row) == 0 {
		return nil
	}
	var projected record.Row
	for _, name := range columns {
		at := indexOfColumn(c.columns, name)
		if at < 0 {
			return nil
		}
		projected = projected.Append(row.At(at))
	}
	return projected
}

// actionOf returns what a change of a parent's row makes a foreign key do.
func (c rowChange) actionOf(key *foreignKey) statement.Action {
	switch {
	case len(c.before) == 0:
		return statement.NoAction
	case len(c.after) == 0:
		return key.OnDelete
	case key.OnUpdate == statement.NoAction:
		return statement.NoAction
	}
	// InnoDB compares bytes here, so a change of letter case counts under any collation.
	before := c.project(c.before, key.ParentColumns)
	if before != nil && bytes.Equal(before, c.project(c.after, key.ParentColumns)) {
		return statement.NoAction
	}
	return key.OnUpdate
}

// cascade applies the actions of the foreign keys that refer to a row which has changed.
func (r *run) cascade(ctx context.Context, parent record.Name, change rowChange, depth int) error {
	for _, e := range r.cascades.edges[parent] {
		action := change.actionOf(e.key)
		if action == statement.NoAction {
			continue
		}
		if err := r.act(ctx, e, action, change, depth); err != nil {
			return err
		}
	}
	return nil
}

// act applies one foreign key's action to the rows that refer to a parent's row.
func (r *run) act(ctx context.Context, e edge, action statement.Action, parent rowChange, depth int) error {
	deletes := action == statement.Cascade && len(parent.after) == 0
	oldKey := parent.project(parent.before, e.key.ParentColumns)
	movesUnlinked := e.child.isPartial() && action == statement.Cascade && !deletes && r.spoilsParts(e)
	if e.child.linksInUse() == 0 || e.key.Slot == 0 || oldKey == nil || depth > maxCascadeDepth || movesUnlinked {
		return r.doubtCascade(ctx, e, deletes)
	}
	reference, refers, err := r.referenceTo(ctx, e.child.linksInUse(), e.key, oldKey)
	if err != nil || !refers {
		return err
	}
	if e.child.isPartial() {
		if err := r.reachUnlinked(ctx, e, reference, deletes); err != nil {
			return err
		}
	}
	newKey := parent.project(parent.after, e.key.ParentColumns)
	return r.eachChild(e.child, reference, func(row record.Row) error {
		if e.child.linksInUse() == 0 {
			return nil // An earlier row has put the table in doubt.
		}
		change := rowChange{columns: e.child.Columns, before: row}
		switch {
		case deletes:
		case e.child.Generates, action == statement.Cascade && e.key.Converts:
			return r.doubtCascade(ctx, e, deletes)
		case action == statement.SetNull:
			change.after = e.nulled(row)
		default:
			change.after = e.rekeyed(row, oldKey, newKey)
		}
		return r.applyDerived(ctx, e, change, depth)
	})
}

func (e edge) nulled(row record.Row) record.Row {
	values := make([]record.Value, len(e.child.Columns))
	row.Split(values)
	for _, at := range e.key.Places {
		values[at] = nil
	}
	return record.NewRow(values...)
}

// rekeyed gives a child's row the parent's new values. As in InnoDB, it keeps its own spelling of the others.
func (e edge) rekeyed(row, oldKey, newKey record.Row) record.Row {
	values := make([]record.Value, len(e.child.Columns))
	row.Split(values)
	for i, at := range e.key.Places {
		if !oldKey.At(i).Equal(newKey.At(i)) {
			values[at] = newKey.At(i)
		}
	}
	return record.NewRow(values...)
}

func (r *run) applyDerived(ctx context.Context, e edge, change rowChange, depth int) error {
	name := r.server.fold(e.child.Name)
	e.child.derived = true
	if err := r.relink(ctx, e.child, change.before, change.after); err != nil {
		return err
	}
	if t := r.tables[name]; t != nil && r.emits(t) && t.takesUpdates() {
		if err := r.emitDerived(ctx, t, e, change); err != nil {
			return err
		}
	}
	return r.cascade(ctx, name, change, depth+1)
}

func (r *run) emitDerived(ctx context.Context, t *table, e edge, change rowChange) error {
	var before, after record.Row
	var unchanged []int
	for i, c := range t.schema.Columns {
		at := indexOfColumn(change.columns, c.Name)
		switch {
		case at >= 0:
			before = before.Append(change.before.At(at))
			after = after.Append(change.after.At(at))
		case slices.Contains(t.schema.Keys, i), t.schema.WholeRows:
			return r.copyAgain(ctx, t, e.doubt())
		default:
			before = before.Append(nil)
			after = after.Append(nil)
			unchanged = append(unchanged, i)
		}
	}
	if len(change.after) == 0 {
		return r.writer.Add(record.Change{Schema: t.schema, Op: record.Delete, Row: before})
	}
	if bytes.Equal(before, after) {
		return nil // The flow leaves out the columns that changed.
	}
	update := record.Change{Schema: t.schema, Op: record.Update, Row: after, Unchanged: unchanged}
	if t.needsOld(before, after) {
		update.Old = before
	}
	mayMove := update.Old != nil || !t.origin.Primary && change.after.At(e.key.Places[0]) != nil
	if mayMove && unchanged != nil && t.origin.Parts != nil { // The row may have moved to where the copy has been.
		t.outrunsParts = true
		if err := r.copyAgain(ctx, t, "a foreign key's action changed a row's key during the table's copy"); err != nil {
			return err
		}
		update.Schema = t.schema
	}
	return r.writer.Add(update)
}

// relink replaces the links of one row, which is given in the child's Columns. Either state may be empty.
func (r *run) relink(ctx context.Context, c *child, before, after record.Row) error {
	for _, generation := range []links.Generation{c.Generation, c.Loading} {
		// A row that the log changes is left out of its part, so it needs its links in Loading though they stay the same.
		if generation == 0 || generation != c.Loading && bytes.Equal(before, after) {
			continue
		}
		if err := r.eachLink(ctx, c, generation, before, r.linkWriters(c).remove); err != nil {
			return err
		}
		if err := r.eachLink(ctx, c, generation, after, r.linkWriters(c).add); err != nil {
			return err
		}
	}
	return nil
}

// linkWriter is one of the store's methods that take a link.
type linkWriter func(reference links.Reference, rowKey []byte, row record.Row) error

func (r *run) eachLink(ctx context.Context, c *child, generation links.Generation, row record.Row, write linkWriter) error {
	if len(row) == 0 {
		return nil
	}
	rest := row
	for range c.Keys {
		_, rest = rest.Next()
	}
	rowKey := row[:len(row)-len(rest)]
	for _, key := range c.ForeignKeys {
		if key.Slot == 0 {
			continue
		}
		var values record.Row
		for _, at := range key.Places {
			values = values.Append(row.At(at))
		}
		reference, refers, err := r.referenceTo(ctx, generation, key, values)
		if err != nil {
			return err
		}
		if !refers {
			continue
		}
		if err := write(reference, rowKey, row); err != nil {
			return err
		}
	}
	return nil
}

// referenceTo returns what the values of a foreign key refer to. With a NULL among them, that is nothing.
func (r *run) referenceTo(
	ctx context.Context, generation links.Generation, key *foreignKey, values record.Row,
) (reference links.Reference, refers bool, err error) {
	var compared record.Row
	for _, collation := range key.Collations {
		var value record.Value
		value, values = values.Next()
		if value == nil {
			return reference, false, nil
		}
		if collation != "" {
			if value, err = r.weight(ctx, collation, value); err != nil {
				return reference, false, err
			}
		}
		compared = compared.Append(value)
	}
	return links.Reference{Generation: generation, Slot: key.Slot, Key: compared}, true, nil
}

func (r *run) weight(ctx context.Context, name string, text []byte) ([]byte, error) {
	if r.cascades.collations[name] == nil {
		found, err := r.server.collation(ctx, name)
		if err != nil {
			return nil, err
		}
		r.cascades.collations[name] = found
	}
	return r.cascades.collations[name].weight(ctx, text)
}

func (e edge) doubt() string {
	return fmt.Sprintf("a foreign key of %s may have changed rows that are not in the log", e.child.Name)
}

// cascadeStep is a foreign key that acts, and whether it deletes rows.
type cascadeStep struct {
	edge
	deletes bool
}

// stepsAfter returns those that the rows which a step changes may set off.
func (r *run) stepsAfter(s cascadeStep) (steps []cascadeStep) {
	for _, e := range r.cascades.edges[r.server.fold(s.child.Name)] {
		if s.deletes && e.key.OnDelete != statement.NoAction ||
			!s.deletes && e.key.OnUpdate != statement.NoAction && e.key.refersToAny(s.key.Columns) {
			steps = append(steps, cascadeStep{e, s.deletes && e.key.OnDelete == statement.Cascade})
		}
	}
	return steps
}

// doubtCascade gives a gap and a copy to every table that a foreign key's action may have reached.
func (r *run) doubtCascade(ctx context.Context, first edge, deletes bool) error {
	r.cascades.needed = true
	steps := []cascadeStep{{first, deletes}}
	for i := 0; i < len(steps); i++ {
		s := steps[i]
		t := r.tables[r.server.fold(s.child.Name)]
		isWaiting := s.child.linksInUse() == 0 && (t == nil || t.origin.Gap != nil) && r.defers(s.child.Name)
		if !isWaiting {
			if err := r.doubtChild(ctx, s.child, first.doubt()); err != nil {
				return err
			}
		}
		for _, next := range r.stepsAfter(s) {
			if !slices.Contains(steps, next) {
				steps = append(steps, next)
			}
		}
	}
	return nil
}

func (r *run) doubtChild(ctx context.Context, c *child, reason string) error {
	if err := r.forgetLinks(ctx, c); err != nil {
		return err
	}
	if t := r.tables[r.server.fold(c.Name)]; t != nil && r.emits(t) && t.takesUpdates() && !t.origin.Dropped {
		return r.copyAgain(ctx, t, reason)
	}
	return nil
}

// refersToAny reports whether the foreign key may refer to one of these columns of its parent.
func (k *foreignKey) refersToAny(columns []string) bool {
	return len(k.ParentColumns) == 0 ||
		slices.ContainsFunc(columns, func(name string) bool { return indexOfColumn(k.ParentColumns, name) >= 0 })
}

// doubtTable is for a table that has changed in ways that could not be read.
func (r *run) doubtTable(ctx context.Context, name record.Name) error {
	if r.snapshot != nil && r.snapshot.inWindow && r.snapshot.dependsOn(name) {
		r.snapshot.spoiled = true
	}
	if c := r.cascades.family[name]; c != nil {
		if err := r.forgetLinks(ctx, c); err != nil {
			return err
		}
	}
	for _, e := range r.cascades.edges[name] {
		if err := r.doubtCascade(ctx, e, e.key.OnDelete == statement.Cascade); err != nil {
			return err
		}
		if err := r.doubtCascade(ctx, e, false); err != nil {
			return err
		}
	}
	return nil
}

// doubtTables is doubtTable for the parents and children that a test picks.
func (r *run) doubtTables(ctx context.Context, picks func(record.Name) bool) error {
	if s := r.snapshot; s != nil && s.inWindow {
		s.spoiled = s.spoiled || slices.ContainsFunc(r.membersOf(s.family), picks)
	}
	for _, name := range r.membersOf(r.cascades.family) {
		if !picks(name) {
			continue
		}
		if err := r.doubtTable(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

// membersOf returns the folded names of a family's children and parents.
func (r *run) membersOf(f family) (names []record.Name) {
	for _, c := range f.sorted() {
		names = append(names, r.server.fold(c.Name))
		for _, key := range c.ForeignKeys {
			names = append(names, key.Parent)
		}
	}
	return names
}

func anyTable(record.Name) bool { return true }
