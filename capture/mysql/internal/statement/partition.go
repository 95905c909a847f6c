package statement

import "strings"

// PartitionAction is what a statement did to some partitions.
type PartitionAction uint8

// The actions.
const (
	AddPartitions        PartitionAction = iota + 1 // made them, empty
	DetachPartitions                                // dropped them, or made a table of one
	RefillPartitions                                // emptied them, or gave one the rows of a table
	ReorganizePartitions                            // moved their rows into others; those of lists may lose some
	Repartition                                     // partitioned the table anew, or not at all
)

// PartitionChange is one action.
type PartitionChange struct {
	Action PartitionAction

	// Names are in lower case, since the server ignores theirs. They are nil where the statement gives none.
	Names []string
}

// partitionChange reads what follows the table's name in ALTER TABLE. It returns nil if that does nothing to partitions.
// IsAll says that it does nothing else.
func partitionChange(ts tokens) (_ *PartitionChange, isAll bool) {
	for ts.peek().is("ALGORITHM", "LOCK") {
		ts, _ = ts.after(",")
	}
	switch {
	case ts.take("ADD", "PARTITION"):
		return &PartitionChange{Action: AddPartitions}, true
	case ts.take("DROP", "PARTITION"), ts.take("CONVERT", "PARTITION"):
		ts.take("IF", "EXISTS")
		return namedPartitions(DetachPartitions, ts), true
	case ts.take("TRUNCATE", "PARTITION"), ts.take("EXCHANGE", "PARTITION"):
		return namedPartitions(RefillPartitions, ts), true
	case ts.take("CONVERT", "TABLE"):
		ts, _ = ts.after("PARTITION")
		return namedPartitions(RefillPartitions, ts), true
	case ts.take("REORGANIZE", "PARTITION"):
		return namedPartitions(ReorganizePartitions, ts), true
	case ts.has("PARTITION", "PARTITIONING"):
		return &PartitionChange{Action: Repartition}, false
	default:
		return nil, false
	}
}

func namedPartitions(action PartitionAction, ts tokens) *PartitionChange {
	change := &PartitionChange{Action: action}
	for more := !ts.peek().is("ALL"); more && ts.peek().isName(); more = ts.take(",") {
		change.Names = append(change.Names, strings.ToLower(ts.next().text))
	}
	return change
}
