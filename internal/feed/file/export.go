package file

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/feed/file/internal/rows"
	"github.com/varve-cdc/varve/internal/format"
	"github.com/varve-cdc/varve/record"
)

// fewRows is how many rows an export may always lose, so that a tiny table can shrink.
const fewRows = 4

// sortExports puts exports in order. Any order gives the same history, but this one
// lets each be compared with its predecessor.
func (s *session) sortExports(files []found) {
	sequences := map[string]int64{}
	for _, f := range files {
		sequences[f.name], _, _ = s.sequenceOf(f, s.ledger.Sequence) // a failure comes again when the file is read
	}
	slices.SortStableFunc(files, func(a, b found) int { return cmp.Compare(sequences[a.name], sequences[b.name]) })
}

// readExport emits the file as one transaction.
func (in *input) readExport(ctx context.Context) error {
	if in.fresh {
		return errFresh // an export that is cut at the end of a line looks whole, and would delete rows
	}
	known, wasRead := in.ledger.files[nameHash(in.found)]
	if wasRead {
		switch same, err := in.isSame(ctx, known); {
		case err != nil:
			return err
		case same && !in.isRenewed(known):
			known.Stat = statHash(in.info)
			return in.flush(known)
		case !in.options.Exports.ByModified && in.options.OnChange == Ignore:
			return in.changed(known)
		case !in.options.Exports.ByModified:
			return &rows.Error{Cause: format.Problem("give the new export a new name, or set `sequence_from: modified` or `on_changed_file: ignore` on the source",
				"the export has changed since it was read, and its name gives it the same sequence")}
		}
	}
	sequence, err := in.place()
	if err != nil {
		return err
	}
	count, err := in.survey(ctx, math.MaxInt64)
	if err != nil {
		return err
	}
	if err := in.checkSize(sequence, count); err != nil {
		return err
	}
	return in.emitExport(ctx, sequence, count)
}

func (in *input) isSame(ctx context.Context, known entry) (bool, error) {
	reader, err := in.open(ctx)
	if err != nil {
		return false, err
	}
	defer reader.Close()
	e, err := in.skip(reader, math.MaxInt64)
	return e.sameRecords(known), err
}

// isRenewed reports whether a file with the same content is a new export all the same.
// It matters where another came in between, as with monday.csv a week later.
func (in *input) isRenewed(known entry) bool {
	at := in.info.ModTime().UnixMicro()
	for sequence := range in.ledger.exports {
		if in.options.Exports.ByModified && known.Sequence < sequence && sequence <= at {
			return true
		}
	}
	return false
}

// place returns the export's sequence, which no other has.
func (in *input) place() (sequence int64, err error) {
	if sequence, in.export, err = in.sequenceOf(in.found, in.ledger.Sequence); err != nil {
		return 0, err
	}
	for ; ; sequence++ { // file times are coarse, so they can tie
		if _, taken := in.ledger.exports[sequence]; !taken {
			return sequence, nil
		}
		if !in.options.Exports.ByModified {
			return 0, &rows.Error{Cause: format.Problem("put each export in one file, with a date, time or number of its own in its name",
				"another export has the sequence %s", in.export.Format(record.IntValue(sequence)))}
		}
	}
}

// checkSize refuses an export that has lost too much since the one before it.
func (in *input) checkSize(sequence, count int64) error {
	before := entry{Sequence: math.MinInt64}
	for _, e := range in.ledger.exports {
		if before.Sequence <= e.Sequence && e.Sequence < sequence {
			before = e
		}
	}
	const fix = "replace or remove the file; if the rows are really gone, set `max_shrink: %d%%` on the source"
	switch lost, most := before.Records-count, in.options.Exports.MaxShrink; {
	case most >= 1:
	case count == 0:
		return &rows.Error{Unfinished: in.info.Size() == 0, Cause: format.Problem(fmt.Sprintf(fix, 100), "the export is empty, and would delete every row")}
	case lost > fewRows && float64(lost)/float64(before.Records) > most:
		return &rows.Error{Cause: format.Problem(fmt.Sprintf(fix, (100*lost+before.Records-1)/before.Records),
			"the export has %d rows, and the one before it had %d", count, before.Records)}
	}
	return nil
}

// exportSchema returns the table's schema, with the type of the exports' sequence where there is one.
func (in *input) exportSchema() *record.Schema {
	schema := *in.table.Schema()
	schema.Export = in.export
	return &schema
}

func (in *input) emitExport(ctx context.Context, sequence, count int64) error {
	reader, err := in.open(ctx)
	if err != nil {
		return err
	}
	defer reader.Close()
	e, schema := in.unread(reader), in.exportSchema()
	e.Sequence, e.Finished = sequence, true
	if len(schema.Columns) == 0 && count == 0 {
		return in.flush(e) // an empty first export says nothing, not even what the columns are
	}
	in.remark()
	in.writer.Add(record.Change{Schema: schema, Op: record.BeginCopy, Row: record.NewRow(record.IntValue(sequence)),
		Message: &record.Message{Place: record.Place{Within: in.shown(), Unit: in.layout.Unit, Number: 1}}})
	for {
		r, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			err = in.decode(ctx, r)
		}
		if err != nil {
			return in.abandon(err)
		}
		change := in.changes[0]
		if change.Op == record.Reject {
			return in.abandon(fmt.Errorf("%s: %w", change.Message.Place, change.Message.Problem))
		}
		e.add(r)
		change.Op, change.Schema = record.Copy, schema
		if in.writer.Add(change); in.writer.Full() {
			if err := in.writer.Spill(); err != nil {
				return err
			}
			in.report(reader, e.Records)
		}
	}
	if err := in.abandon(nil); err != nil {
		return err
	}
	in.origins[schema.Name], in.ledger.Sequence = schema.Origin, in.export.String()
	in.finish(e.Records)
	resume, err := in.ledger.note(in.name, e)
	if err != nil {
		return err
	}
	return in.writer.Barrier(resume)
}

// abandon returns the error that ends an export under way. The flow cannot wait and
// go on, as for another file: it has to drop the rows so far by starting again.
func (in *input) abandon(cause error) error {
	if info, err := in.file.Stat(); err != nil || info.Size() != in.info.Size() || !info.ModTime().Equal(in.info.ModTime()) || isUnfinished(cause) {
		return fault.Transient(fmt.Errorf("%s changed while it was being read\n  fix: write exports under another name, and rename them when they are whole", in.shown()))
	}
	return cause
}
