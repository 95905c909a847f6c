package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/streaming/op"
	"github.com/varve-cdc/varve/streaming/steps"
)

// This file cuts a stream into the parts that run between its exchanges.

var errTimeLost = fault.Errorf("needs event time after its rows have changed partitions").
	Fix("give the watermark a plain column, and keep that in each step before this one; or remove scale_out")

// addStream adds a stream to the task, in as many parts as it needs.
func (p *Partitioned) addStream(s Stream) error {
	rows, err := p.rowsRead(s)
	if err != nil {
		return err
	}
	all := s.Steps
	s.Steps = nil
	s.partOf = s.Name
	for i, step := range all {
		if err := p.addStep(&s, &rows, all[i:]); err != nil {
			return fmt.Errorf("cannot scale out: step %d (%s) %w", i+1, step.Kind(), err)
		}
	}
	if s.AutoCDC != nil {
		if err := p.addAutoCDC(&s, &rows); err != nil {
			return err
		}
	}
	if rows.moves && s.into != nil { // A destination has to get all the changes of a row from one partition.
		p.exchangeBy(&s, &rows, steps.Route{})
		rows.moves = false
	}
	p.Task.Streams = append(p.Task.Streams, s)
	p.results[s.Name] = rows
	if p.isDated(s) {
		p.orderExchanges(s.Name)
	}
	return nil
}

// isDated reports whether a stream has a history that is dated by its messages.
func (p *Partitioned) isDated(s Stream) bool {
	whole := p.Task.undivided
	return slices.ContainsFunc(whole.Writers, func(w Writer) bool { return w.Stream == s.Name && whole.isDated(w) })
}

// rowsRead returns how the rows are divided that come to a stream's first step.
func (p *Partitioned) rowsRead(s Stream) (rows distribution, _ error) {
	if s.Upstream != "" {
		rows = p.results[s.Upstream]
		rows.borrowed = true
	} else {
		rows = p.distributionOf(s.Input)
	}
	if s.Upstream == "" && rows.updating {
		p.relyOn(rows)
		if err := checkPartitioned(s.Input.AutoCDC, rows); err != nil {
			return rows, err
		}
	}
	if s.Watermark != nil && rows.interleaved {
		return rows, fault.Errorf("has a watermark of its own over rows that have changed partitions, " +
			"and would take the slower partitions' rows for late").
			Fix("remove it, to go by the watermark of the flow that it reads; or remove scale_out")
	}
	for _, options := range s.Input.AllOptions() {
		rows = rows.masked(options.Mask)
	}
	rows.watermark = cmp.Or(s.Watermark, rows.watermark)
	rows.timed = rows.timed || s.Watermark != nil
	return rows, nil
}

// relyOn notes that something counts on how some rows are divided.
func (p *Partitioned) relyOn(rows distribution) {
	if rows.round == 0 {
		p.keyed[rows.source] = true
	}
}

// addAutoCDC sees to it that the Auto CDC after a stream's steps has all the rows of each of its keys.
func (p *Partitioned) addAutoCDC(s *Stream, rows *distribution) error {
	switch keys := s.AutoCDC.Keys; {
	case rows.unordered && !p.isDated(*s):
		return fault.Errorf("has auto_cdc after a join whose sides change partitions, and nothing puts their changes " +
			"in order, so its history would have versions that never existed").
			Fix("join only envelopes, which have times, and remove sequence_by; or remove auto_cdc")
	case keys != nil && (rows.moves || !rows.holds(keys)) && p.isDated(*s):
		p.exchange(s, rows, keys)
		rows.moves = false
	case keys != nil && !rows.holds(keys) && !rows.updating:
		rows.watermark = nil
		p.exchange(s, rows, keys)
	case keys == nil && !rows.ownKey && !rows.updating:
		return fault.Errorf("has no keys for auto_cdc, and its rows have left the partitions of their messages").
			Fix("give auto_cdc `keys`")
	}
	p.relyOn(*rows)
	return checkPartitioned(*s.AutoCDC, *rows)
}

// addStep adds the first of some steps to a stream, behind an exchange if it needs one.
func (p *Partitioned) addStep(s *Stream, rows *distribution, rest []steps.Step) error {
	switch step := rest[0].(type) {
	case steps.Join:
		return p.addJoin(s, rows, step, rest)
	case steps.Transform:
		return p.addTransform(s, rows, step, rest)
	case steps.Partitionable:
		needs, err := step.Partitioning()
		if err != nil {
			return err
		}
		return p.addPartitionable(s, rows, needs, rest)
	default:
		return fault.Errorf("needs rows of other partitions").Fix("run it in a pipeline without scale_out")
	}
}

func (p *Partitioned) addPartitionable(s *Stream, rows *distribution, needs steps.Partitioning, rest []steps.Step) error {
	if needs.ByKey {
		if err := p.gather(s, rows, needs, rest); err != nil {
			return err
		}
	}
	s.Steps = append(s.Steps, rest[0])
	*rows = rows.after(needs)
	switch step := rest[0].(type) {
	case steps.Exec: // The program may give a row another key.
		rows.ownKey = false
	case steps.Mask:
		*rows = rows.masked(step.Columns)
	case steps.Stateful:
		in := op.Traits{Updating: rows.updating, Timed: rows.timed}
		how, err := step.Plan(steps.Input{Traits: in, Appends: s.OutputMode == steps.Append})
		rows.updating = how.Traits.Updating
		rows.timed = how.Traits.Timed
		return err
	}
	return nil
}

// gather sees to it that the first of some steps has all the rows of each of its keys.
func (p *Partitioned) gather(s *Stream, rows *distribution, needs steps.Partitioning, rest []steps.Step) error {
	columns := plainNames(needs.Keys)
	switch {
	case rows.holds(columns) || needs.Keys == nil && rows.by != nil:
		p.relyOn(*rows)
		return nil
	case needs.Keys != nil && columns == nil:
		return fault.Errorf("has only expressions for its key").Fix("compute one of them in a select before it")
	case rows.updating && !needs.Groups:
		return fault.Errorf("would move a row from one partition to another as it changes").
			Fix("have its key include the columns of the source's partitioned_by")
	case rows.lacksTimeFor(rest):
		return errTimeLost
	}
	p.exchange(s, rows, columns)
	return nil
}

// addTransform always has an exchange in front of the step, since only its code knows what its key is made of.
func (p *Partitioned) addTransform(s *Stream, rows *distribution, step steps.Transform, rest []steps.Step) error {
	if rows.lacksTimeFor(rest) {
		return errTimeLost
	}
	p.exchangeBy(s, rows, steps.Route{Transform: step})
	s.Steps = append(s.Steps, step)
	*rows = distribution{source: rows.source, round: rows.round, timed: rows.timed, interleaved: true}
	return nil
}
