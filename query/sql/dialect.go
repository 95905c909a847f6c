package sql

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/varve-cdc/varve/query/sql/internal/lex"
)

// withPlainSpaces replaces the spaces that are not ASCII, as DuckDB would, but so that their offsets can be traced.
func withPlainSpaces(text lex.Text) lex.Text {
	var edits []lex.Edit
	at := 0
	for _, token := range append(lex.Scan(text.SQL), lex.Token{Start: len(text.SQL)}) {
		between := text.SQL[at:token.Start]
		if strings.ContainsFunc(between, func(r rune) bool { return r > '~' || r == '\v' }) {
			edits = append(edits, lex.Edit{Start: at, End: token.Start, Text: " "})
		}
		at = token.End
	}
	return text.Edit(edits)
}

// withArguments puts constants in the place of $1, $2 and so on. Those that it is not given stay.
func withArguments(text lex.Text, arguments []string) lex.Text {
	var edits []lex.Edit
	for _, token := range lex.Scan(text.SQL) {
		if number := token.ParameterNumber(); number > 0 && number <= len(arguments) && arguments[number-1] != "" {
			edits = append(edits, lex.Edit{Start: token.Start, End: token.End, Text: " " + arguments[number-1] + " "})
		}
	}
	return text.Edit(edits)
}

// inDuckDBTerms respells what DuckDB does not know of PostgreSQL's SQL, or would silently take otherwise.
func inDuckDBTerms(text lex.Text) lex.Text {
	for _, rules := range [][]func(*respelling, int){
		{(*respelling).qualifier, (*respelling).collation, (*respelling).nameAt},
		{(*respelling).regexOperator, (*respelling).likeEscape, (*respelling).arrayLiteral, (*respelling).cast},
		{(*respelling).dividedExtract},
		{(*respelling).bytesLiteral, (*respelling).zonedLiteral, (*respelling).seriesOfRows, (*respelling).fractionOfSecond},
		{(*respelling).rowComparison},
	} {
		r := &respelling{text: text.SQL, tokens: lex.Scan(text.SQL)}
		for i := range r.tokens {
			for _, rule := range rules {
				rule(r, i)
			}
		}
		text = text.Edit(r.edits)
	}
	return text
}

// respelling gathers edits. Each of its rules looks at the tokens from an index on.
type respelling struct {
	text   string
	tokens lex.Tokens
	edits  []lex.Edit
}

// replace is given the indexes of the first token and the last.
func (r *respelling) replace(first, last int, text string) {
	r.edits = append(r.edits, lex.Edit{Start: r.tokens[first].Start, End: r.tokens[last].End, Text: text})
}

func (r *respelling) insert(offset int, text string) {
	r.edits = append(r.edits, lex.Edit{Start: offset, End: offset, Text: text})
}

// qualifier drops pg_catalog from operators, functions and types.
func (r *respelling) qualifier(i int) {
	ts := r.tokens
	switch {
	case ts.Spell(i, "operator", "(", "pg_catalog", ".") && ts.At(i+5).Is(")"):
		r.replace(i, i+5, " "+ts[i+4].Text+" ")
	case ts[i].Is("pg_catalog", "information_schema") && ts.At(i+1).Is(".") && (ts.At(i+3).Is("(") || r.isType(i)):
		r.replace(i, i+1, "")
	}
}

// collation drops the collations that compare bytes, as DuckDB does anyway.
func (r *respelling) collation(i int) {
	if !r.tokens[i].Is("collate") {
		return
	}
	name := i + 1
	if r.tokens.Spell(name, "pg_catalog", ".") {
		name += 2
	}
	if slices.Contains([]string{"default", "C", "POSIX"}, r.tokens.At(name).Value()) {
		r.replace(i, name, "")
	}
}

// nameAt quotes a column or an alias that is called at. That is a keyword only to DuckDB.
func (r *respelling) nameAt(i int) {
	if r.tokens[i].Is("at") && !r.tokens.Spell(i+1, "time", "zone") {
		r.replace(i, i, `"at"`)
	}
}

// regexOperator makes ~ find a match anywhere. DuckDB's needs the whole string to match.
func (r *respelling) regexOperator(i int) {
	before := r.tokens.At(i - 1)
	followsOperand := before.Is(")", "]") || before.Kind != lex.Symbol && !before.Is("select", "where", "and", "or", "not", "then", "else")
	if r.tokens[i].Is("~", "~*", "!~", "!~*") && followsOperand {
		r.replace(i, i, "@"+r.tokens[i].Text)
	}
}

// likeEscape gives a pattern that has a backslash PostgreSQL's default escape.
func (r *respelling) likeEscape(i int) {
	pattern := r.tokens.At(i + 1)
	if r.tokens[i].Is("like", "ilike") && pattern.Kind == lex.String && strings.Contains(pattern.Value(), `\`) &&
		!r.tokens.At(i+2).Is("escape", "||", "::") {
		r.insert(pattern.End, ` ESCAPE '\'`)
	}
}

var integerList = regexp.MustCompile(`^\{\s*-?\d+(\s*,\s*-?\d+)*\s*\}$`)

// arrayLiteral turns '{a,b}' into a list, where it is cast to an array or is the argument of ANY or ALL.
func (r *respelling) arrayLiteral(i int) {
	ts := r.tokens
	isCast := ts.At(i+1).Is("::", "as") && ts.Spell(i+3, "[", "]")
	isQuantified := ts.At(i-2).Is("any", "all", "some") && ts.At(i-1).Is("(") && ts.At(i+1).Is(")")
	if ts[i].Kind != lex.String || !isCast && !isQuantified {
		return
	}
	text := ts[i].Value()
	if isQuantified && integerList.MatchString(text) {
		r.replace(i, i, "["+text[1:len(text)-1]+"]")
	} else if list, ok := ListOf(text); ok {
		r.replace(i, i, list)
	}
}

// ListOf turns PostgreSQL's text of an array into a list of strings.
func ListOf(array string) (list string, ok bool) {
	var elements pgtype.Array[*string]
	if pgtype.NewMap().Scan(pgtype.TextArrayOID, pgtype.TextFormatCode, []byte(array), &elements) != nil || len(elements.Dims) > 1 {
		return "", false
	}
	items := make([]string, len(elements.Elements))
	for i, element := range elements.Elements {
		items[i] = "NULL"
		if element != nil {
			items[i] = lex.Quote(*element)
		}
	}
	return "[" + strings.Join(items, ", ") + "]", true
}

// isType reports whether a token begins the type of a cast.
func (r *respelling) isType(i int) bool {
	ts := r.tokens
	return ts.At(i-1).Is("::") || ts.At(i-1).Is("as") && ts.At(ts.Opening(i)-1).Is("cast", "try_cast")
}

// cast gives PostgreSQL's types their counterparts.
func (r *respelling) cast(i int) {
	if !r.tokens[i].IsName() || !r.isType(i) || r.tokens.At(i+1).Is("(") {
		return
	}
	switch name := r.tokens[i].Value(); name {
	case "numeric", "decimal":
		r.replace(i, i, "decimal(38, 10)") // DuckDB's has three decimals.
	case "float":
		r.replace(i, i, "double")
	case "jsonb":
		r.replace(i, i, "json")
	case "name", "regproc", "regprocedure", "sql_identifier", "character_data":
		r.replace(i, i, "text")
	case "char":
		r.replace(i, i, "varchar")
	case "oid", "xid":
		r.replace(i, i, "bigint")
	case "int2vector", "oidvector":
		r.replace(i, i, "bigint[]")
	case "regclass", "regtype", "regnamespace":
		r.objectCast(i, name)
	}
}

// objectCast stands in for the types that are both a name and a number. A string that is cast to one becomes the
// object's number, and anything else is taken for a number and becomes its name.
func (r *respelling) objectCast(i int, name string) {
	ts := r.tokens
	last := i - 2
	first := ts.Opening(i) + 1
	if ts[i-1].Is("::") {
		first = r.operandStart(last)
	}
	if first < 0 || first > last {
		return
	}
	function, result := fmt.Sprintf("pg_%s_name(", name), "text"
	if ts[first].Kind == lex.String || ts[first].Is("quote_ident") {
		function, result = fmt.Sprintf("pg_%s_number(", name), "bigint"
	}
	r.insert(ts[first].Start, function)
	r.insert(ts[last].End, ")")
	r.replace(i, i, result)
}

// operandStart returns the index at which a name, a constant, a call or a bracket that ends at an index begins.
func (r *respelling) operandStart(i int) int {
	ts := r.tokens
	if ts.At(i).Is(")") {
		i = ts.Opening(i)
		if before := ts.At(i - 1); before.IsName() && before.End == ts.At(i).Start {
			i--
		}
	}
	for ts.At(i-1).Is(".", "::") {
		i = r.operandStart(i - 2)
	}
	return i
}
