package binlog

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/varve-cdc/varve/capture/mysql/internal/column"
	"github.com/varve-cdc/varve/capture/mysql/internal/wire"
	"github.com/varve-cdc/varve/record"
)

// ErrPartialImage says that a row event leaves columns out.
var ErrPartialImage = errors.New("a change was logged without all its columns, " +
	"by a session whose binlog_row_image was not FULL")

func operation(t replication.EventType) record.Op {
	switch t {
	case replication.WRITE_ROWS_EVENTv1, replication.WRITE_ROWS_EVENTv2,
		replication.MARIADB_WRITE_ROWS_COMPRESSED_EVENT_V1:
		return record.Insert
	case replication.UPDATE_ROWS_EVENTv1, replication.UPDATE_ROWS_EVENTv2,
		replication.MARIADB_UPDATE_ROWS_COMPRESSED_EVENT_V1,
		replication.PARTIAL_UPDATE_ROWS_EVENT:
		return record.Update
	case replication.DELETE_ROWS_EVENTv1, replication.DELETE_ROWS_EVENTv2,
		replication.MARIADB_DELETE_ROWS_COMPRESSED_EVENT_V1:
		return record.Delete
	default:
		return 0
	}
}

// IsRows reports whether a RowDecoder reads events of this type.
func IsRows(t replication.EventType) bool { return operation(t) != 0 }

// IsInsert reports whether events of this type only add rows.
func IsInsert(t replication.EventType) bool { return operation(t) == record.Insert }

// HidesCascades reports whether the changes of a row event set off the actions of foreign keys, and
// the rows that those changed are not in the log.
func HidesCascades(e Event, dialect Dialect) bool {
	const (
		noForeignKeyChecks = 1 << 1
		sqlForeignKeys     = 1 << 4 // From MySQL 9.6, whose SQL layer applies the actions and logs their rows.
	)
	r := wire.Reader{Data: e.Body}
	r.Bytes(tableIDBytes)
	flags := r.Uint(2)
	return flags&noForeignKeyChecks == 0 && (dialect == MariaDB || flags&sqlForeignKeys == 0)
}

// ColumnError says which value of a row could not be read.
type ColumnError struct {
	Column string
	Err    error

	// Row has the row's other values, as far as they are wanted and could be read.
	Row record.Row
}

func (e *ColumnError) Error() string { return fmt.Sprintf("column %q: %v", e.Column, e.Err) }

func (e *ColumnError) Unwrap() error { return e.Err }

// Role says how much of a column is wanted.
type Role uint8

// The roles.
const (
	Value  Role = iota // in the row after a change
	Key                // also in the row before it
	Hidden             // not at all
)

// RowDecoder reads the row events of one table map.
type RowDecoder struct {
	columns []column.Column
	roles   []Role

	jsonColumns   int
	documents     [][]byte // of each JSON column, before the change
	before, after record.Row
}

// NewRowDecoder returns a decoder for these columns, which have these roles.
func NewRowDecoder(columns []column.Column, roles []Role) *RowDecoder {
	d := &RowDecoder{columns: columns, roles: roles, documents: make([][]byte, len(columns))}
	for i := range columns {
		if columns[i].Class == column.JSON {
			d.jsonColumns++
		}
	}
	return d
}

// Decode calls visit for each row of an event. The row before an Update or a
// Delete holds only its key. Both rows are valid during the call.
func (d *RowDecoder) Decode(e Event, visit func(op record.Op, before, after record.Row) error) error {
	op := operation(e.Type)
	r, err := d.open(e)
	for err == nil && len(r.Data) > 0 {
		d.before = d.before[:0]
		d.after = d.after[:0]
		if op != record.Insert {
			err = d.readBefore(&r)
		}
		if err == nil && op != record.Delete {
			var patched []byte
			if e.Type == replication.PARTIAL_UPDATE_ROWS_EVENT && r.Packed()&1 != 0 {
				patched = r.Bytes((d.jsonColumns + 7) / 8)
			}
			err = d.readAfter(&r, patched)
		}
		if err == nil {
			err = visit(op, d.before, d.after)
		}
	}
	return err
}

// open returns a reader at the event's first row.
func (d *RowDecoder) open(e Event) (wire.Reader, error) {
	r := wire.Reader{Data: e.Body}
	r.Bytes(tableIDBytes + 2)
	compressed := e.Type >= replication.MARIADB_WRITE_ROWS_COMPRESSED_EVENT_V1
	if e.Type >= replication.WRITE_ROWS_EVENTv2 && !compressed {
		r.Bytes(r.Int(2) - 2)
	}
	if count := r.Packed(); count != len(d.columns) {
		return r, fmt.Errorf("a change has %d columns where its table has %d", count, len(d.columns))
	}
	images := 1
	if operation(e.Type) == record.Update {
		images = 2
	}
	for range images {
		present := r.Bytes((len(d.columns) + 7) / 8)
		for i := range d.columns {
			if !isSet(present, i) {
				return r, ErrPartialImage
			}
		}
	}
	var err error
	if compressed {
		r.Data, err = inflate(r.Data)
	}
	return r, err
}

func isSet(bitmap []byte, i int) bool { return i/8 < len(bitmap) && bitmap[i/8]&(1<<(i%8)) != 0 }

func (d *RowDecoder) readBefore(r *wire.Reader) error {
	nulls := r.Bytes((len(d.columns) + 7) / 8)
	var bad *ColumnError
	for i := range d.columns {
		c := &d.columns[i]
		var stored []byte
		switch {
		case isSet(nulls, i):
		case d.roles[i] == Key:
			if c.Class == column.JSON {
				d.documents[i] = c.SkipLogged(new(*r))
			}
			d.before, bad = appendValue(d.before, c, r, bad)
			continue
		default:
			stored = c.SkipLogged(r)
		}
		if c.Class == column.JSON {
			d.documents[i] = stored
		}
		if d.roles[i] != Hidden {
			d.before = d.before.Append(nil)
		}
	}
	return rowError(r, d.before, bad)
}

// readAfter reads a new row. Patched has a bit for each JSON column, which is
// set where the event holds edits in place of the document.
func (d *RowDecoder) readAfter(r *wire.Reader, patched []byte) error {
	nulls := r.Bytes((len(d.columns) + 7) / 8)
	row, document := d.after, -1
	var bad *ColumnError
	for i := range d.columns {
		c := &d.columns[i]
		if c.Class == column.JSON {
			document++
		}
		switch {
		case d.roles[i] == Hidden:
			if !isSet(nulls, i) {
				c.SkipLogged(r)
			}
		case isSet(nulls, i):
			row = row.Append(nil)
		case c.Class == column.JSON && isSet(patched, document):
			longer, err := column.AppendPatchedJSON(row, d.documents[i], c.SkipLogged(r))
			if err != nil {
				longer = row.Append(nil)
				bad = cmp.Or(bad, &ColumnError{Column: c.Name, Err: err})
			}
			row = longer
		default:
			row, bad = appendValue(row, c, r, bad)
		}
	}
	d.after = row
	return rowError(r, row, bad)
}

// appendValue reads on past a value that cannot be stored, since the row's key may follow it. It returns the
// row's first such value.
func appendValue(row record.Row, c *column.Column, r *wire.Reader, bad *ColumnError) (record.Row, *ColumnError) {
	longer, err := c.AppendLogged(row, r)
	if err == nil {
		return longer, bad
	}
	return row.Append(nil), cmp.Or(bad, &ColumnError{Column: c.Name, Err: err})
}

func rowError(r *wire.Reader, row record.Row, bad *ColumnError) error {
	if bad == nil {
		return r.Err()
	}
	bad.Row = slices.Clone(row)
	return bad
}
