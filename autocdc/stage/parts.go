package stage

import (
	"slices"

	"github.com/varve-cdc/varve/autocdc"
	"github.com/varve-cdc/varve/merge"
	"github.com/varve-cdc/varve/record"
	"github.com/varve-cdc/varve/state"
)

// A copy in parts spans many batches. Its rows are ordinary events, so one that is as the table has it costs no version.
// What the source no longer has must go at the end. So from record.BeginParts on, each key that has an event is marked,
// and record.EndParts deletes the others. The marks are a space of the state, which is staged with each batch.
//
// The target cannot give the marks back. Where they are lost, the source is asked to begin the copy again.

const marksEnding = "\x00marks"

// LostMarksReason says why a table has to be copied again, and is that of its gap.
const LostMarksReason = "the state was lost during a copy"

// partsMeta is stored with a table while it is being copied in parts.
type partsMeta struct {
	// First says that the table had no rows before, so it needs no marks.
	First bool `json:"first,omitempty"`

	// Marks is the revision of the marks. It is empty once they are lost.
	Marks string `json:"marks,omitempty"`
}

// parts is a table's copy in parts.
type parts struct {
	marks *state.Space

	isUnderWay, isFirst, hasLostMarks bool

	// replacesMarks says that the batch begins or ends a copy.
	replacesMarks bool

	// begunAt is the ordinal at which the batch begins a copy, or zero. Only later events leave marks.
	begunAt uint64
}

func (p *parts) keepsMarks() bool { return p.isUnderWay && !p.isFirst && !p.hasLostMarks }

// recoverParts brings a table's marks up to its last commit.
func (t *table) recoverParts() error {
	var revision string
	if meta := t.meta.Parts; meta != nil {
		revision = meta.Marks
		t.parts.isUnderWay = true
		t.parts.isFirst = meta.First
	}
	intact, err := t.parts.marks.Recover(revision)
	if t.parts.keepsMarks() && (!intact || revision == "") {
		t.parts.hasLostMarks = true
		t.followed = false
	}
	return err
}

// LostMarks returns the source's tables whose copies in parts have to begin again.
func (s *Stage) LostMarks() (tables []record.Name) {
	for _, t := range s.tables {
		if t.parts.hasLostMarks {
			tables = append(tables, t.meta.source())
		}
	}
	return tables
}

func (s *Stage) beginParts(t *table, change *record.Change) {
	s.countAsCopied(t, change.Stamp)
	t.parts = parts{
		marks: t.parts.marks, isUnderWay: true, isFirst: t.stored == nil,
		replacesMarks: true, begunAt: s.batch.pending.nextOrdinal(),
	}
}

// dropParts forgets a copy in parts, if one is under way.
func (t *table) dropParts() {
	t.parts = parts{marks: t.parts.marks, replacesMarks: t.parts.replacesMarks || t.parts.keepsMarks()}
}

func (s *Stage) endParts(t *table, change *record.Change, at record.Value) {
	if t.parts.hasLostMarks { // The table stays behind, and the copy that this brings about ends the gap.
		gap := record.Gap{Table: t.options.Into, From: change.Stamp, Reason: LostMarksReason}
		s.config.Gaps = append(slices.Clip(s.config.Gaps), gap)
		s.batch.addGap(gap)
		return
	}
	if t.parts.keepsMarks() {
		scope := record.ScopeOf(change.Row)
		if scope != nil {
			scope.Column = t.latest.targetColumns([]int{scope.Column})[0]
		}
		t.truncates = append(t.truncates, truncate{
			ordinal: s.batch.pending.nextOrdinal(), sparesMarked: true, scope: scope,
			value: appendEvent(nil, autocdc.Event{At: at, Cause: s.causeOf(t, change, autocdc.OpResync)}),
		})
	}
	s.countAsCopied(t, change.Stamp)
}

// startMarks gives the edits of a batch their part of a copy in parts.
func (t *table) startMarks(e *edits, batch string) {
	e.meta.Parts = nil
	if t.parts.isUnderWay {
		e.meta.Parts = &partsMeta{First: t.parts.isFirst}
	}
	if t.parts.keepsMarks() {
		e.meta.Parts.Marks = batch
		e.marks = t.parts.marks.Update()
	}
	if t.parts.replacesMarks && (t.parts.keepsMarks() || t.meta.Parts != nil && !t.meta.Parts.First) {
		e.marks = t.parts.marks.Replacement()
	}
}

// mark notes that the key under way has had an event.
func (r *logReconciler) mark(ordinal uint64) error {
	if r.hasEvents || ordinal == reopenedOrdinal || ordinal < r.parts.begunAt {
		return nil
	}
	r.hasEvents = true
	if !r.parts.keepsMarks() {
		return nil
	}
	return r.edits.marks.Set(r.key, []byte{1})
}

// isMarked reports whether a key, which the rule is at, has had an event since the copy began.
func (r *logReconciler) isMarked(key []byte) (_ bool, err error) {
	if r.hasEvents {
		return true, nil
	}
	if r.marks == nil {
		if r.marks, err = r.parts.marks.Cursor(); err != nil {
			return false, err
		}
	}
	mark, err := r.marks.Get(key)
	return mark != nil, err
}

// scrubMarks takes the keys that were forgotten out of a table's marks. Without such a key, its mark decides nothing.
func (f *Forgotten) scrubMarks(store *state.Store, stored merge.Stored, committed *partsMeta) error {
	marks := store.Space(spaceOf(stored.Name) + marksEnding)
	var revision string
	if committed != nil {
		revision = committed.Marks
	}
	if intact, err := marks.Recover(revision); !intact || revision == "" {
		return err
	}
	update := marks.Update()
	err := revise(marks, update, func(key, value []byte) []byte {
		if f.HasKey(&stored.Table, key) {
			return nil
		}
		return value
	})
	if err != nil {
		return err
	}
	return update.Amend()
}
