package spark

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/varve-cdc/varve/internal/testenv"
)

// column is one of a feed's, with a type as Varve spells it.
type column struct {
	name, dataType string
}

// table is what a flow has written. A Type 2 table has its bounds as its last columns.
type table struct {
	columns []string
	rows    []testenv.Row
}

// pipeline is a folder with the statements in flow.sql, and a file under in for each batch so far.
type pipeline struct {
	dir     string
	columns []column
	batches int
}

// runner is Spark or Varve.
type runner interface {
	// name is what a case calls it.
	name() string
	// run takes the pipeline's new batches. Its error is a refusal of the statements or of an event.
	run(t *testing.T, p *pipeline) (table, error)
}

const casesFolder = "testdata/cases"

// runFile runs the commands of one file of cases.
func runFile(t *testing.T, path string, r runner) {
	var columns []column
	var p *pipeline
	datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
		switch d.Cmd {
		case "feed":
			columns = parseColumns(d.Input)
		case "flow":
			p = &pipeline{dir: t.TempDir(), columns: columns}
			p.write(t, "flow.sql", d.Input)
		case "batch":
			p.addBatch(t, d.Input)
		case "table":
			return describeRun(t, d, r, p)
		default:
			d.Fatalf(t, "unknown command %q", d.Cmd)
		}
		return ""
	})
}

func describeRun(t *testing.T, d *datadriven.TestData, r runner, p *pipeline) string {
	var only string
	d.MaybeScanArgs(t, "in", &only)
	if !slices.Contains([]string{"", "spark", "varve"}, only) {
		d.Fatalf(t, "unknown runner %q", only)
	}
	if only != "" && only != r.name() {
		return d.Expected
	}
	written, err := r.run(t, p)
	if err != nil {
		// The folder's name is another in each run.
		problem, _, _ := strings.Cut(strings.ReplaceAll(err.Error(), p.dir+string(filepath.Separator), ""), "\n")
		if only == "" && d.HasArg("refused") {
			t.Logf("%s: %s", d.Pos, problem)
			return "refused"
		}
		return "refused: " + problem
	}
	if only == "" {
		written = withPlainBounds(written)
	}
	return p.describe(written)
}

func parseColumns(text string) (columns []column) {
	for definition := range strings.SplitSeq(text, ", ") {
		name, dataType, _ := strings.Cut(definition, " ")
		columns = append(columns, column{name, dataType})
	}
	return columns
}

func (p *pipeline) write(t *testing.T, name, text string) {
	path := filepath.Join(p.dir, name)
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(text), 0o644))
}

// addBatch writes a file of JSON lines, given a line of words for each event.
func (p *pipeline) addBatch(t *testing.T, events string) {
	var file strings.Builder
	for line := range strings.Lines(events) {
		words := strings.Fields(line)
		if len(words) != len(p.columns) {
			t.Fatalf("the event %q does not have %d values", line, len(p.columns))
		}
		event := map[string]any{}
		for i, c := range p.columns {
			event[c.name] = c.jsonValue(words[i])
		}
		must(t, json.NewEncoder(&file).Encode(event))
	}
	p.batches++
	p.write(t, fmt.Sprintf("in/%03d.jsonl", p.batches), file.String())
}

func (c column) jsonValue(word string) any {
	switch {
	case word == "NULL":
		return nil
	case word == "''":
		return ""
	case c.dataType != "string" && json.Valid([]byte(word)):
		return json.RawMessage(word)
	default:
		return word
	}
}

// describe returns the names of a table's columns, and its rows in the order of their text.
func (p *pipeline) describe(written table) string {
	var lines []string
	for _, row := range written.rows {
		var words []string
		for _, name := range written.columns {
			words = append(words, p.word(name, row.Text(name)))
		}
		lines = append(lines, strings.Join(words, " "))
	}
	slices.Sort(lines)
	return strings.Join(written.columns, " ") + "\n" + strings.Join(lines, "\n")
}

// word spells a value in one way, where Spark and Varve differ only in how they print it.
func (p *pipeline) word(name, text string) string {
	if text == "" {
		return "''"
	}
	for _, layout := range []string{time.RFC3339Nano, "2006-01-02T15:04:05"} {
		if at, err := time.Parse(layout, text); err == nil {
			return at.UTC().Format("2006-01-02T15:04:05.999999")
		}
	}
	if number, err := strconv.ParseFloat(text, 64); err == nil && slices.Contains(p.columns, column{name, "double"}) {
		return fmt.Sprint(number)
	}
	return text
}

// withPlainBounds takes the bounds of a sequence of several parts, which are structs in Spark, down to their first
// part, which is all that Varve stores. It leaves out the versions that are then empty.
func withPlainBounds(written table) table {
	if !slices.Contains(written.columns, "__START_AT") {
		return written
	}
	plain := table{columns: written.columns}
	for _, row := range written.rows {
		isStruct := row["__START_AT"][0] == '{'
		if isStruct {
			row["__START_AT"] = firstField(row["__START_AT"])
			row["__END_AT"] = firstField(row["__END_AT"])
		}
		if !isStruct || row.Text("__START_AT") != row.Text("__END_AT") {
			plain.rows = append(plain.rows, row)
		}
	}
	return plain
}

// firstField returns that of a JSON object, and null for null.
func firstField(object json.RawMessage) json.RawMessage {
	_, fields, isObject := strings.Cut(string(object), ":")
	var value json.RawMessage
	if !isObject || json.NewDecoder(strings.NewReader(fields)).Decode(&value) != nil {
		return object
	}
	return value
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
