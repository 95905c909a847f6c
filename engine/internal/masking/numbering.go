package masking

import (
	"encoding/binary"
	"log/slog"

	"github.com/varve-cdc/varve/internal/format"
	"github.com/varve-cdc/varve/record"
)

// numbering gives a keyless table a key, in front of its columns: the stamp of a row's
// transaction and its place among the table's rows in that, which a replay gives again.
type numbering struct {
	schema *record.Schema
	*counter
	row record.Row
}

// counter outlasts a table's schemas, which may change within a transaction.
type counter struct {
	stamp  record.Stamp
	rows   uint64
	warned bool
}

func newNumbering(source *record.Schema, earlier *numbering) *numbering {
	n := &numbering{schema: source.WithRowID(), counter: new(counter)}
	if earlier != nil {
		n.counter = earlier.counter
	}
	n.schema.Unchecked = false
	return n
}

// number turns an update or a delete, which could be of any row, into a change that does nothing.
func (n *numbering) number(c *record.Change, arena *format.Arena, logger *slog.Logger) {
	c.Schema = n.schema
	switch c.Op {
	case record.Insert, record.Copy:
		if c.Stamp != n.stamp {
			n.stamp = c.Stamp
			n.rows = 0
		}
		n.rows++
		var id [16]byte
		binary.BigEndian.PutUint64(id[:], uint64(n.stamp))
		binary.BigEndian.PutUint64(id[8:], n.rows)
		n.row = append(n.row[:0].Append(id[:]), c.Row...)
		c.Row = arena.Copy(n.row)
	case record.Update, record.Delete:
		if !n.warned {
			logger.Warn("the table has no key, so its updates and deletes are not stored",
				"table", n.schema.Name.String(), "fix", "give it a primary key or `keys`, if they matter")
		}
		n.warned = true
		*c = record.Change{Schema: n.schema, Op: record.Describe, Position: c.Position, Stamp: c.Stamp}
	default:
	}
}
