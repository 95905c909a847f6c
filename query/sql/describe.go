package sql

import (
	"cmp"
	"context"
	"slices"

	"github.com/varve-cdc/varve/query/sql/driver"
	"github.com/varve-cdc/varve/query/sql/internal/lex"
	"github.com/varve-cdc/varve/record"
)

// Description is what a statement takes and gives.
type Description struct {
	// Parameters have no kind where their type cannot be told.
	Parameters []driver.Column

	Columns []driver.Column
}

// CountParameters returns the greatest number of a parameter in a statement.
func (st Statement) CountParameters() (count int) {
	for _, token := range lex.Scan(st.Text.SQL) {
		count = max(count, token.ParameterNumber())
	}
	return count
}

// Describe binds a statement without running it. It is given an argument of the right type for each parameter whose
// type the client has declared, and "" for the others.
func (s *Session) Describe(ctx context.Context, statement Statement) (*Description, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	d := &Description{Parameters: make([]driver.Column, statement.CountParameters())}
	c := newCommand(withArguments(statement.Text, statement.Arguments))
	var err error
	switch {
	case c.peek().Is("show") || c.peek().Is("fetch"):
		d.Columns, err = s.columnsOfCommand(ctx, c)
	case c.skip("declare"):
		if _, err = readCursorOptions(c); err == nil {
			err = s.describeQuery(ctx, c.remainder(), d)
			d.Columns = nil
		}
	case !isCommand(c.peek()):
		err = s.describeQuery(ctx, c.text, d)
	}
	if err != nil {
		return nil, AsError(err)
	}
	return d, nil
}

// columnsOfCommand is for SHOW and FETCH, which change nothing until their rows are read.
func (s *Session) columnsOfCommand(ctx context.Context, c *command) ([]driver.Column, error) {
	result, err := s.execute(ctx, c)
	if err != nil {
		return nil, err
	}
	if result.close != nil {
		result.close()
	}
	return result.Columns, nil
}

// describeQuery first has DuckDB find the types of the parameters, and then binds the query as it will be run.
func (s *Session) describeQuery(ctx context.Context, text lex.Text, d *Description) error {
	ctx, cancel := context.WithTimeoutCause(ctx, s.timeout(), s.timedOut())
	defer cancel()
	if err := s.openDatabase(ctx); err != nil {
		return err
	}
	p, err := s.newBinder(nil).plan(ctx, text)
	if err != nil {
		return err
	}
	s.inferInstants(p.text, d)
	bound := p.edited()
	if (Statement{Text: bound}).CountParameters() > 0 {
		s.inferParameters(bound, d)
	}
	arguments := make([]string, len(d.Parameters))
	for i, parameter := range d.Parameters {
		arguments[i] = Placeholder(parameter)
	}
	bound = s.withWideSums(withArguments(bound, arguments))
	_, columns, err := s.db.Describe(bound.SQL)
	if err != nil {
		return s.service.explain(err, bound)
	}
	d.Columns = p.named(columns)
	return nil
}

// Placeholder returns an argument that binds as any of a type does. NULL would not, since it makes a call of it NULL.
func Placeholder(parameter driver.Column) string {
	switch t := parameter.Type; {
	case parameter.Interval:
		return "INTERVAL '1 day'"
	case t.Kind == 0 || t.Kind == record.String:
		return "'1'"
	case t.Kind == record.Array || t.Kind == record.Binary:
		return Literal(t, record.Value{})
	case t.Kind == record.UUID:
		return Literal(t, make(record.Value, 16))
	case t.Kind == record.JSON:
		return Literal(t, record.StringValue("1"))
	case t.Kind == record.Float || t.Kind == record.Double:
		return Literal(t, record.FloatValue(1))
	default:
		return Literal(t, record.IntValue(1))
	}
}

// inferParameters leaves those without a type that DuckDB finds none for. It finds none for the array in
// `x = ANY($1)`, and so is asked for the type of the element in `x = ($1)`.
func (s *Session) inferParameters(text lex.Text, d *Description) {
	tokens := lex.Scan(text.SQL)
	var edits []lex.Edit
	var arrays []int
	for i, token := range tokens {
		if quantifier := tokens.At(i - 2); token.ParameterNumber() > 0 && quantifier.Is("any", "all", "some") && tokens.At(i+1).Is(")") {
			edits = append(edits, lex.Edit{Start: quantifier.Start, End: quantifier.End})
			arrays = append(arrays, token.ParameterNumber()-1)
		}
	}
	text = text.Edit(edits)
	inferred, _, _ := s.db.Describe(text.SQL) // Binding it with arguments finds any mistake again.
	inferredAlone := 0
	for _, token := range tokens {
		switch i := token.ParameterNumber() - 1; {
		case i < 0 || d.Parameters[i].Type.Kind != 0:
		case i < len(inferred) && inferred[i].Type.Kind != 0:
			d.Parameters[i] = inferred[i]
		case inferredAlone < mostInferredAlone:
			inferredAlone++
			d.Parameters[i] = s.inferAlone(text, i, len(d.Parameters))
		}
	}
	slices.Sort(arrays)
	for _, i := range slices.Compact(arrays) {
		element := d.Parameters[i].Type
		element.Kind = cmp.Or(element.Kind, record.String)
		d.Parameters[i] = driver.Column{Column: record.Column{Type: record.Type{Kind: record.Array, Element: &element}}}
	}
}

// mostInferredAlone bounds the work for one statement. Its further parameters are taken as text.
const mostInferredAlone = 32

// inferAlone finds the type of one of count parameters, with NULL for the others: DuckDB gives up on all at the first
// whose type it cannot tell. If it cannot tell this one's, that is the first of a few with which the query binds.
func (s *Session) inferAlone(text lex.Text, i, count int) driver.Column {
	arguments := slices.Repeat([]string{"NULL"}, count)
	arguments[i] = ""
	if inferred, _, _ := s.db.Describe(withArguments(text, arguments).SQL); i < len(inferred) && inferred[i].Type.Kind != 0 {
		return inferred[i]
	}
	asText := record.Column{Type: record.Type{Kind: record.String}}
	for _, guess := range []driver.Column{
		{Column: asText}, {Column: record.Column{Type: record.Type{Kind: record.BigInt}}}, {Column: asText, Interval: true},
	} {
		arguments[i] = Placeholder(guess)
		if _, _, err := s.db.Describe(withArguments(text, arguments).SQL); err == nil {
			return guess
		}
	}
	return driver.Column{}
}

// inferInstants is for the parameters in the instant of an as_of, which DuckDB never sees with the query. One that is
// the whole instant is a timestamp.
func (s *Session) inferInstants(text lex.Text, d *Description) {
	tokens := lex.Scan(text.SQL)
	for i, token := range tokens {
		if !token.Is(asOfFunction) || !tokens.At(i+1).Is("(") || !tokens.At(i+3).Is(",") {
			continue
		}
		instant := tokens[i+4 : tokens.Closing(i+1)]
		if number := instant.At(0).ParameterNumber(); len(instant) == 1 && number > 0 {
			d.Parameters[number-1].Type.Kind = record.TimestampTZ
		} else if query := (Statement{Text: lex.Text{SQL: "SELECT " + instant.In(text.SQL)}}); query.CountParameters() > 0 {
			s.inferParameters(query.Text, d)
		}
	}
}
