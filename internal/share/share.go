// Package share names the parts of a flow that several daemons run between them.
//
// A share is the flow over one partition of its topics. It has a state folder, checkpoints,
// an epoch and a row of progress of its own, and writes its own keys into the flow's tables.
// A target that is acquired under a share's name writes for that share.
package share

import (
	"fmt"
	"strings"

	"github.com/varve-cdc/varve/record"
)

// Share is one of some parts. The zero value is the whole.
type Share struct {
	Number, Of int
}

// Whole reports whether the flow is not divided.
func (s Share) Whole() bool { return s.Of == 0 }

// String returns "3of12" for partition 3, counted from zero.
func (s Share) String() string { return fmt.Sprintf("%dof%d", s.Number, s.Of) }

// Name returns the name under which a flow runs the share.
func (s Share) Name(flow string) string {
	if s.Whole() {
		return flow
	}
	return flow + "+" + s.String()
}

// Parse is the reverse of Name.
func Parse(name string) (flow string, s Share) {
	at := strings.LastIndexByte(name, '+')
	if _, err := fmt.Sscanf(name[at+1:], "%dof%d", &s.Number, &s.Of); err != nil || at < 0 || s.Name(name[:at]) != name {
		return name, Share{}
	}
	return name[:at], s
}

// FirstPosition keeps the positions of the shares apart, since they identify rows that have no key.
func (s Share) FirstPosition() record.Position { return record.Position(s.Number) << positionBits }

const positionBits = 48

// Same reports whether two positions are of one share.
func Same(a, b record.Position) bool { return a>>positionBits == b>>positionBits }

// Most is how many shares have room for their positions.
const Most = 1 << 15

// RouteColumn is added in front of a repartition topic, where no columns of the rows choose their partitions.
const RouteColumn = "__ROUTE"

// Needs are what a flow that runs in shares needs of a source.
type Needs struct {
	// Keyed says that it counts on all of a key's messages being in one partition.
	Keyed bool

	// CaughtUp says that it has to hear when a partition has been read to its end.
	CaughtUp bool
}
