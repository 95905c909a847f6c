package sql

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/query/sql/driver"
	"github.com/varve-cdc/varve/query/sql/internal/lex"
	"github.com/varve-cdc/varve/query/sql/internal/tree"
	"github.com/varve-cdc/varve/record"
)

// plan is a query whose names are bound.
type plan struct {
	text  lex.Text // in DuckDB's terms
	query *tree.Query
	edits []lex.Edit

	// explain is the EXPLAIN in front of it, or empty.
	explain string

	// variables are the edits for the names that are variables unless they are columns.
	variables []lex.Edit

	zonedNanos []string // as in a binder
}

func (b *binder) plan(ctx context.Context, text lex.Text) (p *plan, err error) {
	defer b.connections.close()
	if err := refusePitfalls(text); err != nil {
		return nil, err
	}
	p = new(plan)
	p.text, p.explain = withoutExplain(inDuckDBTerms(withPlainSpaces(text)))
	if p.query, err = b.session.parse(ctx, p.text); err != nil {
		return nil, err
	}
	if err := guard(p.query, p.text); err != nil {
		return nil, err
	}
	if p.edits, err = b.bind(ctx, p.text, p.query); err != nil {
		return nil, err
	}
	p.zonedNanos = b.zonedNanos
	if b.variables != nil {
		p.findVariables(b.variables)
	}
	return p, nil
}

// withoutExplain cuts EXPLAIN or EXPLAIN ANALYZE from a query.
func withoutExplain(text lex.Text) (_ lex.Text, explain string) {
	tokens := lex.Scan(text.SQL)
	for _, prefix := range [][]string{{"explain", "analyze"}, {"explain", "(", "analyze", ")"}, {"explain"}} {
		if tokens.Spell(0, prefix...) && len(tokens) > len(prefix) {
			return text.Part(tokens[len(prefix)].Start, len(text.SQL)), strings.Join(prefix, " ") + " "
		}
	}
	return text, ""
}

// parse has DuckDB parse a text without binding it.
func (s *Session) parse(ctx context.Context, text lex.Text) (*tree.Query, error) {
	if at := strings.IndexByte(text.SQL, 0); at >= 0 {
		return nil, Errorf(SyntaxError, "the statement has a NUL byte").WithFix("save it as UTF-8").At(text, at)
	}
	rows, err := s.db.Query(ctx, "SELECT json_serialize_sql("+lex.Quote(text.SQL)+", skip_null := true, skip_empty := true)")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	row, err := rows.Next()
	if err != nil {
		return nil, err
	}
	q, err := tree.Read(row.At(0))
	if refusal, ok := errors.AsType[*driver.Error](err); ok {
		refusal.Position = byteOffset(text.SQL, refusal.Position)
		return nil, s.service.explain(refusal, text)
	}
	return q, err
}

// byteOffset converts the place of a syntax error, which is in characters.
func byteOffset(text string, characters int) int {
	if characters < 0 {
		return characters
	}
	for offset := range text {
		if characters == 0 {
			return offset
		}
		characters--
	}
	return len(text)
}

func (p *plan) edited() lex.Text {
	return p.text.Edit(p.edits).Edit([]lex.Edit{{Text: p.explain}})
}

// named gives a result's columns PostgreSQL's names.
func (p *plan) named(columns []driver.Column) []driver.Column {
	if p.explain != "" {
		return []driver.Column{{Column: record.Column{Name: "QUERY PLAN", Type: record.Type{Kind: record.String}}}}
	}
	tokens := lex.Scan(p.text.SQL)
	isQuoted := func(alias string) bool {
		return slices.ContainsFunc(tokens, func(t lex.Token) bool { return t.Kind == lex.QuotedName && t.Value() == alias })
	}
	given := make([]string, len(columns))
	for i, column := range columns {
		given[i] = column.Name
	}
	columns = slices.Clone(columns)
	for i, name := range p.query.ColumnNames(given, isQuoted) {
		columns[i].Name = name
		if leafOf(columns[i].Type).Kind == record.TimestampNS && slices.Contains(p.zonedNanos, name) {
			columns[i].Type = withLeaf(columns[i].Type, record.TimestampTZNS)
		}
	}
	return columns
}

func (p *plan) findVariables(variables Variables) {
	tokens := lex.Scan(p.text.SQL)
	for _, column := range p.query.Columns {
		first, found := tokens.StartingAt(column.Offset)
		if literal, isVariable := variables(column.Parts); found && isVariable {
			last := tokens.At(first + 2*(len(column.Parts)-1))
			p.variables = append(p.variables, lex.Edit{Start: column.Offset, End: last.End, Text: literal})
		}
	}
}

// substituteVariable puts a variable's value where DuckDB has found no column, and reports whether to try again.
// So a column goes before a variable of its name, and only DuckDB need know which columns are in scope.
func (p *plan) substituteVariable(err error, tried lex.Text) bool {
	refusal, ok := errors.AsType[*driver.Error](err)
	if !ok || refusal.Class != "Binder" || len(p.variables) == 0 {
		return false
	}
	at := slices.IndexFunc(p.variables, func(e lex.Edit) bool {
		return refusal.Position >= 0 && p.text.Origin(e.Start) == tried.Origin(refusal.Position)
	})
	if at < 0 { // Some clauses take no columns at all, and say so with no place.
		p.edits = append(p.edits, p.variables...)
		p.variables = nil
		return true
	}
	p.edits = append(p.edits, p.variables[at])
	p.variables = slices.Delete(p.variables, at, at+1)
	return true
}

// planLines gives a row for each line of an EXPLAIN, as PostgreSQL does. DuckDB's has the whole plan in its second column.
type planLines struct {
	driver.Rows
	lines []string
}

func (p *planLines) Next() (record.Row, error) {
	if len(p.lines) == 0 {
		row, err := p.Rows.Next()
		if err != nil {
			return nil, err
		}
		p.lines = strings.Split(strings.TrimRight(string(row.At(1)), "\n"), "\n")
	}
	line := p.lines[0]
	p.lines = p.lines[1:]
	return record.NewRow(record.StringValue(line)), nil
}
