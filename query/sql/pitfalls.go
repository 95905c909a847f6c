package sql

import (
	"regexp"
	"strings"

	"github.com/varve-cdc/varve/query/sql/internal/lex"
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
