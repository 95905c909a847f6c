package steps

import (
	"slices"
	"strings"
	"time"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/option"
	"github.com/varve-cdc/varve/streaming/op"
)

// Join joins two streams. A union is one too, which has no keys and no prefix.
type Join op.JoinOptions

func readJoin(s *option.Section, file File) Join {
	with := s.Require("with", "clicks")
	j := Join{
		Keys:     option.Expressions(s.Require("keys", "[id]").SomeItems()),
		WithKeys: option.Expressions(s.Get("with_keys").SomeItems()),
		Type:     s.Get("type").Choice("inner", "left", "right", "full"),
	}
	if within := s.Get("within"); within.IsScalar() && strings.EqualFold(within.Node.Text, "forever") {
		j.Forever = true
	} else {
		j.Within = within.Duration(time.Microsecond)
	}
	if j.WithKeys == nil {
		j.WithKeys = j.Keys
	} else if len(j.WithKeys) != len(j.Keys) {
		s.Report("join has more or fewer with_keys than keys", "give one for each, in the same order")
	}
	id, name := file.Stream(with, j.Within)
	j.With = id
	j.Prefix = name + "_"
	return j
}

// Kind implements Step.
func (j Join) Kind() string {
	if j.IsUnion() {
		return "union"
	}
	return "join"
}

// IsUnion reports whether the result has the rows of both streams, unpaired.
func (j Join) IsUnion() bool { return op.JoinOptions(j).IsUnion() }

// Texts implements Step.
func (j Join) Texts() []string { return slices.Concat(j.Keys, j.WithKeys) }

func (j Join) String() string {
	if j.IsUnion() {
		return "union " + j.With
	}
	return "join " + op.JoinOptions(j).RightName()
}

// IsOuter reports whether a side's rows are kept without a partner. The left side is 0.
func (j Join) IsOuter(side int) bool { return op.JoinOptions(j).IsOuter(side) }

// PlanWith is [Stateful.Plan] for two inputs.
func (j Join) PlanWith(left, right op.Traits) (Plan, error) {
	if j.IsUnion() {
		return planUnion(j, left, right), nil
	}
	out := left
	out.Updating = op.JoinOptions(j).Retracts(left, right)
	switch {
	case j.Within == 0 && !out.Updating && !j.Forever:
		return Plan{}, fault.Errorf("would keep every row for ever").
			Fix("bound it in time, as in within: 1h; or accept that, with within: forever")
	case j.Within > 0 && (!left.Timed || !right.Timed):
		return Plan{}, fault.Errorf("needs event time on both sides").
			Fix("give this flow a watermark, and the other if it joins one, as in watermark: {column: at, delay: 10s}")
	}
	operator := func() op.Operator { return &op.Join{JoinOptions: op.JoinOptions(j), In: [2]op.Traits{left, right}} }
	return Plan{Operator: operator, Traits: out, Repeatable: true, Expires: !out.Updating && !j.Forever}, nil
}

// Lineage implements Traceable, for the left side.
func (j Join) Lineage() Lineage { return Lineage{Reads: j.Keys, Passes: true} }
