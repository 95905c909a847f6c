package postgres

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/postgres/internal/attnum"
	"github.com/varve-cdc/varve/capture/postgres/internal/pgtext"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/renames"
	"github.com/varve-cdc/varve/record"
)

// table is a table that the flow follows. It is known by its name: one that is renamed is
// dropped and new, and one that takes a name goes on with that name's history.
type table struct {
	name   record.Name
	shape  shape
	schema *record.Schema

	// One for each column of the schema.
	followed []attnum.Column
	decoders []pgtext.Decoder

	sighting *sighting // nil where the catalog has no table of that name
	exists   bool      // the last poll found the table of its shape, under whatever name
	renamed  *sighting // that table, where it has another name that is selected

	copied bool            // it has had its first copy
	from   record.Position // its changes up to here are in the target
	asked  bool            // the user wants it copied again
	unfit  bool            // another has taken its place, and cannot be followed yet
	broken error           // a change to it that the flow must stop for

	// These are kept while it is the table's turn to be read in parts. Writers may not be visible yet.
	notesWriters bool
	writers      []uint32

	held *heldSnapshot // It is nil unless the table has no key, and is being copied in parts.

	gapFrom record.Stamp // while it has a gap, the earliest start that this run has recorded
}

// sighting is what the last poll found under a table's name.
type sighting struct {
	shape
	drops   map[int]uint32
	decoder decoderFor
	apart   []uint32 // the descendants whose rows are not its own
	listed  bool     // the publication names it, so that it cannot be made unlogged

	rowFilter string // It is empty where all rows are published.
}

func (f *follower) sight(found *catalogTable, c *catalog) *sighting {
	return &sighting{
		shape: shapeOf(found, c, serverVersion(f.control)), drops: found.Drops, decoder: f.decoders(c.types),
		apart: found.apart, listed: found.Membership != 0, rowFilter: found.rowFilter,
	}
}

// isSighted reports whether the catalog has the very table whose changes are being read.
func (t *table) isSighted() bool { return t.sighting != nil && t.sighting.OID == t.shape.OID }

// sighted changes whenever the catalog's account of the table does.
func (t *table) sighted() string {
	if t.sighting == nil {
		return "gone"
	}
	return t.sighting.origin()
}

// caughtUp returns the shape that the table has once the log has reached its sighting.
func (t *table) caughtUp() shape {
	sh := t.shape
	if t.exists && !t.isSighted() {
		sh.Departed = sh.withDeparture()
	}
	switch {
	case t.sighting == nil:
		sh.storage = storage{}
		sh.Dropped = true
	case t.isSighted():
		sh.columns = sh.then(t.sighting.table())
	default:
		sh.columns = sh.replacedBy(t.sighting.columns)
		sh.storage = t.sighting.storage
		sh.Dropped = false
		sh.Former = renames.Merge(t.name, sh.Former, t.sighting.Former)
	}
	return sh
}

func (t *table) needsCopy() bool { return !t.unfit && (!t.copied || t.asked || t.shape.Gap != nil) }

// adopt gives a table a shape, and a new schema to match.
func (f *follower) adopt(t *table, sh shape, decoder decoderFor) {
	t.followed = sh.followed(t.name, f.selection.Ignores)
	if t.schema != nil && sh.Gap != nil && !txlog.SameKey(t.schema, sh.schema(t.name, t.followed, decoder)) {
		sh.Gap = sh.Gap.WithOtherKey()
	}
	t.shape = sh
	t.decoders = nil
	t.schema = sh.schema(t.name, t.followed, decoder)
	t.schema.Collations = f.collations.Of(t.name)
	for _, column := range t.followed {
		t.decoders = append(t.decoders, decoder(column.TypeOID, column.Modifier))
	}
}

// amend is adopt for a shape that has the same columns.
func (t *table) amend(sh shape) {
	schema := *t.schema
	schema.Origin = sh.origin()
	schema.Unchecked = sh.Unchecked
	t.shape = sh
	t.schema = &schema
}

func (f *follower) sortedTables() []*table {
	return slices.SortedFunc(maps.Values(f.tables), func(a, b *table) int {
		return strings.Compare(a.name.String(), b.name.String())
	})
}

// restoreTables takes up the tables that the flow has committed, in the shapes that they had then.
func (f *follower) restoreTables(ctx context.Context, lost loss) error {
	var typeOIDs []uint32
	for name, known := range f.start.Tables {
		t := &table{name: name, copied: true, from: known.Checkpoint.Position, asked: known.Resync}
		if err := json.Unmarshal([]byte(known.Origin), &t.shape); err != nil || t.shape.Last == 0 {
			return fault.Errorf("the history of %s was not written from a PostgreSQL source", name).
				Fix("write this flow into another namespace")
		}
		if known.Request != "" && known.Request == t.shape.Request {
			t.asked = false
		}
		if f.observer {
			t.shape.Parts = nil
		}
		if lost.diverged { // the same numbers may now mean other tables and columns
			t.shape.storage = storage{}
			t.shape.Departed = nil
			t.shape.Released = nil
		}
		if err := f.checkChosenKeys(ctx, t); err != nil {
			return err
		}
		typeOIDs = append(typeOIDs, t.shape.typeOIDs()...)
		f.tables[name] = t
		// A table that was renamed keeps its number until its versions are closed.
		if t.shape.OID != 0 && (f.byOID[t.shape.OID] == nil || t.shape.Gap == nil) {
			f.byOID[t.shape.OID] = t
		}
	}
	types, err := pgtext.LoadTypes(ctx, f.control, typeOIDs)
	if err != nil {
		return err
	}
	for _, t := range f.sortedTables() {
		f.adopt(t, t.shape, f.decoders(types))
		f.out.PartsGap(t.name, t.shape.Parts, 0)
		if gap := t.shape.Gap; gap != nil {
			f.out.Gap(gap.Of(t.name))
		}
		known := f.start.Tables[t.name]
		reason := cmp.Or(known.Stale, lost.reason)
		if reason == "" && t.asked && t.shape.Unchecked && f.selection.ByName(t.name) {
			reason = txlog.MaybeSharedKey
		}
		if reason != "" {
			if err := f.openGap(t, known.Checkpoint.Stamp, reason); err != nil {
				return err
			}
		}
		if err := f.reviewScope(ctx, t, known.Checkpoint.Stamp); err != nil {
			return err
		}
	}
	return nil
}

// checkChosenKeys refuses options that give a table a key which its history cannot take.
// Refused here, a slip in the file does not get as far as unpublishing the table.
func (f *follower) checkChosenKeys(ctx context.Context, t *table) error {
	chosen := f.selection.Keys(t.name)
	keys := t.shape.keyNames()
	if chosen == nil || txlog.SameColumns(chosen, keys) {
		return nil
	}
	c, err := f.readCatalog(ctx, f.control, f.selection)
	if err != nil {
		return err
	}
	if found := c.table(t.name); found != nil && found.unusable == nil {
		if now := f.sight(found, c); found.OID == t.shape.OID && t.keepsKey(now) || t.canTakeKey(now) {
			return nil
		}
	}
	return fault.Usage("the history of %s has the key [%s], and the options say keys: [%s]",
		t.name, strings.Join(keys, ", "), strings.Join(chosen, ", ")).
		Fix("change `keys` back, or start a new history by changing `into`")
}

// openGap records that a table may be wrong from an instant until it is copied again.
func (f *follower) openGap(t *table, from record.Stamp, reason string) error {
	return f.openGapWithin(t, nil, from, reason)
}

// openGapWithin is openGap for the rows within some partitions' bounds, or for all rows where those are nil.
func (f *follower) openGapWithin(t *table, within bounds, from record.Stamp, reason string) error {
	if !t.copied {
		return nil
	}
	f.resync.Spoil(t)
	sh := t.shape
	if open := sh.Gap; open != nil {
		if from < cmp.Or(t.gapFrom, open.From) { // found in a log that is behind the catalog
			t.gapFrom = from
			f.out.Gap(record.Gap{Table: t.name, From: from, To: open.From, Reason: reason})
		}
		if open.Bounds == nil {
			return nil
		}
		sh.Gap = new(*open)
		sh.Gap.Bounds = within.with(open.Bounds)
	} else {
		sh.Gap = &txlog.OpenGap{From: from, Reason: reason, Bounds: within}
		t.gapFrom = from
		if !f.observer && t.broken == nil {
			sh.Gap.Warn(f.Logger, t.name)
		}
		f.out.Gap(sh.Gap.Of(t.name))
	}
	t.amend(sh)
	return f.out.Add(record.Change{Schema: t.schema, Op: record.Describe})
}
