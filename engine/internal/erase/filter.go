package erase

import (
	"log/slog"
	"slices"

	"github.com/varve-cdc/varve/autocdc/stage"
	"github.com/varve-cdc/varve/engine/internal/plan"
	"github.com/varve-cdc/varve/internal/mask"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/streaming/dataflow"
)

// filter keeps what a flow has forgotten out of its outbox, which is part of the state that it shares.
// The flow itself has the last word, so in doubt the filter lets a change through.
type filter struct {
	writer    plan.Writer
	forgotten Tables
	respelled bool // a forgotten column may have another name in a record
	log       *slog.Logger

	bound  map[record.Name]*filteredTable
	warned bool
}

type filteredTable struct {
	schema    *record.Schema
	forgotten *stage.Forgotten // may be nil
	keyed     merge.Table      // it has no keys where no row is dropped
	blanks    []int
}

func (s *filter) apply(changes []record.Change) ([]record.Change, error) {
	kept := changes[:0]
	for _, c := range changes {
		switch c.Op {
		case record.Reject:
			c.Message = s.conceal(c.Message)
		case record.BeginCopy, record.BeginParts:
			if s.writer.Stores() && !s.writer.Kind.IsFeed() {
				if err := s.bind(c.Schema).forgotten.CheckKey(c.Schema); err != nil {
					return nil, err
				}
			}
		case record.Insert, record.Update, record.Delete, record.Tombstone, record.Copy, record.Part:
			t := s.bind(c.Schema)
			if t.drops(c.Row) && (c.Old == nil || t.lacksKey(c.Old) || t.drops(c.Old)) { // a change of key is also one of another key
				s.warn(t)
				continue
			}
			t.blank(&c)
		}
		kept = append(kept, c)
	}
	return kept, nil
}

func (s *filter) warn(t *filteredTable) {
	if !s.warned {
		s.log.Warn("the source still sends a key that was forgotten, and it is left out",
			"table", t.forgotten.Table.String())
	}
	s.warned = true
}

func (s *filter) bind(schema *record.Schema) *filteredTable {
	if t := s.bound[schema.Name]; t != nil && t.schema == schema {
		return t
	}
	t := &filteredTable{
		schema: schema, forgotten: s.forgotten[s.writer.Place(schema.Name)], keyed: merge.Table{Columns: schema.Columns,
			Keys: schema.Keys},
	}
	if s.bound == nil {
		s.bound = map[record.Name]*filteredTable{}
	}
	s.bound[schema.Name] = t
	options := s.writer.TableOptions(schema.Name)
	if s.writer.Kind.IsFeed() && options.Keys != nil {
		t.keyed.Keys = nil
		for _, name := range options.Keys {
			t.keyed.Keys = append(t.keyed.Keys, stage.FindColumn(schema.Columns, name))
		}
	}
	reads := plan.EventColumns(options)
	for i, column := range schema.Columns {
		if t.forgotten.HasColumn(column.Name, schema.Field(i)) && !slices.Contains(t.keyed.Keys, i) &&
			!plan.SameAsAny(reads, column.Name) {
			t.blanks = append(t.blanks, i)
		}
	}
	// A full refresh gives the numbers of forgotten rows to others.
	numbered := len(t.keyed.Keys) == 1 && t.keyed.Keys[0] == 0 && schema.Columns[0].Name == dataflow.RowID &&
		isNumbered(t.keyed)
	if t.forgotten == nil || len(t.forgotten.Keys) == 0 || numbered || slices.Contains(t.keyed.Keys, -1) ||
		options.ApplyAsTruncates != "" || !s.writer.Kind.IsFeed() && t.forgotten.HasOtherKey(schema) {
		t.keyed.Keys = nil
	}
	return t
}

func (t *filteredTable) lacksKey(row record.Row) bool {
	return len(t.keyed.Keys) == 0 || slices.ContainsFunc(t.keyed.Keys, func(at int) bool { return row.At(at) == nil })
}

func (t *filteredTable) drops(row record.Row) bool {
	if t.lacksKey(row) {
		return false
	}
	var key record.Row
	for _, at := range t.keyed.Keys {
		key = key.Append(row.At(at))
	}
	return t.forgotten.HasKey(&t.keyed, key)
}

// blank also takes the bytes of the change's record, which other outputs may still need.
func (t *filteredTable) blank(c *record.Change) {
	if t.forgotten == nil || len(t.forgotten.Columns) == 0 {
		return
	}
	c.Row = mask.Blanked(c.Row, t.blanks, 0)
	c.Old = mask.Blanked(c.Old, t.blanks, 0)
	if c.Message != nil {
		c.Message = new(*c.Message)
		c.Message.Bytes = nil
	}
}

// conceal returns a bad record's message without what was forgotten.
func (s *filter) conceal(m *record.Message) *record.Message {
	var columns []string
	withheld := false
	for _, f := range s.forgotten {
		columns = append(columns, f.Columns...)
		withheld = withheld || s.respelled || f.Mentions(m.Bytes)
	}
	if !withheld && columns == nil {
		return m
	}
	hides := func(field string) bool { return plan.SameAsAny(columns, field) }
	m = (mask.Redactor{Hides: hides, Enveloped: !s.writer.Kind.OneTable()}).Message(m)
	if withheld {
		m.Bytes = nil
	}
	return m
}
