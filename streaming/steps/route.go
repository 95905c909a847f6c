package steps

import (
	"github.com/varve-cdc/varve/internal/share"
)

// Route ends the steps in front of an exchange, and computes the key by which that divides the rows. No pipeline
// file has it: scale_out adds it. Without Keys and Transform, rows are divided by what identifies them.
type Route struct {
	// Keys are those of one side of a join.
	Keys []string `json:"keys,omitempty"`

	// Transform, unless empty, is the step whose keys divide the rows.
	Transform Transform `json:"transform,omitempty"`
}

// Kind implements Step. It is that of the step behind the exchange, since a key that cannot be computed is an
// error of that step's.
func (r Route) Kind() string {
	switch {
	case r.Transform != "":
		return r.Transform.Kind()
	case r.Keys != nil:
		return Join{}.Kind()
	default:
		return "repartition"
	}
}

// Texts implements Step.
func (r Route) Texts() []string { return r.Keys }

// Lineage implements Traceable.
func (r Route) Lineage() Lineage {
	return Lineage{Reads: r.Keys, ReadsAll: r.Transform != "", Adds: []string{share.RouteColumn}, Passes: true}
}
