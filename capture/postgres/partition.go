package postgres

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/capture/postgres/internal/attnum"
	"github.com/varve-cdc/varve/record"
)

// The log has no rows for a partition that is attached, detached, dropped or truncated. Only the rows within its bounds
// can have changed, so only those are copied again: the copy reads them through the table, from whichever partitions
// have them now, and its end deletes no others. That needs bounds which the flow can hold against its own rows.

// boundValue matches a value as the server prints it in a partition's bounds.
const boundValue = `'(?:[^']|'')*'|[\w.+-]+`

var (
	boundValues = regexp.MustCompile(boundValue)
	rangeBound  = regexp.MustCompile(`^FOR VALUES FROM \((` + boundValue + `)\) TO \((` + boundValue + `)\)$`)
	listBound   = regexp.MustCompile(`^FOR VALUES IN \(((?s).*)\)$`)
)

// boundSpan is a record.Span whose values are SQL literals. An empty one is no bound.
type boundSpan struct{ from, below string }

// parseBounds returns the spans of some partitions. It reports false if one has neither a list nor a range of one column.
func parseBounds(bounds []string) (spans []boundSpan, ok bool) {
	unlessOpen := func(value string) string {
		if value == "MINVALUE" || value == "MAXVALUE" {
			return ""
		}
		return value
	}
	for _, bound := range bounds {
		if match := rangeBound.FindStringSubmatch(bound); match != nil {
			spans = append(spans, boundSpan{from: unlessOpen(match[1]), below: unlessOpen(match[2])})
			continue
		}
		match := listBound.FindStringSubmatch(bound)
		if match == nil {
			return nil, false
		}
		for _, value := range boundValues.FindAllString(match[1], -1) {
			if value != "NULL" { // No key has that.
				spans = append(spans, boundSpan{from: value, below: value})
			}
		}
	}
	return spans, true
}

// scopeOf returns the rows of a table that lie within some partitions' bounds. It returns nil if there are no bounds, or
// if the flow could not tell those rows from the others as the server does.
func (f *follower) scopeOf(t *table, bounds []string) *record.Scope {
	spans, ok := parseBounds(bounds)
	at := t.partitionColumn()
	if !ok || spans == nil || !slices.Contains(t.schema.Keys, at) ||
		f.selection.Masked(t.followed[at].Name) || f.selection.Masked(t.schema.Field(at).Name) {
		return nil
	}
	decoder := t.decoders[at]
	ordered := []record.Kind{
		record.Int, record.BigInt, record.Decimal, record.Date, record.Timestamp, record.TimestampTZ, record.UUID,
	}
	isOrdered := slices.Contains(ordered, decoder.Type.Kind)
	const textOID, varcharOID = 25, 1043
	isText := t.followed[at].TypeOID == textOID || t.followed[at].TypeOID == varcharOID
	decode := func(literal string) record.Value {
		if literal == "" {
			return nil
		}
		if quoted, isQuoted := strings.CutPrefix(literal, "'"); isQuoted {
			literal = strings.ReplaceAll(strings.TrimSuffix(quoted, "'"), "''", "'")
		}
		row, err := decoder.Append(nil, []byte(literal))
		ok = ok && err == nil && row.At(0) != nil
		return row.At(0)
	}
	scope := &record.Scope{Column: at}
	for _, span := range spans {
		ok = ok && (isOrdered || isText && span.from != "" && span.from == span.below)
		scope.Spans = append(scope.Spans, record.Span{From: decode(span.from), Below: decode(span.below)})
	}
	if !ok {
		return nil
	}
	return scope
}

// partitionColumn returns the place in a table's schema of the one column that it is partitioned by, or -1.
func (t *table) partitionColumn() int {
	return slices.IndexFunc(t.followed, func(c attnum.Column) bool { return c.Number == t.shape.PartitionedBy })
}

// boundsCondition picks the rows within some bounds, for which scopeOf has a scope, or all rows for none.
func (t *table) boundsCondition(bounds []string) string {
	spans, _ := parseBounds(bounds)
	if spans == nil {
		return "true"
	}
	column := quote(t.followed[t.partitionColumn()].Name)
	alternatives := make([]string, len(spans))
	for i, span := range spans {
		alternatives[i] = "true"
		if span.from != "" && span.from == span.below {
			alternatives[i] = column + " = " + span.from
			continue
		}
		if span.from != "" {
			alternatives[i] = column + " >= " + span.from
		}
		if span.below != "" {
			alternatives[i] += " AND " + column + " < " + span.below
		}
	}
	return "(" + strings.Join(alternatives, " OR ") + ")"
}

// boundsToCopy returns those of the partitions that a table's next copy may be confined to, or nil.
func (f *follower) boundsToCopy(t *table) []string {
	gap, unfinished := t.shape.Gap, t.shape.Parts
	if gap == nil || gap.Bounds == nil || t.asked || !t.isSighted() || t.shape.Rewrite != nil || !f.mayCopyInParts(t) {
		return nil
	}
	bounds := gap.Bounds
	if unfinished != nil {
		if unfinished.Bounds == nil {
			return nil
		}
		bounds = withBounds(bounds, unfinished.Bounds)
	}
	if f.scopeOf(t, bounds) == nil {
		return nil
	}
	return bounds
}

// withBounds returns two lists of bounds as one. Nil stands for the whole table.
func withBounds(a, b []string) []string {
	if a == nil || b == nil {
		return nil
	}
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// changedLeaves says how the tables that hold a table's rows may have changed between two shapes without a trace in
// the log, or returns "". It also returns the bounds of those that have. Partitions that are new and that startedEmpty
// accepts have had all their rows logged, and so have the partitions and heirs that neverWritten accepts.
func changedLeaves(
	old, now shape, t *catalogTable, startedEmpty, neverWritten func(catalogLeaf) bool,
) (reason string, bounds []string) {
	note := func(why string, of ...leaf) {
		reason = cmp.Or(reason, why)
		for _, l := range of {
			bounds = append(bounds, l.Bound)
		}
	}
	for oid, was := range old.Leaves {
		switch is, ok := now.Leaves[oid]; {
		case (!ok || is.Link != was.Link) && !now.Partitioned:
			note("a table that inherits from it has left it, or was out of the publication", was)
		case !ok:
			note("a partition was detached or dropped", was)
		case is.Link != was.Link:
			note("a partition was detached or dropped", was, is)
		case is.File != was.File && now.Partitioned:
			note("a partition was truncated or rewritten", is) // To truncate one is not published.
		case is.File != was.File && old.Altered != now.Altered:
			note("the table was rewritten", is) // VACUUM FULL and TRUNCATE alter no column.
		}
	}
	for _, l := range t.Leaves {
		switch _, known := old.Leaves[l.OID]; {
		case known:
		case l.Born && !startedEmpty(l), !l.Born && !neverWritten(l):
			note("a partition was attached", now.Leaves[l.OID])
		case l.File != l.OID: // A table's first file has the table's own number.
			note("a new partition was truncated or rewritten", now.Leaves[l.OID])
		}
	}
	for _, heir := range t.heirs {
		if _, known := old.Leaves[heir.OID]; !known && !neverWritten(heir.Leaves[0]) {
			note("a table with rows has come to inherit from it", now.Leaves[heir.OID])
		}
	}
	if slices.Contains(bounds, "") {
		return reason, nil
	}
	return reason, withBounds(bounds, bounds)
}
