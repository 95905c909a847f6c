package stage

import (
	"bytes"
	"context"
	"log/slog"
	"path/filepath"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/share"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// quarantine is the table for bad records, which is created with the first of them.
//
// Each is there exactly once, though a crash may come between the commits of two tables. This one
// commits first, so a source may pass over all the records of a table that is ahead, bad ones too.
// Any other bad record comes again, perhaps at another position of the same span, and is known by its place.
type quarantine struct {
	*table

	// ahead is the quarantine's checkpoint if the stage found that ahead of the flow's progress, and otherwise nil.
	ahead *record.Checkpoint

	// held counts, for each place, the records that are stored already and are yet to come again.
	held map[xxh3.Uint128]int

	lastID int64
}

// addQuarantine opens the table for bad records. It is called before any other table is added.
func (s *Stage) addQuarantine(ctx context.Context, name record.Name) error {
	t := &table{
		options: Options{Into: name, SCDType: 1}, index: s.config.Store.Space("quarantine"),
		meta: tableMeta{Quarantine: true}, followed: true,
	}
	s.tables = append(s.tables, t)
	s.quarantine = &quarantine{table: t}
	for _, snapshot := range s.config.Writer.Tables() {
		if stored := snapshot.Stored(); stored.Name == name {
			if n, err := parseTableMeta(stored); err != nil || !n.Quarantine {
				return fault.Usage("bad records would go to %s, which holds a table's history", name).
					Fix("rename the flow, or change `into`")
			}
			t.stored = storedSchema(stored.Table, tableMeta{})
			if err := s.quarantine.recover(ctx, snapshot, s.progress); err != nil {
				return err
			}
		}
	}
	text := record.Type{Kind: record.String}
	return t.bind(&record.Schema{Name: name, Keys: []int{0}, Columns: []record.Column{
		{Name: "id", Type: record.Type{Kind: record.BigInt}},
		{Name: "place", Type: text},
		{Name: "reason", Type: text},
		{Name: "record", Type: record.Type{Kind: record.Binary}},
		{Name: "quarantined_at", Type: record.Type{Kind: record.TimestampTZ}},
	}})
}

// recover finds the records that were committed just before a crash.
func (q *quarantine) recover(ctx context.Context, snapshot merge.Snapshot, progress *merge.Progress) error {
	own := snapshot.Stored().Checkpoint
	reached := record.Position(0)
	if progress != nil {
		reached = progress.Checkpoint.Position
	}
	if own.Position <= reached {
		return nil
	}
	q.ahead = &own
	q.held = map[xxh3.Uint128]int{}
	later := merge.Filter{Ranges: []record.Range{{Column: "id", Min: record.IntValue(int64(reached) + 1)}}}
	return snapshot.Scan(ctx, later, func(_ merge.RowID, v merge.Version) error {
		if id := v.Row.At(0).Int(); id > int64(reached) && share.Same(record.Position(id), own.Position) {
			q.held[placeDigest(v.Row.At(1))]++
			q.lastID = max(q.lastID, id)
		}
		return nil
	})
}

// placeDigest leaves out a file's folder, which is shown from wherever the flow was started.
func placeDigest(place []byte) xxh3.Uint128 {
	return xxh3.Hash128(place[bytes.LastIndexByte(place, filepath.Separator)+1:])
}

// QuarantineAhead returns the quarantine's checkpoint, if it was ahead of the flow's progress at the start.
func (s *Stage) QuarantineAhead() *record.Checkpoint {
	if s.quarantine == nil {
		return nil
	}
	return s.quarantine.ahead
}

// IsQuarantine reports whether a table holds bad records.
func IsQuarantine(stored merge.Stored) bool {
	n, err := parseTableMeta(stored)
	return err == nil && n.Quarantine
}

// reject sets a bad record aside, or returns the error that it is.
func (s *Stage) reject(change *record.Change, problem error) error {
	m := new(*change.Message)
	m.Problem = problem
	m = s.redact(m)
	reason, fix := fault.Split(m.Problem)
	if fix == "" {
		fix = "correct the record"
	}
	switch {
	case change.Op == record.Copy:
		// A row left out of an export would be taken for a delete.
		return fault.Errorf("%s: %s", m.Place, reason).Fix("%s", fix)
	case s.quarantine == nil:
		return fault.Errorf("%s: %s", m.Place, reason).
			Fix("%s; or set bad records aside with on_bad_record: quarantine", fix)
	}
	q := s.quarantine
	place := storable(m.Place.String())
	if known := placeDigest(place); q.held[known] > 0 && change.Position <= q.ahead.Position {
		q.held[known]--
		return nil
	}
	s.batch.touch(q.table)
	s.batch.meter.Bad++
	q.lastID = max(q.lastID+1, int64(change.Position))
	row := record.NewRow(record.IntValue(q.lastID), place, storable(reason), m.Bytes,
		record.IntValue(time.Now().UnixMicro()))
	return s.batch.pending.add(q.number, nil, row)
}

// storable makes text, which may quote a bad record, fit for any target.
func storable(text string) record.Value {
	return record.StringValue(strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD"))
}

// quarantiner inserts bad records.
type quarantiner struct {
	*table
	count int
	log   *slog.Logger
}

func (q *quarantiner) take(_ []byte, _ uint64, row []byte) error {
	q.count++
	_, err := q.edits.plan.Insert(merge.Version{Row: row})
	return q.explain(nil, err)
}

func (q *quarantiner) finish() error {
	q.log.Warn("setting bad records aside", "records", q.count, "table", q.options.Into.String())
	return nil
}

func (*quarantiner) close() error { return nil }
