package sql

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/query/sql/internal/lex"
	"github.com/varve-cdc/varve/record"
)

// DuckDB takes these spellings of PostgreSQL's, and means something else by them. Each is respelled, or else refused.

var (
	hexBytes         = regexp.MustCompile(`^\\x([0-9a-fA-F]{2}){2,}$`)
	hexByte          = regexp.MustCompile(`[0-9a-fA-F]{2}`)
	timeWithZone     = regexp.MustCompile(`^(\d{4}-\d\d-\d\d[T ]\d\d:\d\d)(:\d\d(?:\.\d+)?)? ?(Z|[+-]\d\d(?::?\d\d)?)$`)
	formatSpecifier  = regexp.MustCompile(`%[-\d$*]*[sIL]`)
	zoneOfHoursAlone = regexp.MustCompile(`(?i)^(?:GMT|UTC)?[+-]\d`)
)

// bytesLiteral gives each byte of '\x00ff' its own escape, where it is cast to bytes or is compared.
func (r *respelling) bytesLiteral(i int) {
	ts := r.tokens
	isTyped := ts.At(i-1).Is("bytea") || ts.At(i+1).Is("::", "as") && ts.At(i+2).Is("bytea")
	isCompared := ts.At(i-1).Is("=", "<>", "!=", "<", "<=", ">", ">=") || ts.At(i+1).Is("=", "<>", "!=") ||
		ts.At(i-1).Is("(", ",") && ts.At(ts.Opening(i)-1).Is("in")
	if ts[i].Kind == lex.String && hexBytes.MatchString(ts[i].Value()) && (isTyped || isCompared && !ts.At(i+1).Is("::")) {
		r.replace(i, i, lex.Quote(hexByte.ReplaceAllString(ts[i].Value()[2:], `\x$0`))+"::blob")
		if ts.At(i - 1).Is("bytea") {
			r.replace(i-1, i-1, "")
		}
	}
}

// zonedLiteral gives a timestamptz its seconds, and takes out a space before its zone.
func (r *respelling) zonedLiteral(i int) {
	ts := r.tokens
	isTyped := ts.At(i-1).Is("timestamptz", "zone") || ts.At(i+1).Is("::", "as") && ts.At(i+2).Is("timestamptz", "timestamp")
	if ts[i].Kind != lex.String || !isTyped {
		return
	}
	if parts := timeWithZone.FindStringSubmatch(ts[i].Value()); parts != nil {
		if parts[2] == "" {
			parts[2] = ":00"
		}
		r.replace(i, i, lex.Quote(strings.Join(parts[1:], "")))
	}
}

// seriesOfRows has generate_series give rows where it is an entry of a SELECT. DuckDB's gives an array there.
func (r *respelling) seriesOfRows(i int) {
	ts := r.tokens
	if !ts.Spell(i, "generate_series", "(") || !ts.At(i-1).Is("select", "distinct", ",") {
		return
	}
	clause := i - 1
	for clause >= 0 && !ts[clause].Is("select", "from", "(", "[") {
		if ts[clause].Is(")", "]") {
			clause = ts.Opening(clause)
		}
		clause--
	}
	if last := ts.Closing(i + 1); ts.At(clause).Is("select") && last < len(ts) {
		r.insert(ts[i].Start, "unnest(")
		r.insert(ts[last].End, ")")
	}
}

// fractionOfSecond keeps that in what is extracted as the second.
func (r *respelling) fractionOfSecond(i int) {
	ts := r.tokens
	field := ts.At(i + 2)
	isSecond := strings.EqualFold(field.Value(), "second") || strings.EqualFold(field.Value(), "seconds")
	if !ts[i].Is("extract", "date_part") || !ts.At(i+1).Is("(") || !isSecond || ts.Closing(i+1) == len(ts) {
		return
	}
	r.insert(ts[i].Start, "(")
	r.replace(i+2, i+2, "'microseconds'")
	r.insert(ts[ts.Closing(i+1)].End, " * 0.000001)")
}

// rowComparison spells out (a, b) < (c, d), so that a NULL makes it unknown. To DuckDB that is a row's greatest value.
func (r *respelling) rowComparison(i int) {
	ts := r.tokens
	before := ts.At(i - 1)
	startsCondition := before.Is("(", ",", "select", "where", "on", "having", "and", "or", "not", "when", "then", "else")
	if !ts[i].Is("(") || !startsCondition {
		return
	}
	closing := ts.Closing(i)
	operator := ts.At(closing + 1)
	if !operator.Is("=", "<>", "!=", "<", "<=", ">", ">=") || !ts.At(closing+2).Is("(") || ts.Closing(closing+2) == len(ts) {
		return
	}
	last := ts.Closing(closing + 2)
	left, right := ts[i+1:closing].Split(","), ts[closing+3:last].Split(",")
	isQuery := func(first int) bool { return ts.At(first).Is("select", "with", "values", "from") }
	if len(left) < 2 || len(left) != len(right) || isQuery(i+1) || isQuery(closing+3) {
		return
	}
	compare := func(n int, operator string) string {
		return "(" + left[n].In(r.text) + ") " + operator + " (" + right[n].In(r.text) + ")"
	}
	condition := compare(len(left)-1, operator.Text)
	for n := len(left) - 2; n >= 0; n-- {
		switch {
		case operator.Is("="):
			condition = compare(n, "=") + " AND " + condition
		case operator.Is("<>", "!="):
			condition = compare(n, "<>") + " OR " + condition
		default:
			condition = compare(n, operator.Text[:1]) + " OR " + compare(n, "=") + " AND (" + condition + ")"
		}
	}
	r.replace(i, last, "("+condition+")")
}

// refuseNullRow is for `t IS NULL`, where t is a table and no column. DuckDB's row is never NULL.
func (b *binder) refuseNullRow(text lex.Text, ts lex.Tokens, mentions []*mention) error {
	for i, token := range ts {
		if !token.IsName() || ts.At(i-1).Is(".") || !ts.Spell(i+1, "is", "null") && !ts.Spell(i+1, "is", "not", "null") {
			continue
		}
		isNamed := func(column record.Column) bool { return strings.EqualFold(column.Name, token.Value()) }
		isTable, isColumn := false, false
		for _, m := range mentions {
			if m.kind == tableRows || m.kind == tableHistory {
				isTable = isTable || strings.EqualFold(cmp.Or(m.Alias, m.ownName()), token.Value())
				isColumn = isColumn || slices.ContainsFunc(b.viewOf(m.relation).Columns, isNamed)
			}
		}
		if isTable && !isColumn {
			return Errorf(FeatureNotSupported, "a whole row cannot be tested for NULL").
				WithFix("test a column of it which is never NULL, such as its key; or give the table another alias").At(text, token.Start)
		}
	}
	return nil
}

// refusePitfalls is for those that have no counterpart.
func refusePitfalls(text lex.Text) error {
	ts := lex.Scan(text.SQL)
	for i, token := range ts {
		if what, fix := pitfallAt(ts, i); what != "" {
			return Errorf(FeatureNotSupported, "%s is not supported", what).WithFix("%s", fix).At(text, token.Start)
		}
	}
	return nil
}

func pitfallAt(ts lex.Tokens, i int) (what, fix string) {
	var arguments []lex.Tokens
	if ts[i].IsName() && ts.At(i+1).Is("(") {
		arguments = ts[i+2 : ts.Closing(i+1)].Split(",")
	}
	isCall := func(names ...string) bool { return arguments != nil && ts[i].Is(names...) }
	switch {
	case ts.Spell(i, "similar", "to"):
		return "SIMILAR TO", "use LIKE, or ~ with a regular expression"
	case ts.Spell(i, "between", "symmetric"):
		return "BETWEEN SYMMETRIC", "write BETWEEN least(a, b) AND greatest(a, b)"
	case isCall("regexp_matches"):
		return "regexp_matches", "use regexp_extract for the match, or ~ for whether there is one"
	case isCall("format") && arguments[0].At(0).Kind == lex.String && formatSpecifier.MatchString(arguments[0][0].Value()):
		return "format with %s", "write {} for each value, or use concat"
	case isCall("count") && len(arguments[0]) > 2 && arguments[0].Spell(len(arguments[0])-2, ".", "*"):
		return "a count of whole rows", "count a column of that table which is never NULL, such as its key"
	case isCall("substr", "substring") && len(arguments) > 1 && arguments[1].At(0).Is("-"):
		return "a substring from before the start", "count from 1, or use right"
	case isCall("varchar", "char", "character", "varying", "bpchar") && ts.At(i-1).Is("::", "as", "character"):
		return "a cast to text of some length", "cast to text, and cut it with left"
	case ts.Spell(i, "at", "time", "zone") && ts.At(i+3).Kind == lex.String && zoneOfHoursAlone.MatchString(ts[i+3].Value()):
		return "a time zone that is given by its hours", "name one, such as 'Europe/Moscow' or 'Etc/GMT-3'"
	default:
		return "", ""
	}
}
