package backfill

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// Report describes the other table.
type Report struct {
	Rows, Keys, Versions int64
	Faults               int64
	First, Last          record.Value // the least start, and the greatest start or end

	LeftOut []string // its columns that the table lacks
	Null    []string // the table's columns for which it has no value
}

// Finish checks each key's intervals, reports the faults, and writes the versions for Each.
// A row that marks a delete, or that ends when it starts, is no version. A marker without a key says nothing.
func (r *Reader) Finish(ctx context.Context, to io.Writer, report func(key, fault string)) error {
	for i, c := range r.Table.Columns {
		if !r.valued[i] {
			r.Report.Null = append(r.Report.Null, c.Name)
		}
	}
	out := bufio.NewWriterSize(to, 1<<20)
	k := keyCheck{sequence: *r.Table.Sequence}
	var key record.Row
	err := r.sorter.Each(func(_, value []byte) error {
		deleted, version := record.Row(value).Next()
		v := parseVersion(version)
		r.key = r.key[:0]
		whole := true
		for _, at := range r.Table.Keys {
			r.key = r.key.Append(v.Row.At(at))
			whole = whole && v.Row.At(at) != nil
		}
		isMarker := deleted != nil && deleted.Bool()
		if isMarker && !whole {
			return ctx.Err()
		}
		if !slices.Equal(key, r.key) {
			key = append(key[:0], r.key...)
			k.seen = false
			r.Report.Keys++
		}
		var fault string
		switch {
		case !whole:
			fault = "a key column is NULL"
		case isMarker:
			fault = k.takeMarker(v)
		default:
			fault = k.take(v)
		}
		if fault != "" {
			r.Report.Faults++
			report(r.Table.FormatKey(key), fault)
		}
		if fault != "" || v.Start.Equal(v.End) || isMarker {
			return ctx.Err()
		}
		r.Report.add(v, k.sequence)
		_, _ = out.Write(binary.AppendUvarint(out.AvailableBuffer(), uint64(len(version)))) // the next write returns it
		_, err := out.Write(version)
		return cmp.Or(err, ctx.Err())
	})
	return cmp.Or(err, out.Flush())
}

func (r *Report) add(v merge.Version, sequence record.Type) {
	r.Versions++
	if r.First == nil || sequence.Compare(v.Start, r.First) < 0 {
		r.First = slices.Clone(v.Start)
	}
	for _, at := range [...]record.Value{v.Start, v.End} {
		if sequence.Compare(at, r.Last) > 0 {
			r.Last = slices.Clone(at)
		}
	}
}

// keyCheck takes one key's rows in the order of their starts.
type keyCheck struct {
	sequence   record.Type
	seen       bool
	start, end record.Value // of the row that reaches furthest
}

func (k *keyCheck) take(v merge.Version) (fault string) {
	show := k.sequence.Format
	switch {
	case v.Start == nil:
		return "a row has no start"
	case v.End != nil && k.sequence.Compare(v.End, v.Start) < 0:
		return fmt.Sprintf("the row from %s ends before that, at %s", show(v.Start), show(v.End))
	case v.Start.Equal(v.End):
		return ""
	case !k.seen:
	case k.end == nil && v.End == nil:
		return fmt.Sprintf("two rows are open, from %s and from %s", show(k.start), show(v.Start))
	case k.end == nil:
		return fmt.Sprintf("the row from %s overlaps the open one from %s", show(v.Start), show(k.start))
	case k.sequence.Compare(v.Start, k.end) < 0:
		fault = fmt.Sprintf("the row from %s overlaps the one from %s to %s", show(v.Start), show(k.start), show(k.end))
	}
	if !k.seen || v.End == nil || k.sequence.Compare(v.End, k.end) > 0 {
		k.seen = true
		k.start = slices.Clone(v.Start)
		k.end = slices.Clone(v.End)
	}
	return fault
}

// takeMarker takes a row that marks a delete. dbt may write one again on each run, and leave them all open, even once
// the key is back. So markers may overlap each other and later versions. Only one that falls within a version is a
// fault, since the table then says both that the key was there and that it was not.
func (k *keyCheck) takeMarker(v merge.Version) (fault string) {
	isEmpty := v.Start == nil || v.End != nil && k.sequence.Compare(v.End, v.Start) <= 0
	if isEmpty || !k.seen || v.Start.Equal(k.start) || k.end != nil && k.sequence.Compare(v.Start, k.end) >= 0 {
		return ""
	}
	return fmt.Sprintf("the delete at %s falls within the row from %s",
		k.sequence.Format(v.Start), k.sequence.Format(k.start))
}

func parseVersion(encoded record.Row) (v merge.Version) {
	v.Start, encoded = encoded.Next()
	v.End, v.Row = encoded.Next()
	return v
}

// Each reads what Finish wrote. A version is valid only during the call.
func Each(from io.Reader, yield func(merge.Version) error) error {
	in := bufio.NewReaderSize(from, 1<<20)
	for encoded := []byte{}; ; {
		size, err := binary.ReadUvarint(in)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		encoded = slices.Grow(encoded[:0], int(size))[:size]
		if _, err := io.ReadFull(in, encoded); err != nil {
			return err
		}
		if err := yield(parseVersion(encoded)); err != nil {
			return err
		}
	}
}
