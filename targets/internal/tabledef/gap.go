package tabledef

import (
	"cmp"

	"github.com/varve-cdc/varve/record"
)

// GapRow returns a row of the table of gaps: namespace, table, from, to and reason.
func GapRow(g record.Gap) record.Row {
	return record.NewRow(record.StringValue(g.Table.Namespace), record.StringValue(g.Table.Table),
		StampValue(g.From), StampValue(g.To), record.StringValue(g.Reason))
}

// GapOf is the reverse of GapRow.
func GapOf(row record.Row) record.Gap {
	var v [5]record.Value
	row.Split(v[:])
	return record.Gap{
		Table: record.Name{Namespace: string(v[0]), Table: string(v[1])},
		From:  record.Stamp(intOrZero(v[2])), To: record.Stamp(intOrZero(v[3])), Reason: string(v[4]),
	}
}

// StampValue returns NULL for no stamp.
func StampValue(s record.Stamp) record.Value {
	if s == 0 {
		return nil
	}
	return record.IntValue(int64(s))
}

// intOrZero decodes an integer that may be NULL.
func intOrZero(v record.Value) int64 {
	if len(v) == 0 {
		return 0
	}
	return v.Int()
}

// CompareGaps orders by table, then by start.
func CompareGaps(a, b record.Gap) int {
	return cmp.Or(CompareNames(a.Table, b.Table), cmp.Compare(a.From, b.From))
}
