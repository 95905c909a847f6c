package lex

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestTokensAreCutAsPostgreSQLCutsThem(t *testing.T) {
	for text, want := range map[string][]string{
		`a.b=-1.5e3::int`:              {"a", ".", "b", "=", "-", "1.5e3", "::", "int"},
		`x !~* 'it''s;' -- ; '` + "\n": {"x", "!~*", "'it''s;'"},
		`E'\';' "a"";" $1 a$1`:         {`E'\';'`, `"a"";"`, "$1", "a$1"},
		`$t$ $$ ; $t$/* /* ; */ ; */;`: {"$t$ $$ ; $t$", ";"},
		"é\u00a0ü +--c":                {"é", "ü", "+"},
		`'\' ; 'open`:                  {`'\'`, ";", "'open"},
	} {
		var got []string
		for _, token := range Scan(text) {
			got = append(got, token.Text)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s gave %q, want %q", text, got, want)
		}
	}
}

func randomText(random *rand.Rand) string {
	pieces := []string{"'", `"`, `\`, "$", "$$", "e", "--", "/*", "*/", ";", " ", "\n", "1", "é", "\xff"}
	var text strings.Builder
	for range random.IntN(10) {
		text.WriteString(pieces[random.IntN(len(pieces))])
	}
	return text.String()
}

func TestAnyTextIsOneTokenOnceItIsQuoted(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		text := randomText(random)
		for _, token := range Scan(text) {
			token.Value() // It must not panic.
		}
		for _, quoted := range []string{Quote(text), QuoteName(text)} {
			if tokens := Scan(quoted); len(tokens) != 1 || tokens[0].Value() != text {
				t.Fatalf("%s gave %v", quoted, tokens)
			}
		}
	}
}

func TestEachByteThatEditsLeaveLeadsBackToItsPlace(t *testing.T) {
	const original = "abcdefghijklmnopqrstuvwxyz"
	random := rand.New(rand.NewPCG(3, 4))
	for range 1000 {
		text := Text{SQL: original}
		for range 3 {
			var edits []Edit
			for range random.IntN(4) {
				start := random.IntN(len(text.SQL) + 1)
				end := min(start+random.IntN(4), len(text.SQL))
				edits = append(edits, Edit{Start: start, End: end, Text: strings.Repeat("_", random.IntN(4))})
			}
			text = text.Edit(edits)
		}
		for offset, letter := range text.SQL {
			if letter != '_' && rune(original[text.Origin(offset)]) != letter {
				t.Fatalf("%c of %s leads to %d", letter, text.SQL, text.Origin(offset))
			}
		}
	}
}
