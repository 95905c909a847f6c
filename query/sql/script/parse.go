package script

import (
	"regexp"
	"slices"

	"github.com/varve-cdc/varve/query/sql"
	"github.com/varve-cdc/varve/query/sql/internal/lex"
)

// statement is one of the types below.
type statement any

type (
	// plain is run by the session.
	plain struct{ text lex.Text }

	block struct {
		label string
		body  []statement
	}

	declareVariables struct {
		names    []string
		typeName string    // empty for that of the value
		value    *lex.Text // nil for NULL
	}

	declareHandler struct {
		conditions []string // SQLSTATEs, or the two below
		exits      bool
		body       statement
	}

	// assignment sets variables to the columns of a query's only row. If it has no such variable, it is a setting's SET.
	assignment struct {
		names []lex.Token
		query lex.Text
		whole lex.Text

		isExplicit bool // It is written SET VAR, or has brackets.
	}

	// choice is an IF or a CASE.
	choice struct {
		branches  []branch
		otherwise []statement
	}

	branch struct {
		condition lex.Text
		body      []statement
	}

	// loop is a WHILE, a REPEAT or a LOOP.
	loop struct {
		label        string
		while, until *lex.Text
		body         []statement
	}

	forEach struct {
		label, row string
		query      lex.Text
		body       []statement
	}

	// jump is a LEAVE or an ITERATE. It is also the error that carries it out.
	jump struct {
		label    string
		iterates bool
	}

	// signal has no code if it raises again the error that is being handled.
	signal struct {
		code    string
		message *lex.Text
		offset  int
	}
)

// The conditions that stand for many SQLSTATEs.
const (
	anyException = "SQLEXCEPTION"
	notFound     = "NOT FOUND"
)

// userException is the SQLSTATE of a condition that is declared without one.
const userException = "45000"

var sqlState = regexp.MustCompile(`^[0-9A-Z]{5}$`)

// parser reads a script. After its first error it is at the end.
type parser struct {
	source lex.Text
	tokens lex.Tokens
	at     int
	err    error

	// These are what is in scope.
	labels     []label
	conditions []condition
}

type label struct {
	name   string
	isLoop bool
}

type condition struct{ name, code string }

func (p *parser) peek() lex.Token { return p.tokens.At(p.at) }
func (p *parser) atEnd() bool     { return p.at >= len(p.tokens) }

func (p *parser) skip(texts ...string) bool {
	if !p.tokens.Spell(p.at, texts...) {
		return false
	}
	p.at += len(texts)
	return true
}

func (p *parser) fail(format string, args ...any) {
	if p.err == nil {
		e := sql.Errorf(sql.SyntaxError, "syntax error at or near %q", p.peek().Text).At(p.source, p.peek().Start)
		if p.atEnd() {
			e = sql.Errorf(sql.SyntaxError, "syntax error at end of input").At(p.source, p.tokens[len(p.tokens)-1].End)
		}
		p.err = e.WithFix(format, args...)
	}
	p.at = len(p.tokens)
}

func (p *parser) expect(spelled string) {
	var texts []string
	for _, token := range lex.Scan(spelled) {
		texts = append(texts, token.Text)
	}
	if !p.skip(texts...) {
		p.fail("write %s here", spelled)
	}
}

func (p *parser) name() lex.Token {
	token := p.peek()
	if !token.IsName() {
		p.fail("write a name here")
		return token
	}
	p.at++
	return token
}

// textUntil reads up to a semicolon, or to one of some words that is in no brackets and no CASE.
func (p *parser) textUntil(words ...string) lex.Text {
	first, depth := p.at, 0
	for ; !p.atEnd() && !p.peek().Is(";") && (depth > 0 || !p.peek().Is(words...)); p.at++ {
		switch {
		case p.tokens.At(p.at - 1).Is("."):
		case p.peek().Is("(", "[", "{", "case"):
			depth++
		case p.peek().Is(")", "]", "}", "end"):
			depth = max(depth-1, 0)
		}
	}
	if p.at == first {
		p.fail("write an expression here")
		return lex.Text{}
	}
	return p.source.Part(p.tokens[first].Start, p.tokens[p.at-1].End)
}

// statementsUntil reads statements up to one of some words, or to the end.
func (p *parser) statementsUntil(words ...string) (body []statement) {
	for !p.atEnd() && !p.peek().Is(words...) {
		if p.skip(";") {
			continue
		}
		if parsed := p.statement(); parsed != nil {
			body = append(body, parsed)
		}
		if !p.atEnd() && !p.peek().Is(words...) {
			p.expect(";")
		}
	}
	return body
}

func (p *parser) statement() statement {
	name := ""
	if p.peek().IsName() && p.tokens.At(p.at+1).Is(":") && p.tokens.At(p.at+2).Is("begin", "while", "repeat", "loop", "for") {
		name = p.name().Value()
		p.at++
	}
	next := p.tokens.At(p.at + 1)
	switch {
	case p.peek().Is("begin") && next.Kind != 0 && !next.Is(";", "transaction", "work", "isolation", "read"):
		return p.block(name)
	case p.peek().Is("while", "repeat", "loop"):
		return p.loop(name)
	case p.skip("for"):
		return p.forEach(name)
	case p.skip("if"):
		return p.choice("IF", nil)
	case p.skip("case"):
		return p.caseStatement()
	case p.peek().Is("leave", "iterate"):
		return p.jump()
	case p.peek().Is("signal", "resignal"):
		return p.signal()
	case p.peek().Is("declare") && !p.tokens.At(p.at+2).Is("cursor", "no", "scroll", "binary", "insensitive", "asensitive"):
		return p.declaration()
	case p.peek().Is("set") && (next.Is("var", "variable", "(") || p.tokens.At(p.at+2).Is("=")):
		return p.assignment()
	default:
		return plain{p.textUntil()}
	}
}

// labelled reads a body within which a label can be jumped to.
func (p *parser) labelled(own label, ends ...string) []statement {
	p.labels = append(p.labels, own)
	defer func() { p.labels = p.labels[:len(p.labels)-1] }()
	return p.statementsUntil(ends...)
}

// end reads the words that end a statement, and its label if that is repeated.
func (p *parser) end(words, label string) {
	p.expect(words)
	if label != "" && p.peek().IsName() && p.peek().Value() == label {
		p.at++
	}
}

func (p *parser) block(name string) statement {
	p.expect("BEGIN")
	p.skip("not", "atomic")
	outer := len(p.conditions)
	parsed := block{label: name, body: p.labelled(label{name: name}, "end")}
	p.conditions = p.conditions[:outer]
	p.end("END", name)
	return parsed
}

func (p *parser) loop(name string) statement {
	parsed := loop{label: name}
	own := label{name: name, isLoop: true}
	switch {
	case p.skip("while"):
		parsed.while = new(p.textUntil("do"))
		p.expect("DO")
		parsed.body = p.labelled(own, "end")
		p.end("END WHILE", name)
	case p.skip("repeat"):
		parsed.body = p.labelled(own, "until", "end")
		p.expect("UNTIL")
		parsed.until = new(p.textUntil("end"))
		p.end("END REPEAT", name)
	case p.skip("loop"):
		parsed.body = p.labelled(own, "end")
		p.end("END LOOP", name)
	}
	return parsed
}

func (p *parser) forEach(name string) statement {
	parsed := forEach{label: name}
	if p.tokens.At(p.at + 1).Is("as") {
		parsed.row = p.name().Value()
		p.at++
	}
	parsed.query = p.textUntil("do")
	p.expect("DO")
	parsed.body = p.labelled(label{name: name, isLoop: true}, "end")
	p.end("END FOR", name)
	return parsed
}

func (p *parser) caseStatement() statement {
	var subject *lex.Text
	if !p.peek().Is("when") {
		subject = new(p.textUntil("when"))
	}
	p.expect("WHEN")
	return p.choice("CASE", subject)
}

// choice reads from the first condition on. Where there is a subject, each condition is a value to compare it with.
func (p *parser) choice(keyword string, subject *lex.Text) statement {
	var parsed choice
	for another := true; another; another = p.skip("elseif") || p.skip("when") {
		condition := p.textUntil("then")
		if subject != nil {
			condition = wrap(condition, "("+subject.SQL+") = (", ")")
		}
		p.expect("THEN")
		parsed.branches = append(parsed.branches, branch{condition, p.statementsUntil("elseif", "when", "else", "end")})
	}
	if p.skip("else") {
		parsed.otherwise = p.statementsUntil("end")
	}
	p.expect("END " + keyword)
	return parsed
}

func (p *parser) jump() statement {
	parsed := jump{iterates: p.peek().Is("iterate")}
	p.at++
	parsed.label = p.peek().Value()
	if !slices.ContainsFunc(p.labels, func(l label) bool { return l.name == parsed.label && l.name != "" && (l.isLoop || !parsed.iterates) }) {
		p.fail("name the label of a loop around this, as in `rounds: WHILE …`")
		return nil
	}
	p.at++
	return parsed
}

func (p *parser) signal() statement {
	parsed := signal{offset: p.peek().Start}
	if p.skip("resignal") {
		return parsed
	}
	p.at++
	parsed.code = p.code()
	if p.skip("set") {
		p.expect("MESSAGE_TEXT =")
		parsed.message = new(p.textUntil())
	}
	return parsed
}

// code reads SQLSTATE '…', or the name of a condition.
func (p *parser) code() string {
	if !p.skip("sqlstate") {
		for _, known := range slices.Backward(p.conditions) {
			if p.peek().IsName() && known.name == p.peek().Value() {
				p.at++
				return known.code
			}
		}
		p.fail("write SQLSTATE '45000', or the name of a condition that is declared")
		return ""
	}
	p.skip("value")
	code := p.peek()
	if code.Kind != lex.String || !sqlState.MatchString(code.Value()) || code.Value()[:2] == "00" {
		p.fail("write five digits or capitals in quotes, such as '45000'")
		return ""
	}
	p.at++
	return code.Value()
}

// declaration returns nil for a condition, which the parser resolves.
func (p *parser) declaration() statement {
	p.expect("DECLARE")
	switch {
	case p.tokens.At(p.at + 1).Is("handler"):
		return p.handler()
	case p.tokens.At(p.at + 1).Is("condition"):
		declared := condition{name: p.name().Value(), code: userException}
		p.at++
		if p.skip("for") {
			declared.code = p.code()
		}
		p.conditions = append(p.conditions, declared)
		return nil
	}
	p.skip("or", "replace")
	if !p.skip("variable") {
		p.skip("var")
	}
	var parsed declareVariables
	for another := true; another; another = p.skip(",") {
		parsed.names = append(parsed.names, p.name().Value())
	}
	if !p.peek().Is("default", "=") {
		parsed.typeName = p.textUntil("default", "=").SQL
	}
	if p.skip("default") || p.skip("=") {
		parsed.value = new(p.textUntil())
	}
	return parsed
}

func (p *parser) handler() statement {
	parsed := declareHandler{exits: p.skip("exit")}
	if !parsed.exits {
		p.expect("CONTINUE")
	}
	p.expect("HANDLER FOR")
	for another := true; another; another = p.skip(",") {
		switch {
		case p.skip("sqlexception"):
			parsed.conditions = append(parsed.conditions, anyException)
		case p.skip("not", "found"):
			parsed.conditions = append(parsed.conditions, notFound)
		case p.skip("divide_by_zero"):
			parsed.conditions = append(parsed.conditions, sql.DivisionByZero)
		default:
			parsed.conditions = append(parsed.conditions, p.code())
		}
	}
	outer := p.labels
	p.labels = nil // A handler cannot jump into what it has interrupted.
	parsed.body = p.statement()
	p.labels = outer
	return parsed
}

func (p *parser) assignment() statement {
	first := p.at
	p.expect("SET")
	parsed := assignment{isExplicit: p.skip("var") || p.skip("variable")}
	hasBrackets := p.skip("(")
	parsed.names = append(parsed.names, p.name())
	for hasBrackets && p.skip(",") {
		parsed.names = append(parsed.names, p.name())
	}
	if hasBrackets {
		parsed.isExplicit = true
		p.expect(")")
	}
	p.expect("=")
	parsed.query = p.textUntil()
	if !hasBrackets {
		parsed.query = wrap(parsed.query, "SELECT (", ")")
	}
	if p.err == nil {
		parsed.whole = p.source.Part(p.tokens[first].Start, p.tokens[p.at-1].End)
	}
	return parsed
}

func wrap(text lex.Text, before, after string) lex.Text {
	return text.Edit([]lex.Edit{{Text: before}, {Start: len(text.SQL), End: len(text.SQL), Text: after}})
}
