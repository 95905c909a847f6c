package dataflow

import (
	"cmp"
	"slices"

	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
)

// Copy is the copy of a database's table that a stream's reader keeps. It can be read while the graph runs.
// Each row is then as of Through, or of some later change.
type Copy struct {
	// Through is how far the input had been read at the graph's last checkpoint.
	Through record.Checkpoint
	// Columns are those of its rows. One that it may lack the values of has no name.
	Columns []record.Column

	journal *state.Journal
	prefix  []byte
}

// CopyOf returns that of a stream which reads an input, or nil if it has none.
func CopyOf(store *state.Store, input, stream string) (*Copy, error) {
	journal := store.LiveJournal()
	last, err := loadSaved(journal)
	if err != nil {
		return nil, err
	}
	own := last.Streams[stream]
	through := last.Inputs[input].Checkpoint
	if own == nil || !own.Reader.Copied || through == nil {
		return nil, nil
	}
	c := &Copy{Through: *through, Columns: own.Reader.Shape.Columns, journal: journal, prefix: own.readerPrefix()}
	for i, column := range c.Columns {
		if slices.Contains(own.Reader.Unread, column.Name) {
			c.Columns[i].Name = ""
		}
	}
	return c, nil
}

// Scan calls yield with each row, which is valid until that returns.
func (c *Copy) Scan(yield func(record.Row) error) error {
	var failure error
	from := append(slices.Clip(c.prefix), 'R')
	below := append(slices.Clip(c.prefix), 'R'+1)
	err := c.journal.Scan(from, below, func(_, value []byte) bool {
		if _, row := record.Row(value).Next(); len(row) > 0 {
			failure = yield(row)
		}
		return failure == nil
	})
	return cmp.Or(failure, err)
}
