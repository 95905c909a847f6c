package mask

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/format"
	"github.com/varve-cdc/varve/record"
)

const blank = `"***"`

// quoted finds the values and the names of columns in a message.
var quoted = regexp.MustCompile(`(column |field )?"(?:[^"\\]|\\.)*"…?`)

// Redactor keeps some fields of a feed's bad records out of errors and quarantine.
type Redactor struct {
	Hides func(field string) bool

	// Enveloped says that the rows are inside a message that describes them.
	Enveloped bool
}

// Message returns a copy in which the problem quotes no value and the hidden fields are
// blank. Only JSON shows where its fields are, so of any other record no bytes are kept.
func (r Redactor) Message(m *record.Message) *record.Message {
	clean := *m
	if m.Problem != nil {
		clean.Problem = errors.New(quoted.ReplaceAllStringFunc(m.Problem.Error(), func(text string) string {
			if strings.HasPrefix(text, `"`) {
				return blank
			}
			return text
		}))
	}
	clean.Bytes, _ = r.appendObject(nil, m.Bytes)
	return &clean
}

func (r Redactor) appendObject(to, data []byte) ([]byte, bool) {
	fields, err := format.Object(nil, data)
	if err != nil {
		return nil, false
	}
	to = append(to, '{')
	for i, field := range fields {
		if i > 0 {
			to = append(to, ',')
		}
		to = append(format.AppendQuoted(to, field.Name), ':')
		holdsRows := r.Enveloped && slices.Contains([]string{"payload", "before", "after", "data", "old"}, string(field.Name))
		if rows, ok := r.appendRows(to, field.Datum, holdsRows); ok {
			to = rows
		} else if r.Hides(string(field.Name)) || holdsRows && field.Kind != format.Null {
			to = append(to, blank...)
		} else {
			to = append(to, field.Raw...)
		}
	}
	return append(to, '}'), true
}

// appendRows appends a part of an envelope that is a row or a list of them, and reports whether it was.
func (r Redactor) appendRows(to []byte, d format.Datum, holdsRows bool) ([]byte, bool) {
	if !holdsRows {
		return nil, false
	}
	if fields, err := format.Object(nil, d.Raw); err == nil {
		// Below the envelope, a column may have one of its names.
		r.Enveloped = slices.ContainsFunc(fields, func(f format.Field) bool { return string(f.Name) == "after" || string(f.Name) == "before" }) &&
			slices.ContainsFunc(fields, func(f format.Field) bool { return string(f.Name) == "op" || string(f.Name) == "source" })
		return r.appendObject(to, d.Raw)
	}
	elements, err := format.Elements(nil, d.Raw)
	ok := err == nil
	r.Enveloped, to = false, append(to, '[')
	for i := 0; ok && i < len(elements); i++ {
		if i > 0 {
			to = append(to, ',')
		}
		to, ok = r.appendObject(to, elements[i].Raw)
	}
	return append(to, ']'), ok
}

// aboutColumn finds where an error about a value has named its column, and goes on to describe it.
var aboutColumn = regexp.MustCompile(`column "([^"]+)"[^:\n]*: `)

// Withhold returns an error without what it says of a value of a hidden column.
func Withhold(err error, hides func(column string) bool) error {
	if err == nil {
		return nil
	}
	text, fix, hasFix := strings.Cut(err.Error(), "\n  fix: ")
	at := aboutColumn.FindStringSubmatchIndex(text)
	if at == nil || !hides(text[at[2]:at[3]]) {
		return err
	}
	if text = text[:at[1]] + "the value is masked, and so is not shown"; hasFix {
		text += "\n  fix: " + fix
	}
	return withheld{err, text}
}

type withheld struct {
	cause error
	text  string
}

func (w withheld) Error() string { return w.text }

func (w withheld) Unwrap() error { return w.cause }
