package lex

import (
	"cmp"
	"slices"
	"strings"
)

// Edit replaces the bytes from Start up to End.
type Edit struct {
	Start, End int
	Text       string
}

// Text is SQL that knows which edits it has been through.
type Text struct {
	SQL string

	// rounds has the edits of each call of Edit, in order of place.
	rounds [][]Edit
}

// Edit returns the text with some edits made. Of two that overlap, the one that starts first counts.
func (t Text) Edit(edits []Edit) Text {
	if len(edits) == 0 {
		return t
	}
	edits = slices.Clone(edits)
	slices.SortStableFunc(edits, func(a, b Edit) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.End, b.End)) })
	var edited strings.Builder
	var made []Edit
	at := 0
	for _, edit := range edits {
		if edit.Start < at {
			continue
		}
		edited.WriteString(t.SQL[at:edit.Start])
		edited.WriteString(edit.Text)
		made = append(made, edit)
		at = edit.End
	}
	edited.WriteString(t.SQL[at:])
	return Text{SQL: edited.String(), rounds: append(slices.Clip(t.rounds), made)}
}

// Part returns what lies between two offsets.
func (t Text) Part(start, end int) Text {
	return t.Edit([]Edit{{Start: 0, End: start}, {Start: end, End: len(t.SQL)}})
}

// Origin returns where a byte of the text was before all edits. What an edit has put in leads to that edit's start.
func (t Text) Origin(offset int) int {
	for _, edits := range slices.Backward(t.rounds) {
		offset = before(edits, offset)
	}
	return offset
}

func before(edits []Edit, offset int) int {
	grown := 0
	for _, edit := range edits {
		start := edit.Start + grown
		if offset < start {
			break
		}
		if offset < start+len(edit.Text) {
			return edit.Start
		}
		grown += len(edit.Text) - (edit.End - edit.Start)
	}
	return offset - grown
}
