package sql

import (
	"fmt"
	"slices"

	"github.com/varve-cdc/varve/query/sql/internal/lex"
	"github.com/varve-cdc/varve/query/sql/internal/tree"
)

// As in PostgreSQL, a division of integers drops its fraction. So what PostgreSQL has as a numeric, and DuckDB as an
// integer, must be widened before it is divided.

// divisionByZero is the message of that error.
const divisionByZero = "division by zero"

// division returns the macro that makes a divisor of zero an error, where DuckDB gives NULL. That cannot be done in a query
// with an aggregate's FILTER, since DuckDB also computes the argument for the rows that the filter turns down.
func division(q *tree.Query) string {
	if q.Filters {
		return "(a, b) AS divide(a, b)"
	}
	return fmt.Sprintf("(a, b) AS divide(a, CASE WHEN b = 0 AND a IS NOT NULL THEN error('%s') ELSE b END)", divisionByZero)
}

// dividedExtract widens an extract(…) that stands beside a division.
func (r *respelling) dividedExtract(i int) {
	ts := r.tokens
	if !ts[i].Is("extract", "date_part") || !ts.At(i+1).Is("(") {
		return
	}
	if last := ts.Closing(i + 1); last < len(ts) && (ts.At(i-1).Is("/") || ts.At(last+1).Is("/")) {
		r.insert(ts[i].Start, "CAST(")
		r.insert(ts[last].End, " AS double)")
	}
}

// withWideSums widens each sum of bigints, in a query that divides. DuckDB gives sums of all integers one type, so the
// argument's is found by binding the query with it in a function that takes a bigint, and in one that takes only an int.
func (s *Session) withWideSums(text lex.Text) lex.Text {
	tokens := lex.Scan(text.SQL)
	if !slices.ContainsFunc(tokens, func(t lex.Token) bool { return t.Is("/") }) {
		return text
	}
	var edits []lex.Edit
	for i := range tokens {
		if !tokens.Spell(i, "sum", "(") {
			continue
		}
		argument := tokens[i+2 : tokens.Closing(i+1)]
		if argument.At(0).Is("distinct", "all") {
			argument = argument[1:]
		}
		if len(argument) == 0 {
			continue
		}
		start, end := argument[0].Start, argument[len(argument)-1].End
		isTakenBy := func(function string) bool {
			probe := fmt.Sprintf("length(CAST(%s(%s) AS text))", function, argument.In(text.SQL))
			_, _, err := s.db.Describe(text.Edit([]lex.Edit{{Start: start, End: end, Text: probe}}).SQL)
			return err == nil
		}
		if isTakenBy("make_timestamp") && !isTakenBy("chr") {
			edits = append(edits, lex.Edit{Start: start, End: start, Text: "CAST("}, lex.Edit{Start: end, End: end, Text: " AS decimal(38, 0))"})
		}
	}
	return text.Edit(edits)
}
