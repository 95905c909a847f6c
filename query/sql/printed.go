package sql

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/printed"
	"github.com/varve-cdc/varve/query"
	"github.com/varve-cdc/varve/query/sql/internal/lex"
	"github.com/varve-cdc/varve/record"
)

// Some of a database's types are stored as the text that it prints. As text, 9.5 would be more than 100. So a query sees
// them as DuckDB's nearest types. Which that is depends on the values, so they are looked at first.

// usualScale is that of a number whose values have not been looked at.
const usualScale = 10

// withoutPrinted drops the ranges of printed columns, whose text is in another order than their values.
func withoutPrinted(ranges []record.Range, r *query.Reading) []record.Range {
	types := r.Printed()
	return slices.DeleteFunc(ranges, func(of record.Range) bool { return types[of.Column].Kind != "" })
}

// withPrinted returns a table's scan with its printed columns in their types.
func (b *binder) withPrinted(ctx context.Context, scan string, r *query.Reading) (string, error) {
	types := r.Printed()
	var replaced []string
	for i, column := range DistinctNames(r.Columns) {
		name := lex.QuoteName(column.Name)
		var value, problem string
		var err error
		switch t := types[r.Columns[i].Name]; t.Kind {
		case printed.Number:
			value, problem, err = b.asNumber(ctx, name, scan, r)
		case printed.Padded:
			value = fmt.Sprintf("rtrim(%s, ' ')", name)
		case printed.Interval:
			value, problem, err = b.castIfAllCan(ctx, fmt.Sprintf("replace(%s, '+', '')", name), "interval", scan, r)
		case printed.Enum:
			value, problem, err = b.castIfAllCan(ctx, name, enumOf(t.Labels), scan, r)
			b.enums[strings.ToLower(column.Name)] = t.Labels
		default:
			continue
		}
		if err == nil && problem != "" {
			err = b.warn(fmt.Sprintf("the column %s of %s %s", name, r.Name, problem))
		}
		if err != nil {
			return "", err
		}
		if value != "" {
			replaced = append(replaced, value+" AS "+name)
		}
	}
	return withReplaced(scan, replaced), nil
}

func enumOf(labels []string) string {
	list := lex.QuoteList(labels)
	return "ENUM(" + list[1:len(list)-1] + ")"
}

// typeLabels gives the strings that bound an enum's column its type. DuckDB would compare the column as text.
func (b *binder) typeLabels(ts lex.Tokens) (edits []lex.Edit) {
	orders := []string{"<", "<=", ">", ">="}
	for i, token := range ts {
		labels := b.enums[strings.ToLower(token.Value())]
		if !token.IsName() || labels == nil {
			continue
		}
		first := i
		for ts.At(first - 1).Is(".") {
			first -= 2
		}
		var bounds []lex.Token
		if ts.At(first - 1).Is(orders...) {
			bounds = append(bounds, ts.At(first-2))
		}
		switch {
		case ts.At(i + 1).Is(orders...):
			bounds = append(bounds, ts.At(i+2))
		case ts.Spell(i+1, "between"):
			bounds = append(bounds, ts.At(i+2), ts.At(i+4))
		case ts.Spell(i+1, "not", "between"):
			bounds = append(bounds, ts.At(i+3), ts.At(i+5))
		}
		for _, bound := range bounds {
			if bound.Kind == lex.String && slices.Contains(labels, bound.Value()) {
				edits = append(edits, lex.Edit{Start: bound.End, End: bound.End, Text: "::" + enumOf(labels)})
			}
		}
	}
	return edits
}

// asNumber returns a column as a decimal that has the places of its longest value. If none holds all the values, it says so.
func (b *binder) asNumber(ctx context.Context, name, scan string, r *query.Reading) (value, problem string, _ error) {
	asDecimal := func(scale int64) string {
		return fmt.Sprintf("TRY_CAST(%s AS decimal(%d, %d))", name, record.MaxPrecision, scale)
	}
	if b.scanner == nil {
		return asDecimal(usualScale), "", nil
	}
	found, err := b.measure(ctx, scan, r,
		fmt.Sprintf("max(length(ltrim(split_part(%s, '.', 1), '-0')))", name),
		fmt.Sprintf("max(length(split_part(%s, '.', 2)))", name),
		fmt.Sprintf("count(%s) - count(TRY_CAST(%[1]s AS decimal(%d, 0)))", name, record.MaxPrecision))
	if err != nil {
		return "", "", err
	}
	switch whole, places, others := found[0], found[1], found[2]; {
	case others > 0:
		return "", fmt.Sprintf("has a value that is no number of %d digits, so it is compared as text", record.MaxPrecision), nil
	case whole+places > record.MaxPrecision:
		scale := max(record.MaxPrecision-whole-1, 0) // Rounding may add a digit.
		return asDecimal(scale), fmt.Sprintf("is rounded to %d places", scale), nil
	default:
		return asDecimal(places), "", nil
	}
}

// castIfAllCan returns a text as a value of some type, or else says why not.
func (b *binder) castIfAllCan(ctx context.Context, text, typeName, scan string, r *query.Reading) (value, problem string, _ error) {
	value = fmt.Sprintf("TRY_CAST(%s AS %s)", text, typeName)
	if b.scanner == nil {
		return value, "", nil
	}
	found, err := b.measure(ctx, scan, r, fmt.Sprintf("count(%s) - count(%s)", text, value))
	if err != nil || found[0] == 0 {
		return value, "", err
	}
	return "", "has a value that its present type lacks, so it is compared as text", nil
}

// measure returns some totals, which are integers, of those of a scan's rows that can bear on the query's result.
func (b *binder) measure(ctx context.Context, scan string, r *query.Reading, totals ...string) ([]int64, error) {
	conditions := []string{"true"}
	for _, within := range b.ranges[r] {
		at := record.ColumnIndex(r.Columns, within.Column)
		if at < 0 {
			continue
		}
		column := DistinctNames(r.Columns)[at]
		if within.Min != nil {
			conditions = append(conditions, lex.QuoteName(column.Name)+" >= "+Literal(column.Type, within.Min))
		}
		if within.Max != nil {
			conditions = append(conditions, lex.QuoteName(column.Name)+" <= "+Literal(column.Type, within.Max))
		}
	}
	items := make([]string, len(totals))
	for i, total := range totals {
		items[i] = fmt.Sprintf("CAST(coalesce(%s, 0) AS bigint)", total)
	}
	rows, err := b.session.db.Query(ctx,
		fmt.Sprintf("SELECT %s FROM (%s) WHERE %s", strings.Join(items, ", "), scan, strings.Join(conditions, " AND ")))
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	row, err := rows.Next()
	if err != nil {
		return nil, err
	}
	found := make([]int64, len(totals))
	for i := range found {
		found[i] = row.At(i).Int()
	}
	return found, nil
}

// listedColumns returns those of a reading as the catalog lists them.
func listedColumns(r *query.Reading) []record.Column {
	types := r.Printed()
	columns := DistinctNames(r.Columns)
	for i, column := range r.Columns {
		if types[column.Name].Kind == printed.Number {
			columns[i].Type = record.Type{Kind: record.Decimal, Precision: record.MaxPrecision, Scale: usualScale}
		}
	}
	return columns
}
