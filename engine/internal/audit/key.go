package audit

import (
	"fmt"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/record"
)

// keyCheck judges one key at a time.
type keyCheck struct {
	report func(table int, key, problem string)

	table *table
	key   []byte

	open    bool
	lastEnd record.Value

	// What the target would hold, had it applied the changes so far.
	exists  bool
	row     record.Row
	unknown []bool // columns whose value came from another key, and is not followed there
	serial  uint64 // of the change that left it so

	inSource bool
}

func (k *keyCheck) begin(t *table, key []byte) {
	*k = keyCheck{report: k.report, table: t, key: append(k.key[:0], key...), row: k.row[:0]}
}

func (k *keyCheck) fault(format string, args ...any) {
	k.report(k.table.number, k.table.FormatKey(k.key), fmt.Sprintf(format, args...))
}

func (k *keyCheck) take(kind byte, serial uint64, fact record.Row) {
	switch kind {
	case factVersion:
		k.takeVersion(fact.At(0), fact.At(1), record.Row(fact.At(2)))
	case factChange:
		k.takeChange(record.Row(fact.At(0)), fact.At(1), fact.At(2))
		k.serial = serial
	default:
		k.takeSource(fact)
	}
}

func (k *keyCheck) takeVersion(start, end record.Value, row record.Row) {
	switch sequence := k.table.Sequence; {
	case k.open && end == nil:
		k.fault("the target has more than one current version")
	case sequence == nil:
	case start == nil:
		k.fault("a version has no start")
	case end != nil && sequence.Compare(end, start) <= 0:
		k.fault("the version that starts at %s ends at %s", sequence.Format(start), sequence.Format(end))
	case k.open || sequence.Compare(start, k.lastEnd) < 0:
		k.fault("the version that starts at %s overlaps an earlier one", sequence.Format(start))
	}
	if end == nil {
		k.open = true
		k.exists = true
		k.row = append(k.row[:0], row...)
	} else if k.table.Sequence.Compare(end, k.lastEnd) > 0 {
		k.lastEnd = slices.Clone(end)
	}
}

func (k *keyCheck) takeChange(row record.Row, unchanged, moved record.Value) {
	k.exists = row != nil
	if !k.exists {
		return
	}
	var next record.Row
	unknown := make([]bool, len(unchanged))
	previous := k.row
	for i := range unchanged {
		var value, old record.Value
		value, row = row.Next()
		old, previous = previous.Next()
		if unchanged[i] != 0 {
			value = old
			unknown[i] = moved.Bool() || k.unknown != nil && k.unknown[i]
		}
		next = next.Append(value)
	}
	k.row = next
	k.unknown = unknown
}

func (k *keyCheck) inTarget() bool { return k.exists && k.serial >= k.table.truncated }

func (k *keyCheck) takeSource(source record.Row) {
	k.inSource = true
	if !k.inTarget() {
		k.fault("the row is in the source and not in the target")
		return
	}
	if slices.Equal(source, k.row) {
		return
	}
	var differing []string
	target := k.row
	for i, column := range k.table.Columns {
		var want, got record.Value
		want, source = source.Next()
		got, target = target.Next()
		if k.table.from[i] >= 0 && !want.Equal(got) && (k.unknown == nil || !k.unknown[i]) {
			differing = append(differing, fmt.Sprintf("%s is %s in the source and %s in the target",
				column.Name, brief(column.Type, want), brief(column.Type, got)))
		}
	}
	if len(differing) > 0 {
		k.fault("%s", strings.Join(differing, "; "))
	}
}

func (k *keyCheck) finish() {
	if k.table == nil || k.table.alone || k.table.counted != nil {
		return
	}
	if k.inTarget() && !k.inSource && k.table.scope.Has(k.table.Columns, k.row) {
		k.fault("the row is current in the target and not in the source")
	}
}

func brief(t record.Type, v record.Value) string {
	const most = 40
	text := t.Format(v)
	if len(text) > most {
		text = strings.ToValidUTF8(text[:most], "") + "…"
	}
	if v != nil && t.Kind == record.String {
		return fmt.Sprintf("%q", text)
	}
	return text
}
