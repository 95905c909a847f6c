package postgres

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/internal/renames"
	"github.com/varve-cdc/varve/record"
)

// A table that is renamed takes its history along, or goes on with that of its new name. It is recognised
// by its OID, and brings along its former names, by which the flow finds its options, and the identities
// of its columns, by which those options find a column that was renamed.

// maxDepartures is how many tables that have left a name are remembered with it.
const maxDepartures = 4

// departure is a table that has left a name. It may be followed again much later, or after a crash.
type departure struct {
	OID     uint32  `json:"oid"`
	Columns columns `json:"columns"`
}

// past is what is known of a table from under its other names.
type past struct {
	former  []record.Name
	columns columns
}

// withDeparture returns the shape's departures once its own table is among them.
func (sh shape) withDeparture() []departure {
	all := slices.DeleteFunc(slices.Clone(sh.Departed), func(d departure) bool { return d.OID == sh.OID })
	all = append(all, departure{OID: sh.OID, Columns: sh.columns})
	return all[max(len(all)-maxDepartures, 0):]
}

// shapes returns those of the tables that have a history, selected or not.
func (f *follower) shapes() map[record.Name]shape {
	shapes := map[record.Name]shape{}
	for name, origin := range f.start.Unselected {
		var sh shape
		if json.Unmarshal([]byte(origin), &sh) == nil {
			shapes[name] = sh
		}
	}
	for name, t := range f.tables {
		if t.copied {
			shapes[name] = t.shape
		}
	}
	return shapes
}

// pastsOf returns, by OID, the tables that the flow has followed under any name.
func pastsOf(shapes map[record.Name]shape) map[uint32]past {
	pasts := map[uint32]past{}
	for name, sh := range shapes {
		former := append(slices.Clone(sh.Former), name)
		for _, d := range sh.withDeparture() {
			if len(former) > len(pasts[d.OID].former) { // This is its latest name.
				pasts[d.OID] = past{former: former, columns: d.Columns}
			}
		}
	}
	return pasts
}

// findRenames tells the flow of the former names of the catalog's tables, before any is read under a new one.
func (f *follower) findRenames(ctx context.Context, c *catalog) error {
	shapes := f.shapes()
	pasts := pastsOf(shapes)
	donors := donorsByLeaf(shapes)
	restart := false
	for _, found := range c.tables {
		t := f.tables[found.Name]
		if t != nil {
			found.former = t.shape.Former
		}
		if p, ok := pasts[found.OID]; ok && (t == nil || !t.copied || t.shape.OID != found.OID) {
			found.former = renames.Merge(found.Name, found.former, p.former)
			found.past = &p
		}
		found.former = renames.Merge(found.Name, found.former, f.selection.Former(found.Name))
		if err := f.findTransfers(ctx, found, f.donorsOf(found, c, donors)); err != nil {
			return err
		}
		if len(found.former) == 0 || f.observer {
			continue
		}
		matters, err := f.selection.Renamed(ctx, found.Name, found.former)
		if err != nil {
			return err
		}
		restart = restart || matters
	}
	if restart {
		return txlog.ErrRenamed
	}
	return nil
}

// notePredecessors tells the snapshot's new tables whose history they take along: that of a name which they have left,
// and which no other table has taken. Stamp is the snapshot's.
func (f *follower) notePredecessors(ctx context.Context, stamp record.Stamp) error {
	shapes := f.shapes()
	pasts := pastsOf(shapes)
	for _, t := range f.tables {
		former := pasts[t.shape.OID].former
		if t.copied || former == nil {
			continue
		}
		predecessor := renames.Predecessor{Table: former[len(former)-1]}
		switch old := f.tables[predecessor.Table]; {
		case old != nil && old.sighting != nil:
			continue
		case shapes[predecessor.Table].Dropped:
			predecessor.Until = shapes[predecessor.Table].ClosedAt
		case old != nil:
			predecessor.Until = stamp
		}
		if predecessor.Until == 0 && shapes[predecessor.Table].Dropped {
			continue
		}
		t.shape.Predecessor = &predecessor
		t.shape.Kept = shapes[predecessor.Table].Kept
		if t.sighting == nil || t.schema == nil {
			continue
		}
		attached, err := f.keepDetached(ctx, t, shapes[predecessor.Table])
		if err != nil {
			return err
		}
		t.shape.Kept = attached.Kept
	}
	return nil
}
