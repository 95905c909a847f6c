// Package option reads the values of a pipeline file. A reader that meets a wrong value notes a problem
// and returns the default, so one pass finds all the problems of a file.
package option

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/fault"
)

// LinesPerFile keeps the lines of included files apart.
//
// A statement becomes the entry that it would be under flows, and one reader
// validates both. Lines are numbered through all the files: those of the nth
// included file follow n × LinesPerFile.
const LinesPerFile = 2 * maxFileSize

// IncludedFile is a .sql file, or one declaration of a .py file.
type IncludedFile struct {
	Path string

	// PythonLines has, for each line of a declaration's text, the line of Path that gave it. It is nil for SQL.
	PythonLines []int
}

// Include adds a file, and returns the number that its lines follow.
func (l *Document) Include(file IncludedFile) int {
	l.included = append(l.included, file)
	return len(l.included) * LinesPerFile
}

func (l *Document) fileOf(line int) IncludedFile { return l.included[line/LinesPerFile-1] }

// Place spells out such a line.
func (l *Document) Place(line int) string {
	if line < LinesPerFile {
		return fmt.Sprintf("%s:%d", l.Path, line)
	}
	file := l.fileOf(line)
	line %= LinesPerFile
	if len(file.PythonLines) > 0 {
		line = file.PythonLines[min(max(line, 1), len(file.PythonLines))-1]
	}
	path := file.Path
	if relative, err := filepath.Rel(l.Folder, path); err == nil {
		path = filepath.Join(filepath.Dir(l.Path), relative)
	}
	return fmt.Sprintf("%s:%d", path, line)
}

// inSQLTerms rewords a message about a statement.
func inSQLTerms(message string) string {
	return strings.NewReplacer(
		"under auto_cdc, as in keys: [id]", "as in KEYS (id)",
		"under auto_cdc, as in sequence_by: [updated_at]", "as in SEQUENCE BY updated_at",
		"auto_cdc has a track_history list", "the flow has TRACK HISTORY ON",
		"remove the list, or set stored_as_scd_type: 2", "remove the clause, or write STORED AS SCD TYPE 2",
		"add it under sources", "add it under sources in the pipeline file",
		"add it under targets", "add it under targets in the pipeline file",
		"has no keys", "has no KEYS", "keys: ", "KEYS: ", "from: ", "FROM: ", "into: ", "INTO: ",
		"sequence_by", "SEQUENCE BY", "ignore_null_updates", "IGNORE NULL UPDATES",
		"apply_as_deletes", "APPLY AS DELETE", "apply_as_truncates", "APPLY AS TRUNCATE",
	).Replace(message)
}

// Document is a pipeline file with those that it includes. It collects the problems that their readers find.
type Document struct {
	Path     string // The path is as the user gave it.
	Folder   string // Relative paths start here.
	Problems []problem
	included []IncludedFile

	// Asked is told each key that a reader asks for. It is set only to derive the JSON Schema.
	Asked func(mapping *Node, key string)
}

// Root returns the mapping at the top of the file.
func (l *Document) Root(n *Node) *Section {
	return Value{Document: l, Key: "the file", Line: n.Line, Node: n}.Section()
}

// problem is one mistake in a document.
type problem struct {
	Line      int
	What, Fix string
}

// Report notes a problem at a line, with its fix.
func (l *Document) Report(line int, what, fix string) {
	if len(l.Problems) >= mostProblems {
		return
	}
	if line >= LinesPerFile && l.fileOf(line).PythonLines == nil { // Python's arguments have the names of the keys.
		what = inSQLTerms(what)
		fix = inSQLTerms(fix)
	}
	if p := (problem{line, what, fix}); !slices.Contains(l.Problems, p) {
		l.Problems = append(l.Problems, p)
	}
}

// Err returns the problems so far as one error, or nil.
func (l *Document) Err() error {
	const most = 20
	if len(l.Problems) == 0 {
		return nil
	}
	slices.SortStableFunc(l.Problems, func(a, b problem) int { return cmp.Compare(a.Line, b.Line) })
	var problems []error
	for _, p := range l.Problems[:min(most, len(l.Problems))] {
		problems = append(problems, fault.Errorf("%s: %s", l.Place(p.Line), p.What).Fix("%s", p.Fix))
	}
	if len(l.Problems) >= mostProblems {
		problems = append(problems, errors.New("and many more"))
	} else if len(l.Problems) > most {
		problems = append(problems, fmt.Errorf("and %d more", len(l.Problems)-most))
	}
	return fault.Usage("%w", errors.Join(problems...))
}
