package config

import (
	"cmp"
	"path/filepath"
	"strings"

	"github.com/varve-cdc/varve/connectors"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/option"
	"github.com/varve-cdc/varve/internal/spec"
)

const (
	defaultMemory = 1 << 30
	leastMemory   = 64 << 20

	defaultBacklog = 8 << 30
	leastBacklog   = 1 << 20
)

// loader reads a pipeline from its file.
type loader struct {
	*option.Document
	pipeline spec.Pipeline

	flowIDs   map[string]string     // These are by the flows' names.
	places    map[string]*flowPlace // These are by the flows' IDs.
	unwritten map[string]bool       // These are the IDs of the flows that have no into.
	written   map[writtenTable]string
}

// topLevel holds the keys at the top of the file.
type topLevel struct {
	name, state, checkpoints, listen, sql, memory, backlog, sources, targets, flows, include, maskKey option.Value
}

func load(path string, read func(*loader, topLevel)) (*spec.Pipeline, error) {
	text, err := option.ReadText(path)
	if err != nil {
		return nil, err
	}
	return loadText(path, text, read)
}

func loadText(path, text string, read func(*loader, topLevel)) (*spec.Pipeline, error) {
	folder, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, fault.Usage("%s: %w", path, err).Fix("give -c the path in full")
	}
	l := &loader{Document: &option.Document{Path: path, Folder: folder}}
	if root := l.Parse(text); root != nil {
		read(l, l.topLevel(root))
	}
	if err := l.Err(); err != nil {
		return nil, err
	}
	return &l.pipeline, nil
}

func (l *loader) topLevel(root *option.Node) topLevel {
	s := l.Root(root)
	defer s.Finish()
	top := topLevel{
		name:        s.Get("name"),
		state:       s.Get("state"),
		listen:      s.Get("listen"),
		sql:         s.Get("sql"),
		checkpoints: s.Get("checkpoints"),
		memory:      s.Get("memory"),
		backlog:     s.Get("backlog"),
		sources:     s.Require("sources", `{db: {type: postgres, url: "${DATABASE_URL}"}}`),
		targets:     s.Require("targets", "{lake: {type: iceberg, warehouse: ./warehouse}}"),
		flows:       s.Get("flows"),
		maskKey:     s.Get("mask_key"),
		include:     s.Get("include"),
	}
	if !top.include.Given() {
		s.Require("flows", "{history: {from: db.public.*, into: lake, auto_cdc: {}}}")
	}
	return top
}

func (l *loader) readAll(top topLevel) {
	p := &l.pipeline
	l.readName(top)
	l.readSQL(top)
	p.Checkpoints = checkpoints(top.checkpoints, p.State)
	listen(top.listen, p)
	p.Memory = top.memory.Size(defaultMemory, leastMemory)
	p.Backlog = top.backlog.Size(defaultBacklog, leastBacklog)
	p.Sources = map[string]spec.Source{}
	for _, v := range top.sources.Named() {
		p.Sources[v.Key] = connectors.ReadSource(v.Section(), p)
	}
	l.readTargets(top)
	flows := l.withIncluded(top).Named()
	l.readFlowIDs(flows)
	l.unwritten = map[string]bool{}
	l.written = map[writtenTable]string{}
	for _, v := range flows {
		if l.flowIDs[v.Key] != "" {
			p.Flows = append(p.Flows, l.readFlow(v.Section()))
		}
	}
	l.linkFlows()
	l.linkRenames()
	p.MaskKey = l.maskKey(top.maskKey)
	l.keyMaskSteps()
}

func (l *loader) readName(top topLevel) {
	p := &l.pipeline
	p.Named = top.name.Given()
	name, _ := top.name.Text()
	p.Name = cmp.Or(name, strings.TrimSuffix(filepath.Base(l.Path), filepath.Ext(l.Path)))
}

func (l *loader) readTargets(top topLevel) {
	p := &l.pipeline
	p.Targets = map[string]spec.Target{}
	p.TargetNames = nil
	p.Iceberg = nil
	for _, v := range top.targets.Named() {
		p.Targets[v.Key] = connectors.ReadTarget(v.Section(), p)
		p.TargetNames = append(p.TargetNames, v.Key)
	}
}
