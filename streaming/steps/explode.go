package steps

import (
	"strings"

	"github.com/varve-cdc/varve/internal/option"
	"github.com/varve-cdc/varve/streaming/op"
)

// Explode gives a row for each element of an array.
type Explode op.ExplodeOptions

func readExplode(s *option.Section, _ File) Explode {
	e := Explode{Array: s.Require("array", "tags").NameOrExpression(), Outer: s.Get("outer").Boolean(false)}
	e.As, _ = s.Require("as", "tag").Text()
	e.Position, _ = s.Get("position").Text()
	return e
}

// Kind implements Step.
func (Explode) Kind() string { return "explode" }

// Texts implements Step.
func (e Explode) Texts() []string { return []string{e.Array} }

// Operator implements Stateless.
func (e Explode) Operator() op.Operator { return &op.Explode{ExplodeOptions: op.ExplodeOptions(e)} }

// Lineage implements Traceable.
func (e Explode) Lineage() Lineage {
	element := "coalesce(" + e.Array + `) AS "` + strings.ReplaceAll(e.As, `"`, `""`) + `"` // It is not the array itself.
	l := Lineage{Reads: e.Texts(), Selects: []string{element}, Passes: true, Multiplies: true}
	if e.Position != "" {
		l.Adds = []string{e.Position}
	}
	return l
}

// Partitioning implements Partitionable.
func (Explode) Partitioning() (Partitioning, error) { return Partitioning{Keeps: keepsAll}, nil }
