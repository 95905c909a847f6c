package sql

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/query"
	"github.com/varve-cdc/varve/query/sql/internal/lex"
	"github.com/varve-cdc/varve/query/sql/internal/pgcatalog"
	"github.com/varve-cdc/varve/query/sql/internal/tree"
	"github.com/varve-cdc/varve/record"
)

// binder gives the names in one statement their meaning.
type binder struct {
	session     *Session
	connections connections
	now         time.Time
	variables   Variables

	// scanner is nil where the statement is only described. Its tables then have no rows.
	scanner *scanner

	commits map[*target]*query.Commit
	catalog *pgcatalog.Catalog

	// ranges has those outside which the query needs no row of a reading.
	ranges map[*query.Reading][]record.Range

	// enums has the labels of those columns that are enums, by their names in lower case.
	enums map[string][]string

	tables  []string // the names of those that are read
	notices []string

	// columnNames are all those of the tables that keepNamed was given, for the hint to a misspelled one.
	columnNames []string

	// zonedNanos names the columns of those tables that are timestamptz_ns.
	zonedNanos []string
}

func (s *Session) newBinder(scanner *scanner) *binder {
	return &binder{
		session: s, connections: connections{}, now: s.now(), scanner: scanner,
		ranges: map[*query.Reading][]record.Range{}, enums: map[string][]string{},
	}
}

// mention is a place where a query names a relation.
type mention struct {
	relation
	tree.Table

	// first and last are the indexes of its tokens, without the alias.
	first, last int

	// instant is what as_of was given. It is empty for a plain name.
	instant string

	// words are all the names in the query, in lower case, if it uses no other column of the table. Otherwise it is nil.
	words map[string]bool
}

// ownName returns what the query calls the table, unless it gives it an alias.
func (m *mention) ownName() string {
	if m.IsFunction {
		return m.name.Table
	}
	return m.Name()
}

// bind returns the edits that put a SELECT in the place of each table.
func (b *binder) bind(ctx context.Context, text lex.Text, q *tree.Query) ([]lex.Edit, error) {
	tokens := lex.Scan(text.SQL)
	var mentions []*mention
	var edits []lex.Edit
	for _, table := range q.Tables {
		m, err := b.find(ctx, text, tokens, table)
		switch {
		case err != nil:
			return nil, placed(err, text, table.Offset)
		case m.last >= 0:
			mentions = append(mentions, m)
		default:
			edits = append(edits, nameColumnAfterAlias(tokens, m)...)
		}
	}
	if err := b.pin(ctx, mentions); err != nil {
		return nil, err
	}
	if err := b.refuseNullRow(text, tokens, mentions); err != nil {
		return nil, err
	}
	latest, err := b.latestInstant(ctx, mentions)
	if err != nil {
		return nil, err
	}
	words := wordsOf(tokens)
	for _, m := range mentions {
		if q.NamesAllThatItUses(m.Table, m.ownName()) {
			m.words = words
		}
		scan, err := b.selectOf(ctx, m, latest)
		if err != nil {
			return nil, placed(err, text, m.Offset)
		}
		edits = append(edits, replacement(tokens, m, scan))
		edits = append(edits, unqualify(tokens, q, m)...)
	}
	return append(edits, b.typeLabels(tokens)...), b.defineFunctions(ctx, q)
}

// placed gives an error a place, unless it has one.
func placed(err error, text lex.Text, offset int) error {
	e := AsError(err)
	if e.Offset >= 0 {
		return e
	}
	return e.At(text, offset)
}

// find resolves an item of a FROM. A table function other than as_of is left as it is, and has no last token.
func (b *binder) find(ctx context.Context, text lex.Text, tokens lex.Tokens, table tree.Table) (m *mention, err error) {
	m = &mention{Table: table, last: -1}
	var found bool
	if m.first, found = tokens.StartingAt(table.Offset); !found {
		return nil, Errorf(FeatureNotSupported, "cannot tell where the query names %q", table.Name()).
			WithFix("name it in a plain FROM")
	}
	switch {
	case table.IsFunction && strings.EqualFold(table.Name(), asOfFunction):
		err = b.findAsOf(ctx, text, tokens, m)
	case !table.IsFunction:
		m.last = m.first + 2*(len(table.Parts)-1)
		parts, ok := partsOf(tokens[m.first:min(m.last+1, len(tokens))])
		if !ok {
			return nil, Errorf(InsufficientPrivilege, "%q is not the name of a table, and files cannot be read", table.Name()).
				WithFix("read the pipeline's tables by their names; a name goes in double quotes")
		}
		m.relation, err = b.resolve(ctx, parts)
	}
	return m, err
}

// partsOf reads tokens that are all one name, such as public."Orders".
func partsOf(tokens lex.Tokens) (parts []string, ok bool) {
	for _, part := range tokens.Split(".") {
		if len(part) != 1 || !part[0].IsName() {
			return nil, false
		}
		parts = append(parts, part[0].Value())
	}
	return parts, true
}

func (b *binder) findAsOf(ctx context.Context, text lex.Text, tokens lex.Tokens, m *mention) (err error) {
	m.last = tokens.Closing(m.first + 1)
	arguments := tokens[m.first+2 : m.last].Split(",")
	if len(arguments) != 2 || len(arguments[0]) != 1 || arguments[0][0].Kind != lex.String {
		return Errorf(UndefinedFunction, "as_of takes a table's name as a string, and an instant").
			WithFix("write as_of('public.orders', '2h ago')")
	}
	name := arguments[0][0].Value()
	parts, ok := partsOf(lex.Scan(name))
	if !ok {
		parts = strings.Split(name, ".")
	}
	if m.relation, err = b.resolve(ctx, parts); err != nil {
		return err
	}
	if m.kind != tableRows {
		return Errorf(WrongObjectType, "%s has no instants", name).WithFix("give as_of the name of a captured table")
	}
	instant := arguments[1]
	if slices.ContainsFunc(instant, func(t lex.Token) bool { return t.Kind == lex.Parameter }) && b.scanner == nil {
		m.instant = "now"
		return nil
	}
	if len(instant) == 1 && instant[0].Kind == lex.String {
		m.instant = instant[0].Value()
	} else if m.instant, err = b.evaluate(ctx, text.Part(instant[0].Start, instant[len(instant)-1].End)); err != nil {
		return err
	}
	if strings.TrimSpace(m.instant) == "" {
		return Errorf(InvalidParameterValue, "the instant of as_of is NULL or empty").WithFix("for the latest, give 'now'")
	}
	return nil
}

// evaluate returns the text of an expression's value, or "" for NULL.
func (b *binder) evaluate(ctx context.Context, expression lex.Text) (string, error) {
	statement := expression.Edit([]lex.Edit{{Text: "SELECT "}})
	run, err := b.session.startQuery(ctx, statement, b.variables)
	if err != nil {
		return "", err
	}
	defer run.close()
	row, err := run.next()
	if err != nil || row.At(0) == nil {
		return "", err
	}
	return run.columns[0].Type.Format(row.At(0)), nil
}

// pin opens all the tables of each target together.
func (b *binder) pin(ctx context.Context, mentions []*mention) error {
	names := map[*target][]record.Name{}
	for _, m := range mentions {
		switch m.kind {
		case tableRows, tableHistory:
			names[m.target] = append(names[m.target], m.name)
		case bookkeeping:
			names[m.target] = slices.Clip(names[m.target])
		}
	}
	b.commits = map[*target]*query.Commit{}
	for t, tables := range names {
		commit, err := b.connections.pin(ctx, t, tables)
		if errors.Is(err, merge.ErrNoTable) {
			t.forgetNames()
		}
		if err != nil {
			return err
		}
		b.commits[t] = commit
		for _, name := range commit.Ahead {
			if err := b.warn(name.String() + " holds a batch that the other tables of its flow do not have yet"); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *binder) viewOf(r relation) *query.View { return b.commits[r.target].Views[r.name] }

// instantOf returns the instant as it was written, or "" for the latest.
func (b *binder) instantOf(m *mention) string {
	instant := m.instant
	if instant == "" {
		instant = b.session.settings.values[AsOfSetting]
	}
	if strings.EqualFold(strings.TrimSpace(instant), "now") {
		return ""
	}
	return instant
}

func (b *binder) read(m *mention, latest record.Stamp) (*query.Reading, error) {
	view := b.viewOf(m.relation)
	instant := b.instantOf(m)
	switch {
	case m.kind == tableHistory:
		return view.ReadHistory()
	case instant != "" && view.Sequence == nil:
		return nil, Errorf(WrongObjectType, "%s is a Type 1 table, which keeps only its current rows", m.name).
			WithFix("read those with as_of(%s, 'now'), or capture the table with stored_as_scd_type: 2", lex.Quote(pgcatalog.Spell(m.name)))
	case instant == "" && view.Stamped() && latest != 0:
		instant = latest.String()
	}
	return view.ReadAt(instant, b.now)
}

// selectOf returns the SELECT that stands for a mention.
func (b *binder) selectOf(ctx context.Context, m *mention, latest record.Stamp) (string, error) {
	switch m.kind {
	case systemCatalog:
		return b.selectOfCatalog(ctx, m.name)
	case bookkeeping:
		table := bookkeepingTables()[m.name.Table]
		if b.scanner == nil {
			return noRows(table.columns), nil
		}
		return b.scanner.spool(table.columns, eachOf(table.rows(b.commits[m.target])))
	}
	reading, err := b.read(m, latest)
	if err != nil {
		return "", err
	}
	scan, err := b.scan(ctx, m, reading)
	if err != nil {
		return "", err
	}
	scan, err = b.withPrinted(ctx, scan, reading)
	return b.withZones(scan, reading.Columns), err
}

func (b *binder) scan(ctx context.Context, m *mention, reading *query.Reading) (string, error) {
	if b.scanner == nil {
		return noRows(reading.Columns), nil
	}
	if err := b.report(reading); err != nil {
		return "", err
	}
	if scan, err := b.fromCache(ctx, m, reading); scan != "" || err != nil {
		return scan, err
	}
	b.ranges[reading] = withoutPrinted(rangesOf(m.Bounds, reading.Columns, b.session.settings.location.String()), reading)
	reading.Narrow(b.ranges[reading])
	if m.words != nil {
		b.keepNamed(reading, m.words)
	}
	return b.scanner.scan(ctx, m.target, reading)
}

func wordsOf(tokens lex.Tokens) map[string]bool {
	words := map[string]bool{}
	for _, token := range tokens {
		if token.IsName() {
			words[strings.ToLower(token.Value())] = true
		}
	}
	return words
}

// keepNamed leaves a reading the columns that are among some words, and at least one. DuckDB would not read the
// others from a file either, but it would bind them, and a spool would copy them.
func (b *binder) keepNamed(r *query.Reading, words map[string]bool) {
	all, places := DistinctNames(r.Columns), r.Places
	r.Columns, r.Places = nil, nil
	for i, column := range all {
		b.columnNames = append(b.columnNames, column.Name)
		if words[strings.ToLower(column.Name)] {
			r.Columns = append(r.Columns, column)
			r.Places = append(r.Places, places[i])
		}
	}
	if r.Columns == nil {
		r.Columns, r.Places = all[:1], places[:1]
	}
}

// report notes that a table is read, and what the user should know of it.
func (b *binder) report(r *query.Reading) error {
	if !slices.Contains(b.tables, r.Name.String()) {
		b.tables = append(b.tables, r.Name.String())
	}
	if r.Flow == "" {
		b.notice(r.Name.String() + " belongs to no flow, so it gets no more changes")
	}
	for i, column := range DistinctNames(r.Columns) {
		if own := r.Columns[i].Name; own != column.Name {
			b.notice("SQL ignores the case of names, so the column " + lex.QuoteName(own) + " of " + r.Name.String() +
				" is called " + lex.QuoteName(column.Name))
		}
	}
	for _, warning := range r.Warnings {
		if err := b.warn(warning); err != nil {
			return err
		}
	}
	return nil
}

func (b *binder) notice(message string) {
	if !slices.Contains(b.notices, message) {
		b.notices = append(b.notices, message)
	}
}

// warn says why a result may be wrong, or refuses the query for it.
func (b *binder) warn(message string) error {
	if b.session.settings.values[IncompleteSetting] == "error" && b.scanner != nil {
		return Errorf(NotInRequiredState, "%s", message).
			WithFix("choose another instant, or SET %s = 'notice'", IncompleteSetting)
	}
	b.notice(message)
	return nil
}

// replacement puts a SELECT in the place of a mention, under the name that the query knows it by.
func replacement(tokens lex.Tokens, m *mention, scan string) lex.Edit {
	edit := lex.Edit{Start: tokens[m.first].Start, End: tokens[m.last].End, Text: "(" + scan + ")"}
	before := tokens.At(m.first - 1)
	if before.Is("describe", "desc", "summarize", "show") {
		return edit
	}
	if m.Alias == "" {
		edit.Text += " AS " + lex.QuoteName(m.ownName())
	}
	if before.Is("table") {
		edit.Start = before.Start
		edit.Text = "FROM " + edit.Text
	} else if before.Is("only") {
		edit.Start = before.Start
	}
	return edit
}

// unqualify drops the namespace from a column that is written public.orders.id, since the table is now a subquery.
func unqualify(tokens lex.Tokens, q *tree.Query, m *mention) (edits []lex.Edit) {
	for _, column := range q.Columns {
		table := len(column.Parts) - 2
		first, found := tokens.StartingAt(column.Offset)
		if found && table > 0 && m.Alias == "" && strings.EqualFold(column.Parts[table], m.Name()) &&
			strings.EqualFold(column.Parts[table-1], m.name.Namespace) {
			edits = append(edits, lex.Edit{Start: column.Offset, End: tokens.At(first + 2*table).Start})
		}
	}
	return edits
}

// nameColumnAfterAlias has `generate_series(1, 3) n` call its column n, as in PostgreSQL.
func nameColumnAfterAlias(tokens lex.Tokens, m *mention) []lex.Edit {
	alias := tokens.Closing(m.first+1) + 1
	if tokens.At(alias).Is("as") {
		alias++
	}
	token := tokens.At(alias)
	if !tokens[m.first].Is("generate_series", "unnest") || !strings.EqualFold(token.Value(), m.Alias) || m.Alias == "" ||
		tokens.At(alias+1).Is("(") {
		return nil
	}
	return []lex.Edit{{Start: token.End, End: token.End, Text: "(" + token.Text + ")"}}
}
