package file

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/varve-cdc/varve/capture/file/internal/rows"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/format"
	"github.com/varve-cdc/varve/record"
)

// fewRows is how many rows an export may always lose, so that a tiny table can shrink.
const fewRows = 4

// comparison is how an export's files differ from what has been read under their names.
type comparison struct {
	known   []entry // of the files that hold the same records, with their present stats
	changed []found
	added   int
	grown   bool // one of the known files holds more records after those
	renewed bool
}

func (in *input) compare(ctx context.Context) (c comparison, err error) {
	err = in.eachPart(func() (err error) {
		known, wasRead := in.ledger.files[nameHash(in.found)]
		if !wasRead {
			c.added++
			return nil
		}
		if !in.isRead(in.found) {
			begins, goesOn, err := in.beginsWith(ctx, known)
			if !begins || goesOn && (in.options.Exports.ByModified || in.options.OnChange == Ignore) {
				c.changed = append(c.changed, in.found)
				return err
			}
			c.grown = c.grown || goesOn
			c.renewed = c.renewed || in.isRenewed(known)
		}
		known.Stat = statHash(in.info)
		c.known = append(c.known, known)
		return nil
	})
	return c, err
}

// readExport emits the export as one transaction.
//
// One that has gained a part or rows since it was read is emitted again, whole and under the same
// sequence. That takes back the deletes of the keys which only those have.
func (in *input) readExport(ctx context.Context) error {
	if in.fresh {
		return errFresh // an export that is cut at the end of a line looks whole, and would delete rows
	}
	count, err := in.survey(ctx, math.MaxInt64)
	if err != nil {
		return err
	}
	c, err := in.compare(ctx)
	if err != nil {
		return err
	}
	isUnchanged := len(c.known) > 0 && c.changed == nil && !c.renewed
	switch {
	case isUnchanged && c.added == 0 && !c.grown:
		return in.noteAll(c.known)
	case c.changed != nil && !in.options.Exports.ByModified:
		return in.changedExport(c.changed)
	}
	sequence, err := in.sequenceOfParts()
	switch {
	case err != nil:
	case isUnchanged && len(c.known) == len(in.ledger.exports[c.known[0].Sequence]):
		sequence = c.known[0].Sequence
		in.options.Logger.Warn("reading an export again, which has grown since it was read", "file", in.shown(),
			"fix", "raise `settle` on the source above its writer's longest pause")
	default:
		sequence, err = in.place(sequence)
	}
	if err != nil {
		return err
	}
	if err := in.checkSize(sequence, count); err != nil {
		return err
	}
	return in.emitExport(ctx, sequence, count)
}

// noteAll records files that were touched, and hold what they did.
func (in *input) noteAll(entries []entry) error {
	for _, e := range entries {
		if err := in.flush(e); err != nil {
			return err
		}
	}
	return nil
}

// changedExport deals with files that have changed under a name which gives them their sequence.
func (in *input) changedExport(files []found) error {
	for _, f := range files {
		in.found = f
		in.within = ""
		if in.options.OnChange != Ignore {
			return &rows.Error{Cause: format.Problem(
				"give the new export a new name,"+
					" or set `sequence_from: modified` or `on_changed_file: ignore` on the source",
				"the export has changed since it was read, and its name gives it the same sequence")}
		}
		if err := in.changed(in.ledger.files[nameHash(f)]); err != nil {
			return err
		}
	}
	return nil
}

// beginsWith reports whether the file begins with the records that were read, and whether it has more.
func (in *input) beginsWith(ctx context.Context, known entry) (begins, goesOn bool, err error) {
	reader, err := in.open(ctx)
	if err != nil {
		return false, false, err
	}
	defer reader.Close()
	e, err := in.skip(reader, known.Records)
	if err != nil || !e.sameRecords(known) {
		return false, false, err
	}
	_, err = reader.Next() // The survey has met any fault.
	return true, err == nil, nil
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

// sequenceOfParts returns the export's sequence, which by their times is that of its last part.
func (in *input) sequenceOfParts() (sequence int64, err error) {
	sequence, in.export, err = in.sequenceOf(in.found, in.ledger.Sequence)
	for _, part := range in.parts {
		if in.options.Exports.ByModified {
			sequence = max(sequence, part.info.ModTime().UnixMicro())
		}
	}
	return sequence, err
}

// place returns the sequence for a new export, which no other has.
func (in *input) place(sequence int64) (int64, error) {
	for ; ; sequence++ { // file times are coarse, so they can tie
		if _, taken := in.ledger.exports[sequence]; !taken {
			return sequence, nil
		}
		if !in.options.Exports.ByModified {
			return 0, &rows.Error{Cause: format.Problem("give each export a date, time or number of its own;"+
				" if this is a part of that one, put its other parts back",
				"another export has the sequence %s", in.export.Format(record.IntValue(sequence)))}
		}
	}
}

// checkSize refuses an export that has lost too much since the one before it.
func (in *input) checkSize(sequence, count int64) error {
	before := entry{Sequence: math.MinInt64}
	for other := range in.ledger.exports {
		if before.Sequence <= other && other < sequence {
			before.Sequence = other
		}
	}
	for _, records := range in.ledger.exports[before.Sequence] {
		before.Records += records
	}
	mayGrow := in.parts != nil && !in.marked
	const fix = "replace or remove the file; if the rows are really gone, set `max_shrink: %d%%` on the source"
	switch lost, most := before.Records-count, in.options.Exports.MaxShrink; {
	case most >= 1:
	case count == 0:
		cause := format.Problem(fmt.Sprintf(fix, 100), "the export is empty, and would delete every row")
		return &rows.Error{Unfinished: mayGrow || in.info.Size() == 0, Cause: cause}
	case lost > fewRows && float64(lost)/float64(before.Records) > most:
		cause := format.Problem(fmt.Sprintf(fix, (100*lost+before.Records-1)/before.Records),
			"the export has %d rows, and the one before it had %d", count, before.Records)
		return &rows.Error{Unfinished: mayGrow, Cause: cause}
	}
	return nil
}

// exportSchema returns the table's schema, with the type of the exports' sequence where there is one.
// It returns the same pointer until either changes, as when a row widens a column.
func (in *input) exportSchema() *record.Schema {
	if plain := in.table.Schema(); plain != in.plainSchema || in.export != in.schema.Export {
		in.plainSchema = plain
		in.schema = new(*plain)
		in.schema.Export = in.export
	}
	return in.schema
}

func (in *input) emitExport(ctx context.Context, sequence, count int64) error {
	schema := in.exportSchema()
	saysNothing := len(schema.Columns) == 0 && count == 0 // An empty first export does not even show the columns.
	if !saysNothing {
		in.writer.Add(record.Change{
			Schema: schema, Op: record.BeginCopy, Row: record.NewRow(record.IntValue(sequence)),
			Message: &record.Message{Place: record.Place{Within: in.shown(), Unit: in.layout.Unit, Number: 1}},
		})
	}
	var entries []entry
	keys := in.newOverlap()
	err := in.eachPart(func() error {
		e, err := in.emitPart(ctx, keys)
		e.Sequence = sequence
		e.Finished = true
		entries = append(entries, e)
		return in.abandon(err)
	})
	switch {
	case err != nil:
		return err
	case saysNothing:
		return in.noteAll(entries)
	}
	in.origins[schema.Name] = in.exportSchema().Origin
	in.ledger.Sequence = in.export.String()
	var resume string
	for _, e := range entries {
		if resume, err = in.ledger.note("", e); err != nil {
			return err
		}
	}
	return in.writer.Barrier(resume)
}

// emitPart hands on the rows of one file, and returns its entry. The overlap may be nil.
func (in *input) emitPart(ctx context.Context, keys *overlap) (entry, error) {
	reader, err := in.open(ctx)
	if err != nil {
		return entry{}, err
	}
	defer reader.Close()
	in.adoptLayout()
	in.remark()
	e := in.unread(reader)
	for {
		r, err := reader.Next()
		if errors.Is(err, io.EOF) {
			in.finish(e.Records)
			return e, nil
		}
		if err == nil {
			err = in.decode(ctx, r)
		}
		if err != nil {
			return e, err
		}
		change := in.changes[0]
		if change.Op == record.Reject {
			return e, fmt.Errorf("%s: %w", change.Message.Place, change.Message.Problem)
		}
		if keys != nil {
			if err := keys.check(in, change.Row); err != nil {
				return e, err
			}
		}
		e.add(r)
		change.Op = record.Copy
		change.Schema = in.exportSchema()
		in.writer.Add(change)
		if in.writer.Full() {
			if err := in.writer.Spill(); err != nil {
				return e, err
			}
			in.report(reader, e.Records)
		}
	}
}

// abandon returns the error that ends an export under way. The flow cannot wait and
// go on, as for another file: it has to drop the rows so far by starting again.
func (in *input) abandon(cause error) error {
	if info, err := in.file.Stat(); err != nil || info.Size() != in.info.Size() ||
		!info.ModTime().Equal(in.info.ModTime()) || isUnfinished(cause) {
		return fault.Transient(fault.Errorf("%s changed while it was being read", in.shown()).
			Fix("write exports under another name, and rename them when they are whole"))
	}
	return cause
}
