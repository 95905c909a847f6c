package stage

import (
	"context"
	"fmt"
	"slices"

	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// A table is rewritten when it takes another key, or a column takes a type that no target can change to in place.
//
// That is part of the batch which brings the change, so it takes effect whole or not at all. The plan and the index
// begin empty. Closed versions go straight to the plan. Each open one becomes its key's first event, with its own
// start, and the rule then meets the batch's other events as it always does.

// reopenedOrdinal is that of the event for an open version, which comes before all others.
const reopenedOrdinal = 0

// recoding says which types the rows of a batch's events have, up to some ordinal.
type recoding struct {
	through uint64
	columns []record.Column
}

// rewrites reports whether a stored table, which may be nil, can become this one only by writing its versions again.
func (f *targetSchema) rewrites(stored *targetSchema) bool {
	if stored == nil || !f.convertible {
		return false
	}
	for i, was := range stored.Columns {
		if !was.Type.SharesColumn(f.Columns[i].Type) {
			return true
		}
	}
	return f.hasOtherKey(stored)
}

// isRewrittenFor reports whether a batch that gives the table a layout begins with an empty plan and index.
func (t *table) isRewrittenFor(l *layout) bool {
	return t.inherited != nil || l.table.rewrites(t.stored)
}

// hasOtherKey reports whether a row's key would not be what it is in an earlier schema.
func (f *targetSchema) hasOtherKey(before *targetSchema) bool {
	isRecoded := func(at int) bool { return before.Columns[at].Type.Recodes(f.Columns[at].Type) }
	return !sameSet(f.Keys, before.Keys) || slices.ContainsFunc(before.Keys, isRecoded)
}

// recodes reports whether any of a table's columns has another encoding among its later ones.
func recodes(from, to []record.Column) bool {
	for i, was := range from {
		if was.Type.Recodes(to[i].Type) {
			return true
		}
	}
	return false
}

// converted returns a row, which may be nil, in the types that its table has later.
func converted(row record.Row, from, to []record.Column) record.Row {
	if row == nil || len(from) > len(to) || !recodes(from, to) {
		return row
	}
	result := make(record.Row, 0, len(row)+len(from))
	for i, was := range from {
		var value record.Value
		value, row = row.Next()
		result = result.Append(was.Type.Convert(value, to[i].Type))
	}
	return result
}

// recoded returns the row of a pending event in the types of some later columns.
func (t *table) recoded(ordinal uint64, row record.Row, to []record.Column) record.Row {
	at := slices.IndexFunc(t.recodings, func(r recoding) bool { return ordinal <= r.through })
	if at < 0 || ordinal == reopenedOrdinal {
		return row
	}
	return converted(row, t.recodings[at].columns, to)
}

// rewriteTables starts the plans of the tables that the batch rewrites.
func (s *Stage) rewriteTables(ctx context.Context) error {
	for _, t := range s.tables {
		if !t.due(*s.batch.end) || !t.isRewrittenFor(t.settled) {
			continue
		}
		if err := s.rewrite(ctx, t); err != nil {
			return fmt.Errorf("rewriting %s: %w", t.options.Into, err)
		}
	}
	return nil
}

func (s *Stage) rewrite(ctx context.Context, t *table) error {
	if t.inherited == nil {
		s.config.Logger.Info("writing the table's versions again, for another type or key", "table", t.options.Into.String())
	}
	snapshot, err := s.storedVersions(ctx, t)
	if err != nil {
		return err
	}
	if err := s.batch.startEdits(ctx, s.config.Writer, t, t.settled); err != nil {
		return err
	}
	if t.feed != nil {
		return s.rewriteFeed(ctx, t, snapshot)
	}
	next := &t.settled.table
	eachVersion := t.eachVersion(ctx, snapshot, next.Columns)
	keep := func(v merge.Version) error {
		if v.End != nil {
			_, err := t.edits.plan.Insert(v)
			return err
		}
		s.key = appendPlaces(s.key[:0], v.Row, next.Keys)
		s.value = appendEvent(s.value[:0], t.settled.Reopened(v, v.Row))
		return s.batch.pending.addAt(t.number, s.key, reopenedOrdinal, s.value)
	}
	if sameSet(t.stored.Keys, next.Keys) {
		return eachVersion(keep)
	}
	return s.rekey(t, eachVersion, keep)
}

// storedVersions opens the table that has a table's versions so far.
func (s *Stage) storedVersions(ctx context.Context, t *table) (merge.Snapshot, error) {
	if t.inherited != nil {
		return t.inherited.from, nil
	}
	return s.config.Open(ctx, t.options.Into)
}

// eachVersion gives the stored versions in the types of some columns.
func (t *table) eachVersion(ctx context.Context, stored merge.Snapshot, columns []record.Column) versionSource {
	return func(yield func(merge.Version) error) error {
		return stored.Scan(ctx, merge.Filter{}, func(_ merge.RowID, v merge.Version) error {
			v, isKept := t.inherited.versionOf(v)
			if !isKept {
				return nil
			}
			v.Row = converted(v.Row, t.stored.Columns, columns)
			return yield(v)
		})
	}
}

// appendPlaces appends the values that a row has in some places.
func appendPlaces(dst, row record.Row, places []int) record.Row {
	for _, at := range places {
		dst = dst.Append(row.At(at))
	}
	return dst
}
