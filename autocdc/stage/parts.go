package stage

import (
	"encoding/binary"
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

// A key's mark says what its last event was.
const (
	unmarked byte = iota
	markedByLog
	markedByPart
)

// partsMeta is stored with a table while it is being copied in parts.
type partsMeta struct {
	// First says that the table had no rows before, so its end deletes none.
	First bool `json:"first,omitempty"`

	// Unchecked says that no index checks the table's key, so the marks have to.
	Unchecked bool `json:"unchecked,omitempty"`

	// Rekeyed says that the copy has brought another key.
	Rekeyed bool `json:"rekeyed,omitempty"`

	// Scope, unless nil, has the only rows that its end deletes. Its column is a place in the target.
	Scope *record.Scope `json:"scope,omitempty"`

	// Marks is the revision of the marks. It is empty where there are none, or they are lost.
	Marks string `json:"marks,omitempty"`
}

// parts is a table's copy in parts.
type parts struct {
	partsMeta
	marks *state.Space

	// update is the batch's of the marks. It is nil until it is needed.
	update *state.Update

	isUnderWay, hasLostMarks bool

	// replacesMarks says that the batch begins or ends a copy.
	replacesMarks bool

	// isEnding says that the batch has the last part. The marks and partsMeta are still good for its events.
	isEnding bool

	// begunAt is the ordinal at which the batch begins a copy, or zero. Only later events leave marks.
	begunAt uint64
}

func (p *parts) needsMarks() bool { return !p.First || p.Unchecked }

func (p *parts) keepsMarks() bool { return p.isUnderWay && p.needsMarks() && !p.hasLostMarks }

func (p *parts) marksUpdate() *state.Update {
	if p.update == nil {
		p.update = p.marks.Update()
	}
	return p.update
}

// committed ends a batch.
func (p *parts) committed() {
	if p.isEnding {
		*p = parts{marks: p.marks}
	}
	p.update = nil
	p.replacesMarks = false
	p.begunAt = 0
}

// recoverParts brings a table's marks up to its last commit.
func (t *table) recoverParts() error {
	if meta := t.meta.Parts; meta != nil {
		t.parts.partsMeta = *meta
		t.parts.isUnderWay = true
	}
	intact, err := t.parts.marks.Recover(t.parts.Marks)
	if t.parts.keepsMarks() && (!intact || t.parts.Marks == "") {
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
	meta := partsMeta{
		First: t.stored == nil, Unchecked: change.Schema.Unchecked, Rekeyed: t.formerKeyOfCopy() != nil,
		Scope: record.ScopeOf(change.Row, t.latest.targetColumns),
	}
	s.countAsCopied(t, change.Stamp)
	t.parts = parts{
		partsMeta: meta, marks: t.parts.marks, isUnderWay: true, replacesMarks: true, begunAt: s.batch.pending.nextOrdinal(),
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
	if t.parts.keepsMarks() && !t.parts.First {
		t.truncates = append(t.truncates, truncate{
			ordinal: s.batch.pending.nextOrdinal(), sparesMarked: true,
			value: appendEvent(nil, autocdc.Event{At: at, Cause: s.causeOf(t, change, autocdc.OpResync)}),
		})
	}
	ending := t.parts
	s.countAsCopied(t, change.Stamp)
	t.parts.partsMeta = ending.partsMeta
	t.parts.isEnding = ending.isUnderWay
}

// startMarks gives the edits of a batch their part of a copy in parts.
func (t *table) startMarks(e *edits, batch string) {
	e.meta.Parts = nil
	if t.parts.isUnderWay {
		e.meta.Parts = new(t.parts.partsMeta)
		e.meta.Parts.Marks = ""
	}
	if t.parts.keepsMarks() {
		e.meta.Parts.Marks = batch
		e.marks = t.parts.marksUpdate()
	}
	if t.parts.replacesMarks && (t.parts.keepsMarks() || t.meta.Parts != nil && t.meta.Parts.Marks != "") {
		e.marks = t.parts.marks.Replacement()
	}
}

// markEvent notes an event of the key under way. It returns whether the key must have no row before that.
//
// Where no index checks the key, two rows share it if the copy brings it twice, or if a row is added under a key whose
// row is known to be in the source. A row that is unmarked and in the copy's scope may be stale, and proves nothing.
func (r *logReconciler) markEvent(ordinal uint64, e autocdc.Event, kind tally) (mustBeNew bool, _ error) {
	p := &r.parts
	if !p.isUnderWay && !p.isEnding || ordinal == reopenedOrdinal || ordinal < p.begunAt || r.edits.layout.source.WholeRows {
		return e.MustBeNew, nil
	}
	mustBeNew = e.MustBeNew
	if row := r.edits.rule.Latest(); row != nil && (mustBeNew || kind == ofPart && p.Unchecked) {
		last, err := r.markOf(r.key)
		if err != nil {
			return false, err
		}
		isRight := !p.needsMarks() || last == markedByLog && kind != ofPart
		mustBeNew = isRight || last == markedByPart || last == unmarked && !p.Scope.Covers(r.edits.layout.table.Columns, row)
	}
	r.mark = markedByLog
	if kind == ofPart {
		r.mark = markedByPart
	}
	return mustBeNew, nil
}

// saveMark stores that of a key which the rule has finished.
func (r *logReconciler) saveMark(key []byte) error {
	if r.mark == unmarked || !r.parts.keepsMarks() {
		return nil
	}
	return r.edits.marks.Set(key, []byte{r.mark})
}

// markOf returns that of the key which the rule is at.
func (r *logReconciler) markOf(key []byte) (byte, error) {
	if r.mark != unmarked || r.parts.begunAt != 0 || r.parts.hasLostMarks {
		return r.mark, nil
	}
	if err := r.openMarks(); err != nil {
		return unmarked, err
	}
	mark, err := r.marks.Get(key)
	if mark == nil {
		return unmarked, err
	}
	return mark[0], err
}

func (r *logReconciler) openMarks() (err error) {
	if r.marks == nil {
		r.marks, err = r.parts.marks.Cursor()
	}
	return err
}

// outlastsCopy reports whether the key that the rule is at keeps its row at the end of the copy.
func (r *logReconciler) outlastsCopy(key []byte) (bool, error) {
	if !r.parts.Scope.Has(r.edits.layout.table.Columns, r.edits.rule.Latest()) {
		return true, nil
	}
	if r.edits.layout.source.WholeRows {
		if err := r.openMarks(); err != nil {
			return false, err
		}
		sum, err := sumOf(r.marks, key)
		return int64(binary.BigEndian.Uint32(key[digestEnd:])) <= sum, err
	}
	mark, err := r.markOf(key)
	return mark != unmarked, err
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
