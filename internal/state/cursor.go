package state

import (
	"bytes"
	"slices"

	"github.com/cockroachdb/pebble/v2"
)

// Cursor reads a space as it was when the cursor was made. It is quickest where
// keys are asked for in rising order. What it returns is valid until its next use.
type Cursor struct {
	space  *Space
	iter   *pebble.Iterator
	prefix int
	sought []byte
	ahead  *lookahead // may be nil
}

// Cursor returns a new cursor, which the caller closes.
func (sp *Space) Cursor() (*Cursor, error) {
	data := sp.key(dataKey)
	iter, err := sp.store.db.NewIter(&pebble.IterOptions{LowerBound: data, UpperBound: above(data)})
	if err != nil {
		return nil, sp.store.explain(err)
	}
	return &Cursor{space: sp, iter: iter, prefix: len(data), sought: slices.Clone(data)}, nil
}

// Get returns a key's value, or nil.
func (c *Cursor) Get(key []byte) ([]byte, error) {
	found, value, err := c.Ceiling(key)
	if !bytes.Equal(found, key) {
		return nil, err
	}
	return value, err
}

// Ceiling returns the least key that is not below the given one, and its value, or nils.
func (c *Cursor) Ceiling(key []byte) (found, value []byte, err error) {
	if known, ok := c.ahead.take(key); ok {
		return known.key, known.value, nil
	}
	c.sought = append(c.sought[:c.prefix], key...)
	return c.entry(c.iter.SeekGE(c.sought))
}

// Below returns the greatest key that is below the given one, and its value, or nils.
func (c *Cursor) Below(key []byte) (found, value []byte, err error) {
	c.sought = append(c.sought[:c.prefix], key...)
	return c.entry(c.iter.SeekLT(c.sought))
}

// Next returns the key after the one last found, and its value, or nils.
func (c *Cursor) Next() (found, value []byte, err error) { return c.entry(c.iter.Next()) }

func (c *Cursor) entry(valid bool) (key, value []byte, err error) {
	if !valid {
		return nil, nil, c.space.store.explain(c.iter.Error())
	}
	return c.iter.Key()[c.prefix:], c.iter.Value(), nil
}

// Between calls yield with each key that is above after and below before, until
// it returns an error. A nil bound is no bound.
func (c *Cursor) Between(after, before []byte, yield func(key, value []byte) error) error {
	c.sought = append(append(c.sought[:c.prefix], after...), 0)
	for ok := c.iter.SeekGE(c.sought); ok; ok = c.iter.Next() {
		key := c.iter.Key()[c.prefix:]
		if before != nil && bytes.Compare(key, before) >= 0 {
			break
		}
		if err := yield(key, c.iter.Value()); err != nil {
			return err
		}
	}
	return c.space.store.explain(c.iter.Error())
}

// Close releases the cursor.
func (c *Cursor) Close() error {
	c.ahead.stop()
	return c.space.store.explain(c.iter.Close())
}
