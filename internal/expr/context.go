package expr

import (
	"slices"
	"strings"

	"github.com/alecthomas/participle/v2/lexer"
)

// Most of SQL's words are keywords only in some places, and may be columns elsewhere. The grammar takes back no more
// than one token, so a pass over the tokens settles that first. It gives each such token a type of its own.

// contextPass is the state of that pass.
type contextPass struct {
	symbols map[string]lexer.TokenType
	rest    []lexer.Token // The last one is the end of the text.
	done    []lexer.Token
	open    []openCall
	angles  int // How many < of a type are open.
}

// openCall is a parenthesis or bracket that has not been closed.
type openCall struct {
	function string // The word before it, in lower case.
	start    int    // The place in done of the token after it.
	commas   int
}

func inContext(tokens []lexer.Token) ([]lexer.Token, error) {
	p := &contextPass{symbols: parser().Lexer().Symbols(), rest: tokens, open: []openCall{{}}}
	for len(p.rest) > 0 {
		if p.angles > maxDepth {
			return nil, placed(problemf("use a simpler type", "the type is nested more than %d deep", maxDepth), p.rest[0].Pos.Offset)
		}
		p.advance()
	}
	return p.done, nil
}

func isWord(token lexer.Token, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.EqualFold(token.Value, word) })
}

func (p *contextPass) ahead(n int) lexer.Token { return p.rest[min(n, len(p.rest)-1)] }

func (p *contextPass) behind(n int) lexer.Token {
	if n > len(p.done) {
		return lexer.Token{}
	}
	return p.done[len(p.done)-n]
}

func (p *contextPass) isOfType(token lexer.Token, types ...string) bool {
	return slices.ContainsFunc(types, func(name string) bool { return token.Type == p.symbols[name] })
}

func (p *contextPass) endsOperand(token lexer.Token) bool {
	return p.isOfType(token, "Name", "Quoted", "Number", "String", "Hex", "Interval") ||
		isWord(token, ")", "]", "NULL", "TRUE", "FALSE", "END")
}

// pass moves tokens on, as ones of a type.
func (p *contextPass) pass(count int, as string) {
	for _, token := range p.rest[:count] {
		token.Type = p.symbols[as]
		p.done = append(p.done, token)
	}
	p.rest = p.rest[count:]
}

func (p *contextPass) advance() {
	token := p.rest[0]
	call := p.open[len(p.open)-1]
	switch {
	case token.Value == "<" && isWord(p.behind(1), "ARRAY", "MAP", "STRUCT") && (p.angles > 0 || isWord(p.behind(2), "AS", "::")):
		p.angles++
		p.pass(1, "Angle")
	case p.angles > 0 && isWord(token, ">", ">>", ">>>"):
		p.closeAngles()
	case p.intervalLength() > 0:
		p.pass(p.intervalLength(), "Interval")
	case takesLambda(call.function) && p.behind(1).Value == "," && p.lambdaLength() > 0:
		p.pass(p.lambdaLength(), "Lambda")
	case call.function == "position" && call.commas == 0 && isWord(token, "IN"):
		p.rest[0].Value = "FROM"
		p.pass(1, "Keyword")
	case isWord(token, "LIKE", "ILIKE") && p.ahead(1).Value == "(" && !p.followsOperand():
		p.pass(1, "Name")
	case p.isOfType(token, "Name") && p.isKeyword(call):
		p.pass(1, "Keyword")
	default:
		p.done = append(p.done, token)
		p.rest = p.rest[1:]
		p.track(token)
	}
}

// followsOperand reports whether an operator is due, perhaps after NOT.
func (p *contextPass) followsOperand() bool {
	return p.endsOperand(p.behind(1)) || isWord(p.behind(1), "NOT", "!") && p.endsOperand(p.behind(2))
}

func (p *contextPass) isKeyword(call openCall) bool {
	switch token := p.rest[0]; {
	case isWord(token, "DIV", "RLIKE", "REGEXP", "FROM", "FOR", "PLACING"):
		return p.followsOperand() && p.angles == 0 || call.function == "trim" && isWord(p.behind(1), "BOTH", "LEADING", "TRAILING")
	case isWord(token, "ANY", "SOME", "ALL"):
		return isWord(p.behind(1), "LIKE", "ILIKE") && p.ahead(1).Value == "("
	case isWord(token, "BOTH", "LEADING", "TRAILING"):
		startsOperand := p.endsOperand(p.ahead(1)) && p.ahead(1).Value != ")" || p.ahead(1).Value == "("
		return call.function == "trim" && call.start == len(p.done) && startsOperand
	default:
		return false
	}
}

func (p *contextPass) closeAngles() {
	token := p.rest[0]
	p.rest = p.rest[1:]
	for range len(token.Value) {
		p.done = append(p.done, lexer.Token{Type: p.symbols["Mark"], Value: ">", Pos: token.Pos})
		p.angles = max(p.angles-1, 0)
	}
}

// track follows parentheses and commas.
func (p *contextPass) track(token lexer.Token) {
	call := &p.open[len(p.open)-1]
	switch token.Value {
	case "(":
		function := strings.TrimPrefix(strings.ToLower(p.behind(2).Value), "try_")
		p.open = append(p.open, openCall{function: function, start: len(p.done)})
	case "[":
		p.open = append(p.open, openCall{start: len(p.done)})
	case ",":
		call.commas++
	case ")", "]":
		p.quoteUnit(*call)
		p.open = p.open[:max(len(p.open)-1, 1)]
	}
}

// quoteUnit makes a string of the unit in a call such as timestampadd(HOUR, 1, at).
func (p *contextPass) quoteUnit(call openCall) {
	takesUnit := slices.Contains([]string{"timestampadd", "timestampdiff", "timediff", "dateadd", "datediff", "date_add", "date_diff"},
		call.function)
	if takesUnit && call.commas == 2 && p.isOfType(p.done[call.start], "Name") && p.done[call.start+1].Value == "," {
		unit := &p.done[call.start]
		unit.Type = p.symbols["String"]
		unit.Value = "'" + unit.Value + "'"
	}
}

// intervalLength returns how many tokens the interval that starts here has, or 0.
func (p *contextPass) intervalLength() int {
	if !isWord(p.rest[0], "INTERVAL") || p.behind(1).Value == "." {
		return 0
	}
	isUnit := func(token lexer.Token) bool { return intervalUnit(strings.ToLower(token.Value)) != interval{} }
	length := 1
	for {
		amount := length
		if isWord(p.ahead(amount), "-", "+") {
			amount++
		}
		if !p.isOfType(p.ahead(amount), "Number", "String") || !isUnit(p.ahead(amount+1)) {
			break
		}
		length = amount + 2
	}
	switch {
	case length > 1 && isWord(p.ahead(length), "TO") && isUnit(p.ahead(length+1)):
		return length + 2
	case length > 1:
		return length
	case p.isOfType(p.ahead(1), "String"):
		return 2
	default:
		return 0
	}
}

// lambdaLength returns how many tokens there are in the x -> or (x, y) -> that starts here, or 0.
func (p *contextPass) lambdaLength() int {
	arrow := 1
	if p.rest[0].Value == "(" {
		for p.isOfType(p.ahead(arrow), "Name", "Quoted") && p.ahead(arrow+1).Value == "," {
			arrow += 2
		}
		if !p.isOfType(p.ahead(arrow), "Name", "Quoted") || p.ahead(arrow+1).Value != ")" {
			return 0
		}
		arrow += 2
	} else if !p.isOfType(p.rest[0], "Name", "Quoted") {
		return 0
	}
	if p.ahead(arrow).Value != "->" {
		return 0
	}
	return arrow + 1
}

// replay is a lexer over tokens that have been read already. The last is the end of the text.
type replay struct{ tokens []lexer.Token }

// Next implements lexer.Lexer.
func (r *replay) Next() (lexer.Token, error) {
	token := r.tokens[0]
	if !token.EOF() {
		r.tokens = r.tokens[1:]
	}
	return token, nil
}
