package config

import (
	"fmt"
	"slices"

	"github.com/varve-cdc/varve/config/internal/flowsql"
	"github.com/varve-cdc/varve/internal/ident"
	"github.com/varve-cdc/varve/internal/option"
	"github.com/varve-cdc/varve/internal/spec"
)

// partitionTables gives the targets the partition_by that each PARTITIONED BY stands for.
func (l *loader) partitionTables(flows []flowsql.Flow, top topLevel) {
	unchanged := top.targets.Node
	for _, f := range flows {
		if f.PartitionBy == nil || len(l.Problems) > 0 {
			continue
		}
		line := f.PartitionBy.Line
		name := l.fullName(f.Into.Parts, f.Into.Line)
		target, isNamed := l.pipeline.Targets[name[0]]
		if !isNamed || len(name) != 3 { // The flow's `into` is refused.
			continue
		}
		if _, isIceberg := target.Tables.(spec.IcebergConnector); !isIceberg {
			l.Report(line, fmt.Sprintf("PARTITIONED BY is for Iceberg, and %s is another kind of target", name[0]), "take the clause out")
			continue
		}
		path := []string{name[0], "tables", ident.Join(name[1:]...), f.PartitionBy.Key}
		top.targets.Node = l.withEntry(top.targets.Node, path, sectionNode(line, []flowsql.Option{*f.PartitionBy}).Entries[0].Value)
	}
	if top.targets.Node != unchanged && len(l.Problems) == 0 {
		l.readTargets(top)
	}
}

// withEntry returns a copy of a mapping, which may be nil, that has a value at some path.
func (l *loader) withEntry(mapping *option.Node, path []string, value *option.Node) *option.Node {
	next := &option.Node{Kind: option.MapNode, Line: value.Line}
	if mapping != nil {
		next.Line = mapping.Line
		next.Entries = slices.Clone(mapping.Entries)
	}
	at := next.Find(path[0])
	if at < 0 {
		at = len(next.Entries)
		next.Entries = append(next.Entries, option.Entry{Key: path[0], Line: value.Line})
	}
	switch entry := &next.Entries[at]; {
	case len(path) > 1:
		entry.Value = l.withEntry(entry.Value, path[1:], value)
	case entry.Value != nil:
		l.Report(entry.Line, fmt.Sprintf("%s is already settled by the statement at %s", entry.Key, l.Place(value.Line)), "remove it here")
	default:
		entry.Value = value
	}
	return next
}
