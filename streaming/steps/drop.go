package steps

import (
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/option"
	"github.com/varve-cdc/varve/streaming/op"
)

// Drop leaves some columns out.
type Drop []string

func readDrop(v option.Value) Drop { return option.ColumnNames(v.SomeItems()) }

// Kind implements Step.
func (Drop) Kind() string { return "drop" }

// Texts implements Step.
func (d Drop) Texts() []string { return d }

// Operator implements Stateless.
func (d Drop) Operator() op.Operator { return &op.Drop{Columns: d} }

// Lineage implements Traceable.
func (d Drop) Lineage() Lineage { return Lineage{Passes: true, Drops: d} }

// Partitioning implements Partitionable.
func (d Drop) Partitioning() (Partitioning, error) { return Partitioning{Keeps: d.Keeps}, nil }

// Keeps reports whether a column is not among those dropped.
func (d Drop) Keeps(column string) bool {
	return !slices.ContainsFunc(d, func(name string) bool { return strings.EqualFold(name, column) })
}
