package expr

import "github.com/alecthomas/participle/v2/lexer"

// The grammar never takes back more than one token, so parsing is linear. It
// recurses only at a parenthesis, a bracket, a CASE or a type, whose depth the lexer limits.

type expression struct {
	Terms []*conjunction `parser:"@@ ('OR' @@)*"`
}

type conjunction struct {
	Terms []*predicate `parser:"@@ ('AND' @@)*"`
}

type predicate struct {
	Pos        lexer.Position
	Nots       []string    `parser:"@('NOT' | '!')*"`
	Subject    *chain      `parser:"@@"`
	Comparison *comparison `parser:"( @@"`
	Match      *match      `parser:"| @@ )?"`
	Tests      []*isTest   `parser:"@@*"`
}

type comparison struct {
	Pos      lexer.Position
	Operator string `parser:"@Comparison"`
	Right    *chain `parser:"@@"`
}

type match struct {
	Pos     lexer.Position
	Not     bool          `parser:"@'NOT'?"`
	In      []*expression `parser:"( 'IN' '(' @@ (',' @@)* ')'"`
	Low     *chain        `parser:"| 'BETWEEN' @@"`
	High    *chain        `parser:"  'AND' @@"`
	Regexp  *chain        `parser:"| ('RLIKE' | 'REGEXP') @@"`
	Like    string        `parser:"| @('LIKE' | 'ILIKE')"`
	Which   string        `parser:"  ( @('ANY':Keyword | 'SOME':Keyword | 'ALL':Keyword)"`
	Among   []*chain      `parser:"    '(' @@ (',' @@)* ')'"`
	Pattern *chain        `parser:"  | @@"`
	Escape  string        `parser:"    ('ESCAPE' @String)? ) )"`
}

type isTest struct {
	Pos      lexer.Position
	Not      bool   `parser:"'IS' @'NOT'?"`
	Word     string `parser:"( @('NULL' | 'TRUE' | 'FALSE' | 'UNKNOWN')"`
	Distinct *chain `parser:"| 'DISTINCT' 'FROM' @@ )"`
}

// chain is operands joined by arithmetic. The compiler applies the precedence.
type chain struct {
	First *operand `parser:"@@"`
	Links []*link  `parser:"@@*"`
}

type link struct {
	Pos      lexer.Position
	Operator string   `parser:"@(Arithmetic | 'DIV')"`
	Operand  *operand `parser:"@@"`
}

type operand struct {
	Pos      lexer.Position
	Signs    []string      `parser:"@('-' | '+' | '~')*"`
	Number   string        `parser:"( @Number"`
	String   string        `parser:"| @String"`
	Hex      string        `parser:"| @Hex"`
	Quoted   string        `parser:"| @Quoted"`
	Word     string        `parser:"| @('NULL' | 'TRUE' | 'FALSE')"`
	Interval []string      `parser:"| @Interval+"`
	Group    []*expression `parser:"| '(' @@ (',' @@)* ')'"`
	Case     *caseForm     `parser:"| @@"`
	Cast     *castForm     `parser:"| @@"`
	Extract  *extractForm  `parser:"| @@"`
	Named    *named        `parser:"| @@ )"`
	Suffixes []*suffix     `parser:"@@*"`
}

// suffix is a cast, or a step into a value that has parts.
type suffix struct {
	Pos       lexer.Position
	Cast      *typeName   `parser:"  '::' @@"`
	Field     string      `parser:"| '.' @Name"`
	Key       string      `parser:"| '.' @Quoted | Arrow @String"`
	Index     string      `parser:"| Arrow @Number"`
	Member    string      `parser:"| ':' (@Name | @Quoted | '[' @String ']')"`
	Subscript *expression `parser:"| '[' @@ ']'"`
}

// named is a column, a call, or a literal that starts with its type.
type named struct {
	Name    string           `parser:"@Name"`
	Literal string           `parser:"( @String"`
	Call    bool             `parser:"| @'('"`
	Side    string           `parser:"  @('BOTH':Keyword | 'LEADING':Keyword | 'TRAILING':Keyword)?"`
	First   *argument        `parser:"  @@?"`
	Others  []*laterArgument `parser:"  @@* ')' )?"`
}

type argument struct {
	Pos    lexer.Position
	Lambda []string    `parser:"@Lambda*"`
	Value  *expression `parser:"@@"`
	Alias  string      `parser:"('AS' @(Name | Quoted))?"`
}

// laterArgument follows a comma, or a word that only some functions take.
type laterArgument struct {
	Separator string    `parser:"@(',' | 'FROM' | 'FOR' | 'PLACING')"`
	Argument  *argument `parser:"@@"`
}

type caseForm struct {
	Subject *expression `parser:"'CASE' @@?"`
	Arms    []*caseArm  `parser:"@@+"`
	Else    *expression `parser:"('ELSE' @@)? 'END'"`
}

type caseArm struct {
	When *expression `parser:"'WHEN' @@"`
	Then *expression `parser:"'THEN' @@"`
}

type castForm struct {
	Word  string      `parser:"@('CAST' | 'TRY_CAST') '('"`
	Value *expression `parser:"@@ 'AS'"`
	Type  *typeName   `parser:"@@ ')'"`
}

type extractForm struct {
	Unit  string      `parser:"'EXTRACT' '(' @Name 'FROM'"`
	Value *expression `parser:"@@ ')'"`
}

type typeName struct {
	Pos     lexer.Position
	Fields  []*fieldType `parser:"( 'STRUCT' Angle @@ (',' @@)* '>'"`
	Element *typeName    `parser:"| 'ARRAY' Angle @@ '>'"`
	Key     *typeName    `parser:"| 'MAP' Angle @@"`
	Value   *typeName    `parser:"  ',' @@ '>'"`
	Words   []string     `parser:"| @Name @('PRECISION' | 'WITH' | 'WITHOUT' | 'TIME' | 'ZONE' | 'YEAR' | 'MONTH' | 'DAY' | 'HOUR' | 'MINUTE' | 'SECOND' | 'TO')*"`
	Sizes   []string     `parser:"  ('(' @Number (',' @Number)? ')')? )"`
}

type fieldType struct {
	Name string    `parser:"@(Name | Quoted) ':'?"`
	Type *typeName `parser:"@@ ('NOT' 'NULL')? ('COMMENT' String)?"`
}

// soleOperand returns the operand that an expression is, or nil if it has an operator between two.
func (e *expression) soleOperand() *operand {
	p := e.Terms[0].Terms[0]
	if len(e.Terms) > 1 || len(e.Terms[0].Terms) > 1 || p.Nots != nil || p.Comparison != nil || p.Match != nil ||
		p.Tests != nil || p.Subject.Links != nil {
		return nil
	}
	return p.Subject.First
}
