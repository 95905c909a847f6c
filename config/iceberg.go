package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/varve-cdc/varve/internal/ident"
	"github.com/varve-cdc/varve/internal/objectstore"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/record"
)

func readIceberg(s *section) *spec.IcebergTarget {
	t := &spec.IcebergTarget{Turn: make(chan struct{}, 1), TempDir: s.loader.pipeline.State, Properties: s.get("properties").storeProperties(sigV4Enabled, signingName, signingRegion)}
	catalog := s.get("catalog")
	t.Catalog = readIcebergCatalog(catalog, t.Properties)
	if t.Catalog.REST == nil || s.take("warehouse").given() {
		warehouse := s.require("warehouse", "./warehouse")
		if t.Warehouse = warehouse.folderOrS3(); objectstore.IsS3(t.Warehouse) && !catalog.given() {
			s.loader.report(warehouse.line, "a warehouse in S3 needs a catalog",
				`add catalog: {type: rest, uri: …}, {type: sql, uri: "postgresql://…"} or {type: glue}`)
		}
	}
	t.Layout = readIcebergLayout(s, spec.IcebergLayout{FormatVersion: 2})
	t.Tables = readIcebergTables(s.get("tables").section(), t.Layout)
	t.NoCompaction = !s.get("compaction").boolean(true)
	grace := s.get("reader_grace")
	if text, ok := grace.text(); ok {
		var err error
		if t.ReaderGrace, err = time.ParseDuration(text); err != nil || t.ReaderGrace < time.Second {
			grace.refuse("is not a duration of a second or more", "write how long a query may take, such as 15m or 6h")
		}
	}
	return t
}

func readIcebergLayout(s *section, layout spec.IcebergLayout) spec.IcebergLayout {
	layout.FormatVersion = s.get("format_version").integer(layout.FormatVersion, 2, 3)
	if mode := s.get("write_mode"); mode.given() {
		layout.CopyOnWrite = mode.choice("merge-on-read", "copy-on-write") == "copy-on-write"
	}
	if by := s.get("partition_by"); by.given() {
		layout.PartitionBy = nil
		for _, item := range by.items() {
			field, ok := item.partitionField()
			if ok && slices.ContainsFunc(layout.PartitionBy, func(f spec.PartitionField) bool { return f.Column == field.Column }) {
				item.refuse("names a column a second time", "partition by each column once")
			}
			layout.PartitionBy = append(layout.PartitionBy, field)
		}
	}
	return layout
}

var partitionTransform = regexp.MustCompile(`(?i)^(?:(year|month|day|hour)s?\s*\(|(bucket|truncate)\s*\(\s*([1-9]\d{0,8})\s*,)\s*(.*\S)\s*\)$`)

func (v value) partitionField() (spec.PartitionField, bool) {
	text, ok := v.text()
	field := spec.PartitionField{Column: text, Transform: "identity"}
	if groups := partitionTransform.FindStringSubmatch(text); groups != nil {
		if field = (spec.PartitionField{Column: groups[4], Transform: strings.ToLower(groups[1])}); groups[2] != "" {
			field.Transform = fmt.Sprintf("%s[%s]", strings.ToLower(groups[2]), groups[3])
		}
	}
	if ok && strings.ContainsAny(field.Column, "()") {
		v.refuse("is not a column or a transform of one", `write region, year(at), month(at), day(at), hour(at), "bucket(16, id)" or "truncate(2, code)"; the last two need their quotes`)
		return field, false
	}
	return field, ok
}

func readIcebergTables(s *section, inherited spec.IcebergLayout) (tables map[record.Name]spec.IcebergLayout) {
	for _, e := range s.entries {
		key := value{loader: s.loader, key: "tables", line: e.line, node: &node{kind: scalarNode, text: e.key}}
		options := s.valueOf(e)
		options.key = shown(e.key, "the table")
		own := options.section()
		layout := readIcebergLayout(own, inherited)
		own.finish()
		parts, ok := key.dottedName()
		if names, literal := ident.Literals(parts); literal && len(names) == 2 {
			if tables == nil {
				tables = map[record.Name]spec.IcebergLayout{}
			}
			tables[record.Name{Namespace: names[0], Table: names[1]}] = layout
		} else if ok {
			key.refuse("is not namespace.table", "write the table's name in the target, with no wildcard; "+quotingFix)
		}
	}
	return tables
}
