package mysql

import (
	"context"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/capture/mysql/internal/links"
	"github.com/varve-cdc/varve/capture/mysql/internal/statement"
	"github.com/varve-cdc/varve/record"
)

// amendFamily follows one statement, whose names are folded. The family may be left with more foreign
// keys than the tables have, but those have no links, and so cost a copy and never a wrong row.
// The next snapshot sets it right.
func (r *run) amendFamily(ctx context.Context, effects []statement.Effect) error {
	// A statement may drop a foreign key, add another of that name, and rename the table, in any order.
	rank := map[statement.Kind]int{statement.DropForeignKey: -1, statement.Rename: 1}
	effects = slices.Clone(effects)
	slices.SortStableFunc(effects, func(a, b statement.Effect) int { return rank[a.Kind] - rank[b.Kind] })

	amended := false
	for _, e := range effects {
		if !r.concernsFamily(e) {
			continue
		}
		if r.snapshot != nil && r.snapshot.sinceCatalog {
			r.snapshot.spoiled = true
		}
		if err := r.amendBy(ctx, e); err != nil {
			return err
		}
		r.cascades.edges = r.cascades.family.edges()
		amended = true
	}
	if !amended {
		return nil
	}
	if err := r.saveFamily(); err != nil {
		return err
	}
	return r.askForSurvey(ctx)
}

func (r *run) concernsFamily(e statement.Effect) bool {
	switch e.Kind {
	case statement.AddForeignKey:
		return r.tables[e.Table] != nil || r.isInFamily(e.Table)
	case statement.Rename:
		return r.isInFamily(e.Table) || r.isInFamily(e.To)
	case statement.DropDatabase:
		return slices.ContainsFunc(r.cascades.family.sorted(), func(c *child) bool {
			return r.server.fold(c.Name).Namespace == e.Table.Namespace
		})
	case statement.DropForeignKey, statement.MoveColumn, statement.Truncate, statement.Drop, statement.Rewrite:
		return r.isInFamily(e.Table)
	default:
		return false
	}
}

func (r *run) amendBy(ctx context.Context, e statement.Effect) error {
	c := r.cascades.family[e.Table]
	switch {
	case e.Kind == statement.AddForeignKey:
		return r.addForeignKey(ctx, e.Table, *e.ForeignKey)
	case e.Kind == statement.Rename:
		return r.renameInFamily(ctx, e.Table, e.To)
	case e.Kind == statement.MoveColumn:
		r.renameReferredColumn(e)
		if c != nil && indexOfColumn(c.Columns, e.Column) >= 0 {
			return r.forgetLinks(ctx, c)
		}
	case e.Kind == statement.DropDatabase:
		for name := range r.cascades.family {
			if name.Namespace == e.Table.Namespace {
				r.removeChild(name)
			}
		}
	case c == nil:
	case e.Kind == statement.DropForeignKey:
		return r.dropForeignKey(ctx, c, e.ForeignKey.Name)
	case e.Kind == statement.Drop:
		r.removeChild(e.Table)
	case e.Kind == statement.Truncate && c.linksInUse() != 0:
		r.retire(c)
		c.Generation = links.NewGeneration()
	case e.Kind == statement.Rewrite:
		return r.forgetLinks(ctx, c)
	}
	return nil
}

func (r *run) removeChild(name record.Name) {
	r.retire(r.cascades.family[name])
	delete(r.cascades.family, name)
}

func (r *run) addForeignKey(ctx context.Context, name record.Name, declared statement.ForeignKey) error {
	declared.Parent = r.server.fold(declared.Parent)
	c := r.cascades.family[name]
	if c == nil {
		c = &child{Name: name}
		r.cascades.family[name] = c
	}
	if c.guessed && slices.ContainsFunc(c.ForeignKeys, func(key *foreignKey) bool { return key.isLike(declared) }) {
		return r.doubtGuess(ctx, c) // The catalog was ahead by this statement.
	}
	c.ForeignKeys = append(c.ForeignKeys, &foreignKey{ForeignKey: declared})
	return r.addAncestors(ctx, declared.Parent)
}

func (k *foreignKey) isLike(other statement.ForeignKey) bool {
	return k.Parent == other.Parent && k.OnDelete == other.OnDelete && k.OnUpdate == other.OnUpdate &&
		slices.EqualFunc(k.Columns, other.Columns, strings.EqualFold) &&
		slices.EqualFunc(k.ParentColumns, other.ParentColumns, strings.EqualFold)
}

// addAncestors takes from the catalog, with no links, the foreign keys of a table that has begun to matter.
func (r *run) addAncestors(ctx context.Context, name record.Name) error {
	reader := r.server.newFamilyReader(nil)
	if err := reader.visit(ctx, name); err != nil {
		return err
	}
	for name, c := range reader.family {
		if r.cascades.family[name] == nil {
			r.cascades.family[name] = c
		}
	}
	return nil
}

func (r *run) dropForeignKey(ctx context.Context, c *child, name string) error {
	at := slices.IndexFunc(c.ForeignKeys, func(key *foreignKey) bool { return strings.EqualFold(key.Name, name) })
	if at < 0 {
		return nil // It does not act; or the server chose its name, and it has no links.
	}
	c.ForeignKeys = slices.Delete(c.ForeignKeys, at, at+1)
	return r.doubtGuess(ctx, c)
}

// renameInFamily has a table's foreign keys, and those that refer to it, hold for both names. Which of
// them move depends on the server and on foreign_key_checks, as in the swap of an online migration.
func (r *run) renameInFamily(ctx context.Context, from, to record.Name) error {
	for _, e := range r.cascades.edges[to] {
		if e.child.guessed { // The parent's changes so far have been logged under a name that was not watched.
			e.child.derived = true
			if err := r.doubtGuess(ctx, e.child); err != nil {
				return err
			}
		}
	}
	for _, e := range r.cascades.edges[from] {
		moved := &foreignKey{ForeignKey: e.key.ForeignKey}
		moved.Parent = to
		e.key.Slot = 0
		e.child.ForeignKeys = append(e.child.ForeignKeys, moved)
	}
	if replaced := r.cascades.family[to]; replaced != nil {
		if err := r.forgetLinks(ctx, replaced); err != nil {
			return err
		}
	}
	c := r.cascades.family[from]
	if c == nil {
		return r.addAncestors(ctx, to)
	}
	if r.cascades.family[to] == nil {
		r.cascades.family[to] = &child{Name: to}
	}
	for _, key := range slices.Clone(c.ForeignKeys) {
		r.cascades.family[to].ForeignKeys = append(r.cascades.family[to].ForeignKeys,
			&foreignKey{ForeignKey: key.ForeignKey})
	}
	return r.forgetLinks(ctx, c)
}

// renameReferredColumn gives up the links that refer to a column which has another name now. Names
// may have been swapped, so from here on any update of the parent counts as one of that column.
func (r *run) renameReferredColumn(e statement.Effect) {
	for _, referring := range r.cascades.edges[e.Table] {
		if indexOfColumn(referring.key.ParentColumns, e.Column) >= 0 {
			referring.key.Slot = 0
			referring.key.ParentColumns = nil
		}
	}
}

// doubtGuess is for a child whose foreign keys turn out not to have been as the catalog has them now.
// If that has changed any row, it and its descendants have a gap from the start of the run.
func (r *run) doubtGuess(ctx context.Context, c *child) error {
	if !c.guessed || !c.derived {
		return nil
	}
	current := r.stamp
	r.stamp = r.start.Checkpoint.Stamp
	defer func() { r.stamp = current }()
	unknown := edge{child: c, key: &foreignKey{ForeignKey: statement.ForeignKey{Columns: c.Columns}}}
	if err := r.doubtCascade(ctx, unknown, true); err != nil {
		return err
	}
	return r.doubtCascade(ctx, unknown, false)
}
