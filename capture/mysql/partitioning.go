package mysql

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/varve-cdc/varve/capture/mysql/internal/wire"
	"github.com/varve-cdc/varve/record"
)

// partitioning is how a table was partitioned by ranges or lists, at some point of the log. It is never modified.
//
// It may lack partitions: those that came later, and those that a statement has since dropped or reorganized. The rows
// within the spans of one that it has are still in that partition.
type partitioning struct {
	ByRange bool `json:"by_range,omitempty"`

	// Column and Type are of the one column that the partitions go by. Type is empty unless their bounds are known as
	// values of that.
	Column record.Field `json:"column,omitzero"`
	Type   string       `json:"type,omitempty"`

	Partitions []partition `json:"partitions,omitempty"`
}

type partition struct {
	Name  string       `json:"name"` // in lower case
	Spans record.Spans `json:"spans"`
}

// spansOf returns spans that hold all the rows of some partitions, or nil. IsExact says that they are all known.
func (p *partitioning) spansOf(names []string) (spans record.Spans, isExact bool) {
	if p == nil || p.Type == "" || names == nil {
		return nil, false
	}
	t := parseType(p.Type)
	unnamed := p.without(names).Partitions
	isExact = len(p.Partitions)-len(unnamed) == len(names)
	if !isExact && !p.ByRange {
		return nil, false
	}
	if !isExact {
		spans = record.Spans{{}}
		for _, other := range unnamed {
			spans = spans.Without(t, other.Spans)
		}
		return spans, false
	}
	var from record.Value
	for _, partition := range p.Partitions {
		own := partition.Spans
		if p.ByRange { // A range takes in those before it that have been dropped.
			own = record.Spans{{From: from, Below: own[0].Below}}
			from = own[0].Below
		}
		if slices.Contains(names, partition.Name) {
			spans = spans.With(t, own)
		}
	}
	return spans, true
}

// without returns the partitioning, which may be nil, less some partitions.
func (p *partitioning) without(names []string) *partitioning {
	if p == nil {
		return nil
	}
	left := *p
	left.Partitions = slices.DeleteFunc(slices.Clone(p.Partitions), func(p partition) bool { return slices.Contains(names, p.Name) })
	return &left
}

// column returns the place in a schema of the column that the partitions go by, or -1.
func (p *partitioning) column(schema *record.Schema) int {
	if p == nil || p.Type == "" {
		return -1
	}
	at := schema.FieldIndex(p.Column)
	if at < 0 || !schema.Columns[at].Type.SharesColumn(parseType(p.Type)) {
		return -1
	}
	return at
}

// partitionRow is one partition as information_schema has it.
type partitionRow struct{ name, method, expression, description string }

// readPartitions returns those of a table that is partitioned by ranges or lists, in order.
func (s *server) readPartitions(ctx context.Context, table record.Name) (found []partitionRow, _ error) {
	rows, err := s.control.Query(ctx, fmt.Sprintf(`
		SELECT DISTINCT PARTITION_NAME, PARTITION_METHOD, PARTITION_EXPRESSION, PARTITION_DESCRIPTION, PARTITION_ORDINAL_POSITION
		FROM information_schema.PARTITIONS
		WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s AND (PARTITION_METHOD LIKE 'RANGE%%' OR PARTITION_METHOD LIKE 'LIST%%')
		ORDER BY PARTITION_ORDINAL_POSITION`, wire.Literal(table.Namespace), wire.Literal(table.Table)))
	for _, row := range rows {
		found = append(found, partitionRow{strings.ToLower(row[0]), row[1], row[2], row[3]})
	}
	return found, err
}

// partitionExpression matches a column, or a function of one.
var partitionExpression = regexp.MustCompile("^(?:(\\w+)\\()?`([^`]+)`\\)?$")

// partitioningOf returns that of a table with some origin, or nil if it has no partitions.
func partitioningOf(rows []partitionRow, o origin) *partitioning {
	if rows == nil {
		return nil
	}
	unknown := &partitioning{ByRange: strings.HasPrefix(rows[0].method, "RANGE")}
	match := partitionExpression.FindStringSubmatch(rows[0].expression)
	if match == nil || o.column(o.spelled(match[2])) == nil {
		return unknown
	}
	function, column := strings.ToLower(match[1]), o.column(o.spelled(match[2]))
	p := &partitioning{ByRange: unknown.ByRange, Column: o.Lineage.Field(column.Name), Type: column.Type}
	if function != "" && !p.ByRange {
		return unknown
	}
	var from record.Value
	for _, row := range rows {
		if row.description == "0" && !p.ByRange { // MariaDB describes its DEFAULT partition so too.
			continue
		}
		var spans record.Spans
		for text := range strings.SplitSeq(row.description, ",") {
			value, ok := parseBound(text, function, parseType(p.Type).Kind)
			switch {
			case text == "NULL": // No key has that.
			case text == "DEFAULT" && !p.ByRange: // The partition stays unknown.
			case text == "MAXVALUE":
				spans = append(spans, record.Span{From: from})
			case !ok:
				return unknown
			case p.ByRange:
				spans = append(spans, record.Span{From: from, Below: value})
				from = value
			default:
				spans = append(spans, record.Span{From: value, Below: value})
			}
		}
		if spans != nil {
			p.Partitions = append(p.Partitions, partition{Name: row.name, Spans: spans})
		}
	}
	return p
}

const (
	secondsPerDay = 24 * 60 * 60

	// epochDays is TO_DAYS('1970-01-01').
	epochDays = 719_528
)

// parseBound returns the least value of a column for which a function, or none, gives at least a partition's bound.
func parseBound(text, function string, kind record.Kind) (_ record.Value, ok bool) {
	number, err := strconv.ParseInt(text, 10, 64)
	var at time.Time
	switch isTime := kind == record.Date || kind == record.Timestamp; {
	case function == "" && (kind == record.Int || kind == record.BigInt):
		return record.IntValue(number), err == nil
	case function == "" && kind == record.Decimal: // This is BIGINT UNSIGNED, whose large bounds MariaDB shows as negative.
		return record.IntValue(number), err == nil && number >= 0
	case function == "" && isTime:
		text = strings.Trim(text, "'")
		if at, err = time.Parse(time.DateTime, text); err != nil {
			at, err = time.Parse(time.DateOnly, text)
		}
	case function == "year" && isTime:
		at = time.Date(int(number), time.January, 1, 0, 0, 0, 0, time.UTC)
	case function == "to_days" && isTime:
		at = time.Unix((number-epochDays)*secondsPerDay, 0)
	case function == "to_seconds" && kind == record.Timestamp:
		at = time.Unix(number-epochDays*secondsPerDay, 0)
	case function == "unix_timestamp" && kind == record.TimestampTZ:
		at = time.Unix(number, 0)
	default:
		return nil, false
	}
	ok = err == nil && at.UTC().Year() >= 1 && at.UTC().Year() <= 9999
	if kind == record.Date {
		return record.IntValue(at.Unix() / secondsPerDay), ok
	}
	return record.IntValue(at.UnixMicro()), ok
}

// spansCondition picks the rows whose values in a column lie in some spans.
func spansCondition(column record.Column, spans record.Spans) string {
	name := wire.Identifier(column.Name)
	literal := func(v record.Value) string {
		switch column.Type.Kind {
		case record.Date:
			return time.Unix(v.Int()*secondsPerDay, 0).UTC().Format("'" + time.DateOnly + "'")
		case record.Timestamp, record.TimestampTZ:
			return time.UnixMicro(v.Int()).UTC().Format("'" + time.DateTime + ".000000'")
		default:
			return strconv.FormatInt(v.Int(), 10)
		}
	}
	alternatives := make([]string, len(spans))
	for i, span := range spans {
		alternatives[i] = "TRUE"
		if span.From != nil && span.From.Equal(span.Below) {
			alternatives[i] = name + " = " + literal(span.From)
			continue
		}
		if span.From != nil {
			alternatives[i] = name + " >= " + literal(span.From)
		}
		if span.Below != nil {
			alternatives[i] += " AND " + name + " < " + literal(span.Below)
		}
	}
	return "(" + strings.Join(alternatives, " OR ") + ")"
}
