package connectors

import (
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/varve-cdc/varve/internal/ident"
	"github.com/varve-cdc/varve/internal/objectstore"
	"github.com/varve-cdc/varve/internal/option"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/targets/iceberg"
)

// Iceberg is a target of type iceberg.
type Iceberg struct{ iceberg.Options }

// Open implements spec.TableConnector.
func (c *Iceberg) Open(logger *slog.Logger) (merge.Target, error) {
	options := c.Options
	options.Logger = logger
	return iceberg.New(options)
}

// OpenCatalog implements spec.IcebergConnector.
func (c *Iceberg) OpenCatalog() (spec.IcebergCatalog, error) {
	return iceberg.NewReadOnlyCatalog(c.Options)
}

// PlanRelocation finds what it takes to use the warehouse, if that was moved or copied.
func (c *Iceberg) PlanRelocation(ctx context.Context, logger *slog.Logger) (*iceberg.Relocation, error) {
	options := c.Options
	options.Logger = logger
	return iceberg.PlanRelocation(ctx, options)
}

// ReaderProperties implements spec.IcebergConnector.
func (c *Iceberg) ReaderProperties() map[string]string { return objectstore.Addressing(c.Properties) }

func readIceberg(s *option.Section, p *spec.Pipeline) spec.Target {
	t := iceberg.Options{
		Turn: make(chan struct{}, 1), TempDir: p.State,
		Properties: s.Get("properties").StoreProperties(sigV4Enabled, signingName, signingRegion),
	}
	catalog := s.Get("catalog")
	t.Catalog = readIcebergCatalog(catalog, t.Properties)
	if t.Catalog.REST == nil || s.Take("warehouse").Given() {
		warehouse := s.Require("warehouse", "./warehouse")
		t.Warehouse = warehouse.FolderOrBucket()
		if objectstore.IsRemote(t.Warehouse) && !catalog.Given() {
			warehouse.Report("a warehouse in a bucket needs a catalog",
				`add catalog: {type: rest, uri: …}, {type: sql, uri: "postgresql://…"} or {type: glue}`)
		}
	}
	t.Layout = readIcebergLayout(s, iceberg.Layout{FormatVersion: 2})
	t.Tables = readIcebergTables(s.Get("tables").Section(), t.Layout)
	t.NoCompaction = !s.Get("compaction").Boolean(true)
	grace := s.Get("reader_grace")
	if text, ok := grace.Text(); ok {
		var err error
		t.ReaderGrace, err = time.ParseDuration(text)
		if err != nil || t.ReaderGrace < time.Second {
			grace.Refuse("is not a duration of a second or more", "write how long a query may take, such as 15m or 6h")
		}
	}
	connector := &Iceberg{t}
	if p.Iceberg == nil {
		p.Iceberg = connector
	}
	return spec.Target{Tables: connector}
}

func readIcebergLayout(s *option.Section, layout iceberg.Layout) iceberg.Layout {
	layout.FormatVersion = s.Get("format_version").Integer(layout.FormatVersion, 2, 3)
	if mode := s.Get("write_mode"); mode.Given() {
		layout.CopyOnWrite = mode.Choice("merge-on-read", "copy-on-write") == "copy-on-write"
		layout.MergeOnRead = !layout.CopyOnWrite
	}
	if granularity := s.Get("delete_granularity"); granularity.Given() {
		layout.DeletesByPartition = granularity.Choice("file", "partition") == "partition"
	}
	if types := s.Get("time_types"); types.Given() {
		layout.NativeTimes = types.Choice("portable", "native") == "native"
	}
	if by := s.Get("partition_by"); by.Given() {
		layout.PartitionBy = nil
		for _, item := range by.Items() {
			field, ok := partitionField(item)
			if ok && slices.ContainsFunc(layout.PartitionBy, func(f iceberg.PartitionField) bool {
				return f.Column == field.Column
			}) {
				item.Refuse("names a column a second time", "partition by each column once")
			}
			layout.PartitionBy = append(layout.PartitionBy, field)
		}
	}
	return layout
}

var partitionTransform = regexp.MustCompile(
	`(?i)^(?:(year|month|day|hour)s?\s*\(|(bucket|truncate)\s*\(\s*([1-9]\d{0,8})\s*,)\s*(.*\S)\s*\)$`)

func partitionField(v option.Value) (iceberg.PartitionField, bool) {
	text, ok := v.Text()
	field := iceberg.PartitionField{Column: text, Transform: "identity"}
	if groups := partitionTransform.FindStringSubmatch(text); groups != nil {
		field = (iceberg.PartitionField{Column: groups[4], Transform: strings.ToLower(groups[1])})
		if groups[2] != "" {
			field.Transform = fmt.Sprintf("%s[%s]", strings.ToLower(groups[2]), groups[3])
		}
	}
	if ok && strings.ContainsAny(field.Column, "()") {
		v.Refuse("is not a column or a transform of one",
			`write region, year(at), month(at), day(at), hour(at), "bucket(16, id)" or "truncate(2, code)"; the last two need their quotes`)
		return field, false
	}
	return field, ok
}

func readIcebergTables(s *option.Section, inherited iceberg.Layout) (tables map[record.Name]iceberg.Layout) {
	for _, e := range s.Entries {
		key := s.KeyOf(e)
		options := s.ValueOf(e)
		options.Key = option.Shown(e.Key, "the table")
		own := options.Section()
		layout := readIcebergLayout(own, inherited)
		own.Finish()
		parts, ok := key.DottedName()
		if names, literal := ident.Literals(parts); literal && len(names) == 2 {
			if tables == nil {
				tables = map[record.Name]iceberg.Layout{}
			}
			tables[record.Name{Namespace: names[0], Table: names[1]}] = layout
		} else if ok {
			key.Refuse("is not namespace.table", "write the table's name in the target, with no wildcard; "+option.QuotingFix)
		}
	}
	return tables
}
