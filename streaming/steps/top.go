package steps

import (
	"regexp"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/option"
	"github.com/varve-cdc/varve/streaming/op"
)

// MostTopRows is the greatest limit of a Top.
const MostTopRows = 10_000

// Top keeps the first rows of each group.
type Top op.TopOptions

var orderEntry = regexp.MustCompile(`(?is)^(.*?)(?:\s+(ASC|DESC))?(?:\s+NULLS\s+(FIRST|LAST))?\s*$`)

func readTop(s *option.Section, _ File) Top {
	t := Top{Keys: option.Expressions(s.Get("keys").SomeItems()), Limit: s.Get("limit").Integer(1, 1, MostTopRows)}
	t.Rank, _ = s.Get("rank").Text()
	for _, v := range s.Require("order_by", "[amount DESC]").SomeItems() {
		text, ok := v.Text()
		if !ok {
			continue
		}
		parts := orderEntry.FindStringSubmatch(text)
		v.Node = &option.Node{Kind: option.ScalarNode, Line: v.Node.Line, Text: parts[1]}
		order := op.Order{Text: v.NameOrExpression(), Descending: strings.EqualFold(parts[2], "DESC")}
		order.NullsLast = strings.EqualFold(parts[3], "LAST") || parts[3] == "" && order.Descending
		t.OrderBy = append(t.OrderBy, order)
	}
	return t
}

// Kind implements Step.
func (Top) Kind() string { return "top" }

// Texts implements Step.
func (t Top) Texts() []string { return slices.Concat(t.Keys, op.TopOptions(t).OrderTexts()) }

// Plan implements Stateful.
func (t Top) Plan(in Input) (Plan, error) {
	operator := func() op.Operator { return &op.Top{TopOptions: op.TopOptions(t), In: in.Traits} }
	out := in.Traits
	out.Updating = true
	return Plan{Operator: operator, Traits: out, Repeatable: true}, nil
}

// Lineage implements Traceable.
func (t Top) Lineage() Lineage {
	l := Lineage{Reads: t.Keys, Orders: op.TopOptions(t).OrderTexts(), Passes: true, ByKey: true}
	if t.Rank != "" {
		l.Adds = []string{t.Rank}
	}
	return l
}
