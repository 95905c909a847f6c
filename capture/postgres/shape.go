package postgres

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/postgres/internal/pgtext"
	"github.com/varve-cdc/varve/internal/printed"
	"github.com/varve-cdc/varve/internal/renames"
	"github.com/varve-cdc/varve/record"
)

// shape is what is remembered of a table's definition. It is the Origin of the
// table's schema, so it is committed with the rows. The log says nothing of DDL,
// and some DDL changes rows without logging them; comparing the shape with the
// catalog finds both, even if it happened while the daemon was stopped.
type shape struct {
	columns
	storage

	Dropped  bool         `json:"dropped,omitempty"`   // and its versions are closed
	ClosedAt record.Stamp `json:"closed_at,omitempty"` // when that last happened

	renames.Note
	Departed []departure `json:"departed,omitempty"`
	Released []uint32    `json:"released,omitempty"` // its former leaves, for as long as they exist

	// Defaults has, by number, the columns that the catalog has shown to be added with a default, until the log
	// gets to them. The catalog forgets such a value when the table is rewritten.
	Defaults map[int]columnDefault `json:"defaults,omitempty"`

	// Gap is set from when the table is found to need a copy until it has one.
	Gap *txlog.OpenGap `json:"gap,omitempty"`

	// Parts is set while the table is being copied in parts. Request names the last request that such a copy was begun for.
	Parts   *txlog.Parts `json:"parts,omitempty"`
	Request string       `json:"request,omitempty"`

	Kept *txlog.Kept `json:"kept,omitempty"`

	// These are for a table that may be made unlogged. Truncated is the last transaction that the log showed to
	// truncate it.
	Rewrite   *rewrite `json:"rewrite,omitempty"`
	Truncated uint32   `json:"truncated,omitempty"`
}

// storage is the part of a shape that is as the catalog last had it, and so ahead of the log.
type storage struct {
	OID           uint32                  `json:"oid"` // zero where no table of this server is the one that was followed
	Partitioned   bool                    `json:"partitioned,omitempty"`
	PartitionedBy int                     `json:"partitioned_by,omitempty"` // the number of its one column, if that compares in the usual way
	Unchecked     bool                    `json:"unchecked,omitempty"`      // no index has its keys
	WholeRows     bool                    `json:"whole_rows,omitempty"`
	Membership    uint32                  `json:"membership"`          // changes if it leaves the publication and joins again
	BySchema      string                  `json:"by_schema,omitempty"` // likewise, where it is published with its schema
	Money         string                  `json:"money,omitempty"`     // moneySample, where it has money and that is not cMoney
	Publication   uint32                  `json:"publication"`         // changes with the publication's options
	Altered       uint64                  `json:"altered"`             // changes with any change to any column
	Leaves        map[uint32]leaf         `json:"leaves"`
	Labels        map[uint32]labels       `json:"labels,omitempty"`  // by type
	Printed       map[uint32]printed.Type `json:"printed,omitempty"` // as a printed.Note has them
}

type leaf struct {
	File  uint32 `json:"file"`
	Toast uint32 `json:"toast,omitempty"`
	Link  string `json:"link,omitempty"`  // changes if it leaves its parent, or an heir the publication
	Bound string `json:"bound,omitempty"` // as the server prints it, of the table's own partition that it is or lies in
}

// labels sums up a type's labels, of which Last has the highest OID.
type labels struct {
	Last uint32 `json:"last"`
	Hash uint64 `json:"hash"`
}

// decoderFor returns the decoder for a type and its modifier.
type decoderFor func(oid uint32, modifier int32) pgtext.Decoder

func (s *source) decoders(types pgtext.Types) decoderFor {
	return func(oid uint32, modifier int32) pgtext.Decoder { return types.Decoder(oid, modifier, s.valueOptions()) }
}

func shapeOf(t *catalogTable, c *catalog, version int) shape {
	sh := shape{storage: storage{
		OID: t.OID, Partitioned: t.Partitioned, PartitionedBy: t.PartitionedBy, Unchecked: t.unchecked, Membership: t.Membership,
		Leaves: map[uint32]leaf{}, Labels: map[uint32]labels{},
	}}
	sh.Last = t.LastColumn
	sh.WholeRows = t.wholeRows
	if pub := c.publication; pub != nil {
		sh.Membership = cmp.Or(t.Membership, pub.OID)
		sh.Publication = pub.Version
	}
	sh.Former = t.former
	sh.BySchema = c.publication.bySchema(t)
	if t.HasMoney && c.money != cMoney {
		sh.Money = c.money
	}
	for _, column := range t.Columns {
		sh.Altered += uint64(column.Version)
		if column.inLog(c.publication.logsGenerated(version)) {
			sh.Columns = append(sh.Columns, column.Column)
		}
	}
	if t.past != nil {
		sh.Lineage = t.past.columns.then(sh.table()).Lineage
	}
	for _, lineage := range t.donated {
		sh.Lineage = sh.Lineage.Joined(lineage, func(name string) bool { return sh.number(name) != 0 })
	}
	for _, key := range t.keys {
		sh.Keys = append(sh.Keys, sh.number(key))
	}
	for _, l := range t.Leaves {
		sh.Leaves[l.OID] = leaf{File: l.File, Toast: l.Toast, Link: l.Link, Bound: l.Bound}
	}
	for _, heir := range t.heirs {
		link := fmt.Sprint(heir.Parents, "/", heir.Membership, "/", c.publication.bySchema(heir))
		sh.Leaves[heir.OID] = leaf{File: heir.Leaves[0].File, Toast: heir.Leaves[0].Toast, Link: link}
	}
	for _, label := range t.Labels {
		sum := sh.Labels[label.Type]
		sh.Labels[label.Type] = labels{Last: max(sum.Last, label.OID), Hash: sum.Hash + label.hash()}
	}
	sh.Printed = printedTypes(sh.typeOIDs(), t.Labels, c.types).Printed
	return sh
}

// printedTypes notes those of some types that are enums, or are domains over a type that is stored as its text.
func printedTypes(oids []uint32, all []typeLabel, types pgtext.Types) (note printed.Note) {
	all = slices.SortedFunc(slices.Values(all), func(a, b typeLabel) int { return cmp.Compare(a.Place, b.Place) })
	for _, oid := range oids {
		base := types.Base(oid)
		t, isBuiltIn := printed.Note{}.OfPostgres(base)
		for _, label := range all {
			if label.Type == base && label.IsOfEnum {
				t = printed.Type{Kind: printed.Enum, Labels: append(t.Labels, label.Text)}
			}
		}
		if t.Kind == "" || isBuiltIn && base == oid {
			continue
		}
		if note.Printed == nil {
			note.Printed = map[uint32]printed.Type{}
		}
		note.Printed[oid] = t
	}
	return note
}

func (l typeLabel) hash() uint64 { return xxh3.HashStringSeed(l.Text, uint64(l.OID)) }

// relabelled reports whether a type that the table still uses has changed more
// than by gaining labels.
func relabelled(old shape, t *catalogTable) bool {
	hashes := map[uint32]uint64{}
	for _, label := range t.Labels {
		if label.OID <= old.Labels[label.Type].Last {
			hashes[label.Type] += label.hash()
		}
	}
	for oid, hash := range hashes {
		if hash != old.Labels[oid].Hash {
			return true
		}
	}
	return false
}

func (sh shape) origin() string {
	encoded, _ := json.Marshal(sh) // it cannot fail on these fields
	return string(encoded)
}

// unloggedChange says how any of a table's rows may have changed between two shapes without a trace in the log,
// or returns "".
func unloggedChange(old, now shape, t *catalogTable) string {
	if old.Membership != now.Membership || old.BySchema != "" && old.BySchema != now.BySchema {
		return "the table was out of the publication"
	}
	if old.Money != now.Money && t.HasMoney {
		return "lc_monetary gives its money another text"
	}
	if old.Publication != now.Publication {
		return "the publication was altered"
	}
	if relabelled(old, t) {
		return "a label of an enum was renamed, or a composite type was altered"
	}
	return ""
}
