package engine

import (
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/internal/objectstore"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/iceberg"
)

const (
	// The table commits a second above which check warns. Each writes about filesPerCommit files.
	remoteCommitRate = 5
	localCommitRate  = 100
	filesPerCommit   = 7
)

func openIceberg(c *spec.IcebergTarget, logger *slog.Logger) (merge.Target, error) {
	options := iceberg.Options{
		Warehouse: c.Warehouse, Properties: c.Properties, Layout: icebergLayout(c.Layout), Tables: map[record.Name]iceberg.Layout{},
		Catalog:      iceberg.Catalog{SQL: (*iceberg.SQLCatalog)(c.Catalog.SQL), REST: (*iceberg.RESTCatalog)(c.Catalog.REST), Glue: c.Catalog.Glue},
		NoCompaction: c.NoCompaction, ReaderGrace: c.ReaderGrace, TempDir: c.TempDir, Turn: c.Turn, Logger: logger,
	}
	for name, layout := range c.Tables {
		options.Tables[name] = icebergLayout(layout)
	}
	return iceberg.New(options)
}

func icebergLayout(c spec.IcebergLayout) iceberg.Layout {
	layout := iceberg.Layout{FormatVersion: c.FormatVersion, CopyOnWrite: c.CopyOnWrite}
	for _, field := range c.PartitionBy {
		layout.PartitionBy = append(layout.PartitionBy, iceberg.PartitionField(field))
	}
	return layout
}

// checkIceberg warns of what a flow's settings will cost in an Iceberg target.
func checkIceberg(p *spec.Pipeline, flow spec.Flow, report capture.Report) []capture.Finding {
	c := p.Targets[flow.Target].Iceberg
	if c == nil {
		return nil
	}
	return append(checkCommitRate(c, flow.Trigger, max(1, len(report.Tables))), checkPartitionColumns(c, flow, report.Tables)...)
}

func checkCommitRate(c *spec.IcebergTarget, trigger time.Duration, tables int) []capture.Finding {
	if trigger == 0 {
		return []capture.Finding{{Severity: capture.Warning,
			Message: "Iceberg cannot commit each change by itself: this real-time flow commits as often as the catalog allows, and writes many small files",
			Fix:     "use a trigger of some seconds unless you need the changes sooner"}}
	}
	limit, cost := localCommitRate, "which the disk may not keep up with"
	if objectstore.IsS3(c.Warehouse) || c.Catalog.REST != nil || c.Catalog.Glue {
		limit, cost = remoteCommitRate, "each a request that a store may bill or throttle"
	}
	commits := tables + 1 // the progress
	enough := time.Duration(commits) * time.Second / time.Duration(limit)
	if trigger >= enough {
		return nil
	}
	daily := int64(float64(commits) * float64(24*time.Hour) / float64(trigger))
	return []capture.Finding{{Severity: capture.Warning,
		Message: fmt.Sprintf("if all its tables (%d) change within each trigger of %s, this flow makes %s Iceberg commits a day and writes about %s files, %s",
			tables, trigger, humanize.Comma(daily), humanize.Comma(daily*filesPerCommit), cost),
		Fix: fmt.Sprintf("set `trigger` to %s or more, unless few of the tables change that often", (enough + time.Second - 1).Truncate(time.Second))}}
}

// checkPartitionColumns finds a misspelt column before a table is written without its partitions, or refused.
func checkPartitionColumns(c *spec.IcebergTarget, flow spec.Flow, tables []*record.Schema) (findings []capture.Finding) {
	lacks := func(table *record.Schema, column string) bool {
		named := merge.Table{Bounds: flow.TableOptions(table.Name).ColumnNames}
		return column != named.StartName() && column != named.EndName() && record.ColumnIndex(table.Columns, column) < 0
	}
	for _, field := range c.Layout.PartitionBy {
		if len(tables) > 0 && !slices.ContainsFunc(tables, func(table *record.Schema) bool { return !lacks(table, field.Column) }) {
			findings = append(findings, capture.Finding{Severity: capture.Warning, Fix: "correct the name, unless it is meant for another flow's tables",
				Message: fmt.Sprintf("partition_by names the column %q, which no table of this flow has", field.Column)})
		}
	}
	for _, table := range tables {
		name := flow.Destination(table.Name)
		for _, field := range c.Tables[name].PartitionBy {
			if lacks(table, field.Column) && !slices.Contains(c.Layout.PartitionBy, field) {
				findings = append(findings, capture.Finding{Severity: capture.Warning, Fix: "correct the name, unless the column was renamed since",
					Message: fmt.Sprintf("partition_by of %s names the column %q, which the table lacks", name, field.Column)})
			}
		}
	}
	return findings
}
