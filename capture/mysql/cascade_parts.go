package mysql

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/mysql/internal/links"
	"github.com/varve-cdc/varve/internal/ident"
	"github.com/varve-cdc/varve/internal/threshold"
	"github.com/varve-cdc/varve/record"
)

// A child that is copied in parts has its links loaded from those parts, into its Loading generation. Changes are applied
// to that as they come. A part is true at its point of the log, so its links need no undo: to undo the changes before
// that point leaves what was true before them.
//
// Where the child has links from an earlier load, cascades go by those until the last part. Otherwise they go by the
// links so far, and the table is in a gap:
//
//   - A row that has no link has not been emitted since the copy began. The copy brings it as it is by then, or deletes it.
//   - A part that was read before a cascade, and has a row that this reached, is read again.
//   - The child's own children may lose rows unseen. They get a gap, and their copies wait until its links are whole.

// mostWatched bounds the memory of a cascadeWatch.
const mostWatched = 64 << 10 / threshold.Divisor

// cascadeWatch has the references that cascades have followed into the table whose parts are being read, since all its
// changes were last visible.
type cascadeWatch struct {
	table      record.Name // Folded.
	references map[string]bool
}

func watchKey(reference links.Reference) string {
	return string(append(binary.AppendUvarint(nil, uint64(reference.Slot)), reference.Key...))
}

func (w *cascadeWatch) isFull() bool { return len(w.references) >= mostWatched }

// isPartial reports whether a child has only the links of the rows that its copy has given so far.
func (c *child) isPartial() bool { return c.Generation == 0 && c.Loading != 0 }

// linksInUse returns the generation that cascades go by, or zero.
func (c *child) linksInUse() links.Generation {
	if c.isPartial() {
		return c.Loading
	}
	return c.Generation
}

// canLoadFromParts reports whether the parts of a child's table have all that its links hold. One that is its own
// ancestor could lose rows that have links by way of rows that have none.
func (f family) canLoadFromParts(name record.Name, t *table) bool {
	c := f[name]
	isLacking := func(column string) bool { return t.origin.column(column) == nil }
	return !c.Counted && t.scan == nil && !slices.ContainsFunc(c.Columns, isLacking) && !slices.Contains(f.ancestors(name), name)
}

// ancestors returns the folded names of the tables from which a cascade can reach one.
func (f family) ancestors(name record.Name) (found []record.Name) {
	for next := []record.Name{name}; len(next) > 0; next = next[1:] {
		c := f[next[0]]
		for i := 0; c != nil && i < len(c.ForeignKeys); i++ {
			if parent := c.ForeignKeys[i].Parent; !slices.Contains(found, parent) {
				found = append(found, parent)
				next = append(next, parent)
			}
		}
	}
	return found
}

// isLoading reports whether a table's links are on their way with its parts.
func (r *run) isLoading(name record.Name) bool {
	c, t := r.cascades.family[name], r.tables[name]
	return c != nil && c.Loading != 0 && t != nil && t.origin.Parts != nil
}

// awaitsAncestor reports whether cascades may reach a table through rows that have no links yet.
func (r *run) awaitsAncestor(name record.Name) bool {
	return slices.ContainsFunc(r.cascades.family.ancestors(r.server.fold(name)), func(ancestor record.Name) bool {
		return r.isLoading(ancestor) && r.cascades.family[ancestor].isPartial()
	})
}

// defers reports whether the copy of a table that is in doubt, or the load of its links, is to wait for an ancestor's.
func (r *run) defers(name record.Name) bool {
	if r.observing || !r.awaitsAncestor(name) {
		return false
	}
	if !slices.Contains(r.cascades.deferred, name) {
		r.cascades.deferred = append(r.cascades.deferred, name)
	}
	return true
}

// resumeDeferred asks for a survey once a table no longer has to wait.
func (r *run) resumeDeferred(ctx context.Context) error {
	waiting := len(r.cascades.deferred)
	r.cascades.deferred = slices.DeleteFunc(r.cascades.deferred, func(name record.Name) bool { return !r.awaitsAncestor(name) })
	if len(r.cascades.deferred) < waiting {
		return r.askForSurvey(ctx)
	}
	return nil
}

// spoilsParts reports whether an update that cascades along an edge may move a row to where the child's copy has been.
// If so, the child's next copy is whole.
func (r *run) spoilsParts(e edge) bool {
	t := r.tables[r.server.fold(e.child.Name)]
	if t == nil {
		return true
	}
	isOfKey := func(place int) bool { return place < e.child.Keys }
	moves := !t.origin.Primary || slices.ContainsFunc(e.key.Places, isOfKey)
	t.outrunsParts = t.outrunsParts || moves
	return moves
}

// reachUnlinked is for the rows that hold a reference and have no links yet.
func (r *run) reachUnlinked(ctx context.Context, e edge, reference links.Reference, deletes bool) error {
	name := r.server.fold(e.child.Name)
	if w := r.cascades.watch; w != nil && w.table == name && !w.isFull() {
		w.references[watchKey(reference)] = true
	}
	if t := r.tables[name]; t != nil && r.emits(t) && t.origin.Parts != nil && t.origin.Parts.GapFrom == 0 {
		o := t.origin
		o.Parts = new(*o.Parts)
		o.Parts.GapFrom = r.stamp
		r.writer.PartsGap(t.name, o.Parts, 0)
		if err := r.describe(t, o); err != nil {
			return err
		}
	}
	for _, step := range r.stepsAfter(cascadeStep{e, deletes}) {
		if err := r.doubtCascade(ctx, step.edge, step.deletes); err != nil {
			return err
		}
	}
	return nil
}

// linkPart is txlog.PartTable.Take.
func (r *run) linkPart(ctx context.Context, t *table, rows []record.Row, isLast bool) error {
	c := r.cascades.family[r.server.fold(t.name)]
	if c == nil || c.Loading == 0 {
		return nil
	}
	whole := rowChange{columns: ident.OfColumns(t.schema.Columns)}
	eachLink := func(write linkWriter) error {
		for _, row := range rows {
			if err := r.eachLink(ctx, c, c.Loading, whole.project(row, c.Columns), write); err != nil {
				return err
			}
		}
		return nil
	}
	if w := r.cascades.watch; w != nil && len(w.references) > 0 {
		err := eachLink(func(reference links.Reference, _ []byte, _ record.Row) error {
			if w.isFull() || w.references[watchKey(reference)] {
				return txlog.ErrChanging
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	if err := eachLink(r.cascades.store.Load); err != nil {
		return err
	}
	defer r.settleLinks()
	if !isLast {
		return nil
	}
	loaded := c.Loading
	c.Loading = 0
	r.retire(c)
	c.Generation = loaded
	return r.saveFamily()
}
