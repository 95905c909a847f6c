package config

// This file includes .py files. The package in python/ runs one, and prints what it declares as JSON:
// statements of SQL, and entries of flows. Those are then read like any others, so Python holds no rule.

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/varve-cdc/varve/config/internal/flowsql"
	"github.com/varve-cdc/varve/internal/option"
	"github.com/varve-cdc/varve/internal/output"
)

// pythonTimeout is how long one file may take to declare its flows.
const pythonTimeout = 2 * time.Minute

// pythonDeclaration is a statement, an entry of flows, or the problem that ended the file's run.
type pythonDeclaration struct {
	File  string `json:"file"`
	Lines []int  `json:"lines"` // For each line of SQL, this has the line of File that gave it. The others have one.

	SQL string `json:"sql"`

	Flow    string          `json:"flow"`
	Options json.RawMessage `json:"options"`

	Problem string `json:"problem"`
	Fix     string `json:"fix"`
}

// readPythonFile returns a file's statements, and adds its flows of steps to flows.
func (l *loader) readPythonFile(item option.Value, path string, flows *option.Node) (statements []flowsql.Statement) {
	declarations, err := runPython(l.Folder, path)
	if err != nil {
		item.Report(fmt.Sprintf("cannot run %s: %v", filepath.Base(path), err),
			"set VARVE_PYTHON to a Python that has the package: pip install ./python, in Varve's source tree")
		return nil
	}
	for _, d := range declarations {
		base := l.Include(option.IncludedFile{Path: d.File, PythonLines: d.Lines})
		switch {
		case d.Problem != "":
			l.Report(base+1, output.Visible(d.Problem), d.Fix)
		case d.SQL != "":
			statements = append(statements, l.readPythonStatement(d.SQL, base)...)
		default:
			options := jsonNode(json.NewDecoder(bytes.NewReader(d.Options)), base+1)
			l.addFlow(flows, option.Entry{Key: d.Flow, Line: base + 1, Value: options})
		}
	}
	return statements
}

func (l *loader) readPythonStatement(text string, base int) []flowsql.Statement {
	statements, err := flowsql.Parse(text, base)
	if mistake, ok := errors.AsType[*flowsql.Error](err); ok {
		l.Report(mistake.Line, mistake.What, mistake.Fix)
	} else if err != nil {
		l.Report(base+1, err.Error(), "correct the SQL")
	}
	if len(statements) > 1 {
		l.Report(statements[1].Line, "a second statement follows the query", "return one query, and declare each table by itself")
	}
	return statements
}

func runPython(folder, path string) (declarations []pythonDeclaration, _ error) {
	python, err := exec.LookPath(cmp.Or(os.Getenv("VARVE_PYTHON"), "python3"))
	if err != nil {
		return nil, err
	}
	python, err = filepath.Abs(python) // It runs in another folder.
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), pythonTimeout)
	defer cancel()
	var stderr strings.Builder
	command := exec.CommandContext(ctx, python, "-m", "varve._declare", path)
	command.Dir = folder
	command.Stderr = &stderr
	command.WaitDelay = time.Second
	printed, err := command.Output()
	switch {
	case ctx.Err() != nil:
		return nil, fmt.Errorf("it did not end within %s", pythonTimeout)
	case err != nil:
		said := strings.TrimSpace(stderr.String())
		lastLine := said[strings.LastIndexByte(said, '\n')+1:]
		return nil, fmt.Errorf("%w: %.500s", err, output.Visible(lastLine))
	}
	if err := json.Unmarshal(printed, &declarations); err != nil {
		return nil, fmt.Errorf("%s printed no declarations: %w", python, err)
	}
	return declarations, nil
}

// jsonNode reads the next value of a document that is known to be valid, and keeps the order of its keys.
func jsonNode(decoder *json.Decoder, line int) *option.Node {
	decoder.UseNumber()
	node := &option.Node{Line: line}
	token, _ := decoder.Token()
	switch token {
	case nil:
		node.Kind = option.NullNode
	case json.Delim('['):
		node.Kind = option.ListNode
		for decoder.More() {
			node.Items = append(node.Items, jsonNode(decoder, line))
		}
		_, _ = decoder.Token()
	case json.Delim('{'):
		node.Kind = option.MapNode
		for decoder.More() {
			key := jsonNode(decoder, line).Text
			node.Entries = append(node.Entries, option.Entry{Key: key, Line: line, Value: jsonNode(decoder, line)})
		}
		_, _ = decoder.Token()
	default:
		node.Kind = option.ScalarNode
		node.Text = fmt.Sprint(token)
	}
	return node
}
