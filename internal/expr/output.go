package expr

import (
	"slices"
	"strconv"
	"strings"

	"github.com/alecthomas/participle/v2/lexer"

	"github.com/varve-cdc/varve/internal/fault"
)

// Output is an entry of a select list.
type Output struct {
	// Text is the expression. Each call of an aggregate is replaced by the column that CallName names.
	Text  string
	Alias string // empty where there is no AS
	Calls []Call
}

// Call is a call of an aggregate function.
type Call struct {
	Function string // in lower case
	Argument string // empty for count(*)
	Distinct bool
}

// CallName returns the name of the column that stands for an entry's nth call.
func CallName(n int) string { return "#" + strconv.Itoa(n) }

// ParseOutput splits an entry of a select list, and checks its syntax. Its errors are usage errors.
func ParseOutput(text string) (Output, error) {
	o, err := splitOutput(text)
	if err != nil {
		return o, fault.Usage("%w", locate(err, text))
	}
	for _, call := range o.Calls {
		if call.Argument != "" && err == nil {
			err = Check(call.Argument)
		}
	}
	if err == nil {
		err = Check(o.Text)
	}
	return o, err
}

func tokensOf(text string) ([]lexer.Token, error) {
	source, err := parser().Lexer().Lex("", strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	return lexer.ConsumeAll(source)
}

// UsesClock reports whether an expression calls a function that reads the clock or draws a random number.
func UsesClock(text string) bool {
	tokens, _ := tokensOf(text) // compiling it reports that
	afterSpark := false
	for i := 1; i < len(tokens); i++ {
		name := strings.TrimPrefix(strings.ToLower(tokens[i-1].Value), "try_")
		isCall := tokens[i].Value == "("
		afterSpark = afterSpark || isCall && name == "spark"
		switch {
		case isCall && name == "unix_timestamp" && tokens[i+1].Value == ")",
			isCall && isVolatile(name),
			afterSpark && isBareClock(name):
			return true
		}
	}
	return false
}

// MayCountFromEnd reports whether an expression calls substr, and has a negative argument after that.
func MayCountFromEnd(text string) bool {
	tokens, _ := tokensOf(text) // Compiling it reports that.
	called := false
	for i := 1; i < len(tokens); i++ {
		previous := strings.ToLower(tokens[i-1].Value)
		called = called || tokens[i].Value == "(" && (previous == "substr" || previous == "substring")
		if called && previous == "," && tokens[i].Value == "-" {
			return true
		}
	}
	return false
}

func splitOutput(text string) (o Output, err error) {
	tokens, err := tokensOf(text)
	if err != nil {
		return o, err
	}
	symbols := parser().Lexer().Symbols()
	end := len(tokens) - 1 // the last token is the end of the text
	if end > 2 && strings.EqualFold(tokens[end-2].Value, "AS") {
		switch name := tokens[end-1]; name.Type {
		case symbols["Name"]:
			o.Alias = name.Value
			end -= 2
		case symbols["Quoted"]:
			o.Alias = unquote(name.Value)
			end -= 2
		}
	}
	copied := 0
	for i := 0; i < end; i++ {
		if !isAggregateCall(tokens, i) {
			continue
		}
		call, closing, err := splitCall(text, tokens[:end], i)
		if err != nil {
			return o, placed(err, tokens[i].Pos.Offset)
		}
		o.Text += text[copied:tokens[i].Pos.Offset] + `"` + CallName(len(o.Calls)) + `"`
		o.Calls = append(o.Calls, call)
		copied = tokens[closing].Pos.Offset + 1
		i = closing
	}
	o.Text = strings.TrimSpace(o.Text + text[copied:tokens[end].Pos.Offset])
	return o, nil
}

func isAggregateCall(tokens []lexer.Token, i int) bool {
	return i+1 < len(tokens) && tokens[i+1].Value == "(" && (i == 0 || tokens[i-1].Value != ".") &&
		slices.Contains([]string{"count", "sum", "avg", "min", "max", "first", "last"}, strings.ToLower(tokens[i].Value))
}

// splitCall reads the call that begins at a token, and finds its closing parenthesis.
func splitCall(text string, tokens []lexer.Token, start int) (call Call, closing int, err error) {
	call.Function = strings.ToLower(tokens[start].Value)
	depth := 1
	for closing = start + 1; depth > 0; {
		closing++
		switch {
		case closing == len(tokens):
			return call, 0, problemf("add the closing parenthesis; in a list between [ ], "+
				"put an entry that holds a comma in quotes", "the call of %s is not closed", call.Function)
		case isAggregateCall(tokens, closing):
			return call, 0, problemf("aggregate twice, in two steps", "an aggregate cannot stand inside another")
		case tokens[closing].Value == "(":
			depth++
		case tokens[closing].Value == ")":
			depth--
		}
	}
	first := start + 2
	call.Distinct = strings.EqualFold(tokens[first].Value, "DISTINCT")
	if call.Distinct {
		first++
	}
	call.Argument = strings.TrimSpace(text[tokens[first].Pos.Offset:tokens[closing].Pos.Offset])
	switch counts := call.Function == "count"; {
	case call.Distinct && !counts:
		return call, 0, problemf("put a dedupe step before it", "only count takes DISTINCT")
	case call.Argument == "*" && counts && !call.Distinct:
		call.Argument = ""
	case call.Argument == "" || call.Argument == "*":
		return call, 0, problemf("write "+call.Function+"(column), or count(*)", "%s needs a value", call.Function)
	}
	return call, closing, nil
}
