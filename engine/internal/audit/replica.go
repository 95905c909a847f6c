package audit

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"os"
	"slices"

	"github.com/varve-cdc/varve/engine/internal/audit/recompute"
	"github.com/varve-cdc/varve/internal/collate"
	"github.com/varve-cdc/varve/record"
)

// mostLaterBytes bounds the changes that a Replica holds in memory.
const mostLaterBytes = 64 << 20

// Replica is a source's table from a snapshot on: the snapshot's rows, in a temporary
// file, and the changes that follow them. So it can give the table as of any later position.
type Replica struct {
	schema *record.Schema // of the snapshot; nil before that
	file   *os.File
	writer *bufio.Writer

	lacksKept bool

	// lastChange is the position of the last change before the snapshot. The table was as the snapshot has it from
	// there on.
	lastChange record.Position

	later      []record.Change
	laterBytes int

	// limit, unless zero, is the position of the first change that it could not keep.
	limit record.Position
}

// Close removes the snapshot's rows.
func (r *Replica) Close() error {
	if r.file == nil {
		return nil
	}
	return r.file.Close()
}

// Take takes the table's next change.
func (r *Replica) Take(change *record.Change) (err error) {
	switch {
	case change.Op == record.Describe || r.limit != 0:
	case r.schema == nil && change.Op == record.BeginCopy:
		if r.file, err = os.CreateTemp("", "varve-verify-"); err != nil {
			return err
		}
		r.schema = change.Schema
		r.lacksKept = change.Row != nil
		r.writer = bufio.NewWriter(r.file)
		return os.Remove(r.file.Name()) // so that a crash leaves nothing
	case r.schema == nil:
		r.lastChange = change.Position
	case change.Op == record.Copy:
		_, err = r.writer.Write(append(binary.AppendUvarint(nil, uint64(len(change.Row))), change.Row...))
	case change.Op == record.BeginCopy || r.laterBytes > mostLaterBytes || !sameColumns(change.Schema, r.schema):
		r.limit = change.Position
	default:
		r.later = append(r.later, *change)
		r.laterBytes += change.Size()
	}
	return err
}

func sameColumns(a, b *record.Schema) bool {
	return a == b || slices.EqualFunc(a.Columns, b.Columns, func(x, y record.Column) bool {
		return x.Name == y.Name && x.Type.Equal(y.Type)
	})
}

// Copied reports whether the snapshot has begun.
func (r *Replica) Copied() bool { return r.schema != nil }

// LacksKept reports whether the flow keeps rows of detached partitions, which the snapshot does not have.
func (r *Replica) LacksKept() bool { return r.lacksKept }

// Behind reports whether the table changed between a position and the snapshot.
func (r *Replica) Behind(position record.Position) bool { return position < r.lastChange }

// Holds reports whether AsOf is exact for a position up to which the log has been taken.
func (r *Replica) Holds(position record.Position) bool {
	return !r.Behind(position) && (r.limit == 0 || position < r.limit)
}

// AsOf returns the table after the changes up to a position. Take must not be called any more.
func (r *Replica) AsOf(position record.Position) recompute.Relation {
	changes := slices.DeleteFunc(slices.Clone(r.later), func(c record.Change) bool { return c.Position > position })
	columns := collate.Apply(r.schema.Columns, r.schema.Collations)
	return recompute.Relation{Columns: columns, Each: func(yield func(recompute.Row) error) error {
		changed := map[string]record.Row{}
		truncated := false
		for _, c := range changes {
			truncated = truncated || c.Op == record.Truncate
			changed[r.keyOf(c.Row)] = nil
			changed[r.keyOf(c.Old)] = nil
		}
		err := r.scan(func(row record.Row) error {
			key := r.keyOf(row)
			if _, changes := changed[key]; changes {
				changed[key] = slices.Clone(row)
			} else if !truncated {
				return yield(recompute.Row{Values: row, Rank: []byte(key)})
			}
			return nil
		})
		for _, c := range changes {
			r.apply(changed, c)
		}
		for key, row := range changed {
			if row != nil && err == nil {
				err = yield(recompute.Row{Values: row, Rank: []byte(key)})
			}
		}
		return err
	}}
}

func (r *Replica) keyOf(row record.Row) string {
	var key []byte
	for _, at := range r.schema.Keys {
		key = r.schema.Columns[at].Type.AppendOrdered(key, row.At(at))
	}
	return string(key)
}

func (r *Replica) apply(rows map[string]record.Row, c record.Change) {
	if c.Op == record.Truncate {
		clear(rows)
		return
	}
	from := r.keyOf(c.Row)
	if c.Old != nil {
		from = r.keyOf(c.Old)
	}
	previous := rows[from]
	delete(rows, from)
	if c.Op == record.Delete {
		return
	}
	var row record.Row
	for i := range r.schema.Columns {
		if slices.Contains(c.Unchanged, i) {
			row = row.Append(previous.At(i))
		} else {
			row = row.Append(c.Row.At(i))
		}
	}
	rows[r.keyOf(c.Row)] = row
}

// scan yields the snapshot's rows.
func (r *Replica) scan(yield func(record.Row) error) error {
	if err := r.writer.Flush(); err != nil {
		return err
	}
	in := bufio.NewReader(io.NewSectionReader(r.file, 0, math.MaxInt64))
	var row record.Row
	for {
		size, err := binary.ReadUvarint(in)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		row = slices.Grow(row[:0], int(size))[:size]
		if _, err := io.ReadFull(in, row); err != nil {
			return err
		}
		if err := yield(row); err != nil {
			return err
		}
	}
}
