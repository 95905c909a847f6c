package dataflow

import (
	"bytes"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/op"
)

// checkUnshared refuses a change that gives a second row the key of a table which no index of its database
// checks. Before a resync it lets that pass, and the source records a gap.
func (r *reader) checkUnshared(n *node, change *record.Change, key []byte) error {
	isCopied := change.Op == record.Copy || change.Op == record.Part
	adds := change.Op == record.Insert || isCopied
	if change.Op == record.Update && change.Old != nil {
		oldKey, err := r.keyOf(n.shape, r.layout.place(change.Old))
		adds = err == nil && !bytes.Equal(oldKey, key)
	}
	if !adds || r.kind != Log || !isCopied && r.run.Inputs[r.input].Resyncs(change.Schema.Name) {
		return nil
	}
	mark, row := r.current(key)
	if len(row) == 0 || r.saved.Parts != nil && !r.saved.Parts.proves(change.Op, n.shape, mark, row) {
		return nil
	}
	return op.Violation{Err: fault.Errorf("two rows of %s had one key at once, if only within a transaction",
		change.Schema.Name).
		Fix("run `varve resync`, after deleting one of them if both are still there; or choose other `keys`, " +
			"and run once with --full-refresh")}
}
