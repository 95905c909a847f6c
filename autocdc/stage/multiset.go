package stage

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"math"

	"github.com/varve-cdc/varve/autocdc"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
)

// A database's table with no key is a multiset of rows. Its key in the target is a RowID, made of a digest of the
// row's stored values and a serial number. Where the source has n equal rows, the serial numbers 1 to n are open.
// A row that is added opens the next, and one that is taken away closes the last. An update does both.
//
// So the rule sees an ordinary table, and the index says how many of each row there are: no other state is needed.
// A later copy gives the same rows the same keys, and nets to the real differences.
//
// To ask the index as each change comes would take a seek for each, and a count in memory for each digest of the
// batch. The changes are therefore sorted by digest first, and are given their serial numbers at the commit.
//
// A copy in parts gives the rows as they were when it began, among the changes since. Together they sum to the number
// that the source has of each row, though the sum may be negative on the way. It is the row's mark, under serial number 0.
// A part opens a version only where the sum has outgrown the index, and the end closes those above the sum.

const (
	digestBytes = 12
	serialBytes = 4

	// digestEnd is where the digest ends in a key, and in a target's row. Both begin with the length of the RowID.
	digestEnd = 1 + digestBytes
)

// multisets are the changes of the batch under way that have no serial numbers yet.
type multisets struct {
	changes pending

	// keyed has, for each source table, its latest schema and that with a RowID.
	keyed map[record.Name][2]*record.Schema

	warned  map[*table]bool
	change  record.Change
	content record.Row
}

func newMultisets(store *state.Store) multisets {
	return multisets{
		changes: pending{sorter: store.NewSorter()}, keyed: map[record.Name][2]*record.Schema{}, warned: map[*table]bool{},
	}
}

// IsMultiset reports whether a stored table's key is made of its rows' values.
func IsMultiset(stored merge.Stored) bool {
	// Survey reports metadata that is damaged.
	meta, _ := parseTableMeta(stored)
	return meta.Multiset
}

// withRowID returns a schema as the stage stores it.
func (o Options) withRowID(source *record.Schema) *record.Schema {
	if o.Feed != nil || o.OfSteps || len(source.Keys) > 0 {
		return source
	}
	keyed := source.WithRowID()
	keyed.WholeRows = true
	keyed.Unchecked = true // Its first copy has to be sorted.
	return keyed
}

// withRowID returns a change with an empty RowID, if its table needs one. That is valid until the next call.
func (m *multisets) withRowID(t *table, change *record.Change) *record.Change {
	if t.feed != nil || len(change.Schema.Keys) > 0 {
		return change
	}
	schemas := m.keyed[change.Schema.Name]
	if schemas[0] != change.Schema {
		schemas = [2]*record.Schema{change.Schema, t.options.withRowID(change.Schema)}
		m.keyed[change.Schema.Name] = schemas
	}
	m.change = *change
	m.change.Schema = schemas[1]
	for _, row := range []*record.Row{&m.change.Row, &m.change.Old} {
		if *row != nil {
			*row = append(record.NewRow(make(record.Value, digestBytes+serialBytes)), *row...)
		}
	}
	return &m.change
}

// takeWholeRow is takeRow for a multiset.
func (s *Stage) takeWholeRow(t *table, change *record.Change, at record.Value) error {
	e := autocdc.Event{At: at, Cause: s.causeOf(t, change, t.opOf(change.Op))}
	if change.Op == record.Delete {
		return s.countRow(t, change.Row, e, lost)
	}
	if err := s.countRow(t, change.Old, e, lost); err != nil {
		return err
	}
	e.Dropped = t.latest.dropped
	if change.Op == record.Part {
		return s.countRow(t, change.Row, e, ofPart)
	}
	return s.countRow(t, change.Row, e, gained)
}

// countRow notes that a table has one more of a source's row, or one fewer. A row that is nil is none.
func (s *Stage) countRow(t *table, row record.Row, e autocdc.Event, tally tally) error {
	if row == nil {
		return nil
	}
	m := &s.multisets
	s.row = t.latest.appendRow(s.row[:0], row)
	m.content = t.latest.appendContent(m.content[:0], s.row)
	digest := sha256.Sum256(m.content)
	copy(s.row[1:digestEnd], digest[:])
	if tally != lost {
		e.Row = s.row
	}
	s.value = appendTalliedEvent(s.value[:0], e, tally)
	m.changes.count++
	return m.changes.addAt(t.number, s.row[:digestEnd], s.batch.pending.nextOrdinal(), s.value)
}

// appendContent appends what tells a target's row from others. It stays the same when a column is renamed, or is
// added empty.
func (l *layout) appendContent(dst, row record.Row) record.Row {
	_, row = row.Next()
	for _, field := range l.table.fields[1:] {
		var value record.Value
		if value, row = row.Next(); value != nil {
			dst = dst.Append(record.StringValue(field.Name)).AppendInt(int64(field.Generation)).Append(value)
		}
	}
	return dst
}

// numberWholeRows turns the multisets' changes of whole transactions into pending events, and drops the rest.
func (s *Stage) numberWholeRows() (err error) {
	m := &s.multisets
	if m.changes.count == 0 {
		return nil
	}
	var n rowNumberer
	defer func() { err = errors.Join(err, n.close(), m.changes.clear()) }()
	return m.changes.each(func(number int, digest []byte, ordinal uint64, value []byte) error {
		if ordinal > s.batch.settled {
			return nil
		}
		t := s.tables[number]
		if err := n.moveTo(t, digest, ordinal); err != nil {
			return err
		}
		e, tally := parseTalliedEvent(value)
		key, err := n.keyFor(tally)
		switch {
		case err != nil:
			return err
		case key == nil && t.parts.isUnderWay:
			return nil
		case key == nil:
			s.warnOfUnknownRow(t)
			return nil
		case t.options.forgotten != nil && s.forgets(t, key):
			return nil
		}
		if e.Row != nil {
			s.row = append(append(s.row[:0], key...), e.Row[len(key):]...)
			e.Row = s.row
		}
		s.value = appendEvent(s.value[:0], e)
		return s.batch.pending.addAt(number, key, ordinal, s.value)
	})
}

// warnOfUnknownRow speaks up once, unless the table is known to lack rows.
func (s *Stage) warnOfUnknownRow(t *table) {
	if t.inGap || t.copied || t.options.forgotten != nil || s.multisets.warned[t] {
		return
	}
	s.multisets.warned[t] = true
	s.config.Logger.Warn("the source has changed a row that the table does not have", "table", t.options.Into.String(),
		"fix", "run `varve verify`, and `varve resync "+t.options.Into.String()+"` if that finds differences")
}

// rowNumberer follows how many there are of one row at a time.
type rowNumberer struct {
	table  *table
	cursor *state.Cursor

	// key begins with the row's digest.
	key   []byte
	count uint32

	// These are for a table that is being copied in parts. Sum is the row's mark.
	marks *state.Cursor
	sum   int64

	truncatesAhead []truncate
}

// moveTo brings the count to just before a change.
func (n *rowNumberer) moveTo(t *table, digest []byte, ordinal uint64) (err error) {
	if n.table != t {
		if err := n.close(); err != nil {
			return err
		}
		if n.cursor, err = t.index.Cursor(); err != nil {
			return err
		}
		if t.parts.keepsMarks() {
			if n.marks, err = t.parts.marks.Cursor(); err != nil {
				return err
			}
		}
		n.table = t
		n.key = n.key[:0]
	}
	if !bytes.HasPrefix(n.key, digest) {
		if err := n.saveSum(); err != nil {
			return err
		}
		if n.marks != nil {
			if n.sum, err = sumOf(n.marks, digest); err != nil {
				return err
			}
		}
		n.key = binary.BigEndian.AppendUint32(append(n.key[:0], digest...), math.MaxUint32)
		last, _, err := n.cursor.Below(n.key)
		if err != nil {
			return err
		}
		n.count = 0
		if len(last) == len(n.key) && bytes.HasPrefix(last, digest) {
			n.count = binary.BigEndian.Uint32(last[digestEnd:])
		}
		n.truncatesAhead = t.truncates
	}
	for ; len(n.truncatesAhead) > 0 && n.truncatesAhead[0].ordinal < ordinal; n.truncatesAhead = n.truncatesAhead[1:] {
		n.count = 0
	}
	return nil
}

// markKey returns that of the row which has a key, or a digest.
func markKey(key []byte) []byte {
	return binary.BigEndian.AppendUint32(bytes.Clone(key[:digestEnd]), 0)
}

func sumOf(marks *state.Cursor, key []byte) (int64, error) {
	mark, err := marks.Get(markKey(key))
	sum, _ := binary.Varint(mark)
	return sum, err
}

func (n *rowNumberer) saveSum() error {
	if n.marks == nil || len(n.key) == 0 {
		return nil
	}
	return n.table.parts.marksUpdate().Set(markKey(n.key), binary.AppendVarint(nil, n.sum))
}

// keyFor returns the key that a change opens or closes. It is nil where there is no row to take away, and for a part's
// row that the table has.
func (n *rowNumberer) keyFor(tally tally) ([]byte, error) {
	if tally == lost {
		n.sum--
	} else {
		n.sum++
	}
	serial := n.count
	switch {
	case tally == ofPart && (n.marks == nil || n.sum <= int64(n.count)), tally == lost && n.count == 0:
		return nil, nil
	case tally == lost:
		n.count--
	case n.count == math.MaxUint32-1:
		return nil, n.table.tableError(fault.Errorf("%s has too many equal rows", n.table.options.Into).
			Fix("add it to `exclude`"))
	default:
		n.count++
		serial = n.count
	}
	binary.BigEndian.PutUint32(n.key[digestEnd:], serial)
	return n.key, nil
}

func (n *rowNumberer) close() error {
	if n.cursor == nil {
		return nil
	}
	err := errors.Join(n.saveSum(), n.cursor.Close())
	if n.marks != nil {
		err = errors.Join(err, n.marks.Close())
	}
	n.cursor = nil
	n.marks = nil
	return err
}
