package sparksql

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/varve-cdc/varve/internal/testenv"
)

// Package expr holds Varve to the same cases.
func TestPeerSparkGivesTheAnswersOfTheTextCases(t *testing.T) {
	testenv.SkipUnlessPeers(t)
	paths, err := filepath.Glob("../../internal/expr/testdata/spark/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no cases: %v", err)
	}
	s := startSpark(t)
	for _, path := range paths {
		cases, err := os.ReadFile(path)
		must(t, err)
		for line := range strings.Lines(string(cases)) {
			text, want, _ := strings.Cut(strings.TrimSpace(line), " ==> ")
			if got := s.answer(t, withSparksStrings(text)); got != want {
				t.Errorf("%s should have the line\n%s ==> %s", filepath.Base(path), text, got)
			}
		}
	}
}

var plainString = regexp.MustCompile(`'(?:[^']|'')*'`)

// withSparksStrings respells strings with backslash escapes.
func withSparksStrings(expression string) string {
	escape := strings.NewReplacer(`\`, `\\`, `''`, `\'`)
	return plainString.ReplaceAllStringFunc(expression, func(quoted string) string {
		return "'" + escape.Replace(quoted[1:len(quoted)-1]) + "'"
	})
}
