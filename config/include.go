package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/config/internal/flowsql"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/ident"
	"github.com/varve-cdc/varve/internal/option"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/streaming/steps"
)

// withIncluded returns flows with an entry added for each statement of the included files.
func (l *loader) withIncluded(top topLevel) option.Value {
	flows, include := top.flows, top.include
	if !include.Given() {
		return flows
	}
	before := len(l.Problems)
	all := &option.Node{Kind: option.MapNode, Entries: slices.Clone(flows.Section().Entries)}
	var statements []flowsql.Statement
	seen := map[string]bool{}
	for _, item := range include.SomeItems() {
		for _, path := range includedFiles(item) {
			if seen[path] {
				continue
			}
			seen[path] = true
			if hasExtension(path, ".py") {
				statements = append(statements, l.readPythonFile(item, path, all)...)
			} else {
				statements = append(statements, l.readSQLFile(item, path)...)
			}
		}
	}
	if len(l.Problems) == before {
		l.partitionTables(l.addStatements(statements, all), top)
	}
	if len(all.Entries) == 0 && len(l.Problems) == before {
		include.Report("the included files declare no flow",
			"add one, as in CREATE FLOW f AS AUTO CDC INTO t FROM STREAM(s) KEYS (id) SEQUENCE BY seq;")
	}
	flows.Node = all
	if len(l.Problems) > before {
		flows.Node = nil // an entry may lack its statement, and its problems would mislead
	}
	return flows
}

func hasExtension(path, extension string) bool {
	return strings.EqualFold(filepath.Ext(path), extension)
}

// includedFiles returns the files that a path or a pattern names, in order of name.
func includedFiles(v option.Value) []string {
	text, ok := v.Text()
	if !ok {
		return nil
	}
	paths := []string{v.Path("")}
	if _, err := os.Stat(paths[0]); errors.Is(err, fs.ErrNotExist) {
		pattern := paths[0]
		if rest, below := strings.CutPrefix(pattern, v.Document.Folder); below { // the folder's own name is no pattern
			pattern = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace(v.Document.Folder) + rest
		}
		paths, _ = filepath.Glob(pattern) // a bad pattern matches nothing
	}
	switch {
	case !hasExtension(text, ".sql") && !hasExtension(text, ".py"):
		v.Refuse("does not end in .sql or .py", "name files that declare flows, as in flows.py or sql/*.sql")
		return nil
	case len(paths) == 0:
		v.Refuse("names no file", "correct the path, which starts at the pipeline file")
	}
	return paths
}

func (l *loader) readSQLFile(item option.Value, path string) (statements []flowsql.Statement) {
	text, err := option.ReadText(path)
	if err == nil {
		statements, err = flowsql.Parse(text, l.Include(option.IncludedFile{Path: path}))
	}
	if mistake, ok := errors.AsType[*flowsql.Error](err); ok {
		l.Report(mistake.Line, mistake.What, mistake.Fix)
	} else if err != nil {
		item.Report(fault.Cause(err), "include a readable file of UTF-8 text, of at most 1 MiB")
	}
	return statements
}

// addStatements returns the flows that it has added.
func (l *loader) addStatements(statements []flowsql.Statement, flows *option.Node) []flowsql.Flow {
	sources := flowsql.Sources{}
	for name, source := range l.pipeline.Sources {
		sources[name] = source.Kind != spec.Events
	}
	declared, err := flowsql.Compile(statements, sources)
	if mistake, ok := errors.AsType[*flowsql.Error](err); ok {
		l.Report(mistake.Line, mistake.What, mistake.Fix)
		return nil
	}
	for _, f := range declared {
		if at := flows.Find(f.Name); at >= 0 && hasOnlyOptions(flows.Entries[at].Value) {
			l.refusePartialOptions(f, flows.Entries[at].Value)
		}
		l.addFlow(flows, option.Entry{Key: f.Name, Line: f.Line, Value: l.flowNode(f)})
	}
	return declared
}

// addFlow adds an included flow, with the options that the pipeline file has under its name.
func (l *loader) addFlow(flows *option.Node, e option.Entry) {
	switch at := flows.Find(e.Key); {
	case at < 0:
		flows.Entries = append(flows.Entries, e)
	case hasOnlyOptions(flows.Entries[at].Value):
		l.addOptions(e.Value, flows.Entries[at].Value)
		flows.Entries[at] = e
	default:
		l.Report(e.Line, fmt.Sprintf("the flow %q is declared twice, first at %s",
			e.Key, l.Place(flows.Entries[at].Line)), "rename one of them")
	}
}

// hasOnlyOptions reports whether an entry of flows adds to an included flow, and is none itself.
func hasOnlyOptions(entry *option.Node) bool {
	return entry.Kind == option.MapNode && entry.Find("from") < 0
}

// refusePartialOptions refuses those that would hold for only some of a table's rows, or not for its readers.
func (l *loader) refusePartialOptions(f flowsql.Flow, options *option.Node) {
	for _, e := range options.Entries {
		if f.IsPartial && !slices.Contains([]string{"trigger", "on_bad_record", "renamed_from"}, e.Key) {
			l.Report(e.Line, fmt.Sprintf("%s would not reach all the flows that the statements make for %s", e.Key, f.Into),
				"give it to a flow in this file that reads the source, and name that flow in FROM")
		}
	}
}

// addOptions gives a statement the options for which SQL has no clause, such as trigger.
func (l *loader) addOptions(statement, options *option.Node) {
	for _, e := range options.Entries {
		switch at := statement.Find(e.Key); {
		case at < 0:
			statement.Entries = append(statement.Entries, e)
		case e.Key == "auto_cdc" && e.Value.Kind == option.MapNode:
			l.addOptions(statement.Entries[at].Value, e.Value)
		default:
			l.Report(e.Line, fmt.Sprintf("%s is already settled by the statement at %s", e.Key, l.Place(statement.Line)),
				"remove it here")
		}
	}
}

func (l *loader) flowNode(f flowsql.Flow) *option.Node {
	text := func(line int, key, value string) flowsql.Option {
		return flowsql.Option{Line: line, Key: key, Values: []string{value}}
	}
	options := []flowsql.Option{text(f.From.Line, "from", ident.Join(f.From.Parts...))}
	if f.Into.Parts != nil {
		options = append(options, text(f.Into.Line, "into", ident.Join(l.fullName(f.Into.Parts, f.Into.Line)...)))
	}
	if f.Watermark != nil {
		options = append(options, *f.Watermark)
	}
	if f.Appends {
		options = append(options, text(f.Line, "output_mode", steps.Append))
	}
	if f.IsMaterialized {
		options = append(options, text(f.Line, "materialized", "true"))
	}
	if f.AutoCDC != nil {
		options = append(options, flowsql.Option{Key: "auto_cdc", IsSection: true, Options: f.AutoCDC})
	}
	flow := sectionNode(f.Line, options)
	if f.Steps != nil {
		list := &option.Node{Kind: option.ListNode, Line: f.Line}
		for _, step := range f.Steps {
			list.Items = append(list.Items, sectionNode(step.Line, []flowsql.Option{step}))
		}
		flow.Entries = append(flow.Entries, option.Entry{Key: "steps", Line: f.Line, Value: list})
	}
	return flow
}

func sectionNode(line int, options []flowsql.Option) *option.Node {
	section := &option.Node{Kind: option.MapNode, Line: line}
	for _, o := range options {
		value := &option.Node{Kind: option.ListNode, Line: cmp.Or(o.Line, line)}
		for _, text := range o.Values {
			value.Items = append(value.Items, &option.Node{Kind: option.ScalarNode, Line: value.Line, Text: text})
		}
		if o.IsSection {
			value = sectionNode(value.Line, o.Options)
		} else if !o.IsList {
			value = value.Items[0]
		}
		section.Entries = append(section.Entries, option.Entry{Key: o.Key, Line: value.Line, Value: value})
	}
	return section
}

// fullName completes what follows INTO, which always ends in a table, to target.namespace.table.
func (l *loader) fullName(parts []string, line int) []string {
	if _, named := l.pipeline.Targets[parts[0]]; len(parts) == 1 || len(parts) == 2 && !named {
		if len(l.pipeline.Targets) > 1 {
			l.Report(line, "INTO names no target, and the pipeline has several", "write it as target.namespace.table")
		}
		for only := range l.pipeline.Targets {
			parts = append([]string{only}, parts...)
		}
	}
	if len(parts) == 2 {
		parts = []string{parts[0], spec.PlainTable("").Namespace, parts[1]}
	}
	return parts
}
