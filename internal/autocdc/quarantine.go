package autocdc

import (
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
)

// addQuarantine adds the table for bad records. It is created with the first of
// them, and commits with the flow's checkpoint, so each is there exactly once.
func (s *Stage) addQuarantine(name record.Name) error {
	t := &table{options: Options{Into: name, SCDType: 1}, index: s.config.Store.Space("quarantine"), note: note{Quarantine: true}, followed: true}
	t.number, s.tables, s.quarantine = len(s.tables), append(s.tables, t), t
	for _, snapshot := range s.config.Writer.Tables() {
		if stored := snapshot.Stored(); stored.Name == name {
			if n, err := parseNote(stored); err != nil || !n.Quarantine {
				return fault.Usage("bad records would go to %s, which holds a table's history\n  fix: rename the flow, or change `into`", name)
			}
			t.stored = storedForm(stored.Table, nil)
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

// IsQuarantine reports whether a table holds bad records.
func IsQuarantine(stored merge.Stored) bool {
	n, err := parseNote(stored)
	return err == nil && n.Quarantine
}

// reject sets a bad record aside, or returns the error that it is.
func (s *Stage) reject(change *record.Change, problem error) error {
	m := new(*change.Message)
	m.Problem = problem
	m = s.conceal(m)
	reason, fix := fault.Split(m.Problem)
	if fix == "" {
		fix = "correct the record"
	}
	switch {
	case change.Op == record.Copy: // a row left out of an export would be taken for a delete
		return fmt.Errorf("%s: %s\n  fix: %s", m.Place, reason, fix)
	case s.quarantine == nil:
		return fmt.Errorf("%s: %s\n  fix: %s; or set bad records aside with on_bad_record: quarantine", m.Place, reason, fix)
	}
	s.batch.touch(s.quarantine)
	s.batch.meter.Bad++
	row := record.NewRow(record.IntValue(int64(change.Position)), storable(m.Place.String()), storable(reason), m.Bytes, record.IntValue(time.Now().UnixMicro()))
	return s.batch.pending.add(s.quarantine.number, nil, row)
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
	_, err := q.edits.rule.plan.Insert(merge.Version{Row: row})
	return q.describe(nil, err)
}

func (q *quarantiner) finish() error {
	q.log.Warn("setting bad records aside", "records", q.count, "table", q.options.Into.String())
	return nil
}

func (*quarantiner) close() error { return nil }
