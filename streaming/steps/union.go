package steps

import (
	"github.com/varve-cdc/varve/internal/option"
	"github.com/varve-cdc/varve/streaming/op"
)

func readUnion(v option.Value, file File) Step {
	s := v.Section()
	defer s.Finish()
	union := Join{Type: "union", SameColumns: s.Get("same_columns").Boolean(false)}
	union.With, _ = file.Stream(s.Require("with", "other_orders"), 0)
	return union
}

func planUnion(j Join, left, right op.Traits) Plan {
	out := op.Traits{
		Updating: left.Updating || right.Updating, Timed: left.Timed && right.Timed, Delay: max(left.Delay, right.Delay),
	}
	operator := func() op.Operator { return &op.Union{JoinOptions: op.JoinOptions(j), In: [2]op.Traits{left, right}} }
	return Plan{Operator: operator, Traits: out, Repeatable: true, Expires: true}
}
