package sparksql

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/expr"
	"github.com/varve-cdc/varve/internal/testenv"
	"github.com/varve-cdc/varve/record"
)

// example is one that Spark prints with a function's description.
type example struct{ function, expression, stated string }

type verdict string

const (
	// right says that Varve gives the stated result, in Spark's type.
	right verdict = "right"

	// likeSpark says that Varve gives what Spark gives, and Spark does not give the stated result. The example was
	// written for another zone or other settings.
	likeSpark verdict = "like Spark"

	// volatile says that the result follows from the clock or from chance. Varve's has Spark's type.
	volatile verdict = "volatile"

	refused verdict = "refused"
	wrong   verdict = "wrong"
)

func TestPeerHalfOfSparksExamplesGiveTheirResultAndNoneGivesAnother(t *testing.T) {
	testenv.SkipUnlessPeers(t)
	s := startSpark(t)
	examples := scalarExamples(t, s)
	counts := map[verdict]int{}
	var lacking []string
	for _, e := range examples {
		v := judge(t, s, e)
		counts[v]++
		if v == refused {
			lacking = append(lacking, e.function)
		}
	}
	version, err := s.selectOne(t, "version()")
	must(t, err)
	t.Logf("Spark %s has %d scalar examples: %v", version, len(examples), counts)
	t.Logf("an example is refused for each of %v", slices.Compact(lacking))
	if len(examples) == 0 || 2*counts[right] < len(examples) {
		t.Errorf("%d of %d examples give their stated result", counts[right], len(examples))
	}
}

var (
	// afterExamples finds the sections that follow the examples.
	afterExamples = regexp.MustCompile(`(?m)^\s*(?:Note|Since|Deprecated):`)
	prompt        = regexp.MustCompile(`(?m)^\s*> `)
	selection     = regexp.MustCompile(`(?is)^SELECT\s+(.*?);[ \t]*(?:\n(.*))?$`)

	// readsTable finds the FROM of a query, and not that of a call such as extract(... FROM ...).
	readsTable = regexp.MustCompile(`(?i)\bFROM\s+(?:VALUES\b|\(\s*(?:SELECT|VALUES)\b)|^\*`)
	generator  = regexp.MustCompile(`(?i)^(?:\w*explode\w*|inline\w*|stack|json_tuple)$`)
)

// scalarExamples leaves out those that read a table or make several rows or columns.
func scalarExamples(t *testing.T, s *spark) (examples []example) {
	functions, err := s.query(t, "SHOW SYSTEM FUNCTIONS")
	must(t, err)
	for _, function := range functions {
		lines, err := s.query(t, "DESCRIBE FUNCTION EXTENDED `"+function+"`")
		must(t, err)
		description := afterExamples.Split(strings.Join(lines, "\n"), 2)[0]
		for _, text := range prompt.Split(description, -1)[1:] {
			groups := selection.FindStringSubmatch(text)
			if groups != nil && !readsTable.MatchString(groups[1]) && !generator.MatchString(function) {
				examples = append(examples, example{function, groups[1], strings.TrimSpace(groups[2])})
			}
		}
	}
	return examples
}

func judge(t *testing.T, s *spark, e example) verdict {
	text := withPlainStrings(e.expression)
	if _, err := evaluate(text); err != nil {
		return refused
	}
	got := varveAnswer(t, text)
	want := s.answer(t, e.expression)
	if expr.UsesClock("spark(" + text + ")") {
		if strings.Fields(got)[0] == strings.Fields(want)[0] {
			return volatile
		}
	} else if got == want {
		// The stated result is in the form of Spark's shell. Varve has the same value as Spark, so Spark can print it.
		if printed, err := s.selectOne(t, e.expression); err == nil && strings.TrimSpace(printed) == e.stated {
			return right
		}
		t.Logf("%s: Spark and Varve give %s, and the example states %s", e.expression, got, e.stated)
		return likeSpark
	}
	t.Errorf("%s: Varve gives %s and Spark %s; the example states %s", e.expression, got, want, e.stated)
	return wrong
}

func evaluate(text string) (record.Value, error) {
	compiled, err := expr.Compile("spark("+text+")", nil)
	if err != nil {
		return nil, err
	}
	return compiled.Eval(nil)
}

// varveAnswer is spark.answer for an expression that Varve has a value for.
func varveAnswer(t *testing.T, text string) string {
	typeName, err := evaluate("typeof(" + text + ")")
	must(t, err)
	v, err := evaluate("CAST(CAST((" + text + ") AS string) AS binary)")
	if err != nil { // It is bytes that are not UTF-8.
		v, err = evaluate(text)
	}
	must(t, err)
	if v == nil {
		return spellAnswer(string(typeName), nil)
	}
	return spellAnswer(string(typeName), new(string([]rune(string(v)))))
}

var (
	sparkString = regexp.MustCompile(`(?s)\b[rR](?:'[^']*'|"[^"]*")|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"`)
	sparkEscape = regexp.MustCompile(`(?s)\\(?:u[[:xdigit:]]{4}|.)`)
)

// withPlainStrings respells strings as expressions have them: in single quotes, with no backslash escapes.
func withPlainStrings(expression string) string {
	return sparkString.ReplaceAllStringFunc(expression, func(quoted string) string {
		text := sparkEscape.ReplaceAllStringFunc(quoted[1:len(quoted)-1], unescape)
		if quoted[0] == 'r' || quoted[0] == 'R' {
			text = quoted[2 : len(quoted)-1]
		}
		return "'" + strings.ReplaceAll(text, "'", "''") + "'"
	})
}

func unescape(escape string) string {
	switch escape[1] {
	case '%', '_':
		return escape
	case 'u', 'n', 'r', 't', 'b':
		character, _ := strconv.Unquote(`"` + escape + `"`)
		return character
	default:
		return escape[1:]
	}
}
