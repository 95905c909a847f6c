package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/varve-cdc/varve/internal/ident"
	"github.com/varve-cdc/varve/internal/steps"
	"github.com/varve-cdc/varve/record"
)

// These describe what a stream does to its rows.
type (
	// Step is an entry under steps.
	Step = steps.Step
	// Watermark says how far event time has come.
	Watermark = steps.Watermark
)

// Stream is an entry under flows that has steps, reads another flow, or writes without Auto CDC.
// A flow that another one reads, and a source that is joined, are streams too, with no destination.
type Stream struct {
	Name string

	// Input has the source, the selection and keys of its tables, the trigger and on_bad_record.
	Input    Flow
	Upstream string // a stream, in place of the source

	Watermark  *Watermark
	Steps      []Step
	OutputMode string // append, update or complete

	AutoCDC  *AutoCDC // unless nil, it follows the steps
	Into     []Destination
	LateInto *Destination
}

// Destination is an entry of into.
type Destination struct {
	// Writer is the flow's name, with an ending for each destination after the first.
	Writer string
	Target string
	Table  record.Name // a part that is empty is taken from the stream; a topic is a table
}

// Table returns the name that a stream's rows have where into gives none: main.<flow>, or
// where Auto CDC keeps one table of a database, that table's.
func (s Stream) Table() record.Name {
	if named := s.Input.Named(); s.AutoCDC != nil && len(named) == 1 {
		return named[0]
	}
	return plainTable(s.Name)
}

// Writer returns the flow that keeps a stream's rows in a destination's table.
func (s Stream) Writer(d Destination) Flow {
	f := Flow{Name: d.Writer, Source: s.Name, From: []Pattern{everything()}, Target: d.Target, Into: d.Table, AutoCDC: AutoCDC{StoredAsSCDType: 1}}
	if f.Into = f.Destination(s.Table()); s.AutoCDC != nil {
		f.AutoCDC = *s.AutoCDC
	}
	return f
}

// Declared returns the name under flows that a flow or a stream comes from.
func Declared(name string) string {
	name, _, _ = strings.Cut(name, "+")
	return name
}

// isStream tells a stream from Auto CDC of a source's tables as they are.
func (l *loader) isStream(s *section) bool {
	switch from := s.take("from"); {
	case s.take("steps").given() || s.take("watermark").given() || s.take("output_mode").given() || l.upstreamIn(from) != "":
		return true
	default:
		return !s.take("auto_cdc").given() && from.given()
	}
}

// upstreamIn returns the flow that a value names, unless a source has that name too.
func (l *loader) upstreamIn(v value) string {
	if !v.given() || v.node.kind != scalarNode {
		return ""
	}
	if _, isSource := l.pipeline.Sources[v.node.text]; isSource || !slices.Contains(l.flowNames, v.node.text) {
		return ""
	}
	return v.node.text
}

func (l *loader) readStream(s *section) {
	defer s.finish()
	from := s.require("from", "db.public.orders")
	stream := Stream{Name: s.key, Upstream: l.upstreamIn(from), Input: Flow{Name: s.key, Trigger: s.get("trigger").trigger()}}
	l.lines[s.key] = from.line
	if stream.Upstream == "" {
		l.readSelection(&stream.Input, from, s.get("exclude"))
		stream.Input.AutoCDC.Keys = columnNames(s.get("keys").someItems())
	}
	stream.OutputMode = s.get("output_mode").choice(steps.Update, steps.Append, steps.Complete)
	stream.Watermark, stream.LateInto = l.readWatermark(s.get("watermark"), s.key)
	for _, v := range s.get("steps").items() {
		stream.Steps = append(stream.Steps, l.readStep(&stream, v))
	}
	source, autoCDC := l.pipeline.Sources[stream.Input.Source], s.get("auto_cdc")
	if autoCDC.given() {
		options := readAutoCDC(autoCDC.section(), unknownInput, 2)
		options.StoredAsSCDType, stream.AutoCDC = cmp.Or(options.StoredAsSCDType, 2), &options
		if source.File != nil && source.input() != plainFeed && stream.Input.AutoCDC.Keys == nil {
			stream.Input.AutoCDC.Keys = options.Keys
		}
	}
	l.readStreamMasks(&stream, s.get("mask"), autoCDC)
	if stream.AutoCDC != nil {
		stream.AutoCDC.Retain = cmp.Or(s.get("retain").retention(), stream.AutoCDC.Retain)
	}
	into := s.get("into")
	stream.Into = l.readDestinations(s.key, into, autoCDC.given())
	if v := s.get("on_bad_record"); v.choice("fail", "quarantine") == "quarantine" {
		if stream.Input.Quarantine = true; !into.given() {
			v.refuse("needs a target to set bad records aside in", "give the flow an into")
		}
	}
	copies := stream.Steps == nil && stream.Upstream == "" && !autoCDC.given() && source.input() != plainFeed && source.input() != unknownInput
	if copies && slices.ContainsFunc(stream.Into, func(d Destination) bool { return l.pipeline.Targets[d.Target].KeepsRows() }) {
		s.require("auto_cdc", "{}")
	}
	for _, d := range stream.Into {
		if l.pipeline.Targets[d.Target].KeepsRows() {
			l.checkDestinations(stream.Writer(d), into)
			l.writers = append(l.writers, stream.Writer(d))
		}
	}
	if !into.given() {
		l.unread[s.key] = s.line
	}
	l.pipeline.Streams = append(l.pipeline.Streams, stream)
}

func (l *loader) readDestinations(flow string, into value, autoCDC bool) (all []Destination) {
	for i, v := range into.someItems() {
		d, ok := l.readDestination(flow, v)
		if i > 0 {
			d.Writer += "+" + strings.TrimRight(d.Target+"."+d.Table.Namespace+"."+d.Table.Table, ".")
		}
		switch {
		case !ok:
		case autoCDC && !l.pipeline.Targets[d.Target].KeepsRows():
			v.refuse("cannot be a target of Auto CDC: it only appends, and cannot change or remove the rows that it has written",
				"use "+rowTargets+"; or remove auto_cdc, to publish the changes themselves")
		case slices.ContainsFunc(all, func(other Destination) bool { return other.Target == d.Target && other.Table == d.Table }):
			v.refuse("is in the list twice", "remove one of them")
		default:
			all = append(all, d)
		}
	}
	return all
}

func (l *loader) readDestination(writer string, v value) (d Destination, ok bool) {
	parts, ok := v.dottedName()
	if !ok {
		return d, false
	}
	names, ok := ident.Literals(parts)
	if ok && l.pipeline.Targets[names[0]].Kafka != nil {
		topic := strings.Join(names[1:], ".")
		if topic != "" && !isTopicName(topic) {
			v.refuse("does not end in the name of a topic", "use letters, digits, dots, dashes and underscores")
		}
		return Destination{Writer: writer, Target: names[0], Table: record.Name{Table: topic}}, true
	}
	if !ok || len(names) > 3 {
		v.refuse("is not target, target.namespace or target.namespace.table", "write it as lake or lake.shop, with no wildcard")
		return d, false
	}
	names = append(names, "", "")
	if _, ok = l.pipeline.Targets[names[0]]; !ok {
		v.refuse("does not begin with the name of a target", oneOf(l.pipeline.Targets, "targets"))
	}
	return Destination{Writer: writer, Target: names[0], Table: record.Name{Namespace: names[1], Table: names[2]}}, ok
}

const defaultIdleTimeout = time.Minute

func (l *loader) readWatermark(v value, flow string) (*Watermark, *Destination) {
	if !v.given() {
		return nil, nil
	}
	s := v.section()
	defer s.finish()
	w := &Watermark{Column: s.require("column", "at").nameOrExpression(), Delay: s.get("delay").duration(0), IdleTimeout: defaultIdleTimeout}
	if idle := s.get("idle_timeout"); idle.given() && strings.EqualFold(idle.node.text, "never") {
		w.IdleTimeout = 0
	} else if idle.given() {
		w.IdleTimeout, w.FollowsClock = idle.duration(time.Millisecond), true
	}
	d, ok := l.readDestination(flow+"+late", s.get("late_into"))
	if !ok {
		return w, nil
	}
	d.Table.Table = cmp.Or(d.Table.Table, flow+"_late")
	return w, &d
}

// duration is zero where the key is absent.
func (v value) duration(least time.Duration) time.Duration {
	const longest = 100 * 365 * 24 * time.Hour
	text, ok := v.text()
	if !ok || text == "0" && least == 0 {
		return 0
	}
	span, ok := longDuration(text)
	if !ok || span < least || span > longest || span%time.Microsecond != 0 {
		v.refuse(fmt.Sprintf("is not a duration from %s to 100y, with its unit", least), "write it as 500ms, 10s, 5m, 1h or 7d")
		return least
	}
	return span
}

// linkStreams puts each stream after those that it reads, and adds the flows that are read.
func (l *loader) linkStreams() {
	declared, done := l.pipeline.Streams, map[string]bool{}
	l.pipeline.Streams = nil
	var visit func(name string, path []string)
	visit = func(name string, path []string) {
		if at := slices.Index(path, name); at >= 0 {
			l.report(l.lines[name], "flows read each other in a cycle: "+strings.Join(append(path[at:], name), " reads "), "have one of them read a source")
			return
		}
		if len(path) > 0 {
			delete(l.unread, name)
		}
		if done[name] {
			return
		}
		s := Stream{Name: name, OutputMode: steps.Update}
		if at := slices.IndexFunc(declared, func(s Stream) bool { return s.Name == name }); at >= 0 {
			s = declared[at]
		} else if at := slices.IndexFunc(l.pipeline.Flows, func(f Flow) bool { return f.Name == name }); at >= 0 {
			s.Input = l.pipeline.Flows[at]
		}
		for _, other := range s.Reads() {
			visit(other, append(slices.Clip(path), name))
		}
		done[name], l.pipeline.Streams = true, append(l.pipeline.Streams, s)
	}
	for _, s := range declared {
		visit(s.Name, nil)
	}
	for name, line := range l.unread {
		l.report(line, name+" has no into", "add it, as in into: lake; only a flow that another one reads may go without")
	}
}

// Reads returns the streams that a stream reads.
func (s Stream) Reads() (names []string) {
	if s.Upstream != "" {
		names = append(names, s.Upstream)
	}
	for _, step := range s.Steps {
		if step.Join != nil && step.Join.With != "" {
			names = append(names, step.Join.With)
		}
	}
	return names
}
