package postgres

import (
	"regexp"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/capture/internal/txlog"
	"github.com/varve-cdc/varve/capture/postgres/internal/attnum"
	"github.com/varve-cdc/varve/record"
)

// bounds are those of some of a table's partitions, as the server prints them, in order. Nil is the whole table.
//
// The default partition has no bounds of its own. It stands first, and those that follow it are then of the partitions
// that are not meant.
type bounds []string

const defaultBound = "DEFAULT"

// boundValue matches a value as the server prints it in a partition's bounds.
const boundValue = `'(?:[^']|'')*'|[\w.+-]+`

var (
	boundValues = regexp.MustCompile(boundValue)
	rangeBound  = regexp.MustCompile(`^FOR VALUES FROM \((` + boundValue + `)\) TO \((` + boundValue + `)\)$`)
	listBound   = regexp.MustCompile(`^FOR VALUES IN \(((?s).*)\)$`)
)

func (b bounds) isInverse() bool { return len(b) > 0 && b[0] == defaultBound }

// has reports whether a partition is among those meant.
func (b bounds) has(bound string) bool {
	return b == nil || bound == defaultBound && b.isInverse() || slices.Contains(b, bound) != b.isInverse()
}

// with returns the partitions that either has.
func (b bounds) with(other bounds) bounds {
	switch {
	case b == nil || other == nil || !b.isInverse() && !other.isInverse():
		return txlog.Unite(b, other)
	case b.isInverse():
		return append(bounds{defaultBound}, slices.DeleteFunc(slices.Clone(b[1:]), other.has)...)
	default:
		return other.with(b)
	}
}

// boundSpan is a record.Span whose values are SQL literals. An empty one is no bound.
type boundSpan struct{ from, below string }

// spans returns those that are listed, and whether one of them also takes NULL. It returns none if a partition has neither
// a list nor a range of one column.
func (b bounds) spans() (spans []boundSpan, takesNull bool) {
	unlessOpen := func(value string) string {
		if value == "MINVALUE" || value == "MAXVALUE" {
			return ""
		}
		return value
	}
	if b.isInverse() {
		b = b[1:]
	}
	for _, bound := range b {
		if match := rangeBound.FindStringSubmatch(bound); match != nil {
			spans = append(spans, boundSpan{from: unlessOpen(match[1]), below: unlessOpen(match[2])})
			continue
		}
		match := listBound.FindStringSubmatch(bound)
		if match == nil {
			return nil, false
		}
		for _, value := range boundValues.FindAllString(match[1], -1) {
			if value == "NULL" {
				takesNull = true
			} else {
				spans = append(spans, boundSpan{from: value, below: value})
			}
		}
	}
	return spans, takesNull
}

// scopeOf returns the rows of a table that lie within some bounds. It returns nil for the whole table, and where the
// flow's values would not compare as the server's do.
func (t *table) scopeOf(b bounds) *record.Scope {
	spans, takesNull := b.spans()
	at := t.partitionColumn()
	if spans == nil || at < 0 || takesNull && !b.isInverse() && !slices.Contains(t.schema.Keys, at) {
		return nil
	}
	decoder := t.decoders[at]
	ordered := []record.Kind{
		record.Int, record.BigInt, record.Decimal, record.Date, record.Timestamp, record.TimestampTZ, record.UUID,
	}
	isOrdered := slices.Contains(ordered, decoder.Type.Kind)
	const textOID, varcharOID = 25, 1043
	isText := t.followed[at].TypeOID == textOID || t.followed[at].TypeOID == varcharOID
	ok := true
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
	var decoded record.Spans
	for _, span := range spans {
		ok = ok && (isOrdered || isText && span.from != "" && span.from == span.below)
		decoded = append(decoded, record.Span{From: decode(span.from), Below: decode(span.below)})
	}
	switch {
	case !ok:
		return nil
	case b.isInverse():
		return &record.Scope{Column: at, Spared: decoded}
	default:
		return &record.Scope{Column: at, Spans: decoded}
	}
}

// partitionColumn returns the place in a table's schema of the one column that it is partitioned by, or -1.
func (t *table) partitionColumn() int {
	return slices.IndexFunc(t.followed, func(c attnum.Column) bool { return c.Number == t.shape.PartitionedBy })
}

// boundsCondition picks the rows within some bounds, which are nil or have a scope.
func (t *table) boundsCondition(b bounds) string {
	spans, _ := b.spans()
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
	listed := "(" + strings.Join(alternatives, " OR ") + ")"
	if b.isInverse() {
		return "(NOT " + listed + " OR " + column + " IS NULL)"
	}
	return listed
}
