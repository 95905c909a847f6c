package file

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/varve-cdc/varve/capture/file/internal/rows"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/format"
	"github.com/varve-cdc/varve/internal/format/envelope"
	"github.com/varve-cdc/varve/record"
)

// input turns the records of one file into changes.
//
// Types and spellings are chosen from the whole file, so they do not depend on where
// batches end or where a run stopped. That takes a survey before the reading. JSON Lines
// are spared it until a record is bad or brings a new column, and Parquet has its types.
type input struct {
	*session
	found
	file    *os.File
	parts   []found // of an export in several files; found and file are then those of one of them
	origins map[record.Name]string
	marked  bool         // the export has the marker that says that it is whole
	fresh   bool         // the file has not had the time to settle
	export  *record.Type // of the sequence
	until   *entry       // in a replay, how far to read
	done    bool         // nothing more is to be waited for

	layout   rows.Layout
	habits   rows.Habits
	quoting  rows.Quoting // that the survey has found, if it is not the usual one
	surveyed bool
	reported bool // its progress has been shown

	table   *format.Table  // nil for envelopes
	decoder format.Decoder // nil where the input makes rows of fields itself
	stream  *envelope.Stream

	// schema is the last result of exportSchema, and plainSchema is the table's from which that was made.
	schema, plainSchema *record.Schema

	placeholder  *format.Placeholder // for those
	fields       []format.Field
	folderFields []format.Field // of the partition, as the table takes them

	changes []record.Change // of the last record
	arena   format.Arena
	within  string
}

func (in *input) open(ctx context.Context) (*rows.Reader, error) {
	reading := &in.options.Reading
	o := rows.Options{
		Format: in.options.Format, Encoding: in.options.Encoding, Delimiter: in.options.Delimiter,
		Quoting: cmp.Or(in.quoting, in.options.Quoting), NullValues: in.options.NullValues,
		Declared: reading.Columns != nil,
		Keys:     slices.DeleteFunc(slices.Clone(in.keys), in.isPartitionColumn),
		Expected: slices.Concat(reading.Sequences, reading.Named),
	}
	if in.enveloped() {
		o.Format = rows.JSON
	}
	for _, c := range reading.Columns {
		o.Expected = append(o.Expected, c.Name)
		if in.options.NoHeader && !in.isPartitionColumn(c.Name) {
			o.Names = append(o.Names, c.Name)
		}
	}
	reader, err := rows.Open(ctx, in.name, in.file, in.info.Size(), o)
	if err != nil {
		return nil, err
	}
	in.layout = reader.Layout
	return reader, nil
}

// eachPart turns to each file of an export in parts, or else stays with the one file. After an error,
// the input is still at the file that had it.
func (in *input) eachPart(visit func() error) (err error) {
	if in.parts == nil {
		return visit()
	}
	for _, part := range in.parts {
		in.found = part
		in.within = ""
		if in.file, err = os.Open(part.path); err != nil {
			return fault.Transient(unreadable(part.path, err))
		}
		err = visit()
		_ = in.file.Close() // It was only read.
		if err != nil {
			return err
		}
	}
	return nil
}

// begin makes a decoder that knows the tables as the changes so far have left them.
func (in *input) begin() (err error) {
	reading := in.options.Reading
	reading.Origins = in.origins
	reading.Logger = slog.New(&onceHandler{Handler: in.options.Logger.Handler(), said: in.said})
	if in.enveloped() {
		in.decoder, err = envelope.New(envelope.Options{
			Options: reading, Format: in.options.Format, Table: in.options.Table, Match: in.tables.Match,
			Keys: in.tables.Keys, Stream: in.stream,
		})
		return err
	}
	reading.KeepsPlaceholders = reading.KeepsPlaceholders || in.options.Exports != nil
	reading.Named = slices.Concat(in.keys, reading.Named)
	reading.Needed = slices.Concat(in.keys, reading.Needed)
	in.placeholder = reading.PlainPlaceholder()
	in.table, err = format.NewTable(in.options.Table, reading)
	return err
}

// adoptLayout prepares the table for the file that was last opened.
func (in *input) adoptLayout() {
	if in.enveloped() {
		return
	}
	if in.layout.Semicolons {
		in.table.ExpectDecimalCommas()
	}
	in.decoder = nil
	if in.layout.Format == rows.JSON && in.partition == nil {
		in.decoder = format.NewJSON(in.table)
	}
	if in.layout.Format != rows.JSON {
		in.table.Sample(in.layout.Header)
	}
	in.adoptPartition()
}

// survey samples at most that many records of each part with a new decoder, and counts them.
// Where a CSV file does not fit the usual quoting, it finds the one that it does fit.
func (in *input) survey(ctx context.Context, most int64) (count int64, err error) {
	count, others, err := in.sampleParts(ctx, most)
	if others == nil {
		return count, err
	}
	for _, quoting := range others {
		in.quoting = quoting
		count, _, err = in.sampleParts(ctx, most)
		if err == nil && !in.habits.Misquoted {
			return count, nil
		}
	}
	in.quoting = ""
	count, _, err = in.sampleParts(ctx, most)
	return count, err
}

// sampleParts is survey under one quoting. It also returns the other quotings that are worth a try.
func (in *input) sampleParts(ctx context.Context, most int64) (count int64, others []rows.Quoting, err error) {
	if err := in.begin(); err != nil {
		return 0, nil, err
	}
	in.habits = rows.Habits{}
	var header []format.Field
	err = in.eachPart(func() error {
		reader, err := in.open(ctx)
		if err != nil {
			return err
		}
		defer reader.Close()
		if header == nil {
			header = reader.Header
		}
		if err := checkSameColumns(header, reader.Header); err != nil {
			return err
		}
		in.adoptLayout()
		sampled, err := in.sample(ctx, reader, most)
		count += sampled
		in.habits.Unterminated = reader.Habits().Unterminated
		in.habits.Misquoted = in.habits.Misquoted || reader.Habits().Misquoted
		if others == nil {
			others = reader.OtherQuotings()
		}
		return err
	})
	in.surveyed = err == nil
	return count, others, err
}

func (in *input) sample(ctx context.Context, reader *rows.Reader, most int64) (count int64, err error) {
	for ; count < most; count++ {
		r, err := reader.Next()
		switch {
		case errors.Is(err, io.EOF):
			return count, nil
		case err != nil:
			return 0, err
		case r.Problem != nil:
		case in.decoder != nil:
			in.decoder.Sample(ctx, format.Input{Value: r.Bytes})
		default:
			if fields, problem := in.fieldsOf(r); problem == nil {
				in.placeholder.Take(fields)
				in.table.Sample(fields)
			}
		}
	}
	return count, nil
}

// fieldsOf returns a record's own fields and those of its partition. The error is the record's problem.
func (in *input) fieldsOf(r *rows.Record) (fields []format.Field, problem error) {
	switch {
	case r.Problem != nil:
		return nil, r.Problem
	case in.layout.Format == rows.JSON:
		in.fields, problem = format.Object(in.fields[:0], r.Bytes)
	case in.partition == nil:
		return r.Fields, nil
	default:
		in.fields = append(in.fields[:0], r.Fields...)
	}
	in.fields = in.appendPartition(in.fields)
	return in.fields, problem
}

// decode fills in.changes.
func (in *input) decode(ctx context.Context, r *rows.Record) (err error) {
	message := format.Input{
		Value: in.arena.Copy(r.Bytes), Place: record.Place{Within: in.shown(), Unit: in.layout.Unit, Number: r.Number},
	}
	if r.Problem == nil && in.decoder != nil {
		in.changes, err = in.decoder.Decode(ctx, in.changes[:0], message)
		return err
	}
	var row record.Row
	fields, problem := in.fieldsOf(r)
	unavailable := in.placeholder.Take(fields)
	if problem == nil {
		row, problem = in.table.Row(fields)
	}
	if problem != nil {
		in.changes = append(in.changes[:0], format.Reject(message, problem))
		return nil
	}
	in.changes = append(in.changes[:0], record.Change{
		Schema: in.table.Schema(), Op: record.Insert, Row: row,
		Unchanged: in.table.Places(unavailable), Message: in.arena.Message(message),
	})
	return nil
}

// decodeSurely is decode that makes up for a survey that was spared, where it might have told.
func (in *input) decodeSurely(ctx context.Context, r *rows.Record) error {
	if err := in.decode(ctx, r); err != nil || in.surveyed || in.layout.Format != rows.JSON {
		return err
	}
	if c := &in.changes[0]; c.Op != record.Reject &&
		(in.options.Reading.Columns != nil || c.Schema.Origin == in.origins[c.Schema.Name]) {
		return nil
	}
	if _, err := in.survey(ctx, math.MaxInt64); err != nil {
		return err
	}
	return in.decode(ctx, r)
}

// shown returns the file's path for people: from the working folder, where it is below that.
func (in *input) shown() string {
	if in.within == "" {
		in.within = in.path
		if here, err := os.Getwd(); err == nil {
			if path, err := filepath.Rel(here, in.path); err == nil && filepath.IsLocal(path) {
				in.within = path
			}
		}
	}
	return in.within
}

// located puts the file and the line before a fault of the file.
func (in *input) located(err error) error {
	switch e, ok := errors.AsType[*rows.Error](err); {
	case !ok:
		return err
	case e.Line > 0:
		return fmt.Errorf("%s, line %d: %w", in.shown(), e.Line, err)
	default:
		return fmt.Errorf("%s: %w", in.shown(), err)
	}
}

// onceHandler drops the warnings that the decoders of earlier files have given.
type onceHandler struct {
	slog.Handler
	said map[string]bool
}

func (h *onceHandler) Handle(ctx context.Context, r slog.Record) error {
	text := r.Message
	for attribute := range r.Attrs {
		text += attribute.String()
	}
	if h.said[text] {
		return nil
	}
	if len(h.said) < format.MaxColumns {
		h.said[text] = true
	}
	return h.Handler.Handle(ctx, r)
}
