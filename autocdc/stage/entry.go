package stage

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/varve-cdc/varve/autocdc"
	"github.com/varve-cdc/varve/record"
)

// entry is one event of a feed, as it waits in a batch and as it is kept.
//
// Its order is a base and then a rank. The base is the sequence columns, or the
// log position that an envelope gives, encoded to sort as bytes.
type entry struct {
	// order is nil for no entry, and for an entry that has no order of its own and is still to be placed after its
	// key's last.
	order []byte

	flags byte

	// optionsID is the place in feed.optionsVersions of the options under which the entry came.
	optionsID int

	// The event is as it came. For an envelope, At is the message's time.
	autocdc.Event

	// stamp replaces At where that is not after the previous entry's time. Otherwise it is nil.
	stamp record.Value

	// filled is Row with the values that it inherits, or nil if it inherits none.
	filled record.Row

	// position is the event's place in its source. It is known only within its batch.
	position record.Position
}

// These are the ranks among entries of one base. None is zero, which historyCursor relies on.
const (
	// rankTruncate is the lowest, so that an upsert with a truncate's own sequence survives it.
	rankTruncate = 1 + iota

	rankEvent

	// rankFollower is that of an entry which had no order of its own, and came after this base. Its position follows.
	rankFollower
)

// These are an entry's flags. They are stored, except for isTombstone and isAmendment.
const (
	inheritsNulls = 1 << iota // The entry came under ignore_null_updates.
	isTombstone               // The entry is a Kafka tombstone.
	isImported                // The entry comes from an import, and so keeps its time.
	isFloor                   // Retain has dropped all earlier entries of the key.
	hasOptionsID              // The stored entry has its optionsID next. Without this flag that is zero.
	isSnapshot                // The row was read from the table, so its time yields to that of the next entry.
	isAmendment               // The entry takes the place of the one that has its order.
	isRebuilt                 // The entry was made from a version, so no event can be placed before it.
)

// sequence is the entry's place in time.
func (e *entry) sequence() record.Value {
	if e.stamp != nil {
		return e.stamp
	}
	return e.At
}

// shown is the key's row after the entry, and nil after a delete.
func (e *entry) shown() record.Row {
	if e.filled != nil {
		return e.filled
	}
	return e.Row
}

// standsAlone reports whether the row after the entry depends on no earlier one.
func (e *entry) standsAlone() bool { return e.flags&inheritsNulls == 0 && len(e.Unchanged) == 0 }

// repeats reports whether two entries say the same.
func (e *entry) repeats(other *entry) bool {
	return autocdc.SameRow(e.Row, other.Row) && (e.flags^other.flags)&^(isFloor|isSnapshot) == 0 &&
		slices.Equal(e.Unchanged, other.Unchanged)
}

// inherit works out the entry's row from that of the one before it.
func (e *entry) inherit(previous record.Row) {
	e.filled = nil
	if e.Row == nil || previous == nil || e.standsAlone() {
		return
	}
	e.filled = autocdc.AppendFilled(nil, e.Row, previous, e.Unchanged)
	if e.flags&inheritsNulls == 0 {
		return
	}
	own := e.filled
	e.filled = nil
	for len(own) > 0 || len(previous) > 0 {
		var value, old record.Value
		value, own = own.Next()
		old, previous = previous.Next()
		if value == nil {
			value = old
		}
		e.filled = e.filled.Append(value)
	}
}

// restamp moves an envelope's entry to 1 µs after the previous one, unless it is later already. A delete of a key that
// has no row takes no instant, so it makes no difference whether one is stored.
func (e *entry) restamp(previous *entry) {
	var floor int64
	if previous.order != nil {
		floor = previous.sequence().Int()
	}
	switch {
	case e.flags&isImported != 0:
	case e.Row == nil && previous.Row == nil:
		e.stamp = record.IntValue(floor)
	case e.At.Int() <= floor:
		e.stamp = record.IntValue(floor + 1)
	default:
		e.stamp = nil
	}
}

// follow gives the entry the order that comes next after another, which may be nil.
func (e *entry) follow(last []byte) {
	base := appendLogBase(nil, []byte{})
	if last != nil {
		// An ordered binary value ends at its first two zeros.
		base = last[:bytes.Index(last, []byte{0, 0})+2]
	}
	e.order = binary.BigEndian.AppendUint64(append(slices.Clip(base), rankFollower), uint64(e.position))
}

func appendLogBase(dst, position []byte) []byte {
	return record.Type{Kind: record.Binary}.AppendOrdered(dst, position)
}

// appendStoredEntry appends all that the state keeps of an entry, beside its order.
func appendStoredEntry(dst record.Row, e *entry) []byte {
	if e.optionsID == 0 {
		dst = append(dst, e.flags)
	} else {
		dst = binary.AppendUvarint(append(dst, e.flags|hasOptionsID), uint64(e.optionsID))
	}
	return appendEvent(dst.Append(e.stamp).Append(record.Value(e.filled)), e.Event)
}

func parseStoredEntry(kept historyItem) entry {
	if kept.order == nil {
		return entry{}
	}
	flags := kept.value[0]
	rest := record.Row(kept.value[1:])
	optionsID := 0
	if flags&hasOptionsID != 0 {
		number, size := binary.Uvarint(rest)
		optionsID = int(number)
		rest = rest[size:]
	}
	stamp, rest := rest.Next()
	whole, rest := rest.Next()
	return entry{
		order: kept.order, flags: flags &^ hasOptionsID, optionsID: optionsID, stamp: stamp, filled: record.Row(whole),
		Event: parseEvent(rest),
	}
}

// appendPendingEntry appends an entry in the form that it has in a batch.
func appendPendingEntry(dst record.Row, e *entry) []byte {
	return appendStoredEntry(dst.Append(e.order).AppendInt(int64(e.position)), e)
}

func parsePendingEntry(value record.Row) entry {
	order, value := value.Next()
	position, value := value.Next()
	e := parseStoredEntry(historyItem{order: []byte{}, value: value})
	e.order = slices.Clip(order)
	e.position = record.Position(position.Int())
	return e
}

func compareEntries(a, b entry) int { return bytes.Compare(a.order, b.order) }
