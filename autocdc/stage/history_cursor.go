package stage

import (
	"bytes"
	"slices"

	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
)

// historyCursor reads a space that holds, for each key of a table, items in an order: a feed's entries, or its
// versions. No order is a prefix of another.
//
// An item is stored under its key and then its order with every bit inverted. So the newest comes first, and the one
// seek that finds it answers all that an event which arrives in order asks, however long the key's history is.
//
// Like a bufio.Scanner, the cursor keeps its first error and then finds nothing.
type historyCursor struct {
	cursor *state.Cursor
	err    error

	// convert, unless nil, gives each value the types that the table is taking.
	convert func(value []byte) []byte

	key    []byte
	newest historyItem
	sought []byte
}

// historyItem is a copy of what a historyCursor has found. The zero value is no item.
type historyItem struct{ order, value []byte }

func appendInverted(dst, order []byte) []byte {
	for _, b := range order {
		dst = append(dst, ^b)
	}
	return dst
}

// pastKey is above every inverted order, and every part of one: none begins with a zero.
const pastKey = 0xff

// open turns to a key, whose memory must stay valid until the next call.
func (s *historyCursor) open(key []byte) {
	s.key = key
	s.newest = s.item(s.cursor.Ceiling(key))
}

// nextKey returns the first key of so many columns that is above another, which may be empty.
func (s *historyCursor) nextKey(after []byte, columns int) []byte {
	s.sought = append(append(s.sought[:0], after...), pastKey)
	if len(after) == 0 {
		s.sought[0] = reservedPrefix + 1
	}
	found, _, err := s.cursor.Ceiling(s.sought)
	if found == nil {
		s.fail(err)
		return nil
	}
	rest := record.Row(found)
	for range columns {
		_, rest = rest.Next()
	}
	return slices.Clone(found[:len(found)-len(rest)])
}

// place returns where the item with an order is stored. The result is valid until the cursor is used again.
func (s *historyCursor) place(order []byte) []byte {
	s.sought = appendInverted(append(s.sought[:0], s.key...), order)
	return s.sought
}

// atOrBefore returns the last item whose order is not above the given one.
func (s *historyCursor) atOrBefore(order []byte) historyItem {
	if bytes.Compare(s.newest.order, order) <= 0 {
		return s.newest
	}
	return s.item(s.cursor.Ceiling(s.place(order)))
}

// before returns the last item whose order is below the given one, which may be
// the first parts of an order.
func (s *historyCursor) before(order []byte) historyItem {
	if bytes.Compare(s.newest.order, order) < 0 {
		return s.newest
	}
	return s.item(s.cursor.Ceiling(append(s.place(order), pastKey)))
}

// after returns the first item whose order is above the given one. Nil is below all.
func (s *historyCursor) after(order []byte) historyItem {
	if bytes.Compare(s.newest.order, order) <= 0 {
		return historyItem{}
	}
	if order == nil {
		return s.item(s.cursor.Below(append(s.place(nil), pastKey)))
	}
	return s.item(s.cursor.Below(s.place(order)))
}

func (s *historyCursor) item(found, value []byte, err error) historyItem {
	s.fail(err)
	if s.err != nil || !bytes.HasPrefix(found, s.key) {
		return historyItem{}
	}
	if s.convert != nil {
		value = s.convert(value)
	}
	size := len(found) - len(s.key)
	both := append(appendInverted(make([]byte, 0, size+len(value)), found[len(s.key):]), value...)
	return historyItem{order: both[:size:size], value: both[size:]}
}

func (s *historyCursor) fail(err error) {
	if s.err == nil {
		s.err = err
	}
}
