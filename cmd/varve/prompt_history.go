package main

import (
	"os"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/query/sql"
)

const linesKept = 1000

// lineHistory is a term.History that outlasts the prompt, if the state folder can be written.
type lineHistory struct {
	path  string
	lines []string
}

func openHistory(state string) *lineHistory {
	h := &lineHistory{path: sql.HistoryFile(state)}
	kept, _ := os.ReadFile(h.path) // Then there is none yet.
	h.lines = strings.FieldsFunc(string(kept), func(r rune) bool { return r == '\n' })
	if len(h.lines) > linesKept {
		h.lines = slices.Clone(h.lines[len(h.lines)-linesKept:])
		_ = os.WriteFile(h.path, []byte(strings.Join(h.lines, "\n")+"\n"), 0o600) // It then stays longer.
	}
	return h
}

// Add appends to the file, so that it does not bring back lines that `varve forget` has removed.
func (h *lineHistory) Add(line string) {
	if strings.TrimSpace(line) == "" || len(h.lines) > 0 && h.At(0) == line {
		return
	}
	h.lines = append(h.lines, line)
	if file, err := os.OpenFile(h.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err == nil {
		defer file.Close()
		_, _ = file.WriteString(line + "\n") // The line is still there for this prompt.
	}
}

func (h *lineHistory) Len() int          { return len(h.lines) }
func (h *lineHistory) At(age int) string { return h.lines[len(h.lines)-1-age] }
