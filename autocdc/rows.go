package autocdc

import (
	"bytes"

	"github.com/varve-cdc/varve/record"
)

// SameRow reports whether two rows are equal. A row from before a column was added ends early, and is taken to have
// NULL there.
func SameRow(a, b record.Row) bool {
	if len(a) > len(b) {
		a, b = b, a
	}
	return bytes.HasPrefix(b, a) && bytes.Count(b[len(a):], []byte{0}) == len(b)-len(a)
}

// AppendFilled appends row with the listed columns, which are in rising order, taken from previous.
func AppendFilled(dst, row, previous record.Row, columns []int) record.Row {
	for i := 0; len(columns) > 0; i++ {
		var value, old record.Value
		value, row = row.Next()
		old, previous = previous.Next()
		if columns[0] == i {
			value = old
			columns = columns[1:]
		}
		dst = dst.Append(value)
	}
	return append(dst, row...)
}

// Overlaid returns a new row, with the values of over where those are not NULL, and otherwise those of row.
func Overlaid(row, over record.Row) record.Row {
	result := make(record.Row, 0, len(row)+len(over))
	for len(over) > 0 {
		var value, other record.Value
		value, row = row.Next()
		other, over = over.Next()
		if other != nil {
			value = other
		}
		result = result.Append(value)
	}
	return append(result, row...)
}

// appendMarked appends row with the columns whose byte in marks is not zero taken from previous.
func appendMarked(dst, row, previous record.Row, marks record.Value) record.Row {
	for _, mark := range marks {
		var value, old record.Value
		value, row = row.Next()
		old, previous = previous.Next()
		if mark != 0 {
			value = old
		}
		dst = dst.Append(value)
	}
	return append(dst, row...)
}

// NotNull keeps a sequence that is the empty string from being taken for NULL after it has been copied.
func NotNull(v record.Value) record.Value {
	if v == nil {
		return record.Value{}
	}
	return v
}
