package dataflow

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/expr"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/op"
	"github.com/varve-cdc/varve/streaming/steps"
)

// Traits are what a stream is, whatever its columns.
type Traits struct {
	Updating  bool      // rows change and leave
	Stateless bool      // each row comes of one record of the input
	Logged    bool      // all that it reads is a database's log
	Kind      InputKind // of the first input that it reads
}

// plan is a graph's nodes, each after its inputs.
type plan struct {
	*Graph
	nodes   []*node
	streams map[string]*planned

	// undivided is that of the Undivided graph, or nil.
	undivided *plan

	// found has the streams that the last checkpoint had.
	found *saved

	// fields belong to the intake's goroutine while the graph runs.
	fields outputFields
}

type planned struct {
	*Stream
	Traits
	input       int // the first that it reads, at any remove
	first, last *node
	complete    *node // repeats all its rows, for the outputs that need that

	// signature is all that the meaning of the stream's state depends on, in words.
	signature []string

	scales expr.Scales

	// joinedBy is nil unless it is a source's table that a flow joins. That flow's stream gets its bad records.
	joinedBy *planned
	// hides is nil unless it has a mask step. It is true of the columns that its late and bad records lose.
	hides func(column string) bool

	// isNew says that the state knew nothing of the stream.
	isNew bool

	// change, unless empty, says why its state no longer does. With recopies its copy of its table does not either.
	change   string
	recopies bool

	// renamedAt, unless zero, is when its table left the name under which the stream has read it so far.
	renamedAt record.Stamp

	stopped, readerStopped bool

	// backfills says that it has yet to read a feed as far as the other streams have.
	backfills bool
	// shadowed says that in this run it is computed only for a stream that backfills, in the state of its shadow.
	shadowed bool

	// refreshed says that a full refresh has taken its state.
	refreshed bool
}

// Describe returns the traits of each stream, or why the graph cannot work. It uses only the
// names and kinds of the inputs, and the streams.
func (g *Graph) Describe() (map[string]Traits, error) {
	p, err := g.plan()
	if err != nil {
		return nil, err
	}
	traits := map[string]Traits{}
	for name, s := range p.streams {
		traits[name] = s.Traits
	}
	return traits, nil
}

// Columns compiles the steps for the tables that the inputs know, and returns the columns of
// each stream for which that is enough.
func (g *Graph) Columns(ctx context.Context) (map[string][]record.Column, error) {
	p, err := g.plan()
	if err != nil {
		return nil, err
	}
	shapes := make([]*op.Shape, len(p.nodes))
	columns := map[string][]record.Column{}
	stopped := p.stoppedStreams()
	for _, n := range p.nodes {
		if failure := p.Stopped[n.stream.Name]; stopped[n.stream] && (!n.isReader() || failure != nil && failure.InReader) {
			continue
		}
		if s, ok := n.work.(*sharded); ok && s.versions != nil {
			if err := s.versions.Refresh(ctx); err != nil {
				return nil, n.stream.blame(n.explain(nil, err))
			}
		}
		shapes[n.number], err = n.try(p, shapes)
		if err := p.collationErr(); err != nil {
			return nil, err
		}
		if err != nil {
			return nil, p.blameNode(n, fault.Usage("%w", n.explain(nil, err)))
		}
		n.expected = shapes[n.number]
		if shape := shapes[n.number]; shape != nil && n == n.stream.last {
			columns[n.stream.Name] = shape.Columns
		}
	}
	return columns, nil
}

// try returns the shape that a node would have, or nil where that is not known.
func (n *node) try(p *plan, shapes []*op.Shape) (*op.Shape, error) {
	if r, ok := n.work.(*reader); ok {
		schema, err := r.pick(p.Inputs[r.input].Tables)
		if schema == nil {
			return nil, err
		}
		r.learnCollations(schema)
		return r.shapeOf(schema, schema.Columns), nil
	}
	var inputs []*op.Shape
	for _, input := range n.inputs {
		inputs = append(inputs, shapes[input.number])
	}
	if e, ok := n.work.(*executed); ok {
		return e.try()
	}
	if n.operator == nil || slices.ContainsFunc(inputs, func(s *op.Shape) bool { return s == nil || s.Partial }) {
		return nil, nil
	}
	operator := n.operator()
	shape, err := operator.Bind(inputs)
	if err != nil {
		return nil, err
	}
	n.noteCollations(operator, shape)
	return n.bytewiseIfFinal(shape), nil
}

// plan makes the nodes once.
func (g *Graph) plan() (*plan, error) {
	if g.planned != nil {
		return g.planned, nil
	}
	p := &plan{Graph: g, streams: map[string]*planned{}}
	if g.Undivided != nil {
		var err error
		if p.undivided, err = g.Undivided.plan(); err != nil {
			return nil, err
		}
	}
	for i := range g.Streams {
		s := &planned{Stream: &g.Streams[i]}
		s.Flow = cmp.Or(s.Flow, s.Name)
		if err := p.addStream(s); err != nil {
			return nil, fault.Usage("flow %s: %w", s.Flow, err)
		}
		p.planRedaction(s)
		p.streams[s.Name] = s
	}
	g.planned = p
	return p, nil
}

func (p *plan) inputNamed(name string) int {
	return slices.IndexFunc(p.Inputs, func(in Input) bool { return in.Name == name })
}

// add appends a node to a stream. It starts with the traits of the one before.
func (p *plan) add(s *planned, label string, work worker) *node {
	n := &node{number: len(p.nodes), stream: s, label: label, work: work, mark: op.MinWatermark}
	n.place = s.FirstStep - 1
	if s.last != nil {
		n.inputs = []*node{s.last}
		n.traits = s.last.traits
	}
	if s.first == nil {
		s.first = n
	}
	p.nodes = append(p.nodes, n)
	s.last = n
	return n
}

func (p *plan) addStream(s *planned) error {
	if from := p.streams[s.Upstream]; from != nil {
		s.Traits = from.Traits
		s.input = from.input
		s.last = from.last
	} else {
		s.input = p.inputNamed(s.Input)
		kind := p.Inputs[s.input].Kind
		s.Traits = Traits{Stateless: true, Logged: kind == Log, Kind: kind}
		p.add(s, "from", &reader{
			input: s.input, kind: kind, selects: s.Selects, masker: s.Masker, exchanged: p.Inputs[s.input].Exchange != nil,
		}).traits.Updating = kind == Log || kind == Envelopes
	}
	if w := s.Watermark; w != nil {
		n := p.add(s, "watermark", &watermark{Watermark: *w, input: s.input, direct: s.Stateless})
		n.operator = func() op.Operator { return &eventTime{text: w.Column} }
		n.traits.Timed = true
		n.traits.Delay = w.DelayMicros()
		n.timeColumn = w.Column
	}
	for i, step := range s.Steps {
		if err := p.addStep(s, i, step); err != nil {
			return fmt.Errorf("step %d (%s) %w", s.FirstStep+i+1, step.Kind(), err)
		}
		s.last.step = step
		s.last.place = s.FirstStep + i
	}
	s.Updating = s.last.traits.Updating
	switch aggregates := steps.Has[steps.Aggregate](s.Steps); {
	case p.undivided != nil: // The mode has to fit the whole stream, and not each of its parts.
	case s.Mode == steps.Append && s.Updating:
		return fault.Errorf("output_mode is append, and its rows can change or leave, as its input's do").
			Fix("set output_mode to update")
	case s.Mode == steps.Complete && (!aggregates || !s.Updating):
		return fault.Errorf("output_mode is complete, which needs an aggregate").
			Fix("set output_mode to update")
	}
	if s.first == nil { // a stream has a node of its own, to take what it sets aside
		p.add(s, "from", &stateless{}).operator = steps.Where("TRUE").Operator
	}
	if s.signature != nil || s.Updating {
		s.signature = append([]string{"from " + s.Input + s.Upstream}, s.signature...)
	}
	return nil
}

func (p *plan) addStep(s *planned, i int, step steps.Step) error {
	in := s.last.traits
	label := fmt.Sprintf("step %d (%s)", s.FirstStep+i+1, step.Kind())
	text, err := signatureOf(step)
	if err != nil {
		return err
	}
	if in.Updating && slices.ContainsFunc(step.Texts(), expr.UsesClock) {
		return fault.Errorf("uses now(), and so could not take back a row that changes later").
			Fix("compare with a fixed instant, or apply the condition when you query the table")
	}
	switch step := step.(type) {
	case steps.Stateless:
		p.addStateless(s, label, text).operator = step.Operator
		return nil
	case steps.Route:
		p.addStateless(s, label, text).operator = routeOperator(step, s.Transforms[i])
		return nil
	case steps.Exec:
		return p.planExec(s, i, label, step)
	}
	if s.Kind == Exports {
		return fault.Errorf("keeps state, and cannot follow full exports, which repeat every row").
			Fix("keep them with auto_cdc, and use asof_join or query on that table")
	}
	work, time := &sharded{}, s.last.time()
	n := p.add(s, label, work)
	s.Stateless, s.signature = false, append(s.signature, fmt.Sprintf("%s%s in %s mode", text, time, modeOf(s)))
	work.ordinal = len(s.signature)
	how, err := p.planStateful(n, work, i)
	if err != nil {
		return err
	}
	n.operator = how.Operator
	n.traits = how.Traits
	work.repeatable = how.Repeatable
	work.expires = how.Expires
	return nil
}

// addStateless adds a node that keeps nothing. Over rows that can change, the state behind it still depends on it.
func (p *plan) addStateless(s *planned, label, signature string) *node {
	n := p.add(s, label, &stateless{})
	if n.traits.Updating || s.Materialized {
		s.signature = append(s.signature, signature)
	}
	return n
}

// planStateful asks the step at some place of a node's stream how it runs, and gives it what it names.
func (p *plan) planStateful(n *node, work *sharded, place int) (steps.Plan, error) {
	s, in := n.stream, n.traits
	switch step := s.Steps[place].(type) {
	case steps.Stateful:
		return step.Plan(steps.Input{Traits: in, Appends: s.Mode == steps.Append})
	case steps.Join:
		other := p.streams[step.With]
		if other.Kind == Exports {
			return steps.Plan{}, fault.Errorf("cannot follow full exports, which repeat every row").
				Fix("keep them with auto_cdc, and use asof_join")
		}
		n.inputs = append(n.inputs, other.last)
		if other.Flow == s.Flow {
			other.joinedBy = s
		}
		s.Logged = s.Logged && other.Logged
		work.lag = step.Within.Microseconds()
		return step.PlanWith(in, other.last.traits)
	case steps.AsOfJoin:
		work.versions = s.Histories[place]
		return step.PlanWith(in, work.versions), nil
	case steps.Transform:
		how := steps.Plan{Traits: in}
		how.Traits.Updating = false
		if transform := s.Transforms[place]; transform != nil {
			how.Operator = op.Unseal(transform)
		} else if !p.Checks {
			return how, fault.Errorf("names %q, which this program does not have", step).
				Fix("run the pipeline from a Go program that gives engine.RunOptions that transform")
		}
		return how, nil
	default:
		return steps.Plan{}, fmt.Errorf("is a %T, which is neither steps.Stateless nor steps.Stateful", step)
	}
}

// signatureOf spells a step out. A digest stands in for the strings that may be keys, so that a change of one
// still shows.
func signatureOf(step steps.Step) (string, error) {
	encoded, err := json.Marshal(map[string]steps.Step{step.Kind(): step})
	text := string(encoded)
	for _, written := range step.Texts() {
		if shown := expr.Conceal(written); shown != written {
			was, _ := json.Marshal(written) // a string always has an encoding
			is, _ := json.Marshal(fmt.Sprintf("%s /* %.4x */", shown, sha256.Sum256(was)))
			text = strings.ReplaceAll(text, string(was), string(is))
		}
	}
	return text, err
}

// modeOf gives one name to the modes that have the same state.
func modeOf(s *planned) string {
	if s.Mode == steps.Append && steps.Has[steps.Aggregate](s.Steps) {
		return steps.Append
	}
	return steps.Update
}

// time says where a node's items get their times.
func (n *node) time() string {
	for ; n.timeColumn == ""; n = n.inputs[0] {
		if len(n.inputs) == 0 {
			return ""
		}
	}
	return " by " + n.timeColumn
}
