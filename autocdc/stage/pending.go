package stage

import (
	"encoding/binary"

	"github.com/varve-cdc/varve/autocdc"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
)

// pending holds a batch's events until it commits, and gives them back by table,
// then key, then arrival. In that order each key's events are together, however
// large the batch, and the state is read and written in one forward pass.
//
// An entry's key is the table's number, the row's key, and the event's ordinal.
// Its value is for the table's reconciler to read.
type pending struct {
	sorter *state.Sorter

	// count is the ordinal of the last event or truncate.
	count uint64

	key []byte
}

const (
	tableBytes   = 3
	ordinalBytes = 5
)

func appendNumber(dst []byte, n uint64, size int) []byte {
	var encoded [8]byte
	binary.BigEndian.PutUint64(encoded[:], n)
	return append(dst, encoded[8-size:]...)
}

func parseNumber(encoded []byte) (n uint64) {
	for _, b := range encoded {
		n = n<<8 | uint64(b)
	}
	return n
}

// nextOrdinal numbers something that happens after all that is pending.
func (p *pending) nextOrdinal() uint64 {
	p.count++
	return p.count
}

func (p *pending) add(table int, key, value []byte) error {
	return p.addAt(table, key, p.nextOrdinal(), value)
}

func (p *pending) addAt(table int, key []byte, ordinal uint64, value []byte) error {
	p.key = append(appendNumber(p.key[:0], uint64(table), tableBytes), key...)
	p.key = appendNumber(p.key, ordinal, ordinalBytes)
	return p.sorter.Add(p.key, value)
}

// each gives back all the events.
func (p *pending) each(yield func(table int, key []byte, ordinal uint64, value []byte) error) error {
	return p.sorter.Each(func(key, value []byte) error {
		end := len(key) - ordinalBytes
		return yield(int(parseNumber(key[:tableBytes])), key[tableBytes:end], parseNumber(key[end:]), value)
	})
}

// ofKey gives back one key's events.
func (p *pending) ofKey(table int, key []byte, yield func(ordinal uint64, value []byte) error) error {
	prefix := append(appendNumber(nil, uint64(table), tableBytes), key...)
	return p.sorter.Under(prefix, func(key, value []byte) error {
		return yield(parseNumber(key[len(key)-ordinalBytes:]), value)
	})
}

// clear drops all the events.
func (p *pending) clear() error {
	p.count = 0
	return p.sorter.Close()
}

// These are added to an event's number of unchanged columns.
const (
	hasCause = 1 << (16 + iota) // The event's cause follows the number.
	addsKey
	countsUp
	countsDown
	isPart
)

func appendEvent(dst record.Row, e autocdc.Event) []byte {
	return appendTalliedEvent(dst, e, untallied)
}

func parseEvent(value record.Row) autocdc.Event {
	e, _ := parseTalliedEvent(value)
	return e
}

// appendTalliedEvent appends the sequence, the dropped and the unchanged columns, and the cause and the row if it
// has them.
func appendTalliedEvent(dst record.Row, e autocdc.Event, tally tally) []byte {
	dst = dst.Append(e.At).Append(e.Dropped)
	count := uint64(len(e.Unchanged))
	if e.MustBeNew {
		count |= addsKey
	}
	switch tally {
	case gained:
		count |= countsUp
	case lost:
		count |= countsDown
	case ofPart:
		count |= isPart
	}
	if len(e.Cause) == 0 {
		dst = binary.AppendUvarint(dst, count)
	} else {
		dst = record.Row(binary.AppendUvarint(dst, count|hasCause)).Append(record.Value(e.Cause))
	}
	for _, column := range e.Unchanged {
		dst = binary.AppendUvarint(dst, uint64(column))
	}
	return append(dst, e.Row...)
}

func parseTalliedEvent(value record.Row) (e autocdc.Event, tally tally) {
	e.At, value = value.Next()
	e.Dropped, value = value.Next()
	count, n := binary.Uvarint(value)
	value = value[n:]
	if count&hasCause != 0 {
		var why record.Value
		why, value = value.Next()
		e.Cause = autocdc.Cause(why)
	}
	e.MustBeNew = count&addsKey != 0
	switch {
	case count&countsUp != 0:
		tally = gained
	case count&countsDown != 0:
		tally = lost
	case count&isPart != 0:
		tally = ofPart
	}
	for range count % hasCause {
		column, n := binary.Uvarint(value)
		e.Unchanged = append(e.Unchanged, int(column))
		value = value[n:]
	}
	if len(value) > 0 {
		e.Row = value
	}
	return e, tally
}
