package txlog

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/varve-cdc/varve/capture"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/record"
)

// ValueError is about a value that cannot be stored. Its text may become the reason of a gap, and so
// leaves out the row's key, which may be masked. NameKey adds what may be shown of that.
type ValueError struct {
	Schema *record.Schema
	Column string
	Err    error

	// Key has the text of each of the schema's keys. It is nil where the row is not known.
	Key []string
}

func (e *ValueError) Error() string {
	return fmt.Sprintf("the column %q of %s holds a value that cannot be stored: %v", e.Column, e.Schema.Name, e.Err)
}

func (e *ValueError) Unwrap() error { return e.Err }

// plainText matches a key's text that needs no quotes.
var plainText = regexp.MustCompile(`^[\w.-]+$`)

// NameKey puts the row's key in front of an error that is about a value. It returns any other error as it is.
func NameKey(err error, selection capture.Selection) error {
	bad, ok := errors.AsType[*ValueError](err)
	if !ok || len(bad.Key) == 0 {
		return err
	}
	parts := make([]string, len(bad.Key))
	for i, text := range bad.Key {
		at := bad.Schema.Keys[i]
		name := bad.Schema.Columns[at].Name
		switch {
		case selection.Masked(name) || selection.Masked(bad.Schema.Field(at).Name):
			text = "(masked)"
		case !plainText.MatchString(text):
			text = strconv.Quote(text)
		}
		parts[i] = name + "=" + text
	}
	return fmt.Errorf("at the key %s: %w", strings.Join(parts, ", "), err)
}

// WithFix returns the error as the fault of its table, with the usual fix unless its cause has one.
func (e *ValueError) WithFix() error {
	if _, hint := fault.Split(e); hint != "" {
		return fault.OfSourceTable(e.Schema.Name, e)
	}
	return fault.OfSourceTable(e.Schema.Name, fault.Errorf("%w", e).
		Fix("correct the value in the source; then, unless this is the table's first copy, run `varve resync`. "+
			"Or add the column to the table's except_column_list"))
}
