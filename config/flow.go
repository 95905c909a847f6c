package config

import (
	"cmp"
	"strings"
	"time"

	"github.com/varve-cdc/varve/internal/option"
	"github.com/varve-cdc/varve/internal/spec"
	"github.com/varve-cdc/varve/streaming/steps"
)

const (
	defaultTrigger     = 10 * time.Second
	defaultIdleTimeout = time.Minute
)

// readFlow reads an entry under flows. Every flow has the same keys, and those that do not fit its kind are refused.
func (l *loader) readFlow(s *option.Section) spec.Flow {
	defer s.Finish()
	f := spec.Flow{Name: s.Key, ID: l.flowIDs[s.Key]}
	s.Get("renamed_from") // readFlowIDs has read it.
	place := &flowPlace{entry: s.Value, from: s.Require("from", "db.public.*"), trigger: s.Get("trigger")}
	l.places[f.ID] = place
	f.Trigger = readTrigger(place.trigger)

	selected := false
	f.Upstream = l.upstreamIn(place.from)
	if f.Upstream == "" {
		selected = l.readSelection(&f.Input, f.Name, place.from, s.Get("exclude"))
	}
	f.Kind = l.kindOf(s, f)

	f.OutputMode = s.Get("output_mode").Choice(steps.Update, steps.Append, steps.Complete)
	f.Materialized = s.Get("materialized").Boolean(false)
	f.Watermark, f.LateInto = l.readWatermark(s.Get("watermark"), f.ID)
	l.readSteps(&f, s.Get("steps"))
	if f.Kind == spec.Stores {
		l.readStoredTables(&f, s, selected)
	} else {
		l.readResult(&f, s)
	}
	l.readPolicies(&f, s)
	l.readInto(&f, s, selected)
	checkMaskSteps(f, s)
	return f
}

// kindOf tells what a flow makes of its input by the keys that it has.
func (l *loader) kindOf(s *option.Section, f spec.Flow) spec.FlowKind {
	given := func(key string) bool { return s.Take(key).Given() }
	changes := l.inputOf(f.Input).hasChanges()
	switch {
	case f.Upstream != "" || len(s.Take("steps").Items()) > 0:
		return spec.Computes
	case !given("auto_cdc") && changes:
		return spec.Relays
	case given("steps") || given("watermark") || given("output_mode") || !given("auto_cdc") && given("from"):
		return spec.Computes
	default:
		return spec.Stores
	}
}

// upstreamIn returns the ID of the flow that a value names, unless a source has that name too.
func (l *loader) upstreamIn(v option.Value) string {
	if !v.IsScalar() {
		return ""
	}
	if _, isSource := l.pipeline.Sources[v.Node.Text]; isSource {
		return ""
	}
	return l.flowIDs[v.Node.Text]
}

// readStoredTables reads the options of a flow that keeps its source's tables as they are.
func (l *loader) readStoredTables(f *spec.Flow, s *option.Section, selected bool) {
	in := &f.Input
	source := l.inputOf(*in)
	autoCDC := s.Require("auto_cdc", "{}")
	in.AutoCDC = readAutoCDC(autoCDC.Section(), source, 2)
	in.AutoCDC.LateForever = false
	in.AutoCDC.StoredAsSCDType = cmp.Or(in.AutoCDC.StoredAsSCDType, 2)
	keys := l.readTables(in, s.Get("tables").Section(), func(own *option.Section) spec.AutoCDC {
		return readAutoCDC(own, source, in.AutoCDC.StoredAsSCDType)
	})
	if selected {
		l.checkOverrides(f, keys)
		l.checkNeeds(*f, autoCDC)
	}
	readTablePolicies(&in.AutoCDC, s)
	in.AutoCDC.Mask = spec.WithMasks(steps.ReadMasks(s.Get("mask")), in.AutoCDC.Mask)
}

// readResult reads the options of a flow that computes or relays: those in front of its steps, and those behind.
func (l *loader) readResult(f *spec.Flow, s *option.Section) {
	in := &f.Input
	autoCDC := s.Get("auto_cdc")
	if autoCDC.Given() {
		f.AutoCDC = new(readAutoCDC(autoCDC.Section(), input{}, 2))
		f.AutoCDC.StoredAsSCDType = cmp.Or(f.AutoCDC.StoredAsSCDType, 2)
		f.AutoCDC.Retain = cmp.Or(retention(s.Get("retain")), f.AutoCDC.Retain)
		f.AutoCDC.OnNewColumn = cmp.Or(onNewColumn(s), f.AutoCDC.OnNewColumn)
	} else {
		f.OnNewColumn = onNewColumn(s)
	}
	l.readStreamMasks(f, s.Get("mask"))
	if f.Upstream == "" {
		in.AutoCDC.Keys = option.ColumnNames(s.Get("keys").SomeItems())
	}
	source := l.pipeline.Sources[in.Source]
	if source.Stationary && source.Kind != spec.Events && f.AutoCDC != nil && in.AutoCDC.Keys == nil {
		in.AutoCDC.Keys = f.AutoCDC.Keys
	}
	keyless := onKeyless(s)
	keys := l.readTables(in, s.Get("tables").Section(), readInputOptions)
	for _, each := range f.Inputs() {
		each.AutoCDC.OnKeyless = keyless
		each.Tables = in.Tables
	}
	l.checkOverrides(f, keys)
}

// readInputOptions reads a table's own options in a flow that does not store it as it is.
func readInputOptions(s *option.Section) spec.AutoCDC {
	defer s.Finish()
	return spec.AutoCDC{
		Keys:      option.ColumnNames(s.Get("keys").SomeItems()),
		Mask:      steps.ReadMasks(s.Get("mask")),
		OnKeyless: onKeyless(s),
	}
}

func readTrigger(v option.Value) time.Duration {
	text, ok := v.Text()
	if !ok {
		return defaultTrigger
	}
	if strings.EqualFold(text, "real-time") {
		return 0
	}
	interval, err := time.ParseDuration(text)
	if err != nil || interval <= 0 {
		v.Refuse("is not a duration above zero, with its unit", "write it as 500ms, 10s, 5m or 1h, or write real-time")
	}
	return interval
}

func (l *loader) readWatermark(v option.Value, flow string) (*steps.Watermark, *spec.Destination) {
	if !v.Given() {
		return nil, nil
	}
	s := v.Section()
	defer s.Finish()
	w := &steps.Watermark{
		Column:      s.Require("column", "at").NameOrExpression(),
		Delay:       steps.EndlessDelay,
		IdleTimeout: defaultIdleTimeout,
	}
	if delay := s.Get("delay"); !delay.IsScalar() || !strings.EqualFold(delay.Node.Text, "forever") {
		w.Delay = delay.Duration(0)
	}
	if idle := s.Get("idle_timeout"); idle.Given() && strings.EqualFold(idle.Node.Text, "never") {
		w.IdleTimeout = 0
	} else if idle.Given() {
		w.IdleTimeout = idle.Duration(time.Millisecond)
		w.FollowsClock = true
	}
	late, ok := l.readDestination(s.Get("late_into"))
	if !ok {
		return w, nil
	}
	late.Table.Table = cmp.Or(late.Table.Table, flow+"_late")
	return w, &late
}
