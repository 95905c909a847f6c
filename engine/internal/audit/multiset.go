package audit

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
)

// A table with no key is compared as a multiset. Each row is counted in the target, in the changes since, and in
// the source. The keys that the target has given the rows play no part in that.

// These say how a row counts.
const (
	inTarget byte = iota
	added
	removed
	inSource
)

// AsMultiset has a table that was added compared without its key. Only its intervals are checked by that.
func (a *Audit) AsMultiset(source record.Name) { a.bySource[source].counted = state.NewSorter() }

// countChange takes a row of the source's snapshot, or a change of one.
func (a *Audit) countChange(t *table, change *record.Change) error {
	how := added
	switch change.Op {
	case record.Copy:
		t.Rows++
		how = inSource
	case record.Delete:
		how = removed
	default:
	}
	if change.Old != nil {
		if err := a.count(t, t.project(nil, change.Old), removed); err != nil {
			return err
		}
	}
	return a.count(t, t.project(nil, change.Row), how)
}

// count files a row in the target's columns under a digest of those that are compared.
func (a *Audit) count(t *table, row record.Row, how byte) error {
	fact := record.Row{how}
	for _, from := range t.from {
		var value record.Value
		value, row = row.Next()
		if from < 0 {
			value = nil
		}
		fact = fact.Append(value)
	}
	a.serial++
	digest := sha256.Sum256(fact[1:])
	return t.counted.Add(binary.BigEndian.AppendUint64(digest[:], a.serial), fact)
}

// compareCounts reports each row of which the source has another number than the target would.
func (t *table) compareCounts(ctx context.Context, report func(table int, key, problem string)) error {
	var row record.Row
	var target, source int64
	finish := func() {
		if target != source {
			report(t.number, t.describe(row), fmt.Sprintf("the source has %d of this row, and the target %d", source, target))
		}
		target = 0
		source = 0
	}
	err := t.counted.Each(func(key, fact []byte) error {
		if !bytes.Equal(fact[1:], row) {
			finish()
			row = append(row[:0], fact[1:]...)
		}
		isTruncated := binary.BigEndian.Uint64(key[sha256.Size:]) < t.truncated
		switch how := fact[0]; {
		case how == inSource:
			source++
		case how == inTarget && t.truncated == 0, how == added && !isTruncated:
			target++
		case how == removed && !isTruncated:
			target--
		}
		return ctx.Err()
	})
	finish()
	return err
}

func (t *table) describe(row record.Row) string {
	var parts []string
	for i, from := range t.from {
		if from >= 0 {
			parts = append(parts, t.Columns[i].Name+"="+brief(t.Columns[i].Type, row.At(i)))
		}
	}
	return strings.Join(parts, ", ")
}
