package flowsql

import (
	"github.com/alecthomas/participle/v2"
	"github.com/alecthomas/participle/v2/lexer"
)

// The grammar never takes a token back and never recurses, so parsing is linear.

type script struct {
	Statements []*statement `parser:"';'* (@@ ';'*)*"`
}

type statement struct {
	Pos    lexer.Position
	Flow   *createFlow  `parser:"  'CREATE' ('OR' ('REFRESH' | 'REPLACE'))? ( @@"`
	Table  *createTable `parser:"    | @@ )"`
	Legacy *dottedName  `parser:"| 'APPLY' 'CHANGES' 'INTO' @@"`
	Body   *body        `parser:"  @@"`
}

type createFlow struct {
	Name   *dottedName `parser:"'FLOW' @@ ('COMMENT' String)? 'AS'"`
	Into   *dottedName `parser:"( 'AUTO' 'CDC' 'INTO' @@"`
	Body   *body       `parser:"  @@"`
	Insert *dottedName `parser:"| 'INSERT' (?! 'ONCE') 'INTO' (?! 'ONCE' Name Name) @@"`
	ByName bool        `parser:"  @('BY' 'NAME')?"`
	Query  *queryText  `parser:"  @@ )"`
}

type createTable struct {
	Streams      bool        `parser:"( @'STREAMING' 'LIVE'? 'TABLE'"`
	Materializes bool        `parser:"| @'MATERIALIZED' 'VIEW' | @'LIVE' 'TABLE'"`
	IsTemporary  bool        `parser:"| @('TEMPORARY' | 'TEMP') 'STREAMING'? 'LIVE'? 'VIEW' )"`
	Name         *dottedName `parser:"('IF' 'NOT' 'EXISTS')? @@"`
	Definition   *enclosed   `parser:"@@? ('COMMENT' String)?"`
	Partitioning *enclosed   `parser:"('PARTITIONED' 'BY' @@ ('COMMENT' String)?)?"`
	Body         *body       `parser:"( 'FLOW' 'AUTO' 'CDC' @@"`
	Query        *queryText  `parser:"| 'AS' @@ )?"`
}

// queryText is all up to the end of the statement. The file query.go parses it.
type queryText struct{ tokens tokens }

// Parse implements participle.Parseable.
func (q *queryText) Parse(rest *lexer.PeekingLexer) error {
	for next := rest.Peek(); !next.EOF() && next.Value != ";"; next = rest.Peek() {
		q.tokens = append(q.tokens, *rest.Next())
	}
	if q.tokens == nil {
		return participle.NextMatch
	}
	return nil
}

// enclosed is what stands in a pair of parentheses.
type enclosed struct{ tokens tokens }

// Parse implements participle.Parseable.
func (g *enclosed) Parse(rest *lexer.PeekingLexer) error {
	if rest.Peek().Value != "(" {
		return participle.NextMatch
	}
	rest.Next()
	for depth := 1; ; {
		token := rest.Next()
		switch {
		case token.EOF() || token.Value == ";":
			return participle.Errorf(token.Pos, "the parenthesis is not closed")
		case token.Value == "(":
			depth++
		case token.Value == ")":
			depth--
		}
		if depth == 0 {
			return nil
		}
		g.tokens = append(g.tokens, *token)
	}
}

type dottedName struct {
	Pos   lexer.Position
	Parts []string `parser:"@(Name | Quoted) ('.' @(Name | Quoted))*"`
}

type body struct {
	Pos     lexer.Position
	Group   *enclosed   `parser:"'FROM' ((?= 'STREAM' ('(' | Name | Quoted)) 'STREAM')? ( @@"`
	From    *dottedName `parser:"| @@ )"`
	Clauses []*clause   `parser:"@@*"`
}

type clause struct {
	Pos       lexer.Position
	Keys      []*column   `parser:"  'KEYS' '(' @@ (',' @@)* ')'"`
	Ignore    bool        `parser:"| @'IGNORE' 'NULL' 'UPDATES'"`
	Operation string      `parser:"| (?! 'APPLY' 'CHANGES') 'APPLY' 'AS' @('DELETE' | 'TRUNCATE') 'WHEN'"`
	Condition *expression `parser:"  @@"`
	Sequence  *expression `parser:"| 'SEQUENCE' 'BY' @@"`
	Columns   *columns    `parser:"| 'COLUMNS' (?! 'TO' 'UPDATE') @@"`
	Type      string      `parser:"| 'STORED' 'AS' 'SCD' 'TYPE' @('1' | '2')"`
	Track     *columns    `parser:"| 'TRACK' 'HISTORY' 'ON' @@"`
}

type columns struct {
	All    bool      `parser:"  @'*'"`
	Except []*column `parser:"  ('EXCEPT' '(' @@ (',' @@)* ')')?"`
	List   []*column `parser:"| '(' @@ (',' @@)* ')' | @@ (',' @@)*"`
}

type column struct {
	Pos  lexer.Position
	Name string `parser:"@(Name | Quoted)"`
}

// expression is all up to the next clause or statement. Package expr parses it.
type expression struct {
	Tokens []lexer.Token
	Words  []string `parser:"( '.' @Name? | (?! 'KEYS' '(' | 'IGNORE' 'NULL' | 'APPLY' ('AS' | 'CHANGES') | 'SYSTEM'? 'SEQUENCE' 'BY' | 'COLUMNS' ('*' | '(' | Name | Quoted) | 'STORED' 'AS' | 'TRACK' 'HISTORY' | 'CREATE' Name) @(Name | Quoted | String | Number | Sign) )+"`
}
