package record

import "strings"

const leftOutPrefix = "left out: it "

// LeftOutGap returns the open gap of a table that has no history, and cannot be copied yet. The reason goes on from
// the table's name. The gap that the first copy ends has the same start, and so takes its place.
func LeftOutGap(table Name, reason string) Gap {
	return Gap{Table: table, Reason: leftOutPrefix + reason}
}

// IsLeftOut reports whether the gap is from LeftOutGap.
func (g Gap) IsLeftOut() bool { return g.From == 0 && strings.HasPrefix(g.Reason, leftOutPrefix) }
