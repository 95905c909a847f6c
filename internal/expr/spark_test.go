package expr

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// sparkAnswer returns the type and the text of an expression in Spark's dialect, as the text cases spell them.
func sparkAnswer(t *testing.T, text string) (string, error) {
	t.Helper()
	typeName, err := evaluate(t, "spark(typeof("+text+"))")
	if err != nil {
		return "error", err
	}
	value, err := evaluate(t, "spark('=' || CAST(("+text+") AS string))")
	switch {
	case err != nil:
		return "error", err
	case value == "NULL":
		return typeName + " NULL", nil
	default:
		return typeName + " " + strconv.Quote(value[len("="):]), nil
	}
}

// testdata/spark/README.md has the format of the cases.
func TestSparksDialectGivesSparksAnswers(t *testing.T) {
	paths, err := filepath.Glob("testdata/spark/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no cases: %v", err)
	}
	for _, path := range paths {
		cases, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for line := range strings.Lines(string(cases)) {
			text, want, isCase := strings.Cut(strings.TrimSpace(line), " ==> ")
			if !isCase {
				continue
			}
			got, err := sparkAnswer(t, text)
			if got != want {
				t.Errorf("%s: %s gives %s, and Spark %s; %v", filepath.Base(path), text, got, want, err)
			}
			if err != nil && !strings.Contains(err.Error(), "\n  fix: ") {
				t.Errorf("%s: no fix in: %v", text, err)
			}
		}
	}
}
