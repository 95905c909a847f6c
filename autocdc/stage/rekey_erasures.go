package stage

import (
	"context"
	"maps"
	"slices"

	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// Only the digest of a forgotten key's values is known. When a table takes another key, the same values may come to
// name another row. So the digests recorded until then are spent, and the copy that brings the new key notes which
// of its rows they were of.

// KeyErasures says what the record of a table's erasures means under one of its keys.
type KeyErasures struct {
	// Carried has the forgotten rows that the source still had when the key was taken. It gives the digest under which
	// each was forgotten by that of this key.
	Carried map[string]string `json:"carried_erasures,omitempty"`

	// Spent says how many records each digest had by then. Those are of other keys.
	Spent map[string]int `json:"spent_erasures,omitempty"`
}

// spendErasures is for a table that has just taken another key. It does nothing if that has the values of the former.
func (s *Stage) spendErasures(ctx context.Context, t *table) error {
	f, next := t.options.forgotten, &t.latest.table
	if f == nil || len(f.Records) == 0 || t.stored == nil {
		return nil
	}
	snapshot, err := s.storedVersions(ctx, t)
	if err != nil {
		return err
	}
	r := rekeying{table: next.Table, former: next.FormerKeys[len(next.FormerKeys)-1]}
	if err := r.findSuccessor(t.stored.fields, next.fields, t.eachVersion(ctx, snapshot, next.Columns)); err != nil {
		return err
	}
	isGone := func(place int) bool { return t.latest.from[place] < 0 }
	if r.successor >= 0 || r.isUndecided && slices.ContainsFunc(r.former.Places, isGone) {
		return nil
	}
	next.KeyErasures = KeyErasures{Spent: maps.Clone(f.Records)}
	f.KeyErasures = next.KeyErasures
	return nil
}

// formerKeyOfCopy returns the key that a table had before the copy under way, if that has brought another.
func (t *table) formerKeyOfCopy() *FormerKey {
	next := &t.latest.table
	if t.stored == nil || sameSet(t.stored.Keys, next.Keys) && !t.parts.Rekeyed {
		return nil
	}
	return &next.FormerKeys[len(next.FormerKeys)-1]
}

// carryErasure keeps a row out under its new key, if it was forgotten under the one from before the copy under way.
func (t *table) carryErasure(key, row record.Row) {
	next := &t.latest.table
	former := t.formerKeyOfCopy()
	if former == nil {
		return
	}
	f := t.options.forgotten
	formerTable := merge.Table{Columns: next.Columns, Keys: former.Places}
	formerDigest, isForgotten := f.findKey(former.KeyErasures, &formerTable, appendPlaces(nil, row, former.Places))
	if !isForgotten {
		return
	}
	if len(next.Carried) == len(t.stored.Carried) || len(next.Carried) == 0 { // The map may be the stored one.
		shared := next.Carried
		next.Carried = map[string]string{}
		maps.Copy(next.Carried, shared)
	}
	next.Carried[f.Digest(keyTexts(&next.Table, key)...)] = formerDigest
	f.KeyErasures = next.KeyErasures
}

// warnOfLostErasures is for a new key from which the former one cannot be told.
func (s *Stage) warnOfLostErasures(t *table) {
	if f := t.options.forgotten; f != nil && len(f.Keys) > 0 {
		s.config.Logger.Warn("the rows no longer show their former key, so those that were forgotten come back "+
			"if the source still has them", "table", t.options.Into.String(), "fix", "forget them again, by the new key")
	}
}
