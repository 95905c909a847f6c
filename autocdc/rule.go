package autocdc

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/varve-cdc/varve/internal/spare"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// ErrNoPrevious says that an event needs values from a row that is not there.
var ErrNoPrevious = errors.New("an update leaves out values that did not change, " +
	"and the target has no earlier version to take them from")

// ErrSharedKey says that the columns which the user chose are no key.
var ErrSharedKey = errors.New("two rows of the source had it at once, if only within a transaction")

// Rule applies the Auto CDC rule to one key at a time: call Begin, then Apply for each event in order, then Finish.
// The package comment gives its invariants.
type Rule struct {
	table *Versioning
	plan  merge.Plan

	stored       StoredVersion // stored is the open version that the key began with.
	open         StoredVersion // open is the open version after the last settled sequence.
	openIsStored bool          // openIsStored says that the target has the open version, perhaps with older values.

	// These describe the last event. Its sequence is settled when an event with another one comes, or at Finish.
	latest      record.Row // latest is nil if the key is deleted.
	at          record.Value
	dropped     record.Value
	alsoTracked []int
	cause       Cause
	unsettled   bool

	// defaults are the values that Fill has given the latest row, and that the open version lacks until it is settled.
	defaults record.Row
	filled   bool // filled says that the key has had a Fill.

	buffers buffers
}

// buffers is the memory that a Rule reuses from event to event.
type buffers struct {
	open, latest, next record.Row
	withDropped        record.Row
	withMetadata       record.Row
	start              record.Value
}

// NewRule returns the rule for a table, which writes its edits to plan.
func NewRule(table *Versioning, plan merge.Plan) Rule { return Rule{table: table, plan: plan} }

// Begin starts on a key. Its open version, which may be none, must stay valid until Finish returns.
func (r *Rule) Begin(stored StoredVersion) {
	r.latest = stored.LatestRow()
	stored.Latest = nil
	r.stored = stored
	r.open = stored
	r.openIsStored = stored.Row != nil
	r.cause = r.cause[:0]
	r.unsettled = false
	r.defaults = nil
	r.filled = false
}

// Latest returns the key's row after the last event, or nil if it has none.
func (r *Rule) Latest() record.Row { return r.latest }

// HadEvents reports whether the key has had an event or a Fill since Begin.
func (r *Rule) HadEvents() bool { return r.unsettled || r.filled }

// Fill gives the key's row, if it has one, the values with which some columns were added to its table.
// Defaults has NULL in all other columns. That starts no version.
func (r *Rule) Fill(defaults record.Row) {
	if r.latest == nil {
		return
	}
	r.filled = true
	r.latest = Overlaid(r.latest, defaults)
	if r.unsettled { // The last event may yet close the open version, which then never had the columns.
		r.defaults = Overlaid(r.defaults, defaults)
	} else {
		r.open.Row = Overlaid(r.open.Row, defaults)
	}
}

// Apply takes the key's next event, which need not outlive the call.
func (r *Rule) Apply(e Event) error {
	if len(e.Unchanged) > 0 && r.latest == nil {
		return ErrNoPrevious
	}
	if e.MustBeNew && r.latest != nil {
		return ErrSharedKey
	}
	if r.unsettled && r.table.IsTypeTwo() && !bytes.Equal(e.At, r.at) {
		if err := r.settle(); err != nil {
			return err
		}
	}
	if r.table.Metadata != nil {
		r.takeCause(e.Cause)
	}
	r.at = append(r.at[:0], e.At...)
	r.dropped = append(r.dropped[:0], e.Dropped...)
	r.unsettled = true
	r.alsoTracked = e.AlsoTracked
	if e.Row == nil {
		r.latest = nil
		return nil
	}
	b := &r.buffers
	b.next = AppendFilled(b.next[:0], e.Row, r.latest, e.Unchanged)
	b.latest, b.next = b.next, b.latest
	r.latest = b.latest
	return nil
}

// Finish returns the key's open version, and whether that differs from the stored one. The version is valid until the
// next Begin.
func (r *Rule) Finish() (open StoredVersion, changed bool, err error) {
	if r.unsettled {
		if err := r.settle(); err != nil {
			return StoredVersion{}, false, err
		}
	}
	if r.open.Row == nil {
		return StoredVersion{}, r.stored.Row != nil, nil
	}
	if r.openIsStored && SameRow(r.open.Row, r.stored.Row) {
		return r.stored, false, nil
	}
	r.open.ID, err = r.write(r.open.Version)
	return r.open, true, err
}

// settle applies the net effect of a sequence whose events have all come.
func (r *Rule) settle() error {
	shown := r.latest
	staysAlive := r.open.Row != nil && r.latest != nil
	before := r.open.Row
	if staysAlive && r.defaults != nil {
		r.open.Row = Overlaid(before, r.defaults)
	}
	r.defaults = nil
	if staysAlive && len(r.dropped) > 0 {
		r.buffers.withDropped = appendMarked(r.buffers.withDropped[:0], r.latest, r.open.Row, r.dropped)
		shown = r.buffers.withDropped
	}
	switch {
	case !staysAlive || r.table.IsTypeTwo() && r.startsVersion(shown):
		r.open.Row = before
		if err := r.closeVersion(); err != nil {
			return err
		}
		shown = r.openVersion(staysAlive)
	case r.table.Frozen != nil:
		shown = r.absorbedRow(shown)
	}
	r.cause = r.cause[:0]
	if shown != nil {
		r.open.Row = r.keep(shown)
	}
	return nil
}

// startsVersion reports whether a row differs from the open version in a tracked column.
func (r *Rule) startsVersion(row record.Row) bool {
	differs := func(column int) bool { return !r.open.Row.At(column).Equal(row.At(column)) }
	return !r.table.SameVersion(r.open.Row, row) || slices.ContainsFunc(r.alsoTracked, differs)
}

// openVersion begins a version at the last event, and returns its row. That is nil after a delete.
func (r *Rule) openVersion(followsAnother bool) record.Row {
	r.open = StoredVersion{}
	r.openIsStored = false
	if r.table.IsTypeTwo() {
		r.buffers.start = append(r.buffers.start[:0], r.at...)
		r.open.Start = NotNull(r.buffers.start)
	}
	if r.latest != nil && r.table.Metadata != nil {
		return r.begunRow(followsAnother)
	}
	return r.latest
}

// absorbedRow returns the row that the open version shows after a change that starts no other.
func (r *Rule) absorbedRow(row record.Row) record.Row {
	b := &r.buffers
	b.withMetadata = appendMarked(b.withMetadata[:0], row, r.open.Row, r.table.Frozen)
	if !r.table.IsTypeTwo() && !SameRow(b.withMetadata, r.open.Row) {
		return r.begunRow(true) // In Type 1 the metadata describes a row's last change.
	}
	return b.withMetadata
}

// closeVersion ends the open version, if there is one, at the last event.
func (r *Rule) closeVersion() error {
	sequence := r.table.Sequence
	closed := r.open.Version
	closed.End = NotNull(r.at)
	switch {
	case closed.Row == nil:
		return nil
	case sequence == nil:
		return r.plan.Remove(r.open.ID, r.open.Version)
	case r.table.SharesStamps && closed.End.Equal(closed.Start): // The version was never valid.
		if !r.openIsStored {
			return nil
		}
		return r.plan.Remove(r.open.ID, r.open.Version)
	case sequence.Compare(closed.End, closed.Start) <= 0:
		return fmt.Errorf("a change at %s follows a version that starts at %s",
			sequence.Format(closed.End), sequence.Format(closed.Start))
	case r.table.Metadata != nil:
		closed.Row = r.endedRow()
	}
	_, err := r.write(closed)
	return err
}

// keep returns a row in memory that the key's later events leave alone. A huge row is not copied if it is the latest:
// the rule gives that buffer up instead.
func (r *Rule) keep(row record.Row) record.Row {
	b := &r.buffers
	if spare.IsHuge(row) && len(b.latest) > 0 && &row[0] == &b.latest[0] {
		b.open = nil
		b.latest = nil
		return row
	}
	b.open = append(b.open[:0], row...)
	return b.open
}

// write puts the open version, perhaps with an end, into the plan.
func (r *Rule) write(version merge.Version) (merge.RowID, error) {
	if r.openIsStored {
		return r.plan.Replace(r.open.ID, version)
	}
	return r.plan.Insert(version)
}
