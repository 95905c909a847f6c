package spark

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/varve-cdc/varve/config"
	"github.com/varve-cdc/varve/engine"
	"github.com/varve-cdc/varve/internal/output"
	"github.com/varve-cdc/varve/internal/testenv"
	"github.com/varve-cdc/varve/record"
)

func TestVarveWritesTheTablesThatSparkWrote(t *testing.T) {
	datadriven.Walk(t, casesFolder, func(t *testing.T, path string) {
		t.Parallel()
		runFile(t, path, varveRunner{})
	})
}

const pipelineFile = `name: cases
sources:
  feed: {type: file, path: ./in/*.jsonl, columns: {%s}}
targets:
  lake: {type: iceberg, warehouse: ./warehouse}
include: flow.sql
`

// varveRunner runs the engine in the test's own process.
type varveRunner struct{}

func (varveRunner) name() string { return "varve" }

func (varveRunner) run(t *testing.T, p *pipeline) (table, error) {
	var columns []string
	for _, c := range p.columns {
		columns = append(columns, fmt.Sprintf("%q: %q", c.name, c.dataType))
	}
	p.write(t, "varve.yaml", fmt.Sprintf(pipelineFile, strings.Join(columns, ", ")))
	loaded, err := config.Load(filepath.Join(p.dir, "varve.yaml"))
	if err != nil {
		return table{}, err
	}
	quiet := slog.New(slog.DiscardHandler)
	if err := engine.Run(t.Context(), loaded, engine.RunOptions{Once: true, Logger: quiet}); err != nil {
		return table{}, err
	}

	var tables, target rowCollector
	must(t, engine.Tables(t.Context(), loaded, engine.TablesOptions{Logger: quiet}, &tables))
	if slices.ContainsFunc(tables.rows, func(row testenv.Row) bool { return row.Text("kind") == "scd2" }) {
		must(t, engine.History(t.Context(), loaded, engine.HistoryOptions{Table: "target", Logger: quiet}, &target))
	} else {
		must(t, engine.Query(t.Context(), loaded, engine.QueryOptions{Table: "target", Logger: quiet}, &target))
	}
	return target.table, nil
}

// rowCollector is an engine.RowWriter that fills a table.
type rowCollector struct {
	table
	typed []record.Column
}

func (c *rowCollector) Begin(columns []record.Column) error {
	c.typed = columns
	for _, column := range columns {
		c.columns = append(c.columns, column.Name)
	}
	return nil
}

func (c *rowCollector) Row(row record.Row) error {
	values := make([]record.Value, len(c.typed))
	row.Split(values)
	var decoded testenv.Row
	err := json.Unmarshal(output.AppendObject(nil, c.typed, values), &decoded)
	c.rows = append(c.rows, decoded)
	return err
}
